"""Arithmetic on stored rows, which are packed calls or int8 values. Only this module tells the two apart."""

from collections.abc import Sequence

import numpy as np

from hidemk_cli.cohort.packing import frozen, spread_bits, unpack_row
from hidemk_cli.compiling import kernel
from hidemk_cli.simd import LANES, PARTIAL, add_dot, add_where, load, splat, store

_SHORTS = 656  # of 16 samples each, whose levels stay in the first-level cache
_LEVELS = 1023  # sixteen calls times this fit 16 bits
_SPAN = 96  # words of all vectors together, which stay in the first-level cache while the rows pass by
_NO_CALLS, _NO_VALUES = frozen(np.empty((0, 2, 0), np.uint64)), frozen(np.empty((0, 0), np.int8))


def scan_rows(
    stored: np.ndarray, flipped: np.ndarray, vectors: np.ndarray, scale: int = 1, *, squares: bool = True
) -> np.ndarray:
    """(2, vectors, rows): the sums of v x and of v x^2, for packed calls or int8 rows at `scale` per allele.

    A flipped row counts the other allele. `vectors` is float32 (vectors, padded samples).
    """
    values = stored.dtype == np.int8
    given = (_NO_CALLS, frozen(stored)) if values else (frozen(stored), _NO_VALUES)
    sums = _scan(*given, np.float32(2 * scale) * flipped, vectors, squares).transpose(1, 2, 0)
    sums[0] *= np.where(flipped, -1, 1) / scale
    sums[1:] /= scale**2
    return sums


@kernel
def _scan(
    packed: np.ndarray, values: np.ndarray, mirrors: np.ndarray, vectors: np.ndarray, squares: bool
) -> np.ndarray:
    (count, width), powers = vectors.shape, 1 + squares
    span = max(_SPAN // count, 3) * LANES
    sums, calls = np.zeros((len(mirrors), powers, count, PARTIAL), np.float32), np.empty(span, np.int8)
    for first in range(0, width, span):
        stop = min(first + span, width)
        for row in range(len(mirrors)):
            if len(packed):
                spread_bits(packed[row, 0, first // LANES : stop // LANES], packed[row, 1, first // LANES :], calls)
            for start in range(first, stop, LANES):
                x = (load(calls, start - first) if len(packed) else load(values, row * width + start)) - mirrors[row]
                for power in range(powers):
                    place = (row * powers + power) * count
                    for index in range(count):
                        add_dot(sums, (place + index) * PARTIAL, x, load(vectors, index * width + start))
                    x = x * x
    totals, partials = np.zeros(sums.size // PARTIAL), sums.reshape(-1, PARTIAL)
    for index in range(len(totals)):
        for lane in range(PARTIAL):
            totals[index] += partials[index, lane]
    return totals.reshape(sums.shape[:3])


def quick_scan(parts: Sequence[np.ndarray], vector: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Each part's rows times a vector. For calls it is rounded to 11 bits, which is several times as fast and moves a
    z-score by about 0.002. Also gives the rounded vector's sum, by which to correct for a row's mean."""
    step = max(float(np.abs(vector).max()), 1e-30) / _LEVELS
    levels, sparse = np.rint(vector / step).astype(np.int16), is_sparse(vector)

    def scan(rows: np.ndarray) -> np.ndarray:
        if rows.dtype == np.int8:
            return scan_rows(rows, np.zeros(len(rows), bool), vector.astype(np.float32)[None], squares=False)[0, 0]
        return (_scan_few if sparse else _scan_levels)(frozen(rows).view(np.uint16), levels) * step

    return [*map(scan, parts)], (vector.sum() if parts[0].dtype == np.int8 else levels.sum(dtype=np.int64) * step)


def is_sparse(vector: np.ndarray) -> bool:
    """Whether it is quicker to look up the samples that are not 0 than to scan them all."""
    return int(np.count_nonzero(vector != 0)) * LANES < len(vector)


@kernel
def _scan_few(packed: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """As `_scan_levels`, where nearly all of them are 0. Unsigned indices spare a check of each."""
    sums, samples = np.zeros(len(packed), np.int64), np.flatnonzero(levels)
    words, bits, weights = (samples >> 4).astype(np.uint32), (samples & 15).astype(np.uint32), levels[samples]
    for row in range(len(packed)):
        low, high, total = packed[row, 0], packed[row, 1], 0
        for at, word in enumerate(words):
            total += weights[at] * np.int64((low[word] >> bits[at] & 1) + 2 * (high[word] >> bits[at] & 1))
        sums[row] = total
    return sums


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


@kernel
def mirror_rows(values: np.ndarray, flipped: np.ndarray, full: int) -> None:
    """In place, each flipped int8 row becomes `full` less itself, up to 127."""
    for row in np.flatnonzero(flipped):
        own = values[row]
        for sample in range(len(own)):
            own[sample] = min(np.int16(full) - own[sample], np.int16(127))
