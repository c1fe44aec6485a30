"""The groups that are tested, and the blocks of whole groups that are drawn together.

Every grouping is a partition of the variants, and no group crosses a chromosome.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.chromosomes import chromosome_spans
from hidemk_cli.inputs.genes import Genes
from hidemk_cli.inputs.groups import read_group_file
from hidemk_cli.knockoffs.clustering import ld_clusters
from hidemk_cli.runtime import in_parallel, log

BLOCK_VARIANTS = 1024
BLOCK_MARGIN = 256  # variants that always separate a block from the next but one
LEAST_QUALITY = 0.3  # for which LD is corrected; any further, and chance correlations would make groups
INTERGENIC_WINDOW = 100_000


@dataclass(frozen=True)
class Grouping:
    kind: str  # ld, genes, windows, none or file
    size: float = 0.0  # |r| at which LD clusters are cut, or the window in kb
    genes: Genes | None = None
    listed: pl.DataFrame | None = None
    source: str = ""
    joined: bool = False  # whether an LD cluster that its neighbours nearly determine joins one of them

    @property
    def content(self) -> list[object]:
        """All that decides the groups, for a fingerprint."""
        table = self.genes.table if self.genes else self.listed
        return [self.kind, self.size, self.joined, None if table is None else table.write_csv()]


def parse_grouping(spec: str, genes: Genes | None) -> Grouping:
    kind, _, size = spec.partition(":")
    if spec == "none":
        return Grouping("none")
    if spec == "genes":
        if genes is None:
            raise UsageError("the grouping `genes` needs --genes FILE")
        return Grouping("genes", genes=genes)
    if spec == "ld":
        return Grouping("ld", 0.5, joined=True)
    if kind in ("ld", "windows"):
        try:
            number = float(size)
        except ValueError:
            number = np.nan
        if not (0 < number <= 1 if kind == "ld" else 0.001 <= number < 1e9):
            raise UsageError(f"grouping {spec!r}: expected ld:R with R above 0 and at most 1, or windows:KB")
        return Grouping(kind, number)
    if not Path(spec).exists():
        raise UsageError(f"grouping {spec!r}: not ld[:R], genes, windows:KB or none, and no such file")
    return Grouping("file", listed=read_group_file(Path(spec)), source=spec)


def imputation_quality(variants: pl.DataFrame) -> np.ndarray:
    return variants.get_column("INFO", default=pl.ones(len(variants), eager=True)).to_numpy().clip(LEAST_QUALITY)


def label_groups(
    grouping: Grouping,
    variants: pl.DataFrame,
    calls: Callable[[np.ndarray], np.ndarray],
    samples: int,
    linkage: str,
    threads: int,
) -> pl.Series:
    """A label for each variant in genome order, unique across chromosomes. `calls` gives packed rows."""
    chromosome = pl.col("CHROM").first().over("CONTIG")
    spans = chromosome_spans(variants)
    if grouping.kind == "ld":
        given = calls, samples, imputation_quality(variants), grouping, linkage
        numbers = in_parallel(lambda span: _ld_clusters(span, *given), spans, threads)
        label = pl.format("{}_{}", chromosome, pl.lit(pl.Series(np.concatenate(list(numbers)))).rank("dense"))
    elif grouping.kind == "none":
        label = pl.format("{}_{}", chromosome, pl.int_range(1, pl.len() + 1))
    elif grouping.kind == "windows":
        width = round(grouping.size * 1000)
        start = (pl.col("POS") - 1).clip(0) // width * width
        label = pl.format("{}:{}-{}", chromosome, start + 1, start + width)
    elif grouping.genes:
        return label_genes(variants, grouping.genes.matched_to(variants["CHROM"].unique()))
    else:
        return _listed_labels(variants, grouping)
    return variants.select(label).to_series()


def _ld_clusters(
    span: range,
    calls: Callable[[np.ndarray], np.ndarray],
    samples: int,
    quality: np.ndarray,
    grouping: Grouping,
    method: str,
) -> np.ndarray:
    """Each variant's first fellow member. A window of two blocks slides along and settles the earlier groups."""
    leaders = np.full(len(span), -1)
    for start in range(0, len(span), BLOCK_VARIANTS):
        stop = start + 2 * BLOCK_VARIANTS
        rows = start + np.flatnonzero(leaders[start:stop] < 0)
        if not len(rows):
            continue
        due = len(span) if stop >= len(span) else start + BLOCK_VARIANTS
        judged = int((rows < due).sum()) * grouping.joined
        clusters = ld_clusters(
            calls(span.start + rows), samples, quality[span.start + rows], grouping.size, method, judged
        )
        _, first, inverse = np.unique(clusters, return_index=True, return_inverse=True)
        leader = rows[first][inverse]
        settled = leader < due
        leaders[rows[settled]] = leader[settled]
    return span.start + leaders


