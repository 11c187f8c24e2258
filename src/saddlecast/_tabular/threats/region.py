"""Where an attack may take each row, and the model's inputs at any point there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from saddlecast._core.checks import Array, Indices
from saddlecast._norms import Norm

Mask = NDArray[np.bool_]
Rows: TypeAlias = pd.DataFrame | np.ndarray

_BATCH_CELLS = 2**21  # Heuristic: 16 MB of inputs hide the overhead of a call of the model.


class Grid(NamedTuple):
    """The values that a column of numbers can hold."""

    whole: bool = False
    precision: type[np.floating] = np.float64

    def floor(self, values: Array) -> Array:
        """The greatest such value that is not above each of these."""
        values = np.floor(values) if self.whole else values
        if self.precision is np.float64:
            return values
        with np.errstate(over="ignore"):
            nearest = values.astype(self.precision)
        return np.where(nearest > values, np.nextafter(nearest, self.precision(-np.inf)), nearest).astype(np.float64)

    def ceil(self, values: Array) -> Array:
        """The least that is not below."""
        return 0.0 - self.floor(-values)


class Labels(NamedTuple):
    """A category's labels, in its column's type. Any row may take the first `allowed`; the others only rows keep."""

    values: pd.Series
    allowed: int


class Ball(NamedTuple):
    """A row may move by `radius` in `norm`, which counts each cell's entry of `units` as 1."""

    norm: Norm
    radius: float
    units: Array


