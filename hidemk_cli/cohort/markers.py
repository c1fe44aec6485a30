"""The markers from which ancestry and relatives are read: common, autosomal, in low LD, and placed in loci."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hidemk_cli.cohort.packing import UNCALLED, call_counts, correlations, frozen, pack, unpack, unpack_row
from hidemk_cli.cohort.staging import Staged
from hidemk_cli.compiling import kernel
from hidemk_cli.runtime import in_parallel
from hidemk_cli.simd import LANES

LOCUS_BASES = 5_000_000
# With less of the genome than either, a cluster is a shared haplotype, and its effect would hide the signal sought.
MIN_LOCI, MIN_MARKERS = 10, 150
MIN_MAF = 0.05
_MAX_MARKERS, _MAX_UNMAPPED = 10_000, 4096
_PRUNE_R2, _PRUNE_WINDOW = 0.2, 256
_UNMAPPED_LOCI = 20
_LOCI_PER_CONTIG = 100_000


@dataclass(frozen=True)
class Markers:
    packed: np.ndarray  # with any missing calls
    loci: np.ndarray  # ascending; loci that touch have consecutive numbers
    samples: int

    def __len__(self) -> int:
        return len(self.loci)

    def __getitem__(self, rows: np.ndarray | slice) -> Markers:
        return Markers(np.ascontiguousarray(self.packed[rows]), self.loci[rows], self.samples)

    def of_samples(self, samples: np.ndarray) -> Markers:
        pieces = np.array_split(self.packed, 1 + len(self) // 256)
        return Markers(np.concatenate([pack(unpack(piece)[:, samples]) for piece in pieces]), self.loci, len(samples))

    @cached_property
    def span_the_genome(self) -> bool:
        """Whether they lie in enough loci or, allowing for the LD that pruning leaves, are enough by themselves."""
        if self.locus_count >= MIN_LOCI or not MIN_MARKERS <= len(self) < 10 * MIN_MARKERS:
            return self.locus_count >= MIN_LOCI or len(self) >= MIN_MARKERS
        squares = self.correlations() ** 2
        return bool(len(self) ** 2 / squares[squares > min(25 / self.samples, _PRUNE_R2)].sum() >= MIN_MARKERS)

    @property
    def locus_count(self) -> int:
        return len(np.unique(self.loci))

    @property
    def chromosomes(self) -> np.ndarray:
        return self.loci // _LOCI_PER_CONTIG

    @cached_property
    def _standardized_calls(self) -> np.ndarray:
        """(markers, 4): what each call stands for. A missing one is the mean."""
        counts = call_counts(self.packed, self.samples)[:, :UNCALLED]
        centred = np.arange(3) - counts @ np.arange(3)[:, None] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        sd = np.sqrt((counts * centred**2).sum(axis=1, keepdims=True) / self.samples)
        return np.pad(centred / np.maximum(sd, 1e-6), ((0, 0), (0, 1))).astype(np.float32)

    def tiles(self, size: int = 2048) -> Iterator[tuple[slice, np.ndarray]]:
        """Standardised float32 (markers, samples), a range of samples at a time."""
        for start in range(0, self.samples, size):
            stop = min(start + size, self.samples)
            part = frozen(self.packed[:, :, start // LANES : (start + size) // LANES])
            yield slice(start, stop), _looked_up(part, self._standardized_calls, stop - start)

    def scores(self, loadings: np.ndarray) -> np.ndarray:
        """(markers, k) to (samples, k)."""
        return np.concatenate([tile.T @ loadings for _, tile in self.tiles()])

    def correlations(self) -> np.ndarray:
        complete = with_commonest_calls(self.packed, self.samples)
        return correlations(complete, complete, self.samples)


@kernel
def _looked_up(packed: np.ndarray, values: np.ndarray, samples: int) -> np.ndarray:
    tile, calls = np.empty((len(packed), samples), np.float32), np.empty(packed.shape[2] * LANES, np.int8)
    for row in range(len(packed)):
        unpack_row(packed[row], calls)
        first, step = values[row, 0], values[row, 1] - values[row, 0]
        for sample in range(samples):
            tile[row, sample] = (first + step * calls[sample]) * (calls[sample] != UNCALLED)
    return tile


def with_commonest_calls(packed: np.ndarray, samples: int) -> np.ndarray:
    """Each gap filled with its variant's commonest call, which is good enough to measure LD."""
    gaps = packed[:, 0] & packed[:, 1]
    if not gaps.any():
        return packed
    commonest = call_counts(packed, samples)[:, :UNCALLED].argmax(axis=1)
    return packed ^ (gaps[:, None] * (commonest[:, None, None] != np.array([[1], [2]])))


def placed(staged: Staged, autosomal: pl.DataFrame) -> pl.DataFrame:
    """Rows of the panel, each with its LOCUS.

    Markers with no map are pruned against each other, whatever their order, and dealt into loci of their own. If few
    are left they may all be one locus, and count as one.
    """
    gaps = pl.col("POS").diff().median().over("CONTIG")
    unmapped = pl.col("CONTIG").str.contains(r"(?i)^(0|(chr)?un?|na|\.)$") | (gaps <= 1).fill_null(False)
    locus = pl.col("CONTIG").rle_id().cast(pl.Int64) * _LOCI_PER_CONTIG + pl.col("POS") // LOCUS_BASES
    mapped = autosomal.filter(~unmapped).with_columns(LOCUS=locus)
    loose = autosomal.filter(unmapped, pl.col("MAF") >= MIN_MAF).sort("LOT").head(_MAX_UNMAPPED)
    if loose.is_empty():
        return mapped
    loose = loose.filter(_unlinked(staged.stored(loose), staged.samples))
    contig = pl.int_range(pl.len()) % (_UNMAPPED_LOCI if len(loose) >= MIN_MARKERS / 2 else 1)
    return pl.concat([loose.with_columns(LOCUS=(-1 - contig) * _LOCI_PER_CONTIG).sort("LOCUS", "LOT"), mapped])


def _unlinked(packed: np.ndarray, samples: int) -> np.ndarray:
    """Marks the rows that are in LD with no earlier marked one."""
    complete = with_commonest_calls(packed, samples)
    linked = correlations(complete, complete, samples) ** 2 > _PRUNE_R2
    free = np.ones(len(packed), bool)
    for row in range(len(packed)):
        if free[row]:
            free[row + 1 :] &= ~linked[row, row + 1 :]
    return free


def prune(staged: Staged, panel: pl.DataFrame, threads: int) -> Markers:
    """`panel` has been `placed`."""

    def prune_chromosome(part: pl.DataFrame) -> pl.DataFrame:
        kept = part.clear()
        for piece in part.iter_slices(_PRUNE_WINDOW):
            window = pl.concat([kept.tail(_PRUNE_WINDOW), piece])
            kept = pl.concat([kept, piece.filter(_unlinked(staged.stored(window), staged.samples)[-len(piece) :])])
        return kept

    common = panel.filter(pl.col("MAF") >= MIN_MAF).with_columns(PART=pl.col("LOCUS") // _LOCI_PER_CONTIG)
    if common.is_empty():
        return Markers(np.empty((0, 2, -(-staged.samples // LANES)), np.uint64), np.empty(0, np.int64), staged.samples)
    kept = pl.concat(in_parallel(prune_chromosome, common.partition_by("PART"), threads))
    kept = kept.filter(pl.col("LOT").rank("ordinal") <= _MAX_MARKERS)
    return Markers(np.array(staged.stored(kept)), kept["LOCUS"].to_numpy(), staged.samples)
