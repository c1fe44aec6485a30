"""All that the blocks, draws and shards of a folder share: the cohort, and its variants in groups and blocks."""

from dataclasses import asdict, dataclass

import numpy as np
import polars as pl

from hidemk_cli.artifacts import Workspace
from hidemk_cli.cohort.preparation import CohortFiles, prepare_cohort
from hidemk_cli.cohort.store import PATTERNS, read_originals
from hidemk_cli.config import KnockoffSettings
from hidemk_cli.inputs.chromosomes import chromosome_spans
from hidemk_cli.knockoffs import store
from hidemk_cli.knockoffs.groups import Grouping, assign_blocks, group_numbers, label_groups
from hidemk_cli.knockoffs.samplers import SAMPLERS
from hidemk_cli.runtime import log


@dataclass(frozen=True)
class Source:
    """The checked inputs of a knockoffs folder."""

    cohort: CohortFiles
    grouping: Grouping


def prepare(
    workspace: Workspace,
    source: Source,
    settings: KnockoffSettings,
    seed: int,
    threads: int,
    lender: store.Knockoffs | None,
) -> None:
    """`lender` is another layer of the same cohort, whose files are shared."""
    if lender:
        workspace.link(lender.folder, PATTERNS)
        variants, summary = lender.variants.drop("GROUP", "BLOCK"), lender.plan
    else:
        variants, summary = prepare_cohort(workspace, source.cohort, settings, seed, threads)

    def calls(rows: np.ndarray) -> np.ndarray:
        return SAMPLERS[settings.generator].calls(read_originals(workspace, rows))

    labels = label_groups(source.grouping, variants, calls, summary["samples"], settings.linkage, threads)
    groups = group_numbers(labels)
    blocks = assign_blocks(groups, chromosome_spans(variants))
    workspace.save_table(store.VARIANTS, variants.with_columns(GROUP=labels, BLOCK=pl.Series(blocks)))
    log.info("groups: %s", f"{groups.max() + 1:,}")
    from_file = {"groups": source.grouping.kind == "file", "families": source.cohort.families is not None}
    draws = settings.draw_count(summary["samples"], len(variants))
    own = {
        "settings": asdict(settings)
        | {"draws": draws}
        | {name: "file" for name in ("groups", "families") if from_file[name]},
        "grouping": source.grouping.kind,
        "counts": summary["counts"] | {"groups": int(groups.max() + 1)},
    }
    workspace.save_json(store.PLAN, summary | own)
    workspace.clear_scratch()
