"""What each kind of attack can do to a linear function x·v of a table's rows, in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from saddlecast._core.checks import Array, Indices
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import BLOCK_CELLS, Mask, Matrix, dense
from saddlecast._tabular.threats import EncodedThreat

_LEAST_RADIUS = 1e-30
_LARGEST_RADIUS = 1e30


class Attack(Protocol):
    """The first two methods give an entry for each of the table's `rows` and each of the `directions` v."""

    def gains(self, rows: Indices, directions: Array, radius: float) -> Array:
        """The most that the attack can add to x·v."""

    def least_radii(self, rows: Indices, directions: Array, margins: Array) -> Array:
        """The least radius at which the gain reaches each margin; `inf` if none does, or if v is out of its reach."""

    def move(self, cells: Array, directions: Array, radius: float) -> Array:
        """These dense rows, each moved so as to realise its gain in its own direction."""


@dataclass(frozen=True)
class NormAttack:
    """Any move of the attacked columns within a ball, which gains radius·‖v‖*."""

    norm: Norm
    attacked: Mask

    def gains(self, rows: Indices, directions: Array, radius: float) -> Array:
        return np.broadcast_to(radius * self.norm.dual(directions * self.attacked), (len(rows), len(directions)))

    def least_radii(self, rows: Indices, directions: Array, margins: Array) -> Array:
        dual_norms = self.norm.dual(directions * self.attacked)
        return np.divide(margins, dual_norms, out=np.full_like(margins, np.inf), where=dual_norms > 0)

    def move(self, cells: Array, directions: Array, radius: float) -> Array:
        return cells + radius * self.norm.subgradient(directions * self.attacked)


@dataclass(frozen=True)
class ThreatAttack:
    """Each number goes to the end of its interval that v favours, and each category to its best allowed label.

    Under `max_changes`, only the cells that gain most do so.
    """

    threat: EncodedThreat
    table: Matrix

    def gains(self, rows: Indices, directions: Array, radius: float) -> Array:
        gains = np.empty((len(rows), len(directions)))
        for part, k, block in self._blocks(rows, directions):
            gains[part, k] = block.gains(radius)
        return gains

    def least_radii(self, rows: Indices, directions: Array, margins: Array) -> Array:
        concave = self.threat.max_changes is None and not self.threat.steps.any()
        found = np.empty_like(margins)
        for part, k, block in self._blocks(rows, directions):
            found[part, k] = (block.radii_by_newton if concave else block.radii_by_bisection)(margins[part, k])
        return found

    def move(self, cells: Array, directions: Array, radius: float) -> Array:
        threat = self.threat
        moved = cells.copy()
        values = cells[:, threat.moving]
        signs = np.sign(directions[:, threat.moving])
        down, up = threat.distances(values, radius)
        low, high = threat.limits
        wanted = values + signs * np.where(signs > 0, up, down)
        moved[:, threat.moving] = np.clip(wanted, np.minimum(low, values), np.maximum(high, values))
        for group in threat.groups if radius > 0 else ():
            effects = directions[:, group.features] @ group.choices.T
            better = (cells[:, group.features] * directions[:, group.features]).sum(axis=1) < effects.max(axis=1)
            moved[better, group.features] = group.choices[effects[better].argmax(axis=1)]
        if threat.max_changes is not None:
            self._undo_least_gains(cells, moved, directions, threat.max_changes)
        return moved

    def _undo_least_gains(self, cells: Array, moved: Array, directions: Array, kept: int) -> None:
        places = [slice(j, j + 1) for j in self.threat.moving] + [group.features for group in self.threat.groups]
        gains = np.array([((moved[:, place] - cells[:, place]) * directions[:, place]).sum(axis=1) for place in places])
        ranks = np.argsort(np.argsort(-gains, axis=0), axis=0)
        for place, undone in zip(places, ranks >= kept, strict=True):
            moved[undone, place] = cells[undone, place]

    def _blocks(self, rows: Indices, directions: Array) -> Iterator[tuple[Indices, int, "_Block"]]:
        """Positions among the rows, the position of a direction, and those rows under attack in that direction."""
        for k, direction in enumerate(directions):
            cells = len(rows) * np.count_nonzero(direction[self.threat.moving])
            for part in np.array_split(np.arange(len(rows)), 1 + cells // BLOCK_CELLS):
                yield part, k, _Block(self.threat, self.table[rows[part]], direction)


class _Block:
    """Some rows under a threat, in one direction. Numbers of weight zero are left out."""

    def __init__(self, threat: EncodedThreat, rows: Matrix, direction: Array) -> None:
        self._threat = threat
        self._used = np.flatnonzero(direction[threat.moving])
        self._weights = direction[threat.moving[self._used]]
        self._cells = dense(rows[:, threat.moving[self._used]])
        self._switches = np.zeros((rows.shape[0], len(threat.groups)))
        for k, group in enumerate(threat.groups):
            effects = direction[group.features]
            self._switches[:, k] = np.maximum((group.choices @ effects).max() - rows[:, group.features] @ effects, 0)

    def gains(self, radius: Array | float) -> Array:
        """At one radius, or at a column of one a row."""
        numbers = self._favoured(*self._threat.distances(self._cells, radius, self._used))
        gains = np.hstack([numbers, np.where(radius > 0, self._switches, 0.0)])
        if (kept := self._threat.max_changes) is not None:
            gains = np.sort(gains, axis=1)[:, -kept:]
        return gains.sum(axis=1)

    def radii_by_newton(self, margins: Array) -> Array:
        """Where the gain is concave and piecewise linear in the radius, Newton's method from 0 ends on the root."""
        rates = self._favoured(*self._threat.rates(self._cells, self._used))
        rooms = self._favoured(*self._threat.rooms(self._cells, self._used))
        switches = self._switches.sum(axis=1)
        needed = margins - switches
        most = np.where(rates > 0, rooms, 0).sum(axis=1)
        radii = np.where((needed < 0) | ((needed <= most) & (most + switches > 0)), 0.0, np.inf)
        live = np.flatnonzero((needed > 0) & (needed <= most))
        while live.size:
            stopped = radii[live, None] * rates[live] >= rooms[live]
            slopes = (rates[live] * ~stopped).sum(axis=1)
            spent = np.where(stopped, rooms[live], 0).sum(axis=1)
            steps = np.divide(needed[live] - spent, slopes, out=radii[live], where=slopes > 0)
            grew = steps > radii[live]
            live = live[grew]
            radii[live] = steps[grew]
        return radii

    def radii_by_bisection(self, margins: Array) -> Array:
        """The gain only grows with the radius, and positive floats are ordered as the integers with their bits are."""

        def is_enough(bits: np.ndarray) -> Mask:
            gains = self.gains(bits.view(np.float64)[:, None])
            return (gains >= margins) & ((gains > 0) | (margins < 0))

        low = np.full(len(margins), _LEAST_RADIUS).view(np.int64)
        high = np.full(len(margins), _LARGEST_RADIUS).view(np.int64)
        at_once = is_enough(low)
        ever = is_enough(high)
        while (high - low > 1).any():
            middle = low + (high - low) // 2
            enough = is_enough(middle)
            high = np.where(enough, middle, high)
            low = np.where(enough, low, middle)
        return np.select([at_once, ever], [0.0, high.view(np.float64)], np.inf)

    def _favoured(self, down: Array, up: Array) -> Array:
        """The gains of moving each number by whichever of its two distances the direction favours."""
        return np.abs(self._weights) * np.where(self._weights > 0, up, down)
