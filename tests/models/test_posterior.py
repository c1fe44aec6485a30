import copy

import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.cohort.packing import pack, unpack
from hidemk_cli.config import General, PlantingSettings
from hidemk_cli.knockoffs import scans
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.methods import score_trait
from hidemk_cli.models.posterior import chains, ld
from hidemk_cli.models.posterior.crowding import find_crowds
from hidemk_cli.models.posterior.terms import Terms
from hidemk_cli.models.response import Quadratic, Response
from hidemk_cli.simulation.calibration import importance_tables, judge, plant_traits
from tests.cohort.builders import drawn
from tests.support import train_settings, write_calls, write_table

N = 2000
ONE_CPU = General(1, 1, "cpu")


def planted(knockoffs, count, *settings, seed=1):
    return plant_traits(knockoffs, PlantingSettings(*settings, ancestry_share=0), count, seed, None)


def outcomes(knockoffs, traits, **options):
    tables = importance_tables(knockoffs, traits, train_settings(**options), ONE_CPU)
    return pl.DataFrame([judge([table], trait.causal, [0.1])[0] for table, trait in zip(tables, traits)])


def plain(values, binary=False):
    return Response("y", values, binary, np.empty((len(values), 0)), None)


@pytest.mark.parametrize("prevalence", [None, 0.3])
@pytest.mark.parametrize("kind", ["additive", "recessive", "epistatic"])
def test_each_kind_of_effect_is_found_and_named(knockoffs, kind, prevalence, tmp_path):
    traits, named = planted(knockoffs, 3, kind, 4, 0.4, prevalence, 0.15), kind.replace("epistatic", "interaction")
    columns = {f"Y{number}": trait.values for number, trait in enumerate(traits)}
    options = {"pheno": write_table(tmp_path / "y", knockoffs.samples["IID"], **columns), "pheno_name": [*columns]}
    fit = api.train(knockoffs.folder.path, out=tmp_path / "fit", hierarchy=False, threads=1, **options)
    tables = [api.importance(fit, pheno_name=name) for name in columns]
    assert np.mean([judge([table], trait.causal, [0.1])[0]["POWER"] for table, trait in zip(tables, traits)]) >= 0.75
    leads = [row for table in tables for row in api.select(table).top_k(3, by="W").iter_rows(named=True)]
    assert np.mean([row["KIND"] == named and (named != "interaction" or row["PARTNER"] != ".") for row in leads]) > 0.7


def test_burdens_find_genes_of_variants_too_rare_to_find_alone(gene_knockoffs, monkeypatch):
    traits = planted(gene_knockoffs, 4, "burden", 6, 0.1)
    with_burdens = outcomes(gene_knockoffs, traits, hierarchy=False)["POWER"].mean()
    monkeypatch.setattr(Columns, "spans_genes", False)
    assert with_burdens >= max(0.6, outcomes(gene_knockoffs, traits, hierarchy=False)["POWER"].mean() + 0.15)


def test_the_network_is_kept_for_a_saturating_effect_and_not_for_an_additive_one(knockoffs):
    responses = [plain(planted(knockoffs, 1, kind, 10, 0.6, seed=2)[0].values) for kind in ("saturating", "additive")]
    fits = [score_trait(Columns(knockoffs, seed=1), each, train_settings(batch_size=64), 1) for each in responses]
    assert [fit.stored["member_scores"].any() for fit in fits] == [True, False]


def test_null_proxies_of_strong_effects_are_not_discovered_unless_the_copies_lose_their_ld(knockoffs):
    """Pure noise cannot tell good copies from bad. Here originals have strong and weak effects to stand in for."""
    traits, order = planted(knockoffs, 16, "polygenic", 20, 0.7), np.random.default_rng(0).permutation(N)
    shuffled = copy.copy(knockoffs)
    shuffled.drawn = lambda draw, block: pack(unpack(knockoffs.drawn(draw, block))[..., order])
    good, bad = (outcomes(knockoffs, traits)["FDR"], outcomes(shuffled, traits[:9])["FDR"])
    assert good.mean() - 2 * good.std() / 4 < 0.1 < bad.mean() - 2 * bad.std() / 3


