import numpy as np
import pytest
import torch
from sklearn.linear_model import ElasticNet, LogisticRegression

from hidemk_cli.cohort.packing import pad
from hidemk_cli.models.baselines import lasso as solver
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.methods import score_trait
from hidemk_cli.models.response import Response
from tests.support import train_settings

N = 2000


def everything(columns):
    return columns.read_all(np.arange(len(columns))).reshape(-1, 2048)[:, :N].T / columns.scale


def study(knockoffs, binary=False, families=None):
    rng = np.random.default_rng(2)
    x = knockoffs.read(np.array([20, 150, 280]))[:, 0, :N] / knockoffs.scale
    covariates = np.column_stack([x[0] + rng.normal(size=N), rng.normal(size=N)])
    values = 0.5 * x.sum(axis=0) + covariates[:, 0] + rng.normal(size=N)
    values += 0 if families is None else rng.normal(size=N)[families]
    return Response("y", (values > np.quantile(values, 0.7)) * 1.0 if binary else values, binary, covariates, families)


@pytest.mark.parametrize("name", ["knockoffs", "residual_knockoffs"])
@pytest.mark.parametrize("rows", [slice(None), slice(90, 130)])
def test_a_scan_equals_a_matrix_product(request, name, rows):
    columns = Columns(request.getfixturevalue(name), seed=1, threads=2)
    vectors, x = np.random.default_rng(0).normal(size=(3, N)), everything(columns)
    expected = np.stack([vectors @ x, vectors @ x**2]).reshape(2, 3, len(columns), -1)[:, :, rows]
    assert columns.flipped.any()
    np.testing.assert_allclose(columns.scan(pad(vectors), rows), expected, atol=2e-3)


@pytest.mark.parametrize("families", [None, np.arange(N) // 5])
def test_the_lasso_equals_scikit_learns_on_whitened_and_projected_columns(knockoffs, families):
    columns, response = Columns(knockoffs, seed=1), study(knockoffs, families=families)
    scores, threshold = solver.lasso_scores(columns, response, marginal_tests(columns, response), 2)

    covariance = np.eye(N) + (0 if families is None else response.family_variance * (families[:, None] == families))
    x = everything(columns)
    parts = (x / x.std(axis=0) / N**0.5, response.values[:N], response.design[:, :N].T)
    x, y, design = (np.linalg.solve(np.linalg.cholesky(covariance), part) for part in parts)
    x, y = (part - design @ np.linalg.lstsq(design, part)[0] for part in (x, y))
    noise = np.linalg.norm(y) / N**0.5
    oracle = ElasticNet(fit_intercept=False, tol=1e-7, max_iter=50_000, warm_start=True)
    for _ in range(3):  # the penalty is in units of the noise that is left
        oracle.set_params(
            alpha=(threshold * noise + solver.RIDGE) / N, l1_ratio=1 / (1 + solver.RIDGE / threshold / noise)
        )
        noise = np.linalg.norm(y - oracle.fit(x, y).predict(x)) / (N - 3 - np.count_nonzero(oracle.coef_)) ** 0.5
    expected = np.abs(oracle.coef_) / noise
    assert expected.max() > 3 and (families is None or 0.6 < response.family_variance < 1.1)
    np.testing.assert_allclose(scores.ravel(), expected, atol=0.1)


def test_the_logistic_fit_equals_scikit_learns(knockoffs):
    response, values = study(knockoffs, binary=True), knockoffs.read(np.array([20, 21, 150, 280]))[:, 0].copy()
    fit = solver.Lasso(response)
    fit.add(values, np.zeros(4))
    fit.solve()
    oracle = LogisticRegression(alpha=1e-9, tol=1e-8, max_iter=1000).fit(
        np.vstack([values, response.design[1:]]).T[:N], response.values[:N]
    )
    np.testing.assert_allclose(fit.coefficients / fit.spreads, oracle.coef_[0, :4], rtol=0.03, atol=0.01)


def test_the_group_lasso_meets_its_optimality_conditions(knockoffs):
    fit = solver.Lasso(study(knockoffs))
    fit.add(knockoffs.read(np.arange(10, 160))[:, 0].copy(), np.full(30, 4.0), np.full(30, 5))
    fit.solve(update_noise=False)
    pulls, active = (
        fit.block_norms(fit.gradient() - solver.RIDGE * fit.coefficients) / fit.noise,
        fit.block_norms(fit.coefficients) > 0,
    )
    assert 0 < active.sum() < 30 and (pulls[~active] <= 4.01).all()
    np.testing.assert_allclose(pulls[active], 4, atol=0.01)


def test_the_information_of_each_column_is_that_of_generalised_least_squares(knockoffs):
    families = np.arange(N) // 5
    columns, response = Columns(knockoffs, seed=1), study(knockoffs, families=families)
    root = np.linalg.cholesky(np.eye(N) + response.family_variance * (families[:, None] == families))
    x, design = (np.linalg.solve(root, part) for part in (everything(columns), response.design[:, :N].T))
    expected = np.square(x - design @ np.linalg.lstsq(design, x)[0]).sum(axis=0)
    np.testing.assert_allclose(marginal_tests(columns, response).information.ravel(), expected, rtol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("resident", [True, False])
def test_cuda_scores_as_the_cpu_does(knockoffs, resident, monkeypatch):
    if not resident:
        monkeypatch.setattr("hidemk_cli.models.network.tiles.free_bytes", lambda: 0)
    response, settings = study(knockoffs, True, np.arange(N) // 5), train_settings(screen=0)
    cpu, cuda = (
        score_trait(Columns(knockoffs, seed=1, device=device), response, settings, 1).scores
        for device in ("cpu", "cuda")
    )
    assert np.corrcoef(cpu.ravel(), cuda.ravel())[0, 1] > 0.98
