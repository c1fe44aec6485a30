"""The further terms that a residual calls for. There are too many to sample, and nearly all have no chance."""

import numpy as np

from hidemk_cli.arrays import chance_threshold, root_deviance
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.posterior.pairs import PairScreen
from hidemk_cli.models.posterior.terms import Term, Terms

MIN_HOMOZYGOTES = 5
LEAST_CASES = 20  # with fewer, some product marks them all by chance, and the screens would not end
BURDEN_Z = 2.0
CHANCE_DOMINANCE, CHANCE_ENVIRONMENT = 3, 20  # null columns that pass each screen
LEAST_ALLELES = 20  # for an effect that differs by environment
_NEIGHBOURHOOD, _EACH_ROUND = 200, 16  # a strong effect has more proxies than are worth a term
_STRONG = 2.0  # past a threshold: such an effect may have hidden others, so the screens run again once it is fitted


class Screens:
    def __init__(self, terms: Terms, pair_variants: int) -> None:
        self.terms, self.pairs = terms, PairScreen(terms, pair_variants)

    def admit(self, residual: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> bool:
        """Adds to the terms, and says whether to call again. `residual` has unit noise; `scores` are the columns'."""
        terms, known = self.terms, set(self.terms.further)
        if terms.response.binary and terms.response.null.weights.sum() < LEAST_CASES:
            return False
        sums = terms.columns.scan(np.stack([residual, weights])).astype(np.float64)
        found = (
            self._burdens(sums[0, 0])
            | self._dominance(sums, weights.sum())
            | self._environment(residual, weights)
            | self.pairs.find(residual, weights, scores)
        )
        new = {term: excess for term, excess in found.items() if term not in known}
        terms.further += new
        return max(new.values(), default=0) > _STRONG

    def _burdens(self, linear: np.ndarray) -> dict[Term, float]:
        """Each with how far its z is past the threshold. LD among members makes a z too high, never too low."""
        terms, found = self.terms, dict[Term, float]()
        for rows in terms.burdens.values():
            # Its members may hold the effect already, and then the burden is their rival.
            scores = np.abs(
                terms.burden_weights[rows] @ [linear[rows], terms.marginal.score[rows] / terms.marginal.noise]
            )
            variances = terms.burden_variances(rows).sum(axis=0)
            for slot in np.flatnonzero((variances > 0) & (scores.max(axis=0) ** 2 > BURDEN_Z**2 * variances)).tolist():
                found[Term(Effect.BURDEN, ((int(rows[0]), slot),))] = 0
        return found

    def _dominance(self, sums: np.ndarray, total: float) -> dict[Term, float]:
        """Where heterozygotes are off the line between the homozygotes, all three codings are offered."""
        terms, ((linear, mean), (square, mean_square)) = self.terms, sums
        homozygotes = (terms.marginal.squares - terms.marginal.counts) / 2
        enough = np.minimum(homozygotes, terms.marginal.counts - 2 * homozygotes) > MIN_HOMOZYGOTES - 0.5
        score, weight = 2 * linear - square, 2 * mean - mean_square  # of the heterozygotes
        covariance = weight * (1 - mean / total)
        slope = covariance / np.maximum(mean_square - mean**2 / total, 1e-6)
        z = np.abs(score - slope * linear) / np.sqrt(
            np.maximum(weight * (1 - weight / total) - slope * covariance, 1e-3)
        )
        if terms.response.binary:
            rarest = np.minimum(weight, (mean_square - mean) / 2).clip(1e-6)
            z = root_deviance(z, abs(1 - 2 * terms.response.values.sum() / terms.response.count) / np.sqrt(rarest))
        excess = z * enough * terms.alone * (terms.columns.scale == 1) - chance_threshold(CHANCE_DOMINANCE, terms.tests)
        return _offered(Effect.DOMINANCE, excess)

    def _environment(self, residual: np.ndarray, weights: np.ndarray) -> dict[Term, float]:
        """Where a column's slope changes with the environment."""
        if (terms := self.terms).response.environment is None:
            return {}
        vectors = np.stack([residual * terms.environments[2], weights * terms.environments[2] ** 2])
        (score, linear), (_, square) = terms.columns.scan(vectors).astype(np.float64)
        means, totals = terms.marginal.counts / terms.response.count, vectors.sum(axis=1)
        z = np.abs(score - means * totals[0]) / np.sqrt(
            np.maximum(square - 2 * means * linear + means**2 * totals[1], 1e-3)
        )
        z *= terms.alone & (terms.marginal.counts >= LEAST_ALLELES)
        return _offered(Effect.INTERACTION, z - chance_threshold(CHANCE_ENVIRONMENT, terms.tests))


def _offered(effect: Effect, excess: np.ndarray) -> dict[Term, float]:
    """All three codings of the columns that are furthest past their threshold, in each neighbourhood."""
    rows, slots = np.nonzero(excess > 0)
    order = np.lexsort((-excess[rows, slots], rows // _NEIGHBOURHOOD))
    rows, slots = rows[order], slots[order]
    rank = np.arange(len(rows)) - np.searchsorted(rows // _NEIGHBOURHOOD, rows // _NEIGHBOURHOOD)
    chosen = zip(rows[rank < _EACH_ROUND].tolist(), slots[rank < _EACH_ROUND].tolist())
    return {Term(effect, (column,), call): excess[column] for column in chosen for call in range(3)}
