import errno
import io
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.importance import read_importance, read_variant_table
from hidemk_cli.results.formats import FORMATS, write_table

DISCOVERIES = pl.DataFrame(
    {
        "CHROM": ["1", "1", "2"],
        "POS": [2, 1500, 3],
        "ID": ["rs1", "rs2", "rs3"],
        "REF": ["C", "A", "G"],
        "ALT": ["T", "T", "A"],
        "GROUP": ["g1", "g 2;x=1,2", "g3"],
        "START": [1, 1400, 3],
        "END": [20, 1500, 3],
        "Q": [0.1 + 0.2, 1 / 15, 0.1],
        "ALT_FREQ": [0.25, 0.9, None],
        "EFFECT_ALLELE": ["T", "T", "A"],
        "BETA": [0.5, -0.25, 1.0],
        "P": [1.23456789e-200, 0.5, float("nan")],
        "PROVISIONAL_REF": ["Y", "Y", "N"],
        "ORIGIN": "0f3a",
        "GENE": ["A,B", "50%", ".,C"],
        "DISTANCE": ["0", "0", ".,7"],
        "2nd note": ['say "hi"', None, "a\tb"],
    }
)


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is absent")


def text(table, format="tsv", **options):
    stream = io.BytesIO()
    write_table(table, stream, format=format, **options)
    return stream.getvalue().decode()


def cells(table, format, **options):
    return [line.split("\t") for line in text(table, format, **options).splitlines() if not line.startswith("#")]


def saved(folder, table, format="tsv", **options):
    path = folder / f"hits.{format}"
    path.write_text(text(table, format, **options))
    return path


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def variants(*rows):
    return pl.DataFrame(list(rows), schema=["CHROM", "POS", "REF", "ALT"], orient="row")


@pytest.fixture
def fasta(tmp_path):
    path = tmp_path / "genome.fa"
    path.write_text(f">chr1\n{'ACGT' * 400}\n>chr2\nacgt\n")
    return path


def test_tsv_is_tidy_and_unquoted():
    assert text(DISCOVERIES.select("CHROM", "Q", "P", "2nd note", SELECTED=pl.col("Q") < 0.2)).splitlines() == [
        "#CHROM\tQ\tP\t2nd note\tSELECTED",
        '1\t0.3\t1.234568e-200\tsay "hi"\tN',
        "1\t0.06666667\t0.5\t.\tY",
        "2\t0.1\tNA\ta b\tY",
    ]


def test_scores_read_back_exactly(tmp_path):
    rng = np.random.default_rng(0)
    scores = {f"T{copy}": 10 ** rng.uniform(-300, 30, 3) for copy in range(12)}
    table = DISCOVERIES.select("CHROM", "POS", "ID", "REF", "ALT", "GROUP").hstack(pl.DataFrame(scores))
    assert read_importance(saved(tmp_path, table)).equals(table)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rows", [0, 3])
def test_a_table_read_back_as_text_gives_the_same_output(tmp_path, fasta, format, rows):
    table = DISCOVERIES.head(rows)
    read_back = read_variant_table(saved(tmp_path, table))
    assert text(read_back, format) == text(table, format)
    assert text(read_back, format, fasta=fasta) == text(table, format, fasta=fasta)
    assert len(cells(table, format)) == rows


@pytest.mark.parametrize("format", FORMATS)
def test_chromosome_and_position_are_enough(format):
    assert len(cells(DISCOVERIES.select("CHROM", "POS"), format)) == 3


def test_bed_counts_from_zero_and_ranges_from_one():
    assert cells(DISCOVERIES, "bed")[:2] == [["1", "0", "20", "rs1"], ["1", "1399", "1500", "rs2"]]
    assert cells(DISCOVERIES, "bed", flank=0.5)[:2] == [["1", "0", "520", "rs1"], ["1", "899", "2000", "rs2"]]
    assert cells(DISCOVERIES, "ranges", flank=0.5)[:2] == [
        ["1", "1", "520", "hidemk:0f3a:1"],
        ["1", "900", "2000", "hidemk:0f3a:2"],
    ]
    assert cells(DISCOVERIES.drop("ORIGIN"), "ranges")[1] == ["1", "1400", "1500", "g_2;x=1,2"]


def test_members_of_a_group_give_one_range_and_a_bed_line_each():
    members = pl.DataFrame({"CHROM": "1", "POS": [5, 9], "ID": ["a", "b"], "GROUP": "g", "START": 5, "END": 9})
    assert cells(members, "ranges") == [["1", "5", "9", "g"]]
    assert cells(members, "bed") == [["1", "4", "5", "a"], ["1", "8", "9", "b"]]


def test_a_variant_with_no_id_is_named_by_its_place():
    assert text(variants(("1", 5, "A", "C")), "ids") == "1:5:A:C\n"


@pytest.mark.parametrize(
    ("ref", "alt", "expected"),
    [
        ("A", "C", "10 10 A C"),
        ("ATG", "A", "11 12 TG -"),
        ("A", "ATG", "10 10 - TG"),
        ("AAA", "AA", "11 11 A -"),
        ("CTT", "CTTT", "10 10 - T"),
        ("AT", "GT", "10 10 A G"),
        ("AT", "GC", "10 11 AT GC"),
        ("A", "<DEL>", "10 10 A 0"),
        (".", ".", "10 10 0 0"),
    ],
)
def test_avinput_has_annovars_alleles(ref, alt, expected):
    assert cells(variants(("1", 10, ref, alt)), "avinput")[0][1:5] == expected.split()


