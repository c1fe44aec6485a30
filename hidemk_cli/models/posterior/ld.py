"""The genome in chunks of whole groups, and their LD, which waits on disk so that memory stays flat.

A region's whole correlation matrix would cost (M + 1)^2 times that of its variants. But averaged over all swaps of
slots it has two parts, each the size of the variants': one that all slots share, and one within a group and a slot.
"""

import os
import tempfile
import weakref
from itertools import pairwise
from pathlib import Path

import numpy as np

from hidemk_cli.artifacts import digest
from hidemk_cli.knockoffs.scans import sum_and_difference
from hidemk_cli.limits import require_disk
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import in_parallel, random_stream
from hidemk_cli.simd import LANES, padded

CHUNK_VARIANTS, LARGEST_CHUNK = 180, 1024  # only a group past the second is split
LD_SAMPLES = 16_384
_RUN = 16  # chunks that one thread takes in a row


class Chunks:
    def __init__(self, columns: Columns, response: Response) -> None:
        self.columns, self.order = columns, np.argsort(columns.groups, kind="stable")
        self.place = np.argsort(self.order)  # of each row in that order
        stops = np.cumsum(np.bincount(columns.groups))
        self.spans = np.column_stack([np.append(0, stops[:-1]), stops])[columns.groups[self.order]]
        self.bounds = [0]
        while (start := self.bounds[-1]) < len(columns):
            first, stop = self.spans[min(start + CHUNK_VARIANTS, len(columns)) - 1]
            self.bounds.append(int(stop if stop - first <= LARGEST_CHUNK else min(stop, start + LARGEST_CHUNK)))
        sizes = np.diff(self.bounds)
        self._offsets = np.append(0, np.cumsum(4 * sizes * (2 * sizes + np.append(0, sizes[:-1]))))
        require_disk(self._offsets[-1], Path(tempfile.gettempdir()))
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(self._offsets[-1])
        weakref.finalize(self, self._file.close)

        words = np.flatnonzero(response.used.reshape(-1, LANES).any(axis=1))
        wanted = len(words) * LD_SAMPLES // response.count
        words = np.sort(random_stream(0, "LD samples").permutation(words)[:wanted])
        self._words, self._whiten = words, response.whitener((words[:, None] * LANES + np.arange(LANES)).ravel())
        list(in_parallel(self._measure, range(0, len(self), _RUN), columns.threads))

    @classmethod
    def of(cls, columns: Columns, response: Response) -> Chunks:
        key = digest(response.null.weights, response.design, response.families, response.family_variance)
        known, chunks = columns.latest_ld
        if known != key:
            # The chunks refer to the columns, and a cycle would keep both in memory.
            columns.latest_ld = key, (chunks := cls(weakref.proxy(columns), response))
        return chunks

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def rows(self, chunk: int) -> np.ndarray:
        return self.order[self.bounds[chunk] : self.bounds[chunk + 1]]

    def stored(self, chunk: int) -> np.ndarray:
        """(slots x variants, ...)."""
        rows, width = self.rows(chunk), self.columns.width
        return self.columns.cache.get(
            chunk, lambda: self.columns.stored(np.tile(rows, width), np.repeat(np.arange(width), len(rows)))
        )

    def _measure(self, first: int) -> None:
        width, before = self.columns.width, np.empty((0, len(self._words) * LANES), np.float32)
        for chunk in range(max(0, first - 1), min(first + _RUN, len(self))):
            means, differences = sum_and_difference(self.stored(chunk), width, self._words)
            means, differences = self._whiten(means), self._whiten(differences) if width > 1 else differences[:, :0]
            groups = self.columns.groups[self.rows(chunk)]
            own, edges = (
                np.zeros((len(groups),) * 2, np.float32),
                np.flatnonzero(np.diff(groups, prepend=-1, append=-1)),
            )
            # In strips of whole groups, since most of the matrix lies between groups.
            for start, stop in pairwise(
                np.unique(edges[np.searchsorted(edges, [*range(0, len(groups), 32), len(groups)])])
            ):
                own[start:stop, start:stop] = differences[start:stop] @ differences[start:stop].T
            own *= (groups[:, None] == groups) / np.float32(2)
            variances = np.einsum("ij,ij->i", means, means) / width**2 + own.diagonal() * (1 - 1 / width)
            scales = (variances.clip(1e-6) ** -0.5)[:, None]
            means *= scales / width
            own *= scales * scales.T
            if chunk >= first:
                shared = means @ means.T - own / width
                np.fill_diagonal(own, 1 - shared.diagonal())  # also for a variant that the sample missed
                os.pwrite(self._file.fileno(), np.vstack([shared, own, before @ means.T]).data, self._offsets[chunk])
            before = means

    def correlations(self, chunks: range) -> tuple[np.ndarray, np.ndarray]:
        """`shared` and `own`, as the sampler takes them, for one chunk or two in a row."""
        start, size = 0, padded(self.bounds[chunks.stop] - self.bounds[chunks.start])
        shared, own = np.zeros((2, size, size), np.float32)
        for chunk in chunks:
            offset, count = self._offsets[chunk], len(self.rows(chunk))
            read = np.frombuffer(os.pread(self._file.fileno(), self._offsets[chunk + 1] - offset, offset), np.float32)
            parts, span = np.split(read.reshape(-1, count), [count, 2 * count]), slice(start, start + count)
            shared[span, span], own[span, span] = parts[:2]
            if start:
                shared[:start, span], shared[span, :start] = parts[2], parts[2].T
            start += count
        return shared, own
