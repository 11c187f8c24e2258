"""The linear systems of the solver: weighted least squares with a diagonal penalty and a few extra terms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import DesignMatrix, equilibrate, factorable, inverse_root

EPSILON = float(np.finfo(np.float64).eps)

_LEAST_PIVOT = 3e-6  # Derived: under this pivot, at unit diagonal, Cholesky has only about four digits left.


@dataclass(frozen=True)
class LowRankTerm:
    """U C Uᵀ, where the `basis` U has only a few columns and C is the `core`."""

    basis: Array
    core: Array


class NormalEquations:
    """Solves (Zᵀ diag(h) Z + diag(penalty) + U C Uᵀ) x = r, where U has only a few columns.

    The first two terms are factorised at unit diagonal, so that the columns' units do not matter: by Cholesky, or by QR
    of the rows themselves where squaring them would lose too many digits. U C Uᵀ enters by Woodbury's identity.
    """

    def __init__(
        self, design: DesignMatrix, weights: Array, penalty: Array | float = 0.0, low_rank: LowRankTerm | None = None
    ) -> None:
        if low_rank is None:
            low_rank = LowRankTerm(np.zeros((design.width, 0)), np.zeros((0, 0)))
        self._design = design
        self._weights = weights
        self._penalty = np.broadcast_to(penalty, design.width)
        self._basis = low_rank.basis
        self._core = low_rank.core
        self._factor = None
        if not factorable(design):
            self._scale = inverse_root(design.squares(weights) + penalty)
            return
        gram = design.gram(weights)
        self._scale = inverse_root(gram.diagonal() + penalty)
        factor, failed = lapack.dpotrf(equilibrate(gram, self._scale), overwrite_a=True)
        self._ill_conditioned = bool(failed or factor.diagonal().min() < _LEAST_PIVOT)
        self._factor = self._qr_factor() if self._ill_conditioned else factor
        self._solved_basis = self._substitute(self._basis)
        self._capacitance = np.eye(len(self._core)) + self._core @ self._basis.T @ self._solved_basis

    def solve(self, right: Array, accuracy: float = 1e-9) -> Array:
        """The solution. Conjugate gradients stop at the relative residual `accuracy`."""
        if self._factor is None:
            return conjugate_gradients(self._multiply, self._scale, right, accuracy)
        solution = self._woodbury(right)
        if self._ill_conditioned:
            solution += self._woodbury(right - self._multiply(solution))
        return solution

    def _qr_factor(self) -> Array:
        # The floor keeps rounding errors from growing along directions in which the system is exactly singular.
        factor = np.asfortranarray(np.diag(np.sqrt(self._penalty * self._scale**2 + 1e-26)))
        for block in self._design.blocks(np.sqrt(self._weights)):
            factor = lapack.dtpqrt(0, min(32, len(factor)), factor, block * self._scale, overwrite_a=True)[0]
        return factor

    def _substitute(self, right: Array) -> Array:
        """Solve with the first two terms alone, for a vector or for each column of a matrix."""
        scaled_right = (right.T * self._scale).T
        scaled_solution, _ = lapack.dpotrs(self._factor, scaled_right)
        return (scaled_solution.T * self._scale).T

    def _woodbury(self, right: Array) -> Array:
        plain = self._substitute(right)
        return plain - self._solved_basis @ np.linalg.solve(self._capacitance, self._core @ (plain @ self._basis))

    def _multiply(self, vector: Array) -> Array:
        product = self._design.correlate(self._weights * self._design.scores(vector))
        return product + self._penalty * vector + self._basis @ (self._core @ (vector @ self._basis))


def conjugate_gradients(multiply: Callable[[Array], Array], scale: Array, right: Array, accuracy: float) -> Array:
    """The solution to the relative residual `accuracy`, with the diagonal preconditioner `scale`²."""
    operator = LinearOperator((len(right),) * 2, lambda vector: scale * multiply(scale * vector), dtype=np.float64)
    scaled_solution, _ = cg(operator, scale * right, rtol=accuracy, maxiter=5000)
    return scale * scaled_solution
