"""The problem under a threat, and the lower bound on its optimum."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._solvers.exact.equations import EPSILON
from saddlecast._solvers.exact.problem import ConvexProblem

from .lifting import Lifting


@dataclass(frozen=True, kw_only=True)
class ThreatProblem(ConvexProblem):
    """Minimise Σ pᵢ f(scoreᵢ, yᵢ, reachᵢ) + ½·ridge·‖w‖² over the variables z of a lifting, subject to A z ≥ 0.

    A dual point has a slope uᵢ and a reach slope aᵢ ≥ |uᵢ| for each row, and multipliers λ ≥ 0. With the residual
    r = ∇z Σ pᵢ(uᵢ·scoreᵢ + aᵢ·reachᵢ) − Aᵀλ, its value is −Σ pᵢ f*(uᵢ, aᵢ) − ‖r‖²/(2·ridge). It is feasible if r is
    zero wherever z has no ridge.
    """

    lifting: Lifting

    def worst_case(self, coefficients: Array) -> tuple[Array, Array]:
        return self.lifting.rows(self.lifting.lift(coefficients))

    @cached_property
    def variable_ridges(self) -> Array:
        """The ridge of each variable. At the optimum w⁺ or w⁻ is zero, so they can be penalised apart."""
        return self.ridges @ abs(self.lifting.coefficient_map)

    @cached_property
    def variable_sizes(self) -> Array:
        """A bound on the root mean square change of score and reach for a unit of each variable, or 1 if none."""
        lifting = self.lifting
        sizes = np.sqrt(lifting.centres.squares(self.weights)) @ abs(lifting.score_map)
        sizes += np.sqrt(lifting.widths.squares(self.weights)) @ abs(lifting.reach_map)
        return np.where(sizes > 0, sizes, 1.0)

    def residual(self, slopes: Array, reach_slopes: Array, multipliers: Array) -> Array:
        lifting = self.lifting
        return lifting.correlate(self.weights * slopes, self.weights * reach_slopes) - multipliers @ lifting.constraints

    def bound(self, slopes: Array, reach_slopes: Array, multipliers: Array, residual: Array, z: Array) -> float:
        """The value of a dual point with this residual; or 0 if it is infeasible beyond rounding.

        The bound is lowered by the product of what rounding excuses with `z`, a point near the optimum.
        """
        bounded = self.lifting.bounded
        ridges = self.variable_ridges
        excess = np.abs(residual)
        excess[bounded] = np.maximum(-residual[bounded] - multipliers[: len(bounded)], 0)  # For the best λ of a bound.
        error = (16 + np.sqrt(len(slopes))) * EPSILON * np.sqrt(self.weights @ reach_slopes**2) * self.variable_sizes
        rounding = np.minimum(excess, error)
        excess -= rounding
        if excess[ridges == 0].any() or not np.isfinite(excess).all():
            return 0.0
        penalty = excess[ridges > 0] ** 2 @ (0.5 / ridges[ridges > 0])
        conjugate = self.weights @ self.loss.conjugate(slopes, self.targets, reach_slopes)
        return max(-float(conjugate + penalty + rounding @ np.abs(z)), 0.0)
