"""Genotype files of any format as one cohort: aligned samples, and filtered variants in chunks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.calls import DOSAGE_SCALE, MISSING, VARIANT_COLUMNS, GenotypeFile
from hidemk_cli.inputs.plink import BED_SUFFIXES, PGEN_SUFFIXES, PlinkFiles
from hidemk_cli.inputs.samples import ABSENT, listed_samples, match_samples
from hidemk_cli.inputs.variant_filters import SEEN, VariantFilters
from hidemk_cli.inputs.vcf import VcfFile
from hidemk_cli.runtime import log

__all__ = ["DOSAGE_SCALE", "MISSING", "Chunk", "Genotypes", "open_genotypes"]

CHUNK_BYTES = 64 << 20


@dataclass(frozen=True)
class Chunk:
    variants: pl.DataFrame  # CHROM, POS, ID, REF, ALT, PROVISIONAL_REF
    values: np.ndarray  # int8 (variants, samples): ALT counts, or dosages x DOSAGE_SCALE; MISSING


class Genotypes:
    def __init__(
        self, readers: Sequence[GenotypeFile], filters: VariantFilters, keep: Path | None, remove: Path | None
    ) -> None:
        self._readers, self._filters = readers, filters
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
            passes["samples in --remove"] = ~listed_samples(remove, first.samples)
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
        for reader in self._readers:
            if (variants := reader.variants) is None:
                return None
            total += len(self._filters.apply(variants, reader.variant_source, Counter()))
        return total

    def chunks(self, dosages: bool = False) -> Iterator[Chunk]:
        """The variants in file order. With `dosages`, a stored dosage is preferred to a call."""
        counts, given = Counter({SEEN: 0}), 0
        for reader, columns in zip(self._readers, self._columns):
            for variants, decode in reader.batches(columns, dosages):
                passed = self._filters.apply(variants, reader.variant_source, counts)
                given += len(passed)
                for rows in passed.iter_slices(max(1, CHUNK_BYTES // len(columns))):
                    yield Chunk(rows.select(VARIANT_COLUMNS), decode(rows))
        self.counts = self._sample_counts | counts
        if not given:
            raise InputError(f"{self._readers[0].variant_source}: no variant is left ({self._tally()})")


def open_genotypes(
    *,
    bfile: Sequence[Path] = (),
    pfile: Sequence[Path] = (),
    vcf: Sequence[Path] = (),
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
    readers: list[GenotypeFile] = [PlinkFiles(Path(prefix), BED_SUFFIXES) for prefix in bfile]
    readers += [PlinkFiles(Path(prefix), PGEN_SUFFIXES) for prefix in pfile]
    readers += [VcfFile(Path(path)) for path in vcf]
    if not readers:
        raise UsageError("no genotypes: give --bfile, --pfile or --vcf")
    for (path, *_), count in Counter(tuple(map(Path.resolve, reader.files)) for reader in readers).items():
        if count > 1:
            raise UsageError(f"{path}: is given {count} times")
    filters = VariantFilters(
        extract=extract, exclude=exclude, extract_ranges=extract_ranges, chromosomes=chromosomes, chr_set=chr_set
    )
    return Genotypes(readers, filters, keep, remove)
