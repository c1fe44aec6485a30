"""The Manhattan plot of W, with a panel for each layer."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from hidemk_cli.results.report import canvas
from hidemk_cli.results.report.canvas import DARK, FOUND, GREY, INK, LETTER, SMALL, Drawing, dots, key, label
from hidemk_cli.results.report.findings import Findings, strongest
from hidemk_cli.selection.knockoff_filter import FdpCurve

OTHER_TARGETS = {0.05: (0, (6, 2, 1, 2)), 0.1: (0, (2, 2)), 0.2: (0, (1, 1.5))}  # with their dashes
TARGET_DASHES = (0, (5, 2.5))
MOST_LABELS, LABELS_PER_LOCUS = 12, 2
TOWERING = 15  # a peak of this many times the weakest discovery calls for a square-root axis


def manhattan(findings: Findings) -> Drawing:
    layers = len(findings.groups)
    figure, rows = canvas.grid([2.5 if layers == 1 else 1.8] * layers, gap=0.6, top=0.32)
    contigs = lay_out(findings.variants)
    for layer, (axes,) in enumerate(rows):
        groups = placed(findings.groups[layer], contigs)
        for shade, colour in enumerate((DARK, GREY)):
            rest = groups.filter(~pl.col("SELECTED"), pl.col("RANK") % 2 == shade)
            dots(axes, rest["X"].to_numpy(), rest["W"].to_numpy(), colour, 3)
        found = groups.filter("SELECTED")
        dots(axes, found["X"].to_numpy(), found["W"].to_numpy(), FOUND, 5, mew=0.4, mec="white", zorder=4)
        genome_axis(axes, contigs, last=layer == layers - 1)
        _w_axis(axes, groups["W"].to_numpy(), found["W"].to_numpy())
        tally = canvas.counted(len(found), "discovery", "discoveries")
        keys = [key(tally, FOUND) if len(found) else key("No discoveries", "none")]
        canvas.legend_above(axes, keys + _threshold_lines(axes, findings, layer))
        axes.set_title(
            label(", ".join(filter(None, (findings.trait, findings.layer_title(layer).replace("L", "l", 1)))), 30)
        )
        if layer == 0:
            _name_peaks(axes, placed(_peaks(findings), contigs), found)
    caption = (
        "Each dot is a group of variants, at its lead variant. W is the original's score less the median of its "
        "copies', and 0 where a copy scores as high. "
    )
    caption += f"It is pooled over {findings.draws} draws. " * (findings.draws > 1)
    if findings.selection.e_values:
        caption += "E-values select, so it has no threshold."
    elif not findings.groups[0]["W"].sum():
        caption += "No original scores above its copies."
    elif not findings.selection.selected.any():
        caption += "No threshold on W meets the target FDR: the highest group is named, but is not a discovery."
    elif findings.layered:
        caption += "A discovery must hold a variant that passes the dashed threshold in every layer."
    else:
        caption += "The lines are the thresholds on W at each FDR that the data reach."
    return Drawing(figure, caption)


def target_line(axes: Axes, findings: Findings, layer: int) -> list[Line2D]:
    """Draws the threshold that the filter applied, if there is one."""
    cut, target = findings.selection.thresholds[layer], findings.selection.targets[layer]
    if findings.selection.e_values or not np.isfinite(cut):
        return []
    return [axes.axhline(cut, color=INK, linewidth=0.7, zorder=3, linestyle=TARGET_DASHES, label=f"FDR {target:.3g}")]


def _threshold_lines(axes: Axes, findings: Findings, layer: int) -> list[Line2D]:
    lines = target_line(axes, findings, layer)
    if findings.layered or findings.selection.e_values:
        return lines
    curve = FdpCurve.pooled(findings.selection.layers[0].statistics)
    for target, dashes in OTHER_TARGETS.items():
        cut = curve.threshold(target)
        if target == findings.selection.targets[0] or not np.isfinite(cut):
            continue
        if same := [line for line in lines if np.asarray(line.get_ydata())[0] == cut]:
            same[0].set_label(f"{same[0].get_label()}, {target:g}")
        else:
            lines.append(
                axes.axhline(cut, color=canvas.BLUE, linewidth=0.7, zorder=3, linestyle=dashes, label=f"FDR {target:g}")
            )
    return sorted(lines, key=lambda line: -np.asarray(line.get_ydata())[0])


def lay_out(variants: pl.DataFrame) -> pl.DataFrame:
    """Each contig's LEFT and WIDTH on the axis, and the SHIFT from a position to it; all in Mb."""
    contigs = variants.group_by("CONTIG", maintain_order=True).agg(FIRST=pl.min("POS") / 1e6, LAST=pl.max("POS") / 1e6)
    span = pl.col("LAST") - pl.col("FIRST")
    total = span.sum().clip(1e-3)
    # A short contig is widened until its name fits.
    width = pl.max_horizontal(span + total * min(0.03, 0.12 / len(contigs)), total * min(0.036, 0.8 / len(contigs)))
    contigs = contigs.with_row_index("RANK").with_columns(WIDTH=width, START=pl.col("FIRST") - (width - span) / 2)
    left = pl.first("START") + pl.col("WIDTH").cum_sum() - pl.col("WIDTH")
    return contigs.with_columns(LEFT=left, SHIFT=left - pl.col("START"))


