"""Where a run's copies come from: genotypes, or finished folders. Either way its inputs are read once, and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from hidemk_cli.config import CovariateInputs, General, GenotypeInputs, KnockoffSettings, Options, TraitInputs
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.covariates import Covariates
from hidemk_cli.inputs.environment import Environment, find_environment
from hidemk_cli.inputs.genes import Genes, read_genes
from hidemk_cli.inputs.genotypes import Genotypes
from hidemk_cli.inputs.traits import Trait
from hidemk_cli.knockoffs import generate
from hidemk_cli.knockoffs.groups import parse_grouping
from hidemk_cli.knockoffs.preparation import Source
from hidemk_cli.knockoffs.store import Knockoffs, open_knockoffs
from hidemk_cli.models import study
from hidemk_cli.workflow.layout import layer_names, safe_names


@dataclass(frozen=True)
class RunInputs:
    """Lists have an entry for each layer. Traits, covariates and the environment are of the copies' samples."""

    names: list[str]
    settings: list[KnockoffSettings]
    recipes: list[object]
    sources: list[Source]  # none with finished folders
    folders: list[Knockoffs]  # none with genotypes
    genes: Genes | None
    traits: list[Trait]
    covariates: Covariates  # beyond those that the copies are drawn given
    environment: Environment | None


def from_genotypes(options: Options, layers: Sequence[str], genotypes: Genotypes | None = None) -> RunInputs:
    inputs, tables, asked = options[GenotypeInputs], options[CovariateInputs], options[TraitInputs]
    settings = [
        replace(options[KnockoffSettings], groups=spec) for spec in layers or [options[KnockoffSettings].groups]
    ]
    genes, genotypes = generate.genes_of(inputs), genotypes or generate.open_inputs(inputs)
    traits = study.traits_for(genotypes.samples, genotypes.pedigree_traits, asked, tables)
    source = generate.read_source(genotypes, inputs, tables, settings[0], genes, traits, asked.interact)
    sources = [source, *(replace(source, grouping=parse_grouping(own.groups, genes)) for own in settings[1:])]
    samples, covariates = genotypes.samples.filter(source.cohort.kept), source.cohort.covariates
    traits = [trait.of(source.cohort.kept) for trait in traits]
    environment = find_environment(asked.interact, samples, covariates)
    study.refuse_reuse(traits, [study.origin(trait, samples) for trait in traits], genotypes.origins)
    for trait in traits:
        study.check_trait(trait, covariates)
    recipes: list[object] = [generate.recipe(*pair, options[General].seed) for pair in zip(sources, settings)]
    names = layer_names([own.groups for own in settings])
    return RunInputs(
        names, settings, recipes, sources, [], genes, traits, Covariates([], covariates.values[:, :0]), environment
    )


def from_folders(options: Options, paths: Sequence[Path]) -> RunInputs:
    folders, inputs = [open_knockoffs(path) for path in paths], options[GenotypeInputs]
    for other in folders[1:]:
        if not (
            other.samples["IID"].equals(folders[0].samples["IID"])
            and other.variants["ID"].equals(folders[0].variants["ID"])
        ):
            raise InputError(f"{other.folder.path}: its samples or variants are not those of {paths[0]}")
    genes = read_genes(inputs.genes, inputs.chr_set or folders[0].plan["chr_set"]) if inputs.genes else None
    given = study.read_for_copies(folders[0], options[TraitInputs], options[CovariateInputs])
    known = {declared.name for declared in fields(KnockoffSettings)}
    settings = [
        KnockoffSettings(**{name: each.settings[name] for name in known & {*each.settings}}) for each in folders
    ]
    names = safe_names([path.absolute().name.removeprefix("knockoffs.") for path in paths])
    recipes: list[object] = [getattr(each.folder, "identity", None) for each in folders]
    return RunInputs(names, settings, recipes, [], folders, genes, *given)
