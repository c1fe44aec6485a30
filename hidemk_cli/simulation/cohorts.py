"""Simulated cohorts: samples, and independent loci laid out along a genome."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from hidemk_cli.errors import LimitError, UsageError, nearest
from hidemk_cli.limits import MAX_SAMPLES, require_memory
from hidemk_cli.runtime import progress, random_stream
from hidemk_cli.simulation.loci import DESIGNS, Pedigree, simulate_locus

COHORT_KINDS = tuple(DESIGNS)
AUTOSOMES = 22
LOCUS_GAP = 10_000_000  # also before the first locus, which keeps it clear of X's first pseudo-autosomal region
MAX_LOCI = 2_000  # positions must fit PLINK's 31 bits


@dataclass(frozen=True)
class Cohort:
    genotypes: np.ndarray  # int8 (variants, samples): ALT counts, none missing; males have 0 or 2 on X
    variants: pl.DataFrame  # CHROM, POS, ID, REF, ALT, ALT_FREQ, in genome order
    samples: pl.DataFrame  # FID, IID, SEX (1 male, 2 female)
    ancestry: np.ndarray | None = None  # (samples,) population numbers
    families: np.ndarray | None = None  # (samples,) sibship numbers
    missing_rate: float = 0.0  # the most that a variant loses when files are written


def simulate_cohort(
    *,
    kind: str = "array",
    samples: int,
    variants: int,
    loci: int | None = None,
    populations: int = 1,
    family_size: int = 1,
    missing_rate: float = 0.0,
    x_chromosome: bool = False,
    seed: int,
) -> Cohort:
    """A cohort with exactly `variants` polymorphic variants.

    `array` has common variants, unpruned. `sequence` has mostly rare ones, down to singletons. `pruned` is the design
    of the HiDe-MK paper: sequence variants with over ten minor alleles, one from each cluster at |r| > 0.75.
    """
    if kind not in DESIGNS:
        raise UsageError(f"unknown kind of cohort {kind!r}; {nearest(kind, DESIGNS)}")
    if samples > MAX_SAMPLES:
        raise LimitError(f"{samples:,} samples are past the limit of {MAX_SAMPLES:,}")
    _require_between("samples", samples, 2, MAX_SAMPLES)
    _require_between("variants", variants, 1, MAX_LOCI * DESIGNS[kind].variants)
    if loci is None:
        loci = min(variants, max(1 + x_chromosome, math.ceil(variants / DESIGNS[kind].variants)))
    _require_between("loci", loci, 1, min(variants, MAX_LOCI))
    _require_between("the family size", family_size, 1, samples)
    _require_between("populations", populations, 1, math.ceil(samples / family_size))
    _require_between("the missing rate", missing_rate, 0, 1)
    require_memory(samples * variants * (1 + 8 / loci), f"simulating {samples:,} samples x {variants:,} variants")

    families = np.arange(samples) // family_size
    family_ancestry = np.sort(np.arange(families[-1] + 1) % populations)
    related = family_size > 1
    pedigree = Pedigree(
        founder_ancestry=np.repeat(family_ancestry, 2 if related else 1),
        families=families if related else None,
        males=random_stream(seed, "simulated sex").random(samples) < 0.5,
    )
    genotypes = np.empty((variants, samples), np.int8)
    tables, ends = [], dict[str, int]()
    layout = zip(_chromosomes(loci, x_chromosome), np.array_split(genotypes, loci))
    for locus, (chromosome, block) in enumerate(progress(layout, "simulating loci", loci)):
        rng = random_stream(seed, "simulated locus", locus)
        positions, block[:] = simulate_locus(kind, len(block), pedigree, chromosome == "X", rng)
        positions += ends.get(chromosome, 0) + LOCUS_GAP
        ends[chromosome] = positions[-1]
        tables.append(_variant_table(chromosome, positions, block, rng))
    return Cohort(
        genotypes=genotypes,
        variants=pl.concat(tables, rechunk=True),
        samples=_sample_table(pedigree),
        ancestry=family_ancestry[families] if populations > 1 else None,
        families=pedigree.families,
        missing_rate=missing_rate,
    )


def _require_between(name: str, value: float, low: int, high: int) -> None:
    if not low <= value <= high:
        raise UsageError(f"{name} must be between {low:,} and {high:,} for this cohort, not {value:,}")


def _chromosomes(loci: int, x_chromosome: bool) -> list[str]:
    """Each locus's chromosome. X gets as many loci as an autosome, and at least one."""
    on_x = max(1, loci // (AUTOSOMES + 1)) if x_chromosome else 0
    return [str(number + 1) for number in np.sort(np.arange(loci - on_x) % AUTOSOMES)] + ["X"] * on_x


def _variant_table(
    chromosome: str, positions: np.ndarray, genotypes: np.ndarray, rng: np.random.Generator
) -> pl.DataFrame:
    bases = rng.permuted(np.tile(list("ACGT"), (len(positions), 1)), axis=1)
    return pl.DataFrame(
        {
            "CHROM": chromosome,
            "POS": positions,
            "ID": [f"{chromosome}:{position}" for position in positions],
            "REF": bases[:, 0],
            "ALT": bases[:, 1],
            "ALT_FREQ": genotypes.sum(axis=1, dtype=np.int32) / (2 * genotypes.shape[1]),
        }
    )


def _sample_table(pedigree: Pedigree) -> pl.DataFrame:
    names = [f"S{number}" for number in range(len(pedigree.males))]
    return pl.DataFrame(
        {
            "FID": names if pedigree.families is None else [f"F{family}" for family in pedigree.families],
            "IID": names,
            "SEX": np.where(pedigree.males, 1, 2).astype(np.int8),
        }
    )
