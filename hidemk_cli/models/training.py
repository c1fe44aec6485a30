"""Writes a fit folder: each trait and draw is a piece, and a long training also leaves checkpoints."""

import os
from collections.abc import Iterator, Sequence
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
from hidemk_cli.models.study import Study
from hidemk_cli.runtime import choose_device, log, thread_count

BASE_MEMORY = 700 << 20
TRAITS_AT_ONCE = 16
_TYPICAL_TERMS = 3000


@dataclass(frozen=True)
class _Checkpoints:
    workspace: Workspace
    prefix: str

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return self.workspace.arrays(path) if self.workspace.has(path := f"{self.prefix}-{name}.npz") else None

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        self.workspace.save_arrays(f"{self.prefix}-{name}.npz", arrays)


def memory_needed(samples: int, variants: int, copies: int, settings: TrainSettings) -> tuple[float, float]:
    """Bytes that all traits share, and bytes for each trait that is fitted at the same time."""
    columns = variants * (copies + 1)
    seen = (
        variants
        if settings.for_comparison or not settings.screen
        else min(variants, settings.screen * settings.kernel_size)
    )
    terms = min(columns, _TYPICAL_TERMS)
    network = seen * (copies + 1) * samples if settings.method == "hidemk" else 0
    return BASE_MEMORY + 300 * variants + max(network, terms * samples), terms * (
        samples + 4 * terms
    ) + 150 * columns + 200 * samples


def batches(pending: Sequence[int], knockoffs: Knockoffs, settings: TrainSettings) -> Iterator[Sequence[int]]:
    """Traits in batches that share their passes over the knockoffs and fit in memory together."""
    variants, samples = len(knockoffs.variants), knockoffs.sample_count
    shared, each = memory_needed(samples, variants, knockoffs.copies, settings)
    limits.require_memory(shared + each, f"training on {samples:,} samples x {variants:,} variants")
    size = int(np.clip((limits.memory_limit() - shared) / (3 * each), 1, TRAITS_AT_ONCE))
    return (pending[first : first + size] for first in range(0, len(pending), size))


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


def write_fit(
    knockoffs: Knockoffs, study: Study, out: Path, settings: TrainSettings, general: General, *, force: bool
) -> None:
    assert isinstance(knockoffs.folder, Artifact)
    check_settings(settings)
    responses, summaries = zip(*map(study.response, range(len(study.traits))))
    batches([], knockoffs, settings)
    device, threads = choose_device(general.device), thread_count(general.threads)
    inputs = {"knockoffs": knockoffs.folder.identity, **study.fingerprints}
    recipe = {"seed": general.seed, "settings": settings_record(settings), "inputs": inputs}
    with Workspace(out, fit.FIT, recipe, force=force) as workspace:
        if workspace.finished:
            return
        from hidemk_cli.models.methods import score_traits

        for draw in range(knockoffs.draws):
            columns = Columns(knockoffs, draw=draw, seed=general.seed, threads=threads, device=device)
            pending = [trait for trait in range(len(responses)) if not workspace.has(fit.model_name(trait, draw))]
            for batch in batches(pending, knockoffs, settings):
                checkpoints = [_Checkpoints(workspace, f"{SCRATCH}/{trait + 1}-{draw + 1}") for trait in batch]
                found = score_traits(
                    columns, [responses[trait] for trait in batch], settings, general.seed, checkpoints
                )
                for trait, scores in zip(batch, found):
                    workspace.save_arrays(fit.model_name(trait, draw), scores.arrays())
        for trait, summary in enumerate(summaries):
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
