"""Genotype calls at two bits each, and the correlations that can be read straight from the bits.

Packed calls have the shape (..., 2, words): the low bit of each count, then the high bit, 64 samples to a word.
The count 3 is a missing call. Unpacked rows are padded with zeros to whole words.
"""

import math

import numpy as np

from hidemk_cli.compiling import inline, kernel
from hidemk_cli.simd import LANES, count_bits, padded, store_calls

UNCALLED = 3


def pad(values: np.ndarray) -> np.ndarray:
    """The last axis, filled with zeros to whole words."""
    wide = np.zeros((*values.shape[:-1], padded(values.shape[-1])), values.dtype)
    wide[..., : values.shape[-1]] = values
    return wide


def pack(calls: np.ndarray) -> np.ndarray:
    """int8 (..., samples) to uint64 (..., 2, words)."""
    rows = np.ascontiguousarray(calls if calls.shape[-1] % LANES == 0 else pad(calls), np.int8)
    flat = frozen(rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1]))
    return _pack_rows(flat.view(np.uint64)).view(np.uint64).reshape(*rows.shape[:-1], 2, rows.shape[-1] // LANES)


@kernel
def _pack_rows(eights: np.ndarray) -> np.ndarray:
    """One product gathers the same bit of eight bytes."""
    packed = np.empty((len(eights), 2, eights.shape[1]), np.uint8)
    for row, plane in np.ndindex(len(eights), 2):
        for index, eight in enumerate(eights[row]):
            bits = eight >> np.uint64(plane) & np.uint64(0x0101010101010101)
            packed[row, plane, index] = bits * np.uint64(0x0102040810204080) >> np.uint64(56)
    return packed


@inline
def spread_bits(low: np.ndarray, high: np.ndarray, calls: np.ndarray) -> None:
    """Words of each plane into the start of int8 `calls`."""
    for word in range(len(low)):
        store_calls(calls, word * LANES, low[word], high[word])


@kernel
def unpack_row(planes: np.ndarray, calls: np.ndarray) -> None:
    """One variant's (2, words) into int8 (64 x words,)."""
    spread_bits(planes[0], planes[1], calls)


@kernel
def _unpack_rows(packed: np.ndarray) -> np.ndarray:
    calls = np.empty((len(packed), packed.shape[2] * LANES), np.int8)
    for row in range(len(packed)):
        unpack_row(packed[row], calls[row])
    return calls


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Mapped files are read-only, and numba compiles a kernel again for a writable array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def unpack(stored: np.ndarray) -> np.ndarray:
    """Stored rows as int8 (..., padded samples). Dosages are stored that way already."""
    if stored.dtype == np.int8:
        return stored
    words = stored.shape[-1]
    return _unpack_rows(frozen(stored).reshape(-1, 2, words)).reshape(*stored.shape[:-2], words * LANES)


def copy_rows(source: np.ndarray, places: np.ndarray, target: np.ndarray, targets: np.ndarray) -> None:
    """target[targets] = source[places], in one copy. `source` may have two leading axes, which count as one."""
    size = target[0].nbytes // 8
    _copy_rows(
        frozen(source).view(np.uint64).reshape(-1, size), places, target.view(np.uint64).reshape(-1, size), targets
    )


@kernel
def _copy_rows(source: np.ndarray, places: np.ndarray, target: np.ndarray, targets: np.ndarray) -> None:
    for index, place in enumerate(places):
        one, other = source[place], target[targets[index]]
        for word in range(len(one)):
            other[word] = one[word]


def call_counts(packed: np.ndarray, samples: int) -> np.ndarray:
    """(..., 4): how many samples have 0, 1, 2 and no call."""
    low, high = np.moveaxis(np.bitwise_count(packed).sum(axis=-1, dtype=np.int64), -1, 0)
    both = np.bitwise_count(packed[..., 0, :] & packed[..., 1, :]).sum(axis=-1, dtype=np.int64)
    return np.stack([samples - low - high + both, low - both, high - both, both], axis=-1)


def mean_and_sd(packed: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Of complete calls."""
    shares = call_counts(packed, samples) / samples
    mean = shares[..., 1] + 2 * shares[..., 2]
    return mean, np.sqrt(np.maximum(shares[..., 1] + 4 * shares[..., 2] - mean**2, 0))


@kernel
def _centred_products(left: np.ndarray, right: np.ndarray, lower_only: bool) -> np.ndarray:
    """Sums of (x - 1)(y - 1), which take two bit counts a word where sums of x y take four."""
    words, span = left.shape[2], 512
    products = np.zeros((len(left), len(right)), np.int32)
    for start in range(0, words, span):  # a span of 32 rows stays in the cache while the other side passes by
        stop = min(start + span, words)
        for first in range(0, len(left), 32):
            last = min(first + 32, len(left))
            for j in range(last if lower_only else len(right)):
                other_low, other_high = right[j, 0, start:stop], right[j, 1, start:stop]
                for i in range(first, last):
                    low, high = left[i, 0, start:stop], left[i, 1, start:stop]
                    total = 0
                    for word in range(len(low)):
                        homozygous = ~(low[word] | other_low[word])
                        total += count_bits(homozygous) - 2 * count_bits(homozygous & (high[word] ^ other_high[word]))
                    products[i, j] += total
    if lower_only:
        for i in range(len(left)):
            products[:i, i] = products[i, :i]
    return products


def correlations(left: np.ndarray, right: np.ndarray, samples: int) -> np.ndarray:
    """Pearson's r between two sets of complete, packed variants; 0 where one is constant."""
    products = _centred_products(frozen(left), frozen(right), left is right) - (padded(samples) - samples)
    (left_mean, left_sd), (right_mean, right_sd) = mean_and_sd(left, samples), mean_and_sd(right, samples)
    covariance = products / samples
    covariance -= np.outer(left_mean - 1, right_mean - 1)
    covariance /= np.where(left_sd > 0, left_sd, np.inf)[:, None]
    covariance /= np.where(right_sd > 0, right_sd, np.inf)
    return covariance.astype(np.float32)
