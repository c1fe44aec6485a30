"""The two locally connected layers, on int8 genotypes.

A tile is converted once and then serves every member of the ensemble from the cache. The first layer's output is
never stored: the backward pass computes it again. Channels are (members, tiles, regions x channels, 64).
"""

import numpy as np
from numba import prange

from hidemk_cli.compiling import inline, kernel, threaded_kernel
from hidemk_cli.models.network.kernels.pieces import activate, aligned, layer, slope
from hidemk_cli.simd import LANES, PARTIAL, add_dot, load, splat, store


@inline
def _convert(genotypes, start, inputs):  # type: ignore[no-untyped-def]
    for offset in range(0, len(inputs), LANES):
        store(inputs, offset, load(genotypes, start + offset))


@inline
def _unit(inputs, weights, variant, activation):  # type: ignore[no-untyped-def]
    """`weights` is one member's (variants of the region, slots + 1), the bias last."""
    slots = weights.shape[1] - 1
    total = splat(weights[variant, slots])
    for slot in range(slots):
        total += weights[variant, slot] * load(inputs, (variant * slots + slot) * LANES)
    return activate(total, activation)


@kernel
def _forward_tile(genotypes, tiles, place, region, first, second, keep, offsets, activation, out):  # type: ignore[no-untyped-def]
    members, regions, channels, size = second.shape[0], second.shape[1], second.shape[2], second.shape[3] - 1
    span = size * (first.shape[3] - 1) * LANES
    inputs, hidden = aligned(span), aligned(size * LANES)
    _convert(genotypes, (tiles[place] * regions + region) * span, inputs)
    for member in range(members):
        own, weights = first[member, region], second[member, region]
        for variant in range(size):
            unit = _unit(inputs, own, variant, activation)
            if len(keep):
                unit *= load(keep, offsets[member, place] + (region * size + variant) * LANES)
            store(hidden, variant * LANES, unit)
        layer(
            weights, hidden, 0, activation, out, ((member * len(tiles) + place) * regions + region) * channels * LANES
        )


@threaded_kernel
def forward(genotypes, tiles, first, second, keep, offsets, activation, out):  # type: ignore[no-untyped-def]
    for task in prange(second.shape[1] * len(tiles)):
        region, place = np.int64(task) // len(tiles), np.int64(task) % len(tiles)
        _forward_tile(genotypes, tiles, place, region, first, second, keep, offsets, activation, out)


@kernel
def _backward_region(  # type: ignore[no-untyped-def]
    genotypes,
    tiles,
    region,
    chosen,
    first,
    second,
    keep,
    offsets,
    activation,
    deltas,
    to_first,
    to_second,
    squares,
):
    regions, channels, size, slots = second.shape[1], second.shape[2], second.shape[3] - 1, first.shape[3] - 1
    span, per_variant = size * slots * LANES, slots + 2 + channels
    per_member = size * per_variant + channels
    inputs = aligned(span)
    sums = aligned((chosen[1] - chosen[0]) * per_member * PARTIAL)
    for place in range(len(tiles)):
        _convert(genotypes, (tiles[place] * regions + region) * span, inputs)
        for member in range(chosen[0], chosen[1]):
            own, weights, base = first[member, region], second[member, region], (member - chosen[0]) * per_member
            start = ((member * len(tiles) + place) * regions + region) * channels * LANES
            for channel in range(channels):
                add_dot(
                    sums, (base + size * per_variant + channel) * PARTIAL, load(deltas, start + channel * LANES), 1.0
                )
            for variant in range(size):
                unit = _unit(inputs, own, variant, activation)
                gain = slope(unit, activation)
                if len(keep):
                    kept = load(keep, offsets[member, place] + (region * size + variant) * LANES)
                    unit, gain = unit * kept, gain * kept
                at, back = base + variant * per_variant, splat(0.0)
                for channel in range(channels):
                    delta = load(deltas, start + channel * LANES)
                    back += weights[channel, variant] * delta
                    add_dot(sums, (at + slots + 2 + channel) * PARTIAL, delta, unit)
                back *= gain
                for slot in range(slots):
                    add_dot(sums, (at + slot) * PARTIAL, back, load(inputs, (variant * slots + slot) * LANES))
                add_dot(sums, (at + slots) * PARTIAL, back, 1.0)
                add_dot(sums, (at + slots + 1) * PARTIAL, back, back)
    totals = np.zeros(len(sums) // PARTIAL, np.float32)
    for index in range(len(totals)):
        total = np.float32(0)
        for lane in range(PARTIAL):
            total += sums[np.uint64(index * PARTIAL + lane)]
        totals[index] = total
    for member in range(chosen[0], chosen[1]):
        base = (member - chosen[0]) * per_member
        for variant in range(size):
            at = base + variant * per_variant
            for slot in range(slots + 1):
                to_first[member, region, variant, slot] = totals[at + slot]
            squares[member, region, variant] = totals[at + slots + 1]
            for channel in range(channels):
                to_second[member, region, channel, variant] = totals[at + slots + 2 + channel]
        for channel in range(channels):
            to_second[member, region, channel, size] = totals[base + size * per_variant + channel]


@threaded_kernel
def backward(  # type: ignore[no-untyped-def]
    genotypes, tiles, parts, first, second, keep, offsets, activation, deltas, to_first, to_second, squares
):
    members, regions = second.shape[:2]
    for task in prange(regions * parts):
        region, part = np.int64(task) // parts, np.int64(task) % parts
        chosen = (members * part // parts, members * (part + 1) // parts)
        _backward_region(
            genotypes,
            tiles,
            region,
            chosen,
            first,
            second,
            keep,
            offsets,
            activation,
            deltas,
            to_first,
            to_second,
            squares,
        )
