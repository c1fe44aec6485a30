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
from hidemk_cli.inputs.calls import DOSAGE_SCALE, MISSING, Decoder, flagged_provisional, one_row_per_alt, sex_codes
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


def _plink_table(
    lines: pl.DataFrame, path: Path, key: str, headerless: dict[int, list[str]], data: pl.Expr | None = None
) -> Table:
    """`headerless` gives the columns' names for each number of columns that a file with no header may have."""
    table = parse_table(lines, str(path), keys=(key,), separator=BLANKS, data=data)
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
        if not self.files[1].exists() and Path(f"{self.files[1]}.zst").exists():
            self.files[1] = Path(f"{self.files[1]}.zst")
        self._genotypes, self._variants, pedigree = self.files
        self.source, self.variant_source = str(self._genotypes), str(self._variants)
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
        lines = read_lines(path)
        width = lines["text"].head(1).str.count_matches(r"\S+").sum()
        names = ["FID", "IID", "PAT", "MAT", "SEX", *(f"PHENO{number}" for number in range(1, max(int(width) - 4, 2)))]
        layouts = {count: names[:count] for count in range(5, len(names) + 1)}
        # A row that were dropped for its `#` would give every later sample the calls of another.
        table = _plink_table(
            lines, path, "IID", layouts, data=pl.col("text").str.contains(r"^#\S*(\s+\S+){3}\s+([012]|-9|NA)(\s|$)")
        )
        ids, sex = table_ids(table), table.find("SEX")
        self.samples = ids.select(
            FID="FID" if "FID" in ids.columns else pl.lit("0"),
            IID="IID",
            SEX=sex_codes(table.frame[sex]) if sex else pl.lit(0, pl.Int8),
        )
        self.traits = pl.DataFrame([cells for cells in table.frame if column_key(cells.name) not in PEDIGREE_COLUMNS])

    @cached_property
    def _sites(self) -> pl.DataFrame:
        layouts = {5: ["CHROM", "ID", "POS", "ALT", "REF"], 6: ["CHROM", "ID", "CM", "POS", "ALT", "REF"]}
        table = _plink_table(read_lines(self._variants), self._variants, "CHROM", layouts)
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
            yield variants, partial(self._decode, reader, self.samples["SEX"].to_numpy()[subset] == 1, order, dosages)

    def _unreadable(self, error: RuntimeError) -> InputError:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        shape = f"{len(self.samples):,} samples x {len(self._sites):,} variants"
        return InputError(f"{self.source}: damaged, or not the expected {shape}: {' '.join(detail.split())}")

    def _decode(
        self, reader: Any, males: np.ndarray, order: np.ndarray | None, dosages: bool, rows: pl.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        indices, alleles = rows["INDEX"].to_numpy(writable=True), rows["ALLELE"].to_numpy()
        values, quality = np.empty((len(rows), len(males)), np.int8), np.ones((len(rows), 2))
        try:
            reader.read_list(indices, values)
            for row in np.flatnonzero(alleles > 1).tolist():
                reader.read(indices[row], values[row], alleles[row])
            if dosages:
                values = np.maximum(np.maximum(values, -1) * np.int8(DOSAGE_SCALE), np.int8(MISSING))
            if self._may_hold_dosages:
                from hidemk_cli.inputs.dosages import settle

                # pgenlib trusts the unused bits of a record's last word, and writes a dosage for each that is set.
                padded, nobody = np.zeros(len(males) + 64, np.float32), np.zeros(len(males), bool)
                stored, on_x = padded[: len(males)], (rows["CHROMOSOME"] == "X").to_numpy()
                for row in np.flatnonzero(rows["ALT_COUNT"] == 1).tolist():  # the format has no other dosages
                    reader.read_dosages(indices[row], padded, 1)
                    if padded[len(males) :].any():
                        raise InputError(f"{self.source}: damaged dosages for variant {shown(rows['ID'][row])}")
                    stored[stored < 0] = np.nan
                    haploid = males & (stored != 1) if on_x[row] and _haploid(stored[males]) else nobody
                    quality[row] = settle(stored, haploid, DOSAGE_SCALE if dosages else 1, values[row])
        except RuntimeError as error:
            raise self._unreadable(error) from error
        return values if order is None else values.take(order, axis=1), quality


def _haploid(dosages: np.ndarray) -> bool:
    """A pgen has no ploidy. Males' doubled dosages have no peak at 1, as they do in a pseudo-autosomal region."""
    distances = np.abs(dosages - 1)
    middle, peak = (distances < 0.5).sum(), (distances < 0.1).sum()
    return bool(peak <= 0.2 * middle + 3 * np.sqrt(0.2 * 0.8 * middle))
