"""The simulation of Katsevich's talk on the multilayer knockoff filter: prints a table and draws a figure.

    python scripts/multilayer_experiment.py

Traits that share an X and its knockoffs are not independent, so standard errors come from the means of the designs.
"""

import argparse
import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import linalg, stats
from threadpoolctl import threadpool_limits

from hidemk_cli.runtime import random_stream
from hidemk_cli.selection.knockoff_filter import FdpCurve, knockoff_statistics
from hidemk_cli.selection.multilayer import holding, multilayer_filter

SAMPLES, VARIABLES, NON_NULLS, GROUP_SIZE = 4500, 2000, 75, 10
TARGET = 0.2
LAYER_SIZES = (1, GROUP_SIZE)
GROUPS = [np.arange(VARIABLES) // size for size in LAYER_SIZES]
# A path stops when this many variables, or groups, have entered: far more than the target lets a filter select.
PATH_LENGTHS = (300, 110)
PATH_STEP = 0.96

METHODS = {
    "MKF": ("Multilayer knockoff filter", "#0072B2", "o", "-"),
    "KF": ("Knockoff filter", "#56B4E9", "o", "--"),
    "PF": ("p-filter", "#D55E00", "s", "-"),
    "BH": ("Benjamini-Hochberg", "#E69F00", "s", "--"),
}
MEASURES = ("Variable FDR", "Group FDR", "Variable power", "Group power")


@dataclass(frozen=True, order=True)
class Setting:
    correlation: float = 0.3
    signal: float = 0.3  # the variance of X beta; the noise has variance 1
    groups: int = 20  # that hold the non-null variables


SWEEPS = {
    "correlation": ("Correlation of neighbours", (0.1, 0.3, 0.5, 0.7, 0.9)),
    "signal": ("Signal-to-noise ratio", (0.1, 0.2, 0.3, 0.4, 0.5)),
    "groups": ("Non-null groups", (10, 20, 30, 40)),
}


def group_knockoffs(x: np.ndarray, covariance: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Equicorrelated Gaussian knockoffs for groups of `size` adjacent columns (Dai and Barber)."""
    blocks = np.kron(np.eye(VARIABLES // size, dtype=np.float32), covariance[:size, :size])
    least = linalg.eigh(covariance, blocks, eigvals_only=True, subset_by_index=(0, 0))[0]
    gap = min(1, 1.98 * float(least)) * blocks  # just inside the bound of 2, where the noise's covariance is singular
    shift = linalg.solve(covariance, gap, assume_a="pos")
    noise = rng.standard_normal(x.shape, np.float32) @ linalg.cholesky(2 * gap - gap @ shift)
    return x - x @ shift + noise


class Design:
    """One X, with its knockoffs and Gram matrices, which many traits share."""

    def __init__(self, correlation: float, rng: np.random.Generator) -> None:
        covariance = linalg.toeplitz(correlation ** np.arange(VARIABLES)).astype(np.float32)
        # Products that reach the subnormal range slow the arithmetic a hundredfold; this floor keeps them out of it.
        covariance += np.float32(1e-7)
        self.x = rng.standard_normal((SAMPLES, VARIABLES), np.float32) @ linalg.cholesky(covariance)
        self.augmented = [np.hstack([self.x, group_knockoffs(self.x, covariance, size, rng)]) for size in LAYER_SIZES]
        self.grams = [columns.T @ columns / SAMPLES for columns in self.augmented]
        self.inverse = linalg.inv(self.grams[0][:VARIABLES, :VARIABLES]) / SAMPLES

    def traits(self, setting: Setting, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(count, variables) marks of the non-nulls, whose effects are equal but for sign, and (count, samples) y."""
        effects = np.zeros((count, VARIABLES), np.float32)
        for row in effects:
            starts = GROUP_SIZE * rng.choice(VARIABLES // GROUP_SIZE, setting.groups, replace=False)
            members = rng.permuted(starts[:, None] + np.arange(GROUP_SIZE), axis=1)
            others = rng.choice(members[:, 1:].ravel(), NON_NULLS - setting.groups, replace=False)
            row[np.concatenate([members[:, 0], others])] = rng.choice([-1, 1], NON_NULLS)
        signal = effects @ self.x.T
        signal *= setting.signal**0.5 / signal.std(axis=1, keepdims=True)
        return effects != 0, signal + rng.standard_normal(signal.shape, np.float32)

    def p_values(self, y: np.ndarray) -> np.ndarray:
        """Two-sided t-tests of the least-squares fit on all variables, (traits, variables)."""
        estimates = y @ self.x @ self.inverse
        freedom = SAMPLES - VARIABLES
        variance = np.square(y - estimates @ self.x.T).sum(axis=1, keepdims=True) / freedom
        return 2 * stats.t.sf(np.abs(estimates) / np.sqrt(variance * np.diag(self.inverse)), freedom)


def group_norms(values: np.ndarray, size: int) -> np.ndarray:
    return np.sqrt(np.square(values).reshape(-1, size).sum(axis=1))


def group_lasso(gram: np.ndarray, products: np.ndarray, start: np.ndarray, size: int, penalty: float) -> np.ndarray:
    """Accelerated proximal gradient. Unlike coordinate descent, it favours no column for its place."""
    direction = np.ones_like(start)
    for _ in range(8):
        direction = gram @ (direction / np.linalg.norm(direction))
    step = 0.8 / float(np.linalg.norm(direction))
    weights = ahead = start
    for iteration in range(300):
        moved = ahead + step * (products - gram @ ahead)
        shrink = 1 - step * penalty / np.maximum(group_norms(moved, size), step * penalty)
        previous, weights = weights, moved * shrink.repeat(size)
        if np.abs(weights - ahead).max() < 2e-3 * step * penalty:
            break
        ahead = weights + iteration / (iteration + 3) * (weights - previous)
    return weights


def entry_times(gram: np.ndarray, products: np.ndarray, size: int, length: int) -> np.ndarray:
    """The penalty at which each group (column 0) and its knockoff (column 1) enter the path; 0 if they do not."""
    pull = group_norms(products, size)
    times, working = np.zeros(len(pull)), np.zeros(len(pull), bool)
    columns, weights = np.zeros(0, int), np.zeros(0, np.float32)
    rows = np.empty_like(gram)
    penalty = float(pull.max())
    while np.count_nonzero(times) < length:
        penalty *= PATH_STEP
        # The strong rule: no other group is likely to enter within this step.
        joining = ~working & (pull > penalty * (2 - 1 / PATH_STEP))
        working |= joining
        added = np.flatnonzero(joining.repeat(size))
        rows[len(columns) : len(columns) + len(added)] = gram[added]
        columns, weights = np.append(columns, added), np.pad(weights, (0, len(added)))
        weights = group_lasso(rows[: len(columns)].take(columns, axis=1), products[columns], weights, size, penalty)
        pull = group_norms(products - weights @ rows[: len(columns)], size)
        # Weights grow about as fast as the penalty falls, which dates an entry within the step.
        groups, grown = columns[::size] // size, group_norms(weights, size)
        entered = (grown > 0) & (times[groups] == 0)
        times[groups[entered]] = np.minimum(penalty + grown[entered], penalty / PATH_STEP)
    return times.reshape(2, -1).T


def p_filter(p: np.ndarray) -> np.ndarray:
    """Barber and Ramdas's filter, with Simes p-values for the groups."""
    simes = [(np.sort(p.reshape(-1, size)) * size / np.arange(1, size + 1)).min(axis=1) for size in LAYER_SIZES]
    selected = np.ones(VARIABLES, bool)
    while True:
        cuts = [TARGET * holding(groups, selected).mean() for groups in GROUPS]
        passing = np.all([values[groups] <= cut for values, groups, cut in zip(simes, GROUPS, cuts)], axis=0)
        if np.array_equal(passing, selected):
            return selected
        selected = passing


def measure(selected: np.ndarray, non_null: np.ndarray) -> list[float]:
    """One trait's values of MEASURES."""
    layers = [(holding(groups, selected), holding(groups, non_null)) for groups in GROUPS]
    false_shares = [(found & ~true).sum() / max(1, found.sum()) for found, true in layers]
    return false_shares + [found[true].mean() for found, true in layers]


def run_setting(design: Design, setting: Setting, count: int, rng: np.random.Generator) -> np.ndarray:
    """(traits, METHODS, MEASURES)."""
    non_nulls, y = design.traits(setting, count, rng)
    products = [y @ columns / SAMPLES for columns in design.augmented]
    results = []
    for non_null, p, *trait_products in zip(non_nulls, design.p_values(y), *products):
        paths = map(entry_times, design.grams, trait_products, LAYER_SIZES, PATH_LENGTHS)
        # The talk's statistic is the larger entry time, signed.
        layers = [FdpCurve.pooled(replace(knockoff_statistics(times), tau=times.max(axis=1)[None])) for times in paths]
        selections = (
            multilayer_filter(layers, GROUPS, [TARGET, TARGET]).selected,
            layers[0].passing(layers[0].threshold(TARGET)),
            p_filter(p),
            stats.false_discovery_control(p) <= TARGET,
        )
        results.append([measure(selected, non_null) for selected in selections])
    return np.array(results)


def sweep(field: str) -> list[Setting]:
    return [replace(Setting(), **{field: value}) for value in SWEEPS[field][1]]


def draw(summaries: dict[Setting, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(7.5, 8), layout="constrained")
    axes = figure.subplots(len(MEASURES), len(SWEEPS), sharex="col", sharey="row")
    for column, (field, (label, values)) in enumerate(SWEEPS.items()):
        means, errors = np.stack([summaries[setting] for setting in sweep(field)], axis=-1)
        for row, name in enumerate(MEASURES):
            panel = axes[row, column]
            for method, (title, colour, marker, line) in enumerate(METHODS.values()):
                style = {"color": colour, "marker": marker, "ls": line, "ms": 3.5, "lw": 1.3, "label": title}
                panel.errorbar(values, means[method, row], 2 * errors[method, row], **style)
            if "FDR" in name:
                panel.axhline(TARGET, color="black", lw=1, ls=":", zorder=1, label="Target")
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(axis="y", color="0.92")
            panel.set(xticks=values, xlabel=label, ylabel=name, axisbelow=True)
            panel.label_outer()
    highest_fdr = max(panel.get_ylim()[1] for panel in axes[:2, 0])
    for panel, name in zip(axes[:, 0], MEASURES):
        panel.set_ylim(0, highest_fdr if "FDR" in name else 1.03)
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False, fontsize=8.5
    )
    figure.align_ylabels()
    figure.savefig(path, dpi=200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--designs", type=int, default=10, help="draws of X and its knockoffs, for each correlation")
    parser.add_argument("--traits", type=int, default=50, help="for each design and setting")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--figure", type=Path, default=Path(__file__).parents[1] / "docs/figures/multilayer.png")
    args = parser.parse_args()
    if args.designs < 2 or args.traits < 1:
        parser.error("a standard error needs at least two designs and one trait")
    threadpool_limits(args.threads)

    print("| Correlation | Signal | Non-null groups | Method |", " | ".join(MEASURES), "|\n" + "|---" * 8 + "|")
    summaries = {}
    settings = sorted({setting for field in SWEEPS for setting in sweep(field)})
    for index, (correlation, alike) in enumerate(itertools.groupby(settings, lambda setting: setting.correlation)):
        design_means: dict[Setting, list[np.ndarray]] = {setting: [] for setting in alike}
        for number in range(args.designs):
            rng = random_stream(args.seed, "multilayer experiment", index, number)
            design = Design(correlation, rng)
            for setting, results in design_means.items():
                results.append(run_setting(design, setting, args.traits, rng).mean(axis=0))
        for setting, results in design_means.items():
            summaries[setting] = np.stack([np.mean(results, axis=0), stats.sem(results)])
            for method, means, errors in zip(METHODS, *summaries[setting]):
                cells = " | ".join(f"{mean:.3f} ({error:.3f})" for mean, error in zip(means, errors))
                print(f"| {correlation} | {setting.signal} | {setting.groups} | {method} | {cells} |", flush=True)
    draw(summaries, args.figure)


if __name__ == "__main__":
    main()
