"""One convex problem, whatever its attack, and what a solver returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._solvers.design.dependence import COLLINEAR
from saddlecast._solvers.design.matrix import DesignMatrix
from saddlecast._solvers.smooth_losses import SmoothLoss

from .equations import EPSILON

Reach = Array | float
"""How far the attack can move a score either way: one number, or one a row."""


@dataclass(frozen=True)
class StoppingRule:
    """When to stop: `tol` is the relative gap that counts as success."""

    tol: float
    max_iter: int
    separator_margin: float | None = None
    """The margin at which to leave a separating classifier. By default it grows until its loss is negligible."""

    @property
    def target_gap(self) -> float:
        """Two more digits cost about one iteration, and settle which coefficients are zero."""
        return max(self.tol / 100, 1e-14)


@dataclass(frozen=True)
class DualBound:
    """The rows' part of a dual point, and the lower bound on the optimum that it proves."""

    slopes: Array
    bound: float


@dataclass(frozen=True)
class PrimalDualPair:
    """Coefficients with their objective, and the dual point that gives a lower bound on the optimum."""

    coefficients: Array
    objective: float
    slopes: Array
    bound: float
    iterations: int
    separable: bool = False
    """Whether the coefficients withstand the attack on every row, so that no minimiser exists."""


@dataclass(frozen=True)
class ConvexProblem(ABC):
    """Minimise Σ pᵢ f(scoreᵢ, yᵢ, reachᵢ) + ½·ridge·‖w‖² over the coefficients x = (w, b). The weights p sum to 1."""

    design: DesignMatrix
    loss: SmoothLoss
    targets: Array
    weights: Array
    ridge: float

    @abstractmethod
    def worst_case(self, coefficients: Array) -> tuple[Array, Reach]:
        """The middle of the scores that each row can reach, and their distance from it."""

    @cached_property
    def ridges(self) -> Array:
        """The ridge of each coefficient. The intercept has none."""
        return np.where(np.arange(self.design.width) < self.design.columns, self.ridge, 0.0)

    @cached_property
    def column_sizes(self) -> Array:
        """The root mean square of each column."""
        return np.sqrt(self.design.squares(self.weights))

    def risk(self, scores: Array, reach: Reach = 0.0) -> float:
        return float(self.weights @ self.loss.value(scores, self.targets, reach))

    def penalty(self, coefficients: Array) -> float:
        return float((self.ridges * coefficients) @ coefficients) / 2

    def objective(self, coefficients: Array) -> float:
        scores, reach = self.worst_case(coefficients)
        return self.risk(scores, reach) + self.penalty(coefficients)

    def slopes(self, scores: Array, reach: Reach = 0.0) -> Array:
        return self.loss.slope(scores, self.targets, reach)

    def damped_curvature(self, slopes: Array) -> Array:
        """f″, with a floor: a row far on the wrong side has a slope, but no curvature to limit a Newton step."""
        return self.loss.curvature(slopes) + 1e-9 * np.abs(slopes)

    def margin(self, coefficients: Array) -> float:
        """The least worst-case margin of any row. It is positive only if scaling up takes the objective to zero."""
        if self.ridge or not self.loss.of_margin:
            return 0.0
        scores, reach = self.worst_case(coefficients)
        rounding = 4 * EPSILON * (self.column_sizes @ np.abs(coefficients))
        return float((self.targets * scores - reach).min() - rounding)

    def gap(self, solution: PrimalDualPair) -> float:
        """The relative duality gap, less what rounding alone accounts for."""
        excess = solution.objective - solution.bound - self.rounding_error(solution.objective, solution.coefficients)
        return excess / solution.objective if excess > 0 else 0.0

    def rounding_error(self, objective: float, coefficients: Array) -> float:
        """How much of a squared loss may be no more than the rounding of its residuals. It matters in exact fits."""
        if not self.loss.quadratic:
            return 0.0
        target_variance = self.weights @ (self.targets - self.weights @ self.targets) ** 2
        if objective <= COLLINEAR**2 * target_variance:
            _, reach = self.worst_case(coefficients)
            if not np.any(reach):
                return objective  # The target is itself a combination of the free columns.
        target_size = np.sqrt(self.weights @ self.targets**2)
        # The limit (tuned) keeps huge coefficients that cancel each other from hiding a poor fit.
        term_size = min(np.linalg.norm(self.column_sizes * coefficients), 1e5 * target_size)
        return float(2 * EPSILON * (target_size + term_size) * np.sqrt(2 * objective))

    def uncertified(self, coefficients: Array, *, iterations: int) -> PrimalDualPair:
        """These coefficients, with the dual point 0 and its bound of 0."""
        return PrimalDualPair(coefficients, self.objective(coefficients), np.zeros(self.design.height), 0.0, iterations)

    def better_primal(self, solution: PrimalDualPair, coefficients: Array) -> PrimalDualPair:
        """The solution with these coefficients in the place of its own, unless they are worse."""
        objective = self.objective(coefficients)
        if objective <= solution.objective:
            return replace(solution, coefficients=coefficients, objective=objective)
        return solution

    def better_dual(self, solution: PrimalDualPair, dual: DualBound) -> PrimalDualPair:
        """The same for a dual point."""
        if dual.bound >= solution.bound:
            return replace(solution, slopes=dual.slopes, bound=dual.bound)
        return solution


def without_negligible(slopes: Array, weights: Array) -> Array:
    """The slopes with the tiniest set to zero. A row that can be separated has a slope of exactly 0 at the optimum."""
    return np.where(slopes**2 > 1e-13 * (weights @ slopes**2), slopes, 0.0)
