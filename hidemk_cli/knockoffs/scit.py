"""Sequential conditional independent tuples: the copies of one block, a group at a time."""

from dataclasses import dataclass

import numpy as np

from hidemk_cli.config import KnockoffSettings
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE
from hidemk_cli.knockoffs import genotype_model
from hidemk_cli.knockoffs.neighbours import find_neighbours
from hidemk_cli.knockoffs.packing import UNCALLED, pack, pad, unpack


@dataclass(frozen=True)
class Block:
    """Stored rows: packed calls for the genotype generator, and int8 dosages for the residual one."""

    originals: np.ndarray  # (variants, ...)
    groups: np.ndarray  # (variants,)
    copies: np.ndarray | None = None  # (variants, copies, ...), once drawn


def as_calls(stored: np.ndarray) -> np.ndarray:
    """Packed calls; dosages are rounded."""
    return pack((stored + DOSAGE_SCALE // 2) // DOSAGE_SCALE) if stored.dtype == np.int8 else stored


def draw_block(
    block: Block,
    beside: list[Block],
    covariates: np.ndarray,
    strata: np.ndarray | None,
    settings: KnockoffSettings,
    rng: np.random.Generator,
) -> np.ndarray:
    """Stored copies (variants, copies, ...). covariates: (samples, k). Each stratum (a sex, on X) is drawn apart."""
    if strata is None:
        return _draw(block, beside, covariates, settings, rng)
    drawn = np.zeros((len(block.originals), settings.copies, *block.originals.shape[1:]), block.originals.dtype)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        parts = [
            Block(
                _subset(part.originals, members),
                part.groups,
                None if part.copies is None else _subset(part.copies, members),
            )
            for part in (block, *beside)
        ]
        for row, values in zip(drawn, _draw(parts[0], parts[1:], covariates[members], settings, rng)):
            merged = unpack(row)
            merged[:, members] = unpack(values)[:, : len(members)]
            row[:] = _like(drawn, merged)
    return drawn


def _like(stored: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pad(values) if stored.dtype == np.int8 else pack(values)


def _subset(stored: np.ndarray, members: np.ndarray) -> np.ndarray:
    return np.stack([_like(stored, unpack(row)[..., members]) for row in stored])


def standardized_rows(covariates: np.ndarray) -> np.ndarray:
    """(samples, k) to padded float32 (k, samples), less the constant columns."""
    varied = covariates[:, np.ptp(covariates, axis=0) > 0]
    return pad(((varied - varied.mean(axis=0)) / varied.std(axis=0)).T.astype(np.float32))


def _predictor(original: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    """A variant as its neighbours see it, at DOSAGE_SCALE per allele: the mean of the original and any copies.

    Exchangeability makes their coefficients equal, so nothing is lost and the regression is M + 1 times smaller.
    """
    scale = 1 if original.dtype == np.int8 else DOSAGE_SCALE
    if copies is None:
        return unpack(original) * np.int8(scale)
    total = unpack(copies).sum(axis=0, dtype=np.int16) + unpack(original)
    return np.rint(total * np.float32(scale / (len(copies) + 1))).astype(np.int8)


def _draw(
    block: Block, beside: list[Block], covariates: np.ndarray, settings: KnockoffSettings, rng: np.random.Generator
) -> np.ndarray:
    samples, size, copies = len(covariates), len(block.originals), settings.copies
    covariate_rows = standardized_rows(covariates)
    parts = (block, *beside)
    window = np.concatenate([as_calls(part.originals) for part in parts])
    neighbours = find_neighbours(
        window, np.concatenate([part.groups for part in parts]), size, samples, settings.strict
    )

    needed = np.unique(np.concatenate([np.arange(size), *(outside for outside, _ in neighbours)]))
    places = [(part, row) for part in parts for row in range(len(part.originals))]
    predictors = np.empty((len(needed), covariate_rows.shape[1]), np.int8)
    for values, (part, row) in zip(predictors, (places[index] for index in needed)):
        values[:] = _predictor(part.originals[row], None if part.copies is None else part.copies[row])

    drawn = np.zeros((size, copies, *block.originals.shape[1:]), block.originals.dtype)
    for group in np.unique(block.groups):
        members = np.flatnonzero(block.groups == group)
        shuffles = np.stack([rng.permutation(samples) for _ in range(copies)]) if drawn.dtype == np.int8 else None
        for variant in members:
            outside, earlier = neighbours[variant]
            outside = np.searchsorted(needed, outside)
            if shuffles is None:
                rows = predictors[np.concatenate([outside, earlier])]
                calls = _genotype_copies(block.originals[variant], rows, drawn[earlier], covariate_rows, samples, rng)
                drawn[variant] = pack(calls[:, :samples])
            else:
                rows = np.vstack([predictors[outside], covariate_rows])[:, :samples]
                drawn[variant, :, :samples] = _residual_copies(block.originals[variant, :samples], rows, shuffles)
        for variant in members:
            predictors[variant] = _predictor(block.originals[variant], drawn[variant])
    return drawn


def _genotype_copies(
    original: np.ndarray,
    predictors: np.ndarray,
    earlier: np.ndarray,
    covariates: np.ndarray,
    samples: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The last predictors are earlier members of the group: fitted on their originals, drawn from their copies."""
    target = unpack(original)
    target[samples:] = UNCALLED
    model = genotype_model.fit(target, predictors, covariates)
    minor_alleles = model.counts[1] + 2 * min(model.counts[0], model.counts[2])
    draw = genotype_model.draw_with_counts if minor_alleles <= genotype_model.FIXED_COUNT else genotype_model.draw
    return draw(model, predictors[: len(predictors) - len(earlier)], unpack(earlier), covariates, rng)


def _residual_copies(original: np.ndarray, predictors: np.ndarray, shuffles: np.ndarray) -> np.ndarray:
    """The paper's generator: a linear fit, plus its residuals under the group's permutation for each copy."""
    centred = predictors - predictors.mean(axis=1, keepdims=True)
    gram = (centred @ centred.T).astype(np.float64)
    gram[np.diag_indices_from(gram)] += 1e-5 * gram.diagonal() + 1e-6
    values = original.astype(np.float32)
    fitted = values.mean() + np.linalg.solve(gram, centred @ values).astype(np.float32) @ centred
    return np.clip(np.rint(fitted + (values - fitted)[shuffles]), -127, 127)
