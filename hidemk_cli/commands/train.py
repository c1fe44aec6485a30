from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH


@options.command(*api.TRAIN_OPTIONS, log_inside=True)
@click.argument("knockoffs", type=PATH)
@options.out_folder
@click.option("--shard", metavar="I/N", help="Score only every Nth draw, from I; a last run without it finishes.")
@options.force
def train(**given: Any) -> None:
    """Fit traits on originals and copies.

    \b
    Example:
      hidemk train ko --pheno traits.tsv --pheno-name AD --covar covariates.tsv --covar-name sex,age --out fit
    """
    api.train(**given)
