"""The terms that could explain an effect about as well as the one that holds it now.

The lasso leaves them out, as they add nothing once that term is in, but the posterior must weigh them against it.
"""

import numpy as np

from hidemk_cli.models.effects import Effect
from hidemk_cli.models.response import State
from hidemk_cli.models.terms import DOMINANCE_PRIORS, THIRD_FACTOR_PRIOR, Column, Term, Terms

REACH = 200  # variants on either side
MOST = 48
LOG_ODDS = 7.0  # behind the best
_SHARED_CARRIERS = 10  # that the factors of a product must have, or one sample could make its score
_CLIMBS = 3


def rivals(catalogue: Terms, term: Term, state: State, noise: float) -> list[Term]:
    """Best first. `state` is a fit without the effect."""
    if term.effect == Effect.INTERACTION:
        return _rival_products(catalogue, term.factors, state, noise)
    rows = _around(catalogue, term.factors[0][0])
    sums, weight = catalogue.columns.scan(np.stack([state.residual, state.weights]), rows), state.weights.sum()
    variances = np.maximum(sums[1, 1] - sums[0, 1].astype(np.float64) ** 2 / weight, 1e-6)
    additive = np.isfinite(catalogue.spread[rows]) * sums[0, 0] / np.sqrt(variances)
    logs = np.square(np.concatenate([catalogue.dominance_scores(sums, weight, rows), additive[None]]) / noise) / 2
    logs = np.where(logs > 2, logs + np.log([*DOMINANCE_PRIORS, 1])[:, None, None], -np.inf)
    found = []
    for call, row, slot in _leaders(logs):
        factors = ((rows.start + row, slot),)
        found.append(Term(Effect.DOMINANCE, factors, call) if call < 3 else Term(Effect.ADDITIVE, factors))
    return found


def _around(catalogue: Terms, row: int) -> slice:
    members = np.flatnonzero(catalogue.columns.groups == catalogue.columns.groups[row])
    return slice(max(0, min(members[0], row - REACH)), max(members[-1], row + REACH) + 1)


def _leaders(logs: np.ndarray) -> list[list[int]]:
    close = np.flatnonzero(logs > logs.max() - LOG_ODDS)
    return np.transpose(
        np.unravel_index(close[np.argsort(-logs.flat[close], kind="stable")[:MOST]], logs.shape)
    ).tolist()


def _rival_products(catalogue: Terms, factors: tuple[Column, ...], state: State, noise: float) -> list[Term]:
    """Climbs by changing one factor, or by giving a pair a third. A proxy can stand in for the product of two linked
    variants as no copy can, so a three-way effect that were left to pairs would make false discoveries."""
    found: dict[tuple[Column, ...], float] = {}
    for _ in range(_CLIMBS):
        moves = [(factors[:index] + factors[index + 1 :], row) for index, (row, _) in enumerate(factors)]
        if len(factors) == 2:
            moves += [(factors, row) for row, _ in factors[: 1 + (factors[1][0] - factors[0][0] > REACH / 2)]]
        for kept, row in moves:
            found |= _products_with(catalogue, kept, _around(catalogue, row), state, noise)
        if (best := max(found, key=found.__getitem__, default=factors)) == factors:
            break
        factors = best
    ranked = sorted(found, key=found.__getitem__, reverse=True)[:MOST]
    return [Term(Effect.INTERACTION, each) for each in ranked if found[each] > found[ranked[0]] - LOG_ODDS]


def _products_with(
    catalogue: Terms, kept: tuple[Column, ...], rows: slice, state: State, noise: float
) -> dict[tuple[Column, ...], float]:
    """The log odds of the best products of `kept` with one more column."""
    columns, product = catalogue.columns, catalogue.product(kept)
    vectors = np.stack([state.residual * product, state.weights * product, state.weights * product**2])
    (score, mean, linear), (_, _, square) = columns.scan(vectors, rows).astype(np.float64)
    centres, totals = catalogue.marginal.counts[rows] / catalogue.response.count, vectors.sum(axis=1)
    variances = (
        square - 2 * centres * linear + centres**2 * totals[2] - (mean - centres * totals[1]) ** 2 / state.weights.sum()
    )
    logs = np.square((score - centres * totals[0]) / noise) / np.maximum(variances, 1e-6) / 2
    allowed = np.isfinite(catalogue.spread[rows]) & (
        variances > _SHARED_CARRIERS * state.weights.sum() / catalogue.response.count
    )
    for row, slot in kept:
        # Within a group, only different variants of one slot belong together.
        allowed &= (columns.groups[rows] != columns.groups[row])[:, None] | (np.arange(columns.width) == slot)
        allowed &= (np.arange(len(allowed)) + rows.start != row)[:, None]
    logs = np.where(allowed, logs + (len(kept) - 1) * np.log(THIRD_FACTOR_PRIOR), -np.inf)
    return {tuple(sorted([*kept, (rows.start + row, slot)])): logs[row, slot] for row, slot in _leaders(logs)}
