"""The sampler against the posterior itself, summed over every arrangement of a few effects."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.special import gammaln

from hidemk_cli.models.posterior.sampler import NEVER, VARIANCES, Effects, Prior, Statistics, sample_effects

SHARED = np.array([[0.7, 0.5], [0.5, 0.6]])  # two variants, each a group, in two slots; and one further term
FURTHER = np.array([0.3, 0.1, 0.3, 0.1, 1])
CORRELATIONS = np.block([[np.kron(np.ones((2, 2)), SHARED), FURTHER[:4, None]], [FURTHER]])
np.fill_diagonal(CORRELATIONS, 1)
PLACES, KINDS = np.array([0, 1, 64, 65, 128]), np.array([0, 0, 0, 0, 1])
WEIGHTS, SHAPES = np.array([0.01, 0.02, 0.01, 0.02, 0.03]), np.array([0.5, 0.2])


def enumerated(z, most=4):
    """Each term's expected number of effects, and its expected effect."""
    cells, total, sums = len(z) * len(VARIANCES), 0.0, np.zeros((2, len(z)))
    for count in range(most + 1):
        chosen = np.array([*combinations_with_replacement(range(cells), count)], int)
        held = (chosen[..., None] == np.arange(cells)).sum(axis=1).reshape(len(chosen), len(z), -1)
        by_kind = np.stack([held[:, kind == KINDS].sum(axis=1) for kind in (0, 1)], axis=1)
        log_prior = (gammaln(SHAPES[:, None] + by_kind) - gammaln(SHAPES[:, None])).sum(axis=(1, 2))
        log_prior += held.sum(axis=2) @ np.log(WEIGHTS) - gammaln(held + 1).sum(axis=(1, 2))
        system = np.eye(len(z)) + (held @ VARIANCES)[..., None] * CORRELATIONS
        means = np.linalg.solve(system, (held @ VARIANCES * z)[..., None])[..., 0]
        odds = np.exp(log_prior + means @ z / 2 - np.linalg.slogdet(system)[1] / 2)
        total, sums = total + odds.sum(), sums + np.array([odds @ held.sum(axis=2), odds @ means])
    return sums / total


def laid_out(values, filler=0):
    wide = np.full((*np.shape(values)[:-1], 192), filler, np.float32)
    wide[..., PLACES] = values
    return wide


@pytest.mark.parametrize("limit", [0, np.inf], ids=["exact rows", "shared and own"])
@pytest.mark.parametrize("z", [[3.5, 2.5, 3, 1.5, 0.5], [4, -1, 3, -0.5, 4.5], [0.5, 0, -1, 0.3, 1]])
def test_the_sampler_gives_the_exact_posterior(z, limit):
    shared, own = np.zeros((2, 64, 64), np.float32)
    shared[:2, :2], own[:2, :2] = SHARED, np.diag(1 - SHARED.diagonal())
    rows = laid_out(CORRELATIONS)
    region = Statistics(
        *(laid_out(z), shared, own, laid_out(np.log(WEIGHTS), NEVER), KINDS[4:]),
        *(np.array([[0, 1], [1, 2]]), 2, np.full(192, float(limit)), rows[4:]),
    )
    prior = Prior(SHAPES, np.zeros((2, len(VARIANCES))), np.linspace(2, 0.5, len(VARIANCES)))
    start = Effects(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
    samples, means = sample_effects(
        region, start, prior, 12_000, lambda term: rows[PLACES.tolist().index(term)], np.random.default_rng(1)
    )
    inclusion, effect = enumerated(np.array(z, float))
    np.testing.assert_allclose(means[0, PLACES], inclusion, atol=0.04)
    np.testing.assert_allclose(means[1, PLACES], effect, atol=0.12)
    assert prior.counts.sum() == len(samples[-1].terms)
