"""Cox's model against the partial likelihood, written out and maximised by a general optimiser."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

from hidemk_cli.cohort.packing import pad
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.description.association import association
from hidemk_cli.models.description.regression import regress
from hidemk_cli.models.response import Quadratic
from hidemk_cli.models.survival import Survival


def plain_cox(times, events, design):
    """Estimates and errors, with Breslow's rule for ties."""
    at_risk, cases = times >= times[events == 1, None], design[events == 1]

    def loss(beta):
        return logsumexp(design @ beta, b=at_risk, axis=1).sum() - (cases @ beta).sum()

    beta = minimize(loss, np.zeros(design.shape[1]), method="BFGS").x
    shares = at_risk * np.exp(design @ beta)
    shares /= shares.sum(axis=1, keepdims=True)
    information = design.T * shares.sum(axis=0) @ design - (shares @ design).T @ (shares @ design)
    return beta, np.sqrt(np.linalg.inv(information).diagonal())


@pytest.mark.parametrize(("censored", "digits"), [(0.8, 8), (0.3, 1)])
def test_hazard_ratios(knockoffs, censored, digits):
    rng, rows = np.random.default_rng(1), np.flatnonzero(abs(knockoffs.variants["ALT_FREQ"] - 0.5) < 0.3)[[3, 50]]
    counts, age = knockoffs.alt_counts(rows)[:, :2000], rng.normal(size=2000)
    onsets = rng.exponential(np.exp(-0.5 * age - [0.6, -0.2] @ counts))
    ends = rng.uniform(0.5, 1.5, 2000) * np.quantile(onsets, 1 - censored)
    times, events = np.minimum(onsets, ends).round(digits), (onsets < ends) * 1.0
    times[:100] = np.nan
    response = Survival("t", times, events, age[100:, None], None)
    beta, se = plain_cox(times[100:], events[100:], np.column_stack([*counts, age])[100:])
    joint = regress(response, pad(counts))[0]
    np.testing.assert_allclose([joint.beta, joint.se], [beta[:2], se[:2]], rtol=2e-3)
    originals = Columns(knockoffs, draw=None, seed=1)
    alone = association(originals, response, marginal_tests(originals, response))
    for row, own in zip(rows, counts):
        beta, se = plain_cox(times[100:], events[100:], np.column_stack([own, age])[100:])
        np.testing.assert_allclose([alone.beta[row], alone.se[row]], [beta[0], se[0]], rtol=0.03)
        assert alone.z[row] == pytest.approx(beta[0] / se[0], rel=0.06)


def test_one_early_event_is_no_strong_evidence():
    times, events = np.arange(3000.0), (np.arange(3000) % 5 == 0) * 1.0
    response = Survival("t", times, events, np.empty((3000, 0)), None)
    likelihood, carriers = Quadratic(response, np.zeros(len(response.used))), pad((times < 5) * 1.0)
    assert likelihood.score @ carriers / np.sqrt(carriers @ likelihood.times(carriers)) < 3
    assert response.null.residual @ carriers / np.sqrt(response.null.weights @ carriers) > 20
