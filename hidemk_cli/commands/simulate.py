from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH, POSITIVE


@options.command(*api.SIMULATE_OPTIONS)
@click.option(
    "--out", type=PATH, required=True, metavar="PREFIX", help="Of .bed, .bim, .fam, .pheno, .covar, .gtf and .causal."
)
@click.option("--traits", type=POSITIVE, default=1, show_default=True, metavar="N", help="Named Y, or Y1, Y2, ...")
@options.force
def simulate(**given: Any) -> None:
    """Write a cohort with LD, traits, genes and the causal list.

    \b
    Example:
      hidemk simulate --samples 5000 --variants 1000 --kind recessive --out cohort
    """
    api.simulate(**given)
