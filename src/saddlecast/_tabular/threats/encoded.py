"""A threat on the features of a linear model, which are the raw columns after scaling and one-hot encoding."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array

from .resolved import ResolvedThreat, resolve
from .rules import Label, Move
from .threat import Threat

Features = slice | NDArray[np.intp]

_ALL = slice(None)
_SLACK = 4e-15  # Relative to the terms of a sum: the rounding by which it may fall short of a whole number.


class Scaled(NamedTuple):
    """A column of numbers, whose one feature is (value − centre)/scale, for a positive scale."""

    name: Hashable
    centre: float = 0.0
    scale: float = 1.0
    integers: bool = False
    """Whether the column's own values are integers."""
    flag: bool = False
    """Whether they are booleans, which stay 0 or 1."""


class OneHot(NamedTuple):
    """A category, with a feature of 0 or 1 for each label, or for each but the first."""

    name: Hashable
    labels: Sequence[Any]
    drop_first: bool = False


class Group(NamedTuple):
    """The features of a switchable category. Row k of `choices` holds their values under the allowed `labels[k]`."""

    column: int
    features: slice
    choices: Array
    labels: tuple[Any, ...]


@dataclass(frozen=True, eq=False, repr=False)
class EncodedThreat:
    """What the estimators and the exact evaluation take as `threat=` when their rows are already encoded.

    `dataclasses.replace(encoded, attackers=codes)` suits it to classes that have been replaced by their codes. The
    arrays have one entry for each feature in `moving`, in that feature's units, and a row for down and one for up.
    """

    raw: ResolvedThreat
    attackers: Sequence[Label] | None
    width: int
    groups: tuple[Group, ...]
    moving: NDArray[np.intp]
    absolute: Array
    relative: Array
    """Amounts as shares of the distance from `origin`."""
    origin: Array
    """Where the raw column is zero."""
    limits: Array
    steps: Array
    """The length of one raw unit where a column stays whole, and 0 elsewhere."""
    uniform: NDArray[np.bool_]
    """Which of the moving features move by the same amounts in every row."""

    @property
    def cells(self) -> int:
        """How many cells of a row may change."""
        return len(self.moving) + len(self.groups)

    @property
    def max_changes(self) -> int | None:
        """How many may change at once, if that is fewer."""
        limit = self.raw.threat.max_changes
        return limit if limit is not None and limit < self.cells else None

    @property
    def attacked(self) -> NDArray[np.bool_]:
        """Which features the attacker may change."""
        attacked = np.zeros(self.width, dtype=bool)
        attacked[self.moving] = True
        for group in self.groups:
            attacked[group.features] = True
        return attacked

    def rescaled(self, scales: Array) -> Self:
        """The same threat, once each feature has been divided by its scale."""
        units = scales[self.moving]
        groups = tuple(group._replace(choices=group.choices / scales[group.features]) for group in self.groups)
        lengths = {name: getattr(self, name) / units for name in ("absolute", "origin", "limits", "steps")}
        return replace(self, groups=groups, **lengths)

    def rates(self, cells: Array, which: Features = _ALL) -> tuple[Array, Array]:
        """How far cells fall and rise at radius 1, but for the limits. Their last axis runs over `moving[which]`."""
        sizes = np.abs(cells - self.origin[which])
        (down, up), (down_share, up_share) = self.absolute[:, which], self.relative[:, which]
        return down + down_share * sizes, up + up_share * sizes

    def rooms(self, cells: Array, which: Features = _ALL) -> tuple[Array, Array]:
        """How far the limits let them fall and rise."""
        low, high = self.limits[:, which]
        return np.maximum(cells - low, 0), np.maximum(high - cells, 0)

    def distances(self, cells: Array, radius: Array | float, which: Features = _ALL) -> tuple[Array, Array]:
        """How far they can fall and rise at this radius."""
        down, up = self.rates(cells, which)
        below, above = self.rooms(cells, which)
        down = np.minimum(radius * down, below)
        up = np.minimum(radius * up, above)
        steps = self.steps[which]
        if not steps.any():
            return down, up
        whole = steps > 0
        steps = np.where(whole, steps, 1.0)
        values = (cells - self.origin[which]) / steps
        slack = _SLACK * (np.abs(values) + np.abs(self.origin[which]) / steps + (down + up) / steps)
        values = np.where(np.abs(values - np.rint(values)) <= slack, np.rint(values), values)
        falls = np.maximum(values - np.ceil(values - down / steps - slack), 0)
        rises = np.maximum(np.floor(values + up / steps + slack) - values, 0)
        return np.where(whole, falls * steps, down), np.where(whole, rises * steps, up)

    def __repr__(self) -> str:
        return f"<{self.raw.threat!r} on {self.width} encoded features>"


def encode(threat: Threat, columns: Sequence[Scaled | OneHot], *, named: bool = True) -> EncodedThreat:
    """Check a threat against raw columns whose features stand side by side in this order."""
    categories = {position: column for position, column in enumerate(columns) if isinstance(column, OneHot)}
    names = [column.name for column in columns] if named else len(columns)
    raw = resolve(threat, names, {position: column.labels for position, column in categories.items()})
    starts = np.cumsum([0] + [len(c.labels) - c.drop_first if isinstance(c, OneHot) else 1 for c in columns])

    groups = []
    for position, allowed in raw.switches.items():
        labels = list(categories[position].labels)
        drop_first = int(categories[position].drop_first)
        choices = np.eye(len(labels))[[labels.index(label) for label in allowed], drop_first:]
        groups.append(Group(position, slice(starts[position], starts[position + 1]), choices, allowed))

    moves = {position: move for position, move in sorted(raw.moves.items()) if move.down.size or move.up.size}
    numbers = [column for position, column in enumerate(columns) if position in moves and isinstance(column, Scaled)]
    rules = list(zip(moves.values(), numbers, strict=True))
    centres, scales = _pairs([(column.centre, column.scale) for column in numbers])
    sizes = _pairs([(move.down.size, move.up.size) for move in moves.values()])
    percent = _pairs([(move.down.percent, move.up.percent) for move in moves.values()])
    limits = _pairs([_limits(move, column) for move, column in rules])
    whole = np.array([move.is_whole(integers=column.integers) for move, column in rules], dtype=bool)
    rounds_fractions = whole & np.array([not column.integers for column in numbers], dtype=bool)
    return EncodedThreat(
        raw=raw,
        attackers=threat.attackers,
        width=int(starts[-1]),
        groups=tuple(groups),
        moving=starts[list(moves)],
        absolute=sizes * (1 - percent) / scales,
        relative=sizes * percent / 100,
        origin=-centres / scales,
        limits=(limits - centres) / scales,
        steps=whole / scales,
        uniform=((percent == 0) & np.isinf(limits)).all(axis=0) & ~rounds_fractions,
    )


def _limits(move: Move, column: Scaled) -> tuple[float, float]:
    return (max(move.low, 0), min(move.high, 1)) if column.flag else (move.low, move.high)


def _pairs(pairs: Sequence[tuple[float, float]]) -> Array:
    return np.array(pairs, dtype=np.float64).reshape(-1, 2).T
