"""Variants that the model is adjusted for. Their groups are fitted, and not tested."""

from collections.abc import Sequence
from os.path import exists
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.cohort.packing import pad
from hidemk_cli.cohort.store import PIECE_VARIANTS
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.covariates import Covariates
from hidemk_cli.inputs.text import shown
from hidemk_cli.inputs.variant_filters import read_ids
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.runtime import log

SAME_R2 = 0.9


def condition_ids(given: Sequence[str]) -> list[str]:
    """Each is a file of IDs, or a list of them."""
    lists = (read_ids(Path(each)) if exists(each) else each.split(",") for each in given)  # noqa: PTH110
    ids = sorted({name.strip() for names in lists for name in names} - {""})
    if given and not ids:
        raise InputError(f"--condition {given[0]}: names no variant")
    return ids


def rows_named(ids: Sequence[str], knockoffs: Knockoffs) -> np.ndarray:
    known = knockoffs.variants["ID"]
    if len(absent := (wanted := pl.Series(ids, dtype=pl.String)).filter(~wanted.is_in(known.implode()))):
        cause = "is neither a file nor a variant that passed the filters"
        raise InputError(f"--condition: {shown(absent[0])} {cause} ({len(absent)} of {len(ids)})")
    return np.flatnonzero(known.is_in(wanted.implode()))


def as_covariates(rows: np.ndarray, knockoffs: Knockoffs) -> Covariates:
    """Each variant's count, and its heterozygotes: a dominance that were left over would be found in its proxies."""
    columns = {}
    for row, values in zip(rows.tolist(), knockoffs.alt_counts(rows) if len(rows) else ()):
        counts, name = values[: knockoffs.sample_count], knockoffs.variants["ID"][row]
        name += f" ({row + 1})" * (name in columns)
        columns[name] = counts
        if len(np.unique(counts.round())) > 2:
            columns[f"{name} (heterozygous)"] = counts.round() == 1
    return Covariates(list(columns), np.column_stack([np.empty((knockoffs.sample_count, 0)), *columns.values()]))


def rows_among(covariates: Covariates, knockoffs: Knockoffs) -> np.ndarray:
    """The variants that a covariate nearly equals. Only numbers on the scale of a genotype are looked at."""
    from hidemk_cli.knockoffs.scans import scan_rows

    found, count = [np.empty(0, np.int64)], len(knockoffs.variants)
    for name, values in zip(covariates.names, covariates.values.T):
        known = ~np.isnan(values)
        if not known.any() or not 0 < np.ptp(values[known]) <= 2 or name.startswith("hidemk_") or "=" in name:
            continue
        standard = np.nan_to_num(values - values[known].mean()) / values[known].std()
        vectors, squares = pad(np.array([standard, known], np.float32) / np.float32(known.sum())), []
        for rows in np.array_split(np.arange(count), -(-count // PIECE_VARIANTS)):
            (product, mean), (_, square) = scan_rows(
                knockoffs.originals_at(rows), np.zeros(len(rows), bool), vectors, knockoffs.scale
            )
            squares.append(product**2 / np.maximum(square - mean**2, 1e-6))
        if (r2 := np.concatenate(squares)).max() > SAME_R2:
            log.info(
                "covariate %s is the variant %s, whose group is not tested",
                name,
                knockoffs.variants["ID"][int(r2.argmax())],
            )
            found.append(np.flatnonzero(r2 > SAME_R2))
    return np.concatenate(found)
