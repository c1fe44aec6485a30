"""The default model's network: an ensemble on the most promising regions, kept only if it predicts better."""

from dataclasses import dataclass, replace

import numpy as np

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.direct import DirectPath
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.network import Network
from hidemk_cli.models.terms import Term
from hidemk_cli.models.tiles import PADDING, deal, make_regions
from hidemk_cli.models.trainer import Checkpoints, Plan, Trainer
from hidemk_cli.runtime import log, random_stream

WEIGHT_DECAY = 0.1
START, START_PER_Z = 0.1, 0.1  # a slot's first weight, and what the direct path's score adds to it
LEAST_GAIN = 10.0  # in held-out deviance over the direct path, for the ensemble to be kept
PATIENCE = 3
MOST_BATCHES = 64  # in an epoch: a larger cohort gets larger batches


@dataclass(frozen=True)
class Ensemble:
    scores: np.ndarray  # (variants, slots)
    stored: dict[str, np.ndarray]  # weights, curves and each member's scores, for the fit folder


def by_variant(values: np.ndarray, regions: np.ndarray, variants: int) -> np.ndarray:
    """(regions, size, slots) as (variants, slots), with 0 for variants in no region."""
    spread = np.zeros((variants, values.shape[-1]), values.dtype)
    spread[regions[regions != PADDING]] = values[regions != PADDING]
    return spread


def screen_regions(columns: Columns, usable: np.ndarray, evidence: np.ndarray, size: int, most: int) -> np.ndarray:
    """Up to `most` regions, each centred on the strongest cluster of `evidence` (variants,) that is still uncovered."""
    regions = make_regions(columns, usable, size)
    if not most or len(regions) <= most:
        return regions
    regions, free = np.full((most, size), PADDING), np.flatnonzero(usable)
    taper = 1 - np.linspace(-0.7, 0.7, size) ** 4
    for region in regions:
        centre = int(np.convolve(evidence[free], taper)[size // 2 :][: len(free)].argmax())
        near = np.arange(max(0, centre - size), min(len(free), centre + size + 1))
        near = near[columns.chromosomes[free[near]] == columns.chromosomes[free[centre]]]
        near = np.sort(near[np.argsort(np.abs(free[near] - free[centre]), kind="stable")[:size]])
        region[: len(near)], free = free[near], np.delete(free, near)
    return regions[np.argsort(regions[:, 0])]


def fit_hierarchy(direct: DirectPath, settings: TrainSettings, seed: int, checkpoints: Checkpoints | None) -> Ensemble:
    """In its regions the network stands in for the direct path's terms, and it must predict better than they do."""
    columns, response, marginal = direct.columns, direct.response, direct.marginal
    settings = replace(settings, batch_size=max(settings.batch_size, response.count // MOST_BATCHES))
    scores = direct.scores().sum(axis=0)
    evidence = scores.sum(axis=1) + 1e-3 * np.square(direct.leftover).sum(axis=1)
    regions = screen_regions(columns, marginal.usable, evidence, settings.kernel_size, settings.screen)
    seen = set(regions.ravel().tolist())

    def replaced(term: Term) -> bool:
        first, last = term.factors[0][0], term.factors[-1][0]
        return term.effect != Effect.BURDEN and first in seen and last in seen and last - first < settings.kernel_size

    rng = random_stream(seed, "hierarchy")
    data = deal(columns, response, regions, direct.predictor(replaced), settings.folds, rng, direct.predictor())
    means = marginal.counts[regions] / response.count
    sds = np.sqrt(np.maximum(marginal.squares[regions] / response.count - means**2, 0))
    # A rare variant keeps a small SD: scaled to 1, its few carriers would swamp the region.
    scales = np.isfinite(marginal.spread[regions]) * (regions != PADDING)[..., None] / np.maximum(sds, 0.2)
    network = Network(data, settings, means * columns.scale, scales / columns.scale, settings.members)
    network.initialize(rng, START + START_PER_Z * np.minimum(scores[regions], 5))

    # The direct path has seen the held-out samples too, which flatters it by about 2 for each effect.
    optimism = 2 * direct.inclusion @ np.array([*map(replaced, direct.terms)], float)
    unit = 2 if response.binary else direct.lasso.noise**-2

    def gains(losses: np.ndarray) -> np.ndarray:
        """By epoch, over all folds."""
        return (losses[0] - losses[1:]).mean(axis=1) * settings.folds * unit + optimism

    def rule(losses: np.ndarray) -> tuple[np.ndarray, bool]:
        best = np.maximum.accumulate(gained := gains(losses))
        progress = best[-1] - best[max(0, len(best) - 1 - PATIENCE)]
        # At its recent pace it would not pass the direct path within twice the patience.
        stop = len(best) >= settings.min_epochs and (best[-1] + 2 * progress < LEAST_GAIN or progress <= 0)
        return np.full(settings.members, gained[-1] >= best[-1]), stop

    l1 = np.resize(np.repeat(settings.l1, settings.folds), settings.members)
    trainer = Trainer(network, Plan("hierarchy", l1, validate=True, proximal=True, weight_decay=WEIGHT_DECAY), seed)
    trainer.run(settings.epochs, rule, checkpoints)
    gain = gains(trainer.losses).max()
    members = np.zeros((settings.members, *scales.shape), np.float32)
    if kept := gain > LEAST_GAIN:
        per_z = np.sqrt(response.null.weights.sum()) / direct.lasso.noise
        members[:] = np.sqrt(network.input_gradients()[1]) * sds * scales * per_z
    outcome = "predicts better than the direct path, and is kept" if kept else "adds nothing to the direct path"
    log.info(
        "trait %s: after %d epochs on %d regions, the network %s",
        response.name,
        len(trainer.losses) - 1,
        len(regions),
        outcome,
    )
    if kept and not columns.knockoffs.settings["strict"]:
        log.warning(
            "trait %s: many nearby variants seem to act together, and there the FDR can exceed its target; "
            "confirm with copies drawn by --strict",
            response.name,
        )
    stored = {
        "regions": regions,
        "weights": network.weights.data.cpu().numpy()[: settings.members * kept],
        "member_scores": members,
        "curves": trainer.losses.T[:, None] * settings.folds / response.count,
        "areas": trainer.areas.T[:, None],
    }
    return Ensemble(by_variant(np.median(members, axis=0), regions, len(columns)), stored)
