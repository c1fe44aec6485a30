"""Imputed genotypes: BGEN, and the one rule for dosages in every format."""

import logging
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from bgen import BgenWriter

from hidemk_cli import api
from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs import bgen as bgen_module
from hidemk_cli.inputs.genotypes import MISSING, open_genotypes
from hidemk_cli.inputs.traits import read_traits
from tests.inputs.test_genotypes import HEADER, read, vcf_text
from tests.support import hidemk

M = MISSING
NAMES = list("abcde")
CHANCES = np.array([[1, 0, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8], [np.nan] * 3, [0.4, 0.6, 0]])


def write_bgen(path, sites, index=False, names=NAMES, **options):
    """A site is its chromosome, its alleles, its probabilities and any keywords for the writer."""
    with BgenWriter(str(path), len(sites[0][2]), names, **options) as writer:
        for row, (chromosome, alleles, chances, *more) in enumerate(sites):
            writer.add_variant(f"s{row}", f"v{row}", chromosome, 10 * row + 10, list(alleles), chances, **dict(*more))
    if not index:
        path.with_name(f"{path.name}.bgi").unlink()
    return [path]


def quality(**options):
    return np.concatenate([chunk.quality for chunk in open_genotypes(**options).chunks()])


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(("layout", "compression"), [(1, "zlib"), (1, None), (2, "zlib"), (2, "zstd"), (2, None)])
def test_every_version_and_either_ref(tmp_path, write, monkeypatch, layout, compression, index):
    monkeypatch.setattr(bgen_module, "BATCH_SITES", 2)
    sites = [("1", "AG", CHANCES)] * 3
    files = write_bgen(tmp_path / "a.bgen", sites, index, layout=layout, compression=compression)
    assert read(bgen=files) == ([("1", 10 * v + 10, f"v{v}", "G", "A") for v in range(3)], [[2, 1, 0, M, 1]] * 3)
    sites, calls = read(bgen=files, ref_first=True, keep=write("e\nc\n"), exclude=write("v1", "ids"), dosages=True)
    assert (sites, calls) == ([("1", 10, "v0", "A", "G"), ("1", 30, "v2", "A", "G")], [[58, 19]] * 2)


@pytest.mark.parametrize("index", [False, True])
def test_phase_several_alleles_and_haploid_males(tmp_path, index):
    n, mixed = np.nan, {"ploidy": np.array([1, 1, 2, 2, 2], np.uint8)}
    phased = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [0.1, 0.9, 0.2, 0.8], [1, 0, 0, 1], [n] * 4])
    three = np.vstack([[[0, 0.3, 0.7, n, n, n], [0, 1, 0, n, n, n]], np.eye(6)[[2, 3, 4]]])
    males = np.array([[0.7, 0.3, n], [0.3, 0.7, n], [0, 1, 0], [0, 0, 1], [1, 0, 0]])
    strands = np.array(
        [[0, 0, 1, n, n, n], [0, 1, 0, n, n, n], [0, 1, 0, 0, 1, 0], [1, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 1]]
    )
    sites = [("1", "AG", phased, {"phased": True}), ("X", "ACT", three, mixed), ("X", "AG", males, mixed)]
    files = write_bgen(tmp_path / "a.bgen", [*sites, ("X", "ACT", strands, mixed | {"phased": True})], index)
    sites, calls = read(bgen=files, ref_first=True)
    assert [site[3:] for site in sites[1:3]] == [("A", "C"), ("A", "T")]
    split = [[0, 2, 2, 0, 1], [2, 0, 0, 1, 1]]
    assert calls == [[0, 1, 2, 1, M], *split, [0, 2, 1, 2, 0], *split]
    sites, calls = read(bgen=files)
    assert [site[3:] for site in sites[1:3]] == [("T", "A"), ("T", "C")] and calls[1:3] == [[0, 0, 0, 1, 0], split[0]]


def test_polyploid_variants_are_refused_unless_left_out(tmp_path, write):
    files = write_bgen(tmp_path / "a.bgen", [("1", "AG", CHANCES), ("1", "AG", np.eye(5), {"ploidy": 4})])
    with pytest.raises(InputError, match="'v1' has more than two alleles"):
        read(bgen=files)
    assert len(read(bgen=files, exclude=write("v1"))[1]) == 1


