"""How each column becomes features or targets. This is what a model file stores about the table."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array

from .cells import MISSING_MARKS, Column, folded
from .reader import Batch
from .sources.base import Mask, batch_slices

Task = Literal["regression", "classification"]

_WHOLE = re.compile(r"0|-?[1-9][0-9]*")


@dataclass(frozen=True)
class Numbers:
    """A numeric column. Its feature is `(value - centre) / scale`, and `mean` stands in for a missing value.

    With an `indicator`, a column of either kind has a last feature that is 1 where its value is missing.
    """

    name: str
    mean: float
    centre: float = 0.0
    scale: float = 1.0
    indicator: bool = False
    whole: bool = False
    """Whether every value in the training table was a whole number, so that a threat keeps it one."""

    @property
    def feature_names(self) -> list[str]:
        return [self.name, *_indicator_name(self)]

    def missing(self, column: Column) -> Mask:
        """Which cells hold no number."""
        return np.isnan(column.numbers)

    def values(self, column: Column) -> Array:
        """Each cell's number, or NaN."""
        return column.numbers

    def write(self, column: Column, out: Array) -> None:
        """Fill `out`, of shape (1, rows)."""
        np.subtract(column.numbers, self.centre, out=out[0])
        out[0, self.missing(column)] = self.mean - self.centre
        out /= self.scale


@dataclass(frozen=True)
class Categories:
    """A column of labels. Each level but the first has a feature that is 0 or 1.

    A missing or unseen label gets each level's share of the training rows, and so the average of their effects.
    `marks` holds the words that stand for a missing value, in lower case.
    """

    name: str
    levels: tuple[str, ...]
    shares: tuple[float, ...]
    marks: frozenset[str] = MISSING_MARKS
    indicator: bool = False

    @property
    def feature_names(self) -> list[str]:
        return [*(f"{self.name} = {level}" for level in self.levels[1:]), *_indicator_name(self)]

    def missing(self, column: Column) -> Mask:
        """Which cells hold no label."""
        return np.isnan(column.numbers) & ~column.has_word(other_than=self.marks)

    def positions(self, column: Column) -> NDArray[np.intp]:
        """Each cell's level, or -1. A label that is spelt otherwise counts if it is one level's alone when `folded`."""
        spellings = Counter(folded(level) for level in self.levels)
        exact = {level: i for i, level in enumerate(self.levels)}
        loose = {folded(level): i for level, i in exact.items() if spellings[folded(level)] == 1}
        labels, codes = column.labels(self.marks)
        if column.exact is not None:  # Version 1 of the model file has long codes rounded, as in 1.2e+18.
            loose |= {one: exact[text] for one in labels if "e+" in (text := _rounded(one)) and text in exact}
        return np.array([exact.get(label, loose.get(folded(label), -1)) for label in labels] + [-1])[codes]

    def values(self, column: Column) -> np.ndarray:
        """Each cell's label as the levels spell it, or None."""
        return np.array([*self.levels, None], dtype=object)[self.positions(column)]

    def write(self, column: Column, out: Array) -> None:
        """Fill `out`, of shape (levels - 1, rows)."""
        positions = self.positions(column)
        np.equal(np.arange(1, len(self.levels))[:, None], positions, out=out)
        out[:, positions < 0] = np.array(self.shares[1:])[:, None]


Role = Numbers | Categories


def _rounded(label: str) -> str:
    return repr(float(label)) if _WHOLE.fullmatch(label) else ""


def _indicator_name(column: Role) -> list[str]:
    return [f"{column.name} is missing"] * column.indicator


def feature_names(columns: Sequence[Role]) -> list[str]:
    """One name for each feature."""
    return [name for column in columns for name in column.feature_names]


def feature_slices(columns: Sequence[Role]) -> dict[str, slice]:
    """Where each column's features are, not counting its indicator."""
    ends = np.cumsum([0, *(len(column.feature_names) for column in columns)]).tolist()
    return {column.name: slice(ends[j], ends[j + 1] - column.indicator) for j, column in enumerate(columns)}


def attackable(columns: Sequence[Role]) -> Mask:
    """Which features an attack within a norm can move: the values of numeric columns."""
    return np.array([isinstance(one, Numbers) and j == 0 for one in columns for j in range(len(one.feature_names))])


def is_uncentred(columns: Sequence[Role]) -> bool:
    """Whether the columns are numbers whose zeros stay zeros."""
    return all(isinstance(column, Numbers) and column.centre == 0 for column in columns)


def encode(columns: Sequence[Role], whole: Batch) -> Iterator[tuple[slice, Array]]:
    """Slices of a batch, and their features in C order. The slices bound the memory that one-hot encoding takes."""
    places, width = feature_slices(columns), len(feature_names(columns))
    for part in batch_slices(len(whole.rows), width):
        features = np.empty((width, len(whole.rows[part])))
        for column in columns:
            cells, place = whole.columns[column.name].where(part), places[column.name]
            column.write(cells, features[place])
            if column.indicator:
                features[place.stop] = column.missing(cells)
        yield part, np.ascontiguousarray(features.T)


def target_values(target: Role, batch: Batch) -> Array:
    """The target's own numbers, or its classes' positions."""
    column = batch.columns[target.name]
    return target.positions(column).astype(float) if isinstance(target, Categories) else column.numbers


def class_values(levels: Sequence[str]) -> np.ndarray:
    """A target's labels as the values that scikit-learn takes for classes: booleans, whole numbers or else text."""
    if set(levels) == {"False", "True"}:
        return np.array([level == "True" for level in levels])
    if all(_WHOLE.fullmatch(level) and abs(float(level)) < 2**63 for level in levels):
        return np.array([int(level) for level in levels])
    return np.array(levels, dtype=object)
