"""All that the report and the figures show of one trait. None of it describes an individual."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.config import TrainSettings
from hidemk_cli.errors import ArtifactError
from hidemk_cli.inputs.chromosomes import ANY_SPECIES, canonical_names
from hidemk_cli.inputs.genes import Genes
from hidemk_cli.models.fit import Fit, FollowUp
from hidemk_cli.models.tables import SMALLEST_P, pairs_table, unresolved_table
from hidemk_cli.results.annotation import annotate_table, nearest_genes
from hidemk_cli.results.cells import known
from hidemk_cli.runtime import random_stream
from hidemk_cli.selection.discoveries import Selection

LOCUS_GAP = 100_000  # discoveries that lie closer than this many bases share a locus
# The copies are diagnosed in about a second: on at most this many variants, and this many genotypes.
DIAGNOSED_VARIANTS, DIAGNOSED_GENOTYPES = 4000, 45_000_000
_STATISTICS = ("CHROM", "POS", "ID", "GROUP", "START", "END", "TAU", "W", "SELECTED")


@dataclass(frozen=True)
class Diagnosis:
    groups: pl.DataFrame
    blocks: int  # how many were checked
    all_blocks: int
    problems: list[str]


@dataclass(frozen=True)
class Findings:
    selection: Selection
    fits: Sequence[Fit] = ()  # one for each layer; none for bare importance tables
    trait: str | None = None
    genes: Genes | None = None
    guarantee: bool = False
    follow_up: FollowUp | None = None  # of this selection, in the rows of its first layer

    @property
    def layered(self) -> bool:
        return len(self.selection.layers) > 1

    @property
    def draws(self) -> int:
        return self.selection.layers[0].statistics.draws

    @property
    def summary(self) -> dict[str, Any]:
        """The trait's entry in the first fit's manifest."""
        return self.fits[0].traits[self.fits[0].trait_index(self.trait)]

    def layer_title(self, layer: int) -> str:
        """Empty where there is only one."""
        return f"Layer {self.selection.layers[layer].name}" if self.layered else ""

    @cached_property
    def variants(self) -> pl.DataFrame:
        """What the figures show of each variant, in genome order. R2 is with the lead that it is most linked to."""
        layer, follow_up = self.selection.layers[0], self.follow_up
        table, rows = layer.variants, pl.int_range(pl.len())

        def numbers(name: str) -> pl.Expr:
            return (pl.col(name) if name in table.columns else pl.lit(None)).cast(pl.Float64, strict=False)

        return table.select(
            "POS",
            "ID",
            "GROUP",
            CONTIG=canonical_names(table["CHROM"], ANY_SPECIES),
            SCORE=pl.Series(layer.originals),
            LOG_P=-numbers("P").fill_nan(None).clip(SMALLEST_P, 1).log10(),
            PIP=numbers("PIP").fill_nan(None).clip(0, 1),
            IN_SET=numbers("SIGNAL").is_not_null(),
            R2=pl.Series(follow_up.r2) if follow_up else None,
            SELECTED=pl.Series(self.selection.selected),
            LEAD=rows.is_in(self.selection.leads(0).tolist()),
            UNRESOLVED=rows.is_in(follow_up.unresolved[:, 0].tolist() if follow_up else []),
        )

    @cached_property
    def pairs(self) -> pl.DataFrame:
        return pairs_table(self.selection.layers[0].variants, self.follow_up) if self.follow_up else pl.DataFrame()

    @cached_property
    def unresolved(self) -> pl.DataFrame:
        if not self.follow_up:
            return pl.DataFrame()
        return self.named(unresolved_table(self.selection.layers[0].variants, self.follow_up)).sort("JOINT_P")

    @cached_property
    def groups(self) -> list[pl.DataFrame]:
        """For each layer, every group's lead variant, span and statistics, in genome order."""
        tables = (self.selection.table(layer, everything=True) for layer in range(len(self.selection.layers)))
        return [table.select(*_STATISTICS, CONTIG=canonical_names(table["CHROM"], ANY_SPECIES)) for table in tables]

    @cached_property
    def discoveries(self) -> pl.DataFrame:
        """The first layer's, each with its CONTIG and its LOCUS, which counts from 1 in genome order."""
        found = self.named(self.selection.table())
        found = found.with_columns(CONTIG=canonical_names(found["CHROM"], ANY_SPECIES))
        spans = found.select("CONTIG", "START", "END").with_row_index("ROW")
        spans = spans.sort(pl.min("ROW").over("CONTIG"), "START", "ROW")
        reach = pl.col("END").cum_max().shift().over("CONTIG")
        opens = (pl.col("START") - reach > LOCUS_GAP).fill_null(True)
        return found.with_columns(spans.with_columns(LOCUS=opens.cum_sum()).sort("ROW")["LOCUS"])

    @cached_property
    def loci(self) -> pl.DataFrame:
        """The strongest discovery of each locus, with the START and END of them all; the strongest locus first."""
        whole = self.discoveries.with_columns(pl.min("START").over("LOCUS"), pl.max("END").over("LOCUS"))
        return strongest(whole).unique("LOCUS", keep="first", maintain_order=True)

    def named(self, groups: pl.DataFrame) -> pl.DataFrame:
        """With a NAME for each row: the gene at its lead variant or nearest to it, or else that variant's ID."""
        gene = known("GENE").str.split(",").list.first() if "GENE" in groups.columns else pl.lit(None)
        if self.genes:
            groups = annotate_table(groups, self.genes, source="the scores")
            gene = nearest_genes().list.first()
        return groups.with_columns(NAME=pl.coalesce(gene, "ID"))

    @property
    def for_comparison(self) -> list[str]:
        """The parts of the method under which the FDR can exceed the target."""
        parts = []
        for fit in self.fits:
            method, recipe = (fit.manifest["settings"][name] for name in ("method", "recipe"))
            if TrainSettings(method=method, recipe=recipe).for_comparison:
                parts.append("the marginal method" if method == "marginal" else f"the {recipe} recipe")
            if fit.plan["settings"]["generator"] == "residual":
                parts.append("the residual generator")
        return list(dict.fromkeys(parts))

    @cached_property
    def networks(self) -> dict[int, dict[str, np.ndarray]]:
        """By layer, where it has a network: the stored arrays of the first draw that kept one, or else tried one."""
        found = {}
        for layer, fit in enumerate(self.fits):
            if tried := [draw.stored for draw in fit.draws(fit.trait_index(self.trait)) if "curves" in draw.stored]:
                found[layer] = max(tried, key=lambda stored: kept_members(stored).any())
        return found

    @property
    def kept_networks(self) -> list[int]:
        """The layers in which one scored."""
        return [layer for layer, stored in self.networks.items() if kept_members(stored).any()]

    @cached_property
    def diagnoses(self) -> dict[int, Diagnosis]:
        """Of the first draw, by layer, for the layers whose knockoffs are still where the fit left them."""
        found = (_diagnose(fit, 1 / len(self.fits)) for fit in self.fits)
        return {layer: diagnosis for layer, diagnosis in enumerate(found) if diagnosis}


