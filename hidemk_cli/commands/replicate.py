from pathlib import Path
from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH


@options.command(*api.REPLICATE_OPTIONS)
@click.argument("run", type=PATH)
@click.option("--trait", metavar="NAME", help="The run's trait, where it has several.  [default: --pheno-name]")
@options.out_file
@options.force
def replicate(out: Path | None, force: bool, **given: Any) -> None:
    """Test a run's discoveries in a second cohort.

    RUN is the folder of `hidemk run`. The genotypes, the trait and the covariates are the second cohort's.

    \b
    Example:
      hidemk replicate results --bfile second --pheno second.tsv --covar second.tsv --covar-name sex,age
    """
    api.write(api.replicate(**given), out, force=force)
