"""The report's tables, as text ready for its template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    rows: list[list[str]]
    title: str = ""
    note: str = ""


_COLUMNS = (
    Column("LOCUS", "Locus", "Nearby discoveries share a locus; opens its close-up", ".0f"),
    Column("CHROM", "Chr", "Chromosome"),
    Column("POS", "Position", "Of the lead variant", ",.0f"),
    Column("ID", "Lead variant", "The likeliest variant"),
    Column("CHROM_2", "Chr", "Of the other variant"),
    Column("POS_2", "Position", "Of the other variant", ",.0f"),
    Column("ID_2", "Other variant", "With which it interacts"),
    Column("GENE", "Gene", "The genes that contain the lead variant or, in brackets, the two on either side"),
    Column("W", "W", "The original's score less the median of its copies'", "#.3g"),
    Column("Q", "q", "The smallest target FDR that selects the group", ".2g"),
    Column("E_VALUE", "e-value", "Averaged over the draws", ",.0f"),
    Column("SPAN", "Span (kb)", "From the first variant to the last", ",.1f"),
    Column("N_VARIANTS", "Variants", "In the group", ",.0f"),
    Column("CS_SIZE", "In set", "Variants in the 95% credible set", ",.0f"),
    Column("PIP", "PIP", "The chance that the lead variant is causal", ".2f"),
    Column("EFFECT_ALLELE", "Allele", "The allele that BETA counts"),
    Column("ALT_FREQ", "Freq.", "Of the ALT allele", "#.2g"),
    Column("INFO", "Info", "Imputation quality: the R2 of the lead variant's dosages", ".2f"),
    Column("BETA", "BETA", "The effect per allele, or log odds or hazard ratio; biased upward by selection", "#.3g"),
    Column("SE", "SE", "The standard error of BETA", "#.2g"),
    Column("P", "P", "Of BETA", ".2g"),
    Column("JOINT_BETA", "Joint BETA", "The effect given the other discoveries", "#.3g"),
    Column("JOINT_P", "Joint P", "Given the other discoveries", ".2g"),
    Column("VARIANCE", "Variance", "The share of the trait that the joint effect explains", ".2g"),
    Column("KIND", "Kind", "The kind of effect; recessive and dominant describe the minor allele"),
    Column("LEVEL_1", "Level", "Of the environment"),
    Column("BETA_1", "BETA there", "The effect at that level", "#.3g"),
    Column("LEVEL_2", "Level", "Of the environment"),
    Column("BETA_2", "BETA there", "The effect at that level", "#.3g"),
    Column("GXE_P", "GxE P", "Of the difference between the two", ".2g"),
    Column("PARTNER", "Partner", "Of an interaction"),
    Column("WINS", "Wins", "The share of draws in which the original beat its copies", ".2f"),
    Column("GROUP", "Group", "What was tested"),
    Column("CS", "Credible set", "Holds the causal variant with a chance of 95%; the likeliest comes first"),
)


def discoveries_table(findings: Findings) -> Table:
    layers = [
        Column(f"GROUP_{layer.name}", f"Group ({layer.name})", "The lead variant's group in that layer")
        for layer in findings.selection.layers[1:]
    ]
    return _table(findings, strongest(findings.discoveries), layers)


def further_tables(findings: Findings) -> dict[str, Table]:
    """Those that have rows."""
    unresolved = (
        "These are significant genome-wide, and the discoveries do not account for them, but no group here beat its "
        "copies clearly enough: LD may spread the effect over several. The FDR does not cover them."
    )
    pairs = "BETA is the effect of the product of the two allele counts. The FDR does not cover the pairing."
    parts = {
        "unresolved": (findings.unresolved, "Unresolved loci", unresolved),
        "pairs": (findings.pairs, "Interacting pairs", pairs),
    }
    return {
        name: replace(_table(findings, rows), title=title, note=note)
        for name, (rows, title, note) in parts.items()
        if len(rows)
    }


def _table(findings: Findings, found: pl.DataFrame, extra: Sequence[Column] = ()) -> Table:
    """The first rows, in the columns that hold anything."""
    found = found.head(MOST_ROWS)
    if "START" in found.columns:
        found = found.with_columns(SPAN=(pl.col("END") - pl.col("START")) / 1000)
        if findings.genes:
            between = pl.format("({})", pl.col("GENE").str.replace_all(",", ", "))
            found = found.with_columns(GENE=pl.when(LOCATION="genic").then("GENE").otherwise(between))
    columns = [
        column
        for column in (*_COLUMNS, *extra)
        if column.name in found.columns and found.select(known(column.name).is_not_null().any()).item()
    ]
    return Table(columns, [[_cell(row[each.name], each) for each in columns] for row in found.iter_rows(named=True)])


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
        if events := trait.get("events"):
            samples |= {"events": events, "censored": trait["samples"] - events}
    variants["variants kept"] = len(findings.variants)
    if findings.fits and (rare := findings.summary["variants_dropped"]):
        variants["variants too rare in this trait's samples, which score 0"] = rare
    for layer in findings.selection.layers:
        variants["groups tested" + f" in layer {layer.name}" * findings.layered] = len(layer.scores)
    return {title: rows for title, rows in (("Samples", samples), ("Variants", variants)) if rows}
