"""hidemk against BOLT-LMM followed by SuSiE, on the same simulated genome and traits, at a target FDR of 0.1.

python scripts/compare.py --replicates 2     # needs Debian's bolt-lmm and r-cran-susier

Both are scored on hidemk's LD groups. Resolution is the sum of 1 / size over the credible sets that hold a cause.
The peers get the mixture model, in-sample LD, the true borders of the loci, and each of two numbers of effects a locus:
SuSiE's default and half as many again as there truly are. Each of their figures is that of the better one.
"""

import os
import resource
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtri
from studies import Study, parser, studies, table_printer

from hidemk_cli import api
from hidemk_cli.simulation import files

TARGET, COVERAGE, PER_LOCUS = 0.1, 0.95, 500
TRAITS = {30: 0.1, 300: 0.5, 1000: 0.7}  # causal variants, and their heritability
Outcome = dict[str, float]


def cpu_seconds(*command: object) -> float:
    """Libraries get one thread unless the command says otherwise, so that no program is charged for idle ones."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    single = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=single)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stdout[-1000:]}{done.stderr[-1000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def hidemk_seconds(*arguments: object) -> float:
    return cpu_seconds(sys.executable, "-m", "hidemk_cli", *arguments, "--threads", 1)


def bolt_seconds(prefix: Path, pheno: Path, name: str, out: Path, threads: int = 1) -> float:
    header, rest = pheno.read_text().split("\n", 1)
    (table := out.with_suffix(".pheno")).write_text(f"{header.lstrip('#')}\n{rest}")
    model = ["--lmmForceNonInf", "--LDscoresUseChip", "--numThreads", threads]
    return cpu_seconds("bolt", "--bfile", prefix, "--phenoFile", table, "--phenoCol", name, "--statsFile", out, *model)


def resolution(sets: list[set[int]], causal: set[int]) -> float:
    return sum(1 / len(members) for members in sets if members & causal)


def score_hidemk(table: pl.DataFrame, rows: dict[str, int], causal: set[int]) -> Outcome:
    found = api.select(table, fdr=TARGET)
    true = found.filter(pl.col("GROUP").is_in([g for name, g in table["ID", "GROUP"].rows() if rows[name] in causal]))
    sets = [{rows[name] for name in members.split(",")} for members in true["CS"]]
    return {"true": len(true), "false": len(found) - len(true), "resolution": resolution(sets, causal)}


def score_susie(effects: pl.DataFrame, groups: np.ndarray, causal: set[int]) -> Outcome:
    """Groups are taken in order of their chance of an effect, while the expected share of false ones meets the target.

    The sets are SuSiE's own or, if those do better, one within each true discovery, as hidemk has them.
    """
    effects = effects.with_columns(GROUP=pl.Series(groups).gather(effects["ROW"])).sort("ALPHA", descending=True)
    shares = effects.group_by("GROUP", "EFFECT").agg("ROW", "ALPHA", SHARE=pl.sum("ALPHA").clip(0, 1))
    ranked = shares.group_by("GROUP").agg(
        pl.col("ROW", "ALPHA").sort_by("SHARE").last(), NULL=(1 - pl.col("SHARE")).product()
    )
    found = ranked.sort("NULL").filter(pl.col("NULL").cum_sum() <= TARGET * pl.int_range(1, pl.len() + 1))
    true = found.filter(pl.col("GROUP").is_in(groups[[*causal]].tolist()))
    within = [
        set(rows[: 1 + np.searchsorted(np.cumsum(alpha), COVERAGE * sum(alpha))])
        for rows, alpha in true["ROW", "ALPHA"].rows()
    ]
    own = [set(rows) for rows in effects.filter("IN_SET").group_by("EFFECT").agg("ROW")["ROW"].to_list()]
    best = max(resolution(sets, causal) for sets in (within, own))
    return {"true": len(true), "false": len(found) - len(true), "resolution": best}


def run_peers(study: Study, name: str, groups: np.ndarray, causal: set[int]) -> Outcome:
    prefix, (variants, samples) = study.prefix, study.cohort.genotypes.shape
    stats, z, ld, out = (prefix.with_suffix(suffix) for suffix in (".bolt", ".z", ".ld", ".susie"))
    seconds = bolt_seconds(prefix, prefix.with_suffix(".traits"), name, stats)
    tests = pl.read_csv(stats, separator="\t", infer_schema_length=None)
    assert tests["SNP"].equals(study.cohort.variants["ID"])
    scores = -ndtri(tests["P_BOLT_LMM"].to_numpy().clip(1e-300) / 2) * np.sign(tests["BETA"].to_numpy())
    pl.DataFrame({"LOCUS": np.arange(variants) // PER_LOCUS, "Z": scores}).write_csv(z, separator="\t")
    if not ld.exists():
        np.array([np.corrcoef(calls) for calls in study.cohort.genotypes.reshape(-1, PER_LOCUS, samples)]).tofile(ld)
    outcomes = []
    for count in {10, max(10, round(1.5 * len(causal) * PER_LOCUS / variants))}:
        spent = cpu_seconds("Rscript", Path(__file__).with_name("susie.R"), z, ld, samples, count, out)
        effects = pl.read_csv(out, separator="\t", infer_schema_length=None)
        outcomes.append(score_susie(effects, groups, causal) | {"seconds": seconds + spent, "first step": seconds})
    return max(outcomes, key=lambda each: each["true"]) | {"resolution": max(each["resolution"] for each in outcomes)}


def main() -> None:
    options = parser(__doc__, replicates=2)
    options.add_argument("--samples", type=int, default=10_000)
    options.add_argument("--loci", type=int, default=30, help=f"of {PER_LOCUS} variants each")
    options.add_argument("--causal", type=int, nargs="+", choices=TRAITS, default=[*TRAITS])
    arguments = options.parse_args()
    results: dict[tuple[int, str], list[Outcome]] = defaultdict(list)
    design = {"samples": arguments.samples, "variants": PER_LOCUS * arguments.loci, "loci": arguments.loci}
    for study, count in studies(arguments, **design):
        prefix, copies = study.prefix, study.prefix.with_suffix(".knockoffs")
        drawing = hidemk_seconds("knockoffs", "--bfile", prefix, "--out", copies, "--seed", study.general.seed)
        rows = {name: row for row, name in enumerate(study.cohort.variants["ID"])}
        table = pl.read_csv(copies / "variants.tsv", separator="\t", infer_schema=False)
        groups = np.arange(len(rows)) + len(rows)  # a variant that is too rare for hidemk is a group of its own
        groups[[rows[name] for name in table["ID"]]] = table["GROUP"].rank("dense")
        for size in arguments.causal:
            traits = study.plant(f"{size}", count, kind="polygenic", causal=size, heritability=TRAITS[size])
            for number, trait in enumerate(traits):
                pheno, fit = prefix.with_suffix(".traits"), prefix.with_suffix(f".fit{size}-{number}")
                files.write_columns(study.cohort.samples, {"Y": trait.values}, pheno, force=True)
                seconds, causal = hidemk_seconds("train", copies, "--pheno", pheno, "--out", fit), set(trait.causal)
                ours = score_hidemk(api.importance(fit), rows, causal)
                results[size, "hidemk"].append(ours | {"seconds": drawing + seconds, "first step": drawing})
                results[size, "BOLT-LMM, then SuSiE"].append(run_peers(study, "Y", groups, causal))
    row = table_printer("Causal variants", "Method", "True", "False", "Resolution", "CPU seconds", "In the first step")
    for (size, method), outcomes in results.items():
        means = pl.DataFrame(outcomes).mean().row(0)
        row(f"{size:,}", method, *(f"{mean:.1f}" for mean in means[:3]), *(f"{mean:.0f}" for mean in means[3:]))


if __name__ == "__main__":
    main()
