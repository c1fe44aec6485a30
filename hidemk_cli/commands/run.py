from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH


@options.command(*api.RUN_OPTIONS, log_inside=True)
@options.out_folder
@click.option(
    "--layers", multiple=True, metavar="SPEC,SPEC", help="Several groupings, finest first, each with its own FDR."
)
@click.option(
    "--knockoffs",
    type=PATH,
    multiple=True,
    metavar="FOLDER",
    help="Finished copies, in place of genotypes; repeat for layers.",
)
@click.option("--report/--no-report", default=True, help="Write report.html.  [default: true]")
@click.option("--slurm", is_flag=True, help="Submit the steps as SLURM jobs. Again, it submits what is unfinished.")
@click.option("--dry-run", is_flag=True, help="Print the job scripts, and submit nothing.")
@options.shard
@options.prepare
@click.option("--train-shard", metavar="I/N", help="On finished copies, score only every Nth draw, from I.")
@options.force
def run(**given: Any) -> None:
    """Go from genotypes and a trait to discoveries and a report.

    This is knockoffs, train, importance, select and annotate in a row. If it is stopped, the same command goes on.

    \b
    Examples:
      hidemk run --bfile cohort --pheno traits.tsv --pheno-name AD --covar covariates.tsv --out results
      hidemk run --vcf cohort.vcf.gz --pheno traits.tsv --layers ld,genes --genes gencode.gtf.gz --out results
      hidemk run --knockoffs results/knockoffs --pheno traits.tsv --pheno-name onset --event AD --out onset
    """
    scripts = api.run(**given)
    if given["dry_run"]:
        click.echo("\n".join(scripts), nl=False)
