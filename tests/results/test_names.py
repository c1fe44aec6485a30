"""Names and positions as the next tool needs them."""

import io
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.inputs.vcf import FIXED_COLUMNS
from hidemk_cli.results.formats import write_table
from tests.support import write_calls

CODED = pl.DataFrame({"CHROM": ["1", "23", "25"], "POS": [2, 3, 4], "ID": ".", "REF": "A", "ALT": "G"})


def rows(table, format, **options):
    write_table(table, stream := io.BytesIO(), format=format, **options)
    return [line.split("\t") for line in stream.getvalue().decode().splitlines() if not line.startswith("#")]


def plink2(folder, *words):
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    subprocess.run(["plink2", "--memory", "1024", *map(str, words)], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize("format", ["bed", "vcf", "avinput"])
def test_plink_codes_become_names_unless_they_are_autosomes(tmp_path, format):
    def names(table=CODED, **options):
        return [row[0] for row in rows(table, format, **options)]

    (fasta := tmp_path / "g.fa").write_text(">chr1\nAAAA\n>chrX\nAAAA\n")
    assert names() == ["1", "X", "X"] and names(fasta=fasta) == ["chr1", "chrX", "chrX"]
    assert names(chr_set=26) == names(CODED.with_columns(CHR_SET=pl.lit("26"))) == ["1", "23", "25"]


def test_positions_past_31_bits_are_kept():
    table = pl.DataFrame({"CHROM": "3B", "POS": [2_300_000_000]})
    assert rows(table, "bed")[0][1:3] == ["2299999999", "2300000000"]
    assert rows(table, "ranges", flank=1)[0][1:3] == ["2299999000", "2300001000"]


def test_plink2_finds_made_up_ids_by_the_manual(tmp_path):
    bim = write_calls(tmp_path / "g", np.eye(3), CODED["CHROM"].to_list()).with_suffix(".bim")
    bim.write_text("".join(f"{chrom} . 0 {position} G A\n" for chrom, position in CODED["CHROM", "POS"].rows()))
    api.write(CODED, tmp_path / "ids", format="ids")
    recipe = "--set-missing-var-ids", "@:#:$r:$a", "--output-chr", "26", "--extract", "ids"
    plink2(tmp_path, "--bfile", "g", *recipe, "--write-snplist")
    assert len((tmp_path / "plink2.snplist").read_text().split()) == 3


def test_plink2_reads_an_export_of_ids_with_blanks(tmp_path):
    calls = np.random.default_rng(0).choice(["0/0", "0/1", "1/1"], (4, 60))
    header = [*FIXED_COLUMNS, *(f"s {number}" for number in range(60))]
    records = [["1", str(row + 1), f"my snp {row}", *"AG...", "GT", *cells] for row, cells in enumerate(calls)]
    (vcf := tmp_path / "g.vcf").write_text("".join("\t".join(cells) + "\n" for cells in [header, *records]))
    api.export(api.knockoffs(vcf=vcf, out=tmp_path / "k", draws=1, threads=1), out=tmp_path / "e")
    plink2(tmp_path, "--bfile", "e", "--write-snplist")
    assert (tmp_path / "plink2.snplist").read_text().split()[:2] == ["my_snp_0", "my_snp_0_k1"]
