"""Principal components of LD-pruned genotypes: those that stand out from the noise and span the genome.

Pruning throws away some of what the variants tell of ancestry, and that part would make originals beat their copies.
So each component is sharpened: each locus's unpruned variants predict what the other loci say, and the sum is used.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from hidemk_cli.errors import UsageError
from hidemk_cli.knockoffs.packing import call_counts, correlations, mean_and_sd, unpack
from hidemk_cli.runtime import in_parallel

MAX_AUTOMATIC = 10
LOCUS_BASES = 5_000_000
MAX_LOCUS_SHARE = 0.6  # of a component's variance within loci, in any two loci side by side
_CANDIDATES = 30_000
_MAX_MARKERS = 10_000
_PRUNE_R2, _PRUNE_WINDOW = 0.2, 256
_MIN_MAF = 0.05
_LOCUS_VARIANTS, _RIDGE = 512, 0.01


@dataclass(frozen=True)
class Markers:
    """Common autosomal variants in low LD."""

    packed: np.ndarray
    loci: np.ndarray  # ascending; loci that touch have consecutive numbers
    samples: int

    @property
    def locus_count(self) -> int:
        return len(np.unique(self.loci))

    def tiles(self, size: int = 2048) -> Iterator[tuple[slice, np.ndarray]]:
        """Standardised float32 (markers, samples), a range of samples at a time."""
        mean, sd = (values.astype(np.float32)[:, None] for values in mean_and_sd(self.packed, self.samples))
        for start in range(0, self.samples, size):
            stop = min(start + size, self.samples)
            tile = unpack(self.packed[:, :, start // 64 : (start + size) // 64])[:, : stop - start] - mean
            tile /= np.maximum(sd, 1e-6)
            yield slice(start, stop), tile


def _common(variants: pl.DataFrame, maf: float) -> pl.DataFrame:
    locus = pl.col("CONTIG").rle_id().cast(pl.Int64) * 100_000 + pl.col("POS") // LOCUS_BASES
    located = variants.with_columns(LOCUS=locus).with_row_index()
    return located.filter((pl.col("CONTIG") != "X") & pl.col("ALT_FREQ").is_between(maf, 1 - maf))


def prune(variants: pl.DataFrame, calls: Callable[[np.ndarray], np.ndarray], samples: int, threads: int) -> Markers:
    """`calls` gives the packed rows of `variants`, which have an ALT_FREQ."""
    common = _common(variants, _MIN_MAF)
    common = common.gather_every(1 + len(common) // _CANDIDATES)
    words = -(-samples // 64)

    def prune_chromosome(part: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        kept, loci = np.empty((0, 2, words), np.uint64), np.empty(0, np.int64)
        for piece in part.iter_slices(_PRUNE_WINDOW):
            packed = calls(piece["index"].to_numpy())
            window = np.concatenate([kept[-_PRUNE_WINDOW:], packed])
            linked = correlations(window, window, samples) ** 2 > _PRUNE_R2
            free = call_counts(window, samples).max(axis=1) < samples
            for row in range(len(window)):
                if free[row]:
                    free[row + 1 :] &= ~linked[row, row + 1 :]
            free = free[-len(packed) :]
            kept, loci = np.concatenate([kept, packed[free]]), np.append(loci, piece["LOCUS"].to_numpy()[free])
        return kept, loci

    parts = list(in_parallel(prune_chromosome, common.partition_by("CONTIG") or [common], threads))
    packed, loci = map(np.concatenate, zip(*parts))
    step = 1 + len(loci) // _MAX_MARKERS
    return Markers(np.ascontiguousarray(packed[::step]), loci[::step], samples)


def component_count(spec: str) -> int | None:
    """None for `auto`."""
    if spec != "auto" and not (spec.isdecimal() and int(spec) <= 200):
        raise UsageError(f"--pcs: expected auto or a number up to 200, not {spec!r}")
    return None if spec == "auto" else int(spec)


def _leading(
    tiles: Callable[[], Iterator[tuple[slice, np.ndarray]]], size: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and loadings, largest first, by subspace iteration."""
    loadings = rng.standard_normal((size, count))
    for _ in range(5):
        basis, loadings, samples = np.linalg.qr(loadings)[0].astype(np.float32), np.zeros((size, count)), 0
        for _, tile in tiles():
            loadings += tile @ (tile.T @ basis)
            samples += tile.shape[1]
    variances, rotation = np.linalg.eigh(basis.T @ loadings / samples)
    return variances[::-1], (basis @ rotation[:, ::-1]).astype(np.float32)


