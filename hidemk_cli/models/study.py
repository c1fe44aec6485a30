"""Traits, covariates and families joined to a knockoffs folder's samples, and the joins that must be refused."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.artifacts import digest
from hidemk_cli.cohort.relatives import RELATED, families_from_fid, families_from_file
from hidemk_cli.cohort.store import SAMPLE_COLUMNS
from hidemk_cli.cohort.structure import COMPONENT
from hidemk_cli.config import CovariateInputs, TraitInputs
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.covariates import Covariates, covariates_for
from hidemk_cli.inputs.environment import Environment, find_environment
from hidemk_cli.inputs.traits import Trait, read_traits
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.models.conditions import as_covariates, rows_among, rows_named
from hidemk_cli.models.response import Response
from hidemk_cli.models.survival import Survival
from hidemk_cli.runtime import log, quietly

FEW_CASES = 20
HERD_SAMPLES, HERD_SHARE = 20, 0.02


@dataclass(frozen=True)
class Study:
    traits: list[Trait]  # missing wherever a covariate is
    covariates: Covariates
    families: np.ndarray | None
    origins: list[str]
    leftovers: dict[str, float]  # of the covariates that are principal components
    environment: Environment | None = None
    conditions: Sequence[str] = ()
    untested: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the rows of their groups

    @property
    def fingerprints(self) -> dict[str, str]:
        return {
            "traits": traits_digest(self.traits),
            "covariates": digest(self.covariates.values),
            "families": digest(self.families),
        } | questions_record(self.environment, self.conditions)

    def response(self, index: int) -> tuple[Response, dict[str, Any]]:
        """With a summary for the manifest."""
        trait = self.traits[index]
        covariates = self.covariates.independent(~np.isnan(trait.values))
        leftovers = np.array([self.leftovers.get(name, 0) for name in covariates.names])
        given = covariates.values, self.families, leftovers, self.environment.shares if self.environment else None
        if trait.event:
            response: Response = Survival(trait.name, trait.values, trait.event.values, *given)
        else:
            response = Response(trait.name, trait.values, trait.binary, *given)
        cases = int(response.values.sum()) if response.binary else None
        if cases is not None and (fewer := cases if trait.event else min(cases, response.count - cases)) < FEW_CASES:
            log.warning("trait %s: with only %d in its smaller class, expect no discoveries", trait.name, fewer)
        summary = {
            "name": trait.name,
            "binary": trait.binary,
            "samples": response.count,
            "cases": cases if trait.binary else None,
            "covariates": covariates.names,
            "family_variance": round(response.family_variance, 4),
            "origin": self.origins[index],
        }
        if trait.event:
            summary["events"] = cases
        if self.environment:
            summary |= {"environment": self.environment.name, "levels": self.environment.labels}
        if self.conditions:
            summary["conditions"] = list(self.conditions)
        return response, summary


def questions_record(environment: Environment | None, conditions: Sequence[str]) -> dict[str, str]:
    asked = {
        "interact": environment and digest(environment.name, environment.values),
        "condition": conditions and digest(conditions),
    }
    return {name: str(value) for name, value in asked.items() if value}


def traits_digest(traits: Sequence[Trait]) -> str:
    traits = [*traits, *(trait.event for trait in traits if trait.event)]
    return digest(*(part for trait in traits for part in (trait.name, trait.binary, trait.values)))


def traits_for(
    samples: pl.DataFrame, pedigree: pl.DataFrame, inputs: TraitInputs, tables: CovariateInputs
) -> list[Trait]:
    return read_traits(
        inputs.pheno,
        samples,
        names=inputs.pheno_name,
        events=inputs.event,
        trait_type=inputs.trait_type,
        id_column=tables.id_column,
        minus_nine=tables.minus_nine,
        missing_codes=tables.missing_code,
        pedigree_traits=pedigree,
    )


def read_for_copies(
    knockoffs: Knockoffs, inputs: TraitInputs, tables: CovariateInputs
) -> tuple[list[Trait], Covariates, Environment | None]:
    samples = knockoffs.samples
    traits = traits_for(samples, samples.drop(SAMPLE_COLUMNS), inputs, tables)
    own = covariates_for(tables, samples, traits, inputs.interact)
    return traits, own, find_environment(inputs.interact, samples, own, knockoffs.covariates)


def read_study(
    knockoffs: Knockoffs, inputs: TraitInputs, tables: CovariateInputs, families_spec: str, conditions: Sequence[str]
) -> Study:
    traits, own, environment = read_for_copies(knockoffs, inputs, tables)
    study = join_study(knockoffs, traits, own, families_spec, environment, conditions)
    if families_spec == "auto":
        refuse_batches(study.traits, knockoffs)
    return study


def join_study(
    knockoffs: Knockoffs,
    traits: Sequence[Trait],
    own: Covariates,
    families_spec: str,
    environment: Environment | None = None,
    conditions: Sequence[str] = (),
) -> Study:
    """The folder's covariates are always included."""
    kept, families = covariates_of(knockoffs, families_spec), families_of(knockoffs, families_spec)
    for trait in [
        *traits,
        *(replace(each.event, values=each.event.values + 0 * each.values) for each in traits if each.event),
    ]:
        known = ~np.isnan(trait.values)
        for name, values in zip(knockoffs.covariates.names, knockoffs.covariates.values[known].T):
            if (
                len(values)
                and np.ptp(values)
                and np.ptp(trait.values[known])
                and abs(np.corrcoef(values, trait.values[known] / np.abs(trait.values[known]).max())[0, 1]) > 1 - 1e-9
            ):
                raise InputError(
                    f"{knockoffs.folder.path}: was drawn given the covariate {name}, which is the trait {trait.name}; "
                    "draw it again with --covar-name leaving that out"
                )
    covariates, named = _joined(kept, own), rows_named(conditions, knockoffs)
    adjusted = np.append(named, rows_among(covariates, knockoffs))
    covariates = _joined(covariates, as_covariates(named, knockoffs))
    if environment:
        covariates = _with_environment(covariates, environment)
    if (incomplete := np.isnan(covariates.values).any(axis=1)).any():
        log.info("samples dropped for a missing covariate: %d", incomplete.sum())
    traits = [replace(trait, values=np.where(incomplete, np.nan, trait.values)) for trait in traits]
    origins = [origin(trait, knockoffs.samples) for trait in traits]
    refuse_reuse(traits, origins, knockoffs.plan["range_origins"])
    untested = np.flatnonzero(np.isin(knockoffs.groups, knockoffs.groups[adjusted]))
    return Study(traits, covariates, families, origins, knockoffs.leftovers, environment, conditions, untested)


