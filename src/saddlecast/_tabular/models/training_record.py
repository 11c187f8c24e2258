"""What a model keeps of its training table, so that an audit can tell when it is handed those rows again."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from saddlecast._core.checks import Array


@dataclass(frozen=True, kw_only=True)
class HeldOutFigures:
    """The accuracy, or a regressor's mean squared error, on the rows that were held out at training."""

    rows: int
    clean: float
    robust: float


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """The size of the table and its columns' means, which give away no row and do not depend on the rows' order."""

    rows: int
    means: Array | None = None
    """Of the columns of numbers. None for a model of a table's features, whose `TableEncoder` holds them."""
    held_out: HeldOutFigures | None = None

    @classmethod
    def of(cls, X: Any) -> Self:
        """The record of the rows that an estimator is given."""
        if isinstance(X, pd.DataFrame):
            means = X.select_dtypes("number").astype(np.float64).mean().to_numpy()
        elif sparse.issparse(X):
            means = np.ravel(X.sum(axis=0, dtype=np.float64)) / X.shape[0]
        else:
            X = np.asarray(X)
            means = X.mean(axis=0, dtype=np.float64) if X.dtype.kind in "biuf" else np.empty(0)
        return cls(X.shape[0], means)

    def matches(self, other: Self) -> bool:
        """Whether both describe one table."""
        if self.rows != other.rows or self.means is None or other.means is None:
            return False
        if self.means.shape != other.means.shape or not np.isfinite(self.means).any():
            return False
        return np.allclose(self.means, other.means, rtol=1e-9, atol=1e-12, equal_nan=True)
