"""The network's training curves, and how well the members of its ensemble agree."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hidemk_cli.results.report import canvas
from hidemk_cli.results.report.canvas import BLUE, FOUND, GREY, INK, Drawing, Unavailable, dots, key, label
from hidemk_cli.results.report.findings import Findings, kept_members

TOP_VARIANTS = 12
MOST_KEYS = 5


def curves(findings: Findings) -> Drawing:
    networks, binary = _networks(findings), findings.summary["binary"]
    figure, rows = canvas.grid([1.8] * len(networks), [1] * (1 + binary), left=0.85, gap=0.8, between=0.95)
    captions = []
    for row, (layer, stored) in zip(rows, networks.items()):
        plot = _search_curves if "chosen" in stored else _member_curves
        captions.append(plot(row, stored))
        row[0].set_title(label(findings.layer_title(layer), 16), x=-0.7 / (row[0].get_position().width * canvas.WIDTH))
        for axes in row:
            axes.set_xlabel("Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return Drawing(figure, " ".join(dict.fromkeys(captions)) + " One draw is shown." * (findings.draws > 1))


def agreement(findings: Findings) -> Drawing:
    networks = _networks(findings)
    kept = {layer: kept_members(stored) for layer, stored in networks.items()}
    tally = "; ".join(
        f"{mask.sum()} of {len(mask)}" + f" in layer {findings.selection.layers[layer].name}" * findings.layered
        for layer, mask in kept.items()
    )
    shown = [layer for layer, mask in kept.items() if mask.sum() > 1]
    if not shown:
        raise Unavailable(f"Agreement takes two networks, and fewer were kept ({tally}).")
    figure, rows = canvas.grid([2.1] * len(shown), (1, 1.25))
    for (matrix, spread), layer in zip(rows, shown):
        stored = networks[layer]
        real = stored["regions"] >= 0
        members = (stored["member_scores"] * (stored["slots"] == 0)).sum(axis=-1)[:, real]
        _correlations(matrix, members[kept[layer]], np.flatnonzero(kept[layer]) + 1)
        matrix.set_title(label(findings.layer_title(layer)))
        top = np.argsort(-members.mean(axis=0), kind="stable")[:TOP_VARIANTS]
        places = np.arange(len(top))
        dots(spread, members[:, top].ravel(), np.tile(places, len(members)), BLUE, 3.5, alpha=0.55)
        dots(spread, np.median(members[:, top], axis=0), places, INK, 8, marker="|", mew=1.2)
        names = findings.fits[layer].variants["ID"].gather(stored["regions"][real][top])
        spread.set_yticks(places, [label(name, 16) for name in names])
        spread.set(ylim=(len(top) - 0.4, -0.6), xlabel="Network's score of the original")
        spread.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        box = spread.get_position()
        spread.set_position((box.x0 + 0.1, box.y0, box.width - 0.1, box.height))
        canvas.legend_above(spread, [key("One network", BLUE), key("Median", INK, marker="|", mew=1.2, markersize=8)])
    caption = (
        f"Networks kept: {tally}. Left: the correlation between their scores of the originals. Right: the variants "
        "that they score highest."
    )
    if not all(mask.all() for mask in kept.values()):
        caption += " A network that is not kept scores 0, so the median is 0 where fewer than half are kept."
    return Drawing(figure, caption + " One draw is shown." * (findings.draws > 1))


def _networks(findings: Findings) -> dict[int, dict[str, np.ndarray]]:
    if not findings.fits:
        raise Unavailable("An importance table holds no record of the training; a run's or a fit's folder does.")
    if not findings.networks:
        method = findings.fits[0].manifest["settings"]["method"]
        raise Unavailable("This fit has no network." if method == "hidemk" else f"The {method} method has no network.")
    return findings.networks


def _member_curves(row: list[Axes], stored: dict[str, np.ndarray]) -> str:
    """Each member has its own held-out samples, so its curve starts from its own level."""
    kept = kept_members(stored)
    for axes, name, measure in zip(row, ("curves", "areas"), ("loss", "AUC")):
        change = stored[name][:, 0] - stored[name][:, 0, :1]
        axes.axhline(0, color=INK, linewidth=0.6)
        for mask, colour in ((~kept, GREY), (kept, BLUE)):
            for curve in change[mask]:
                axes.plot(curve, color=colour)
        axes.set(ylabel=f"Change in held-out {measure}", xlim=(0, change.shape[1] - 1))
    keys = [key(f"Kept ({kept.sum()})", BLUE, linestyle="-"), key(f"Not kept ({(~kept).sum()})", GREY, linestyle="-")]
    canvas.legend_above(row[-1], keys)
    return (
        "Each line is a network of the ensemble, against the posterior alone at 0. "
        "The ensemble is kept, at its best epoch, only if its mean loss on held-out samples is lower, "
        "allowing for the posterior having seen them."
    )


def _search_curves(row: list[Axes], stored: dict[str, np.ndarray]) -> str:
    l1, (indices, epochs) = stored["l1"], stored["chosen"].T
    colours = colormaps["viridis"](np.linspace(0, 0.88, len(l1)))
    for axes, name, measure in zip(row, ("curves", "areas"), ("loss", "AUC")):
        means = stored[name].mean(axis=1)
        for curve, colour in zip(means, colours):
            axes.plot(np.arange(1, len(curve)), curve[1:], color=colour)
        dots(axes, epochs, means[indices, epochs], FOUND, 5, mew=0.4, mec="white")
        axes.set_ylabel(f"Validation {measure}")
    listed = np.unique(np.linspace(0, len(l1) - 1, MOST_KEYS).round().astype(int))
    keys = [key(f"L1 {l1[index]:.2g}", colours[index], linestyle="-") for index in listed]
    canvas.legend_above(row[-1], [*keys, key("Refitted", FOUND)])
    return (
        f"The cross-validated search: each line is an L1 weight's mean over {stored['curves'].shape[1]} folds, "
        "and the dots mark the weights and epochs that were refitted on all samples."
    )


def _correlations(axes: Axes, members: np.ndarray, numbers: np.ndarray) -> None:
    centred = members - members.mean(axis=1, keepdims=True, dtype=float)
    scaled = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
    matrix = (scaled @ scaled.T).round(3)
    image = axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1, interpolation="none")
    ticks = np.arange(0, len(numbers), -(-len(numbers) // 10))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [str(number) for number in numbers[ticks]])
    median = np.median(matrix[np.triu_indices(len(matrix), 1)])
    axes.set(xlabel=f"Network (median r = {median:.2f})", ylabel="Network", anchor="W")
    axes.spines[:].set_visible(False)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)), ticks=[-1, 0, 1])
