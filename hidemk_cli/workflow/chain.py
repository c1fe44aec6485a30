"""The five steps in a row, with every input checked before the first of them starts."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from hidemk_cli.artifacts import Workspace, digest
from hidemk_cli.config import (
    CovariateInputs,
    General,
    GenotypeInputs,
    KnockoffSettings,
    Options,
    SelectSettings,
    TrainSettings,
    TraitInputs,
)
from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.traits import Trait
from hidemk_cli.knockoffs import generate
from hidemk_cli.knockoffs.groups import parse_grouping
from hidemk_cli.knockoffs.store import Knockoffs, open_knockoffs
from hidemk_cli.models import study
from hidemk_cli.models.fit import Fit
from hidemk_cli.models.training import settings_record, write_fit
from hidemk_cli.results.annotation import annotate_table
from hidemk_cli.results.formats import write_table
from hidemk_cli.runtime import choose_device, log
from hidemk_cli.selection.discoveries import check_options, select_groups
from hidemk_cli.workflow.layout import GENES, RUN, Layout, layer_names


class Chain:
    def __init__(self, out: Path, options: Options, layers: Sequence[str], *, report: bool, force: bool) -> None:
        self.out, self.options, self.report, self.force = out, options, report, force
        inputs, tables, first = options[GenotypeInputs], options[CovariateInputs], options[KnockoffSettings]
        self.settings = [replace(first, groups=spec) for spec in layers or [first.groups]]
        if len(self.settings) > 1 and first.draws > 1:
            raise UsageError("--draws with several --layers: no theory covers the two together")
        names = layer_names([settings.groups for settings in self.settings])
        check_options(len(names), options[SelectSettings].fdr, names)
        self.genes = generate.genes_of(inputs)

        genotypes = generate.open_inputs(inputs)
        self.traits = study.traits_for(genotypes.samples, genotypes.pedigree_traits, options[TraitInputs], tables)
        source = generate.read_source(genotypes, inputs, tables, self.settings[0], self.genes, self.traits)
        later = (parse_grouping(settings.groups, self.genes) for settings in self.settings[1:])
        self.sources = [source, *(replace(source, grouping=grouping) for grouping in later)]
        samples = genotypes.samples.filter(source.cohort.kept)
        traits = [Trait(trait.name, trait.values[source.cohort.kept], trait.binary) for trait in self.traits]
        study.refuse_reuse(traits, [study.origin(trait, samples) for trait in traits], genotypes.origins)
        for trait in traits:
            study.check_trait(trait, source.cohort.covariates)
        self._kept_traits = traits
        self.layout = Layout(names, [trait.name for trait in traits])

    def workspace(self) -> Workspace:
        options, layout = self.options, self.layout
        seed = options[General].seed
        reports = [layout.report(trait) for trait in range(len(layout.traits))]
        recipe = {
            "seed": seed,
            "layers": layout.layers,
            "traits": layout.traits,
            "knockoffs": {
                name: generate.recipe(source, own, seed)
                for name, source, own in zip(layout.layers, self.sources, self.settings)
            },
            "train": settings_record(options[TrainSettings]),
            "select": asdict(options[SelectSettings]),
            "inputs": {
                "traits": study.traits_digest(self.traits),
                "genes": digest(self.genes and self.genes.table.write_csv()),
            },
            "outputs": layout.tables() + reports + [GENES] * bool(self.genes),
        }
        return Workspace(self.out, RUN, recipe, force=self.force)

    def draw(self, *, shard: str | None = None, prepare_only: bool = False) -> None:
        """The first layer prepares the cohort for all."""
        first = self.out / self.layout.knockoffs(0)
        for layer, (source, settings) in enumerate(zip(self.sources, self.settings)):
            generate.write_knockoffs(
                source,
                self.out / self.layout.knockoffs(layer),
                settings,
                self.options[General],
                shard=shard,
                prepare_only=prepare_only,
                force=self.force,
                cohort_of=first if layer else None,
                check=self._refuse_batches,
            )

    def _refuse_batches(self, knockoffs: Knockoffs) -> None:
        if self.options[TrainSettings].families == "auto":
            study.refuse_batches(self._kept_traits, knockoffs)

    def run(self) -> None:
        """Reports follow the manifest and stay out of it, so that they can be deleted, added or written again."""
        general = replace(self.options[General], device=choose_device(self.options[General].device))
        with self.workspace() as workspace:
            if not workspace.finished:
                self._analyse(workspace, general)
            if self.report:
                from hidemk_cli.workflow.presenting import complete_reports

                complete_reports(self.out, self.layout)

    def _analyse(self, workspace: Workspace, general: General) -> None:
        layout, settings = self.layout, self.options[TrainSettings]
        self.draw()
        for layer in range(len(layout.layers)):
            knockoffs = open_knockoffs(self.out / layout.knockoffs(layer))
            if self.genes:
                self.genes.check_matches(knockoffs.variants["CHROM"].unique(), knockoffs.plan["build"], "the genotypes")
            # No table is read again, as it may have come through a pipe. The folder holds the covariates.
            same = settings.families == self.settings[0].families
            families = "auto" if same else settings.families
            joined = study.join_study(knockoffs, self._kept_traits, knockoffs.covariates, families)
            write_fit(knockoffs, joined, self.out / layout.fit(layer), settings, general, force=self.force)
        if self.genes:
            workspace.save_table(GENES, self.genes.table.rename({"CHROM": "#CHROM"}))
        fits = [Fit(self.out / layout.fit(layer)) for layer in range(len(layout.layers))]
        for trait in range(len(layout.traits)):
            self._write_results(workspace, fits, trait)
        workspace.finish({})

    def _write_results(self, workspace: Workspace, fits: list[Fit], trait: int) -> None:
        layout, select = self.layout, self.options[SelectSettings]
        tables = [fit.importance(trait) for fit in fits]
        selection = select_groups(tables, fdr=select.fdr, names=layout.layers, guarantee=select.guarantee)
        for layer, importance in enumerate(tables):
            found = selection.table(layer)
            found = annotate_table(found, self.genes, source="the genotypes") if self.genes else found
            outputs = {layout.importance(trait, layer): importance, layout.discoveries(trait, layer): found}
            for name, table in (outputs | ({} if layer else {layout.discoveries(trait): found})).items():
                with workspace.writing(name) as stream:
                    write_table(table, stream)
        log.info("trait %s: see %s", layout.traits[trait], self.out / layout.discoveries(trait))
