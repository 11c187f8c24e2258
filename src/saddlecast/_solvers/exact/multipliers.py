"""The method of multipliers for tall least-squares problems under an ℓ2 attack, where ‖w‖₂ is smooth.

The objective is ½E r² + R·E|r| + ½R², for the residuals r and the reach R. Each round replaces |r| by

    h(r) = s·r − μ(s − s₀)²/2,    s = clip(s₀ + r/μ, −1, 1)

minimises by a semismooth Newton method, and then sets s₀ = s and lowers μ. Only the few rows with |s| < 1 add to the
Hessian, so the whole table's Gram matrix is formed once, where the interior-point method forms it at every step.
"""

from dataclasses import dataclass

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


def suits_multipliers(problem: NormProblem) -> bool:
    design = problem.design
    tall = design.height >= max(_ROWS_PER_COLUMN * design.width, _LEAST_ROWS)
    return problem.loss.quadratic and problem.norm.dual_order == 2 and tall and factorable(design)


@dataclass(frozen=True)
class _SmoothedPoint:
    """Coefficients with r, s, R, the mean of h(r), and the objective with h in the place of |r|."""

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
        design = problem.design
        upper = np.triu(design.gram(problem.weights))
        self._problem = problem
        self._gram = upper + np.triu(upper, 1).T + np.diag(problem.ridges)
        self._target_products = design.correlate(problem.weights * problem.targets)
        # The start minimises ½E r² + ½R², which is a ridge fit.
        shrinkage = np.where(problem.attacked, problem.radius**2, 0.0)
        coefficients = cho_solve(cho_factor(self._gram + np.diag(shrinkage)), self._target_products)
        residuals = design.scores(coefficients) - problem.targets
        self._centres = np.zeros(design.height)  # s₀
        self._width = _FIRST_WIDTH * float(problem.weights @ np.abs(residuals))  # μ
        self._point = self._evaluate(coefficients, residuals)
        self._signs = self._point.signs
        self._sign_products = design.correlate(problem.weights * self._signs)

    def solve(self, stopping: StoppingRule) -> PrimalDualPair | None:
        problem = self._problem
        goal = stopping.target_gap
        for iteration in range(1, min(stopping.max_iter, _MOST_STEPS) + 1):
            decrement = self._newton_step()
            point = self._point
            slack = point.reach * float(problem.weights @ (np.abs(point.residuals) - point.signs * point.residuals))
            if slack > goal * point.value and decrement <= slack / 10:  # This round is solved, so begin the next.
                self._centres = point.signs
                self._width *= _NARROWING
                self._point = self._evaluate(point.coefficients, point.residuals)
            elif decrement <= goal * point.value / 100:
                dual = problem.certificate(point.residuals + point.reach * point.signs, point.coefficients)
                objective = problem.objective(point.coefficients)
                found = PrimalDualPair(point.coefficients, objective, dual.slopes, dual.bound, iteration)
                if problem.gap(found) <= 3 * goal:
                    return found
        return None

    def _evaluate(self, coefficients: Array, residuals: Array) -> _SmoothedPoint:
        problem = self._problem
        signs = np.clip(self._centres + residuals / self._width, -1, 1)
        reach = problem.reach(coefficients)
        mean_size = float(problem.weights @ (signs * residuals - self._width / 2 * (signs - self._centres) ** 2))
        mean_square = float(problem.weights @ residuals**2)
        value = mean_square / 2 + reach * (mean_size + reach / 2) + problem.penalty(coefficients)
        return _SmoothedPoint(coefficients, residuals, signs, reach, mean_size, value)

    def _newton_step(self) -> float:
        """Take one step, with Armijo backtracking, and return its squared Newton decrement."""
        point = self._point
        gradient, hessian = self._derivatives(point)
        step = -cho_solve(cho_factor(hessian, check_finite=False), gradient, check_finite=False)
        residual_step = self._problem.design.scores(step)
        decrement = -float(gradient @ step)
        for length in 0.5 ** np.arange(30):
            self._point = self._evaluate(point.coefficients + length * step, point.residuals + length * residual_step)
            if self._point.value <= point.value * (1 + 1e-14) - length * decrement / 10:
                break
        return decrement

    def _derivatives(self, point: _SmoothedPoint) -> tuple[Array, Array]:
        """The gradient, and the upper triangle of the Hessian."""
        problem = self._problem
        sign_products = self._updated_sign_products(point.signs)
        unit = problem.norm.subgradient(np.where(problem.attacked, point.coefficients, 0.0))
        reach_gradient = problem.radius * unit
        reach_slope = point.mean_size + point.reach
        gradient = self._gram @ point.coefficients - self._target_products
        gradient += point.reach * sign_products
        gradient += reach_slope * reach_gradient

        hessian = self._gram + np.outer(reach_gradient, sign_products + reach_gradient)
        hessian += np.outer(sign_products, reach_gradient)
        across_unit = np.diag(problem.attacked.astype(float)) - np.outer(unit, unit)
        hessian += reach_slope * problem.radius**2 / point.reach * across_unit
        near_kink = np.flatnonzero(np.abs(point.signs) < 1)
        if near_kink.size:
            hessian += problem.design.rows(near_kink).gram(point.reach / self._width * problem.weights[near_kink])
        return gradient, hessian

    def _updated_sign_products(self, signs: Array) -> Array:
        """Zᵀ(p∘s), from the few rows whose s has changed."""
        changed = np.flatnonzero(signs != self._signs)
        changes = self._problem.weights[changed] * (signs[changed] - self._signs[changed])
        self._sign_products += self._problem.design.rows(changed).correlate(changes)
        self._signs = signs
        return self._sign_products
