"""One function for each command. Keywords are the commands' options with `_` for `-`; docs/api.md has examples.

A keyword beats the `config` file, which beats the defaults. Tables are polars DataFrames. Each function imports what
it needs when it is called, so that `--help` and the light steps start quickly.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hidemk_cli.config import (
    CohortSettings,
    Conditions,
    CovariateInputs,
    General,
    GenotypeInputs,
    KnockoffSettings,
    Options,
    PlantingSettings,
    SelectSettings,
    SlurmSettings,
    TrainSettings,
    TraitInputs,
    as_arguments,
    option_names,
)
from hidemk_cli.devices import choose_device
from hidemk_cli.errors import UsageError
from hidemk_cli.runtime import thread_count
from hidemk_cli.signals import interruptible

if TYPE_CHECKING:
    import polars as pl

    from hidemk_cli.knockoffs.store import Knockoffs

type Place = str | Path
type TableOrPlace = pl.DataFrame | Place

KNOCKOFFS_OPTIONS = (GenotypeInputs, CovariateInputs, KnockoffSettings, General)
TRAIN_OPTIONS = (TraitInputs, Conditions, CovariateInputs, TrainSettings, General)
SELECT_OPTIONS = (SelectSettings, General)
RUN_OPTIONS = (
    GenotypeInputs,
    TraitInputs,
    Conditions,
    CovariateInputs,
    KnockoffSettings,
    TrainSettings,
    SelectSettings,
    SlurmSettings,
    General,
)
REPLICATE_OPTIONS = (GenotypeInputs, TraitInputs, CovariateInputs, General)
SIMULATE_OPTIONS = (CohortSettings, PlantingSettings, General)
CALIBRATE_OPTIONS = (PlantingSettings, TrainSettings, SelectSettings, General)


@interruptible()
def knockoffs(
    *,
    out: Place,
    shard: str | None = None,
    prepare: bool = False,
    force: bool = False,
    config: Place | None = None,
    **options: Any,
) -> Path:
    """Draws knockoff copies of genotypes into the folder `out`."""
    chosen = Options(KNOCKOFFS_OPTIONS, config, options)
    from hidemk_cli.knockoffs import generate

    inputs, settings = chosen[GenotypeInputs], chosen[KnockoffSettings]
    if chosen[General].device == "cuda":
        choose_device("cuda")
    genotypes, genes = generate.open_inputs(inputs), generate.genes_of(inputs)
    source = generate.read_source(genotypes, inputs, chosen[CovariateInputs], settings, genes)
    generate.write_knockoffs(
        source, Path(out), settings, chosen[General], shard=shard, prepare_only=prepare, force=force
    )
    return Path(out)


@interruptible()
def train(
    knockoffs: Place,
    *,
    out: Place,
    shard: str | None = None,
    force: bool = False,
    config: Place | None = None,
    **options: Any,
) -> Path:
    """Fits each trait on originals and copies, into the folder `out`."""
    chosen = Options(TRAIN_OPTIONS, config, options)
    from hidemk_cli.models.conditions import condition_ids
    from hidemk_cli.models.study import read_study
    from hidemk_cli.models.training import check_questions
    from hidemk_cli.workflow.fitting import write_fit

    check_questions(chosen[TrainSettings], chosen[TraitInputs])
    conditions = condition_ids(chosen[Conditions].condition)
    with _opened(knockoffs) as folder:
        settings, general = chosen[TrainSettings], chosen[General]
        study = read_study(folder, chosen[TraitInputs], chosen[CovariateInputs], settings.families, conditions)
        general = replace(general, device=choose_device(general.device))
        write_fit(folder, study, Path(out), settings, general, force=force, shard=shard)
    return Path(out)


def importance(fit: Place, *, pheno_name: str | None = None, weights: bool = False) -> pl.DataFrame:
    """The scores of each variant's original, T0, and of its copies; or its `weights` in a polygenic score."""
    from hidemk_cli.models.fit import Fit
    from hidemk_cli.models.tables import importance_table, weights_table

    folder = Fit(Path(fit))
    return (weights_table if weights else importance_table)(folder, folder.trait_index(pheno_name))


