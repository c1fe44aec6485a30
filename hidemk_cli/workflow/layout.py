"""The names of the files in a run's folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from hidemk_cli.artifacts import Kind

RUN = Kind("run", ())
GENES = "genes.tsv"  # the annotation that the run used, for its report
# What goes with the first layer's discoveries.
SETS, PAIRS, UNRESOLVED, WEIGHTS = "credible_sets.tsv", "pairs.tsv", "unresolved.tsv", "weights.tsv"
FOLLOW_UP = "follow-up.npz"
BESIDE = SETS, PAIRS, UNRESOLVED, WEIGHTS, FOLLOW_UP
_RESERVED = {"knockoffs", "fit", "slurm", "scratch"}


def safe_names(names: Sequence[str]) -> list[str]:
    """Users' names as distinct file names, even on a file system that ignores case."""
    taken, safe = set(_RESERVED), []
    for name in names:
        stem = re.sub(r"[^\w+-]", "_", name)[:60] or "_"
        offers = chain([stem], (f"{stem}_{number}" for number in count(2)))
        candidate = next(offer for offer in offers if offer.lower() not in taken)
        taken.add(candidate.lower())
        safe.append(candidate)
    return safe


def layer_names(specs: Sequence[str]) -> list[str]:
    return safe_names(
        [spec.replace(":", "") if re.match(r"(ld|windows):", spec) else Path(spec).stem for spec in specs]
    )


def layer_name(path: Path) -> str:
    """`ld` for fit.ld and for importance.ld.tsv."""
    return re.sub(r"^(fit|importance)\.(?!tsv)|\.tsv(\.gz)?$", "", path.absolute().name)


@dataclass(frozen=True)
class Layout:
    """Paths relative to the run's folder."""

    layers: list[str]
    traits: list[str]

    def _layered(self, stem: str, layer: int) -> str:
        return stem if len(self.layers) == 1 else f"{stem}.{self.layers[layer]}"

    def _of_trait(self, trait: int, name: str) -> str:
        return name if len(self.traits) == 1 else f"{safe_names(self.traits)[trait]}/{name}"

    def knockoffs(self, layer: int) -> str:
        return self._layered("knockoffs", layer)

    def fit(self, layer: int) -> str:
        return self._layered("fit", layer)

    def importance(self, trait: int, layer: int) -> str:
        return self._of_trait(trait, self._layered("importance", layer) + ".tsv")

    def discoveries(self, trait: int, layer: int | None = None) -> str:
        """With no layer, the first layer's under the plain name."""
        return self._of_trait(trait, ("discoveries" if layer is None else self._layered("discoveries", layer)) + ".tsv")

    def beside(self, trait: int, name: str) -> str:
        """One of BESIDE."""
        return self._of_trait(trait, name)

    def report(self, trait: int) -> str:
        return self._of_trait(trait, "report.html")

    def tables(self) -> list[str]:
        traits, layers = range(len(self.traits)), range(len(self.layers))
        names = [
            name(trait, layer) for trait in traits for layer in layers for name in (self.importance, self.discoveries)
        ]
        names += [self.beside(trait, name) for trait in traits for name in BESIDE]
        return sorted({*names, *map(self.discoveries, traits)})
