"""The state of the method, and the parts of an outer iteration that the dense and matrix-free paths share."""

from abc import ABC, abstractmethod

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .hessian import ScaledLBFGS
from .lagrangian import AugmentedLagrangian
from .points import Evaluation, Linearisation
from .problem import FiniteMaximum
from .scaling import ConstraintScaling, column_floor, constraint_ranges
from .stationarity import KKTResidual, safe_divide

MAX_BACKTRACKS = 40  # Trial points in one line search. Tuned.
_MAX_VIOLATION = 4  # How far a trial point may break a constraint, as a multiple of its range. Tuned.


class Iteration(ABC):
    """x⁺ ≈ argmin ψ,  y⁺ = P_Δ(y + αF(x⁺)),  λ⁺ = max(λ + αw²c(x⁺), 0),  for the augmented Lagrangian ψ centred at x.

    The proximal term has P = p·diag(s²), where s holds recent column norms of the Jacobian. So the penalty α and the
    weight p are both in units of 1/F, and nothing depends on the units of x. The rules for α and p are tuned.
    """

    def __init__(self, problem: FiniteMaximum, start: Linearisation) -> None:
        self.problem = problem
        self.point = start
        self.struggled = False
        """Whether the latest step had a line search of very many trials, as one through noise does."""
        sizes = problem.domain.sizes(start.x)
        values = start.values[: start.cases]
        self.multipliers = np.pad(np.full(values.size, 1 / values.size), (0, start.values.size - values.size))
        norms = start.function_norms(self.multipliers)
        # The first steps are 1% of x, or as long as it takes to meet the constraints.
        fraction = safe_divide(start.violations, constraint_ranges(start, sizes)).max(initial=1e-2)
        scale = max(start.worst - np.median(values), fraction * np.linalg.norm(norms * sizes))
        magnitude = abs(start.worst)
        noise = problem.noise[values.argmax()]
        self.initial_scale = max(scale if scale > 1e-6 * magnitude else 1e-2 * magnitude, 1e3 * noise) or 1.0
        """A guess at how far the maximum can fall, from which α and p start."""
        self.proximal_weight = 1 / self.initial_scale
        self.penalty = self.proximal_weight / min(values.size, start.x.size)
        # A column that symmetry makes zero would leave its variable's step unlimited, so it takes the largest norm.
        vanishing = (sizes == 0) & (norms < 1e-13 * norms.max())
        self._scaling = ConstraintScaling(start, sizes, np.where(vanishing, 0.0, norms), self.initial_scale)
        self._column_norms = norms
        self._rescale(norms)
        largest = self._column_norms.max()
        self._column_norms[(sizes == 0) & (self._column_norms < 1e-13 * largest)] = largest
        self.forget_curvature()
        self.multipliers = self._lagrangian().update_multipliers(start.values)

    @abstractmethod
    def step(self, kkt: KKTResidual) -> tuple[Array, Array] | None:
        """Do one iteration. Return the step in x and the change in Jᵀy⁺ over it, or None if it failed."""

    def forget_curvature(self) -> None:
        self.hessian = ScaledLBFGS(self.point.x.size)

    def prepare(self, kkt: KKTResidual) -> None:
        """Set this iteration's ψ. α stays large enough to move y."""
        self._rescale(kkt.function_norms)
        if kkt.value_range > 0:
            self.penalty = max(self.penalty, 1e-3 / (kkt.value_range * self.point.cases))
        self.lagrangian = self._lagrangian()

    def _rescale(self, function_norms: Array) -> None:
        """Update w and s. s rises at once, and falls by at most half."""
        sizes = self.problem.domain.sizes(self.point.x)
        self._weights = self._scaling.weights(self.point, sizes, function_norms)
        self._column_norms = np.max(
            [function_norms, self._column_norms / 2, column_floor(self.point, self._weights)], 0
        )

    def evaluate(self, x: Array) -> Evaluation:
        """A trial point. Far outside the constraints ψ may have no floor, so there it counts as infinite."""
        trial = self.problem.evaluate(x)
        if (self._weights * trial.violations > _MAX_VIOLATION * self._scaling.value_range).any():
            raise NotFiniteError("The violation")
        return trial

    def _lagrangian(self) -> AugmentedLagrangian:
        point = self.point
        proximal = self.proximal_weight * self._column_norms**2
        scales = np.append(np.ones(point.cases), self._weights)
        return AugmentedLagrangian(self.multipliers, point.cases, self.penalty, scales, point.x, proximal, point.worst)

    def advance(self, old: Linearisation, multipliers: Array) -> tuple[Array, Array]:
        """Take the new multipliers once x has moved from `old`, and return what `step` does."""
        self.multipliers = self.problem.netted(multipliers)
        return self.point.x - old.x, self.point.vjp(multipliers) - old.vjp(multipliers)

    def update_penalty(self, primal: float, *, balance: float, growth: int, limit: float) -> None:
        """Residual balancing: α grows, up to `limit`, while the dual movement is over `balance` times the primal."""
        # If neither moved, α may be so small that rounding loses αF beside y.
        if self.lagrangian.dual_movement(self.multipliers) >= balance * primal:
            self.penalty *= growth
        self.penalty = min(self.penalty, 1e8 / max(primal, 1e-300), limit)


def backtrack(length: float, slope: float, increase: float) -> float:
    """The next length of a line search, by quadratic interpolation, kept between a tenth and a half of this one."""
    excess = increase - slope * length
    best = -slope * length**2 / (2 * excess) if 0 < excess < np.inf else 0.0
    return min(max(best, length / 10), length / 2)
