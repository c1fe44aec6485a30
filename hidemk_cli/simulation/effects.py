"""Genetic architectures: which variants are causal, and what they add to each sample's trait."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from hidemk_cli.errors import UsageError

REGION_VARIANTS = 25
REGION_CAUSAL = 10
REGION_ATTEMPTS = 20
LOW_LD = 0.3
THRESHOLD_SHARE = 0.1
RARE_MAF = 0.005
POLYGENIC_VARIANCES, POLYGENIC_SHARES = (1, 10, 100), (0.7, 0.27, 0.03)
FREQUENCY_POWER = -0.5  # rarer alleles have larger effects, but explain less

# Causal rows, and their joint effect (samples,) on any scale. The terms of a trait explain equal shares of it.
Term = tuple[np.ndarray, np.ndarray]


class GenotypeRows(Protocol):
    """ALT counts (variants, samples), in memory or read on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Candidates:
    """The variants that may be made causal."""

    genotypes: GenotypeRows
    alt_frequencies: np.ndarray  # (variants,)
    chromosomes: np.ndarray  # (variants,)
    genes: np.ndarray | None  # (variants,), -1 outside genes
    rows: np.ndarray  # ascending

    def maf(self, rows: np.ndarray) -> np.ndarray:
        return np.minimum(self.alt_frequencies[rows], 1 - self.alt_frequencies[rows])

    def minor_counts(self, rows: np.ndarray) -> np.ndarray:
        """(rows, samples), for ascending rows."""
        counts = self.genotypes[rows]
        return np.where(self.alt_frequencies[rows, None] > 0.5, 2 - counts, counts)

    def where(self, kept: np.ndarray) -> Candidates:
        return replace(self, rows=self.rows[kept])

    def common_enough(self, order: int) -> Candidates:
        """Those at which `order` minor alleles meet in enough samples (about 40 carriers) to make an effect."""
        return self.where(self.maf(self.rows) >= min(0.25, (40 / self.genotypes.shape[1]) ** (1 / order) / 2))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if count > len(self.rows):
            raise UsageError(f"this trait needs {count:,} variants, and only {len(self.rows):,} are common enough")
        return np.sort(rng.choice(self.rows, count, replace=False))


def standardize(values: np.ndarray, name: str = "a causal effect") -> np.ndarray:
    """Mean 0 and variance 1 along the last axis."""
    spread = values.std(axis=-1, keepdims=True)
    if not (spread > 1e-9).all():
        raise UsageError(f"cannot plant this trait: {name} does not vary among the samples")
    return (values - values.mean(axis=-1, keepdims=True)) / spread


def genetic_effect(kind: str, candidates: Candidates, causal: int, rng: np.random.Generator) -> Term:
    """Ascending causal rows, and their effect with mean 0 and variance 1."""
    rows, total = [], np.zeros(candidates.genotypes.shape[1])
    for members, effect in ARCHITECTURES[kind](candidates, causal, rng):
        rows.append(members)
        total += standardize(effect)
    return np.sort(np.concatenate(rows)), standardize(total)


def _sign(rng: np.random.Generator) -> float:
    return float(rng.choice([-1.0, 1.0]))


