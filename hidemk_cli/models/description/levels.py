"""A variant's effect at each level of the environment."""

import numpy as np

from hidemk_cli.models.description.regression import regress
from hidemk_cli.models.response import Response


def level_effects(response: Response, counts: np.ndarray) -> np.ndarray:
    """From one variant's (padded samples,): the effect and its error at each level, and the difference's, and its z."""
    assert response.environment is not None
    counts, shares = counts - counts[response.used].mean(), response.environment
    first, second = (
        regress(response.with_tails(), np.array([counts, counts * (shares - level)]))[0] for level in (0, 1)
    )
    return np.array([first.beta[0], first.se[0], second.beta[0], second.se[0], *np.array(first)[:, 1]])
