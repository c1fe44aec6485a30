"""What the figures share: their look, their layout in inches, and their file formats."""

import io
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hidemk_cli.errors import UsageError
from hidemk_cli.runtime import log

# Okabe and Ito's colours, which stay apart under colour blindness.
FOUND, BLUE, GREEN, AMBER, PINK, SKY = "#d55e00", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, DARK, GREY, PALE = "#1f2933", "#62707e", "#a9b4bf", "#eef1f4"
WIDTH, LEFT, RIGHT, BOTTOM = 7.2, 0.72, 0.15, 0.45  # inches; the width is a journal's two columns
LOG_P = "\N{MINUS SIGN}log₁₀ P"
SMALL = 7  # points
LETTER = 0.63 * SMALL / 72  # the width of a small letter, in inches
VECTOR_POINTS = 600  # more dots than this are drawn as an image inside an SVG or PDF
_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
FORMATS = tuple(_UNDATED)
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "legend.fontsize": SMALL,
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.0,
    "svg.fonttype": "none",
    "svg.hashsalt": "hidemk",
    "pdf.fonttype": 42,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {"labelsize": SMALL, "color": INK, "major.width": 0.6, "major.size": 2.5}.items()
    },
}


class Unavailable(UsageError):
    """A figure that these findings cannot give. The message says why, in a sentence that the report prints."""


@dataclass(frozen=True)
class Drawing:
    figure: Figure
    caption: str

    def saved(self, format: str, dpi: int) -> bytes:
        """The same bytes every time."""
        stream = io.BytesIO()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.figure.savefig(stream, format=format, dpi=dpi, metadata=_UNDATED[format])
        if format != "svg" and any("Glyph" in str(warning.message) for warning in caught):
            log.warning("the figure's font lacks some letters of the names; an SVG keeps them")
        return stream.getvalue()


def styled() -> AbstractContextManager[None]:
    """Figures are drawn and saved inside this, which sets aside the user's own matplotlib settings."""
    return matplotlib.style.context(_STYLE, after_reset=True)


def grid(
    heights: Sequence[float],
    widths: Sequence[float] = (1,),
    *,
    top: float = 0.3,
    gap: float = 0.7,
    left: float = LEFT,
    between: float = 0.7,
) -> tuple[Figure, list[list[Axes]]]:
    """Rows of axes. Heights and margins are in inches, and `widths` are shares. A layout engine would draw twice."""
    height = top + sum(heights) + gap * (len(heights) - 1) + BOTTOM
    spans = np.array(widths) / sum(widths) * (WIDTH - left - RIGHT - between * (len(widths) - 1))
    starts = left + np.cumsum(spans + between) - spans - between
    bottoms = height - top - np.cumsum(np.array(heights) + gap) + gap
    figure = Figure((WIDTH, height))
    return figure, [
        [figure.add_axes((x / WIDTH, y / height, wide / WIDTH, tall / height)) for x, wide in zip(starts, spans)]
        for y, tall in zip(bottoms, heights)
    ]


def dots(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str, size: float, **style: Any) -> None:
    """Of many dots, those that others would hide are left out."""
    if len(x) > VECTOR_POINTS:
        across, up = (np.round((v - v.min()) / (np.ptp(v) or 1) * 1500) for v in (x, np.sqrt(np.abs(y))))
        kept = np.unique(across * 2000 + up, return_index=True)[1]
        x, y = x[kept], y[kept]
    if len(x) > VECTOR_POINTS:
        style |= {"mew": 0, "rasterized": True}
    style = {"marker": "o", "mew": 0, "clip_on": False, **style}
    if len(x):
        axes.plot(x, y, linestyle="", color=colour, markersize=size, **style)


def root_scale(axes: Axes, axis: str, top: float) -> None:
    """A square-root scale for `x` or `y`, from 0 to `top`."""
    steps = np.outer(10.0 ** (np.floor(np.log10(top)) + np.arange(-2, 1)), [1, 2, 5]).ravel()
    room = (0.2 if axis == "x" else 0.09) * np.sqrt(top)
    ticks = [0.0]
    for step in steps[steps <= top]:
        if np.sqrt(step) - np.sqrt(ticks[-1]) >= room:
            ticks.append(step)
    getattr(axes, f"set_{axis}scale")(
        "function", functions=(lambda v: np.sign(v) * np.sqrt(np.abs(v)), lambda v: v * abs(v))
    )
    getattr(axes, f"set_{axis}ticks")(ticks, [f"{tick:g}" for tick in ticks])
    getattr(axes, f"set_{axis}lim")(0, top)


def key(label: str, colour: str, **style: Any) -> Line2D:
    """A legend's entry: a dot, or a line if it has a `linestyle`."""
    dot: dict[str, Any] = {} if "linestyle" in style else {"linestyle": "", "marker": "o", "markersize": 4.5, "mew": 0}
    return Line2D([], [], label=label, color=colour, **(dot | style))


def legend_above(axes: Axes, keys: Sequence[Line2D]) -> None:
    axes.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(keys), borderaxespad=0.1)


def label(name: object, most: int = 24) -> str:
    """A name from a user's file, short enough for a figure and without what XML forbids."""
    text = "".join(letter if letter.isprintable() else "?" for letter in str(name))
    return text if len(text) <= most else text[: most - 1] + "…"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
