"""Chromosome names in their many spellings, and their order."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from hidemk_cli.errors import UsageError

HUMAN_AUTOSOMES = 22
# A table does not say its species. Under this chr_set, 23 to 26 stay numbers and are not read as X, Y and MT.
ANY_SPECIES = 10**9
CODES_AFTER_AUTOSOMES = ("X", "Y", "X", "MT")  # PLINK's X, Y, XY and MT
_NAMES = {"X": "X", "XY": "X", "PAR1": "X", "PAR2": "X", "Y": "Y", "Z": "Z", "M": "MT", "MT": "MT", "MITO": "MT"}
_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_ROMAN = {"X" * (number // 10) + _UNITS[number % 10]: str(number) for number in range(1, 40) if number != 10}
_REFSEQ = {  # human, then mouse
    **dict(enumerate([*map(str, range(1, 23)), "X", "Y"], start=1)),
    **dict(enumerate([*map(str, range(1, 20)), "X", "Y"], start=67)),
    **dict.fromkeys((1807, 12920, 5089), "MT"),
}


def _bare(name: str) -> str:
    return name.upper().removeprefix("CHR")


def _number(name: str) -> int | None:
    return int(name) if re.fullmatch(r"[0-9]{1,9}", name) else None


def canonical(name: str, chr_set: int | None = None) -> str:
    """One spelling per chromosome: `1`, `X`, `Y`, `MT`, or a scaffold's own name. `chr_set` counts the autosomes.

    A name alone cannot tell whether X is a Roman numeral; `spellings` can.
    """
    if accession := re.fullmatch(r"NC_([0-9]{6})(\.[0-9]+)?", name):
        return _REFSEQ.get(int(accession[1]), name)
    bare = _bare(name)
    if (number := _number(bare)) is None:
        return _NAMES.get(bare) or _ROMAN.get(bare, name)
    past_autosomes = number - (chr_set or HUMAN_AUTOSOMES)
    if 0 < past_autosomes <= len(CODES_AFTER_AUTOSOMES):
        return CODES_AFTER_AUTOSOMES[past_autosomes - 1]
    return str(number)


def spellings(names: Iterable[str], chr_set: int | None = None, beside: Iterable[str] = ()) -> dict[str, str]:
    """The canonical form of each name of a file. `beside` are the names of a file that it is to be matched with.

    X is the tenth where Roman numerals are in use and the chromosomes reach the ninth, as in yeast but not in the worm.
    """
    own, other = ({name: canonical(name, chr_set) for name in side} for side in (names, beside))
    both = own | other
    numbers = [_number(name) or 0 for name in both.values()] + [0 if chr_set == ANY_SPECIES else chr_set or 0]
    roman = any(_bare(name) in _ROMAN for name in both) and max(numbers) >= 9
    if roman and not any({"X", "10"} <= set(side.values()) for side in (own, other)):
        return {name: "10" if _bare(name) == "X" else form for name, form in own.items()}
    return own


def canonical_names(names: pl.Series, chr_set: int | None = None, beside: Iterable[str] = ()) -> pl.Series:
    return names.replace(spellings(names.unique(), chr_set, beside))


def keeping_numerals(names: pl.Series, chr_set: int | None) -> pl.Series:
    """Canonical names, but for Roman numerals, which `spellings` needs to see when it meets the other file."""
    return names.replace(
        {name: _bare(name) if _bare(name) in _ROMAN else canonical(name, chr_set) for name in names.unique()}
    )


def chromosome_spans(variants: pl.DataFrame) -> list[range]:
    """The rows of each CONTIG, for variants in genome order."""
    lengths = variants["CONTIG"].rle().struct.field("len").to_list()
    return [range(stop - length, stop) for length, stop in zip(lengths, np.cumsum(lengths).tolist())]


def beyond_chr_set(name: str, chr_set: int | None) -> bool:
    """Whether a numeric code is too high for the species, whose sex chromosomes would then be misread."""
    numbered = _bare(name) not in _ROMAN
    return numbered and (_number(canonical(name, chr_set)) or 0) > (chr_set or HUMAN_AUTOSOMES)


def genome_order(names: Iterable[str], chr_set: int | None = None) -> dict[str, int]:
    """The rank of each name: autosomes by number, then X, Y and MT, then scaffolds in natural order."""

    def place(chromosome: str) -> tuple[int, str, str]:
        kind = 0 if _number(chromosome) is not None else {"X": 1, "Y": 2, "MT": 3}.get(chromosome, 4)
        return kind, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), chromosome), chromosome

    chromosomes = spellings(set(names), chr_set)
    ranks = {chromosome: rank for rank, chromosome in enumerate(sorted(set(chromosomes.values()), key=place))}
    return dict(sorted(((name, ranks[chromosome]) for name, chromosome in chromosomes.items()), key=lambda x: x[::-1]))


def parse_chromosome_list(text: str, chr_set: int | None = None) -> set[str]:
    """The canonical names in PLINK's `--chr` syntax, such as `1-4,22,X`."""
    autosomes = chr_set or HUMAN_AUTOSOMES
    codes = {name: autosomes + offset for offset, name in enumerate(("X", "Y", "XY", "MT"), start=1)}
    chosen = set()
    for item in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        ends = [_bare(end) for end in item.split("-")]
        numbers = [number for end in ends if (number := codes.get(end, _number(_ROMAN.get(end, end)))) is not None]
        if len(ends) == len(numbers) == 2:
            if not _ROMAN.keys().isdisjoint(ends):
                numbers = [10 if end == "X" else number for end, number in zip(ends, numbers)]
            if not numbers[0] <= numbers[1] <= codes["MT"]:
                raise UsageError(f"--chr {item}: a range must rise, and end by {codes['MT']} (see --chr-set)")
            chosen |= {canonical(str(number), chr_set) for number in range(numbers[0], numbers[1] + 1)}
        else:
            chosen.add(canonical(item, chr_set))
    if not chosen:
        raise UsageError("--chr: expected chromosomes, such as 1-4,22,X")
    return chosen
