"""From importance tables to the table of discoveries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.runtime import log
from hidemk_cli.selection.columns import make_room
from hidemk_cli.selection.evalues import e_curve, e_values
from hidemk_cli.selection.guarantee import guarantee_constant
from hidemk_cli.selection.knockoff_filter import ROUNDING, FdpCurve, Floats, Indices, Mask
from hidemk_cli.selection.layers import Layer, build_layers
from hidemk_cli.selection.multilayer import holding, multilayer_filter
from hidemk_cli.selection.sets import SET_COLUMNS, credible_sets


@dataclass(frozen=True)
class Selection:
    """What a filter selected. Each list has one entry for each layer."""

    layers: list[Layer]
    targets: list[float]  # as applied, so after any division for the guarantee
    selected: Mask  # for each variant, in genome order
    thresholds: list[float]  # on W, or on the e-value; inf with no discovery
    q_values: list[Floats]
    e_values: list[Floats] | None = None  # where they select

    @cached_property
    def sets(self) -> list[pl.DataFrame | None]:
        return [credible_sets(layer) for layer in self.layers]

    def table(
        self, layer: int = 0, *, everything: bool = False, variants: bool = False, sets: bool = False
    ) -> pl.DataFrame:
        """A layer's discoveries in genome order, one row a group, led by its likeliest variant.

        `everything` lists what is not selected too, and adds SELECTED. `sets` gives each credible set a row, with its
        own span. `variants` gives each member a row.
        """
        if not 0 <= layer < len(self.layers):
            raise UsageError(f"there is no layer {layer + 1}: the layers are numbered from 1 to {len(self.layers)}")
        chosen, marked = self.layers[layer], self.sets[layer]
        if not sets:
            rows = np.arange(len(self.selected)) if variants else self._best_rows(layer)
        elif marked is None:
            raise UsageError("--sets: the table has no PIP and SIGNAL; train again to get them")
        else:
            marked = (marked.drop("ROW").explode("ROWS").rename({"ROWS": "ROW"}) if variants else marked).sort("ROW")
            rows = marked["ROW"].to_numpy()
        selected = self.selected if variants and not sets else holding(chosen.groups, self.selected)[chosen.groups]
        if not everything:
            rows = rows[selected[rows]]
        groups = chosen.groups[rows]
        added = pl.DataFrame({name: values[groups] for name, values in self._group_columns(layer).items()})
        last = pl.DataFrame({"WINS": chosen.statistics.wins.mean(axis=0)[groups].round(3)})
        if marked is not None:
            marked = pl.DataFrame({"ROW": rows}).join(marked, on="ROW", how="left", maintain_order="left")
            added = added.with_columns(marked.select("START", "END") if sets else [])
            last = last.with_columns([] if variants else marked.select(SET_COLUMNS))
        if len(self.layers) > 1:
            names = (each.variants["GROUP"].gather(rows).alias(f"GROUP_{each.name}") for each in self.layers)
            added = added.with_columns(names)
        if everything:
            added = added.with_columns(SELECTED=pl.Series(selected[rows]))
        listed, first = make_room(chosen.variants[rows], added.columns + last.columns), [*VARIANT_COLUMNS, "GROUP"]
        return listed.select(first).hstack(added).hstack(listed.drop(first)).hstack(last)

    def leads(self, layer: int) -> Indices:
        """The row of each discovery's lead."""
        rows, groups = self._best_rows(layer), self.layers[layer].groups
        return rows[holding(groups, self.selected)[groups[rows]]]

    def smallest_q(self, layer: int) -> float:
        """By the pooled filter, in that layer alone."""
        return float(FdpCurve.pooled(self.layers[layer].statistics).q_values().min(initial=1))

    def fewest(self, layer: int) -> int:
        """The filter selects no group, or at least this many. E-values filter each draw at half the target."""
        statistics = self.layers[layer].statistics
        controls = statistics.copies * (0.5 if self.e_values else statistics.draws)
        return int(np.ceil((1 - ROUNDING) / (controls * self.targets[layer])))

    def _best_rows(self, index: int) -> Indices:
        """The row of the likeliest variant of each group's strongest signal. With no credible set, that of its highest
        score, among its selected variants if it has any; the first of a tie."""
        layer, sets = self.layers[index], self.sets[index]
        competing = self.selected | ~holding(layer.groups, self.selected)[layer.groups]
        order = np.lexsort((-layer.originals, ~competing, layer.groups))
        leads = order[np.unique(layer.groups[order], return_index=True)[1]]
        if sets is not None:
            strongest = sets.unique("NUMBER", keep="first")
            leads[strongest["NUMBER"].to_numpy()] = strongest["ROW"].to_numpy()
        return np.sort(leads)

    def _group_columns(self, index: int) -> dict[str, np.ndarray]:
        layer = self.layers[index]
        positions, statistics = layer.variants["POS"].to_numpy(), layer.statistics
        start, end = np.full(len(layer.scores), positions.max(initial=0)), np.zeros(len(layer.scores), np.int64)
        np.minimum.at(start, layer.groups, positions)
        np.maximum.at(end, layer.groups, positions)
        w, best = statistics.w, statistics.kappa[statistics.tau.argmax(axis=0), np.arange(len(start))]
        return {
            "START": start,
            "END": end,
            "N_VARIANTS": np.bincount(layer.groups),
            "KAPPA": np.where(w > 0, 0, best),
            "TAU": np.where(w > 0, w, statistics.tau.mean(axis=0)),
            "W": w,
            "Q": self.q_values[index],
            **({} if self.e_values is None else {"E_VALUE": self.e_values[index]}),
        }


