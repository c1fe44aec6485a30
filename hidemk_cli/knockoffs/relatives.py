"""Families: from the FID, from a file, or as average-linkage clusters of the genotypes at a relationship of 0.25."""

from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.covariates import read_labels
from hidemk_cli.knockoffs.ancestry import Markers
from hidemk_cli.runtime import in_parallel
from hidemk_cli.simd import count_bits, kernel

RELATIONSHIP = 0.25
MIN_LOCI = 10  # with fewer, a cluster is a shared haplotype, and its effect would hide the very signal sought
_NOISE_SDS = 5  # on few markers, unrelated samples reach 0.25 by chance, so the cut rises
_FEATURES = 1024
_SKETCH_WORDS = 8
_NEAREST = 8


def numbered(labels: pl.Series) -> np.ndarray:
    """Families numbered from 0. A sample with no label is a family of one."""
    numbers = labels.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    alone = numbers == 0
    numbers[alone] = -np.arange(alone.sum())
    return np.unique(numbers, return_inverse=True)[1]


def families_from_fid(samples: pl.DataFrame) -> np.ndarray | None:
    """None where the FID groups no one, or everyone."""
    families = numbered(samples["FID"].replace("0", None))
    return families if 1 < families.max() + 1 < len(families) else None


def families_from_file(spec: str, samples: pl.DataFrame) -> np.ndarray:
    if not Path(spec).exists():
        raise UsageError(f"--families {spec!r}: not auto or none, and no such file")
    return numbered(read_labels(Path(spec), samples))


def families_from_genotypes(
    markers: Markers, components: np.ndarray, rng: np.random.Generator, threads: int
) -> np.ndarray | None:
    """None where the markers cover too little of the genome.

    Relationships are cosines of 1,024 random sums of the markers, net of ancestry. To keep a biobank affordable, only
    each sample's nearest few by a 512-bit sketch are candidates for a merge.
    """
    from scipy.sparse import csr_array

    if markers.locus_count < MIN_LOCI:
        return None
    size = len(markers.loci)
    signs = rng.choice(np.array([-1, 1], np.float32), size)
    fold = csr_array((signs, (rng.permutation(size) % _FEATURES, np.arange(size))))
    features = np.empty((markers.samples, fold.shape[0]), np.float32)
    for span, tile in markers.tiles():
        features[span] = (fold @ tile).T
    basis = np.linalg.qr(components)[0].astype(np.float32)
    explained = basis.T @ features
    directions = rng.standard_normal((features.shape[1], 64 * _SKETCH_WORDS), np.float32)
    sketches = np.empty((_SKETCH_WORDS, markers.samples), np.uint64)
    spans = [slice(start, min(start + 2048, markers.samples)) for start in range(0, markers.samples, 2048)]
    for span in spans:
        features[span] -= basis[span] @ explained
        features[span] /= np.linalg.norm(features[span], axis=1, keepdims=True) + 1e-9
        sketches[:, span] = np.packbits(features[span] @ directions > 0, axis=1).view(np.uint64).T
    pairs = np.concatenate(list(in_parallel(lambda span: _nearest(sketches, span.start, span.stop), spans, threads)))
    return np.unique(_merge(features, pairs, max(RELATIONSHIP, _NOISE_SDS / np.sqrt(size))), return_inverse=True)[1]


@kernel
def _nearest(sketches: np.ndarray, start: int, stop: int) -> np.ndarray:
    """(pairs, 2): each sample of a range with the earlier samples whose sketches differ least from its own."""
    nearest = np.full((stop - start, _NEAREST), -1)
    apart = np.full((stop - start, _NEAREST), 28 * _SKETCH_WORDS)  # unrelated samples differ in 32 bits of 64
    distances = np.empty(256, np.int64)
    for first in range(0, stop, len(distances)):
        tile = np.zeros((_SKETCH_WORDS, len(distances)), np.uint64)
        tile[:, : min(len(distances), stop - first)] = sketches[:, first : min(first + len(distances), stop)]
        for sample in range(max(start, first + 1), stop):
            own, best = sketches[:, sample].copy(), apart[sample - start]
            for other in range(len(distances)):
                total = 0
                for word in range(_SKETCH_WORDS):
                    total += count_bits(tile[word, other] ^ own[word])
                distances[other] = total
            worst = best.argmax()
            for other in range(min(len(distances), sample - first)):
                if distances[other] < best[worst]:
                    best[worst], nearest[sample - start, worst] = distances[other], first + other
                    worst = best.argmax()
    rows, columns = np.nonzero(nearest >= 0)
    pairs = np.empty((len(rows), 2), np.int64)
    for index in range(len(rows)):
        pairs[index, 0], pairs[index, 1] = start + rows[index], nearest[rows[index], columns[index]]
    return pairs


@kernel
def _merge(sums: np.ndarray, pairs: np.ndarray, least: float) -> np.ndarray:
    """Closest pairs first. The mean relationship between two clusters is the product of their mean features."""
    closeness = np.empty(len(pairs))
    for index in range(len(pairs)):
        closeness[index] = _dot(sums[pairs[index, 0]], sums[pairs[index, 1]])
    parent, sizes = np.arange(len(sums)), np.ones(len(sums))
    for index in np.argsort(-closeness):
        left, right = _root(parent, pairs[index, 0]), _root(parent, pairs[index, 1])
        if left != right and _dot(sums[left], sums[right]) >= least * sizes[left] * sizes[right]:
            if sizes[left] < sizes[right]:
                left, right = right, left
            parent[right] = left
            sizes[left] += sizes[right]
            for feature in range(sums.shape[1]):
                sums[left, feature] += sums[right, feature]
    return np.array([_root(parent, sample) for sample in range(len(sums))])


@kernel
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel
def _root(parent: np.ndarray, sample: int) -> int:
    while parent[sample] != sample:
        sample = parent[sample]
    return sample
