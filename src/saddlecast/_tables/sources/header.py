"""Finds the header among the first rows of a text file or a sheet, below any title and above any row of units."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from saddlecast._tables.sources.base import Layout, fold, tidy_name

HEAD_ROWS = 200

Head = Sequence[Sequence[str]]

_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)]?")


@dataclass(frozen=True)
class Header:
    """The columns' names, the row that holds them, and the later rows that are not data."""

    names: list[str]
    row: int
    skipped: frozenset[int]
    notes: list[str]


def names_found(row: Sequence[str], expected: Collection[str]) -> int:
    """How many of the expected names, already folded, stand in a row."""
    return len({fold(cell) for cell in row}.intersection(expected))


def find_header(name: str, head: Head, layout: Layout, expected: Collection[str]) -> Header:
    """Choose the header from a table's first rows. `expected` holds the folded names that it should contain."""
    rows = {number: [cell.strip() for cell in row] for number, row in enumerate(head, 1)}
    rows = {number: row for number, row in rows.items() if any(row) and number not in layout.skip_rows}
    if not rows:
        raise ValueError(f"{name} is empty.")
    if layout.header_row is not None and layout.header_row not in rows:
        raise ValueError(f"--header-row is {layout.header_row}, but {name} has nothing in that row.")
    at = layout.header_row or _choose(name, rows, expected)
    below = {number: row for number, row in rows.items() if number > at}
    skipped, notes = set(layout.skip_rows), []
    if layout.header_row is None and (above := [number for number in rows if number < at]):
        title = " ".join(filter(None, rows[above[0]]))
        notes.append(f"The header is row {at}. What stands above it ({title[:40]!r}) is left out.")
    if at + 1 in below and _holds_units(below[at + 1], list(below.values())[1:]):
        skipped.add(at + 1)
        notes.append(f"Row {at + 1} has text in place of every number, so it is left out as a row of units.")
    return Header([tidy_name(cell) for cell in rows[at]], at, frozenset(skipped), notes)


def _choose(name: str, rows: dict[int, list[str]], expected: Collection[str]) -> int:
    """Of the rows as wide as the table, down to the first with numbers in it, the one with the expected names."""
    widths = {number: sum(map(bool, row)) for number, row in rows.items()}
    usual = Counter(reversed(list(widths.values())[len(rows) // 2 :])).most_common(1)[0][0]
    candidates = []
    for number, row in rows.items():
        if 2 * widths[number] > usual or (widths[number] > 1 and names_found(row, expected)):
            candidates.append(number)
            if widths[number] >= usual and any(map(_NUMBER.fullmatch, row)):
                break
    # Without the expected names, the first full row wins. Its first cell may be empty, above a column of row labels.
    at = max(candidates, key=lambda n: (names_found(rows[n], expected), min(widths[n] + (not rows[n][0]), usual), -n))
    cells = [cell for cell in rows[at] if cell]
    counted = any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    # Columns may be named by numbers, such as wavelengths, but one number that matches may be chance.
    if not counted and 2 * numbers > len(cells) and names_found(cells, expected) < 1 + (numbers == len(cells)):
        raise ValueError(
            f"{name} seems to have no header: row {at} holds numbers ({cells[0]!r}, …). "
            f"Add a row of column names, or pass --header-row {at} if these are the names."
        )
    return at


def _holds_units(row: list[str], data: list[list[str]]) -> bool:
    """Whether a row has words, and no number, in the columns where the rows below have numbers."""
    if any(map(_NUMBER.fullmatch, row)):
        return False
    sample = data[:20]
    over_numbers = [
        cell
        for j, cell in enumerate(row)
        if 2 * sum(j < len(other) and bool(_NUMBER.fullmatch(other[j])) for other in sample) > len(sample)
    ]
    words = [cell for cell in over_numbers if cell.casefold() not in ("", "na", "n/a", "nan", "null", "none", "?")]
    return len(words) >= 2 and not any(re.match(r"\W*\d(?!/)", cell) for cell in words)
