"""One cohort's variants, found in another's files: by position or ID, with the alleles in either order or strand."""

from dataclasses import replace

import numpy as np
import polars as pl

from hidemk_cli.inputs.chromosomes import canonical_names
from hidemk_cli.inputs.genotypes import Chunk

_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A"}


class AlleleMatcher:
    """Gives each match the first cohort's alleles, and its ROW there as an ID."""

    def __init__(self, variants: pl.DataFrame, chr_sets: tuple[int | None, int | None], same_build: bool) -> None:
        """`variants` has ROW, CHROM, POS, ID, REF and ALT. Positions count only if the builds may be the same."""
        self._chr_set, self._names = chr_sets[1], variants["CHROM"].unique().to_list()
        own = variants.with_columns(
            pl.col("REF", "ALT").str.to_uppercase(), CHROM=canonical_names(variants["CHROM"], chr_sets[0])
        )
        ref, alt = (pl.col(name).replace_strict(_COMPLEMENTS, default=None) for name in ("REF", "ALT"))
        own = own.with_columns(PALINDROME=(ref == pl.col("ALT")).fill_null(False))
        other = own.filter(~pl.col("PALINDROME")).with_columns(REF=ref, ALT=alt, STRAND=True).drop_nulls(["REF", "ALT"])
        strands = pl.concat([own.with_columns(STRAND=False), other])
        orders = pl.concat([strands.with_columns(SWAP=False), strands.with_columns(REF="ALT", ALT="REF", SWAP=True)])
        self._offers, self._keys = orders, [["CHROM", "POS"]] * same_build + [["CHROM", "ID"]]
        self._own, self._other_strand = own, False

    def _matches(self, variants: pl.DataFrame) -> pl.DataFrame:
        """AT is the row of `variants`. The same strand and order come first, as an indel reversed is another one."""
        theirs = variants.select(
            "POS",
            "ID",
            pl.col("REF", "ALT").str.to_uppercase(),
            CHROM=canonical_names(variants["CHROM"], self._chr_set, self._names),
        ).with_row_index("AT")
        joins = (
            theirs.join(self._offers, on=[*key, "REF", "ALT"]).select("AT", "ROW", "STRAND", "SWAP")
            for key in self._keys
        )
        return pl.concat(joins).sort("STRAND", "SWAP", "AT", "ROW").unique("AT", keep="first").sort("AT")

    def wanted(self, variants: pl.DataFrame) -> pl.Series:
        return pl.Series(np.isin(np.arange(len(variants)), self._matches(variants)["AT"]))

    def recode(self, chunk: Chunk) -> Chunk:
        """The other variants count their later allele, so that not even ancestry depends on how a file orders them."""
        if not chunk.tested:
            both = pl.min_horizontal("REF", "ALT").alias("REF"), pl.max_horizontal("REF", "ALT").alias("ALT")
            return _swapped(chunk, chunk.variants["REF"] > chunk.variants["ALT"], chunk.variants.with_columns(both))
        found = self._matches(chunk.variants)
        self._other_strand |= bool(found["STRAND"].any())
        names = found.select(ID="ROW", REF="ROW", ALT=2 * pl.col("STRAND") + pl.col("SWAP"))  # the closest match has 0
        return _swapped(chunk, found["SWAP"], chunk.variants.with_columns(names.cast(pl.String)))

    def places(self, kept: pl.DataFrame) -> dict[int, int]:
        """From each ROW to its place among the recoded variants that were `kept`.

        Where some variant is on the other strand, an A/T or C/G variant could be too, and its effect would be reversed.
        """
        doubtful = set(self._own.filter("PALINDROME")["ROW"]) if self._other_strand else set()
        rows = (
            kept.with_row_index("PLACE")
            .sort("ALT", descending=True)
            .select(pl.col("ID").cast(pl.Int64), "PLACE")
            .rows()
        )
        return {row: place for row, place in rows if row not in doubtful}


def _swapped(chunk: Chunk, rows: pl.Series, variants: pl.DataFrame) -> Chunk:
    values = np.where(rows.to_numpy()[:, None] & (chunk.values >= 0), 2 - chunk.values, chunk.values)
    return replace(chunk, variants=variants, values=values)
