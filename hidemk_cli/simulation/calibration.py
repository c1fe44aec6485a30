"""The FDR and the power on a user's own genotypes, from traits planted on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.config import General, PlantingSettings, SelectSettings, TrainSettings
from hidemk_cli.devices import choose_device
from hidemk_cli.errors import InputError
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.fit import Scores
from hidemk_cli.models.methods import score_trait
from hidemk_cli.models.response import Response
from hidemk_cli.models.study import covariates_of, families_of
from hidemk_cli.models.tables import score_table
from hidemk_cli.models.training import Crew, check_settings, crowds_of
from hidemk_cli.runtime import log, progress, quietly, random_stream
from hidemk_cli.selection.discoveries import select_groups
from hidemk_cli.simulation.background import plant_background
from hidemk_cli.simulation.planting import plant
from hidemk_cli.simulation.traits import PlantedTrait

TRAITS_PER_HALF = 10


@dataclass(frozen=True)
class Originals:
    """A folder's ALT counts, read on demand."""

    knockoffs: Knockoffs

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.knockoffs.variants), self.knockoffs.sample_count

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values, scale = self.knockoffs.read(rows, 0, np.zeros(len(rows), int))[:, : self.shape[1]], self.knockoffs.scale
        return (values + scale // 2) // scale


def plant_traits(
    knockoffs: Knockoffs, planting: PlantingSettings, count: int, seed: int, families: np.ndarray | None
) -> list[PlantedTrait]:
    """A folder's groups are a burden trait's genes. With ancestry, only half of the genome is analysed."""
    variants, sex, originals = knockoffs.variants, knockoffs.samples["SEX"].to_numpy(), Originals(knockoffs)
    chromosomes = np.where(variants["SEX_LINKED"], -1, variants["CONTIG"].rle_id().cast(pl.Int64))
    nuisance: dict[str, Any] = {
        "families": families if families is not None and 1 < families.max() + 1 < len(families) else None,
        "sex": sex if variants["SEX_LINKED"].any() and np.ptp(sex) else None,
    }
    shares = zip(nuisance.items(), (planting.family_share, planting.sex_share))
    effects = [f"{name} ({share:.0%})" for (name, values), share in shares if values is not None and share]
    traits, background = [], None
    for number in range(count):
        rng = random_stream(seed, "calibration", number)
        if planting.ancestry_share and number % TRAITS_PER_HALF == 0:
            background = plant_background(originals, chromosomes, random_stream(seed, "background", number))
        counted = ~np.isin(np.arange(len(variants)), background.rows) if background else None
        ancestry = background.effect(rng) if background else None
        trait = plant(
            originals, variants, planting, rng, genes=knockoffs.groups, ancestry=ancestry, eligible=counted, **nuisance
        )
        traits.append(replace(trait, counted=counted))
    if background:
        effects.append(
            f"ancestry ({planting.ancestry_share:.0%}; through half of the chromosomes, which is not analysed)"
        )
    elif planting.ancestry_share:
        log.warning("ancestry is not planted, and so not checked: that takes two autosomes")
    log.info("planted %d %s traits%s", count, planting.kind, f", with effects of {', '.join(effects)}" * bool(effects))
    return traits


def importance_tables(
    knockoffs: Knockoffs, traits: Sequence[PlantedTrait], settings: TrainSettings, general: General
) -> Iterator[pl.DataFrame]:
    """The scores that `train` would give each trait."""
    families, known = families_of(knockoffs, settings.families), covariates_of(knockoffs, settings.families)
    responses, crew = [], Crew(knockoffs, settings, general)
    for number, trait in enumerate(traits, 1):
        covariates = np.column_stack([known.values, *([] if trait.covariate is None else [trait.covariate])])
        leftovers = np.zeros(covariates.shape[1])
        leftovers[: len(known.names)] = [knockoffs.leftovers.get(name, 0) for name in known.names]
        binary = trait.values.dtype == np.int8
        responses.append(
            Response(f"planted {number}", trait.values.astype(float), binary, covariates, families, leftovers)
        )

    def score(columns: Columns, trait: int) -> Scores:
        return score_trait(columns, responses[trait], settings, general.seed, tested=traits[trait].counted)

    for first in range(0, len(traits), TRAITS_PER_HALF):
        batch = range(first, min(first + TRAITS_PER_HALF, len(traits)))
        scores = list(crew.run(score, [(draw, trait) for draw in range(knockoffs.draws) for trait in batch]))
        for number in batch:
            draws = scores[number - first :: len(batch)]
            crowds = crowds_of(knockoffs, [each.scores for each in draws], settings, responses[number].binary)
            yield score_table(knockoffs.variants, draws, crowds)


def judge(
    tables: Sequence[pl.DataFrame],
    causal: np.ndarray,
    fdr: Sequence[float],
    guarantee: bool = False,
) -> list[dict[str, float]]:
    """For each layer. A group is true if it holds a causal variant, and power is the share of those found."""
    selection, outcomes = select_groups(tables, fdr=fdr, guarantee=guarantee), []
    for layer, table in enumerate(tables):
        true, found = set(table["GROUP"].gather(causal)), set(selection.table(layer)["GROUP"])
        power = len(found & true) / len(true) if true else np.nan
        outcomes.append({"FDR": len(found - true) / max(1, len(found)), "POWER": power, "DISCOVERIES": len(found)})
    return outcomes


def summarize(outcomes: pl.DataFrame, *by: str) -> pl.DataFrame:
    """Means over traits, with standard errors."""
    measures = [
        (statistic.fill_nan(None).round(4).alias(name + suffix))
        for name in ("FDR", "POWER")
        for suffix, statistic in (("", pl.mean(name)), ("_SE", pl.std(name) / pl.len().sqrt()))
    ]
    return outcomes.group_by(*by, maintain_order=True).agg(
        pl.len().alias("TRAITS"), *measures, pl.mean("DISCOVERIES").round(2)
    )


def calibrate(
    layers: Sequence[Knockoffs],
    planting: PlantingSettings,
    settings: TrainSettings,
    select: SelectSettings,
    general: General,
    count: int,
    planted_families: str,
) -> pl.DataFrame:
    """One folder gives a row for each target. Several are filtered together as layers, and give a row each."""
    for other in layers[1:]:
        if not other.samples["IID"].equals(layers[0].samples["IID"]) or not other.variants["ID"].equals(
            layers[0].variants["ID"]
        ):
            raise InputError(f"{other.folder.path}: its samples or variants are not those of {layers[0].folder.path}")
    check_settings(settings)
    general = General(general.seed, general.threads, choose_device(general.device))
    traits = plant_traits(layers[-1], planting, count, general.seed, families_of(layers[-1], planted_families))
    target_sets = [select.fdr] if len(layers) > 1 else [(target,) for target in select.fdr]
    rows = []
    scored = zip(traits, *(importance_tables(layer, traits, settings, general) for layer in layers))
    with quietly():
        for trait, *tables in progress(scored, "planted traits", count):
            for targets in target_sets:
                for index, outcome in enumerate(judge(tables, trait.causal, targets, select.guarantee)):
                    rows.append(
                        {
                            "KNOCKOFFS": str(layers[index].folder.path),
                            "TARGET": targets[index % len(targets)],
                            **outcome,
                        }
                    )
    summary = summarize(pl.DataFrame(rows), "KNOCKOFFS", "TARGET")
    for name, target, fdr, error in summary.select("KNOCKOFFS", "TARGET", "FDR", "FDR_SE").iter_rows():
        if fdr - 2 * (error or 0) > target:
            log.warning("%s: the FDR, %.3f, is more than two standard errors above its target of %g", name, fdr, target)
    return summary
