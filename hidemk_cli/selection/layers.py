"""Importance tables turned into layers: the same variants in the same order, each layer with its own groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.inputs.chromosomes import ANY_SPECIES, canonical_names, genome_order
from hidemk_cli.inputs.scores import score_columns
from hidemk_cli.selection.columns import first_rows
from hidemk_cli.selection.knockoff_filter import Floats, Indices, Statistics, group_scores, knockoff_statistics


@dataclass(frozen=True)
class Layer:
    """One importance table. With several draws, `originals` and `scores` are their means."""

    name: str
    variants: pl.DataFrame  # in genome order, without the scores
    groups: Indices  # each variant's group, numbered in order of first appearance
    originals: Floats  # each variant's |T0|
    scores: Floats  # (groups, M + 1)
    statistics: Statistics


def build_layers(tables: Sequence[pl.DataFrame], names: Sequence[str], sources: Sequence[str]) -> list[Layer]:
    draws = [_split_draws(table) for table in tables]
    matched = len(tables) > 1 or len(draws[0]) > 1
    draws = [[_in_genome_order(part, matched) for part in parts] for parts in draws]
    for parts, source in zip(draws[1:], sources[1:]):
        _require_same(draws[0][0], parts[0], VARIANT_COLUMNS, (sources[0], source), "layers must share their variants")
    return [_layer(parts, name, source) for parts, name, source in zip(draws, names, sources)]


def _split_draws(table: pl.DataFrame) -> list[pl.DataFrame]:
    """A table may have its draws in rows, under DRAW, as well as in columns."""
    return table.partition_by("DRAW") if "DRAW" in table.columns and table.height else [table]


def _in_genome_order(table: pl.DataFrame, matched: bool) -> pl.DataFrame:
    """Variants at one position keep their order, unless they are to be `matched` with another table's."""
    rank = pl.col("CHROM").replace_strict(genome_order(table["CHROM"].unique(), ANY_SPECIES), return_dtype=pl.Int32)
    return table.sort(rank, *(VARIANT_COLUMNS[1:] if matched else ["POS"]), maintain_order=True)


def _require_same(
    one: pl.DataFrame, two: pl.DataFrame, columns: Sequence[str], labels: Sequence[str], rule: str
) -> None:
    if one.height != two.height:
        raise InputError(f"{labels[1]}: has {two.height:,} variants and {labels[0]} has {one.height:,}; {rule}")
    left, right = (table.select(columns).with_columns(canonical_names(table["CHROM"])) for table in (one, two))
    differs = np.logical_or.reduce([left[name].ne_missing(right[name]).to_numpy() for name in columns])
    if differs.any():
        rows = [" ".join(map(str, table.select(columns).row(int(differs.argmax())))) for table in (one, two)]
        raise InputError(f"{labels[1]}: has '{rows[1]}' where {labels[0]} has '{rows[0]}'; {rule}")


def _number_groups(table: pl.DataFrame, source: str) -> Indices:
    first = first_rows(table, "GROUP")
    chromosomes = canonical_names(table["CHROM"])
    if len(spread := table["GROUP"].filter(chromosomes != chromosomes.gather(first))):
        raise InputError(f"{source}: GROUP {spread[0]} is on several chromosomes; give each its own name")
    rows = first.to_numpy()
    return (np.cumsum(rows == np.arange(len(rows))) - 1)[rows]


def _layer(draws: list[pl.DataFrame], name: str, source: str) -> Layer:
    for draw in draws[1:]:
        labels = [f"draw {draws[0]['DRAW'][0]}", f"{source}, draw {draw['DRAW'][0]}"]
        _require_same(draws[0], draw, [*VARIANT_COLUMNS, "GROUP"], labels, "draws must share their variants and groups")
    groups = _number_groups(draws[0], source)
    names, variants = score_columns(draws[0].columns), draws[0]
    sums = np.array([group_scores(draw.select(each).to_numpy(), groups) for draw in draws for each in names])
    mean = sums.mean(axis=0)
    if not np.isfinite(mean).all():
        raise InputError(f"{source}: a score is missing, infinite or too large to add up")
    originals = np.array([np.abs([draw[each[0]].to_numpy() for each in names]).mean(axis=0) for draw in draws])
    if len(draws) > 1:
        # A variant's kind and partner come from the draw that saw it best.
        variants = pl.concat(draws)[originals.argmax(axis=0) * len(groups) + np.arange(len(groups))]
    variants = variants.drop(*(name for each in names for name in each), "DRAW", strict=False)
    return Layer(name, variants, groups, originals.mean(axis=0), mean, knockoff_statistics(sums))
