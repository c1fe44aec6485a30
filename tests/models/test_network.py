from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hidemk_cli.models.columns import Columns
from hidemk_cli.models.network import layers as networks
from hidemk_cli.models.network.hierarchy import hierarchy_regions
from hidemk_cli.models.network.layers import ACTIVATE, Network
from hidemk_cli.models.network.published import best_pairs, stable_choice
from hidemk_cli.models.network.tiles import PADDING, deal, make_regions
from hidemk_cli.models.network.trainer import Plan, Trainer
from hidemk_cli.models.response import Response
from tests.support import train_settings


def build(knockoffs, members=3, binary=False, device="cpu", **options):
    rng, settings = np.random.default_rng(0), train_settings(kernel_size=7, **options)
    columns = Columns(knockoffs, seed=1, device=device)
    values = rng.normal(size=2000) + knockoffs.read(np.array([5]))[0, 0, :2000]
    values = (values > 1) * 1.0 if binary else values
    values[::3] = np.nan
    response = Response("y", values, binary, rng.normal(size=(1333, 2)), None)
    regions = make_regions(columns, np.arange(len(columns)) < 30, 7)
    data = deal(columns, response, regions, response.null.predictor, settings, rng)
    shape = (*regions.shape, columns.width)
    network = Network(data, settings, rng.random(shape), rng.random(shape) + 0.5, members)
    network.initialize(rng)
    network.weights.data += torch.from_numpy(rng.normal(0, 0.1, network.weights.shape)).to(device)
    return network


@pytest.mark.parametrize("activation", ACTIVATE)
@pytest.mark.parametrize(("channels", "units", "rate"), [(8, 50, 0), (3, 70, 0.3)])
def test_the_kernel_equals_plain_torch(knockoffs, activation, channels, units, rate):
    network = build(knockoffs, activation=activation, channels=channels, dense_units=units)
    rng, tiles = np.random.default_rng(1), np.array([7, 0, 3])
    keep = torch.tensor((rng.random(9000) > rate) / (1 - rate), dtype=torch.float32)
    dropout, upstream = (
        (keep, rng.integers(5000, size=(3, 3))) if rate else None,
        torch.randn(3, 192, generator=torch.Generator().manual_seed(0)),
    )
    results = []
    for network.fused in (True, False):
        seen = []
        out = network(tiles, dropout=dropout, observer=lambda *sums, seen=seen: seen.extend(sums))
        results.append([out, torch.autograd.grad(out, network.weights, upstream)[0], *seen])
    assert len(results[0]) == len(results[1]) == 4
    for fused, plain in zip(*results):
        torch.testing.assert_close(fused, plain, rtol=1e-3, atol=1e-4 * float(plain.detach().abs().max()))


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_input_gradients_equal_autograd_on_the_inputs(knockoffs, depth, monkeypatch):
    network = build(knockoffs, members=1, depth=depth)
    mean, square = network.input_gradients()
    tiles, present = np.arange(len(network.data)), network.data.present.flatten() > 0
    inputs = networks._batch(network.data.genotypes, tiles, "cpu").requires_grad_()
    monkeypatch.setattr(networks, "_batch", lambda *_: inputs)
    network.fused = False
    gradient = (torch.autograd.grad(network(tiles).sum(), inputs)[0] / network.scales[..., None])[..., present].numpy()
    np.testing.assert_allclose(mean[0], gradient.mean(axis=-1), rtol=1e-2, atol=1e-5)
    np.testing.assert_allclose(square[0], (gradient**2).mean(axis=-1), rtol=1e-2, atol=1e-7)


def test_a_step_equals_torchs_adam(knockoffs):
    network, oracle = (build(knockoffs, members=1, batch_size=10**6, learning_rate=0.001) for _ in range(2))
    trainer, optimizer = (
        Trainer(network, Plan("test", np.array([1e-3]), validate=False), 1),
        torch.optim.Adam([oracle.weights], 0.001, eps=1e-7),
    )
    data = oracle.data
    for epoch in range(3):
        trainer.epoch(epoch)
        errors = (oracle(np.arange(len(data)))[0] - data.trait.flatten())[data.present.flatten() > 0]
        optimizer.zero_grad()
        (errors.square().mean() + 1e-3 * oracle.layers(oracle.weights)["first"][..., :-1].abs().sum()).backward()
        optimizer.step()
    assert (network.weights - oracle.weights).abs().quantile(0.99) < 2e-5


