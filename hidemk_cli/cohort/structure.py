"""Ancestry and relatives together, as each is found net of the other, and what the report may show of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.cohort import ancestry
from hidemk_cli.cohort.markers import placed, prune
from hidemk_cli.cohort.relatives import Kinship, find_relatives
from hidemk_cli.cohort.staging import Staged
from hidemk_cli.config import KnockoffSettings
from hidemk_cli.runtime import log, random_stream

COMPONENT = "hidemk_PC"  # starts the name of each as a covariate
# Large families make components too. Past this many, a component must also stand out among unrelated samples.
SHARED_COMPONENTS = 10
DENSITY_BINS, LEAST_CELL, _PLOTTED_COMPONENTS = 24, 5, 6
_ADVICE = {
    "ancestry": "principal components with --covar",
    "relatives": "families with --families FILE",
}


@dataclass(frozen=True)
class Structure:
    components: np.ndarray  # (samples, k)
    runners_up: np.ndarray  # (samples, k): the next components, each with its eigenvalue as its variance
    kinship: Kinship | None  # None where it was not looked for
    families: np.ndarray | None  # likewise
    summary: dict[str, Any]


def unchecked_advice(unchecked: list[str]) -> str:
    return (
        f"{' and '.join(unchecked)} {'was' if unchecked == ['ancestry'] else 'were'} not checked, as the files hold "
        "too few unlinked markers. Give files that cover the genome, and choose the variants to test with --chr or "
        f"--extract; or give {' and '.join(_ADVICE[name] for name in unchecked)}"
    )


def find_structure(
    staged: Staged, autosomal: pl.DataFrame, fid: np.ndarray | None, settings: KnockoffSettings, threads: int
) -> Structure:
    """`autosomal` are the rows of the panel to use. The seed has no part in this, which keeps results steady."""
    wanted, search = ancestry.component_count(settings.pcs), settings.families != "none"
    if wanted == 0 and not search:
        none = np.empty((staged.samples, 0))
        return Structure(none, none, None, None, {"markers": 0, "loci": 0, "unchecked": []})
    panel = placed(staged, autosomal)
    markers = prune(staged, panel, threads)

    def along(axes: ancestry.Axes) -> tuple[np.ndarray, Kinship | None, np.ndarray | None]:
        components = ancestry.sharpened(axes.loadings, markers, staged, panel, threads)
        if not (search and markers.span_the_genome):
            return components, None, None
        return components, *find_relatives(markers, components, fid, random_stream(0, "relatives"), threads)

    rng, most = random_stream(0, "components"), wanted or SHARED_COMPONENTS
    axes = ancestry.principal_axes(markers, most, rng, test=not wanted)
    (components, kinship, families), used = along(axes), axes
    components = components[:, :wanted]  # even with none as covariates, a population is not taken for a family
    if wanted is None and len(axes.leftovers) == most:
        unrelated = (
            markers if kinship is None or families is None else markers.of_samples(_one_of_each(kinship, families))
        )
        while len(axes.leftovers) == most < ancestry.MAX_COMPONENTS:
            most = min(4 * most, ancestry.MAX_COMPONENTS)
            axes = ancestry.principal_axes(unrelated, most, rng, test=True)
        if len(axes.leftovers) > SHARED_COMPONENTS:
            (components, kinship, families), used = along(axes), axes

    count = components.shape[1]
    log.info("principal components: %d, from %d pruned variants in %d loci", count, len(markers), markers.locus_count)
    if wanted and count < wanted:
        log.warning("--pcs %d: only %d components span several loci; a single locus is never one", wanted, count)
    if wanted is None and count == ancestry.MAX_COMPONENTS:
        log.warning("more than %d components may stand out; give the populations with --families FILE", count)
    asked = {"ancestry": wanted != 0, "relatives": settings.families == "auto"}
    unchecked = [name for name in asked if asked[name] and not markers.span_the_genome]
    if unchecked:
        log.warning("%s", unchecked_advice(unchecked))
    summary: dict[str, Any] = {"markers": len(markers), "loci": markers.locus_count, "unchecked": unchecked}
    summary["leftovers"] = {f"{COMPONENT}{at + 1}": round(float(used.leftovers[at]), 3) for at in range(count)}
    if kinship:
        twins = np.bincount(kinship.twin)
        summary |= {"related": int((kinship.relationship > 0).sum()), "identical": int(twins[twins > 1].sum())}
        log.info("from the genotypes: %(related)d samples have relatives, %(identical)d a duplicate or twin", summary)
    runners_up = markers.scores(used.runners_up).round(3) if markers.span_the_genome else components[:, :0]
    return Structure(components, runners_up, kinship, families, summary | {"densities": densities(components)})


def _one_of_each(kinship: Kinship, families: np.ndarray) -> np.ndarray:
    """A sample from each family of relatives, and every sample that has none."""
    leaders = np.unique(kinship.cluster)
    related = leaders[kinship.relationship[leaders] > 0]
    related = related[np.argsort(kinship.relationship[related], kind="stable")]
    return np.union1d(
        related[np.unique(families[related], return_index=True)[1]], leaders[kinship.relationship[leaders] == 0]
    )


def densities(components: np.ndarray) -> list[dict[str, Any]]:
    """Counts on a grid for each two leading components, or along a last odd one. Nothing here may point to a sample:
    the edges are whole numbers, and a cell with few samples is empty."""
    found = []
    for first in range(0, min(components.shape[1], _PLOTTED_COMPONENTS), 2):
        pair = components[:, first : first + 2]
        inner = np.sort(pair, axis=0)[[min(LEAST_CELL, len(pair)) - 1, -min(LEAST_CELL, len(pair))]]
        ranges = np.column_stack([np.floor(inner.min(axis=0) - 0.1), np.ceil(inner.max(axis=0) + 0.1)])
        bins = int(np.clip(np.sqrt(len(pair) / LEAST_CELL), 6, DENSITY_BINS))
        counts = np.histogramdd(pair, bins, ranges.tolist())[0].astype(int)
        found.append({"ranges": ranges.tolist(), "counts": (counts * (counts >= LEAST_CELL)).tolist()})
    return found
