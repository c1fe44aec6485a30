"""How genotypes are coded, and what a reader of one genotype format provides."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

MISSING = -9
DOSAGE_SCALE = 32
VARIANT_COLUMNS = ("CHROM", "POS", "ID", "REF", "ALT")

# Takes some rows of its batch, which by then carry CHROMOSOME (canonical). Gives int8 (rows, samples), and
# (rows, 2) with what `settle` gives for each, or ones.
Decoder = Callable[[pl.DataFrame], tuple[np.ndarray, np.ndarray]]


class GenotypeFile(Protocol):
    source: str
    variant_source: str
    files: list[Path]
    samples: pl.DataFrame  # FID, IID, SEX
    traits: pl.DataFrame
    build: str | None
    contigs: list[str]  # those that a header lists

    @property
    def variants(self) -> pl.DataFrame | None:
        """Every row that `batches` gives, where a file lists them apart from the genotypes."""

    def batches(self, columns: np.ndarray, dosages: bool) -> Iterator[tuple[pl.DataFrame, Decoder]]:
        """Variants as `one_row_per_alt` gives them, with a decoder for the samples at `columns`."""


def variant_id() -> pl.Expr:
    """The ID, or chrom:pos:ref:alt for a variant that has none."""
    made = pl.concat_str("CHROM", "POS", "REF", "ALT", separator=":")
    return pl.when(pl.col("ID").is_in([".", ""])).then(made).otherwise("ID").alias("ID")


def one_row_per_alt(sites: pl.DataFrame) -> pl.DataFrame:
    """Split multi-allelic sites. Adds ALLELE (1 for the first ALT) and ALT_COUNT; `sites` has LINE for messages."""
    sites = sites.with_columns(ALLELE=1, ALT_COUNT=pl.col("ALT").str.count_matches(",", literal=True) + 1)
    if (sites["ALT_COUNT"] > 1).any():
        sites = sites.with_columns(pl.col("ALT").str.split(","), ALLELE=pl.int_ranges(1, pl.col("ALT_COUNT") + 1))
        sites = sites.explode("ALT", "ALLELE")
    return sites.with_columns(variant_id())


def flagged_provisional(info: pl.Series) -> pl.Series:
    """PLINK marks a REF that it had to guess with PR in the INFO column."""
    return info.str.contains(r"(^|;)PR(;|$)")


def sex_codes(cells: pl.Series) -> pl.Series:
    codes = {"1": 1, "m": 1, "male": 1, "2": 2, "f": 2, "female": 2}
    return cells.str.to_lowercase().replace_strict(codes, default=0, return_dtype=pl.Int8)
