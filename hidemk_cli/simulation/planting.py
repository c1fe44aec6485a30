"""A trait from the command line's settings, with the nuisance effects that the cohort allows."""

import numpy as np
import polars as pl

from hidemk_cli.config import PlantingSettings
from hidemk_cli.simulation.effects import GenotypeRows
from hidemk_cli.simulation.traits import PlantedTrait, plant_trait

CHI_SQUARE_EACH = 50  # the default strength of a causal variant: a z of about 7


def plant(
    genotypes: GenotypeRows,
    variants: pl.DataFrame,
    settings: PlantingSettings,
    rng: np.random.Generator,
    *,
    ancestry: np.ndarray | None = None,
    families: np.ndarray | None = None,
    sex: np.ndarray | None = None,
    genes: np.ndarray | None = None,
    eligible: np.ndarray | None = None,
    covariate_share: float = 0.0,
) -> PlantedTrait:
    heritability, min_maf = settings.heritability, settings.causal_maf
    causal = settings.causal or (max(1, genotypes.shape[0] // 20) if settings.kind == "polygenic" else 10)
    if heritability is None:
        # A binary trait tells about p (1 - p) pi^2 / 3 as much as its liability would.
        information = 3.29 * settings.prevalence * (1 - settings.prevalence) if settings.prevalence else 1
        heritability = min(0.5, CHI_SQUARE_EACH * causal / (genotypes.shape[1] * max(information, 1e-9)))
    if min_maf is None:
        min_maf = 0 if settings.kind in ("burden", "squared", "polygenic") else 0.05
    return plant_trait(
        genotypes,
        variants,
        rng,
        kind=settings.kind,
        causal=causal,
        heritability=heritability,
        prevalence=settings.prevalence,
        min_maf=min_maf,
        ancestry=ancestry,
        ancestry_share=settings.ancestry_share * (ancestry is not None),
        families=families,
        family_share=settings.family_share * (families is not None),
        sex=sex,
        sex_share=settings.sex_share * (sex is not None),
        covariate_share=covariate_share,
        groups=genes,
        eligible=eligible,
    )
