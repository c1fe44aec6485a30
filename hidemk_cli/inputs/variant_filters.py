"""The filters that need no genotypes: chromosomes, lists of IDs and ranges."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from hidemk_cli.artifacts import digest
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.chromosomes import beyond_chr_set, parse_chromosome_list, spellings
from hidemk_cli.inputs.ranges import read_ranges
from hidemk_cli.inputs.text import read_lines, shown

SEEN = "variants in the files"


def read_ids(path: Path) -> pl.Series:
    """Every word of the file, as for PLINK, sorted."""
    words = read_lines(path)["text"].str.extract_all(r"\S+").explode().drop_nulls()
    return words.str.strip_chars('",;').unique().sort()


def _listed(ids: pl.Series, listing: pl.Series) -> pl.Series:
    """A search, since hashing a list of millions anew for each block of a VCF would outlast its parsing."""
    if listing.is_empty():
        return pl.repeat(False, len(ids), eager=True)
    return listing.gather(listing.search_sorted(ids).clip(upper_bound=len(listing) - 1)) == ids


class VariantFilters:
    def __init__(
        self,
        *,
        extract: Path | None,
        exclude: Path | None,
        extract_ranges: Path | None,
        chromosomes: str | None,
        chr_set: int | None,
    ) -> None:
        self.ranges = read_ranges(extract_ranges, chr_set) if extract_ranges else None
        self._extract = read_ids(extract) if extract else None
        self._exclude = read_ids(exclude) if exclude else None
        self._chromosomes = None if chromosomes is None else sorted(parse_chromosome_list(chromosomes, chr_set))
        self._chr_set, self._chr_words = chr_set, re.split(r"[\s,-]+", chromosomes or "")
        self._spellings: dict[str, str] = {}
        self._ranges, self._tenth_chosen = self.ranges, False
        self.wanted: Callable[[pl.DataFrame], pl.Series] | None = None

    @property
    def names(self) -> list[str]:
        return list(self._spellings)

    def meet(self, names: Iterable[str]) -> None:
        """Notes chromosomes that the files hold. What X means depends on all of them."""
        if not (names := set(names)) <= self._spellings.keys():
            names |= self._spellings.keys()
            self._spellings = spellings(names, self._chr_set)
            self._ranges = self.ranges and self.ranges.matched_to(names, self._chr_set)
            self._tenth_chosen = "10" in spellings(self._chr_words, self._chr_set, names).values()

    def fingerprint(self) -> str:
        """Of what the filters say, so that neither a file's path nor its layout or order matters."""
        ids = [None if listing is None else listing.str.join("\n").item() for listing in (self._extract, self._exclude)]
        ranges = self.ranges and [self.ranges.table.unique().sort(pl.all()).write_csv(), sorted(self.ranges.origins)]
        return digest([self._chromosomes, self._chr_set, *ids, ranges])

    def coded_as_haploid(self, variants: pl.DataFrame) -> pl.DataFrame:
        """The rows whose chromosome is a number that is only assumed to stand for Y or MT."""
        names = [name for name, form in self._spellings.items() if form in ("Y", "MT") and name[-1].isdigit()]
        names = [name for name in names if self._chr_set is None and not name.startswith("NC_")]
        return variants.filter(pl.col("CHROM").is_in(names)).with_columns(CHROMOSOME="CHROM")

    def apply(self, variants: pl.DataFrame, source: str, counts: Counter[str]) -> pl.DataFrame:
        """The rows that are on neither Y nor MT, with their canonical CHROMOSOME and whether they pass, as TESTED.

        `counts` gains each row that does not pass under its first reason.
        """
        self.meet(variants["CHROM"].unique())
        for name in variants["CHROM"].unique(maintain_order=True):
            if beyond_chr_set(name, self._chr_set):
                line = variants.filter(pl.col("CHROM") == name)["LINE"][0]
                species = f"--chr-set {self._chr_set}" if self._chr_set else "humans"
                cause = f"chromosome {shown(name)} is too high for {species}; give --chr-set the number of autosomes"
                raise InputError(f"{source}, line {line}: {cause}")
        chromosomes = variants["CHROM"].replace(self._spellings)
        passes = {}
        if self._chromosomes is not None:
            passes["variants outside --chr"] = chromosomes.is_in(self._chromosomes + ["10"] * self._tenth_chosen)
        if self._extract is not None:
            passes["variants not in --extract"] = _listed(variants["ID"], self._extract)
        if self._exclude is not None:
            passes["variants in --exclude"] = ~_listed(variants["ID"], self._exclude)
        if self._ranges is not None:
            passes["variants outside --extract-ranges"] = pl.Series(self._ranges.contain(chromosomes, variants["POS"]))
        if self.wanted:
            passes["variants that match none of those sought"] = self.wanted(variants)
        passes["variants on Y or MT"] = ~chromosomes.is_in(["Y", "MT"])
        passes["variants with a negative position"] = variants["POS"] >= 0  # PLINK's mark for one to leave out
        counts[SEEN] += len(variants)
        kept = pl.repeat(True, len(variants), eager=True)
        for reason, passed in passes.items():
            if dropped := int((kept & ~passed).sum()):
                counts[reason] += dropped
                kept &= passed
        usable = passes["variants on Y or MT"] & passes["variants with a negative position"]
        return variants.with_columns(CHROMOSOME=chromosomes, TESTED=kept).filter(usable)
