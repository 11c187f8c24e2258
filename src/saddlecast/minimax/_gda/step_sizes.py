"""The adaptive step sizes of `solve`, after those of PDLP (Applegate and others, 2021)."""

import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array

from .problem import Iterate, norm

_MIN_AVERAGING = 2.0**-10  # Tuned.
# A variable at a vertex of its set puts no limit on its step. Derived: a product of two steps must not overflow.
_MAX_STEP = 1e100


@dataclass
class StepSizeController:
    """c, α and β. The smoothing is always p = 1/c, so that x⁺ = P_X(z − c·∇ₓf(x, y)).

    A step (Δx, Δy) is accepted when its stability ratio, from secant estimates of the Hessian's blocks, is at most 1:

        (|Δxᵀ∇ₓₓf·Δx| + 2|Δyᵀ∇ᵧₓf·Δx| + |Δyᵀ∇ᵧᵧf·Δy|) / (‖Δx‖²/c + ‖Δy‖²/α)

    For a bilinear f this is PDLP's test. The exponents 0.6 and 0.3 are PDLP's too, and the other constants are tuned.
    """

    primal: float
    dual: float
    averaging: float = 0.5
    _steps_near_limit: int = 0
    _saw_negative_curvature: bool = False

    @classmethod
    def initial(cls, start: Iterate) -> "StepSizeController":
        """Steps that move x and y by at most 1% of their norms. They double until the stability ratio passes 0.1."""
        norm_x, norm_y = norm(start.x) or 1.0, norm(start.y) or 1.0
        scale = 100 * (norm_x * norm(start.residuals.descent) + norm_y * norm(start.residuals.ascent)) or 1.0
        return cls(_clip(norm_x / scale * norm_x), _clip(norm_y / scale * norm_y))

    def error(self, point: Iterate) -> float:
        """The weighted KKT error √(c‖rₓ‖² + α‖rᵧ‖²) of the residuals r."""
        descent, ascent = point.residuals
        return math.hypot(math.sqrt(self.primal) * norm(descent), math.sqrt(self.dual) * norm(ascent))

    def accept(self, old: Iterate, new: Iterate, ascent: Array) -> bool:
        """Test a step, given `ascent` = ∇ᵧf(x⁺, y), and choose the sizes of the next one."""
        dx, dy = new.x - old.x, new.y - old.y
        movement = np.vdot(dx, dx) / self.primal + np.vdot(dy, dy) / self.dual
        coupling = np.vdot(dy, ascent - old.grad_y)
        curvature = np.vdot(dx, new.grad_x - old.grad_x) - coupling
        concavity = np.vdot(dy, ascent - new.grad_y)
        on_x, on_y = abs(curvature) + abs(coupling), abs(concavity) + abs(coupling)
        ratio = float((on_x + on_y) / movement) if movement else 0.0
        if not math.isfinite(ratio):
            self.backtrack()
            return False
        self._saw_negative_curvature |= bool(curvature < -1e-4 * movement)
        if self._steps_near_limit or ratio > 0.1:
            self._steps_near_limit += 1
        growth, target = 1 + (self._steps_near_limit + 1) ** -0.6, 1 - (self._steps_near_limit + 2) ** -0.3
        factor = growth if ratio * growth <= target else max(target / ratio, 0.1)
        if factor < 1:
            self._scale(factor ** (on_x / max(on_x, on_y)), factor ** (on_y / max(on_x, on_y)))
        else:
            self._scale(factor, factor)
        return ratio <= 1

    def backtrack(self) -> None:
        self._scale(1 / 4, 1 / 4)

    def rebalance(self, moved_x: float, moved_y: float, *, cycling: bool) -> None:
        """At a restart, move c/α towards (moved_x/moved_y)². Cycling calls for a smaller β, as the theorem does."""
        if moved_x and moved_y:
            shift = min(max(math.sqrt(moved_x / moved_y * math.sqrt(self.dual / self.primal)), 1 / 4), 4)
            self._scale(shift, 1 / shift)
        if cycling and self._saw_negative_curvature:
            self.averaging = max(self.averaging / 2, _MIN_AVERAGING)
        self._saw_negative_curvature = False

    def _scale(self, primal: float, dual: float) -> None:
        self.primal, self.dual = _clip(self.primal * primal), _clip(self.dual * dual)


def _clip(step: float) -> float:
    return min(max(step, 1 / _MAX_STEP), _MAX_STEP)