def strongest(groups: pl.DataFrame) -> pl.DataFrame:
    return groups.sort("W", descending=True, maintain_order=True)


def kept_members(stored: dict[str, np.ndarray]) -> np.ndarray:
    """Which networks of an ensemble score anything."""
    return np.any(stored["member_scores"], axis=(1, 2, 3))


@lru_cache(maxsize=8)  # traits share their copies
def _diagnose(fit: Fit, share: float) -> Diagnosis | None:
    from hidemk_cli.knockoffs.diagnostics import diagnose, problems
    from hidemk_cli.knockoffs.store import open_knockoffs

    try:
        knockoffs = open_knockoffs(fit.knockoffs_path)
        if getattr(knockoffs.folder, "identity", None) != fit.manifest["inputs"]["knockoffs"]:
            return None
        total = len(knockoffs.blocks)
        affordable = share * min(DIAGNOSED_VARIANTS, DIAGNOSED_GENOTYPES / knockoffs.sample_count)
        count = int(np.clip(total * affordable / len(knockoffs.variants), 1, total))
        groups = diagnose(knockoffs, blocks=sorted(random_stream(0, "diagnosed").permutation(total)[:count].tolist()))
    except ArtifactError, PermissionError:  # the folder holds genotypes, and is readable by its owner alone
        return None
    return Diagnosis(groups, count, total, problems(groups))
