"""Which variants predict each variant: its most correlated ones, by LD and count rather than by distance."""

import numpy as np

from hidemk_cli.knockoffs.genotype_model import FIXED_COUNT
from hidemk_cli.knockoffs.packing import correlations, mean_and_sd

MIN_CORRELATION = 0.05
MAX_NEIGHBOURS = 32
RARE_EVIDENCE = 10.0  # log-likelihood ratio that a neighbour of a very rare variant must reach
_STRIP = 1024  # rows of correlations held at once


def neighbour_count(samples: int) -> int:
    return min(MAX_NEIGHBOURS, int(samples ** (1 / 3) + 1e-9))


def strongest(strength: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` entries above MIN_CORRELATION, strongest first."""
    candidates = np.flatnonzero(strength > MIN_CORRELATION)
    return candidates[np.argsort(-strength[candidates], kind="stable")[:count]]


def find_neighbours(
    window: np.ndarray, groups: np.ndarray, size: int, samples: int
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
            found.append((strongest(strength * ~inside, count), strongest((strength * inside)[:variant], count)))
    return found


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
