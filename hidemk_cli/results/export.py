"""Originals and copies as files for other tools. Copy k of a variant is named ID_k<k> and follows its original."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import UsageError
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.limits import require_disk
from hidemk_cli.results.bfile import write_bfile
from hidemk_cli.runtime import progress
from hidemk_cli.writing import atomic_path, result_stream

_CHUNK_VALUES = 1 << 23


def export_knockoffs(knockoffs: Knockoffs, format: str, out: Path | None, draw: int, force: bool) -> None:
    """`out` is a prefix, to which the format's suffixes are added. A VCF can go to stdout."""
    if format not in ("bed", "vcf", "npy"):
        raise UsageError(f"--format {format}: expected bed, vcf or npy")
    if out is None or str(out) == "-":
        if format != "vcf":
            raise UsageError(f"--format {format} needs --out PREFIX")
        return _write_vcf(knockoffs, draw, None, force)
    prefix = Path(str(out).removesuffix(f".{format}"))
    if format == "vcf":
        _write_vcf(knockoffs, draw, Path(f"{prefix}.vcf"), force)
    elif format == "npy":
        _write_npy(knockoffs, draw, prefix, force)
    elif knockoffs.scale != 1:
        raise UsageError(
            f"{knockoffs.folder.path}: residual copies are not calls, so a .bed cannot hold them; use vcf or npy"
        )
    else:
        write_bfile(prefix, knockoffs.samples, _sites(knockoffs), _chunks(knockoffs, draw), force=force, private=True)


def _sites(knockoffs: Knockoffs) -> pl.DataFrame:
    width = knockoffs.copies + 1
    sites = knockoffs.variants[np.repeat(np.arange(len(knockoffs.variants)), width)].with_columns(
        COPY=pl.int_range(pl.len()) % width
    )
    return sites.with_columns(ID=pl.when(pl.col("COPY") > 0).then(pl.format("{}_k{}", "ID", "COPY")).otherwise("ID"))


def _chunks(knockoffs: Knockoffs, draw: int) -> Iterator[np.ndarray]:
    """Stored values (sites, samples)."""
    samples, variants = knockoffs.sample_count, len(knockoffs.variants)
    step = max(1, _CHUNK_VALUES // (samples * (knockoffs.copies + 1)))
    for start in progress(range(0, variants, step), "exporting"):
        values = knockoffs.read(np.arange(start, min(start + step, variants)), draw)
        yield values.reshape(-1, values.shape[2])[:, :samples]


def _write_npy(knockoffs: Knockoffs, draw: int, prefix: Path, force: bool) -> None:
    shape = (len(knockoffs.variants), knockoffs.copies + 1, knockoffs.sample_count)
    kind = np.dtype(np.int8 if knockoffs.scale == 1 else np.float32)
    require_disk(np.prod(shape, dtype=float) * kind.itemsize, prefix.parent)
    with ExitStack() as stack:
        samples, variants, array = (
            stack.enter_context(atomic_path(Path(f"{prefix}.{suffix}"), replace=force, private=True))
            for suffix in ("samples.tsv", "variants.tsv", "npy")
        )
        knockoffs.samples.select(pl.col("FID").alias("#FID"), "IID").write_csv(samples, separator="\t")
        knockoffs.variants.select(pl.col("CHROM").alias("#CHROM"), "POS", "ID", "REF", "ALT", "GROUP").write_csv(
            variants, separator="\t"
        )
        with array.open("wb") as stream:
            np.lib.format.write_array_header_1_0(stream, {"descr": kind.str, "fortran_order": False, "shape": shape})
            for values in _chunks(knockoffs, draw):
                stream.write((values if knockoffs.scale == 1 else values / np.float32(knockoffs.scale)).tobytes())


def _write_vcf(knockoffs: Knockoffs, draw: int, out: Path | None, force: bool) -> None:
    calls, samples = knockoffs.scale == 1, knockoffs.samples
    values = np.arange(256, dtype=np.uint8).view(np.int8).tolist()
    cells = np.array(
        ["\t0/0", "\t0/1", "\t1/1"] if calls else [f"\t{value / knockoffs.scale:+.5f}" for value in values], "S"
    )
    names = samples["IID"] if samples["IID"].is_unique().all() else samples["FID"] + "_" + samples["IID"]
    header = [
        "##fileformat=VCFv4.3",
        *(f"##contig=<ID={name}>" for name in knockoffs.variants["CHROM"].unique(maintain_order=True)),
        '##INFO=<ID=COPY,Number=1,Type=Integer,Description="0 for the original, and otherwise the knockoff copy">',
        '##INFO=<ID=PR,Number=0,Type=Flag,Description="Provisional reference allele">',
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">'
        if calls
        else '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">',
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]),
    ]
    flag = pl.when("PROVISIONAL_REF").then(pl.lit(";PR")).otherwise(pl.lit(""))
    start = pl.format(
        "{}\t{}\t{}\t{}\t{}\t.\t.\tCOPY={}{}\t" + ("GT" if calls else "DS"),
        "CHROM",
        "POS",
        "ID",
        "REF",
        "ALT",
        "COPY",
        flag,
    )
    starts = iter(_sites(knockoffs).select(start).to_series())
    with result_stream(out, force=force, private=True) as stream:
        stream.write("\n".join([*header, ""]).encode())
        for chunk in _chunks(knockoffs, draw):
            for row in chunk:
                stream.write(b"".join([next(starts).encode(), cells.take(row.view(np.uint8)).tobytes(), b"\n"]))
