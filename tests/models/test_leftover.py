"""Two populations so alike that the markers can hardly tell them apart, and a trait that differs between them."""

import numpy as np
import pytest

from hidemk_cli.inputs.traits import Trait
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.leftover import matched_inflation, with_matched_copies
from hidemk_cli.models.study import join_study
from tests.cohort.builders import drawn, populations

LABELS = np.arange(6400) % 2


def response_to(knockoffs, values):
    return join_study(knockoffs, [Trait("y", values, False)], knockoffs.covariates, "none").response(0)[0]


@pytest.mark.parametrize(("drift", "components"), [(0.017, 1), (0.011, 0)], ids=["noisy component", "no component"])
def test_null_originals_and_copies_end_with_the_same_spread_of_z_scores(tmp_path, drift, components):
    rng = np.random.default_rng(1)
    calls = populations(rng, LABELS, drift)
    knockoffs = drawn(tmp_path, calls, {"copies": 2, "draws": 1})
    assert knockoffs.plan["components"] == components
    columns, response = Columns(knockoffs, seed=1), response_to(knockoffs, 3 * LABELS + rng.normal(size=6400))

    def excess(response):
        squares = columns.revealed(marginal_tests(columns, response).z ** 2)
        return squares[:, 0].mean() / squares[:, 1:].mean()

    inflation = matched_inflation(columns, response, marginal_tests(columns, response))
    assert excess(response) > 1.4 and 0.7 < excess(with_matched_copies(columns, response, inflation, 1)) < 1.2

    polygenic = response_to(knockoffs, rng.normal(0, 0.07, len(calls)) @ calls + rng.normal(size=6400))
    assert matched_inflation(columns, polygenic, marginal_tests(columns, polygenic)) < 0.1 and excess(polygenic) > 2
