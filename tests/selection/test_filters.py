"""Each filter against a slow version in exact arithmetic, on scores with many ties."""

import itertools
import math
import statistics
from fractions import Fraction
from functools import lru_cache

import numpy as np
import pytest

from hidemk_cli.errors import LimitError
from hidemk_cli.limits import MAX_COPIES
from hidemk_cli.selection.evalues import e_curve, e_values
from hidemk_cli.selection.guarantee import guarantee_constant
from hidemk_cli.selection.knockoff_filter import FdpCurve, group_scores, knockoff_statistics, meets
from hidemk_cli.selection.multilayer import holding, multilayer_filter


def tied_scores(rng, groups, copies, draws=1):
    scores = rng.integers(0, 4, (draws, groups, copies + 1))
    scores[..., 0] += rng.integers(0, 5, groups) * (rng.random(groups) < 0.75)
    return scores.astype(float)


def q_values(layer):
    return FdpCurve.pooled(layer).q_values()


def slow_statistics(scores):
    kappas = [0 if row[0] > max(row[1:]) else row.index(max(row[1:]), 1) for row in scores.tolist()]
    return kappas, [max(row) - statistics.median(sorted(row)[:-1]) for row in scores.tolist()]


@lru_cache
def slow_w(layer, column=0):
    pairs = zip(layer.kappa.T.tolist(), layer.tau.T.tolist())
    margins = [[Fraction(tau) for kappa, tau in zip(*pair) if kappa == column] for pair in pairs]
    if layer.draws <= 6:
        return [sum(own) / layer.draws for own in margins]
    order = math.log(layer.draws) / math.log(6)
    return [Fraction(f"{(sum(tau**order for tau in own) / layer.draws) ** (1 / order):.9f}") for own in margins]


@lru_cache
def slow_weights(layer):
    weights = []
    for kappas, taus in zip(layer.kappa.T.tolist(), layer.tau.T.tolist()):
        winners = [kappa for kappa, tau in zip(kappas, taus) if tau]
        lead = winners.count(0) - Fraction(len(winners) - winners.count(0) - 1, layer.copies)
        weights.append(1 - lead / layer.draws)
    return weights


@lru_cache
def slow_p_values(layer):
    """The original's chance of beating all its copies is Beta(1 / M, 1), and its wins are binomial given that."""
    shape, draws = Fraction(1, layer.copies), layer.draws
    chances = [
        shape * math.perm(draws, draws - wins) / math.prod(each + shape for each in range(wins, draws + 1))
        for wins in range(draws + 1)
    ]
    return [sum(chances[wins:]) for wins in layer.wins.sum(axis=0)]


def slow_estimate(layer, cut, discoveries):
    weights, never_winning = slow_weights(layer), 1 + Fraction(layer.draws - 1, layer.draws * layer.copies)
    pairs = zip(layer.kappa.T.tolist(), layer.tau.T.tolist())
    losses = [sum(kappa > 0 and tau >= cut for kappa, tau in zip(*pair)) for pair in pairs]
    means = [sum(w >= cut for w in own) for own in zip(*(slow_w(layer, copy + 1) for copy in range(layer.copies)))]
    spared = max((never_winning - weight) * count for weight, count in zip(weights, losses))
    nulls = max(math.sumprod(weights, losses) + spared, layer.draws * math.sumprod(weights, means))
    alone = [p for p, w in zip(slow_p_values(layer), slow_w(layer)) if w >= cut]
    return max([Fraction(1 + nulls, layer.draws * layer.copies), *alone]) / max(1, discoveries)


def slow_winners(layer, cut):
    return {group for group, w in enumerate(slow_w(layer)) if w >= cut}


def cuts(layer):
    return sorted({*map(Fraction, layer.tau.ravel().tolist()), *slow_w(layer)} - {0})


def exhaustive_search(layers, groups, targets):
    """The largest selection among all the threshold combinations that meet every target."""
    feasible = [set()]
    offers = [[(slow_estimate(layer, cut, 1), slow_winners(layer, cut)) for cut in cuts(layer)] for layer in layers]
    for nulls, winners in (zip(*offer) for offer in itertools.product(*offers)):
        chosen = {row for row, own in enumerate(zip(*groups)) if all(map(set.__contains__, winners, own))}
        counts = [len({group[row] for row in chosen}) for group in groups]
        if all(each / max(1, count) <= target for each, count, target in zip(nulls, counts, targets)):
            feasible.append(chosen)
    largest = max(feasible, key=len)
    assert all(chosen <= largest for chosen in feasible)
    return largest