def test_a_provisional_ref_is_marked():
    assert [row[7].startswith("PR;") for row in cells(DISCOVERIES, "vcf")] == [True, True, False]
    assert [row[6] for row in cells(DISCOVERIES, "avinput")] == ["PR", "PR", "."]


def test_fasta_settles_ref(fasta):
    table = DISCOVERIES.select(
        "CHROM", "POS", "ID", "REF", "ALT", "ALT_FREQ", "EFFECT_ALLELE", "BETA", "PROVISIONAL_REF"
    )
    assert [row[3:] for row in cells(table, "tsv", fasta=fasta)] == [
        ["C", "T", "0.25", "T", "0.5", "N"],
        ["T", "A", "0.1", "T", "-0.25", "N"],
        ["G", "A", "NA", "A", "1.0", "N"],
    ]


def test_an_indel_stays_provisional_where_both_alleles_match(fasta):
    table = variants(("1", 1, "AC", "A"), ("1", 1, "AT", "A")).with_columns(PROVISIONAL_REF=pl.lit("Y"))
    assert [row[2:5] for row in cells(table, "tsv", fasta=fasta)] == [["AC", "A", "Y"], ["A", "AT", "N"]]


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        (("1", 1, "C", "G"), "has A at 1:1, which is neither C nor G"),
        (("2", 9, "C", "G"), "has no base at 2:9"),
        (("3", 1, "C", "G"), "has no chromosome 3"),
    ],
)
def test_a_variant_that_the_fasta_contradicts_is_an_error(fasta, variant, message):
    with pytest.raises(InputError, match=message):
        text(variants(variant), fasta=fasta)


def test_bad_options_and_files_are_errors(tmp_path):
    with pytest.raises(UsageError, match="nearest: vcf"):
        text(DISCOVERIES, "vcff")
    with pytest.raises(UsageError, match="--flank"):
        text(DISCOVERIES, "bed", flank=-1)
    with pytest.raises(InputError, match="START holds 'left'"):
        text(DISCOVERIES.with_columns(START=pl.lit("left")), "bed")
    with pytest.raises(InputError, match=r"hits\.tsv: cannot be read"):
        text(DISCOVERIES, fasta=saved(tmp_path, DISCOVERIES))


def test_a_closed_pipe_is_a_broken_pipe_error():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb", buffering=0) as stream, pytest.raises(BrokenPipeError):
        write_table(DISCOVERIES, stream, format="bed")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full is absent")
def test_a_full_disk_keeps_its_errno():
    with Path("/dev/full").open("wb", buffering=0) as stream, pytest.raises(OSError) as caught:
        write_table(DISCOVERIES, stream, format="bed")
    assert caught.value.errno == errno.ENOSPC


@needs("bcftools")
def test_bcftools_reads_the_vcf(tmp_path):
    path = saved(tmp_path, DISCOVERIES.reverse(), "vcf")
    run("bcftools", "view", "-Ob", "-o", tmp_path / "hits.bcf", path)
    run("bcftools", "index", tmp_path / "hits.bcf")
    assert run("bcftools", "query", "-f", r"%ID %END %GROUP_END %GROUP %Q %GENE %PR %_2nd_note\n", path) == [
        "rs3 3 3 g3 0.1 .,C . a%20b",
        'rs1 2 20 g1 0.3 A,B 1 say%20"hi"',
        "rs2 1500 1500 g%202%3Bx%3D1%2C2 0.0666667 50%25 1 .",
    ]
    assert run("bcftools", "view", "-H", saved(tmp_path, DISCOVERIES.clear(), "vcf")) == []


@needs("bedtools")
@pytest.mark.parametrize("format", ["bed", "vcf"])
def test_bedtools_finds_each_discovery(tmp_path, format):
    sites = tmp_path / "sites.bed"
    sites.write_text("1\t1\t2\n1\t1499\t1500\n1\t1500\t1501\n2\t1\t2\n2\t2\t3\n")
    hits = run("bedtools", "intersect", "-c", "-a", sites, "-b", saved(tmp_path, DISCOVERIES, format))
    assert [line.split()[-1] for line in hits] == ["1", "1", "0", "0", "1"]


@needs("plink2")
def test_plink2_extracts_the_discoveries(tmp_path):
    def kept(*options):
        run("plink2", *options, "--make-just-pvar", "--threads", 1, "--memory", 640, "--out", tmp_path / "kept")
        return [line.split("\t") for line in (tmp_path / "kept.pvar").read_text().splitlines() if line[0] != "#"]

    cohort = tmp_path / "cohort.pvar"
    sites = [(1, 2, "rs1"), (1, 21, "near"), (1, 22, "far"), (1, 1399, "close"), (1, 1500, "rs2"), (2, 3, "rs3")]
    cohort.write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "".join(f"{c}\t{pos}\t{name}\tA\tC\n" for c, pos, name in sites))
    for options in (
        ["--pvar", cohort, "--extract", saved(tmp_path, DISCOVERIES, "ids")],
        ["--pvar", cohort, "--extract", "range", saved(tmp_path, DISCOVERIES, "ranges")],
        ["--pvar", cohort, "--extract", "bed0", saved(tmp_path, DISCOVERIES, "bed")],
        ["--pvar", saved(tmp_path, DISCOVERIES, "vcf")],
    ):
        assert [row[2] for row in kept(*options)] == ["rs1", "rs2", "rs3"]
    assert len(kept("--pvar", cohort, "--extract", "range", saved(tmp_path, DISCOVERIES, "ranges", flank=0.001))) == 5
