"""Each group's risk under a linear model, as the functions of `minimize_max`."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from saddlecast._core.checks import Array

from ._multipliers.functions import Definition, Matrix

Loss = Callable[[Array, Array], tuple[Array, Array]]
"""From scores and targets, both rows by outputs, to each row's loss and its derivatives in the scores."""

# Past these sizes a Jacobian costs more to factorise, or to hold, than the evaluations that it saves. Tuned.
_MAX_VARIABLES, _MAX_ENTRIES = 200, 2_000_000


class GroupRisks:
    """F_g(x) = the mean loss of group g's rows + ½·ridge·‖W‖². x holds W, and below it any intercepts, flattened."""

    def __init__(
        self, table: Matrix, targets: Array, groups: NDArray[np.intp], loss: Loss, *, ridge: float, intercept: bool
    ) -> None:
        # Centred columns keep the intercept from being nearly a multiple of the others. Sparse ones must stay sparse.
        centred = intercept and not sparse.issparse(table)
        self._centre = table.mean(axis=0) if centred else np.zeros(table.shape[1])
        self._table = table - self._centre if centred else table
        self._targets = targets
        self._loss = loss
        self._ridge = ridge
        self._intercept = intercept
        self._means = sparse.csr_array((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
        self.start = np.zeros((table.shape[1] + intercept) * targets.shape[1])
        self._latest, self._slopes = self.start[:0], targets

    def definition(self) -> Definition:
        """These functions, with the cheaper kind of derivative."""
        small = self.start.size <= _MAX_VARIABLES and self.start.size * self._means.shape[0] <= _MAX_ENTRIES
        return Definition(self, jac=self._jacobian) if small else Definition(self, vjp=self._vjp)

    def model(self, x: Array) -> tuple[Array, Array]:
        """The coefficients, outputs by columns, and the intercepts, for the columns as they were given."""
        weights, intercepts = self._split(x)
        return weights.T.copy(), intercepts - self._centre @ weights

    def __call__(self, x: Array) -> Array:
        weights, intercepts = self._split(x)
        losses, self._slopes = self._loss(self._table @ weights + intercepts, self._targets)
        self._latest = x
        return self._means @ losses + self._ridge / 2 * np.vdot(weights, weights)

    def _split(self, x: Array) -> tuple[Array, Array]:
        matrix = x.reshape(-1, self._targets.shape[1])
        return (matrix[:-1], matrix[-1]) if self._intercept else (matrix, np.zeros(matrix.shape[1]))

    def _slopes_at(self, x: Array) -> Array:
        if not np.array_equal(x, self._latest):
            self(x)
        return self._slopes

    def _vjp(self, x: Array, group_weights: Array) -> Array:
        slopes = (group_weights @ self._means)[:, None] * self._slopes_at(x)
        gradient = self._table.T @ slopes + self._ridge * group_weights.sum() * self._split(x)[0]
        return np.append(gradient, slopes.sum(axis=0)) if self._intercept else gradient.ravel()

    def _jacobian(self, x: Array) -> Array:
        slopes, weights = self._slopes_at(x), self._split(x)[0]
        sums = [self._means @ sparse.diags_array(column) @ self._table for column in slopes.T]
        jacobian = np.stack([part.toarray() if sparse.issparse(part) else part for part in sums], axis=2)
        jacobian = (jacobian + self._ridge * weights).reshape(len(jacobian), -1)
        return np.hstack([jacobian, self._means @ slopes]) if self._intercept else jacobian
