"""The multiple-knockoff filter: from the scores of originals and copies to kappa, tau and q-values."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hidemk_cli.arrays import group_sums

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Sums of the same scores differ in their last digits with the order of the rows, so only this many digits count.
DIGITS = 11
ROUNDING = 10.0**-DIGITS


@dataclass(frozen=True)
class Statistics:
    """For each group, which column has the top score (kappa; 0 is the original) and by how much (tau)."""

    kappa: Indices
    tau: Floats
    copies: int

    @property
    def wins(self) -> Mask:
        """The groups that can be selected."""
        return (self.kappa == 0) & (self.tau > 0)

    def passing(self, threshold: float) -> Mask:
        return self.wins & (self.tau >= threshold)


def group_scores(scores: Floats, groups: Indices) -> Floats:
    """(variants, M + 1) scores and each variant's group number, from 0, to (groups, M + 1) sums of absolute scores."""
    return group_sums(np.abs(scores), groups)


def knockoff_statistics(scores: Floats) -> Statistics:
    """From (groups, M + 1) scores. Tau is the top score less the median of the others, and a tie goes to a copy."""
    copies = scores.shape[1] - 1
    ranked = np.sort(scores, axis=1)
    top = ranked[:, -1]
    ties_top = scores[:, 1:] >= (top * (1 - ROUNDING))[:, None]
    kappa = np.where(ties_top.any(axis=1), ties_top.argmax(axis=1) + 1, 0)
    tau = top - (ranked[:, (copies - 1) // 2] / 2 + ranked[:, copies // 2] / 2)
    tau[tau <= top * ROUNDING] = 0
    return Statistics(kappa, pl.Series(tau).round_sig_figs(DIGITS).to_numpy(), copies)


def meets(estimate: Floats, target: float) -> Mask:
    """Whether an estimate is at most the target, rounding aside."""
    return estimate <= target * (1 + ROUNDING)


class FdpCurve:
    """The estimated false discovery proportion at each threshold that matters: the distinct positive taus, rising."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics
        positive = statistics.tau > 0
        self.thresholds, steps = np.unique(statistics.tau[positive], return_inverse=True)
        self._steps = np.zeros(len(positive), np.int64)
        self._steps[positive] = steps
        self._losses = self._reaching(positive & (statistics.kappa > 0))

    def _reaching(self, groups: Mask) -> Indices:
        return np.bincount(self._steps[groups], minlength=len(self.thresholds))[::-1].cumsum()[::-1]

    def estimates(self, eligible: Mask) -> Floats:
        """The estimate at each threshold when, of the groups that win, only the `eligible` ones can be selected."""
        return (1 + self._losses) / (self.statistics.copies * np.maximum(1, self._reaching(eligible)))

    def threshold(self, eligible: Mask, target: float) -> float:
        """The lowest threshold that meets the target, or inf."""
        return float(self.thresholds[meets(self.estimates(eligible), target)].min(initial=np.inf))

    def q_values(self, eligible: Mask) -> Floats:
        """For each eligible group, the least estimate at a threshold that it passes; 1 for the others."""
        q = np.ones(len(eligible))
        q[eligible] = np.minimum.accumulate(self.estimates(eligible).clip(max=1))[self._steps[eligible]]
        return q


def q_values(statistics: Statistics) -> Floats:
    """The smallest target at which each group is selected."""
    return FdpCurve(statistics).q_values(statistics.wins)


def threshold(statistics: Statistics, target: float) -> float:
    """The least tau that a selected group needs, or inf."""
    return FdpCurve(statistics).threshold(statistics.wins, target)
