"""Figures S2 and S3 of the HiDe-MK paper: the kernel size, and the search's curves. Prints tables and draws a figure.

    python scripts/paper_figure_s2_s3.py

The full search runs once, on the first cohort's binary trait. Its L1 weight and epoch serve every kernel and cohort.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import paper_common as common
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

from hidemk_cli.models.fit import Scores

KERNELS = (5, 10, 25, 50, 100)
SHOWN_TARGETS = {0.1: common.BLUE, 0.2: common.ORANGE}
MEASURES = {"POWER": "Power", "FDR": "FDR"}


def by_kernel(results: pl.DataFrame, measure: str, target: float = 0.1) -> np.ndarray:
    """(replicates, KERNELS)."""
    return results.filter(TARGET=target).sort("REPLICATE", "KERNEL")[measure].to_numpy().reshape(-1, len(KERNELS))


def draw(results: pl.DataFrame, search: Scores, path: Path) -> None:
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2)
    panels = top.subplots(1, 3)
    for panel, (measure, label) in zip(panels, MEASURES.items()):
        for target, colour in SHOWN_TARGETS.items():
            mean, error = common.mean_and_error(by_kernel(results, measure, target))
            panel.errorbar(KERNELS, mean, error, color=colour, marker="o", ms=3.5, label=f"Target {target}")
            if measure == "FDR":
                panel.axhline(target, color=colour, lw=1, ls=":")
        panel.set(ylabel=label, ylim=(0, 1 if measure == "POWER" else None))
    panels[0].legend(frameon=False, loc="lower left")
    panels[2].plot(KERNELS, by_kernel(results, "WEIGHTS").mean(axis=0), color="black", marker="o", ms=3.5)
    panels[2].set(ylabel="Weights", ylim=(0, None))
    for panel in panels:
        panel.set(xscale="log", xlabel="Kernel size")
        panel.set_xticks(KERNELS, map(str, KERNELS))
        panel.minorticks_off()

    l1, (index, epoch) = search.stored["l1"], search.stored["chosen"][0]
    for panel, name, label in zip(bottom.subplots(1, 2), ("curves", "areas"), ("Validation loss", "Validation AUC")):
        means = search.stored[name].mean(axis=1)
        for weight, mean, colour in zip(l1, means, colormaps["viridis"](np.linspace(0, 0.9, len(l1)))):
            panel.plot(mean, color=colour, lw=1.3, label=f"L1 {weight:g}")
        panel.plot(epoch, means[index, epoch], "o", color="black", mfc="none", ms=8, label="Chosen")
        panel.set(xlabel="Epoch", ylabel=label)
    bottom.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False, fontsize=9)
    common.save(figure, path)


def print_search(search: Scores) -> None:
    """Means over folds, with their standard errors. Epoch 0 is the model with covariates alone."""
    curves, areas, l1 = (search.stored[name] for name in ("curves", "areas", "l1"))
    index, epoch = search.stored["chosen"][0]
    points = [("Covariate alone", index, 0), (f"Chosen: L1 {l1[index]:g}", index, epoch)]
    for row, weight in enumerate(l1):
        points.append((f"Least loss at L1 {weight:g}", row, curves[row, :, 1:].mean(axis=0).argmin() + 1))
    common.print_table(
        ["Model", "Epoch", "Validation loss", "Validation AUC"],
        ([name, at, common.cell(curves[row, :, at], 4), common.cell(areas[row, :, at], 3)] for name, row, at in points),
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = common.make_parser(__doc__, "paper_figure_s2_s3.png", replicates=30, unit="cohorts", resumable=True)
    args = parser.parse_args(arguments)
    paper = common.preset("paper", epochs=args.epochs, members=1)
    with common.replicate(args) as first:
        search = first.problem("binary").fit(paper)
    settings = common.tuned(paper, search)

    def measure(replicate: common.Replicate) -> Iterator[common.Row]:
        problem = replicate.problem("binary")
        for kernel in KERNELS:
            trainer = problem.trained(replace(settings, kernel_size=kernel))
            yield from problem.outcomes(
                problem.gradients(trainer)[0], KERNEL=kernel, WEIGHTS=sum(trainer.network.sizes)
            )

    results = common.run_replicates(args, measure)
    table = {"Kernel size": KERNELS, "Weights": [f"{count:,.0f}" for count in by_kernel(results, "WEIGHTS").mean(0)]}
    for name, label in MEASURES.items():
        for target in SHOWN_TARGETS:
            table[f"{label} at {target}"] = map(common.cell, by_kernel(results, name, target).T)
    common.print_table(list(table), zip(*table.values()))
    print_search(search)
    draw(results, search, args.figure)


if __name__ == "__main__":
    main()
