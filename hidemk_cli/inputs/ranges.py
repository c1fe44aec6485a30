"""Ranges of positions, as PLINK's `CHROM START END [label]` lines."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.inputs.chromosomes import canonical_names, keeping_numerals
from hidemk_cli.inputs.tables import Table, read_table

RANGE_HEADER_KEYS = ("CHROM", "CHR", "CHROMOSOME")


@dataclass(frozen=True)
class Ranges:
    table: pl.DataFrame  # CHROM (see `keeping_numerals`), START, END; from 1, both ends included
    origins: list[str]  # fingerprints of the traits that the ranges were chosen on

    def matched_to(self, chromosomes: Iterable[str], chr_set: int | None) -> Ranges:
        """With canonical names, for variants on these chromosomes."""
        return replace(self, table=self.table.with_columns(canonical_names(self.table["CHROM"], chr_set, chromosomes)))

    @cached_property
    def _reaches(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Per chromosome: the starts in order, and the furthest end of the first 0, 1, 2, ... ranges."""
        return {
            str(chromosome): (rows["START"].to_numpy(), np.append(-1, rows["END"].cum_max().to_numpy()))
            for (chromosome,), rows in self.table.sort("START").group_by("CHROM")
        }

    def contain(self, chromosomes: pl.Series, positions: pl.Series) -> np.ndarray:
        inside = np.zeros(len(positions), bool)
        for chromosome in self._reaches.keys() & set(chromosomes.unique()):
            starts, reaches = self._reaches[chromosome]
            rows = (chromosomes == chromosome).to_numpy()
            here = positions.to_numpy()[rows]
            inside[rows] = here <= reaches[np.searchsorted(starts, here, side="right")]
        return inside


def spans(table: Table, chr_set: int | None) -> pl.DataFrame:
    """The checked CHROM, START and END of a table with those columns."""
    starts, ends = table.integers("START"), table.integers("END")
    table.refuse(ends < starts, "END", "is before the start")
    return pl.DataFrame({"CHROM": keeping_numerals(table.frame["CHROM"], chr_set), "START": starts, "END": ends})


def range_columns(table: Table) -> Table:
    """The first four columns as CHROM, START, END and LABEL; a header may put START and END elsewhere."""
    if table.frame.width < 3 and len(table.frame):
        raise table.error(0, f"expected a chromosome, a start and an end, found {table.frame.width} columns")
    found = [table.find(*names) for names in (RANGE_HEADER_KEYS, ["START"], ["END"], ["LABEL", "GENE", "NAME"])]
    if all(found[:3]):
        columns = [name for name in found if name]
        columns += [name for name in table.frame.columns if name not in columns and table.frame.width == 4]
        table = Table(table.source, pl.DataFrame([table.frame[name] for name in columns]), table.lines)
    return table.named(["CHROM", "START", "END", "LABEL"])


def read_ranges(path: Path, chr_set: int | None = None) -> Ranges:
    table = range_columns(read_table(path, keys=RANGE_HEADER_KEYS, ragged=True))
    origins = table.frame["LABEL"].str.extract(r"^hidemk:([0-9a-fA-F]+)(:|$)").drop_nulls()
    return Ranges(spans(table, chr_set), origins.unique(maintain_order=True).to_list())
