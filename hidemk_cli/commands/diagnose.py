from pathlib import Path
from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH, General


@options.command(General)
@click.argument("knockoffs", type=PATH)
@options.draw
@options.out_file
@options.force
def diagnose(out: Path | None, force: bool, **given: Any) -> None:
    """Check each group's copies against its originals.

    A SIMILARITY near 1 costs power. A large FREQUENCY_Z or LD_ERROR puts the FDR at risk.

    \b
    Example:
      hidemk diagnose ko --out diagnostics.tsv
    """
    api.write(api.diagnose(**given), out, force=force)
