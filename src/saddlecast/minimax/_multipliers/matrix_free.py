"""The iteration that needs only products of a vector with the Jacobian."""

from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .iteration import MAX_BACKTRACKS, Iteration, backtrack
from .points import Linearisation
from .stationarity import KKTResidual, safe_divide

_MAX_INNER, _REDUCTION = 50, 0.1  # The inner solve ends after this many steps, or this reduction of ‖∇ψ‖. Tuned.
_BALANCE, _BALANCE_IF_HARD = 1.0, 100.0  # For `update_penalty`. A large α makes the inner solve harder. Tuned.
_MANY_TRIALS = 15  # A line search that takes more ends the inner solve. Tuned.
_ARMIJO, _WOLFE = 1e-4, 0.9  # Cited: c₁ and c₂ of the Wolfe conditions, as in SciPy's `line_search`.


class _InnerIterate(NamedTuple):
    """A point, with ψ, y⁺ and ∇ψ there."""

    point: Linearisation
    value: float
    multipliers: Array
    gradient: Array


class MatrixFreeIteration(Iteration):
    """The step in x is a short run of projected L-BFGS on ψ, so B approximates the whole Hessian of ψ."""

    def step(self, kkt: KKTResidual) -> tuple[Array, Array] | None:
        self.prepare(kkt)
        old = self.point
        first = inner = self._inner_iterate(old, *self.lagrangian.at(old.x, old.values))
        tolerance = None
        solved = failed = self.struggled = False
        for _ in range(_MAX_INNER):
            residual = self.problem.box.tangent(inner.point.x, -inner.gradient)
            size = np.linalg.norm(safe_divide(residual, np.maximum(kkt.gradient_scales, self._column_norms)))
            tolerance = _REDUCTION * size if tolerance is None else tolerance
            if size <= tolerance:
                solved = True
                break
            found = self._line_search(inner, self._direction(inner, residual), kkt.value_error)
            if found is None:
                failed = True
                break
            self.hessian.update(found.point.x - inner.point.x, found.gradient - inner.gradient, self._column_norms**2)
            inner, self.point = found, found.point
            if self.struggled:
                break
        if failed and inner is first and np.array_equal(inner.multipliers, self.multipliers):
            return None
        secant = self.advance(old, inner.multipliers)
        balance = _BALANCE if solved else _BALANCE_IF_HARD
        limit = 1e-9 / max(kkt.value_error, 1e-300)  # An error δ in F moves y⁺ by αδ.
        if kkt.noise or self.problem.domain.origin.any():  # Either leaves too few digits for so strict a limit.
            limit = max(limit, 1 / np.sqrt(kkt.value_error * kkt.value_range))
        self.update_penalty(max(first.value - inner.value, 0), balance=balance, growth=2, limit=limit)
        self.proximal_weight = max(self.proximal_weight / 4, 1e-14 * self.penalty)
        return secant

    def _inner_iterate(self, point: Linearisation, value: float, multipliers: Array) -> _InnerIterate:
        gradient = point.vjp(multipliers) + self.lagrangian.proximal * (point.x - self.lagrangian.centre)
        return _InnerIterate(point, value, multipliers, gradient)

    def _direction(self, inner: _InnerIterate, residual: Array) -> Array:
        x, box = inner.point.x, self.problem.box
        free = (residual != 0) | ((box.lower < x) & (x < box.upper))
        fallback = self.lagrangian.proximal + self.penalty * self._column_norms**2
        direction = box.tangent(x, -self.hessian.solve(inner.gradient, free, fallback))
        return direction if direction @ inner.gradient < 0 else np.where(fallback > 0, residual / fallback, 0.0)

    def _line_search(self, start: _InnerIterate, direction: Array, value_error: float) -> _InnerIterate | None:
        """A point on the projected path that meets the Wolfe conditions, or failing that Armijo's alone."""
        origin, best = start.point.x, None
        length = 1.0
        low, high = 0.0, np.inf
        for trials in range(MAX_BACKTRACKS):
            self.struggled = trials > _MANY_TRIALS
            x = self.problem.box.project(origin + length * direction)
            if np.array_equal(x, origin if best is None else best.point.x):
                break
            slope, increase = float(start.gradient @ (x - origin)), np.inf
            try:
                trial = self.evaluate(x)
                value, multipliers = self.lagrangian.at(x, trial.values)
                increase = value - start.value
                if slope < 0 and increase <= value_error + _ARMIJO * slope:
                    inner = self._inner_iterate(self.problem.linearise(trial), value, multipliers)
                    new_slope = float(inner.gradient @ (x - origin))
                    if increase > -value_error and new_slope > -_WOLFE * slope:
                        # The values are too close to tell apart, but the slopes show an overshoot.
                        increase = (slope + new_slope) / 2
                    elif new_slope >= _WOLFE * slope or (best is not None and high - low < 0.3 * high):
                        return inner
                    else:
                        best, low = inner, length
                        length = min(4 * length, (length + high) / 2)
                        continue
            except NotFiniteError:
                increase = np.inf
            high = length
            if best is not None and high - low < 0.1 * high:
                break
            length = (low + high) / 2 if low else backtrack(length, slope / length, increase)
        return best