def select_groups(
    tables: Sequence[pl.DataFrame],
    *,
    fdr: Sequence[float] = (0.1,),
    names: Sequence[str] | None = None,
    sources: Sequence[str] | None = None,
    guarantee: bool = False,
) -> Selection:
    """Apply the pooled knockoff filter to one importance table, or the multilayer filter to several.

    `fdr` has one target, or one for each table. `names` label the layers, and `sources` name the tables in errors.
    `guarantee` selects by e-values or, with one draw, divides each target by the multilayer filter's constant.
    """
    names = names or [f"layer{number}" for number in range(1, len(tables) + 1)]
    check_options(len(tables), fdr, names)
    layers = build_layers(tables, names, sources or names)
    if len({layer.variants["ORIGIN"].first() for layer in layers if "ORIGIN" in layer.variants.columns}) > 1:
        log.warning("the tables come from different traits or samples: their ORIGIN columns differ")
    selection = apply_filter(layers, fdr, guarantee)
    for index in range(len(layers)):
        _log_layer(selection, index)
    return selection


def apply_filter(layers: list[Layer], fdr: Sequence[float], guarantee: bool = False) -> Selection:
    targets = list(fdr) * (len(layers) // len(fdr))
    e = None
    if guarantee and any(layer.statistics.draws > 1 for layer in layers):
        e = [e_values(layer.statistics, target) for layer, target in zip(layers, targets)]
    elif guarantee:
        targets = [target / guarantee_constant(layer.statistics.copies) for target, layer in zip(targets, layers)]
        if len(layers) == 1:
            log.warning("--guarantee lowers the target to %.3g, which one layer does not need", targets[0])
    curves = [*map(e_curve, e)] if e else [FdpCurve.pooled(layer.statistics) for layer in layers]
    outcome = multilayer_filter(curves, [layer.groups for layer in layers], targets)
    return Selection(layers, targets, outcome.selected, outcome.thresholds, outcome.q_values, e)


def check_options(layers: int, fdr: Sequence[float], names: Sequence[str]) -> None:
    if not layers:
        raise UsageError("no importance table is given")
    if len(fdr) not in (1, layers):
        raise UsageError(f"--fdr: {len(fdr)} targets for {layers} table(s); give one, or one for each table")
    for target in fdr:
        if not 0 < target < 1:
            raise UsageError(f"--fdr: {target} is not between 0 and 1")
    if not len(set(names)) == len(names) == layers:
        raise UsageError(f"each of the {layers} layers needs a name of its own; given: {', '.join(names)}")


def _log_layer(selection: Selection, index: int) -> None:
    layer, target, layered = selection.layers[index], selection.targets[index], len(selection.layers) > 1
    label, groups, statistics = f"{layer.name}: " if layered else "", len(layer.scores), layer.statistics
    if found := int(holding(layer.groups, selection.selected).sum()):
        noun = "discovery" if found == 1 else "discoveries"
        log.info("%s%s %s among %s groups at an FDR of %.3g", label, f"{found:,}", noun, f"{groups:,}", target)
        return
    # With nothing selected, Q is often 1 throughout; the plain filter's q-values still say how near the data came.
    alone = " in this layer alone" * layered + " without --guarantee" * bool(selection.e_values)
    message = "%sno discoveries at an FDR of %.3g; the smallest q reached is %.3g%s"
    log.warning(message, label, target, selection.smallest_q(index), alone)
    needed = selection.fewest(index)
    clear = int((statistics.w > statistics.tau[~statistics.wins].max(initial=0)).sum())
    if groups < needed:
        message = "%stoo few groups: with M = %d, this FDR needs at least %d discoveries, and there are only %d groups"
        log.warning(message, label, statistics.copies, needed, groups)
    elif 0 < clear < needed and not alone:
        message = "%d group(s) outscore every copy, but this FDR needs %d; see --all, or make --draws %.0f"
        log.warning(message, clear, needed, np.ceil((1 - ROUNDING) / (statistics.copies * target * clear)))
