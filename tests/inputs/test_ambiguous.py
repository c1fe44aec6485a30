"""Files that could be read in two ways, or that another program has rewritten."""

import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.errors import ArtifactError, InputError, UsageError
from hidemk_cli.inputs.covariates import read_covariates
from hidemk_cli.inputs.genotypes import open_genotypes
from hidemk_cli.inputs.samples import listed_samples
from hidemk_cli.inputs.traits import read_traits
from tests.support import write_calls, write_table

NAMES = [f"s{number}" for number in range(40)]
PEOPLE = pl.DataFrame({"FID": "0", "IID": NAMES})
HEIGHTS = np.random.default_rng(0).normal(170, 9, 40).round(1)


def with_code(values, code):
    return np.where(np.arange(40) % 13 == 0, code, values)


@pytest.mark.parametrize(
    ("values", "code"),
    [(HEIGHTS, -999), (HEIGHTS, 9999), (HEIGHTS, -1), (HEIGHTS - 170, -999.9), (HEIGHTS > 170, -1), (HEIGHTS > 170, 9)],
)
def test_a_code_for_missing_stops_the_run_until_it_is_named(tmp_path, values, code):
    path = write_table(tmp_path / "y", NAMES, y=with_code(values, code))
    with pytest.raises(InputError, match=f"line 2: .*--missing-code={code} "):
        read_traits(path, PEOPLE)
    (trait,) = read_traits(path, PEOPLE, missing_codes=[str(code)])
    np.testing.assert_array_equal(trait.values, with_code(values, np.nan))
    assert trait.binary == (values.dtype == bool)
    assert read_traits(path, PEOPLE, missing_codes=["none"])[0].values[0] == code


@pytest.mark.parametrize(
    "values", [with_code(HEIGHTS - 90, 99), (HEIGHTS - 165).round(), np.sign(HEIGHTS - 170.05), np.arange(40) % 10]
)
def test_ordinary_values_are_no_codes(tmp_path, values):
    assert not np.isnan(
        read_traits(write_table(tmp_path / "y", NAMES, y=values), PEOPLE, minus_nine="value")[0].values
    ).any()


def test_codes_in_covariates(tmp_path):
    path = write_table(tmp_path / "c", NAMES, age=with_code(HEIGHTS / 3, 999), contrast=np.arange(40) % 3 - 1)
    with pytest.raises(InputError, match="--missing-code=999"):
        read_covariates(path, PEOPLE)
    assert np.isnan(read_covariates(path, PEOPLE, missing_codes=["999"]).values).sum(axis=0).tolist() == [4, 0]


def test_ids_that_mostly_differ_on_both_sides(tmp_path):
    rewritten = NAMES[:10] + [name.replace("s", "s.") for name in NAMES[10:]]
    with pytest.raises(InputError, match=r"only 10 of its 40 .* 's\.10', .* the genotypes 's10', "):
        read_traits(write_table(tmp_path / "y", rewritten, y=HEIGHTS), PEOPLE)
    assert len(read_traits(tmp_path / "y", PEOPLE[:12])) == len(
        read_traits(write_table(tmp_path / "z", NAMES[:5], y=HEIGHTS[:5]), PEOPLE)
    )


def test_a_row_that_names_a_sample_is_no_comment(tmp_path, write):
    names = ["#1", "b", "##3", "d"]
    genotypes = open_genotypes(bfile=[write_calls(tmp_path / "g", np.array([[0, 1, 2, 1]]), names=names)])
    assert genotypes.samples["IID"].to_list() == names
    (trait,) = read_traits(write("# a title\nIID y\n#1 5\nb 6\n##3 7\n#d 8\n"), genotypes.samples)
    np.testing.assert_array_equal(trait.values, [5, 6, 7, np.nan])
    assert listed_samples(write("#1\nd\n"), genotypes.samples).tolist() == [True, False, False, True]


@pytest.mark.parametrize("separator", "\t, ")
@pytest.mark.parametrize("header", ["|y|z", "y|z", '""|"y"|"z"', "Unnamed: 0|y|z"])
def test_row_names_are_the_ids_when_nothing_else_is(write, samples, header, separator):
    text = f"{header.replace(' 0', ' 0' if separator != ' ' else '')}\nb|2.5|0\na|1.5|1\nc|3.5|0\n"
    if header.startswith("Unnamed") and separator == " ":
        text = text.replace("Unnamed:", '"Unnamed: 0"')
    (trait,) = read_traits(write(text.replace("|", separator)), samples, names=["y"])
    np.testing.assert_array_equal(trait.values, [1.5, 2.5, 3.5, np.nan])


