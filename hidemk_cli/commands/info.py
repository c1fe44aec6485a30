from pathlib import Path

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH


@options.command()
@click.argument("path", type=PATH)
def info(path: Path) -> None:
    """Describe and verify a folder or table that hidemk wrote.

    \b
    Example:
      hidemk info results/knockoffs
    """
    for name, value in api.info(path).items():
        click.echo(f"{name}\t{value}")
