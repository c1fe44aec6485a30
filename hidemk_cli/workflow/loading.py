"""One trait's findings from a run's folder, from fit folders, or from importance tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.artifacts import Artifact
from hidemk_cli.config import Options, SelectSettings
from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.genes import Genes, read_genes
from hidemk_cli.inputs.importance import read_importance
from hidemk_cli.inputs.text import source_name
from hidemk_cli.models.fit import Fit, FollowUp
from hidemk_cli.models.tables import ROW, importance_table
from hidemk_cli.results.report.findings import Findings
from hidemk_cli.selection.discoveries import select_groups
from hidemk_cli.workflow.layout import FOLLOW_UP, GENES, RUN, Layout, layer_name, safe_names


class Results:
    """Several places are layers. The keywords, where given, replace a run's own settings or the defaults."""

    def __init__(
        self,
        places: Sequence[str | Path],
        *,
        genes: str | Path | None = None,
        chr_set: int | None = None,
        fdr: float | Sequence[float] = (),
        guarantee: bool | None = None,
    ) -> None:
        paths = [Path(place) for place in places]
        if not paths:
            raise UsageError("expected a run's folder, fit folders or importance tables")
        folders = [Artifact(path) for path in paths if path.is_dir()]
        if 0 < len(folders) < len(paths):
            odd = next(path for path in paths if not path.is_dir())
            raise UsageError(f"{odd}: is not a folder; give fit folders or importance tables, not both")
        self.run = folders[0] if len(folders) == 1 and folders[0].manifest["kind"] == RUN.name else None
        recorded = self.run.manifest["select"] if self.run else {}
        given = {"fdr": None if fdr == () else fdr, "guarantee": guarantee}
        asked = recorded | {name: value for name, value in given.items() if value is not None}
        self.select = Options((SelectSettings,), None, asked)[SelectSettings]
        self.changed = bool(genes) or self.select != Options((SelectSettings,), None, recorded)[SelectSettings]

        if self.run:
            self.layout = Layout(self.run.manifest["layers"], self.run.manifest["traits"])
            self.paths = [self.run.path / self.layout.fit(layer) for layer in range(len(self.layout.layers))]
        else:
            self.layout, self.paths = Layout(safe_names([layer_name(path) for path in paths]), []), list(paths)
        self.fits = [Fit(path) for path in self.paths] if folders else []
        chr_set = chr_set or (self.fits[0].plan["chr_set"] if self.fits else None)
        self.genes = read_genes(Path(genes), chr_set) if genes else self._stored_genes(chr_set)

    def _stored_genes(self, chr_set: int | None) -> Genes | None:
        if not self.run or GENES not in self.run.manifest["files"]:
            return None
        table = self.run.table(GENES, {"START": pl.Int64, "END": pl.Int64}).rename({"#CHROM": "CHROM"})
        return Genes(str(self.run.path / GENES), None, table, chr_set)

    def _follow_up(self, trait: int) -> FollowUp | None:
        if self.run and (name := self.layout.beside(trait, FOLLOW_UP)) in self.run.manifest["files"]:
            return FollowUp(**self.run.arrays(name))
        return self.fits[0].follow_up(trait)

    def findings(self, trait: str | None) -> Findings:
        """For bare tables, `trait` is only a title."""
        follow_up = None
        if self.fits:
            trait = self.fits[0].traits[index := self.fits[0].trait_index(trait)]["name"]
            follow_up = self._follow_up(index)
            tables = [importance_table(self.fits[0], index, follow_up).with_row_index(ROW)]
            tables += [importance_table(fit, fit.trait_index(trait)) for fit in self.fits[1:]]
        else:
            tables = [read_importance(path) for path in self.paths]
        sources = [source_name(path) for path in self.paths]
        if tables[0].is_empty():
            raise UsageError(f"{sources[0]}: has no variants to show")
        if self.genes:
            self.genes.check_matches(
                tables[0]["CHROM"].unique(), self.fits[0].plan["build"] if self.fits else None, sources[0]
            )
        fdr, guarantee = self.select.fdr, self.select.guarantee
        selection = select_groups(tables, fdr=fdr, names=self.layout.layers, sources=sources, guarantee=guarantee)
        if follow_up:
            follow_up = follow_up.reordered(selection.layers[0].variants[ROW].to_numpy())
            follow_up = follow_up if np.array_equal(np.sort(follow_up.leads), selection.leads(0)) else None
        return Findings(selection, self.fits, trait, self.genes, guarantee, follow_up)
