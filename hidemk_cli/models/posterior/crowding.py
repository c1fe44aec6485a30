"""Crowds: stretches where more groups hold effects than the rest of the genome would lead one to expect.

There the groups nearly determine each other, and their effects may not simply add. A null variant then marks the
haplotypes that matter better than its copies do, so the stretch is tested as one group. Every rule here sees a group's
slots only as a set, and so cannot favour the original.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from hidemk_cli.arrays import group_sums

STANDS_OUT = 2.0  # a group's best slot less its median one, in z
GAP, LEAST_GROUPS = 25, 3  # a crowd is a run of such groups, with no more variants than this between any two
PART_GROUPS = 4  # a long run is tested in parts of at least this many
CHANCE_CROWDS = 0.2  # in the genome; a longer run is needed where effects are so many that there would be more
FLANK, REACH = 8, 200  # variants on either side that join a crowd, and that feel it
LEAK, MOST_LEAK = 0.15, 6.0  # the margin that a null group there can reach: a share of the crowd's, up to a limit
UNSEEN_LEAK = 0.5  # likewise, of the part of an effect that its variant's imputed calls miss
MENDELIAN = 12.0  # a binary trait's likelihood is approximated too roughly for a larger effect, which then leaks too


@dataclass(frozen=True)
class Crowds:
    """For each variant."""

    leader: np.ndarray  # a variant of the first group that stands out in its crowd, or -1
    muted: np.ndarray  # whether its scores are set to 0, as too weak to trust beside a crowd


def _margins(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = group_sums(scores, groups)
    return sums.max(axis=1) - np.median(sums, axis=1)


def standing_out(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """From (variants, slots) scores: marks the best variant of each group that seems to hold an effect."""
    order, marks = np.lexsort((-scores.max(axis=1), groups)), np.zeros(len(groups), bool)
    marks[order[np.unique(groups[order], return_index=True)[1]]] = _margins(scores, groups) > STANDS_OUT
    return marks


def find_crowds(
    draws: list[np.ndarray],
    groups: np.ndarray,
    chromosomes: np.ndarray,
    binary: bool = False,
    quality: np.ndarray | None = None,
) -> Crowds:
    """`draws` holds each draw's (variants, slots) scores, of which only each group's ranked slots are used.

    `quality` is each variant's imputation R2.
    """
    ranks = [np.argsort(group_sums(scores, groups), axis=1, kind="stable")[groups] for scores in draws]
    scores = np.mean([np.take_along_axis(*pair, axis=1) for pair in zip(draws, ranks)], axis=0)
    places = np.arange(len(groups)) + chromosomes.astype(np.int64) * 2 * REACH
    marks = np.flatnonzero(standing_out(scores, groups))
    runs = np.split(marks, np.flatnonzero(np.diff(places[marks]) > GAP) + 1)
    # If effects fell at random, as densely as those of a run and all shorter ones, this share would have a neighbour.
    lengths = np.array([len(run) for run in runs])
    chances = -np.expm1(-GAP * (np.cumsum(np.bincount(lengths + 1, lengths))[lengths] + lengths - 1) / len(groups))
    runs = list(
        compress(runs, (lengths >= LEAST_GROUPS) & (len(marks) * chances ** (lengths - 1).clip(0) < CHANCE_CROWDS))
    )

    margins = _margins(scores, groups)
    leaders, leaks = np.full(len(margins), -1), np.zeros(len(margins))

    def around(run: np.ndarray, by: int) -> np.ndarray:
        return np.arange(*np.searchsorted(places, places[run[[0, -1]]] + [-by, by + 1]))

    if quality is not None:
        for mark, unseen in zip(marks, margins[groups[marks]] * np.sqrt(1 / quality[marks] - 1)):
            near = groups[around(np.array([mark]), REACH)]
            leaks[near] = leaks[near].clip(min(UNSEEN_LEAK * unseen, MOST_LEAK))
    for run in [*runs, *marks[binary & (margins[groups[marks]] > MENDELIAN), None]]:
        inside, near = around(run, FLANK), around(run, REACH)
        leak = min(LEAK * margins[groups[run]].sum(), MOST_LEAK)
        leaks[groups[near]] = leaks[groups[near]].clip(leak)
        if len(run) < 2 * LEAST_GROUPS and (margins[groups[run]] > leak).sum() < LEAST_GROUPS:
            continue  # one or two effects, with their echoes
        # With one draw the filter cannot select a single group, so a crowd that is all that stands out is cut in two.
        parts = np.array_split(run, max(len(run) // PART_GROUPS, 1 + (len(run) == len(marks) and len(draws) == 1)))
        firsts = np.array([part[groups[part].argmin()] for part in parts])
        inside = np.append(inside, run)
        leaders[groups[inside]] = firsts[np.searchsorted([part[0] for part in parts[1:]], inside, "right")]
    return Crowds(leaders[groups], ((margins < leaks) & (leaders < 0))[groups])
