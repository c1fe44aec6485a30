"""Files that assign variants to groups."""

from pathlib import Path

import polars as pl

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.tables import read_table

ID_NAMES = ("ID", "SNP", "VARIANT", "VARIANT_ID", "RSID")
GROUP_NAMES = ("GROUP", "GENE", "SET")


def read_group_file(path: Path) -> pl.DataFrame:
    """ID and GROUP, a row per variant. Without a header, they are the file's two columns."""
    table = read_table(path, keys=ID_NAMES)
    if table.frame.is_empty():
        raise InputError(f"{table.source}: no groups; expected lines with a variant's ID and its group")
    variant = table.find(*ID_NAMES) or table.frame.columns[0]
    others = [name for name in table.frame.columns if name != variant]
    group = table.find(*GROUP_NAMES) or (others[0] if len(others) == 1 else None)
    if group is None:
        raise table.error(0, f"expected 2 columns, or a header with ID and GROUP; found {table.frame.width} columns")
    table.refuse(table.frame[variant].is_in(["", "."]), variant, "is no ID; write chrom:pos:ref:alt")
    table.refuse(table.frame[group] == "", group, "names no group")
    groups = pl.DataFrame({"ID": table.frame[variant], "GROUP": table.frame[group]})
    elsewhere = groups.select(pl.col("GROUP") != pl.col("GROUP").first().over("ID")).to_series()
    table.refuse(elsewhere, variant, "is already in another group")
    return groups.unique(maintain_order=True)
