"""The posterior mean effects, as weights for a polygenic score."""

import numpy as np

from hidemk_cli.models.effects import Effect
from hidemk_cli.models.posterior.chains import Posterior

LEAST_INCLUSION = 0.01  # of a further term


def score_weights(posterior: Posterior) -> np.ndarray:
    """Per ALT allele, in the trait's units. A further term counts by its additive part."""
    terms = posterior.terms
    columns, response = terms.columns, terms.response
    weights = posterior.coefficients[: terms.column_count].astype(float) * columns.scale
    for at in np.flatnonzero(posterior.inclusion[terms.column_count :] > LEAST_INCLUSION):
        term = terms.further[at]
        rows = np.array([row for row, _ in term.factors])
        rows = terms.burdens[columns.groups[rows[0]]] if term.effect == Effect.BURDEN else rows
        counts = columns.knockoffs.alt_counts(rows)[:, response.used]
        counts -= counts.mean(axis=1, keepdims=True)
        slopes = np.linalg.lstsq(counts @ counts.T, counts @ terms.values([term])[0, response.used])[0]
        weights[rows] += slopes * posterior.coefficients[terms.column_count + at]
    return weights * response.unit
