"""A penalised fit on a working set of terms, for the lasso and the group lasso, linear or logistic.

Proximal Newton: the gradient is always exact, and the curvature is the terms' Gram matrix under the null model, net
of covariates and families. A coefficient is in units of its term's spread, so that over the noise it is a z-score.
"""

import numpy as np
import torch

from hidemk_cli.models.products import float_chunks, on_device
from hidemk_cli.models.response import Response
from hidemk_cli.models.scans import combine_rows, scan_rows
from hidemk_cli.simd import kernel

MAX_TERMS = 8192
RIDGE = 0.003  # shares an effect evenly among columns that the data cannot tell apart
_TOLERANCE = 2e-3  # in z


class Lasso:
    def __init__(self, response: Response, device: str) -> None:
        self.response, self.device = response, device
        self.state, self.noise = response.null, response.noise(response.null)
        self.values = np.empty((0, len(response.used)), np.int8)
        self.centres, self.spreads, self.coefficients = np.empty(0), np.empty(0), np.empty(0)
        self.starts = np.zeros(1, np.int64)  # the terms of block b are starts[b] to starts[b + 1]
        self.penalties = np.empty(0)  # per block, in z
        self._gram = np.empty((0, 0), np.float32)
        self._curvatures = np.empty(0)  # per block, its Gram matrix's largest eigenvalue
        directions, factors = response.projection
        self._nuisance = torch.empty((0, len(directions) + len(factors)), device=device)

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
        response, device = self.response, self.device
        directions, factors = (on_device(part, device) for part in response.projection)
        weights, families = on_device(response.null.weights, device), torch.from_numpy(response.families).to(device)
        products = torch.zeros((len(self) - old, len(self)), device=device)
        along = torch.zeros((len(products), len(directions)), device=device)
        by_family = torch.zeros((len(factors), len(products)), device=device)
        for span, part in float_chunks(self.values, self.centres, device):
            weighted = part[old:] * weights[span]
            products.addmm_(weighted, part.T)
            along.addmm_(part[old:], directions[:, span].T)
            if response.family_variance:
                by_family.index_put_((families[span],), weighted.T, accumulate=True)
        self._nuisance = torch.cat([self._nuisance, torch.cat([along, by_family.T * factors], dim=1)])
        return (products - self._nuisance[old:] @ self._nuisance.T).cpu().numpy()

    def genetic(self, coefficients: np.ndarray) -> np.ndarray:
        return combine_rows(
            self.values, (coefficients / self.spreads).astype(np.float32), self.centres.astype(np.float32)
        )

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

    def quadratic(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likelihood about the present fit: the terms' correlations, their marginal z-scores, and the coefficient
        that a z of 1 stands for, which is 0 for a term that the covariates explain."""
        stretch, lengths = (
            self._stretch(self.response.secant_weights(self.state)),
            np.sqrt(self._gram.diagonal().clip(1e-3)),
        )
        scores = self.gradient() / stretch + self._gram @ (self.coefficients * stretch).astype(np.float32)
        units = (self._gram.diagonal() > 1e-3) * self.noise / (lengths * stretch)
        return self._gram / lengths / lengths[:, None], scores / lengths / self.noise, units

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
    pull = gradient / stretch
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
                moved[term] = (curvature - RIDGE) * coefficients[term] + pull[term] * stretch[term]
                norm += moved[term] ** 2
            shrink = max(0.0, 1 - penalties[block] / max(np.sqrt(norm), 1e-30)) / curvature
            for term in range(first, last):
                change = (moved[term] * shrink - coefficients[term]) * stretch[term]
                if change != 0:
                    coefficients[term] = moved[term] * shrink
                    largest = max(largest, abs(change))
                    row = gram[term]
                    for other in range(len(pull)):
                        pull[other] -= change * row[other]
        if everything and largest < tolerance:
            break
        everything = largest < tolerance
