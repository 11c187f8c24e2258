"""The quasi-Newton Hessian, which is invariant to the variables' units."""

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._solvers.lbfgs import LBFGS


class ScaledLBFGS:
    """L-BFGS from a diagonal B₀ that is learnt from the same pairs (s, y), after Gilbert and Lemaréchal (1989).

    B₀ is multiplied by √(yᵀB₀⁻¹y / sᵀB₀s), and then replaced by the diagonal of its BFGS update. Zero means unknown.
    """

    def __init__(self, variables: int) -> None:
        memory = max(min(8 + 2 * variables, 60, 200_000 // variables), 8)  # Tuned.
        self._pairs, self._diagonal = LBFGS(variables, memory), np.zeros(variables)

    def update(self, step: Array, change: Array, guess: Array) -> None:
        """Add a pair if sᵀy > 0. Unknown entries of B₀ start in proportion to `guess`."""
        diagonal, curvature = self._diagonal, step @ change
        known = diagonal > 0
        if not known.all():
            both = known & (guess > 0)
            factor = np.median(diagonal[both] / guess[both]) if both.any() else 1.0
            diagonal = np.where(known, diagonal, factor * guess)
            known = diagonal > 0
        s_norm, y_norm = step @ (diagonal * step), change[known] @ (change[known] / diagonal[known])
        if all(0 < product < np.inf for product in (curvature, s_norm, y_norm)):
            scale = np.sqrt(y_norm / s_norm)
            diagonal = diagonal * scale
            kept = np.maximum(1 - diagonal * step**2 / (s_norm * scale), 1e-3)  # A tuned floor keeps B₀ positive.
            self._diagonal = diagonal * kept + change**2 / curvature
            self._pairs.update(step, change)

    def matrix(self) -> Array:
        return self._pairs.matrix(self._diagonal)

    def solve(self, gradient: Array, free: NDArray[np.bool_], fallback: Array) -> Array:
        """B⁻¹g in the `free` variables. `fallback` fills the unknown entries of B₀."""
        diagonal = np.where(self._diagonal > 0, self._diagonal, fallback)
        inverse = np.where(free & (diagonal > 0), 1 / diagonal, 0.0)
        return self._pairs.solve(gradient, lambda vector: inverse * vector, free)
