"""Checks of the fine-mapping.

python scripts/finemapping.py calibration    # the share of causal variants, by PIP
python scripts/finemapping.py example        # susieR's N3finemapping; needs Debian's r-cran-susier
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from studies import run_one, studies, table_printer

from hidemk_cli import api
from hidemk_cli.inputs.calls import MISSING
from hidemk_cli.results.bfile import write_bfile
from hidemk_cli.simulation import files

TRAITS = {
    "10 effects": {"causal": 10, "heritability": 0.08},
    "100 effects": {"kind": "polygenic", "causal": 100, "heritability": 0.5},
    "10 effects, binary": {"causal": 10, "heritability": 0.2, "prevalence": 0.2},
}
EXAMPLE = """suppressMessages(library(susieR)); data(N3finemapping); attach(N3finemapping)
write.table(t(X), "x", row.names = FALSE, col.names = FALSE); write.table(Y, "y", row.names = FALSE, col.names = FALSE)
for (trait in 1:2) for (set in susie(X, Y[, trait])$sets$cs) cat(trait, set, "\n")"""


def calibration(arguments: argparse.Namespace) -> None:
    chances, causal = [], []
    for study, count in studies(arguments, samples=5000, variants=1500, loci=3):
        knockoffs = study.knockoffs(draws=1, copies=1)  # PIP does not depend on the copies
        traits = {
            f"{name} {number}".replace(",", ""): trait
            for name, design in TRAITS.items()
            for number, trait in enumerate(study.plant(name, count, **design))
        }
        pheno, out = study.prefix.with_suffix(".traits"), study.prefix.with_suffix(".fit")
        files.write_columns(study.cohort.samples, {name: trait.values for name, trait in traits.items()}, pheno)
        options = {"pheno": pheno, "pheno_name": [*traits], "method": "marginal", "threads": arguments.threads}
        fit = api.train(knockoffs.folder.path, out=out, **options)
        for name, trait in traits.items():
            chances += api.importance(fit, pheno_name=name)["PIP"].to_list()
            causal += np.isin(np.arange(len(knockoffs.variants)), study.rows(knockoffs, trait)).tolist()
    table = pl.DataFrame({"PIP": chances, "CAUSAL": causal}).with_columns(BIN=(pl.col("PIP") * 5).floor().clip(0, 4))
    row = table_printer("PIP", "Variants", "Mean PIP", "Share that is causal")
    for low, *cells in table.group_by("BIN").agg(pl.len(), pl.mean("PIP", "CAUSAL")).sort("BIN").rows():
        row(f"{low / 5:g} to {(low + 1) / 5:g}", f"{cells[0]:,}", *(f"{cell:.3f}" for cell in cells[1:]))


def example(arguments: argparse.Namespace) -> None:
    """Its genotypes are centred, and their gaps hold the mean. Variants are named by their column, from 1."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        theirs = subprocess.check_output(["Rscript", "-e", EXAMPLE], cwd=folder, text=True).splitlines()
        values, traits = np.loadtxt(folder / "x"), np.loadtxt(folder / "y")
        counts = values - values.min(axis=1, keepdims=True)
        calls = np.where(np.abs(counts - counts.round()) < 1e-6, counts.round(), MISSING).astype(np.int8)
        samples = pl.DataFrame({"FID": "0", "IID": [f"s{number}" for number in range(len(traits))], "SEX": 0})
        numbers = np.arange(len(calls)) + 1
        sites = pl.DataFrame({"CHROM": "1", "POS": numbers, "ID": numbers, "REF": "A", "ALT": "G"})
        write_bfile(folder / "g", samples, sites, [calls], force=False)
        files.write_columns(samples, {"1": traits[:, 0], "2": traits[:, 1]}, folder / "traits")
        options = {"seed": arguments.seed, "threads": arguments.threads, "report": False}
        api.run(bfile=folder / "g", pheno=folder / "traits", pheno_name="1,2", out=folder / "run", **options)
        row = table_printer("Trait", "susieR's set", "hidemk's", "In both", "hidemk's lead", "Its PIP")
        for trait in "12":
            ours = pl.read_csv(folder / "run" / trait / "credible_sets.tsv", separator="\t", infer_schema=False)
            left = {frozenset(each["CS"].split(",")): each for each in ours.iter_rows(named=True)}
            for members in (set(line.split()[1:]) for line in theirs if line[0] == trait):
                match = next((each for each in left if each & members), frozenset())
                lead = left.pop(match, {"ID": "-", "PIP": "-"})
                row(trait, len(members), len(match), len(match & members), lead["ID"], lead["PIP"])
            for members, lead in left.items():
                row(trait, 0, len(members), 0, lead["ID"], lead["PIP"])


if __name__ == "__main__":
    run_one(__doc__, calibration, example)