@dataclass(frozen=True, kw_only=True)
class Region:
    """The attacks on a table. A point is an array of *cells*, with one entry for each column that may change.

    A number's cell is its value, a category's is a position among its `Labels`, and a missing one is NaN. Rows are
    given by position, and may repeat.
    """

    table: Rows
    columns: list[int]
    """The position in the table of each cell."""
    start: Array
    lower: Array
    upper: Array
    movable: Mask
    grids: dict[int, Grid]
    """For each cell that is a number."""
    labels: dict[int, Labels]
    """For each cell that is a category."""
    ball: Ball | None = None
    """A limit on the change to a row, inside the box from `lower` to `upper`."""
    max_changes: int | None = None
    width: int = 1
    """How many features the model makes of a row, which sets the size of a batch."""
    needs_index: bool = False
    """Whether the model looks rows up by their index, so that no batch may hold a row twice."""

    @cached_property
    def moving(self) -> list[int]:
        """The cells that can change in some row."""
        return np.flatnonzero(self.movable.any(axis=0)).tolist()

    @cached_property
    def numbers(self) -> list[int]:
        """Those of them that are numbers."""
        return [k for k in self.moving if k in self.grids]

    def span(self, k: int) -> tuple[float, float]:
        """The least and the greatest value that a moving number takes in any row."""
        live = self.movable[:, k]
        return self.lower[live, k].min(), self.upper[live, k].max()

    def changed(self, rows: Indices, cells: Array) -> Mask:
        """Which cells differ from their row's."""
        return self.movable[rows] & (cells != self.start[rows])

    def extreme(self, rows: Indices, slopes: Array) -> Array:
        """The point in the box or the ball that maximises slopes·cells. A cell of slope 0 stays."""
        start = self.start[rows]
        slopes = slopes * self.movable[rows]
        if self.ball is None:
            return np.where(slopes > 0, self.upper[rows], np.where(slopes < 0, self.lower[rows], start))
        norm, radius, units = self.ball
        return start + radius * units * norm.subgradient(slopes * units)

    def project(self, rows: Indices, cells: Array, priority: Array) -> Array:
        """An allowed point near one in the box. If too many cells change, those of the least priority go back."""
        start = self.start[rows]
        if self.ball is not None:
            norm, radius, units = self.ball
            moves = np.where(self.movable[rows], cells - start, 0) / units
            cells = start + units * norm.project(moves, radius)
        cells = cells.copy()
        for k, grid in self.grids.items():
            if grid != Grid():  # Rounding towards the start keeps the point allowed.
                cells[:, k] = np.where(cells[:, k] > start[:, k], grid.floor(cells[:, k]), grid.ceil(cells[:, k]))
        if self.max_changes is not None:
            order = np.argsort(np.where(self.changed(rows, cells), -priority, np.inf), axis=1, kind="stable")
            surplus = order[:, self.max_changes :]
            np.put_along_axis(cells, surplus, np.take_along_axis(start, surplus, axis=1), axis=1)
        return np.where(self.movable[rows], cells, start)

    def evaluate(self, function: Callable[[Rows], Any], rows: Indices, cells: Array) -> np.ndarray:
        """A function of the model's inputs at these points, in batches of bounded size."""
        layers = [np.arange(len(rows))]
        if self.needs_index:
            repeats = pd.Series(rows).groupby(rows).cumcount()
            layers = list(repeats.groupby(repeats).indices.values())
        parts = [layer[part] for layer in layers for part in batches(len(layer), self.width)]
        answers = np.concatenate([function(self.inputs(rows[part], cells[part])) for part in parts])
        return answers[np.argsort(np.concatenate(layers))] if self.needs_index else answers

    def inputs(self, rows: Indices, cells: Array) -> Rows:
        """These points as new rows of the table, in its own types. The index is the table's, unless it would repeat."""
        if isinstance(self.table, np.ndarray):
            return self._array(self.table[rows], rows, cells)
        types = self.table.dtypes.iloc[self.columns].tolist()
        plain = [k for k in self.grids if types[k] == np.float64]
        others = sorted(set(range(len(self.columns))) - set(plain))
        fixed = np.setdiff1d(np.arange(self.table.shape[1]), self.columns)
        parts = [self.table.iloc[rows, fixed].reset_index(drop=True), pd.DataFrame(cells[:, plain])]
        for k in others:
            parts.append(self._labels(k, rows, cells) if k in self.labels else pd.Series(cells[:, k]).astype(types[k]))
        places = [*fixed, *(self.columns[k] for k in (*plain, *others))]
        frame = pd.concat(parts, axis=1).iloc[:, np.argsort(places)].set_axis(self.table.columns, axis=1)
        index = self.table.index[rows]
        return frame.set_axis(index) if index.is_unique else frame

    def _array(self, array: np.ndarray, rows: Indices, cells: Array) -> np.ndarray:
        if array.dtype != object:
            numbers = list(self.grids)
            array[:, [self.columns[k] for k in numbers]] = cells[:, numbers]
        else:
            for k, grid in self.grids.items():
                given = np.isfinite(cells[:, k])
                array[given, self.columns[k]] = cells[given, k].astype(np.int64 if grid.whole else np.float64)
        for k in self.labels:
            array[:, self.columns[k]] = self._labels(k, rows, cells)
        return array

    def _labels(self, k: int, rows: Indices, cells: Array) -> pd.Series:
        places = np.where(np.isnan(cells[:, k]), rows, len(self.start) + cells[:, k])
        return self._pools[k].take(places.astype(np.intp)).reset_index(drop=True)

    @cached_property
    def _pools(self) -> dict[int, pd.Series]:
        """For each category, its column, whose gaps must stay as they are written, followed by its labels."""
        frame = pd.DataFrame(self.table)
        return {
            k: pd.concat([frame.iloc[:, self.columns[k]].astype(labels.values.dtype), labels.values], ignore_index=True)
            for k, labels in self.labels.items()
        }


def batches(count: int, width: int) -> list[slice]:
    """Slices of `count` items of `width` cells each, that are small enough to handle at once."""
    size = max(_BATCH_CELLS // max(width, 1), 16)
    return [slice(start, start + size) for start in range(0, count, size)]


def take_rows(table: Rows, rows: slice | Indices) -> Rows:
    """Some rows of a DataFrame or an array."""
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
