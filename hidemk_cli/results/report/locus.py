"""The close-up of a locus: its variants, its groups in each layer, and its genes, on one axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.chromosomes import spellings
from hidemk_cli.results.report import canvas
from hidemk_cli.results.report.canvas import (
    DARK,
    FOUND,
    GREY,
    INK,
    LETTER,
    SMALL,
    Drawing,
    Unavailable,
    dots,
    key,
    label,
)
from hidemk_cli.results.report.findings import Findings, strongest
from hidemk_cli.results.report.manhattan import target_line

LEAST_FLANK = 50_000
FLANK_VARIANTS = 10  # on a sparse array the flank grows to hold about this many
GENE_LANES, MOST_GENES, LEAD_LANES = 4, 24, 8
R2_COLOURS = (GREY, canvas.SKY, canvas.GREEN, canvas.AMBER, FOUND)  # by fifths
COLOURS = (FOUND, canvas.BLUE, canvas.GREEN, canvas.AMBER, canvas.PINK, canvas.SKY)


@dataclass(frozen=True)
class Locus:
    title: str
    contig: str
    start: int
    end: int
    lead: int  # the position of the strongest group's lead variant

    @classmethod
    def of(cls, row: dict[str, Any]) -> Locus:
        """From a row of `Findings.loci`, or from any named group."""
        title = f"Locus {row['LOCUS']}: {label(row['NAME'])}" if "LOCUS" in row else f"Group {label(row['GROUP'], 40)}"
        return cls(title, row["CONTIG"], row["START"], row["END"], row["POS"])


def find_locus(findings: Findings, wanted: str | None) -> Locus:
    """By its number, or else by a group's name in any layer or a variant's ID. With none, the strongest."""
    loci = findings.loci
    if wanted is None:
        if loci.is_empty():
            raise Unavailable("There is no locus to show, as there are no discoveries.")
        return Locus.of(loci.row(0, named=True))
    if len(numbered := loci.filter(pl.col("LOCUS").cast(pl.String) == wanted)):
        return Locus.of(numbered.row(0, named=True))
    names = [wanted, *findings.selection.layers[0].variants.filter(ID=wanted)["GROUP"]]
    if len(found := findings.discoveries.filter(pl.col("GROUP").is_in(names))):
        return Locus.of(loci.filter(LOCUS=found["LOCUS"][0]).row(0, named=True))
    for groups in findings.groups:
        if len(group := groups.filter(pl.col("GROUP").is_in(names))):
            return Locus.of(group.row(0, named=True))
    numbers = f"the loci are numbered 1 to {len(loci)}" if len(loci) else "there are no discoveries to number"
    raise UsageError(f"--locus {wanted}: no locus, group or variant is called that; {numbers}")


class CloseUps:
    """One figure that shows locus after locus, since making axes costs more than filling them."""

    def __init__(self, findings: Findings) -> None:
        self.findings, layers = findings, len(findings.groups)
        self.has_p, self.has_pip = (findings.variants[name].is_not_null().any() for name in ("LOG_P", "PIP"))
        heights = [1.6, *[0.7] * (self.has_pip + layers), *[0.85] * bool(findings.genes)]
        self.figure, rows = canvas.grid(heights, gap=0.16)
        self.axes = [axes for (axes,) in rows]
        names = [f"W, {label(layer.name, 10)}" if findings.layered else "W" for layer in findings.selection.layers]
        names = [canvas.LOG_P if self.has_p else "Score", *["PIP"] * self.has_pip, *names, "Genes"]
        for axes, name in zip(self.axes, names):
            axes.set_ylabel(name)
            axes.yaxis.set_label_coords(-0.078, 0.5)
            axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
            axes.xaxis.set_visible(axes is self.axes[-1])
        self.axes[-1].xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        self.axes[-1].xaxis.set_label_coords(0.5, -0.27 / heights[-1])
        if findings.genes:
            self.axes[-1].set_yticks([])
            self.axes[-1].spines["left"].set_visible(False)
        if findings.follow_up:
            keys = [key(f"r² < {(step + 1) / 5:g}", colour) for step, colour in enumerate(R2_COLOURS[:-1])]
            canvas.legend_above(self.axes[0], [*keys, key("more", R2_COLOURS[-1])])
        colour = "its r² with the lead that it is most closely linked to" if findings.follow_up else "its discovery"
        self.caption = (
            f"Top: each variant's {'p-value' if self.has_p else 'score'}, coloured by {colour}; diamonds are leads. "
            + "Next: the chance that it is causal, with each discovery's credible sets in its colour. " * self.has_pip
            + "Below: each group with W above 0 as a bar from its first variant to its last, at the height of its "
            f"W{', in each layer' * findings.layered}. Grey is not selected."
        )

    def draw(self, locus: Locus) -> Drawing:
        """The drawing holds until the next call."""
        for axes in self.axes:
            for artist in (*axes.lines, *axes.texts):
                artist.remove()
        rows = np.flatnonzero((self.findings.variants["CONTIG"] == locus.contig).to_numpy())
        positions = self.findings.variants["POS"].to_numpy()[rows]
        spacing = np.median(np.diff(positions)) if len(rows) > 1 else 0
        flank = max(LEAST_FLANK, (locus.end - locus.start) / 4, FLANK_VARIANTS * spacing)
        first, last = max(0, locus.start - flank), locus.end + flank
        for axes in self.axes:
            axes.set_xlim(first / 1e6, last / 1e6)
        for axes in self.axes[1:]:
            axes.axvline(locus.lead / 1e6, color=GREY, linewidth=0.4, zorder=0)
        inside = (pl.col("END") >= first) & (pl.col("START") <= last)
        layers = [strongest(groups.filter(inside, CONTIG=locus.contig)) for groups in self.findings.groups]
        colours = dict(zip(layers[0].filter("SELECTED")["GROUP"], cycle(COLOURS)))
        self._variants(self.findings.variants[rows[(positions >= first) & (positions <= last)]], colours)
        for layer, groups in enumerate(layers):
            self._groups(layer, groups, colours if layer == 0 else {})
        if genes := self.findings.genes:
            names = self.findings.selection.layers[0].variants["CHROM"]
            distinct = names.unique().to_list()
            contig = spellings(distinct, genes.chr_set, genes.chromosomes)[names[int(rows[0])]]
            _genes(self.axes[-1], genes.matched_to(distinct).filter(inside, CHROM=contig), locus)
        self.axes[0].set_title(locus.title)
        self.axes[-1].set_xlabel(f"Position on chromosome {label(locus.contig)} (Mb)")
        return Drawing(self.figure, self.caption)

    def _variants(self, variants: pl.DataFrame, colours: dict[str, str]) -> None:
        own = pl.when("SELECTED").then(pl.col("GROUP").replace_strict(colours, default=GREY, return_dtype=pl.String))
        by_r2 = (pl.col("R2") * 5).cast(pl.Int64).clip(0, 4).replace_strict(dict(enumerate(R2_COLOURS)), default=None)
        variants = variants.with_columns(
            X=pl.col("POS") / 1e6,
            Y=pl.col("LOG_P").fill_null(0) if self.has_p else "SCORE",
            COLOUR=by_r2 if self.findings.follow_up else own.otherwise(pl.lit(GREY)),
            SET=pl.when("IN_SET").then(own).fill_null(GREY),
        )
        for axes, height, shade in [(self.axes[0], "Y", "COLOUR"), *[(self.axes[1], "PIP", "SET")] * self.has_pip]:
            for colour in dict.fromkeys((*R2_COLOURS, *COLOURS)):
                x, y = variants.filter(pl.col(shade) == colour).select("X", height).to_numpy().T
                dots(axes, x, y, colour, 3.2 if colour == GREY else 4.2)
        if self.has_pip:
            self.axes[1].set_ylim(0, 1.08)
        leads = variants.filter("LEAD").sort("SCORE", descending=True)
        _leads(self.axes[0], leads, variants["Y"].to_numpy().max(initial=0) or 1)

    def _groups(self, layer: int, groups: pl.DataFrame, colours: dict[str, str]) -> None:
        axes, chosen = (
            self.axes[1 + self.has_pip + layer],
            pl.col("GROUP").replace_strict(colours, default=INK, return_dtype=pl.String),
        )
        groups = groups.filter((pl.col("W") > 0) | pl.col("SELECTED")).head(canvas.VECTOR_POINTS)
        groups = groups.with_columns(COLOUR=pl.when("SELECTED").then(chosen).otherwise(pl.lit(GREY)))
        for (colour,), part in groups.reverse().group_by("COLOUR", maintain_order=True):
            _bars(axes, part, part["W"].to_numpy(), color=colour, linewidth=3.2, solid_capstyle="round")
        lines = target_line(axes, self.findings, layer)
        cut = self.findings.selection.thresholds[layer] if lines else 0
        axes.set_ylim(0, 1.2 * (max(groups["W"].to_numpy().max(initial=0), cut) or 1))
        for line in lines:
            place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "bottom"}
            axes.text(1, cut, str(line.get_label()), fontsize=SMALL, color=DARK, **place)


def _bars(axes: Axes, spans: pl.DataFrame, heights: np.ndarray, **style: Any) -> None:
    """As one broken line. A bar of no length gets a little, or some renderers would drop it."""
    least = np.ptp(axes.get_xlim()) / 1000
    start, end = spans.select("START", "END").to_numpy().T / 1e6
    x = np.column_stack([start, np.maximum(end, start + least), np.full(len(start), np.nan)])
    axes.plot(x.ravel(), np.repeat(heights, 3), **style)


def _in_lanes(axes: Axes, names: Sequence[str], spans: np.ndarray, count: int) -> dict[int, tuple[int, float]]:
    """Each (start, end), in Mb, takes the first lane with room for it and its name. Gives that and the middle."""
    first, last = axes.get_xlim()
    letter = LETTER / (axes.get_position().width * canvas.WIDTH) * (last - first)
    lanes: list[list[tuple[float, float]]] = [[] for _ in range(count)]
    shown = {}
    for row, (name, (start, end)) in enumerate(zip(names, spans)):
        half = (len(name) + 1.5) * letter / 2
        middle = np.clip((max(start, first) + min(end, last)) / 2, first + half, last - half)
        left, right = min(start, middle - half), max(end, middle + half)
        for lane, taken in enumerate(lanes):
            if all(right < before or left > after for before, after in taken):
                taken.append((left, right))
                shown[row] = lane, middle
                break
    return shown


def _leads(axes: Axes, leads: pl.DataFrame, top: float) -> None:
    """Diamonds, each joined to its name in a band above the dots."""
    (x, y), names = leads.select("X", "Y").to_numpy().T, [label(name, 30) for name in leads["ID"]]
    shown = _in_lanes(axes, names, np.column_stack([x, x]), LEAD_LANES)
    lanes = 1 + max((lane for lane, _ in shown.values()), default=0)
    step = 0.075 * top / (0.95 - 0.075 * lanes)
    axes.set_ylim(0, step / 0.075)
    dots(axes, x, y, FOUND, 5.5, marker="D", mec=INK, mew=0.7, zorder=4)
    joins = [[(x[row], y[row]), (x[row], top + (lane + 0.7) * step), (np.nan,) * 2] for row, (lane, _) in shown.items()]
    axes.plot(*np.reshape(joins, (-1, 2)).T, color=GREY, linewidth=0.4, zorder=0)
    for row, (lane, middle) in shown.items():
        axes.text(middle, top + (lane + 0.8) * step, names[row], ha="center", fontsize=SMALL)


def _genes(axes: Axes, genes: pl.DataFrame, locus: Locus) -> None:
    """From the lead variant outward, as many as there is room for."""
    distance = pl.max_horizontal(pl.col("START") - locus.lead, locus.lead - pl.col("END"), 0)
    nearest = genes.sort(distance, maintain_order=True).head(MOST_GENES)
    names = [label(name, 18) for name in nearest["GENE"]]
    shown = _in_lanes(axes, names, nearest.select("START", "END").to_numpy() / 1e6, GENE_LANES)
    for row, (lane, middle) in shown.items():
        axes.text(middle, lane - 0.2, names[row], ha="center", fontsize=SMALL, style="italic")
    heights = np.array([lane for lane, _ in shown.values()])
    spare = (GENE_LANES - 1 - heights.max(initial=0)) / 2
    axes.set_ylim(GENE_LANES - 0.55 - spare, -0.7 - spare)
    _bars(axes, nearest[list(shown)], heights, color=DARK, linewidth=2.5, solid_capstyle="butt")
    if len(shown) < len(genes) or genes.is_empty():
        note = f"{len(genes) - len(shown):,} more not shown" if len(genes) else "No gene in this window"
        axes.text(1, 1.02, note, transform=axes.transAxes, ha="right", fontsize=SMALL, color=DARK)
