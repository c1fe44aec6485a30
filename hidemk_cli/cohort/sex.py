"""Sex, and the chromosomes that one sex has a single copy of. The calls decide; a name only raises the question."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hidemk_cli.arrays import group_sums
from hidemk_cli.cohort.packing import UNCALLED, call_counts, pack, unpack
from hidemk_cli.cohort.staging import Staged
from hidemk_cli.cohort.store import PIECE_VARIANTS
from hidemk_cli.runtime import log

MALE, FEMALE = 1, 2
NAMED = ("X", "Z")
MAX_UNCLEAR = 0.03  # share of the samples
_MIN_VARIANTS, _MAX_VARIANTS, _MIN_MAF = 20, 256, 0.05
_MIN_SAMPLES = 15  # of each sex, to tell a sex chromosome with no telling name from a common haplotype
_MISCALLED = 0.01
_MAX_MISFIT = 0.02  # nats for each call, beyond chance
_LONG_SPAN = 20_000_000  # bases over which a diploid is seldom homozygous throughout
_DECISIVE_Z = 6.0


@dataclass(frozen=True)
class Sexes:
    sex: np.ndarray  # 0 where it is unknown
    linked: list[str]  # contigs on which the sexes must be kept apart
    unclear: list[str]  # contigs that may be sex-linked, for samples of unknown sex
    inferred: int = 0
    corrected: int = 0


@dataclass(frozen=True)
class _Split:
    """A contig's samples as a mixture of diploid and hemizygous ones."""

    contig: str
    hemizygous: np.ndarray  # each sample's chance
    error: float  # the expected share on the wrong side
    span: int


def resolve_sex(staged: Staged, given: np.ndarray) -> Sexes:
    """Also marks the variants at which one sex's calls run from 0 to 1, which `staged` then doubles."""
    common = staged.panel.filter(pl.col("MAF") >= _MIN_MAF)
    common = common.filter(pl.col("LOT").rank("ordinal").over("CONTIG") <= _MAX_VARIANTS)
    contigs = {str(name): rows for (name,), rows in common.partition_by("CONTIG", as_dict=True).items()}
    named = [name for name in NAMED if name in contigs or name in staged.variants["CONTIG"]]
    heterozygosity = {name: _heterozygosity(staged, rows) for name, rows in contigs.items()}
    if len(contigs) > len(named) and max(heterozygosity.values()) < _MISCALLED:
        return Sexes(given, [], [])  # haploid or wholly inbred

    found = (_split(staged, name, contigs) for name, rows in contigs.items() if len(rows) >= _MIN_VARIANTS)
    splits = sorted(filter(None, found), key=lambda split: split.error)
    sex = _assigned(splits[0], given) if splits and splits[0].error <= MAX_UNCLEAR else given
    counts = int((sex != given)[given == 0].sum()), int((sex != given)[given != 0].sum())
    if counts[0]:
        males, females = ((sex[given == 0] == code).sum() for code in (MALE, FEMALE))
        log.info("sex inferred from chromosome %s: %d males and %d females", splits[0].contig, males, females)
    if counts[1]:
        log.warning("%d samples have the calls of the other sex, and are analysed as that", counts[1])

    suspects = {*named, *(split.contig for split in splits)}
    if (sex == 0).mean() > MAX_UNCLEAR:
        usual = np.median([value for name, value in heterozygosity.items() if name not in suspects] or [1])
        one_sex = {
            name
            for name in suspects - {split.contig for split in splits}
            if len(contigs.get(name, ())) >= _MIN_VARIANTS and not 0.1 < heterozygosity[name] / usual < 0.9
        }
        return Sexes(sex, [], sorted(suspects - one_sex), *counts)
    return Sexes(sex, sorted(suspects | _mark_by_sex(staged, sex, suspects)), [], *counts)


def _heterozygosity(staged: Staged, rows: pl.DataFrame) -> float:
    """Observed over expected."""
    counts = call_counts(staged.stored(rows), staged.samples)[:, :UNCALLED]
    maf = rows["MAF"].to_numpy()
    return float(counts[:, 1].sum() / (2 * maf * (1 - maf) @ counts.sum(axis=1)))


