"""The genotype generator's model: P(x) is proportional to exp(x eta + gamma [x = 1]), with eta linear in predictors.

Maximum likelihood matches the variant's mean, its variance and its covariance with each predictor. Rows are padded
to whole tiles. A target above 2 marks a sample that the fit leaves out: a missing call, or padding.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hidemk_cli.cohort.packing import pack, pad
from hidemk_cli.compiling import inline, kernel
from hidemk_cli.inputs.calls import DOSAGE_SCALE
from hidemk_cli.simd import (
    LANES,
    PARTIAL,
    add_dot,
    bits_above,
    count_bits,
    exceeds,
    exp_of_negative,
    load,
    maximum,
    splat,
    store,
    store_calls,
    uniform,
)

MIN_CORRELATION, MAX_NEIGHBOURS = 0.05, 32
RIDGE = 1.0  # on the summed log-likelihood, per allele of a predictor and per SD of a covariate
TOLERANCE = 0.25  # Newton decrement: far below the noise of a draw, which is 1 for each coefficient
CURVATURE_SAMPLES = 1536
START_TILES, START_ALLELES = 32, 60  # a fit starts on about this many tiles, if they hold this many minor alleles
STEADY = 0.02  # a decrement for each sample, below which the curvature hardly changes
FIXED_COUNT = 10  # a variant with at most this many minor alleles gives each copy exactly as many
MAX_DRIFT = 3.5  # standard errors of the frequency
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_ABSENT = -200.0  # log-weight of a genotype that the original never has


@dataclass(frozen=True)
class GenotypeModel:
    weights: np.ndarray  # per predictor, per covariate, the intercept, gamma
    counts: np.ndarray  # of the original's 0, 1 and 2

    @cached_property
    def has_fixed_count(self) -> bool:
        return self.counts[1] + 2 * min(self.counts[0], self.counts[2]) <= FIXED_COUNT


def neighbour_count(samples: int) -> int:
    return min(MAX_NEIGHBOURS, int(samples ** (1 / 3) + 1e-9))


def strongest(strength: np.ndarray, count: int) -> np.ndarray:
    """The indices of up to `count` entries above MIN_CORRELATION, strongest first."""
    candidates = np.flatnonzero(strength > MIN_CORRELATION)
    return candidates[np.argsort(-strength[candidates], kind="stable")[:count]]


def standardized_rows(covariates: np.ndarray) -> np.ndarray:
    """(samples, k) to padded float32 (k, samples), less the constant columns."""
    varied = covariates[:, np.ptp(covariates, axis=0) > 0]
    return pad(((varied - varied.mean(axis=0)) / varied.std(axis=0)).T.astype(np.float32))


def fit(target: np.ndarray, predictors: np.ndarray, covariates: np.ndarray) -> GenotypeModel:
    """target: int8 (samples,). predictors: int8 (k, samples), DOSAGE_SCALE per allele. covariates: float32."""
    counts = np.array([np.count_nonzero(target == call) for call in range(3)])
    weights, logs = np.zeros(len(predictors) + len(covariates) + 2, np.float32), np.log(np.maximum(counts, 1))
    weights[-2] = (logs[2] - logs[0]) / 2
    weights[-1] = logs[1] - logs[0] - weights[-2]
    if len(weights) == 2:
        return GenotypeModel(weights, counts)
    # Any start leads to the same optimum, so these samples need not be a fair share.
    step = min(len(target) // LANES // START_TILES, (counts[1] + 2 * counts[::2].min()) // START_ALLELES)
    if step > 2:
        few = (_every_tile(rows, step) for rows in (target, predictors, covariates))
        weights = _newton(weights, *few, counts, 1 / step)
    return GenotypeModel(_newton(weights, target, predictors, covariates, counts, 1.0), counts)


def _every_tile(rows: np.ndarray, step: int) -> np.ndarray:
    tiles = np.ascontiguousarray(rows.reshape(*rows.shape[:-1], rows.shape[-1] // LANES, LANES)[..., ::step, :])
    return tiles.reshape(*rows.shape[:-1], tiles.shape[-2] * LANES)


def draw(model: GenotypeModel, eta: np.ndarray, tickets: np.ndarray, keys: np.ndarray, samples: int) -> np.ndarray:
    """Packed calls for each row of `eta`. A sample's random number follows from its uint32 ticket, of which there is
    one row or one for each copy, and from the copy's uint64 key."""
    return _sample(eta, 0.0, model.counts, model.weights[-1], tickets, keys, samples)[0]


