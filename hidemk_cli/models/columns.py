"""One draw of a knockoffs folder as a method sees it: M + 1 slots a variant, with the original at a secret one."""

import logging
from functools import cached_property
from typing import Any

import numpy as np

from hidemk_cli.cohort.packing import unpack
from hidemk_cli.knockoffs.scans import mirror_rows, quick_scan, scan_rows
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.runtime import CACHE_BYTES, Cache, in_parallel, random_stream

_ROWS_AT_ONCE = 128


class Columns:
    """Values count the minor allele. Rows of samples are padded to whole tiles, and the padding means nothing."""

    def __init__(
        self,
        knockoffs: Knockoffs,
        *,
        draw: int | None = 0,
        seed: int,
        threads: int = 1,
        device: str = "cpu",
        room: int = CACHE_BYTES,
    ) -> None:
        """With no draw there is one slot, which holds the original."""
        self.knockoffs, self.draw, self.threads, self.device = knockoffs, draw or 0, threads, device
        self.groups, self.scale = knockoffs.groups, knockoffs.scale
        self.width = 1 if draw is None else knockoffs.copies + 1
        self.log_level = logging.INFO if draw == 0 else logging.DEBUG  # the other draws would say the same
        self.flipped = knockoffs.variants["ALT_FREQ"].to_numpy() > 0.5
        in_order = np.tile(np.arange(self.width, dtype=np.int8), (self.groups.max() + 1, 1))
        # (variants, slots): the stored column that each slot holds, 0 being the original
        self.held = random_stream(seed, "slots", self.draw).permuted(in_order, axis=1)[self.groups]
        self.cache = Cache(room)  # of stored rows, which traits share
        self.latest_ld: tuple[str, Any] = ("", None)  # which they share if their samples and covariates are the same

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def chromosomes(self) -> np.ndarray:
        return self.knockoffs.variants["CONTIG"].rle_id().to_numpy()

    @property
    def spans_genes(self) -> bool:
        """Whether groups are genes, windows or the user's own sets, whose members need not be in LD."""
        return self.knockoffs.plan["grouping"] not in ("ld", "none")

    def stored(self, rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """As the folder has them, which count the ALT allele."""
        return self.knockoffs.stored(rows, self.draw, self.held[rows, slots])

    def read(self, rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """int8 (rows, samples), at `scale` per allele."""
        values = unpack(self.stored(rows, slots))
        mirror_rows(values, self.flipped[rows], 2 * self.scale)
        return values

    def every_slot(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.repeat(rows, self.width), np.tile(np.arange(self.width), len(rows))

    def read_all(self, rows: np.ndarray) -> np.ndarray:
        """int8 (rows, slots, samples)."""
        values = self.read(*self.every_slot(rows))
        return values.reshape(len(rows), self.width, values.shape[1])

    def revealed(self, by_slot: np.ndarray) -> np.ndarray:
        """(..., variants, slots) in stored order, the original first."""
        order = np.broadcast_to(np.argsort(self.held, axis=1), by_slot.shape)
        return np.take_along_axis(by_slot, order, axis=-1)

    def pieces(self, rows: slice | np.ndarray = slice(None)) -> list[np.ndarray]:
        chosen = np.arange(len(self))[rows]
        return np.array_split(chosen, -(-len(chosen) // _ROWS_AT_ONCE))

    def scan(self, vectors: np.ndarray, rows: slice | np.ndarray = slice(None), *, squares: bool = True) -> np.ndarray:
        """(2, vectors, variants, slots): the sums over samples of v x and of v x^2, with x in alleles."""
        vectors = np.ascontiguousarray(vectors, np.float32)

        def scan_piece(piece: np.ndarray) -> np.ndarray:
            rows, slots = self.every_slot(piece)
            return scan_rows(self.stored(rows, slots), self.flipped[rows], vectors, self.scale, squares=squares).astype(
                np.float32
            )

        sums = np.concatenate(list(in_parallel(scan_piece, self.pieces(rows), self.threads)), axis=2)
        return sums.reshape(len(sums), len(vectors), -1, self.width)

    def rough_scan(self, vector: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """(variants, slots): the absolute sums of v x, quickly and to about three digits. `vector` must sum to 0."""

        def scan_piece(piece: np.ndarray) -> np.ndarray:
            return quick_scan([self.stored(*self.every_slot(piece))], vector)[0][0]

        sums = np.concatenate(list(in_parallel(scan_piece, self.pieces(rows), self.threads)))
        return np.abs(sums).reshape(-1, self.width)
