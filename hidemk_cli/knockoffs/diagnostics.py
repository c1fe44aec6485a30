"""How close each group's copies are to it, which limits power, and how well they mimic it, which protects the FDR."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hidemk_cli.cohort.packing import correlations, frozen, unpack
from hidemk_cli.compiling import kernel
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.runtime import in_parallel, log, progress

TOO_CLOSE = 0.98
FREQUENCY_Z = 5.0
LD_ERROR = 0.1  # beyond the noise of a rare variant's few carriers
TOLERATED_SHARE = {"too-close": 0.5, "frequency": 0.02, "ld": 0.1}  # of the groups


def diagnose(
    knockoffs: Knockoffs, *, draw: int = 0, threads: int = 1, blocks: Sequence[int] | None = None
) -> pl.DataFrame:
    """One row for each group, of all blocks or of those given."""
    blocks = range(len(knockoffs.blocks)) if blocks is None else blocks
    parts = in_parallel(lambda block: _block(knockoffs, draw, block), blocks, threads)
    variants = pl.concat(progress(parts, "diagnosing", len(blocks))).sort("ROW")
    groups = variants.group_by("GROUP", maintain_order=True).agg(
        pl.first("CHROM"),
        START=pl.min("POS"),
        END=pl.max("POS"),
        N_VARIANTS=pl.len(),
        SIMILARITY=pl.mean("SIMILARITY").round(4),
        FREQUENCY_Z=pl.max("FREQUENCY_Z").round(2),
        LD_ERROR=pl.mean("LD_ERROR").round(4),
        NOISE=pl.mean("NOISE"),
    )
    failing = {
        "too-close": pl.col("SIMILARITY") > TOO_CLOSE,
        "frequency": pl.col("FREQUENCY_Z") > FREQUENCY_Z,
        "ld": pl.col("LD_ERROR") > LD_ERROR + pl.col("NOISE"),
    }
    flags = pl.concat_str(
        (pl.when(test).then(pl.lit(name)) for name, test in failing.items()), separator=",", ignore_nulls=True
    )
    measures = ("N_VARIANTS", "SIMILARITY", "FREQUENCY_Z", "LD_ERROR")
    return groups.select("CHROM", "START", "END", "GROUP", *measures, FLAG=flags.replace("", "ok"))


def problems(groups: pl.DataFrame) -> list[str]:
    """What is wrong with the copies as a whole; nothing if they pass."""
    meanings = {
        "too-close": "are nearly equal to their copies, which costs power; try coarser --groups",
        "frequency": "differ from their copies in frequency, which can raise the FDR",
        "ld": "differ from their copies in LD, which can raise the FDR",
    }
    shares = {flag: (groups["FLAG"].str.split(",").list.contains(flag)).sum() / len(groups) for flag in meanings}
    return [
        f"{share:.0%} of the groups {meanings[flag]}" for flag, share in shares.items() if share > TOLERATED_SHARE[flag]
    ]


def log_verdict(groups: pl.DataFrame) -> None:
    medians = groups.select(pl.median("SIMILARITY", "LD_ERROR")).row(0)
    log.info(
        "%d of %d groups are flagged; median similarity %.2f, median LD error %.3f",
        (groups["FLAG"] != "ok").sum(),
        len(groups),
        *medians,
    )
    for problem in (found := problems(groups)):
        log.warning("%s", problem)
    if not found:
        log.info("the copies pass")


def _block(knockoffs: Knockoffs, draw: int, block: int) -> pl.DataFrame:
    rows, samples = knockoffs.blocks[block], knockoffs.sample_count
    originals, copies, groups = knockoffs.originals(block), knockoffs.drawn(draw, block), knockoffs.groups[rows]
    calls = knockoffs.sampler.calls(originals)
    measures = np.zeros((len(rows), 4))
    for first in range(0, len(rows), 1024):
        strip = calls if len(calls) <= 1024 else calls[first : first + 1024]
        for row, strength in enumerate(np.abs(correlations(strip, calls, samples)), first):
            strength[row] = 0
            own, drawn = unpack(originals[row])[None], unpack(copies[row])
            similarity, mean, variance = _compare(frozen(drawn), frozen(own), samples).T
            _, own_mean, own_variance = _compare(frozen(own), frozen(own), samples)[0]
            errors = [0.0]
            # A copy should be to other groups' originals, and to its fellow members' copies, as the original is.
            for inside in (False, True):
                other = (strength * ((groups == groups[row]) == inside)).argmax()
                if other != row and (groups[other] == groups[row]) == inside:
                    neighbour = unpack(originals[other])[None]
                    found = _compare(frozen(drawn), frozen(unpack(copies[other]) if inside else neighbour), samples)
                    errors.append(abs(found[:, 0].mean() - _compare(frozen(own), frozen(neighbour), samples)[0, 0]))
            noise = np.sqrt(max(own_variance, variance.mean(), 1e-12) / samples)
            carriers = max(own_variance * samples / knockoffs.scale**2, 1)
            measures[row] = similarity.mean(), abs(mean.mean() - own_mean) / noise, max(errors), 1 / np.sqrt(carriers)
    table = pl.DataFrame(measures, ["SIMILARITY", "FREQUENCY_Z", "LD_ERROR", "NOISE"], orient="row")
    return knockoffs.variants.select("CHROM", "POS", "GROUP")[rows].with_columns(table, ROW=rows)


@kernel
def _compare(left: np.ndarray, right: np.ndarray, samples: int) -> np.ndarray:
    """For each int8 row of `left`: its correlation with that row of `right` (or its only one), mean and variance."""
    found = np.zeros((len(left), 3))
    for row in range(len(left)):
        sums = np.zeros(5)
        for start in range(0, samples, 1 << 16):  # 32-bit sums hold this many
            one, two = left[row, start : min(start + (1 << 16), samples)], right[row % len(right), start:]
            x = y = xx = yy = xy = np.int32(0)
            for sample in range(len(one)):
                a, b = np.int32(one[sample]), np.int32(two[sample])
                x, y = np.int32(x + a), np.int32(y + b)
                xx, yy, xy = np.int32(xx + a * a), np.int32(yy + b * b), np.int32(xy + a * b)
            for index, total in enumerate((x, y, xx, yy, xy)):
                sums[index] += total / samples
        variance, other = sums[2] - sums[0] ** 2, sums[3] - sums[1] ** 2
        found[row, 0] = (sums[4] - sums[0] * sums[1]) / np.sqrt(variance * other) if min(variance, other) > 1e-12 else 0
        found[row, 1], found[row, 2] = sums[0], variance
    return found
