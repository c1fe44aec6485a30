"""Credible sets: a group's effects in the posterior's samples, sorted into signals."""

from collections.abc import Callable

import numpy as np

from hidemk_cli.compiling import kernel

COVERAGE = 0.95
PURITY = 0.5  # the least |r| with its lead, in any set but a group's first
# A set that is nearly full is not topped up with faint variants, which are no likelier than any in the genome.
NEARLY, FAINT = 0.9, 0.01
MOST_SIGNALS, _ROUNDS = 16, 6


def credible_sets(
    samples: tuple[np.ndarray, np.ndarray, np.ndarray],
    pip: np.ndarray,
    sizes: np.ndarray,
    groups: np.ndarray,
    purity: Callable[[np.ndarray], float],
) -> np.ndarray:
    """For each variant, the number of its group's set that holds it, from 1 for the strongest; or 0.

    `samples` has the sample, the row and the size of every effect drawn. A group's first set assumes that the group
    holds an effect, as a discovery says it does. A further one needs a signal that is 95% certain in its own right.
    """
    labels, numbers = signal_labels(*samples, groups), np.zeros(len(groups), np.int8)
    background = min(2 * np.median(pip), FAINT)
    order = np.lexsort((-pip, labels, groups))
    for members in np.split(order, np.cumsum(np.bincount(groups))[:-1]):
        found: list[np.ndarray] = []
        for rows in np.split(members, np.flatnonzero(np.diff(labels[members])) + 1):
            chances = np.cumsum(pip[rows])
            if len(rows) and chances[-1] > (COVERAGE if found else 0):
                last = np.searchsorted(chances, COVERAGE * min(chances[-1], 1))
                rows = rows[pip[rows] >= pip[rows[last]] * (1 - 1e-4)]  # perfect proxies go together
                if pip[clear := rows[pip[rows] > background]].sum() >= NEARLY:
                    rows = clear
                if not found or purity(rows) >= PURITY:
                    found.append(rows)
        for number, rows in enumerate(sorted(found, key=lambda rows: -sizes[rows].sum()), 1):
            numbers[rows] = number
    return numbers


def signal_labels(samples: np.ndarray, rows: np.ndarray, sizes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each variant's signal in its group, from 0.

    A sample's effects come in no order. They are first numbered by size, and then renumbered, again and again, to
    agree with where the other samples put each number (Stephens 2000). Variants that stand in for each other then
    share a signal, and variants that hold effects at the same time do not.
    """
    order = np.lexsort((-np.abs(sizes), samples, groups[rows]))
    keys = groups[rows[order]] * (samples.max(initial=0) + 1) + samples[order]
    bounds = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
    counts = np.zeros((len(groups), MOST_SIGNALS), np.int32)
    for _ in range(_ROUNDS):
        counts = _relabelled(rows[order].astype(np.int64), bounds, counts)
    return counts.argmax(axis=1)


@kernel
def _relabelled(rows: np.ndarray, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each run of rows is one group in one sample, largest effect first. Its variants take the first labels, one each,
    with the best-supported match first."""
    after, distinct, taken = np.zeros_like(counts), np.empty(MOST_SIGNALS, np.int64), np.zeros(MOST_SIGNALS, np.bool_)
    for run in range(len(bounds) - 1):
        size = 0
        for row in rows[bounds[run] : bounds[run + 1]]:
            if size < MOST_SIGNALS and row not in distinct[:size]:
                distinct[size], taken[size], size = row, False, size + 1
        for _ in range(size):
            most, best_place, best_label = -1, 0, 0
            for place, label in np.ndindex(size, size):
                if distinct[place] >= 0 and not taken[label] and counts[distinct[place], label] > most:
                    most, best_place, best_label = int(counts[distinct[place], label]), place, label
            after[distinct[best_place], best_label] += 1
            distinct[best_place], taken[best_label] = -1, True
    return after
