"""Closed convex sets with exact projections, for `solve`'s `x_set` and `y_set`."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array, count, finite_array, positive, real

from ._simplex import project_capped_simplex, project_capped_tangent, project_simplex, project_tangent

__all__ = ["Ball", "Box", "ConvexSet", "Custom", "Product", "Simplex"]

_Indices = NDArray[np.intp]
_ROUNDING = 1e-12  # A weight within this fraction of the cap from one of its limits rests on that limit.


class ConvexSet(ABC):
    """A closed convex set. To make your own, subclass it and write `project`, or wrap a function in `Custom`."""

    @abstractmethod
    def project(self, point: ArrayLike) -> Array:
        """The point of the set nearest to `point`, as a new array of the same shape."""

    def tangent(self, point: Array, direction: Array) -> Array:
        """The part of `direction` that can be followed from `point` without leaving the set.

        This is the projection onto the tangent cone. For minus a gradient g, its length is the stationarity measure
        dist(0, g + N(point)). The built-in sets give it exactly, and this default projects a very short step.
        """
        length = np.linalg.norm(direction)
        if length == 0:
            return np.zeros_like(direction)
        step = 1e-7 * (np.linalg.norm(point) or 1.0) / length  # Tuned: a little over √ε, as for a forward difference.
        return (self.project(point + step * direction) - point) / step

    def _factor(self, indices: _Indices, shape: tuple[int, ...]) -> "ConvexSet":
        """The set that these entries of a flattened point lie in, whatever the other entries are."""
        if np.array_equal(indices, np.arange(np.prod(shape))) and len(shape) == 1:
            return self
        raise ValueError(
            f"blocks cuts through {self!r}, whose entries must move together. "
            "Use a Box, or a Product with one set for each block."
        )


class Box(ConvexSet):
    """The points with `lower ≤ x ≤ upper` in every entry.

    Args:
        lower: A number or an array. It may hold `-inf`.
        upper: The same, and it may hold `inf`.
    """

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        try:
            low, high = np.array(lower, dtype=float), np.array(upper, dtype=float)
        except (TypeError, ValueError):
            raise TypeError(f"lower and upper must hold numbers, not {lower!r:.40} and {upper!r:.40}.") from None
        try:
            self.lower, self.upper = np.broadcast_arrays(low, high)
        except ValueError:
            raise ValueError(f"lower has shape {low.shape} and upper {high.shape}; they must match.") from None
        if np.isnan(low).any() or np.isnan(high).any():
            raise ValueError("A bound is NaN or None; write -inf or inf for a side that has no bound.")
        empty = (self.lower > self.upper) | np.isposinf(self.lower) | np.isneginf(self.upper)
        if empty.any():
            at = int(np.argmax(empty))
            raise ValueError(
                f"The box is empty: entry {at} has lower bound {self.lower.flat[at]:g} "
                f"and upper bound {self.upper.flat[at]:g}."
            )

    def project(self, point: ArrayLike) -> Array:
        point = np.asarray(point, dtype=float)
        _require_fit("The box's bounds have", self.lower, point)
        return np.minimum(np.maximum(point, self.lower), self.upper)

    def tangent(self, point: Array, direction: Array) -> Array:
        return np.where(np.where(direction < 0, point <= self.lower, point >= self.upper), 0.0, direction)

    def _factor(self, indices: _Indices, shape: tuple[int, ...]) -> ConvexSet:
        return Box(*(np.broadcast_to(side, shape).ravel()[indices] for side in (self.lower, self.upper)))

    def __repr__(self) -> str:
        return f"Box({self.lower}, {self.upper})"


class Ball(ConvexSet):
    """The points within a Euclidean distance `radius` of `center`, which is the origin by default."""

    def __init__(self, radius: float, *, center: ArrayLike = 0.0) -> None:
        self.radius = real("radius", radius, low=0)
        self.center = finite_array("center", center)

    def project(self, point: ArrayLike) -> Array:
        point = np.array(point, dtype=float)
        _require_fit("The ball's center has", self.center, point)
        offset = point - self.center
        distance = np.linalg.norm(offset)
        return point if distance <= self.radius else self.center + offset * (self.radius / distance)

    def tangent(self, point: Array, direction: Array) -> Array:
        if self.radius == 0:
            return np.zeros_like(direction)
        offset = point - self.center
        distance = np.linalg.norm(offset)
        rounding = 1e-14 * (self.radius + np.linalg.norm(self.center))  # Tuned: the error of `project`.
        if distance == 0 or distance < self.radius - rounding:
            return direction
        return direction - offset * (max(float(np.vdot(direction, offset)), 0.0) / distance**2)

    def __repr__(self) -> str:
        return f"Ball({self.radius:g}, center={self.center})"


class Simplex(ConvexSet):
    """The weights that are not negative and sum to one, or a batch of such sets.

    Each row of a matrix has a simplex of its own.

    Args:
        size: Give a simplex to each run of `size` entries, which batches a flat vector.
        cap: The most that one weight may be. With 1/k, the largest weighted loss is the mean of the k worst losses:
            their conditional value at risk (CVaR). k need not be a whole number.

    Examples:
        >>> Simplex(cap=0.5).project([9, 2, 2])
        array([0.5 , 0.25, 0.25])
    """

    def __init__(self, *, size: int | None = None, cap: float | None = None) -> None:
        self.size = None if size is None else count("size", size)
        self.cap = None if cap is None else real("cap", positive("cap", cap), high=1)

    def project(self, point: ArrayLike) -> Array:
        point = np.asarray(point, dtype=float)
        rows = self._rows(point)
        nearest = project_simplex(rows) if self.cap is None else project_capped_simplex(rows, self.cap)
        return nearest.reshape(point.shape)

    def tangent(self, point: Array, direction: Array) -> Array:
        weights, directions = self._rows(point), self._rows(direction)
        if self.cap is None:
            return project_tangent(directions, weights > 0).reshape(point.shape)
        empty = weights <= _ROUNDING * self.cap
        full = weights >= (1 - _ROUNDING) * self.cap
        return project_capped_tangent(directions, empty, full).reshape(point.shape)

    def _rows(self, point: Array) -> Array:
        size = self.size or np.atleast_1d(point).shape[-1]
        if size == 0 or point.size % size:
            raise ValueError(f"A point with {point.size} entries cannot be cut into simplices of size {size}.")
        if self.cap is not None and size * self.cap < 1 - _ROUNDING:
            raise ValueError(f"{size} weights of at most cap={self.cap:g} cannot sum to one; raise cap to 1/{size}.")
        return point.reshape(-1, size)

    def _factor(self, indices: _Indices, shape: tuple[int, ...]) -> ConvexSet:
        size = self.size or shape[-1]
        if np.array_equal(indices, (indices[::size, None] // size * size + np.arange(size)).ravel()):
            return Simplex(size=size, cap=self.cap)
        return super()._factor(indices, shape)

    def __repr__(self) -> str:
        options = {"size": self.size, "cap": self.cap}
        return f"Simplex({', '.join(f'{name}={value}' for name, value in options.items() if value is not None)})"


class Product(ConvexSet):
    """One set for each segment of a vector.

    Args:
        *factors: Pairs of a set and the number of entries that it holds, in order.

    Examples:
        >>> Product((Simplex(), 2), (Box(0, 1), 1)).project([3, 3, 3])
        array([0.5, 0.5, 1. ])
    """

    def __init__(self, *factors: tuple[ConvexSet, int]) -> None:
        self._parts: list[tuple[ConvexSet, slice]] = []
        self.size = 0
        for factor in factors:
            if not (isinstance(factor, tuple | list) and len(factor) == 2 and isinstance(factor[0], ConvexSet)):
                raise TypeError(f"A Product takes pairs such as (Simplex(), 3), not {factor!r}.")
            start, self.size = self.size, self.size + count("A factor's size", factor[1])
            self._parts.append((factor[0], slice(start, self.size)))
        if not factors:
            raise ValueError("A Product needs at least one pair of a set and its size.")

    def project(self, point: ArrayLike) -> Array:
        point = np.asarray(point, dtype=float)
        if point.shape != (self.size,):
            raise ValueError(
                f"The Product holds vectors of {self.size} entries, but the point's shape is {point.shape}."
            )
        return np.concatenate([factor.project(point[part]) for factor, part in self._parts])

    def tangent(self, point: Array, direction: Array) -> Array:
        return np.concatenate([factor.tangent(point[part], direction[part]) for factor, part in self._parts])

    def _factor(self, indices: _Indices, shape: tuple[int, ...]) -> ConvexSet:
        pieces = []
        for factor, part in self._parts:
            inside = indices[(part.start <= indices) & (indices < part.stop)] - part.start
            if inside.size:
                pieces.append((factor._factor(inside, (part.stop - part.start,)), inside.size))
        return Product(*pieces)

    def __repr__(self) -> str:
        return f"Product({', '.join(f'({factor!r}, {part.stop - part.start})' for factor, part in self._parts)})"


class Custom(ConvexSet):
    """Your own closed convex set, given by the function that returns its nearest point to an array."""

    def __init__(self, projection: Callable[[Array], ArrayLike]) -> None:
        if not callable(projection):
            raise TypeError(f"projection must be a function of a point, not {projection!r}.")
        self.projection = projection

    def project(self, point: ArrayLike) -> Array:
        point = np.array(point, dtype=float)
        nearest = np.array(self.projection(point), dtype=float)
        if nearest.shape != point.shape:
            raise ValueError(f"The projection turned a point of shape {point.shape} into one of shape {nearest.shape}.")
        return nearest

    def __repr__(self) -> str:
        return f"Custom({getattr(self.projection, '__name__', self.projection)})"


def _require_fit(subject: str, array: Array, point: Array) -> None:
    """Refuse an array that does not broadcast to the shape of the point."""
    sizes = zip(array.shape[::-1], point.shape[::-1], strict=False)
    if array.ndim > point.ndim or any(own not in (1, wanted) for own, wanted in sizes):
        raise ValueError(f"{subject} shape {array.shape}, which does not fit a point of shape {point.shape}.")
