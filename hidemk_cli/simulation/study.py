"""A whole simulated study: genotypes, traits, a covariate, genes and the causal list."""

from pathlib import Path

import numpy as np

from hidemk_cli.config import CohortSettings, PlantingSettings
from hidemk_cli.errors import UsageError
from hidemk_cli.knockoffs.groups import group_numbers, label_genes
from hidemk_cli.runtime import log, random_stream
from hidemk_cli.simulation import files
from hidemk_cli.simulation.cohorts import simulate_cohort
from hidemk_cli.simulation.imputing import genotype_chances, write_imputed
from hidemk_cli.simulation.planting import plant

COVARIATE_SHARE = 0.1


def write_study(
    prefix: Path, design: CohortSettings, planting: PlantingSettings, traits: int, seed: int, force: bool
) -> None:
    """PREFIX.bed, .bim, .fam, .pheno, .covar, .gtf and .causal, and any imputed copy of the genotypes."""
    if design.untyped and not design.imputed:
        raise UsageError("--untyped needs --imputed")
    cohort = simulate_cohort(
        kind=design.cohort,
        samples=design.samples,
        variants=design.variants,
        loci=design.loci,
        populations=design.populations,
        family_size=design.family_size,
        missing_rate=design.missing_rate,
        x_chromosome=design.x_chromosome,
        seed=seed,
    )
    genes = files.simulate_genes(cohort.variants, random_stream(seed, "simulated genes"))
    labels = label_genes(cohort.variants.with_columns(CONTIG="CHROM"), genes)
    numbers = np.where(labels.is_in(genes["GENE"].implode()).to_numpy(), group_numbers(labels), -1)
    names = ["Y"] if traits == 1 else [f"Y{number + 1}" for number in range(traits)]
    planted = {
        name: plant(
            cohort.genotypes,
            cohort.variants,
            planting,
            random_stream(seed, "simulated trait", number),
            ancestry=cohort.ancestry,
            families=cohort.families,
            sex=cohort.samples["SEX"].to_numpy() if design.x_chromosome else None,
            genes=numbers,
            covariate_share=COVARIATE_SHARE * (number == 0),
        )
        for number, name in enumerate(names)
    }
    covariate = planted[names[0]].covariate
    assert covariate is not None
    prefix.parent.mkdir(parents=True, exist_ok=True)
    files.write_plink(cohort, prefix, seed, force)
    if design.imputed:
        rng = random_stream(seed, "simulated imputation")
        causal = rng.permutation(np.unique(np.concatenate([trait.causal for trait in planted.values()])))
        write_imputed(
            cohort, prefix, causal[: round(design.untyped * len(causal))], genotype_chances(cohort, rng), force
        )
    files.write_columns(
        cohort.samples, {name: trait.values.round(6) for name, trait in planted.items()}, Path(f"{prefix}.pheno"), force
    )
    files.write_columns(cohort.samples, {"X1": covariate.round(6)}, Path(f"{prefix}.covar"), force)
    files.write_gtf(genes, Path(f"{prefix}.gtf"), force)
    files.write_causal(
        cohort.variants, {name: trait.causal for name, trait in planted.items()}, Path(f"{prefix}.causal"), force
    )
    log.info("%s: %s samples, %s variants, %d genes", prefix, f"{design.samples:,}", f"{design.variants:,}", len(genes))
