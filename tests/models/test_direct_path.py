import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn.linear_model import ElasticNet, LogisticRegression

from hidemk_cli.cohort.packing import pad
from hidemk_cli.config import General, PlantingSettings
from hidemk_cli.models import lasso as solver
from hidemk_cli.models import posterior
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.direct import DirectPath
from hidemk_cli.models.marginal import marginal_tests
from hidemk_cli.models.methods import score_traits
from hidemk_cli.models.response import Response
from hidemk_cli.simulation.calibration import importance_tables, judge, plant_traits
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
@pytest.mark.parametrize("in_torch", [False, True])
@pytest.mark.parametrize("rows", [slice(None), slice(90, 130)])
def test_a_scan_equals_a_matrix_product(request, name, in_torch, rows):
    columns = Columns(request.getfixturevalue(name), seed=1, threads=2)
    vectors, x = np.random.default_rng(0).normal(size=(3, N)), everything(columns)
    expected = np.stack([vectors @ x, vectors @ x**2]).reshape(2, 3, len(columns), -1)[:, :, rows]
    assert columns.flipped.any()
    np.testing.assert_allclose(columns.scan(pad(vectors), rows, in_torch=in_torch), expected, atol=2e-3)


@pytest.mark.parametrize("families", [None, np.arange(N) // 5])
def test_the_lasso_equals_scikit_learns_on_whitened_and_projected_columns(knockoffs, families):
    columns, response = Columns(knockoffs, seed=1), study(knockoffs, families=families)
    marginal = columns.run_together([marginal_tests(columns, response)])[0]
    direct = DirectPath(columns, response, marginal, train_settings(method="lasso"))
    columns.run_together([direct.fit_lasso()])

    covariance = np.eye(N) + (0 if families is None else response.family_variance * (families[:, None] == families))
    x = everything(columns)
    parts = (x / x.std(axis=0) / N**0.5, response.values[:N], response.design[:, :N].T)
    x, y, design = (np.linalg.solve(np.linalg.cholesky(covariance), part) for part in parts)
    x, y = (part - design @ np.linalg.lstsq(design, part)[0] for part in (x, y))
    penalty = direct.penalty * direct.lasso.noise
    oracle = ElasticNet(
        (penalty + solver.RIDGE) / N,
        l1_ratio=penalty / (penalty + solver.RIDGE),
        fit_intercept=False,
        tol=1e-7,
        max_iter=50_000,
    )
    expected = np.abs(oracle.fit(x, y).coef_) / direct.lasso.noise
    assert expected.max() > 3 and (families is None or 0.6 < response.family_variance < 1.1)
    np.testing.assert_allclose(direct.scores().sum(axis=0).ravel(), expected, atol=0.1)


def test_the_logistic_fit_equals_scikit_learns(knockoffs):
    response, values = study(knockoffs, binary=True), knockoffs.read(np.array([20, 21, 150, 280]))[:, 0].copy()
    fit = solver.Lasso(response, "cpu")
    fit.add(values, np.zeros(4))
    fit.solve()
    oracle = LogisticRegression(C=1e9, tol=1e-8, max_iter=1000).fit(
        np.vstack([values, response.design[1:]]).T[:N], response.values[:N]
    )
    np.testing.assert_allclose(fit.coefficients / fit.spreads, oracle.coef_[0, :4], rtol=0.03, atol=0.01)


def test_the_group_lasso_meets_its_optimality_conditions(knockoffs):
    fit = solver.Lasso(study(knockoffs), "cpu")
    fit.add(knockoffs.read(np.arange(10, 160))[:, 0].copy(), np.full(30, 4.0), np.full(30, 5))
    fit.solve(update_noise=False)
    pulls, active = (
        fit.block_norms(fit.gradient() - solver.RIDGE * fit.coefficients) / fit.noise,
        fit.block_norms(fit.coefficients) > 0,
    )
    assert 0 < active.sum() < 30 and (pulls[~active] <= 4.01).all()
    np.testing.assert_allclose(pulls[active], 4, atol=0.01)


def test_beta_and_z_equal_least_squares_for_the_alt_allele(knockoffs):
    response = study(knockoffs)
    found = next(score_traits(Columns(knockoffs, seed=1), [response], train_settings(method="marginal"), 1))
    for row in range(0, 300, 13):
        x = knockoffs.read(np.array([row]))[0, 0, :N]
        design = np.vstack([x, response.design[:, :N]]).T
        beta = np.linalg.lstsq(design, response.values[:N] + response._tails[:N])[0][0]
        assert found.beta[row] == pytest.approx(beta * response.unit, rel=1e-3, abs=1e-5)
        assert found.z[row] == pytest.approx(
            beta / np.linalg.inv(design.T @ design)[0, 0] ** 0.5 / response.noise(response.with_tails()), abs=1e-2
        )
        assert found.frequency[row] == pytest.approx(x.mean() / 2, abs=1e-5)


def test_the_sampler_gives_the_exact_posterior_of_one_effect():
    z, prior = np.array([3.5, 3.0, -1.0]), np.array([0.01, 0.03, 0.01])
    effect = stats.t(posterior.EFFECT_FREEDOM, scale=posterior.EFFECT_SCALE)
    odds = prior * [integrate.quad(lambda b, s=s: np.exp(b * s - b * b / 2) * effect.pdf(b), -20, 20)[0] for s in z]
    correlation = np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])
    draws = [
        posterior.sample_effects(correlation, z, prior, 1, np.random.default_rng(seed)).inclusion for seed in range(20)
    ]
    np.testing.assert_allclose(np.mean(draws, axis=0), odds / (1 + odds.sum()), atol=0.02)


