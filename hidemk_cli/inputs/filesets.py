"""From the genotype options to readers: patterns that name many files, and files given to the wrong option."""

import glob
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from hidemk_cli.errors import InputError, LimitError, UsageError
from hidemk_cli.inputs.bgen import BgenFile
from hidemk_cli.inputs.calls import GenotypeFile
from hidemk_cli.inputs.plink import BED_SUFFIXES, PGEN_SUFFIXES, PlinkFiles
from hidemk_cli.inputs.vcf import VcfFile

MAX_FILES = 10_000
SUFFIXES = {
    "bfile": BED_SUFFIXES,
    "pfile": PGEN_SUFFIXES,
    "vcf": (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf"),
    "bgen": (".bgen",),
    "sample": (".sample",),
}
_PREFIXED = ("bfile", "pfile")
_BRACES = re.compile(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}]*,[^{}]*))\}")


def open_readers(given: Mapping[str, Sequence[Path]], ref_first: bool) -> list[GenotypeFile]:
    """`given` has the paths or patterns of each option in SUFFIXES."""
    paths = {option: [path for each in given[option] for path in expand(Path(each), option)] for option in SUFFIXES}
    bgens, samples = paths["bgen"], paths.pop("sample")
    if not bgens and (samples or ref_first):
        raise UsageError("--sample and --ref-first need --bgen")
    if len(samples) not in (0, 1, len(bgens)):
        raise UsageError(f"--sample: {len(samples)} files for {len(bgens)} BGEN files; give one, or one for each")
    sample_of = dict(zip(bgens, samples * len(bgens)))
    openers: dict[str, Callable[[Path], GenotypeFile]] = {
        "bfile": lambda prefix: PlinkFiles(prefix, BED_SUFFIXES),
        "pfile": lambda prefix: PlinkFiles(prefix, PGEN_SUFFIXES),
        "vcf": VcfFile,
        "bgen": lambda path: BgenFile(path, sample_of.get(path), ref_first),
    }
    readers = []
    for option, path in ((option, path) for option, own in paths.items() for path in own):
        try:
            readers.append(openers[option](path))
        except InputError:
            if right := _right_option(path, option):
                raise UsageError(f"--{option} {path}: is in another format; give {right}") from None
            raise
    if not readers:
        raise UsageError("no genotypes: give --bfile, --pfile, --vcf or --bgen")
    for (path, *_), count in Counter(tuple(map(Path.resolve, reader.files)) for reader in readers).items():
        if count > 1:
            raise UsageError(f"{path}: is given {count} times")
    return readers


def expand(pattern: Path, option: str) -> list[Path]:
    """As a shell would: `{1..22}`, `{1,X}`, `*`, `?` and `[1-9]`. A file that has such a name is taken as it is."""
    ending = SUFFIXES[option][0] if option in _PREFIXED and pattern.suffix not in SUFFIXES[option] else ""
    if Path(f"{pattern}{ending}").exists():
        return [pattern]
    names, found = list(islice(_unbraced(str(pattern)), MAX_FILES + 1)), list[str]()
    if len(names) > MAX_FILES:
        raise LimitError(f"--{option} {pattern}: names more than {MAX_FILES:,} files")
    for name in dict.fromkeys(names):
        if not re.search(r"[*?[]", name):
            found.append(name)
            continue
        matches = glob.glob(name + ending)  # noqa: PTH207
        matches = [match for match in matches if match.endswith(SUFFIXES[option])] or matches  # not their indexes
        if not matches:
            raise InputError(f"--{option} {pattern}: no file matches {name}{ending}")
        found += sorted(matches, key=lambda match: re.sub(r"\d+", lambda digits: digits[0].zfill(20), match))
    return [Path(name) for name in found]


def _unbraced(pattern: str) -> Iterator[str]:
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = braces.groups()
    width = len(first) if first and first.startswith("0") else 0
    for word in listed.split(",") if listed else (f"{n:0{width}}" for n in range(int(first), int(last) + 1)):
        yield from _unbraced(pattern[: braces.start()] + word + pattern[braces.end() :])


def _right_option(path: Path, given: str) -> str | None:
    """By its name, or by the files that it is a prefix of."""
    if str(path).endswith(SUFFIXES[given]) or Path(f"{path}{SUFFIXES[given][0]}").exists():
        return None
    for option, suffixes in SUFFIXES.items():
        for suffix in suffixes if option != given else ():
            stem = str(path).removesuffix(suffix)
            if Path(stem + suffix).exists():
                return f"--{option} {stem if option in _PREFIXED else stem + suffix}"
    return None
