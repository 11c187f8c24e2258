"""A user's rows as one matrix of numbers and label codes, and each cell's reach under the attack."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from saddlecast._core.checks import Array
from saddlecast._tabular.models.linear.units import refuse_scaled_column
from saddlecast._tabular.threats import Amount, Move, Switch, Threat, resolve
from saddlecast._tabular.threats.resolved import positions

Mask = NDArray[np.bool_]
KnownLabels = Mapping[int, tuple[Hashable, ...]]
"""For each category by position, its labels in the order of their codes."""


class Interval(NamedTuple):
    """The lowest and the highest value that each cell of a column of numbers can reach. NaN is missing."""

    values: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class Labels:
    """A category's codes, with NaN for missing, and the codes that the `attacking` rows may take instead."""

    values: Array
    count: int
    allowed: Sequence[int]
    attacking: Mask


def find_labels(frame: pd.DataFrame, names: list[Hashable] | int, threat: Threat | None) -> KnownLabels:
    """A column is a category if it holds anything but numbers, or if the threat switches its labels."""
    rules = {} if threat is None else {j: threat._rules[name] for j, name in positions(threat, names).items()}
    labels = {}
    for position, (name, cells) in enumerate(frame.infer_objects().items()):
        if cells.dtype.kind in "mMc":
            raise ValueError(f"Column {name!r} of X holds {cells.dtype}. Turn it into real numbers, or drop it.")
        is_switched = isinstance(rules.get(position), Switch)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            labels[position] = tuple(cells.cat.categories)
        elif not is_numeric_dtype(cells) or (is_switched and not (cells.astype(float) % 1 > 0).any()):
            labels[position] = tuple(sorted(cells.dropna().drop_duplicates().tolist(), key=str))
    return {position: known for position, known in labels.items() if known}


def as_matrix(frame: pd.DataFrame, labels: KnownLabels) -> Array:
    """Numbers as they are, and labels as their codes. NaN is a missing cell, or a label that is not known."""
    matrix = np.empty(frame.shape, order="F")
    for position, (_, cells) in enumerate(frame.items()):
        matrix[:, position] = _values(cells, labels.get(position))
    return matrix


def _values(cells: pd.Series, labels: tuple[Hashable, ...] | None) -> Array:
    if labels is not None:
        found, distinct = pd.factorize(cells)
        codes = pd.Index(labels, dtype=object).get_indexer(distinct.astype(object))
        return np.append(np.where(codes < 0, np.nan, codes), np.nan)[found]
    try:
        values = np.ascontiguousarray(cells.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {cells.name!r} of X should hold numbers, as at training: {error}.") from None
    if np.isinf(values).any():
        raise ValueError(f"Column {cells.name!r} of X holds infinity. Put a number in its place, or NaN for a gap.")
    return values


@dataclass(frozen=True)
class BoxAttack:
    """What an attacker may do at radius 1, by the position of each column."""

    moves: Mapping[int, Move]
    switches: Mapping[int, list[int]]
    """The codes that a category may take."""

    @classmethod
    def of(cls, threat: Threat | None, names: list[Hashable] | int, labels: KnownLabels) -> Self:
        """`names` are the columns', or their number. With no threat, every column of numbers moves by 1."""
        if threat is None:
            width = names if isinstance(names, int) else len(names)
            move = Move(Amount(1.0), Amount(1.0), whole=False)
            return cls({position: move for position in range(width) if position not in labels}, {})
        resolved = resolve(threat, names, labels)
        codes = {j: [labels[j].index(label) for label in allowed] for j, allowed in resolved.switches.items()}
        return cls(resolved.moves, codes)

    def columns(self, width: int) -> Mask:
        """Which columns it names."""
        return np.isin(np.arange(width), [*self.moves, *self.switches])

    def refuse_scaled_columns(self, frame: pd.DataFrame) -> None:
        for position, move in self.moves.items():
            values = _values(frame.iloc[:, position], None)
            refuse_scaled_column(frame.columns[position], values[~np.isnan(values)], move)

    def reaches(
        self, frame: pd.DataFrame, labels: KnownLabels, radius: float, attacking: Mask
    ) -> Iterator[Interval | Labels]:
        """What the `attacking` rows can reach in each column."""
        for position, (_, cells) in enumerate(frame.items()):
            values = _values(cells, labels.get(position))
            if position in labels:
                allowed = self.switches.get(position, []) if radius > 0 else []
                yield Labels(values, len(labels[position]), allowed, attacking)
            elif position in self.moves:
                lower, upper = self.moves[position].interval(values, radius, integers=cells.dtype.kind in "biu")
                yield Interval(values, np.where(attacking, lower, values), np.where(attacking, upper, values))
            else:
                yield Interval(values, values, values)
