"""BGEN 1.1 to 1.3, decoded by the bgen package, with its .sample file and its .bgi index."""

import copy
import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.calls import DOSAGE_SCALE, Decoder, one_row_per_alt, sex_codes
from hidemk_cli.inputs.layout import BLANKS
from hidemk_cli.inputs.samples import check_sample_count, table_ids
from hidemk_cli.inputs.tables import Table, parse_table
from hidemk_cli.inputs.text import read_errors, read_lines, shown

BATCH_SITES = 4096
MAGICS = (b"bgen", bytes(4))  # at byte 16
_SITE = {"CHROM": pl.String, "POS": pl.Int64, "ID": pl.String, "ALLELES": pl.String, "OFFSET": pl.Int64}
_INDEXED = """SELECT chromosome, position, rsid, allele1 || ',' || allele2, file_start_position, number_of_alleles
FROM Variant ORDER BY file_start_position"""


class _Strict(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "root":
            raise ValueError(record.getMessage().partition(", so")[0])


@contextmanager
def warnings_as_errors() -> Iterator[None]:
    """The bgen package reports impossible probabilities to the root logger. Left with no handler, that would also take
    to printing every later message a second time."""
    logging.root.addHandler(strict := _Strict(logging.WARNING))
    try:
        yield
    finally:
        logging.root.removeHandler(strict)


class BgenFile:
    build: str | None = None

    def __init__(self, path: Path, sample: Path | None, ref_first: bool) -> None:
        self._path, self._ref_first, self._index = path, ref_first, Path(f"{path}.bgi")
        self.source = self.variant_source = str(path)
        self.contigs: list[str] = []
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: genotypes are read more than once, so they must be in a regular file")
        with read_errors(path), path.open("rb") as stream:
            start = stream.read(20)
        if start[16:] not in MAGICS:
            raise InputError(
                f"{path}: expected a BGEN, with `bgen` at byte 16, found {start[16:].hex(' ') or 'its end'}"
            )
        check_sample_count(count := int.from_bytes(start[12:16], "little"), self.source)
        with self._opened() as reader, self._errors():
            self._site_count, names = reader.header.nvariants, reader.samples if reader.header.has_sample_ids else []
        sample = sample or next(filter(Path.exists, [path.with_suffix(".sample")]), None)
        self.files = [path, *filter(None, [sample])]
        if sample:
            self.samples, self.traits = _read_sample_file(sample)
            listed = self.samples["IID"].to_list()
            if len(listed) != count:
                raise InputError(f"{sample}: expected the {count:,} samples of {path}, found {len(listed):,}")
            if listed != names and set(listed) == set(names):
                raise InputError(f"{sample}: has the samples of {path} in another order, so it belongs to another file")
        elif names:
            ids = pl.DataFrame({"IID": names})
            if ids["IID"].n_unique() < count:
                raise InputError(f"{path}: {shown(ids.filter(ids.is_duplicated())[0, 0])} is a duplicate sample")
            self.samples, self.traits = ids.select(FID=pl.lit("0"), IID="IID", SEX=pl.lit(0, pl.Int8)), pl.DataFrame()
        else:
            raise InputError(f"{path}: does not name its samples; give its .sample file with --sample")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with warnings_as_errors():
                yield
        except (ValueError, IndexError, RuntimeError, OverflowError, MemoryError, StopIteration) as error:
            raise InputError(
                f"{self.source}: damaged or truncated BGEN ({' '.join(str(error).split())[:200]})"
            ) from error
        except (sqlite3.Error, TypeError, pl.exceptions.ComputeError) as error:  # the last two, from cells of the index
            raise self._stale(" ".join(str(error).split())[:200]) from error

    def _stale(self, cause: str) -> InputError:
        return InputError(
            f"{self._index}: does not fit its BGEN ({cause}); one is truncated, or the index is out of date"
        )

    def _opened(self) -> Any:
        from bgen import BgenReader

        with self._errors():
            return BgenReader(str(self._path.absolute()), delay_parsing=True)

    def _listed(self, reader: Any) -> Iterator[tuple[Any, ...]]:
        """Each site's fields: from the index as far as it holds them, and otherwise from the file."""

        def fields(site: Any) -> tuple[Any, ...]:
            if site.next_variant_offset > size:
                raise ValueError(f"variant {shown(site.rsid)} runs past the file's end")
            name = site.varid if site.rsid in ("", ".") else site.rsid
            return (
                site.chrom,
                site.pos,
                name,
                ",".join(each.replace(",", "_") for each in site.alleles),
                site.fileoffset,
            )

        size = self._path.stat().st_size
        if not self._index.exists():
            yield from map(fields, islice(reader, self._site_count))
            return
        if len(reader) != self._site_count:
            raise self._stale(f"{len(reader):,} variants for {self._site_count:,}")
        with closing(sqlite3.connect(f"{self._index.absolute().as_uri()}?immutable=1", uri=True)) as index:
            for row, (*known, alleles) in enumerate(index.execute(_INDEXED)):
                whole = alleles == 2 and None not in known and known[2] not in ("", ".") and row < self._site_count - 1
                yield tuple(known) if whole else fields(reader[row])

    @cached_property
    def variants(self) -> pl.DataFrame:
        with self._opened() as reader, self._errors():
            listed = self._listed(reader)
            parts = [
                pl.DataFrame(part, _SITE, orient="row") for part in iter(lambda: [*islice(listed, BATCH_SITES)], [])
            ]
        if not parts:
            raise InputError(f"{self.source}: no variants")
        sites = pl.concat(parts).with_columns(pl.col("CHROM", "ID", "ALLELES").str.replace_all(r"[\s\x00-\x1f]", "_"))
        if len(unplaced := sites.filter(pl.col("CHROM").is_in(["", "NA"]))):
            raise InputError(f"{self.source}: variant {shown(unplaced['ID'][0])} has no chromosome")
        one, others = r"([^,]*)", r"(.*)"
        pattern, places = (f"^{one},?{others}$", (1, 2)) if self._ref_first else (f"^(?:{others},)?{one}$", (2, 1))
        ref, alt = (pl.col("ALLELES").str.extract(pattern, place).fill_null("").replace("", ".") for place in places)
        sites = sites.with_row_index("INDEX").with_columns(
            REF=ref, ALT=alt, PROVISIONAL_REF=not self._ref_first, LINE=pl.col("INDEX") + 1
        )
        return one_row_per_alt(sites.drop("ALLELES"))

    def batches(self, columns: np.ndarray, dosages: bool) -> Iterator[tuple[pl.DataFrame, Decoder]]:
        variants, chosen = self.variants, None if np.array_equal(columns, np.arange(len(self.samples))) else columns
        with self._opened() as reader:
            if self._index.exists():
                yield variants, partial(self._decode, reader.__getitem__, chosen, dosages)
                return
            for first in range(0, self._site_count, BATCH_SITES):
                with self._errors():
                    sites = dict(enumerate(islice(reader, BATCH_SITES), first))
                start, stop = np.searchsorted(variants["INDEX"].to_numpy(), [first, first + BATCH_SITES])
                yield variants[start:stop], partial(self._decode, sites.__getitem__, chosen, dosages)

    def _decode(
        self, site_at: Callable[[int], Any], columns: np.ndarray | None, dosages: bool, rows: pl.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        from hidemk_cli.inputs.dosages import settle

        values = np.empty((len(rows), len(self.samples if columns is None else columns)), np.int8)
        quality, scale = np.empty((len(rows), 2)), DOSAGE_SCALE if dosages else 1
        with self._errors():
            for row, (index, position, offset, allele) in enumerate(
                rows.select("INDEX", "POS", "OFFSET", "ALLELE").rows()
            ):
                site = copy.copy(site_at(index))  # which holds on to all that it inflates
                if (site.pos, site.fileoffset) != (position, offset):
                    raise self._stale(f"variant {shown(site.rsid)} has moved")
                ploidy = site.ploidy
                if ploidy.max() > 2:
                    cause = "has more than two alleles in a sample; only haploid and diploid calls are read"
                    raise InputError(f"{self.source}: variant {shown(rows['ID'][row])} {cause}")
                found = _allele_dosages(site, allele - (not self._ref_first), ploidy)
                if columns is not None:
                    found, ploidy = found[columns], ploidy[columns]
                quality[row] = settle(found, ploidy == 1, scale, values[row])
        return values, quality


def _allele_dosages(site: Any, allele: int, ploidy: np.ndarray) -> np.ndarray:
    """float32, with a haploid sample's doubled."""
    count = len(site.alleles)
    if count == 2 and site.layout == 2:
        found = site.alt_dosage
        if ploidy.min() < 2:
            found = np.where(ploidy, found * (3 - ploidy), np.float32(np.nan))
        return found if allele else np.subtract(2, found, out=found)
    chances, single = np.nan_to_num(site.probabilities), 2.0 * (np.arange(count) == allele)
    double = np.tile(single, 2) if site.is_phased else np.equal(np.tril_indices(count), allele).sum(axis=0)
    width = chances.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        found = np.where(ploidy == 1, chances[:, :count] @ single, chances @ double[:width]) / chances.sum(axis=1)
    return found.astype(np.float32)


def _read_sample_file(path: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Samples and traits. Under its header is a line of types: 0 for an ID, B for a 0/1 trait, P for any other."""
    table = parse_table(read_lines(path), str(path), keys=(), separator=BLANKS, data=pl.lit(True))
    if len(table.frame) < 3 or table.frame[1, 0] != "0":
        raise InputError(f"{path}: expected a .sample file: a header, a line of types that starts with 0, and samples")
    names, types = ([cell.upper() for cell in table.frame.row(row)] for row in (0, 1))
    cells = table.frame[2:].get_columns()
    two = len(names) > 1 and types[1] == "0" and names[1] != "MISSING"
    ids = pl.DataFrame({"FID": cells[0] if two else pl.repeat("0", len(cells[0]), eager=True), "IID": cells[two]})
    sex = sex_codes(cells[names.index("SEX")]) if "SEX" in names else pl.lit(0, pl.Int8)
    traits = {
        name: column.replace({"0": "1", "1": "2"}) if kind == "B" else column  # as a .fam codes them
        for name, kind, column in zip(table.frame.row(0), types, cells)
        if kind in ("B", "P")
    }
    return table_ids(Table(str(path), ids, table.lines[2:])).with_columns(SEX=sex), pl.DataFrame(traits)
