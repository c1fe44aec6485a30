"""The kinds of term in the direct path: which ones the residual calls for, their values, and who gets their credit.

Every rule here sees slots only, so none can favour the original.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.marginal import Marginal
from hidemk_cli.models.response import Response

MIN_HOMOZYGOTES = 5
# Against an additive effect: how common a dominant, an overdominant and a recessive one are taken to be, and a pair.
DOMINANCE_PRIORS, PAIR_PRIOR = (0.05, 0.01, 0.15), 0.15
THIRD_FACTOR_PRIOR = 1e-3  # of a pair's, for each column that could join it
BURDEN_MAF = 0.01
BURDEN_ONLY_COUNT = 10  # where there are burden terms, variants this rare have no term of their own


Column = tuple[int, int]  # a row and a slot


class Term(NamedTuple):
    effect: Effect
    factors: tuple[Column, ...]  # ascending; two or three for an interaction; for a burden, its first member
    call: int = -1  # for dominance, the count of minor alleles that stands apart from the other two


@dataclass
class Terms:
    columns: Columns
    response: Response
    marginal: Marginal
    with_burdens: bool

    @cached_property
    def burden_weights(self) -> np.ndarray:
        """For each variant: -log10 of its frequency if it is one of several rare ones in its group, and otherwise 0."""
        frequency = self.marginal.counts.mean(axis=1) / (2 * self.response.count)
        rare = self.marginal.usable & (frequency > 0) & (frequency < BURDEN_MAF) & self.with_burdens
        rare &= np.bincount(self.columns.groups, rare)[self.columns.groups] > 1
        return -np.log10(np.where(rare, frequency, 1))

    @cached_property
    def spread(self) -> np.ndarray:
        burden_only = (self.burden_weights > 0) & (self.marginal.counts.mean(axis=1) < BURDEN_ONLY_COUNT + 0.5)
        return np.where(burden_only[:, None], np.inf, self.marginal.spread)

    @cached_property
    def _burden_members(self) -> dict[int, np.ndarray]:
        """By group."""
        rows = np.flatnonzero(self.burden_weights)
        rows = rows[np.argsort(self.columns.groups[rows], kind="stable")]
        groups, starts = np.unique(self.columns.groups[rows], return_index=True)
        return dict(zip(groups.tolist(), np.split(rows, starts[1:])))

    def _burden_variances(self, rows: np.ndarray) -> np.ndarray:
        """(rows, slots): what each member adds to its burden's variance, LD aside."""
        return np.nan_to_num(self.burden_weights[rows, None] * self.marginal.spread[rows], posinf=0) ** 2

    def additive_scores(self, linear: np.ndarray) -> np.ndarray:
        """(variants, slots) score statistics, from the scan of a residual."""
        return np.abs(linear) / self.spread

    def burden_scores(self, linear: np.ndarray) -> np.ndarray:
        """The same for burdens, each at its first member. LD among members makes a score too high, never too low."""
        scores = np.zeros(linear.shape)
        for rows in self._burden_members.values():
            variance = self._burden_variances(rows).sum(axis=0)
            scores[rows[0]] = np.abs(self.burden_weights[rows] @ linear[rows]) / np.sqrt(variance + 1e-9)
        return scores

    def dominance_scores(self, sums: np.ndarray, weight: float, rows: slice = slice(None)) -> np.ndarray:
        """(3, variants, slots): the same for having 0, 1 or 2 minor alleles, from the scan of a residual and its
        weights, whose total is `weight`."""
        linear, square = sums.astype(np.float64)
        single, double = 2 * linear - square, (square - linear) / 2
        residuals, weights = np.stack([single + double, single, double], axis=1)
        homozygotes = (self.marginal.squares[rows] - self.marginal.counts[rows]) / 2
        fewest = np.minimum(homozygotes, self.marginal.counts[rows] - 2 * homozygotes)
        enough = (fewest > MIN_HOMOZYGOTES - 0.5) & np.isfinite(self.spread[rows]) & (self.columns.scale == 1)
        return enough * np.abs(residuals) / np.sqrt(np.maximum(weights * (1 - weights / weight), 1e-6))

    def priors(self, terms: list[Term]) -> np.ndarray:
        """Each term's chance of being where a given effect is."""
        tests = max(1, int(self.marginal.usable.sum())) * self.columns.width

        def weight(term: Term) -> float:
            if term.effect == Effect.INTERACTION:
                return 2 * PAIR_PRIOR / tests * THIRD_FACTOR_PRIOR ** (len(term.factors) - 2)
            if term.effect == Effect.BURDEN:
                return tests / (self.columns.width * len(self._burden_members))
            return DOMINANCE_PRIORS[term.call] if term.effect == Effect.DOMINANCE else 1

        return np.array([weight(term) for term in terms]) / tests

    def best(self, effect: Effect, excess: np.ndarray, *, each_slot: bool = True) -> list[Term]:
        """Where `excess` (variants, slots) is positive: each group's best term, for each slot or of all, best first."""
        rows, slots = np.nonzero(excess > 0)
        order = np.argsort(-excess[rows, slots], kind="stable")
        rows, slots = rows[order], slots[order]
        first = np.sort(
            np.unique(self.columns.groups[rows] * self.columns.width + slots * each_slot, return_index=True)[1]
        )
        return [Term(effect, (column,)) for column in zip(rows[first].tolist(), slots[first].tolist())]

    def values(self, terms: list[Term]) -> np.ndarray:
        """int8 (terms, samples), each on a scale of its own."""
        values = self.columns.read(*np.transpose([term.factors[0] for term in terms]))
        for row, term in zip(values, terms):
            if term.effect == Effect.DOMINANCE:
                row[:] = row == term.call
            elif term.effect != Effect.ADDITIVE:
                derived = (
                    self.product(term.factors) if term.effect == Effect.INTERACTION else self._burden(*term.factors[0])
                )
                derived *= self.response.used
                row[:] = np.rint(derived * (127 / max(np.abs(derived).max(), 1e-30)))
        return values

    def product(self, factors: tuple[Column, ...]) -> np.ndarray:
        """Of centred columns, in alleles."""
        rows, slots = np.transpose(factors)
        means = self.marginal.counts[rows, slots, None] / self.response.count
        return (self.columns.read(rows, slots) / np.float32(self.columns.scale) - means).prod(axis=0)

    def _burden(self, row: int, slot: int) -> np.ndarray:
        members = self._burden_members[self.columns.groups[row]]
        total = np.zeros(len(self.response.used), np.float32)
        for rows in np.array_split(members, 1 + len(members) // 64):
            total += self.burden_weights[rows].astype(np.float32) @ self.columns.read(rows, np.full(len(rows), slot))
        return total

    def credit(self, terms: list[Term], sizes: np.ndarray) -> np.ndarray:
        """(effects, variants, slots). Each factor of a term gets all of its size; a burden's members share it."""
        scores = np.zeros((len(Effect), len(self.columns), self.columns.width), np.float32)
        for index in np.flatnonzero(sizes):
            for row, slot in terms[index].factors:
                if (effect := terms[index].effect) == Effect.BURDEN:
                    rows = self._burden_members[self.columns.groups[row]]
                    variances = self._burden_variances(rows)[:, slot]
                    scores[effect, rows, slot] += sizes[index] * variances / variances.sum()
                else:
                    scores[effect, row, slot] += sizes[index]
        return scores
