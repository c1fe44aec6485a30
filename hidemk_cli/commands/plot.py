from pathlib import Path
from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.commands.report import findings_options
from hidemk_cli.config import PATH


@options.command()
@findings_options
@click.option(
    "--out", type=PATH, required=True, metavar="FILE|FOLDER", help="A .png, .svg or .pdf file, or a folder for all."
)
@click.option(
    "--figure",
    type=click.Choice(
        ["manhattan", "association", "scores", "curves", "agreement", "diagnostics", "components", "locus"]
    ),
    help="Which to draw.  [default: manhattan; in a folder, all]",
)
@click.option(
    "--locus", metavar="N|GROUP|ID", help="A locus's number in the report, a group or a variant.  [default: strongest]"
)
@click.option("--format", type=click.Choice(["png", "svg", "pdf"]), help="Of a folder's files.  [default: png]")
@options.force
def plot(paths: tuple[Path, ...], **given: Any) -> None:
    """Write the report's figures as PNG, SVG or PDF.

    PATH is a run's folder, or else a fit folder or an importance table for each layer.

    \b
    Examples:
      hidemk plot results --out manhattan.png
      hidemk plot results --locus 3 --out locus3.pdf
      hidemk plot results --out figures --format svg
    """
    api.plot(*paths, **given)
