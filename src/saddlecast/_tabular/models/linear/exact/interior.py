"""One iteration of the interior-point method, for each loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._solvers.mehrotra import centring, fraction_to_boundary, predictor_corrector
from saddlecast._solvers.smooth_losses import LogisticLoss, SmoothLoss, SquaredLoss

from .cones import AbsoluteValueCones, ConeStep
from .newton import ATTACK_SHARE, NewtonDirection, NewtonSystem, RowCurvature
from .norm_problem import NormProblem
from .norm_system import NormSystem
from .problem import Problem
from .threat_problem import ThreatProblem
from .threat_system import ThreatSystem

Directions = tuple[NewtonDirection, ConeStep]

_SYSTEMS: dict[type[Problem], Callable[[Any, Array, Array, float], NewtonSystem]]
_SYSTEMS = {NormProblem: NormSystem, ThreatProblem: ThreatSystem}


class InteriorPoint(ABC):
    """A point near the central path: the attack's part of it, and the rows' dual point."""

    system: NewtonSystem
    slopes: Array
    reach_slopes: Array
    gap_estimate: float  # The complementarity. Unlike the certified gap, it costs nothing.

    @abstractmethod
    def step(self) -> None:
        """Take one iteration."""


class SquaredPoint(InteriorPoint):
    """½(eᵢ + Rᵢ)² with |scoreᵢ − yᵢ| ≤ eᵢ. This is a conic quadratic programme, so Mehrotra's step needs no search."""

    def __init__(self, problem: Problem, coefficients: Array, mu: float) -> None:
        scores, reach = problem.worst_case(coefficients)
        self.reach_slopes = np.hypot(np.abs(scores - problem.targets) + reach, np.sqrt(mu))
        self.system = system = _SYSTEMS[type(problem)](problem, coefficients, self.reach_slopes, mu)
        self._rows = AbsoluteValueCones(system.scores - problem.targets, self.reach_slopes, mu, 1.0, problem.weights)
        self._read_cones()

    def step(self) -> None:
        system, cone, rows = self.system, self.system.cone, self._rows
        rows.linearise()
        damping = 1 / (1 + rows.smoothing)
        cross = rows.gradient * damping
        system.factorise(RowCurvature(rows.curvature + rows.gradient * cross, cross, damping), self.gap_estimate)
        residuals = rows.epigraph + system.reach - self.reach_slopes

        def newton(mu: float, affine: Directions | None) -> Directions:
            right_side = rows.right_side(mu, affine and affine[1])
            dl = damping * (residuals + right_side[0])
            slopes = self.slopes + right_side[1] + rows.gradient * dl
            found = system.direction(slopes, self.reach_slopes + dl, mu, affine[0].cone if affine else None)
            dl += cross * found.scores + damping * found.reach
            return found, rows.step(found.scores, dl, right_side)

        def complementarity(both: Directions, length: float) -> float:
            if length == 0:
                return self.gap_estimate
            return cone.complementarity(both[0].cone, length) + rows.complementarity(both[1], length)

        affine = newton(0.0, None)
        (direction, row_step), length = predictor_corrector(
            affine,
            lambda sigma, _: newton(sigma * self.gap_estimate / (1 + ATTACK_SHARE), affine),
            lambda both: min(*cone.max_steps(both[0].cone), *rows.max_steps(both[1])),
            complementarity,
        )
        system.advance(direction, length, length)
        rows.advance(row_step, length, length)
        self._read_cones()

    def _read_cones(self) -> None:
        self.slopes, self.reach_slopes = self._rows.dual_vector, self._rows.multiplier
        self.gap_estimate = self.system.cone.complementarity() + self._rows.complementarity()


class MarginPoint(InteriorPoint):
    """A smooth loss of R − y·score. It is not quadratic, so each step must also lower the barrier function.

    Its own slopes are dual feasible only in the limit. The slopes that a Newton step predicts are so at once, because
    the dual's constraints are linear, so it is those that the dual point follows.
    """

    def __init__(self, problem: Problem, coefficients: Array, mu: float) -> None:
        self.slopes = problem.slopes(*problem.worst_case(coefficients))
        self.reach_slopes = np.abs(self.slopes)
        self.system = _SYSTEMS[type(problem)](problem, coefficients, self.reach_slopes, mu)
        self.gap_estimate = self.system.cone.complementarity()

    def step(self) -> None:
        system, problem, cone, gap = self.system, self.system.problem, self.system.cone, self.gap_estimate
        slopes, risk = problem.slopes(system.scores, system.reach), problem.risk(system.scores, system.reach)
        reach_slopes, curvature = np.abs(slopes), problem.damped_curvature(slopes)
        cross = -problem.targets * curvature
        system.factorise(RowCurvature(curvature, cross, curvature), gap)

        affine = system.direction(slopes, reach_slopes, 0.0, None)
        length = min(1.0, *cone.max_steps(affine.cone))
        ratio = cone.complementarity(affine.cone, length) / gap
        # μ stays above a share of the squared Newton decrement, and below a share of the loss. Both are tuned.
        margins = length * (problem.targets * affine.scores - affine.reach)
        decrement = float(problem.weights @ (curvature * margins**2))
        mu = min(max(centring(ratio) * gap, min(gap, 0.03 * decrement)), 0.3 * risk) / ATTACK_SHARE

        for correction, halvings in ((affine.cone, 2), (None, 60)):  # Only the plain direction is sure to descend.
            direction = system.direction(slopes, reach_slopes, mu, correction)
            primal, dual = (min(1.0, fraction_to_boundary(ratio) * most) for most in cone.max_steps(direction.cone))
            if primal := self._backtrack(direction, mu, risk, primal * 0.5 ** np.arange(halvings)):
                break
        predicted = slopes + curvature * direction.scores + cross * direction.reach
        self.slopes = self.slopes + dual * (predicted - self.slopes)
        system.advance(direction, primal, dual)
        self.reach_slopes, self.gap_estimate = np.abs(self.slopes), cone.complementarity()

    def _backtrack(self, direction: NewtonDirection, mu: float, risk: float, lengths: Array) -> float:
        """The first of the lengths at which the barrier function does not rise beyond rounding, or else 0."""
        system = self.system
        for length in lengths.tolist():
            scores, reach = system.scores + length * direction.scores, system.reach + length * direction.reach
            barrier = mu * system.cone.barrier_change(direction.cone, length)
            change = barrier + system.penalty_change(direction, length, mu)
            if system.problem.risk(scores, reach) + change <= risk * (1 + 1e-14):
                return length
        return 0.0


POINTS: dict[type[SmoothLoss], Callable[[Problem, Array, float], InteriorPoint]]
POINTS = {SquaredLoss: SquaredPoint, LogisticLoss: MarginPoint}
