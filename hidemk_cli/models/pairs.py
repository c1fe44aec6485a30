"""The screen for interacting pairs: sums over slots first, then the columns of each best pair of groups' leaders."""

import numpy as np

from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.marginal import Marginal
from hidemk_cli.models.products import pair_scores
from hidemk_cli.models.response import State
from hidemk_cli.models.terms import Term

GROUP_PAIRS = 40
THRESHOLD = 4.5
_TERMS_PER_PAIR = 4
_SHARED_CARRIERS = 20  # that two independent variants must be expected to have
_VARIANCE_SAMPLES = 4096


class PairScreen:
    def __init__(self, columns: Columns, marginal: Marginal, samples: int, cap: int) -> None:
        self.columns = columns
        means = marginal.counts.mean(axis=1) / samples
        common = np.isfinite(marginal.spread).all(axis=1) & (means**2 * samples >= _SHARED_CARRIERS)
        rows = np.flatnonzero(common)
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
        scores[groups[:, None] == groups] = 0
        left, right = np.nonzero(scores > 2.5 * noise)
        order = np.argsort(-scores[left, right], kind="stable")
        left, right = left[order], right[order]
        first = np.sort(
            np.unique(np.sort([groups[left], groups[right]], axis=0).T @ [groups.max() + 1, 1], return_index=True)[1]
        )[:GROUP_PAIRS]
        pairs = zip(self.rows[left[first]].tolist(), self.rows[right[first]].tolist())
        return [term for pair in pairs for term in self._products(min(pair), max(pair), state, THRESHOLD * noise)]

    def _products(self, one: int, two: int, state: State, threshold: float) -> list[Term]:
        """The best products of a column of each variant that pass the threshold."""
        width = self.columns.width
        values = self.columns.read_all(np.array([one, two])).reshape(2 * width, -1)
        scores = np.abs(pair_scores(values, width, state.residual, state.weights, self.columns.device))
        best = np.argsort(-scores, axis=None, kind="stable")[: min(_TERMS_PER_PAIR, (scores > threshold).sum())]
        return [Term(Effect.INTERACTION, ((one, index // width), (two, index % width))) for index in best.tolist()]
