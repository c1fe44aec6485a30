"""Markov chains over the whole genome. Each keeps one residual, and visits the regions in turn.

A region is two chunks, paired one way in even passes and the other way in odd ones, so an effect can cross any border.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from hidemk_cli.arrays import group_sums
from hidemk_cli.config import TrainSettings
from hidemk_cli.models.baselines.marginal import Marginal
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.posterior.ld import Chunks
from hidemk_cli.models.posterior.regions import Design, Region
from hidemk_cli.models.posterior.sampler import VARIANCES, Effects, Prior, sample_effects
from hidemk_cli.models.posterior.screens import Screens
from hidemk_cli.models.posterior.terms import KIND_SHARES, Terms
from hidemk_cli.models.response import Quadratic, Response
from hidemk_cli.runtime import in_parallel, log, random_stream, stop_if_abandoned

SWEEPS, FIRST_PASSES, PASSES_AFTER_SCREEN, MOST_EXTENSIONS = 8, 4, 2, 2
# Of one chain. Where several are averaged, each makes fewer, as the root of their number.
KEPT_PASSES, FINE_MAPPING_PASSES, FEWEST_PASSES = 20, 45, 4
HOT_Z, COOLING = 3.0, 1.6  # the strongest z-score as a chain first sees it, and the factor by which each pass raises it
RATE_SHAPE = 0.5  # the additive effects of each variance that are expected before the trait is seen
LD_ERROR = 3.0  # in chi-square, for a change of up to about 10
DISAGREEMENT = 2.0  # between the chains' scores of a group's slot, beyond a quarter of the score, in z


@dataclass(frozen=True)
class Posterior:
    terms: Terms
    inclusion: np.ndarray  # for each term, the expected number of effects on it
    coefficients: np.ndarray  # its expected coefficient
    sizes: np.ndarray  # its expected absolute effect, in z
    genetic: np.ndarray  # the expected sum of all effects, for each sample
    noise: float
    counts: np.ndarray  # (kinds, variances): the expected number of effects
    samples: tuple[np.ndarray, np.ndarray, np.ndarray]  # of the originals alone: each effect's sample, term and size

    @property
    def presence(self) -> np.ndarray:
        """Of the originals alone: each variant's chance of holding an effect, of which it may hold several at once."""
        samples, rows, _ = self.terms.by_variant(*self.samples)
        count = len(self.terms.columns)
        once, each = (np.bincount(part, minlength=count) for part in (np.unique(samples * count + rows) % count, rows))
        return (self.terms.credit(self.inclusion).sum(axis=0)[:, 0] * (once + 1) / (each + 1)).clip(max=1)


class Chain:
    def __init__(self, response: Response, rng: np.random.Generator) -> None:
        self.response, self.rng, self.passes = response, rng, 0
        self.effects = Effects(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))  # sizes are coefficients
        self.counts, self.noise = np.zeros((len(KIND_SHARES), len(VARIANCES))), response.noise(response.null)
        self.genetic = np.zeros(len(response.used))

    def restart_means(self, design: Design) -> None:
        self.totals, self.visits = np.zeros((3, len(design.terms)), np.float32), np.zeros(len(design.terms), np.float32)
        self.history: list[tuple[float, np.ndarray]] = []
        self.genetic_total = np.zeros(len(self.genetic))
        self.samples = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]

    def scores(self, terms: Terms) -> np.ndarray:
        return terms.credit(self.totals[2] / self.visits).sum(axis=0)

    def run(self, design: Design, passes: int, only: np.ndarray | None, heat: float = 1) -> None:
        """`only` marks the chunks to visit. `heat` multiplies the noise."""
        residual = design.likelihood.score - design.likelihood.times(self.genetic)
        for _ in range(passes):
            self.passes += 1
            for first in range(-(self.passes % 2), len(design.chunks), 2):
                chunks = range(max(first, 0), min(first + 2, len(design.chunks)))
                stop_if_abandoned()
                if only is None or only[chunks].any():
                    self._visit(design, design.region(chunks), residual, heat * self.noise)
            if not self.response.binary:
                deviance = self.response.null.deviance - self.genetic @ (design.likelihood.score + residual)
                least = 0.02 * self.response.null.deviance
                self.noise = np.sqrt(max(deviance, least) / self.rng.chisquare(self.response.freedom))
            self.history.append((self.noise, self.counts.copy()))
            self.genetic_total += self.genetic

    def _visit(self, design: Design, region: Region, residual: np.ndarray, noise: float) -> None:
        places, stored = design.places(self.effects.terms), cache(design.chunks.stored)
        inside, units = (places >= region.start) & (places < region.stop), noise / region.lengths
        terms, z = region.local(self.effects.terms[inside]), region.z_scores(residual / noise, stored)
        before = Effects(terms, self.effects.sizes[inside] / units[terms], self.effects.variances[inside])
        share = (region.stop - region.start) / len(design.chunks.order)
        empties = 1 + share * np.bincount(self.effects.variances[~inside], minlength=len(VARIANCES))
        statistics = region.statistics(z)
        # The averaged LD is checked against the change that it foretold. If it was wrong, the visit is made without it.
        for limits in (statistics.limits, 0 * statistics.limits):
            statistics = statistics._replace(z=z.copy(), limits=limits)
            prior = Prior(RATE_SHAPE * KIND_SHARES, self.counts.copy(), empties)
            exact_row = partial(region.exact_row, stored=stored)
            samples, means = sample_effects(statistics, before, prior, SWEEPS, exact_row, self.rng)
            after = samples[-1]
            moved, steps = np.append(terms, after.terms), np.append(-before.sizes, after.sizes)
            change = region.combined(moved, steps * units[moved], stored)
            taken = design.likelihood.times(change)
            foretold, found = steps @ (z - statistics.z)[moved], change @ taken / noise**2
            if abs(found - foretold) < LD_ERROR * (1 + foretold / 10):
                break
        if design.terms.columns.width == 1:
            sweeps = np.repeat(np.arange(SWEEPS, dtype=np.int32), [len(sample.terms) for sample in samples])
            drawn, sizes, _ = map(np.concatenate, zip(*samples))
            self.samples.append(
                (self.passes * SWEEPS + sweeps, region.numbers[drawn].astype(np.int32), sizes.astype(np.float32))
            )
        means[1] *= units
        real = region.numbers >= 0
        self.totals[:, region.numbers[real]] += (means * (units > 0))[:, real]
        self.visits[region.numbers[real]] += 1
        after = Effects(region.numbers[after.terms], after.sizes * units[after.terms], after.variances)
        self.effects = Effects(*(np.append(old[~inside], new) for old, new in zip(self.effects, after)))
        self.counts, self.genetic = prior.counts, self.genetic + change
        residual -= taken


