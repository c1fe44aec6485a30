"""Traits, from a phenotype file or from the genotypes' own sample file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.measurements import Measurements, read_measurements, with_words_as_status
from hidemk_cli.inputs.tables import Table
from hidemk_cli.runtime import log, quietly

TRAIT_TYPES = ("auto", "binary", "quantitative")
UNNAMED_TRAIT = "PHENO"
NAMES_LISTED = 30


@dataclass(frozen=True)
class Trait:
    name: str
    values: np.ndarray  # float64 per sample: NaN if missing; 0 or 1 if binary
    binary: bool
    event: Trait | None = None  # if the values are times: 1 where the event was seen then, and 0 if censored

    def of(self, samples: np.ndarray) -> Trait:
        return replace(self, values=self.values[samples], event=self.event and self.event.of(samples))


class _PedigreeTable(Table):
    """Its rows are the samples that passed the filters, so their lines in the file are unknown."""

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.source}: {cause}")


def read_traits(
    pheno: Path | None,
    samples: pl.DataFrame,
    *,
    names: Sequence[str] = (),
    events: Sequence[str] = (),
    trait_type: str = "auto",
    id_column: str | None = None,
    minus_nine: str = "auto",
    missing_codes: Sequence[str] = (),
    pedigree_traits: pl.DataFrame | None = None,
) -> list[Trait]:
    """The named traits, or the only one. Without `pheno` they come from `pedigree_traits`, by PLINK's rules."""
    if trait_type not in TRAIT_TYPES:
        raise UsageError(f"--trait-type {trait_type}: expected one of {', '.join(TRAIT_TYPES)}")
    if pheno is not None:
        measured = read_measurements(
            pheno, samples, stem=UNNAMED_TRAIT, id_column=id_column, minus_nine=minus_nine, missing_codes=missing_codes
        )
    elif pedigree_traits is not None and pedigree_traits.width:
        rows = np.arange(len(samples))
        table = _PedigreeTable("the genotypes' .fam or .psam", pedigree_traits.cast(pl.String).fill_null(""), rows)
        measured = Measurements(table, pedigree_traits.columns, rows, minus_nine, missing_codes)
    else:
        raise UsageError("the genotypes come with no trait; give --pheno")
    statuses = measured.resolve(events)
    columns = measured.resolve(names) or [column for column in measured.columns if column not in statuses]
    if not columns:
        raise InputError(f"{measured.table.source}: has sample IDs but no trait")
    if len(columns) > 1 and not names:
        listed = ", ".join(columns[:NAMES_LISTED]) + (", ..." if len(columns) > NAMES_LISTED else "")
        offer = f"{measured.table.source}: has {len(columns)} traits; choose with --pheno-name from {listed}"
        first = measured.table.parse(columns[0])[0]
        if pheno or columns[0] != f"{UNNAMED_TRAIT}1" or not (np.isfinite(first) & (first != -9) & (first != 0)).any():
            raise UsageError(offer)
        log.warning("%s. The first is analysed, as by PLINK", offer)
        columns = columns[:1]
    if not statuses:
        return [_trait(measured, column, trait_type, from_pedigree=pheno is None) for column in columns]
    if len(statuses) != len(columns) or set(statuses) & set(columns) or trait_type == "binary":
        raise UsageError("--event: expected a column of its own for each trait, and each trait to be a time")
    return [_timed(measured, *pair) for pair in zip(columns, statuses)]


def _timed(measured: Measurements, time: str, status: str) -> Trait:
    values = with_words_as_status(measured, status).numbers(status)
    known = ~np.isnan(values)
    if (values[known] == 2).any() and (values[known] > 0).all():
        values -= 1  # as R's survival and PLINK code it
    measured.table.refuse(known & (values != 0) & (values != 1), status, "is neither 1, an event, nor 0, censored")
    with quietly():
        times = _trait(measured, time, "quantitative", from_pedigree=False).values
    known = ~np.isnan(times + (values := measured.aligned(values)))
    if not (count := int(values[known].sum())):
        raise InputError(f"{measured.table.source}: {status} has no event among the genotyped samples with a {time}")
    log.info(
        "trait %s: time to an event; %d events, %d censored, %d missing",
        time,
        count,
        known.sum() - count,
        (~known).sum(),
    )
    return Trait(time, np.where(known, times, np.nan), False, Trait(status, values, True))


def _trait(measured: Measurements, name: str, trait_type: str, *, from_pedigree: bool) -> Trait:
    where = f"{measured.table.source}: trait {name}"
    values = with_words_as_status(measured, name).numbers(name)
    measured.refuse_codes(name, values, of_trait=trait_type != "quantitative")
    # The whole column decides the coding: a subset of 0/1/2 could pass for 0/1.
    levels = set(np.unique(values[~np.isnan(values)])[:4].tolist())
    note = ""
    if trait_type != "quantitative" and levels <= {0, 1, 2} and (from_pedigree or {0, 2} <= levels):
        if trait_type == "auto" and not from_pedigree:
            raise InputError(
                f"{where} has the values {', '.join(f'{level:g}' for level in sorted(levels))}; give "
                "--trait-type binary (0 is missing, 1 a control, 2 a case) or --trait-type quantitative"
            )
        values[values == 0] = np.nan
        note = " (0 is missing, as for PLINK)" if 0 in levels else ""
        levels -= {0}
    if trait_type == "binary" and len(levels) > 2:
        raise InputError(f"{where} has more than two values, so it cannot have --trait-type binary")
    values = measured.aligned(values)
    known = values[~np.isnan(values)]
    note += "; give --pheno" if from_pedigree else ""
    if not len(known):
        raise InputError(f"{where} is missing for every genotyped sample{note}")
    if known.min() == known.max():
        raise InputError(f"{where} is constant: all {len(known):,} genotyped samples with a value share it{note}")
    if trait_type == "quantitative" or len(levels) > 2:
        log.info("trait %s: quantitative; %d samples, %d missing", name, len(known), len(values) - len(known))
        return Trait(name, values, binary=False)
    cases = int((known == known.max()).sum())
    log.info(
        "trait %s: binary; %d cases (coded %g), %d controls, %d missing",
        *(name, cases, known.max(), len(known) - cases, len(values) - len(known)),
    )
    return Trait(name, np.where(np.isnan(values), np.nan, values == known.max()), binary=True)
