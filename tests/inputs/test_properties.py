import csv
import io

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hidemk_cli.inputs.genes import read_genes
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE, MISSING, open_genotypes
from hidemk_cli.inputs.ranges import read_ranges
from hidemk_cli.inputs.tables import read_table
from hidemk_cli.inputs.traits import read_traits
from hidemk_cli.results.bfile import BED_MAGIC, bed_bytes
from scripts import fuzz

# Each example overwrites the last one's files.
quick = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
separators = st.sampled_from("\t,; ")
intervals = st.lists(st.tuples(st.sampled_from("12X"), st.integers(1, 30), st.integers(0, 10)), min_size=1, max_size=8)


def matrices(cells):
    return st.integers(1, 9).flatmap(
        lambda n: st.lists(st.lists(cells, min_size=n, max_size=n), min_size=1, max_size=4)
    )


def decoded(dosages=False, **files):
    return np.vstack([chunk.values for chunk in open_genotypes(**files).chunks(dosages)])


def vcf(rows, alts, key):
    names = [f"s{number}" for number in range(len(rows[0]))]
    lines = [["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT", *names]]
    lines += [[f"1 5 . A {alts} . . . {key}", *row] for row in rows]
    return "".join(" ".join(line).replace(" ", "\t") + "\n" for line in lines)


@quick
@given(matrices(st.text("ab1é ,;\"'", max_size=5).map(str.strip)), separators, st.sampled_from(["\n", "\r\n"]))
def test_cells_survive_the_csv_module(write, rows, separator, line_end):
    rows = [(f"s{number}", *row) for number, row in enumerate(rows)]
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if separator == " " else csv.QUOTE_MINIMAL
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([["IID", *(f"c{number}" for number in range(1, len(rows[0])))], *rows])
    assert read_table(write(text.getvalue())).frame.rows() == rows


@quick
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=9, unique=True), st.data())
def test_values_follow_their_ids_exactly(write, values, data):
    names = [f"{number:03}" for number in range(len(values))]
    separator = data.draw(separators)
    rows = data.draw(st.permutations([f"{name}{separator}{value!r}\n" for name, value in zip(names, values)]))
    path = write(f"IID{separator}y\n" + "".join(rows))
    (trait,) = read_traits(
        path, pl.DataFrame({"FID": "0", "IID": names}), trait_type="quantitative", minus_nine="value"
    )
    assert trait.values.tolist() == values


@quick
@given(matrices(st.sampled_from([0, 1, 2, MISSING])), st.data())
def test_bed_and_vcf_give_any_subset_of_any_calls(write, rows, data):
    calls = np.array(rows, np.int8)
    kept = sorted(data.draw(st.sets(st.integers(0, calls.shape[1] - 1), min_size=1)))
    keep = write("".join(f"s{number}\n" for number in kept))
    write("1 . 0 5 C A\n" * len(calls), "set.bim")
    write("".join(f"0 s{number} 0 0 0 -9\n" for number in range(calls.shape[1])), "set.fam")
    assert_array_equal(decoded(bfile=[write(BED_MAGIC + bed_bytes(calls), "set.bed")], keep=keep), calls[:, kept])
    cells = [[{0: "0/0", 1: "1|0", 2: "1/1", MISSING: "./."}[call] for call in row] for row in rows]
    assert_array_equal(decoded(vcf=[write(vcf(cells, "C", "GT"), "set.vcf")], keep=keep), calls[:, kept])


@quick
@given(matrices(st.tuples(st.integers(0, 11), st.integers(0, 11), st.sampled_from(["", ":7", ":.:1,2"]))))
def test_each_alt_is_counted(write, rows):
    text = vcf(
        [["{}/{}{}".format(*cell) for cell in row] for row in rows], ",".join("C" * n for n in range(1, 12)), "GT:DP:AD"
    )
    expected = [[cell[:2].count(allele) for cell in row] for row in rows for allele in range(1, 12)]
    assert decoded(vcf=[write(text)]).tolist() == expected


@quick
@given(matrices(st.floats(0, 2)), st.sampled_from(["{!r}", "{:.4f}", "{:E}"]))
def test_dosages_land_on_the_nearest_step(write, rows, style):
    found = decoded(dosages=True, vcf=[write(vcf([list(map(style.format, row)) for row in rows], "C", "DS"))])
    assert np.abs(found - np.array(rows) * DOSAGE_SCALE).max() < 0.51


@quick
@given(intervals)
def test_ranges_hold_just_their_positions(write, spans):
    ranges = read_ranges(write("".join(f"{name} {start} {start + size}\n" for name, start, size in spans)))
    places = [(name, position) for name in "12X" for position in range(42)]
    expected = [any(name == on and 0 <= at - start <= size for on, start, size in spans) for name, at in places]
    assert ranges.contain(*map(pl.Series, zip(*places))).tolist() == expected


@quick
@given(intervals)
def test_bed_and_gtf_give_the_same_genes(write, spans):
    genes = [(name, start, start + size, f"G{number}") for number, (name, start, size) in enumerate(spans)]
    bed = "".join(f"chr{name}\t{start - 1}\t{end}\t{gene}\n" for name, start, end, gene in genes)
    gtf = "".join('{}\tx\tgene\t{}\t{}\t.\t+\t.\tgene_id "{}";\n'.format(*gene) for gene in genes)
    assert read_genes(write(bed, "a.bed")).table.rows() == read_genes(write(gtf)).table.rows() == sorted(genes)


@pytest.mark.parametrize("parser", fuzz.PARSERS)
def test_damaged_files_are_read_or_refused(tmp_path, parser):
    assert {fuzz.run_case(parser, 1, case, tmp_path) for case in range(200)} == {fuzz.READ, fuzz.REFUSED}
