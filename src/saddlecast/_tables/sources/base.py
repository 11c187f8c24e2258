"""What every kind of file gives: named columns of cells, in batches, with the file's own row numbers."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]

_BATCH_CELLS = 2**21


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the user has settled about a file. `None` leaves the choice to the reader. Rows count from 1."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header_row: int | None = None
    skip_rows: Collection[int] = ()
    sheet: str | None = None


@dataclass(frozen=True)
class Cells:
    """Some rows of some columns, as the file holds them."""

    rows: Rows
    columns: list[pa.Array]

    def where(self, keep: Mask) -> "Cells":
        """Only the marked rows."""
        return self if keep.all() else Cells(self.rows[keep], [column.filter(keep) for column in self.columns])

    def without_blank_rows(self) -> "Cells":
        """Only the rows that hold something."""
        blank = np.ones(len(self.rows), dtype=bool)
        for column in self.columns:
            empty = pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.string() else column.is_null()
            blank &= mask_of(empty.fill_null(True))
            if not blank.any():
                return self
        return self.where(~blank)


class Source(Protocol):
    """A table that can be read any number of times."""

    name: str
    """What messages call the table."""
    names: list[str]
    """The columns' names, empty where the header has none."""
    notes: list[str]
    """What was passed over to find the table."""
    typed_by_hand: bool
    """Whether this is a format that people edit, and so may end in a row of totals."""
    separator: str | None

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        """The columns at these positions, from the first row of data to the last."""


def batch_rows(width: int) -> int:
    """How many rows of this width to handle at a time: about 16 MB of numbers."""
    return max(_BATCH_CELLS // max(width, 1), 256)


def mask_of(flags: pa.Array) -> Mask:
    """Arrow's booleans as NumPy's."""
    return flags.to_numpy(zero_copy_only=False)


def tidy_name(name: object) -> str:
    """A column's name without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def fold(name: object) -> str:
    """The form in which names are compared."""
    return tidy_name(str(name).replace("_", " ")).casefold()


def number_text(number: float) -> str:
    """The shortest text for a number, with no `.0` on a whole one."""
    return re.sub(r"\.0$", "", repr(float(number) + 0.0))


def column_of(values: Sequence[object]) -> pa.Array:
    """Python values as one column: numbers if they all are, and otherwise text. `None` and `""` are empty cells."""
    if all(type(value) in (float, int) or value is None or value == "" for value in values):
        return pa.array([None if value is None or value == "" else float(value) for value in values], pa.float64())  # type: ignore[arg-type]
    return pa.array([_cell_text(value) for value in values], pa.string())


def _cell_text(value: object) -> str | None:
    if isinstance(value, float) and np.isfinite(value):
        if value.is_integer():
            return number_text(value)
        # 1.234 becomes 1234e-3, which means the same whatever decimal mark the text cells beside it use.
        sign, digits, exponent = Decimal(repr(float(value))).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    return None if value is None else str(value)
