import numpy as np
import pytest
import torch

from hidemk_cli.cohort.packing import pad
from hidemk_cli.models.posterior.pairs import pair_scores

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("samples", "tolerance"), [(700, 1e-3), (5000, 0.15)], ids=["exact", "sampled variances"])
def test_the_scan_of_pairs_gives_each_products_z(samples, tolerance, device):
    rng = np.random.default_rng(samples)
    rows = rng.binomial(12, rng.uniform(0.2, 0.5, (150, 1)), (150, samples)).astype(np.int8)
    weights = rng.uniform(0.5, 1, samples) * (rng.random(samples) > 0.1)
    residual = rng.normal(size=samples) * weights**0.5
    centred = rows - np.average(rows, axis=1, weights=weights)[:, None]
    expected = np.zeros((150, 150))
    for row, values in enumerate(centred):
        products = values * centred[row + 1 :]
        expected[row, row + 1 :] = np.abs(products @ residual) / np.sqrt(products**2 @ weights)
    found = pair_scores(pad(rows), pad(residual), pad(weights), device)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=1e-3)
