"""A time to an event, under Cox's model.

With Breslow's baseline hazard fitted anew for every predictor, the partial likelihood is that of Poisson counts. So the
models treat it as they do a binary trait: the events are the cases, and a sample's weight is its expected events.
"""

from typing import Any

import numpy as np

from hidemk_cli.errors import InputError
from hidemk_cli.models.response import Response, State


class Survival(Response):
    timed, latent_variance = True, np.pi**2 / 6

    def __init__(self, name: str, times: np.ndarray, events: np.ndarray, *given: Any) -> None:
        """`given` is what a Response takes after `binary`."""
        known = ~np.isnan(times)
        self._ranks = np.unique(times[known], return_inverse=True)[1]
        self._events = np.bincount(self._ranks, events[known])  # at each time
        super().__init__(name, np.where(known, events, np.nan), True, *given)

    def _refuse_constant(self, values: np.ndarray) -> None:
        if not self._events[:-1].any():
            raise InputError(
                f"trait {self.name} has no event before its last time, in the samples that have every covariate"
            )

    def _at_risk(self, values: np.ndarray) -> np.ndarray:
        """At each time, the sum over the samples that have neither left nor had their event."""
        return np.bincount(self._ranks, values[self.used])[::-1].cumsum()[::-1]

    def _hazards(self, predictor: np.ndarray) -> np.ndarray:
        return np.exp((predictor - predictor[self.used].max()).clip(-200, 0))

    def _likelihood(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        hazards, expected = self._hazards(predictor), np.zeros(len(predictor))
        totals = self._at_risk(hazards)
        expected[self.used] = np.cumsum(self._events / totals)[self._ranks] * hazards[self.used]
        deviance = 2 * float(self._events @ np.log(totals) - self.values @ np.log(hazards))
        return self.values - expected, expected, deviance

    def divergences(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        gap = np.log((self.null.weights + 1e-300) / (state.weights + 1e-300))
        return gap, self.null.weights - state.weights * (1 + gap)

    def skews(self, state: State) -> np.ndarray:
        return np.ones(len(self.used))

    def information(self, state: State) -> np.ndarray:
        """The baseline hazard takes the part of each term that drifts with the risk set."""
        _, design, information = self.system(state.weights)
        hazards, timed = self._hazards(state.predictor), self._events > 0
        means = np.array([self._at_risk(row * hazards)[timed] for row in design]) / self._at_risk(hazards)[timed]
        means -= np.average(means, axis=1, weights=self._events[timed], keepdims=True)
        return information - means * self._events[timed] @ means.T
