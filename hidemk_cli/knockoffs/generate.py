"""Writes a knockoffs folder, whole or a shard at a time."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hidemk_cli import limits
from hidemk_cli.artifacts import Folder, Workspace, digest, file_digest
from hidemk_cli.cohort.ancestry import component_count
from hidemk_cli.cohort.preparation import CohortFiles
from hidemk_cli.cohort.relatives import families_from_file
from hidemk_cli.config import CovariateInputs, General, GenotypeInputs, KnockoffSettings
from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.covariates import covariates_for
from hidemk_cli.inputs.genes import Genes, read_genes
from hidemk_cli.inputs.genotypes import Genotypes, open_genotypes
from hidemk_cli.inputs.traits import Trait
from hidemk_cli.knockoffs import store
from hidemk_cli.knockoffs.groups import BLOCK_VARIANTS, parse_grouping
from hidemk_cli.knockoffs.preparation import Source, prepare
from hidemk_cli.knockoffs.samplers import SAMPLERS, Samples
from hidemk_cli.knockoffs.scit import Block, draw_block
from hidemk_cli.runtime import in_parallel, log, progress, random_stream, thread_count

BASE_MEMORY = 400 << 20


def open_inputs(inputs: GenotypeInputs) -> Genotypes:
    filters = {name: value for name, value in asdict(inputs).items() if name not in ("chr", "genes")}
    return open_genotypes(**filters, chromosomes=inputs.chr)


def genes_of(inputs: GenotypeInputs) -> Genes | None:
    return read_genes(inputs.genes, inputs.chr_set) if inputs.genes else None


def read_source(
    genotypes: Genotypes,
    inputs: GenotypeInputs,
    tables: CovariateInputs,
    settings: KnockoffSettings,
    genes: Genes | None,
    traits: Sequence[Trait] = (),
    environment: str | None = None,
) -> Source:
    """Checks every input but the genotypes' calls. The columns of `traits` are never covariates, and the
    column `environment` always is."""
    component_count(settings.pcs)
    grouping = parse_grouping(settings.groups, genes)
    if genes:
        genes.check_matches(genotypes.stated_contigs, genotypes.build, str(genotypes.files[0]))
    covariates = covariates_for(tables, genotypes.samples, traits, environment)
    kept = ~np.isnan(covariates.values).any(axis=1)
    if kept.sum() <= len(covariates.names) + 1:
        source = tables.covar or genotypes.files[0]
        cause = f"{kept.sum()} usable samples are too few for {len(covariates.names)} covariates"
        raise InputError(f"{source}: {cause}" + "; choose some with --covar-name" * bool(covariates.names))
    if kept.mean() < 0.8:
        log.warning(
            "%s: %d of %d samples lack a covariate, and are left out; --covar-name chooses",
            tables.covar,
            (~kept).sum(),
            len(kept),
        )
    families = (
        None
        if settings.families in ("auto", "none")
        else families_from_file(settings.families, genotypes.samples.filter(kept))
    )
    return Source(CohortFiles(genotypes, kept, covariates.independent(kept), families, inputs.chr_set, genes), grouping)


def recipe(source: Source, settings: KnockoffSettings, seed: int) -> dict[str, object]:
    """Contents, never paths, so that inputs may move."""
    cohort, genotypes = source.cohort, source.cohort.genotypes
    named = {"groups": source.grouping.kind, "families": settings.families if cohort.families is None else "file"}
    fingerprints = {
        "genotypes": digest([file_digest(path) for path in genotypes.files], genotypes.filters),
        "samples": digest(genotypes.samples.filter(cohort.kept).write_csv()),
        "covariates": digest(cohort.covariates.names, cohort.covariates.values),
        "grouping": digest(source.grouping.content),
        "family file": digest(cohort.families),
    }
    return {"seed": seed, "settings": {**asdict(settings), **named}, "inputs": fingerprints}


def bytes_per_row(samples: int, settings: KnockoffSettings) -> float:
    return samples * SAMPLERS[settings.generator].bytes_per_value


def memory_per_thread(samples: int, settings: KnockoffSettings, variants: int | None) -> float:
    per_variant = 2.5 * samples + 2 * (settings.copies + 1) * bytes_per_row(samples, settings)
    return min(variants or BLOCK_VARIANTS, BLOCK_VARIANTS) * per_variant + 60 * settings.copies * samples + (100 << 20)


def parse_shard(shard: str) -> tuple[int, int]:
    index, _, count = shard.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count) <= 100_000):
        raise UsageError(f"--shard {shard}: expected I/N, with I from 1 to N")
    return int(index), int(count)


def write_knockoffs(
    source: Source,
    out: Path,
    settings: KnockoffSettings,
    general: General,
    *,
    shard: str | None = None,
    prepare_only: bool = False,
    force: bool = False,
    cohort_of: Path | None = None,
    check: Callable[[store.Knockoffs], None] = lambda _: None,
) -> None:
    """`prepare_only` stops after the work that all shards share. `cohort_of` is a prepared folder of the same inputs
    and settings but for its groups. `check` sees the prepared folder, before any copy is drawn."""
    index, count = parse_shard(shard or "1/1")
    samples, expected = int(source.cohort.kept.sum()), source.cohort.genotypes.variant_count
    each = memory_per_thread(samples, settings, expected)
    limits.require_memory(BASE_MEMORY + each, f"drawing copies of {samples:,} samples")
    threads = max(1, min(thread_count(general.threads), int((limits.memory_limit() - BASE_MEMORY) / each)))
    if settings.generator == "residual":
        log.warning("the residual generator is for comparison with the paper: its FDR can exceed the target")
    with Workspace(
        out, store.KNOCKOFFS, recipe(source, settings, general.seed), force=force, shared=bool(shard)
    ) as workspace:
        # One BLAS thread each: the blocks are the parallel work, and sums then add up alike on any thread count.
        with threadpool_limits(1, "blas"):
            with workspace.turn():
                if not workspace.has(store.PLAN):
                    lender = store.Knockoffs(Folder(cohort_of)) if cohort_of else None
                    prepare(workspace, source, settings, general.seed, threads, lender)
            check(store.Knockoffs(workspace))
            if prepare_only or workspace.finished:
                return
            _draw_share(workspace, settings, index, count, general.seed, threads)
        with workspace.turn():
            if shard and not workspace.finished:
                workspace.save_json(store.shard_name(index, count), {"shard": index, "of": count})
                split = store.missing_shards(out)
                if split and split[0]:
                    log.info("shard %s is finished; %d of %d are not yet", shard, len(split[0]), split[1])
                    return
            if not workspace.finished:
                workspace.delete(("shards/[0-9]*-of-[0-9]*.json",))
                workspace.finish({})
                draws = store.Knockoffs(workspace).draws
                log.info("%s: %d draw(s) of %d copies of each variant are finished", out, draws, settings.copies)


def _draw_share(
    workspace: Workspace, settings: KnockoffSettings, index: int, count: int, seed: int, threads: int
) -> None:
    """Even blocks of each chromosome first, then odd ones given both neighbours.

    A shard also draws the even blocks that border it, which come out the same whoever draws them.
    """
    knockoffs = store.Knockoffs(workspace)
    blocks, contig_of = knockoffs.blocks, knockoffs.variants["CONTIG"]
    contigs = [contig_of[int(rows[0])] for rows in blocks]
    first = {contig: block for block, contig in reversed(list(enumerate(contigs)))}
    odd = [(block - first[contig]) % 2 == 1 for block, contig in enumerate(contigs)]
    groups, sex, linked = knockoffs.groups, knockoffs.samples["SEX"].to_numpy(), knockoffs.variants["SEX_LINKED"]
    samples = Samples(knockoffs.covariates.values, knockoffs.kinship)

    def beside(block: int) -> list[int]:
        return [
            other for other in (block - 1, block + 1) if 0 <= other < len(blocks) and contigs[other] == contigs[block]
        ]

    def as_drawn(block: int, draw: int) -> list[Block]:
        return [
            Block(knockoffs.originals(b), groups[blocks[b]], knockoffs.drawn(draw, b) if odd[block] else None)
            for b in beside(block)
        ]

    def lacking(block: int) -> list[int]:
        return [draw for draw in range(knockoffs.draws) if not workspace.has(store.copies_name(draw, block))]

    def draw_all(block: int) -> None:
        draws = sorted({0, *lacking(block)})  # the first fits the models
        given = ((as_drawn(block, draw), random_stream(seed, "copies", draw, block)) for draw in draws)
        own = Block(knockoffs.originals(block), groups[blocks[block]])
        strata = sex if linked[int(blocks[block][0])] else None
        for draw, drawn in zip(draws, draw_block(own, given, samples, strata, settings)):
            if not workspace.has(name := store.copies_name(draw, block)):
                workspace.save_array(name, drawn)
        log.debug("block %d of %d is written", block + 1, len(blocks))

    share = range(len(blocks) * (index - 1) // count, len(blocks) * index // count)
    needed = sorted({*share, *(other for block in share if odd[block] for other in beside(block))})
    rows = sum(len(blocks[block]) * len(lacking(block)) for block in needed) * knockoffs.copies
    limits.require_disk(rows * bytes_per_row(knockoffs.sample_count, settings), workspace.path)
    for parity, label in ((False, "copies, even blocks"), (True, "copies, odd blocks")):
        turn = [block for block in needed if odd[block] == parity and lacking(block)]
        for _ in progress(in_parallel(draw_all, turn, threads), label, len(turn)):
            pass
