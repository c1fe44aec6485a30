"""The knockoffs folder: its file names, and reading it. docs/formats.md describes the format."""

from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.artifacts import MANIFEST, SCRATCH, Artifact, Folder, Kind
from hidemk_cli.cohort import store as cohort
from hidemk_cli.cohort.packing import copy_rows, correlations, unpack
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
        types = {
            "POS": pl.Int64,
            "BLOCK": pl.Int64,
            "ALT_FREQ": pl.Float64,
            "INFO": pl.Float64,
            "PROVISIONAL_REF": pl.Boolean,
        }
        table = self.folder.table(VARIANTS, types)
        in_format_1 = "SEX_LINKED" not in table.columns
        return table.with_columns(SEX_LINKED=pl.col("CONTIG") == "X" if in_format_1 else pl.col("SEX_LINKED") == "true")

    @cached_property
    def samples(self) -> pl.DataFrame:
        return self.folder.table(cohort.SAMPLES, {"SEX": pl.Int8, "FAMILY": pl.Int64})

    @cached_property
    def covariates(self) -> Covariates:
        return Covariates(self.plan["covariates"], np.array(self.folder.array(cohort.COVARIATES)))

    @property
    def leftovers(self) -> dict[str, float]:
        """Of each principal component, by name. Formats 1 and 2 have none."""
        return self.plan.get("structure", {}).get("leftovers", {})

    @cached_property
    def runners_up(self) -> np.ndarray:
        """(samples, k): the components that did not stand out."""
        present = self.folder.has(cohort.RUNNERS_UP)
        return np.array(self.folder.array(cohort.RUNNERS_UP)) if present else np.empty((self.sample_count, 0))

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

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each variant's block, and its row there."""
        places = np.empty(len(self.variants), np.int64)
        places[np.concatenate(self.blocks)] = np.concatenate([np.arange(len(rows)) for rows in self.blocks])
        return self.variants["BLOCK"].to_numpy(), places

    def originals_at(self, rows: np.ndarray) -> np.ndarray:
        if "piece_variants" in self.plan:
            return cohort.read_originals(self.folder, rows)
        blocks, places = self._places  # format 1 stored them by block
        return cohort.gather(lambda block: self.folder.array(cohort.originals_name(block)), blocks[rows], places[rows])

    def alt_counts(self, rows: np.ndarray) -> np.ndarray:
        """Of the originals: float (rows, padded samples)."""
        return unpack(self.originals_at(rows)) / self.scale

    def correlations(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Between the originals of two sets of rows."""
        calls = (self.sampler.calls(self.originals_at(rows)) for rows in (left, right))
        return correlations(next(calls), next(calls), self.sample_count)

    def originals(self, block: int) -> np.ndarray:
        return self.originals_at(self.blocks[block])

    def drawn(self, draw: int, block: int) -> np.ndarray:
        return self.folder.array(copies_name(draw, block))

    def stored(self, rows: np.ndarray, draw: int, columns: np.ndarray) -> np.ndarray:
        """A column of each row, 0 being the original, as the sampler stores it."""
        if len(rows) and not columns.any():
            return np.require(self.originals_at(rows), requirements="O")
        found = np.empty((len(rows), *self._stored_row.shape), self._stored_row.dtype)
        if len(inside := np.flatnonzero(columns == 0)):
            found[inside] = self.originals_at(rows[inside])
        blocks, places = (part[rows] for part in self._places)
        for block in np.unique(blocks[columns > 0]).tolist():
            inside = np.flatnonzero((blocks == block) & (columns > 0))
            copy_rows(self.drawn(draw, block), places[inside] * self.copies + columns[inside] - 1, found, inside)
        return found

    @cached_property
    def _stored_row(self) -> np.ndarray:
        return self.sampler.stored(np.zeros(self.sample_count, np.int8))

    def read(self, rows: np.ndarray, draw: int = 0, columns: np.ndarray | None = None) -> np.ndarray:
        """int8 (rows, M + 1, padded samples), originals first; or (rows, padded samples), given a column for each."""
        if columns is None:
            width = self.copies + 1
            flat = self.read(np.repeat(rows, width), draw, np.tile(np.arange(width), len(rows)))
            return flat.reshape(len(rows), width, flat.shape[1])
        return unpack(self.stored(rows, draw, columns))


def block_rows(blocks: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))[:-1])


def open_knockoffs(path: Path) -> Knockoffs:
    if not (path / MANIFEST).exists() and (split := missing_shards(path)) and split[0]:
        missing = ", ".join(f"{index}/{split[1]}" for index in split[0][:20]) + (
            " and more" if len(split[0]) > 20 else ""
        )
        raise ArtifactError(f"{path}: unfinished: shard {missing} is missing; run knockoffs with that --shard")
    return Knockoffs(Artifact(path, KNOCKOFFS))
