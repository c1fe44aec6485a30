"""All that the blocks, draws and shards of a folder share: complete originals, covariates, families and groups."""

from dataclasses import asdict, dataclass

import numpy as np
import polars as pl

from hidemk_cli.artifacts import SCRATCH, Workspace
from hidemk_cli.config import KnockoffSettings
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.covariates import Covariates
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE, Genotypes
from hidemk_cli.knockoffs import ancestry, relatives, store
from hidemk_cli.knockoffs.groups import (
    BLOCK_MARGIN,
    BLOCK_VARIANTS,
    Grouping,
    assign_blocks,
    chromosome_spans,
    group_numbers,
    label_groups,
)
from hidemk_cli.knockoffs.imputation import fill_missing
from hidemk_cli.knockoffs.packing import mean_and_sd, pack, unpack
from hidemk_cli.knockoffs.sex import resolve_sex
from hidemk_cli.knockoffs.staging import Staged, stage
from hidemk_cli.runtime import in_parallel, log, progress, random_stream


@dataclass(frozen=True)
class Source:
    """The checked inputs of a knockoffs folder."""

    genotypes: Genotypes
    kept: np.ndarray  # the samples that have every covariate
    covariates: Covariates  # of those samples
    grouping: Grouping
    families: np.ndarray | None  # from a file
    chr_set: int | None


