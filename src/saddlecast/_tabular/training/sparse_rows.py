"""The two steps in measuring a model that need dense rows, done on a sparse table in bounded memory."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import Matrix

from .held_out import HeldOut

_DENSE_CELLS = 2**21  # Heuristic: 16 MB.


class SparseHeldOut(HeldOut):
    """Sparse held-out rows. An attack fills their zeros, so it is made on a few at a time."""

    def predictions(self, model: BaseEstimator) -> tuple[np.ndarray, np.ndarray]:
        rows, width = self.examples.features.shape
        step = max(_DENSE_CELLS // width, 1)
        parts = (HeldOut(self.examples.take(slice(at, at + step)), self.trained) for at in range(0, rows, step))
        clean, attacked = zip(*(part.predictions(model) for part in parts), strict=True)
        return np.concatenate(clean), np.concatenate(attacked)


def least_steps(features: Matrix) -> Array:
    """Dense rows that show each column's least step from its usual value, 0: two of zeros, and one of those steps."""
    cells = sparse.coo_array(features)
    least = np.full(features.shape[1], np.inf)
    np.minimum.at(least, cells.col, np.where(cells.data == 0, np.inf, np.abs(cells.data)))
    return np.outer([0, 0, 1], np.where(np.isfinite(least), least, 0.0))
