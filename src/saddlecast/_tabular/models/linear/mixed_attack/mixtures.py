"""The sum of the k largest of some values, and its smoothing about a given mixture of them.

    top(a) = max π·a                         over 0 ≤ π ≤ 1 with Σπ = k
    smoothed(a) = max π·a − μ‖π − π₀‖²/2     over the same π

The second is the proximal step of the method of multipliers (Rockafellar, 1976). It equals the first where π = π₀.
"""

from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array


@dataclass(frozen=True)
class Mixture:
    """One maximum a row: its weights π, which are also its gradient, and its value."""

    weights: Array
    values: Array

    @property
    def tied(self) -> Array:
        """1 at the options that share their weight, and 0 elsewhere. With c of them, the Hessian is (I − 11ᵀ/c)/μ."""
        return ((self.weights > 0) & (self.weights < 1)).astype(float)


def mix(values: Array, count: int, centre: Mixture | None, width: float) -> Mixture:
    """The `count` largest of each row, smoothed about `centre` with μ = `width`. A width of 0 gives the exact sum."""
    if width == 0:
        weights = np.zeros_like(values)
        np.put_along_axis(weights, np.argpartition(-values, count - 1, axis=1)[:, :count], 1.0, axis=1)
        return Mixture(weights, (weights * values).sum(axis=1))
    start = count / values.shape[1] if centre is None else centre.weights
    weights = _project(start + (values - values.max(axis=1, keepdims=True)) / width, count)
    return Mixture(weights, (weights * values - width / 2 * (weights - start) ** 2).sum(axis=1))


def _project(points: Array, count: int) -> Array:
    """Each row's nearest point of the capped simplex, clip(point − τ, 0, 1). Its sum is piecewise linear in τ."""
    kinks = np.hstack([points, points - 1])
    order = np.argsort(-kinks, axis=1)
    kinks = np.take_along_axis(kinks, order, axis=1)
    slopes = np.cumsum(np.where(order < points.shape[1], 1, -1), axis=1)
    rises = slopes[:, :-1] * -np.diff(kinks, axis=1)
    totals = np.cumsum(rises, axis=1)
    rows = np.arange(len(points))
    piece = np.minimum((totals < count).sum(axis=1), totals.shape[1] - 1)
    level = kinks[rows, piece + 1] + (totals[rows, piece] - count) / slopes[rows, piece]
    return np.clip(points - level[:, None], 0, 1)
