"""The default model's network: an ensemble on the most promising regions, kept only if it predicts better."""

from dataclasses import dataclass, replace

import numpy as np

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.network.layers import Network
from hidemk_cli.models.network.tiles import PADDING, deal, make_regions
from hidemk_cli.models.network.trainer import Checkpoints, Plan, Trainer
from hidemk_cli.models.posterior.chains import Posterior
from hidemk_cli.models.posterior.crowding import standing_out
from hidemk_cli.runtime import log, random_stream

WEIGHT_DECAY = 0.1
START, START_PER_Z = 0.1, 0.1  # a slot's first weight, and what the posterior's score adds to it
LEAST_GAIN = 10.0  # in held-out deviance over the posterior, for the ensemble to be kept
PATIENCE = 3
CLUSTER = 3  # groups that stand out in a region, for the network to be tried there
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


def hierarchy_regions(posterior: Posterior, settings: TrainSettings) -> np.ndarray:
    """A region on each cluster of effects, the strongest first. With no cluster, the first draw tries the best."""
    columns, usable, size = posterior.terms.columns, posterior.terms.marginal.usable, settings.kernel_size
    if not settings.screen:
        return make_regions(columns, usable, size)
    scores = posterior.terms.credit(posterior.sizes).sum(axis=0)
    marks, free, regions = standing_out(scores, columns.groups), np.flatnonzero(usable), list[np.ndarray]()
    evidence, taper = marks + 1e-2 * scores.sum(axis=1), 1 - np.linspace(-0.7, 0.7, size) ** 4
    while len(free):
        centre = int(np.convolve(evidence[free], taper)[size // 2 :][: len(free)].argmax())
        near = np.arange(max(0, centre - size), min(len(free), centre + size + 1))
        near = near[columns.chromosomes[free[near]] == columns.chromosomes[free[centre]]]
        near = np.sort(near[np.argsort(np.abs(free[near] - free[centre]), kind="stable")[:size]])
        if (regions or columns.draw) and marks[free[near]].sum() < CLUSTER:
            break
        regions.append(np.pad(free[near], (0, size - len(near)), constant_values=PADDING))
        free = np.delete(free, near)
    return np.array(regions)


def fit_hierarchy(
    posterior: Posterior, regions: np.ndarray, settings: TrainSettings, seed: int, checkpoints: Checkpoints | None
) -> Ensemble:
    """An ensemble for every `screen` regions. What is stored describes the one that gained most."""
    columns, response = posterior.terms.columns, posterior.terms.response
    settings = replace(settings, batch_size=max(settings.batch_size, response.count // MOST_BATCHES))
    scores = posterior.terms.credit(posterior.sizes).sum(axis=0)
    total, best, kept = np.zeros_like(scores), None, 0
    for number, part in enumerate(np.array_split(regions, -(-len(regions) // (settings.screen or len(regions))))):
        ensemble, gain = _fit_ensemble(
            posterior, part[np.argsort(part[:, 0])], scores, settings, seed, number, checkpoints
        )
        total, kept = total + ensemble.scores, kept + len(part) * (gain > LEAST_GAIN)
        best = (gain, ensemble.stored) if best is None or gain > best[0] else best
    assert best is not None
    message = "trait %s: the network is kept in %d of the %d region(s) tried"
    log.log(columns.log_level, message, response.name, kept, len(regions))
    return Ensemble(total, best[1])


def _fit_ensemble(
    posterior: Posterior,
    regions: np.ndarray,
    scores: np.ndarray,
    settings: TrainSettings,
    seed: int,
    number: int,
    checkpoints: Checkpoints | None,
) -> tuple[Ensemble, float]:
    """In its regions the network stands in for the posterior's terms, and it must predict better than they do."""
    terms = posterior.terms
    columns, response, marginal, seen = terms.columns, terms.response, terms.marginal, regions[regions != PADDING]
    replaced = [*(seen[:, None] * columns.width + np.arange(columns.width)).ravel()]
    for index, term in enumerate(terms.further, terms.column_count):
        first, last = term.factors[0][0], term.factors[-1][0]
        if term.effect == Effect.BURDEN or term.with_environment:
            continue
        if first in seen and last in seen and last - first < settings.kernel_size:
            replaced.append(index)
    without = posterior.genetic - terms.combined(np.array(replaced), posterior.coefficients[replaced])
    offset, genetic = response.profile(without - without.mean()).predictor, posterior.genetic - posterior.genetic.mean()
    # A binary trait's approximate likelihood understates a Mendelian effect, and scaling that up is no gain.
    scaled = (response.profile(genetic * scale, response.null) for scale in (1, 2, 4)[: 1 + 2 * response.binary])
    rival = min(scaled, key=lambda state: state.deviance).predictor

    rng = random_stream(seed, "hierarchy", number)
    data = deal(columns, response, regions, offset, settings, rng, rival)
    means = marginal.counts[regions] / response.count
    sds = np.sqrt(np.maximum(marginal.squares[regions] / response.count - means**2, 0))
    # A rare variant keeps a small SD: scaled to 1, its few carriers would swamp the region.
    scales = np.isfinite(marginal.spread[regions]) * (regions != PADDING)[..., None] / np.maximum(sds, 0.2)
    network = Network(data, settings, means * columns.scale, scales / columns.scale, settings.members)
    network.initialize(rng, START + START_PER_Z * np.minimum(scores[regions], 5))

    # The posterior has seen the held-out samples too, which flatters it by about 2 for each effect.
    optimism = 2 * posterior.inclusion[replaced].sum()
    unit = 2 if response.binary else posterior.noise**-2

    def gains(losses: np.ndarray) -> np.ndarray:
        """By epoch, over all folds."""
        return (losses[0] - losses[1:]).mean(axis=1) * settings.folds * unit + optimism

    def rule(losses: np.ndarray) -> tuple[np.ndarray, bool]:
        best = np.maximum.accumulate(gained := gains(losses))
        progress = best[-1] - best[max(0, len(best) - 1 - PATIENCE)]
        # At its recent pace it would not pass the posterior within twice the patience.
        stop = len(best) >= settings.min_epochs and (best[-1] + 2 * progress < LEAST_GAIN or progress <= 0)
        return np.full(settings.members, gained[-1] >= best[-1]), stop

    l1 = np.resize(np.repeat(settings.l1, settings.folds), settings.members)
    trainer = Trainer(
        network, Plan(f"hierarchy{number + 1}", l1, validate=True, proximal=True, weight_decay=WEIGHT_DECAY), seed
    )
    trainer.run(settings.epochs, rule, checkpoints)
    gain = gains(trainer.losses).max()
    members = np.zeros((settings.members, *scales.shape), np.float32)
    if kept := gain > LEAST_GAIN:
        per_z = np.sqrt(response.null.weights.sum()) / posterior.noise
        members[:] = np.sqrt(network.input_gradients()[1]) * sds * scales * per_z
    stored = {
        "regions": regions,
        "weights": network.weights.data.cpu().numpy()[: settings.members * kept],
        "member_scores": members,
        "curves": trainer.losses.T[:, None] * settings.folds / response.count,
        "areas": trainer.areas.T[:, None],
    }
    return Ensemble(by_variant(np.median(members, axis=0), regions, len(columns)), stored), gain
