"""What a threat can add to x·v for some rows: the sum of the `max_changes` largest of its cells' gains.

A number that can reach c ± r gains (c − x)·v + r·|v|. A category with the present features p gains m − p·v, where m is
the greatest l·v over p and the allowed labels l. So each gain is a linear term plus a multiple of a *choice*: a maximum
of linear forms in v that many rows share.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array, Indices
from saddlecast._solvers.design.matrix import Mask
from saddlecast._tabular.threats import EncodedThreat

from .mixtures import Mixture, mix


@dataclass(frozen=True)
class Strategy:
    """A mixed attack in one direction v, and what it does to each row."""

    choices: Mixture
    cells: Mixture | None
    """Which cells change, if not all may."""
    gains: Array


class Moves:
    """The moves that a threat allows these dense `rows`. Directions and displacements cover `threat.attacked` alone."""

    def __init__(self, rows: Array, attacking: Mask, threat: EncodedThreat, radius: float) -> None:
        attacked = threat.attacked
        places = np.cumsum(attacked) - 1
        identity = np.eye(attacked.sum())
        numbers = len(threat.moving)
        self._limit = threat.max_changes
        self._cell_of = np.empty(len(identity), dtype=np.intp)
        self._drifts = np.zeros((len(rows), len(identity)))
        self._factors = np.outer(attacking, np.ones(threat.cells))
        self._choice_of = np.tile(np.arange(threat.cells), (len(rows), 1))

        down, up = threat.distances(rows[:, threat.moving], radius)
        self._cell_of[places[threat.moving]] = np.arange(numbers)
        self._drifts[:, places[threat.moving]] = (up - down) / 2
        self._factors[:, :numbers] *= (up + down) / 2
        typical = np.sqrt(np.mean(self._factors[:, :numbers] ** 2, axis=0))  # So that a choice's values are scores.
        self._factors[:, :numbers] /= np.where(typical > 0, typical, 1.0)
        rises = typical[:, None] * identity[places[threat.moving]]
        forms = [*rises, *-rises]
        options = [[number, numbers + number] for number in range(numbers)]

        for cell, group in enumerate(threat.groups, numbers):
            columns = places[group.features]
            self._cell_of[columns] = cell
            self._drifts[:, columns] = -rows[:, group.features]
            labels, codes = np.unique(np.vstack([group.choices, rows[:, group.features]]), axis=0, return_inverse=True)
            allowed, present = np.split(codes.ravel(), [len(group.choices)])
            # A row whose label is allowed anyway needs no choice of its own.
            own, self._choice_of[:, cell] = np.unique(
                np.where(np.isin(present, allowed), allowed[0], present), return_inverse=True
            )
            self._choice_of[:, cell] += len(options)
            options += [(len(forms) + np.union1d(allowed, label)).tolist() for label in own]
            forms += list(labels @ identity[columns])

        self._drifts[~attacking] = 0
        self._forms = np.array(forms)
        longest = max(map(len, options))
        self._options: Indices = np.array([np.resize(one, longest) for one in options])  # Repeats change no maximum.
        self._membership = np.eye(threat.cells)[self._cell_of]

    def respond(self, direction: Array, centre: Strategy | None, width: float) -> Strategy:
        """The best attack, with each maximum smoothed as in `mix`."""
        choices = mix((self._forms @ direction)[self._options], 1, centre.choices if centre else None, width)
        gains = self._drifts @ (direction[:, None] * self._membership)
        gains += self._factors * choices.values[self._choice_of]
        if self._limit is None:
            return Strategy(choices, None, gains.sum(axis=1))
        cells = mix(gains, self._limit, centre.cells if centre else None, width)
        return Strategy(choices, cells, cells.values)

    def displacements(self, strategy: Strategy) -> Array:
        """How far the attack moves each row on average, which is the gradient of its gain."""
        steps = self._steps(strategy)
        return steps if strategy.cells is None else steps * strategy.cells.weights[:, self._cell_of]

    def curvature(self, strategy: Strategy, slopes: Array) -> Array:
        """μ times the Hessian in v of Σ slopeᵢ·gainᵢ."""
        loads = slopes[:, None] * self._factors
        if strategy.cells is not None:
            loads *= strategy.cells.weights
        loads = np.bincount(self._choice_of.ravel(), loads.ravel(), len(self._options))
        tied = self._by_form(strategy.choices.tied)
        sums = tied @ self._forms
        hessian = self._forms.T * (loads @ tied) @ self._forms
        hessian -= sums.T * (loads / np.maximum(tied.sum(axis=1), 1)) @ sums
        if strategy.cells is not None:
            counts = strategy.cells.tied.sum(axis=1)
            rows = counts > 1
            steps = (self._steps(strategy) * strategy.cells.tied[:, self._cell_of])[rows]
            hessian += (steps.T * slopes[rows] @ steps) * (self._membership @ self._membership.T)
            hessian -= steps.T * (slopes[rows] / counts[rows]) @ steps
        return hessian

    def _steps(self, strategy: Strategy) -> Array:
        """The displacements if every cell changed."""
        means = self._by_form(strategy.choices.weights) @ self._forms
        chosen = means[self._choice_of[:, self._cell_of], np.arange(len(self._cell_of))]
        return self._drifts + self._factors[:, self._cell_of] * chosen

    def _by_form(self, weights: Array) -> sparse.csr_array:
        """Weights on each choice's options, as weights on the forms."""
        starts = np.arange(len(weights) + 1) * weights.shape[1]
        entries = (weights.ravel(), self._options.ravel(), starts)
        return sparse.csr_array(entries, (len(weights), len(self._forms)), copy=True)
