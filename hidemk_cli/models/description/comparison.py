"""Each discovery's effect in a second cohort, beside its effect in the first."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import ndtr

from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.inputs.covariates import Covariates
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.description.association import association
from hidemk_cli.models.description.levels import level_effects
from hidemk_cli.models.response import Response
from hidemk_cli.models.study import Study
from hidemk_cli.models.tables import SMALLEST_P, rounded
from hidemk_cli.runtime import log, quietly

# Discoveries on other chromosomes are covariates, the strongest first: one for this many samples, or cases.
SAMPLES_EACH, MOST_ADJUSTED = 20, 100


def compare(
    variants: pl.DataFrame,
    levels: np.ndarray | None,
    candidates: list[list[int]],
    places: dict[int, int],
    originals: Columns,
    study: Study,
) -> pl.DataFrame:
    """`variants` and `levels` are the first cohort's. Each discovery has `candidates` among their rows, its lead first,
    and `places` has the second cohort's row for those that it holds."""
    response = study.response(0)[0]
    marginal = marginal_tests(originals, response)
    places = {row: place for row, place in places.items() if np.isfinite(marginal.information[place, 0])}
    rows = np.array([next((row for row in own if row in places), own[0]) for own in candidates], np.int64)
    leads, tested = variants[np.array([own[0] for own in candidates], np.int64)], variants[rows]
    before = np.array([tested.get_column(name, default=tested["BETA"] * np.nan) for name in ("BETA", "SE")], float)
    if (differs := (leads["KIND"] == "gxe").to_numpy()).any():
        assert levels is not None
        before[:, differs] = levels[4:6, rows[differs]]
        if response.environment is None:
            log.warning("%d discoveries have effects that differ by environment; give --interact", differs.sum())

    there = np.array([places.get(row, -1) for row in rows.tolist()], np.int64)
    order = np.argsort(tested["P"].fill_null(1).to_numpy(), kind="stable")
    strongest, after = there[order][there[order] >= 0], np.full((3, len(rows)), np.nan)
    room = min(int(response.null.weights.sum() / SAMPLES_EACH), MOST_ADJUSTED)
    for chromosome in np.unique(originals.chromosomes[strongest]):
        own = (there >= 0) & (originals.chromosomes[there] == chromosome)
        given = _adjusted(study, originals, strongest[originals.chromosomes[strongest] != chromosome][:room])
        marginal_there = marginal_tests(originals, given, np.isin(np.arange(len(originals)), there[own]))
        after[:, own & ~differs] = np.array(association(originals, given, marginal_there))[:, there[own & ~differs]]
        for at in np.flatnonzero(own & differs) if given.environment is not None else ():
            after[:, at] = level_effects(given, originals.knockoffs.alt_counts(there[[at]])[0])[4:]

    minor, agreement = marginal.counts[there, 0] / (2 * response.count), np.sign(before[0]) * after[2]
    return leads.select(*VARIANT_COLUMNS, "GROUP").with_columns(
        TESTED=tested["ID"],
        PROXY=tested["ROW"] != leads["ROW"],
        EFFECT_ALLELE=tested["ALT"],
        EFFECT=pl.Series(np.where(differs, "gxe", "additive"), dtype=pl.String),
        ALT_FREQ=tested["ALT_FREQ"],
        BETA=rounded(before[0]),
        SE=rounded(before[1]),
        REP_FREQ=rounded(np.where(there >= 0, np.where(originals.flipped[there], 1 - minor, minor), np.nan)),
        REP_BETA=rounded(after[0]),
        REP_SE=rounded(after[1]),
        REP_N=pl.lit(response.count, pl.Int64),
        SAME_SIGN=pl.Series(agreement, nan_to_null=True) > 0,
        REP_P=rounded(np.maximum(ndtr(-agreement), SMALLEST_P), 3),
    )


def _adjusted(study: Study, originals: Columns, rows: np.ndarray) -> Response:
    """Unlinked variants leave an effect as it is, and take their share out of the noise."""
    known, second = study.covariates, originals.knockoffs
    counts = second.alt_counts(rows)[:, : second.sample_count].T if len(rows) else known.values[:, :0]
    covariates = Covariates([*known.names, *map(str, rows)], np.hstack([known.values, counts]))
    with quietly():
        return replace(study, covariates=covariates).response(0)[0]