@kernel
def draw_without_drift(
    eta: np.ndarray, counts: np.ndarray, gamma: float, tickets: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Along a large group, small errors in earlier members' copies add up. Where they have moved the copies' frequency
    beyond chance, the intercept is shifted, by bisection, until it is back."""
    samples, alleles = counts.sum(), counts[1] + 2 * counts[2]
    error = (counts[1] + 4 * counts[2] - alleles**2 / samples) ** 0.5
    low, high, shift, allowed = -8.0, 8.0, 0.0, MAX_DRIFT
    for _ in range(13):
        packed, total = _sample(eta, shift, counts, gamma, tickets, keys, samples)
        excess = total / len(eta) - alleles
        if abs(excess) <= allowed * error:
            break
        if excess > 0:
            high = shift
        else:
            low = shift
        shift, allowed = (low + high) / 2, 0.5
    return packed


def draw_with_counts(model: GenotypeModel, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As `draw`, but each copy has the original's number of carriers, which are chosen by their odds."""
    major = 0 if model.counts[0] >= model.counts[2] else 2
    minor_calls = np.repeat([2 - major, 1], model.counts[[2 - major, 1]])
    copies = np.full(eta.shape, major, np.int8)
    for copy, log_odds in zip(copies, eta[:, : model.counts.sum()] * (1 - major)):
        odds = np.exp(np.maximum(log_odds - log_odds.max(), -60)).astype(np.float64)
        copy[rng.choice(len(odds), len(minor_calls), replace=False, p=odds / odds.sum())] = minor_calls
    copies[:, model.counts.sum() :] = 0
    return pack(copies)


@kernel
def _offsets(counts: np.ndarray, gamma: float) -> np.ndarray:
    offsets = np.where(counts > 0, 0.0, _ABSENT).astype(np.float32)
    offsets[1] += gamma
    return offsets


@inline
def _tile_predictor(weights, predictors, rows, covariates, start):  # type: ignore[no-untyped-def]
    width, first_covariate = predictors.shape[1], len(weights) - 2 - len(covariates)
    eta = splat(0.0)
    for index in range(len(rows)):
        eta += weights[index] * load(predictors, rows[index] * width + start)
    eta = eta * (1 / DOSAGE_SCALE) + weights[-2]
    for row in range(len(covariates)):
        eta += weights[first_covariate + row] * load(covariates, row * width + start)
    return eta


@inline
def _probabilities(eta, offsets):  # type: ignore[no-untyped-def]
    """P(0), P(1), P(2) and the log of the largest weight, to which the sum of weights is relative."""
    none, one, two = splat(offsets[0]), eta + offsets[1], eta + eta + offsets[2]
    top = maximum(maximum(none, one), two)
    none, one, two = exp_of_negative(none - top), exp_of_negative(one - top), exp_of_negative(two - top)
    share = 1.0 / (none + one + two)
    return none * share, one * share, two * share, top, share


@kernel
def _evaluate(
    weights: np.ndarray,
    target: np.ndarray,
    predictors: np.ndarray,
    covariates: np.ndarray,
    counts: np.ndarray,
    spread: np.ndarray,
    ridge: float,
) -> tuple[float, np.ndarray]:
    """The penalised loss and its gradient. `spread` gets each sample's Var(x), Cov(x, [x = 1]) and Var([x = 1])."""
    width, size, rows = len(target), len(weights), np.arange(len(predictors))
    offsets = _offsets(counts, weights[-1])
    sums = np.zeros((size, PARTIAL), np.float32)
    shares, excess = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    loss = 0.0
    for start in range(0, width, LANES):
        eta = _tile_predictor(weights, predictors, rows, covariates, start)
        none, one, two, top, share = _probabilities(eta, offsets)
        x = load(target, start)
        used = exceeds(2.5, x)
        heterozygous = exceeds(x, 0.5) * exceeds(1.5, x)
        store(shares, 0, share * used + (1.0 - used))
        store(excess, 0, (top - x * eta - heterozygous * offsets[1]) * used)
        store(spread, start, (one * (none + two) + 4.0 * none * two) * used)
        store(spread, width + start, one * (none - two))
        store(spread, 2 * width + start, one * (none + two))
        add_dot(sums, (size - 1) * PARTIAL, one - heterozygous, used)
        error = (one + two + two - x) * used
        add_dot(sums, (size - 2) * PARTIAL, error, 1.0)
        for row in range(len(predictors)):
            add_dot(sums, row * PARTIAL, error, load(predictors, row * width + start))
        for row in range(len(covariates)):
            add_dot(sums, (len(predictors) + row) * PARTIAL, error, load(covariates, row * width + start))
        product, total = np.float32(1), np.float32(0)  # each share is at least 1/3, so 64 of them do not underflow
        for lane in range(LANES):
            product *= shares[lane]
            total += excess[lane]
        loss += total - np.log(np.float64(product))
    gradient = np.zeros(size)
    for row in range(size):
        gradient[row] = sums[row].sum() / (DOSAGE_SCALE if row < len(predictors) else 1)
        if row < size - 2:
            gradient[row] += ridge * weights[row]
            loss += ridge * weights[row] ** 2 / 2
    return loss, gradient


@kernel
def _curvature(
    predictors: np.ndarray, covariates: np.ndarray, spread: np.ndarray, ridge: float, wanted: int
) -> np.ndarray:
    """The Hessian, from samples taken in proportion to their variance. The gradient is exact, so the optimum is too."""
    size = len(predictors) + len(covariates) + 2
    interval = max(spread[0].sum() / wanted, 1e-3)
    chosen = np.empty(wanted + 16, np.int64)
    # Each interval is cut at a point of its own, or samples that alternate between cohorts could all come from one.
    found, cuts, running = 0, 0, -interval / 2
    for sample in range(spread.shape[1]):
        certain = spread[0, sample] >= interval
        running += 0 if certain else spread[0, sample]
        if (certain or running >= 0) and spread[0, sample] > 0 and found < len(chosen):
            chosen[found] = sample
            found += 1
            if not certain:
                cuts += 1
                running -= interval * (1 + (cuts + 1) * _GOLDEN_RATIO % 1 - cuts * _GOLDEN_RATIO % 1)
    chosen = chosen[:found]
    width = (len(chosen) // LANES + 1) * LANES
    rows = np.zeros((size, width), np.float32)
    roots, leftover = rows[size - 2], 0.0
    for index, place in enumerate(chosen):
        variance = max(spread[0, place], 1e-20)
        weight = max(variance, interval)
        roots[index] = np.sqrt(weight)
        slope = spread[1, place] / variance
        rows[size - 1, index] = slope * roots[index]
        leftover += weight * max(spread[2, place] / variance - slope**2, 0)
    for row in range(len(predictors)):
        for index, place in enumerate(chosen):
            rows[row, index] = predictors[row, np.uint64(place)] * roots[index] * np.float32(1 / DOSAGE_SCALE)
    for row in range(len(covariates)):
        for index, place in enumerate(chosen):
            rows[len(predictors) + row, index] = covariates[row, np.uint64(place)] * roots[index]
    sums = np.zeros((size, size, PARTIAL), np.float32)
    for start in range(0, width, LANES):
        for row in range(size):
            values = load(rows, row * width + start)
            for other in range(row + 1):
                add_dot(sums, (row * size + other) * PARTIAL, values, load(rows, other * width + start))
    hessian = np.zeros((size, size))
    for row in range(size):
        for other in range(row + 1):
            total = np.float32(0)
            for lane in range(PARTIAL):
                total += sums[row, other, lane]
            hessian[row, other] = total
        # A rare predictor's carriers may all be passed over, and together they weigh about one interval.
        hessian[row, row] += 1e-6 * hessian[row, row] + interval / 2 + (ridge if row < size - 2 else 1e-2)
    hessian[size - 1, size - 1] += leftover
    return hessian


@kernel
def _solve(lower: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """By Cholesky, in place. LAPACK's threads would make the copies depend on the thread count."""
    solution = vector.copy()
    for row in range(len(lower)):
        for other in range(row + 1):
            value = lower[row, other]
            for inner in range(other):
                value -= lower[row, inner] * lower[other, inner]
            lower[row, other] = np.sqrt(max(value, 1e-3)) if other == row else value / lower[other, other]
        for inner in range(row):
            solution[row] -= lower[row, inner] * solution[inner]
        solution[row] /= lower[row, row]
    for row in range(len(lower) - 1, -1, -1):
        solution[row] /= lower[row, row]
        for inner in range(row):
            solution[inner] -= lower[row, inner] * solution[row]
    return solution


@kernel
def _newton(
    weights: np.ndarray,
    target: np.ndarray,
    predictors: np.ndarray,
    covariates: np.ndarray,
    counts: np.ndarray,
    share: float,
) -> np.ndarray:
    """From the given weights. On only a share of the samples, a rough fit will do."""
    ridge, tolerance = RIDGE * share, TOLERANCE if share == 1 else len(weights) / 8
    wanted = CURVATURE_SAMPLES if share == 1 else CURVATURE_SAMPLES // 4
    spread = np.empty((3, len(target)), np.float32)
    loss, gradient = _evaluate(weights, target, predictors, covariates, counts, spread, ridge)
    decrement = np.inf
    for _ in range(50):
        if decrement > STEADY * len(target):
            hessian = _curvature(predictors, covariates, spread, ridge, wanted)
        step, before = _solve(hessian.copy(), gradient), gradient
        decrement = (step * gradient).sum()
        if not decrement > tolerance:
            break
        for halving in range(20):
            trial = weights.copy()
            for row in range(len(trial)):
                trial[row] -= step[row] * 0.5**halving
            trial_loss, gradient = _evaluate(trial, target, predictors, covariates, counts, spread, ridge)
            if trial_loss < loss:
                break
        if not trial_loss < loss:
            break
        # Near the optimum the curvature is not measured again, but updated as BFGS does. It took `step` to `before`.
        change = before - gradient
        along = (change * step).sum()
        if along > 0.2 * decrement and not halving:
            for row in range(len(hessian)):
                for other in range(row + 1):
                    hessian[row, other] += change[row] * change[other] / along - before[row] * before[other] / decrement
        else:
            decrement = np.inf
        weights, loss = trial, trial_loss
    return weights


@kernel
def linear_predictors(
    weights: np.ndarray, shared: np.ndarray, rows: np.ndarray, own: np.ndarray, covariates: np.ndarray
) -> np.ndarray:
    """(copies, samples), from some rows of the int8 `shared` and then each copy's packed `own` (j, copies, ...)."""
    (members, copies), width = own.shape[:2], shared.shape[1]
    eta, calls = np.empty((copies, width), np.float32), np.empty(LANES, np.int8)
    for word, start in enumerate(range(0, width, LANES)):
        common = _tile_predictor(weights, shared, rows, covariates, start)
        for copy in range(copies):
            total = common
            for member in range(members):
                store_calls(calls, 0, own[member, copy, 0, word], own[member, copy, 1, word])
                total += weights[len(rows) + member] * load(calls, 0)
            store(eta, copy * width + start, total)
    return eta


@kernel
def _sample(
    eta: np.ndarray, shift: float, counts: np.ndarray, gamma: float, tickets: np.ndarray, keys: np.ndarray, samples: int
) -> tuple[np.ndarray, int]:
    """With the number of alleles drawn."""
    (copies, width), offsets, total = eta.shape, _offsets(counts, gamma), 0
    packed = np.empty((copies, 2, width // LANES), np.uint64)
    for copy in range(copies):
        own = copy % len(tickets) * width
        for word, start in enumerate(range(0, width, LANES)):
            none, _, two, _, _ = _probabilities(load(eta, copy * width + start) + shift, offsets)
            random, real = (
                uniform(tickets, own + start, keys[copy]),
                ~np.uint64(0) >> np.uint64(max(start + LANES - samples, 0)),
            )
            high = bits_above(random, 1.0 - two) & real
            low = bits_above(random, none) & real & ~high
            packed[copy, 0, word], packed[copy, 1, word] = low, high
            total += count_bits(low) + 2 * count_bits(high)
    return packed, total
