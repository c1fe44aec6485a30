"""Each column against the trait alone: a method of its own, and where the others start."""

from dataclasses import dataclass

import numpy as np

from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Quadratic, Response
from hidemk_cli.runtime import in_parallel
from hidemk_cli.simd import kernel

_VECTORS_PER_PASS = 8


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
    linear, square = columns.scan(np.stack([response.used, null.weights, null.residual, described.residual]))
    variance = square[1] - linear[1].astype(np.float64) ** 2 / null.weights.sum()
    usable = np.ones(len(columns), bool) if tested is None else tested.copy()
    if response.count < columns.knockoffs.sample_count:
        # The original's own count would tell it from its copies.
        pooled, settings = linear[0].mean(axis=1), columns.knockoffs.settings
        least = max(settings["mac"], 2 * settings["maf"] * response.count, 0.1)
        usable &= np.minimum(pooled, 2 * response.count - pooled) >= least - 1e-3
    varies = usable[:, None] & (variance > 1e-5 * square[1]) & (variance > 1e-6)

    likelihood, information = Quadratic(response), square[1].astype(np.float64)
    for first in range(0, len(likelihood.directions), _VECTORS_PER_PASS):
        along = columns.scan(likelihood.directions[first : first + _VECTORS_PER_PASS])[0]
        information -= np.square(along, dtype=np.float64).sum(axis=0)
    if response.family_variance:
        members = np.argsort(response.families, kind="stable")[np.count_nonzero(response.families == 0) :]
        given = members, response.families[members], null.weights[members], likelihood.family_variances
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
    values: np.ndarray, members: np.ndarray, families: np.ndarray, weights: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """(rows, slots): the information that the families' effects take. `members` are in the order of their families."""
    taken = np.zeros(values.shape[:2])
    for row, slot in np.ndindex(taken.shape):
        column, total = values[row, slot], 0.0
        for index, sample in enumerate(members):
            total += weights[index] * column[sample]
            if index + 1 == len(members) or families[index + 1] != families[index]:
                taken[row, slot] += variances[families[index]] * total**2
                total = 0.0
    return taken
