from pathlib import Path
from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH


@options.command(*api.CALIBRATE_OPTIONS)
@click.argument("knockoffs", type=PATH, nargs=-1, required=True)
@click.option(
    "--traits", type=click.IntRange(min=2), default=40, show_default=True, metavar="N", help="Traits to plant."
)
@click.option(
    "--planted-families",
    default="auto",
    show_default=True,
    metavar="SPEC",
    help="Who shares the planted family effect, as for --families.",
)
@options.out_file
@options.force
def calibrate(knockoffs: tuple[Path, ...], out: Path | None, force: bool, **given: Any) -> None:
    """Measure the FDR and the power on your own genotypes.

    It plants traits on them, and analyses those as train would.
    Confounding is planted on half of the chromosomes, and only the rest is analysed.
    Several KNOCKOFFS folders are layers, finest first.

    \b
    Example:
      hidemk calibrate ko --traits 40 --causal 10 --heritability 0.3
    """
    api.write(api.calibrate(*knockoffs, **given), out, force=force)
