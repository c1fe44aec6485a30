"""Cohorts for timing that are too large to simulate whole, or unlike those of `hidemk simulate`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.results.bfile import write_bfile
from hidemk_cli.simulation.cohorts import simulate_cohort
from hidemk_cli.simulation.files import write_columns

PER_LOCUS, DISTINCT_LOCI, SPACING = 500, 10, 4000


def _people(count: int) -> pl.DataFrame:
    return pl.DataFrame({"IID": [f"S{number}" for number in range(count)], "SEX": 0}).with_columns(FID="IID")


def _sites(count: int, chromosomes: int, per_locus: int) -> pl.DataFrame:
    rows = np.arange(count)
    loci = rows // per_locus
    names = 1 + loci * min(chromosomes, loci[-1] + 1) // (loci[-1] + 1)
    positions = 1 + (loci - np.searchsorted(names, names) // per_locus) * 10**7 + rows % per_locus * SPACING
    return pl.DataFrame({"CHROM": names, "POS": positions, "ID": [f"v{row}" for row in rows], "REF": "A", "ALT": "G"})


def write_genome(prefix: Path, samples: int, variants: int, causal: int, heritability: float, seed: int) -> Path:
    """With a polygenic trait in PREFIX.pheno. A few simulated loci recur, each time with their samples shuffled."""
    loci = simulate_cohort(samples=samples, variants=PER_LOCUS * DISTINCT_LOCI, loci=DISTINCT_LOCI, seed=seed)
    rng, genetic = np.random.default_rng(seed), np.zeros(samples)
    effects = rng.normal(size=variants) * (rng.permutation(variants) < causal)

    def chunks() -> Iterator[np.ndarray]:
        for number, own in enumerate(effects.reshape(-1, PER_LOCUS)):
            calls = np.split(loci.genotypes, DISTINCT_LOCI)[number % DISTINCT_LOCI].take(rng.permutation(samples), 1)
            genetic[:] += own[own != 0] / calls[own != 0].std(axis=1) @ calls[own != 0]
            yield calls

    write_bfile(prefix, _people(samples), _sites(variants, 22, PER_LOCUS), chunks(), force=False)
    trait = genetic / genetic.std() * heritability**0.5 + rng.normal(0, (1 - heritability) ** 0.5, samples)
    write_columns(_people(samples), {"Y": trait}, Path(f"{prefix}.pheno"))
    return prefix


def write_cross(prefix: Path, samples: int, variants: int, seed: int) -> Path:
    """Haploid offspring of two parents, as in yeast: 16 chromosomes, with three crossovers in each."""
    rng, sites = np.random.default_rng(seed), _sites(variants, 16, -(-variants // 16))
    switches = (rng.random((count, samples)) < 3 / count for count in np.bincount(sites["CHROM"])[1:])
    chunks = (((rng.integers(2, size=samples) + each.cumsum(axis=0)) % 2 * 2).astype(np.int8) for each in switches)
    write_bfile(prefix, _people(samples), sites, chunks, force=False)
    return prefix
