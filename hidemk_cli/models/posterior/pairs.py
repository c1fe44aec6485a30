"""The screen for products of two or three columns."""

import numpy as np

from hidemk_cli.arrays import chance_threshold, root_deviance
from hidemk_cli.devices import device_for
from hidemk_cli.knockoffs.scans import scan_rows
from hidemk_cli.limits import require_memory
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.posterior.terms import THIRD_FACTOR, Column, Term, Terms
from hidemk_cli.runtime import log, random_stream

EVIDENCE = 2.0  # the score from which a group is always in the scan
CHANCE_PAIRS, CHANCE_VARIANCES = 100, 2  # nulls that pass the scan of pairs, and the test of unequal variance
LEAST_LOG_ODDS = -3.0  # of a product, by its z and its weight, for it to be admitted
PROXY_LOSS = 0.5  # in z: a product that is this short of admission may be a proxy of one that is not
REACH, RIVALS, LOG_ODDS = 200, 48, 7.0  # a product's rivals: variants to either side, their most, and how far behind
_SHARED_CARRIERS = 20  # that two independent variants must be expected to have
_CLIMBS, _SAMPLES_AT_ONCE = 3, 2048


class PairScreen:
    def __init__(self, terms: Terms, size: int) -> None:
        self.terms, self.columns, self.size, self.done = terms, terms.columns, size, size < 2
        self.threshold = np.sqrt(2 * max(np.log(terms.tests**2 / 2) + LEAST_LOG_ODDS, 8))
        self.means = terms.marginal.counts / terms.response.count
        self.common = terms.alone.all(axis=1) & (
            self.means.mean(axis=1) ** 2 * terms.response.count >= _SHARED_CARRIERS
        )

    def find(self, residual: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> dict[Term, float]:
        """Products, each with how far its z is past the threshold."""
        if self.done or self.common.sum() < 2:
            return {}
        self.residual, self.weights = residual.astype(np.float32), weights.astype(np.float32)
        variances = self._variance_scores()
        pairs = self._scan(self._scanned(scores, variances)) + self._partners(variances)
        strengths = {factors: self._z(factors) for factors in pairs}
        found: dict[Term, float] = {}
        for factors in sorted(strengths, key=strengths.__getitem__, reverse=True):
            # A proxy of a product that has been taken must wait until that is fitted.
            worthwhile = min(strengths[factors], self._z(factors)) > self.threshold - PROXY_LOSS
            if worthwhile and (rivals := self._climb(factors)) and (excess := self._z(rivals[0]) - self.threshold) > 0:
                found |= {Term(Effect.INTERACTION, each): excess for each in rivals}
                values = self._centred(rivals[0])
                self.residual -= self.weights * values * (self.residual @ values) / (self.weights @ values**2)
        self.done = max(found.values(), default=0) < 2
        return found

    def _centred(self, factors: tuple[Column, ...]) -> np.ndarray:
        values = self.terms.product(factors)
        return values - self.weights @ values / self.weights.sum()

    def _z(self, factors: tuple[Column, ...]) -> float:
        values, response = self._centred(factors), self.terms.response
        spread = np.sqrt(self.weights @ values**2 + 1e-6)
        cubes = self.weights * response.skews(response.null)
        return float(root_deviance(self.residual @ values / spread, cubes @ (values * values * values) / spread**3))

    def _variance_scores(self) -> np.ndarray:
        """(variants, slots): Levene's z, of the absolute residual on each column's squared distance from its mean."""
        used, terms = self.terms.response.used, self.terms
        if terms.response.binary:
            return np.zeros(self.means.shape)
        excess = (np.abs(self.residual) - np.abs(self.residual).sum() / used.sum()) * used
        linear, square = self.columns.scan(excess[None])[:, 0]
        twos = (terms.marginal.squares - terms.marginal.counts) / 2 / used.sum()
        shares = np.stack([1 - self.means + twos, self.means - 2 * twos, twos]).clip(0)
        distances = (np.arange(3)[:, None, None] - self.means) ** 2
        spread = (shares * distances**2).sum(axis=0) - (shares * distances).sum(axis=0) ** 2
        return (
            self.common[:, None] * (square - 2 * self.means * linear) / np.sqrt(spread.clip(1e-2) * (excess @ excess))
        )

    def _partners(self, variances: np.ndarray) -> list[tuple[Column, ...]]:
        """A column whose genotypes differ in variance interacts with something, and one pass tries every partner."""
        rows, slots = np.nonzero(variances > chance_threshold(CHANCE_VARIANCES, self.terms.tests))
        columns, order = self.columns, np.argsort(-variances[rows, slots], kind="stable")
        pairs: list[tuple[Column, ...]] = []
        for index in order[np.unique(columns.groups[rows[order]], return_index=True)[1]]:
            column = int(rows[index]), int(slots[index])
            vector = self.residual * self.terms.product((column,))
            vector -= self.weights * vector.sum() / self.weights.sum()
            allowed = self.common & (columns.groups != columns.groups[column[0]])
            best = int((columns.rough_scan(vector) / self.terms.marginal.spread * allowed[:, None]).argmax())
            pairs += [tuple(sorted([column, divmod(best, columns.width)]))] * int(allowed.any())
        return pairs

    def _scanned(self, scores: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Each group's best variant goes before any second one, and the groups with the most evidence first."""
        groups, rows = self.columns.groups, np.flatnonzero(self.common)
        evidence = np.maximum(scores.max(axis=1), variances.max(axis=1) - EVIDENCE)
        rows = rows[np.lexsort((-np.maximum(self.means[rows].mean(axis=1), evidence[rows]), groups[rows]))]
        turn = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
        of_group = np.bincount(groups, scores.sum(axis=1)) + np.bincount(groups, evidence.clip(0))
        size = max(self.size, int((of_group[groups[rows[turn == 0]]] > 2 * EVIDENCE).sum()))
        if size < (count := (turn == 0).sum()):
            log.log(
                self.columns.log_level,
                "trait %s: pairs are scanned among the likeliest %d of %d groups",
                self.terms.response.name,
                size,
                count,
            )
        return np.sort(rows[np.lexsort((-of_group[groups[rows]], turn))[:size]])

    def _scan(self, rows: np.ndarray) -> list[tuple[Column, ...]]:
        """All products of the rows' sums over slots; then the best two columns of each two groups that stand out."""
        columns, width, groups = self.columns, self.columns.width, self.columns.groups[rows]
        needed = 2 * len(rows) * len(self.weights) + 20 * len(rows) ** 2
        require_memory(needed, f"scanning all pairs of {len(rows):,} variants (--pair-variants 0 seeks none)")
        parts = (
            columns.read_all(part).sum(axis=1, dtype=np.int16) for part in np.array_split(rows, 1 + len(rows) // 32)
        )
        sums = np.concatenate([(part // min(columns.scale, width)).astype(np.int8) for part in parts])
        z = pair_scores(sums, self.residual, self.weights, columns.device)
        z[groups[:, None] == groups] = 0
        left, right = np.nonzero(z > chance_threshold(CHANCE_PAIRS, len(rows) ** 2 / 2))
        order = np.argsort(-z[left, right], kind="stable")
        keys = np.sort([groups[left[order]], groups[right[order]]], axis=0)
        pairs = []
        for index in order[np.unique(keys, axis=1, return_index=True)[1]]:
            both = rows[[left[index], right[index]]]
            one, two = columns.read_all(both) - (self.means[both, :, None] * columns.scale).astype(np.float32)
            squares = np.square(one * self.residual @ two.T) / (one**2 * self.weights @ np.square(two.T) + 1e-6)
            pairs.append(tuple(zip(both.tolist(), divmod(int(squares.argmax()), width))))
        return pairs

    def _climb(self, factors: tuple[Column, ...]) -> list[tuple[Column, ...]]:
        """The products that could explain an effect as well, best first, by changing one factor or adding a third.

        A proxy can stand in for the product of two linked variants as no copy can, so a three-way effect that were
        left to pairs would make false discoveries.
        """
        found: dict[tuple[Column, ...], float] = {}
        for _ in range(_CLIMBS):
            moves = [(factors[:index] + factors[index + 1 :], row) for index, (row, _) in enumerate(factors)]
            if len(factors) == 2:
                moves += [(factors, row) for row, _ in factors[: 1 + (factors[1][0] - factors[0][0] > REACH / 2)]]
            for kept, row in moves:
                found |= self._products_with(kept, slice(max(0, row - REACH), row + REACH + 1))
            if (best := max(found, key=found.__getitem__, default=factors)) == factors:
                break
            factors = best
        ranked = sorted(found, key=found.__getitem__, reverse=True)[:RIVALS]
        return [each for each in ranked if found[each] > found[ranked[0]] - LOG_ODDS]

    def _products_with(self, kept: tuple[Column, ...], near: slice) -> dict[tuple[Column, ...], float]:
        """The log odds of the best products of `kept` with one more column, best first."""
        columns, product, total = self.columns, self.terms.product(kept), self.weights.sum()
        vectors = np.stack([self.residual * product, self.weights * product, self.weights * product**2])
        rough = columns.rough_scan(vectors[0] - self.weights * vectors[0].sum() / total, near)
        ranked = np.argsort(-(rough / self.terms.marginal.spread[near]).max(axis=1), kind="stable")
        rows = near.start + np.sort(ranked[:RIVALS])
        (score, mean, linear), (_, _, square) = columns.scan(vectors, rows).astype(np.float64)
        centres, totals = self.means[rows], vectors.sum(axis=1)
        variances = square - 2 * centres * linear + centres**2 * totals[2] - (mean - centres * totals[1]) ** 2 / total
        logs = np.square(score - centres * totals[0]) / np.maximum(variances, 1e-6) / 2
        allowed = self.terms.alone[rows] & (variances > _SHARED_CARRIERS / 2 * total / self.terms.response.count)
        for row, slot in kept:
            # Within a group, only different variants of one slot belong together.
            allowed &= (columns.groups[rows] != columns.groups[row])[:, None] | (np.arange(columns.width) == slot)
            allowed &= (rows != row)[:, None]
        logs = np.where(allowed, logs + (len(kept) - 1) * np.log(THIRD_FACTOR), -np.inf).ravel()
        close = np.flatnonzero(logs > logs.max() - LOG_ODDS)
        best = close[np.argsort(-logs[close], kind="stable")[:RIVALS]].tolist()
        return {tuple(sorted([*kept, (int(rows[at // columns.width]), at % columns.width)])): logs[at] for at in best}


def pair_scores(rows: np.ndarray, residual: np.ndarray, weights: np.ndarray, device: str) -> np.ndarray:
    """The |z| of each centred int8 row's product with each later one. Its variance is from a few random samples."""
    import torch

    device = device_for(device, 12 * len(rows) * (len(rows) + _SAMPLES_AT_ONCE), "the scan of pairs")
    means = scan_rows(rows, np.zeros(len(rows), bool), weights.astype(np.float32)[None])[0, 0, :, None] / weights.sum()
    samples = np.sort(random_stream(0, "pair variances").permutation(np.flatnonzero(weights))[:_SAMPLES_AT_ONCE])
    shares = weights[samples] * weights.sum() / weights[samples].sum()
    centres, scores = torch.tensor(means, device=device).float(), torch.zeros((2, len(rows), len(rows)), device=device)

    def add(total: torch.Tensor, values: np.ndarray, factors: np.ndarray, power: int) -> None:
        part = torch.from_numpy(values).to(device).float().sub_(centres).pow_(power)
        weighted = part * torch.tensor(factors, device=device).float()
        for first in range(0, len(rows), 128):
            total[first : first + 128, first:].addmm_(weighted[first : first + 128], part[first:].T)

    for start in range(0, len(residual), _SAMPLES_AT_ONCE):
        add(scores[0], rows[:, start : start + _SAMPLES_AT_ONCE], residual[start : start + _SAMPLES_AT_ONCE], 1)
    add(scores[1], rows.take(samples, axis=1), shares, 2)
    return scores[0].div_(scores[1].add_(1e-6).sqrt_()).triu_(1).abs_().cpu().numpy()