def _split(staged: Staged, contig: str, contigs: dict[str, pl.DataFrame]) -> _Split | None:
    """A hemizygous sample has no call of 1 or, where a single copy is coded as 0 or 1, no call of 2."""
    rows = contigs[contig]
    calls = unpack(staged.stored(rows))[:, : staged.samples]
    for absent in (1, 2):
        # Samples that lack the call in one half of the contig must lack it in the other too.
        halves = [np.count_nonzero(half == absent, axis=0) for half in np.array_split(calls, 2)]
        lacking = [counts <= 0.2 * counts.mean() for counts in halves]
        if not any(
            none.sum() >= 3 and not none.all() and other[none].mean() < 0.3 * other[~none].mean()
            for none, other in zip(lacking, halves[::-1])
        ):
            continue
        elsewhere = pl.concat([rows.clear(), *(other for name, other in contigs.items() if name != contig)])
        start = (total := halves[0] + halves[1]) <= 0.3 * np.mean(total)
        inbreeding = 0.0
        if len(elsewhere := elsewhere.filter(pl.col("LOT").rank("ordinal") <= _MAX_VARIANTS)) >= _MIN_VARIANTS:
            others = np.count_nonzero(unpack(staged.stored(elsewhere))[:, : staged.samples] == absent, axis=0)
            if not start.any() or others[start].mean() < 0.5 * others[~start].mean():
                continue  # inbred lines among outbred samples, or another population
            inbreeding = max(0.0, 1 - _heterozygosity(staged, elsewhere))
        chances, misfit = _mixture(calls, absent, start * 1.0, inbreeding)
        error, share = np.minimum(chances, 1 - chances).mean(), chances.mean()
        enough = contig in NAMED or min(share, 1 - share) * staged.samples >= _MIN_SAMPLES
        if enough and misfit < _MAX_MISFIT and error < min(share, 1 - share) / 4:
            return _Split(contig, chances, error, rows["POS"][-1] - rows["POS"][0])
    return None


def _mixture(calls: np.ndarray, absent: int, chances: np.ndarray, inbreeding: float) -> tuple[np.ndarray, float]:
    """By EM: each sample's chance of being hemizygous, and how far the calls are from the model.

    Both kinds of sample share their allele frequencies, which two kinds of haplotype would not. Each variant has its
    own rate of diploid calls in hemizygous samples, which is 1 in a pseudo-autosomal region.
    """
    leak = np.full((len(calls), 1), _MISCALLED)
    for _ in range(12):
        weights = np.stack([1 - chances, chances]).astype(np.float32)
        counts = np.stack([[weights @ (row == call) for call in range(3)] for row in calls]).transpose(2, 0, 1)
        doses = np.where((leak < 0.5) & (absent == 2), [0, 2, 2], [0, 1, 2])
        alleles = counts[0] @ np.arange(3) + (counts[1] * doses).sum(axis=1)
        p = (alleles / (2 * counts.sum(axis=(0, 2)))).clip(1e-3, 1 - 1e-3)[:, None]
        doubled = np.hstack([1 - p, 0 * p, p])
        diploid = (1 - inbreeding) * np.hstack([(1 - p) ** 2, 2 * p * (1 - p), p**2]) + inbreeding * doubled
        leak = (counts[1, :, absent] / (counts[1].sum(axis=1) * diploid[:, absent] + 1))[:, None]
        leak = np.where(leak > 0.5, 1, _MISCALLED)
        single = (1 - leak) * doubled[:, [0, 1, 2] if absent == 1 else [0, 2, 1]] + leak * diploid
        share = np.clip(chances.mean(), 1e-4, 1 - 1e-4)
        evidence = np.pad(np.log(single + 1e-9) - np.log(diploid + 1e-9), ((0, 0), (0, 1)))
        log_odds = sum(values[row] for values, row in zip(evidence, calls)) + np.log(share / (1 - share))
        chances = (1 + np.tanh(log_odds / 2)) / 2
    expected = np.stack([diploid, single]) * counts.sum(axis=2, keepdims=True)
    deviance = (counts * np.log((counts + 1e-9) / (expected + 1e-9))).sum(axis=(1, 2))
    misfits = (deviance - len(calls)) / (counts.sum(axis=(1, 2)) + 1)
    return chances, np.inf if leak.mean() > 0.5 else misfits.max()


