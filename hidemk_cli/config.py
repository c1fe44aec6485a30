"""Every option, declared once: its type, its range and its help.

Defaults of settings are in the `default` preset. A class's docstring heads its options in `--help`.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
import yaml

from hidemk_cli.errors import InputError, LimitError, UsageError, nearest
from hidemk_cli.limits import MAX_CONFIG_BYTES, MAX_COPIES

PRESETS = ("default", "paper", "stabilized")
# `--draws auto`: the usual number, but fewer as the root of the genotypes; or more for few samples, within a budget.
FEWEST_DRAWS, USUAL_DRAWS, MOST_DRAWS, ONE_DRAW_SAMPLES, ONE_DRAW_GENOTYPES = 2, 6, 48, 12_600, 12 * 10**9
MANY_VARIANTS, DRAWS_ON_FEW_VARIANTS = 5000, 10  # there draws are cheap, but few groups lie near the threshold
PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)
COUNT = click.IntRange(min=0)
FRACTION = click.FloatRange(0, 1)
RATE = click.FloatRange(min=0)


class _CountOrAuto(click.IntRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == "auto" else super().convert(value, param, ctx)


class _Names(click.types.StringParamType):
    """Lists that are split only when they meet the names in a file, which may themselves hold commas."""


NAMES = _Names()


def option(kind: Any, help: str, metavar: str | None = None, *, many: bool = False, default: Any = None) -> Any:
    """A field that is also a command-line option. A list as `kind` gives its choices; `many` makes it a tuple."""
    kind = click.Choice(kind) if isinstance(kind, list) else click.types.convert_type(kind)
    metadata = {"type": kind, "help": help, "metavar": metavar, "many": many}
    return field(default=() if many else default, metadata=metadata)


@dataclass(frozen=True)
class GenotypeInputs:
    """Genotypes."""

    bfile: tuple[Path, ...] = option(
        PATH, "PLINK 1 files. For more, repeat it or quote a pattern: 'chr*'.", "PREFIX", many=True
    )
    pfile: tuple[Path, ...] = option(PATH, "PLINK 2 files, likewise.", "PREFIX", many=True)
    vcf: tuple[Path, ...] = option(PATH, "A VCF or BCF, likewise.", "FILE", many=True)
    bgen: tuple[Path, ...] = option(PATH, "A BGEN, likewise: 'chr{1..22}.bgen'.", "FILE", many=True)
    sample: tuple[Path, ...] = option(PATH, "Its .sample file.  [default: the one beside it]", "FILE", many=True)
    ref_first: bool = option(bool, "A BGEN's first allele is REF, as in UK Biobank, and not its last.", default=False)
    keep: Path | None = option(PATH, "Keep only these samples.", "FILE")
    remove: Path | None = option(PATH, "Leave out these samples.", "FILE")
    extract: Path | None = option(PATH, "Keep only these variant IDs.", "FILE")
    exclude: Path | None = option(PATH, "Leave out these variant IDs.", "FILE")
    extract_ranges: Path | None = option(PATH, "Keep only variants in these CHROM START END ranges.", "FILE")
    chr: str | None = option(str, "Keep only these chromosomes, such as 1-4,X.", "LIST")
    chr_set: int | None = option(POSITIVE, "The number of autosomes, for species other than humans.", "N")
    genes: Path | None = option(PATH, "Genes as GTF, GFF3, BED or a PLINK gene list.", "FILE")


@dataclass(frozen=True)
class CovariateInputs:
    """Covariates."""

    covar: Path | None = option(PATH, "A table of covariates.", "FILE")
    covar_name: tuple[str, ...] = option(NAMES, "Its columns to use.  [default: all]", "A,B", many=True)
    categorical: tuple[str, ...] = option(NAMES, "Numeric covariates that are categories.", "A,B", many=True)
    id_column: str | None = option(str, "The column of sample IDs, where it is not IID.", "NAME")
    minus_nine: str = option(["auto", "missing", "value"], "What -9 means in a table.", default="auto")
    missing_code: tuple[str, ...] = option(
        str, "Further numbers that mean missing, such as -999; none says that there are no others.", "A,B", many=True
    )


@dataclass(frozen=True)
class TraitInputs:
    """Traits."""

    pheno: Path | None = option(PATH, "A table of traits.  [default: the .fam or .psam trait]", "FILE")
    pheno_name: tuple[str, ...] = option(NAMES, "Its columns to analyse.", "A,B", many=True)
    trait_type: str = option(["auto", "binary", "quantitative"], "How to read the trait.", default="auto")
    event: tuple[str, ...] = option(
        NAMES, "For a time to an event: the column with 1 for an event and 0 if censored.", "NAME", many=True
    )
    interact: str | None = option(
        str, "A covariate, with two levels or continuous, that effects may differ by.", "NAME"
    )


@dataclass(frozen=True)
class Conditions:
    """Traits."""

    condition: tuple[str, ...] = option(
        NAMES, "Variants to adjust for, whose groups are not tested: their IDs, or a file of them.", "IDS", many=True
    )


@dataclass(frozen=True)
class General:
    """General."""

    seed: int = option(COUNT, "Seeds every random choice.", "N")
    threads: int = option(click.IntRange(0, 1024), "0 takes the CPUs that the affinity mask and SLURM allow.", "N")
    device: str = option(["auto", "cpu", "cuda"], "Where models are trained.")


@dataclass(frozen=True)
class KnockoffSettings:
    """Knockoffs."""

    generator: str = option(
        ["genotype", "residual"], "How copies are drawn. residual is the paper's, for comparison: its FDR can be high."
    )
    copies: int = option(click.IntRange(1, MAX_COPIES), "Knockoff copies of each variant.", "M")
    groups: str = option(
        str, "What is tested as one: ld[:R], genes, windows:KB, none, or a FILE of ID and group.", "SPEC"
    )
    linkage: str = option(["average", "single"], "How LD groups are clustered.")
    strict: bool = option(bool, "Closer copies: a safer FDR where groups nearly determine each other, for less power.")
    draws: int | str = option(
        _CountOrAuto(1, 1000), "Independent draws, which select pools; auto makes more for a smaller cohort.", "K|auto"
    )
    maf: float = option(click.FloatRange(0, 0.5), "Least minor allele frequency.", "F")
    mac: int = option(COUNT, "Least minor allele count.", "N")
    geno: float = option(FRACTION, "Largest share of missing calls in a variant.", "F")
    min_info: float = option(FRACTION, "Least imputation quality: the R2 of a variant's dosages.", "R2")
    pcs: str = option(str, "Principal components as covariates; auto takes those that stand out from chance.", "N|auto")
    families: str = option(
        str, "Who is related: auto (the genotypes and the FID), none, or a FILE of IID and family.", "SPEC"
    )

    def draw_count(self, samples: int, variants: int) -> int:
        """A small cohort's discoveries vary most between draws, and its draws cost least."""
        if isinstance(self.draws, int):
            return self.draws
        affordable = ONE_DRAW_GENOTYPES // max(samples * variants, 1)
        wanted = int((ONE_DRAW_SAMPLES / samples) ** 2) if variants >= MANY_VARIANTS else DRAWS_ON_FEW_VARIANTS
        many = min(wanted, MOST_DRAWS, affordable // USUAL_DRAWS)
        return max(FEWEST_DRAWS, min(USUAL_DRAWS, math.isqrt(affordable)), many)


@dataclass(frozen=True)
class TrainSettings:
    """Model."""

    method: str = option(
        ["hidemk", "lasso", "marginal", "group-lasso"],
        "marginal is for comparison: its FDR can be far above the target.",
    )
    recipe: str = option(
        ["default", "paper", "stabilized"],
        "How hidemk is trained. The published recipes are for comparison: their FDR can be high.",
    )
    families: str = option(
        str, "Who is related: auto (the genotypes and the FID), none, or a FILE of IID and family.", "SPEC"
    )
    penalty: float = option(
        click.FloatRange(min=0.5), "The penalty of --method lasso, as a z-score; raised on large inputs.", "Z"
    )
    pair_variants: int = option(
        click.IntRange(0, 20_000),
        "Variants in the scan of all pairs, or more if more have effects; 0 seeks no pairs.",
        "N",
    )
    merge_crowds: bool = option(
        bool, "Test LD groups as one where many hold effects. Without this the FDR can be high there."
    )
    hierarchy: bool = option(bool, "Try the network on top of the posterior.")
    screen: int = option(COUNT, "Regions that one network sees; 0 shows one network the whole genome.", "N")
    members: int = option(click.IntRange(1, 1000), "Networks in the ensemble.", "N")
    depth: int = option(click.IntRange(0, 2), "Locally connected layers: per variant, then per region.", "0|1|2")
    kernel_size: int = option(POSITIVE, "Variants in a region.", "N")
    channels: int = option(POSITIVE, "Units per region.", "N")
    dense_units: int = option(POSITIVE, "Units in the dense layer.", "N")
    activation: str = option(["elu", "relu", "sigmoid", "tanh", "linear"], "The hidden layers' activation.")
    dropout: float = option(click.FloatRange(0, 1, max_open=True), "Dropout after the first layer.", "F")
    learning_rate: float = option(click.FloatRange(0, 10, min_open=True), "Adam's step size.", "F")
    batch_size: int = option(POSITIVE, "Samples per step, rounded up to a multiple of 64.", "N")
    epochs: int = option(POSITIVE, "Most passes over the samples.", "N")
    min_epochs: int = option(POSITIVE, "Fewest passes over the samples.", "N")
    folds: int = option(click.IntRange(2, 20), "Folds of the cross-validation.", "N")
    l1: tuple[float, ...] = option(
        RATE, "L1 weights of the first layer; in the default recipe, a z-score.", "A,B", many=True
    )
    search: str = option(["grid", "random"], "Try each L1 weight, or as many drawn log-uniformly over their range.")

    @property
    def for_comparison(self) -> bool:
        """Whether the method leans on the copies so hard that its FDR can exceed the target."""
        return self.method == "marginal" or (self.method == "hidemk" and self.recipe != "default")


@dataclass(frozen=True)
class SelectSettings:
    """Filter."""

    fdr: tuple[float, ...] = option(
        click.FloatRange(0, 1, min_open=True), "Target FDR; one for all layers, or one each.", "Q", many=True
    )
    guarantee: bool = option(
        bool, "Select by a rule with a proof, which finds less: e-values, if there are several draws."
    )


@dataclass(frozen=True)
class CohortSettings:
    """Cohort."""

    cohort: str = option(
        ["array", "sequence", "pruned"], "Common variants; mostly rare ones; or the paper's design.", default="array"
    )
    samples: int = option(POSITIVE, "Samples in the cohort.", "N", default=5000)
    variants: int = option(POSITIVE, "Variants in the cohort.", "N", default=1000)
    loci: int | None = option(POSITIVE, "Unlinked loci that share the variants.  [default: by size]", "N")
    populations: int = option(POSITIVE, "Diverged populations.", "N", default=1)
    family_size: int = option(POSITIVE, "Siblings in each family.", "N", default=1)
    missing_rate: float = option(FRACTION, "The most calls that a variant loses.", "F", default=0.0)
    x_chromosome: bool = option(bool, "Put loci on X too.", default=False)
    imputed: bool = option(bool, "Also write dosages of mixed quality, as .bgen and .sample.", default=False)
    untyped: float = option(FRACTION, "The share of the causal variants that the .bgen lacks.", "F", default=0.0)


@dataclass(frozen=True)
class PlantingSettings:
    """Planted trait."""

    kind: str = option(
        [
            "additive",
            "polygenic",
            "squared",
            "recessive",
            "epistatic",
            "threshold",
            "three-way",
            "saturating",
            "burden",
            "null",
        ],
        "How the causal variants act.",
        default="additive",
    )
    causal: int | None = option(
        POSITIVE, "Causal variants; for burden, genes.  [default: 10; polygenic, one variant in 20]", "N"
    )
    heritability: float | None = option(
        FRACTION, "Their share of the variance.  [default: 50 x causal / samples, at most 0.5]", "F"
    )
    prevalence: float | None = option(FRACTION, "Make the trait binary, with this share of cases.", "F")
    causal_maf: float | None = option(
        click.FloatRange(0, 0.5),
        "Least frequency of a causal variant.  [default: 0.05; 0 for polygenic, burden, squared]",
        "F",
    )
    ancestry_share: float = option(
        FRACTION, "Of the variance, through populations or, in calibrate, half of the chromosomes.", "F", default=0.1
    )
    family_share: float = option(FRACTION, "Of the variance, where the cohort has families.", "F", default=0.1)
    sex_share: float = option(FRACTION, "Of the variance, where the cohort has chromosome X.", "F", default=0.1)


@dataclass(frozen=True)
class SlurmSettings:
    """SLURM."""

    shards: int | None = option(click.IntRange(1, 1000), "Tasks in the job array.  [default: by size]", "N")
    partition: str | None = option(str, "The SLURM partition.", "NAME")
    account: str | None = option(str, "The SLURM account.", "NAME")
    gpus: str | None = option(str, "GPUs for each training job, such as 1 or h100:1.", "[TYPE:]N")
    gpu_partition: str | None = option(str, "The partition of the training jobs, which then ask for a GPU.", "NAME")
    mem: str | None = option(str, "Memory of each job, such as 16G.  [default: estimated]", "SIZE")
    time: str | None = option(str, "Time limit of each job, such as 4:00:00.  [default: estimated]", "TIME")


SECTIONS: dict[type, str] = {
    General: "general",
    KnockoffSettings: "knockoffs",
    TrainSettings: "train",
    SelectSettings: "select",
    SlurmSettings: "slurm",
}


def preset_text(name: str) -> str:
    if name not in PRESETS:
        raise UsageError(f"no preset or file is named {name!r}; {nearest(name, PRESETS)}")
    return (files("hidemk_cli") / "presets" / f"{name}.yaml").read_text(encoding="utf-8")


def read_config(config: str | Path) -> dict[type, dict[str, Any]]:
    """The checked values of a preset or a YAML file, by the class that they fill."""
    if config in PRESETS or not Path(config).exists():
        text = preset_text(str(config))
    else:
        with Path(config).open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise LimitError(f"{config}: a config file may hold at most {MAX_CONFIG_BYTES:,} bytes")
    try:
        # Every value stays text, so that `none`, `no` and `1e-5` mean what they mean on the command line.
        document = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{config}: not valid YAML: {' '.join(str(error).split())}") from None
    classes = {name: group for group, name in SECTIONS.items()}
    if not isinstance(document, dict):
        raise InputError(f"{config}: expected the sections {', '.join(classes)}")
    values = {}
    for name, section in document.items():
        if name not in classes:
            homes = [home for home, group in classes.items() if name in option_names(group)]
            hint = f"it belongs under `{homes[0]}:`" if homes else nearest(name, classes)
            raise UsageError(f"{config}: unknown section {name!r}; {hint}")
        if not isinstance(section or {}, dict):
            raise InputError(f"{config}: section {name!r} must hold `key: value` lines")
        values[classes[name]] = _checked(classes[name], section or {}, f"{config}: {name}: ")
    return values


def option_names(*groups: type) -> list[str]:
    return [declared.name for group in groups for declared in fields(group)]


def as_arguments(given: Mapping[str, Any]) -> list[str]:
    """Keywords as the command line that means the same."""
    arguments = []
    for name, value in given.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            arguments += [f"--{flag}={item}" for item in (value if isinstance(value, list | tuple) else [value])]
    return arguments


class Options:
    """One step's options: a keyword or flag beats the config file, which beats the `default` preset."""

    def __init__(self, accepted: tuple[type, ...], config: str | Path | None, given: Mapping[str, Any]) -> None:
        known = option_names(*accepted)
        for name in given.keys() - known:
            raise UsageError(f"unknown option {name!r}; {nearest(name, known)}")
        layers = [read_config("default"), read_config(config) if config else {}]
        self._groups: dict[type, Any] = {}
        for group in accepted:
            own = {name: given[name] for name in option_names(group) if given.get(name) is not None}
            own = {name: value for name, value in _checked(group, own, "").items() if value != ()}
            self._groups[group] = group(**{**layers[0].get(group, {}), **layers[1].get(group, {}), **own})

    def __getitem__[Group](self, group: type[Group]) -> Group:
        return self._groups[group]


def _checked(group: type, values: Mapping[str, Any], where: str) -> dict[str, Any]:
    declared = {item.name: item for item in fields(group)}
    checked = {}
    for key, value in values.items():
        if (name := key.replace("-", "_")) not in declared:
            raise UsageError(f"{where}unknown key {key!r}; {nearest(key, declared)}")
        try:
            checked[name] = _converted(declared[name], value)
        except click.BadParameter as error:
            raise UsageError(f"{where}{name}: {error.message}") from None
    return checked


def _converted(declared: Field[Any], value: Any) -> Any:
    kind, many = declared.metadata["type"], declared.metadata["many"]
    items = list(value) if many and isinstance(value, list | tuple) else [value]
    if any(isinstance(item, list | tuple | dict) for item in items):
        raise click.BadParameter("expected a plain value")
    words = [str(item) for item in items]
    if many and kind not in (PATH, NAMES):
        words = [word.strip() for item in words for word in item.split(",")]
    converted = tuple(kind.convert(word, None, None) for word in words)
    if any(isinstance(item, float) and not math.isfinite(item) for item in converted):
        raise click.BadParameter("expected a finite number")
    return converted if many else converted[0]
