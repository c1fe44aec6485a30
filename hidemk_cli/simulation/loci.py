"""The genotypes of one locus, under each study design."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from hidemk_cli.errors import UsageError
from hidemk_cli.limits import require_memory
from hidemk_cli.simulation.haplotypes import coalescent_haplotypes, gametes, recombine

ARRAY_MIN_MAF = 0.01
PRUNED_MIN_COUNT = 11
PRUNED_MAX_CORRELATION = 0.75

PANEL_INDIVIDUALS = 400  # per population
PANEL_SEGMENT_BASES = 400_000
PANEL_MISCOPY_RATE = 3e-4  # stands in for gene conversion; without it, neighbours would predict most variants exactly
ATTEMPTS = 8


@dataclass(frozen=True)
class Design:
    """A locus of the default size: its variants, its length, and the sites to simulate so that enough remain."""

    variants: int
    bases: int
    sites: int


DESIGNS = {
    "array": Design(variants=800, bases=2_000_000, sites=2_400),
    "sequence": Design(variants=2_000, bases=200_000, sites=2_150),
    "pruned": Design(variants=475, bases=200_000, sites=2_900),
}


@dataclass(frozen=True)
class Pedigree:
    """Who descends from whom. Without families, the samples are the founders."""

    founder_ancestry: np.ndarray  # (founders,), ascending
    families: np.ndarray | None  # (samples,); family f has the mother 2f and the father 2f + 1
    males: np.ndarray  # (samples,) bool


def simulate_locus(
    kind: str, variants: int, pedigree: Pedigree, on_x: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending positions from 0, and int8 ALT counts (variants, samples)."""
    design, samples = DESIGNS[kind], len(pedigree.males)
    min_count = {"array": math.ceil(2 * samples * ARRAY_MIN_MAF), "sequence": 1, "pruned": PRUNED_MIN_COUNT}[kind]
    share, surplus = variants / design.variants, 1.0
    for _ in range(ATTEMPTS):
        # More sites in the same stretch would mostly join clusters that exist, so a pruned locus grows longer instead.
        length = math.ceil(design.bases * share * (surplus if kind == "pruned" else 1))
        sites = math.ceil(design.sites * share * surplus)
        if kind == "array":
            positions, haplotypes = _panel_mosaics(pedigree.founder_ancestry, length, sites, rng)
        else:
            positions, haplotypes = coalescent_haplotypes(np.bincount(pedigree.founder_ancestry), length, sites, rng)
        genotypes = _inherit(haplotypes, positions, pedigree, on_x, rng)
        del haplotypes
        rows = _rows_with_minor_count(genotypes, min_count, 2 * samples)
        if kind == "pruned" and len(rows):
            rows = rows[_one_per_cluster(genotypes[rows], rng)]
        if len(rows) >= variants:
            rows = np.sort(rng.choice(rows, variants, replace=False))
            return positions[rows], genotypes[rows]
        surplus *= min(3, 1.2 * variants / max(len(rows), 1))
    raise UsageError(f"{samples:,} samples are too few for a {kind} locus of {variants:,} variants")


def _rows_with_minor_count(counts: np.ndarray, at_least: float, alleles: int) -> np.ndarray:
    """Rows that vary, so a variant at which everyone is heterozygous is not among them."""
    totals = counts.sum(axis=1, dtype=np.int32)
    return np.flatnonzero((np.minimum(totals, alleles - totals) >= at_least) & (np.ptp(counts, axis=1) > 0))


def _panel_mosaics(
    ancestry: np.ndarray, length: int, sites: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Founders pieced together from a small panel, which holds the LD of common variants at a fraction of the cost."""
    positions, panel = coalescent_haplotypes(np.full(ancestry[-1] + 1, PANEL_INDIVIDUALS), length, sites, rng)
    common = _rows_with_minor_count(panel, ARRAY_MIN_MAF * panel.shape[1], panel.shape[1])
    width = 2 * PANEL_INDIVIDUALS
    first = np.repeat(ancestry * width, 2)
    haplotypes = recombine(panel[common], positions[common], first, width, 1 / PANEL_SEGMENT_BASES, rng)
    miscopied = rng.integers(haplotypes.size, size=rng.binomial(haplotypes.size, PANEL_MISCOPY_RATE))
    haplotypes.reshape(-1)[miscopied] ^= 1
    return positions[common], haplotypes


def _inherit(
    founders: np.ndarray, positions: np.ndarray, pedigree: Pedigree, on_x: bool, rng: np.random.Generator
) -> np.ndarray:
    """The samples' genotypes. A male's only X is his first haplotype, and counts twice."""
    if pedigree.families is None:
        maternal, paternal = founders[:, 0::2], founders[:, 1::2]
    else:
        mothers, fathers = 2 * pedigree.families, 2 * pedigree.families + 1
        maternal = gametes(founders, positions, mothers, rng)
        paternal = founders[:, 2 * fathers] if on_x else gametes(founders, positions, fathers, rng)
    return maternal + (np.where(pedigree.males, maternal, paternal) if on_x else paternal)


def _one_per_cluster(genotypes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random row from each single-linkage cluster: those are the components of the graph of tight pairs."""
    require_memory(8 * genotypes.size + 16 * len(genotypes) ** 2, "pruning one locus")
    tight = np.abs(np.atleast_2d(np.corrcoef(genotypes, dtype=np.float32))) > PRUNED_MAX_CORRELATION
    clusters = connected_components(tight, directed=False)[1]
    order = rng.permutation(len(genotypes))
    return order[np.unique(clusters[order], return_index=True)[1]]
