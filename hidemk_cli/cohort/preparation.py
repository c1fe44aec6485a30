"""From genotype files to a cohort on disk: complete originals, covariates, sex, ancestry and families."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.artifacts import Workspace
from hidemk_cli.cohort import store
from hidemk_cli.cohort.imputation import fill_staged
from hidemk_cli.cohort.packing import mean_and_sd, unpack
from hidemk_cli.cohort.refinement import REFINED, refined
from hidemk_cli.cohort.relatives import Kinship, families_from_fid
from hidemk_cli.cohort.sex import FEMALE, MALE, NAMED, resolve_sex
from hidemk_cli.cohort.staging import Staged, stage
from hidemk_cli.cohort.structure import COMPONENT, Structure, find_structure
from hidemk_cli.config import KnockoffSettings
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.calls import DOSAGE_SCALE, VARIANT_COLUMNS
from hidemk_cli.inputs.covariates import Covariates
from hidemk_cli.inputs.genes import Genes
from hidemk_cli.inputs.genotypes import Genotypes
from hidemk_cli.runtime import in_parallel, log


@dataclass(frozen=True)
class CohortFiles:
    """The checked inputs of a cohort."""

    genotypes: Genotypes
    kept: np.ndarray  # the samples that have every covariate
    covariates: Covariates  # of those samples
    families: np.ndarray | None  # from a file
    chr_set: int | None
    genes: Genes | None  # only to be checked against the variants


def prepare_cohort(
    workspace: Workspace, files: CohortFiles, settings: KnockoffSettings, seed: int, threads: int
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Writes the files that `store` names. Gives the variants, and a summary that describes no individual."""
    genotypes, covariates = files.genotypes, files.covariates
    samples = genotypes.samples.filter(files.kept)
    staged = stage(workspace, genotypes, files.kept, settings, files.chr_set)
    if files.genes:
        files.genes.check_matches(staged.variants["CHROM"].unique(), genotypes.build, str(genotypes.files[0]))

    sexes = resolve_sex(staged, samples["SEX"].to_numpy())
    sex = sexes.sex
    _skip_unclear(staged, sexes.unclear, str(genotypes.files[0]))
    staged.variants = staged.variants.with_columns(SEX_LINKED=pl.col("CONTIG").is_in(sexes.linked))
    if staged.variants["SEX_LINKED"].any() and np.ptp(sex):
        log.info("the sexes are kept apart on chromosome %s", ", ".join(sexes.linked[:10]))
        if not any(abs(np.corrcoef(sex, known)[0, 1]) > 1 - 1e-9 for known in covariates.values.T):
            covariates = _joined(covariates, ["hidemk_SEX"], np.where(sex, sex, (MALE + FEMALE) / 2)[:, None])

    fid = families_from_fid(samples) if settings.families == "auto" else files.families
    autosomal = staged.panel.filter(~pl.col("CONTIG").is_in([*sexes.linked, *sexes.unclear, *NAMED]))
    structure = find_structure(staged, autosomal, fid, settings, threads)
    components = structure.components
    covariates = _joined(covariates, [f"{COMPONENT}{index + 1}" for index in range(components.shape[1])], components)
    families, origin = _families(structure, fid, files.families is not None)

    fill_staged(staged, sex, covariates.values, seed, threads)
    frequencies, changed = _write_originals(staged, sex, threads, dosages=settings.generator == "residual")
    samples = samples.with_columns(
        SEX=pl.Series(sex, dtype=pl.Int8), FAMILY=pl.lit(None, pl.Int64) if families is None else pl.Series(families)
    )
    pedigree = [each.filter(files.kept) for each in genotypes.pedigree_traits if each.name not in store.SAMPLE_COLUMNS]
    workspace.save_table(store.SAMPLES, samples.select(store.SAMPLE_COLUMNS).with_columns(pedigree))
    workspace.save_array(store.COVARIATES, covariates.values)
    workspace.save_array(store.RUNNERS_UP, structure.runners_up.astype(np.float32))
    workspace.save_array(store.KINSHIP, (structure.kinship or Kinship.unrelated(len(samples))).as_array())

    counts = {
        **staged.counts,
        "samples dropped for a missing covariate": int((~files.kept).sum()),
        "missing calls filled in": int(staged.variants["UNCALLED"].sum()),
        REFINED: changed,
        "samples kept": len(samples),
        "variants kept": len(staged.variants),
    }
    log.info("%s", "; ".join(f"{name}: {count:,}" for name, count in counts.items() if count))
    sizes = np.bincount([] if families is None else np.bincount(families))
    summary = {
        "samples": len(samples),
        "chr_set": files.chr_set,
        "piece_variants": store.PIECE_VARIANTS,
        "covariates": covariates.names,
        "components": components.shape[1],
        "structure": structure.summary,
        "families_from": origin,
        "family_sizes": {str(size): int(sizes[size]) for size in np.flatnonzero(sizes) if size > 1},
        "sex": {
            **{name: int((sex == code).sum()) for name, code in (("males", MALE), ("females", FEMALE))},
            **{name: getattr(sexes, name) for name in ("inferred", "corrected", "linked", "unclear")},
        },
        "build": genotypes.build,
        "range_origins": genotypes.origins,
        "counts": counts,
    }
    variants = staged.variants.select(*VARIANT_COLUMNS, "PROVISIONAL_REF", "CONTIG", "SEX_LINKED", ALT_FREQ=frequencies)
    if (quality := staged.variants["INFO"]).lt(1).any():
        log.info("dosages beat any calls beside them; their median R2 is %.2f", quality.median())
        variants = variants.with_columns(quality)
    return variants, summary


