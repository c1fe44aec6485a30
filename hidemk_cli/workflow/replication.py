"""A run's discoveries, tested in a second cohort that is adjusted for its own ancestry and relatives."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.artifacts import Artifact, Folder
from hidemk_cli.cohort.overlap import shared_samples
from hidemk_cli.config import CovariateInputs, General, GenotypeInputs, KnockoffSettings, Options, TraitInputs
from hidemk_cli.errors import ArtifactError, InputError, UsageError
from hidemk_cli.inputs.alleles import AlleleMatcher
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.inputs.samples import ABSENT, NoSampleInCommon, match_samples
from hidemk_cli.inputs.text import shown
from hidemk_cli.knockoffs import generate
from hidemk_cli.knockoffs.store import Knockoffs, open_knockoffs
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.description.comparison import compare
from hidemk_cli.models.fit import Fit
from hidemk_cli.models.study import join_study
from hidemk_cli.models.tables import importance_table
from hidemk_cli.results.annotation import annotate_table
from hidemk_cli.runtime import log, thread_count
from hidemk_cli.workflow.copies import from_genotypes
from hidemk_cli.workflow.layout import RUN, Layout

SOUGHT, COMPARED = 2048, 256  # common variants, by which to recognise a sample
_GROUPS = (GenotypeInputs, TraitInputs, CovariateInputs, KnockoffSettings, General)


def replicate_run(path: Path, trait: str | None, config: str | Path | None, given: Mapping[str, Any]) -> pl.DataFrame:
    run = Artifact(path, RUN)
    layout = Layout(run.manifest["layers"], run.manifest["traits"])
    fit = Fit(path / layout.fit(0))
    index = _trait_index(fit, trait, Options(_GROUPS, config, given)[TraitInputs])
    summary, first = fit.traits[index], _first_cohort(fit)
    variants = importance_table(fit, index).with_row_index("ROW")
    found = run.table(layout.discoveries(index), {"POS": pl.Int64}).rename({"#CHROM": "CHROM"})
    candidates = _candidates(variants, found)
    conditions = variants.filter(pl.col("ID").is_in(summary.get("conditions", [])))["ROW"].to_list()

    settings = {name: fit.plan["settings"].get(name) for name in ("pcs", "geno", "min_info")}
    settings |= {"families": "none" if fit.plan["settings"]["families"] == "none" else "auto", "groups": "none"}
    settings |= {
        "chr_set": given.get("chr_set") or fit.plan["chr_set"],
        "generator": "genotype",
        "mac": 1,
        "maf": 0,
        "copies": 1,
        "draws": 1,
    }
    options = Options(_GROUPS, config, {**given, **settings})
    genotypes = generate.open_inputs(options[GenotypeInputs])
    frequency = first.variants["ALT_FREQ"].to_numpy()
    common = np.flatnonzero(np.abs(frequency - 0.5) <= max(0.4, np.quantile(np.abs(frequency - 0.5), 0.1)))
    rows = np.unique([*_spread(common, SOUGHT), *conditions, *(row for own in candidates for row in own)])
    builds = {fit.plan["build"], genotypes.build} - {None}
    matcher = AlleleMatcher(
        variants[rows].select("ROW", *VARIANT_COLUMNS), (fit.plan["chr_set"], settings["chr_set"]), len(builds) < 2
    )
    genotypes.restrict(matcher.wanted, matcher.recode)
    inputs = from_genotypes(options, (), genotypes)
    if len(inputs.traits) > 1:
        raise UsageError("--pheno-name: expected one trait")
    if (inputs.traits[0].binary, bool(inputs.traits[0].event)) != (summary["binary"], "events" in summary):
        log.warning("the trait is of another type than the run's, so its effects are on another scale")
    if inputs.environment and "levels" in summary and inputs.environment.labels != tuple(summary["levels"]):
        log.info("the levels %s and %s stand for the run's %s and %s", *inputs.environment.labels, *summary["levels"])

    with tempfile.TemporaryDirectory() as scratch:
        folder, general = Path(scratch, "second cohort"), options[General]
        generate.write_knockoffs(inputs.sources[0], folder, inputs.settings[0], general, prepare_only=True)
        second = Knockoffs(Folder(folder))
        places = matcher.places(second.variants)
        if lacking := [variants["ID"][row] for row in conditions if row not in places]:
            log.warning("the second cohort lacks %s, on which the run was conditioned", ", ".join(lacking))
        adjusted = [str(row) for row in conditions if row in places]
        study = join_study(second, inputs.traits, inputs.covariates, "auto", inputs.environment, adjusted)
        used = ~np.isnan(study.traits[0].values)
        _refuse_overlap(first, fit.description(index).analysed, second, used, places, str(genotypes.files[0]))
        originals = Columns(second, draw=None, seed=general.seed, threads=thread_count(general.threads))
        table = compare(variants, fit.description(index).levels, candidates, places, originals, study)
    tested, confirmed = table["REP_P"].count(), (table["REP_P"] < 0.05).sum()
    message = (
        "%d of %d discoveries could be tested, %d by a proxy; %d agree in sign, and %d have a one-sided P under 0.05"
    )
    log.info(message, tested, len(table), table["PROXY"].sum(), table["SAME_SIGN"].sum(), confirmed)
    return annotate_table(table, inputs.genes, source="the run") if inputs.genes else table


def _trait_index(fit: Fit, trait: str | None, asked: TraitInputs) -> int:
    names = [each["name"] for each in fit.traits]
    if (
        trait is None
        and len(names) > 1
        and (trait := next((name for name in asked.pheno_name if name in names), None)) is None
    ):
        raise UsageError(
            f"{fit.folder.path.parent}: has {len(names)} traits; choose with --trait from {', '.join(names)}"
        )
    return fit.trait_index(trait)


def _first_cohort(fit: Fit) -> Knockoffs:
    place = fit.knockoffs_path.resolve()
    first = open_knockoffs(place) if place.exists() else None
    if first is None or getattr(first.folder, "identity", None) != fit.manifest["inputs"]["knockoffs"]:
        raise ArtifactError(
            f"{place}: the run's copies are not there, and its genotypes are needed to rule out an overlap"
        )
    return first


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[:: -(-len(rows) // count) or 1]


def _candidates(variants: pl.DataFrame, found: pl.DataFrame) -> list[list[int]]:
    """For each discovery: its lead's row, then those of the rest of its credible set, the likeliest first."""
    leads = found.select(VARIANT_COLUMNS).join(
        variants.unique(VARIANT_COLUMNS, keep="first"), on=VARIANT_COLUMNS, maintain_order="left"
    )
    if "SIGNAL" not in variants.columns:
        return [[row] for row in leads["ROW"]]
    sets = variants.sort("PIP", descending=True, maintain_order=True).group_by("GROUP", "SIGNAL").agg(SET="ROW")
    leads = leads.join(sets, on=["GROUP", "SIGNAL"], how="left", maintain_order="left")
    return [[row, *(members or [])] for row, members in leads.select("ROW", "SET").rows()]


def _refuse_overlap(
    first: Knockoffs,
    analysed: np.ndarray | None,
    second: Knockoffs,
    used: np.ndarray,
    places: dict[int, int],
    source: str,
) -> None:
    """Only the samples that have the trait count, on either side."""
    if not places:
        raise InputError(f"{source}: shares no variant with the run whose alleles can be matched")
    ours = np.arange(first.sample_count) if analysed is None else np.flatnonzero(np.unpackbits(analysed))
    theirs, rows = np.flatnonzero(used), _spread(np.array(sorted(places)), COMPARED)
    try:
        namesakes = match_samples(second.samples[theirs], first.samples[ours].select("FID", "IID"), source)
    except NoSampleInCommon:
        namesakes = np.full(len(theirs), ABSENT)
    counts = first.alt_counts(rows)[:, ours].T, second.alt_counts(np.array([places[row] for row in rows]))[:, theirs].T
    if len(shared := shared_samples(*counts, namesakes)):
        names = ", ".join(map(shown, second.samples["IID"].gather(theirs[shared[:3]])))
        raise InputError(
            f"{source}: overlaps the run's cohort: {len(shared):,} of its {len(theirs):,} samples have the genotypes "
            f"of one analysed there, such as {names}; leave out any in both with --remove"
        )