def test_row_numbers_are_no_ids(write):
    numbered = pl.DataFrame({"FID": "0", "IID": ["1", "2", "3"]})
    with pytest.raises(InputError):
        read_traits(write("\ty\tz\n1\t0.5\t7\n2\t1.5\t8\n3\t2.5\t7\n"), numbered, names=["y"])


def test_a_whole_name_beats_a_list(write, samples):
    path = write("IID\tYield, t/ha\tYield\tz\na\t1.5\t7\t1\nb\t2.5\t8\t2\n")
    for given, names in (
        ("Yield, t/ha", ["Yield, t/ha"]),
        ("z, Yield", ["z", "Yield"]),
        ("Yield, t/ha,z", ["Yield, t/ha", "z"]),
    ):
        assert [trait.name for trait in read_traits(path, samples, names=[given])] == names


def test_a_remove_list_may_repeat_a_sample_or_match_none(tmp_path, write):
    bfile = [write_calls(tmp_path / "g", np.array([[0, 1, 2, 1]]))]
    assert len(open_genotypes(bfile=bfile, remove=write("s1\ns2\ns1\n")).samples) == 2
    assert len(open_genotypes(bfile=bfile, remove=write("w1\n")).samples) == 4
    with pytest.raises(InputError, match="no sample in common"):
        open_genotypes(bfile=bfile, keep=write("w1\n"))


@pytest.mark.parametrize("kind", ["human", "outbred", "inbred"])
def test_codes_24_and_26_are_y_and_mt_only_if_the_calls_agree(tmp_path, kind):
    rng, chromosomes = np.random.default_rng(1), np.repeat(np.arange(21, 27), 5)
    haploid = np.isin(chromosomes, {"human": [24, 26], "outbred": [], "inbred": chromosomes}[kind])[:, None]
    calls = np.where(haploid, 2 * rng.binomial(1, 0.3, (30, 80)), rng.binomial(2, 0.3, (30, 80)))
    bfile = [write_calls(tmp_path / "g", calls, [*map(str, chromosomes)])]

    def count(**options):
        return sum(len(chunk.values) for chunk in open_genotypes(bfile=bfile, **options).chunks())

    assert (count(chr_set=26), count(chr_set=22)) == (30, 20)
    if kind == "human":
        assert count() == 20
    else:
        with pytest.raises(InputError, match=r"chromosome 24 would be Y or MT .* --chr-set"):
            count()


def test_a_fam_offers_its_further_traits(tmp_path, write, messages):
    bfile = [write_calls(tmp_path / "g", np.array([[0, 1, 2]]))]

    def traits(first, **options):
        write("".join(f"f s{row} 0 0 1 {value} {row + 0.5}\n" for row, value in enumerate(first)), "g.fam")
        genotypes = open_genotypes(bfile=bfile)
        return read_traits(None, genotypes.samples, pedigree_traits=genotypes.pedigree_traits, **options)[
            0
        ].values.tolist()

    assert traits([1, 2, 2]) == [0, 1, 1] and "from PHENO1, PHENO2" in messages.text
    assert traits([1, 2, 2], names=["PHENO2"]) == [0.5, 1.5, 2.5]
    with pytest.raises(UsageError, match="from PHENO1, PHENO2"):
        traits([-9] * 3)


def test_genes_on_other_chromosomes_are_refused_before_any_call_is_read(cohort, tmp_path, write, monkeypatch):
    monkeypatch.delattr("hidemk_cli.inputs.genotypes.Genotypes.chunks")
    with pytest.raises(InputError, match="no chromosome in common"):
        api.run(bfile=cohort, pheno=f"{cohort}.pheno", genes=write("scaffold9 1 50 A\n"), out=tmp_path / "out")


def test_another_trait_is_told_how_to_reuse_the_copies(tmp_path):
    calls = np.random.default_rng(2).binomial(2, 0.4, (12, 40))
    given = {
        "bfile": write_calls(tmp_path / "g", calls),
        "pheno": write_table(tmp_path / "y", NAMES, a=HEIGHTS, b=HEIGHTS[::-1]),
    }
    given |= {"out": tmp_path / "out", "draws": 1, "method": "lasso", "report": False, "threads": 1}
    api.run(pheno_name="a", **given)
    with pytest.raises(ArtifactError, match=r"differs in traits \(a then, b now\); .*--knockoffs \S+out/knockoffs "):
        api.run(pheno_name="b", **given)
