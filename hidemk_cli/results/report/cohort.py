"""What was done to the samples: the components as densities, and the counts of relatives and sexes."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from hidemk_cli.cohort.structure import LEAST_CELL, unchecked_advice
from hidemk_cli.results.report import canvas
from hidemk_cli.results.report.canvas import BLUE, Drawing, Unavailable, counted
from hidemk_cli.results.report.findings import Findings

_SIZE_CLASSES = {"2": (2, 2), "3 to 5": (3, 5), "6 to 20": (6, 20), "over 20": (21, np.inf)}


def components(findings: Findings) -> Drawing:
    if not findings.fits:
        raise Unavailable("An importance table holds no record of ancestry; a run's or a fit's folder does.")
    plan = findings.fits[0].plan
    if "structure" not in plan:
        raise Unavailable("A folder of format 1 holds no picture of its components.")
    if not (densities := plan["structure"].get("densities")):
        reason = "none stood out from chance" if plan["settings"]["pcs"] == "auto" else "--pcs asked for none"
        raise Unavailable(f"No principal component is used{f': {reason}' * (not unchecked(findings))}.")
    figure, (row,) = canvas.grid([1.7], [1, 1, 1])
    for index, (axes, density) in enumerate(zip(row, densities)):
        counts, ranges = np.array(density["counts"]), density["ranges"]
        edges = [np.linspace(low, high, len(counts) + 1) for low, high in ranges]
        if counts.ndim == 1:
            axes.stairs(counts, edges[0], fill=True, color=BLUE)
        else:
            shades = LogNorm(LEAST_CELL / 3, max(counts.max(), LEAST_CELL))
            axes.pcolormesh(*edges, np.ma.masked_equal(counts.T, 0), cmap="Blues", norm=shades)
        axes.set(xlabel=f"PC{2 * index + 1} (SD)", ylabel="Samples" if counts.ndim == 1 else f"PC{2 * index + 2} (SD)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True))
    for axes in row[len(densities) :]:
        axes.remove()
    caption = (
        f"The copies and the model allow for {counted(plan['components'], 'component')}, found on "
        f"{counted(plan['structure']['markers'], 'marker')} in low LD. Darker cells hold more samples. So that no "
        f"individual shows, a cell with fewer than {LEAST_CELL} is left empty."
    )
    return Drawing(figure, caption)


def unchecked(findings: Findings) -> str:
    """A warning where ancestry or relatives could not be looked for; otherwise empty."""
    names = findings.fits[0].plan.get("structure", {}).get("unchecked") if findings.fits else None
    return (advice := unchecked_advice(names))[0].upper() + advice[1:] + "." if names else ""


def cohort_tables(findings: Findings) -> dict[str, dict[str, int]]:
    """By title, as `counts_tables`."""
    plan: dict[str, Any] = findings.fits[0].plan if findings.fits else {}
    if "structure" not in plan:
        return {}
    structure, sex, origin = plan["structure"], plan["sex"], plan["families_from"]
    relatives = {}
    if "related" in structure:
        relatives["samples with a relative, by their genotypes"] = structure["related"]
        relatives["samples with a duplicate or identical twin"] = structure["identical"]
    for name, (least, most) in _SIZE_CLASSES.items():
        if count := sum(number for size, number in plan["family_sizes"].items() if least <= int(size) <= most):
            relatives[f"families of {name}, from the {origin}"] = count
    sexes = {
        "males": sex["males"],
        "females": sex["females"],
        "of unknown sex": plan["samples"] - sex["males"] - sex["females"],
        "sex inferred from the calls": sex["inferred"],
        "given sex corrected from the calls": sex["corrected"],
    }
    linked = f" (kept apart on {canvas.label(', '.join(sex['linked']), 40)})" * bool(sex["linked"])
    tables = {"Relatives": relatives, f"Sex{linked}": {name: count for name, count in sexes.items() if count}}
    return {title: rows for title, rows in tables.items() if rows}
