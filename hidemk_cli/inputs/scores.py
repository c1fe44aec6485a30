"""The names of an importance table's scores: T0 to TM, then T0_2 to TM_2 for the second draw, and so on."""

import re
from collections.abc import Collection


def is_score(name: str) -> bool:
    return re.fullmatch(r"T(0|[1-9][0-9]*)(_([2-9]|[1-9][0-9]+))?", name) is not None


def score_columns(names: Collection[str]) -> list[list[str]]:
    """By draw, the names that a table with these columns must have. Draws are counted by their T0."""
    copies = max(2, sum(is_score(name) and "_" not in name for name in names))
    draws = 1 + sum(is_score(name) and name.startswith("T0_") for name in names)
    return [[score_name(copy, draw) for copy in range(copies)] for draw in range(draws)]


def score_name(copy: int, draw: int) -> str:
    """Both count from 0."""
    return f"T{copy}_{draw + 1}" if draw else f"T{copy}"
