"""Measures --interact, --condition, --event and weights.tsv against their usual alternatives. Needs plink2."""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from studies import Study, estimate, run_one, studies, table_printer

from hidemk_cli import api
from hidemk_cli.results.bfile import write_bfile
from hidemk_cli.runtime import random_stream
from hidemk_cli.simulation.cohorts import simulate_cohort
from hidemk_cli.simulation.effects import standardize
from hidemk_cli.simulation.files import write_columns

DESIGN = {"samples": 5000, "variants": 1000, "loci": 5}


def plink2(*words: object) -> None:
    subprocess.run(["plink2", "--threads", "1", *map(str, words)], check=True, capture_output=True)


def causes(study: Study, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Common variants, spread over the loci, with their standardised genotypes under random signs."""
    common = np.flatnonzero(abs(study.cohort.variants["ALT_FREQ"] - 0.5) < 0.4)
    rows = np.array([rng.choice(part) for part in np.array_split(common, count)])
    return rows, np.array([rng.choice([-1, 1]) * standardize(row * 1.0) for row in study.cohort.genotypes[rows]])


def analyse(study: Study, columns: dict[str, np.ndarray], **options: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The importance table and the discoveries of the first column."""
    write_columns(study.cohort.samples, columns, table := Path(f"{study.prefix}.tsv"), force=True)
    given = {
        "pheno": table,
        "pheno_name": next(iter(columns)),
        "seed": study.general.seed,
        "threads": study.general.threads,
    }
    with tempfile.TemporaryDirectory() as fit:
        scores = api.importance(api.train(study.knockoffs().folder.path, out=fit, **given, **options))
    return scores, api.select(scores)


def judge(study: Study, scores: pl.DataFrame, groups: Iterable[str], rows: np.ndarray) -> tuple[float, float]:
    """Power and the false discovery proportion."""
    true, found = (
        set(scores.filter(pl.col("ID").is_in(study.cohort.variants["ID"].gather(rows).implode()))["GROUP"]),
        set(groups),
    )
    return len(found & true) / len(true), len(found - true) / max(1, len(found))


def show(outcomes: dict[tuple[str, ...], list[tuple[float, ...]]], *header: str) -> None:
    row = table_printer(*header)
    for names, found in outcomes.items():
        row(*names, *map(estimate, np.transpose(found)))


def interact(arguments: argparse.Namespace) -> None:
    """Five loci with opposite effects in the sexes, each with 0.7% of the variance."""
    outcomes = defaultdict(list)
    for study, count in studies(arguments, **DESIGN):
        sex, prefix = study.cohort.samples["SEX"].to_numpy(), study.prefix
        for number, (noise, ratio) in ((n, case) for n in range(count) for case in (("Equal", 1), ("SD 1 : 2", 2))):
            rows, values = causes(study, rng := random_stream(study.general.seed, noise, number), 5)
            errors = standardize(rng.normal(0, np.where(sex == 1, 1, ratio)))
            scores, found = analyse(study, {"Y": 0.085 * (3 - 2 * sex) * values.sum(axis=0) + errors}, interact="SEX")
            outcomes[noise, "hidemk"].append(judge(study, scores, found["GROUP"], rows))
            model = "--glm", "sex", "interaction", "allow-no-covars", "--tests", "1,3"
            plink2("--bfile", prefix, "--pheno", f"{prefix}.tsv", *model, "--out", prefix)
            tests = pl.read_csv(f"{prefix}.Y.glm.linear", separator="\t", null_values="NA")
            hits = tests.filter(pl.col("TEST") == "USER_2DF", pl.col("P") < 5e-8)["ID"]
            groups = scores.filter(pl.col("ID").is_in(hits.implode()))["GROUP"]
            outcomes[noise, "plink2"].append(judge(study, scores, groups, rows))
    show(outcomes, "Noise", "Method", "Power", "FDR")


def condition(arguments: argparse.Namespace) -> None:
    """Five causes with 3% each, and one with 1.5% that lies about 20 kb from the first, in another group."""
    outcomes = defaultdict(list)
    for study, count in studies(arguments, **DESIGN):
        variants = study.cohort.variants.join(
            study.knockoffs().variants["ID", "GROUP"], on="ID", how="left", maintain_order="left"
        )
        for number in range(count):
            rows, values = causes(study, rng := random_stream(study.general.seed, "condition", number), 5)
            first = variants.row(int(rows[0]), named=True)
            apart = (variants["GROUP"] != first["GROUP"]) & (variants["CHROM"] == first["CHROM"])
            distances = abs(abs(variants["POS"] - first["POS"]) - 20_000).to_numpy()
            other = np.where(
                apart.fill_null(False) & (abs(variants["ALT_FREQ"] - 0.5) < 0.45), distances, np.inf
            ).argmin()
            trait = (
                0.19 * values.sum(axis=0)
                + 0.135 * standardize(study.cohort.genotypes[other] * 1.0)
                + rng.normal(size=values.shape[1])
            )
            scores, found = analyse(study, {"Y": trait}, condition=first["ID"])
            kept = (variants["GROUP"][int(row)] in found["GROUP"] for row in (rows[0], other))
            outcomes["--condition",].append(
                (*kept, judge(study, scores, found["GROUP"], np.append(rows[1:], other))[1])
            )
    show(outcomes, "Option", "Its own group found", "Second signal found", "FDR")


def event(arguments: argparse.Namespace) -> None:
    """Ten causes with a log hazard ratio of 0.14 for each SD. Follow-up varies, and 80% are censored."""
    outcomes = defaultdict(list)
    for study, count in studies(arguments, **DESIGN):
        for number in range(count):
            rows, values = causes(study, rng := random_stream(study.general.seed, "event", number), 10)
            onsets, ends = rng.exponential(np.exp(-0.14 * values.sum(axis=0))), rng.exponential(size=values.shape[1])
            ends *= np.quantile(onsets / ends, 0.2)
            times, events = np.minimum(onsets, ends), (onsets < ends) * 1
            for name, given in (
                ("Cox", analyse(study, {"T": times, "E": events}, event="E")),
                ("Binary", analyse(study, {"E": events})),
            ):
                outcomes[name,].append(judge(study, given[0], given[1]["GROUP"], rows))
    show(outcomes, "Model", "Power", "FDR")


def weights(arguments: argparse.Namespace) -> None:
    """300 causes with a heritability of 0.5. The alternatives are tuned on the fresh samples themselves."""
    seed, trained = arguments.seed, 10_000
    cohort, rng = simulate_cohort(samples=15_000, variants=6000, seed=seed), random_stream(seed, "weights")
    calls = cohort.genotypes[rng.choice(6000, 300, replace=False)] * 1.0
    trait = standardize(rng.normal(size=300) / calls.std(axis=1) @ calls) + rng.normal(size=15_000)
    with tempfile.TemporaryDirectory() as folder:
        first, fresh, table, out = (Path(folder, name) for name in ("first", "fresh", "table", "out"))
        for prefix, part in ((first, slice(trained)), (fresh, slice(trained, None))):
            write_bfile(prefix, cohort.samples[part], cohort.variants, [cohort.genotypes[:, part]], force=False)
        write_columns(cohort.samples, {"Y": trait}, table)
        api.run(bfile=first, pheno=table, out=out, draws=1, report=False, seed=seed, threads=arguments.threads)
        plink2("--bfile", fresh, "--score", out / "weights.tsv", "header", "cols=scoresums", "--out", fresh)
        ours = pl.read_csv(f"{fresh}.sscore", separator="\t")["SCORE1_SUM"].to_numpy()
    x = cohort.genotypes[:, :trained].astype(np.float32)
    spreads, held_out = x.std(axis=1, keepdims=True), cohort.genotypes[:, trained:]
    x = (x - x.mean(axis=1, keepdims=True)) / spreads
    ld, slopes = x @ x.T / trained, x @ trait[:trained].astype(np.float32) / trained

    def r2(score: np.ndarray) -> float:
        return np.corrcoef(score, trait[trained:])[0, 1] ** 2

    def clumped(most_r2: float) -> float:
        free, leads = np.ones(len(ld), bool), []
        for row in np.argsort(-abs(slopes)):
            if free[row]:
                leads.append(row)
                free &= ld[row] ** 2 < most_r2
        return max(map(r2, np.cumsum((slopes / spreads[:, 0])[leads, None] * held_out[leads], axis=0)))

    ridges = (
        np.linalg.solve(ld + np.float32(penalty) * np.eye(len(ld), dtype=np.float32), slopes)
        for penalty in (0.15, 0.3, 0.6, 1.2, 2.4)
    )
    row = table_printer("Score", "R2 in fresh samples")
    row("`weights.tsv`", f"{r2(ours):.3f}")
    row("Clumping and thresholding", f"{max(map(clumped, (0.05, 0.1, 0.2, 0.5))):.3f}")
    row("Ridge regression", f"{max(r2(each / spreads[:, 0] @ held_out) for each in ridges):.3f}")


if __name__ == "__main__":
    run_one(__doc__, interact, condition, event, weights)