def _joined(kept: Covariates, more: Covariates) -> Covariates:
    """Without the columns that are there already."""
    new = [
        at
        for at, values in enumerate(more.values.T)
        if not any(np.array_equal(values, old, equal_nan=True) for old in kept.values.T)
    ]
    return Covariates(kept.names + [more.names[at] for at in new], np.hstack([kept.values, more.values[:, new]]))


def _with_environment(covariates: Covariates, environment: Environment) -> Covariates:
    """And its products with the principal components, as ancestry too may act differently in each."""
    covariates = _joined(covariates, Covariates([environment.name], environment.values[:, None]))
    components = [at for at, name in enumerate(covariates.names) if name.startswith(COMPONENT)]
    names = [f"hidemk_x_{covariates.names[at]}" for at in components]
    return _joined(covariates, Covariates(names, covariates.values[:, components] * environment.shares[:, None]))


def covariates_of(knockoffs: Knockoffs, families_spec: str) -> Covariates:
    """The folder's, and a level for each large FID that holds several families, as a farm or a cohort does."""
    kept, families, fid = knockoffs.covariates, families_of(knockoffs, "auto"), families_from_fid(knockoffs.samples)
    if families_spec != "auto" or families is None or fid is None or "FID" not in knockoffs.plan["families_from"]:
        return kept
    split = np.bincount(np.unique([fid, families], axis=1)[0]) > 1
    herds = np.flatnonzero(split & (np.bincount(fid) >= max(HERD_SAMPLES, HERD_SHARE * len(fid))))
    herds = herds[1:] if np.isin(fid, herds).all() else herds
    names = [f"hidemk_FID{number + 1}" for number in range(len(herds))]
    return Covariates(kept.names + names, np.hstack([kept.values, fid[:, None] == herds]))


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


def refuse_batches(traits: Sequence[Trait], knockoffs: Knockoffs) -> None:
    """An FID of unrelated samples under which no case meets a control, far beyond chance, labels a batch."""
    families = families_of(knockoffs, "auto") if "FID" in knockoffs.plan["families_from"] else None
    for trait in traits:
        known = ~np.isnan(trait.values) & (knockoffs.kinship.relationship < RELATED)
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
        Study([trait], covariates, None, [""], {}).response(0)
