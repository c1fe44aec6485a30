"""The scripts for the paper's figures, on tiny cohorts."""

import importlib
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

TINY = ["--samples", "1000", "--variants", "50"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return lambda name: importlib.import_module(f"paper_{name}")


@pytest.fixture
def run(script, tmp_path, capsys):
    """Checks the figure, and gives each printed table as {first cell: the first number of each other cell}."""

    def tables(name, *arguments):
        figure = tmp_path / "figure.png"
        figure.unlink(missing_ok=True)
        script(name).main([*TINY, "--figure", str(figure), *map(str, arguments)])
        assert imread(figure).std() > 0.05
        blocks = [block.splitlines()[2:] for block in capsys.readouterr().out.split("\n\n") if block.startswith("|")]
        rows = [[line.strip("| ").split(" | ") for line in block] for block in blocks]
        return [{name: [float(c.split()[0].replace(",", "")) for c in cells] for name, *cells in own} for own in rows]

    return tables


@pytest.fixture
def replicate(script):
    with script("common").replicate(Namespace(seed=1, samples=4000, variants=50, threads=1)) as made:
        yield made


def test_traits_follow_the_papers_formula(script, replicate):
    paper_trait, cohort = script("common").paper_trait, replicate.cohort
    trait = paper_trait(cohort, "quantitative", np.random.default_rng(0))
    counts = cohort.genotypes[trait.causal]
    counts = np.where(counts.mean(axis=1, keepdims=True) > 1, 2 - counts, counts)
    maf = counts.mean(axis=1) / 2
    beta = np.array([-1, 1, 1, 1]) / np.sqrt(2 * maf * (1 - maf))
    beta *= np.sqrt(0.06 / (beta**2 @ counts.var(axis=1)))
    effect = 2 * (beta @ counts) ** 2
    noise = trait.values - trait.covariate - effect
    assert noise.var() == pytest.approx(2, abs=0.15)
    assert abs(np.corrcoef(noise, effect)[0, 1]) < 0.05
    assert paper_trait(cohort, "binary", np.random.default_rng(0)).values.mean() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize(("copies", "least_target"), [(5, 0.04), (1, 0.2)])
def test_outcomes_count_true_and_false_discoveries(replicate, copies, least_target):
    problem = replace(replicate.problem("binary", copies=copies), causal=np.arange(4))
    assert problem.true_groups.sum() == 4
    scores = np.zeros((len(problem.columns), copies + 1))
    scores[[0, 1, 2, 10, 20], 0] = 5, 4, 3, 2, 1
    for row in problem.outcomes(scores):
        assert (row["POWER"], row["FDR"]) == ((0.75, 0.4) if row["TARGET"] >= least_target else (0, 0))
        assert row["RANKED"] == 0.75


@pytest.mark.parametrize("binary", [False, True])
def test_every_method_credits_the_original_of_a_strong_variant(script, replicate, monkeypatch, binary):
    common, kind = script("common"), "binary" if binary else "quantitative"
    row = np.abs(replicate.cohort.variants["ALT_FREQ"].to_numpy() - 0.5).argmin()
    noise, covariate = np.random.default_rng(0).standard_normal((2, 4000))
    values = 2 * replicate.cohort.genotypes[row] + noise
    trait = common.PlantedTrait(values > np.median(values) if binary else values, covariate, np.array([row]))
    monkeypatch.setattr(common, "paper_trait", lambda *_: trait)
    paper = common.preset("paper", epochs=8, l1=1e-3, folds=2, members=3, learning_rate=0.01, batch_size=256)
    for method, problem, scores in script("figure2").all_scores(replicate, kind, paper):
        assert problem.true_groups[problem.w(scores).argmax()], method


def test_figure2_resumes_from_its_results(script, run, tmp_path, monkeypatch):
    results = tmp_path / "results.jsonl"
    arguments = ("--replicates", 2, "--epochs", 2, "--results", results)
    tables = run("figure2", *arguments)
    assert [list(table) for table in tables] == [list(script("figure2").METHODS)] * 2
    assert pl.read_ndjson(results).height == 2 * 2 * 11 * 20
    assert all(0 <= row[0] <= row[1] <= row[2] <= 1 for table in tables for row in table.values())
    monkeypatch.setattr(script("figure2"), "all_scores", None)
    assert run("figure2", *arguments) == tables


def test_figure4_has_runs_that_differ(run):
    [table] = run("figure4", "--replicates", 3, "--epochs", 3)
    assert [name.split(",")[0] for name in table] == ["One network", "Median of ten", "Mean of ten"] * 2
    assert all(-1 < row[0] < 1 for row in table.values())


def test_the_correlation_between_runs_leaves_out_the_diagonal(script):
    w = np.random.default_rng(0).standard_normal((6, 5))
    expected = np.corrcoef(w)[np.triu_indices(6, 1)].mean()
    assert script("figure4").between_runs(w).startswith(f"{expected:.3f} (")


def test_figure5_counts_the_weights(run):
    [table] = run("figure5", "--replicates", 2)
    shared = 50 * (16 + 1) + (50 + 1) + 2
    assert [row[0] - shared for row in table.values()] == [50 * 301 + 16 * 51, 50 * 7 + 16 * 51] + [
        50 * 7 + 16 * 26
    ] * 2
    assert all(row[1] == 50 + 16 + 50 + 1 and row[2] > 0 for row in table.values())


def test_figures_s2_and_s3_cover_the_kernels_and_the_search(run):
    kernels, search = run("figure_s2_s3", "--replicates", 2, "--epochs", 3)
    assert list(kernels) == ["5", "10", "25", "50", "100"]
    assert kernels["5"][0] > kernels["10"][0] > kernels["25"][0]
    epoch, loss, area = search["Covariate alone"]
    assert epoch == 0 and 0.2 < loss < 0.4 and area > 0.5


def test_one_replicate_is_refused(script, capsys):
    with pytest.raises(SystemExit):
        script("figure2").main(["--replicates", "1"])
    assert "at least 2" in capsys.readouterr().err
