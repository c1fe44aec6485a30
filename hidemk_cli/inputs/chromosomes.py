"""Chromosome names in their many spellings, and their order."""

import re
from collections.abc import Iterable

from hidemk_cli.errors import UsageError

HUMAN_AUTOSOMES = 22
CODES_AFTER_AUTOSOMES = ("X", "Y", "X", "MT")  # PLINK's X, Y, XY and MT
_NAMES = {"X": "X", "XY": "X", "PAR1": "X", "PAR2": "X", "Y": "Y", "M": "MT", "MT": "MT"}
_REFSEQ = {  # human, then mouse
    **dict(enumerate([*map(str, range(1, 23)), "X", "Y"], start=1)),
    **dict(enumerate([*map(str, range(1, 20)), "X", "Y"], start=67)),
    **dict.fromkeys((1807, 12920, 5089), "MT"),
}


def _number(name: str) -> int | None:
    return int(name) if re.fullmatch(r"[0-9]{1,9}", name) else None


def canonical(name: str, chr_set: int | None = None) -> str:
    """One spelling per chromosome: `1`, `X`, `Y`, `MT`, or a scaffold's own name. `chr_set` counts the autosomes."""
    if accession := re.fullmatch(r"NC_([0-9]{6})(\.[0-9]+)?", name):
        return _REFSEQ.get(int(accession[1]), name)
    bare = name.upper().removeprefix("CHR")
    if (number := _number(bare)) is None:
        return _NAMES.get(bare, name)
    past_autosomes = number - (chr_set or HUMAN_AUTOSOMES)
    if 0 < past_autosomes <= len(CODES_AFTER_AUTOSOMES):
        return CODES_AFTER_AUTOSOMES[past_autosomes - 1]
    return str(number)


def beyond_chr_set(name: str, chr_set: int | None) -> bool:
    """Whether a numeric code is too high for the species, whose sex chromosomes would then be misread."""
    return (_number(canonical(name, chr_set)) or 0) > (chr_set or HUMAN_AUTOSOMES)


def genome_order(names: Iterable[str], chr_set: int | None = None) -> dict[str, int]:
    """The rank of each name: autosomes by number, then X, Y and MT, then scaffolds in natural order."""

    def place(chromosome: str) -> tuple[int, str, str]:
        kind = 0 if _number(chromosome) is not None else {"X": 1, "Y": 2, "MT": 3}.get(chromosome, 4)
        return kind, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), chromosome), chromosome

    chromosomes = {name: canonical(name, chr_set) for name in set(names)}
    ranks = {chromosome: rank for rank, chromosome in enumerate(sorted(set(chromosomes.values()), key=place))}
    return dict(sorted(((name, ranks[chromosome]) for name, chromosome in chromosomes.items()), key=lambda x: x[::-1]))


def parse_chromosome_list(text: str, chr_set: int | None = None) -> set[str]:
    """The canonical names in PLINK's `--chr` syntax, such as `1-4,22,X`."""
    autosomes = chr_set or HUMAN_AUTOSOMES
    codes = {name: autosomes + offset for offset, name in enumerate(("X", "Y", "XY", "MT"), start=1)}
    chosen = set()
    for item in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        ends = [end.upper().removeprefix("CHR") for end in item.split("-")]
        numbers = [number for end in ends if (number := codes.get(end, _number(end))) is not None]
        if len(ends) == len(numbers) == 2:
            if not numbers[0] <= numbers[1] <= codes["MT"]:
                raise UsageError(f"--chr {item}: a range must rise, and end by {codes['MT']} (see --chr-set)")
            chosen |= {canonical(str(number), chr_set) for number in range(numbers[0], numbers[1] + 1)}
        else:
            chosen.add(canonical(item, chr_set))
    if not chosen:
        raise UsageError("--chr: expected chromosomes, such as 1-4,22,X")
    return chosen
