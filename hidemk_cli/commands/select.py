from pathlib import Path
from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH, POSITIVE


@options.command(*api.SELECT_OPTIONS)
@click.argument("tables", type=PATH, nargs=-1, required=True)
@click.option("--all", is_flag=True, help="List every group, selected or not.")
@click.option("--variants", is_flag=True, help="List each member of a group, not only its lead.")
@click.option("--sets", is_flag=True, help="List each credible set, with its own span; with --variants, its members.")
@click.option("--layer", type=POSITIVE, default=1, show_default=True, metavar="N", help="Whose groups to list.")
@click.option("--chr-set", type=POSITIVE, metavar="N", help="Autosomes, if not 22 and the table does not say.")
@options.table_formats
def select(
    tables: tuple[Path, ...],
    out: Path | None,
    format: str,
    flank: float,
    fasta: Path | None,
    force: bool,
    chr_set: int | None,
    **given: Any,
) -> None:
    """Keep the groups that beat their copies, at a target FDR.

    TABLES are importance tables, or - for stdin. Several are layers, each with an FDR of its own.

    \b
    Examples:
      hidemk select importance.tsv --fdr 0.1
      hidemk select importance.ld.tsv importance.genes.tsv --fdr 0.1 --fdr 0.2
    """
    api.write(api.select(*tables, **given), out, format=format, flank=flank, fasta=fasta, chr_set=chr_set, force=force)
