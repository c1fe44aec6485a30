"""A region's statistics, from its genotypes and a residual."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from hidemk_cli.knockoffs.scans import combine_rows, is_sparse, quick_scan
from hidemk_cli.models.posterior.ld import Chunks
from hidemk_cli.models.posterior.sampler import NEVER, Statistics
from hidemk_cli.models.posterior.terms import Terms
from hidemk_cli.models.response import Quadratic
from hidemk_cli.runtime import Cache
from hidemk_cli.simd import padded

# The swap-averaged LD is off by about 1 / sqrt(carriers). An effect uses exact correlations if that would move a
# z-score by more than the first, or if it is larger than the second, where imperfect copies would tell.
LD_TOLERANCE, LARGE_EFFECT = 0.25, 12.0

RATE_SCALE = 100  # the rates' gamma priors are flat up to about one effect in this many columns

ChunkRows = Callable[[int], np.ndarray]  # `Chunks.stored`, remembered for the length of a visit


@dataclass
class Design:
    """The terms under one approximation of the likelihood."""

    terms: Terms
    chunks: Chunks
    likelihood: Quadratic
    lengths: np.ndarray  # (variants, slots): the root of each column's information; inf if it has no term
    regions: Cache = field(default_factory=Cache)
    exact_rows: Cache = field(default_factory=Cache)
    homes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # each further term's first factor's place

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """Of each term, in the chunks' order."""
        places = self.chunks.place[np.minimum(numbers // self.terms.columns.width, len(self.chunks.place) - 1)]
        further = numbers >= self.terms.column_count
        places[further] = self.homes[numbers[further] - self.terms.column_count]
        return places

    def further_in(self, chunks: range) -> np.ndarray:
        inside = (self.homes >= self.chunks.bounds[chunks.start]) & (self.homes < self.chunks.bounds[chunks.stop])
        return self.terms.column_count + np.flatnonzero(inside)

    def region(self, chunks: range) -> Region:
        return self.regions.get((chunks, self.further_in(chunks).size), lambda: Region(self, chunks))


class Region:
    def __init__(self, design: Design, chunks: range) -> None:
        terms, columns = design.terms, design.terms.columns
        self.likelihood, self.source, self.chunks = design.likelihood, design.chunks, chunks
        self._exact_rows, self._packed = design.exact_rows, columns.scale == 1
        self.start, self.stop = self.source.bounds[chunks.start], self.source.bounds[chunks.stop]
        rows, further = self.source.order[self.start : self.stop], design.further_in(chunks)
        self._shape, self._further = (columns.width, padded(len(rows))), [terms[number] for number in further]
        self._values = terms.values(self._further) if len(further) else np.empty((0, len(terms.response.used)), np.int8)
        means = terms.marginal.counts[rows].T / terms.response.count
        self._means = np.where(columns.flipped[rows], 2 - means, means) * columns.scale
        self.numbers = self._laid_out((rows * columns.width + np.arange(columns.width)[:, None]), further, -1)
        self._order = np.argsort(self.numbers)

        stored = cache(self.source.stored)
        scans = [self._scan(self.likelihood.times(values), stored) for values in self._values]
        exact = np.reshape(scans, (len(further), len(self.numbers)))
        information = exact[:, np.prod(self._shape) :].diagonal()
        least = 1e-3 * self.likelihood.weights.mean() * np.abs(self._values).max(axis=1, initial=1) ** 2.0
        lengths = np.sqrt(np.maximum(information, least))  # covariates may explain a term wholly
        self.lengths = self._laid_out(design.lengths[rows].T, lengths, np.inf)
        exact = exact / lengths[:, None] / self.lengths
        np.fill_diagonal(exact[:, np.prod(self._shape) :], 1)
        carriers = terms.marginal.squares[rows].T * (1 - means / 2).clip(0.01)
        log_weights = self._laid_out(
            np.full(means.shape, -np.log(terms.tests)), [*map(terms.log_weight, self._further)], 0
        ) - np.log1p(RATE_SCALE / terms.tests)
        absent = np.empty(0)  # until a visit
        self._statistics = Statistics(
            absent,
            absent,
            absent,
            np.where(np.isfinite(self.lengths), log_weights, NEVER).astype(np.float32),
            np.array([term.kind for term in self._further], np.int64),
            (self.source.spans[self.start : self.stop] - self.start).clip(0, len(rows)),
            columns.width,
            self._laid_out(np.minimum(LD_TOLERANCE * np.sqrt(carriers), LARGE_EFFECT), further * 0, 0),
            exact.astype(np.float32),
        )
        self.nbytes = self._values.nbytes + exact.nbytes + 6 * self.numbers.nbytes

    def statistics(self, z: np.ndarray) -> Statistics:
        shared, own = self.source.correlations(self.chunks)
        return self._statistics._replace(z=z, shared=shared, own=own)

    def _laid_out(self, by_column: np.ndarray, further: np.ndarray | list[float], filler: float) -> np.ndarray:
        """From (slots, variants) and (further terms,) to the sampler's order."""
        (slots, variants), columns = self._shape, self._shape[0] * self._shape[1]
        laid = np.full(columns + padded(len(further)), filler, by_column.dtype)
        laid[:columns].reshape(slots, variants)[:, : by_column.shape[1]] = by_column
        laid[columns : columns + len(further)] = further
        return laid

    def local(self, numbers: np.ndarray) -> np.ndarray:
        return self._order[np.searchsorted(self.numbers, numbers, sorter=self._order)]

    def _scan(self, vector: np.ndarray, stored: ChunkRows) -> np.ndarray:
        """Each term times a vector. The columns are centred, and the further terms are not."""
        sums, excess = quick_scan([*map(stored, self.chunks), self._values], vector)
        by_column = np.hstack([part.reshape(self._shape[0], -1) for part in sums[:-1]])
        return self._laid_out(by_column - excess * self._means, sums[-1], 0)

    def z_scores(self, residual: np.ndarray, stored: ChunkRows) -> np.ndarray:
        return (self._scan(residual, stored) / self.lengths).astype(np.float32)

    def exact_row(self, term: int, stored: ChunkRows) -> np.ndarray:
        likelihood, key = self.likelihood, (self.chunks, len(self._further))

        def along_covariates() -> np.ndarray:
            return np.array([self.z_scores(direction, stored) for direction in likelihood.directions])

        def measure() -> np.ndarray:
            values = self.combined(np.array([term]), np.ones(1), stored)
            minor = values - 2 * (values.mean() > 1)
            # A rare variant touches few samples, but for the covariates' part, whose scans all such variants share.
            if self._packed and is_sparse(within := likelihood.within_families(minor)):
                shared = likelihood.directions @ minor @ self._exact_rows.get(key, along_covariates)
                row = self.z_scores(within, stored) - shared.astype(np.float32)
            else:
                row = self.z_scores(likelihood.times(values), stored)
            return row / max(row[term], 1e-30)

        return self._exact_rows.get((*key, term), measure)

    def combined(self, terms: np.ndarray, coefficients: np.ndarray, stored: ChunkRows) -> np.ndarray:
        """The sum of some terms times their coefficients."""
        slots, places = np.divmod(terms, self._shape[1])
        further = slots >= self._shape[0]
        total = combine_rows(self._values, coefficients[further], terms[further] - np.prod(self._shape))
        for chunk in self.chunks:
            first, size = self.source.bounds[chunk] - self.start, len(self.source.rows(chunk))
            inside = ~further & (places >= first) & (places < first + size)
            total += combine_rows(stored(chunk), coefficients[inside], (slots * size + places - first)[inside])
        return total
