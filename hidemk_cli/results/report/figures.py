"""The figures by name, as the bytes of a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hidemk_cli.results.report.association import association
from hidemk_cli.results.report.canvas import Drawing, styled
from hidemk_cli.results.report.cohort import components
from hidemk_cli.results.report.findings import Findings
from hidemk_cli.results.report.locus import CloseUps, Locus, find_locus
from hidemk_cli.results.report.manhattan import manhattan
from hidemk_cli.results.report.network import agreement, curves
from hidemk_cli.results.report.quality import diagnostics
from hidemk_cli.results.report.scores import scores

OVERVIEWS: dict[str, Callable[[Findings], Drawing]] = {
    figure.__name__: figure for figure in (manhattan, association, scores, curves, agreement, diagnostics, components)
}
MOST_CLOSE_UPS = 50


@dataclass(frozen=True)
class Picture:
    content: bytes
    caption: str


def overviews(findings: Findings) -> list[str]:
    """Those worth showing unasked."""
    return [name for name in OVERVIEWS if findings.kept_networks or name not in ("curves", "agreement")]


def picture(findings: Findings, name: str, format: str, dpi: int, locus: str | None = None) -> Picture:
    """One of OVERVIEWS, or `locus`. Raises Unavailable if the findings cannot give it."""
    with styled():
        drawing = CloseUps(findings).draw(find_locus(findings, locus)) if name == "locus" else OVERVIEWS[name](findings)
        return Picture(drawing.saved(format, dpi), drawing.caption)


def close_ups(findings: Findings, format: str, dpi: int) -> Iterator[tuple[int, Picture]]:
    """Each locus's number and picture, the strongest first, up to MOST_CLOSE_UPS."""
    sheet = None
    for row in findings.loci.head(MOST_CLOSE_UPS).iter_rows(named=True):
        with styled():
            sheet = sheet or CloseUps(findings)
            drawing = sheet.draw(Locus.of(row))
            content = drawing.saved(format, dpi)
        yield row["LOCUS"], Picture(content, drawing.caption)
