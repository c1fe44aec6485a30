"""The default model's network: an ensemble on what the direct path leaves, kept only where it predicts better."""

from dataclasses import dataclass

import numpy as np
import torch

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.direct import DirectPath
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.terms import Term
from hidemk_cli.models.network import Network
from hidemk_cli.models.tiles import PADDING, deal, make_regions
from hidemk_cli.models.trainer import Checkpoints, Plan, Trainer
from hidemk_cli.runtime import log, random_stream

WEIGHT_DECAY = 0.1
LEAST_GAIN = 4.0  # in held-out deviance, for a member to keep anything
PATIENCE = 4
START = 0.2
LATER=0.5
BOOST = 0.1
OUTPUT = 0.1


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
        centre = np.convolve(evidence[free], taper)[size // 2 :][: len(free)].argmax()
        near = np.arange(max(0, centre - size), min(len(free), centre + size + 1))
        near = near[columns.chromosomes[free[near]] == columns.chromosomes[free[centre]]]
        near = np.sort(near[np.argsort(np.abs(free[near] - free[centre]), kind="stable")[:size]])
        region[: len(near)], free = free[near], np.delete(free, near)
    return regions[np.argsort(regions[:, 0])]


def fit_hierarchy(direct: DirectPath, settings: TrainSettings, seed: int, checkpoints: Checkpoints | None) -> Ensemble:
    columns, response, marginal = direct.columns, direct.response, direct.marginal
    scores = direct.scores().sum(axis=0)
    evidence = scores.sum(axis=1) + 1e-3 * np.square(direct.leftover).sum(axis=1)
    regions = screen_regions(columns, marginal.usable, evidence, settings.kernel_size, settings.screen)
    rng = random_stream(seed, "hierarchy")
    seen = set(regions.ravel().tolist())

    def for_network(term: Term) -> bool:
        first, last = term.factors[0][0], term.factors[-1][0]
        return term.effect != Effect.BURDEN and first in seen and last in seen and last - first < settings.kernel_size

    data = deal(columns, response, regions, direct.firm_predictor(for_network), settings.folds, rng, direct.firm_predictor())

    means = marginal.counts / response.count
    sds = np.sqrt(np.maximum(marginal.squares / response.count - means**2, 0))
    # A rare variant keeps a small SD: scaled to 1, its few carriers would swamp the region.
    scales = np.isfinite(marginal.spread) / np.maximum(sds, 0.2)
    network = Network(
        data,
        settings,
        means[regions] * columns.scale,
        scales[regions] * (regions != PADDING)[..., None] / columns.scale,
        settings.members,
    )
    network.initialize(rng)
    layers = network.layers(network.weights.data)
    layers["output"] *= OUTPUT
    if settings.depth:
        layers["first"][..., :-1] = torch.from_numpy(START + BOOST * np.minimum(scores[regions], 5))
    unit = 2.0 if response.binary else direct.lasso.noise**-2

    def gains(losses: np.ndarray) -> np.ndarray:
        return (losses[0] - losses) * unit

    def rule(losses: np.ndarray) -> tuple[np.ndarray, bool]:
        best = np.maximum.accumulate(np.maximum(gains(losses), LEAST_GAIN))
        recent = (best[-1] - best[max(0, len(best) - 1 - PATIENCE)]).mean()
        return best[-1] > best[-2], len(losses) > settings.min_epochs and recent < 1 + 0.03 * best[-1].mean()

    l1 = np.resize(np.repeat(settings.l1, settings.folds), settings.members)
    trainer = Trainer(network, Plan("hierarchy", l1, validate=True, proximal=True, weight_decay=WEIGHT_DECAY, later_l1=LATER), seed)
    trainer.run(settings.epochs, rule, checkpoints)
    kept = gains(trainer.losses).max(axis=0) > LEAST_GAIN
    members = np.zeros((settings.members, *network.scales.shape), np.float32)
    if kept.any():
        information = np.sqrt(response.null.weights.sum()) / direct.lasso.noise
        members[kept] = np.sqrt(network.input_gradients()[1][kept]) * (sds * scales)[regions] * information
    log.info(
        "trait %s: the network saw %d regions for %d epochs; %d of %d members predict better than the direct path",
        *(response.name, len(regions), len(trainer.losses) - 1, kept.sum(), settings.members),
    )
    stored = {
        "regions": regions,
        "weights": network.weights.data.cpu().numpy()[kept],
        "member_scores": members,
        "curves": (trainer.losses * settings.folds / response.count)[:, :, None].transpose(1, 2, 0),
        "areas": trainer.areas.T[:, None],
    }
    return Ensemble(by_variant(np.median(members, axis=0), regions, len(columns)), stored)
