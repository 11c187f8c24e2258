"""The longest rows of a data set, on which a step of SGD overshoots first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._core.phrases import plural

_KEPT = 200


@dataclass(frozen=True)
class HeavyRows:
    """The longest rows, longest first: ‖a‖², the row's number, and the column that adds most to its length."""

    squared_norms: Array
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    column_names: Sequence[str]

    @classmethod
    def of(cls, features: Array, rows: NDArray[np.int64] | None, column_names: Sequence[str]) -> "HeavyRows":
        squared_norms = np.einsum("kj,kj->k", features, features)
        top = np.argsort(-squared_norms, kind="stable")[:_KEPT]
        return cls(
            squared_norms[top], top if rows is None else rows[top], np.abs(features[top]).argmax(1), column_names
        )

    def merged(self, other: "HeavyRows") -> "HeavyRows":
        squared_norms = np.append(self.squared_norms, other.squared_norms)
        top = np.argsort(-squared_norms, kind="stable")[:_KEPT]
        rows, columns = np.append(self.rows, other.rows), np.append(self.columns, other.columns)
        return HeavyRows(squared_norms[top], rows[top], columns[top], self.column_names)

    def describe_above(self, squared_norm: float, noun: str = "heavy row") -> str:
        """Name the rows that are longer than this, and the columns to blame."""
        count = int(np.sum(self.squared_norms > squared_norm))
        rows = ", ".join(map(str, self.rows[: min(count, 3)])) + (", …" if count > 3 else "")
        columns = list(dict.fromkeys(self.columns[:count].tolist()))[:3]
        names = ", ".join(repr(self.column_names[j]) if self.column_names else str(j) for j in columns)
        found = "at least " * (count == _KEPT) + plural(count, noun)
        return f"{found} ({rows}), largest in {'column' if len(columns) == 1 else 'columns'} {names}"
