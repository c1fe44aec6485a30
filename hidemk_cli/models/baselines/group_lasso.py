"""The group lasso's path. A group's slot scores the penalty, per root of its size, at which it enters."""

import numpy as np

from hidemk_cli.arrays import group_sums
from hidemk_cli.models.baselines.lasso import MAX_TERMS, Lasso
from hidemk_cli.models.baselines.marginal import Marginal
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import log

STEP = 0.93
LOWEST = 1.0  # the root mean square z of a null group
MAX_ENTERED = 1000


def entry_times(columns: Columns, response: Response, marginal: Marginal) -> np.ndarray:
    """(variants, slots). Each entry time is shared among the group's members by their coefficients."""
    groups, lasso = columns.groups, Lasso(response)
    sizes = np.maximum(np.bincount(groups, marginal.usable), 1)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])

    def strengths(linear: np.ndarray) -> np.ndarray:
        squares = np.square(linear / marginal.spread / lasso.noise)
        return np.sqrt(group_sums(squares, groups) / sizes[:, None])

    strength = strengths(marginal.score)
    times, working = np.zeros(strength.shape), np.zeros(strength.shape, bool)
    blocks = np.empty((0, 2), np.int64)  # group and slot
    rows, slots = np.empty(0, np.int64), np.empty(0, np.int64)  # of each term
    level = strength.max()
    while level > LOWEST and np.count_nonzero(times) < min(MAX_ENTERED, response.count / 4, max(30, times.size / 4)):
        higher, level, before = level, level * STEP, strength
        # The next step's likely entrants join now, so that one pass for each step both checks and screens.
        wanted = np.argwhere((strength > level * STEP) & ~working)
        wanted = wanted[np.argsort(-strength[tuple(wanted.T)], kind="stable")]
        parts = [members[group][np.isfinite(marginal.spread[members[group], slot])] for group, slot in wanted]
        lengths = np.array([len(part) for part in parts], np.int64)
        if fitting := int(np.searchsorted(np.cumsum(lengths), MAX_TERMS - len(lasso), "right")):
            new_rows, new_slots = np.concatenate(parts[:fitting]), np.repeat(wanted[:fitting, 1], lengths[:fitting])
            lasso.add(columns.read(new_rows, new_slots), np.zeros(fitting), lengths[:fitting])
            rows, slots, blocks = (
                np.append(rows, new_rows),
                np.append(slots, new_slots),
                np.vstack([blocks, wanted[:fitting]]),
            )
            working[tuple(blocks.T)] = True
        lasso.penalties = level * np.sqrt(sizes[blocks[:, 0]])
        lasso.solve(update_noise=False)
        entered = tuple(blocks[(lasso.block_norms(lasso.coefficients) > 0) & (times[tuple(blocks.T)] == 0)].T)
        # Between two steps, a group's strength at the first tells when it entered.
        times[entered] = np.clip(before[entered], level + 0.01 * (before[entered] - level * STEP).clip(0), higher)
        if fitting < len(wanted):
            log.warning("trait %s: the group lasso is full, at %d columns", response.name, MAX_TERMS)
            break
        strength = strengths(columns.scan(lasso.state.residual[None], squares=False)[0, 0])
    shares = np.zeros(marginal.spread.shape)
    shares[rows, slots] = np.abs(lasso.coefficients) + 1e-9
    return times[groups] * shares / np.maximum(group_sums(shares, groups)[groups], 1e-30)
