"""From importance tables to the table of discoveries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.runtime import log
from hidemk_cli.selection.columns import make_room
from hidemk_cli.selection.evalues import e_bh_q_values, e_values
from hidemk_cli.selection.guarantee import guarantee_constant
from hidemk_cli.selection.knockoff_filter import ROUNDING, Floats, Indices, Mask, meets, q_values
from hidemk_cli.selection.layers import Layer, build_layers
from hidemk_cli.selection.multilayer import holding, multilayer_filter


@dataclass(frozen=True)
class Selection:
    """What a filter selected. Each list has one entry for each layer."""

    layers: list[Layer]
    targets: list[float]  # as applied, so after any division for the guarantee
    selected: Mask  # for each variant, in genome order
    thresholds: list[float]  # on tau; inf with no discovery
    q_values: list[Floats]
    e_values: Floats | None = None  # with several draws

    def table(self, layer: int = 0, *, everything: bool = False, variants: bool = False) -> pl.DataFrame:
        """A layer's discoveries in genome order, one row a group, led by its best variant.

        `everything` lists what is not selected too, and adds SELECTED. `variants` gives each variant a row.
        """
        if not 0 <= layer < len(self.layers):
            raise UsageError(f"there is no layer {layer + 1}: the layers are numbered from 1 to {len(self.layers)}")
        chosen = self.layers[layer]
        rows = np.arange(len(self.selected)) if variants else self._leads(chosen)
        if not everything:
            rows = rows[self.selected[rows]]
        added = [pl.Series(name, values[chosen.groups[rows]]) for name, values in self._group_columns(layer).items()]
        if len(self.layers) > 1:
            added += [each.variants["GROUP"].gather(rows).alias(f"GROUP_{each.name}") for each in self.layers]
        if everything:
            added.append(pl.Series("SELECTED", self.selected[rows]))
        listed = make_room(chosen.variants[rows], [column.name for column in added])
        first = [*VARIANT_COLUMNS, "GROUP"]
        return listed.select(*first, *added).hstack(listed.drop(first))

    def _leads(self, layer: Layer) -> Indices:
        """The row of each group's highest score, among its selected variants if it has any; the first of a tie."""
        competing = self.selected | ~holding(layer.groups, self.selected)[layer.groups]
        best = np.zeros(len(layer.scores))
        np.maximum.at(best, layer.groups[competing], layer.originals[competing])
        rows = np.flatnonzero(competing & (layer.originals == best[layer.groups]))
        return np.sort(rows[np.unique(layer.groups[rows], return_index=True)[1]])

    def _group_columns(self, index: int) -> dict[str, np.ndarray]:
        layer = self.layers[index]
        positions, statistics = layer.variants["POS"].to_numpy(), layer.statistics
        start, end = np.full(len(layer.scores), positions.max(initial=0)), np.zeros(len(layer.scores), np.int64)
        np.minimum.at(start, layer.groups, positions)
        np.maximum.at(end, layer.groups, positions)
        return {
            "START": start,
            "END": end,
            "N_VARIANTS": np.bincount(layer.groups),
            "KAPPA": statistics.kappa,
            "TAU": statistics.tau,
            "W": statistics.tau * statistics.wins,
            "Q": self.q_values[index],
            **({} if self.e_values is None else {"E_VALUE": self.e_values}),
        }


def select_groups(
    tables: Sequence[pl.DataFrame],
    *,
    fdr: Sequence[float] = (0.1,),
    names: Sequence[str] | None = None,
    sources: Sequence[str] | None = None,
    guarantee: bool = False,
) -> Selection:
    """Apply the knockoff filter to one importance table, e-BH to its draws, or the multilayer filter to several.

    `fdr` has one target, or one for each table. `names` label the layers, and `sources` name the tables in errors.
    `guarantee` divides each target by the multilayer filter's constant for that layer's number of copies.
    """
    names = names or [f"layer{number}" for number in range(1, len(tables) + 1)]
    check_options(len(tables), fdr, names)
    layers = build_layers(tables, names, sources or names)
    if len({layer.variants["ORIGIN"].first() for layer in layers if "ORIGIN" in layer.variants.columns}) > 1:
        log.warning("the tables come from different traits or samples: their ORIGIN columns differ")
    targets = list(fdr) * (len(layers) // len(fdr))
    if guarantee:
        targets = [target / guarantee_constant(layer.statistics.copies) for target, layer in zip(targets, layers)]
        if len(layers) == 1:
            log.warning("--guarantee lowers the target to %.3g, which one layer does not need", targets[0])
    if len(layers[0].draws) > 1:
        selection = _combine_draws(layers[0], targets[0])
    else:
        outcome = multilayer_filter([each.statistics for each in layers], [each.groups for each in layers], targets)
        selection = Selection(layers, targets, outcome.selected, outcome.thresholds, outcome.q_values)
    for index in range(len(layers)):
        _log_layer(selection, index)
    return selection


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


def _combine_draws(layer: Layer, target: float) -> Selection:
    e = e_values(layer.draws, target)
    q = e_bh_q_values(e)
    found = meets(q, target)
    least_tau = float(layer.statistics.tau[found].min(initial=np.inf))
    return Selection([layer], [target], found[layer.groups], [least_tau], [q], e)


def _log_layer(selection: Selection, index: int) -> None:
    layer, target = selection.layers[index], selection.targets[index]
    layered, redrawn = len(selection.layers) > 1, len(layer.draws) > 1
    label = f"{layer.name}: " if layered else ""
    groups, copies = len(layer.scores), layer.statistics.copies
    if found := int(holding(layer.groups, selection.selected).sum()):
        noun = "discovery" if found == 1 else "discoveries"
        log.info("%s%s %s among %s groups at an FDR of %.3g", label, f"{found:,}", noun, f"{groups:,}", target)
        return
    # With nothing selected, Q is often 1 throughout; the plain filter's q-values still say how near the data came.
    smallest = selection.q_values[index].min(initial=1)
    alone = min(q_values(draw).min(initial=1) for draw in layer.draws) if layered or redrawn else smallest
    if layered:
        reached = f"{alone:.3g} in this layer alone"
    elif redrawn:
        reached = f"{smallest:.3g} ({alone:.3g} in the best draw alone)"
    else:
        reached = f"{smallest:.3g}"
    log.warning("%sno discoveries at an FDR of %.3g; the smallest q reached is %s", label, target, reached)
    # Each of several draws is filtered at half the target.
    needed = (2 if redrawn else 1) / (copies * target * (1 + ROUNDING))
    if groups < needed:
        message = (
            "%stoo few groups: with M = %d, this FDR needs at least %.0f discoveries, and there are only %d groups"
        )
        log.warning(message, label, copies, np.ceil(needed), groups)
    elif not layered and not redrawn:
        statistics = layer.statistics
        clear = int((statistics.wins & (statistics.tau > statistics.tau[~statistics.wins].max(initial=0))).sum())
        if clear:
            message = (
                "%d group(s) outscore every copy, but with M = %d this FDR needs %.0f; see --all, or draw --copies %.0f"
            )
            log.warning(message, clear, copies, np.ceil(needed), np.ceil(needed * copies / clear))
