"""One draw of a knockoffs folder as a method sees it: M + 1 slots a variant, with the original at a secret one."""

from collections.abc import Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.models.scans import scan_rows, scan_tensor
from hidemk_cli.runtime import in_parallel, random_stream

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")
# A computation that yields (vectors, samples) whenever it needs a pass over the columns, and is sent `Columns.scan`
# of them. Written so, several traits share each pass.
Scanning = Generator[np.ndarray, np.ndarray, Result]


class Columns:
    """Values count the minor allele. Rows of samples are padded to whole tiles, and the padding means nothing."""

    def __init__(
        self, knockoffs: Knockoffs, *, draw: int = 0, seed: int, threads: int = 1, device: str = "cpu"
    ) -> None:
        self.knockoffs, self.draw, self.threads, self.device = knockoffs, draw, threads, device
        self.groups, self.scale, self.width = knockoffs.groups, knockoffs.scale, knockoffs.copies + 1
        self.flipped = knockoffs.variants["ALT_FREQ"].to_numpy() > 0.5
        in_order = np.tile(np.arange(self.width, dtype=np.int8), (self.groups.max() + 1, 1))
        # (variants, slots): the stored column that each slot holds, 0 being the original
        self.held = random_stream(seed, "slots", draw).permuted(in_order, axis=1)[self.groups]
        self._resident: dict[int, torch.Tensor] = {}

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def chromosomes(self) -> np.ndarray:
        return self.knockoffs.variants["CONTIG"].rle_id().to_numpy()

    @property
    def spans_genes(self) -> bool:
        """Whether groups are genes, windows or the user's own sets, whose members need not be in LD."""
        return self.knockoffs.plan["grouping"] not in ("ld", "none")

    def read(self, rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """int8 (rows, samples), at `scale` per allele."""
        values = self.knockoffs.read(rows, self.draw, self.held[rows, slots])
        for index in np.flatnonzero(self.flipped[rows]):
            np.subtract(2 * self.scale, values[index].clip(2 * self.scale - 127), out=values[index])
        return values

    def read_all(self, rows: np.ndarray) -> np.ndarray:
        """int8 (rows, slots, samples)."""
        values = self.read(np.repeat(rows, self.width), np.tile(np.arange(self.width), len(rows)))
        return values.reshape(len(rows), self.width, values.shape[1])

    def revealed(self, by_slot: np.ndarray) -> np.ndarray:
        """(..., variants, slots) in stored order, the original first."""
        order = np.broadcast_to(np.argsort(self.held, axis=1), by_slot.shape)
        return np.take_along_axis(by_slot, order, axis=-1)

    def scan(self, vectors: np.ndarray, rows: slice = slice(None), *, in_torch: bool = False) -> np.ndarray:
        """(2, vectors, variants, slots): the sums over samples of v x and of v x^2, with x in alleles."""
        vectors = np.ascontiguousarray(vectors, np.float32)
        first, last, _ = rows.indices(len(self))
        sums = np.empty((2, len(vectors), last - first, self.width), np.float32)
        in_torch |= self.device != "cpu"
        on_device = self._tensor(vectors) if in_torch else None

        def scan_block(block: int) -> None:
            inside = slice(*np.searchsorted(self.knockoffs.blocks[block], [first, last]))
            own, parts = self.knockoffs.blocks[block][inside], []
            for part, stored in enumerate(
                (self.knockoffs.originals(block)[:, None], self.knockoffs.drawn(self.draw, block))
            ):
                flipped = np.repeat(self.flipped[own], stored.shape[1])
                if on_device is None:
                    found = scan_rows(stored[inside].reshape(-1, *stored.shape[2:]), flipped, vectors, self.scale)
                else:
                    piece = self._piece(2 * block + part, stored)[inside].flatten(0, 1)
                    found = scan_tensor(piece, self._tensor(flipped), on_device, self.scale).cpu().numpy()
                parts.append(found.reshape(2, len(vectors), len(own), -1))
            sums[:, :, own - first] = np.concatenate(parts, axis=3)[:, :, np.arange(len(own))[:, None], self.held[own]]

        blocks = np.unique(self.knockoffs.variants["BLOCK"].to_numpy()[rows]).tolist()
        list(in_parallel(scan_block, blocks, 1 if in_torch else min(self.threads, len(blocks))))
        return sums

    def _tensor(self, array: np.ndarray) -> "torch.Tensor":
        import torch

        return torch.tensor(array, device=self.device)

    def _piece(self, key: int, stored: np.ndarray) -> "torch.Tensor":
        """Pieces stay on the device while it has room; the others are sent again for each pass."""
        if (piece := self._resident.get(key)) is None:
            piece = self._tensor(stored if stored.dtype == np.int8 else stored.view(np.uint8))
            if has_room(self.device, piece.nbytes):
                self._resident[key] = piece
        return piece

    def run_together(self, computations: Sequence[Scanning[Result]]) -> list[Result]:
        """Each computation's result. Those still running share each pass."""
        results: dict[int, Result] = {}
        answers: dict[int, Any] = dict.fromkeys(range(len(computations)))
        while answers:
            requests = {}
            for index, answer in answers.items():
                try:
                    requests[index] = computations[index].send(answer)
                except StopIteration as stop:
                    results[index] = stop.value
            answers = {}
            if requests:
                sums = self.scan(np.concatenate(list(requests.values())))
                stops = np.cumsum([len(vectors) for vectors in requests.values()])
                answers = dict(zip(requests, np.split(sums, stops[:-1], axis=1)))
        return [results[index] for index in range(len(computations))]


def has_room(device: str, size: int) -> bool:
    """Whether `size` more bytes would leave half of a GPU's memory for the work itself."""
    if device == "cpu":
        return False
    import torch

    free, total = torch.cuda.mem_get_info()
    return free - size > total // 2
