"""What the primal-dual interior-point method asks of an attack: the Newton system of its epigraph variables.

They make row i's loss a function of a score sᵢ and a reach Rᵢ, both linear in the variables. After steps ds and dR its
derivatives are, to first order,

    in the score:   slopeᵢ + curvature.scoreᵢ dsᵢ + curvature.crossᵢ dRᵢ
    in the reach:   reach_slopeᵢ + curvature.crossᵢ dsᵢ + curvature.reachᵢ dRᵢ
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array

from .cones import ConeStep, ConicPair
from .problem import ConvexProblem, DualBound, Reach

ATTACK_SHARE = 0.3  # The attack's share of the complementarity, where all the rows together have 1. Tuned.


@dataclass(slots=True)
class RowCurvature:
    """The second derivatives of each row's loss."""

    score: Array
    cross: Array
    reach: Array


@dataclass(slots=True)
class NewtonDirection:
    """A step of the variables, and the steps that go with it."""

    variables: Array
    scores: Array
    reach: Reach
    cone: ConeStep


class NewtonSystem(ABC):
    """The variables and the attack's cone, near the central path. The caller supplies the rows' derivatives."""

    problem: ConvexProblem
    coefficients: Array
    scores: Array
    reach: Reach
    cone: ConicPair

    @abstractmethod
    def __init__(self, problem: ConvexProblem, coefficients: Array, reach_slopes: Array, mu: float) -> None:
        """Start near these coefficients, at the point μ of the central path."""

    @abstractmethod
    def factorise(self, curvature: RowCurvature, gap: float) -> None:
        """Linearise at the present point, whose complementarity is `gap`."""

    @abstractmethod
    def direction(self, slopes: Array, reach_slopes: Array, mu: float, affine: ConeStep | None) -> NewtonDirection:
        """The Newton step towards the point μ of the central path, for the rows' derivatives at a step of zero."""

    @abstractmethod
    def penalty_change(self, direction: NewtonDirection, length: float, mu: float) -> float:
        """What a step adds to the quadratic terms of the barrier function."""

    @abstractmethod
    def advance(self, direction: NewtonDirection, primal_length: float, dual_length: float) -> None:
        """Take a step, of these lengths."""

    @abstractmethod
    def sparse_guess(self) -> Array:
        """The end of the last affine step, with the coefficients that are on their way to zero set to it."""

    @abstractmethod
    def certificates(self, slopes: Array, reach_slopes: Array, coefficients: Array) -> Iterator[DualBound]:
        """Lower bounds from the rows' dual point, the cheapest first."""

    def objective(self) -> float:
        """The objective at the epigraph variables, which is no less than that of the coefficients."""
        return self.problem.risk(self.scores, self.reach) + self.problem.penalty(self.coefficients)

    def _accuracy(self, gap: float) -> float:
        """An inexact Newton method: far from the optimum, conjugate gradients may stop early. The limits are tuned."""
        return float(np.clip(1e-3 * gap / self.objective(), 1e-9, 1e-4))
