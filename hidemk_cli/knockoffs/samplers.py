"""The two ways to draw a variant's copies given its neighbours, and how each stores its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from hidemk_cli.cohort import genotype_model
from hidemk_cli.cohort.genotype_model import GenotypeModel
from hidemk_cli.cohort.packing import UNCALLED, pack, pad, unpack
from hidemk_cli.cohort.relatives import Kinship
from hidemk_cli.inputs.calls import DOSAGE_SCALE


@dataclass(frozen=True)
class Samples:
    """What the copies depend on besides other variants."""

    covariates: np.ndarray  # (samples, k)
    kinship: Kinship

    def __len__(self) -> int:
        return len(self.covariates)

    def __getitem__(self, members: np.ndarray) -> Samples:
        return Samples(self.covariates[members], self.kinship.among(members))

    @cached_property
    def covariate_rows(self) -> np.ndarray:
        return genotype_model.standardized_rows(self.covariates)


# From a variant's model, its stored original, int8 predictors with the rows of its neighbours outside its group, and
# the stored copies of the group's earlier members, to its stored copies.
DrawMember = Callable[[Any, np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Sampler(Protocol):
    scale: int  # stored units per allele
    bytes_per_value: float

    def stored(self, values: np.ndarray) -> np.ndarray:
        """From int8 (..., samples); `unpack` is the way back."""

    def calls(self, stored: np.ndarray) -> np.ndarray:
        """Packed calls."""

    def fit(self, original: np.ndarray, outside: np.ndarray, earlier: np.ndarray, samples: Samples) -> Any:
        """A variant's model, given the predictors outside its group and those of the group's earlier members."""

    def for_group(self, samples: Samples, copies: int, rng: np.random.Generator) -> DrawMember:
        """Draws the members of one group, in turn."""


class GenotypeSampler:
    """Real genotypes. A group's earlier members are fitted on their originals, and each copy follows its own."""

    scale, bytes_per_value = 1, 0.25

    def stored(self, values: np.ndarray) -> np.ndarray:
        return pack(values)

    def calls(self, stored: np.ndarray) -> np.ndarray:
        return stored

    def fit(self, original: np.ndarray, outside: np.ndarray, earlier: np.ndarray, samples: Samples) -> GenotypeModel:
        target = unpack(original)
        target[len(samples) :] = UNCALLED
        return genotype_model.fit(target, np.concatenate([outside, earlier]), samples.covariate_rows)

    def for_group(self, samples: Samples, copies: int, rng: np.random.Generator) -> DrawMember:
        def draw(
            model: GenotypeModel, _: Any, predictors: np.ndarray, outside: np.ndarray, drawn: np.ndarray
        ) -> np.ndarray:
            eta = genotype_model.linear_predictors(model.weights, predictors, outside, drawn, samples.covariate_rows)
            if model.has_fixed_count:
                return genotype_model.draw_with_counts(model, eta, rng)
            random = samples.kinship.tickets(copies, rng), rng.bit_generator.random_raw(copies)
            return genotype_model.draw_without_drift(eta, model.counts, model.weights[-1], *random)

        return draw


class ResidualSampler:
    """The paper's: a linear fit, plus its residuals under one permutation for each copy of the group."""

    scale, bytes_per_value = DOSAGE_SCALE, 1.0

    def stored(self, values: np.ndarray) -> np.ndarray:
        return pad(values)

    def calls(self, stored: np.ndarray) -> np.ndarray:
        return pack((stored + DOSAGE_SCALE // 2) // DOSAGE_SCALE)

    def fit(self, original: np.ndarray, outside: np.ndarray, earlier: np.ndarray, samples: Samples) -> None:
        """A linear fit is cheap, and is made in each draw."""

    def for_group(self, samples: Samples, copies: int, rng: np.random.Generator) -> DrawMember:
        shuffles = np.stack([rng.permutation(len(samples)) for _ in range(copies)])

        def draw(model: None, original: np.ndarray, rows: np.ndarray, outside: np.ndarray, _: Any) -> np.ndarray:
            predictors = np.vstack([rows[outside], samples.covariate_rows])[:, : len(samples)]
            centred = predictors - predictors.mean(axis=1, keepdims=True)
            gram = (centred @ centred.T).astype(np.float64)
            gram[np.diag_indices_from(gram)] += 1e-5 * gram.diagonal() + 1e-6
            values = original[: len(samples)].astype(np.float32)
            fitted = values.mean() + np.linalg.solve(gram, centred @ values).astype(np.float32) @ centred
            return pad(np.clip(np.rint(fitted + (values - fitted)[shuffles]), -127, 127).astype(np.int8))

        return draw


SAMPLERS: dict[str, Sampler] = {"genotype": GenotypeSampler(), "residual": ResidualSampler()}
