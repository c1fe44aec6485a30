"""Each variant against the trait alone, as in an ordinary GWAS: its effect, its error, and its mode of inheritance."""

import numpy as np

from hidemk_cli.models.baselines.marginal import Marginal
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.description.binary import binary_tests
from hidemk_cli.models.description.hazards import hazard_tests
from hidemk_cli.models.description.regression import Estimates, regress, t_as_z
from hidemk_cli.models.effects import KINDS
from hidemk_cli.models.response import Response

# Each mode makes this contrast of the three genotypes' means 0. They count the minor allele.
MODES = {"additive": (1, -2, 1), "recessive": (1, -1, 0), "dominant": (0, 1, -1), "overdominant": (1, 0, -1)}
MODE_MARGIN = 8.0  # in chi-square, by which another mode must fit better than the additive one
LEAST_GENOTYPES = 5
LARGE_VARIANCE = 0.05  # of a variant's effect in log odds, past which the covariates' effects are fitted again with it


def association(originals: Columns, response: Response, marginal: Marginal) -> Estimates:
    """By least squares or, for a binary trait, Firth's estimate with a saddlepoint P; or a hazard ratio."""
    tested = np.flatnonzero(np.isfinite(marginal.information[:, 0]))
    score, information = marginal.described_score[tested, 0], marginal.information[tested, 0]
    if response.binary:
        beta, se, z = (hazard_tests if response.timed else binary_tests)(originals, response, tested)
        left = information / marginal.spread[tested, 0] ** 2  # by covariates and families
        beta, se, z = beta / left, se / np.sqrt(left), z / np.sqrt(left)
        large = (beta * marginal.spread[tested, 0]) ** 2 > LARGE_VARIANCE * response.null.weights.sum()
        for at in np.flatnonzero(large & (np.abs(z) > 3)):
            exact, _ = regress(response, originals.read(tested[[at]], np.zeros(1, int)) / originals.scale)
            if np.isfinite(exact.beta[0]):
                beta[at], se[at] = exact.beta[0], exact.se[0]
    else:
        deviance, freedom = response.with_tails().null.deviance, max(response.freedom - 1, 1)
        beta, se = score / information, np.sqrt((deviance - score**2 / information).clip(1e-9) / freedom / information)
        z = t_as_z(beta / se, freedom)
    found, sign = np.full((3, len(originals)), np.nan), np.where(originals.flipped[tested], -1, 1)
    found[:, tested] = sign * beta * response.unit, se * response.unit, sign * z
    return Estimates(*found)


def modes(originals: Columns, response: Response, marginal: Marginal) -> np.ndarray:
    """Indices of KINDS. A binary trait is judged by its risks, as in log odds even a Mendelian recessive can add up."""
    if originals.scale != 1:
        return np.zeros(len(originals), np.int8)

    def by_genotype(total: float, linear: np.ndarray, square: np.ndarray) -> np.ndarray:
        twos = (square - linear)[:, 0].astype(float) / 2
        return np.array([total - linear[:, 0] + twos, linear[:, 0] - 2 * twos, twos])

    counts = by_genotype(response.count, marginal.counts, marginal.squares).round()
    means = by_genotype(0, marginal.described_score, marginal.described_square) / counts.clip(1)
    spread = marginal.noise**2
    if response.binary:
        risks = ((means + response.values.sum() / response.count).clip(0, 1) * counts + 1) / (counts + 2)
        spread = risks * (1 - risks)
    contrasts = np.array([*MODES.values()])
    misfits = (contrasts @ means) ** 2 / (contrasts**2 @ (spread / counts.clip(1)))
    misfits[1:] += np.where(counts.min(axis=0) >= LEAST_GENOTYPES, MODE_MARGIN, np.inf)
    return np.array([*map(KINDS.index, MODES)], np.int8)[misfits.argmin(axis=0)]
