"""Confounders planted on half of the chromosomes, by means that owe nothing to a folder's components or families.

A trait that depends on that half alone makes every group on the other half null, whatever structure links the two.
"""

from dataclasses import dataclass

import numpy as np

from hidemk_cli.simulation.effects import GenotypeRows, standardize

_MARKERS, _POLYGENIC_VARIANTS, _CHUNK = 1000, 300, 100
_AXES, _ITERATIONS = 4, 8


@dataclass(frozen=True)
class Background:
    genotypes: GenotypeRows
    rows: np.ndarray  # the variants of the half
    clusters: np.ndarray  # (samples, axes): on which side each sample falls

    def effect(self, rng: np.random.Generator) -> np.ndarray:
        """Half a shift between clusters, and half many small effects, which relatives share."""
        rows = np.sort(rng.permutation(self.rows)[:_POLYGENIC_VARIANTS])
        chunks = np.array_split(rows, 1 + len(rows) // _CHUNK)
        polygenic = sum(rng.standard_normal(len(chunk)) @ _scaled(self.genotypes[chunk]) for chunk in chunks)
        shift = self.clusters @ rng.standard_normal(self.clusters.shape[1])
        return standardize(np.asarray(polygenic)) + standardize(shift, "the clusters")


def plant_background(genotypes: GenotypeRows, chromosomes: np.ndarray, rng: np.random.Generator) -> Background | None:
    """`chromosomes` numbers each variant's, with -1 for those that may not be used. None with fewer than two."""
    names = rng.permutation(np.unique(chromosomes[chromosomes >= 0]))
    if len(names) < 2:
        return None
    names = names[: len(names) // 2]
    rows = np.flatnonzero(np.isin(chromosomes, names))
    # What two distant sets of markers agree on is ancestry or kinship, and not the LD of either.
    in_first = np.isin(chromosomes[rows], names[::2]) if len(names) > 1 else rows < np.median(rows)
    sides = [
        np.sort(rng.permutation(side if len(side) else rows)[:_MARKERS]) for side in (rows[in_first], rows[~in_first])
    ]
    first, second = (genotypes[side] for side in sides)
    scores = rng.standard_normal((genotypes.shape[1], _AXES))
    for _ in range(_ITERATIONS):
        along_first = _smoothed(first, scores)
        scores, strengths, _ = np.linalg.svd(_smoothed(second, along_first), full_matrices=False)
    # The first set's view of each axis joins the second's.
    other = _smoothed(first, scores)
    axes = scores + other / (np.linalg.norm(other, axis=0) + 1e-12)
    return Background(genotypes, rows, np.column_stack([*map(_two_means, axes.T)]) * strengths / strengths[0])


def _scaled(calls: np.ndarray) -> np.ndarray:
    centred = calls - calls.mean(axis=1, keepdims=True, dtype=np.float32)
    return centred / (centred.std(axis=1, keepdims=True) + 1e-9)


def _smoothed(calls: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The markers' relationship matrix times the scores."""
    parts = map(_scaled, np.array_split(calls, 1 + len(calls) // _CHUNK))
    return sum((part.T @ (part @ scores.astype(np.float32)) for part in parts), np.zeros(scores.shape)) / len(scores)


def _two_means(values: np.ndarray) -> np.ndarray:
    """Marks the samples above the cut that leaves the least variance within the two sides."""
    ranked = np.sort(values - values.mean())
    below = np.arange(1, len(ranked))
    return values - values.mean() > ranked[(ranked.cumsum()[:-1] ** 2 / (below * below[::-1])).argmax()]