def test_the_sample_file(tmp_path, write):
    files = write_bgen(tmp_path / "a.bgen", [("1", "AG", CHANCES)], names=None)
    with pytest.raises(InputError, match="--sample"):
        read(bgen=files)
    rows = "".join(f"f {name} 0 {1 + row % 2} {row // 3}\r\n" for row, name in enumerate(NAMES))
    write(f"ID_1 ID_2 missing sex ill\r\n0 0 0 D B\r\n{rows}", "a.sample")
    genotypes = open_genotypes(bgen=files)
    assert genotypes.samples.rows()[:2] == [("f", "a", 1), ("f", "b", 2)]
    (trait,) = read_traits(None, genotypes.samples, pedigree_traits=genotypes.pedigree_traits)
    assert trait.values.tolist() == [0, 0, 0, 1, 1]
    assert open_genotypes(bgen=files, sample=[write("ID\n0\n1\n2\n3\n4\n5\n")]).samples["IID"][0] == "1"
    with pytest.raises(InputError, match=r"expected the 5 samples of .* found 2"):
        read(bgen=files, sample=[write("ID\n0\na\nb\n")])
    with pytest.raises(InputError, match="another order"):
        read(bgen=write_bgen(tmp_path / "b.bgen", [("1", "AG", CHANCES)]), sample=[write("ID\n0\nb\na\nc\nd\ne\n")])


@pytest.mark.parametrize("index", [False, True])
def test_a_bgen_cut_anywhere_is_refused(tmp_path, index):
    (path,) = files = write_bgen(tmp_path / "a.bgen", [("1", "AG", CHANCES)] * 3, index)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError):
            read(bgen=files)


def test_an_index_skips_what_is_not_wanted_and_must_be_fresh(tmp_path):
    sites = [(chromosome, "AG", CHANCES) for chromosome in "122"]
    (path,) = files = write_bgen(tmp_path / "a.bgen", sites, True)
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"\x02\x00s0", b"\xff\xffs0"))
    assert [site[2] for site in read(bgen=files, chromosomes="2")[0]] == ["v1", "v2"]
    path.write_bytes(write_bgen(tmp_path / "b.bgen", sites[:2])[0].read_bytes())
    with pytest.raises(InputError, match="out of date"):
        read(bgen=files)


def test_reading_leaves_the_root_logger_alone(tmp_path):
    (path,) = write_bgen(tmp_path / "a.bgen", [("1", "AG", CHANCES)], True)
    code = f"import logging, hidemk_cli.inputs.genotypes as g; g.open_genotypes(bgen=['{path}']).variant_count"
    assert (
        subprocess.check_output([sys.executable, "-c", f"{code}; print({logging.__name__}.root.handlers)"]) == b"[]\n"
    )


@pytest.mark.parametrize(
    ("record", "calls"),
    [
        ("GT:DS 0/0:+0.9 0/1:nan 1/1:NaN 0/0:2e0 0/1:-1", [1, 1, 2, 2, 1]),
        ("GT:DS 0:0.3 1:0.7 0:0.45 0/1:0.6 1/.:0.9", [0, 2, 0, 1, 2]),
        ("GT:DS 0:0.6 1:1.4 1:2 0/1:0.6 0/0:0", [0, 2, 2, 1, 0]),
        ("GP 1,0,0 0.1,0.2,0.7 0.3,0.7 . 0,0,0", [0, 2, 2, M, M]),
        ("GT:GP:DS 0/0:0,1,0:2 0/0:0,1,0:. 1/1:30,10,0:. 0/1:.,.,.:. ./.", [2, 1, 2, 1, M]),
    ],
)
def test_dosages_as_programs_write_them(write, record, calls):
    assert read(vcf=[write(vcf_text([f"X 5000000 v A C {record}"]))])[1] == [calls]


def test_gp_with_several_alleles(write):
    cells = " ".join(",".join(map(str, row)) for row in np.eye(6, dtype=int)[1:])
    assert read(vcf=[write(vcf_text([f"1 5 v A C,T GP {cells}"]))])[1] == [[1, 2, 0, 1, 0], [0, 0, 1, 1, 2]]


