"""The published recipes: a cross-validated search over the L1 weight and the epoch, refits, signed mean gradients."""

import numpy as np

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.network.hierarchy import Ensemble, by_variant
from hidemk_cli.models.network.layers import Network
from hidemk_cli.models.network.tiles import PADDING, Tiles, deal, make_regions
from hidemk_cli.models.network.trainer import Checkpoints, Plan, Trainer
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import log, random_stream

STABLE_MARGIN, STABLE_EPOCHS = 0.01, 5


def stable_choice(curves: np.ndarray, first: int) -> tuple[int, int]:
    """The (L1 index, epoch) of least loss among those where it stays within 1% of its minimum for five epochs on
    either side; with none, the least of all. curves: (weights, epochs + 1); epochs before `first` are not eligible."""
    near = curves <= curves[:, 1:].min(axis=1, keepdims=True) * (1 + STABLE_MARGIN)
    near = np.pad(near[:, 1:], ((0, 0), (STABLE_EPOCHS + 1, STABLE_EPOCHS)))
    stable = np.lib.stride_tricks.sliding_window_view(near, 2 * STABLE_EPOCHS + 1, axis=1).min(axis=2)[:, first:]
    eligible = np.where(stable, curves[:, first:], np.inf) if stable.any() else curves[:, first:]
    index, epoch = np.unravel_index(eligible.argmin(), eligible.shape)
    return int(index), int(epoch) + first


def best_pairs(curves: np.ndarray, first: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The L1 indices and epochs of the `count` least losses, with weights from 1 for the best to 0 for the worst."""
    eligible = curves[:, first:]
    indices, epochs = np.unravel_index(np.argsort(eligible, axis=None, kind="stable")[:count], eligible.shape)
    losses = eligible[indices, epochs]
    return (
        indices,
        epochs + first,
        (losses.max() - losses) / np.ptp(losses) if np.ptp(losses) > 0 else np.ones(len(losses)),
    )


def published_data(
    columns: Columns, response: Response, usable: np.ndarray, settings: TrainSettings, seed: int
) -> Tiles:
    """The offset restores the trait's tails, which the published recipes fit."""
    regions = make_regions(columns, usable, settings.kernel_size)
    return deal(
        columns, response, regions, response.with_tails().null.predictor, settings, random_stream(seed, "folds")
    )


def published_trainer(data: Tiles, scale: int, settings: TrainSettings, plan: Plan, seed: int) -> Trainer:
    """Fresh networks on allele counts as they are."""
    scales = np.broadcast_to((data.regions != PADDING)[..., None] / scale, data.genotypes.shape[1:4])
    network = Network(data, settings, np.zeros(scales.shape), scales, len(plan.l1))
    network.initialize(random_stream(seed, f"{plan.name} weights"))
    if settings.depth == 2:
        # Keras, in which the recipes were written, counts all regions in Glorot's fans of a locally connected layer.
        network.layers(network.weights.data)["second"].div_(len(data.regions) ** 0.5)
    return Trainer(network, plan, seed)


def fit_published(
    columns: Columns,
    response: Response,
    usable: np.ndarray,
    settings: TrainSettings,
    seed: int,
    checkpoints: Checkpoints | None,
) -> Ensemble:
    data = published_data(columns, response, usable, settings, seed)
    l1 = np.array(settings.l1)
    if settings.search == "random":
        low, high = np.log(np.maximum([l1.min(), l1.max()], 1e-9))
        l1 = np.sort(np.exp(random_stream(seed, "search").uniform(low, high, len(l1))))
    search = published_trainer(
        data, columns.scale, settings, Plan("search", np.repeat(l1, settings.folds), validate=True), seed
    )
    search.run(settings.epochs, lambda losses: (np.zeros(losses.shape[1], bool), False), checkpoints)
    curves, areas = (part.T.reshape(len(l1), settings.folds, -1) for part in (search.losses, search.areas))
    curves = curves * settings.folds / response.count
    del search

    first = min(settings.min_epochs, settings.epochs)
    if settings.recipe == "paper":
        indices, epochs = (np.full(settings.members, choice) for choice in stable_choice(curves.mean(axis=1), first))
    else:
        indices, epochs, shares = best_pairs(curves.mean(axis=1), first, settings.members)
    log.info("trait %s: the search chose an L1 weight of %.3g and %d epochs", response.name, l1[indices[0]], epochs[0])
    refits = published_trainer(data, columns.scale, settings, Plan("refits", l1[indices], validate=False), seed)
    refits.run(epochs.max(), lambda losses: (epochs == len(losses) - 1, False), checkpoints)
    signed = refits.network.input_gradients(of_mean=True)[0]
    combined = np.median(signed, axis=0) if settings.recipe == "paper" else np.average(signed, axis=0, weights=shares)
    stored = {
        "regions": data.regions,
        "weights": refits.network.weights.data.cpu().numpy(),
        "member_scores": np.abs(signed),
        "curves": curves,
        "areas": areas,
        "l1": l1,
        "chosen": np.stack([indices, epochs], axis=1),
    }
    return Ensemble(by_variant(np.abs(combined), data.regions, len(columns)), stored)