@pytest.mark.parametrize("prevalence", [None, 0.3])
@pytest.mark.parametrize(
    ("kind", "named"), [("additive", "additive"), ("recessive", "dominance"), ("epistatic", "interaction")]
)
def test_each_kind_of_effect_is_found_and_named(knockoffs, kind, named, prevalence):
    traits = plant_traits(knockoffs, PlantingSettings(kind, 4, 0.4, prevalence, 0.15), 3, 1, None)
    tables = list(importance_tables(knockoffs, traits, train_settings(hierarchy=False), General(1, 1, "cpu")))
    assert np.mean([judge([table], trait.causal, [0.1])[0]["POWER"] for table, trait in zip(tables, traits)]) >= 0.75
    leads = [row for table in tables for row in table.top_k(3, by="T0").iter_rows(named=True)]
    assert np.mean([row["KIND"] == named and (named != "interaction" or row["PARTNER"] != ".") for row in leads]) > 0.7


def test_burdens_find_genes_of_variants_too_rare_to_find_alone(gene_knockoffs):
    traits = plant_traits(gene_knockoffs, PlantingSettings("burden", 6, 0.3), 4, 1, None)

    def power(method):
        tables = importance_tables(
            gene_knockoffs, traits, train_settings(method=method, hierarchy=False), General(1, 1, "cpu")
        )
        return np.mean([judge([table], trait.causal, [0.1])[0]["POWER"] for table, trait in zip(tables, traits)])

    assert power("hidemk") >= 0.75


def test_the_network_is_kept_for_a_saturating_effect_and_not_for_an_additive_one(knockoffs):
    kept = []
    for kind in ("saturating", "additive"):
        trait = plant_traits(knockoffs, PlantingSettings(kind, 10, 0.6), 1, 2, None)[0]
        response = Response("y", trait.values, False, np.empty((N, 0)), None)
        kept.append(
            next(score_traits(Columns(knockoffs, seed=1), [response], train_settings(batch_size=64), 1))
            .stored["member_scores"]
            .any()
        )
    assert kept == [True, False]


def test_traits_that_share_passes_get_their_own_results_from_fewer_passes(knockoffs, monkeypatch):
    responses, settings, passes = [study(knockoffs), study(knockoffs, binary=True)], train_settings(method="lasso"), []
    columns = Columns(knockoffs, seed=1)
    monkeypatch.setattr(columns, "scan", lambda vectors: passes.append(1) or Columns.scan(columns, vectors))
    together = list(score_traits(columns, responses, settings, 1))
    shared = len(passes)
    for response, scores in zip(responses, together):
        np.testing.assert_array_equal(next(score_traits(columns, [response], settings, 1)).scores, scores.scores)
    assert shared < 0.7 * (len(passes) - shared)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("method", ["hidemk", "lasso", "marginal", "group-lasso"])
def test_cuda_scores_as_the_cpu_does(knockoffs, method, resident, monkeypatch):
    for module in ("columns", "tiles") * (not resident):
        monkeypatch.setattr(f"hidemk_cli.models.{module}.has_room", lambda *_: False)
    response, settings = study(knockoffs, True, np.arange(N) // 5), train_settings(method=method)
    cpu, cuda = (
        next(score_traits(Columns(knockoffs, seed=1, device=device), [response], settings, 1)).scores
        for device in ("cpu", "cuda")
    )
    assert np.corrcoef(cpu.ravel(), cuda.ravel())[0, 1] > 0.98
