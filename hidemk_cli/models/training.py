"""Writes a fit folder: each trait and draw is a piece, and a long training also leaves checkpoints."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from hidemk_cli import limits
from hidemk_cli.artifacts import SCRATCH, Artifact, Workspace
from hidemk_cli.config import General, TrainSettings
from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.models import fit
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.posterior.crowding import Crowds, find_crowds
from hidemk_cli.models.study import Study
from hidemk_cli.runtime import CACHE_BYTES, choose_device, log, thread_count

BASE_MEMORY = 700 << 20
_ROWS_HELD = 3000  # unpacked, in the scan for pairs or the lasso's working set


@dataclass(frozen=True)
class _Checkpoints:
    workspace: Workspace
    prefix: str

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return self.workspace.arrays(path) if self.workspace.has(path := f"{self.prefix}-{name}.npz") else None

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        self.workspace.save_arrays(f"{self.prefix}-{name}.npz", arrays)


def memory_needed(samples: int, variants: int, copies: int, settings: TrainSettings) -> float:
    """In bytes."""
    columns, everything = variants * (copies + 1), settings.for_comparison or not settings.screen
    seen = variants if everything else min(variants, settings.screen * settings.kernel_size)
    network = seen * (copies + 1) * samples if settings.method == "hidemk" else 0
    caches = 3 * min(CACHE_BYTES, columns * samples / 4)
    return BASE_MEMORY + caches + 300 * columns + max(network, min(columns, _ROWS_HELD) * samples) + 400 * samples


def require_room(knockoffs: Knockoffs, settings: TrainSettings) -> None:
    samples, variants = knockoffs.sample_count, len(knockoffs.variants)
    needed = memory_needed(samples, variants, knockoffs.copies, settings)
    limits.require_memory(needed, f"training on {samples:,} samples x {variants:,} variants")


def check_settings(settings: TrainSettings) -> None:
    if settings.for_comparison:
        name = "the marginal method" if settings.method == "marginal" else f"the {settings.recipe} recipe"
        log.warning("%s is for comparison: its FDR can exceed the target", name)
    elif settings.method != "hidemk" and settings.recipe != "default":
        log.info("--method %s has no recipe, so `%s` is not used", settings.method, settings.recipe)
    if not settings.l1:
        raise UsageError("l1: expected at least one weight")


def settings_record(settings: TrainSettings) -> dict[str, object]:
    """Contents, never paths, so that inputs may move."""
    return asdict(settings) | ({} if settings.families in ("auto", "none") else {"families": "file"})


def crowds_of(knockoffs: Knockoffs, draws: list[np.ndarray], settings: TrainSettings) -> Crowds | None:
    """From each draw's scores. Groups that the user has chosen are left as they are."""
    if (
        settings.method != "hidemk"
        or settings.for_comparison
        or not settings.merge_crowds
        or knockoffs.plan["grouping"] != "ld"
    ):
        return None
    return find_crowds(draws, knockoffs.groups, knockoffs.variants["CONTIG"].rle_id().to_numpy())


def write_fit(
    knockoffs: Knockoffs, study: Study, out: Path, settings: TrainSettings, general: General, *, force: bool
) -> None:
    assert isinstance(knockoffs.folder, Artifact)
    check_settings(settings)
    responses, summaries = zip(*map(study.response, range(len(study.traits))))
    require_room(knockoffs, settings)
    device, threads = choose_device(general.device), thread_count(general.threads)
    inputs = {"knockoffs": knockoffs.folder.identity, **study.fingerprints}
    recipe = {"seed": general.seed, "settings": settings_record(settings), "inputs": inputs}
    with Workspace(out, fit.FIT, recipe, force=force) as workspace:
        if workspace.finished:
            return
        from hidemk_cli.models.methods import score_trait

        for draw in range(knockoffs.draws):
            columns = Columns(knockoffs, draw=draw, seed=general.seed, threads=threads, device=device)
            for trait, response in enumerate(responses):
                if not workspace.has(name := fit.model_name(trait, draw)):
                    checkpoints = _Checkpoints(workspace, f"{SCRATCH}/{trait + 1}-{draw + 1}")
                    workspace.save_arrays(
                        name, score_trait(columns, response, settings, general.seed, checkpoints).arrays()
                    )
        for trait, summary in enumerate(summaries):
            draws = [workspace.arrays(fit.model_name(trait, draw))["scores"] for draw in range(knockoffs.draws)]
            if crowds := crowds_of(knockoffs, draws, settings):
                workspace.save_arrays(fit.crowds_name(trait), asdict(crowds))
                summary["crowds"] = count = len(np.unique(crowds.leader[crowds.leader >= 0]))
                if count:
                    log.info(
                        "trait %s: effects crowd together in %d places, each tested as one group",
                        summary["name"],
                        count,
                    )
            summary["variants_dropped"] = dropped = int((~workspace.arrays(fit.model_name(trait, 0))["usable"]).sum())
            if dropped:
                log.info("trait %s: %d variants are too rare in its samples, and score 0", summary["name"], dropped)
        workspace.save_table(fit.VARIANTS, knockoffs.variants.select(*VARIANT_COLUMNS, "GROUP", "PROVISIONAL_REF"))
        log.info("%s: %d trait(s) fitted by the %s method", out, len(summaries), settings.method)
        path = os.path.relpath(knockoffs.folder.path.resolve(), out.resolve())
        workspace.finish(
            {
                "traits": summaries,
                "knockoffs": {"path": path, "plan": knockoffs.plan, "seed": knockoffs.folder.manifest["seed"]},
            }
        )
