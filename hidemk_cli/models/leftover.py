"""Ancestry that the principal components miss favours every original a little, so the copies are given as much."""

import numpy as np
from scipy.special import chdtrc

from hidemk_cli.cohort.packing import pad
from hidemk_cli.knockoffs.scans import combine_rows
from hidemk_cli.models.baselines.marginal import Marginal
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Quadratic, Response
from hidemk_cli.runtime import random_stream

LEAST_INFLATION = 0.03
CHANCE = 0.01  # that a trait with no part in ancestry is taken to have one
ENRICHMENT = 4  # of a faint ancestry in a runner-up over a variant: the least at which it can be told
MOST_VARIANCE = 0.5  # of the planted effects together, relative to the noise


def faint_inflation(columns: Columns, response: Response, marginal: Marginal) -> float:
    """Ancestry that is too faint to make a component still gathers in the runners-up, and causal effects do not.

    Where the trait follows those far more than its variants' z-scores explain, the originals' excess is ancestry.
    """
    components, tested = pad(columns.knockoffs.runners_up.T), np.isfinite(marginal.information).all(axis=1)
    if not len(components) or not tested.any():
        return 0
    likelihood, squares = Quadratic(response), columns.revealed(marginal.z**2)[tested]
    score, information = components @ likelihood.score, components @ np.transpose([*map(likelihood.times, components)])
    found = score @ np.linalg.lstsq(information, score)[0] / response.noise(response.null) ** 2 / len(components)
    expected = 1 + max(squares[:, 0].mean() - 1, 0) * columns.knockoffs.runners_up.var()
    if chdtrc(len(components), len(components) * found / expected) > CHANCE:
        return 0
    return min(np.median(squares[:, 0]) / max(np.median(squares[:, 1:]), 1e-9) - 1, found / ENRICHMENT)


def matched_inflation(columns: Columns, response: Response, marginal: Marginal) -> float:
    """In the variance of a z-score: as much as can be matched, or 0 where that is too little to matter."""
    inflation = max(response.inflation, faint_inflation(columns, response, marginal))
    inflation = min(inflation, MOST_VARIANCE * response.count / (columns.width - 1) / (columns.groups.max() + 1))
    return inflation if inflation > LEAST_INFLATION else 0


def with_matched_copies(columns: Columns, response: Response, inflation: float, seed: int) -> Response:
    """The trait with a small random effect planted on every copy."""
    frequency = columns.knockoffs.variants["ALT_FREQ"].to_numpy()
    information = 2 * frequency * (1 - frequency) * response.null.weights.sum() / response.noise(response.null) ** 2
    spread = np.sqrt(inflation / np.bincount(columns.groups)[columns.groups] / information.clip(1)) / columns.scale
    effects = random_stream(seed, "leftover", columns.draw).normal(size=columns.held.shape) * spread[:, None]
    effects[columns.held == 0] = 0
    planted = np.zeros(len(response.used))
    for rows in columns.pieces():
        planted += combine_rows(columns.stored(*columns.every_slot(rows)), effects[rows].ravel())
    return response.given(planted[response.used].mean() - planted)
