"""Tables with a row per variant: importance scores, and discoveries."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli import limits
from hidemk_cli.errors import InputError, LimitError
from hidemk_cli.inputs.calls import variant_id
from hidemk_cli.inputs.scores import score_columns
from hidemk_cli.inputs.tables import Table, read_table


def _read_located(path: Path) -> Table:
    """The table with columns named CHROM and POS, the latter as numbers."""
    table = read_table(path, keys=("CHROM",))
    if not table.has_header:
        if table.frame.is_empty():
            raise InputError(f"{table.source}: is empty; expected a header with #CHROM and POS")
        raise table.error(0, "expected a header with #CHROM and POS")
    chromosome, position = table.require("#CHROM"), table.require("POS")
    table.refuse(table.absent(chromosome), chromosome, "is no chromosome")
    return _renamed(replace(table, frame=table.frame.with_columns(table.integers(position))), ["CHROM", "POS"])


def _renamed(table: Table, names: list[str]) -> Table:
    """Those of the columns that are there, spelled as in `names`."""
    return replace(table, frame=table.frame.rename({found: name for name in names if (found := table.find(name))}))


def read_variant_table(path: Path) -> pl.DataFrame:
    """Any table with #CHROM and POS. Gives CHROM, POS (Int64) and the other columns as text."""
    return _read_located(path).frame


def read_importance(path: Path) -> pl.DataFrame:
    """CHROM, POS, ID, REF, ALT, GROUP, T0 ... TM, then further draws' scores, DRAW (Int64) and any others as text."""
    table = _read_located(path)
    draws = score_columns({name.upper() for name in table.frame.columns})
    if len(draws[0]) - 1 > limits.MAX_COPIES:
        raise LimitError(f"{table.source}: {len(draws[0]) - 1} knockoff copies; the limit is {limits.MAX_COPIES}")
    scores = [name for draw in draws for name in draw]
    table = replace(
        table,
        frame=table.frame.rename(
            {name: name.upper() for name in table.frame.columns if name.upper() in {*scores} - {*table.frame.columns}}
        ),
    )
    table = _renamed(table, ["ID", "REF", "ALT", "GROUP", "DRAW", "PIP", "SIGNAL"])
    present = table.frame.columns
    if lacking := [name for name in scores if name not in present]:
        raise InputError(f"{table.source}: no column {lacking[0]}; scores are T0 for the original, then T1, T2, ...")
    frame = table.frame.with_columns(
        (pl.col(name).replace("", ".") if name in present else pl.lit(".")).alias(name) for name in ("ID", "REF", "ALT")
    )
    for name in scores:
        values = table.numbers(name)
        table.refuse(~np.isfinite(values), name, "is not a finite score")
        frame = frame.with_columns(pl.Series(name, values))
    for name in {"PIP", "SIGNAL"} & {*present}:
        table.numbers(name)  # they stay text, to be printed as they came
        frame = frame.with_columns(pl.col(name).str.replace(",", ".", literal=True))
    if "DRAW" in present:
        frame = frame.with_columns(table.integers("DRAW"))
    if "GROUP" in present:
        table.refuse(frame["GROUP"].is_in(["", ".", "NA"]), "GROUP", "names no group")
    else:
        # Draws share their groups, so a variant keeps its number from draw to draw, in whatever order it comes.
        variant = ["CHROM", "POS", "ID", "REF", "ALT"]
        number = pl.int_range(1, pl.len() + 1)
        frame = frame.with_columns(GROUP=number)
        if "DRAW" in present:
            frame = frame.with_columns(pl.col("GROUP").min().over(*variant, number.over("DRAW", *variant)))
        frame = frame.with_columns(pl.col("GROUP").cast(pl.String))
    leading = ["CHROM", "POS", "ID", "REF", "ALT", "GROUP", *draws[0]]
    frame = frame.with_columns(variant_id())
    return pl.DataFrame([frame[name] for name in dict.fromkeys(leading + present)])
