"""A Gibbs sampler for the effects in one region. It sees z-scores and correlations, and never a genotype.

As in SuSiE, each effect sits on one term and is offered every other in turn. Their number has no limit: each sweep adds
a Poisson number of empty effects, any of which may take a term, and drops those that end empty. The rate of each kind
and size of effect has a gamma prior, which is integrated out, so the effects elsewhere set the prior here.
"""

from collections.abc import Callable
from itertools import starmap
from typing import NamedTuple

import numpy as np

from hidemk_cli.compiling import kernel
from hidemk_cli.simd import LANES, exp_of_negative, lane_sum, load, maximum, splat, store

VARIANCES = np.array([2.0, 8, 32, 128, 512, 4096])  # of an effect as a z-score; the least are the polygenic background
NEVER = -1e4


# Kernels give plain tuples: numba runs Python code to build a named one, and crashes if a signal arrives just then.
Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


class Statistics(NamedTuple):
    """Terms are each slot's variants, padded to whole tiles, and then any further terms, padded likewise."""

    z: np.ndarray  # (terms,) float32, given the present effects
    # (variants, variants). Two columns have the `shared` correlation, plus `own` if they are of one group and slot.
    shared: np.ndarray
    own: np.ndarray
    log_weights: np.ndarray  # (terms,) float32: each term's share of the rate of its kind
    kinds: np.ndarray  # (further terms,); the additive kind is 0
    spans: np.ndarray  # (variants, 2): where each variant's group starts and stops
    slots: int
    # A larger effect than a term's limit needs its exact correlations. Those of the further terms are in `rows`.
    limits: np.ndarray
    rows: np.ndarray


class Prior(NamedTuple):
    shapes: np.ndarray  # (kinds,): of the gamma priors
    counts: np.ndarray  # (kinds, variances): the genome's present effects, kept up to date
    empties: np.ndarray  # (variances,): the mean number of empty effects; any positive value gives the same posterior


class Effects(NamedTuple):
    terms: np.ndarray  # -1 for an empty one
    sizes: np.ndarray  # as z-scores
    variances: np.ndarray  # indices of VARIANCES


def sample_effects(
    region: Statistics,
    effects: Effects,
    prior: Prior,
    sweeps: int,
    exact_row: Callable[[int], np.ndarray],
    rng: np.random.Generator,
) -> tuple[list[Effects], np.ndarray]:
    """The effects after each sweep; and (3, terms) the expected number of effects, effect and absolute effect."""
    totals, row_of = np.zeros((3, len(region.z)), np.float32), np.full(len(region.z), -1)
    row_of[region.slots * len(region.shared) + np.arange(len(region.kinds))] = np.arange(len(region.kinds))
    rows, filled = np.concatenate([region.rows, np.empty((16, len(region.z)), np.float32)]), len(region.rows)
    log_weights, cursor, samples = region.log_weights.copy(), np.array([-1, 0]), list[Effects]()
    while len(samples) < sweeps:
        term, present, done = _sweeps(
            region, effects, prior, log_weights, rows, row_of, cursor, totals, rng, sweeps - len(samples)
        )
        effects, samples = Effects(*present), [*samples, *starmap(Effects, done)]
        if term >= 0:
            if filled == len(rows):
                rows = np.concatenate([rows, np.empty_like(rows)])
            rows[filled], row_of[term], filled = exact_row(term), filled, filled + 1
    return samples, totals / sweeps


@kernel
def _sweeps(
    region: Statistics,
    effects: Effects,
    prior: Prior,
    log_weights: np.ndarray,
    rows: np.ndarray,
    row_of: np.ndarray,
    cursor: np.ndarray,
    totals: np.ndarray,
    rng: np.random.Generator,
    count: int,
) -> tuple[int, Arrays, list[Arrays]]:
    """Stops early with a term whose exact row it needs, and can then be called again. `cursor` has the effect in hand,
    or -1 between sweeps, and whether it has been redrawn but not yet put back. Gives the finished sweeps too."""
    done = [effects[:]][:0]
    while len(done) < count:
        if cursor[0] < 0:
            effects, cursor[0] = _with_empties(effects.terms, effects.sizes, effects.variances, prior.empties, rng), 0
        term = _sweep(region, effects, prior, log_weights, rows, row_of, cursor, totals, rng)
        if term >= 0:
            return term, effects[:], done
        kept = effects.terms >= 0
        effects, cursor[0] = Effects(effects.terms[kept], effects.sizes[kept], effects.variances[kept]), -1
        done.append(effects[:])
    return -1, effects[:], done


@kernel
def _with_empties(
    terms: np.ndarray, sizes: np.ndarray, variances: np.ndarray, empties: np.ndarray, rng: np.random.Generator
) -> Effects:
    """In a random order, as the posterior holds only if the order says nothing of which are empty."""
    added = np.repeat(np.arange(len(empties)), np.array([rng.poisson(mean) for mean in empties]))
    order = np.argsort(rng.random(len(terms) + len(added)))
    return Effects(
        np.append(terms, np.full(len(added), -1))[order],
        np.append(sizes, np.zeros(len(added)))[order],
        np.append(variances, added)[order],
    )