def label_genes(variants: pl.DataFrame, genes: pl.DataFrame) -> pl.Series:
    """A name that several loci share gets its place added."""
    located = pl.format("{}@{}:{}-{}", "GENE", "CHROM", "START", "END")
    genes = genes.with_columns(GENE=pl.when(pl.col("GENE").is_duplicated()).then(located).otherwise("GENE"))
    return pl.concat([_gene_labels(variants[span.start : span.stop], genes) for span in chromosome_spans(variants)])


def _gene_labels(variants: pl.DataFrame, genes: pl.DataFrame) -> pl.Series:
    """A variant belongs to the shortest gene that contains it. Each gap between genes is cut at multiples of 100 kb."""
    positions = variants["POS"].to_numpy()
    own = genes.filter(pl.col("CHROM") == variants["CONTIG"][0]).sort(
        pl.col("START") - pl.col("END"), maintain_order=True
    )
    starts, ends = own["START"].to_numpy(), own["END"].to_numpy()
    holder = np.full(len(positions), len(own))
    for gene, (first, last) in enumerate(
        zip(np.searchsorted(positions, starts), np.searchsorted(positions, ends, "right"))
    ):
        holder[first:last] = gene
    window = (positions - 1) // INTERGENIC_WINDOW * INTERGENIC_WINDOW
    after = np.concatenate([[0], np.sort(ends)])[np.searchsorted(np.sort(ends), positions)]
    before = np.append(np.sort(starts), 2**62)[np.searchsorted(np.sort(starts), positions, "right")]
    gaps = pl.DataFrame(
        {"START": np.maximum(window, after) + 1, "END": np.minimum(window + INTERGENIC_WINDOW, before - 1)}
    )
    intergenic = gaps.select(pl.format("{}:{}-{}", pl.lit(variants["CHROM"][0]), "START", "END")).to_series()
    return own["GENE"].extend_constant(None, 1).gather(holder).fill_null(intergenic)


def _listed_labels(variants: pl.DataFrame, grouping: Grouping) -> pl.Series:
    """A variant that the file does not list is a group of its own."""
    assert grouping.listed is not None
    joined = variants.join(grouping.listed.unique("ID"), on="ID", how="left", maintain_order="left")
    if (unlisted := joined["GROUP"].null_count()) == len(joined):
        raise InputError(f"{grouping.source}: lists none of the variants, whose IDs are like {variants['ID'][0]!r}")
    split = joined.drop_nulls("GROUP").filter(pl.col("CONTIG").n_unique().over("GROUP") > 1)
    if len(split):
        raise InputError(f"{grouping.source}: group {split['GROUP'][0]!r} spans chromosomes; give each its own label")
    if unlisted:
        log.info("%s: %d variants are not listed, and each is its own group", grouping.source, unlisted)
    return joined.select(
        pl.col("GROUP").fill_null(pl.format("{}:{}#{}", "CHROM", "POS", pl.int_range(1, pl.len() + 1)))
    ).to_series()


def group_numbers(labels: pl.Series) -> np.ndarray:
    """Groups numbered from 0 in the order of their first variants."""
    first = pl.DataFrame({"label": labels}).with_row_index().select(pl.col("index").min().over("label").rank("dense"))
    return first.to_series().to_numpy().astype(np.int64) - 1


def assign_blocks(groups: np.ndarray, spans: list[range]) -> np.ndarray:
    """A block for each variant, such that the variants near it lie in its own block or the next on either side."""
    rows = np.arange(len(groups))
    first = np.unique(groups, return_index=True)[1]
    last = np.zeros(len(first), np.int64)
    np.maximum.at(last, groups, rows)
    starts = []
    for span in spans:
        start, reach = span.start, 0
        while start < span.stop:
            stop = min(max(start + BLOCK_VARIANTS, reach + BLOCK_MARGIN), span.stop)
            begun = slice(*np.searchsorted(first, [start, stop]))
            if begun.stop > begun.start:
                starts.append(start)
                reach = int(last[begun].max())
            start = stop
    return np.searchsorted(starts, first[groups], "right") - 1
