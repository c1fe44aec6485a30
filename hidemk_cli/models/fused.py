"""The network's two locally connected layers as one threaded CPU operation on int8 genotypes.

A tile of 64 samples is converted once and then serves every member of the ensemble from the cache. The first layer's
output is never stored: the backward pass computes it again. `network.local_layers` is the plain expression.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import prange

from hidemk_cli.simd import (
    LANES,
    PARTIAL,
    add_dot,
    exceeds,
    exp_of_negative,
    inline,
    kernel,
    load,
    maximum,
    minimum,
    splat,
    store,
    threaded_kernel,
)

ACTIVATIONS = ("elu", "relu", "sigmoid", "tanh", "linear")
_ELU, _RELU, _SIGMOID, _TANH, _LINEAR = range(5)

# Is told, in a backward pass, the sum over samples of the gradient at the first layer's units, and of its square.
Observer = Callable[[torch.Tensor, torch.Tensor], None]


@inline
def _activate(values, activation):  # type: ignore[no-untyped-def]
    if activation == _ELU:
        return maximum(values, 0.0) + exp_of_negative(values) - 1.0
    if activation == _RELU:
        return maximum(values, 0.0)
    if activation == _LINEAR:
        return values
    values = values * (2.0 if activation == _TANH else 1.0)
    rising = exp_of_negative(values)
    logistic = rising / (rising + exp_of_negative(0.0 - values))
    return logistic * 2.0 - 1.0 if activation == _TANH else logistic


@inline
def _slope(outputs, activation):  # type: ignore[no-untyped-def]
    if activation == _ELU:
        return minimum(outputs, 0.0) + 1.0
    if activation == _RELU:
        return exceeds(outputs, 0.0)
    if activation == _LINEAR:
        return splat(1.0)
    return 1.0 - outputs * outputs if activation == _TANH else outputs * (1.0 - outputs)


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
    return _activate(total, activation)


@inline
def _aligned(size):  # type: ignore[no-untyped-def]
    """Zeros that start on a cache line."""
    room = np.zeros(size + 16, np.float32)
    skip = (-(room.ctypes.data // 4)) & 15
    return room[np.int64(skip) : np.int64(skip) + size]


@kernel
def _forward_tile(genotypes, tiles, place, region, first, second, keep, offsets, activation, out):  # type: ignore[no-untyped-def]
    members, regions, channels, size = second.shape[0], second.shape[1], second.shape[2], second.shape[3] - 1
    span = size * (first.shape[3] - 1) * LANES
    inputs, hidden = _aligned(span), _aligned(size * LANES)
    _convert(genotypes, (tiles[place] * regions + region) * span, inputs)
    for member in range(members):
        own, weights = first[member, region], second[member, region]
        for variant in range(size):
            unit = _unit(inputs, own, variant, activation)
            if len(keep):
                unit *= load(keep, offsets[member, place] + (region * size + variant) * LANES)
            store(hidden, variant * LANES, unit)
        for channel in range(channels):
            total = splat(weights[channel, size])
            for variant in range(size):
                total += weights[channel, variant] * load(hidden, variant * LANES)
            row = (member * regions + region) * channels + channel
            store(out, (row * len(tiles) + place) * LANES, _activate(total, activation))


@threaded_kernel
def _forward(genotypes, tiles, first, second, keep, offsets, activation, out):  # type: ignore[no-untyped-def]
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
    out,
    upstream,
    to_first,
    to_second,
    squares,
):
    regions, channels, size, slots = second.shape[1], second.shape[2], second.shape[3] - 1, first.shape[3] - 1
    span, per_variant = size * slots * LANES, slots + 2 + channels
    per_member = size * per_variant + channels
    inputs, deltas = _aligned(span), _aligned(channels * LANES)
    sums = _aligned((chosen[1] - chosen[0]) * per_member * PARTIAL)
    for place in range(len(tiles)):
        _convert(genotypes, (tiles[place] * regions + region) * span, inputs)
        for member in range(chosen[0], chosen[1]):
            own, weights, base = first[member, region], second[member, region], (member - chosen[0]) * per_member
            for channel in range(channels):
                at = (((member * regions + region) * channels + channel) * len(tiles) + place) * LANES
                delta = load(upstream, at) * _slope(load(out, at), activation)
                store(deltas, channel * LANES, delta)
                add_dot(sums, (base + size * per_variant + channel) * PARTIAL, delta, 1.0)
            for variant in range(size):
                unit = _unit(inputs, own, variant, activation)
                slope = _slope(unit, activation)
                if len(keep):
                    kept = load(keep, offsets[member, place] + (region * size + variant) * LANES)
                    unit, slope = unit * kept, slope * kept
                at, back = base + variant * per_variant, splat(0.0)
                for channel in range(channels):
                    delta = load(deltas, channel * LANES)
                    back += weights[channel, variant] * delta
                    add_dot(sums, (at + slots + 2 + channel) * PARTIAL, delta, unit)
                back *= slope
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
def _backward(  # type: ignore[no-untyped-def]
    genotypes, tiles, parts, first, second, keep, offsets, activation, out, upstream, to_first, to_second, squares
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
            out,
            upstream,
            to_first,
            to_second,
            squares,
        )


class FusedLayers(torch.autograd.Function):
    """Arguments and result are those of `network.local_layers`."""

    @staticmethod
    def forward(
        context: Any,
        first: torch.Tensor,
        second: torch.Tensor,
        genotypes: torch.Tensor,
        tiles: np.ndarray,
        activation: str,
        dropout: tuple[torch.Tensor, np.ndarray] | None,
        observer: Observer | None,
    ) -> torch.Tensor:
        members, regions, channels = second.shape[:3]
        keep, offsets = (
            (dropout[0].numpy(), dropout[1]) if dropout else (np.empty(0, np.float32), np.empty((0, 0), np.int64))
        )
        weights = [part.detach().contiguous().numpy() for part in (first, second)]
        context.data = genotypes.numpy(), np.ascontiguousarray(tiles)
        context.layers, context.observer = (*weights, keep, offsets, ACTIVATIONS.index(activation)), observer
        out = torch.empty((members, regions * channels, len(tiles) * LANES))
        _forward(*context.data, *context.layers, out.numpy())
        context.save_for_backward(out)
        return out

    @staticmethod
    def backward(context: Any, *upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        first, second = (torch.empty(part.shape) for part in context.layers[:2])
        squares = torch.empty(first.shape[:3])
        # Few enough members at a time that their running sums stay in the cache, and enough pieces for the threads.
        parts = min(len(first), max(-(-len(first) // 13), -(-4 * torch.get_num_threads() // first.shape[1]), 2))
        given = context.saved_tensors[0].detach().numpy(), upstream[0].contiguous().numpy()
        _backward(*context.data, parts, *context.layers, *given, first.numpy(), second.numpy(), squares.numpy())
        if context.observer:
            context.observer(first[..., -1], squares)
        return first, second, None, None, None, None, None
