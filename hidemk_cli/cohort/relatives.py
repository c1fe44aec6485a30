"""Relatives, as average-linkage clusters of the genotypes; and families, which combine those with the FID."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.cohort.markers import Markers
from hidemk_cli.cohort.packing import pad
from hidemk_cli.compiling import kernel
from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.covariates import read_labels
from hidemk_cli.runtime import in_parallel
from hidemk_cli.simd import LANES, count_bits, store, uniform

# The least relationships of: duplicates or identical twins; relatives; an FID that is a family, on average.
IDENTICAL, RELATED, RELATED_BY_FID = 0.85, 0.25, 0.1
_NOISE_SDS = 5  # on few markers, unrelated samples reach 0.25 by chance, so the cut rises
_FEATURES = 1024
_SKETCH_WORDS = 8
_NEAREST = 8


@dataclass(frozen=True)
class Kinship:
    """For each sample."""

    cluster: np.ndarray  # the sample that stands for its cluster of relatives
    twin: np.ndarray  # the sample that stands for its duplicates or identical twins
    relationship: np.ndarray  # the mean within its cluster, net of ancestry; 0 if it is alone

    @classmethod
    def unrelated(cls, samples: int) -> Kinship:
        return cls(np.arange(samples), np.arange(samples), np.zeros(samples))

    @classmethod
    def from_array(cls, stored: np.ndarray) -> Kinship:
        return cls(stored[:, 0].astype(np.int64), stored[:, 1].astype(np.int64), np.array(stored[:, 2]))

    def as_array(self) -> np.ndarray:
        return np.column_stack([self.cluster, self.twin, self.relationship])

    def among(self, samples: np.ndarray) -> Kinship:
        return Kinship(_firsts(self.cluster[samples]), _firsts(self.twin[samples]), self.relationship[samples])

    @cached_property
    def _tickets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Padded: its own, which twins share; its cluster's; and the chance that it takes the second."""
        own, shared = pad(np.array([2 * self.twin, 2 * self.cluster[self.twin] + 1], np.uint32))
        return own, shared, pad(np.sqrt(self.relationship.clip(0, 0.999))[self.twin].astype(np.float32))

    def tickets(self, copies: int, rng: np.random.Generator) -> np.ndarray:
        """uint32 (copies or 1, padded samples), which relatives share as often as they share an allele by descent.

        Copies that are drawn with these resemble each other as the originals do. Otherwise a family would count as one
        observation in an original and as many in its copies, and whatever it shares would favour the original.
        """
        own, shared, chances = self._tickets
        return _dealt(own, shared, chances, rng.bit_generator.random_raw(copies)) if self._any_related else own[None]

    @cached_property
    def _any_related(self) -> bool:
        return bool((self.relationship > 0).any())


@kernel
def _dealt(own: np.ndarray, shared: np.ndarray, chances: np.ndarray, keys: np.ndarray) -> np.ndarray:
    tickets, random = np.empty((len(keys), len(own)), np.uint32), np.empty(len(own), np.float32)
    for copy, key in enumerate(keys):
        for start in range(0, len(own), LANES):
            store(random, start, uniform(own, start, key))
        for sample in range(len(own)):
            tickets[copy, sample] = shared[sample] if random[sample] < chances[sample] else own[sample]
    return tickets


def _firsts(labels: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]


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


def _combined_families(cluster: np.ndarray, fid: np.ndarray | None, borne_out: np.ndarray) -> np.ndarray:
    """An FID is a family where the genotypes bear it out. Otherwise it may name a farm: its clusters of relatives are
    the families, and only the samples that are in none stay together."""
    if fid is not None:
        cluster = np.where(borne_out | (np.bincount(cluster)[cluster] == 1), len(cluster) + fid, cluster)
    return np.unique(_firsts(cluster), return_inverse=True)[1]