def test_a_member_never_learns_from_its_own_fold(knockoffs):
    trained = []
    for shift in (0, 5):
        network = build(knockoffs, members=5)
        network.data.trait[2::5] += shift
        Trainer(network, Plan("test", np.zeros(5), validate=True), 1).epoch(0)
        trained.append(network.weights.data)
    assert (trained[0] == trained[1]).all(dim=1).tolist() == [False, False, True, False, False]


def test_the_validation_area_equals_scikit_learns(knockoffs):
    from sklearn.metrics import roc_auc_score

    network = build(knockoffs, members=1, binary=True)
    data, tiles = network.data, np.arange(0, len(network.data), 5)
    present = data.present[tiles].flatten() > 0
    expected = roc_auc_score(data.trait[tiles].flatten()[present], network(tiles)[0, present].detach())
    assert Trainer(network, Plan("test", np.zeros(1), validate=True), 1).validate()[1][0] == pytest.approx(expected)


def test_training_from_a_checkpoint_equals_training_straight_through(knockoffs, monkeypatch):
    class Memory(dict):
        load = dict.get

        def save(self, name, arrays):
            self[name] = {key: value.copy() for key, value in arrays.items()}

    monkeypatch.setattr("hidemk_cli.models.network.trainer.CHECKPOINT_SECONDS", -1)

    def train(epochs, checkpoints):
        trainer = Trainer(build(knockoffs, dropout=0.1), Plan("test", np.ones(3), validate=True, proximal=True), 1)
        trainer.run(epochs, lambda losses: (losses[-1] <= losses[1:].min(axis=0), False), checkpoints)
        return trainer.network.weights.data

    train(2, memory := Memory())
    assert len(memory["test"]["losses"]) == 3
    assert torch.equal(train(4, memory), train(4, None))


def test_regions_stay_on_one_chromosome_and_follow_the_evidence(knockoffs):
    columns, usable = Columns(knockoffs, seed=1), np.ones(300, bool)
    every, leaders = make_regions(columns, usable, 30), np.unique(columns.groups, return_index=True)[1]
    assert sorted(every[every != PADDING]) == list(range(300)) and every.shape == (12, 30)
    for starts in ([], [5], [5, 105, 205, 250]):
        scores = np.zeros((300, 6))
        for start in starts:
            scores[leaders[leaders >= start][:3], 2] = 5
        terms = SimpleNamespace(columns=columns, marginal=SimpleNamespace(usable=usable), credit=lambda x: x[None])
        screened = hierarchy_regions(SimpleNamespace(terms=terms, sizes=scores), train_settings(kernel_size=30))
        assert len(screened) == max(1, len(starts)) and np.isin(np.flatnonzero(scores[:, 2]), screened).all()
    assert all(len(set(columns.chromosomes[rows[rows != PADDING]])) == 1 for rows in (*every, *screened))


def test_the_stable_epoch_beats_a_lone_dip():
    curves = np.full((2, 41), 2.0)
    curves[0, 30] = 0.9
    curves[1, 20:36], curves[1, 21], curves[1, 27] = 1.005, 1.0, 1.002
    assert stable_choice(curves, 10) == (1, 27)
    curves[1, 26] = 2
    assert stable_choice(curves, 10) == (0, 30)


def test_the_best_pairs_are_weighted_by_their_loss():
    indices, epochs, weights = best_pairs(np.array([[0, 5, 1.0, 9], [0, 2, 8, 3]]), 1, 3)
    assert (indices.tolist(), epochs.tolist(), weights.tolist()) == ([0, 1, 1], [2, 1, 3], [1, 0.5, 0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_cuda_trains_as_the_cpu_does(knockoffs, depth):
    losses = []
    for device in ("cpu", "cuda"):
        trainer = Trainer(
            build(knockoffs, binary=True, depth=depth, dropout=0.1, learning_rate=0.001, screen=0, device=device),
            Plan("test", np.zeros(3), validate=True),
            1,
        )
        trainer.run(2, lambda losses: (np.ones(3, bool), False), None)
        losses.append(trainer.losses)
    np.testing.assert_allclose(*losses, rtol=1e-2)
