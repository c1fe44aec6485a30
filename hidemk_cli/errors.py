"""Failures that a user can act on. Each has a one-line message and its own exit code."""

import difflib
from collections.abc import Iterable


class HidemkError(Exception):
    """The base of every error that hidemk raises on purpose."""

    exit_code = 1


class UsageError(HidemkError):
    """Options or settings that are unknown, out of range or at odds with each other."""

    exit_code = 2


class InputError(HidemkError):
    """An input that is malformed, ambiguous or unfit for analysis."""

    exit_code = 3


class ArtifactError(HidemkError):
    """A folder or result that is damaged, unfinished, in use or in the way."""

    exit_code = 4


class LimitError(HidemkError):
    """Work that is past a stated limit, or that needs more memory, disk or hardware than there is."""

    exit_code = 5


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of an error message: the known names that are most like a mistyped one."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0)
    return "nearest: " + ", ".join(by_lower[candidate] for candidate in close)
