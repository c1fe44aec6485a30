"""Writes a fit folder. Each trait's draws are pieces, and so is its description; a long training leaves checkpoints."""

import os
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.artifacts import SCRATCH, Artifact, Folder, Workspace
from hidemk_cli.config import General, Options, SelectSettings, TrainSettings
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.knockoffs.generate import parse_shard
from hidemk_cli.knockoffs.groups import group_numbers
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.models import fit, tables, training
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.effects import NO_EFFECT
from hidemk_cli.models.response import Response
from hidemk_cli.models.study import Study
from hidemk_cli.models.tables import ROW
from hidemk_cli.runtime import log, progress
from hidemk_cli.selection.discoveries import Selection, apply_filter
from hidemk_cli.selection.layers import build_layers


@dataclass(frozen=True)
class _Checkpoints:
    workspace: Workspace
    prefix: str

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return self.workspace.arrays(path) if self.workspace.has(path := f"{self.prefix}-{name}.npz") else None

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        self.workspace.save_arrays(f"{self.prefix}-{name}.npz", arrays)


def claims_of(selection: Selection, layer: int = 0) -> fit.Claims:
    """The selection's tables must have each variant's ROW in the fit."""
    chosen = selection.layers[layer]
    leads, signals = (np.sort(selection.table(layer, sets=sets)[ROW].to_numpy()) for sets in (False, True))
    groups = chosen.groups[chosen.variants[ROW].arg_sort().to_numpy()]
    leads = leads.astype(np.int64)
    return fit.Claims(leads, np.union1d(leads, signals), groups, np.isin(groups, groups[leads]))


def fit_workspace(
    knockoffs: Knockoffs, study: Study, out: Path, settings: TrainSettings, seed: int, *, force: bool, shared: bool
) -> Workspace:
    assert isinstance(knockoffs.folder, Artifact)
    inputs = {"knockoffs": knockoffs.folder.identity, **study.fingerprints}
    recipe = {"seed": seed, "settings": training.settings_record(settings), "inputs": inputs}
    return Workspace(out, fit.FIT, recipe, force=force, shared=shared)


def untrained(folder: Folder, draws: int, traits: int, shard: str | None) -> list[tuple[int, int]]:
    """The draws and traits that a shard, which has every Nth draw, or the whole fit still lacks."""
    index, count = parse_shard(shard or "1/1")
    tasks = product(range(index - 1, draws, count), range(traits))
    return [(draw, trait) for draw, trait in tasks if not folder.has(fit.model_name(trait, draw))]


def write_fit(
    knockoffs: Knockoffs,
    study: Study,
    out: Path,
    settings: TrainSettings,
    general: General,
    *,
    force: bool,
    shard: str | None = None,
) -> None:
    """A shard only scores its draws. `general` has a device that `choose_device` gave."""
    training.check_settings(settings)
    responses, summaries = zip(*map(study.response, range(len(study.traits))))
    crew = training.Crew(knockoffs, settings, general)
    with fit_workspace(knockoffs, study, out, settings, general.seed, force=force, shared=bool(shard)) as workspace:
        if workspace.finished:
            return
        from hidemk_cli.models.methods import score_trait

        def score(columns: Columns, trait: int) -> None:
            checkpoints = _Checkpoints(workspace, f"{SCRATCH}/{trait + 1}-{columns.draw + 1}")
            scores = score_trait(columns, responses[trait], settings, general.seed, checkpoints)
            scores.scores[study.untested], scores.effect[study.untested] = 0, NO_EFFECT
            workspace.save_arrays(fit.model_name(trait, columns.draw), scores.arrays())

        def describe(originals: Columns, trait: int) -> None:
            summaries[trait].update(
                _describe(workspace, originals, responses[trait], trait, study.untested, settings, general.seed)
            )

        traits, tasks = range(len(responses)), untrained(workspace, knockoffs.draws, len(responses), shard)
        list(progress(crew.run(score, tasks), "scores", len(tasks)))
        if shard:
            log.info("shard %s is trained; after the last, the same command without it finishes the fit", shard)
            return
        list(progress(crew.run(describe, [(None, trait) for trait in traits]), "fine-mapping", len(traits)))
        workspace.save_table(
            fit.VARIANTS, knockoffs.variants.select(*VARIANT_COLUMNS, "GROUP", "PROVISIONAL_REF", "^INFO$")
        )
        log.info("%s: %d trait(s) fitted by the %s method", out, len(summaries), settings.method)
        assert isinstance(knockoffs.folder, Artifact)
        path = os.path.relpath(knockoffs.folder.path.resolve(), out.resolve())
        source = {"path": path, "plan": knockoffs.plan, "seed": knockoffs.folder.manifest["seed"]}
        workspace.finish({"traits": summaries, "knockoffs": source})


def _describe(
    workspace: Workspace,
    originals: Columns,
    response: Response,
    trait: int,
    untested: np.ndarray,
    settings: TrainSettings,
    seed: int,
) -> dict[str, Any]:
    """All that follows a trait's draws. Gives what the manifest says of it."""
    from hidemk_cli.models.description.follow_up import follow_up
    from hidemk_cli.models.description.variants import describe

    knockoffs = originals.knockoffs
    draws = [fit.Scores.of(workspace.arrays(fit.model_name(trait, draw))) for draw in range(knockoffs.draws)]
    usable = np.any([draw.usable for draw in draws], axis=0)
    summary: dict[str, Any] = {"variants_dropped": int((~usable).sum())}
    if summary["variants_dropped"]:
        log.info("trait %s: %d variants are too rare in its samples, and score 0", response.name, *summary.values())
    summary["inflation"] = round(sum(float(draw.stored.get("inflation", 0)) for draw in draws) / len(draws), 3)
    if summary["inflation"]:
        message = "trait %s: follows an ancestry that the markers measure poorly; allowing for that costs power"
        log.info(message, response.name)
    if crowds := training.crowds_of(knockoffs, [draw.scores for draw in draws], settings, response.binary):
        crowds.leader[untested] = -1
        workspace.save_arrays(fit.piece_name(trait, "crowds"), asdict(crowds))
        summary["crowds"] = count = len(np.unique(crowds.leader[crowds.leader >= 0]))
        if count:
            log.info("trait %s: effects crowd together in %d places, each tested as one group", response.name, count)
    if not workspace.has(fit.piece_name(trait, "follow-up")):
        table: pl.DataFrame = tables.score_table(knockoffs.variants, draws, crowds)
        description = describe(originals, response, group_numbers(table["GROUP"]), usable, settings, seed)
        workspace.save_arrays(fit.piece_name(trait, "description"), asdict(description))
        layers = build_layers([tables.with_sets(table, description).with_row_index(ROW)], ["fit"], ["fit"])
        claims = claims_of(apply_filter(layers, Options((SelectSettings,), None, {})[SelectSettings].fdr))
        workspace.save_arrays(
            fit.piece_name(trait, "follow-up"), asdict(follow_up(originals, response, description, claims))
        )
    return summary
