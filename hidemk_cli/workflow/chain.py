"""The five steps in a row, with every input checked before the first of them starts."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from hidemk_cli.artifacts import Workspace, digest, reading
from hidemk_cli.config import (
    Conditions,
    General,
    Options,
    SelectSettings,
    TrainSettings,
    TraitInputs,
)
from hidemk_cli.devices import choose_device
from hidemk_cli.errors import UsageError
from hidemk_cli.knockoffs import generate
from hidemk_cli.knockoffs.store import Knockoffs, open_knockoffs
from hidemk_cli.models import study
from hidemk_cli.models.conditions import condition_ids, rows_named
from hidemk_cli.models.fit import Claims, Fit, FollowUp
from hidemk_cli.models.tables import ROW, importance_table, pairs_table, unresolved_table, weights_table
from hidemk_cli.models.training import Crew, check_questions, settings_record
from hidemk_cli.results.annotation import annotate_table
from hidemk_cli.results.formats import write_table
from hidemk_cli.runtime import log, quietly
from hidemk_cli.selection.discoveries import apply_filter, check_options, select_groups
from hidemk_cli.selection.layers import build_layers
from hidemk_cli.workflow.copies import from_folders, from_genotypes
from hidemk_cli.workflow.fitting import claims_of, write_fit
from hidemk_cli.workflow.layout import FOLLOW_UP, GENES, PAIRS, RUN, SETS, UNRESOLVED, WEIGHTS, Layout


@dataclass(frozen=True)
class _Fitted:
    fit: Fit
    study: study.Study
    crew: Crew

    def follow_up(self, trait: int, claims: Claims) -> FollowUp:
        """The fit has that of the default target, with its layer alone."""
        if (stored := self.fit.follow_up(trait)) and np.array_equal(stored.leads, claims.leads):
            return stored
        from hidemk_cli.models.description.follow_up import follow_up

        with quietly():
            given = self.study.response(trait)[0], self.fit.description(trait), claims
        (found,) = self.crew.run(lambda originals, _: follow_up(originals, *given), [(None, trait)])
        return found


class Chain:
    def __init__(
        self, out: Path, options: Options, layers: Sequence[str], folders: Sequence[Path], *, report: bool, force: bool
    ) -> None:
        """With `folders` of finished copies, it draws none."""
        self.out, self.options, self.report, self.force = out, options, report, force
        count = len(folders or layers) or 1
        check_options(count, options[SelectSettings].fdr, [*map(str, range(count))])
        check_questions(options[TrainSettings], options[TraitInputs])
        self.conditions = condition_ids(options[Conditions].condition)
        self.inputs = inputs = from_folders(options, folders) if folders else from_genotypes(options, layers)
        self.sources, self.settings, self.genes, self.traits = (
            inputs.sources,
            inputs.settings,
            inputs.genes,
            inputs.traits,
        )
        self.layout = Layout(inputs.names, [trait.name for trait in self.traits])
        self._places = list(folders) or [out / self.layout.knockoffs(layer) for layer in range(count)]
        for knockoffs in inputs.folders:
            if knockoffs.folder.path.resolve() == out.resolve():
                raise UsageError(f"--out {out}: is the folder of the copies; choose another")
            self._check(knockoffs)

    def workspace(self) -> Workspace:
        options, layout = self.options, self.layout
        seed = options[General].seed
        reports = [layout.report(trait) for trait in range(len(layout.traits))]
        recipe = {
            "seed": seed,
            "layers": layout.layers,
            "traits": layout.traits,
            "knockoffs": dict(zip(layout.layers, self.inputs.recipes)),
            "train": settings_record(options[TrainSettings]),
            "select": asdict(options[SelectSettings]),
            "inputs": {
                "traits": study.traits_digest(self.traits),
                "genes": digest(self.genes and self.genes.table.write_csv()),
                **({"covariates": digest(self.inputs.covariates.values)} if self.inputs.folders else {}),
                **study.questions_record(self.inputs.environment, self.conditions),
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
                check=self._check,
            )

    def _check(self, knockoffs: Knockoffs) -> None:
        """What can be known only once the cohort is prepared."""
        rows_named(self.conditions, knockoffs)
        if self.genes:
            self.genes.check_matches(knockoffs.variants["CHROM"].unique(), knockoffs.plan["build"], "the genotypes")
        if self.options[TrainSettings].families == "auto":
            study.refuse_batches(self.traits, knockoffs)

    def _general(self) -> General:
        return replace(self.options[General], device=choose_device(self.options[General].device))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with ExitStack() as held:
            for place in self._places:
                held.enter_context(reading(place))
            yield

    def studies(self) -> Iterator[tuple[Knockoffs, study.Study, Path]]:
        """Each layer's finished copies, the traits joined to them, and the place of its fit."""
        families = self.options[TrainSettings].families
        for layer, knockoffs in enumerate(map(open_knockoffs, self._places)):
            # No table is read again, as it may have come through a pipe. The folder holds the covariates.
            spec = "auto" if self.sources and families == self.settings[0].families else families
            joined = study.join_study(
                knockoffs, self.traits, self.inputs.covariates, spec, self.inputs.environment, self.conditions
            )
            yield knockoffs, joined, self.out / self.layout.fit(layer)

    def train(self, shard: str) -> None:
        general = self._general()
        self.draw(shard="1/1", prepare_only=True)  # which checks that the copies are this run's
        with self._reading():
            for given in self.studies():
                write_fit(*given, self.options[TrainSettings], general, force=self.force, shard=shard)

    def run(self) -> None:
        """Reports follow the manifest and stay out of it, so that they can be deleted, added or written again."""
        general = self._general()
        with self.workspace() as workspace:
            if not workspace.finished:
                self.draw()
                with self._reading():
                    self._analyse(workspace, general)
            if self.report:
                from hidemk_cli.workflow.presenting import complete_reports

                complete_reports(self.out, self.layout)

    def _analyse(self, workspace: Workspace, general: General) -> None:
        layout, settings = self.layout, self.options[TrainSettings]
        fitted = []
        for knockoffs, joined, out in self.studies():
            write_fit(knockoffs, joined, out, settings, general, force=self.force)
            fitted.append(_Fitted(Fit(out), joined, Crew(knockoffs, settings, general)))
        if self.genes:
            workspace.save_table(GENES, self.genes.table.rename({"CHROM": "#CHROM"}))
        for trait in range(len(layout.traits)):
            self._write_results(workspace, fitted, trait)
        workspace.finish({})

    def _write_results(self, workspace: Workspace, fitted: list[_Fitted], trait: int) -> None:
        layout, select, names = self.layout, self.options[SelectSettings], self.layout.layers
        numbered = [importance_table(each.fit, trait).with_row_index(ROW) for each in fitted]
        with quietly():
            selection = apply_filter(build_layers(numbered, names, names), select.fdr, select.guarantee)
        follow_ups = [each.follow_up(trait, claims_of(selection, layer)) for layer, each in enumerate(fitted)]
        tables = [importance_table(each.fit, trait, own) for each, own in zip(fitted, follow_ups)]
        selection = select_groups(tables, fdr=select.fdr, names=names, guarantee=select.guarantee)
        found = {layout.discoveries(trait, layer): selection.table(layer) for layer in range(len(names))}
        found[layout.discoveries(trait)] = selection.table()
        found[layout.beside(trait, SETS)] = selection.table(sets=True)
        found[layout.beside(trait, UNRESOLVED)] = unresolved = unresolved_table(tables[0], follow_ups[0])
        if self.genes:
            found = {name: annotate_table(table, self.genes, source="the genotypes") for name, table in found.items()}
        found[layout.beside(trait, PAIRS)] = pairs_table(tables[0], follow_ups[0])
        found[layout.beside(trait, WEIGHTS)] = weights_table(fitted[0].fit, trait)
        for name, table in (found | {layout.importance(trait, at): each for at, each in enumerate(tables)}).items():
            with workspace.writing(name) as stream:
                write_table(table, stream)
        workspace.save_arrays(layout.beside(trait, FOLLOW_UP), asdict(follow_ups[0]))
        more = f", and {UNRESOLVED} for {len(unresolved)} more associated" * bool(len(unresolved))
        log.info("trait %s: see %s%s", layout.traits[trait], self.out / layout.discoveries(trait), more)
