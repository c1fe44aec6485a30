import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.simulation.cohorts import simulate_cohort
from tests.cohort.builders import MARKERS, ON_LAST, drawn, frequencies, last_named, sexed, stored, write_vcf

SINGLE = np.random.default_rng(0).random(500) < 0.4
ROMAN = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"]


@pytest.mark.parametrize(
    ("name", "given", "hemizygous"),
    [("Z", True, 2), ("chrZ", False, 2), ("CM000663.2", True, 1), ("scaffold_7", False, 1), ("8", True, 2)],
)
def test_a_sex_chromosome_is_known_by_its_calls(tmp_path, name, given, hemizygous):
    sex, calls = np.where(SINGLE, hemizygous, 3 - hemizygous), sexed(np.random.default_rng(1), SINGLE)
    calls[-60:-55] = np.random.default_rng(2).binomial(2, 0.4, (5, 500))  # a pseudo-autosomal region
    knockoffs = drawn(tmp_path, calls, chromosomes=last_named(name), sex=sex * given)
    assert (knockoffs.samples["SEX"] == sex).all() and knockoffs.covariates.names == ["hidemk_SEX"]
    copies = stored(knockoffs)[1]
    assert (copies[-55:, SINGLE] != 1).all() and (copies[-60:-55, SINGLE] == 1).mean() > 0.3


@pytest.mark.parametrize("name", ["X", "CM000663.2"])
@pytest.mark.parametrize("coding", ["dosages from 0 to 1", "half calls"])
def test_males_are_found_and_counted_twice_in_any_coding(tmp_path, name, coding):
    calls = sexed(np.random.default_rng(3), SINGLE, code=1)
    hemizygous = ON_LAST[:, None] & SINGLE
    cells = np.where(hemizygous, np.array(["0/.", "1/.", ""])[calls], np.array(["0/0", "0/1", "1/1"])[calls])
    vcf = write_vcf(tmp_path / "g.vcf", *((cells, "GT") if coding == "half calls" else (calls, "DS")), last_named(name))
    knockoffs = open_knockoffs(api.knockoffs(vcf=vcf, out=tmp_path / "ko", copies=1, threads=1))
    right = knockoffs.samples["SEX"].to_numpy() == 2 - SINGLE
    assert right.mean() > 0.99  # on 60 markers a male's dosages are now and then likelier for a female
    np.testing.assert_array_equal(stored(knockoffs)[0][:, right], (calls * (1 + hemizygous))[:, right])


def test_the_calls_correct_a_mistaken_sex(tmp_path):
    given = np.r_[1 + SINGLE[:20], 2 - SINGLE[20:]]
    knockoffs = drawn(tmp_path, sexed(np.random.default_rng(4), SINGLE), chromosomes=last_named("X"), sex=given)
    assert (knockoffs.samples["SEX"] == 2 - SINGLE).all()


def test_no_autosome_is_taken_for_a_sex_chromosome(tmp_path):
    """Not a short one in strong LD, nor one among a mixture of inbred and outbred samples."""
    rng = np.random.default_rng(5)
    short = simulate_cohort(samples=500, variants=1320, loci=22, seed=5)
    mixture = np.where(
        SINGLE, 2 * rng.binomial(1, p := frequencies(rng), (MARKERS, 500)), rng.binomial(2, p, (MARKERS, 500))
    )
    for knockoffs in (
        drawn(tmp_path / "short", short.genotypes, chromosomes=short.variants["CHROM"].to_list()),
        drawn(tmp_path / "mixture", mixture),
    ):
        assert not knockoffs.samples["SEX"].sum() and not knockoffs.variants["SEX_LINKED"].any()


def test_a_haploid_cohort_has_no_sexes_and_its_roman_names_are_numbers(tmp_path):
    calls = 2 * np.random.default_rng(6).binomial(1, 0.5, (MARKERS, 200))
    names = np.repeat(sorted(ROMAN), 40).tolist()
    knockoffs = drawn(tmp_path / "all", calls, chromosomes=names)
    assert knockoffs.variants["CHROM"].unique(maintain_order=True).to_list() == ROMAN
    assert len(knockoffs.variants) == MARKERS and not knockoffs.samples["SEX"].sum()
    (ranges := tmp_path / "ranges").write_text("10 1 900000000\n")
    for index, options in enumerate(({"chr": "10"}, {"chr": "X"}, {"extract_ranges": ranges})):
        assert set(drawn(tmp_path / str(index), calls, options, chromosomes=names).variants["CHROM"]) == {"X"}
    assert set(drawn(tmp_path / "span", calls, {"chr": "IX-XI"}, chromosomes=names).variants["CHROM"]) == {
        "IX",
        "X",
        "XI",
    }


@pytest.mark.parametrize(
    ("variants", "genes", "expected"),
    [
        (["II", "X"], [str(number) for number in range(1, 17)], ["G2", "G10"]),
        (["2", "10"], ROMAN, ["G2", "G10"]),
        (["X"], ROMAN, ["G10"]),
        (["chrII", "chrX"], ["1", "2", "3", "4", "5", "X"], ["G2", "G6"]),  # the worm's X is no numeral
    ],
)
def test_roman_names_match_numbers_in_a_gene_file(tmp_path, variants, genes, expected):
    (path := tmp_path / "genes.bed").write_text("".join(f"{name}\t0\t100\tG{n}\n" for n, name in enumerate(genes, 1)))
    table = api.annotate(pl.DataFrame({"CHROM": variants, "POS": 50}), genes=path)
    assert table["GENE"].to_list() == expected
