"""Turns each row's reach under a threat into a box of bins, and a cut between bins back into a split of a column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from saddlecast._core.checks import Array

from .inputs import Interval, Labels, Mask
from .kernels import MISSING_BIN, Bytes, Integers, bins_of

_BINS = 64
_LABEL_BINS = 255
_FLAGS = 32  # Heuristic: the commonest labels of a category that can be switched. Each costs as much as a column.
_ROUNDING = 1e-10  # Ends that are relatively this close are one value, reached by different arithmetic.
_LOWEST = -1e300  # The threshold of a split that only sets missing cells apart. JSON has no infinity.


class Split(NamedTuple):
    """A cut in its column's own terms, as a `Tree` holds it."""

    threshold: float
    codes: list[int] | None
    missing_left: bool


@dataclass(frozen=True, kw_only=True)
class NumberBins:
    """Bins between `edges`. If training met no gap, `usual` is the bin of the mean, and a gap is read as that."""

    column: int
    edges: Array
    usual: int

    ordered = True

    @property
    def count(self) -> int:
        return len(self.edges) + 2

    def split(self, first: int, last: int) -> Split:
        threshold = _LOWEST if last == MISSING_BIN else self.edges[last - 1]
        return Split(float(threshold), None, first <= self.usual <= last)


@dataclass(frozen=True, kw_only=True)
class LabelBins:
    """A bin for each label of a category. If training met no gap, `usual` is the bin of the commonest label."""

    column: int
    bins: Bytes
    usual: int
    ordered: bool

    @property
    def count(self) -> int:
        return int(self.bins.max(initial=MISSING_BIN)) + 1

    def split(self, first: int, last: int) -> Split:
        codes = np.flatnonzero((first <= self.bins) & (self.bins <= last))
        return Split(np.nan, codes.tolist(), first <= self.usual <= last)


Feature = NumberBins | LabelBins


@dataclass(frozen=True)
class Boxes:
    """Every row's lowest and highest bin of each feature. A feature that cannot move has one cell for both."""

    features: Sequence[Feature]
    ends: Integers
    """Of shape (features, 2): the cells that hold a feature's lowest bins and its highest."""
    by_cell: Bytes
    """Of shape (cells, rows)."""

    @classmethod
    def of(cls, columns: Iterator[Interval | Labels]) -> Self:
        """Choose the bins, and fill them."""
        features: list[Feature] = []
        ends: list[tuple[int, int]] = []
        cells: list[Bytes] = []
        for position, column in enumerate(columns):
            binned = _numbers(position, column) if isinstance(column, Interval) else _category(position, column)
            for feature, low, high in binned:
                distinct = [low] if np.array_equal(low, high) else [low, high]
                features.append(feature)
                ends.append((len(cells), len(cells) + len(distinct) - 1))
                cells += distinct
        return cls(features, np.array(ends, dtype=np.int64), np.array(cells))

    @cached_property
    def by_row(self) -> Bytes:
        return np.ascontiguousarray(self.by_cell.T)

    def take(self, rows: Mask) -> Self:
        return type(self)(self.features, self.ends, self.by_cell.compress(rows, axis=1))


def _numbers(position: int, column: Interval) -> Iterator[tuple[Feature, Bytes, Bytes]]:
    edges = _edges(np.concatenate([column.lower, column.upper]))
    mean = np.array([np.sum(column.values / len(column.values))])  # NaN, and so `MISSING_BIN`, if there is a gap.
    feature = NumberBins(column=position, edges=edges, usual=int(bins_of(mean, edges)[0]))
    yield feature, bins_of(column.lower, edges), bins_of(column.upper, edges)


def _edges(ends: Array) -> Array:
    """Midpoints between values, at quantiles of the boxes' ends. A very common value counts as one bin's worth."""
    values, counts = np.unique(ends[np.isfinite(ends)], return_counts=True)
    if len(values) < 2:
        return np.empty(0)
    sizes = np.maximum(np.abs(values), np.median(np.abs(values)))
    gaps = np.flatnonzero(np.diff(values / 2) > _ROUNDING * sizes[1:])
    if len(gaps) >= _BINS:
        mass = np.cumsum(np.minimum(counts, counts.sum() / _BINS))
        quantiles = mass[-1] * np.arange(1, _BINS) / _BINS
        gaps = gaps[np.unique(np.searchsorted(mass[gaps[:-1]], quantiles))]
    return values[gaps] / 2 + values[gaps + 1] / 2


def _category(position: int, column: Labels) -> Iterator[tuple[Feature, Bytes, Bytes]]:
    """One feature, whose cuts set a label apart. If labels can be switched, flags: a set of labels is no interval."""
    missing = np.isnan(column.values)
    codes = np.where(missing, column.count, column.values).astype(np.intp)
    by_frequency = np.argsort(-np.bincount(codes, minlength=column.count + 1)[:-1], kind="stable")
    everyone = np.arange(column.count)
    allowed = list(column.allowed)
    if allowed:
        flagged = [allowed, *by_frequency[:_FLAGS]]
        tables = [1 + np.isin(everyone, labels) for labels in flagged]
    else:
        tables = [np.minimum(1 + np.argsort(by_frequency), _LABEL_BINS)]
    for table in tables:
        bins = table.astype(np.uint8)
        usual = MISSING_BIN if missing.any() else int(bins[by_frequency[0]])
        low = high = np.append(bins, np.uint8(MISSING_BIN))[codes]
        if allowed:
            free = column.attacking & ~missing
            low = np.where(free, np.minimum(low, bins[allowed].min()), low)
            high = np.where(free, np.maximum(high, bins[allowed].max()), high)
        yield LabelBins(column=position, bins=bins, usual=usual, ordered=bool(allowed)), low, high