def _additive(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    for row in candidates.draw(causal, rng)[:, None]:
        yield row, _sign(rng) * candidates.minor_counts(row)[0]


def _polygenic(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    rows, total = candidates.draw(causal, rng), np.zeros(candidates.genotypes.shape[1])
    for part in np.array_split(rows, 1 + len(rows) // 64):
        maf, variances = candidates.maf(part), rng.choice(POLYGENIC_VARIANCES, len(part), p=POLYGENIC_SHARES)
        total += rng.normal(0, np.sqrt(variances * (maf * (1 - maf)) ** FREQUENCY_POWER)) @ candidates.minor_counts(
            part
        )
    yield rows, total


def _recessive(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    for row in candidates.common_enough(2).draw(causal, rng)[:, None]:
        yield row, _sign(rng) * (candidates.minor_counts(row)[0] == 2)


def _squared(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    rows = candidates.draw(causal, rng)
    maf = candidates.maf(rows)
    weights = (maf * (1 - maf)) ** -0.5
    weights[0] = -weights[0]
    yield rows, np.square(weights @ candidates.minor_counts(rows))


def _epistatic(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    candidates = candidates.common_enough(2)
    pairs = math.ceil(causal / 2)
    pool = candidates.draw(max(2 * pairs, min(len(candidates.rows), 8 * pairs)), rng)
    for offered in np.array_split(rng.permutation(pool), pairs):
        rows, _ = _least_linked(candidates, np.sort(offered), 2, rng)
        members = standardize(candidates.minor_counts(rows))
        product = members.prod(axis=0)
        # Whatever LD the two have would otherwise give each an effect of its own.
        yield rows, _sign(rng) * (product - np.linalg.lstsq(members.T, product)[0] @ members)


def _three_way(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    for rows in _regions(candidates.common_enough(3), [3] * math.ceil(causal / 3), rng):
        yield rows, _sign(rng) * standardize(candidates.minor_counts(rows)).prod(axis=0)


def _threshold(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    for rows, burden in _regional_burdens(candidates, causal, rng):
        share_above = 1 - np.bincount(burden).cumsum()[:-1] / len(burden)
        yield rows, _sign(rng) * (burden > np.abs(share_above - THRESHOLD_SHARE).argmin())


def _saturating(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    for rows, burden in _regional_burdens(candidates, causal, rng):
        # Where the variants are common nearly everyone has one allele, so the plateau starts at the lower quartile.
        yield rows, _sign(rng) * np.minimum(burden, max(burden.min() + 1, np.quantile(burden, 0.25)))


def _burden(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    if candidates.genes is None:
        raise UsageError("a burden trait needs genes")
    rare = candidates.rows[(candidates.maf(candidates.rows) < RARE_MAF) & (candidates.genes[candidates.rows] >= 0)]
    genes, sizes = np.unique(candidates.genes[rare], return_counts=True)
    if len(genes := genes[sizes > 1]) < causal:
        raise UsageError(
            f"this trait needs {causal:,} genes with several variants under {RARE_MAF:.1%}; there are {len(genes):,}"
        )
    for gene in rng.choice(genes, causal, replace=False):
        members = rare[candidates.genes[rare] == gene]
        rows = np.sort(rng.choice(members, math.ceil(len(members) / 2), replace=False))
        yield rows, _sign(rng) * np.log(candidates.maf(rows)) @ candidates.minor_counts(rows)


def _regional_burdens(candidates: Candidates, causal: int, rng: np.random.Generator) -> Iterator[Term]:
    sizes = np.bincount(np.arange(causal) % math.ceil(causal / REGION_CAUSAL))
    for rows in _regions(candidates, sizes.tolist(), rng):
        yield rows, candidates.minor_counts(rows).sum(axis=0)


def _regions(candidates: Candidates, sizes: list[int], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each size, that many rows in low LD within one region. No variant is in two regions."""
    for size in sizes:
        rows, chromosomes = candidates.rows, candidates.chromosomes[candidates.rows]
        chromosome_runs = np.cumsum(chromosomes != np.roll(chromosomes, 1))
        ends = np.minimum(
            np.searchsorted(rows, rows + REGION_VARIANTS), np.searchsorted(chromosome_runs, chromosome_runs, "right")
        )
        starts = np.flatnonzero(ends - np.arange(len(rows)) >= size)
        if not len(starts):
            raise UsageError(
                f"this trait needs {len(sizes):,} regions with {size} common enough variants among "
                f"{REGION_VARIANTS} in a row; ask for fewer causal variants"
            )
        tried = []
        for start in rng.permutation(starts)[:REGION_ATTEMPTS]:
            tried.append(_least_linked(candidates, rows[start : ends[start]], size, rng))
            if tried[-1][1] < LOW_LD:
                break
        chosen, _ = min(tried, key=lambda attempt: attempt[1])
        yield chosen
        candidates = candidates.where((rows < chosen[0]) | (rows > chosen[-1]))


def _least_linked(
    candidates: Candidates, rows: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """`count` of the rows, at random among those in low LD with the ones taken, and the largest |r| among them."""
    order = rng.permutation(len(rows))
    scores = standardize(candidates.minor_counts(rows)[order])
    closest, taken, worst = np.zeros(len(rows)), [], 0.0
    for _ in range(count):
        taken.append(choice := np.where(closest < LOW_LD, 0, closest).argmin())
        worst = max(worst, closest[choice])
        closest = np.maximum(closest, np.abs(scores @ scores[choice]) / scores.shape[1])
        closest[choice] = np.inf
    return np.sort(rows[order[taken]]), worst


ARCHITECTURES: dict[str, Callable[[Candidates, int, np.random.Generator], Iterator[Term]]] = {
    "additive": _additive,
    "polygenic": _polygenic,
    "squared": _squared,
    "recessive": _recessive,
    "epistatic": _epistatic,
    "threshold": _threshold,
    "three-way": _three_way,
    "saturating": _saturating,
    "burden": _burden,
}
