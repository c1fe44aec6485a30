"""The pieces that the experiment writes for itself, each against an independent version."""

import itertools

import numpy as np
import pytest
from scipy import linalg, stats
from sklearn.linear_model import lars_path

from scripts import multilayer_experiment as experiment


def regression(columns):
    """The Gram matrix of correlated columns, and their products with a trait."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, columns)) @ linalg.cholesky(linalg.toeplitz(0.5 ** np.arange(columns)))
    y = x[:, :10] @ rng.standard_normal(10) + 3 * rng.standard_normal(400)
    return x.T @ x / 400, x.T @ y / 400


@pytest.mark.parametrize("size", [1, 4])
def test_knockoffs_match_the_covariance_outside_their_group(monkeypatch, size):
    monkeypatch.setattr(experiment, "VARIABLES", 12)
    rng, covariance = np.random.default_rng(size), linalg.toeplitz(0.6 ** np.arange(12))
    x = rng.standard_normal((100_000, 12)) @ linalg.cholesky(covariance)
    copies = experiment.group_knockoffs(x, covariance, size, rng)
    outside = np.not_equal.outer(np.arange(12) // size, np.arange(12) // size)
    across = x.T @ copies / len(x)
    assert np.cov(copies.T) == pytest.approx(covariance, abs=0.025)
    assert across[outside] == pytest.approx(covariance[outside], abs=0.025)
    assert np.diag(across).max() < 0.6


def test_entry_times_are_those_of_the_exact_lasso_path():
    gram, products = regression(60)
    penalties, _, weights = lars_path(np.eye(60), products, Xy=products, Gram=gram, method="lasso")
    exact = 60 * penalties[(weights != 0).argmax(axis=1) - 1]
    times = experiment.entry_times(gram, products, 1, 20).T.ravel()
    assert times[times > 0] == pytest.approx(exact[times > 0], rel=1 - experiment.PATH_STEP)
    assert exact[times == 0].max() <= times[times > 0].min()


@pytest.mark.parametrize("size", [1, 5])
def test_swapping_groups_with_their_knockoffs_swaps_the_entry_times(size):
    gram, products = regression(100)
    swapped = np.arange(50 // size) % 2 == 0
    order = np.where(np.tile(swapped.repeat(size), 2), np.roll(np.arange(100), 50), np.arange(100))
    times = experiment.entry_times(gram, products, size, 10)
    after = experiment.entry_times(gram[np.ix_(order, order)], products[order], size, 10)
    assert after == pytest.approx(np.where(swapped[:, None], times[:, ::-1], times))


def test_the_p_filter_equals_an_exhaustive_search(monkeypatch):
    groups = np.arange(40) // 10
    monkeypatch.setattr(experiment, "VARIABLES", 40)
    monkeypatch.setattr(experiment, "GROUPS", [np.arange(40), groups])
    rng, sizes = np.random.default_rng(0), []
    for _ in range(20):
        p = rng.random(40) ** rng.choice([1, 1, 4], 4)[groups]
        simes = stats.false_discovery_control(p.reshape(4, 10), axis=1).min(axis=1)
        largest = np.zeros(40, bool)
        for variables, found in itertools.product(range(1, 41), range(1, 5)):
            chosen = (p <= experiment.TARGET * variables / 40) & (simes[groups] <= experiment.TARGET * found / 4)
            if chosen.sum() >= variables and len(set(groups[chosen])) >= found:
                largest |= chosen
        assert np.array_equal(experiment.p_filter(p), largest)
        sizes.append(largest.sum())
    assert max(sizes) > 0
