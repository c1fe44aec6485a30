from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH


@options.command()
@click.argument("knockoffs", type=PATH)
@click.option("--format", type=click.Choice(["bed", "vcf", "npy"]), default="bed", show_default=True)
@click.option("--out", type=PATH, metavar="PREFIX", help="Of the files to write. Without it, a VCF goes to stdout.")
@options.draw
@options.force
def export(**given: Any) -> None:
    """Write originals and copies for other tools.

    Copy 1 of rs7 is named rs7_k1, and follows it.

    \b
    Example:
      hidemk export ko --format bed --out with_copies
    """
    api.export(**given)
