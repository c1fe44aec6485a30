"""How a table is laid out: what separates its cells, and which line is its header."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

BLANKS = " "  # as a separator: any run of spaces and tabs
SEPARATORS = ("\t", ";", ",", BLANKS)
PADDING = " \t\xa0"
LINES_INSPECTED = 200
_QUOTED = r'"(?:[^"]|"")*"'


@dataclass(frozen=True)
class Layout:
    separator: str
    header_row: int | None


def column_key(name: str) -> str:
    """A column's name without its case and its leading `#`."""
    return name.lstrip("# ").upper()


def split_cells(lines: pl.Series, separator: str) -> pl.Series:
    """A list of cells per line, without quotes and padding. A quote that does not span its cell is text."""
    quoted = lines.str.contains('"', literal=True).any()
    if separator == BLANKS:
        cells = lines.str.extract_all(rf"{_QUOTED}(?:[ \t]|$)|[^ \t]+")
    elif quoted:
        cells = (lines + separator).str.extract_all(rf" *{_QUOTED} *{separator}|[^{separator}]*{separator}")
        cells = cells.list.eval(pl.element().str.strip_suffix(separator))
    else:
        cells = lines.str.split(separator)
    cell = pl.element().str.strip_chars(PADDING)
    if quoted:
        inside = cell.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        spanned = cell.str.starts_with('"') & cell.str.ends_with('"')
        cell = pl.when(spanned).then(inside.str.strip_chars(PADDING)).otherwise(cell)
    return cells.list.eval(cell)


def join_quoted_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """The same lines, with each quoted cell that holds line breaks brought onto its first line."""
    text = lines["text"]
    if not text.str.contains('"', literal=True).any():
        return lines
    odd = (text.str.count_matches('"', literal=True) % 2 == 1).arg_true().to_list()
    rows: list[int] = []
    joined, taken = [], -1
    for first, last in pairwise(odd):
        opens = re.search(r'(^|[\t;, ])"[^"]*(""[^"]*)*$', text[first]) and not text[first].startswith("#")
        if first > taken and opens and re.match(r'[^"]*(""[^"]*)*"([\t;, ]|$)', text[last]):
            rows += range(first, last + 1)
            joined += [" ".join(text[first : last + 1]), *[""] * (last - first)]
            taken = last
    return lines.with_columns(text.clone().scatter(rows, joined)) if rows else lines


def find_layout(lines: pl.Series, keys: Collection[str], separator: str | None) -> Layout:
    """The likeliest reading of the first lines. The header is a line that holds one of the column names `keys`."""
    head = lines.head(LINES_INSPECTED).str.replace(r"^#\s+", "#")
    texts = head.to_list()
    wanted = {column_key(key) for key in keys}
    data = [row for row, text in enumerate(texts) if not text.startswith("#")]
    separators = [separator] if separator else list(SEPARATORS)
    if not separator and not any(re.search(r"(?<![0-9]),|,(?![0-9])", texts[row]) for row in data):
        separators.sort(key=",".__eq__)  # commas that only stand between digits may be decimal ones
    readings = []  # each ranked by: has a header, has several columns, how many lines fit
    for candidate in separators:
        rows = split_cells(head, candidate).to_list()
        filled = [max((i + 1 for i, cell in enumerate(cells) if cell), default=0) for cells in rows]
        for row, cells in enumerate(rows):
            if wanted.isdisjoint(map(column_key, cells)):
                continue
            below = [other for other in data if other > row]
            fits = sum(filled[other] <= filled[row] <= len(rows[other]) for other in below) / max(1, len(below))
            prose = texts[row].startswith("#") and column_key(cells[0]) not in {*wanted, "FID"}
            if fits > 0.5 or not prose:
                readings.append(((True, filled[row] > 1, fits), Layout(candidate, row)))
        width, count = Counter(len(rows[row]) for row in data).most_common(1)[0] if data else (0, 0)
        splits = width > 1 and any(filled[row] > 1 for row in data)
        readings.append(((False, splits, count if width > 1 else 0), Layout(candidate, None)))
    return max(readings, key=lambda reading: reading[0])[1]
