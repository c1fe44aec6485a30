"""Several draws of knockoffs combined by e-values (Ren and Barber), with a factor M for several copies."""

import numpy as np

from hidemk_cli.selection.knockoff_filter import FdpCurve, Floats, Statistics


def e_values(statistics: Statistics, target: float) -> Floats:
    """Each group's e-value, averaged over the draws, from the filter at half the target."""
    total = np.zeros(statistics.tau.shape[1])
    for draw in map(statistics.draw, range(statistics.draws)):
        curve = FdpCurve.pooled(draw)
        cut = curve.threshold(target / 2)
        losses = np.count_nonzero(draw.losses & (draw.tau >= cut))
        total += len(total) * draw.copies * curve.passing(cut) / (1 + losses)
    return total / statistics.draws


def e_curve(e: Floats) -> FdpCurve:
    """By Markov's inequality, G / t null groups reach t. One layer of this is e-BH, and several are the e-filter."""
    thresholds = np.unique(e[e > 0])
    return FdpCurve(e, thresholds, len(e) / thresholds)
