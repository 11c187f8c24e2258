"""What each kind of attack can do to a linear function x·v of a table's rows, in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import BLOCK_CELLS, Indices, Mask, Matrix, dense
from saddlecast._tabular.threats import EncodedThreat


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
    """Each number goes to the end of its interval that v favours, and each category to its best allowed label."""

    threat: EncodedThreat
    table: Matrix

    def gains(self, rows: Indices, directions: Array, radius: float) -> Array:
        gains = np.empty((len(rows), len(directions)))
        for place, rates, rooms, switches in self._terms(rows, directions):
            gains[place] = np.minimum(radius * rates, rooms).sum(axis=1) + switches * (radius > 0)
        return gains

    def least_radii(self, rows: Indices, directions: Array, margins: Array) -> Array:
        """The gain is concave and piecewise linear in the radius, so Newton's method from 0 ends on the root."""
        found = np.empty_like(margins)
        for place, rates, rooms, switches in self._terms(rows, directions):
            needed, most = margins[place] - switches, np.where(rates > 0, rooms, 0).sum(axis=1)
            radii = np.where((needed < 0) | ((needed <= most) & (most + switches > 0)), 0.0, np.inf)
            live = np.flatnonzero((needed > 0) & (needed <= most))
            while live.size:
                stopped = radii[live, None] * rates[live] >= rooms[live]
                slopes, spent = (rates[live] * ~stopped).sum(axis=1), np.where(stopped, rooms[live], 0).sum(axis=1)
                steps = np.divide(needed[live] - spent, slopes, out=radii[live], where=slopes > 0)
                grew = steps > radii[live]
                live = live[grew]
                radii[live] = steps[grew]
            found[place] = radii
        return found

    def move(self, cells: Array, directions: Array, radius: float) -> Array:
        threat, moved = self.threat, cells.copy()
        values, signs = cells[:, threat.moving], np.sign(directions[:, threat.moving])
        (down, up), (low, high) = threat.rates(values), threat.limits
        wanted = values + radius * signs * np.where(signs > 0, up, down)
        moved[:, threat.moving] = np.clip(wanted, np.minimum(low, values), np.maximum(high, values))
        for group in threat.groups if radius > 0 else ():
            effects = directions[:, group.features] @ group.choices.T
            better = (cells[:, group.features] * directions[:, group.features]).sum(axis=1) < effects.max(axis=1)
            moved[better, group.features] = group.choices[effects[better].argmax(axis=1)]
        return moved

    def _terms(self, rows: Indices, directions: Array) -> Iterator[tuple[tuple[Indices, int], Array, Array, Array]]:
        """By block of rows and direction: each number's gain a unit of radius, its most, and the categories' gain."""
        threat = self.threat
        for k, direction in enumerate(directions):
            used = np.flatnonzero(direction[threat.moving])
            weights = direction[threat.moving[used]]
            for part in np.array_split(np.arange(len(rows)), 1 + len(rows) * len(used) // BLOCK_CELLS):
                block, switches = self.table[rows[part]], np.zeros(len(part))
                for group in threat.groups:
                    effects = direction[group.features]
                    switches += np.maximum((group.choices @ effects).max() - block[:, group.features] @ effects, 0)
                cells = dense(block[:, threat.moving[used]])
                (down, up), (below, above) = threat.rates(cells, used), threat.rooms(cells, used)
                rates, rooms = np.where(weights > 0, up, down), np.where(weights > 0, above, below)
                yield (part, k), np.abs(weights) * rates, np.abs(weights) * rooms, switches