def _mean_relationships(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Within sets of samples, from the sums of their features; 0 for a set of one."""
    return (np.einsum("ij,ij->i", sums, sums) - sizes) / np.maximum(sizes * (sizes - 1), 1) * (sizes > 1)


def find_relatives(
    markers: Markers, components: np.ndarray, fid: np.ndarray | None, rng: np.random.Generator, threads: int
) -> tuple[Kinship, np.ndarray]:
    """With each sample's family.

    Relationships are cosines of 1,024 random sums of the markers, net of ancestry. To keep a biobank affordable,
    only each sample's nearest few by a 512-bit sketch, and some who share its FID, are candidates for a merge."""
    features, sketches = _features(markers, components, rng)
    order = np.lexsort(sketches)  # depends on the genotypes, and not on the order of the file
    sketches, spans = np.ascontiguousarray(sketches[:, order]), range(0, len(order), 2048)
    found = in_parallel(lambda start: _nearest(sketches, start, min(start + 2048, len(order))), spans, threads)
    pairs = order[np.concatenate(list(found))]
    named, borne_out = pairs[:0], np.zeros(len(order), bool)
    if fid is not None:
        by_fid = order[np.argsort(fid[order], kind="stable")]
        members = np.bincount(fid)
        sums = np.add.reduceat(
            features[by_fid[members[fid[by_fid]] > 1]], np.cumsum(shared := members[members > 1]) - shared
        )
        borne_out = np.isin(fid, np.flatnonzero(members > 1)[_mean_relationships(sums, shared) >= RELATED_BY_FID])
        beside = (np.column_stack([by_fid[:-step], by_fid[step:]]) for step in (1, 2, 3))
        named = np.concatenate([pairs, *beside])
        named = named[fid[named[:, 0]] == fid[named[:, 1]]]
    pairs, named = (part[np.argsort(-_closeness(features, part), kind="stable")] for part in (pairs, named))

    least = max(RELATED, _NOISE_SDS / np.sqrt(len(markers)))
    parent, sizes = np.arange(len(order)), np.ones(len(order))
    twin = _merge(features, parent, sizes, pairs, max(IDENTICAL, least))
    _merge(features, parent, sizes, named, RELATED)
    cluster = _merge(features, parent, sizes, pairs, least)
    relationship = _mean_relationships(features, sizes).round(2).clip(0, 1)[cluster]
    return Kinship(cluster, twin, relationship), _combined_families(cluster, fid, borne_out)


def _features(markers: Markers, components: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(samples, features) of unit length, and their sketches (words, samples)."""
    from scipy.sparse import csr_array

    size = len(markers)
    signs = rng.choice(np.array([-1, 1], np.float32), size)
    fold = csr_array((signs, (rng.permutation(size) % _FEATURES, np.arange(size))))
    features = np.empty((markers.samples, fold.shape[0]), np.float32)
    for span, tile in markers.tiles():
        features[span] = (fold @ tile).T
    basis = np.linalg.qr(components)[0].astype(np.float32)
    explained = basis.T @ features
    directions = rng.standard_normal((features.shape[1], 64 * _SKETCH_WORDS), np.float32)
    sketches = np.empty((_SKETCH_WORDS, markers.samples), np.uint64)
    for start in range(0, markers.samples, 2048):
        span = slice(start, start + 2048)
        features[span] -= basis[span] @ explained
        features[span] /= np.linalg.norm(features[span], axis=1, keepdims=True) + 1e-9
        sketches[:, span] = np.packbits(features[span] @ directions > 0, axis=1).view(np.uint64).T
    return features, sketches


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
def _closeness(features: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    closeness = np.empty(len(pairs))
    for index in range(len(pairs)):
        closeness[index] = _dot(features[pairs[index, 0]], features[pairs[index, 1]])
    return closeness


@kernel
def _merge(sums: np.ndarray, parent: np.ndarray, sizes: np.ndarray, pairs: np.ndarray, least: float) -> np.ndarray:
    """Joins the clusters of each pair in turn, in place, if their mean relationship is at least `least`. That is the
    product of their mean features. Gives each sample's root."""
    for index in range(len(pairs)):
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
