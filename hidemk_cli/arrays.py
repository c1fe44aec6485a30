"""Small calculations that several steps share."""

from statistics import NormalDist

import numpy as np


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(rows, columns) values and each row's group, numbered from 0, to (groups, columns) sums."""
    return np.stack([np.bincount(groups, column) for column in values.T], axis=1)


def chance_threshold(allowed: float, among: float) -> float:
    """The |z| that `allowed` of `among` null statistics pass."""
    return -NormalDist().inv_cdf(min(allowed / among, 1) / 2)


def root_deviance(z: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """A score's |z| on the scale of its evidence, taking it for a Poisson count of that skewness.

    Where cases are few, a term that marks a handful of them has a z far beyond what they show.
    """
    excess = np.maximum(z * skewness, 0.01)
    return np.abs(z) * np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / excess
