"""Where an attack may take each row, and the model's inputs at any point there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._norms import Norm

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

OWN_LABEL = -1
_BATCH_CELLS = 2**21  # Heuristic: 16 MB of inputs hide the overhead of a call of the model.


@dataclass(frozen=True, kw_only=True)
class Region:
    """The attacks on a table. A point is an array of *cells*, with one entry for each column that may change.

    A number's cell is its value, and NaN if it is missing. A category's cell is a position among its `labels`, or
    `OWN_LABEL`. Rows are given by position, and may repeat.
    """

    table: pd.DataFrame | np.ndarray
    columns: list[int]
    """The position in the table of each cell."""
    start: Array
    lower: Array
    upper: Array
    labels: dict[int, tuple[Any, ...]]
    """For each cell that is a category, the labels that it may take."""
    ball: tuple[Norm, float] | None = None
    """A norm and a radius that bound the change to a row, inside the box from `lower` to `upper`."""

    @cached_property
    def movable(self) -> Mask:
        """Which cells of which rows can change."""
        return self.upper > self.lower

    @cached_property
    def numeric(self) -> list[int]:
        """The cells that are numbers."""
        return [k for k in range(len(self.columns)) if k not in self.labels]

    def extreme(self, rows: Indices, slopes: Array) -> Array:
        """The point that maximises slopes·cells. A cell of slope 0 stays."""
        start, slopes = self.start[rows], slopes * self.movable[rows]
        if self.ball is None:
            return np.where(slopes > 0, self.upper[rows], np.where(slopes < 0, self.lower[rows], start))
        norm, radius = self.ball
        return start + radius * norm.subgradient(slopes)

    def project(self, rows: Indices, cells: Array) -> Array:
        """The nearest allowed point to one in the box."""
        if self.ball is None:
            return cells
        norm, radius = self.ball
        start = self.start[rows]
        return start + norm.project(np.subtract(cells, start, np.zeros_like(cells), where=self.movable[rows]), radius)

    def evaluate(self, function: Callable[[Any], Any], rows: Indices, cells: Array) -> np.ndarray:
        """A function of the model's inputs at these points, in batches of bounded size."""
        parts = batches(len(rows), self.table.shape[1])
        return np.concatenate([function(self.inputs(rows[part], cells[part])) for part in parts])

    def inputs(self, rows: Indices, cells: Array) -> Any:
        """These points as rows of the table. Numbers that may change are float64."""
        numbers, places = cells[:, self.numeric], [self.columns[k] for k in self.numeric]
        categories = {
            self.columns[k]: pool.take(np.where(cells[:, k] < 0, rows, len(self.start) + cells[:, k]).astype(np.intp))
            for k, pool in self._pools.items()
        }
        if isinstance(self.table, np.ndarray):
            array = self.table[rows]
            array[:, places] = numbers
            for j, column in categories.items():
                array[:, j] = column
            return array
        fixed = np.setdiff1d(np.arange(self.table.shape[1]), self.columns)
        parts = [self.table.iloc[rows, fixed], pd.DataFrame(numbers), *categories.values()]
        frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        frame = frame.iloc[:, np.argsort([*fixed, *places, *categories])]
        return frame.set_axis(self.table.columns, axis=1).set_axis(self.table.index[rows])

    @cached_property
    def _pools(self) -> dict[int, pd.Series]:
        """For each category, its column followed by its labels, in the column's own type where they fit it."""
        pools = {}
        for k, labels in self.labels.items():
            column, added = pd.DataFrame(self.table).iloc[:, self.columns[k]], pd.Series(labels)
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.add_categories(added[~added.isin(column.cat.categories)])
            if not pd.api.types.is_numeric_dtype(column) or added.dtype.kind == column.dtype.kind:
                added = pd.Series(labels, dtype=column.dtype)
            pools[k] = pd.concat([column, added], ignore_index=True)
        return pools


def batches(count: int, width: int) -> list[slice]:
    """Slices of `count` items of `width` cells each, that are small enough to handle at once."""
    size = max(_BATCH_CELLS // max(width, 1), 16)
    return [slice(start, start + size) for start in range(0, count, size)]
