"""Each operation on lanes against NumPy."""

import numpy as np
import pytest
from numba import njit

from hidemk_cli import simd
from hidemk_cli.cohort.packing import pack, pad
from hidemk_cli.knockoffs.scans import combine_rows, quick_scan
from hidemk_cli.simd import LANES, PARTIAL, load, store

RNG = np.random.default_rng(0)
LEFT, RIGHT = RNG.normal(size=(2, 3 * LANES)).astype(np.float32)


@njit
def operations(left, right, calls, word):
    found, a, b = np.empty((9, LANES), np.float32), load(left, 3), load(right, LANES)
    results = (a + b, 2 - a, a * b, a / b, simd.maximum(a, b), simd.minimum(0.5, b), simd.exceeds(a, b))
    for index, result in enumerate((*results, simd.add_where(a, word, b), load(calls, 1) + simd.splat(0.25))):
        store(found, index * LANES, result)
    partial = np.ones(PARTIAL, np.float32)
    simd.add_dot(partial, 0, a, b)
    return found, partial, simd.lane_sum(a), simd.count_bits(word)


@njit
def exponentials(values):
    found = np.empty_like(values)
    for start in range(0, len(values), LANES):
        store(found, start, simd.exp_of_negative(load(values, start)))
    return found


def test_lanes_compute_what_numpy_does_from_any_offset():
    calls, bits = RNG.integers(-128, 128, 2 * LANES, np.int8), RNG.random(LANES) < 0.5
    found, partial, total, count = operations(
        LEFT, RIGHT, calls, np.packbits(bits, bitorder="little").view(np.uint64)[0]
    )
    a, b = LEFT[3 : 3 + LANES], RIGHT[LANES : 2 * LANES]
    expected = [
        a + b,
        2 - a,
        a * b,
        a / b,
        np.maximum(a, b),
        np.minimum(0.5, b),
        a > b,
        a + bits * b,
        calls[1:65] + 0.25,
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(partial, 1 + (a * b).reshape(-1, PARTIAL).sum(axis=0), atol=1e-5)
    assert total == pytest.approx(a.sum(), abs=1e-5) and count == bits.sum()


def test_the_exponential_is_accurate_and_saturates_at_both_ends():
    values = np.append(np.linspace(-41, 0, 10 * LANES - 4), [-100, -1e30, 1, 1e30]).astype(np.float32)
    np.testing.assert_allclose(exponentials(values), np.exp(values.clip(max=0).astype(float)).clip(2.0**-60), rtol=1e-5)


@pytest.mark.parametrize("samples", [1, 64, 1000, 30_000])
def test_the_quick_scan_and_its_transpose_equal_matrix_products(samples):
    calls, vector, weights = (
        RNG.integers(3, size=(7, samples), dtype=np.int8),
        RNG.normal(size=samples),
        RNG.normal(size=7),
    )
    calls[0], vector[: samples // 2] = 2, np.abs(vector).max()  # the largest sums that there can be
    for stored in (pack(calls), pad(calls)):
        np.testing.assert_allclose(quick_scan([stored], pad(vector))[0][0], calls @ vector, atol=0.01 * samples**0.5)
        np.testing.assert_allclose(combine_rows(stored, weights)[:samples], weights @ calls, atol=1e-5)
