"""Several draws of knockoffs combined by e-values (Ren and Barber), with a factor M for several copies."""

from collections.abc import Sequence

import numpy as np

from hidemk_cli.selection.knockoff_filter import Floats, Statistics, threshold


def e_values(draws: Sequence[Statistics], target: float) -> Floats:
    """Each group's e-value, averaged over the draws, from the filter at half the target."""
    total = np.zeros(len(draws[0].tau))
    for draw in draws:
        cut = threshold(draw, target / 2)
        losses = np.count_nonzero((draw.kappa > 0) & (draw.tau >= cut))
        total += len(total) * draw.copies * draw.passing(cut) / (1 + losses)
    return total / len(draws)


def e_bh_q_values(e: Floats) -> Floats:
    """The smallest level at which e-BH, which is Benjamini-Hochberg on 1 / e, selects each group."""
    from scipy.stats import false_discovery_control

    return false_discovery_control(1 / np.maximum(e, 1))
