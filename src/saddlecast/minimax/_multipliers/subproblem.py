"""The quadratic subproblem of the dense path, solved over a box by a semismooth Newton method."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dsyrk

from saddlecast._core.checks import Array

from .cholesky import factorise
from .interior_point import CentralPath
from .lagrangian import AugmentedLagrangian

_NEWTON_STEPS = 20  # After these the interior-point method takes over. Tuned.
_MIN_GAIN = 1e-2  # A Newton step that adds less than this fraction to the decrease so far is the last. Tuned.


@dataclass(frozen=True)
class Candidate:
    """A step d, with the linearised values F + Jd, the subproblem's objective and y⁺ there."""

    step: Array
    values: Array
    value: float
    multipliers: Array


class Subproblem:
    """ψ(x + d) with F(x) + Jd in place of F, plus ½dᵀBd for the curvature that this leaves out.

    It is convex and piecewise quadratic. On each piece its Hessian is M = α·AᵀA + B + P, where A holds the rows of J
    whose multipliers are positive: centred for the functions, and times w for the constraints. Minimising it takes
    no evaluation of the user's functions.
    """

    def __init__(
        self, lagrangian: AugmentedLagrangian, jacobian: Array, hessian: Array, bounds: tuple[Array, Array]
    ) -> None:
        self._lagrangian, self._jacobian = lagrangian, jacobian
        self._hessian = hessian + np.diag(lagrangian.proximal)
        self._lower, self._upper = bounds
        self._support = np.zeros(len(jacobian), dtype=bool)
        self._row_mean = self._sum = np.zeros(len(hessian))
        self._gram = np.zeros((0, 0))
        self.hard = False
        """Whether Newton's method has needed the interior-point method's help."""

    def candidate(self, step: Array, values: Array) -> Candidate:
        value, multipliers = self._lagrangian.maximise(values)
        return Candidate(step, values, value + float(step @ self._hessian @ step) / 2, multipliers)

    def minimise(self, start: Candidate) -> Candidate:
        """The least value. Newton's method is quick when the active set changes little, and is tried first."""
        best, solved = self._projected_newton(start, start)
        if solved:
            return best
        self.hard = True
        inner = self._projected_newton(start, self._interior_point(start))[0]
        return inner if inner.value <= best.value else best

    def _projected_newton(self, start: Candidate, best: Candidate) -> tuple[Candidate, bool]:
        """Projected Newton steps, and whether one stayed on its piece or left little to gain."""
        for _ in range(_NEWTON_STEPS):
            support = best.multipliers > 0
            quadratic = self._hessian @ best.step
            gradient = best.multipliers @ self._jacobian + quadratic
            direction, complete = self._newton_direction(best.step, gradient, support)
            slope = float(gradient @ direction)
            if not slope < 0:
                return best, complete
            best, full_step = self._line_search(best, direction, slope, quadratic)
            on_bound = (best.step <= self._lower) | (best.step >= self._upper)
            exact = np.array_equal(best.multipliers > 0, support) and not on_bound.any()
            if full_step and complete and (exact or -slope < _MIN_GAIN * (start.value - best.value)):
                return best, True
        return best, False

    def _interior_point(self, start: Candidate) -> Candidate:
        """A point so near to the minimum that Newton's method can finish from it."""
        lagrangian, hessian = self._lagrangian, self._hessian
        free = (self._lower < self._upper) & (hessian.diagonal() > 0)
        values = start.values - self._jacobian @ start.step
        bounds, best = (self._lower[free], self._upper[free]), start
        for moved, error in CentralPath(
            lagrangian, values, self._jacobian[:, free], hessian[np.ix_(free, free)], bounds
        ):
            step = np.zeros_like(start.step)
            step[free] = np.clip(moved, *bounds)
            best = self.candidate(step, values + self._jacobian @ step)
            if error < 1e-4 * min(abs(start.value - best.value), 1 / lagrangian.penalty):
                break
        return best

    def _newton_direction(self, step: Array, gradient: Array, support: NDArray[np.bool_]) -> tuple[Array, bool]:
        """−M⁻¹∇ψ in the free variables, and whether the gradient's signs alone chose the active bounds."""
        matrix = self._newton_matrix(support)
        low, high = step <= self._lower, step >= self._upper
        free = ~((low & (gradient >= 0)) | (high & (gradient <= 0))) & (matrix.diagonal() > 0)
        complete = True
        while free.any():
            block = matrix if free.all() else matrix[np.ix_(free, free)]
            solve = factorise(block, partial(self._factors, support, free))
            direction = np.zeros_like(step)
            direction[free] = -solve(gradient[free])
            blocked = (low & (direction < 0)) | (high & (direction > 0))
            if not blocked.any():
                return direction, complete
            free &= ~blocked
            complete = False
        return np.zeros_like(step), complete

    def _factors(self, support: NDArray[np.bool_], free: NDArray[np.bool_]) -> tuple[Array, Array]:
        """√α·A and B + P, in the free variables."""
        rows = self._rows(support, self._function_mean(support))[:, free]
        return np.sqrt(self._lagrangian.penalty) * rows, self._hessian[np.ix_(free, free)]

    def _function_mean(self, support: NDArray[np.bool_]) -> Array:
        cases = self._lagrangian.cases
        return self._jacobian[:cases][support[:cases]].mean(axis=0)

    def _rows(self, which: NDArray[np.bool_], mean: Array) -> Array:
        """These rows of J: the functions' less `mean`, and the constraints' times w."""
        rows, count = self._jacobian[which], np.count_nonzero(which[: self._lagrangian.cases])
        rows[:count] -= mean
        rows[count:] *= self._lagrangian.scales[which][count:, None]
        return rows

    def _newton_matrix(self, support: NDArray[np.bool_]) -> Array:
        """The upper triangle of M. When the active set has changed little, AᵀA gets a low-rank update."""
        joined, left = support & ~self._support, self._support & ~support
        size = np.count_nonzero(support)
        if size < 50 or np.count_nonzero(joined | left) > size / 2:
            self._row_mean, self._sum = self._function_mean(support), np.zeros_like(self._sum)
            self._gram = dsyrk(1.0, self._rows(support, self._row_mean).T)
        else:
            for sign, which in ((1.0, joined), (-1.0, left)):
                if which.any():
                    rows = self._rows(which, self._row_mean)
                    self._sum = self._sum + sign * self._lagrangian.is_function[which] @ rows
                    self._gram = dsyrk(sign, rows.T, beta=1.0, c=self._gram, overwrite_c=True)
        self._support = support
        penalty, active_functions = self._lagrangian.penalty, np.count_nonzero(support[: self._lagrangian.cases])
        matrix = dsyrk(-penalty / active_functions, self._sum[:, None], beta=penalty, c=self._gram)
        matrix += self._hessian.T
        return matrix

    def _line_search(
        self, start: Candidate, direction: Array, slope: float, quadratic: Array
    ) -> tuple[Candidate, bool]:
        """An exact line search, or backtracking along the projected path if a bound is in the way."""
        rates = self._jacobian @ direction
        length = self._exact_length(start, direction, rates, slope, quadratic)
        bound = np.where(direction > 0, self._upper, self._lower)
        breakpoints = np.where(direction == 0, np.inf, (bound - start.step) / direction)
        nearest = breakpoints.min()
        if length < nearest:
            return self.candidate(start.step + length * direction, start.values + length * rates), True
        step = np.where(breakpoints <= nearest, bound, start.step + nearest * direction)
        at_breakpoint = self.candidate(step, start.values + nearest * rates)
        for _ in range(8):
            step = np.clip(start.step + length * direction, self._lower, self._upper)
            projected = self.candidate(step, start.values + self._jacobian @ (step - start.step))
            if projected.value < at_breakpoint.value:
                return projected, False
            length /= 3
            if length <= nearest:
                break
        return at_breakpoint, False

    def _exact_length(self, start: Candidate, direction: Array, rates: Array, slope: float, quadratic: Array) -> float:
        """The zero of the slope along a line, which is increasing and piecewise linear, by safeguarded Newton steps."""
        lagrangian = self._lagrangian
        curvature = max(float(direction @ self._hessian @ direction), 0.0)
        low, high = 0.0, np.inf
        length = 1.0
        piece: NDArray[np.bool_] | None = start.multipliers > 0
        for _ in range(60):
            multipliers = lagrangian.update_multipliers(start.values + length * rates)
            new_slope = float(multipliers @ rates + quadratic @ direction) + length * curvature
            # A Newton step that stays on its piece is exact, whatever slope rounding leaves.
            if abs(new_slope) <= -1e-3 * slope or (piece is not None and np.array_equal(piece, multipliers > 0)):
                return length
            low, high = (length, high) if new_slope < 0 else (low, length)
            piece = multipliers > 0
            active, count = (rates * lagrangian.scales)[piece], np.count_nonzero(piece[: lagrangian.cases])
            active[:count] -= active[:count].sum() / count
            second_derivative = curvature + lagrangian.penalty * float(active @ active)
            length = length - new_slope / second_derivative if second_derivative else np.inf
            if not low < length < high:
                length = _bisect(low, high)
                piece = None
            if high - low <= 1e-9 * low:
                return high
        return low


def _bisect(low: float, high: float) -> float:
    """The middle of a bracket on a log scale. An end at zero or at infinity is approached by a fixed factor."""
    if high == np.inf:
        return 2 * low
    return np.sqrt(low * high) if low else high / 10
