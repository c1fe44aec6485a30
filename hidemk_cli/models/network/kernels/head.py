"""The dense layer and the output. Values are (members, tiles, units, 64)."""

import numpy as np
from numba import prange

from hidemk_cli.compiling import kernel, threaded_kernel
from hidemk_cli.models.network.kernels.pieces import add_product, aligned, layer, slope
from hidemk_cli.simd import LANES, lane_sum, load, splat, store


@kernel
def _forward_tile(task, member, dense, output, activation, channels, units, out):  # type: ignore[no-untyped-def]
    count = units.shape[2]
    layer(dense[member], channels, task * channels.shape[2] * LANES, activation, units, task * count * LANES)
    total = splat(output[member, 0, count])
    for unit in range(count):
        total += output[member, 0, unit] * load(units, (task * count + unit) * LANES)
    store(out, task * LANES, total)


@threaded_kernel
def forward(dense, output, activation, channels, units, out):  # type: ignore[no-untyped-def]
    for task in prange(len(units) * units.shape[1]):
        _forward_tile(np.int64(task), np.int64(task) // units.shape[1], dense, output, activation, channels, units, out)


@kernel
def _backward_member(member, dense, output, activation, channels, units, upstream, to_dense, to_output):  # type: ignore[no-untyped-def]
    tiles, count, width = units.shape[1], units.shape[2], channels.shape[2]
    chunks = -(-count // LANES)
    deltas, by_sample, back = aligned(count * LANES), aligned(chunks * LANES * LANES), aligned(width * LANES)
    to_weights, unit_sums = aligned(chunks * width * LANES), aligned((2 * count + 1) * LANES)
    transposed = dense[member].T
    for tile in range(tiles):
        task = member * tiles + tile
        given = load(upstream, task * LANES)
        store(unit_sums, 2 * count * LANES, load(unit_sums, 2 * count * LANES) + given)
        for unit in range(count):
            values, at = load(units, (task * count + unit) * LANES), 2 * unit * LANES
            delta = given * slope(values, activation) * output[member, 0, unit]
            store(deltas, unit * LANES, delta)
            store(unit_sums, at, load(unit_sums, at) + given * values)
            store(unit_sums, at + LANES, load(unit_sums, at + LANES) + delta)
            # With units in the lanes, the weights' gradient needs no sum across lanes.
            start = np.uint64(unit // LANES * LANES * LANES + unit % LANES)
            for sample in range(LANES):
                by_sample[start + np.uint64(sample * LANES)] = deltas[np.uint64(unit * LANES + sample)]
        for chunk in range(chunks):
            add_product(
                channels[member, tile],
                width,
                LANES,
                by_sample,
                chunk * LANES * LANES,
                to_weights,
                chunk * width * LANES,
            )
        back[:] = 0
        add_product(transposed, width, count, deltas, 0, back, 0)
        for row in range(width):
            at = (task * width + row) * LANES
            store(channels, at, load(back, row * LANES) * slope(load(channels, at), activation))
    for unit in range(count):
        to_output[member, 0, unit] = lane_sum(load(unit_sums, 2 * unit * LANES))
        to_dense[member, unit, width] = lane_sum(load(unit_sums, (2 * unit + 1) * LANES))
        for row in range(width):
            to_dense[member, unit, row] = to_weights[(unit // LANES * width + row) * LANES + unit % LANES]
    to_output[member, 0, count] = lane_sum(load(unit_sums, 2 * count * LANES))


@threaded_kernel
def backward(dense, output, activation, channels, units, upstream, to_dense, to_output):  # type: ignore[no-untyped-def]
    """Overwrites `channels` with the gradient at their inputs."""
    for member in prange(len(units)):
        _backward_member(np.int64(member), dense, output, activation, channels, units, upstream, to_dense, to_output)
