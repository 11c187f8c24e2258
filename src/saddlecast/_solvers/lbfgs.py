"""The limited-memory BFGS approximation of a Hessian."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsv

from saddlecast._core.checks import Array


class LBFGS:
    """An initial matrix B₀, updated by the latest `memory` pairs of a step s and the gradient's change y over it:

        B⁺ = B − B·ssᵀ·B/(sᵀBs) + yyᵀ/(sᵀy)

    This is L-BFGS (Nocedal, 1980). Only the pairs are stored, scaled so that sᵀy = 1, so B₀ may differ from one call
    to the next. With `memory=0`, B is B₀.
    """

    def __init__(self, variables: int, memory: int) -> None:
        self._memory = memory
        self._steps = self._changes = np.empty((0, variables))

    def update(self, step: Array, change: Array) -> None:
        """Add a pair, unless it fails the curvature condition sᵀy > 0 that keeps B positive definite."""
        curvature = step @ change
        if self._memory and 0 < curvature < np.inf:
            root = np.sqrt(curvature)
            oldest = int(len(self._steps) == self._memory)
            self._steps = np.vstack([self._steps[oldest:], step / root])
            self._changes = np.vstack([self._changes[oldest:], change / root])

    def clear(self) -> None:
        """Forget every pair."""
        self._steps = self._changes = self._steps[:0]

    def solve(
        self, gradient: Array, initial_inverse: Callable[[Array], Array], free: NDArray[np.bool_] | None = None
    ) -> Array:
        """B⁻¹g by the two-loop recursion, with each loop written as one triangular solve.

        Args:
            gradient: g.
            initial_inverse: The map v ↦ B₀⁻¹v, such as a preconditioner. It is called once.
            free: Restricts the solve to these variables. `initial_inverse` must then give zero for the others.
        """
        steps = self._steps
        changes = self._changes
        if free is not None and not free.all():
            steps = steps * free
            kept = np.einsum("ij,ij->i", steps, changes) > 1e-3  # The curvature condition, with a tuned margin.
            steps = steps[kept]
            changes = changes[kept]
        if not len(steps):
            return initial_inverse(gradient)
        products = np.asfortranarray(steps @ changes.T)
        first = dtrsv(products, steps @ gradient)
        direction = initial_inverse(gradient - first @ changes)
        second = dtrsv(products, products.diagonal() * first - changes @ direction, trans=1)
        return direction + second @ steps

    def matrix(self, diagonal: Array) -> Array:
        """B as a dense matrix for a diagonal B₀: B₀ + Σₖ (yₖyₖᵀ − aₖaₖᵀ), where aₖ = Bₖsₖ/√(sₖᵀBₖsₖ)."""
        steps = self._steps
        changes = self._changes
        downdates = steps * diagonal
        for index, step in enumerate(steps):
            a = downdates[index]
            y = changes[index]
            later = steps[index + 1 :]
            a /= np.sqrt(max(step @ a, 1e-14 * (step**2 @ diagonal)))  # Rounding may leave sᵀBs below zero.
            downdates[index + 1 :] += (later @ y)[:, None] * y - (later @ a)[:, None] * a
        matrix = np.vstack([changes, downdates]).T @ np.vstack([changes, -downdates])
        matrix.flat[:: len(matrix) + 1] += diagonal
        return matrix
