"""Splits lines of delimited text, and chooses their separator."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator

from .base import FileOptions

_SEPARATORS = ("\t", ";", "|", ",")
_LONGEST_CELL = 2**31 - 1  # The most that `csv` takes everywhere. With the wrong separator, a whole row is one cell.


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The cells of each row, without the spaces that follow a separator."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")


def choose_separator(name: str, lines: list[str], options: FileOptions) -> str:
    """The separator that shows the expected names above rows of one width."""
    scores = {separator: _score(lines, separator, options) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    found, agreement, splits = scores[best]
    if not splits:
        return " " if _score(lines, " ", options) > scores[best] else best
    tied = [separator for separator in scores if scores[separator] == scores[best]]
    if found and agreement == 1 and len(tied) > 1:
        raise ValueError(
            f"{name} can be split into columns at {tied[0]!r} or at {tied[1]!r}. Say which with --separator."
        )
    return best


def _score(lines: list[str], separator: str, options: FileOptions) -> tuple[int, float, bool]:
    """The expected names found, the share of rows as wide as the header, and whether there are several columns."""
    rows = [row for row in split_rows(lines, separator) if any(row)] or [[]]
    found = options.names_found(rows[:50])
    if any(found):
        at = max(range(len(found)), key=lambda i: (found[i], len(rows[i]), -i))
        rows, width = rows[at:], len(rows[at])
    else:
        width = Counter(map(len, rows)).most_common(1)[0][0]
    agreement = sum(len(row) == width for row in rows) / len(rows)
    return max(found), agreement if width > 1 or any(found) else 0.0, width > 1
