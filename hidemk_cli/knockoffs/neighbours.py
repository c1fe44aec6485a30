"""Which variants predict each variant: its most correlated ones, by LD and count rather than by distance."""

import numpy as np

from hidemk_cli.cohort.genotype_model import FIXED_COUNT, neighbour_count, strongest
from hidemk_cli.cohort.packing import correlations, mean_and_sd

RARE_EVIDENCE = 10.0  # log-likelihood ratio that a neighbour of a very rare variant must reach
STRICT_NEIGHBOURS, STRICT_MAF = 6, 0.05  # for rarer variants, selection would fit their few carriers exactly
_POOL, _LEAST_GAIN = 128, 0.03
_STRIP = 1024  # rows of correlations held at once


def find_neighbours(
    window: np.ndarray, groups: np.ndarray, size: int, samples: int, strict: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each of the first `size` packed variants of a window: neighbours outside its group, and earlier members."""
    count = neighbour_count(samples)
    mean, sd = mean_and_sd(window, samples)
    found = []
    for first in range(0, size, _STRIP):
        strip = window if size == len(window) <= _STRIP else window[first : min(first + _STRIP, size)]
        for variant, signed in enumerate(correlations(strip, window, samples), first):
            strength = np.abs(signed)
            if min(mean[variant], 2 - mean[variant]) * samples < FIXED_COUNT + 0.5:
                strength *= _beyond_chance(signed, variant, mean, sd, samples)
            inside = groups == groups[variant]
            outside, earlier = strongest(strength * ~inside, _POOL), strongest((strength * inside)[:variant], count)
            if strict and min(mean[variant], 2 - mean[variant]) > 2 * STRICT_MAF:
                outside = _best_completions(window, variant, outside, earlier, count, samples)
            found.append((outside[:count], earlier))
    return found


def _best_completions(
    window: np.ndarray, variant: int, pool: np.ndarray, earlier: np.ndarray, count: int, samples: int
) -> np.ndarray:
    """The pool, led by the few that add most to its strongest members, by forward selection.

    A variant can be nearly a sum of others that each resemble it little. Its copies then are too only if those count.
    """
    packed = window[np.concatenate([pool, earlier, [variant]])]
    partial = correlations(packed, packed, samples).astype(np.float64)

    def condition_on(index: int) -> None:
        if partial[index, index] > 0.01:
            partial[:] -= np.outer(partial[index], partial[index] / partial[index, index])

    for index in (
        *range(min(len(pool), count - min(STRICT_NEIGHBOURS, count // 2))),
        *range(len(pool), len(packed) - 1),
    ):
        condition_on(index)
    chosen = []
    for _ in range(min(STRICT_NEIGHBOURS, count // 2, len(pool))):
        gains = (partial[-1] ** 2 / partial.diagonal().clip(0.02))[: len(pool)] / max(partial[-1, -1], 0.005)
        if gains.max() < _LEAST_GAIN:
            break
        chosen.append(int(gains.argmax()))
        condition_on(chosen[-1])
    return np.concatenate([pool[chosen], np.delete(pool, chosen)])


def _beyond_chance(signed: np.ndarray, variant: int, mean: np.ndarray, sd: np.ndarray, samples: int) -> np.ndarray:
    """Where a very rare variant shares more carriers than chance gives.

    Everything rare that a singleton's carrier has correlates with it, and together those would single him out.
    """
    minor, sign = np.minimum(mean, 2 - mean), np.where(mean > 1, -1, 1)
    expected = np.maximum(samples * minor[variant] * minor, 1e-9)
    shared = np.maximum(expected + samples * signed * sign[variant] * sign * sd[variant] * sd, 1e-9)
    return (
        (shared > 1.5)
        & (minor[variant] * samples > 1.5)
        & (shared * np.log(shared / expected) - shared + expected > RARE_EVIDENCE)
    )
