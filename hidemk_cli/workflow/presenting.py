"""Where the report and the figures are written."""

import sys
from collections.abc import Iterator
from pathlib import Path

from hidemk_cli.errors import UsageError, nearest
from hidemk_cli.results.report import figures
from hidemk_cli.results.report.canvas import FORMATS, Unavailable
from hidemk_cli.results.report.findings import Findings
from hidemk_cli.results.report.page import report_page
from hidemk_cli.runtime import log, quietly
from hidemk_cli.workflow.layout import Layout, safe_names
from hidemk_cli.workflow.loading import Results
from hidemk_cli.writing import result_stream

DPI = 300


def complete_reports(run: Path, layout: Layout) -> None:
    """Writes those that a finished run lacks."""
    results = None
    for index, trait in enumerate(layout.traits):
        if not (out := run / layout.report(index)).exists():
            results = results or Results([run])
            with quietly():  # the run has said what was selected
                findings = results.findings(trait)
            _write(report_page(findings), out, force=False)


def write_reports(results: Results, trait: str | None, out: Path | None, *, force: bool) -> list[Path]:
    """With no `out`, an unchanged run gets its own reports: of `trait`, or of every trait."""
    places: dict[str | None, Path | None] = {trait: out}
    if out is None and results.run and not results.changed:
        layout = results.layout
        indices = range(len(layout.traits)) if trait is None else [results.fits[0].trait_index(trait)]
        places = {layout.traits[index]: results.run.path / layout.report(index) for index in indices}
    elif out is None and sys.stdout.isatty():
        raise UsageError("the report is HTML, which is not for a terminal; give --out FILE")
    elif out and out.is_dir():
        raise UsageError(f"--out {out}: is a folder; name a file, such as {out / 'report.html'}")
    return [
        path for name, place in places.items() for path in _write(report_page(results.findings(name)), place, force)
    ]


def write_figures(
    results: Results,
    trait: str | None,
    out: Path,
    *,
    figure: str | None,
    locus: str | None,
    format: str | None,
    force: bool,
) -> list[Path]:
    """`out` is one figure's file if it has a format's suffix or is `-`, and otherwise a folder."""
    suffix = "" if out.is_dir() else out.suffix[1:].lower()
    for flag, value, choices in (("figure", figure, [*figures.OVERVIEWS, "locus"]), ("format", format, FORMATS)):
        if value is not None and value not in choices:
            raise UsageError(f"--{flag}: unknown {flag} {value}; {nearest(value, choices)}")
    if locus is not None and figure not in (None, "locus"):
        raise UsageError(f"--locus goes with --figure locus, not with --figure {figure}")
    if suffix in FORMATS and format not in (None, suffix):
        raise UsageError(f"--format {format}: --out names a .{suffix} file")
    if suffix and suffix not in FORMATS and format is None:
        raise UsageError(f"--out {out}: expected a .png, .svg or .pdf file; for a folder of that name, add --format")
    findings, figure = results.findings(trait), "locus" if locus is not None else figure
    format = suffix if suffix in FORMATS else format or "png"
    if suffix in FORMATS or str(out) == "-":
        return _write(figures.picture(findings, figure or "manhattan", format, DPI, locus).content, out, force)
    written = []
    for name, picture in _pictures(findings, figure, locus, format):
        out.mkdir(parents=True, exist_ok=True)
        written += _write(picture.content, out / f"{name}.{format}", force)
    return written


def _pictures(
    findings: Findings, figure: str | None, locus: str | None, format: str
) -> Iterator[tuple[str, figures.Picture]]:
    """The one that is asked for or else all that there are, each with its file's stem."""
    if figure and (figure != "locus" or locus is not None or findings.loci.is_empty()):
        stem = figure if locus is None else safe_names([f"locus-{locus}"])[0]
        yield stem, figures.picture(findings, figure, format, DPI, locus)
        return
    for name in () if figure else figures.overviews(findings):
        try:
            yield name, figures.picture(findings, name, format, DPI)
        except Unavailable as reason:
            log.info("no %s figure: %s", name, reason)
    for number, picture in figures.close_ups(findings, format, DPI):
        yield f"locus-{number}", picture
    if len(findings.loci) > figures.MOST_CLOSE_UPS:
        log.info(
            "these are the %d strongest loci of %d; --locus N draws any", figures.MOST_CLOSE_UPS, len(findings.loci)
        )


def _write(content: bytes, out: Path | None, force: bool) -> list[Path]:
    """The path, unless it is stdout."""
    with result_stream(out, force=force) as stream:
        stream.write(content)
    if out is None or str(out) == "-":
        return []
    log.info("see %s", out)
    return [out]
