from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH, POSITIVE


def findings_options(function: Callable[..., Any]) -> Any:
    """What to show, for `report` and `plot` alike."""
    for decorate in (
        click.option("--guarantee/--no-guarantee", default=None, help="As in select.  [default: the run's, or false]"),
        click.option(
            "--fdr",
            multiple=True,
            metavar="Q",
            help="Target FDR; one for all layers, or one each.  [default: the run's, or 0.1]",
        ),
        click.option("--chr-set", type=POSITIVE, metavar="N", help="The number of autosomes.  [default: the fit's]"),
        click.option(
            "--genes", type=PATH, metavar="FILE", help="GTF, GFF3, BED or a PLINK gene list.  [default: the run's]"
        ),
        click.option("--pheno-name", metavar="NAME", help="The trait, where there are several."),
        click.argument("paths", type=PATH, nargs=-1, required=True, metavar="PATH..."),
    ):
        function = decorate(function)
    return function


@options.command()
@findings_options
@click.option(
    "--out",
    type=PATH,
    metavar="FILE",
    help="The file to write.  [default: a run's own report.html if nothing is changed, or else stdout]",
)
@options.force
def report(paths: tuple[Path, ...], **given: Any) -> None:
    """Write the figures and tables as one HTML file.

    PATH is a run's folder, or else a fit folder or an importance table for each layer.

    \b
    Examples:
      hidemk report results
      hidemk report results --fdr 0.2 --genes gencode.gtf.gz --out relaxed.html
    """
    api.report(*paths, **given)
