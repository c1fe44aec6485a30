"""Groupings, layers, burdens and draws on simulated genotypes, at a target FDR of 0.1.

python scripts/groupings.py layers --replicates 100
python scripts/groupings.py burden
python scripts/groupings.py draws
python scripts/groupings.py resequencing
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from studies import estimate, run_one, studies, table_printer

from hidemk_cli import api
from hidemk_cli.inputs.scores import score_name
from hidemk_cli.simulation import files
from hidemk_cli.simulation.calibration import judge
from hidemk_cli.simulation.traits import plant_trait

FDR = [0.1]
Results = dict[str, list[dict[str, float]]]


def show(results: Results, *keys: str) -> None:
    row = table_printer("", *keys)
    for name, outcomes in results.items():
        row(name, *(estimate([each[key] for each in outcomes]) for key in keys))


def layers(arguments: argparse.Namespace) -> None:
    """Each grouping alone, and three of them as layers."""
    results: Results = defaultdict(list)
    for study, count in studies(arguments, samples=5000, variants=600):
        traits = study.plant("layers", count, causal=8, min_maf=0.05, heritability=0.2)
        folders = {spec: study.knockoffs(groups=spec) for spec in ("none", "ld", "genes")}
        for trait, *tables in zip(traits, *(study.score(folder, traits) for folder in folders.values())):
            causal = study.rows(folders["ld"], trait)
            for spec, table, layered in zip(folders, tables, judge(tables, causal, FDR)):
                results[f"`{spec}` alone"] += judge([table], causal, FDR)
                results[f"`{spec}` as a layer"].append(layered)
    show(dict(sorted(results.items(), key=lambda item: "layer" in item[0])), "POWER", "FDR")


def burden(arguments: argparse.Namespace) -> None:
    """Eight genes, in each of which half of the variants under 0.5% are causal. Outcomes count genes."""
    results: Results = defaultdict(list)
    for study, count in studies(arguments, kind="sequence", samples=5000, variants=4000, loci=10):
        genes, ld = (study.knockoffs(groups=spec, mac=1) for spec in ("genes", "ld"))
        numbers = np.where(genes.variants["GROUP"].str.starts_with("GENE").to_numpy(), genes.groups, -1)
        traits = study.plant("burden", count, kind="burden", causal=8, heritability=0.06, groups=numbers)
        for trait, by_gene, by_ld in zip(traits, study.score(genes, traits), study.score(ld, traits)):
            results["The gene layer"] += judge([by_gene], trait.causal, FDR)
            members = api.select(by_ld, variants=True)["ID"].implode()
            pointed, true = (
                set(by_gene.filter(pl.col("ID").is_in(members))["GROUP"]),
                set(by_gene["GROUP"].gather(trait.causal)),
            )
            outcome = {"POWER": len(pointed & true) / len(true), "FDR": len(pointed - true) / max(1, len(pointed))}
            results["Genes that the `ld` layer points to"].append(outcome)
    show(results, "POWER", "FDR")


def draws(arguments: argparse.Namespace) -> None:
    """The same traits under two seeds."""
    results: Results = defaultdict(list)
    for study, count in studies(arguments, samples=4000, variants=500):
        traits = study.plant("draws", count, causal=20, min_maf=0.05, heritability=0.2)
        seeded = [replace(study, general=replace(study.general, seed=study.general.seed + step)) for step in (0, 1)]
        folders = [each.knockoffs(draws=12, seed=each.general.seed) for each in seeded]
        for trait, *pair in zip(traits, *(each.score(folder, traits) for each, folder in zip(seeded, folders))):
            for kept in (1, 2, 3, 6, 12):
                later = [score_name(copy, draw) for copy in range(6) for draw in range(kept, 12)]
                name, tables = f"{kept} draw(s)", [table.drop(later) for table in pair]
                one, two = (set(api.select(table)["GROUP"]) for table in tables)
                outcomes = [judge([table], study.rows(folders[0], trait), FDR)[0] for table in tables]
                means = {key: np.mean([each[key] for each in outcomes]) for key in ("POWER", "FDR")}
                results[name].append({**means, "JACCARD": len(one & two) / len(one | two) if one | two else 0})
    show(results, "JACCARD", "POWER", "FDR")


def resequencing(arguments: argparse.Namespace) -> None:
    """The size of the talk's data, 5,335 x 768 in 85 genes, by the command line. Ten genes hold 20 causal ones."""
    results: Results = defaultdict(list)
    for study, count in studies(arguments, kind="pruned", samples=5335, variants=768, loci=17):
        cohort, prefix, rng = study.cohort, study.prefix, np.random.default_rng(study.general.seed)
        gene = np.concatenate(
            [
                5 * locus + np.arange(len(rows)) * 5 // len(rows)
                for locus, rows in enumerate(np.array_split(np.arange(768), 17))
            ]
        )
        cohort.variants.select("ID", GROUP=pl.format("G{}", pl.Series(gene))).write_csv(
            groups := Path(f"{prefix}.genes"), separator="\t"
        )
        traits, causal = {}, {}
        for name in (f"Y{number}" for number in range(count)):
            rows = np.flatnonzero(np.isin(gene, rng.choice(85, 10, replace=False)))
            trait = plant_trait(cohort.genotypes[rows], cohort.variants[rows], rng, causal=20, heritability=0.1)
            traits[name], causal[name] = trait.values, rows[trait.causal]
        files.write_columns(cohort.samples, traits, pheno := Path(f"{prefix}.pheno"))
        command = [
            "run",
            "--bfile",
            prefix,
            "--pheno",
            pheno,
            "--pheno-name",
            ",".join(traits),
            "--layers",
            f"none,{groups}",
        ]
        command += ["--out", (out := prefix.parent / "run"), "--threads", arguments.threads, "--no-report", "--quiet"]
        subprocess.run([sys.executable, "-m", "hidemk_cli", *map(str, command)], check=True)
        for name, rows in causal.items():
            fine, coarse = (out / name / f"importance.{layer}.tsv" for layer in ("none", "cohort"))
            for label, tables in (("The variant layer alone", [fine]), ("Both layers", [fine, coarse])):
                found = np.flatnonzero(cohort.variants["ID"].is_in(api.select(*tables, variants=True)["ID"].implode()))
                outcome = {}
                for unit, chosen, true in (
                    ("Variant", set(found), set(rows)),
                    ("Gene", set(gene[found]), set(gene[rows])),
                ):
                    outcome |= {
                        f"{unit} power": len(chosen & true) / len(true),
                        f"{unit} FDR": len(chosen - true) / max(1, len(chosen)),
                    }
                results[label].append(outcome)
    show(results, "Variant power", "Variant FDR", "Gene power", "Gene FDR")


if __name__ == "__main__":
    run_one(__doc__, layers, burden, draws, resequencing)