def select(
    *tables: TableOrPlace,
    all: bool = False,
    variants: bool = False,
    sets: bool = False,
    layer: int = 1,
    config: Place | None = None,
    **options: Any,
) -> pl.DataFrame:
    """The discoveries of one importance table or, by the multilayer filter, of one `layer` among several."""
    settings = Options(SELECT_OPTIONS, config, options)[SelectSettings]
    from hidemk_cli.inputs.importance import read_importance
    from hidemk_cli.inputs.text import source_name
    from hidemk_cli.selection.discoveries import select_groups
    from hidemk_cli.workflow.layout import layer_name, safe_names

    paths = [Path(table) if isinstance(table, str | Path) else None for table in tables]
    frames = [read_importance(Path(table)) if isinstance(table, str | Path) else table for table in tables]
    names = safe_names([(path and layer_name(path).strip("-")) or f"layer{n}" for n, path in enumerate(paths, 1)])
    sources = [source_name(path) if path else name for path, name in zip(paths, names)]
    selection = select_groups(frames, fdr=settings.fdr, names=names, sources=sources, guarantee=settings.guarantee)
    return selection.table(layer - 1, everything=all, variants=variants, sets=sets)


def annotate(table: TableOrPlace, *, genes: Place, chr_set: int | None = None) -> pl.DataFrame:
    """Adds GENE, LOCATION and DISTANCE, and CS_GENES for a table with credible sets."""
    from hidemk_cli.inputs.genes import read_genes
    from hidemk_cli.inputs.importance import read_variant_table
    from hidemk_cli.inputs.text import source_name
    from hidemk_cli.results.annotation import annotate_table

    annotation = read_genes(Path(genes), chr_set)
    if isinstance(table, str | Path):
        return annotate_table(read_variant_table(Path(table)), annotation, source=source_name(Path(table)))
    return annotate_table(table, annotation, source="the table")


def write(
    table: pl.DataFrame,
    out: Place | None = None,
    *,
    format: str = "tsv",
    flank: float = 0,
    fasta: Place | None = None,
    chr_set: int | None = None,
    force: bool = False,
) -> None:
    """Writes a table as the commands do: to stdout, or whole or not at all to `out`."""
    from hidemk_cli.results.formats import write_table
    from hidemk_cli.writing import result_stream

    with result_stream(Path(out) if out else None, force=force) as stream:
        write_table(table, stream, format=format, flank=flank, fasta=Path(fasta) if fasta else None, chr_set=chr_set)


def report(
    *paths: Place,
    pheno_name: str | None = None,
    genes: Place | None = None,
    chr_set: int | None = None,
    fdr: float | Sequence[float] = (),
    guarantee: bool | None = None,
    out: Place | None = None,
    force: bool = False,
) -> list[Path]:
    """Writes the HTML report of a run's folder, or of a fit folder or an importance table for each layer.

    With no `out`, it goes into the run's folder if no setting is changed, and otherwise to stdout. Gives the files.
    """
    from hidemk_cli.workflow.loading import Results
    from hidemk_cli.workflow.presenting import write_reports

    results = Results(paths, genes=genes, chr_set=chr_set, fdr=fdr, guarantee=guarantee)
    return write_reports(results, pheno_name, Path(out) if out else None, force=force)


def plot(
    *paths: Place,
    out: Place,
    figure: str | None = None,
    locus: int | str | None = None,
    format: str | None = None,
    pheno_name: str | None = None,
    genes: Place | None = None,
    chr_set: int | None = None,
    fdr: float | Sequence[float] = (),
    guarantee: bool | None = None,
    force: bool = False,
) -> list[Path]:
    """Writes one of the report's figures to a .png, .svg or .pdf file, or all of them to a folder. Gives the files."""
    from hidemk_cli.workflow.loading import Results
    from hidemk_cli.workflow.presenting import write_figures

    results = Results(paths, genes=genes, chr_set=chr_set, fdr=fdr, guarantee=guarantee)
    wanted = None if locus is None else str(locus)
    return write_figures(results, pheno_name, Path(out), figure=figure, locus=wanted, format=format, force=force)


