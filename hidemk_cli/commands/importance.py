from pathlib import Path

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH


@options.command()
@click.argument("fit", type=PATH)
@click.option("--pheno-name", metavar="NAME", help="The trait, where the fit has several.")
@click.option("--weights", is_flag=True, help="Write the posterior mean effects instead, for plink2 --score.")
@options.out_file
@options.force
def importance(fit: Path, pheno_name: str | None, weights: bool, out: Path | None, force: bool) -> None:
    """Write the scores of each variant and its copies.

    \b
    Example:
      hidemk importance fit --out importance.tsv
    """
    api.write(api.importance(fit, pheno_name=pheno_name, weights=weights), out, force=force)
