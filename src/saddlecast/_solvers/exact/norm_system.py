"""The Newton system under a norm's attack.

An epigraph variable t ≥ ‖w‖* takes the place of the dual norm, so that every row has the reach δt. Eliminating t and
its multiplier leaves one weighted least-squares system as wide as the design.
"""

from collections.abc import Iterator

import numpy as np

from saddlecast._core.checks import Array

from .cones import CONES, Cone, ConeStep
from .equations import LowRankTerm, NormalEquations
from .newton import ATTACK_SHARE, NewtonDirection, NewtonSystem, RowCurvature
from .norm_problem import NormProblem
from .problem import DualBound


class NormSystem(NewtonSystem):
    problem: NormProblem
    cone: Cone

    def __init__(self, problem: NormProblem, coefficients: Array, reach_slopes: Array, mu: float) -> None:
        self.problem = problem
        self.coefficients = coefficients
        self.scores = problem.design.scores(coefficients)
        self._reach_weights = problem.radius * problem.weights
        multiplier = float(self._reach_weights @ reach_slopes)
        self.cone = CONES[problem.norm](coefficients[problem.attacked], multiplier, mu, ATTACK_SHARE)
        self.reach = problem.radius * float(self.cone.epigraph.sum())

    def factorise(self, curvature: RowCurvature, gap: float) -> None:
        problem = self.problem
        cone = self.cone
        cone.linearise()
        self._curvature = curvature
        self._tolerance = self._accuracy(gap)
        self._cross = problem.design.correlate(self._reach_weights * curvature.cross)
        self._norm_gradient = self._embed(cone.gradient)
        self._smoothing = float(cone.smoothing.sum())
        self._t_curvature = problem.radius * float(self._reach_weights @ curvature.reach)
        self._damping = 1 / (1 + self._t_curvature * self._smoothing)
        core = self._damping * np.array([[-self._smoothing, 1], [1, self._t_curvature]])
        core[1, 1] -= cone.rank_one * np.max(cone.curvature)
        low_rank = LowRankTerm(np.column_stack([self._cross, self._norm_gradient]), core)
        diagonal = self._embed(cone.curvature) + problem.ridges
        self._equations = NormalEquations(problem.design, problem.weights * curvature.score, diagonal, low_rank)

    def direction(self, slopes: Array, reach_slopes: Array, mu: float, affine: ConeStep | None) -> NewtonDirection:
        problem = self.problem
        cone = self.cone
        right_side = cone.right_side(mu, affine)
        t_residual = float(right_side.epigraph.sum())
        multiplier_residual = float(self._reach_weights @ reach_slopes) - float(cone.multiplier.mean())
        # The steps of t and of its multiplier λ if the coefficients stood still:
        dt = self._damping * (t_residual - self._smoothing * multiplier_residual)
        dl = self._damping * (multiplier_residual + self._t_curvature * t_residual)

        gradient = problem.gradient(slopes, self.coefficients) + self._embed(cone.dual_vector + right_side.dual_vector)
        step = -self._equations.solve(gradient + dt * self._cross + dl * self._norm_gradient, self._tolerance)
        cross = float(self._cross @ step)
        along = float(self._norm_gradient @ step)
        dt += self._damping * (along - self._smoothing * cross)
        dl += self._damping * (cross + self._t_curvature * along)
        cone_step = cone.step(step[problem.attacked], dl, right_side)
        if mu == 0:
            self._affine_step = step
            self._affine_end = self.coefficients + step
            self._vanishing = cone.vanishing(cone_step)
        return NewtonDirection(step, problem.design.scores(step), problem.radius * dt, cone_step)

    def penalty_change(self, direction: NewtonDirection, length: float, mu: float) -> float:
        step = length * direction.variables
        return float(self.problem.ridges @ (step * (self.coefficients + step / 2)))

    def advance(self, direction: NewtonDirection, primal_length: float, dual_length: float) -> None:
        self.coefficients = self.coefficients + primal_length * direction.variables
        self.scores = self.scores + primal_length * direction.scores
        self.cone.advance(direction.cone, primal_length, dual_length)
        self.reach = self.problem.radius * float(self.cone.epigraph.sum())

    def sparse_guess(self) -> Array:
        attacked = np.flatnonzero(self.problem.attacked)
        guess = self._affine_end.copy()
        # A coefficient that the attack hardly touches has a loose t, which shrinks while the coefficient stays.
        moving = np.abs(guess) <= 10 * np.abs(self._affine_step)
        guess[attacked[self._vanishing & moving[attacked]]] = 0.0
        return guess

    def certificates(self, slopes: Array, reach_slopes: Array, coefficients: Array) -> Iterator[DualBound]:
        """From the dual point u; and then from the same after a step of iterative refinement on Zᵀ(p∘u) + z = 0.

        At a tiny radius z is far smaller than the rounding errors that u has gathered on its way.
        """
        problem = self.problem
        yield problem.certificate(slopes, coefficients)
        step = -self._equations.solve(problem.gradient(slopes, self.coefficients) + self._embed(self.cone.dual_vector))
        reach = problem.radius * self._damping * float((self._norm_gradient - self._smoothing * self._cross) @ step)
        refined = slopes + self._curvature.score * problem.design.scores(step) + self._curvature.cross * reach
        yield problem.certificate(refined, coefficients)

    def objective(self) -> float:
        problem = self.problem
        return problem.risk(self.scores, problem.reach(self.coefficients)) + problem.penalty(self.coefficients)

    def _embed(self, values: Array | float) -> Array:
        """A vector over the attacked columns, with zeros at the free ones."""
        embedded = np.zeros(len(self.coefficients))
        embedded[self.problem.attacked] = values
        return embedded
