"""Sums over samples of a vector times each column and times its square, in numba for the CPU and in torch for a GPU."""

from typing import TYPE_CHECKING

import numpy as np

from hidemk_cli.cohort.packing import frozen
from hidemk_cli.simd import LANES, add_where, kernel, lane_sum, load, splat, store

if TYPE_CHECKING:
    import torch

_SPAN = 96  # words whose part of a vector stays in the first-level cache while the columns pass by


def scan_rows(stored: np.ndarray, flipped: np.ndarray, vectors: np.ndarray, scale: int = 1) -> np.ndarray:
    """(2, vectors, rows): the sums of v x and of v x^2, for packed calls or int8 rows at `scale` per allele.

    A flipped row counts the other allele. `vectors` is float32 (vectors, padded samples).
    """
    if stored.dtype == np.int8:
        return _scan_values(frozen(stored), np.float32(2 * scale) * flipped, vectors) / [[[scale]], [[scale**2]]]
    return _scan_calls(frozen(stored), flipped, vectors)


@kernel
def _scan_calls(packed: np.ndarray, flipped: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    words = packed.shape[2]
    sums = np.zeros((2, len(vectors), len(packed)))
    for first in range(0, words, _SPAN):
        for index in range(len(vectors)):
            for row in range(len(packed)):
                single, double = splat(0.0), splat(0.0)
                low, high = packed[row, 0, first : first + _SPAN], packed[row, 1, first : first + _SPAN]
                flip = ~np.uint64(0) if flipped[row] else np.uint64(0)
                for word in range(len(low)):
                    values = load(vectors, (index * words + first + word) * LANES)
                    single = add_where(single, low[word], values)
                    double = add_where(double, high[word] ^ (flip & ~low[word]), values)
                one, two = np.float64(lane_sum(single)), np.float64(lane_sum(double))
                sums[0, index, row] += one + 2 * two
                sums[1, index, row] += one + 4 * two
    return sums


@kernel
def _scan_values(rows: np.ndarray, mirrors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    width = rows.shape[1]
    sums = np.zeros((2, len(vectors), len(rows)))
    for first in range(0, width, _SPAN * LANES):
        for index in range(len(vectors)):
            for row in range(len(rows)):
                linear, square = splat(0.0), splat(0.0)
                for start in range(first, min(first + _SPAN * LANES, width), LANES):
                    x = load(rows, row * width + start) - mirrors[row]
                    product = x * load(vectors, index * width + start)
                    linear += product
                    square += product * x
                sums[0, index, row] += -lane_sum(linear) if mirrors[row] else lane_sum(linear)
                sums[1, index, row] += lane_sum(square)
    return sums


@kernel
def combine_rows(rows: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The weighted sum of centred int8 rows."""
    width = rows.shape[1]
    total = np.zeros(width, np.float32)
    for row in np.flatnonzero(weights):
        for start in range(0, width, LANES):
            store(total, start, load(total, start) + weights[row] * (load(rows, row * width + start) - centres[row]))
    return total


def scan_tensor(stored: "torch.Tensor", flipped: "torch.Tensor", vectors: "torch.Tensor", scale: int) -> "torch.Tensor":
    """`scan_rows` on a device. Packed calls come as bytes."""
    import torch

    sums = []
    step = max(1, (1 << 26) // vectors.shape[1])
    for rows, flips in zip(stored.split(step), flipped.split(step)):
        if rows.dtype == torch.uint8:
            bits = (rows[..., None] >> torch.arange(8, dtype=torch.uint8, device=rows.device) & 1).flatten(2)
            rows = bits[:, 0] + 2 * bits[:, 1]
        counts = rows.float() / scale
        counts = torch.where(flips[:, None], 2 - counts, counts)
        sums.append(torch.stack([vectors @ counts.T, vectors @ counts.square().T]))
    return torch.cat(sums, dim=2)
