"""What every linear scikit-learn estimator of the package shares: its scores, its predictions and its warning."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .checks import Array
from .outcome import SaddlecastWarning

Rows: TypeAlias = ArrayLike | sparse.sparray
"""What scikit-learn takes as X: an array, a DataFrame or a sparse matrix."""


class ConvergenceWarning(SaddlecastWarning, exceptions.ConvergenceWarning):
    """A fit fell short of its tolerance. It can be filtered as this package's warning or as scikit-learn's."""


class LinearEstimator(BaseEstimator):
    """A model with the scores X @ coef_.T + intercept_, for dense or sparse X."""

    fit_intercept: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _fits_intercept(self) -> bool:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise TypeError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        return bool(self.fit_intercept)

    def _set_coefficients(self, coefficients: Array, intercepts: Array) -> None:
        """Store one row of coefficients, and one intercept, for each score."""
        self.coef_ = coefficients
        self.intercept_: Array | float = intercepts

    def _scores(self, X: Rows) -> Array:
        check_is_fitted(self)
        return self._features(X) @ self.coef_.T + self.intercept_

    def _features(self, X: Rows) -> Array | sparse.sparray:
        return validate_data(self, X, accept_sparse=("csr", "csc"), dtype=np.float64, reset=False)


class LinearRegressor(RegressorMixin, LinearEstimator):
    def predict(self, X: Rows) -> Array:
        """x·w + b for each row."""
        return self._scores(X)

    def _set_coefficients(self, coefficients: Array, intercepts: Array) -> None:
        self.coef_ = coefficients[0]
        self.intercept_ = float(intercepts[0])


class LinearClassifier(ClassifierMixin, LinearEstimator):
    def decision_function(self, X: Rows) -> Array:
        """The scores: for two classes one a row, positive for `classes_[1]`; for more, one a class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Rows) -> np.ndarray:
        """The class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]
