"""The originals' scores beside their copies'."""

import numpy as np
import polars as pl
from matplotlib.ticker import MaxNLocator

from hidemk_cli.results.report import canvas
from hidemk_cli.results.report.canvas import DARK, FOUND, GREY, INK, PALE, Drawing, dots, key, label
from hidemk_cli.results.report.findings import Findings
from hidemk_cli.selection.multilayer import holding

FEWEST_ROWS, MOST_ROWS = 12, 30


def scores(findings: Findings) -> Drawing:
    layer, count = findings.selection.layers[0], int(np.clip(len(findings.discoveries), FEWEST_ROWS, MOST_ROWS))
    ranked = findings.groups[0].sort("SELECTED", "W", "TAU", descending=True, maintain_order=True).head(count)
    best = findings.named(ranked.filter((pl.col("TAU") > 0) | (pl.int_range(pl.len()) == 0)))
    both = pl.when(pl.col("NAME") != pl.col("ID")).then(pl.format("{} {}", "NAME", "ID")).otherwise("ID")
    names = [label(name, 28) for name in best.select(both).to_series()]
    values = layer.scores[layer.groups[[layer.variants["GROUP"].index_of(group) or 0 for group in best["GROUP"]]]]
    left = 0.25 + canvas.LETTER * max(map(len, names))
    figure, ((rows, cloud),) = canvas.grid([max(2.3, 0.125 * len(best))], (1.25, 1), left=left, between=0.85)

    places, copies, chosen = np.arange(len(best)), layer.statistics.copies, best["SELECTED"].to_numpy()
    rows.hlines(places, 0, values.max(axis=1), color=PALE, linewidth=2.5, zorder=0)
    dots(rows, values[:, 1:].ravel(), np.repeat(places, copies), DARK, 6, marker="|", mew=0.9, zorder=3)
    for mask, colour in ((chosen, FOUND), (~chosen, INK)):
        dots(rows, values[mask, 0], places[mask], colour, 5)
    rows.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    rows.set_yticks(places, names)
    rows.tick_params(axis="y", length=0)
    rows.spines["left"].set_visible(False)
    top = 1.05 * (layer.scores.max() or 1)
    rows.set(xlim=(-top / 50, top), ylim=(len(best) - 0.4, -0.6), xlabel="Group's score")
    keys = [key("Original, selected", FOUND)] * bool(chosen.any()) + [key("Original", INK)] * (not chosen.all())
    canvas.legend_above(rows, [*keys, key("Copy", DARK, marker="|", mew=0.9, markersize=6)])

    found, rival = holding(layer.groups, findings.selection.selected), layer.scores[:, 1:].max(axis=1)
    cloud.plot([0, 1.1 * top], [0, 1.1 * top], color=GREY, linewidth=0.6)
    dots(cloud, rival[~found], layer.scores[~found, 0], DARK, 3, alpha=0.6)
    dots(cloud, rival[found], layer.scores[found, 0], FOUND, 4.5, mew=0.4, mec="white")
    for axis in "xy":
        canvas.root_scale(cloud, axis, 1.1 * top)
    cloud.spines[["left", "bottom"]].set_position(("outward", 4))
    cloud.set(xlabel="Best copy's score", ylabel="Original's score")
    which = f" of layer {layer.name}" * findings.layered + f", averaged over {findings.draws} draws" * (
        findings.draws > 1
    )
    return Drawing(
        figure,
        f"Left: the {canvas.counted(len(best), 'strongest group')}{which}, each beside its "
        f"{canvas.counted(copies, 'knockoff copy', 'knockoff copies')}. Right: every group, on square-root "
        f"scales. With no effect, an original beats all its copies at most one time in {copies + 1}, so the dots below "
        "the diagonal tell how many of those above it are false.",
    )
