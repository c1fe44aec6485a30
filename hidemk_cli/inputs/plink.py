"""PLINK 1 and PLINK 2 file sets, decoded by pgenlib."""

import os
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.builds import stated_build
from hidemk_cli.inputs.calls import DOSAGE_SCALE, MISSING, Decoder, flagged_provisional, one_row_per_alt
from hidemk_cli.inputs.layout import BLANKS, column_key
from hidemk_cli.inputs.samples import table_ids
from hidemk_cli.inputs.tables import Table, parse_table
from hidemk_cli.inputs.text import line_blocks, read_errors, read_lines, shown

BED_SUFFIXES = (".bed", ".bim", ".fam")
PGEN_SUFFIXES = (".pgen", ".pvar", ".psam")
MAGIC = b"\x6c\x1b"
BED_MODE, HARD_CALL_MODE, VARIABLE_MODE = 0x01, 0x02, 0x10  # the third byte
MAX_ALT_COUNT = 254  # the format's
PEDIGREE_COLUMNS = ("FID", "IID", "SID", "PAT", "MAT", "SEX")
SEX_CODES = {"1": 1, "m": 1, "male": 1, "2": 2, "f": 2, "female": 2}


def _read_plink_table(path: Path, key: str, headerless: dict[int, list[str]]) -> Table:
    """`headerless` gives the columns' names for each number of columns that a file with no header may have."""
    table = parse_table(read_lines(path), str(path), keys=(key,), separator=BLANKS)
    if table.has_header:
        return table
    if table.frame.is_empty():
        raise InputError(f"{path}: is empty")
    if table.frame.width < min(headerless):
        raise table.error(0, f"expected 6 columns, found {table.frame.width}")
    return table.named(headerless[min(table.frame.width, max(headerless))])


