"""The fit folder, and the importance table that it gives. It holds no individual's data. See docs/formats.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.artifacts import SCRATCH, Artifact, Kind
from hidemk_cli.errors import UsageError, nearest
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.models.effects import NO_EFFECT, Effect
from hidemk_cli.models.posterior.crowding import Crowds

VARIANTS = "variants.tsv"
FIT = Kind("fit", (VARIANTS, "models/[0-9]*-[0-9]*.npz", "models/[0-9]*-crowds.npz", f"{SCRATCH}/[0-9]*-[0-9]*-*.npz"))
SMALLEST_P = 1e-300
MERGED = "+"  # ends the name of a crowd


@dataclass(frozen=True)
class Scores:
    """Arrays over variants. All but `scores` describe the original."""

    scores: np.ndarray  # (variants, M + 1), the original first
    effect: np.ndarray  # the Effect that gives most of the score, or NO_EFFECT
    partner: np.ndarray  # the row that it interacts with most, or -1
    frequency: np.ndarray  # of the ALT allele
    beta: np.ndarray  # per ALT allele, in the trait's units or log odds; NaN where the variant is dropped
    z: np.ndarray
    usable: np.ndarray
    stored: dict[str, np.ndarray] = field(default_factory=dict)  # the model itself

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _ARRAYS} | self.stored


_ARRAYS = [declared.name for declared in fields(Scores) if declared.name != "stored"]


def model_name(trait: int, draw: int) -> str:
    return f"models/{trait + 1}-{draw + 1}.npz"


def crowds_name(trait: int) -> str:
    return f"models/{trait + 1}-crowds.npz"


class Fit:
    def __init__(self, path: Path) -> None:
        self.folder = Artifact(path, FIT)
        self.manifest = self.folder.manifest
        self.traits: list[dict[str, Any]] = self.manifest["traits"]
        self.plan: dict[str, Any] = self.manifest["knockoffs"]["plan"]

    @cached_property
    def variants(self) -> pl.DataFrame:
        return self.folder.table(VARIANTS, {"POS": pl.Int64, "PROVISIONAL_REF": pl.Boolean})

    @property
    def knockoffs_path(self) -> Path:
        return self.folder.path / self.manifest["knockoffs"]["path"]

    def trait_index(self, name: str | None) -> int:
        names = [trait["name"] for trait in self.traits]
        if name is None and len(names) > 1:
            raise UsageError(
                f"{self.folder.path}: has {len(names)} traits; choose with --pheno-name from {', '.join(names)}"
            )
        if name is not None and name not in names:
            raise UsageError(f"{self.folder.path}: has no trait {name!r}; {nearest(name, names)}")
        return 0 if name is None else names.index(name)

    def scores(self, trait: int, draw: int = 0) -> Scores:
        arrays = self.folder.arrays(model_name(trait, draw))
        return Scores(**{name: arrays.pop(name) for name in _ARRAYS}, stored=arrays)

    def importance(self, trait: int) -> pl.DataFrame:
        draws = [self.scores(trait, draw) for draw in range(self.plan["settings"]["draws"])]
        crowds = Crowds(**self.folder.arrays(name)) if (name := crowds_name(trait)) in self.manifest["files"] else None
        return importance_table(self.variants, draws, crowds, self.plan["build"], self.traits[trait]["origin"])


def importance_table(
    variants: pl.DataFrame, draws: Sequence[Scores], crowds: Crowds | None, build: str | None, origin: str
) -> pl.DataFrame:
    """Numbers are rounded as they are printed, so that a table selects alike in memory and from a file."""

    def rounded(values: np.ndarray, digits: int) -> pl.Series:
        return pl.Series(values.astype(np.float64) + 0.0, nan_to_null=True).round_sig_figs(digits)

    kinds = {NO_EFFECT: ".", **{effect.value: effect.name.lower() for effect in Effect}}
    tables, heard = [], np.ones((len(variants), 1), bool)
    if crowds:
        merged = pl.col("GROUP").gather(crowds.leader.clip(0)) + MERGED
        variants = variants.with_columns(GROUP=pl.when(pl.Series(crowds.leader >= 0)).then(merged).otherwise("GROUP"))
        heard[crowds.muted] = False
    for draw, found in enumerate(draws, 1):
        p = np.fromiter(map(math.erfc, np.abs(found.z) / math.sqrt(2)), float, len(variants))
        table = variants.select(
            *VARIANT_COLUMNS,
            "GROUP",
            **{f"T{copy}": rounded(scores, 5) for copy, scores in enumerate((found.scores * heard).T)},
            ALT_FREQ=rounded(found.frequency, 4),
            EFFECT_ALLELE="ALT",
            BETA=rounded(found.beta, 4),
            P=rounded(np.maximum(p, SMALLEST_P), 3),
            KIND=pl.Series(found.effect).replace_strict(kinds),
            PARTNER=variants["ID"].extend_constant(".", 1).gather(found.partner % (len(variants) + 1)),
            PROVISIONAL_REF=pl.when("PROVISIONAL_REF").then(pl.lit("Y")).otherwise(pl.lit("N")),
            BUILD=pl.lit(build or "."),
            ORIGIN=pl.lit(origin),
        )
        tables.append(table.with_columns(DRAW=draw) if len(draws) > 1 else table)
    return pl.concat(tables)
