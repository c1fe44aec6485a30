"""The multiple-knockoff filter, pooled over draws: from the scores to kappa, tau and q-values."""

import math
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
PLAIN_DRAWS = 6  # up to this many are pooled by their plain mean


@dataclass(frozen=True, eq=False)
class Statistics:
    """For each draw and group, which column has the top score (kappa; 0 is the original) and by how much (tau)."""

    kappa: Indices  # (draws, groups)
    tau: Floats
    copies: int

    @property
    def draws(self) -> int:
        return len(self.tau)

    @property
    def wins(self) -> Mask:
        return (self.kappa == 0) & (self.tau > 0)

    @property
    def losses(self) -> Mask:
        return (self.kappa > 0) & (self.tau > 0)

    @property
    def w(self) -> Floats:
        return self.pooled_margin(0)

    def pooled_margin(self, column: int) -> Floats:
        """A power mean over the draws of each group's tau where this column wins, and otherwise 0.

        Where LD is strong, a true group yields its effect to some copy in many draws, and a plain mean would sink it.
        The order rises with the draws so that a single win always counts as it does among six. A copy's lucky draws
        then pass often enough to cover what the higher order adds to the null originals.
        """
        margins, order = self.tau * (self.kappa == column), max(1, math.log(self.draws, PLAIN_DRAWS))
        top = margins.max(axis=0)
        return _rounded(top * ((margins / np.where(top > 0, top, 1)) ** order).mean(axis=0) ** (1 / order))

    @property
    def p_values(self) -> Floats:
        """The beta-binomial chance that a null group wins as many draws, if its original scores alike in all."""
        rivals = self.copies * np.arange(self.draws, -1, -1)
        return 1 - np.cumprod(rivals / (rivals + 1))[self.draws - self.wins.sum(axis=0)]

    def draw(self, index: int) -> Statistics:
        return Statistics(self.kappa[index, None], self.tau[index, None], self.copies)


def _rounded(values: Floats) -> Floats:
    return pl.Series(values.ravel()).round_sig_figs(DIGITS).to_numpy().reshape(values.shape)


def group_scores(scores: Floats, groups: Indices) -> Floats:
    """(variants, M + 1) scores and each variant's group number, from 0, to (groups, M + 1) sums of absolute scores."""
    return group_sums(np.abs(scores), groups)


def knockoff_statistics(scores: Floats) -> Statistics:
    """From (groups, M + 1) scores, or several draws of them. Tau is the top score less the median of the others, and a
    tie goes to a copy."""
    scores, copies = np.array(scores, ndmin=3), scores.shape[-1] - 1
    ranked = np.sort(scores)
    top = ranked[..., -1]
    ties_top = scores[..., 1:] >= (top * (1 - ROUNDING))[..., None]
    kappa = np.where(ties_top.any(axis=-1), ties_top.argmax(axis=-1) + 1, 0)
    tau = top - (ranked[..., (copies - 1) // 2] / 2 + ranked[..., copies // 2] / 2)
    tau[tau <= top * ROUNDING] = 0
    return Statistics(kappa, _rounded(tau), copies)


def meets(estimate: Floats, target: float) -> Mask:
    """Whether an estimate is at most the target, rounding aside."""
    return estimate <= target * (1 + ROUNDING)


def _reaching(values: Floats, thresholds: Floats) -> tuple[Indices, Indices, Indices]:
    """Of the positive (any, groups) values, largest first: their groups, their ranks there, and how many reach each
    threshold."""
    ranked = -np.sort(-values, axis=0)
    ranks, groups = np.nonzero(ranked)
    order = np.argsort(keys := -ranked[ranks, groups])
    return groups[order], ranks[order] + 1, np.searchsorted(keys[order], -thresholds, "right")


@dataclass(frozen=True)
class FdpCurve:
    """Groups ranked by a strength, and how many null ones are taken to reach each threshold on it."""

    strength: Floats  # 0 for a group that cannot be selected
    thresholds: Floats  # rising, with every positive strength among them
    nulls: Floats  # times `divisor`, which is kept apart so that whole numbers stay exact
    divisor: int = 1

    @classmethod
    def pooled(cls, statistics: Statistics) -> FdpCurve:
        """The copies' wins count the nulls. With one draw this is the knockoff filter.

        A null original that scored alike in every draw would pass as often as a copy does in one. One that scored
        afresh in each would pass as often as a copy's mean does, which at a low threshold is far more often. The truth
        is a mixture, so the larger count is taken.

        A true group in strong LD loses now and then, and would be counted as null. So a loss has a weight: 1 less the
        original's lead over an average copy in the group's other draws, as a share of all. In a null group that lead is
        0 on average, and is least where the losses are most, so the weights err on the high side. But a null group with
        a lucky original must not vouch for itself, so the group that is spared most counts as if it had never won.

        A draw is one loss however many copies beat the original, which undercounts where one group stands alone. So the
        count is at least each passing group's own p-value.
        """
        w, draws, whole = statistics.w, statistics.draws, statistics.draws * statistics.copies
        weights = whole - statistics.copies * statistics.wins.sum(axis=0) + statistics.losses.sum(axis=0) - 1
        losses = statistics.tau * statistics.losses
        means = np.array([statistics.pooled_margin(copy + 1) for copy in range(statistics.copies)])
        thresholds = np.unique(np.concatenate([values[values > 0] for values in (w, losses, means)]))

        groups, ranks, counts = _reaching(losses, thresholds)
        spared = np.maximum.accumulate((whole + draws - 1 - weights[groups]) * ranks)
        singly = np.append(0, np.cumsum(weights[groups]) + spared)[counts]
        groups, _, counts = _reaching(means, thresholds)
        on_average = np.append(0, np.cumsum(weights[groups]))[counts]
        groups, _, counts = _reaching(w[None], thresholds)
        alone = np.append(0, np.maximum.accumulate(statistics.p_values[groups]))[counts] * whole**2
        return cls(w, thresholds, np.maximum(np.maximum(singly, draws * on_average) + whole, alone), whole**2)

    def passing(self, threshold: float) -> Mask:
        return (self.strength > 0) & (self.strength >= threshold)

    def estimates(self, eligible: Mask | bool = True) -> Floats:
        """The false discovery proportion at each threshold, when only the `eligible` groups can be selected."""
        ranked = np.sort(self.strength * eligible)
        return self.nulls / (self.divisor * np.maximum(1, len(ranked) - np.searchsorted(ranked, self.thresholds)))

    def threshold(self, target: float, eligible: Mask | bool = True) -> float:
        """The lowest threshold that meets the target, or inf."""
        return float(self.thresholds[meets(self.estimates(eligible), target)].min(initial=np.inf))

    def q_values(self, eligible: Mask | bool = True) -> Floats:
        """For each eligible group, the least estimate at a threshold that it passes; 1 for the others."""
        least = np.minimum.accumulate(np.append(1, self.estimates(eligible)))
        return least[np.searchsorted(self.thresholds, self.strength * eligible, "right")]
