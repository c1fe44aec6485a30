"""From a trait and one draw of knockoffs to scores, by any method."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import numba
import numpy as np

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.baselines.group_lasso import entry_times
from hidemk_cli.models.baselines.lasso import lasso_scores
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import NO_EFFECT, Effect
from hidemk_cli.models.fit import Scores
from hidemk_cli.models.leftover import matched_inflation, with_matched_copies
from hidemk_cli.models.network.hierarchy import fit_hierarchy, hierarchy_regions
from hidemk_cli.models.network.published import fit_published
from hidemk_cli.models.network.trainer import Checkpoints
from hidemk_cli.models.posterior.chains import Posterior, fit_posterior
from hidemk_cli.models.response import Response

STORED_SIZE = 0.05  # in z
_NETWORK = Lock()


@contextmanager
def _network_turn(threads: int) -> Iterator[None]:
    """Not every pool that numba may have can take kernels from two threads at once."""
    with _NETWORK:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        yield


def score_trait(
    columns: Columns,
    response: Response,
    settings: TrainSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
    tested: np.ndarray | None = None,
) -> Scores:
    parts = np.zeros((len(Effect), len(columns), columns.width), np.float32)
    stored, ensemble = {}, None
    marginal = marginal_tests(columns, response, tested)
    if inflation := matched_inflation(columns, response, marginal):
        response = with_matched_copies(columns, response, inflation, seed)
        marginal, stored["inflation"] = marginal_tests(columns, response, tested), np.array(inflation)
    if settings.method == "marginal" or not np.isfinite(marginal.information).any():
        parts[Effect.ADDITIVE] = np.abs(marginal.z)
    elif settings.method == "group-lasso":
        parts[Effect.ADDITIVE] = entry_times(columns, response, marginal)
    elif settings.method == "lasso":
        parts[Effect.ADDITIVE], penalty = lasso_scores(columns, response, marginal, settings.penalty)
        stored["penalty"] = np.array(penalty)
    elif settings.for_comparison:
        with _network_turn(columns.threads):
            ensemble = fit_published(columns, response, marginal.usable, settings, seed, checkpoints)
    else:
        posterior = fit_posterior(columns, response, marginal, settings, seed)
        parts, stored = posterior.terms.credit(posterior.sizes), stored | _stored_terms(posterior)
        if settings.hierarchy and not response.timed and len(regions := hierarchy_regions(posterior, settings)):
            with _network_turn(columns.threads):
                ensemble = fit_hierarchy(posterior, regions, settings, seed, checkpoints)
    if ensemble:
        parts[Effect.OTHER] = ensemble.scores
        stored |= ensemble.stored | {"slots": columns.held[ensemble.stored["regions"]]}

    parts = columns.revealed(parts)
    scores = parts.sum(axis=0)
    effect = np.where(scores[:, 0] > 0, parts[:, :, 0].argmax(axis=0), NO_EFFECT).astype(np.int8)
    return Scores(scores, effect, marginal.usable, stored)


def _stored_terms(posterior: Posterior) -> dict[str, np.ndarray]:
    """The terms that count, with stored columns in place of slots."""
    held, sizes = posterior.terms.columns.held, posterior.sizes
    order = np.flatnonzero(sizes > STORED_SIZE)[np.argsort(sizes[sizes > STORED_SIZE], kind="stable")]
    terms = np.full((len(order), 8), -1)
    for record, term in zip(terms, (posterior.terms[index] for index in order)):
        factors = [(row, held[row, slot]) for row, slot in term.factors]
        record[: 2 + 2 * len(factors)] = term.effect, term.call, *np.ravel(factors)
    return {"terms": terms, "sizes": sizes[order], "effect_counts": posterior.counts}
