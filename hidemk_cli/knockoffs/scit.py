"""Sequential conditional independent tuples: the copies of one block, a group at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hidemk_cli.cohort.packing import frozen, unpack
from hidemk_cli.compiling import kernel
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

    def among(self, members: np.ndarray, sampler: Sampler) -> Block:
        def subset(stored: np.ndarray) -> np.ndarray:
            return np.stack([sampler.stored(unpack(row)[..., members]) for row in stored])

        return Block(subset(self.originals), self.groups, None if self.copies is None else subset(self.copies))


def draw_block(
    block: Block,
    draws: Iterable[tuple[list[Block], np.random.Generator]],
    samples: Samples,
    strata: np.ndarray | None,
    settings: KnockoffSettings,
) -> Iterator[np.ndarray]:
    """Stored copies (variants, copies, ...) for each draw, given the blocks beside it as that draw has them.

    Each stratum (a sex, on a sex chromosome) is drawn apart.
    """
    sampler, models = SAMPLERS[settings.generator], dict[int, _Models]()
    for beside, rng in draws:
        if strata is None:
            models = models or {0: _Models(block, beside, samples, settings)}
            yield models[0].draw(beside, rng)
            continue
        drawn = np.zeros((len(block.originals), settings.copies, *block.originals.shape[1:]), block.originals.dtype)
        for stratum in np.unique(strata):
            members = np.flatnonzero(strata == stratum)
            near = [part.among(members, sampler) for part in beside]
            if stratum not in models:
                models[stratum] = _Models(block.among(members, sampler), near, samples[members], settings)
            for row, values in zip(drawn, models[stratum].draw(near, rng)):
                merged = unpack(row)
                merged[:, members] = unpack(values)[:, : len(members)]
                row[:] = sampler.stored(merged)
        yield drawn


def _predictor(original: np.ndarray, copies: np.ndarray | None, sampler: Sampler) -> np.ndarray:
    """A variant as its neighbours see it, at DOSAGE_SCALE per allele: the mean of the original and any copies.

    Exchangeability makes their coefficients equal, so nothing is lost and the regression is M + 1 times smaller.
    """
    scale = DOSAGE_SCALE // sampler.scale
    if copies is None:
        return unpack(original) * np.int8(scale)
    return _mean(frozen(unpack(original)), frozen(unpack(copies)), np.float32(scale / (len(copies) + 1)))


@kernel
def _mean(original: np.ndarray, copies: np.ndarray, factor: float) -> np.ndarray:
    total, mean = original.astype(np.int16), np.empty(len(original), np.int8)
    for copy in range(len(copies)):
        own = copies[copy]
        for sample in range(len(total)):
            total[sample] += own[sample]
    for sample in range(len(total)):
        mean[sample] = np.rint(np.float32(total[sample]) * factor)
    return mean


class _Models:
    """A block's neighbours and models. The true coefficients are the same in every draw, so the first one fits them."""

    def __init__(self, block: Block, beside: list[Block], samples: Samples, settings: KnockoffSettings) -> None:
        self.block, self.samples, self.copies, self.fitted = block, samples, settings.copies, dict[Any, Any]()
        self.sampler, size, parts = SAMPLERS[settings.generator], len(block.originals), (block, *beside)
        window = np.concatenate([self.sampler.calls(part.originals) for part in parts])
        groups = np.concatenate([part.groups for part in parts])
        self.neighbours = find_neighbours(window, groups, size, len(samples), settings.strict)
        self.needed = np.unique(np.concatenate([np.arange(size), *(outside for outside, _ in self.neighbours)]))
        self.neighbours = [(np.searchsorted(self.needed, outside), earlier) for outside, earlier in self.neighbours]

    def draw(self, beside: list[Block], rng: np.random.Generator) -> np.ndarray:
        block, sampler = self.block, self.sampler
        places = [(part, row) for part in (block, *beside) for row in range(len(part.originals))]
        predictors = np.empty((len(self.needed), padded(len(self.samples))), np.int8)
        for values, (part, row) in zip(predictors, (places[index] for index in self.needed)):
            values[:] = _predictor(part.originals[row], None if part.copies is None else part.copies[row], sampler)

        drawn = np.zeros((len(block.originals), self.copies, *block.originals.shape[1:]), block.originals.dtype)
        for group in np.unique(block.groups):
            members, draw = np.flatnonzero(block.groups == group), sampler.for_group(self.samples, self.copies, rng)
            for variant in members:
                (outside, earlier), original = self.neighbours[variant], block.originals[variant]
                if variant not in self.fitted:
                    self.fitted[variant] = sampler.fit(original, predictors[outside], predictors[earlier], self.samples)
                drawn[variant] = draw(self.fitted[variant], original, predictors, outside, drawn[earlier])
            for variant in members:
                predictors[variant] = _predictor(block.originals[variant], drawn[variant], sampler)
        return drawn
