"""The report's tables, as text ready for its template."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from hidemk_cli.results.cells import MISSING, known
from hidemk_cli.results.report.canvas import label
from hidemk_cli.results.report.findings import Findings, strongest

MOST_ROWS = 5000
LONGEST_CELL = 80


@dataclass(frozen=True)
class Column:
    name: str
    title: str
    meaning: str
    format: str | None = None  # of a number


_LOCUS = Column("LOCUS", "Locus", "Nearby discoveries share a locus; opens its close-up", "d")
_COLUMNS = (
    Column("CHROM", "Chr", "Chromosome"),
    Column("POS", "Position", "Of the lead variant", ",.0f"),
    Column("ID", "Lead variant", "The variant with the highest score in the group"),
    Column("GENE", "Gene", "The genes that contain the lead variant or, in brackets, the two on either side"),
    Column("GROUP", "Group", "What was tested and discovered"),
    Column("N_VARIANTS", "Variants", "In the group", ",.0f"),
    Column("W", "W", "The original's score less the median of its copies'", "#.3g"),
    Column("Q", "q", "The smallest target FDR that selects the group", ".2g"),
    Column("E_VALUE", "e-value", "Averaged over the draws", ",.0f"),
    Column("EFFECT_ALLELE", "Allele", "The allele that BETA counts"),
    Column("ALT_FREQ", "Freq.", "Of the ALT allele", "#.2g"),
    Column("BETA", "BETA", "The marginal effect per allele, or log odds ratio; biased upward by selection", "#.3g"),
    Column("P", "P", "Of the lead variant's marginal test", ".2g"),
    Column("KIND", "Kind", "The kind of effect that gives most of the score"),
    Column("PARTNER", "Partner", "Of an interaction"),
)


def discoveries_table(findings: Findings) -> tuple[list[Column], list[dict[str, Any]]]:
    """The columns that hold anything, and the strongest rows in genome order, each with its locus and its cells."""
    found = strongest(findings.discoveries.with_row_index("hidemk_ROW")).head(MOST_ROWS).sort("hidemk_ROW")
    if findings.genes:
        between = pl.format("({})", pl.col("GENE").str.replace_all(",", ", "))
        found = found.with_columns(GENE=pl.when(LOCATION="genic").then("GENE").otherwise(between))
    layers = [
        Column(f"GROUP_{layer.name}", f"Group ({layer.name})", "The lead variant's group in that layer")
        for layer in findings.selection.layers[1:]
    ]
    columns = [
        column
        for column in (*_COLUMNS, *layers)
        if column.name in found.columns and found.select(known(column.name).is_not_null().any()).item()
    ]
    rows = [
        {"locus": row["LOCUS"], "cells": [_cell(row[column.name], column) for column in columns]}
        for row in found.iter_rows(named=True)
    ]
    return [_LOCUS, *columns], rows


def _cell(value: Any, column: Column) -> str:
    if value is None or value in MISSING:
        return ""
    try:
        text = format(float(value), column.format).rstrip(".") if column.format else value
    except ValueError:  # another program's table may hold anything under these names
        text = value
    return label(text, LONGEST_CELL)


def counts_tables(findings: Findings) -> dict[str, dict[str, int]]:
    """By title: what was read, each reason for which some were dropped, and what was analysed."""
    samples: dict[str, int] = {}
    variants: dict[str, int] = {}
    if findings.fits:
        plan, trait = findings.fits[0].plan, findings.summary
        for name, count in plan["counts"].items():
            if count and name not in ("groups", "samples kept", "variants kept"):
                (samples if name.startswith("samples") else variants)[name] = count
        samples["samples with knockoff copies"] = plan["samples"]
        if lacking := plan["samples"] - trait["samples"]:
            samples["samples dropped for a missing trait or covariate"] = lacking
        samples["samples analysed"] = trait["samples"]
        if trait["binary"]:
            samples |= {"cases": trait["cases"], "controls": trait["samples"] - trait["cases"]}
    variants["variants kept"] = len(findings.variants)
    if findings.fits and (rare := findings.summary["variants_dropped"]):
        variants["variants too rare in this trait's samples, which score 0"] = rare
    for layer in findings.selection.layers:
        variants["groups tested" + f" in layer {layer.name}" * findings.layered] = len(layer.scores)
    return {title: rows for title, rows in (("Samples", samples), ("Variants", variants)) if rows}
