"""A simulated study as the files that a real one arrives in."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.inputs.calls import MISSING
from hidemk_cli.results.bfile import write_bfile
from hidemk_cli.runtime import random_stream
from hidemk_cli.simulation.cohorts import Cohort
from hidemk_cli.writing import atomic_path

CHUNK_CALLS = 1 << 22

MEDIAN_GENE_BASES = 20_000
MEAN_GAP_BASES = 6_000
OVERLAPPING_SHARE = 0.08


def simulate_genes(variants: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """CHROM, START, END (1-based, inclusive) and GENE, tiled over the stretches that hold variants."""
    genes = []
    for (chromosome,), table in variants.group_by("CHROM", maintain_order=True):
        positions = table["POS"].sort().to_numpy()
        start = 1
        while start <= positions[-1]:
            size = int(np.clip(rng.lognormal(np.log(MEDIAN_GENE_BASES), 0.7), 1_000, 300_000))
            # Stretches without variants are skipped, so that every gene holds one.
            start = max(start, int(positions[np.searchsorted(positions, start)]) - size // 2)
            genes.append((chromosome, start, start + size - 1))
            overlaps = rng.random() < OVERLAPPING_SHARE
            start += size + int(-size * rng.uniform(0.05, 0.3) if overlaps else rng.exponential(MEAN_GAP_BASES))
    spans = pl.DataFrame(genes, schema={"CHROM": pl.String, "START": pl.Int64, "END": pl.Int64}, orient="row")
    return spans.with_columns(GENE=pl.format("GENE{}", pl.int_range(1, pl.len() + 1)))


def write_plink(cohort: Cohort, prefix: Path, seed: int, force: bool = False) -> None:
    """PREFIX.bed, .bim and .fam. Each variant loses calls at a rate of its own, up to the cohort's missing rate."""
    variants, samples = cohort.genotypes.shape
    rng = random_stream(seed, "simulated missing calls")
    rates = rng.uniform(0, cohort.missing_rate, (variants, 1))
    step = max(1, CHUNK_CALLS // samples)

    def chunks() -> Iterator[np.ndarray]:
        for start in range(0, variants, step):
            calls = cohort.genotypes[start : start + step]
            if cohort.missing_rate:
                calls = np.where(rng.random(calls.shape, np.float32) < rates[start : start + step], MISSING, calls)
            yield calls

    write_bfile(prefix, cohort.samples, cohort.variants, chunks(), force=force)


def write_columns(samples: pl.DataFrame, columns: dict[str, np.ndarray], path: Path, force: bool = False) -> None:
    """Traits or covariates, each (samples,), under a `#FID IID` header."""
    table = samples.select(pl.col("FID").alias("#FID"), "IID").hstack(pl.DataFrame(columns))
    _write_table(table, path, force)


def write_gtf(genes: pl.DataFrame, path: Path, force: bool = False) -> None:
    records = genes.select(
        "CHROM",
        source=pl.lit("hidemk"),
        feature=pl.lit("gene"),
        start="START",
        end="END",
        score=pl.lit("."),
        strand=pl.lit("+"),
        frame=pl.lit("."),
        attributes=pl.format('gene_id "{}"; gene_name "{}"; gene_biotype "protein_coding";', "GENE", "GENE"),
    )
    _write_table(records, path, force, header=False)


def write_causal(variants: pl.DataFrame, rows: dict[str, np.ndarray], path: Path, force: bool = False) -> None:
    """`rows` gives each trait's causal variants."""
    sites = variants.select(pl.col("CHROM").alias("#CHROM"), "POS", "ID", "REF", "ALT")
    _write_table(pl.concat(sites[own].with_columns(TRAIT=pl.lit(name)) for name, own in rows.items()), path, force)


def _write_table(table: pl.DataFrame, path: Path, force: bool, header: bool = True) -> None:
    with atomic_path(path, replace=force) as partial:
        table.write_csv(partial, separator="\t", include_header=header, quote_style="never")
