"""The terms of the model: every column, and the burdens, dominance and products that a screen has admitted.

A column's number is its row x slots + its slot, and further terms follow. Every rule here sees slots only.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hidemk_cli.knockoffs.scans import combine_rows
from hidemk_cli.models.baselines.marginal import Marginal
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.response import ENVIRONMENT_RANGE, Response

# How common each kind is taken to be until the trait says otherwise: additive; 0, 1 or 2 minor alleles standing apart;
# a pair; a triple; a burden; a product with the environment, of which the user has raised the question.
KIND_SHARES = np.array([1, 0.05, 0.01, 0.15, 0.15, 0.15, 1, 0.5])
THIRD_FACTOR = 1e-3  # a triple's share of a pair's weight
BURDEN_MAF = 0.01
BURDEN_ONLY_COUNT = 10  # where there are burden terms, variants this rare have no term of their own

Column = tuple[int, int]  # a row and a slot


class Term(NamedTuple):
    effect: Effect
    factors: tuple[
        Column, ...
    ]  # ascending; two or three for an interaction, or one with the environment; a burden's first
    # For dominance, the count of minor alleles that stands apart from the other two. With the environment: the effect
    # is at its first level (0), at its second (1), or opposite at the two (2).
    call: int = -1

    @property
    def with_environment(self) -> bool:
        return self.effect == Effect.INTERACTION and len(self.factors) == 1

    @property
    def kind(self) -> int:
        return 7 if self.with_environment else (0, 1 + self.call, 2 + len(self.factors), 6)[self.effect]


@dataclass
class Terms:
    columns: Columns
    response: Response
    marginal: Marginal
    further: list[Term] = field(default_factory=list)

    @property
    def column_count(self) -> int:
        return len(self.columns) * self.columns.width

    def __len__(self) -> int:
        return self.column_count + len(self.further)

    def __getitem__(self, number: int) -> Term:
        if number < self.column_count:
            return Term(Effect.ADDITIVE, (divmod(int(number), self.columns.width),))
        return self.further[number - self.column_count]

    @cached_property
    def burden_weights(self) -> np.ndarray:
        """For each variant: -log10 of its frequency if it is one of several rare ones in its group, and otherwise 0."""
        frequency = self.marginal.counts.mean(axis=1) / (2 * self.response.count)
        rare = self.marginal.usable & (frequency > 0) & (frequency < BURDEN_MAF) & self.columns.spans_genes
        rare &= np.bincount(self.columns.groups, rare)[self.columns.groups] > 1
        return -np.log10(np.where(rare, frequency, 1))

    @cached_property
    def alone(self) -> np.ndarray:
        """(variants, slots): the columns that may have an effect of their own."""
        burden_only = (self.burden_weights > 0) & (self.marginal.counts.mean(axis=1) < BURDEN_ONLY_COUNT + 0.5)
        return ~burden_only[:, None] & np.isfinite(self.marginal.information)

    @cached_property
    def tests(self) -> int:
        return max(1, int(self.alone.sum()))

    @cached_property
    def burdens(self) -> dict[int, np.ndarray]:
        """The members, by group."""
        rows = np.flatnonzero(self.burden_weights)
        rows = rows[np.argsort(self.columns.groups[rows], kind="stable")]
        groups, starts = np.unique(self.columns.groups[rows], return_index=True)
        return dict(zip(groups.tolist(), np.split(rows, starts[1:])))

    @cached_property
    def environments(self) -> np.ndarray:
        """(3, samples): what a column is multiplied by, for each `call`."""
        assert self.response.environment is not None
        shares = self.response.environment.clip(*ENVIRONMENT_RANGE)
        centred = shares - np.average(shares, weights=self.response.null.weights)
        return np.array([1 - shares, shares, centred], np.float32) * self.response.used

    def burden_variances(self, rows: np.ndarray) -> np.ndarray:
        """(rows, slots): what each member adds to its burden's variance, LD aside."""
        return np.nan_to_num(self.burden_weights[rows, None] * self.marginal.spread[rows], posinf=0) ** 2

    def log_weight(self, term: Term) -> float:
        """Of its share among all the terms of its kind, admitted or not."""
        if len(term.factors) > 1:
            return np.log(2 / self.tests**2 * THIRD_FACTOR ** (len(term.factors) - 2))
        return -np.log(self.columns.width * len(self.burdens) if term.effect == Effect.BURDEN else self.tests)

    def values(self, terms: list[Term]) -> np.ndarray:
        """Of further terms: int8 (terms, samples), each on a scale of its own."""
        values = self.columns.read(*np.transpose([term.factors[0] for term in terms]))
        for row, term in zip(values, terms):
            if term.effect == Effect.DOMINANCE:
                row[:] = row == term.call
            else:
                derived = self._burden(*term.factors[0]) if term.effect == Effect.BURDEN else self.product(term.factors)
                derived *= self.environments[term.call] if term.with_environment else self.response.used
                row[:] = np.rint(derived * (127 / max(np.abs(derived).max(), 1e-30)))
        return values

    def combined(self, numbers: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The sum of some terms times their coefficients."""
        plain = numbers < self.column_count
        stored = self.columns.stored(*np.divmod(numbers[plain], self.columns.width))
        total = combine_rows(stored, coefficients[plain])
        if not plain.all():
            total += combine_rows(self.values([self[number] for number in numbers[~plain]]), coefficients[~plain])
        return total

    def product(self, factors: tuple[Column, ...]) -> np.ndarray:
        """Of centred columns, in alleles."""
        rows, slots = np.transpose(factors)
        means = (self.marginal.counts[rows, slots, None] / self.response.count).astype(np.float32)
        return (self.columns.read(rows, slots) / np.float32(self.columns.scale) - means).prod(axis=0)

    def _burden(self, row: int, slot: int) -> np.ndarray:
        members = self.burdens[self.columns.groups[row]]
        parts = np.array_split(members, 1 + len(members) // 64)
        reads = ((self.columns.read(rows, np.full(len(rows), slot)), self.burden_weights[rows]) for rows in parts)
        return np.sum([combine_rows(*read) for read in reads], axis=0)

    def credit(self, sizes: np.ndarray) -> np.ndarray:
        """(effects, variants, slots). Each factor of a term gets all of its size; a burden's members share it."""
        scores = np.zeros((len(Effect), len(self.columns), self.columns.width), np.float32)
        scores[Effect.ADDITIVE].flat = sizes[: self.column_count]
        for term, size in zip(self.further, sizes[self.column_count :]):
            for row, slot in term.factors:
                if term.effect == Effect.BURDEN:
                    rows = self.burdens[self.columns.groups[row]]
                    variances = self.burden_variances(rows)[:, slot]
                    scores[term.effect, rows, slot] += size * variances / variances.sum()
                else:
                    scores[term.effect, row, slot] += size
        return scores

    def by_variant(
        self, samples: np.ndarray, numbers: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Effects on terms as effects on rows. A product is on each factor, and a burden on its first member."""
        factors = np.full((len(self), 3), -1, np.int32)
        factors[: self.column_count, 0] = np.arange(self.column_count) // self.columns.width
        for rows, term in zip(factors[self.column_count :], self.further):
            rows[: len(term.factors)] = [row for row, _ in term.factors]
        effects, places = np.nonzero(factors[numbers] >= 0)
        return samples[effects].astype(np.int64), factors[numbers[effects], places], sizes[effects]
