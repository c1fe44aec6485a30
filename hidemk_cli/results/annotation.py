"""The genes that contain each variant, or the two on either side of it."""

from typing import TYPE_CHECKING

import polars as pl

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.chromosomes import beyond_chr_set, canonical_names
from hidemk_cli.results.cells import known
from hidemk_cli.selection.columns import make_room

if TYPE_CHECKING:
    from hidemk_cli.inputs.genes import Genes


def annotate_table(table: pl.DataFrame, genes: Genes, *, source: str) -> pl.DataFrame:
    """The table, in its own order, with GENE, LOCATION and DISTANCE for each row's POS. `source` names it in errors.

    A table with credible sets also gains CS_GENES: the genes that contain a member or are nearest to one.
    """
    spellings = table["CHROM"].unique(maintain_order=True).to_list()
    build = table.select(known("BUILD").drop_nulls().first()).item() if "BUILD" in table.columns else None
    genes.check_matches(spellings, build, source)
    if beyond := [name for name in spellings if beyond_chr_set(name, genes.chr_set)]:
        raise InputError(f"{source}: has chromosome {beyond[0]}; give the species' number of autosomes with --chr-set")
    stretches = _stretches(genes.matched_to(spellings)).sort("FROM")
    variants = table.select(canonical_names(table["CHROM"], genes.chr_set, genes.chromosomes), "POS")
    annotation = _annotation(variants, stretches)
    if "CS_POS" in table.columns:
        places = table.select(known("CS_POS").str.split(",").cast(pl.List(pl.Int64), strict=False)).to_series()
        members = variants.with_columns(POS=places).with_row_index("SET").explode("POS").drop_nulls("POS")
        named = _annotation(members, stretches).select(members["SET"], GENE=nearest_genes()).explode("GENE")
        named = (
            named.drop_nulls().group_by("SET").agg(CS_GENES=pl.col("GENE").unique(maintain_order=True).str.join(","))
        )
        rows = variants.with_row_index("SET").join(named, on="SET", how="left", maintain_order="left")
        annotation = annotation.with_columns(rows["CS_GENES"].fill_null("."))
    return make_room(table, annotation.columns).hstack(annotation)


def nearest_genes() -> pl.Expr:
    """Of an annotated row, as a list: the genes that contain it, or else the nearer of the two beside it."""
    names = pl.col("GENE").str.split(",")
    nearer = pl.col("DISTANCE").str.split(",").cast(pl.List(pl.Int64), strict=False).list.arg_min()
    return pl.when(LOCATION="genic").then(names).otherwise(pl.concat_list(names.list.get(nearer, null_on_oob=True)))


def _annotation(variants: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    variants = variants.with_row_index("ROW").sort("POS")
    placed = variants.join_asof(stretches, left_on="POS", right_on="FROM", by="CHROM", check_sortedness=False)
    genic = pl.col("INSIDE").is_not_null()
    return placed.sort("ROW").select(
        GENE=pl.coalesce("INSIDE", _pair(pl.col("BEFORE"), pl.col("AFTER"))),
        LOCATION=pl.when(genic).then(pl.lit("genic")).otherwise(pl.lit("intergenic")),
        DISTANCE=pl.when(genic)
        .then(pl.lit("0"))
        .otherwise(_pair(pl.col("POS") - pl.col("BEFORE_END"), pl.col("AFTER_START") - pl.col("POS"))),
    )


def _pair(before: pl.Expr, after: pl.Expr) -> pl.Expr:
    return pl.concat_str([side.cast(pl.String).fill_null(".") for side in (before, after)], separator=",")


def _stretches(genes: pl.DataFrame) -> pl.DataFrame:
    """Each chromosome cut wherever a gene starts or ends, so that all the bases of a stretch have the same genes.

    A stretch runs FROM a position up to the next stretch. It has the genes it is INSIDE, and those BEFORE and AFTER.
    """
    genes = genes.select("CHROM", "START", "END", "GENE", PAST=pl.col("END") + 1).sort("START", "END", "GENE")
    edges = [genes.select("CHROM", FROM=edge) for edge in (pl.lit(0, pl.Int64), "START", "PAST")]
    cuts = pl.concat(edges).unique().sort("CHROM", "FROM").with_row_index("CUT")
    for edge in ("START", "PAST"):
        numbers = cuts.select("CHROM", pl.col("FROM").alias(edge), pl.col("CUT").alias(f"{edge}_CUT"))
        genes = genes.join(numbers, on=["CHROM", edge], maintain_order="left")
    inside = (
        genes.select("GENE", CUT=pl.int_ranges("START_CUT", "PAST_CUT", dtype=pl.UInt32))
        .explode("CUT")
        .group_by("CUT")
        .agg(INSIDE=pl.col("GENE").unique(maintain_order=True).str.join(","))
    )
    ended = genes.group_by(CUT="PAST_CUT").agg(BEFORE=pl.first("GENE"), BEFORE_END=pl.first("END"))
    started = genes.group_by(CUT="START_CUT").agg(AFTER=pl.first("GENE"), AFTER_START=pl.first("START"))
    for part in (inside, ended, started):
        cuts = cuts.join(part, on="CUT", how="left", maintain_order="left")
    return cuts.with_columns(
        pl.col("BEFORE", "BEFORE_END").forward_fill().over("CHROM"),
        pl.col("AFTER", "AFTER_START").backward_fill().over("CHROM"),
    )
