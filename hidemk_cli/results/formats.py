"""Writing a table of variants in the forms that other tools read."""

import io
import math
from pathlib import Path
from typing import BinaryIO

import polars as pl

from hidemk_cli.errors import InputError, UsageError, nearest
from hidemk_cli.inputs.calls import VARIANT_COLUMNS, variant_id
from hidemk_cli.inputs.chromosomes import beyond_chr_set, canonical
from hidemk_cli.inputs.scores import is_score
from hidemk_cli.results.cells import MISSING_ALLELES, known, provisional, tidy, word
from hidemk_cli.results.reference import contig_names, settle_reference
from hidemk_cli.results.vcf import vcf_parts
from hidemk_cli.runtime import log
from hidemk_cli.selection.columns import first_rows

FORMATS = ("tsv", "vcf", "bed", "avinput", "ids", "ranges")
MAX_POSITION = 2**31 - 2  # the highest that PLINK 2 reads
ROWS_PER_WRITE = 100_000


def write_table(
    table: pl.DataFrame,
    stream: BinaryIO,
    *,
    format: str = "tsv",
    flank: float = 0,
    fasta: Path | None = None,
    chr_set: int | None = None,
) -> None:
    """Write a table that has CHROM and POS. `flank` widens `bed` and `ranges`, in kb; `fasta` settles REF."""
    if format not in FORMATS:
        raise UsageError(f"--format: unknown format {format}; {nearest(format, FORMATS)}")
    if not 0 <= flank < math.inf:
        raise UsageError(f"--flank: {flank} is not a number of kb, 0 or more")
    if flank and format not in ("bed", "ranges"):
        log.warning("--flank changes only the formats bed and ranges")
    if format != "tsv" or fasta:
        table = table.with_columns(pl.lit(".").alias(name) for name in VARIANT_COLUMNS if name not in table.columns)
    if fasta:
        table = settle_reference(table, fasta)
    if format in ("vcf", "bed", "avinput"):
        table = table.with_columns("ID" if format == "vcf" else variant_id(), _known_names(table, fasta, chr_set))
    if format in ("vcf", "avinput") and (unsettled := provisional(table).sum()):
        advice = "the FASTA does not settle them" if fasta else "--fasta settles them"
        log.warning("%s variants have a provisional REF and are marked PR; %s", f"{unsettled:,}", advice)
    header, rows = _lay_out(pl.DataFrame([_printable(column) for column in table]), format, flank)
    _write_all(stream, "".join(f"{line}\n" for line in header).encode())
    # Polars would wrap the stream's errors in its own, which hides a closed pipe or a full disk.
    for part in rows.iter_slices(ROWS_PER_WRITE):
        text = io.BytesIO()
        part.write_csv(text, include_header=False, separator="\t", quote_style="never", null_value="NA")
        _write_all(stream, text.getvalue())


def _known_names(table: pl.DataFrame, fasta: Path | None, chr_set: int | None) -> pl.Series:
    """The FASTA's names for the chromosomes, or else X, Y and MT for the codes that only PLINK knows."""
    names = table["CHROM"].cast(pl.String)
    if fasta:
        return names.replace(contig_names(names.unique(maintain_order=True), fasta))
    if "CHR_SET" in table.columns:
        chr_set = chr_set or table["CHR_SET"].cast(pl.Int64, strict=False).max()  # type: ignore[assignment]
    codes = [name for name in names.unique().sort() if name.isdecimal() or name in ("XY", "PAR1", "PAR2")]
    renamed = {name: form for name in codes if not (form := canonical(name, chr_set)).isdecimal() and form != name}
    if any(beyond_chr_set(name, chr_set) for name in codes):
        return names
    if renamed:
        changes = ", ".join(f"{name} as {form}" for name, form in renamed.items())
        log.info("writing chromosome %s; for a species with more autosomes, give --chr-set", changes)
    return names.replace(renamed)


def _write_all(stream: BinaryIO, data: bytes) -> None:
    """An unbuffered stream may take a part only, and raises on the next try."""
    rest = memoryview(data)
    while rest:
        rest = rest[stream.write(rest) :]


