"""Covariates as a numeric matrix, with categories dummy-coded."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli import limits
from hidemk_cli.config import CovariateInputs
from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.layout import column_key
from hidemk_cli.inputs.measurements import Measurements, read_measurements, with_words_as_status
from hidemk_cli.inputs.samples import ABSENT
from hidemk_cli.inputs.text import shown
from hidemk_cli.inputs.traits import NAMES_LISTED, UNNAMED_TRAIT, Trait
from hidemk_cli.runtime import log

CONSTANT_SPREAD = 1e-13  # of the column's magnitude: rounding error
COLLINEAR_VARIANCE = 1e-9  # the share that earlier columns leave; six printed digits leave about 1e-12
FEW_LEVELS = 20
_GROUPED_DIGITS = r"^-?[0-9]+([.,'\s][0-9]+)+$"  # such as 12,500 or 1 200,5: a number in the wrong form, not a category


@dataclass(frozen=True)
class Covariates:
    names: list[str]
    values: np.ndarray  # float64 (samples, covariates), NaN where missing
    references: dict[str, str] = field(default_factory=dict)  # the first level of each column of categories

    def independent(self, rows: np.ndarray) -> Covariates:
        """Those rows, without the columns that are constant there or that earlier columns and an intercept explain."""
        values = self.values[rows]
        complete = values[~np.isnan(values).any(axis=1)]
        scaled = complete / np.abs(complete).max(axis=0, initial=np.finfo(float).tiny)
        scaled -= scaled[:1]
        varies = np.abs(scaled).max(axis=0, initial=0) > CONSTANT_SPREAD
        scaled -= scaled.sum(axis=0) / max(1, len(scaled))
        residual = scaled.T @ scaled
        totals = residual.diagonal().copy()
        kept = []
        for column, name in enumerate(self.names):
            if not varies[column]:
                log.warning("covariate %s is constant in the samples analysed, and is dropped", name)
            elif residual[column, column] <= COLLINEAR_VARIANCE * totals[column]:
                log.warning("covariate %s is collinear with earlier ones, and is dropped", name)
            else:
                kept.append(column)
                rest = residual[column, column + 1 :]
                residual[column + 1 :, column + 1 :] -= np.outer(rest, rest / residual[column, column])
        return Covariates(
            [self.names[column] for column in kept], np.ascontiguousarray(values[:, kept]), self.references
        )


def read_covariates(
    path: Path | None,
    samples: pl.DataFrame,
    *,
    names: Sequence[str] = (),
    categorical: Sequence[str] = (),
    traits: Sequence[Trait] = (),
    also: str | None = None,
    id_column: str | None = None,
    minus_nine: str = "auto",
    missing_codes: Sequence[str] = (),
) -> Covariates:
    """The columns in `names` and `categorical` or, with no `names`, all but the IDs and the traits. The column
    `also` is among them, if there is one."""
    if path is None:
        if names or categorical:
            raise UsageError("--covar-name and --categorical need --covar")
        return Covariates([], np.empty((len(samples), 0)))
    measured = read_measurements(
        path, samples, stem="COVAR", id_column=id_column, minus_nine=minus_nine, missing_codes=missing_codes
    )
    marked, named = measured.resolve(categorical), measured.resolve(names)
    coded: dict[str, np.ndarray] = {}
    references: dict[str, str] = {}
    traits = [*traits, *(trait.event for trait in traits if trait.event)]
    for column in dict.fromkeys(
        [*(named or measured.columns), *marked, *filter(None, [also and measured.table.find(also)])]
    ):
        if any(_holds_trait(measured, column, trait) for trait in traits):
            if column in named + marked:
                raise UsageError(f"{measured.table.source}: {column} is the trait, so it cannot be a covariate too")
            log.info("%s: %s is the trait, so it is not a covariate", measured.table.source, column)
            continue
        values, words = measured.table.parse(column)
        grouped = measured.table.frame[column].str.contains(_GROUPED_DIGITS).to_numpy()
        if column in marked or (words & ~grouped).sum() > (grouped | ~np.isnan(values) & (values != -9)).sum():
            references[column], dummies = _dummies(
                measured, column, has_words=bool(words.any()), marked=column in marked
            )
            coded |= dummies
        else:
            advice = f"; if the column holds categories, give --categorical {column}"
            measured.refuse_codes(column, values := measured.numbers(column, advice))
            coded[column] = measured.aligned(values)
    for name, values in coded.items():
        if np.isnan(values).all():
            raise InputError(f"{measured.table.source}: covariate {name} is missing for every genotyped sample")
    return Covariates(list(coded), np.column_stack([np.empty((len(samples), 0)), *coded.values()]), references)


def covariates_for(
    tables: CovariateInputs, samples: pl.DataFrame, traits: Sequence[Trait], also: str | None
) -> Covariates:
    return read_covariates(
        tables.covar,
        samples,
        names=tables.covar_name,
        categorical=tables.categorical,
        traits=traits,
        also=also,
        id_column=tables.id_column,
        minus_nine=tables.minus_nine,
        missing_codes=tables.missing_code,
    )


def read_labels(path: Path, samples: pl.DataFrame) -> pl.Series:
    """Each sample's label as text, from lines of `IID label` or `FID IID label`; null where absent or missing."""
    measured = read_measurements(path, samples, stem="LABEL", id_column=None, minus_nine="missing")
    # Beside IID alone, the FID is the label.
    columns = measured.columns or [name for name in [measured.table.find("FID")] if name]
    if len(columns) != 1:
        raise measured.table.error(0, f"expected one column of labels after the sample IDs, found {len(columns)}")
    rows = pl.Series(measured.rows).replace(ABSENT, None)
    labels = _text(measured, columns[0]).gather(rows).alias("LABEL")
    if labels.is_null().all():
        raise InputError(f"{measured.table.source}: the label is missing for every genotyped sample")
    return labels