def placed(groups: pl.DataFrame, contigs: pl.DataFrame) -> pl.DataFrame:
    joined = groups.join(contigs.select("CONTIG", "RANK", "SHIFT"), on="CONTIG", maintain_order="left")
    return joined.with_columns(X=pl.col("POS") / 1e6 + pl.col("SHIFT"))


def genome_axis(axes: Axes, contigs: pl.DataFrame, last: bool) -> None:
    total = float(contigs["WIDTH"].sum())
    axes.set_xlim(contigs["LEFT"][0], contigs["LEFT"][0] + total)
    axes.spines["bottom"].set_position(("outward", 4))
    if len(contigs) == 1:
        axes.set_xlabel(f"Position on chromosome {label(contigs['CONTIG'][0])} (Mb)" * last)
        return
    letter = LETTER / (axes.get_position().width * canvas.WIDTH) * total
    ticks, free = {}, -np.inf
    for contig, left, width in contigs.select("CONTIG", "LEFT", "WIDTH").iter_rows():
        name, middle = label(contig, 10), left + width / 2
        if middle - (half := (len(name) + 0.4) * letter / 2) >= free:
            ticks[middle], free = name, middle + half
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlabel("Chromosome" * last)


def _w_axis(axes: Axes, w: np.ndarray, found: np.ndarray) -> None:
    top = w.max() or 1
    if top > TOWERING * found[found > 0].min(initial=np.inf):
        canvas.root_scale(axes, "y", 1.35 * top)
        axes.set_ylabel("W (square-root scale)")
    else:
        axes.set(ylim=(0, 1.12 * top), ylabel="W")


def _peaks(findings: Findings) -> pl.DataFrame:
    """The groups to name: the strongest discoveries, a few from each locus; with none, the highest group."""
    columns = ("CONTIG", "POS", "W", "NAME")
    if findings.loci.is_empty():
        return findings.named(strongest(findings.groups[0].filter(pl.col("W") > 0)).head(1)).select(columns)
    ranked = strongest(findings.discoveries).unique(["LOCUS", "NAME"], keep="first", maintain_order=True)
    return ranked.filter(pl.int_range(pl.len()).over("LOCUS") < LABELS_PER_LOCUS).head(MOST_LABELS).select(columns)


def _name_peaks(axes: Axes, peaks: pl.DataFrame, found: pl.DataFrame) -> None:
    """Each name takes the first free place near its dot, or is left out. Places are in inches."""

    def inches(table: pl.DataFrame) -> np.ndarray:
        return axes.transData.transform(table.select("X", "W").to_numpy()) / axes.figure.dpi

    frame = Bbox(axes.bbox.get_points() / axes.figure.dpi)
    taken = [Bbox([dot - 0.03, dot + 0.03]) for dot in inches(strongest(found).head(500))]
    for (x, y), (across, w, name) in zip(inches(peaks), peaks.select("X", "W", "NAME").iter_rows()):
        half = (len(text := label(name, 18)) + 0.5) * LETTER / 2
        side = half + 0.05
        for right, up in ((0, 0.1), (side, 0.03), (-side, 0.03), (0, 0.24), (side, 0.18), (-side, 0.18), (0, 0.38)):
            box = Bbox.from_extents(x + right - half, y + up - 0.055, x + right + half, y + up + 0.055)
            needed = [box, Bbox.from_extents(x - 0.01, y + 0.07, x + 0.01, y + up)] if up > 0.1 else [box]
            inside = frame.contains(*box.min) and frame.contains(*box.max)
            if inside and not any(part.count_overlaps(taken) for part in needed):
                taken += needed
                leader = {"arrowstyle": "-", "color": DARK, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
                axes.annotate(
                    text,
                    (across, w),
                    (72 * right, 72 * up),
                    textcoords="offset points",
                    ha="center",
                    va="center",
                    fontsize=SMALL,
                    arrowprops=leader if up > 0.1 else None,
                    bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
                )
                break
