"""When `solve` may stop. A fixed tolerance would call any start converged, if f is small or a variable large enough."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .problem import Iterate, SaddleProblem, norm

_ABSOLUTE = 1e-6
_RELATIVE = 1e-5
_PROBE = 0.01  # As a share of a variable's size. The solver's own first step is as long.


@dataclass(frozen=True)
class Tolerance:
    """The longest residual that each player may have at a solution."""

    x: float
    y: float

    @classmethod
    def default(cls, problem: SaddleProblem) -> Self:
        """10⁻⁶, or 10⁻⁵ of the size of the player's gradient if that is less.

        A small gradient may also mean a good start. So its size counts how much it changes around the start.
        """
        sizes = np.array([norm(problem.start.grad_x), norm(problem.start.grad_y)])
        if _RELATIVE * sizes.min() < _ABSOLUTE:
            sizes = np.maximum(sizes, _changes_nearby(problem) / _PROBE)
        return cls(*(min(_ABSOLUTE, _RELATIVE * float(size)) or _ABSOLUTE for size in sizes))

    def is_met(self, point: Iterate) -> bool:
        descent, ascent = point.residuals
        return norm(descent) <= self.x and norm(ascent) <= self.y

    def __str__(self) -> str:
        return f"tol={self.x:.3g}" if self.x == self.y else f"tol={self.x:.3g} for x and {self.y:.3g} for y"


def _changes_nearby(problem: SaddleProblem) -> Array:
    start, rng = problem.start, np.random.default_rng(0)

    def nudged(point: Array) -> Array:
        direction = rng.normal(size=point.shape)
        return point + _PROBE * max(norm(point), 1.0) * direction / norm(direction)

    try:
        near = problem.start_at(nudged(start.x), nudged(start.y))
    except NotFiniteError:
        return np.zeros(2)
    return np.array([norm(near.grad_x - start.grad_x), norm(near.grad_y - start.grad_y)])
