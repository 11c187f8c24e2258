"""A threat on the features of a linear model, which are the raw columns after scaling and one-hot encoding."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array

from .resolved import ResolvedThreat, resolve
from .rules import Label
from .threat import Threat


class Scaled(NamedTuple):
    """A column of numbers, whose one feature is (value − centre)/scale, for a positive scale."""

    name: Hashable
    centre: float = 0.0
    scale: float = 1.0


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

    @property
    def attacked(self) -> NDArray[np.bool_]:
        """Which features the attacker may change."""
        attacked = np.zeros(self.width, dtype=bool)
        attacked[self.moving] = True
        for group in self.groups:
            attacked[group.features] = True
        return attacked

    @property
    def uniform(self) -> NDArray[np.bool_]:
        """Which of the moving features move by the same amounts in every row."""
        return np.asarray(((self.relative == 0) & np.isinf(self.limits)).all(axis=0))

    def rescaled(self, scales: Array) -> Self:
        """The same threat, once each feature has been divided by its scale."""
        units = scales[self.moving]
        groups = tuple(group._replace(choices=group.choices / scales[group.features]) for group in self.groups)
        return replace(
            self, groups=groups, absolute=self.absolute / units, origin=self.origin / units, limits=self.limits / units
        )

    def rates(self, cells: Array, which: Any = slice(None)) -> tuple[Array, Array]:
        """How far cells fall and rise at radius 1, but for the limits. Their last axis runs over `moving[which]`."""
        sizes = np.abs(cells - self.origin[which])
        (down, up), (down_share, up_share) = self.absolute[:, which], self.relative[:, which]
        return down + down_share * sizes, up + up_share * sizes

    def rooms(self, cells: Array, which: Any = slice(None)) -> tuple[Array, Array]:
        """How far the limits let them fall and rise."""
        low, high = self.limits[:, which]
        return np.maximum(cells - low, 0), np.maximum(high - cells, 0)

    def distances(self, cells: Array, radius: float, which: Any = slice(None)) -> tuple[Array, Array]:
        """How far they can fall and rise at this radius."""
        (down, up), (below, above) = self.rates(cells, which), self.rooms(cells, which)
        return np.minimum(radius * down, below), np.minimum(radius * up, above)

    def __repr__(self) -> str:
        return f"<{self.raw.threat!r} on {self.width} encoded features>"


def encode(threat: Threat, columns: Sequence[Scaled | OneHot] | int) -> EncodedThreat:
    """Check a threat against raw columns whose features stand side by side in this order, or against unnamed ones."""
    listed = [Scaled(position) for position in range(columns)] if isinstance(columns, int) else columns
    categories = {position: column for position, column in enumerate(listed) if isinstance(column, OneHot)}
    names = columns if isinstance(columns, int) else [column.name for column in columns]
    raw = resolve(threat, names, {position: column.labels for position, column in categories.items()})
    starts = np.cumsum([0] + [len(c.labels) - c.drop_first if isinstance(c, OneHot) else 1 for c in listed])

    groups = []
    for position, allowed in raw.switches.items():
        labels, drop_first = list(categories[position].labels), int(categories[position].drop_first)
        choices = np.eye(len(labels))[[labels.index(label) for label in allowed], drop_first:]
        groups.append(Group(position, slice(starts[position], starts[position + 1]), choices, allowed))

    moves = {position: move for position, move in sorted(raw.moves.items()) if move.down.size or move.up.size}
    centres, scales = _pairs([listed[position][1:] for position in moves])
    sizes = _pairs([(move.down.size, move.up.size) for move in moves.values()])
    percent = _pairs([(move.down.percent, move.up.percent) for move in moves.values()])
    limits = (_pairs([(move.low, move.high) for move in moves.values()]) - centres) / scales
    absolute, relative = sizes * (1 - percent) / scales, sizes * percent / 100
    moving, width = starts[list(moves)], int(starts[-1])
    return EncodedThreat(
        raw, threat.attackers, width, tuple(groups), moving, absolute, relative, -centres / scales, limits
    )


def _pairs(pairs: list[Any]) -> Array:
    return np.array(pairs, dtype=np.float64).reshape(-1, 2).T