@pytest.mark.parametrize("copies", [1, 2, 5])
def test_one_draw_is_the_knockoff_filter(copies):
    rng = np.random.default_rng(copies)
    for _ in range(40):
        scores = tied_scores(rng, rng.integers(1, 40), copies)
        layer, (kappas, taus) = knockoff_statistics(scores), slow_statistics(scores[0])
        assert (layer.kappa[0].tolist(), layer.tau[0].tolist()) == (kappas, taus)
        estimates = {}
        for cut in set(taus) - {0}:
            reaching = [kappa for kappa, tau in zip(kappas, taus) if tau >= cut]
            estimates[cut] = (1 + len(reaching) - reaching.count(0)) / (copies * max(1, reaching.count(0)))
        expected = [
            min([1, *(value for cut, value in estimates.items() if kappa == 0 and cut <= tau)])
            for kappa, tau in zip(kappas, taus)
        ]
        assert q_values(layer).tolist() == expected


@pytest.mark.parametrize("draws", [2, 3, 6, 7, 20])
def test_pooled_q_values_equal_the_slow_ones(draws):
    rng = np.random.default_rng(draws)
    for _ in range(20 if draws <= 6 else 4):
        layer = knockoff_statistics(tied_scores(rng, rng.integers(1, 30), 3, draws))
        estimates = {cut: slow_estimate(layer, cut, len(slow_winners(layer, cut))) for cut in cuts(layer)}
        expected = [float(min([1, *(value for cut, value in estimates.items() if cut <= w)])) for w in slow_w(layer)]
        assert q_values(layer) == pytest.approx(expected, rel=1e-12)


def gaussian_scores(rng, effects, correlation, draws, copies=5):
    """Absolute marginal z-scores of independent variables, each with exact copies that share a part of it."""
    original, noise = effects + rng.normal(size=len(effects)), (1 - correlation) ** 0.5
    common = correlation**0.5 * original + noise * rng.normal(size=(draws, 1, len(effects)))
    drawn = correlation**0.5 * common + noise * rng.normal(size=(draws, copies, len(effects)))
    return np.abs(np.dstack([np.tile(original, (draws, 1)), *drawn.transpose(1, 0, 2)]))


