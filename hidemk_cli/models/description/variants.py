"""Every variant, described: its association, and the posterior's fine-mapping."""

from itertools import combinations

import numpy as np

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.description.association import association, modes
from hidemk_cli.models.description.signals import credible_sets
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.fit import Description
from hidemk_cli.models.posterior.chains import Posterior, fit_posterior
from hidemk_cli.models.response import Response

LIKELY = 0.5


def describe(
    originals: Columns, response: Response, groups: np.ndarray, usable: np.ndarray, settings: TrainSettings, seed: int
) -> Description:
    """`groups` are those that are tested, with any crowds merged. `usable` marks the variants that any draw scored."""
    marginal, count = marginal_tests(originals, response, usable), len(originals)
    kind, pip, signal = modes(originals, response, marginal), np.zeros(count), np.zeros(count, np.int8)
    partner, pairs = np.full(count, -1), np.empty((0, 2), np.int64)
    if np.isfinite(marginal.information).any():
        posterior = fit_posterior(originals, response, marginal, settings, seed)
        terms, sizes = posterior.terms, posterior.terms.credit(posterior.sizes)[..., 0]
        pip = posterior.presence * np.isfinite(marginal.spread[:, 0])

        def purity(rows: np.ndarray) -> float:
            return np.abs(originals.knockoffs.correlations(rows[:1], rows)).min()

        signal = credible_sets(terms.by_variant(*posterior.samples), pip, sizes.sum(axis=0), groups, purity)
        main = sizes.argmax(axis=0)
        kind = np.where(np.isin(main, [Effect.INTERACTION, Effect.BURDEN]), main, kind).astype(np.int8)
        partner, pairs = _products(posterior, groups)
    minor = marginal.counts[:, 0] / (2 * response.count)
    beta, se, z = association(originals, response, marginal)
    return Description(np.where(originals.flipped, 1 - minor, minor), beta, z, kind, partner, se, pip, signal, pairs)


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