def _text(measured: Measurements, column: str) -> pl.Series:
    """A cell for each row of the table, with null for every spelling of missing."""
    cells = measured.table.frame[column].set(pl.Series(measured.table.absent(column)), None)
    codes = {*measured.missing_codes, *["-9"] * (measured.minus_nine != "value")} - {"none"}
    return cells.set(cells.is_in(list(codes)), None)


def _holds_trait(measured: Measurements, column: str, trait: Trait) -> bool:
    if measured.table.has_header and column_key(column) == column_key(trait.name):
        return True
    if measured.table.has_header and not re.fullmatch(rf"{UNNAMED_TRAIT}\d+", trait.name):
        return False
    known = ~np.isnan(trait.values)
    values = measured.aligned(with_words_as_status(measured, column).table.parse(column)[0])[known]
    shared = ~np.isnan(values)
    if trait.binary and len(levels := np.unique(values[shared])) == 2:
        values = values == levels[1]
    return bool(shared.any()) and np.array_equal(values[shared], trait.values[known][shared])


def _warn_of_twins(column: str, labels: list[str]) -> None:
    """`Aa` and `aa` may well be two categories, so spellings are never merged."""
    seen: dict[str, str] = {}
    for label in labels:
        if (twin := seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)) != label:
            log.warning("covariate %s: %s and %s count as two levels", column, shown(twin), shown(label))


def _dummies(
    measured: Measurements, column: str, *, has_words: bool, marked: bool
) -> tuple[str, dict[str, np.ndarray]]:
    """The first level among the genotyped samples, and an indicator for each of the others."""
    table = measured.table
    cells = _text(measured, column) if has_words else pl.Series(measured.numbers(column), nan_to_null=True)
    labels = [level if has_words else f"{level:.15g}" for level in cells.drop_nulls().unique().sort()]
    codes = measured.aligned(cells.rank("dense").cast(pl.Float64).to_numpy() - 1)
    known = ~np.isnan(codes)
    present = np.unique(codes[known]).astype(int)
    if not len(present):
        return "", {column: codes}
    if not marked and len(present) > max(FEW_LEVELS, known.sum() // 2):
        raise InputError(
            f"{table.source}: covariate {column} is text with {len(present):,} different values in {known.sum():,} "
            f"samples; leave it out with --covar-name, or give --categorical {column}"
        )
    limits.require_memory(16 * len(present) * len(codes), f"{table.source}: {column}, with {len(present):,} levels,")
    listed = ", ".join(labels[code] for code in present[:NAMES_LISTED])
    log.info("covariate %s: %d levels, the first being the reference: %s", column, len(present), listed)
    _warn_of_twins(column, [labels[code] for code in present])
    # A lone level stays, so that its missing values still drop samples and it is reported as constant.
    indicated = present[1:] if len(present) > 1 else present
    return labels[present[0]], {
        f"{column}={labels[code]}": np.where(known, codes == code, np.nan) for code in indicated
    }
