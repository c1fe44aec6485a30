"""A penalised fit on a working set of terms, for the lasso and the group lasso, linear or logistic.

Proximal Newton: the gradient is always exact, and the curvature is the terms' Gram matrix under the null model, net
of covariates and families. A coefficient is in units of its term's spread, so that over the noise it is a z-score.
"""

import numpy as np

from hidemk_cli.arrays import chance_threshold
from hidemk_cli.compiling import kernel
from hidemk_cli.knockoffs.scans import combine_rows, scan_rows
from hidemk_cli.models.baselines.marginal import Marginal
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Quadratic, Response
from hidemk_cli.runtime import log

MAX_TERMS = 8192
RIDGE = 0.003  # shares an effect evenly among columns that the data cannot tell apart
NULL_COLUMNS = 1000  # the penalty is raised until about this many pass it by chance
_TOLERANCE = 2e-3  # in z
_ROUNDS, _PER_ROUND, _TERMS_AT_ONCE, _SAMPLES_AT_ONCE = 12, 1024, 256, 2048
_NEAR = 0.93  # columns this close to the penalty join the working set early, which saves passes


class Lasso:
    def __init__(self, response: Response) -> None:
        self.response = response
        self.state, self.noise = response.null, response.noise(response.null)
        self.values = np.empty((0, len(response.used)), np.int8)
        self.centres, self.spreads, self.coefficients = np.empty(0), np.empty(0), np.empty(0)
        self.starts = np.zeros(1, np.int64)  # the terms of block b are starts[b] to starts[b + 1]
        self.penalties = np.empty(0)  # per block, in z
        self._gram = np.empty((0, 0), np.float32)
        self._curvatures = np.empty(0)  # per block, its Gram matrix's largest eigenvalue
        self._null = Quadratic(response)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def z(self) -> np.ndarray:
        return self.coefficients / self.noise

    def add(self, values: np.ndarray, penalties: np.ndarray, sizes: np.ndarray | None = None) -> None:
        """New int8 terms (terms, samples): each its own block, or in blocks of `sizes`."""
        old = len(self)
        centres, spreads = self._moments(values, self.response.null.weights)
        self.values = np.concatenate([self.values, values])
        self.centres, self.spreads = np.append(self.centres, centres), np.append(self.spreads, spreads)
        self.coefficients = np.append(self.coefficients, np.zeros(len(values)))
        self.penalties = np.append(self.penalties, penalties)
        gram = np.empty((len(self), len(self)), np.float32)
        gram[:old, :old] = self._gram
        gram[old:] = self._products(old) / np.outer(spreads, self.spreads)
        gram[:old, old:] = gram[old:, :old].T
        self._gram = gram
        starts = old + np.cumsum(np.append(0, np.ones(len(values), int) if sizes is None else sizes))
        blocks = (gram[start:stop, start:stop] for start, stop in zip(starts, starts[1:]))
        curvatures = gram.diagonal()[old:] if sizes is None else [np.linalg.eigvalsh(block)[-1] for block in blocks]
        self.starts, self._curvatures = np.append(self.starts, starts[1:]), np.append(self._curvatures, curvatures)

    @staticmethod
    def _sums(values: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return scan_rows(values, np.zeros(len(values), bool), vector[None].astype(np.float32))[:, 0]

    def _moments(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        linear, square = self._sums(values, weights)
        return linear / weights.sum(), np.sqrt(np.maximum(square - linear**2 / weights.sum(), 1e-6 * square + 1e-9))

    def _products(self, old: int) -> np.ndarray:
        """Of the terms from `old` on with all terms, net of covariates and families."""
        parts = []
        for rows in np.array_split(self.values[old:], 1 + (len(self) - old) // _TERMS_AT_ONCE):
            weighted = np.array([self._null.times(row) for row in rows], np.float32)
            spans = (slice(start, start + _SAMPLES_AT_ONCE) for start in range(0, rows.shape[1], _SAMPLES_AT_ONCE))
            parts.append(sum(weighted[:, span] @ self.values[:, span].astype(np.float32).T for span in spans))
        return np.concatenate(parts)

    def genetic(self, coefficients: np.ndarray) -> np.ndarray:
        return combine_rows(self.values, weights := coefficients / self.spreads) - weights @ self.centres

    def block_norms(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(values**2, self.starts[:-1])) if len(values) else values

    def gradient(self) -> np.ndarray:
        residual = self.state.residual
        return (self._sums(self.values, residual)[0] - self.centres * residual.sum()) / self.spreads

    def _stretch(self, weights: np.ndarray) -> np.ndarray:
        """Weights move away from the null model's mostly by a factor for each term."""
        if not self.response.binary:
            return np.ones(len(self))
        return self._moments(self.values, weights)[1] / self.spreads

    def solve(self, *, update_noise: bool = True) -> None:
        """Refits from the present coefficients."""
        response = self.response
        for _ in range(40 if len(self) else 0):
            penalties = self.penalties * self.noise
            stretch = self._stretch(self.state.weights)
            curvatures = self._curvatures * np.maximum.reduceat(stretch, self.starts[:-1]) ** 2
            goal = self.coefficients.copy()
            _descend(
                self._gram,
                stretch,
                self.gradient(),
                goal,
                self.starts,
                curvatures,
                penalties,
                _TOLERANCE * self.noise / 10,
            )
            step = goal - self.coefficients
            before = self.state.deviance + self._cost(self.coefficients, penalties)
            for size in 0.5 ** np.arange(12):
                trial = self.coefficients + size * step
                state = response.profile(self.genetic(trial), self.state)
                if state.deviance + self._cost(trial, penalties) <= before + 1e-3 * self.noise**2:
                    break
            self.coefficients, self.state, earlier = trial, state, self.noise
            if update_noise:
                self.noise = response.noise(state, int(np.count_nonzero(trial)))
            settled = not response.binary or np.abs(size * step * stretch).max() < 10 * _TOLERANCE
            if settled and abs(self.noise / earlier - 1) < _TOLERANCE:
                break

    def _cost(self, coefficients: np.ndarray, penalties: np.ndarray) -> float:
        return 2 * penalties @ self.block_norms(coefficients) + RIDGE * coefficients @ coefficients


def lasso_scores(
    columns: Columns, response: Response, marginal: Marginal, least_penalty: float
) -> tuple[np.ndarray, float]:
    """(variants, slots) absolute coefficients as z-scores, and the penalty. Each round adds the columns that break the
    optimality conditions, and refits."""
    tests = max(1, int(marginal.usable.sum())) * columns.width
    penalty = max(least_penalty, chance_threshold(min(NULL_COLUMNS, response.count / 4), tests))
    lasso, working, linear = Lasso(response), np.empty(0, np.int64), marginal.score
    for number in range(_ROUNDS):
        ratios = (np.abs(linear) / marginal.spread / lasso.noise / penalty).ravel()
        wanted = np.setdiff1d(np.flatnonzero(ratios > _NEAR), working)
        wanted = wanted[np.argsort(-ratios[wanted], kind="stable")]
        # One column speaks for a group, and later for each of its slots: a strong effect has very many proxies.
        keys = columns.groups[wanted // columns.width] * columns.width + wanted % columns.width * (number > 0)
        wanted = wanted[np.sort(np.unique(keys, return_index=True)[1])][:_PER_ROUND]
        if not (ratios[wanted] > 1.005).any():
            break
        if not len(wanted := wanted[: MAX_TERMS - len(lasso)]):
            log.warning(
                "trait %s: the lasso is full, at %d columns; the default method has no limit", response.name, MAX_TERMS
            )
            break
        lasso.add(columns.read(*np.divmod(wanted, columns.width)), np.full(len(wanted), penalty))
        lasso.solve()
        working, linear = np.append(working, wanted), columns.scan(lasso.state.residual[None], squares=False)[0, 0]
    return np.bincount(working, np.abs(lasso.z), linear.size).reshape(linear.shape), penalty


@kernel
def _descend(
    gram: np.ndarray,
    stretch: np.ndarray,
    gradient: np.ndarray,
    coefficients: np.ndarray,
    starts: np.ndarray,
    curvatures: np.ndarray,
    penalties: np.ndarray,
    tolerance: float,
) -> None:
    """Block coordinate descent on the quadratic model, in place. Most sweeps visit only the blocks that are not 0."""
    slopes = gradient / stretch
    moved = np.empty(len(coefficients))
    everything = True
    for _ in range(3000):
        largest = 0.0
        for block in range(len(penalties)):
            first, last = starts[block], starts[block + 1]
            if not everything and coefficients[first] == 0:
                continue
            curvature, norm = max(curvatures[block], 1e-4) + RIDGE, 0.0
            for term in range(first, last):
                moved[term] = (curvature - RIDGE) * coefficients[term] + slopes[term] * stretch[term]
                norm += moved[term] ** 2
            shrink = max(0.0, 1 - penalties[block] / max(np.sqrt(norm), 1e-30)) / curvature
            for term in range(first, last):
                change = (moved[term] * shrink - coefficients[term]) * stretch[term]
                if change != 0:
                    coefficients[term] = moved[term] * shrink
                    largest = max(largest, abs(change))
                    row = gram[term]
                    for other in range(len(slopes)):
                        slopes[other] -= change * row[other]
        if everything and largest < tolerance:
            break
        everything = largest < tolerance
