"""Sequential conditional independent tuples: the copies of one block, a group at a time."""

from dataclasses import dataclass

import numpy as np

from hidemk_cli.cohort.packing import unpack
from hidemk_cli.config import KnockoffSettings
from hidemk_cli.inputs.calls import DOSAGE_SCALE
from hidemk_cli.knockoffs.neighbours import find_neighbours
from hidemk_cli.knockoffs.samplers import SAMPLERS, Sampler, Samples
from hidemk_cli.simd import padded


@dataclass(frozen=True)
class Block:
    """Rows as their sampler stores them."""

    originals: np.ndarray  # (variants, ...)
    groups: np.ndarray  # (variants,)
    copies: np.ndarray | None = None  # (variants, copies, ...), once drawn

    def among(self, members: np.ndarray, sampler: Sampler) -> "Block":
        def subset(stored: np.ndarray) -> np.ndarray:
            return np.stack([sampler.stored(unpack(row)[..., members]) for row in stored])

        return Block(subset(self.originals), self.groups, None if self.copies is None else subset(self.copies))


def draw_block(
    block: Block,
    beside: list[Block],
    samples: Samples,
    strata: np.ndarray | None,
    settings: KnockoffSettings,
    rng: np.random.Generator,
) -> np.ndarray:
    """Stored copies (variants, copies, ...). Each stratum (a sex, on a sex chromosome) is drawn apart."""
    if strata is None:
        return _draw(block, beside, samples, settings, rng)
    sampler = SAMPLERS[settings.generator]
    drawn = np.zeros((len(block.originals), settings.copies, *block.originals.shape[1:]), block.originals.dtype)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        own, *near = (part.among(members, sampler) for part in (block, *beside))
        for row, values in zip(drawn, _draw(own, near, samples[members], settings, rng)):
            merged = unpack(row)
            merged[:, members] = unpack(values)[:, : len(members)]
            row[:] = sampler.stored(merged)
    return drawn


def _predictor(original: np.ndarray, copies: np.ndarray | None, sampler: Sampler) -> np.ndarray:
    """A variant as its neighbours see it, at DOSAGE_SCALE per allele: the mean of the original and any copies.

    Exchangeability makes their coefficients equal, so nothing is lost and the regression is M + 1 times smaller.
    """
    scale = DOSAGE_SCALE // sampler.scale
    if copies is None:
        return unpack(original) * np.int8(scale)
    total = unpack(copies).sum(axis=0, dtype=np.int16) + unpack(original)
    return np.rint(total * np.float32(scale / (len(copies) + 1))).astype(np.int8)


def _draw(
    block: Block, beside: list[Block], samples: Samples, settings: KnockoffSettings, rng: np.random.Generator
) -> np.ndarray:
    sampler, size, parts = SAMPLERS[settings.generator], len(block.originals), (block, *beside)
    window = np.concatenate([sampler.calls(part.originals) for part in parts])
    groups = np.concatenate([part.groups for part in parts])
    neighbours = find_neighbours(window, groups, size, len(samples), settings.strict)

    needed = np.unique(np.concatenate([np.arange(size), *(outside for outside, _ in neighbours)]))
    places = [(part, row) for part in parts for row in range(len(part.originals))]
    predictors = np.empty((len(needed), padded(len(samples))), np.int8)
    for values, (part, row) in zip(predictors, (places[index] for index in needed)):
        values[:] = _predictor(part.originals[row], None if part.copies is None else part.copies[row], sampler)

    drawn = np.zeros((size, settings.copies, *block.originals.shape[1:]), block.originals.dtype)
    for group in np.unique(block.groups):
        members, draw = np.flatnonzero(block.groups == group), sampler.for_group(samples, settings.copies, rng)
        for variant in members:
            outside, earlier = neighbours[variant]
            given = predictors[np.searchsorted(needed, outside)], predictors[earlier], drawn[earlier]
            drawn[variant] = sampler.stored(draw(block.originals[variant], *given))
        for variant in members:
            predictors[variant] = _predictor(block.originals[variant], drawn[variant], sampler)
    return drawn
