from typing import Any

from hidemk_cli import api
from hidemk_cli.commands import options


@options.command(*api.KNOCKOFFS_OPTIONS, log_inside=True)
@options.out_folder
@options.shard
@options.prepare
@options.force
def knockoffs(**given: Any) -> None:
    """Draw knockoff copies of genotypes.

    They never see a trait, so one folder serves every trait.

    \b
    Example:
      hidemk knockoffs --bfile cohort --covar covariates.tsv --out ko
    """
    api.knockoffs(**given)
