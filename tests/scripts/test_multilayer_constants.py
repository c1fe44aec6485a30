import numpy as np
import pytest

from hidemk_cli.selection.guarantee import CONSTANTS
from scripts.multilayer_constants import batch_means


def test_the_constants_in_use_are_those_that_the_script_estimates():
    # One batch has a standard error of 0.01, and rounding up adds as much as 0.02.
    assert batch_means(np.random.default_rng(0)) == pytest.approx(list(CONSTANTS.values()), abs=0.06)


@pytest.mark.parametrize("copies", [1, 5])
def test_a_walk_taken_step_by_step_gives_the_same_constant(copies):
    wins = (np.random.default_rng(copies).integers(0, copies + 1, (20_000, 500), np.int8) == 0).cumsum(1, np.float32)
    losses = np.arange(1, 501, dtype=np.float32) - wins
    peaks = (copies * wins / (1 + losses)).max(axis=1, initial=1).astype(float)
    assert peaks.mean() == pytest.approx(CONSTANTS[copies], abs=0.02 + 4 * peaks.std() / len(peaks) ** 0.5)
