from pathlib import Path
from typing import Any

import click

from hidemk_cli import api
from hidemk_cli.commands import options
from hidemk_cli.config import PATH, POSITIVE


@options.command()
@click.argument("table", type=PATH)
@click.option("--genes", type=PATH, required=True, metavar="FILE", help="GTF, GFF3, BED or a PLINK gene list.")
@click.option("--chr-set", type=POSITIVE, metavar="N", help="The number of autosomes, for species other than humans.")
@options.table_formats
def annotate(table: Path, genes: Path, chr_set: int | None, **output: Any) -> None:
    """Name the genes that contain or flank each variant.

    TABLE has #CHROM and POS; - is stdin.

    \b
    Example:
      hidemk select importance.tsv | hidemk annotate - --genes gencode.gtf.gz
    """
    api.write(api.annotate(table, genes=genes, chr_set=chr_set), chr_set=chr_set, **output)
