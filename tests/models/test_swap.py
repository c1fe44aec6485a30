"""The two swap tests, on which the FDR rests."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.methods import score_trait
from hidemk_cli.models.posterior.crowding import find_crowds
from hidemk_cli.models.response import Response
from hidemk_cli.models.survival import Survival
from hidemk_cli.selection.knockoff_filter import group_scores, knockoff_statistics
from tests.support import train_settings

SHORT = {"epochs": 3, "min_epochs": 1, "members": 3, "folds": 2, "l1": [1e-4]}
METHODS = {
    "default": ("knockoffs", {}),
    "unscreened": ("knockoffs", {"screen": 0, "pair_variants": 40, "epochs": 3}),
    "burden": ("gene_knockoffs", {"epochs": 3}),
    "lasso": ("knockoffs", {"method": "lasso"}),
    "marginal": ("knockoffs", {"method": "marginal"}),
    "group-lasso": ("knockoffs", {"method": "group-lasso"}),
    "default on residual copies": ("residual_knockoffs", {"epochs": 3}),
    "paper": ("residual_knockoffs", {"config": "paper", **SHORT}),
    "stabilized": ("residual_knockoffs", {"config": "stabilized", **SHORT}),
    "depth 1": ("residual_knockoffs", {"config": "paper", "depth": 1, **SHORT}),
    "depth 0": ("residual_knockoffs", {"config": "paper", "depth": 0, **SHORT, "epochs": 1}),
}


@pytest.fixture(autouse=True)
def always_keep_the_network(monkeypatch):
    monkeypatch.setattr("hidemk_cli.models.network.hierarchy.LEAST_GAIN", -np.inf)


def swapped(knockoffs, partners):
    """The folder with each variant's original and its copy `partners[row]` exchanged; 0 leaves it."""
    other, stacks = copy.copy(knockoffs), []
    for block, rows in enumerate(knockoffs.blocks):
        stack = np.concatenate([knockoffs.originals(block)[:, None], knockoffs.drawn(0, block)], axis=1)
        places = np.arange(len(rows))
        stack[places, 0], stack[places, partners[rows]] = stack[places, partners[rows]], stack[places, 0]
        stacks.append(stack)
    originals = np.concatenate(stacks)[np.argsort(np.concatenate(knockoffs.blocks)), 0]
    other.originals_at, other.drawn = originals.__getitem__, lambda _, block: stacks[block][:, 1:]
    return other


