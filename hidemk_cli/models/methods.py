"""From traits and one draw of knockoffs to scores, by any method."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numba
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.columns import Columns, Scanning
from hidemk_cli.models.direct import DirectPath
from hidemk_cli.models.effects import NO_EFFECT, Effect
from hidemk_cli.models.fit import Scores
from hidemk_cli.models.group_lasso import entry_times
from hidemk_cli.models.hierarchy import fit_hierarchy
from hidemk_cli.models.marginal import Marginal, marginal_tests
from hidemk_cli.models.published import fit_published
from hidemk_cli.models.response import Response
from hidemk_cli.models.trainer import Checkpoints
from hidemk_cli.runtime import random_stream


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


def score_traits(
    columns: Columns,
    responses: Sequence[Response],
    settings: TrainSettings,
    seed: int,
    checkpoints: Sequence[Checkpoints] = (),
) -> Iterator[Scores]:
    """Each trait's scores in turn. They share their passes over the columns, and each gets what it would alone."""
    with compute_threads(columns.threads):
        fits = columns.run_together([_scanning_part(columns, response, settings, seed) for response in responses])
    for index, response in enumerate(responses):
        with compute_threads(columns.threads):
            scores = _finish(
                columns, response, *fits.pop(0), settings, seed, checkpoints[index] if checkpoints else None
            )
        yield scores


def _scanning_part(
    columns: Columns, response: Response, settings: TrainSettings, seed: int
) -> Scanning[tuple[Marginal, DirectPath | np.ndarray | None]]:
    marginal = yield from marginal_tests(columns, response)
    if settings.method == "marginal" or not np.isfinite(marginal.spread).any():
        return marginal, np.abs(marginal.z)
    if settings.method == "group-lasso":
        return marginal, (yield from entry_times(columns, response, marginal))
    if settings.for_comparison:
        return marginal, None
    direct = DirectPath(columns, response, marginal, settings)
    yield from (
        direct.fit_lasso() if settings.method == "lasso" else direct.fit_everything(random_stream(seed, "posterior"))
    )
    return marginal, direct


def _finish(
    columns: Columns,
    response: Response,
    marginal: Marginal,
    fitted: DirectPath | np.ndarray | None,
    settings: TrainSettings,
    seed: int,
    checkpoints: Checkpoints | None,
) -> Scores:
    parts = np.zeros((len(Effect), len(columns), columns.width), np.float32)
    partner, stored, ensemble = np.full(len(columns), -1), {}, None
    if isinstance(fitted, DirectPath):
        parts, partner, stored = fitted.scores(), *_described(fitted)
        if settings.method == "hidemk" and settings.hierarchy:
            ensemble = fit_hierarchy(fitted, settings, seed, checkpoints)
    elif fitted is None:
        ensemble = fit_published(columns, response, marginal.usable, settings, seed, checkpoints)
    else:
        parts[Effect.ADDITIVE] = fitted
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


def _described(direct: DirectPath) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each original's strongest partner, and the terms that count, with stored columns in place of slots."""
    held, sizes = direct.columns.held, direct.sizes
    order = np.flatnonzero(sizes)[np.argsort(sizes[sizes != 0], kind="stable")]
    partner, terms = np.full(len(held), -1), np.full((len(order), 8), -1)
    for record, term in zip(terms, (direct.terms[index] for index in order)):
        factors = [(row, held[row, slot]) for row, slot in term.factors]
        record[: 2 + 2 * len(factors)] = term.effect, term.call, *np.ravel(factors)
        for (row, column), (other, _) in zip(factors, factors[1:] + factors[:1]):
            if column == 0 and other != row:
                partner[row] = other
    return partner, {"terms": terms, "sizes": sizes[order], "penalty": np.array(direct.penalty)}
