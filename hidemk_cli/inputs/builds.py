"""The genome build that a file's header states."""

import re
from collections.abc import Iterable

_SPELLINGS = {
    "NCBI36": r"NCBI36|hg18|b36",
    "GRCh37": r"GRCh37|hg19|b37|hs37d5|g1k_v37|assembly19|NC_000001\.10",
    "GRCh38": r"GRCh38|hg38|b38|hs38(?:DH|d1)?|assembly38|NC_000001\.11",
    "CHM13": r"CHM13(?:v[12])?",
    "NCBIM37": r"NCBIM37|mm9",
    "GRCm38": r"GRCm38|mm10",
    "GRCm39": r"GRCm39|mm39",
}
_BUILD = re.compile(
    "|".join(f"(?<![a-z0-9])(?P<{build}>{spellings})(?![a-z0-9])" for build, spellings in _SPELLINGS.items()),
    re.IGNORECASE,
)
# Other header lines, such as a logged liftover command, may name a build that the file is not on.
_STATEMENT = re.compile(r"#[#!]?\s*(reference|assembly|contig|description|genome-build|genome-version)\b|NC_")


def stated_build(header: Iterable[str]) -> str | None:
    """The one build that the lines agree on. In a line the last one counts: `GRCh38, mapped to GRCh37`."""
    found = [list(_BUILD.finditer(line)) for line in header if _STATEMENT.match(line)]
    builds = {matches[-1].lastgroup for matches in found if matches}
    return builds.pop() if len(builds) == 1 else None
