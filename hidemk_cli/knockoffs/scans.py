"""Arithmetic on stored rows, which are packed calls or int8 values. Only this module tells the two apart."""

from collections.abc import Sequence

import numpy as np

from hidemk_cli.cohort.packing import frozen, unpack_row
from hidemk_cli.simd import LANES, add_where, kernel, lane_sum, load, splat, store

_SHORTS = 656  # of 16 samples each, whose levels stay in the first-level cache
_LEVELS = 1023  # sixteen calls times this fit 16 bits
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


def quick_scan(parts: Sequence[np.ndarray], vector: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Each part's rows times a vector. For calls it is rounded to 11 bits, which is several times as fast and moves a
    z-score by about 0.002. Also gives the rounded vector's sum, by which to correct for a row's mean."""
    step = max(float(np.abs(vector).max()), 1e-30) / _LEVELS
    levels = np.rint(vector / step).astype(np.int16)
    single = vector.astype(np.float32)[None]
    sums = [
        _scan_values(frozen(rows), np.zeros(len(rows), np.float32), single)[0, 0]
        if rows.dtype == np.int8
        else _scan_levels(frozen(rows).view(np.uint16), levels) * step
        for rows in parts
    ]
    return sums, (vector.sum() if parts[0].dtype == np.int8 else levels.sum(dtype=np.int64) * step)


@kernel
def _scan_levels(packed: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """packed: uint16. levels: int16 (samples,). Written so that the compiler keeps everything in 16-bit lanes.

    With the two bits of each call side by side in t, call s is (t >> 2s) - 4 (t >> 2s + 2). So a sum of calls times
    levels is a sum of shifts times differences of levels, which is exact modulo 2^16.
    """
    sums, short = np.zeros(len(packed), np.int64), np.uint16
    differences, partials = np.zeros((16, _SHORTS), np.int16), np.empty(_SHORTS, np.int16)
    for first in range(0, packed.shape[2], _SHORTS):
        count = min(_SHORTS, packed.shape[2] - first)
        for word, bit in np.ndindex(count, 16):
            place = (first + word) * 16 + bit
            differences[bit, word] = levels[place] - (4 * levels[place - 2] if bit > 1 else 0)
        for row in range(len(packed)):
            low, high = packed[row, 0, first : first + count], packed[row, 1, first : first + count]
            for word in range(len(low)):
                even = short(low[word] & short(0x5555) | short(high[word] << short(1)) & short(0xAAAA))
                odd = short(short(low[word] >> short(1)) & short(0x5555) | high[word] & short(0xAAAA))
                partial = np.int16(0)
                for bit in range(0, 16, 2):
                    partial = np.int16(partial + np.int16(even >> short(bit)) * differences[bit, word])
                    partial = np.int16(partial + np.int16(odd >> short(bit)) * differences[bit + 1, word])
                partials[word] = partial
            total = np.int32(0)
            for word in range(count):
                total = np.int32(total + partials[word])
            sums[row] += total
    return sums


def combine_rows(stored: np.ndarray, weights: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """The weighted sum of the stored rows, or of those given."""
    combine = _combine_values if stored.dtype == np.int8 else _combine_calls
    return combine(frozen(stored), weights.astype(np.float32), np.arange(len(stored)) if rows is None else rows)


@kernel
def _combine_values(stored: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    width = stored.shape[1]
    total = np.zeros(width, np.float32)
    for index in np.flatnonzero(weights):
        for start in range(0, width, LANES):
            store(total, start, load(total, start) + weights[index] * load(stored, rows[index] * width + start))
    return total


@kernel
def _combine_calls(packed: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    total = np.zeros(packed.shape[2] * LANES, np.float32)
    for index, row in enumerate(rows):
        for word in range(packed.shape[2]):
            single = add_where(load(total, word * LANES), packed[row, 0, word], splat(weights[index]))
            store(total, word * LANES, add_where(single, packed[row, 1, word], splat(2 * weights[index])))
    return total


def sum_and_difference(stored: np.ndarray, slots: int, words: np.ndarray) -> np.ndarray:
    """Of (slots x variants) rows, in some tiles of 64 samples: float32 (2, variants, samples), the sum over the slots
    and the first slot less the last."""
    if stored.dtype == np.int8:
        values = stored.reshape(slots, len(stored) // slots, -1, LANES)[:, :, words].reshape(
            slots, len(stored) // slots, -1
        )
        return np.stack([values.sum(axis=0, dtype=np.float32), np.subtract(values[0], values[-1], dtype=np.float32)])
    return _sum_and_difference(frozen(stored if len(words) == stored.shape[2] else stored.take(words, axis=2)), slots)


@kernel
def _sum_and_difference(packed: np.ndarray, slots: int) -> np.ndarray:
    variants, samples = len(packed) // slots, packed.shape[2] * LANES
    found, (first, calls, total) = np.empty((2, variants, samples), np.float32), np.empty((3, samples), np.int8)
    for variant in range(variants):
        unpack_row(packed[variant], first)
        total[:] = 0
        for slot in range(slots):
            unpack_row(packed[slot * variants + variant], calls)
            for sample in range(samples):
                total[sample] += calls[sample]
        for sample in range(samples):
            found[0, variant, sample], found[1, variant, sample] = total[sample], first[sample] - calls[sample]
    return found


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