def _printable(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.cast(pl.Float64) if is_score(column.name) else tidy(column)
    if column.dtype == pl.Boolean:
        return column.replace_strict({True: "Y", False: "N"}, return_dtype=pl.String)
    if column.dtype.is_numeric():
        return column
    text = column.cast(pl.String).fill_null(".")
    return text.str.replace_all("[\t\r\n]", " ") if text.str.contains("[\t\r\n]").any() else text


def _lay_out(table: pl.DataFrame, format: str, flank: float) -> tuple[list[str], pl.DataFrame]:
    """The header's lines and the rows."""
    if format == "tsv":
        names = ["#CHROM" if name == table.columns[0] == "CHROM" else name for name in table.columns]
        return ["\t".join(_printable(pl.Series(names)))], table
    if format == "vcf":
        return vcf_parts(_sorted(table, "POS"))
    table = table.with_columns(word(pl.col("CHROM")), word(variant_id()))
    if format == "ids":
        return [], table.select("ID")
    if format == "avinput":
        return [], _avinput(table)
    return [], _bed(table, flank) if format == "bed" else _ranges(table, flank)


def _sorted(table: pl.DataFrame, position: str) -> pl.DataFrame:
    """By position, with the chromosomes in the order of their first rows."""
    return table.sort(pl.lit(first_rows(table, "CHROM")), position, maintain_order=True)


def _spans(table: pl.DataFrame, flank: float) -> pl.DataFrame:
    """The table, sorted by START, with START and END widened. Where they are absent, POS stands for both."""
    bases = min(round(flank * 1000), MAX_POSITION)
    for name, shift in (("START", -bases), ("END", bases)):
        text = table.select(known(name if name in table.columns else "POS")).to_series()
        edge = text.cast(pl.Int64, strict=False)
        if len(bad := text.filter(edge.is_null()).drop_nulls()):
            raise InputError(f"the table's column {name} holds '{bad[0]}', which is not a position")
        edge = edge.fill_null(table["POS"])
        widened = (edge + shift).clip(1)  # a flank alone does not take it past what PLINK reads
        table = table.with_columns(widened.zip_with(edge > MAX_POSITION, widened.clip(1, MAX_POSITION)).alias(name))
    return _sorted(table, "START")


def _bed(table: pl.DataFrame, flank: float) -> pl.DataFrame:
    # Rows that share a group and a span stand for its variants. A group's credible sets each have their own span.
    if "GROUP" in table.columns and table.select(pl.col("^(GROUP|START|END)$")).is_duplicated().any():
        table = table.drop("START", "END", strict=False)
    return _spans(table, flank).select("CHROM", pl.col("START") - 1, "END", "ID")


def _ranges(table: pl.DataFrame, flank: float) -> pl.DataFrame:
    label = word(pl.col("GROUP" if "GROUP" in table.columns else "ID").cast(pl.String))
    spans = _spans(table, flank).with_columns(LABEL=label)
    spans = spans.unique(["CHROM", "START", "END", "LABEL"], keep="first", maintain_order=True)
    if "ORIGIN" in table.columns:
        fingerprint = pl.format("hidemk:{}:{}", word(known("ORIGIN")), pl.int_range(1, pl.len() + 1))
        spans = spans.with_columns(LABEL=fingerprint.fill_null(pl.col("LABEL")))
    return spans.select("CHROM", "START", "END", "LABEL")


def _avinput(table: pl.DataFrame) -> pl.DataFrame:
    alleles = [known(name, MISSING_ALLELES).str.to_uppercase().fill_null("0") for name in ("REF", "ALT")]
    mark = pl.when(provisional(table)).then(pl.lit("PR")).otherwise(pl.lit("."))
    table = table.select("CHROM", "POS", "ID", *alleles, MARK=mark)
    trimmed = pl.DataFrame(
        [(ref, alt, *_annovar_alleles(ref, alt)) for ref, alt in table.select("REF", "ALT").unique().iter_rows()],
        schema={"REF": pl.String, "ALT": pl.String, "SHIFT": pl.Int64, "OLD": pl.String, "NEW": pl.String},
        orient="row",
    )
    start = pl.col("POS") + pl.col("SHIFT")
    end = (start + pl.col("OLD").str.len_bytes() - 1).alias("END")
    return table.join(trimmed, on=["REF", "ALT"], maintain_order="left").select(
        "CHROM", start, end, "OLD", "NEW", "ID", "MARK"
    )


def _annovar_alleles(ref: str, alt: str) -> tuple[int, str, str]:
    """The start's offset from POS and the alleles without their shared bases; `-` is no base and `0` is unknown."""
    ref, alt = (allele if set(allele) <= set("ACGTN") else "0" for allele in (ref, alt))
    if "0" in (ref, alt) or ref == alt:
        return 0, ref, alt
    # The first shared base is VCF's anchor, so the shared ends go only as far as they leave it.
    tail = min(_shared_start(ref[::-1], alt[::-1]), min(len(ref), len(alt)) - (ref[0] == alt[0]))
    ref, alt = ref[: len(ref) - tail], alt[: len(alt) - tail]
    head = _shared_start(ref, alt)
    # An insertion is placed on the base before it.
    return head - (head == len(ref)), ref[head:] or "-", alt[head:] or "-"


def _shared_start(one: str, other: str) -> int:
    return next((index for index, pair in enumerate(zip(one, other)) if pair[0] != pair[1]), min(len(one), len(other)))
