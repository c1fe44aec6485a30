"""What the layers' kernels share: activations, buffers and a small matrix product."""

import numpy as np

from hidemk_cli.compiling import inline
from hidemk_cli.simd import LANES, exceeds, exp_of_negative, load, maximum, minimum, splat, store

ACTIVATIONS = ("elu", "relu", "sigmoid", "tanh", "linear")
_ELU, _RELU, _SIGMOID, _TANH, _LINEAR = range(5)


@inline
def activate(values, activation):  # type: ignore[no-untyped-def]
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
def slope(outputs, activation):  # type: ignore[no-untyped-def]
    if activation == _ELU:
        return minimum(outputs, 0.0) + 1.0
    if activation == _RELU:
        return exceeds(outputs, 0.0)
    if activation == _LINEAR:
        return splat(1.0)
    return 1.0 - outputs * outputs if activation == _TANH else outputs * (1.0 - outputs)


@inline
def aligned(size):  # type: ignore[no-untyped-def]
    """Zeros that start on a cache line."""
    room = np.zeros(size + 16, np.float32)
    skip = (-(room.ctypes.data // 4)) & 15
    return room[np.int64(skip) : np.int64(skip) + size]


@inline
def add_product(factors, count, depth, right, right_start, out, out_start):  # type: ignore[no-untyped-def]
    """out (count, 64) += factors[:count, :depth] @ right (depth, 64), from flat starts. Four rows share each load."""
    for row in range(0, count - 3, 4):
        at = out_start + row * LANES
        one, two, three, four = (
            load(out, at),
            load(out, at + LANES),
            load(out, at + 2 * LANES),
            load(out, at + 3 * LANES),
        )
        top = np.uint64(row)  # unsigned, so that numba does not test each index for being negative
        for inner in range(depth):
            values, column = load(right, right_start + inner * LANES), np.uint64(inner)
            one += factors[top, column] * values
            two += factors[top + np.uint64(1), column] * values
            three += factors[top + np.uint64(2), column] * values
            four += factors[top + np.uint64(3), column] * values
        store(out, at, one)
        store(out, at + LANES, two)
        store(out, at + 2 * LANES, three)
        store(out, at + 3 * LANES, four)
    for row in range(count - count % 4, count):
        total = load(out, out_start + row * LANES)
        for inner in range(depth):
            total += factors[row, inner] * load(right, right_start + inner * LANES)
        store(out, out_start + row * LANES, total)


@inline
def layer(weights, inputs, inputs_start, activation, out, out_start):  # type: ignore[no-untyped-def]
    """One tile through `weights` (units, inputs + 1), whose last column is the bias."""
    units, depth = weights.shape[0], weights.shape[1] - 1
    for unit in range(units):
        store(out, out_start + unit * LANES, splat(weights[unit, depth]))
    add_product(weights, units, depth, inputs, inputs_start, out, out_start)
    for at in range(out_start, out_start + units * LANES, LANES):
        store(out, at, activate(load(out, at), activation))
