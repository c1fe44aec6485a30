"""Sample IDs: finding them in a table, and matching them to the genotypes'."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli import limits
from hidemk_cli.errors import InputError, LimitError
from hidemk_cli.inputs.tables import Table, parse_table
from hidemk_cli.inputs.text import read_lines, shown, source_name
from hidemk_cli.runtime import log

ABSENT = -1


class NoSampleInCommon(InputError):
    """Which is no fault in a list of samples to leave out."""


def check_sample_count(count: int, source: str) -> None:
    if count > limits.MAX_SAMPLES:
        raise LimitError(f"{source}: {count:,} samples; the limit is {limits.MAX_SAMPLES:,}")
    if count == 0:
        raise InputError(f"{source}: no samples")


def table_ids(table: Table, id_column: str = "IID") -> pl.DataFrame:
    """IID, with FID where the table has it. A sample may appear once."""
    check_sample_count(len(table.frame), table.source)
    individual, family = table.require(id_column), table.find("FID")
    table.refuse(table.frame[individual] == "", individual, "is no sample ID")
    ids = table.frame.select(**({"FID": family} if family else {}), IID=individual)
    if ids["IID"].n_unique() < len(ids):
        repeated = ids.select(~pl.struct(pl.all()).is_first_distinct()).to_series()
        table.refuse(repeated, individual, "is a duplicate sample")
    return ids


def _joined(ids: pl.DataFrame, separator: str) -> pl.Series:
    return (ids["FID"] if "FID" in ids.columns else "0") + separator + ids["IID"]


def _lookup(wanted: pl.Series, offered: pl.Series) -> np.ndarray:
    rows = offered.to_frame("key").with_row_index("row").filter(pl.col("key").is_unique())
    found = wanted.to_frame("key").join(rows, on="key", how="left", maintain_order="left")
    return found["row"].cast(pl.Int64).fill_null(ABSENT).to_numpy()


def match_samples(samples: pl.DataFrame, ids: pl.DataFrame, source: str) -> np.ndarray:
    """For each of the genotypes' samples, its row in `ids`, or ABSENT."""
    ours, theirs = samples["IID"], ids["IID"]
    shared = ours.filter(ours.is_in(theirs.implode()))
    if shared.is_empty():
        # PLINK exports a VCF's samples as FID_IID.
        keys = [(ours, _joined(ids, "_")), (ours, theirs + "_" + theirs), (_joined(samples, "_"), theirs)]
    elif ours.n_unique() == len(ours) and theirs.n_unique() == len(theirs):
        keys = [(ours, theirs)]
    elif "FID" in ids.columns:
        keys = [(_joined(samples, "\t"), _joined(ids, "\t"))]
    elif (repeated := shared.filter(shared.is_duplicated())).is_empty():
        keys = [(ours, theirs)]
    else:
        raise InputError(f"{source}: IID {shown(repeated[0])} is in several families of the genotypes; add FID")
    for wanted, offered in keys:
        if ((rows := _lookup(wanted, offered)) != ABSENT).any():
            return rows
    examples = [
        ", ".join(map(shown, side["IID"] if shared.is_empty() else _joined(side, " ")))
        for side in (ids.head(3), samples.head(3))
    ]
    raise NoSampleInCommon(
        f"{source}: ID mismatch: no sample in common; it has {examples[0]}, the genotypes {examples[1]}"
    )


def refuse_partial_match(samples: pl.DataFrame, ids: pl.DataFrame, rows: np.ndarray, source: str) -> None:
    """Where most IDs on both sides are left over, a program has probably rewritten them."""
    matched = rows[rows != ABSENT]
    if 2 * len(matched) < min(len(rows), len(ids)):
        left = ids["IID"].filter(~np.isin(np.arange(len(ids)), matched)), samples["IID"].filter(rows == ABSENT)
        theirs, ours = (", ".join(map(shown, side.head(3))) for side in left)
        raise InputError(
            f"{source}: ID mismatch: only {len(matched):,} of its {len(ids):,} samples are among the {len(rows):,} "
            f"genotyped; it has {theirs}, the genotypes {ours}. If that is right, cut it to the genotyped samples"
        )


def names_a_sample(samples: pl.DataFrame) -> pl.Expr:
    """Marks the lines that start with `#` because a sample's ID does."""
    names = pl.concat([samples["FID"], samples["IID"]])
    names = names.filter(names.str.starts_with("#")).implode()
    cells = (pl.col("text").str.extract(r"^([^\t,; ]*)[\t,; ]*([^\t,; ]*)", place) for place in (1, 2))
    return pl.any_horizontal(cell.is_in(names) for cell in cells) if len(names[0]) else pl.lit(False)


def listed_samples(path: Path, samples: pl.DataFrame, *, may_be_none: bool = False) -> np.ndarray:
    """Which samples a `--keep` or `--remove` file lists, once or more."""
    table = parse_table(read_lines(path), source_name(path), keys=("IID",), data=names_a_sample(samples))
    if table.frame.is_empty():
        return np.zeros(len(samples), bool)
    if not table.has_header:
        table = table.named(["FID", "IID"] if table.frame.width > 1 else ["IID"])
    first = table.frame.select(pl.struct(*filter(None, [table.find("FID"), table.require("IID")])).is_first_distinct())
    table = replace(table, frame=table.frame.filter(first.to_series()), lines=table.lines[first.to_series().to_numpy()])
    try:
        return match_samples(samples, table_ids(table), table.source) != ABSENT
    except NoSampleInCommon as error:
        if not may_be_none:
            raise
        log.warning("%s; none is removed", error)
        return np.zeros(len(samples), bool)
