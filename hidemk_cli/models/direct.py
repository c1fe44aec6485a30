"""The direct path: a relaxed lasso on additive, burden, dominance and product terms, then their posterior."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from hidemk_cli.config import TrainSettings
from hidemk_cli.models.columns import Columns, Scanning
from hidemk_cli.models.effects import Effect
from hidemk_cli.models.lasso import MAX_TERMS, Lasso
from hidemk_cli.models.marginal import Marginal
from hidemk_cli.models.pairs import PairScreen
from hidemk_cli.models.posterior import Posterior, sample_effects
from hidemk_cli.models.response import Response
from hidemk_cli.models.rivals import rivals
from hidemk_cli.models.terms import Term, Terms
from hidemk_cli.runtime import log

NULL_COLUMNS = 1000  # the penalty is raised until about this many pass it by chance, which allows 2,000 discoveries
NULLS_PER_GROUP = 0.15  # the same within a gene or window, whose score would otherwise be a sum of noise
DOMINANCE_PENALTY, PAIR_PENALTY = 3.0, 4.0
RIVALLED = 3.5  # effects from this z have their rivals sought
NEGLIGIBLE = 0.01
_ROUNDS, _PER_ROUND, _PAIR_SCANS, _RIVAL_ROUNDS = 12, 1024, 3, 3
_LINKED = 50  # variants
_NEAR = 0.93  # terms this close to their penalty join the working set early, which saves passes


def chance_threshold(allowed: float, among: float) -> float:
    """The |z| that `allowed` of `among` null statistics pass."""
    return -NormalDist().inv_cdf(min(allowed / among, 1) / 2)


def _entangled(term: Term, other: Term) -> bool:
    """Whether `other` lies wholly beside the factors of the product `term`."""
    near = all(any(abs(row - own) < _LINKED for own, _ in term.factors) for row, _ in other.factors)
    return near and term.effect == Effect.INTERACTION and other.effect in (Effect.INTERACTION, Effect.DOMINANCE)


class DirectPath:
    def __init__(self, columns: Columns, response: Response, marginal: Marginal, settings: TrainSettings) -> None:
        self.columns, self.response, self.marginal, self.settings = columns, response, marginal, settings
        self.catalogue = Terms(columns, response, marginal, columns.spans_genes and settings.method == "hidemk")
        self.lasso = Lasso(response, columns.device)
        self.terms: list[Term] = []
        self._full_penalties, self._means = np.empty(0), np.empty(0)
        self.inclusion = np.empty(0)  # the expected number of effects on each term
        self._sizes: np.ndarray | None = None
        tests = max(1, int(marginal.usable.sum())) * columns.width
        self.penalty = max(settings.penalty, chance_threshold(min(NULL_COLUMNS, response.count / 4), tests))
        self._additive_penalties = np.full(len(columns), self.penalty)
        if self.catalogue.with_burdens:
            sizes, inverse = np.unique(np.bincount(columns.groups), return_inverse=True)
            by_group = np.array([chance_threshold(NULLS_PER_GROUP, size) for size in sizes])[inverse]
            self._additive_penalties = np.maximum(self.penalty, by_group[columns.groups])
        self._dominance_penalty = max(DOMINANCE_PENALTY, self.penalty + 0.7)
        self.leftover = np.zeros((len(columns), columns.width))  # each column's |z| on the last residual scanned

    def fit_lasso(self) -> Scanning[None]:
        """Adds the columns that break the optimality conditions, and refits, until there are none."""
        linear = self.marginal.score if not self.terms else (yield self.lasso.state.residual[None])[0, 0]
        for _ in range(_ROUNDS):
            self.leftover = self.catalogue.additive_scores(linear) / self.lasso.noise
            ratios = {Effect.ADDITIVE: self.leftover / self._additive_penalties[:, None]}
            if self.catalogue.with_burdens:
                ratios[Effect.BURDEN] = self.catalogue.burden_scores(linear) / self.lasso.noise / self.penalty
            known, wanted = set(self.terms), []
            for effect, ratio in ratios.items():
                # At first one column speaks for a group: a strong effect has more proxies than are worth a place.
                best = self.catalogue.best(effect, ratio - _NEAR, each_slot=bool(self.terms))
                wanted += [term for term in best if term not in known][:_PER_ROUND]
            if not any(ratios[term.effect][term.factors[0]] > 1.005 for term in wanted) or not self._admit(wanted):
                return
            linear = (yield self.lasso.state.residual[None])[0, 0]

    def fit_everything(self, rng: np.random.Generator) -> Scanning[None]:
        yield from self.fit_lasso()
        # Shrinkage leaves part of each strong effect in the residual, where the screens would take it for another kind.
        self._relax()
        for _ in range(2):
            state = self.lasso.state
            sums = yield np.stack([state.residual, state.weights])
            scores = self.catalogue.dominance_scores(sums, state.weights.sum()).max(axis=0) / self.lasso.noise
            best = self.catalogue.best(Effect.DOMINANCE, scores - self._dominance_penalty)[: _PER_ROUND // 3]
            if not self._admit([term._replace(call=call) for term in best for call in range(3)]) or scores.max() < 6:
                break
            self._relax()
        screen = PairScreen(self.columns, self.marginal, self.response.count, self.settings.pair_variants)
        for _ in range(_PAIR_SCANS):
            before = len(self.terms)
            self._admit(screen.candidates(self.lasso.state, self.lasso.noise))
            # Only a strong pair has enough proxies to have crowded others out of the screen.
            if not (np.abs(self.lasso.z[before:]) > 2).any():
                break
            self._relax()
        self._relax()
        yield from self.fit_lasso()
        if self.terms:
            self._weigh(rng)

    def _weigh(self, rng: np.random.Generator) -> None:
        """Replaces the lasso's sizes by the posterior's, once each effect's rivals are in the working set too."""
        lasso = self.lasso
        rivalled: set[Term] = set()

        def draw(quick: bool) -> tuple[Posterior, np.ndarray]:
            correlation, z, units = lasso.quadratic()
            effects = 10 + int((np.abs(lasso.z) > 1).sum() * 1.5)
            return sample_effects(
                correlation, z, self.catalogue.priors(self.terms) * (units > 0), effects, rng, quick=quick
            ), units

        for _ in range(_RIVAL_ROUNDS):
            posterior, units = draw(quick=True)
            present, wanted = np.flatnonzero(posterior.sample), []
            genetic = lasso.genetic(posterior.sample * units)
            for index in np.flatnonzero(np.abs(posterior.sample) > RIVALLED):
                if (term := self.terms[index]).effect != Effect.BURDEN and term not in rivalled:
                    # Several products of linked variants may each hold a part of one effect.
                    parts = [other for other in present if other == index or _entangled(term, self.terms[other])]
                    own = lasso.genetic(posterior.sample * units * np.isin(np.arange(len(lasso)), parts))
                    found = rivals(self.catalogue, term, self.response.profile(genetic - own, lasso.state), lasso.noise)
                    rivalled.update([term, *found[:4]])
                    wanted += found
            if not self._admit(list(dict.fromkeys(wanted))):
                break
        posterior, units = draw(quick=False)
        self.inclusion = posterior.inclusion
        self._sizes, self._means = np.where(posterior.size > NEGLIGIBLE, posterior.size, 0), posterior.mean * units

    def _admit(self, wanted: list[Term]) -> bool:
        known = set(self.terms)
        wanted = [term for term in wanted if term not in known]
        if len(wanted) > (room := MAX_TERMS - len(self.terms)):
            log.debug("trait %s: the working set is full, so the weakest terms stay out", self.response.name)
        if not (wanted := wanted[:room]):
            return False
        fixed = {
            Effect.DOMINANCE: self._dominance_penalty,
            Effect.INTERACTION: PAIR_PENALTY,
            Effect.BURDEN: self.penalty,
        }
        penalties = np.array(
            [fixed.get(term.effect) or self._additive_penalties[term.factors[0][0]] for term in wanted]
        )
        self.terms += wanted
        self._full_penalties = np.append(self._full_penalties, penalties)
        self.lasso.add(self.catalogue.values(wanted), penalties)
        self.lasso.solve()
        log.debug(
            "trait %s: %d of %d terms are in the fit",
            self.response.name,
            np.count_nonzero(self.lasso.z),
            len(self.terms),
        )
        return True

    @property
    def sizes(self) -> np.ndarray:
        """Each term's absolute effect, in z."""
        return np.abs(self.lasso.z) if self._sizes is None else self._sizes

    def scores(self) -> np.ndarray:
        """(effects, variants, slots): each kind of term's part of the scores."""
        return self.catalogue.credit(self.terms, self.sizes)

    def _group_scores(self) -> np.ndarray:
        """For each term, the lasso's score of its group in its slot; for a product, the least of its factors'."""
        groups, scores = self.columns.groups, self.catalogue.credit(self.terms, np.abs(self.lasso.z)).sum(axis=0)
        totals = np.stack([np.bincount(groups, column) for column in scores.T], axis=1)
        return np.array([min(totals[groups[row], slot] for row, slot in term.factors) for term in self.terms])

    def _relax(self) -> None:
        """Lifts the penalty from strong effects: what it leaves of them, imperfect copies would lose to proxies."""
        factors = np.clip((6 - self._group_scores()) / 4, 0.1, 1)
        self.lasso.penalties = self._full_penalties * np.where(self.lasso.coefficients != 0, factors, 1)
        self.lasso.solve()

    def predictor(self, left_out: Callable[[Term], bool] = lambda _: False) -> np.ndarray:
        """The whole linear predictor at the posterior mean, with covariates and families fitted to the terms kept."""
        kept = self._means * ~np.array([*map(left_out, self.terms)], bool)
        return self.response.profile(self.lasso.genetic(kept), self.lasso.state).predictor
