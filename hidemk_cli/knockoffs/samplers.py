"""The two ways to draw a variant's copies given its neighbours, and how each stores its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from hidemk_cli.cohort import genotype_model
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

    def __getitem__(self, members: np.ndarray) -> "Samples":
        return Samples(self.covariates[members], self.kinship.among(members))

    @cached_property
    def covariate_rows(self) -> np.ndarray:
        return genotype_model.standardized_rows(self.covariates)


# From a variant's stored original, the int8 predictors of its neighbours outside its group, and the predictors and
# stored copies of the group's earlier members, to its copies as int8 (copies, samples).
DrawMember = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Sampler(Protocol):
    scale: int  # stored units per allele
    bytes_per_value: float

    def stored(self, values: np.ndarray) -> np.ndarray:
        """From int8 (..., samples); `unpack` is the way back."""

    def calls(self, stored: np.ndarray) -> np.ndarray:
        """Packed calls."""

    def for_group(self, samples: Samples, copies: int, rng: np.random.Generator) -> DrawMember:
        """Draws the members of one group, in turn."""


class GenotypeSampler:
    """Real genotypes. A group's earlier members are fitted on their originals, and each copy follows its own."""

    scale, bytes_per_value = 1, 0.25

    def stored(self, values: np.ndarray) -> np.ndarray:
        return pack(values)

    def calls(self, stored: np.ndarray) -> np.ndarray:
        return stored

    def for_group(self, samples: Samples, copies: int, rng: np.random.Generator) -> DrawMember:
        def draw(original: np.ndarray, outside: np.ndarray, earlier: np.ndarray, drawn: np.ndarray) -> np.ndarray:
            target = unpack(original)
            target[len(samples) :] = UNCALLED
            model = genotype_model.fit(target, np.concatenate([outside, earlier]), samples.covariate_rows)
            given = model, outside, unpack(drawn), samples.covariate_rows
            if model.counts[1] + 2 * min(model.counts[0], model.counts[2]) <= genotype_model.FIXED_COUNT:
                return genotype_model.draw_with_counts(*given, rng)[:, : len(samples)]
            return genotype_model.draw(*given, samples.kinship.random_bits(copies, len(target), rng))[:, : len(samples)]

        return draw


class ResidualSampler:
    """The paper's: a linear fit, plus its residuals under one permutation for each copy of the group."""

    scale, bytes_per_value = DOSAGE_SCALE, 1.0

    def stored(self, values: np.ndarray) -> np.ndarray:
        return pad(values)

    def calls(self, stored: np.ndarray) -> np.ndarray:
        return pack((stored + DOSAGE_SCALE // 2) // DOSAGE_SCALE)

    def for_group(self, samples: Samples, copies: int, rng: np.random.Generator) -> DrawMember:
        shuffles = np.stack([rng.permutation(len(samples)) for _ in range(copies)])

        def draw(original: np.ndarray, outside: np.ndarray, earlier: np.ndarray, drawn: np.ndarray) -> np.ndarray:
            predictors = np.vstack([outside, samples.covariate_rows])[:, : len(samples)]
            centred = predictors - predictors.mean(axis=1, keepdims=True)
            gram = (centred @ centred.T).astype(np.float64)
            gram[np.diag_indices_from(gram)] += 1e-5 * gram.diagonal() + 1e-6
            values = original[: len(samples)].astype(np.float32)
            fitted = values.mean() + np.linalg.solve(gram, centred @ values).astype(np.float32) @ centred
            return np.clip(np.rint(fitted + (values - fitted)[shuffles]), -127, 127).astype(np.int8)

        return draw


SAMPLERS: dict[str, Sampler] = {"genotype": GenotypeSampler(), "residual": ResidualSampler()}
