"""The one reader of tables: phenotypes, covariates, sample lists, groups, scores and PLINK's text files."""

import io
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli import limits
from hidemk_cli.errors import InputError, nearest
from hidemk_cli.inputs.layout import BLANKS, column_key, find_layout, join_quoted_lines, split_cells
from hidemk_cli.inputs.text import read_lines, shown, source_name

MISSING_WORDS = ("", ".", "na", "nan", "-nan", "n/a", "#n/a", "<na>", "null")
MEMORY_PER_CELL = 16


@dataclass(frozen=True)
class Table:
    """Cells as text, with an empty cell as "". Without a header the columns are named `1`, `2` and so on."""

    source: str
    frame: pl.DataFrame
    lines: np.ndarray  # the line of the file that each row is on
    has_header: bool = True
    decimal_commas: bool = True

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.source}, line {self.lines[row]}: {cause}")

    def refuse(self, wrong: pl.Series | np.ndarray, column: str, cause: str) -> None:
        """Raise for the first row that is `wrong`, naming its cell in `column`."""
        if wrong.any():
            row = int(np.argmax(np.asarray(wrong)))
            raise self.error(row, f"{shown(self.frame[column][row])} in column {column} {cause}")

    def find(self, *names: str) -> str | None:
        """The column with the first of these names, in any case and with or without `#`; an exact match wins."""
        for name in names:
            if name in self.frame.columns:
                return name
            if alike := [column for column in self.frame.columns if column_key(column) == column_key(name)]:
                return alike[0]
        return None

    def require(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise InputError(f"{self.source}: no column {shown(name)}; {nearest(name, self.frame.columns)}")
        return column

    def named(self, names: Sequence[str]) -> Table:
        """The first columns under these names."""
        columns = self.frame.get_columns()
        columns += [pl.repeat("", len(self.frame), eager=True)] * (len(names) - len(columns))
        return replace(self, frame=pl.DataFrame(dict(zip(names, columns))))

    def absent(self, column: str) -> np.ndarray:
        return self.frame[column].str.to_lowercase().is_in(MISSING_WORDS).to_numpy()

    def parse(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """A column's numbers, with NaN for anything else, and which cells are words that do not mean missing."""
        cells = self.frame[column]
        values = cells.cast(pl.Float64, strict=False)
        if not values.has_nulls():
            return values.to_numpy(writable=True), np.zeros(len(cells), bool)
        cells = cells.str.replace("\N{MINUS SIGN}", "-", literal=True)
        if self.decimal_commas:
            cells = cells.str.replace(",", ".", literal=True)
        values = cells.cast(pl.Float64, strict=False)
        return values.to_numpy(writable=True), values.is_null().to_numpy() & ~self.absent(column)

    def numbers(self, column: str, advice: str = "") -> np.ndarray:
        """A column as float64, with NaN where it is missing."""
        values, words = self.parse(column)
        self.refuse(words, column, "is not a number" + advice)
        cells = self.frame[column]
        commas, points = cells.str.contains(",", literal=True), cells.str.contains(r"\.[0-9]")
        if commas.any() and (points.any() or self._may_group_thousands(cells, commas, ",")):
            self.refuse(commas, column, "may have a decimal or a thousands comma; write the column with points")
        if points.any() and self.decimal_commas and self._may_group_thousands(cells, points, "."):
            self.refuse(points, column, "may have a thousands point, as other columns have decimal commas")
        return values

    def _may_group_thousands(self, cells: pl.Series, marked: pl.Series, mark: str) -> bool:
        """Whether each `marked` cell is like `12,500`, and the table gives a reason to doubt that this is 12.5."""
        if not cells.filter(marked).str.contains(rf"^-?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$").all():
            return False
        if mark == "," and cells.str.contains(r"^-?[0-9]{3}$").any():
            return True
        other_mark = "." if mark == "," else ","
        texts = (other for other in self.frame if other.dtype == pl.String)
        return any(other.str.contains(rf"^-?[0-9]+[{other_mark}][0-9]+$").any() for other in texts)

    def integers(self, column: str, least: int | None = 0) -> pl.Series:
        """A column of whole numbers, which R may write as `1e+05` and pandas as `100.0`."""
        cells = self.frame[column]
        values = cells.cast(pl.Int64, strict=False)
        if values.has_nulls():
            # Excel's `1.23E+08` has lost digits, and `1.000` may be a thousand.
            exact = cells.str.contains(r"^-?[0-9]+([.,]0|(\.[0-9]+)?e\+?[0-9]+)$")
            floats = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            values = values.fill_null(floats.set(~(exact & (floats % 1 == 0)), None).cast(pl.Int64, strict=False))
            self.refuse(values.is_null(), column, "is not a whole number in plain digits")
        if least is not None:
            self.refuse(values < least, column, f"is below {least}")
        return values


def read_table(path: Path, *, keys: Collection[str] = ("IID", "CHROM"), ragged: bool = False) -> Table:
    """Read a file, or stdin for `-`. See `parse_table`."""
    return parse_table(read_lines(path), source_name(path), keys=keys, ragged=ragged)


def parse_table(
    lines: pl.DataFrame,
    source: str,
    *,
    keys: Collection[str],
    ragged: bool = False,
    separator: str | None = None,
    data: pl.Expr | None = None,
) -> Table:
    """The header is the line that names a column in `keys`, if any does. With `ragged`, rows may differ in length.

    `data` marks the lines that are no comments, although they start with `#`.
    """
    text, data = pl.col("text"), pl.lit(False) if data is None else data
    lines = join_quoted_lines(lines).filter(text.str.contains(r'[^\s,;"]') & (data | ~text.str.starts_with("##")))
    layout = find_layout(lines["text"], keys, separator)
    names: list[str] = []
    if layout.header_row is not None:
        header_line, header = lines.row(layout.header_row)
        names = split_cells(pl.Series([header]).str.replace(r"^#\s+", "#"), layout.separator)[0].to_list()
        while not names[-1]:
            names.pop()
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{source}, line {header_line}: two columns are named {shown(repeated[0])}")
        lines = lines.slice(layout.header_row + 1)
    lines = lines.filter(data | ~text.str.starts_with("#"))
    table = Table(source, pl.DataFrame(), lines["line"].to_numpy(), bool(names), layout.separator != ",")
    if lines.is_empty():
        columns = [pl.Series([], dtype=pl.String)] * len(names)
    else:
        columns = _plain_columns(lines["text"], layout.separator, len(names), source) or _split_columns(
            table, lines["text"], layout.separator, len(names), ragged
        )
    names = names or [str(number + 1) for number in range(len(columns))]
    # A column with no name holds R's row names or pandas's index.
    named = {name: cells for name, cells in zip(names, columns) if name and name != "Unnamed: 0"}
    return replace(table, frame=pl.DataFrame(named))


def _plain_columns(lines: pl.Series, separator: str, width: int, source: str) -> list[pl.Series] | None:
    """The columns of a table with no quotes, no padding and rows of one length; None for any other."""
    if separator == BLANKS and "\t" in lines[0]:
        mark, runs = "\t", True
    else:
        mark, runs = separator, separator == BLANKS
    counts = lines.str.count_matches(mark, literal=True)
    width = width or counts[0] + 1
    limits.require_memory(MEMORY_PER_CELL * width * len(lines), f"{source}: a table of {len(lines):,} x {width:,}")
    if (counts != width - 1).any() or lines[0].endswith(mark):
        return None
    buffer = io.BytesIO()
    lines.to_frame().write_csv(buffer, include_header=False, quote_style="never")
    data = buffer.getvalue()
    if not data.isascii() or any(odd.encode() in data for odd in '" \t' if odd != mark):
        return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    frame = pl.read_csv(data, has_header=False, separator=mark, quote_char=None, schema=schema)
    if runs and any(cells.has_nulls() for cells in frame):
        return None
    return frame.fill_null("").get_columns()


def _split_columns(table: Table, lines: pl.Series, separator: str, width: int, ragged: bool) -> list[pl.Series]:
    cells = split_cells(lines, separator)
    found = cells.list.len().to_numpy().astype(np.int64)
    filled = cells.list.eval((pl.element() != "").arg_true() + 1).list.max().fill_null(0).to_numpy()
    if not width:
        width = int(filled.max() if ragged else filled[found == found[0]].max())
    elif (found == width + 1).all() and filled.max() > width:
        row_names = cells.list.first()
        if row_names.str.contains(r"^[0-9]+$").all() and row_names.is_unique().all():
            cells, found, filled = cells.list.slice(1), found - 1, filled - 1  # R's header has no cell above them
    wrong = (filled > width) | (found < width)
    if wrong.any() and not ragged:
        row = int(wrong.argmax())
        raise table.error(row, f"expected {width} columns, found {found[row]}; write NA for a missing value")
    limits.require_memory(MEMORY_PER_CELL * width * len(lines), f"{table.source}: a table of {width:,} columns")
    picks = [pl.first().list.get(i, null_on_oob=True).fill_null("").alias(str(i)) for i in range(width)]
    return cells.to_frame().select(picks).get_columns()