def test_the_number_and_sizes_of_effects_are_learned_and_nothing_caps_them(tmp_path):
    rng = np.random.default_rng(1)
    calls = rng.binomial(2, 0.3, (480, 4000))
    knockoffs = drawn(tmp_path, calls, {"copies": 2})
    for count in (10, 300):
        effects = rng.normal(0, (32 / (4000 * 0.42)) ** 0.5, count)  # a variance of 32 as z-scores
        response = plain(effects @ calls[rng.permutation(480)[:count]] + rng.normal(size=4000))
        columns = Columns(knockoffs, seed=1)
        posterior = chains.fit_posterior(columns, response, marginal_tests(columns, response), train_settings(), 1)
        assert count / 2 < posterior.counts[0, 1:].sum() < count * 2
        assert posterior.noise * response.unit == pytest.approx(1, abs=0.05)
    assert posterior.counts[0] @ chains.VARIANCES == pytest.approx(32 * 300, rel=0.3)


@pytest.mark.parametrize("name", ["knockoffs", "residual_knockoffs"])
@pytest.mark.parametrize("families", [None, np.arange(N) // 4])
def test_a_region_has_the_statistics_of_generalised_least_squares(request, monkeypatch, name, families):
    monkeypatch.setattr(ld, "CHUNK_VARIANTS", 40)
    columns, rng = Columns(request.getfixturevalue(name), seed=1), np.random.default_rng(2)
    x = unpack(columns.stored(*columns.every_slot(np.arange(300))))[:, :N].T.astype(float)
    values = x[:, 400] / columns.scale + rng.normal(size=N) + 2 * rng.normal(size=N)[np.arange(N) // 4]
    response = Response("y", values, False, (x[:, 500] + rng.normal(size=N))[:, None], families)
    root = np.linalg.cholesky(np.eye(N) + response.family_variance * (np.arange(N)[:, None] // 4 == np.arange(N) // 4))
    x, y, covariates = (np.linalg.solve(root, part) for part in (x, response.values[:N], response.design[:, :N].T))
    x -= covariates @ np.linalg.lstsq(covariates, x)[0]
    x /= np.linalg.norm(x, axis=0)

    marginal = marginal_tests(columns, response)
    chunks, lengths = ld.Chunks(columns, response), np.sqrt(marginal.information) * columns.scale
    design = chains.Design(Terms(columns, response, marginal), chunks, Quadratic(response), lengths)
    region = design.region(range(1, 3))
    real, statistics = region.numbers >= 0, region.statistics(np.empty(0))
    x, variants = x[:, region.numbers[real]], region.stop - region.start
    np.testing.assert_allclose(region.z_scores(design.likelihood.score, chunks.stored)[real], y @ x, atol=0.01)
    np.testing.assert_allclose(region.exact_row(5, chunks.stored)[real], x[:, 5] @ x, atol=2e-3)
    shared, own = statistics.shared[:variants, :variants], statistics.own[:variants, :variants]
    averaged = np.kron(np.ones((6, 6)), shared) + np.kron(np.eye(6), own)
    assert np.abs(averaged - x.T @ x).mean() < 0.025 and np.linalg.eigvalsh(averaged).min() > -1e-4


@pytest.mark.parametrize("families", [None, np.arange(N) // 2], ids=["unrelated", "siblings"])
def test_a_rare_variants_exact_correlations_come_from_its_carriers(tmp_path, families, monkeypatch):
    rng = np.random.default_rng(2)
    calls = rng.binomial(2, np.resize([0.002, 0.998, 0.3], 30)[:, None], (30, N))
    copies = open_knockoffs(api.knockoffs(bfile=write_calls(tmp_path / "c", calls), out=tmp_path / "k", draws=1, mac=1))
    values = rng.normal(size=N) + np.repeat(rng.normal(size=N // 2), 2)
    values[:100] = np.nan
    response, columns = Response("y", values, False, rng.normal(size=(N - 100, 3)), families), Columns(copies, seed=1)
    marginal, chunks = marginal_tests(columns, response), ld.Chunks(columns, response)
    likelihood, looked_up, scan_few = Quadratic(response), [], scans._scan_few
    monkeypatch.setattr(scans, "_scan_few", lambda *given: (looked_up.append(1), scan_few(*given))[1])
    design = chains.Design(Terms(columns, response, marginal), chunks, likelihood, np.sqrt(marginal.information))
    region = design.region(range(1))
    terms = np.flatnonzero(np.isfinite(region.lengths))
    x = np.array([region.combined(np.array([term]), np.ones(1), chunks.stored) for term in terms])
    expected = x @ np.transpose([*map(likelihood.times, x)]) / np.outer(*[region.lengths[terms]] * 2)
    np.testing.assert_allclose([region.exact_row(term, chunks.stored)[terms] for term in terms], expected, atol=3e-3)
    assert len(looked_up) > len(terms) / 2  # the rare ones of either allele


def test_an_effect_is_found_where_it_is_and_not_across_a_border(knockoffs, monkeypatch):
    monkeypatch.setattr(ld, "CHUNK_VARIANTS", 2)  # so that nearly every proxy is in another chunk
    traits = planted(knockoffs, 3, "additive", 4, 0.5)
    assert outcomes(knockoffs, traits, hierarchy=False, pair_variants=0)["POWER"].mean() > 0.8


def test_chains_that_disagree_run_longer_and_say_so(knockoffs, monkeypatch, caplog):
    response, columns, passes = (
        plain(planted(knockoffs, 1, "additive", 4, 0.5)[0].values),
        Columns(knockoffs, seed=1),
        [],
    )
    run = chains.Chain.run
    monkeypatch.setattr(
        chains.Chain, "run", lambda self, design, count, *rest: (passes.append(count), run(self, design, count, *rest))
    )
    totals = []
    for tolerance in (np.inf, -1):
        monkeypatch.setattr(chains, "DISAGREEMENT", tolerance)
        with caplog.at_level("INFO", "hidemk"):
            score_trait(columns, response, train_settings(hierarchy=False), 1)
        totals.append(sum(passes) - sum(totals))
        assert ("still disagree" in caplog.text) == (tolerance < 0)
    assert totals[1] > 1.5 * totals[0]


def test_unequal_variance_finds_a_pair_that_the_scan_of_pairs_has_no_room_for(tmp_path):
    rng = np.random.default_rng(3)
    calls = rng.binomial(2, 0.3, (480, 4000))
    values = 1.2 * (calls[77] - 0.6) * (calls[333] - 0.6) + rng.normal(size=4000)
    found = score_trait(
        Columns(drawn(tmp_path, calls), seed=1), plain(values), train_settings(pair_variants=2, hierarchy=False), 1
    )
    assert found.stored["terms"][-1, 2:6].tolist() == [77, 0, 333, 0] and found.scores[[77, 333], 0].min() > 10


def test_a_crowd_is_merged_and_scattered_effects_are_not(tmp_path):
    prefix = api.simulate(
        out=tmp_path / "c", samples=3000, variants=600, loci=6, kind="saturating", causal=20, heritability=0.5
    )
    knockoffs = open_knockoffs(api.knockoffs(bfile=prefix, out=tmp_path / "ko", draws=2, threads=1))
    options = {"pheno": f"{prefix}.pheno", "hierarchy": False, "threads": 1}
    merged, apart = (
        api.select(api.importance(api.train(tmp_path / "ko", out=tmp_path / str(merge), merge_crowds=merge, **options)))
        for merge in (True, False)
    )
    # Each of the two regions has ten effects, and so one part or two.
    assert 2 <= merged["GROUP"].str.ends_with("+").sum() <= 4 and len(apart) > len(merged) + 5
    scattered = planted(knockoffs, 1, "additive", 3, 0.3)
    assert next(importance_tables(knockoffs, scattered, train_settings(), ONE_CPU))["GROUP"].equals(
        knockoffs.variants["GROUP"]
    )


def test_echoes_of_a_mendelian_effect_or_of_two_strong_ones_are_muted_and_not_merged():
    groups, chromosomes, scores = np.arange(1000), np.zeros(1000, int), np.zeros((1000, 6))
    scores[[100, 150, 700, 705, 710], 0] = 18, 1.5, 11, 10, 2.5
    for binary in (False, True):
        crowds = find_crowds([scores], groups, chromosomes, binary)
        assert crowds.muted[[100, 150, 700, 705, 710]].tolist() == [False, binary, False, False, True]
        assert (crowds.leader < 0).all()


@pytest.mark.parametrize(("quality", "muted"), [(1, []), (0.5, [150])])
def test_a_weak_score_beside_a_poorly_imputed_effect_is_muted(quality, muted):
    scores, rows = np.zeros((1000, 6)), np.array([100, 150, 250, 700])
    scores[rows, [0, 0, 3, 0]] = 10, 3, 6, 3
    crowds = find_crowds(
        [scores], np.arange(1000), np.zeros(1000), quality=np.where(np.arange(1000) == 100, quality, 1)
    )
    assert rows[crowds.muted[rows]].tolist() == muted
