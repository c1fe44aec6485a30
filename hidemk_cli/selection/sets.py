"""The credible sets that an importance table marks, in its columns PIP and SIGNAL."""

import polars as pl

from hidemk_cli.selection.layers import Layer

SET_COLUMNS = ("CS_SIZE", "CS_PIP", "CS", "CS_POS")


def credible_sets(layer: Layer) -> pl.DataFrame | None:
    """A row for each, in the order of their groups. ROWS are its members, the likeliest first, and ROW is that one.

    None if the table marks no sets.
    """
    variants = layer.variants
    if not {"PIP", "SIGNAL"} <= set(variants.columns):
        return None
    members = variants.select(
        pl.col("ID").str.replace_all(",", "%2C"),
        "POS",
        pl.col("PIP").cast(pl.Float64, strict=False),
        pl.col("SIGNAL").cast(pl.Float64, strict=False).fill_nan(None),
        NUMBER=pl.Series(layer.groups),
        ROW=pl.int_range(pl.len()),
    )
    # Ties are broken by what does not depend on the order of the rows.
    members = members.drop_nulls(["PIP", "SIGNAL"]).sort(-pl.col("PIP"), "POS", "ID")
    sets = members.group_by("NUMBER", "SIGNAL").agg(
        pl.first("ROW"),
        ROWS="ROW",
        START=pl.min("POS"),
        END=pl.max("POS"),
        CS_SIZE=pl.len().cast(pl.Int64),
        CS_PIP=pl.sum("PIP").clip(0, 1).round(3),
        CS=pl.col("ID").str.join(","),
        CS_POS=pl.col("POS").cast(pl.String).str.join(","),
    )
    return sets.sort("NUMBER", "SIGNAL")
