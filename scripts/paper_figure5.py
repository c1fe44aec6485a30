"""Figure 5 of the HiDe-MK paper: the size and the speed of the network by depth. Prints a table and draws a figure.

    python scripts/paper_figure5.py

Times are process CPU seconds for one network. Each is a few training steps, scaled up to an epoch.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import paper_common as common
from matplotlib.figure import Figure

from hidemk_cli.models.network.layers import Network
from hidemk_cli.models.network.trainer import Trainer

# The depth, whether the kernel is fused, and the share of an epoch that is timed.
NETWORKS = {
    "Depth 0": (0, False, 0.25),
    "Depth 1": (1, False, 1),
    "Depth 2": (2, False, 1),
    "Depth 2, fused": (2, True, 1),
}


@dataclass(frozen=True)
class Cost:
    weights: int
    activations: int
    seconds: np.ndarray  # per epoch, for each replicate


def activations(network: Network) -> int:
    """The units of every layer after the input."""
    return sum(int(np.prod(network.shapes[name][:-1])) for name in ("first", "second", "dense", "output"))


def epoch_seconds(trainer: Trainer, share: float, replicates: int) -> np.ndarray:
    whole = trainer.data
    tiles = max(1, round(share * len(whole) / whole.folds)) * whole.folds
    trainer.data = replace(whole, trait=whole.trait[:tiles])  # an epoch visits the tiles that have a trait
    ends = []
    for number in range(replicates + 1):  # the first compiles and allocates, and does not count
        trainer.epoch(number)
        ends.append(time.process_time())
    return np.diff(ends) * len(whole) / tiles


def draw(costs: dict[str, Cost], path: Path) -> None:
    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = {
        "Weights": ([cost.weights for cost in costs.values()], "{:,.0f}"),
        "CPU seconds per epoch": ([cost.seconds.mean() for cost in costs.values()], "{:.2f}"),
        "Activations": ([cost.activations for cost in costs.values()], "{:,.0f}"),
    }
    names = [name.replace(", ", ",\n") for name in costs]
    for panel, (title, (values, form)) in zip(figure.subplots(1, len(panels)), panels.items()):
        bars = panel.bar(names, values, color=[common.BLUE] * (len(costs) - 1) + [common.ORANGE])
        panel.bar_label(bars, fmt=form, fontsize=8)
        panel.set(title=title, yscale="linear" if title == "Activations" else "log")
        panel.margins(y=0.12)
        panel.tick_params(labelsize=8)
    common.save(figure, path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = common.make_parser(__doc__, "paper_figure5.png", replicates=5, unit="timings", epochs=False)
    parser.set_defaults(samples=21_105, variants=1000)
    args = parser.parse_args(arguments)
    costs = {}
    with common.replicate(args) as replicate:
        problem = replicate.problem("binary")
        for name, (depth, fused, share) in NETWORKS.items():
            trainer = problem.trainer(common.preset("paper", members=1, depth=depth))
            network = trainer.network
            network.fused = fused
            seconds = epoch_seconds(trainer, share, args.replicates)
            costs[name] = Cost(sum(network.sizes), activations(network), seconds)
    common.print_table(
        ["Network", "Weights", "Activations", "CPU seconds per epoch"],
        ([name, f"{c.weights:,}", f"{c.activations:,}", common.cell(c.seconds, 3)] for name, c in costs.items()),
    )
    draw(costs, args.figure)


if __name__ == "__main__":
    main()
