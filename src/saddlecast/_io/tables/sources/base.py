"""What every format gives: named columns of cells, in batches, with the file's own row numbers."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from saddlecast._core.phrases import suggestion

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]

LONG_CODE = 2**53
"""From this size on, a float64 cannot hold every whole number."""
_BATCH_CELLS = 2**21  # Heuristic: 16 MB of numbers, enough to hide Python's overhead for each column.


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What the user has said about a file. `None` leaves the choice to the reader. Rows count from 1."""

    expected: Collection[str]
    """Names that the header should have. They help to find it, the separator and the sheet."""
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header_row: int | None = None
    no_header: bool = False
    skip_rows: Collection[int] = ()
    sheet: str | None = None

    def names_found(self, rows: Iterable[Sequence[str]]) -> list[int]:
        """How many of the expected names stand in each row."""
        expected = set(map(name_key, self.expected))
        return [len(expected.intersection(map(name_key, row))) for row in rows]


@dataclass(frozen=True)
class Cells:
    """Some rows of some columns, as the file holds them."""

    rows: Rows
    columns: list[pa.Array]

    def where(self, keep: Mask) -> "Cells":
        return self if keep.all() else Cells(self.rows[keep], [column.filter(keep) for column in self.columns])


class Source(ABC):
    """A table that can be read any number of times. Messages call it `name`."""

    editable = False
    """Whether this is a format that people edit, and so may end in a row of totals."""
    shows_progress = True
    separator: str | None = None
    categories: Sequence[str] = ()
    """The columns that the file itself declares to hold labels."""

    def __init__(self, name: str, header: Iterable[object], options: FileOptions, notes: Iterable[str] = ()) -> None:
        self.name = name
        self.options = options
        self.notes = list(notes)
        self.names = [_normalise(cell) or f"unnamed column {j}" for j, cell in enumerate(header, 1)]

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        """The columns at these positions, from the first row of data to the last."""

    def note(self, sentence: str) -> None:
        """Tell the user something, once however many passes are made."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def find(self, wanted: Sequence[str], purpose: str, *, unique: bool = True) -> list[str]:
        """The header's spelling of each wanted name. Case and underscores count only where they tell names apart."""
        exact = Counter(self.names)
        by_key: dict[str, list[str]] = {}
        for name in self.names:
            by_key.setdefault(name_key(name), []).append(name)
        keys = Counter(map(name_key, set(wanted)))
        found = []
        for name in wanted:
            same = [name] * exact[name] or (by_key.get(name_key(name), []) if keys[name_key(name)] == 1 else [])
            if not same:
                taken = {*keys, *map(name_key, self.options.expected)}
                spare = [other for other in self.names if name_key(other) not in taken]
                hint = suggestion(name, spare) if spare else "Add it to the table."
                raise ValueError(f"{self.name} has no column {name!r}, {purpose}. {hint}")
            if unique and len(same) > 1:
                raise ValueError(f"{self.name} has {len(same)} columns named {name!r}. Give each its own name.")
            found += same
        return found


def batch_rows(width: int) -> int:
    """How many rows of this width to handle at a time."""
    return max(_BATCH_CELLS // max(width, 1), 256)


def batch_slices(rows: int, width: int) -> Iterator[slice]:
    return (slice(start, start + batch_rows(width)) for start in range(0, rows, batch_rows(width)))


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Which cells contain the regular expression."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def name_key(name: object) -> str:
    """The form in which names are compared."""
    return _normalise(str(name).replace("_", " ")).casefold()


def _normalise(name: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def number_text(number: float) -> str:
    """The shortest text for a number, with no `.0` on a whole one. An `int` keeps every digit."""
    return str(number) if isinstance(number, int) else re.sub(r"\.0$", "", repr(float(number) + 0.0))


def column_of(values: Sequence[object]) -> pa.Array:
    """Python values as one column: numbers if floats can hold them all, or else text. `None` and `""` are empty."""
    if all(map(_fits_float, values)):
        return pa.array([None if value is None or value == "" else float(value) for value in values], pa.float64())  # type: ignore[arg-type]
    return pa.array([_cell_text(value) for value in values], pa.string())


def _fits_float(value: object) -> bool:
    if type(value) is int:
        return abs(value) < LONG_CODE
    return type(value) is float or value is None or (type(value) is str and not value)


def without_views(column: pa.Array) -> pa.Array:
    """Text that Polars or DuckDB stored as views, in the layout on which Arrow can select and search."""
    if pa.types.is_dictionary(column.type):
        return without_views(column.dictionary).take(column.indices)
    if column.type in (pa.string_view(), pa.binary_view()):
        return column.cast(pa.string() if column.type == pa.string_view() else pa.binary())
    return column


def _cell_text(value: object) -> str | None:
    if isinstance(value, float) and np.isfinite(value):
        if value.is_integer():
            return number_text(value)
        # 1.234 becomes 1234e-3, which means the same whatever decimal mark the text cells beside it use.
        sign, digits, exponent = Decimal(repr(float(value))).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    return None if value is None else str(value)