def trait_with_every_effect(knockoffs, binary, rng, question=None):
    frequency = knockoffs.variants["ALT_FREQ"].to_numpy()
    common = np.flatnonzero(np.abs(frequency - 0.5) < 0.3)
    calls = knockoffs.read(np.arange(len(frequency)))[:, 0, :2000] / knockoffs.scale
    x = calls[common[np.linspace(0, len(common) - 1, 4).astype(int)]]
    burden = calls[(knockoffs.groups == np.bincount(knockoffs.groups).argmax()) & (frequency < 0.003)].sum(axis=0)
    one, two, three = (calls[row] - calls[row].mean() for row in common[[10, 25, 40]])
    values = (
        x[0]
        + 1.5 * (x[1] == 1)
        + 2 * (x[2] - x[2].mean()) * (x[3] - x[3].mean())
        + 3 * one * two * (0.8 + three)
        + 1.5 * burden
        + rng.normal(size=2000)
    )
    if question:
        shares = rng.integers(2, size=2000) if binary else rng.normal(size=2000)
        values += 3 * (shares - shares.mean()) * (calls[common[60]] - calls[common[60]].mean())
        given = shares[:, None], np.arange(2000) // 4, 0, shares
        if question == "event":
            return Survival("y", -values, (rng.random(2000) < 0.5) * 1.0, *given)
        return Response("y", (values > np.median(values)) * 1.0 if binary else values, binary, *given)
    values = (values > np.median(values)) * 1.0 if binary else values
    values[::7] = np.nan
    return Response("y", values, binary, rng.normal(size=(np.isfinite(values).sum(), 1)), np.arange(2000) // 4)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("method", [*METHODS, "environment", "event"])
def test_swapping_the_data_swaps_the_scores(request, method, binary):
    (name, options), question = METHODS.get(method, METHODS["default"]), None if method in METHODS else method
    knockoffs, rng = request.getfixturevalue(name), np.random.default_rng(3)
    response, settings = trait_with_every_effect(knockoffs, binary, rng, question), train_settings(**options)
    partners = rng.integers(knockoffs.copies + 1, size=knockoffs.groups.max() + 1)[knockoffs.groups]
    exchange = np.tile(np.arange(knockoffs.copies + 1), (len(partners), 1))
    exchange[np.arange(len(partners)), partners], exchange[:, 0] = 0, partners
    columns, other = Columns(knockoffs, seed=1), Columns(swapped(knockoffs, partners), seed=1)
    other.held = np.take_along_axis(exchange, columns.held, axis=1)
    before, after = (score_trait(each, response, settings, 1) for each in (columns, other))
    assert np.count_nonzero(before.scores[partners > 0]) >= 2
    np.testing.assert_array_equal(np.take_along_axis(after.scores, exchange, axis=1), before.scores)
    if question:
        terms = before.stored["terms"]
        assert ((terms[:, 0] == Effect.INTERACTION) & (terms[:, 4] < 0)).any()  # with the environment
    if method in ("default", "burden"):
        expected = {Effect.ADDITIVE, Effect.DOMINANCE, Effect.INTERACTION} | (
            {Effect.BURDEN} if method == "burden" else set()
        )
        assert expected <= set(before.stored["terms"][:, 0]) and before.stored["member_scores"].any()
        assert method == "burden" or binary or (before.stored["terms"][:, 6] >= 0).any()  # a product of three


@pytest.mark.parametrize("seed", range(5))
def test_crowds_are_the_same_under_any_swap_in_any_draw(seed):
    rng = np.random.default_rng(seed)
    groups = np.unique(np.arange(3000) // 3 + rng.integers(3, size=3000), return_inverse=True)[1]
    draws = [rng.exponential(0.1, (3000, 6)) for _ in range(3)]
    for scores in draws:
        scores[500:540:5, 0] += 9
        scores[rng.integers(3000, size=8), rng.integers(6, size=8)] += 8
    orders = [rng.permuted(np.tile(np.arange(6), (groups.max() + 1, 1)), axis=1)[groups] for _ in draws]
    swaps = [np.take_along_axis(*pair, axis=1) for pair in zip(draws, orders)]
    before, after = (find_crowds(each, groups, np.arange(3000) // 600) for each in (draws, swaps))
    assert len(set(before.leader[500:536])) <= 2 and before.leader[500:536].min() >= 0 and before.muted[:600].any()
    np.testing.assert_array_equal([before.leader, before.muted], [after.leader, after.muted])


@pytest.mark.parametrize("method", METHODS)
def test_on_null_traits_the_original_wins_no_more_than_its_share(request, method):
    name, options = METHODS[method]
    knockoffs, rng, wins, decided = request.getfixturevalue(name), np.random.default_rng(4), 0, 0
    settings = replace(train_settings(**options), members=3)
    for seed in range(2 if "depth" in method else 8):
        values = rng.normal(size=2000)
        response = Response("y", (values > 1) * 1.0 if seed % 2 else values, bool(seed % 2), np.empty((2000, 0)), None)
        scores = score_trait(Columns(knockoffs, seed=seed), response, settings, seed).scores
        statistics = knockoff_statistics(group_scores(scores.astype(float), knockoffs.groups))
        wins, decided = wins + statistics.wins.sum(), decided + (statistics.tau > 0).sum()
    assert decided > 60
    assert wins <= binom.ppf(0.9995, decided, 1 / (knockoffs.copies + 1))


def test_copies_that_equal_their_originals_give_it_no_edge(knockoffs):
    """Coordinate descent gives a tie to the first column, which must not be the original."""
    same = copy.copy(knockoffs)
    same.drawn = lambda _, block: np.repeat(knockoffs.originals(block)[:, None], 5, axis=1)
    response = trait_with_every_effect(knockoffs, False, np.random.default_rng(5))
    scores = score_trait(Columns(same, seed=1), response, train_settings(method="lasso"), 1).scores
    statistics = knockoff_statistics(group_scores(scores.astype(float), knockoffs.groups))
    assert statistics.wins.sum() <= binom.ppf(0.9995, (statistics.tau > 0).sum(), 1 / 6)