class PlinkFiles:
    def __init__(self, prefix: Path, suffixes: tuple[str, str, str]) -> None:
        stem = str(prefix)
        if prefix.suffix in suffixes and not Path(stem + suffixes[0]).exists():
            stem = stem.removesuffix(prefix.suffix)
        self.files = [Path(stem + suffix) for suffix in suffixes]
        self._genotypes, self._variants, pedigree = self.files
        self.source, self.variant_source = str(self._genotypes), str(self._variants)
        if not self._variants.exists() and Path(f"{self._variants}.zst").exists():
            raise InputError(f"{self._variants}.zst: is compressed; unpack it with plink2 --zst-decompress")
        self._read_header(suffixes == BED_SUFFIXES)
        self._read_samples(pedigree)
        self.contigs: list[str] = []
        start = next(line_blocks(self._variants), None)
        self.build = None if start is None else stated_build(start["text"].filter(start["text"].str.starts_with("##")))

    def _read_header(self, is_bed: bool) -> None:
        with read_errors(self._genotypes), self._genotypes.open("rb") as stream:
            header = stream.read(12)
        expected = MAGIC + bytes([BED_MODE]) if is_bed else MAGIC
        if len(header) < 3 or not header.startswith(expected):
            advice = "; it is sample-major, which plink2 --make-bed converts" if header[:3] == MAGIC + b"\0" else ""
            found = header[: len(expected)].hex(" ") or "an empty file"
            raise InputError(f"{self.source}: expected the magic bytes {expected.hex(' ')}, found {found}{advice}")
        self._mode, control = header[2], header[-1]
        # Records of a variable-width file need 8-bit types, which bit 2 of the control byte announces, for dosages.
        self._may_hold_dosages = self._mode > HARD_CALL_MODE and (self._mode < VARIABLE_MODE or bool(control & 0x0C))
        # Bits 6 and 7: no REF is provisional (1), all are (2), or it varies.
        self._provisional = True if self._mode == BED_MODE else {1: False, 2: True}.get(control >> 6)

    def _read_samples(self, path: Path) -> None:
        names = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
        table = _read_plink_table(path, "IID", {5: names[:5], 6: names})
        ids, sex = table_ids(table), table.find("SEX")
        sexes = table.frame[sex].str.to_lowercase() if sex else pl.repeat("", len(ids), eager=True)
        self.samples = ids.select(
            FID="FID" if "FID" in ids.columns else pl.lit("0"),
            IID="IID",
            SEX=sexes.replace_strict(SEX_CODES, default=0, return_dtype=pl.Int8),
        )
        self.traits = pl.DataFrame([cells for cells in table.frame if column_key(cells.name) not in PEDIGREE_COLUMNS])

    @cached_property
    def _sites(self) -> pl.DataFrame:
        layouts = {5: ["CHROM", "ID", "POS", "ALT", "REF"], 6: ["CHROM", "ID", "CM", "POS", "ALT", "REF"]}
        table = _read_plink_table(self._variants, "CHROM", layouts)
        if table.frame.is_empty():
            raise InputError(f"{self._variants}: no variants")
        sites = pl.DataFrame({name: table.frame[table.require(name)] for name in ("CHROM", "ID", "REF", "ALT")})
        alt_counts = sites["ALT"].str.count_matches(",", literal=True) + 1
        most = 1 if self._mode == BED_MODE else MAX_ALT_COUNT
        table.refuse(alt_counts > most, table.require("ALT"), f"has more alleles than {self.source} can hold")
        info = table.find("INFO")
        flagged = flagged_provisional(table.frame[info]) if info else pl.lit(True)
        return sites.with_columns(
            pl.col("REF", "ALT").replace("0", "."),  # PLINK 1's unknown allele
            POS=table.integers(table.require("POS"), least=None),
            PROVISIONAL_REF=flagged if self._provisional is None else pl.lit(self._provisional),
            LINE=table.lines,
        ).with_row_index("INDEX")

    @cached_property
    def variants(self) -> pl.DataFrame:
        sites, samples = len(self._sites), len(self.samples)
        expected, found = 3 + sites * -(-samples // 4), self._genotypes.stat().st_size
        if self._mode == BED_MODE and found != expected:
            shape = f"{samples:,} samples x {sites:,} variants"
            raise InputError(f"{self.source}: expected {expected:,} bytes for {shape}, found {found:,}")
        return one_row_per_alt(self._sites)

    def batches(self, columns: np.ndarray, dosages: bool) -> Iterator[tuple[pl.DataFrame, Decoder]]:
        import pgenlib

        variants = self.variants
        subset = np.sort(columns).astype(np.uint32)  # pgenlib takes a subset in file order only
        order = None if np.array_equal(subset, columns) else np.searchsorted(subset, columns)
        offsets = None
        if len(variants) > len(self._sites):
            allele_counts = variants.filter(pl.col("ALLELE") == 1)["ALT_COUNT"].to_numpy() + 1
            offsets = np.concatenate([[0], np.cumsum(allele_counts)]).astype(np.uintp)
        try:
            reader = pgenlib.PgenReader(
                os.fsencode(self._genotypes),
                raw_sample_ct=len(self.samples),
                variant_ct=len(self._sites),
                sample_subset=subset if len(subset) < len(self.samples) else None,
                allele_idx_offsets=offsets,
            )
        except RuntimeError as error:
            raise self._unreadable(error) from error
        with reader:
            yield variants, partial(self._decode, reader, len(subset), order, dosages)

    def _unreadable(self, error: RuntimeError) -> InputError:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        shape = f"{len(self.samples):,} samples x {len(self._sites):,} variants"
        return InputError(f"{self.source}: damaged, or not the expected {shape}: {' '.join(detail.split())}")

    def _decode(
        self, reader: Any, samples: int, order: np.ndarray | None, dosages: bool, rows: pl.DataFrame
    ) -> np.ndarray:
        indices, alleles = rows["INDEX"].to_numpy(writable=True), rows["ALLELE"].to_numpy()
        values = np.empty((len(rows), samples), np.int8)
        try:
            reader.read_list(indices, values)
            for row in np.flatnonzero(alleles > 1).tolist():
                reader.read(indices[row], values[row], alleles[row])
            if dosages:
                values = np.maximum(np.maximum(values, -1) * np.int8(DOSAGE_SCALE), np.int8(MISSING))
            if self._may_hold_dosages:
                # pgenlib trusts the unused bits of a record's last word, and writes a dosage for each that is set.
                padded = np.zeros(samples + 64, np.float32)
                stored = padded[:samples]
                # A call is missing where its dosage is far from a whole number.
                for row in np.flatnonzero(dosages | (values.min(axis=1) == MISSING)).tolist():
                    reader.read_dosages(indices[row], padded, alleles[row])
                    if padded[samples:].any():
                        raise InputError(f"{self.source}: damaged dosages for variant {shown(rows['ID'][row])}")
                    values[row] = np.maximum(np.floor(stored * (DOSAGE_SCALE if dosages else 1) + 0.5), MISSING)
        except RuntimeError as error:
            raise self._unreadable(error) from error
        return values if order is None else values.take(order, axis=1)
