"""Genes from GTF and GFF3, in the dialects of GENCODE, Ensembl, RefSeq and UCSC."""

from collections.abc import Iterable
from urllib.parse import unquote

import polars as pl

from hidemk_cli.inputs.ranges import spans
from hidemk_cli.inputs.tables import Table

COLUMNS = ("CHROM", "SOURCE", "TYPE", "START", "END", "SCORE", "STRAND", "PHASE", "ATTRIBUTES")
GENE, TRANSCRIPT, EXON = range(3)
LOCUS_GAP = 1_000_000  # bases between transcripts of one ID, past which they are two genes


def _attribute(*names: str) -> pl.Expr:
    """The first of these attributes that is there, written as `name "value"` or `name=value`."""
    patterns = (rf'(?:^|;)\s*{name}(?:=|\s+"?)([^";]+)' for name in names)
    return pl.coalesce(pl.col("ATTRIBUTES").str.extract(pattern).str.strip_chars() for pattern in patterns)


def _features(lines: pl.DataFrame, source: str, chr_set: int | None, with_exons: bool) -> pl.DataFrame:
    cells = lines["text"].str.splitn("\t", len(COLUMNS)).struct.rename_fields(COLUMNS).struct.unnest()
    if (short := cells["ATTRIBUTES"].is_null()).any():
        row = short.arg_true()[0]
        found = lines["text"][row].count("\t") + 1
        raise Table(source, cells, lines["line"].to_numpy()).error(
            row, f"expected {len(COLUMNS)} tab-separated columns, found {found}"
        )
    kind = pl.col("TYPE").str.to_lowercase()
    level = (
        pl.when(kind.str.contains(r"^(pseudo|.*_)?gene$"))
        .then(GENE)
        .when(kind.str.contains(r"(transcript|rna)$"))
        .then(TRANSCRIPT)
        .when(kind.is_in(["exon", "cds"]) & with_exons)
        .then(EXON)
    )
    cells = cells.with_columns(LEVEL=level, LINE=lines["line"]).drop_nulls("LEVEL")
    is_gene = pl.col("LEVEL") == GENE
    described = cells.select(
        "LEVEL",
        "LINE",
        "STRAND",
        ID=_attribute("ID"),
        PARENT=_attribute("Parent"),
        GENE_ID=_attribute("gene_id", "geneID"),
        TRANSCRIPT_ID=pl.when(pl.col("LEVEL") == EXON).then(_attribute("transcript_id")),
        NAME=pl.coalesce(_attribute("gene_name"), pl.when(is_gene).then(_attribute("Name")), _attribute("gene")),
    )
    return described.hstack(spans(Table(source, cells, cells["LINE"].to_numpy()), chr_set))


def _from_parts(parts: pl.DataFrame) -> pl.DataFrame:
    """Genes that span their transcripts."""
    transcripts = parts.group_by("CHROM", "STRAND", "KEY", pl.coalesce("TRANSCRIPT_ID", "PARENT_OF_EXON", "LINE")).agg(
        pl.col("START").min(), pl.col("END").max(), pl.col("NAME").min()
    )
    gene = ("CHROM", "STRAND", "KEY")
    # UCSC's gene_id is the symbol, which copies of a gene share; there, only overlap makes one gene.
    gap = pl.when(pl.col("KEY") == pl.col("NAME")).then(0).otherwise(LOCUS_GAP)
    apart = pl.col("START") - pl.col("END").cum_max().shift(1) > gap
    loci = transcripts.sort("START", "END").with_columns(LOCUS=apart.fill_null(False).cum_sum().over(gene))
    return loci.group_by(*gene, "LOCUS").agg(pl.col("START").min(), pl.col("END").max(), pl.col("NAME").min())


def read_gff(blocks: Iterable[pl.DataFrame], source: str, chr_set: int | None) -> pl.DataFrame:
    """CHROM, START, END and GENE, from blocks of lines."""
    text = pl.col("text")
    found, with_exons = [], True
    for block in blocks:
        sequences = block["text"].str.contains(r"^(##FASTA|>)").arg_true()
        lines = block.head(sequences[0]) if len(sequences) else block
        lines = lines.filter(text.str.contains(r"\S") & ~text.str.contains(r"^(#|track\s|browser\s)"))
        found.append(_features(lines, source, chr_set, with_exons))
        with_exons = with_exons and (found[-1]["LEVEL"] == EXON).all()
        if len(sequences):
            break
    is_gene, is_exon = pl.col("LEVEL") == GENE, pl.col("LEVEL") == EXON
    features = pl.concat(found).filter(~is_exon | with_exons)
    features = features.with_columns(
        KEY=pl.coalesce("GENE_ID", pl.when(~is_gene).then("PARENT"), "ID", "NAME", "TRANSCRIPT_ID"),
        PARENT_OF_EXON=pl.when(is_exon).then("PARENT"),
    )
    if (unnamed := features["KEY"].is_null()).any():
        table = Table(source, features, features["LINE"].to_numpy())
        raise table.error(unnamed.arg_true()[0], "expected gene_id, gene_name, ID or Name among the attributes")
    genes = features.filter(is_gene)
    has_parent = pl.col("PARENT").str.extract("^([^,]*)").is_in(features["ID"].drop_nulls().implode())
    orphans = features.filter(~is_gene & ~has_parent.fill_null(False)).join(genes, on=["CHROM", "KEY"], how="anti")
    name = pl.coalesce("NAME", pl.col("KEY").str.replace(r"^gene[:-]", "")).alias("GENE")
    genes = pl.concat(part.select("CHROM", "START", "END", name) for part in (genes, _from_parts(orphans)))
    escaped = genes["GENE"].filter(genes["GENE"].str.contains("%", literal=True))
    return genes.with_columns(genes["GENE"].replace({gene: " ".join(unquote(gene).split()) for gene in escaped}))