def _assigned(split: _Split, given: np.ndarray) -> np.ndarray:
    """Given sexes say which one is hemizygous; with none, it is the female on Z and otherwise the male."""
    agreement = ((split.hemizygous - 0.5) * ((given == MALE) * 1 - (given == FEMALE))).sum()
    single, double = (MALE, FEMALE) if (agreement > 0 if agreement else split.contig != "Z") else (FEMALE, MALE)
    called = np.where(split.hemizygous > 0.5, single, double)
    certain = (np.abs(split.hemizygous - 0.5) > 0.4999) & (split.span >= _LONG_SPAN)
    return np.where((given == 0) | certain, called, given)


def _mark_by_sex(staged: Staged, sex: np.ndarray, suspects: set[str]) -> set[str]:
    """The contigs with a call that only one sex has, at some variant or over all of them. Sets HALVED."""
    if not ((sex == MALE).any() and (sex == FEMALE).any()):
        return set()
    masks, sizes = pack(np.stack([(sex == code) * 3 for code in (MALE, FEMALE)])), np.bincount(sex)[1:]
    table = pl.concat([staged.variants, staged.panel.filter(~pl.col("TESTED"))])
    pieces = (staged.stored(rows) for rows in table.iter_slices(PIECE_VARIANTS))
    counts = np.hstack([[call_counts(packed & mask, size) for mask, size in zip(masks, sizes)] for packed in pieces])
    counts = counts[..., :UNCALLED].astype(float)  # (sexes, variants, calls)
    names, contig_of = np.unique(table["CONTIG"].to_numpy(), return_inverse=True)
    totals = np.stack([group_sums(each, contig_of) for each in counts])
    linked = set(names[contig_of[_lacking(counts).any(axis=(0, 2))]]) | set(
        names[_lacking(totals, 0.1).any(axis=(0, 2))]
    )

    halved = np.zeros(len(table), bool)
    for index in np.flatnonzero(_lacking(totals)[:, np.isin(names, [*linked, *suspects]), 1].any(axis=1)):
        # Outside pseudo-autosomal regions, this sex has no call of 2 and half the other's mean.
        own, other = counts[index], counts[1 - index]
        p = ((other @ np.arange(3) + 0.5) / (2 * other.sum(axis=1) + 1))[:, None]
        diploid = np.hstack([(1 - p) ** 2, 2 * p * (1 - p), p**2])
        evidence = (own * np.log((1 - _MISCALLED) * np.hstack([1 - p, p, 0 * p]) / diploid + _MISCALLED)).sum(axis=1)
        on_such = (np.bincount(contig_of, evidence.clip(0)) > np.bincount(contig_of, (-evidence).clip(0, 50)))[
            contig_of
        ]
        if (found := on_such & _lacking(totals)[index, contig_of, 1] & (evidence > -_DECISIVE_Z)).sum() > halved.sum():
            halved, staged.hemizygous = found, sex == index + 1
    marked = pl.struct("PIECE", "ROW").is_in(
        table.filter(halved).select(pl.struct("PIECE", "ROW")).to_series().implode()
    )
    staged.variants, staged.panel = (part.with_columns(HALVED=marked) for part in (staged.variants, staged.panel))
    if halved.any():
        log.info("at %d variants one sex's calls run from 0 to 1, and are doubled", halved.sum())
    return linked


def _lacking(counts: np.ndarray, ratio: float = 0.3) -> np.ndarray:
    """(sexes, rows, 2): where a sex has under `ratio` of the other's rate of calls of 1, or of 2, beyond chance."""
    called = counts.sum(axis=2, keepdims=True) + 1e-9
    rates, pooled = counts[..., 1:] / called, counts[..., 1:].sum(axis=0) / called.sum(axis=0)
    z = (rates[::-1] - rates) / np.sqrt(pooled * (1 - pooled) * (1 / called).sum(axis=0) + 1e-12)
    return (rates < ratio * rates[::-1]) & (z > _DECISIVE_Z)
