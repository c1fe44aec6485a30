"""A trait with all that explains it apart from the variants: an intercept, covariates and a random effect per family.

These are fitted anew for every genetic effect that a method tries, which equals projecting them out of each column.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hidemk_cli.cohort.packing import pad
from hidemk_cli.compiling import kernel
from hidemk_cli.errors import InputError
from hidemk_cli.runtime import log

# How far a value may lie beyond the central 98%, in units of that range: for a normal trait, 11.6 and 3.5 SDs from the
# mean. Methods fit the second, or a term with few carriers could score as high as a real effect on one outlier.
WILD_SPANS, FITTED_SPANS = 2, 0.25
ENVIRONMENT_RANGE = -1.5, 2.5  # four SDs to either side of a continuous one's mean
_LEAST_VARIANCE = 0.01  # in any environment, relative to the mean
_RIDGE = 1e-6  # keeps a covariate that predicts some cases perfectly from diverging


@dataclass(frozen=True)
class State:
    """The best covariate and family effects for one genetic effect. Arrays over samples are 0 where unused."""

    coefficients: np.ndarray
    family_effects: np.ndarray
    predictor: np.ndarray  # the whole linear predictor
    residual: np.ndarray
    weights: np.ndarray  # the likelihood's curvature
    deviance: float  # with the family effects' penalty


class Response:
    """A quantitative trait is standardised. Samples with no value have a weight of 0 throughout."""

    timed = False  # whether it is a time to an event
    latent_variance = np.pi**2 / 3  # of the noise in a binary trait's liability

    def __init__(
        self,
        name: str,
        values: np.ndarray,
        binary: bool,
        covariates: np.ndarray,
        families: np.ndarray | None,
        leftovers: np.ndarray | float = 0,
        environment: np.ndarray | None = None,
    ) -> None:
        """values: (samples,), NaN if missing. covariates: (known samples, k), independent. families: (samples,).
        leftovers: (k,), for the covariates that are principal components. environment: (samples,), from 0 at one level
        to 1 at another; it must be among the covariates."""
        known = ~np.isnan(values)
        self.name, self.binary, self.count = name, binary, int(known.sum())
        self.used = pad(known)
        if self.count <= covariates.shape[1] + 2:
            raise InputError(
                f"trait {name}: {self.count} usable samples are too few for {covariates.shape[1]} covariates"
            )
        self._refuse_constant(values[known])
        self.environment = None if environment is None else pad(np.where(known, environment, 0))
        self.precisions = self.used * 1.0  # of a quantitative trait's noise, relative to their mean
        self.values, self._tails, self.unit = np.zeros(len(self.used)), np.zeros(len(self.used)), 1.0
        self.values[self.used] = values[known] if binary else self._standardized(values[known])
        scaled = covariates / np.abs(covariates).max(axis=0, initial=np.finfo(float).tiny)
        design = np.column_stack([np.ones(self.count), scaled - scaled.mean(axis=0)])
        self.design = np.zeros((design.shape[1], len(self.used)))
        basis, mixing = np.linalg.qr(design)
        self.design[:, self.used], self.offset = basis.T * np.sqrt(self.count), np.zeros(len(self.used))

        self.freedom = self.count - len(self.design)  # of the noise
        self.families = np.zeros(len(self.used), np.int64)  # from 1; 0 for samples with no relative
        self.family_variance = 0.0  # relative to the residual's, or on the logit scale
        self.null = self.profile(np.zeros(len(self.used)))
        explained = self.with_tails().null.deviance < 1e-9 * self.count
        if np.abs(self.null.residual).max() < 0.5 if binary else explained:
            what = "separate the cases from the controls" if binary else "explain all of its variance"
            raise InputError(f"trait {name}: the covariates {what}, which leaves nothing for the variants")
        if self.environment is not None:
            if np.ptp(self.environment[self.used]) == 0:
                raise InputError(f"trait {name}: the covariate of --interact does not vary among its samples")
            if not binary:
                self._weigh(self.environment[self.used])
        if families is not None:
            self._add_families(families[known])
        # What the ancestry that the components miss adds to the variance of a null variant's z-score.
        self.inflation = float(np.sum(leftovers * self._shares(np.linalg.inv(mixing))[1:])) if np.any(leftovers) else 0

    def _refuse_constant(self, values: np.ndarray) -> None:
        if np.ptp(values) == 0:
            raise InputError(f"trait {self.name} is constant in the {self.count:,} samples that have every covariate")

    def _weigh(self, environment: np.ndarray) -> None:
        """The noise's log variance is a quadratic in the environment, fitted as a gamma regression."""
        design, squares = np.vander(environment.clip(*ENVIRONMENT_RANGE), 3), self.null.residual[self.used] ** 2
        squares, logs = squares / squares.mean() + _LEAST_VARIANCE, np.zeros(self.count)
        inverse = np.linalg.pinv(design, 1e-9)
        for _ in range(30):
            step = design @ (inverse @ (squares * np.exp(-logs) - 1))
            logs += step / max(1, np.abs(step).max())
        self.precisions[self.used] = np.exp(-logs) / np.exp(-logs).mean()
        self.null = self.profile(np.zeros(len(self.used)))

    def _shares(self, unmixing: np.ndarray) -> np.ndarray:
        """The variance that each covariate explains given the others, beyond chance, relative to the noise."""
        variances = (unmixing @ np.linalg.inv(self.system(self.null.weights)[2]) * unmixing).sum(axis=1)
        chi_squares = (unmixing @ self.null.coefficients) ** 2 / variances / self.noise(self.null) ** 2
        return (chi_squares - 1).clip(0) / self.count

    def given(self, genetic: np.ndarray) -> Response:
        """With this effect as a fixed part of every model."""
        other = copy.copy(self)
        other.offset = self.offset + genetic
        other.null = other.profile(np.zeros(len(genetic)), self.null)
        return other

    def _standardized(self, values: np.ndarray) -> np.ndarray:
        """Also sets `unit` and `_tails`."""
        low, high = np.quantile(values, [0.01, 0.99], method="nearest")
        span = high - low or np.inf
        winsorized, fitted = (
            values.clip(low - spans * span, high + spans * span) for spans in (WILD_SPANS, FITTED_SPANS)
        )
        if outliers := np.count_nonzero(winsorized != values):
            log.warning("trait %s: %d wild outliers are drawn in towards the other values", self.name, outliers)
        size = np.abs(fitted).max()
        self.unit = size * (fitted / size).std()
        self._tails[self.used] = (winsorized - fitted) / self.unit
        return (fitted - size * (fitted / size).mean()) / self.unit

    def with_tails(self) -> Response:
        """The trait with only its wild outliers drawn in, for the effect sizes that are reported."""
        return self.given(-self._tails) if self._tails.any() else self

    def with_terms(self, values: np.ndarray) -> Response:
        """With further rows in its design, whose coefficients in `null` are still 0."""
        other = copy.copy(self)
        other.design, other.freedom = np.vstack([self.design, values]), self.freedom - len(values)
        other.null = replace(self.null, coefficients=np.append(self.null.coefficients, np.zeros(len(values))))
        return other

    def _add_families(self, families: np.ndarray) -> None:
        _, inverse, sizes = np.unique(families, return_inverse=True, return_counts=True)
        numbers = (np.cumsum(sizes > 1) * (sizes > 1))[inverse]
        sums, weights = (np.bincount(numbers, part[self.used])[1:] for part in (self.null.residual, self.null.weights))
        variances = np.append(0, np.geomspace(1e-3, 20, 120))
        explained = np.array([(sums**2 * variance / (1 + variance * weights)).sum() for variance in variances])
        fit = -explained if self.binary else self.count * np.log(np.maximum(self.null.deviance - explained, 1e-12))
        best = (fit + [np.log1p(variance * weights).sum() for variance in variances]).argmin()
        self.family_variance = float(variances[best])
        if best == len(variances) - 1:  # as where duplicates share their value: a family is then one observation
            self.freedom = max(1, len(sizes) - len(self.design))
        if self.family_variance:
            self.families[self.used] = numbers
            self.null = self.profile(np.zeros(len(self.used)))

    def family_sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.families, values)

    def system(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each family's posterior variance, the design less what families take of it, and its information matrix."""
        variances = self.family_variance / (1 + self.family_variance * self.family_sums(weights))
        variances[0] = 0
        design = self.design
        if self.family_variance:
            design = design - np.stack([(self.family_sums(row * weights) * variances)[self.families] for row in design])
        return variances, design, (design * weights) @ self.design.T + _RIDGE * np.eye(len(design))

    def whitener(self, samples: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Changes float32 (rows, these samples) in place, so that their products are net of covariates and families."""
        weights, families = self.null.weights[samples].astype(np.float32), self.families[samples]
        totals = np.bincount(families, weights)
        shares = (1 - (1 + self.family_variance * totals) ** -0.5) / totals.clip(1e-9) * (np.arange(len(totals)) > 0)
        given = weights, np.flatnonzero(families), families, shares.astype(np.float32)
        design = np.ascontiguousarray(self.design[:, samples], np.float32)
        design[0] = 1
        basis = np.linalg.qr(_whitened(design, *given, False).T)[0].T

        def whiten(rows: np.ndarray) -> np.ndarray:
            rows = _whitened(rows, *given, True)
            if len(basis) > 1 or self.family_variance:
                rows -= rows @ basis.T @ basis
            return rows

        return whiten

    def state(self, genetic: np.ndarray | float, coefficients: np.ndarray, effects: np.ndarray) -> State:
        predictor = (self.offset + genetic + coefficients @ self.design + effects[self.families]) * self.used
        residual, weights, deviance = self._likelihood(predictor)
        deviance += _RIDGE * coefficients @ coefficients + effects @ effects / (self.family_variance or 1)
        return State(coefficients, effects, predictor, residual, weights, deviance)

    def _likelihood(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Its slope and curvature in each sample's predictor, and the deviance."""
        if not self.binary:
            errors = self.values - predictor
            return errors * self.precisions, self.precisions, (np.square(errors) * self.precisions).sum()
        softplus = np.maximum(predictor, 0) + np.log1p(np.exp(-np.abs(predictor)))
        mean, deviance = np.exp(predictor - softplus), 2 * (softplus - self.values * predictor) @ self.used
        return (self.values - mean) * self.used, mean * (1 - mean) * self.used, deviance

    def divergences(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """For each sample of a binary trait: the null model's predictor less this one, and their KL divergence."""
        gap, mean = self.null.predictor - state.predictor, self.values - state.residual
        return gap, np.logaddexp(0, self.null.predictor) - np.logaddexp(0, state.predictor) - mean * gap

    def skews(self, state: State) -> np.ndarray:
        """Each sample's third cumulant over its second."""
        return (1 - 2 * (self.values - state.residual)) * self.binary

    def information(self, state: State) -> np.ndarray:
        """Of the coefficients."""
        return self.system(state.weights)[2]

    def newton_step(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Of the coefficients, and of the family effects."""
        variances, _, information = self.system(state.weights)
        family_scores = self.family_sums(state.residual) - state.family_effects / (self.family_variance or 1)
        gradient = self.design @ (state.residual - state.weights * (variances * family_scores)[self.families])
        gradient -= _RIDGE * state.coefficients
        step = np.linalg.solve(information, gradient)
        return step, variances * (family_scores - self.family_sums(state.weights * (step @ self.design)))

    def profile(self, genetic: np.ndarray, start: State | None = None) -> State:
        """By damped Newton, which for a quantitative trait is one step."""
        begin = (
            (start.coefficients, start.family_effects)
            if start
            else (np.zeros(len(self.design)), np.zeros(self.families.max() + 1))
        )
        state = self.state(genetic, *begin)
        for _ in range(60 if self.binary else 1):
            step, family_step = self.newton_step(state)
            for size in 0.5 ** np.arange(30):
                trial = self.state(genetic, state.coefficients + size * step, state.family_effects + size * family_step)
                if trial.deviance <= state.deviance + 1e-9:
                    break
            gain, state = state.deviance - trial.deviance, trial
            if gain < 1e-4:
                break
        return state

    def noise(self, state: State, fitted_terms: int = 0) -> float:
        """The SD of the residual, which puts sums over samples on the scale of a z-score."""
        if self.binary:
            return 1.0
        freedom = self.freedom
        # The floor keeps the penalty from vanishing on a Mendelian trait, where every column would enter.
        return float(
            np.sqrt(max(state.deviance / max(freedom - fitted_terms, freedom / 2), 0.02 * self.null.deviance / freedom))
        )


class Quadratic:
    """The log-likelihood of a genetic effect g, with covariates and families fitted anew: `score` g - g `times`(g) / 2.

    It is exact for a quantitative trait. For a binary one it has the true slope at `genetic`, and the true drop from
    there to the null model: the curvature at `genetic` itself vanishes where a rare variant's carriers are all cases.
    """

    def __init__(self, response: Response, genetic: np.ndarray | None = None) -> None:
        state = null = response.null
        self.response, self.weights = response, null.weights
        if genetic is not None:
            # With few cases, the effects that suit the last quadratic can be far too large for the likelihood itself.
            genetic = genetic - genetic[response.used].mean()
            state = response.profile(genetic, null)
            while (halved := response.profile(genetic / 2, null)).deviance < state.deviance - 1e-3:
                genetic, state = genetic / 2, halved
            gap, divergence = response.divergences(state)
            secants = 2 * divergence / np.maximum(gap**2, 1e-4)
            self.weights = np.where(np.abs(gap) > 0.01, secants, state.weights).clip(null.weights / 20) * response.used
            # A case has little weight where cases are rare, so a term that marks a few would seem certain. With this
            # correction for skewness, a term's z is the root of its deviance, to third order.
            self.weights = (self.weights + state.residual * response.skews(state) / 3).clip(self.weights / 2)
        # The information of x is sum(w x^2) - |directions x|^2 - sum(family_variances family_sums(w x)^2).
        self.family_variances, design, information = response.system(self.weights)
        self.directions = np.linalg.solve(np.linalg.cholesky(information), design * self.weights)
        self.score = state.residual + (0 if genetic is None else self.times(genetic))

    def times(self, values: np.ndarray) -> np.ndarray:
        return self.within_families(values) - self.directions @ values @ self.directions

    def within_families(self, values: np.ndarray) -> np.ndarray:
        """`times` without the covariates' part: 0 in every family whose values are 0."""
        weighted, response = values * self.weights, self.response
        if response.family_variance:
            weighted -= self.weights * (self.family_variances * response.family_sums(weighted))[response.families]
        return weighted


@kernel
def _whitened(
    rows: np.ndarray, weights: np.ndarray, related: np.ndarray, families: np.ndarray, shares: np.ndarray, centre: bool
) -> np.ndarray:
    roots, total = np.sqrt(weights), weights.sum()
    for row in range(len(rows)):
        values, mean, sums = rows[row], np.float32(0), np.zeros(len(shares), np.float32)
        for sample in range(len(values) * centre):
            mean += values[sample] * weights[sample] / total
        for sample in related:
            sums[families[sample]] += (values[sample] - mean) * weights[sample]
        for sample in related:
            values[sample] -= shares[families[sample]] * sums[families[sample]]
        for sample in range(len(values)):
            values[sample] = (values[sample] - mean) * roots[sample]
    return rows