@kernel
def _sweep(
    region: Statistics,
    effects: Effects,
    prior: Prior,
    log_weights: np.ndarray,
    rows: np.ndarray,
    row_of: np.ndarray,
    cursor: np.ndarray,
    totals: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """Gives a term whose exact row it needs, or -1 when it is done."""
    terms, sizes, variances = effects
    columns, odds = region.slots * len(region.shared), np.empty(len(region.z), np.float32)
    while cursor[0] < len(terms):
        effect, term = cursor[0], terms[cursor[0]]
        if term >= 0:
            if row_of[term] < 0 and abs(sizes[effect]) > region.limits[term]:
                return term
            kind, sign = 0 if term < columns else region.kinds[term - columns], 2 * cursor[1] - 1
            _shift(region, rows, row_of, term, -sign * sizes[effect])
            if cursor[1]:
                density = np.exp(-(sizes[effect] ** 2) / 2 * (1 / VARIANCES - 1 / VARIANCES[-1])) / np.sqrt(VARIANCES)
                chances = np.cumsum((prior.shapes[kind] + prior.counts[kind]) * density)
                variances[effect] = np.searchsorted(chances[:-1], rng.random() * chances[-1])
            else:
                terms[effect] = -1
            prior.counts[kind, variances[effect]] += sign
        if not cursor[1]:
            terms[effect], sizes[effect] = _draw(region, prior, variances[effect], log_weights, odds, totals, rng)
        cursor[0], cursor[1] = effect + cursor[1], 1 - cursor[1]
    return -1


@kernel
def _shift(region: Statistics, rows: np.ndarray, row_of: np.ndarray, term: int, amount: float) -> None:
    z, shared, variants = region.z, region.shared, len(region.shared)
    if row_of[term] >= 0:
        for start in range(0, len(z), LANES):
            store(z, start, load(z, start) + amount * load(rows, row_of[term] * len(z) + start))
        return
    variant = term % variants
    for start in range(0, variants, LANES):
        change = amount * load(shared, variant * variants + start)
        for place in range(start, region.slots * variants, variants):
            store(z, place, load(z, place) + change)
    for other in range(region.spans[variant, 0], region.spans[variant, 1]):
        z[term - variant + other] += amount * region.own[variant, other]
    for further in range(len(region.kinds)):
        z[region.slots * variants + further] += amount * rows[further, term]


@kernel
def _draw(
    region: Statistics,
    prior: Prior,
    variance: int,
    log_weights: np.ndarray,
    odds: np.ndarray,
    totals: np.ndarray,
    rng: np.random.Generator,
) -> tuple[int, float]:
    """An effect's term and size, given the other effects."""
    z, width, columns = region.z, len(odds), region.slots * len(region.shared)
    shrink, rates = VARIANCES[variance] / (1 + VARIANCES[variance]), np.log(prior.shapes + prior.counts[:, variance])
    for further, kind in enumerate(region.kinds):
        log_weights[columns + further] = region.log_weights[columns + further] + rates[kind] - rates[0]
    empty = np.log(prior.empties[variance]) + np.log1p(VARIANCES[variance]) / 2 - rates[0]
    highest = splat(empty)
    for start in range(0, width, LANES):
        logs = load(z, start) * load(z, start) * (shrink / 2) + load(log_weights, start)
        store(odds, start, logs)
        highest = maximum(highest, logs)
    peaks, tile_odds = np.empty(LANES, np.float32), np.empty(width // LANES)
    store(peaks, 0, highest)
    top = peaks.max()
    for start in range(0, width, LANES):
        weights = exp_of_negative(load(odds, start) - top)
        store(odds, start, weights)
        tile_odds[start // LANES] = lane_sum(weights)
    total = tile_odds.sum() + np.exp(empty - top)
    # Averaging the chances themselves, not the draws, leaves far less noise.
    for start in range(0, width, LANES):
        chances = load(odds, start) * (1 / total)
        means = chances * load(z, start) * shrink
        store(totals, start, load(totals, start) + chances)
        store(totals, width + start, load(totals, width + start) + means)
        store(totals, 2 * width + start, load(totals, 2 * width + start) + maximum(means, 0.0 - means))
    point = rng.random() * total
    for tile in range(len(tile_odds)):
        if point < tile_odds[tile]:
            running = np.cumsum(odds[tile * LANES : (tile + 1) * LANES])
            term = tile * LANES + np.searchsorted(running[:-1], running[-1] * point / tile_odds[tile])
            return term, shrink * z[term] + np.sqrt(shrink) * rng.standard_normal()
        point -= tile_odds[tile]
    return -1, 0.0