def _joined(covariates: Covariates, names: list[str], values: np.ndarray) -> Covariates:
    joined = Covariates([*covariates.names, *names], np.hstack([covariates.values, values]))
    return joined.independent(np.ones(len(values), bool))


def _skip_unclear(staged: Staged, contigs: list[str], source: str) -> None:
    if not (skipped := staged.variants["CONTIG"].is_in(contigs)).any():
        return
    names = ", ".join(staged.variants.filter(skipped)["CONTIG"].unique(maintain_order=True))
    if skipped.all():
        raise InputError(f"{source}: only {names} is left, and sex is neither given nor clear from its calls")
    log.warning("skipping %s: sex is not given, and the calls leave it unclear; give it in a .fam or .psam", names)
    staged.variants = staged.variants.filter(~skipped)
    staged.counts[f"variants dropped on {names}, for unknown sex"] = int(skipped.sum())


def _families(structure: Structure, labels: np.ndarray | None, from_file: bool) -> tuple[np.ndarray | None, str]:
    """With where they came from."""
    families, origin = labels, "file" if from_file else "FID"
    if structure.kinship and not from_file:
        families, origin = structure.families, "genotypes" + " and FID" * (labels is not None)
    if families is None:
        log.info("families: none")
        return None, "none"
    sizes = np.bincount(families)
    log.info("families, from the %s: %d, holding %d samples", origin, (sizes > 1).sum(), sizes[sizes > 1].sum())
    return families, origin


def _write_originals(staged: Staged, sex: np.ndarray, threads: int, *, dosages: bool) -> tuple[pl.Series, int]:
    """Gives the ALT frequencies, and the number of variants that refinement changed."""

    def write(piece: int) -> tuple[np.ndarray, int]:
        rows = range(len(staged.variants))[piece * store.PIECE_VARIANTS :][: store.PIECE_VARIANTS]
        calls = staged.read(np.array(rows))
        if dosages:
            stored = staged.stored(staged.variants[rows], "dosages")
            originals = np.where(stored < 0, unpack(calls) * np.int8(DOSAGE_SCALE), stored)
        else:
            originals = refined(staged, rows, sex) if (staged.variants["INFO"][rows] < 1).any() else calls
        staged.workspace.save_array(store.originals_name(piece), originals)
        if dosages:
            return mean_and_sd(calls, staged.samples)[0], 0
        return mean_and_sd(originals, staged.samples)[0], int((originals != calls).any(axis=(1, 2)).sum())

    means, changed = zip(*in_parallel(write, range(-(-len(staged.variants) // store.PIECE_VARIANTS)), threads))
    return pl.Series(np.concatenate(means) / 2), sum(changed)
