"""The method of multipliers for tall least-squares problems under an ℓ2 attack, where ‖w‖₂ is smooth.

The objective is ½E r² + R·E|r| + ½R², for the residuals r and the reach R. Each round replaces |r| by

    h(r) = s·r − μ(s − s₀)²/2,    s = clip(s₀ + r/μ, −1, 1)

minimises by a semismooth Newton method, and then sets s₀ = s and lowers μ. Only the few rows with |s| < 1 add to the
Hessian, so the whole table's Gram matrix is formed once, where the interior-point method forms it at every step.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import factorable

from .norm_problem import NormProblem
from .problem import PrimalDualPair, StoppingRule

# All of these are tuned.
_ROWS_PER_COLUMN = 10
_LEAST_ROWS = 1000
_MOST_STEPS = 60
_FIRST_WIDTH = 0.03  # μ, as a share of E|r|.
_NARROWING = 0.3


def suits(problem: NormProblem) -> bool:
    design = problem.design
    tall = design.height >= max(_ROWS_PER_COLUMN * design.width, _LEAST_ROWS)
    return problem.loss.quadratic and problem.norm.dual_order == 2 and tall and factorable(design)


class _Point(NamedTuple):
    coefficients: Array
    residuals: Array
    signs: Array
    reach: float
    mean_size: float
    value: float


def fit_by_multipliers(problem: NormProblem, stopping: StoppingRule) -> PrimalDualPair | None:
    """A certified solution; or None if the method falters, as it may on ill-conditioned columns or tied residuals."""
    try:
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            return _AugmentedLagrangian(problem).solve(stopping)
    except (FloatingPointError, LinAlgError):
        return None


class _AugmentedLagrangian:
    def __init__(self, problem: NormProblem) -> None:
        self._problem, design, weights, targets = problem, problem.design, problem.weights, problem.targets
        upper = np.triu(design.gram(weights))
        self._gram = upper + np.triu(upper, 1).T + np.diag(problem.ridges)
        # The start minimises ½E r² + ½R², which is a ridge fit.
        self._products = design.correlate(weights * targets)
        shrinkage = problem.radius**2 * problem.attacked
        coefficients = cho_solve(cho_factor(self._gram + np.diag(shrinkage)), self._products)
        residuals = design.scores(coefficients) - targets
        self._centres, self._width = np.zeros(design.height), _FIRST_WIDTH * float(weights @ np.abs(residuals))
        self._point = self._evaluate(coefficients, residuals)
        self._signs, self._cross = self._point.signs, design.correlate(weights * self._point.signs)

    def solve(self, stopping: StoppingRule) -> PrimalDualPair | None:
        problem, goal = self._problem, stopping.target_gap
        for iteration in range(1, min(stopping.max_iter, _MOST_STEPS) + 1):
            decrement = self._newton_step()
            coefficients, residuals, signs, reach, _, value = self._point
            slack = reach * float(problem.weights @ (np.abs(residuals) - signs * residuals))
            if slack > goal * value and decrement <= slack / 10:
                self._centres, self._width = signs, _NARROWING * self._width
                self._point = self._evaluate(coefficients, residuals)
            elif decrement <= goal * value / 100:
                slopes, bound = problem.certificate(residuals + reach * signs, coefficients)
                found = PrimalDualPair(coefficients, problem.objective(coefficients), slopes, bound, iteration)
                if problem.gap(found) <= 3 * goal:
                    return found
        return None

    def _evaluate(self, coefficients: Array, residuals: Array) -> _Point:
        problem, weights = self._problem, self._problem.weights
        signs, reach = np.clip(self._centres + residuals / self._width, -1, 1), problem.reach(coefficients)
        size = float(weights @ (signs * residuals - self._width / 2 * (signs - self._centres) ** 2))
        value = float(weights @ residuals**2) / 2 + reach * (size + reach / 2) + problem.penalty(coefficients)
        return _Point(coefficients, residuals, signs, reach, size, value)

    def _newton_step(self) -> float:
        """Take one step, with Armijo backtracking, and return its squared Newton decrement."""
        problem, design, weights = self._problem, self._problem.design, self._problem.weights
        coefficients, residuals, signs, reach, size, value = self._point
        unit = problem.norm.subgradient(coefficients * problem.attacked)
        changed = np.flatnonzero(signs != self._signs)  # Zᵀ(p∘s) is updated from the few rows whose s has changed.
        self._cross += design.rows(changed).correlate((weights * (signs - self._signs))[changed])
        self._signs, along, cross = signs, problem.radius * unit, self._cross
        gradient = self._gram @ coefficients - self._products + reach * cross + (size + reach) * along

        near = np.flatnonzero(np.abs(signs) < 1)
        hessian = self._gram + np.outer(along, cross + along) + np.outer(cross, along)
        hessian += (size + reach) * problem.radius**2 / reach * (np.diag(problem.attacked) - np.outer(unit, unit))
        if near.size:
            hessian += design.rows(near).gram(reach / self._width * weights[near])
        step = -cho_solve(cho_factor(hessian, check_finite=False), gradient, check_finite=False)

        moves, decrement = design.scores(step), -float(gradient @ step)
        for length in 0.5 ** np.arange(30):
            self._point = self._evaluate(coefficients + length * step, residuals + length * moves)
            if self._point.value <= value * (1 + 1e-14) - length * decrement / 10:
                break
        return decrement
