"""The columns of the tables that hold a row for each variant."""

from collections.abc import Collection

import polars as pl


def first_rows(table: pl.DataFrame, name: str) -> pl.Series:
    """For each row, the number of the first row with the same value in a column."""
    return table.select(KEY=name).with_row_index().select(pl.first("index").over("KEY")).to_series()


def make_room(table: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
    """The table with INPUT_ put before each column name that is among `names`, so that no column is lost."""
    for name in names:
        free = name
        while free in table.columns or (free != name and free in names):
            free = f"INPUT_{free}"
        table = table.rename({name: free}, strict=False)
    return table
