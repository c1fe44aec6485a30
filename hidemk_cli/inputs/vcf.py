"""VCF, plain or gzipped, and BCF, which pysam turns into the same lines."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hidemk_cli import limits
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.builds import stated_build
from hidemk_cli.inputs.calls import Decoder, flagged_provisional, one_row_per_alt
from hidemk_cli.inputs.samples import check_sample_count
from hidemk_cli.inputs.tables import Table
from hidemk_cli.inputs.text import BLOCK_BYTES, byte_blocks, decode, open_bytes, read_errors, shown

if TYPE_CHECKING:
    import pysam

FIXED_COLUMNS = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")
HEADER_BLOCK_BYTES = 1 << 16
BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_FIXED = re.compile(rb"([^\t]+)\t([^\t]+)\t([^\t]*)\t([^\t]+)\t([^\t]+)\t[^\t]*\t[^\t]*\t([^\t]*)\t([^\t]*)\t")
_WHOLE_LAST_CELL = re.compile(rb"[0-9.]+[/|][0-9.]+|.*:.+")


class VcfFile:
    variants = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self.source = self.variant_source = str(path)
        self.files = [path]
        self.traits = pl.DataFrame()
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise InputError(f"{path}: genotypes are read more than once, so they must be in a regular file")
        self._check_bgzf_end()
        with open_bytes(path) as stream:
            self._is_bcf = stream.read(3) == b"BCF"
        if self._is_bcf:
            with self._open_bcf() as bcf:
                self._read_header(iter([(1, str(bcf.header).encode())]))
        else:
            self._read_header(byte_blocks(path, limits.MAX_LINE_BYTES, HEADER_BLOCK_BYTES))

    def _check_bgzf_end(self) -> None:
        """A bgzipped file that is cut between two blocks is still valid gzip."""
        with read_errors(self._path), self._path.open("rb") as stream:
            start = stream.read(14)
            stream.seek(max(0, self._path.stat().st_size - len(BGZF_END)))
            if start[:4] == BGZF_END[:4] and start[12:] == b"BC" and stream.read() != BGZF_END:
                raise InputError(f"{self.source}: truncated: expected bgzip's end-of-file block, found none")

    @contextmanager
    def _open_bcf(self) -> Iterator[pysam.VariantFile]:
        import pysam

        verbosity = pysam.set_verbosity(0)
        try:
            # An absolute path keeps htslib from taking the name for a URL.
            bcf = pysam.VariantFile(str(self._path.absolute()))
            try:
                yield bcf
            finally:
                with suppress(OSError):  # closing repeats a read error
                    bcf.close()
        except (OSError, ValueError, NotImplementedError) as error:
            raise InputError(f"{self.source}: damaged or truncated BCF ({error})") from error
        finally:
            pysam.set_verbosity(verbosity)

    def _read_header(self, blocks: Iterator[tuple[int, bytes]]) -> None:
        statements: set[str] = set()
        for first, block in blocks:
            for number, raw in enumerate(io.BytesIO(block), start=first):
                line = decode(raw, self.source, number).rstrip()
                if line.startswith("##"):
                    statements.add(line[:1000])
                elif line:
                    self.build = stated_build(statements)
                    self.contigs = re.findall(r"^##contig=<(?:.*,)?ID=([^,>]+)", "\n".join(statements), re.MULTILINE)
                    self._header_line = number
                    self._read_samples(line, f"{self.source}, line {number}")
                    return
        raise InputError(f"{self.source}: expected a #CHROM line, found the file's end")

    def _read_samples(self, line: str, where: str) -> None:
        if not line.startswith("\t".join(FIXED_COLUMNS[:8])):
            raise InputError(f"{where}: expected a VCF's tab-separated #CHROM line, found {shown(line)}")
        check_sample_count(max(0, line.count("\t") + 1 - len(FIXED_COLUMNS)), where)
        names = pl.Series("IID", line.split("\t")[len(FIXED_COLUMNS) :])
        if names.n_unique() < len(names):
            raise InputError(f"{where}: {shown(names.filter(names.is_duplicated())[0])} is a duplicate sample")
        self.samples = names.to_frame().select(FID=pl.lit("0"), IID="IID", SEX=pl.lit(0, pl.Int8))

    def _bcf_blocks(self) -> Iterator[tuple[int, bytes]]:
        """Numbered as the lines that `bcftools view --no-version` prints."""
        first, size, lines = self._header_line + 1, 0, []
        with self._open_bcf() as bcf:
            for record in bcf:
                lines.append(str(record).encode())
                size += len(lines[-1])
                if size >= BLOCK_BYTES:
                    yield first, b"".join(lines)
                    first, size, lines = first + len(lines), 0, []
        yield first, b"".join(lines)

    def batches(self, columns: np.ndarray, dosages: bool) -> Iterator[tuple[pl.DataFrame, Decoder]]:
        if np.array_equal(columns, np.arange(len(self.samples))):
            columns = columns[:0]
        for first, block in self._bcf_blocks() if self._is_bcf else byte_blocks(self._path, limits.MAX_LINE_BYTES):
            if (sites := self._sites(block, first)) is not None:
                yield one_row_per_alt(sites), partial(self._decode, block, columns, dosages)

    def _wrong_width(self, number: int, found: int) -> InputError:
        expected = len(FIXED_COLUMNS) + len(self.samples)
        cause = f"expected {expected:,} tab-separated columns, found {found:,}"
        if found == expected:
            cause = "CHROM, POS, REF or ALT is empty"
        return InputError(f"{self.source}, line {number}: {cause}{'; truncated?' if found < expected else ''}")

    def _sites(self, block: bytes, first: int) -> pl.DataFrame | None:
        """The fixed columns of a block's records, and where their sample columns START and END."""
        fields, places = [], []
        start, number = 0, first
        while start < len(block):
            stop = block.find(b"\n", start)
            end = stop = len(block) if stop < 0 else stop
            while end > start and block[end - 1] in b"\r\t ":
                end -= 1
            if number > self._header_line and end > start:
                if not (fixed := _FIXED.match(block, start, end)):
                    raise self._wrong_width(number, block.count(b"\t", start, end) + 1)
                if stop == len(block):
                    self._check_last_line(block[start:end], number)
                fields.append(decode(b"\t".join(fixed.groups()), self.source, number))
                places.append((number, fixed.end(), end))
            start, number = stop + 1, number + 1
        if not fields:
            return None
        names = ["CHROM", "POS", "ID", "REF", "ALT", "INFO", "FORMAT"]
        frame = pl.Series(fields).str.split_exact("\t", len(names) - 1).struct.rename_fields(names).struct.unnest()
        lines, starts, ends = np.array(places).T
        table = Table(self.source, frame, lines)
        formats = {text: text.split(":") for text in frame["FORMAT"].unique()}
        calls, dosages, chances, depths, allele_depths = (
            frame["FORMAT"].replace_strict(
                {text: keys.index(key) if key in keys else -1 for text, keys in formats.items()}
            )
            for key in ("GT", "DS", "GP", "DP", "AD")
        )
        return frame.drop("INFO").with_columns(
            POS=table.integers("POS"),
            PROVISIONAL_REF=flagged_provisional(frame["INFO"]),
            LINE=lines,
            START=starts,
            END=ends,
            GT=calls,
            DS=dosages,
            GP=chances,
            DEPTH=depths.zip_with(depths >= 0, allele_depths),
        )

    def _check_last_line(self, line: bytes, number: int) -> None:
        """With no line end, `0/1` that was cut to `0` would pass for a haploid call."""
        if (found := line.count(b"\t") + 1) != len(FIXED_COLUMNS) + len(self.samples):
            raise self._wrong_width(number, found)
        if not _WHOLE_LAST_CELL.fullmatch(line, line.rfind(b"\t") + 1):
            cause = "truncated? Expected a line end, found the file's end; add one if the file is whole"
            raise InputError(f"{self.source}, line {number}: {cause}")

    def _decode(
        self, block: bytes, columns: np.ndarray, dosages: bool, rows: pl.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        from hidemk_cli.inputs import vcf_kernel as kernel

        table = Table(self.source, rows, rows["LINE"].to_numpy())
        table.refuse((rows["GT"] < 0) & (rows["DS"] < 0) & (rows["GP"] < 0), "FORMAT", "has neither GT nor DS nor GP")
        spans = rows.select(
            "START", "END", "ALLELE", "ALT_COUNT", "GT", "DS", "GP", "DEPTH", pl.col("CHROMOSOME").is_in(["X", "Z"])
        )
        samples = len(self.samples)
        values, quality = np.empty((len(rows), len(columns) or samples), np.int8), np.ones((len(rows), 2))
        text = np.frombuffer(block, np.uint8)
        packed = np.array(spans.cast(pl.Int64).to_numpy(), order="C")
        status, row, sample = kernel.parse_rows(
            text, packed, samples, np.array(columns, np.int64), dosages, values, quality
        )
        if status == kernel.OK:
            return values, quality
        cells = block[rows["START"][row] : rows["END"][row]].split(b"\t")
        if len(cells) != samples:
            raise self._wrong_width(rows["LINE"][row], len(FIXED_COLUMNS) + len(cells))
        cause = {
            kernel.BAD_CALL: "is not a genotype",
            kernel.UNKNOWN_ALLELE: f"names an allele past the {rows['ALT_COUNT'][row]} in ALT",
            kernel.POLYPLOID: "has more than two alleles; only haploid and diploid calls are read",
            kernel.BAD_DOSAGE: "needs one DS per ALT, from 0 to 2, or a GP of probabilities that sum to 1",
        }[status]
        cell = shown(cells[sample].decode(errors="replace"))
        raise table.error(row, f"{cell} for sample {shown(self.samples['IID'][sample])} {cause}")
