"""Chromosome names, ranges, groups and importance scores."""

import pytest

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.chromosomes import canonical, genome_order, parse_chromosome_list
from hidemk_cli.inputs.groups import read_group_file
from hidemk_cli.inputs.importance import read_importance
from hidemk_cli.inputs.ranges import read_ranges


@pytest.mark.parametrize(
    ("names", "chr_set", "expected"),
    [
        ("1 chr1 01 Chr01 NC_000001.11 NC_000067.7", None, "1"),
        ("X chrX 23 25 XY PAR1 NC_000023.10", None, "X"),
        ("M chrM MT 26 NC_012920.1", None, "MT"),
        ("23 chr23", 29, "23"),
        ("30 X", 29, "X"),
        ("chrUn_KI270302v1", None, "chrUn_KI270302v1"),
    ],
)
def test_spellings_of_a_chromosome(names, chr_set, expected):
    assert {canonical(name, chr_set) for name in names.split()} == {expected}


def test_genome_order():
    ranks = genome_order(["scaffold10", "X", "10", "scaffold9", "chr2", "2"])
    assert ranks == {"2": 0, "chr2": 0, "10": 1, "X": 2, "scaffold9": 3, "scaffold10": 4}


def test_chromosome_lists():
    assert parse_chromosome_list("1-3, chr7,22-X") == {"1", "2", "3", "7", "22", "X"}
    with pytest.raises(UsageError, match="must rise"):
        parse_chromosome_list("4-2")


@pytest.mark.parametrize(
    "table", ["chr1 10 100000\n23 5 5 b\n", "1\t10.0\t1e+05\ta\nX\t5\t5\tb\n", "END,CHR,START\n100000,1,10\n5,X,5\n"]
)
def test_ranges(write, table):
    assert read_ranges(write(table)).table.rows() == [("1", 10, 100000), ("X", 5, 5)]


def test_ranges_keep_the_fingerprints_of_their_traits(write):
    assert read_ranges(write("1 1 2 hidemk:ab12\n1 5 6 hidemk:ab12\n2 1 2 APOE\n")).origins == ["ab12"]


@pytest.mark.parametrize(
    "table", ["v1 g1\nv2 g1\nv3 01\nv1 g1\n", "GENE,x,SNP\ng1,0,v1\ng1,0,v2\n01,0,v3\n", "ID set\nv1 g1\nv2 g1\nv3 01"]
)
def test_groups(write, table):
    assert read_group_file(write(table)).rows() == [("v1", "g1"), ("v2", "g1"), ("v3", "01")]


def test_importance(write):
    path = write("note;#chrom;pos;id;ref;alt;group;t1;t0\nx;chr1;10;.;A;C;007;0,5;2\ny;X;20;v;G;T;b;0;1e-3\n")
    scores = read_importance(path)
    assert scores.columns == ["CHROM", "POS", "ID", "REF", "ALT", "GROUP", "T0", "T1", "note"]
    assert scores.rows() == [
        ("chr1", 10, "chr1:10:A:C", "A", "C", "007", 2, 0.5, "x"),
        ("X", 20, "v", "G", "T", "b", 0.001, 0, "y"),
    ]


def test_without_groups_each_variant_is_its_own_in_every_draw(write):
    scores = read_importance(write("#CHROM POS T0 T1 DRAW\n1 5 1 0 1\n1 9 1 0 1\n1 9 1 0 2\n1 5 1 0 2\n"))
    assert scores["GROUP"].to_list() == ["1", "2", "2", "1"]


def test_scores_with_three_decimals(write):
    assert read_importance(write("#CHROM POS T0 T1\n1 5 1.500 2.125\n")).select("T0", "T1").rows() == [(1.5, 2.125)]


def test_scores_may_have_no_rows(write):
    assert read_importance(write("#CHROM\tPOS\tT0\tT1\n")).shape == (0, 8)


@pytest.mark.parametrize(
    ("read", "table", "message"),
    [
        (read_ranges, "1 5 9\n1 9 5\n", "line 2: '5' in column END is before the start"),
        (read_ranges, "1 5 1.23E+08\n", r"line 1: '1.23E\+08' in column END is not a whole number"),
        (read_ranges, "1 5\n", "line 1: expected a chromosome, a start and an end"),
        (read_group_file, "v1 a\nv1 b\n", "line 2: 'v1' .* is already in another group"),
        (read_group_file, ". a\n", "line 1: .* write chrom:pos:ref:alt"),
        (read_importance, "1 5 1 0\n", "line 1: expected a header"),
        (read_importance, "#CHROM POS T0 T2\n1 5 1 0\n", "no column T1"),
        (read_importance, "#CHROM POS T0 T1\n1 5 NA 0\n", "line 2: 'NA' in column T0 is not a finite score"),
    ],
)
def test_refusals(write, read, table, message):
    with pytest.raises(InputError, match=message):
        read(write(table))