@pytest.mark.parametrize("draws", [2, 6, 12, 80])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
@pytest.mark.parametrize("causal", [0, 1, 20])
def test_with_exact_copies_the_pooled_filter_holds_its_target(causal, correlation, draws):
    rng, effects, outcomes = np.random.default_rng([causal, draws]), 5.0 * (np.arange(150) < causal), []
    for _ in range(replicates := min(500, 6000 // draws)):
        found = meets(q_values(knockoff_statistics(gaussian_scores(rng, effects, correlation, draws))), 0.1)
        outcomes.append((found[causal:].sum() / max(1, found.sum()), found[:causal].sum()))
    proportions, true = np.transpose(outcomes)
    assert proportions.mean() < 0.1 + 2.5 * proportions.std() / replicates**0.5
    assert correlation or true.mean() >= 0.75 * causal  # a lone signal too


@pytest.mark.parametrize(("copies", "target"), [*itertools.product((5, 20), (0.1, 0.2, 0.3)), (5, 0.5)])
@pytest.mark.parametrize("steepness", [1, 8])
def test_the_pooled_filter_holds_a_loose_target_and_with_heavy_tailed_scores(steepness, copies, target):
    rng, effects, proportions = np.random.default_rng(copies), 6.0 * (np.arange(100) < 5), []
    for _ in range(100):
        scores = gaussian_scores(rng, effects, 0.8, 12, copies) * rng.lognormal(0, 0.2, (12, 100, copies + 1))
        found = meets(q_values(knockoff_statistics(scores**steepness)), target)
        proportions.append(found[5:].sum() / max(1, found.sum()))
    assert np.mean(proportions) < target + 2.5 * np.std(proportions) / 10


def random_groups(rng, layers, nested):
    """Each layer's group of 40 variants. Groups drawn apart for each layer do not nest."""
    labels = [rng.integers(0, rng.integers(10, 60), 40) for _ in range(layers)]
    if nested:
        labels = [labels[0] // 2**layer for layer in range(layers)]
    return [np.unique(own, return_inverse=True)[1] for own in labels]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("copies", "draws"), [((1, 1), 1), ((5, 5), 1), ((1, 5), 1), ((5, 2, 5), 1), ((1, 1), 2), ((5, 3), 3)]
)
def test_multilayer_filter_equals_an_exhaustive_search(copies, draws, nested):
    rng = np.random.default_rng(copies)
    coupled = 0
    for _ in range(100):
        groups = random_groups(rng, len(copies), nested)
        layers = [knockoff_statistics(tied_scores(rng, own.max() + 1, m, draws)) for own, m in zip(groups, copies)]
        targets = [Fraction(int(rng.integers(2, min(10 * m, 25))), 10 * m) for m in copies]
        curves = [*map(FdpCurve.pooled, layers)]
        outcome = multilayer_filter(curves, groups, [float(target) for target in targets])
        assert set(np.flatnonzero(outcome.selected)) == exhaustive_search(layers, groups, targets)
        for own, q, target, cut in zip(groups, outcome.q_values, targets, outcome.thresholds):
            assert np.array_equal(meets(q, float(target)), holding(own, outcome.selected))
            assert math.isfinite(cut) == outcome.selected.any()
        apart = [curve.passing(curve.threshold(float(q)))[own] for curve, q, own in zip(curves, targets, groups)]
        coupled += 0 < outcome.selected.sum() < np.all(apart, axis=0).sum()
    # The cases that matter: one layer raises another's threshold, and something is still selected.
    assert coupled >= 3


@pytest.mark.parametrize("copies", [1, 5])
def test_one_layer_is_the_plain_filter(copies):
    rng = np.random.default_rng(copies)
    for target in [0.05, 0.1, 0.2, 0.3] * 10:
        layer, groups = knockoff_statistics(tied_scores(rng, 30, copies)), rng.permutation(60) // 2
        outcome = multilayer_filter([curve := FdpCurve.pooled(layer)], [groups], [target])
        assert np.array_equal(outcome.q_values[0], q_values(layer))
        assert np.array_equal(outcome.selected, (q_values(layer) <= target)[groups])
        assert np.array_equal(outcome.selected, curve.passing(curve.threshold(target))[groups])


@pytest.mark.parametrize("copies", [1, 5])
def test_e_values_and_e_bh_equal_the_slow_ones(copies):
    rng = np.random.default_rng(copies)
    count, target, sizes = 30, Fraction(2, 5 * copies), []
    for _ in range(20):
        layer = knockoff_statistics(tied_scores(rng, count, copies, 3))
        draws = [*map(layer.draw, range(3))]
        expected = [Fraction(0)] * count
        for draw in draws:
            valid = [cut for cut in cuts(draw) if slow_estimate(draw, cut, len(slow_winners(draw, cut))) <= target / 2]
            for group in slow_winners(draw, valid[0]) if valid else []:
                expected[group] += count / slow_estimate(draw, valid[0], 1) / len(draws)
        ranked = sorted(expected, reverse=True)
        least = min((e for rank, e in enumerate(ranked, 1) if e >= count / (target * rank)), default=math.inf)
        e = e_values(layer, float(target))
        assert e == pytest.approx([float(value) for value in expected])
        assert meets(e_curve(e).q_values(), float(target)).tolist() == [value >= least for value in expected]
        sizes.append(sum(value >= least for value in expected))
    assert max(sizes) > 0


def test_a_tie_goes_to_the_knockoff_in_whatever_order_the_scores_add_up():
    for order in itertools.permutations([0.1, 0.2, 0.3]):
        scores = np.array([order, [0.3, 0.2, 0.1], [0, 0, 0], [0, 0, 0]]).T
        assert knockoff_statistics(group_scores(scores, np.zeros(3, int))).kappa[0] == 1
        assert knockoff_statistics(group_scores(scores[:, :2], np.zeros(3, int))).tau[0] == 0


def test_taus_that_differ_by_rounding_alone_are_tied():
    layer = knockoff_statistics(np.array([[0.2, 0], [0.1, 0.3]]))
    assert layer.tau[0, 0] == layer.tau[0, 1]


def test_group_scores_add_absolute_values():
    scores = np.array([[-1.0, 2], [5, 5], [3, -2]])
    assert group_scores(scores, np.array([0, 1, 0])).tolist() == [[4, 4], [5, 5]]


def test_zero_tau_is_never_selected():
    assert q_values(knockoff_statistics(np.array([[9.0] + [0] * 10] + [[0] * 11] * 50))).tolist() == [0.1] + [1] * 50


def test_a_target_that_is_short_by_rounding_is_met():
    assert FdpCurve.pooled(knockoff_statistics(np.array([[1.0, 0]] * 10))).threshold(0.3 - 0.2) == 1


def test_the_guarantee_covers_every_allowed_number_of_copies():
    constants = [guarantee_constant(copies) for copies in range(1, MAX_COPIES + 1)]
    assert constants[0] == 1.93
    assert constants == sorted(constants)
    with pytest.raises(LimitError, match="51"):
        guarantee_constant(51)


@pytest.mark.parametrize(("copies", "draws"), [(1, 80), (5, 2), (5, 80)])
def test_the_pooled_filter_holds_where_copies_are_nearly_the_originals(copies, draws):
    """A null group with a chance association then wins and loses large margins by turns."""
    rng, effects, proportions = np.random.default_rng(draws), 3.5 * (np.arange(150) < 20), []
    for _ in range(100):
        found = meets(q_values(knockoff_statistics(gaussian_scores(rng, effects, 0.97, draws, copies) ** 4)), 0.1)
        proportions.append(found[20:].sum() / max(1, found.sum()))
    assert np.mean(proportions) < 0.1


@pytest.mark.parametrize("draws", [6, 7, 80, 500])
@pytest.mark.parametrize("size", [1e-200, 3, 1e200])
def test_a_steady_margin_is_kept_whole_and_a_single_win_counts_a_sixth(draws, size):
    scores = np.zeros((draws, 3, 6))
    scores[:, 0, 0] = scores[0, 1, 0] = size
    assert knockoff_statistics(scores).w / size == pytest.approx([1, 1 / 6, 0])


def posterior_effects(z):
    odds = np.exp(0.45 * z**2) / 200
    return np.abs(z) * odds / (1 + odds.sum(axis=2, keepdims=True))


def test_many_draws_find_true_groups_that_often_yield_to_their_close_copies():
    rng, found = np.random.default_rng(0), np.zeros(2)
    for _ in range(20):
        scores = posterior_effects(gaussian_scores(rng, 4.0 * (np.arange(150) < 20), 0.95, 48))
        found += [meets(q_values(knockoff_statistics(scores[:draws])), 0.1)[:20].sum() for draws in (6, 48)]
    assert found[1] > 1.3 * found[0]


def test_true_groups_that_lose_now_and_then_are_not_counted_as_whole_nulls():
    """Each loses two draws of six by a wide margin. Unweighted, two groups' copies would pass for every five groups."""
    scores = np.zeros((6, 20, 6))
    scores[:4, :, 0], scores[4, :, 1], scores[5, :, 2] = 5, 5, 5
    scores[:, :4] /= 10  # so that these pass only below the others' copies' means
    assert meets(q_values(knockoff_statistics(scores)), 0.15).all()


@pytest.mark.parametrize(("copies", "draws"), [(5, 2), (5, 10), (5, 48), (1, 12)])
def test_a_null_group_that_holds_the_only_large_score_does_not_vouch_for_itself(copies, draws):
    """Its original is as lucky in every draw, and shares one effect with its copies."""
    rng, passed = np.random.default_rng(draws), []
    for luck in map(statistics.NormalDist().inv_cdf, (np.arange(500) + 0.5) / 500):
        odds = np.exp(2 * np.column_stack([np.full(draws, luck), rng.normal(size=(draws, copies))]))
        passed.append(meets(q_values(knockoff_statistics((odds / odds.sum(axis=1, keepdims=True))[:, None])), 0.1)[0])
    assert 0.05 < np.mean(passed) < 0.11


@pytest.mark.parametrize("draws", [12, 80])
def test_the_pooled_filter_holds_where_scores_are_posterior_effects_that_vary_between_draws(draws):
    """Each draw's model leaves another residual. A rule that favoured a group's best draws would pass too many."""
    rng, proportions = np.random.default_rng(draws), []
    for _ in range(150):
        z = gaussian_scores(rng, rng.normal(0, 5, 300) * (np.arange(300) < 30), 0, draws)
        found = meets(q_values(knockoff_statistics(posterior_effects(z + rng.normal(0, 0.25, z.shape)))), 0.1)
        proportions.append(found[30:].sum() / max(1, found.sum()))
    assert np.mean(proportions) < 0.1 + 2 * np.std(proportions) / 150**0.5
