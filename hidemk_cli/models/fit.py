"""The fit folder. It holds no individual's data. See docs/formats.md."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.artifacts import SCRATCH, Artifact, Kind
from hidemk_cli.errors import UsageError, nearest
from hidemk_cli.models.posterior.crowding import Crowds

VARIANTS = "variants.tsv"
_PIECES = (f"models/[0-9]*-{name}.npz" for name in ("[0-9]*", "crowds", "description", "follow-up"))
FIT = Kind("fit", (VARIANTS, *_PIECES, f"{SCRATCH}/[0-9]*-[0-9]*-*.npz"))


@dataclass(frozen=True)
class Scores:
    """One draw's, over variants."""

    scores: np.ndarray  # (variants, M + 1), the original first
    effect: np.ndarray  # the Effect that gives most of the original's score, or NO_EFFECT
    usable: np.ndarray
    stored: dict[str, np.ndarray] = field(default_factory=dict)  # the model itself

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray]) -> Scores:
        return cls(arrays.pop("scores"), arrays.pop("effect"), arrays.pop("usable"), arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"scores": self.scores, "effect": self.effect, "usable": self.usable} | self.stored


@dataclass(frozen=True)
class Description:
    """Over variants, from the originals alone. Formats 1 and 2 end at `partner`."""

    frequency: np.ndarray  # of the ALT allele
    beta: np.ndarray  # per ALT allele, in the trait's units or log odds; NaN where the variant is dropped
    z: np.ndarray
    kind: np.ndarray  # indices of KINDS
    partner: np.ndarray  # the row that it interacts with most, or -1
    se: np.ndarray | None = None
    pip: np.ndarray | None = None
    signal: np.ndarray | None = None  # which of its group's credible sets holds it, from 1; or 0
    pairs: np.ndarray | None = None  # (pairs, 2): the rows that are likely to interact
    weights: np.ndarray | None = None  # posterior mean effects, per ALT allele
    levels: np.ndarray | None = None  # (7, variants), as `level_effects` gives them; (7, 0) with no environment
    analysed: np.ndarray | None = None  # a bit for each sample of the copies: whether it had the trait


@dataclass(frozen=True)
class Claims:
    """A selection, in a fit's rows."""

    leads: np.ndarray  # of the discoveries, ascending
    signals: np.ndarray  # with the leads of their further credible sets
    groups: np.ndarray  # each variant's
    members: np.ndarray  # whether each variant is in a discovery


@dataclass(frozen=True)
class FollowUp:
    """Of one selection. Estimates are an effect, its error and the normal deviate of its P."""

    leads: np.ndarray
    joint: np.ndarray  # (4, leads): estimates, and the share of variance
    pairs: np.ndarray  # (pairs, 2) rows
    pair_effects: np.ndarray  # (3, pairs)
    unresolved: np.ndarray  # (loci, 3): the lead, first and last rows
    unresolved_z: np.ndarray
    r2: np.ndarray  # of each variant with the lead near it that it is most closely linked to

    def reordered(self, order: np.ndarray) -> FollowUp:
        """For a table whose rows are those of `order`."""
        places = np.argsort(order)
        moved = {name: places[getattr(self, name)] for name in ("leads", "pairs", "unresolved")}
        return replace(self, **moved, r2=self.r2[order])


def model_name(trait: int, draw: int) -> str:
    return piece_name(trait, str(draw + 1))


def piece_name(trait: int, piece: str) -> str:
    return f"models/{trait + 1}-{piece}.npz"


class Fit:
    def __init__(self, path: Path) -> None:
        self.folder = Artifact(path, FIT)
        self.manifest = self.folder.manifest
        self.traits: list[dict[str, Any]] = self.manifest["traits"]
        self.plan: dict[str, Any] = self.manifest["knockoffs"]["plan"]

    @cached_property
    def variants(self) -> pl.DataFrame:
        return self.folder.table(VARIANTS, {"POS": pl.Int64, "INFO": pl.Float64, "PROVISIONAL_REF": pl.Boolean})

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
        return Scores.of(self.folder.arrays(model_name(trait, draw)))

    def draws(self, trait: int) -> list[Scores]:
        return [self.scores(trait, draw) for draw in range(self.plan["settings"]["draws"])]

    def _piece(self, trait: int, piece: str) -> dict[str, np.ndarray]:
        return self.folder.arrays(name) if (name := piece_name(trait, piece)) in self.manifest["files"] else {}

    def crowds(self, trait: int) -> Crowds | None:
        return Crowds(**arrays) if (arrays := self._piece(trait, "crowds")) else None

    def description(self, trait: int) -> Description:
        if arrays := self._piece(trait, "description"):
            return Description(**arrays)
        arrays = self._piece(trait, "1")  # where formats 1 and 2 have it
        return Description(*(arrays[name] for name in ("frequency", "beta", "z", "effect", "partner")))

    def follow_up(self, trait: int) -> FollowUp | None:
        return FollowUp(**arrays) if (arrays := self._piece(trait, "follow-up")) else None
