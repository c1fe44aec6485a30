"""Principal components of LD-pruned genotypes: those that stand out from what LD and chance give.

Pruning throws away some of what the variants tell of ancestry, and that part would make originals beat their copies.
So each component is sharpened: each locus's unpruned variants predict what the other loci say, and the sum is used.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from hidemk_cli.cohort.markers import Markers
from hidemk_cli.cohort.staging import Staged
from hidemk_cli.errors import UsageError
from hidemk_cli.runtime import in_parallel

MAX_COMPONENTS = 200
MAX_LOCAL_SHARE = 0.6  # of a component's variance within stretches, in one chromosome or two loci side by side
_SPARE, _KRYLOV_STEPS = 14, 6
RUNNERS_UP = 10
_STRETCH_MARKERS = 1024
_LOCUS_VARIANTS, _RIDGE = 512, 0.01


class Axes(NamedTuple):
    loadings: np.ndarray  # (markers, k)
    # A weak component is a noisy measure of ancestry. What it misses adds to the variance of a null variant's z-score:
    # its leftover times the share of the trait that it explains.
    leftovers: np.ndarray
    runners_up: np.ndarray  # the loadings of the next components, which may hold ancestry too faint to stand out


def component_count(spec: str) -> int | None:
    """None for `auto`."""
    if spec != "auto" and not (spec.isdecimal() and int(spec) <= MAX_COMPONENTS):
        raise UsageError(f"--pcs: expected auto or a number up to {MAX_COMPONENTS}, not {spec!r}")
    return None if spec == "auto" else int(spec)


def _leading(markers: Markers, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The correlation matrix's largest eigenvalues, with their loadings, by block Lanczos."""
    basis, images = np.empty((2, len(markers), 0))
    block = rng.standard_normal((len(markers), count))
    for _ in range(min(_KRYLOV_STEPS, -(-len(markers) // count))):
        block = np.linalg.qr(np.hstack([basis, block]))[0][:, basis.shape[1] :]
        single = block.astype(np.float32)
        image = sum((tile @ (tile.T @ single) for _, tile in markers.tiles()), np.zeros(block.shape)) / markers.samples
        basis, images, block = np.hstack([basis, block]), np.hstack([images, image]), image
    variances, rotation = np.linalg.eigh(basis.T @ images)
    return variances[::-1][:count], (basis @ rotation[:, ::-1][:, :count]).astype(np.float32)


def _stretches(markers: Markers) -> tuple[list[slice], np.ndarray]:
    """Parts of the genome between which only ancestry and kinship make correlations, and whether each touches the next.

    They are chromosomes, as LD can run the length of one in a cross; or loci, where one chromosome holds most markers.
    """
    by_chromosome = np.unique(markers.chromosomes, return_counts=True)[1].max() <= len(markers) / 3
    names, starts = np.unique(markers.chromosomes if by_chromosome else markers.loci, return_index=True)
    stretches, touching = [], []
    for start, stop, step in zip(starts, [*starts[1:], len(markers)], np.diff(names, append=names[-1])):
        for first in range(start, stop, _STRETCH_MARKERS):
            stretches.append(slice(first, min(first + _STRETCH_MARKERS, stop)))
            touching.append(stretches[-1].stop < stop or (step == 1 and not by_chromosome))
    return stretches, np.array(touching[:-1], bool)


def _spikes(spectrum: np.ndarray, samples: int) -> tuple[float, np.ndarray]:
    """Given the true eigenvalues of noise: what a sample's largest seldom passes, which is the edge of the
    Marchenko-Pastur law and two of Tracy and Widom's units (El Karoui 2007); and a table of larger eigenvalues, each
    with the leftover of its component (Paul 2007)."""
    points = spectrum.max() * (1 + np.geomspace(1e-3, 1e3, 400))
    ratios = spectrum / (points[:, None] - spectrum)
    edges = points * (1 + ratios.sum(axis=1) / samples)
    best = edges.argmin()
    edge = edges[best] + 2 * points[best] * np.cbrt(1 + (ratios[best] ** 3).sum() / samples) / samples ** (2 / 3)
    strength, blur = points[best + 1 :] / spectrum.mean() - 1, (ratios[best + 1 :] ** 2).sum(axis=1) / samples
    reliability = (1 - blur) / (1 + 1 / strength)
    return edge, np.array([edges[best + 1 :], (1 / strength + blur - 1) / reliability + 1])


def principal_axes(markers: Markers, most: int, rng: np.random.Generator, *, test: bool) -> Axes:
    """A component that one stretch makes is passed over and, with `test`, one that LD and chance could make."""
    if not most or markers.locus_count < 2:
        none = np.empty((len(markers), 0), np.float32)
        return Axes(none, np.empty(0), none)
    variances, axes = _leading(markers, min(len(markers), markers.samples - 1, most + _SPARE), rng)
    stretches, touching = _stretches(markers)
    blocks = [markers[rows].correlations() for rows in stretches]
    within = np.stack([(axes[rows] * (block @ axes[rows])).sum(axis=0) for rows, block in zip(stretches, blocks)])
    heaviest = np.vstack([within, (within[1:] + within[:-1])[touching]]).max(axis=0)
    spread_out = (heaviest < MAX_LOCAL_SHARE * within.sum(axis=0)) & (variances > 1e-6)
    clear = np.zeros(len(variances), bool)
    while True:
        # Strong components make correlations within stretches too, behind which weaker ones would hide.
        taken = axes[:, clear] * np.sqrt(variances[clear])
        parts = (np.linalg.eigvalsh(block - taken[rows] @ taken[rows].T) for rows, block in zip(stretches, blocks))
        edge, table = _spikes(np.concatenate(list(parts)).clip(1e-6), markers.samples)
        clear |= (new := spread_out & ~clear & (variances > edge))
        if not new.any() or clear.sum() >= most:
            break
    chosen = np.flatnonzero(clear if test else spread_out)[:most]
    others = np.flatnonzero(spread_out & ~clear & test)[:RUNNERS_UP]
    return Axes(axes[:, chosen], (np.interp(variances, *table) * clear)[chosen], axes[:, others])


def sharpened(axes: np.ndarray, markers: Markers, staged: Staged, panel: pl.DataFrame, threads: int) -> np.ndarray:
    """The components, (samples, k), with unit variance. `panel` has each variant's LOCUS."""
    samples = markers.samples
    if not axes.shape[1]:
        return np.empty((samples, 0))
    scores = markers.scores(axes)
    most = max(1, min(_LOCUS_VARIANTS, samples // 20))

    def predict(locus: pl.DataFrame) -> np.ndarray:
        locus = locus.filter(pl.col("LOT").rank("ordinal") <= most)
        own = Markers(staged.stored(locus), locus["LOCUS"].to_numpy(), samples)
        near = np.abs(markers.loci - locus["LOCUS"][0]) <= 1
        pairs = zip(own.tiles(), markers[near].tiles())
        covariances = sum(tile @ (scores[span] - close.T @ axes[near]) for (span, tile), (_, close) in pairs) / samples
        weights = np.linalg.solve(own.correlations() + _RIDGE * np.eye(len(own)), covariances)
        return np.concatenate([tile.T @ weights.astype(np.float32) for _, tile in own.tiles()])

    components = sum(in_parallel(predict, panel.partition_by("LOCUS"), threads), 1e-3 * scores.astype(np.float64))
    signs = np.sign(components[np.abs(components).argmax(axis=0), np.arange(components.shape[1])])
    # Rounding keeps the last bits of a matrix product, which differ between CPUs, out of the stored values.
    return np.round(components * signs / components.std(axis=0), 3)
