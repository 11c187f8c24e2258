"""One iteration of the interior-point method, for each loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._solvers.mehrotra import centring, fraction_to_boundary, predictor_corrector
from saddlecast._solvers.smooth_losses import LogisticLoss, SmoothLoss, SquaredLoss

from .cones import AbsoluteValueCones, ConeStep
from .newton import ATTACK_SHARE, NewtonDirection, NewtonSystem, RowCurvature
from .problem import ConvexProblem


class InteriorPoint(ABC):
    """A point near the central path: the attack's part of it, and the rows' dual point."""

    system: NewtonSystem
    slopes: Array
    reach_slopes: Array
    gap_estimate: float  # The complementarity. Unlike the certified gap, it costs nothing.

    @abstractmethod
    def step(self) -> None:
        """Take one iteration."""


@dataclass(slots=True)
class _JointDirection:
    """The step of the attack's variables, and that of the rows' own cones."""

    attack: NewtonDirection
    rows: ConeStep


class SquaredPoint(InteriorPoint):
    """½(eᵢ + Rᵢ)² with |scoreᵢ − yᵢ| ≤ eᵢ. This is a conic quadratic programme, so Mehrotra's step needs no search."""

    def __init__(self, problem: ConvexProblem, system: type[NewtonSystem], coefficients: Array, mu: float) -> None:
        scores, reach = problem.worst_case(coefficients)
        self.reach_slopes = np.hypot(np.abs(scores - problem.targets) + reach, np.sqrt(mu))
        self.system = system(problem, coefficients, self.reach_slopes, mu)
        residuals = self.system.scores - problem.targets
        self._rows = AbsoluteValueCones(residuals, self.reach_slopes, mu, share=1.0, weights=problem.weights)
        self._read_cones()

    def step(self) -> None:
        system = self.system
        rows = self._rows
        rows.linearise()
        damping = 1 / (1 + rows.smoothing)
        cross = rows.gradient * damping
        system.factorise(RowCurvature(rows.curvature + rows.gradient * cross, cross, damping), self.gap_estimate)
        residuals = rows.epigraph + system.reach - self.reach_slopes

        def newton(mu: float, row_correction: ConeStep | None, correction: ConeStep | None) -> _JointDirection:
            right_side = rows.right_side(mu, row_correction)
            dl = damping * (residuals + right_side.epigraph)
            slopes = self.slopes + right_side.dual_vector + rows.gradient * dl
            attack = system.direction(slopes, self.reach_slopes + dl, mu, correction)
            dl += cross * attack.scores + damping * attack.reach
            return _JointDirection(attack, rows.step(attack.scores, dl, right_side))

        affine = newton(0.0, None, None)

        def corrector(sigma: float, affine_length: float) -> _JointDirection:
            return newton(sigma * self.gap_estimate / (1 + ATTACK_SHARE), affine.rows, affine.attack.cone)

        direction, length = predictor_corrector(affine, corrector, self._max_step, self._complementarity)
        system.advance(direction.attack, length, length)
        rows.advance(direction.rows, length, length)
        self._read_cones()

    def _max_step(self, direction: _JointDirection) -> float:
        return min(*self.system.cone.max_steps(direction.attack.cone), *self._rows.max_steps(direction.rows))

    def _complementarity(self, direction: _JointDirection, length: float) -> float:
        if length == 0:
            return self.gap_estimate
        of_attack = self.system.cone.complementarity(direction.attack.cone, length)
        return of_attack + self._rows.complementarity(direction.rows, length)

    def _read_cones(self) -> None:
        self.slopes = self._rows.dual_vector
        self.reach_slopes = self._rows.multiplier
        self.gap_estimate = self.system.cone.complementarity() + self._rows.complementarity()


class MarginPoint(InteriorPoint):
    """A smooth loss of R − y·score. It is not quadratic, so each step must also lower the barrier function.

    Its own slopes are dual feasible only in the limit. The slopes that a Newton step predicts are so at once, because
    the dual's constraints are linear, so it is those that the dual point follows.
    """

    def __init__(self, problem: ConvexProblem, system: type[NewtonSystem], coefficients: Array, mu: float) -> None:
        scores, reach = problem.worst_case(coefficients)
        self.slopes = problem.slopes(scores, reach)
        self.reach_slopes = np.abs(self.slopes)
        self.system = system(problem, coefficients, self.reach_slopes, mu)
        self.gap_estimate = self.system.cone.complementarity()

    def step(self) -> None:
        system = self.system
        problem = system.problem
        gap = self.gap_estimate
        risk = problem.risk(system.scores, system.reach)
        slopes = problem.slopes(system.scores, system.reach)
        reach_slopes = np.abs(slopes)
        curvature = problem.damped_curvature(slopes)
        cross = -problem.targets * curvature
        system.factorise(RowCurvature(curvature, cross, curvature), gap)

        affine = system.direction(slopes, reach_slopes, 0.0, None)
        affine_length = min(1.0, *system.cone.max_steps(affine.cone))
        ratio = system.cone.complementarity(affine.cone, affine_length) / gap
        # μ stays above a share of the squared Newton decrement, and below a share of the loss. Both are tuned.
        margins = affine_length * (problem.targets * affine.scores - affine.reach)
        decrement = float(problem.weights @ (curvature * margins**2))
        floor = min(gap, 0.03 * decrement)
        ceiling = 0.3 * risk
        mu = min(max(centring(ratio) * gap, floor), ceiling) / ATTACK_SHARE

        fraction = fraction_to_boundary(ratio)
        for correction, halvings in ((affine.cone, 2), (None, 60)):  # Only the plain direction is sure to descend.
            direction = system.direction(slopes, reach_slopes, mu, correction)
            max_primal, max_dual = system.cone.max_steps(direction.cone)
            lengths = min(1.0, fraction * max_primal) * 0.5 ** np.arange(halvings)
            primal_length = self._backtrack(direction, mu, risk, lengths)
            if primal_length > 0:
                break
        dual_length = min(1.0, fraction * max_dual)
        predicted = slopes + curvature * direction.scores + cross * direction.reach
        self.slopes = self.slopes + dual_length * (predicted - self.slopes)
        self.reach_slopes = np.abs(self.slopes)
        system.advance(direction, primal_length, dual_length)
        self.gap_estimate = system.cone.complementarity()

    def _backtrack(self, direction: NewtonDirection, mu: float, risk: float, lengths: Array) -> float:
        """The first of the lengths at which the barrier function does not rise beyond rounding, or else 0."""
        system = self.system
        for length in lengths.tolist():
            scores = system.scores + length * direction.scores
            reach = system.reach + length * direction.reach
            barrier = mu * system.cone.barrier_change(direction.cone, length)
            change = barrier + system.penalty_change(direction, length, mu)
            if system.problem.risk(scores, reach) + change <= risk * (1 + 1e-14):
                return length
        return 0.0


POINTS: dict[type[SmoothLoss], Callable[[ConvexProblem, type[NewtonSystem], Array, float], InteriorPoint]] = {
    SquaredLoss: SquaredPoint,
    LogisticLoss: MarginPoint,
}
