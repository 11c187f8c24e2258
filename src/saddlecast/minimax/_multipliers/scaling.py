"""Weights that put each constraint in the functions' units."""

import numpy as np

from saddlecast._core.checks import Array

from .points import Linearisation

_LENGTH_MEMORY, _RANGE_MEMORY = 0.9, 0.7  # The least fraction of ℓ, and of S, that an iteration keeps. Tuned.


class ConstraintScaling:
    """wᵢ = S/Cᵢ, where S and Cᵢ are how much the functions and constraint i change when x changes by its recent size ℓ.

    Neither depends on the multipliers λ, whose growth would otherwise feed on itself, nor on any choice of units.
    """

    def __init__(self, start: Linearisation, sizes: Array, function_norms: Array, value_scale: float) -> None:
        # A variable that starts at zero takes the length over which it changes the functions, or else a constraint.
        self._lengths = np.where((sizes == 0) & (function_norms > 0), value_scale / function_norms, sizes)
        if start.values.size > start.cases and not self._lengths.all():
            ranges = constraint_ranges(start, self._lengths)
            slopes = start.constraint_norms(np.where(ranges > 0, 1 / ranges, 0.0))
            self._lengths = np.where((self._lengths == 0) & (slopes > 0), 1 / slopes, self._lengths)
        self.value_range = value_scale / _RANGE_MEMORY

    def weights(self, point: Linearisation, sizes: Array, function_norms: Array) -> Array:
        """w at the next iterate."""
        self._lengths = np.maximum(sizes, _LENGTH_MEMORY * self._lengths)
        self.value_range = max(float(np.linalg.norm(function_norms * self._lengths)), _RANGE_MEMORY * self.value_range)
        ranges = constraint_ranges(point, self._lengths)
        return self.value_range / np.where(ranges > 0, ranges, 1.0)


def constraint_ranges(point: Linearisation, lengths: Array) -> Array:
    """How large each constraint can be while each variable changes by its length."""
    return np.sqrt(point.normals**2 @ lengths**2 + point.values[point.cases :] ** 2)


def column_floor(point: Linearisation, weights: Array) -> Array:
    """The typical slope of the weighted constraints in each variable, whether or not they are active."""
    entries = (point.normals != 0).sum(axis=0)
    return point.constraint_norms(weights) / np.sqrt(np.maximum(entries, 1))
