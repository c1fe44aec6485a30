import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pgenlib
import polars as pl
import pytest

from hidemk_cli.errors import ArtifactError
from hidemk_cli.results.bfile import bed_bytes
from hidemk_cli.simulation import files
from hidemk_cli.simulation.cohorts import simulate_cohort


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(samples=403, variants=120, x_chromosome=True, seed=1)


@pytest.mark.parametrize("order", ["C", "F"])
def test_calls_are_packed_from_the_low_bits_and_rows_are_padded_with_zeros(order):
    calls = np.array([[2, -9, 1, 0, 1], [0, 0, 0, 0, -9]], np.int8, order=order)
    assert bed_bytes(calls) == bytes([0b11100100, 0b10, 0b11111111, 0b01])


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_plink2_reads_back_the_cohort(cohort, tmp_path):
    files.write_plink(cohort, tmp_path / "study.v1", seed=1)
    command = ["plink2", "--bfile", "study.v1", "--export", "Av", "--memory", "640", "--threads", "1", "--out", "back"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    table = pl.read_csv(tmp_path / "back.traw", separator="\t", schema_overrides={"CHR": pl.String})
    assert table["CHR", "POS", "SNP", "COUNTED", "ALT"].rows() == cohort.variants.drop("ALT_FREQ").rows()
    assert np.array_equal(2 - table[:, 6:].to_numpy(), cohort.genotypes)


def test_each_variant_loses_calls_at_its_own_rate(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_CALLS", 5000)
    files.write_plink(replace(cohort, missing_rate=0.4), tmp_path / "study", seed=1)
    calls = np.empty_like(cohort.genotypes)
    with pgenlib.PgenReader(bytes(tmp_path / "study.bed"), raw_sample_ct=403) as reader:
        reader.read_range(0, 120, calls)
    lost = calls == -9
    assert np.array_equal(calls[~lost], cohort.genotypes[~lost])
    assert np.quantile(lost.mean(axis=1), [0.1, 0.5, 0.9]) == pytest.approx([0.04, 0.2, 0.36], abs=0.05)


def test_other_genotypes_are_replaced_only_by_force(cohort, tmp_path):
    prefix, other = tmp_path / "study", replace(cohort, missing_rate=0.1)
    files.write_plink(cohort, prefix, seed=1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ArtifactError, match=r"study\.bed"):
        files.write_plink(other, prefix, seed=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    files.write_plink(other, prefix, seed=1, force=True)
    assert (tmp_path / "study.bed").read_bytes() != before[tmp_path / "study.bed"]


def test_genes_cover_most_variants_and_a_few_overlap():
    positions = np.r_[1:4_000_000:2500, 20_000_000:24_000_000:2500]
    genes = files.simulate_genes(pl.DataFrame({"CHROM": "7", "POS": positions}), np.random.default_rng(1))
    starts, ends = genes["START"].to_numpy(), genes["END"].to_numpy()
    inside = (starts[:, None] <= positions) & (positions <= ends[:, None])
    assert 0.65 < inside.any(axis=0).mean() < 0.95
    assert inside.any(axis=1).all()
    assert 0.02 < (starts[1:] <= ends[:-1]).mean() < 0.15
    assert starts.min() >= 1
    assert genes["GENE"][:2].to_list() == ["GENE1", "GENE2"]


def test_the_tables_have_their_layouts(cohort, tmp_path):
    path = tmp_path / "table"
    files.write_columns(cohort.samples[:2], {"Y": np.array([0.5, -1.25]), "CASE": np.array([1, 0])}, path)
    assert path.read_text() == "#FID\tIID\tY\tCASE\nS0\tS0\t0.5\t1\nS1\tS1\t-1.25\t0\n"

    header = "#CHROM\tPOS\tID\tREF\tALT\tTRAIT\n"
    files.write_causal(cohort.variants, {"Y": np.array([7])}, path, force=True)
    assert path.read_text() == header + "\t".join(map(str, cohort.variants.row(7)[:5])) + "\tY\n"
    files.write_causal(cohort.variants, {"Y": np.empty(0, int)}, path, force=True)
    assert path.read_text() == header

    files.write_gtf(pl.DataFrame({"CHROM": "X", "START": 5, "END": 9, "GENE": "GENE1"}), path, force=True)
    attributes = 'gene_id "GENE1"; gene_name "GENE1"; gene_biotype "protein_coding";'
    assert path.read_text() == f"X\thidemk\tgene\t5\t9\t.\t+\t.\t{attributes}\n"
