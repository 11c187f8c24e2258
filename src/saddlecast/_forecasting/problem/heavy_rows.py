"""The longest rows of a data set, on which a step of SGD overshoots first."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._core.phrases import plural

from .data import CellNames, RowNumbers

_KEPT = 200
_NAMED = 3  # A warning names this many rows, and this many columns.


@dataclass(frozen=True)
class HeavyRows:
    """The longest rows, longest first: ‖a‖², the row's number, and the column that adds most to its length."""

    squared_norms: Array
    rows: RowNumbers
    columns: NDArray[np.int64]
    names: CellNames  # Of the columns.

    @classmethod
    def of(cls, features: Array, names: CellNames) -> "HeavyRows":
        squared_norms = np.einsum("kj,kj->k", features, features)
        top = _longest(squared_norms)
        columns = np.abs(features[top]).argmax(axis=1)
        return cls(squared_norms[top], names.of_rows(top), columns, CellNames(names.columns))

    def merged(self, other: "HeavyRows") -> "HeavyRows":
        squared_norms = np.append(self.squared_norms, other.squared_norms)
        rows = np.append(self.rows, other.rows)
        columns = np.append(self.columns, other.columns)
        top = _longest(squared_norms)
        return HeavyRows(squared_norms[top], rows[top], columns[top], self.names)

    def describe(self, noun: str, *, above: float = -1.0) -> str:
        """Name the rows whose ‖a‖² is above this, and the columns to blame."""
        count = int(np.sum(self.squared_norms > above))
        how_many = f"at least {plural(count, noun)}" if count == _KEPT else plural(count, noun)
        rows = [str(row) for row in self.rows[: min(count, _NAMED)]]
        if count > _NAMED:
            rows.append("…")
        columns = list(dict.fromkeys(self.columns[:count].tolist()))[:_NAMED]
        names = ", ".join(map(self.names.of_column, columns))
        return f"{how_many} ({', '.join(rows)}), largest in {'column' if len(columns) == 1 else 'columns'} {names}"


def _longest(squared_norms: Array) -> RowNumbers:
    return np.argsort(-squared_norms, kind="stable")[:_KEPT]