def fit_posterior(
    columns: Columns, response: Response, marginal: Marginal, settings: TrainSettings, seed: int
) -> Posterior:
    terms, chunks = Terms(columns, response, marginal), Chunks.of(columns, response)
    lengths = np.where(terms.alone, np.sqrt(marginal.information) * columns.scale, np.inf)
    design, screens = Design(terms, chunks, Quadratic(response), lengths), Screens(terms, settings.pair_variants)
    # Pooled draws check each other, as the chains of a lone fit do.
    draws, passes = (columns.knockoffs.draws, KEPT_PASSES) if columns.width > 1 else (1, FINE_MAPPING_PASSES)
    chains = [Chain(response, random_stream(seed, "posterior", columns.draw, at)) for at in range(1 + (draws == 1))]
    passes = max(FEWEST_PASSES, round(passes / (draws * len(chains)) ** 0.5))

    def advance(passes: int, only: np.ndarray | None = None) -> np.ndarray:
        """Gives the mean genetic effect."""
        for chain in chains if only is None else ():
            chain.restart_means(design)
        list(in_parallel(lambda chain: chain.run(design, passes, only), chains, min(len(chains), columns.threads)))
        return np.mean([chain.genetic_total / len(chain.history) for chain in chains], axis=0)

    def start(everywhere: bool) -> np.ndarray:
        """By annealing. Two proxies that took a strong effect between them would seldom give it up to its own term."""
        peaks = np.maximum.reduceat(np.abs(marginal.z).max(axis=1)[chunks.order], chunks.bounds[:-1])
        for chain in chains:
            chain.restart_means(design)
            heat = peaks.max() / HOT_Z
            while heat > COOLING**0.5:
                chain.run(design, 1, (peaks > 2 * heat) | everywhere, heat)
                heat /= COOLING
        return advance(FIRST_PASSES)

    def approximated(genetic: np.ndarray) -> Design:
        """A binary trait's likelihood is expanded again, about this genetic effect."""
        if not response.binary:
            return design
        likelihood = Quadratic(response, genetic)
        linear, square = columns.scan(likelihood.weights[None])[:, 0]
        spread = np.sqrt(np.maximum(square - linear.astype(float) ** 2 / likelihood.weights.sum(), 1e-9))
        return Design(
            terms, chunks, likelihood, lengths * spread / np.where(terms.alone, marginal.spread, 1), homes=design.homes
        )

    genetic, more = start(everywhere=False), True
    while more:
        design = approximated(genetic)
        present = np.mean([chain.genetic for chain in chains], axis=0)
        residual = design.likelihood.score - design.likelihood.times(present)
        scores = np.mean([chain.scores(terms) for chain in chains], axis=0)
        more = screens.admit(residual / chains[0].noise, design.likelihood.weights, scores)
        design.homes = chunks.place[[term.factors[0][0] for term in terms.further]]
        if more:  # the additive effects that stood in for a strong new term would be slow to give way
            chains = [Chain(response, chain.rng) for chain in chains]
        genetic = start(everywhere=True) if more else advance(PASSES_AFTER_SCREEN)
    design = approximated(genetic)

    genetic = advance(passes)
    for extension in range(MOST_EXTENSIONS + 1):
        scores = np.array([group_sums(chain.scores(terms), columns.groups) for chain in chains])
        unsettled = np.flatnonzero((np.ptp(scores, axis=0) > DISAGREEMENT + scores.mean(axis=0) / 4).any(axis=1))
        if not len(unsettled) or extension == MOST_EXTENSIONS:
            break
        places = chunks.place[np.isin(columns.groups, unsettled)]
        only = np.bincount(np.searchsorted(chunks.bounds, places, "right") - 1, minlength=len(chunks)) > 0
        log.debug("trait %s: the chains disagree in %d of %d chunks, and run on", response.name, only.sum(), len(only))
        genetic = advance(passes, only)
    if len(unsettled):
        log.log(columns.log_level, "trait %s: the chains still disagree on %d groups", response.name, len(unsettled))
    noises, counts = zip(*(entry for chain in chains for entry in chain.history))
    inclusion, coefficients, sizes = np.mean([chain.totals / chain.visits for chain in chains], axis=0)
    visits = [(2 * samples + at, *rest) for at, chain in enumerate(chains) for samples, *rest in chain.samples]
    samples, drawn, drawn_sizes = map(np.concatenate, zip(*visits))
    noise, counts = float(np.mean(noises)), np.mean(counts, axis=0)
    return Posterior(terms, inclusion, coefficients, sizes, genetic, noise, counts, (samples, drawn, drawn_sizes))
