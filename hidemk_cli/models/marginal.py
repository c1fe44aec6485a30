"""Each column against the trait alone: a method of its own, and the BETA and P that describe any discovery."""

from dataclasses import dataclass

import numpy as np

from hidemk_cli.models.columns import Columns, Scanning
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import random_stream

_VECTORS_PER_PASS = 8
_FAMILY_PROBES = 128


@dataclass(frozen=True)
class Marginal:
    """Arrays are (variants, slots), for the minor allele."""

    counts: np.ndarray  # minor alleles among the samples analysed
    squares: np.ndarray  # sums of squared counts
    usable: np.ndarray  # (variants,): passes the allele-count filter, on the mean over slots
    spread: np.ndarray  # the root of the weighted sum of squares about the mean; inf where a column may not be used
    score: np.ndarray  # the sum of the null model's residual times the column
    described_score: np.ndarray  # the same with the trait's tails, as a regression would see it
    information: np.ndarray  # the score's variance per unit of noise, net of covariates and families; inf if none
    noise: float  # with the tails

    @property
    def z(self) -> np.ndarray:
        return self.described_score / np.sqrt(self.information) / self.noise


def marginal_tests(columns: Columns, response: Response) -> Scanning[Marginal]:
    null, described = response.null, response.with_tails()
    linear, square = yield np.stack([response.used, null.weights, null.residual, described.residual])
    variance = square[1] - linear[1].astype(np.float64) ** 2 / null.weights.sum()
    usable = np.ones(len(columns), bool)
    if response.count < columns.knockoffs.sample_count:
        # The original's own count would tell it from its copies.
        pooled, settings = linear[0].mean(axis=1), columns.knockoffs.settings
        least = max(settings["mac"], 2 * settings["maf"] * response.count, 0.1)
        usable = np.minimum(pooled, 2 * response.count - pooled) >= least - 1e-3
    varies = usable[:, None] & (variance > 1e-5 * square[1]) & (variance > 1e-6)

    basis = response.covariate_directions()
    information = square[1].astype(np.float64)
    for first in range(0, len(basis), _VECTORS_PER_PASS):
        along, _ = yield basis[first : first + _VECTORS_PER_PASS]
        information -= np.square(along, dtype=np.float64).sum(axis=0)
    if response.family_variance and varies.any():
        # Family sums of every column would cost a pass per family; the share that they take is much the same for all.
        probes = random_stream(0, "probes").permutation(np.flatnonzero(varies))[:_FAMILY_PROBES]
        rows, slots = np.divmod(np.sort(probes), columns.width)
        exact = sum(response.information(values / columns.scale) for values in columns.read(rows, slots))
        information *= exact / max(information[rows, slots].sum(), 1e-9)
    information = np.where(varies & (information > 1e-4 * variance), information, np.inf)
    spread = np.sqrt(np.where(varies, variance, np.inf))
    return Marginal(linear[0], square[0], usable, spread, linear[2], linear[3], information, response.noise(described))
