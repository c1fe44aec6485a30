"""Traits, covariates and families joined to a knockoffs folder's samples, and the joins that must be refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.artifacts import digest
from hidemk_cli.config import CovariateInputs, TraitInputs
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.covariates import Covariates, read_covariates
from hidemk_cli.inputs.traits import Trait, read_traits
from hidemk_cli.knockoffs.relatives import families_from_file
from hidemk_cli.knockoffs.store import SAMPLE_COLUMNS, Knockoffs
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import log, quietly

FEW_CASES = 20


@dataclass(frozen=True)
class Study:
    traits: list[Trait]  # missing wherever a covariate is
    covariates: Covariates
    families: np.ndarray | None
    origins: list[str]

    @property
    def fingerprints(self) -> dict[str, str]:
        return {
            "traits": traits_digest(self.traits),
            "covariates": digest(self.covariates.values),
            "families": digest(self.families),
        }

    def response(self, index: int) -> tuple[Response, dict[str, Any]]:
        """With a summary for the manifest."""
        trait = self.traits[index]
        covariates = self.covariates.independent(~np.isnan(trait.values))
        response = Response(trait.name, trait.values, trait.binary, covariates.values, self.families)
        cases = int(response.values.sum()) if trait.binary else None
        if cases is not None and (fewer := min(cases, response.count - cases)) < FEW_CASES:
            log.warning("trait %s: with only %d in its smaller class, expect no discoveries", trait.name, fewer)
        summary = {
            "name": trait.name,
            "binary": trait.binary,
            "samples": response.count,
            "cases": cases,
            "covariates": covariates.names,
            "family_variance": round(response.family_variance, 4),
            "origin": self.origins[index],
        }
        return response, summary


def traits_digest(traits: Sequence[Trait]) -> str:
    return digest(*(part for trait in traits for part in (trait.name, trait.binary, trait.values)))


def traits_for(
    samples: pl.DataFrame, pedigree: pl.DataFrame, inputs: TraitInputs, tables: CovariateInputs
) -> list[Trait]:
    return read_traits(
        inputs.pheno,
        samples,
        names=inputs.pheno_name,
        trait_type=inputs.trait_type,
        id_column=tables.id_column,
        minus_nine=tables.minus_nine,
        pedigree_traits=pedigree,
    )


def read_study(knockoffs: Knockoffs, inputs: TraitInputs, tables: CovariateInputs, families_spec: str) -> Study:
    samples = knockoffs.samples
    traits = traits_for(samples, samples.drop(SAMPLE_COLUMNS), inputs, tables)
    own = read_covariates(
        tables.covar,
        samples,
        names=tables.covar_name,
        categorical=tables.categorical,
        traits=traits,
        id_column=tables.id_column,
        minus_nine=tables.minus_nine,
    )
    families = families_of(knockoffs, families_spec)
    study = join_study(knockoffs, traits, own, families)
    if families_spec == "auto" and knockoffs.plan["families_from"] == "FID":
        refuse_batches(study.traits, families)
    return study


def join_study(knockoffs: Knockoffs, traits: Sequence[Trait], own: Covariates, families: np.ndarray | None) -> Study:
    """The folder's covariates are always included."""
    kept = knockoffs.covariates
    for trait in traits:
        known = ~np.isnan(trait.values)
        for name, values in zip(kept.names, kept.values[known].T):
            if (
                np.ptp(values)
                and abs(np.corrcoef(values, trait.values[known] / np.abs(trait.values[known]).max())[0, 1]) > 1 - 1e-9
            ):
                raise InputError(
                    f"{knockoffs.folder.path}: was drawn given the covariate {name}, which is the trait {trait.name}; "
                    "draw it again with --covar-name leaving that out"
                )
    new = [
        index
        for index, values in enumerate(own.values.T)
        if not any(np.array_equal(values, old) for old in kept.values.T)
    ]
    covariates = Covariates(
        kept.names + [own.names[index] for index in new], np.hstack([kept.values, own.values[:, new]])
    )
    if (incomplete := np.isnan(covariates.values).any(axis=1)).any():
        log.info("samples dropped for a missing covariate: %d", incomplete.sum())
    traits = [Trait(trait.name, np.where(incomplete, np.nan, trait.values), trait.binary) for trait in traits]
    origins = [origin(trait, knockoffs.samples) for trait in traits]
    refuse_reuse(traits, origins, knockoffs.plan["range_origins"])
    return Study(list(traits), covariates, families, origins)


def families_of(knockoffs: Knockoffs, spec: str) -> np.ndarray | None:
    if spec == "auto":
        return None if knockoffs.samples["FAMILY"].has_nulls() else knockoffs.samples["FAMILY"].to_numpy()
    return None if spec == "none" else families_from_file(spec, knockoffs.samples)


def origin(trait: Trait, samples: pl.DataFrame) -> str:
    """A fingerprint of a trait and its samples. Ranks make it the same under any order, name or scale."""
    known = samples.select("IID", VALUE=pl.Series(trait.values)).filter(pl.col("VALUE").is_not_nan())
    return digest(known.with_columns(pl.col("VALUE").rank("dense")).sort("IID", "VALUE").write_csv())[:16]


def refuse_reuse(traits: Sequence[Trait], origins: Sequence[str], range_origins: Sequence[str]) -> None:
    for trait, fingerprint in zip(traits, origins):
        if fingerprint in range_origins:
            raise InputError(
                f"trait {trait.name}: the --extract-ranges were chosen on this same trait and these samples, which "
                "would bias every discovery; confirm them in another cohort"
            )


def refuse_batches(traits: Sequence[Trait], families: np.ndarray | None) -> None:
    """An FID under which no case meets a control, far beyond chance, labels a batch."""
    for trait in traits:
        known = ~np.isnan(trait.values)
        if families is None or not trait.binary or not known.any():
            continue
        sizes, cases = np.bincount(families[known]), np.bincount(families[known], trait.values[known])
        share, shared = cases.sum() / sizes.sum(), sizes[sizes > 1]
        pure = 0 < share < 1 and ((cases == 0) | (cases == sizes)).all()
        if pure and np.logaddexp(shared * np.log(share), shared * np.log1p(-share)).sum() < np.log(1e-6):
            raise InputError(
                f"trait {trait.name}: the FID separates cases from controls, so it labels a batch and not a "
                "family; give --families none, or --families FILE"
            )


def check_trait(trait: Trait, covariates: Covariates) -> None:
    """Raises now what training would raise hours later."""
    with quietly():
        Study([trait], covariates, None, [""]).response(0)
