"""Each column against the trait alone: a method of its own, and where the others start."""

from dataclasses import dataclass

import numpy as np

from hidemk_cli.compiling import kernel
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Quadratic, Response
from hidemk_cli.runtime import in_parallel
from hidemk_cli.simd import LANES, load, splat, store

_VECTORS_PER_PASS = 32


@dataclass(frozen=True)
class Marginal:
    """Arrays are (variants, slots), for the minor allele."""

    counts: np.ndarray  # minor alleles among the samples analysed
    squares: np.ndarray  # sums of squared counts
    usable: np.ndarray  # (variants,): passes the allele-count filter, on the mean over slots
    spread: np.ndarray  # the root of the weighted sum of squares about the mean; inf where a column may not be used
    score: np.ndarray  # the sum of the null model's residual times the column
    described_score: np.ndarray  # the same with the trait's tails, as a regression would see it
    described_square: np.ndarray  # and with the column squared
    information: np.ndarray  # the score's variance per unit of noise, net of covariates and families; inf if none
    noise: float  # with the tails

    @property
    def z(self) -> np.ndarray:
        return self.described_score / np.sqrt(self.information) / self.noise


def marginal_tests(columns: Columns, response: Response, tested: np.ndarray | None = None) -> Marginal:
    """`tested` marks the variants that any method may use."""
    null, described = response.null, response.with_tails().null
    if response.binary:
        linear, square = columns.scan(np.stack([response.used, null.weights, null.residual]))[:, [0, 1, 2, 2]]
    elif response.environment is not None:
        linear, square = columns.scan(np.stack([response.used, null.weights, null.residual, described.residual]))
    else:
        linear, square = columns.scan(np.stack([response.used, null.residual, described.residual]))[:, [0, 0, 1, 2]]
    variance = square[1] - linear[1].astype(np.float64) ** 2 / null.weights.sum()
    usable = np.ones(len(columns), bool) if tested is None else tested.copy()
    if response.count < columns.knockoffs.sample_count and (tested is None or columns.width > 1):
        # The original's own count would tell it from its copies.
        pooled, settings = linear[0].mean(axis=1), columns.knockoffs.settings
        least = max(settings["mac"], 2 * settings["maf"] * response.count, 0.1)
        usable &= np.minimum(pooled, 2 * response.count - pooled) >= least - 1e-3
    varies = usable[:, None] & (variance > 1e-5 * square[1]) & (variance > 1e-6)

    likelihood, information = Quadratic(response), square[1].astype(np.float64)
    for first in range(0, len(likelihood.directions), _VECTORS_PER_PASS):
        along = columns.scan(likelihood.directions[first : first + _VECTORS_PER_PASS], squares=False)[0]
        information -= np.square(along, dtype=np.float64).sum(axis=0)
    if response.family_variance:
        members = np.argsort(response.families, kind="stable")[np.count_nonzero(response.families == 0) :]
        bounds = np.searchsorted(response.families[members], np.arange(1, len(likelihood.family_variances) + 1))
        given = members, bounds, null.weights[members], likelihood.family_variances[1:]
        parts = in_parallel(
            lambda rows: _between_families(columns.read_all(rows), *given), columns.pieces(), columns.threads
        )
        information -= np.concatenate(list(parts)) / columns.scale**2
    information = np.where(varies & (information > 1e-4 * variance), information, np.inf)
    spread = np.sqrt(np.where(varies, variance, np.inf))
    return Marginal(
        linear[0], square[0], usable, spread, linear[2], linear[3], square[3], information, response.noise(described)
    )


@kernel
def _between_families(
    values: np.ndarray, members: np.ndarray, bounds: np.ndarray, weights: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """(rows, slots): the information that the families' effects take. `members` are in the order of their families."""
    columns = values.reshape(-1, values.shape[2])
    taken, across = np.empty(len(columns) + LANES, np.float32), np.zeros((columns.shape[1], LANES), np.int8)
    for first in range(0, len(columns), LANES):
        tile = columns[first : first + LANES]
        for start in range(0, len(across), LANES):
            for lane in range(len(tile)):
                source, target = tile[lane, start : start + LANES], across[start : start + LANES, lane]
                for sample in range(LANES):
                    target[sample] = source[sample]
        total = splat(0.0)
        for family, variance in enumerate(variances):
            sums = splat(0.0)
            for index in range(bounds[family], bounds[family + 1]):
                sums += load(across, members[index] * LANES) * weights[index]
            total += sums * sums * variance
        store(taken, first, total)
    return taken[: len(columns)].reshape(values.shape[:2])
