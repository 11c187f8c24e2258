"""Finds the header among the first rows of a text file or a sheet, below any title and above any row of units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .base import Cells, FileOptions

HEAD_ROWS = 200  # Heuristic: the rows in which to look.

Head = Sequence[Sequence[str]]

_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)]?")
_GAPS = ("", "na", "n/a", "nan", "null", "none", "?")


@dataclass(frozen=True)
class Header:
    """The columns' names, the row that holds them, and the later rows that are not data."""

    names: list[str]
    row: int
    skipped: frozenset[int]
    notes: list[str]

    def data_rows(self, cells: Cells) -> Cells:
        """Only the rows below the header that are neither skipped nor blank."""
        blank = np.ones(len(cells.rows), dtype=bool)
        for column in cells.columns:
            empty = pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.string() else column.is_null()
            blank &= np.asarray(empty.fill_null(True))
            if not blank.any():
                break
        return cells.where((cells.rows > self.row) & ~np.isin(cells.rows, list(self.skipped)) & ~blank)


def find_header(name: str, head: Head, options: FileOptions) -> Header:
    """Choose the header from a table's first rows."""
    rows = {number: [cell.strip() for cell in row] for number, row in enumerate(head, 1)}
    rows = {number: row for number, row in rows.items() if any(row) and number not in options.skip_rows}
    if not rows:
        raise ValueError(f"{name} is empty.")
    if options.no_header:
        if options.header_row is not None:
            raise ValueError("Pass either --no-header or --header-row.")
        width = Counter(map(len, rows.values())).most_common(1)[0][0]
        return Header([f"column_{j}" for j in range(1, width + 1)], 0, frozenset(options.skip_rows), [])
    if options.header_row is not None and options.header_row not in rows:
        raise ValueError(f"--header-row is {options.header_row}, but {name} has nothing in that row.")
    at = options.header_row or _choose(name, rows, options)
    below = {number: row for number, row in rows.items() if number > at}
    skipped, notes = set(options.skip_rows), []
    if options.header_row is None and (above := [number for number in rows if number < at]):
        title = " ".join(filter(None, rows[above[0]]))
        notes.append(f"The header is row {at}. What stands above it ({title[:40]!r}) is left out.")
    if at + 1 in below and _holds_units(below[at + 1], list(below.values())[1:]):
        skipped.add(at + 1)
        notes.append(f"Row {at + 1} has text in place of every number, so it is left out as a row of units.")
    return Header(rows[at], at, frozenset(skipped), notes)


def _choose(name: str, rows: dict[int, list[str]], options: FileOptions) -> int:
    """Of the rows as wide as the table, down to the first with numbers in it, the one with the expected names."""
    widths = {number: sum(map(bool, row)) for number, row in rows.items()}
    usual = Counter(reversed(list(widths.values())[len(rows) // 2 :])).most_common(1)[0][0]
    found, candidates = dict(zip(rows, options.names_found(rows.values()), strict=True)), []
    for number, row in rows.items():
        if 2 * widths[number] > usual or (widths[number] > 1 and found[number]):
            candidates.append(number)
            if widths[number] >= usual and any(map(_NUMBER.fullmatch, row)):
                break
    # Without the expected names, the first full row wins. Its first cell may be empty, above a column of row labels.
    at = max(candidates, key=lambda n: (found[n], min(widths[n] + (not rows[n][0]), usual), -n))
    cells = [cell for cell in rows[at] if cell]
    is_range = any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    # Columns may be named by numbers, such as wavelengths, but one number that matches may be chance.
    mostly_numbers = 2 * numbers > len(cells) and found[at] < 1 + (numbers == len(cells))
    below = [row for number, row in rows.items() if number > at and row != rows[at]]
    if not is_range and (mostly_numbers or _resembles_data(rows[at], below, options)):
        raise ValueError(
            f"{name} seems to have no header: row {at} looks like data ({cells[0][:40]!r}, …). Pass --no-header to "
            f"call the columns column_1 to column_{len(rows[at])}, or --header-row {at} if these are their names."
        )
    return at


def _resembles_data(row: list[str], below: list[list[str]], options: FileOptions) -> bool:
    """Whether a row has numbers or labels that recur below it, and neither a word above numbers nor an expected name.

    An expected name does not count if it recurs in its column: the user has then taken a label for a name.
    """
    columns = [{other[j] for other in below if j < len(other)} for j in range(len(row))]
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    words = {j: cell for j, cell in enumerate(row) if cell.casefold() not in _GAPS and not _NUMBER.fullmatch(cell)}
    unique = {j: cell for j, cell in words.items() if cell not in columns[j]}
    named, numbered = options.names_found([list(unique.values()), numbers])
    if named or any(_over_numbers(j, below) for j in unique):
        return False
    return len(unique) < len(words) or (bool(numbers) and not numbered)


def _over_numbers(column: int, data: list[list[str]]) -> bool:
    sample = data[:20]
    return 2 * sum(column < len(row) and bool(_NUMBER.fullmatch(row[column])) for row in sample) > len(sample)


def _holds_units(row: list[str], data: list[list[str]]) -> bool:
    """Whether a row has words, and no number, in the columns where the rows below have numbers."""
    if any(map(_NUMBER.fullmatch, row)):
        return False
    words = [cell for j, cell in enumerate(row) if cell.casefold() not in _GAPS and _over_numbers(j, data)]
    return len(words) >= 2 and not any(re.match(r"\W*\d(?!/)", cell) for cell in words)
