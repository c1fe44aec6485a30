"""What traits and covariates share: a table of values per sample, joined to the genotypes' samples by ID."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError, UsageError, nearest
from hidemk_cli.inputs.layout import column_key, find_layout
from hidemk_cli.inputs.missing_codes import suspected_code
from hidemk_cli.inputs.samples import (
    ABSENT,
    check_sample_count,
    match_samples,
    names_a_sample,
    refuse_partial_match,
    table_ids,
)
from hidemk_cli.inputs.tables import Table, parse_table
from hidemk_cli.inputs.text import read_lines, shown, source_name
from hidemk_cli.runtime import log

MINUS_NINE_CHOICES = ("auto", "missing", "value")
ID_COLUMNS = ("FID", "IID", "SID", "PAT", "MAT")


@dataclass(frozen=True)
class Measurements:
    table: Table
    columns: list[str]  # all but the IDs
    rows: np.ndarray  # each sample's row in the table, or ABSENT
    minus_nine: str
    missing_codes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.minus_nine not in MINUS_NINE_CHOICES:
            raise UsageError(f"--minus-nine {self.minus_nine}: expected one of {', '.join(MINUS_NINE_CHOICES)}")
        for code in self.missing_codes:
            if not re.fullmatch(r"none|[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", code):
                raise UsageError(f"--missing-code {code}: expected a number, or none")

    def resolve(self, names: Sequence[str]) -> list[str]:
        """The columns with these names, each once. Commas part names, unless a column's whole name has them."""
        columns = []
        for parts in (name.split(",") for name in names):
            while parts:
                for length in range(len(parts), 0, -1):
                    if column := self.table.find(name := ",".join(parts[:length]).strip()):
                        break
                else:
                    raise InputError(f"{self.table.source}: no column {shown(name)}; {nearest(name, self.columns)}")
                columns.append(column)
                parts = parts[length:]
        return list(dict.fromkeys(columns))

    def numbers(self, column: str, advice: str = "") -> np.ndarray:
        """A value for each row of the table, with NaN for every spelling of missing."""
        values = self.table.numbers(column, advice)
        self.table.refuse(np.isinf(values), column, "is infinite")
        values[np.isin(values, [float(code) for code in self.missing_codes if code != "none"])] = np.nan
        nines = values == -9
        if self.minus_nine == "auto" and (~nines & (values >= -10) & (values <= -8)).any():
            cause = "may be missing or a value, as others lie near it; give --minus-nine missing or --minus-nine value"
            self.table.refuse(nines, column, cause)
        return values if self.minus_nine == "value" else np.where(nines, np.nan, values)

    def refuse_codes(self, column: str, values: np.ndarray, *, of_trait: bool = False) -> None:
        """`values` are the column's numbers."""
        checked = np.where(values == -9, np.nan, values)  # which has an option of its own
        if "none" not in self.missing_codes and (code := suspected_code(checked, of_trait=of_trait)) is not None:
            cause = f"may stand for missing; give --missing-code={code:.15g} if it does, or else --missing-code none"
            self.table.refuse(values == code, column, cause)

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
    path: Path,
    samples: pl.DataFrame,
    *,
    stem: str,
    id_column: str | None,
    minus_nine: str,
    missing_codes: Sequence[str] = (),
) -> Measurements:
    """`stem` starts the names of a headerless file's columns. One `id_column` may serve files that use IID instead."""
    lines, source = read_lines(path), source_name(path)
    try:
        table, individual, rows = _matched(lines, source, samples, stem, id_column)
    except InputError:
        if (found := _by_row_names(lines, source, samples)) is None:
            raise
        table, individual, rows = found
    refuse_partial_match(samples, table_ids(table, individual), rows, source)
    matched = int((rows != ABSENT).sum())
    log.info(
        "%s: %d samples matched; %d genotyped samples are absent, and %d rows have no genotypes",
        *(table.source, matched, len(rows) - matched, len(table.frame) - matched),
    )
    columns = [name for name in table.frame.columns if name != individual and column_key(name) not in ID_COLUMNS]
    return Measurements(table, columns, rows, minus_nine, missing_codes)


def _matched(
    lines: pl.DataFrame, source: str, samples: pl.DataFrame, stem: str, id_column: str | None
) -> tuple[Table, str, np.ndarray]:
    """The table, its column of IDs, and each sample's row."""
    table = parse_table(lines, source, keys=("IID", id_column or "IID"), data=names_a_sample(samples))
    check_sample_count(len(table.frame), table.source)
    individual = table.find(id_column or "IID", "IID") if table.has_header else None
    if id_column and individual and not table.find(id_column):
        log.warning("%s: no column %s, so IID names the samples", table.source, shown(id_column))
    try:
        table = table if table.has_header else _name_by_place(table, stem)
        individual = individual or "IID"
        return table, individual, match_samples(samples, table_ids(table, individual), table.source)
    except InputError:
        if table.has_header or not id_column:
            raise
        raise table.error(0, f"no column {shown(id_column)}; {nearest(id_column, table.frame.row(0))}") from None


def _by_row_names(lines: pl.DataFrame, source: str, samples: pl.DataFrame) -> tuple[Table, str, np.ndarray] | None:
    """R and pandas leave the IDs' column unnamed. Row numbers are no IDs, and nor is it if another column may be."""
    lines = lines.filter(pl.col("text").str.contains(r"^[^#]") | names_a_sample(samples))
    if len(lines) < 2:
        return None
    separator = find_layout(lines["text"][1:], (), None).separator
    header = "IID" + separator + re.sub(rf'^(""|"?Unnamed: 0"?)?{separator}', "", lines["text"][0])
    with suppress(InputError):
        table, _, rows = _matched(
            lines.with_columns(lines["text"].clone().scatter(0, header)), source, samples, "", None
        )
        numbers, known = table.frame["IID"].cast(pl.Int64, strict=False), samples["IID"].implode()
        counted = numbers[0] in (0, 1) and not numbers.has_nulls() and numbers.is_sorted()
        others = (cells.unique().is_in(known).sum() for cells in table.frame.drop("IID"))
        if not counted and max(others, default=0) < (rows != ABSENT).sum() / 2:
            log.info("%s: its row names are the sample IDs", source)
            return table, "IID", rows
    return None


def with_words_as_status(measurements: Measurements, column: str) -> Measurements:
    """A column of TRUE and FALSE, yes and no, or case and control, as 1 and 0; any other as it is."""
    table = measurements.table
    cells = table.frame[column].str.to_lowercase()
    coded = cells.replace({"true": "1", "false": "0", "yes": "1", "no": "0", "case": "1", "control": "0"})
    if not ((coded != cells) | (cells == "-9") | pl.Series(table.absent(column))).all():
        return measurements
    return replace(measurements, table=replace(table, frame=table.frame.with_columns(coded)))
