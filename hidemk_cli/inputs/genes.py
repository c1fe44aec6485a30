"""Gene annotations: GTF, GFF3, BED and PLINK's gene list."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import polars as pl

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.builds import stated_build
from hidemk_cli.inputs.chromosomes import canonical_names, genome_order, spellings
from hidemk_cli.inputs.gff import read_gff
from hidemk_cli.inputs.ranges import RANGE_HEADER_KEYS, range_columns, spans
from hidemk_cli.inputs.tables import parse_table
from hidemk_cli.inputs.text import gather_lines, line_blocks, source_name
from hidemk_cli.runtime import log

_BROWSER_LINE = r"^(track|browser)\s"
_FEATURE_LINE = r"^[^\t]+\t[^\t]*\t[^\t0-9][^\t]*\t[0-9]+\t[0-9]+(\t|$)"


@dataclass(frozen=True)
class Genes:
    source: str
    build: str | None
    table: pl.DataFrame  # CHROM (see `keeping_numerals`), START, END (from 1, both included), GENE; in genome order
    chr_set: int | None = None

    @cached_property
    def chromosomes(self) -> list[str]:
        return self.table["CHROM"].unique(maintain_order=True).to_list()

    def matched_to(self, chromosomes: Iterable[str]) -> pl.DataFrame:
        """The table with canonical names, for variants on these chromosomes."""
        return self.table.with_columns(canonical_names(self.table["CHROM"], self.chr_set, chromosomes))

    def check_matches(self, chromosomes: Iterable[str], build: str | None, source: str) -> None:
        """Refuse variants, from `source`, that these genes cannot describe."""
        if build and self.build and build != self.build:
            raise InputError(f"{self.source}: is on {self.build}, but {source} is on {build}")
        theirs = list(genome_order(chromosomes, self.chr_set))
        ours = self.chromosomes
        known = set(spellings(ours, self.chr_set, theirs).values())
        if theirs and known.isdisjoint(spellings(theirs, self.chr_set, ours).values()):
            raise InputError(
                f"{self.source}: no chromosome in common with {source}: "
                f"it has {', '.join(ours[:3])}, the variants {', '.join(theirs[:3])}"
            )


def read_genes(path: Path, chr_set: int | None = None) -> Genes:
    source, blocks = source_name(path), line_blocks(path)
    if (first := next(blocks, None)) is None:
        raise InputError(f"{source}: no genes")
    start = first["text"].head(10_000)
    data = start.filter(start.str.contains(r"^[^#]*[^#\s]") & ~start.str.contains(_BROWSER_LINE))
    if data.head(10).str.contains(_FEATURE_LINE).any():
        genes = read_gff(chain([first], blocks), source, chr_set)
    else:
        genes = _read_intervals(gather_lines(chain([first], blocks), source), path, chr_set)
    if genes.is_empty():
        raise InputError(f"{source}: no genes")
    accessions = data.str.extract(r"^(NC_\S+)").drop_nulls().unique()
    build = stated_build([*start.filter(start.str.starts_with("#")), *accessions])
    rank = pl.col("CHROM").replace_strict(genome_order(genes["CHROM"].unique(), chr_set))
    return Genes(source, build, genes.unique().sort(rank, "START", "END", "GENE"), chr_set)


def _read_intervals(lines: pl.DataFrame, path: Path, chr_set: int | None) -> pl.DataFrame:
    """BED counts its starts from 0, and PLINK's list, which has the same four columns, from 1."""
    for_browser = lines["text"].str.contains(_BROWSER_LINE)
    whole = parse_table(lines.filter(~for_browser), source_name(path), keys=RANGE_HEADER_KEYS, ragged=True)
    table = range_columns(whole)
    if re.search(r"\.bed[0-9]*(\.b?gz)?$", path.name.lower()) or for_browser.any() or whole.find("chromStart"):
        is_bed = True
    elif path.name.startswith("glist") or whole.has_header:
        is_bed = False
    else:
        is_bed = whole.frame.width != 4 or lines["text"].str.contains(r"^chr[^\t ]+\t").any()
    log.info("%s: read as %s", table.source, "BED (starts count from 0)" if is_bed else "a gene list (starts from 1)")
    genes = spans(table, chr_set).with_columns(GENE=table.frame["LABEL"])
    genes = genes.with_columns(START=pl.min_horizontal(pl.col("START") + int(is_bed), "END"))
    place = pl.format("{}:{}-{}", "CHROM", "START", "END")
    return genes.with_columns(GENE=pl.when(pl.col("GENE").is_in(["", "."])).then(place).otherwise("GENE"))