def test_males_in_a_pgen_are_haploid_outside_the_pseudo_autosomal_region(write, tool, tmp_path):
    records = [
        "X 10 v A C GT:DS 0/1:0.97 0/1:1.02 0/1:0.96 0/1:1 0/1:1",
        "X 5000000 w A C GT:DS 0:0.3 1:0.7 1:1 0:0 0/1:0.6",
    ]
    vcf, sexes = write(vcf_text(records, header=HEADER), "x.vcf"), write("#IID SEX\na 1\nb 1\nc 1\nd 1\ne 2\n")
    tool("plink2", "--vcf", vcf, "dosage=DS", "--update-sex", sexes, "--make-pgen", "vzs", "--out", "x")
    assert read(vcf=[vcf])[1] == read(pfile=[tmp_path / "x"])[1] == [[1] * 5, [0, 2, 2, 0, 1]]


@pytest.fixture(scope="module")
def imputed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imputed")
    return api.simulate(out=folder / "c", samples=1500, variants=200, loci=2, imputed=True, untyped=0.2)


def test_simulated_dosages_are_as_good_as_their_r2_says(imputed):
    (sites, true), (kept, dosages) = read(bfile=[imputed]), read(bgen=[f"{imputed}.bgen"], dosages=True)
    causal = pl.read_csv(f"{imputed}.causal", separator="\t")["ID"]
    assert len(lacking := {*sites} - {*kept}) == 2 and {site[2] for site in lacking} <= {*causal}
    real = np.array([np.corrcoef(true[sites.index(site)], row)[0, 1] ** 2 for site, row in zip(kept, dosages)])
    assert np.abs(quality(bgen=[f"{imputed}.bgen"]) - real).mean() < 0.03
    assert real.min() < 0.45 and real.max() > 0.99


def test_the_same_dosages_give_the_same_scores_in_every_format(imputed, tool, tmp_path):
    source = "--bgen", f"{imputed}.bgen", "ref-last", "--sample", f"{imputed}.sample"
    tool("plink2", *source, "--make-pgen", "--export", "vcf", "vcf-dosage=DS", "id-paste=iid", "--out", "p")
    tool("plink2", "--pfile", "p", "--freq", "cols=+machr2", "--out", "p")
    theirs = pl.read_csv(tmp_path / "p.afreq", separator="\t")["MACH_R2"].to_numpy()
    ours = quality(bgen=[f"{imputed}.bgen"])
    np.testing.assert_allclose(ours[ours < 1], theirs[ours < 1], atol=1e-4)
    tables = []
    for option, path in (("bgen", f"{imputed}.bgen"), ("pfile", "p"), ("vcf", "p.vcf")):
        given = "--pheno", f"{imputed}.pheno", "--draws", 1, "--min-info", 0.6, "--out", option
        done = hidemk("run", f"--{option}", path, *given, *["--no-report"] * (option != "bgen"), folder=tmp_path)
        assert done.err.count(f"dropped by --min-info: {(ours.round(3) < 0.6).sum()};") == 1
        tables.append(pl.read_csv(tmp_path / option / "importance.tsv", separator="\t").select("ID", r"^T\d$", "INFO"))
    assert tables[0].drop("INFO").equals(tables[1].drop("INFO")) and tables[0].drop("INFO").equals(
        tables[2].drop("INFO")
    )
    assert (
        tables[0]["INFO"].min() >= 0.6
        and "an imputation R2 of at least 0.6" in (tmp_path / "bgen/report.html").read_text()
    )


def test_patterns_name_many_files(tmp_path):
    for name in ("1", "2", "10", "X"):
        write_bgen(tmp_path / f"chr{name}.bgen", [(name, "AG", CHANCES)], True)
    for pattern, expected in (("chr*", "1 2 10 X"), ("chr{1..2}.bgen", "1 2"), ("chr{X,{1..2}}.bgen", "X 1 2")):
        assert [site[0] for site in read(bgen=[tmp_path / pattern])[0]] == expected.split()
    with pytest.raises(InputError, match=r"chr3\.bgen: No such file"):
        read(bgen=[tmp_path / "chr{1..3}.bgen"])
    with pytest.raises(InputError, match="no file matches"):
        read(bfile=[tmp_path / "chr*"])


def test_a_file_in_the_wrong_option_is_given_the_right_one(imputed):
    assert read(bfile=[imputed.parent / "*"]) == read(bfile=[imputed])
    for option, path, right in (("vcf", ".bgen", "--bgen"), ("bgen", ".bed", "--bfile"), ("pfile", "", "--bfile")):
        with pytest.raises(UsageError, match=f"give {right} "):
            read(**{option: [f"{imputed}{path}"]})
