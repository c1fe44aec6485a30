"""What traits and covariates share: a table of values per sample, joined to the genotypes' samples by ID."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError, UsageError, nearest
from hidemk_cli.inputs.layout import column_key
from hidemk_cli.inputs.samples import ABSENT, check_sample_count, match_samples, table_ids
from hidemk_cli.inputs.tables import Table, read_table
from hidemk_cli.inputs.text import shown
from hidemk_cli.runtime import log

MINUS_NINE_CHOICES = ("auto", "missing", "value")
ID_COLUMNS = ("FID", "IID", "SID", "PAT", "MAT")


@dataclass(frozen=True)
class Measurements:
    table: Table
    columns: list[str]  # all but the IDs
    rows: np.ndarray  # each sample's row in the table, or ABSENT
    minus_nine: str

    def __post_init__(self) -> None:
        if self.minus_nine not in MINUS_NINE_CHOICES:
            raise UsageError(f"--minus-nine {self.minus_nine}: expected one of {', '.join(MINUS_NINE_CHOICES)}")

    def resolve(self, names: Sequence[str]) -> list[str]:
        """The columns with these names, each once."""
        columns = []
        for name in names:
            if (column := self.table.find(name)) is None:
                raise InputError(f"{self.table.source}: no column {shown(name)}; {nearest(name, self.columns)}")
            columns.append(column)
        return list(dict.fromkeys(columns))

    def numbers(self, column: str, advice: str = "") -> np.ndarray:
        """A value for each row of the table, with NaN for every spelling of missing."""
        values = self.table.numbers(column, advice)
        self.table.refuse(np.isinf(values), column, "is infinite")
        nines = values == -9
        if self.minus_nine == "auto" and (~nines & (values >= -10) & (values <= -8)).any():
            cause = "may be missing or a value, as others lie near it; give --minus-nine missing or --minus-nine value"
            self.table.refuse(nines, column, cause)
        return values if self.minus_nine == "value" else np.where(nines, np.nan, values)

    def aligned(self, values: np.ndarray) -> np.ndarray:
        """From the table's rows to the samples, with NaN for those it lacks."""
        return np.where(self.rows == ABSENT, np.nan, values[self.rows])


def _name_by_place(table: Table, stem: str) -> Table:
    """PLINK's reading of a file with no header: FID, IID and numbered columns."""
    columns = table.frame.columns
    ids = ["FID", "IID"] if len(columns) > 2 else ["IID"]
    for column in columns[len(ids) :]:
        values, words = table.parse(column)
        if words[0] and not np.isnan(values).all() and words.sum() <= 2:
            found = ", ".join(map(shown, table.frame.row(0)[:5]))
            raise table.error(0, f"no IID column among {found}; name the column of sample IDs with --id-column")
    return table.named(ids + [f"{stem}{number + 1}" for number in range(len(columns) - len(ids))])


def read_measurements(
    path: Path, samples: pl.DataFrame, *, stem: str, id_column: str | None, minus_nine: str
) -> Measurements:
    """`stem` starts the names of a headerless file's columns. One `id_column` may serve files that use IID instead."""
    table = read_table(path, keys=("IID", id_column or "IID"))
    check_sample_count(len(table.frame), table.source)
    individual = table.find(id_column or "IID", "IID") if table.has_header else None
    if id_column and individual and not table.find(id_column):
        log.warning("%s: no column %s, so IID names the samples", table.source, shown(id_column))
    try:
        table = table if table.has_header else _name_by_place(table, stem)
        individual = individual or "IID"
        rows = match_samples(samples, table_ids(table, individual), table.source)
    except InputError:
        if table.has_header or not id_column:
            raise
        raise table.error(0, f"no column {shown(id_column)}; {nearest(id_column, table.frame.row(0))}") from None
    matched = int((rows != ABSENT).sum())
    log.info(
        "%s: %d samples matched; %d genotyped samples are absent, and %d rows have no genotypes",
        *(table.source, matched, len(rows) - matched, len(table.frame) - matched),
    )
    columns = [name for name in table.frame.columns if name != individual and column_key(name) not in ID_COLUMNS]
    return Measurements(table, columns, rows, minus_nine)


def with_words_as_status(measurements: Measurements, column: str) -> Measurements:
    """A column of TRUE and FALSE, yes and no, or case and control, as 1 and 0; any other as it is."""
    table = measurements.table
    cells = table.frame[column].str.to_lowercase()
    coded = cells.replace({"true": "1", "false": "0", "yes": "1", "no": "0", "case": "1", "control": "0"})
    if not ((coded != cells) | (cells == "-9") | pl.Series(table.absent(column))).all():
        return measurements
    return replace(measurements, table=replace(table, frame=table.frame.with_columns(coded)))
