"""The multilayer knockoff filter (Katsevich and Sabatti), for any number of copies in each layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hidemk_cli.selection.knockoff_filter import FdpCurve, Floats, Indices, Mask


@dataclass(frozen=True)
class Outcome:
    """The selected variants and, for each layer, its threshold (inf with no discovery) and its groups' Q."""

    selected: Mask
    thresholds: list[float]
    q_values: list[Floats]


def holding(groups: Indices, variants: Mask) -> Mask:
    """The groups that hold at least one of the marked variants."""
    return np.bincount(groups, variants) > 0


def multilayer_filter(curves: Sequence[FdpCurve], groups: Sequence[Indices], targets: Sequence[float]) -> Outcome:
    """The lowest thresholds that meet every layer's target. `groups[l]` is each variant's group number in layer l.

    A group's Q is the smallest target of its layer that selects it while the other layers keep their thresholds.
    """
    thresholds = [0.0] * len(curves)
    passing = [curve.passing(0)[group] for curve, group in zip(curves, groups)]

    def eligible(index: int) -> Mask:
        others = np.logical_and.reduce(passing[:index] + passing[index + 1 :])
        return holding(groups[index], curves[index].passing(0)[groups[index]] & others)

    # A higher threshold only raises the other layers' estimates, so no threshold ever comes down and the loop ends.
    previous = None
    while thresholds != previous:
        previous = thresholds.copy()
        for index, curve in enumerate(curves):
            thresholds[index] = curve.threshold(targets[index], eligible(index))
            passing[index] = curve.passing(thresholds[index])[groups[index]]

    selected = np.logical_and.reduce(passing)
    q_values = [curve.q_values(eligible(index)) for index, curve in enumerate(curves)]
    return Outcome(selected, thresholds if selected.any() else [np.inf] * len(curves), q_values)
