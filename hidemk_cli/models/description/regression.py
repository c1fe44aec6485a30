"""Several terms fitted together with the covariates and families: by least squares, Firth's method or Cox's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri_exp, stdtr

from hidemk_cli.models.response import Response

MOST_INFLATION = 1e5  # of a term's variance by the others, past which it has no estimate
_LONGEST_STEP = 3.0  # in any sample's log odds


class Estimates(NamedTuple):
    """Per ALT allele, in the trait's units or as log odds or hazard ratios. NaN where there is none."""

    beta: np.ndarray
    se: np.ndarray
    z: np.ndarray  # the normal deviate of the P value


def t_as_z(t: np.ndarray, freedom: float) -> np.ndarray:
    tail = stdtr(freedom, -np.abs(t))
    # Past the smallest float, Wallace's approximation is as good as exact.
    far = np.sqrt(freedom * np.log1p(t**2 / freedom)) * (1 - 0.25 / freedom)
    return np.sign(t) * np.where(tail > 1e-305, -ndtri_exp(np.log(tail.clip(1e-305))), far)


def regress(response: Response, values: np.ndarray, fitted_before: int = 0) -> tuple[Estimates, np.ndarray]:
    """values: (terms, padded samples). Also gives the terms' summed effect, on the response's scale.

    `fitted_before` counts the terms behind the response's offset.
    """
    values = (values - values @ response.used[:, None] / response.count) * response.used
    model, own = response.with_terms(values), slice(len(response.design), None)
    state = model.null
    for _ in range(100 if response.binary else 1):
        if response.binary and not response.timed:
            _, design, information = model.system(state.weights)
            whitened = solve_triangular(np.linalg.cholesky(information), design, lower=True)
            leverages, risks = np.einsum("ij,ij->j", whitened, whitened) * state.weights, model.values - state.residual
            residual = state.residual + leverages * (0.5 - risks)
            state = replace(state, residual=residual, weights=state.weights * (1 + leverages))
        step, family_step = model.newton_step(state)
        longest = np.abs(step @ model.design).max()
        size = _LONGEST_STEP / max(longest, _LONGEST_STEP) if response.binary else 1
        state = model.state(0, state.coefficients + size * step, state.family_effects + size * family_step)
        if longest < 1e-4:
            break
    information, beta = model.information(state), state.coefficients[own]
    variances, freedom = np.linalg.inv(information).diagonal()[own], model.freedom - fitted_before
    clear = (variances * information.diagonal()[own] < MOST_INFLATION) & (variances < 1e5) & (freedom > 0)
    se = np.where(
        clear, np.sqrt(np.abs(variances) * (1 if response.binary else state.deviance / max(freedom, 1))), np.nan
    )
    z = beta / se if response.binary else t_as_z(beta / se.clip(1e-300), max(freedom, 1))
    return Estimates(np.where(clear, beta, np.nan) * response.unit, se * response.unit, z), beta @ values