def principal_axes(markers: Markers, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Loadings (markers, k). A component that one locus makes is passed over, whatever `count` is."""
    if count == 0 or markers.locus_count < 2:
        return np.empty((len(markers.loci), 0), np.float32)
    size = len(markers.loci)
    variances, basis = _leading(markers.tiles, size, min(size, markers.samples - 1, (count or MAX_AUTOMATIC) + 22), rng)
    loci, starts = np.unique(markers.loci, return_index=True)
    within = np.zeros((len(loci), len(variances)))
    for _, tile in markers.tiles():
        for locus, (start, stop) in enumerate(zip(starts, [*starts[1:], size])):
            part = tile[start:stop].T @ basis[start:stop]
            within[locus] += np.square(part).sum(axis=0) / markers.samples
    heaviest = np.vstack([within, (within[1:] + within[:-1])[np.diff(loci) == 1]]).max(axis=0)
    chosen = (heaviest < MAX_LOCUS_SHARE * within.sum(axis=0)) & (variances > 1e-6)
    if count is None:
        # LD alone gives large eigenvalues too, but only ancestry makes distant loci agree with each other.
        chosen &= variances > 1.5 * within.sum(axis=0)
        if chosen.any():

            def out_of_step() -> Iterator[tuple[slice, np.ndarray]]:
                for span, tile in markers.tiles():
                    for shift, (start, stop) in enumerate(zip(starts, [*starts[1:], size])):
                        tile[start:stop] = np.roll(tile[start:stop], 37 * shift, axis=1)
                    yield span, tile

            chosen &= variances > 1.15 * _leading(out_of_step, size, len(variances), rng)[0][0]
    return basis[:, chosen][:, : count or MAX_AUTOMATIC]


def components_along(
    axes: np.ndarray, markers: Markers, variants: pl.DataFrame, calls: Callable[[np.ndarray], np.ndarray], threads: int
) -> np.ndarray:
    """(samples, k), sharpened, with unit variance."""
    samples = markers.samples
    if not axes.shape[1]:
        return np.empty((samples, 0))
    scores = np.concatenate([tile.T @ axes for _, tile in markers.tiles()])
    loci = _common(variants, _MIN_MAF / 5).partition_by("LOCUS")
    most = max(1, min(_LOCUS_VARIANTS, _CANDIDATES // len(loci), samples // 20))

    def predict(locus: pl.DataFrame) -> np.ndarray:
        packed = calls(locus["index"].gather_every(-(-len(locus) // most)).to_numpy())
        own = Markers(packed, np.zeros(len(packed), int), samples)
        near = np.abs(markers.loci - locus["LOCUS"][0]) <= 1
        nearby = Markers(markers.packed[near], markers.loci[near], samples)
        pairs = zip(own.tiles(), nearby.tiles())
        covariances = sum(tile @ (scores[span] - close.T @ axes[near]) for (span, tile), (_, close) in pairs) / samples
        weights = np.linalg.solve(correlations(packed, packed, samples) + _RIDGE * np.eye(len(packed)), covariances)
        return np.concatenate([tile.T @ weights.astype(np.float32) for _, tile in own.tiles()])

    components = sum(in_parallel(predict, loci, threads), 1e-3 * scores.astype(np.float64))
    signs = np.sign(components[np.abs(components).argmax(axis=0), np.arange(components.shape[1])])
    # Rounding keeps the last bits of a matrix product, which differ between CPUs, out of the stored values.
    return np.round(components * signs / components.std(axis=0), 3)
