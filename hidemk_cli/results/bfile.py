"""Writes PLINK 1 files."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.inputs.calls import MISSING
from hidemk_cli.limits import require_disk
from hidemk_cli.results.cells import word
from hidemk_cli.writing import atomic_path

BED_MAGIC = b"\x6c\x1b\x01"


def bed_bytes(calls: np.ndarray) -> bytes:
    """The rows of a .bed, after its magic number, for int8 counts (variants, samples) of the .bim's column 5."""
    codes = np.zeros(256, np.uint8)
    codes[[0, 1, 2, MISSING]] = 0b11, 0b10, 0b00, 0b01
    padded = np.pad(codes[calls.view(np.uint8)], ((0, 0), (0, -calls.shape[1] % 4)))
    quads = np.ascontiguousarray(padded).view("<u4")
    return (quads | quads >> 6 | quads >> 12 | quads >> 18).astype(np.uint8).tobytes()


def write_bfile(
    prefix: Path,
    samples: pl.DataFrame,
    variants: pl.DataFrame,
    chunks: Iterable[np.ndarray],
    *,
    force: bool,
    private: bool = False,
) -> None:
    """`chunks` gives ALT counts (variants, samples) in the order of `variants`."""
    require_disk(len(variants) * (len(samples) + 3) // 4, prefix.parent)
    with ExitStack() as stack:
        # The last file to open is the first to land. The .bed is the likeliest to be refused, and then none lands.
        fam, bim, bed = (
            stack.enter_context(atomic_path(Path(f"{prefix}.{suffix}"), replace=force, private=private))
            for suffix in ("fam", "bim", "bed")
        )
        people = samples.select(word(pl.col("FID", "IID")), PAT=0, MAT=0, SEX="SEX", PHENO=MISSING)
        sites = variants.select(
            word(pl.col("CHROM", "ID").cast(pl.String)), pl.lit(0).alias("CM"), "POS", word(pl.col("ALT", "REF"))
        )
        for table, path in ((people, fam), (sites, bim)):
            table.write_csv(path, separator="\t", include_header=False, quote_style="never")
        with bed.open("wb") as stream:
            stream.write(BED_MAGIC)
            for calls in chunks:
                stream.write(bed_bytes(calls))
