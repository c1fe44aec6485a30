"""The screen for interacting pairs: sums over slots first, then the columns of the best pairs of groups."""

import numpy as np

from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.marginal import Marginal
from hidemk_cli.models.products import pair_scores
from hidemk_cli.models.response import State
from hidemk_cli.models.terms import Term

GROUP_PAIRS = 40
THRESHOLD = 5.0
_WORTH_A_LOOK = 4.0  # on the two leading variants' columns, before their fellow members are tried
_MEMBERS = 16
_TERMS_PER_PAIR = 12
_SHARED_CARRIERS = 20  # that two independent variants must be expected to have
_VARIANCE_SAMPLES = 4096


class PairScreen:
    def __init__(self, columns: Columns, marginal: Marginal, samples: int, cap: int) -> None:
        self.columns = columns
        means = marginal.counts.mean(axis=1) / samples
        self._common = np.isfinite(marginal.spread).all(axis=1) & (means**2 * samples >= _SHARED_CARRIERS)
        rows = np.flatnonzero(self._common)
        # Past the cap, each group sends its commonest variant before any sends a second, the most associated first.
        groups = columns.groups
        rows = rows[np.lexsort((-means[rows], groups[rows]))]
        turn = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
        evidence = np.zeros(groups.max() + 1)
        np.maximum.at(evidence, groups, np.abs(marginal.z).max(axis=1))
        self.rows = np.sort(rows[np.lexsort((-evidence[groups[rows]], turn))[:cap]])

    def _sums(self) -> np.ndarray:
        columns = self.columns
        parts = (columns.read_all(rows) for rows in np.array_split(self.rows, 1 + len(self.rows) // 32))
        if columns.scale == 1:
            return np.concatenate([part.sum(axis=1, dtype=np.int8) for part in parts])
        return np.concatenate([(part.sum(axis=1, dtype=np.int16) // columns.width).astype(np.int8) for part in parts])

    def candidates(self, state: State, noise: float) -> list[Term]:
        if len(self.rows) < 2:
            return []
        groups = self.columns.groups[self.rows]
        scores = np.abs(
            pair_scores(self._sums(), None, state.residual, state.weights, self.columns.device, _VARIANCE_SAMPLES)
        )
        scores[groups[:, None] >= groups] = 0
        left, right = np.nonzero(scores > 2.5 * noise)
        order = np.argsort(-scores[left, right], kind="stable")
        left, right = left[order], right[order]
        first = np.sort(np.unique(groups[left] * (groups.max() + 1) + groups[right], return_index=True)[1])[
            :GROUP_PAIRS
        ]
        terms = []
        for one, two in zip(self.rows[left[first]], self.rows[right[first]]):
            if self._products(np.array([one]), np.array([two]), state, _WORTH_A_LOOK * noise):
                terms += self._products(self._fellows(one), self._fellows(two), state, THRESHOLD * noise)
        return terms

    def _fellows(self, row: int) -> np.ndarray:
        members = np.flatnonzero((self.columns.groups == self.columns.groups[row]) & self._common)
        return members[np.argsort(np.abs(members - row), kind="stable")[:_MEMBERS]]

    def _products(self, left: np.ndarray, right: np.ndarray, state: State, threshold: float) -> list[Term]:
        """The best products of a column of `left` and one of `right` that pass the threshold."""
        width = self.columns.width
        values = self.columns.read_all(np.append(left, right)).reshape((len(left) + len(right)) * width, -1)
        scores = np.abs(pair_scores(values, len(left) * width, state.residual, state.weights, self.columns.device))
        best = np.argsort(-scores, axis=None, kind="stable")[: min(_TERMS_PER_PAIR, (scores > threshold).sum())]
        return [
            Term(
                Effect.INTERACTION,
                int(left[one // width]),
                int(one % width),
                int(right[two // width]),
                int(two % width),
            )
            for one, two in zip(*np.unravel_index(best, scores.shape))
        ]
