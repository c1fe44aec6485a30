"""The HTML report: one file that asks nothing of the network, and is the same every time."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2

from hidemk_cli import __version__
from hidemk_cli.results.report import figures
from hidemk_cli.results.report.canvas import Unavailable, counted
from hidemk_cli.results.report.cohort import cohort_tables, unchecked
from hidemk_cli.results.report.findings import LOCUS_GAP, Findings
from hidemk_cli.results.report.methods import listed, methods, trait_kind
from hidemk_cli.results.report.tables import counts_tables, discoveries_table, further_tables

DPI = 200  # of the dense layers of dots; all else is vector
CLOSE_UP_BYTES = 3_000_000


def report_page(findings: Findings) -> bytes:
    template, style, script = (
        (files(__package__) / f"page.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"counted": counted, "listed": listed, "trait_kind": trait_kind, "image": _image}
    paragraph, references = methods(findings)
    page = environment.from_string(template).render(
        findings=findings,
        layers=[_layer(findings, layer) for layer in range(len(findings.groups))],
        pictures={name: _picture(findings, name) for name in figures.overviews(findings)},
        close_ups=_close_ups(findings),
        locus_gap=LOCUS_GAP,
        discoveries=discoveries_table(findings),
        further=further_tables(findings),
        counts=counts_tables(findings) | cohort_tables(findings),
        unchecked=unchecked(findings),
        paragraph=paragraph,
        references=references,
        version=__version__,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")


def _layer(findings: Findings, layer: int) -> dict[str, Any]:
    found = findings.groups[layer]["SELECTED"].sum()
    return {
        "title": findings.layer_title(layer),
        "groups": len(findings.groups[layer]),
        "found": found,
        "target": findings.selection.targets[layer],
        "smallest_q": None if found else findings.selection.smallest_q(layer),
        "fewest": findings.selection.fewest(layer),
    }


def _picture(findings: Findings, name: str) -> figures.Picture:
    """With no content, the caption says why."""
    try:
        return figures.picture(findings, name, "svg", DPI)
    except Unavailable as reason:
        return figures.Picture(b"", str(reason))


def _close_ups(findings: Findings) -> dict[int, dict[str, Any]]:
    """By number, the strongest first, for as many loci as there is room."""
    shown, room = {}, CLOSE_UP_BYTES
    for row, (number, picture) in zip(findings.loci.iter_rows(named=True), figures.close_ups(findings, "svg", DPI)):
        if (room := room - len(picture.content)) < 0:
            break
        shown[number] = {**row, "picture": picture}
    return shown


def _image(picture: figures.Picture) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(picture.content).decode()
