"""Which terms carry the effects: a Gibbs sampler for a sum of single effects, on the lasso's working set.

The lasso spreads an effect over every column that resembles it. Here each effect sits on one term at a time and is
offered every other, so a term is weighed by how much better it explains the trait than its copies and proxies do.
"""

from dataclasses import dataclass

import numpy as np

from hidemk_cli.cohort.packing import pad
from hidemk_cli.simd import LANES, exp_of_negative, kernel, lane_sum, load, maximum, splat, store

EFFECT_SCALE, EFFECT_FREEDOM = 5.0, 4.0  # an effect, as a z-score, has a t prior
CHAINS = 4
_WORK = 4e8  # term visits for each chain, within the bounds on sweeps
_SWEEPS = (40, 300)
_NEVER = -1e4


@dataclass(frozen=True)
class Posterior:
    """For each term."""

    inclusion: np.ndarray  # the expected number of effects on it
    mean: np.ndarray  # the expected effect, in z
    size: np.ndarray  # the expected absolute effect
    sample: np.ndarray  # one draw of the effects


def sample_effects(
    correlation: np.ndarray,
    z: np.ndarray,
    prior: np.ndarray,
    effects: int,
    rng: np.random.Generator,
    *,
    quick: bool = False,
) -> Posterior:
    """`z` holds marginal scores. `prior` is each term's chance of being where an effect is; `effects` is their most."""
    terms = len(z)
    log_prior = np.full(len(pad(z)), _NEVER, np.float32)
    log_prior[:terms][prior > 0] = np.log(prior[prior > 0])
    sweeps = _SWEEPS[0] if quick else int(np.clip(_WORK / (effects * terms), *_SWEEPS))
    gram, chains = pad(correlation.astype(np.float32)), 1 if quick else CHAINS
    draws = [_chain(gram, pad(z.astype(np.float32)), log_prior, effects, sweeps, child) for child in rng.spawn(chains)]
    inclusion, mean, size, _ = np.array(draws, np.float64)[:, :, :terms].mean(axis=0)
    return Posterior(inclusion, mean, size, draws[0][3, :terms].astype(np.float64))


@kernel
def _shift(pull: np.ndarray, gram: np.ndarray, term: int, amount: float) -> None:
    for start in range(0, len(pull), LANES):
        store(pull, start, load(pull, start) + amount * load(gram, term * len(pull) + start))


@kernel
def _chain(
    gram: np.ndarray, pull: np.ndarray, log_prior: np.ndarray, effects: int, sweeps: int, rng: np.random.Generator
) -> np.ndarray:
    width, burn_in = len(pull), sweeps // 5
    found = np.zeros((4, width), np.float32)
    places, values = np.full(effects, -1), np.zeros(effects)
    odds, tile_odds, peaks = np.empty(width, np.float32), np.empty(width // LANES), np.empty(LANES, np.float32)
    for sweep in range(sweeps):
        present = (places >= 0).sum()
        rate = min(rng.beta(1.0 + present, 1.0 + effects - present), 0.99)
        for effect in range(effects):
            if places[effect] >= 0:
                _shift(pull, gram, places[effect], values[effect])
            variance = (EFFECT_FREEDOM * EFFECT_SCALE**2 + values[effect] ** 2) / rng.chisquare(
                EFFECT_FREEDOM + (places[effect] >= 0)
            )
            shrink = variance / (1 + variance)
            nothing = np.log((1 - rate) / rate) + np.log1p(variance) / 2
            highest = splat(nothing)
            for start in range(0, width, LANES):
                scores = load(pull, start)
                logs = scores * scores * (shrink / 2) + load(log_prior, start)
                store(odds, start, logs)
                highest = maximum(highest, logs)
            store(peaks, 0, highest)
            top = peaks[0]
            for lane in range(LANES):
                top = max(top, peaks[lane])
            for start in range(0, width, LANES):
                weights = exp_of_negative(load(odds, start) - top)
                store(odds, start, weights)
                tile_odds[start // LANES] = lane_sum(weights)
            total = tile_odds.sum() + np.exp(nothing - top)
            # Averaging the chances themselves, not the draws, leaves far less noise.
            for start in range(0, width if sweep >= burn_in else 0, LANES):
                chances = load(odds, start) * (1 / (total * (sweeps - burn_in)))
                means = chances * load(pull, start) * shrink
                store(found, start, load(found, start) + chances)
                store(found, width + start, load(found, width + start) + means)
                store(found, 2 * width + start, load(found, 2 * width + start) + maximum(means, 0.0 - means))
            places[effect], values[effect] = _pick(odds, tile_odds, rng.random() * total), 0.0
            if places[effect] >= 0:
                values[effect] = shrink * pull[places[effect]] + np.sqrt(shrink) * rng.standard_normal()
                _shift(pull, gram, places[effect], -values[effect])
    for effect in range(effects):
        found[3, places[effect]] += values[effect]
    return found


@kernel
def _pick(odds: np.ndarray, tile_odds: np.ndarray, point: float) -> int:
    """The term at `point` along the running sum of the odds, or -1 past their end."""
    for tile in range(len(tile_odds)):
        if point < tile_odds[tile]:
            for term in range(tile * LANES, (tile + 1) * LANES):
                point -= odds[term]
                if point < 0:
                    return term
            return tile * LANES + int(odds[tile * LANES : (tile + 1) * LANES].argmax())
        point -= tile_odds[tile]
    return -1
