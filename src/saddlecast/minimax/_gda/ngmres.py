"""Acceleration by nonlinear GMRES (Washio and Oosterlee, 1997)."""

import numpy as np

from saddlecast._core.checks import Array

from .problem import Iterate, norm

_MAX_ITERATES, _MAX_ENTRIES = 20, 2_000_000  # Limits on the window. Tuned, as is the damping below.


class NGMRES:
    """Extrapolates u = (x, y) to u + ΔU·γ, where γ minimises ‖r + ΔR·γ‖ in the norm of the step sizes.

    ΔU and ΔR hold the latest changes in u and in its residual r. Given enough of them, it is exact for a quadratic f.
    """

    def __init__(self, start: Iterate) -> None:
        size = start.x.size + start.y.size
        self._steps, self._changes = np.zeros((2, max(min(_MAX_ITERATES, _MAX_ENTRIES // size), 3), size))
        self._point, self._residual = np.append(start.x, start.y), np.append(*start.residuals)
        self._count, self._damping = 0, 1.0

    def extrapolate(self, point: Iterate, primal: float, dual: float) -> tuple[Array, Array] | None:
        """An x and a y, or None if the move opposes the residual, as one towards a maximum in x does."""
        self._append(point)
        metric = np.repeat(np.sqrt([primal, dual]), [point.x.size, point.y.size])
        changes, residual = self._changes[: self._count] * metric, self._residual * metric
        gram = changes @ changes.T
        if not np.isfinite(gram).all():
            return None
        scales = np.where(gram.diagonal() > 0, gram.diagonal() ** -0.5, 0.0)
        coefficients = np.linalg.lstsq(scales[:, None] * gram * scales, -scales * (changes @ residual), rcond=1e-14)[0]
        move = self._damping * (scales * coefficients) @ self._steps[: self._count]
        if not (move / metric) @ residual > -0.1 * norm(move / metric) * norm(residual):
            return None
        dx, dy = np.split(move, [point.x.size])
        return point.x + dx.reshape(point.x.shape), point.y + dy.reshape(point.y.shape)

    def accept(self, point: Iterate) -> None:
        """Add the point that an extrapolation led to, and damp the next one less."""
        self._append(point)
        self._damping = min(2 * self._damping, 1.0)

    def reject(self) -> None:
        self._damping = max(self._damping / 2, 0.01)

    def _append(self, point: Iterate) -> None:
        flat, residual = np.append(point.x, point.y), np.append(*point.residuals)
        row = self._count % len(self._steps)
        self._steps[row], self._changes[row] = flat - self._point, residual - self._residual
        self._point, self._residual = flat, residual
        self._count += 1
