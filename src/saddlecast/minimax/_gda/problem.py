"""A min-max problem as `solve` sees it: checked gradients, two sets, and the blocks of x."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array, count, finite_array
from saddlecast.minimax._autograd import TensorGradient, is_tensor, taking_arrays, without_tensors
from saddlecast.minimax._calls import CountedFunction, NotFiniteError, checked_gradient
from saddlecast.minimax.sets import Box, ConvexSet, Custom

Gradient = Callable[[Array, Array], ArrayLike] | TensorGradient
SetLike = ConvexSet | Callable[[Array], ArrayLike] | None
Blocks = int | Sequence[int] | Sequence[slice | ArrayLike] | None


class Residuals(NamedTuple):
    """The directions of steepest descent in x and of steepest ascent in y, within the sets."""

    descent: Array
    ascent: Array


@dataclass(frozen=True)
class Iterate:
    """An iterate. `grad_x` is taken at (x, y), and `grad_y` at x and the y from which this one was reached."""

    x: Array
    y: Array
    z: Array
    grad_x: Array
    grad_y: Array
    residuals: Residuals

    @property
    def stationarity(self) -> float:
        """The larger of dist(0, ∇ₓf + N_X(x)) and dist(0, −∇ᵧf + N_Y(y)), from the gradients held here."""
        return max(map(norm, self.residuals))


class SaddleProblem:
    """The user's problem, checked, with a count of the gradients taken."""

    def __init__(
        self,
        grad_x: Gradient,
        grad_y: Gradient,
        x0: ArrayLike,
        y0: ArrayLike,
        x_set: SetLike,
        y_set: SetLike,
        blocks: Blocks,
    ) -> None:
        self._grad_x = _counted("grad_x", grad_x, x0)
        self._grad_y = _counted("grad_y", grad_y, x0)
        self.x_set, self.y_set = _as_set("x_set", x_set), _as_set("y_set", y_set)
        x, y = _feasible_start("x0", x0, self.x_set), _feasible_start("y0", y0, self.y_set)
        parts = _partition(1 if blocks is None else blocks, x.size)
        self._blocks = [(part, self.x_set._factor(part, x.shape)) for part in parts] if len(parts) > 1 else []
        try:
            self.start = self.iterate(x, y, x, self.grad_y(x, y))
        except NotFiniteError as error:
            raise ValueError(f"{error} is not finite at the start; choose x0 and y0 where it is.") from None

    @property
    def evaluations(self) -> int:
        return self._grad_x.calls + self._grad_y.calls

    def iterate(self, x: Array, y: Array, z: Array, grad_y: Array) -> Iterate:
        """An iterate, at the cost of one call of `grad_x`."""
        return self.holding(x, y, z, self.grad_x(x, y), grad_y)

    def holding(self, x: Array, y: Array, z: Array, grad_x: Array, grad_y: Array) -> Iterate:
        """The iterate with these gradients."""
        residuals = Residuals(self.x_set.tangent(x, -grad_x), self.y_set.tangent(y, grad_y))
        return Iterate(x, y, z, grad_x, grad_y, residuals)

    def start_at(self, x: Array, y: Array) -> Iterate:
        """A fresh start from the nearest point in the sets."""
        x, y = self.x_set.project(x), self.y_set.project(y)
        return self.iterate(x, y, x, self.grad_y(x, y))

    def refreshed(self, point: Iterate) -> Iterate:
        """The same iterate, with `grad_y` taken at its own y."""
        return self.holding(point.x, point.y, point.z, point.grad_x, self.grad_y(point.x, point.y))

    def grad_x(self, x: Array, y: Array) -> Array:
        return checked_gradient("grad_x", self._grad_x(x, y), "x0", x)

    def grad_y(self, x: Array, y: Array) -> Array:
        return checked_gradient("grad_y", self._grad_y(x, y), "y0", y)

    def step(
        self, point: Iterate, smoothing: float, primal: float, dual: float, averaging: float
    ) -> tuple[Array, Array, Array, Array]:
        """x⁺, y⁺ and z⁺ by the iteration in `Steps`, and the gradient ∇ᵧf(x⁺, y) that moved y."""
        x = self._descend(point, smoothing, primal)
        ascent = self.grad_y(x, point.y)
        return x, self.y_set.project(point.y + dual * ascent), point.z + averaging * (x - point.z), ascent

    def _descend(self, point: Iterate, smoothing: float, primal: float) -> Array:
        """x⁺. Blocks are updated in Gauss–Seidel order: each sees the new values of those before it."""
        x, gradient = point.x, point.grad_x
        if not self._blocks:
            return self.x_set.project(x - primal * (gradient + smoothing * (x - point.z)))
        proximal, x = smoothing * (x - point.z), x.copy()
        for number, (part, factor) in enumerate(self._blocks):
            if number:
                gradient = self.grad_x(x, point.y)
            x.flat[part] = factor.project(x.flat[part] - primal * (gradient.flat[part] + proximal.flat[part]))
        return x


def norm(vector: Array) -> float:
    """The Euclidean norm of an array of any shape."""
    return math.sqrt(np.vdot(vector, vector))


def _counted(name: str, gradient: Gradient, x0: ArrayLike) -> CountedFunction:
    if is_tensor(x0) and callable(gradient):
        return CountedFunction(name, taking_arrays(gradient, x0, 2))
    return CountedFunction(name, gradient)


def _as_set(name: str, given: SetLike) -> ConvexSet:
    if given is None:
        return Box(-np.inf, np.inf)
    if isinstance(given, ConvexSet):
        return given
    projection = getattr(given, "project", given)
    if isinstance(given, type) or not callable(projection):
        raise TypeError(f"{name} must be a set such as sets.Simplex(), or a function that projects, not {given!r}.")
    return Custom(projection)


def _feasible_start(name: str, start: ArrayLike, region: ConvexSet) -> Array:
    point = np.atleast_1d(finite_array(name, without_tensors(start)))
    try:
        return finite_array(f"The projection of {name}", region.project(point))
    except ValueError as error:
        raise ValueError(f"{name} does not suit {name[0]}_set. {error}") from None


def _partition(blocks: int | Sequence, size: int) -> list[NDArray[np.intp]]:
    """The sorted indices of each block in the flattened x."""
    entries = np.arange(size)
    if not isinstance(blocks, Iterable):
        if count("blocks", blocks) > size:
            raise ValueError(f"blocks is {blocks}, but x0 has only {size} entries.")
        return np.array_split(entries, blocks)
    blocks = list(blocks)
    if all(isinstance(block, numbers.Integral) for block in blocks):
        sizes = [count("A block's size", block) for block in blocks]
        if sum(sizes) != size:
            raise ValueError(f"The sizes in blocks add up to {sum(sizes)}, but x0 has {size} entries.")
        return np.split(entries, np.cumsum(sizes)[:-1])
    try:
        parts = [np.sort(entries[block if isinstance(block, slice) else np.ravel(block)]) for block in blocks]
    except IndexError as error:
        raise ValueError(f"blocks must hold slices or lists of indices into x0: {error}.") from None
    if not all(part.size for part in parts) or not np.array_equal(np.sort(np.concatenate(parts)), entries):
        raise ValueError(f"blocks must name each of the {size} entries of x0 exactly once, with no empty block.")
    return parts
