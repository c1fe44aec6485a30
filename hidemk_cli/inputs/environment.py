"""The covariate by which effects may differ."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hidemk_cli.errors import InputError, UsageError, nearest
from hidemk_cli.inputs.covariates import Covariates
from hidemk_cli.inputs.layout import column_key


@dataclass(frozen=True)
class Environment:
    """Effects are reported at two levels: its only two, or one SD below and above its mean."""

    name: str
    values: np.ndarray  # as the covariate has them; NaN where missing
    levels: tuple[float, float]
    labels: tuple[str, str]

    @property
    def shares(self) -> np.ndarray:
        """0 at the first level and 1 at the second."""
        return (self.values - self.levels[0]) / (self.levels[1] - self.levels[0])


def find_environment(name: str | None, samples: pl.DataFrame, *sources: Covariates) -> Environment | None:
    """Among the covariates or, for SEX, in the genotypes' own sample file."""
    if name is None:
        return None
    sex = Covariates(["SEX"], samples["SEX"].cast(pl.Float64).replace(0, None).to_numpy()[:, None])
    for source in (*sources, sex):
        found = [
            at
            for at, own in enumerate(source.names)
            if column_key(name) in map(column_key, (own, own.partition("=")[0]))
        ]
        if len(found) > 1:
            raise UsageError(
                f"--interact {name}: has more than two categories; code the contrast of interest as numbers"
            )
        if not found:
            continue
        values, (column, coded, level) = source.values[:, found[0]], source.names[found[0]].partition("=")
        if len(distinct := np.unique(known := values[~np.isnan(values)])) < 2:
            raise InputError(f"--interact {name}: does not vary among the samples; give it with --covar")
        low, high = distinct if len(distinct) == 2 else known.mean() + known.std() * np.array([-1, 1])
        labels = (source.references.get(column, f"not {level}"), level) if coded else (f"{low:.4g}", f"{high:.4g}")
        return Environment(column, values, (float(low), float(high)), labels)
    names = [own.partition("=")[0] for source in sources for own in source.names]
    raise UsageError(
        f"--interact {name}: is no covariate; " + (nearest(name, names) if names else "give it with --covar")
    )