@interruptible()
def run(
    *,
    out: Place,
    layers: str | Sequence[str] = (),
    knockoffs: Place | Sequence[Place] = (),
    report: bool = True,
    slurm: bool = False,
    dry_run: bool = False,
    shard: str | None = None,
    prepare: bool = False,
    train_shard: str | None = None,
    force: bool = False,
    config: Place | None = None,
    **options: Any,
) -> list[str]:
    """All five steps and the report, into the folder `out`. With `slurm`, submits them and gives the job scripts."""
    chosen = Options(RUN_OPTIONS, config, options)
    specs = [spec for part in ([layers] if isinstance(layers, str) else layers) for spec in part.split(",")]
    if specs and options.get("groups"):
        raise UsageError("give --layers or --groups, not both")
    folders = [Path(place) for place in ([knockoffs] if isinstance(knockoffs, str | Path) else knockoffs)]
    drawing = {*option_names(GenotypeInputs, KnockoffSettings)} - {"genes", "chr_set", "families"}
    stated = [name for name, value in options.items() if name in drawing and value not in (None, ())]
    if folders and (stated := stated + ["layers"] * bool(specs) + ["shard"] * bool(shard) + ["prepare"] * prepare):
        raise UsageError(
            f"--{stated[0].replace('_', '-')} is for drawing copies, and those of --knockoffs are finished"
        )
    if not slurm and (
        given := [name for name in option_names(SlurmSettings) if options.get(name)] + ["dry_run"] * dry_run
    ):
        raise UsageError(f"--{given[0].replace('_', '-')} needs --slurm")
    from hidemk_cli.workflow.chain import Chain
    from hidemk_cli.workflow.slurm import submit_run

    chain = Chain(Path(out), chosen, specs, folders, report=report, force=force)
    if slurm:
        local = {name: value for name, value in options.items() if name not in option_names(SlurmSettings)}
        return submit_run(
            chain,
            as_arguments(
                {**local, "config": config, "layers": specs, "knockoffs": folders, "report": report, "out": out}
            ),
            dry_run=dry_run,
        )
    if shard or prepare:
        chain.draw(shard=shard, prepare_only=prepare)
    elif train_shard:
        chain.train(train_shard)
    else:
        chain.run()
    return []


@interruptible()
def replicate(run: Place, *, trait: str | None = None, config: Place | None = None, **options: Any) -> pl.DataFrame:
    """Each of a run's discoveries in a second cohort. `trait` is the run's, where it has several."""
    Options(REPLICATE_OPTIONS, config, options)
    from hidemk_cli.workflow.replication import replicate_run

    return replicate_run(Path(run), trait, config, options)


def simulate(*, out: Place, traits: int = 1, force: bool = False, config: Place | None = None, **options: Any) -> Path:
    """Writes a cohort as OUT.bed, .bim, .fam, .pheno, .covar, .gtf and .causal; with `imputed`, .bgen too."""
    chosen = Options(SIMULATE_OPTIONS, config, options)
    from hidemk_cli.simulation.study import write_study

    write_study(Path(out), chosen[CohortSettings], chosen[PlantingSettings], traits, chosen[General].seed, force)
    return Path(out)


@interruptible()
def calibrate(
    *knockoffs: Place, traits: int = 40, planted_families: Place = "auto", config: Place | None = None, **options: Any
) -> pl.DataFrame:
    """The FDR and the power, with standard errors, on traits planted on a folder's own genotypes."""
    chosen = Options(CALIBRATE_OPTIONS, config, options)
    from hidemk_cli.simulation import calibration

    settings = chosen[PlantingSettings], chosen[TrainSettings], chosen[SelectSettings], chosen[General]
    with ExitStack() as held:
        layers = [held.enter_context(_opened(path)) for path in knockoffs]
        return calibration.calibrate(layers, *settings, traits, str(planted_families))


def diagnose(knockoffs: Place, *, draw: int = 1, config: Place | None = None, **options: Any) -> pl.DataFrame:
    """For each group: how close its copies are to it, and how well they match its frequencies and LD."""
    threads = thread_count(Options((General,), config, options)[General].threads)
    from hidemk_cli.knockoffs import diagnostics

    with _opened(knockoffs, draw) as folder:
        groups = diagnostics.diagnose(folder, draw=draw - 1, threads=threads)
    diagnostics.log_verdict(groups)
    return groups


def export(
    knockoffs: Place, *, format: str = "bed", out: Place | None = None, draw: int = 1, force: bool = False
) -> None:
    """Writes originals and copies as `bed`, `vcf` or `npy`, with `out` as the prefix."""
    from hidemk_cli.results.export import export_knockoffs

    with _opened(knockoffs, draw) as folder:
        export_knockoffs(folder, format, Path(out) if out else None, draw - 1, force)


def info(path: Place) -> dict[str, str]:
    """Describes a folder or a table that hidemk wrote."""
    from hidemk_cli.results.describe import describe

    return describe(Path(path))


@contextmanager
def _opened(path: Place, draw: int = 1) -> Iterator[Knockoffs]:
    from hidemk_cli.artifacts import reading
    from hidemk_cli.knockoffs.store import open_knockoffs

    with reading(Path(path)):
        folder = open_knockoffs(Path(path))
        if not 1 <= draw <= folder.draws:
            raise UsageError(f"--draw {draw}: {path} has draws 1 to {folder.draws}")
        yield folder
