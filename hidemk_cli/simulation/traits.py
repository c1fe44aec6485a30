"""Traits with known causal variants, planted on any genotypes."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit, logit

from hidemk_cli.errors import UsageError, nearest
from hidemk_cli.simulation.effects import ARCHITECTURES, Candidates, GenotypeRows, genetic_effect, standardize

TRAIT_KINDS = (*ARCHITECTURES, "null")
LOGISTIC_VARIANCE = math.pi**2 / 3


@dataclass(frozen=True)
class PlantedTrait:
    values: np.ndarray  # (samples,); 0 or 1 if binary
    covariate: np.ndarray | None  # (samples,)
    causal: np.ndarray  # ascending variant rows
    counted: np.ndarray | None = None  # (variants,): those to analyse, if the others carry a confounder


def plant_trait(
    genotypes: GenotypeRows,
    variants: pl.DataFrame,
    rng: np.random.Generator,
    *,
    kind: str = "additive",
    causal: int = 8,
    heritability: float = 0.1,
    prevalence: float | None = None,
    min_maf: float = 0.0,
    ancestry: np.ndarray | None = None,
    ancestry_share: float = 0.0,
    families: np.ndarray | None = None,
    family_share: float = 0.0,
    sex: np.ndarray | None = None,
    sex_share: float = 0.0,
    covariate_share: float = 0.0,
    heritable_covariate: bool = False,
    groups: np.ndarray | None = None,
    eligible: np.ndarray | None = None,
) -> PlantedTrait:
    """A trait on `genotypes` (variants, samples), of which only a few rows are read. `variants` has CHROM and ALT_FREQ.

    The heritability and the shares are fractions of the variance of the trait or, with a `prevalence`, of its logistic
    liability. `causal` is rounded up to whole pairs for `epistatic` and to triples for `three-way`. For `burden` it
    counts genes, which `groups` numbers for each variant (-1 for none). `ancestry` is (samples,) or (samples, k).
    `eligible` marks the variants that may be causal.
    """
    if kind not in TRAIT_KINDS:
        raise UsageError(f"unknown kind of trait {kind!r}; {nearest(kind, TRAIT_KINDS)}")
    if kind == "null":
        heritability = 0.0
    elif causal < 1 or not heritability > 0:
        raise UsageError(f"a trait of kind {kind} needs causal variants and a heritability; kind null has neither")
    shares = (heritability, ancestry_share, family_share, sex_share, covariate_share)
    if not (min(shares) >= 0 and sum(shares) < 1):
        raise UsageError("the heritability and the shares of variance must be at least 0 and sum to less than 1")
    if prevalence is not None and not 0 < prevalence < 1:
        raise UsageError(f"the prevalence must be above 0 and below 1, not {prevalence}")
    if heritable_covariate and not covariate_share:
        raise UsageError("a heritable covariate needs a share of the variance")

    samples = genotypes.shape[1]
    frequencies = variants["ALT_FREQ"].to_numpy().astype(np.float64)
    chromosomes = variants["CHROM"].rle_id().to_numpy()
    candidates = Candidates(genotypes, frequencies, chromosomes, groups, np.arange(len(frequencies)))
    maf = candidates.maf(candidates.rows)
    candidates = candidates.where((maf > 0) & (maf >= min_maf) & (True if eligible is None else eligible))
    rows, genetic = np.empty(0, np.int64), np.zeros(samples)
    if kind != "null":
        rows, genetic = genetic_effect(kind, candidates, causal, rng)
    explained = math.sqrt(heritability) * genetic

    for name, share, source, effect in (
        ("ancestry", ancestry_share, ancestry, _linear_effect),
        ("family", family_share, families, _shared_effect),
        ("sex", sex_share, sex, _linear_effect),
    ):
        if share:
            if source is None:
                raise UsageError(f"{name} cannot explain a share of the variance: the cohort does not differ in {name}")
            explained += math.sqrt(share) * standardize(effect(source, rng), name)

    covariate = None
    if covariate_share:
        covariate = rng.standard_normal(samples)
        if heritable_covariate:
            others = candidates.where(~np.isin(candidates.rows, rows))
            _, own = genetic_effect("additive", others, len(rows) or max(causal, 1), rng)
            covariate += (genetic + own) / math.sqrt(2)
        covariate = standardize(covariate)
        explained += math.sqrt(covariate_share) * covariate

    # Parts may be correlated, so the noise takes what they leave of a total of 1, not what their shares leave.
    if (noise := 1 - explained.var()) <= 0:
        raise UsageError("the parts of this trait are correlated and leave no room for noise; lower their shares")
    if prevalence is None:
        return PlantedTrait(explained + rng.normal(0, math.sqrt(noise), samples), covariate, rows)
    return PlantedTrait(draw_cases(explained * math.sqrt(LOGISTIC_VARIANCE / noise), prevalence, rng), covariate, rows)


def _linear_effect(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    columns = values.reshape(len(values), -1)
    return columns @ rng.standard_normal(columns.shape[1])


def _shared_effect(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    distinct, members = np.unique(labels, return_inverse=True)
    return rng.standard_normal(len(distinct))[members]


def draw_cases(log_odds: np.ndarray, prevalence: float, rng: np.random.Generator) -> np.ndarray:
    """1 where the liability passes the cut that the share `prevalence` is expected to pass."""
    reach = np.abs(log_odds).max() + abs(logit(prevalence)) + 1
    cut = brentq(lambda cut: expit(log_odds - cut).mean() - prevalence, -reach, reach)
    return (rng.logistic(log_odds) > cut).astype(np.int8)
