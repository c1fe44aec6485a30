"""Single variants against a time to an event. A variant is a table of the events seen and expected in each genotype."""

import numpy as np
from scipy.special import xlogy

from hidemk_cli.models.columns import Columns
from hidemk_cli.models.response import Response
from hidemk_cli.runtime import in_parallel


def hazard_tests(originals: Columns, response: Response, rows: np.ndarray) -> np.ndarray:
    """(3, rows): the log hazard ratio of the minor allele, its error, and the signed root of its deviance.

    Firth's penalty keeps the estimate finite where no carrier has an event.
    """
    vectors = np.array([response.values, response.null.weights], np.float32).T
    design = np.column_stack([np.ones(3), np.arange(3)])

    def test(part: np.ndarray) -> np.ndarray:
        calls = ((originals.read(part, np.zeros(len(part), int)) + originals.scale // 2) // originals.scale).clip(0, 2)
        seen, expected = np.transpose([(calls == call) @ vectors for call in range(3)]).astype(float)
        estimates = np.zeros((len(part), 2))
        for _ in range(100):
            fitted = expected * np.exp(estimates @ design.T)
            covariance = np.linalg.inv(design.T * fitted[:, None] @ design + 1e-9 * np.eye(2))
            leverages = fitted * (design @ covariance * design).sum(axis=2)
            information = design.T * (fitted + leverages / 2)[:, None] @ design + 1e-9 * np.eye(2)
            step = np.linalg.solve(information, ((seen + leverages / 2 - fitted) @ design)[..., None])[..., 0]
            estimates += step / np.abs(step).max(axis=1, keepdims=True).clip(1)
            if np.abs(step).max() < 1e-5:
                break
        fitted *= (seen.sum(axis=1) / fitted.sum(axis=1))[:, None]
        deviance = 2 * (xlogy(seen, fitted + 1e-300) - xlogy(seen, expected + 1e-300)).sum(axis=1)
        return np.array(
            [estimates[:, 1], np.sqrt(covariance[:, 1, 1]), np.sign(estimates[:, 1]) * np.sqrt(deviance.clip(0))]
        )

    parts = np.array_split(rows, -(-len(rows) // 64)) if len(rows) else []
    return np.hstack([np.empty((3, 0)), *in_parallel(test, parts, originals.threads)])
