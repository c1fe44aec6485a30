"""Every variant, described: its association, and the posterior's fine-mapping."""

from itertools import combinations

import numpy as np

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.description.association import MODE_MARGIN, association, modes
from hidemk_cli.models.description.levels import level_effects
from hidemk_cli.models.description.signals import credible_sets
from hidemk_cli.models.description.weights import score_weights
from hidemk_cli.models.effects import KINDS, Effect
from hidemk_cli.models.fit import Description
from hidemk_cli.models.posterior.chains import Posterior, fit_posterior
from hidemk_cli.models.response import Response

LIKELY, POSSIBLE = 0.5, 0.005


def describe(
    originals: Columns, response: Response, groups: np.ndarray, usable: np.ndarray, settings: TrainSettings, seed: int
) -> Description:
    """`groups` are those that are tested, with any crowds merged. `usable` marks the variants that any draw scored."""
    marginal, count = marginal_tests(originals, response, usable), len(originals)
    kind, pip, signal = modes(originals, response, marginal), np.zeros(count), np.zeros(count, np.int8)
    partner, pairs = np.full(count, -1), np.empty((0, 2), np.int64)
    weights = np.zeros(count)
    if np.isfinite(marginal.information).any():
        posterior = fit_posterior(originals, response, marginal, settings, seed)
        terms, sizes = posterior.terms, posterior.terms.credit(posterior.sizes)[..., 0]
        pip = posterior.presence * np.isfinite(marginal.spread[:, 0])

        def purity(rows: np.ndarray) -> float:
            return np.abs(originals.knockoffs.correlations(rows[:1], rows)).min()

        signal = credible_sets(terms.by_variant(*posterior.samples), pip, sizes.sum(axis=0), groups, purity)
        main = sizes.argmax(axis=0)
        paired = np.isin(
            np.arange(count), [row for term in terms.further if len(term.factors) > 1 for row, _ in term.factors]
        )
        kind = np.where((main == Effect.BURDEN) | (main == Effect.INTERACTION) & paired, main, kind).astype(np.int8)
        weights = score_weights(posterior)
        partner, pairs = _products(posterior, groups)
    minor = marginal.counts[:, 0] / (2 * response.count)
    beta, se, z = association(originals, response, marginal)
    levels = _levels(originals, response, groups, pip, signal)
    kind[np.flatnonzero(np.nan_to_num(levels[-1]) ** 2 > MODE_MARGIN)] = KINDS.index("gxe")
    frequency, analysed = np.where(originals.flipped, 1 - minor, minor), np.packbits(response.used)
    return Description(frequency, beta, z, kind, partner, se, pip, signal, pairs, weights, levels, analysed)


def _levels(
    originals: Columns, response: Response, groups: np.ndarray, pip: np.ndarray, signal: np.ndarray
) -> np.ndarray:
    """(7, variants), for the credible sets of the likely groups, and the leads of the possible ones; else NaN."""
    if response.environment is None:
        return np.empty((7, 0))
    levels, rows = np.full((7, len(pip)), np.nan), np.flatnonzero(signal)
    sets = np.unique([groups[rows], signal[rows]], axis=1, return_inverse=True)[1].ravel()
    np.maximum.at(best := np.zeros(len(rows)), sets, pip[rows])
    held = np.bincount(groups, pip)[groups[rows]]
    for row in rows[(pip[rows] >= 0.999 * best[sets]) & (held > POSSIBLE) | (held > LIKELY)]:
        levels[:, row] = level_effects(response, originals.knockoffs.alt_counts(np.array([row]))[0])
    return levels


def _products(posterior: Posterior, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among groups that are likely to interact: each variant's likeliest partner, and each pair's best rows."""
    terms, by_groups = posterior.terms, dict[tuple[int, ...], list[tuple[float, int, int]]]()
    for term, chance in zip(terms.further, posterior.inclusion[terms.column_count :]):
        rows = [row for row, _ in term.factors]
        for pair in combinations(rows, 2):
            by_groups.setdefault(tuple(sorted(groups[[*pair]])), []).append((chance, *pair))
    likely = [sorted(each) for each in by_groups.values() if sum(chance for chance, *_ in each) > LIKELY]
    partner = np.full(len(groups), -1)
    for _, one, other in sorted(product for each in likely for product in each):
        partner[[one, other]] = other, one
    return partner, np.array([each[-1][1:] for each in likely], np.int64).reshape(-1, 2)
