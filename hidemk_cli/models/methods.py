"""From a trait and one draw of knockoffs to scores, by any method."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.baselines.group_lasso import entry_times
from hidemk_cli.models.baselines.lasso import lasso_scores
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import NO_EFFECT, Effect
from hidemk_cli.models.fit import Scores
from hidemk_cli.models.leftover import matched_inflation, with_matched_copies
from hidemk_cli.models.network.hierarchy import fit_hierarchy
from hidemk_cli.models.network.published import fit_published
from hidemk_cli.models.network.trainer import Checkpoints
from hidemk_cli.models.posterior.chains import Posterior, fit_posterior
from hidemk_cli.models.response import Response

STORED_SIZE = 0.05  # in z


@contextmanager
def compute_threads(threads: int) -> Iterator[None]:
    """torch and numba get the threads. NumPy's own pool would only spin against theirs."""
    before = torch.get_num_threads(), numba.get_num_threads()
    torch.set_num_threads(threads)
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    try:
        with threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1}):
            yield
    finally:
        torch.set_num_threads(before[0])
        numba.set_num_threads(before[1])


def score_trait(
    columns: Columns,
    response: Response,
    settings: TrainSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
    tested: np.ndarray | None = None,
) -> Scores:
    parts = np.zeros((len(Effect), len(columns), columns.width), np.float32)
    partner, stored, ensemble = np.full(len(columns), -1), {}, None
    with compute_threads(columns.threads):
        marginal = marginal_tests(columns, response, tested)
        if inflation := matched_inflation(columns, response, marginal):
            response = with_matched_copies(columns, response, inflation, seed)
            marginal = marginal_tests(columns, response, tested)
        if settings.method == "marginal" or not np.isfinite(marginal.information).any():
            parts[Effect.ADDITIVE] = np.abs(marginal.z)
        elif settings.method == "group-lasso":
            parts[Effect.ADDITIVE] = entry_times(columns, response, marginal)
        elif settings.method == "lasso":
            parts[Effect.ADDITIVE], penalty = lasso_scores(columns, response, marginal, settings.penalty)
            stored = {"penalty": np.array(penalty)}
        elif settings.for_comparison:
            ensemble = fit_published(columns, response, marginal.usable, settings, seed, checkpoints)
        else:
            posterior = fit_posterior(columns, response, marginal, settings, seed)
            parts, partner, stored = posterior.terms.credit(posterior.sizes), *_described(posterior)
            ensemble = fit_hierarchy(posterior, settings, seed, checkpoints) if settings.hierarchy else None
    if ensemble:
        parts[Effect.OTHER] = ensemble.scores
        stored |= ensemble.stored | {"slots": columns.held[ensemble.stored["regions"]]}

    parts = columns.revealed(parts)
    scores = parts.sum(axis=0)
    effect = np.where(scores[:, 0] > 0, parts[:, :, 0].argmax(axis=0), NO_EFFECT).astype(np.int8)
    counts, score, information, z = (
        columns.revealed(part)[:, 0]
        for part in (marginal.counts, marginal.described_score, marginal.information, marginal.z)
    )
    sign, minor = (
        np.where(np.isfinite(information), np.where(columns.flipped, -1, 1), np.nan),
        counts / (2 * response.count),
    )
    frequency = np.where(columns.flipped, 1 - minor, minor)
    return Scores(
        scores,
        effect,
        partner,
        frequency,
        sign * score / information * response.unit,
        sign * z,
        marginal.usable,
        stored,
    )


def _described(posterior: Posterior) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each original's strongest partner, and the terms that count, with stored columns in place of slots."""
    held, sizes = posterior.terms.columns.held, posterior.sizes
    order = np.flatnonzero(sizes > STORED_SIZE)[np.argsort(sizes[sizes > STORED_SIZE], kind="stable")]
    partner, terms = np.full(len(held), -1), np.full((len(order), 8), -1)
    for record, term in zip(terms, (posterior.terms[index] for index in order)):
        factors = [(row, held[row, slot]) for row, slot in term.factors]
        record[: 2 + 2 * len(factors)] = term.effect, term.call, *np.ravel(factors)
        for (row, column), (other, _) in zip(factors, factors[1:] + factors[:1]):
            if column == 0 and other != row:
                partner[row] = other
    return partner, {"terms": terms, "sizes": sizes[order], "effect_counts": posterior.counts}
