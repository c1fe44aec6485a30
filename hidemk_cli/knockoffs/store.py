"""The knockoffs folder: its file names, and reading it. docs/formats.md describes the format."""

from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.artifacts import MANIFEST, SCRATCH, Artifact, Folder, Kind
from hidemk_cli.cohort import store as cohort
from hidemk_cli.cohort.packing import unpack
from hidemk_cli.cohort.relatives import Kinship
from hidemk_cli.errors import ArtifactError
from hidemk_cli.inputs.covariates import Covariates
from hidemk_cli.knockoffs.groups import group_numbers
from hidemk_cli.knockoffs.samplers import SAMPLERS

PLAN, VARIANTS = "plan.json", "variants.tsv"
_BLOCK = "[0-9]" * 6
KNOCKOFFS = Kind(
    "knockoffs",
    (
        *(PLAN, VARIANTS, *cohort.PATTERNS, f"copies/[0-9]*-{_BLOCK}.npy"),
        *("shards/[0-9]*-of-[0-9]*.json", f"{SCRATCH}/variants.tsv", f"{SCRATCH}/counts.json"),
        *(f"{SCRATCH}/{kind}-[0-9]*.npy" for kind in ("calls", "dosages", "filled")),
    ),
    private=True,
)


def copies_name(draw: int, block: int) -> str:
    return f"copies/{draw + 1}-{block:06}.npy"


def shard_name(index: int, count: int) -> str:
    return f"shards/{index}-of-{count}.json"


def missing_shards(folder: Path) -> tuple[list[int], int] | None:
    """Of the split into N shards that is nearest its end: those not yet finished, and N. None if there is no split."""
    counts = {int(path.stem.split("-of-")[1]) for path in folder.glob("shards/[0-9]*-of-[0-9]*.json")}
    splits = [([i for i in range(1, n + 1) if not (folder / shard_name(i, n)).exists()], n) for n in sorted(counts)]
    return min(splits, key=lambda split: len(split[0]), default=None)


class Knockoffs:
    """Originals and copies by block. Rows count the variants in genome order."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.plan = folder.json(PLAN)
        self.settings = self.plan["settings"]
        self.copies: int = self.settings["copies"]
        self.draws: int = self.settings["draws"]
        self.sample_count: int = self.plan["samples"]
        self.sampler = SAMPLERS[self.settings["generator"]]
        self.scale = self.sampler.scale

    @cached_property
    def variants(self) -> pl.DataFrame:
        types = {"POS": pl.Int64, "BLOCK": pl.Int64, "ALT_FREQ": pl.Float64, "PROVISIONAL_REF": pl.Boolean}
        table = self.folder.table(VARIANTS, types)
        in_format_1 = "SEX_LINKED" not in table.columns
        return table.with_columns(SEX_LINKED=pl.col("CONTIG") == "X" if in_format_1 else pl.col("SEX_LINKED") == "true")

    @cached_property
    def samples(self) -> pl.DataFrame:
        return self.folder.table(cohort.SAMPLES, {"SEX": pl.Int8, "FAMILY": pl.Int64})

    @cached_property
    def covariates(self) -> Covariates:
        return Covariates(self.plan["covariates"], np.array(self.folder.array(cohort.COVARIATES)))

    @cached_property
    def kinship(self) -> Kinship:
        if not self.folder.has(cohort.KINSHIP):  # format 1
            return Kinship.unrelated(self.sample_count)
        return Kinship.from_array(self.folder.array(cohort.KINSHIP))

    @cached_property
    def groups(self) -> np.ndarray:
        return group_numbers(self.variants["GROUP"])

    @cached_property
    def blocks(self) -> list[np.ndarray]:
        """Each block's rows."""
        return block_rows(self.variants["BLOCK"].to_numpy())

    def originals(self, block: int) -> np.ndarray:
        if "piece_variants" not in self.plan:  # format 1 stored them by block
            return self.folder.array(cohort.originals_name(block))
        return cohort.read_originals(self.folder, self.blocks[block])

    def drawn(self, draw: int, block: int) -> np.ndarray:
        return self.folder.array(copies_name(draw, block))

    def read(self, rows: np.ndarray, draw: int = 0, columns: np.ndarray | None = None) -> np.ndarray:
        """int8 (rows, M + 1, padded samples), originals first; or (rows, padded samples), given a column for each."""
        if columns is None:
            width = self.copies + 1
            flat = self.read(np.repeat(rows, width), draw, np.tile(np.arange(width), len(rows)))
            return flat.reshape(len(rows), width, flat.shape[1])
        values = np.empty((len(rows), -(-self.sample_count // 64) * 64), np.int8)
        blocks = self.variants["BLOCK"].to_numpy()[rows]
        for block in np.unique(blocks):
            originals, copies = self.originals(block), self.drawn(draw, block)
            inside = np.flatnonzero(blocks == block)
            for index, place in zip(inside, np.searchsorted(self.blocks[block], rows[inside])):
                values[index] = unpack(copies[place, columns[index] - 1] if columns[index] else originals[place])
        return values


def block_rows(blocks: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))[:-1])


def open_knockoffs(path: Path) -> Knockoffs:
    if not (path / MANIFEST).exists() and (split := missing_shards(path)) and split[0]:
        missing = ", ".join(f"{index}/{split[1]}" for index in split[0][:20]) + (
            " and more" if len(split[0]) > 20 else ""
        )
        raise ArtifactError(f"{path}: unfinished: shard {missing} is missing; run knockoffs with that --shard")
    return Knockoffs(Artifact(path, KNOCKOFFS))
