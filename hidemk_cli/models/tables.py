"""A fit's arrays as tables. Numbers are rounded as they are printed, so a table selects alike in memory and on disk."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import ndtr

from hidemk_cli.errors import UsageError
from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.inputs.scores import score_name
from hidemk_cli.models.effects import KINDS, NO_EFFECT, Effect
from hidemk_cli.models.fit import Description, Fit, FollowUp, Scores
from hidemk_cli.models.posterior.crowding import Crowds

SMALLEST_P, GENOME_WIDE_P = 1e-300, 5e-8
ROW = "hidemk_ROW"  # a column that keeps each variant's row in the fit, wherever a selection puts it
MERGED = "+"  # ends the name of a crowd


def rounded(values: np.ndarray, digits: int = 4) -> pl.Series:
    return pl.Series(values.astype(np.float64) + 0.0, nan_to_null=True).round_sig_figs(digits)


def p_values(z: np.ndarray) -> pl.Series:
    return rounded(np.maximum(2 * ndtr(-np.abs(z.astype(np.float64))), SMALLEST_P), 3)


def score_table(variants: pl.DataFrame, draws: Sequence[Scores], crowds: Crowds | None) -> pl.DataFrame:
    """All that the filter needs: the variants, their groups, and each draw's scores."""
    heard = np.ones((len(variants), 1), bool)
    if crowds:
        merged = pl.col("GROUP").gather(crowds.leader.clip(0)) + MERGED
        variants = variants.with_columns(GROUP=pl.when(pl.Series(crowds.leader >= 0)).then(merged).otherwise("GROUP"))
        heard[crowds.muted] = False
    scores = {
        score_name(copy, draw): rounded(column, 5)
        for draw, found in enumerate(draws)
        for copy, column in enumerate((found.scores * heard).T)
    }
    return variants.select(*VARIANT_COLUMNS, "GROUP", **scores)


def with_sets(table: pl.DataFrame, description: Description) -> pl.DataFrame:
    if description.pip is None:
        return table
    pip = np.where(description.pip < 1e-12, 0, description.pip)
    return table.with_columns(PIP=rounded(pip), SIGNAL=pl.Series(description.signal).cast(pl.Int64).replace(0, None))


def importance_table(fit: Fit, trait: int, follow_up: FollowUp | None = None) -> pl.DataFrame:
    """The joint effects are those of `follow_up`, or else the fit's own."""
    variants, description, summary = fit.variants, fit.description(trait), fit.traits[trait]
    draws, follow_up = fit.draws(trait), follow_up or fit.follow_up(trait)
    scores, effects = score_table(variants, draws, fit.crowds(trait)), np.array([draw.effect for draw in draws])
    kind = np.where((effects == Effect.OTHER).mean(axis=0) >= 0.5, Effect.OTHER, description.kind)
    kind[(effects == NO_EFFECT).all(axis=0)] = NO_EFFECT
    partner, first = description.partner.copy(), len(VARIANT_COLUMNS) + 1 + draws[0].scores.shape[1]
    for pair in follow_up.pairs[::-1] if follow_up else ():
        partner[pair] = pair[::-1]
    table = scores[:, :first].with_columns(
        ALT_FREQ=rounded(description.frequency),
        EFFECT_ALLELE="ALT",
        BETA=rounded(description.beta),
        P=p_values(description.z),
        KIND=pl.Series([*KINDS, "."]).gather(kind % (len(KINDS) + 1)),
        PARTNER=variants["ID"].extend_constant(".", 1).gather(partner % (len(variants) + 1)),
        PROVISIONAL_REF=variants["PROVISIONAL_REF"].replace_strict({True: "Y", False: "N"}),
        BUILD=pl.lit(fit.plan["build"] or "."),
        ORIGIN=pl.lit(summary["origin"]),
    )
    if description.se is not None:
        table = table.with_columns(SE=rounded(description.se), N=pl.lit(summary["samples"], pl.Int64))
    table = with_sets(table, description)
    if follow_up:
        beta, se, z, variance = joint = np.full((4, len(variants)), np.nan)
        joint[:, follow_up.leads] = follow_up.joint
        table = table.with_columns(
            JOINT_BETA=rounded(beta), JOINT_SE=rounded(se), JOINT_P=p_values(z), VARIANCE=rounded(variance, 3)
        )
    if "environment" in summary and description.levels is not None:
        for number, (label, *estimates) in enumerate(
            zip(summary["levels"], description.levels[0:4:2], description.levels[1:4:2]), 1
        ):
            beta, se = map(rounded, estimates)
            level = pl.lit(f"{summary['environment']}={label}")
            table = table.with_columns(
                level.alias(f"LEVEL_{number}"), beta.alias(f"BETA_{number}"), se.alias(f"SE_{number}")
            )
        table = table.with_columns(GXE_P=p_values(description.levels[-1]))
    if "INFO" in variants.columns:
        table = table.with_columns(variants["INFO"])
    if fit.plan["chr_set"]:
        table = table.with_columns(CHR_SET=pl.lit(fit.plan["chr_set"], pl.Int64))
    return table.hstack(scores.get_columns()[first:])


def weights_table(fit: Fit, trait: int) -> pl.DataFrame:
    """As `plink2 --score FILE header` reads it."""
    if (weights := fit.description(trait).weights) is None:
        raise UsageError(f"{fit.folder.path}: has no weights; train again to get them")
    table = fit.variants.select(
        "ID", EFFECT_ALLELE="ALT", WEIGHT=rounded(weights), CHROM="CHROM", POS="POS", OTHER_ALLELE="REF"
    )
    return table.with_columns(pl.col("ID").str.replace_all(r"\s", "_")).filter(weights != 0)


def pairs_table(importance: pl.DataFrame, follow_up: FollowUp) -> pl.DataFrame:
    one, other = (importance.select(*VARIANT_COLUMNS, "GROUP")[rows] for rows in follow_up.pairs.T)
    beta, se, z = follow_up.pair_effects
    both = one.hstack(other.select(pl.all().name.suffix("_2")))
    return both.with_columns(BETA=rounded(beta), SE=rounded(se), P=p_values(z))


def unresolved_table(importance: pl.DataFrame, follow_up: FollowUp) -> pl.DataFrame:
    leads, firsts, lasts = (importance[rows] for rows in follow_up.unresolved.T)
    return leads.select(
        *VARIANT_COLUMNS,
        "GROUP",
        firsts["POS"].alias("START"),
        lasts["POS"].alias("END"),
        *("ALT_FREQ", "EFFECT_ALLELE", "BETA", "SE", "P"),
        p_values(follow_up.unresolved_z).alias("JOINT_P"),
        *("PIP", "PROVISIONAL_REF", "BUILD", "ORIGIN"),
    )
