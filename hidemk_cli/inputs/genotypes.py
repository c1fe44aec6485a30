"""Genotype files of any format as one cohort: aligned samples, and filtered variants in chunks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.calls import DOSAGE_SCALE, MISSING, VARIANT_COLUMNS, Decoder, GenotypeFile
from hidemk_cli.inputs.filesets import open_readers
from hidemk_cli.inputs.samples import ABSENT, listed_samples, match_samples
from hidemk_cli.inputs.species import SpeciesCheck
from hidemk_cli.inputs.variant_filters import SEEN, VariantFilters
from hidemk_cli.runtime import log

__all__ = ["DOSAGE_SCALE", "MISSING", "Chunk", "Genotypes", "open_genotypes"]

CHUNK_BYTES = 64 << 20


@dataclass(frozen=True)
class Chunk:
    variants: pl.DataFrame  # CHROM, POS, ID, REF, ALT, PROVISIONAL_REF
    values: np.ndarray  # int8 (variants, samples): ALT counts, or dosages x DOSAGE_SCALE; MISSING
    quality: np.ndarray  # the R2 of each variant's dosages; 1 for calls
    dosage_maf: np.ndarray  # their minor allele frequency before rounding; only where the R2 is under 1
    tested: bool  # whether these variants pass the filters


class Genotypes:
    def __init__(
        self, readers: Sequence[GenotypeFile], filters: VariantFilters, keep: Path | None, remove: Path | None
    ) -> None:
        self._readers, self._filters = readers, filters
        self._recode: Callable[[Chunk], Chunk] = lambda chunk: chunk
        self.files = [path for reader in readers for path in reader.files]
        self.filters = filters.fingerprint()
        self.origins = filters.ranges.origins if filters.ranges else []
        builds = {reader.build: reader.source for reader in readers if reader.build}
        if len(builds) > 1:
            raise InputError("different builds: " + ", ".join(f"{file} is {build}" for build, file in builds.items()))
        self.build = next(iter(builds), None)

        first = readers[0]
        places = [np.arange(len(first.samples))]
        places += [match_samples(first.samples, reader.samples, reader.source) for reader in readers[1:]]
        passes = {"samples absent from some genotype file": np.min(places, axis=0) != ABSENT}
        if keep:
            passes["samples not in --keep"] = listed_samples(keep, first.samples)
        if remove:
            passes["samples in --remove"] = ~listed_samples(remove, first.samples, may_be_none=True)
        self._sample_counts = {"samples in the files": len(first.samples)}
        kept = np.ones(len(first.samples), bool)
        for reason, passed in passes.items():
            if dropped := int((kept & ~passed).sum()):
                self._sample_counts[reason] = dropped
                kept &= passed
        self.counts = dict(self._sample_counts)
        if not kept.any():
            raise InputError(f"{first.source}: no sample is left ({self._tally()})")
        if lost := self.counts.get("samples absent from some genotype file"):
            log.warning("%s: %d samples are absent from another genotype file, and are left out", first.source, lost)
        self._columns = [place[kept] for place in places]
        sexes = [reader.samples["SEX"].gather(columns) for reader, columns in zip(readers, self._columns)]
        known_sex = pl.coalesce(*(sex.replace(0, None) for sex in sexes), pl.lit(0, pl.Int8))
        self.samples = first.samples.filter(kept).with_columns(SEX=known_sex)
        self.pedigree_traits = first.traits.filter(kept) if first.traits.width else first.traits

    def _tally(self) -> str:
        return "; ".join(f"{reason}: {count:,}" for reason, count in self.counts.items())

    @cached_property
    def variant_count(self) -> int | None:
        """How many variants `chunks` gives; None with a VCF, which would have to be read whole."""
        total = 0
        self._meet_chromosomes()
        for reader in self._readers:
            if (variants := reader.variants) is None:
                return None
            total += int(self._filters.apply(variants, reader.variant_source, Counter())["TESTED"].sum())
        return total

    def _meet_chromosomes(self) -> None:
        for reader in self._readers:
            self._filters.meet(reader.contigs if reader.variants is None else reader.variants["CHROM"].unique())

    @property
    def stated_contigs(self) -> list[str]:
        """Every chromosome that the files may hold, or none if that is known only once they are read."""
        self._meet_chromosomes()
        return self.contigs if all(reader.variants is not None or reader.contigs for reader in self._readers) else []

    def restrict(self, wanted: Callable[[pl.DataFrame], pl.Series], recode: Callable[[Chunk], Chunk]) -> None:
        """Before any reading: a further filter, and a change to every chunk."""
        self._filters.wanted, self._recode = wanted, recode

    @property
    def contigs(self) -> list[str]:
        """The chromosomes met so far, as the files spell them."""
        return self._filters.names

    def chunks(self, dosages: bool = False, also: Callable[[pl.DataFrame], pl.Series] | None = None) -> Iterator[Chunk]:
        """The variants in file order. With `dosages`, they are not rounded to calls.

        `also` marks the variants that are wanted although the filters leave them out; they are not `tested`.
        """
        counts, given, species, scale = Counter({SEEN: 0}), 0, SpeciesCheck(), DOSAGE_SCALE if dosages else 1
        self._meet_chromosomes()
        for reader, columns in zip(self._readers, self._columns):
            for variants, decode in reader.batches(columns, dosages):
                usable = self._filters.apply(variants, reader.variant_source, counts)
                if len(coded := self._filters.coded_as_haploid(variants).head(species.wanted(True))):
                    species.see(True, coded, _decoded_or_missing(decode, coded, len(columns))[0], scale, reader.source)
                given += int(usable["TESTED"].sum())
                for tested in (True, False) if also else (True,):
                    for rows in usable.filter(TESTED=tested).iter_slices(max(1, CHUNK_BYTES // len(columns))):
                        if also and not tested and (rows := rows.filter(also(rows))).is_empty():
                            continue
                        values, quality = decode(rows) if tested else _decoded_or_missing(decode, rows, len(columns))
                        species.see(False, rows, values, scale, reader.source)
                        sites = rows.select(*VARIANT_COLUMNS, "PROVISIONAL_REF")
                        yield self._recode(Chunk(sites, values, quality[:, 0], quality[:, 1], tested))
        species.conclude()
        self.counts = self._sample_counts | counts
        if not given:
            raise InputError(f"{self._readers[0].variant_source}: no variant is left ({self._tally()})")


def _decoded_or_missing(decode: Decoder, rows: pl.DataFrame, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """A record that the user has left out must not stop the run, whatever it holds."""
    try:
        return decode(rows)
    except InputError:
        if len(rows) == 1:
            return np.full((1, samples), MISSING, np.int8), np.ones((1, 2))
        values, quality = zip(
            *(_decoded_or_missing(decode, half, samples) for half in rows.iter_slices(len(rows) // 2))
        )
        return np.concatenate(values), np.concatenate(quality)


def open_genotypes(
    *,
    bfile: Sequence[Path] = (),
    pfile: Sequence[Path] = (),
    vcf: Sequence[Path] = (),
    bgen: Sequence[Path] = (),
    sample: Sequence[Path] = (),
    ref_first: bool = False,
    keep: Path | None = None,
    remove: Path | None = None,
    extract: Path | None = None,
    exclude: Path | None = None,
    extract_ranges: Path | None = None,
    chromosomes: str | None = None,
    chr_set: int | None = None,
) -> Genotypes:
    """Read the headers, the samples and the filters' files, but no genotypes. The options are PLINK's."""
    if chr_set is not None and chr_set < 1:
        raise UsageError(f"--chr-set {chr_set}: expected the number of autosomes, 1 or more")
    readers = open_readers({"bfile": bfile, "pfile": pfile, "vcf": vcf, "bgen": bgen, "sample": sample}, ref_first)
    filters = VariantFilters(
        extract=extract, exclude=exclude, extract_ranges=extract_ranges, chromosomes=chromosomes, chr_set=chr_set
    )
    genotypes = Genotypes(readers, filters, keep, remove)
    genotypes.filters += " REF first" * ref_first
    return genotypes
