"""Figures 4 and S4 of the HiDe-MK paper: how stable W is across runs and epochs. Prints a table and draws a figure.

    python scripts/paper_figure4.py

Every run has the same binary trait, knockoffs, L1 weight and number of epochs.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import paper_common as common
from matplotlib.figure import Figure

from hidemk_cli.config import TrainSettings

SUMMARIES = {
    "One network": (lambda signed: signed[0], common.BLUE),
    "Median of ten": (lambda signed: np.median(signed, axis=0), common.ORANGE),
    "Mean of ten": (lambda signed: signed.mean(axis=0), common.GREEN),
}


def summarized_w(problem: common.Problem, signed: np.ndarray) -> np.ndarray:
    """(SUMMARIES, groups), from an ensemble's signed gradients."""
    return np.stack([problem.w(summary(signed)) for summary, _ in SUMMARIES.values()])


def w_by_epoch(problem: common.Problem, settings: TrainSettings) -> np.ndarray:
    """(SUMMARIES, epochs, groups), for run 0."""
    trainer, history = problem.trainer(settings), []
    for number in range(settings.epochs):
        trainer.epoch(number)
        history.append(summarized_w(problem, problem.gradients(trainer)))
    return np.stack(history, axis=1)


def between_runs(w: np.ndarray) -> str:
    """The mean correlation between rows. Pairs share runs, so the standard error is the jackknife's."""
    count = len(w)
    sums = np.corrcoef(w).sum(axis=1) - 1
    left_out = (sums.sum() - 2 * sums) / ((count - 1) * (count - 2))
    return f"{left_out.mean():.3f} ({left_out.std() * (count - 1) ** 0.5:.3f})"


def between_epochs(w: np.ndarray) -> np.ndarray:
    """The correlation of each row after the first with the one before."""
    return np.diag(np.corrcoef(w), 1)


def draw(runs: np.ndarray, epochs: np.ndarray, subsets: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    axes = figure.subplots(len(subsets), len(SUMMARIES) + 1, width_ratios=[1] * len(SUMMARIES) + [1.5])
    edges = (0.5, runs.shape[1] + 0.5)
    ticks = np.unique(np.linspace(1, runs.shape[1], 4, dtype=int))
    for (*panels, curves), (subset, groups) in zip(axes, subsets.items()):
        for panel, w, history, (name, (_, colour)) in zip(panels, runs, epochs, SUMMARIES.items()):
            image = panel.imshow(
                np.corrcoef(w[:, groups]), vmin=0, vmax=1, extent=(*edges, *edges[::-1]), aspect="auto"
            )
            panel.set(title=name, xlabel="Run", ylabel=f"{subset}\nRun", xticks=ticks, yticks=ticks)
            panel.label_outer()
            curves.plot(np.arange(2, len(history) + 1), between_epochs(history[:, groups]), color=colour, label=name)
        figure.colorbar(image, ax=panels, label="Correlation of W", pad=0.02)
        curves.set(xlabel="Epoch", ylabel="With the epoch before")
    axes[0, -1].legend(frameon=False, loc="lower right")
    common.save(figure, path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = common.make_parser(__doc__, "paper_figure4.png", replicates=10, unit="runs, each of ten networks")
    args = parser.parse_args(arguments)
    if args.replicates < 3:
        parser.error("a standard error of the correlation needs at least three replicates")
    paper = common.preset("paper", epochs=args.epochs)
    with common.replicate(args) as replicate:
        problem = replicate.problem("binary")
        settings = common.tuned(paper, problem.fit(replace(paper, members=1)))
        epochs = w_by_epoch(problem, settings)
        others = (problem.gradients(problem.trained(settings, run)) for run in range(1, args.replicates))
        runs = np.stack([epochs[:, -1], *(summarized_w(problem, signed) for signed in others)], axis=1)
    print(f"The search chose an L1 weight of {settings.l1[0]:g} and {settings.epochs} epochs.\n")
    subsets = {"All groups": np.ones_like(problem.true_groups), "Null groups": ~problem.true_groups}
    rows = []
    for subset, groups in subsets.items():
        for name, w, history in zip(SUMMARIES, runs[..., groups], epochs[..., groups]):
            steps = between_epochs(history)
            rows.append([f"{name}, {subset.lower()}", between_runs(w), f"{steps.mean():.3f}", f"{steps[-1]:.3f}"])
    common.print_table(["W from", "Between runs", "Between epochs, mean", "Between the last two epochs"], rows)
    draw(runs, epochs, subsets, args.figure)


if __name__ == "__main__":
    main()