def prepare(workspace: Workspace, source: Source, settings: KnockoffSettings, seed: int, threads: int) -> None:
    genotypes = source.genotypes
    samples = genotypes.samples.filter(source.kept)
    staged = stage(workspace, genotypes, source.kept, settings, source.chr_set)
    covariates = source.covariates
    if source.grouping.genes:
        source.grouping.genes.check_matches(staged.variants["CHROM"].unique(), genotypes.build, str(genotypes.files[0]))
    on_x = (staged.variants["CONTIG"] == "X").to_numpy()
    if on_x.any():
        if (sex := resolve_sex(staged, samples["SEX"].to_numpy())) is not None:
            samples = samples.with_columns(SEX=pl.Series(sex, dtype=pl.Int8))
            if np.ptp(sex) and not any(abs(np.corrcoef(sex, known)[0, 1]) > 1 - 1e-9 for known in covariates.values.T):
                covariates = _joined(covariates, ["hidemk_SEX"], sex[:, None])
        elif on_x.all():
            raise InputError(f"{genotypes.files[0]}: only X is left, and sex is neither given nor clear from its calls")
        else:
            log.warning(
                "skipping X: sex is not given, and X heterozygosity leaves it unclear; give it in a .fam or .psam"
            )
            staged.variants = staged.variants.filter(~on_x)
            staged.counts["variants dropped on X, for unknown sex"] = int(on_x.sum())
    _fill(staged, samples["SEX"].to_numpy(), covariates.values, seed, threads)

    pieces = np.array_split(np.arange(len(staged.variants)), 1 + len(staged.variants) // BLOCK_VARIANTS)
    means = np.concatenate([mean_and_sd(staged.read(rows), len(samples))[0] for rows in pieces])
    variants = staged.variants.with_columns(ALT_FREQ=pl.Series(means / 2))
    components, families, origin = _structure(staged, variants, samples, source, settings, seed, threads)
    covariates = _joined(covariates, [f"hidemk_PC{index + 1}" for index in range(components.shape[1])], components)

    labels = label_groups(source.grouping, variants, staged.read, len(samples), settings.linkage, threads)
    groups = group_numbers(labels)
    blocks = assign_blocks(groups, chromosome_spans(variants))
    for block, rows in enumerate(store.block_rows(blocks)):
        originals = staged.read(rows)
        if settings.generator == "residual":
            dosages = staged.read(rows, "dosages")
            originals = np.where(dosages < 0, unpack(originals) * np.int8(DOSAGE_SCALE), dosages)
        workspace.save_array(store.originals_name(block), originals)

    described = variants.select("CHROM", "POS", "ID", "REF", "ALT", "PROVISIONAL_REF", "CONTIG", "ALT_FREQ")
    workspace.save_table(store.VARIANTS, described.with_columns(GROUP=labels, BLOCK=pl.Series(blocks)))
    samples = samples.with_columns(FAMILY=pl.lit(None, pl.Int64) if families is None else pl.Series(families))
    pedigree = [
        column.filter(source.kept) for column in genotypes.pedigree_traits if column.name not in store.SAMPLE_COLUMNS
    ]
    workspace.save_table(store.SAMPLES, samples.select(store.SAMPLE_COLUMNS).with_columns(pedigree))
    workspace.save_array(store.COVARIATES, covariates.values)
    counts = {
        **staged.counts,
        "samples dropped for a missing covariate": int((~source.kept).sum()),
        "missing calls filled in": int(variants["UNCALLED"].sum()),
        "samples kept": len(samples),
        "variants kept": len(variants),
        "groups": int(groups.max() + 1),
    }
    log.info("%s", "; ".join(f"{name}: {count:,}" for name, count in counts.items() if count))
    from_file = {"groups": source.grouping.kind == "file", "families": source.families is not None}
    plan = {
        "settings": asdict(settings) | {name: "file" for name in ("groups", "families") if from_file[name]},
        "samples": len(samples),
        "chr_set": source.chr_set,
        "grouping": source.grouping.kind,
        "covariates": covariates.names,
        "components": components.shape[1],
        "families_from": origin,
        "build": genotypes.build,
        "range_origins": genotypes.origins,
        "counts": counts,
    }
    workspace.save_json(store.PLAN, plan)
    workspace.clear_scratch()


def _joined(covariates: Covariates, names: list[str], values: np.ndarray) -> Covariates:
    return Covariates([*covariates.names, *names], np.hstack([covariates.values, values])).independent(
        np.ones(len(values), bool)
    )


def _fill(staged: Staged, sex: np.ndarray, covariates: np.ndarray, seed: int, threads: int) -> None:
    """Fills in missing calls, and points `staged` at the complete ones."""
    variants, workspace = staged.variants, staged.workspace
    gaps = variants["UNCALLED"].to_numpy() > 0
    pieces = [
        (span, span[start : start + BLOCK_VARIANTS])
        for span in chromosome_spans(variants)
        for start in range(0, len(span), BLOCK_VARIANTS)
    ]
    pieces = [(span, rows) for span, rows in pieces if gaps[rows.start : rows.stop].any()]

    def fill_piece(piece: tuple[range, range]) -> None:
        span, rows = piece
        if workspace.has(name := f"{SCRATCH}/filled-{rows.start}.npy"):
            return
        first, last = max(span.start, rows.start - BLOCK_MARGIN), min(span.stop, rows.stop + BLOCK_MARGIN)
        window = unpack(staged.read(np.arange(first, last)))[:, : len(sex)]
        strata = sex if variants["CONTIG"][first] == "X" else np.zeros_like(sex)
        filled = np.empty((len(rows), len(sex)), np.int8)
        rng = random_stream(seed, "missing calls", rows.start)
        for stratum in np.unique(strata):
            members = strata == stratum
            inner = range(rows.start - first, rows.stop - first)
            filled[:, members] = fill_missing(window.compress(members, axis=1), inner, covariates[members], rng)
        workspace.save_array(name, pack(filled))

    for _ in progress(in_parallel(fill_piece, pieces, threads), "filling in", len(pieces)):
        pass
    for _, rows in pieces:
        staged.filled_from[rows.start : rows.stop] = rows.start


def _structure(
    staged: Staged,
    variants: pl.DataFrame,
    samples: pl.DataFrame,
    source: Source,
    settings: KnockoffSettings,
    seed: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray | None, str]:
    """Principal components, families, and where the families came from."""
    wanted = ancestry.component_count(settings.pcs)
    families, origin = source.families, "file"
    if settings.families == "auto":
        families, origin = relatives.families_from_fid(samples), "FID"
    infer = settings.families == "auto" and families is None
    components = np.empty((len(samples), 0))
    if wanted != 0 or infer:
        markers = ancestry.prune(variants, staged.read, len(samples), threads)
        axes = ancestry.principal_axes(markers, wanted, random_stream(seed, "components"))
        components = ancestry.components_along(axes, markers, variants, staged.read, threads)
        log.info(
            "principal components: %d, from %d pruned variants in %d loci",
            components.shape[1],
            len(markers.loci),
            markers.locus_count,
        )
        if wanted and components.shape[1] < wanted:
            log.warning(
                "--pcs %d: only %d components span several loci; a single locus is never one",
                wanted,
                components.shape[1],
            )
        if infer:
            families = relatives.families_from_genotypes(markers, components, random_stream(seed, "relatives"), threads)
            origin = "genotypes"
    if families is None:
        log.info("families: none%s", "; the variants cover too few loci to find relatives" if infer else "")
        return components, None, "none"
    sizes = np.bincount(families)
    log.info("families, from the %s: %d, holding %d samples", origin, (sizes > 1).sum(), sizes[sizes > 1].sum())
    return components, families, origin
