"""An approximate inverse Hessian: the sum of the inverses of its block for each class and its block for each column."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import dense

from .problem import Iterate, StandardForm

# All are tuned.
_ROWS_PER_COLUMN = 3  # Sampled for each class's block.
_LEAST_ROWS = 500
_DAMPING = 1e-2  # Of the blocks, relative to a column's variance.
_MOST_PASSES = 2000  # Blocks for the classes are left out if their arithmetic is that of more passes than this.
_COLUMN_SHARE = 0.03  # The weight of the columns' blocks under a norm that couples the columns.


class Preconditioner:
    """A class's block undoes the correlation of the columns, and a column's block the stiffness of the pairs.

    `stiffness` is the curvature of the attack's term in each pair's v, for each group of columns.
    """

    def __init__(self, problem: StandardForm, point: Iterate, stiffness: Array, generator: np.random.Generator) -> None:
        classes, width = problem.shape
        attacked = problem.attacked
        laplacians = np.zeros((width, classes, classes))
        laplacians[:attacked] = problem.laplacians(stiffness) * problem.radii[:, None, None] ** 2
        every = np.arange(classes)
        laplacians[:, every, every] += problem.ridge[:, None]
        curvatures = point.probabilities * (1 - point.probabilities) * problem.shares + 1e-30
        floor = np.full(width, _DAMPING)
        floor[:attacked] *= 1 + problem.radii**2 / (1 if problem.norm.sparsifying else max(attacked, 1))
        diagonals = np.outer(curvatures.sum(axis=1), floor)

        self._inverses: list[Array] = []
        self._share = 1.0
        if float(width) ** 3 <= _MOST_PASSES * problem.table.size:
            self._share = 1.0 if problem.norm.sparsifying and attacked else _COLUMN_SHARE
            for c in every:
                gram = _sampled_gram(problem, curvatures[c], generator)
                diagonals[c] += gram.diagonal()
                self._inverses.append(_inverse(gram, diagonals[c] + laplacians[:, c, c]))
        else:
            diagonals += curvatures @ problem.table**2
        laplacians[:, every, every] = laplacians[:, every, every] * (1 + 1e-12) + diagonals.T
        self._columns = np.linalg.inv(laplacians)

    def __call__(self, vector: Array, scale: float = 1.0) -> Array:
        """The product with a flattened gradient."""
        gradient = vector.reshape(-1, len(self._columns))
        step = self._share * (self._columns @ gradient.T[:, :, None])[:, :, 0].T
        for c, inverse in enumerate(self._inverses):
            step[c] += blas.dsymv(1.0, inverse, gradient[c])
        return scale * (step - step.mean(axis=0)).ravel()


def _sampled_gram(problem: StandardForm, weights: Array, generator: np.random.Generator) -> Array:
    """Xᵀ diag(weights) X, estimated from rows that are drawn in proportion to their weights."""
    total = weights.sum()
    chances = np.minimum(max(_ROWS_PER_COLUMN * problem.shape[1], _LEAST_ROWS) * weights / total, 1)
    rows = np.flatnonzero(generator.random(len(weights)) < chances)
    factors = np.sqrt(weights[rows] / chances[rows] / total)
    if sparse.issparse(problem.table):
        sample = sparse.diags_array(factors) @ problem.table[rows]
    else:
        sample = problem.table[rows].astype(np.float32)
        sample *= factors.astype(np.float32)[:, None]
    return total * dense(sample.T @ sample).astype(float)


def _inverse(gram: Array, diagonal: Array) -> Array:
    """The upper triangle of the inverse of `gram` with its diagonal replaced."""
    np.fill_diagonal(gram, diagonal * (1 + 1e-4))  # The margin covers the rounding of single precision.
    return lapack.dpotri(lapack.dpotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0]
