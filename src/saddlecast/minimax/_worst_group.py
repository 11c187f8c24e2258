"""Linear models that make the worst group's risk least, as scikit-learn estimators."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_softmax, softmax
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from saddlecast._core.checks import Array, count, finite_array, real
from saddlecast._core.estimators import ConvergenceWarning, LinearClassifier, LinearEstimator, LinearRegressor, Rows
from saddlecast._core.outcome import warn
from saddlecast._solvers.smooth_losses import LogisticLoss, SmoothLoss, SquaredLoss

from ._group_risk import GroupRisks
from ._monitor import Monitor
from ._multipliers.functions import Matrix
from ._multipliers.minimize_max import find_minimum
from ._multipliers.problem import FiniteMaximum


class _WorstGroupModel(LinearEstimator, ABC):
    _scalar_loss: SmoothLoss

    def __init__(
        self, *, ridge: float = 1e-4, fit_intercept: bool = True, tol: float = 1e-6, max_iter: int = 10_000
    ) -> None:
        self.ridge = ridge
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Rows, y: ArrayLike, sample_group: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: The rows: an array, a DataFrame or a sparse matrix.
            y: One target or label a row.
            sample_group: Each row's group, as labels of any kind. Several columns make a group of each combination.
                None puts all rows in one group, which gives an ordinary fit.
        """
        ridge, budget = real("ridge", self.ridge, low=0), count("max_iter", self.max_iter)
        intercept = self._fits_intercept()
        table, labels = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        codes, groups = _groups(sample_group, table.shape[0])
        targets = self._targets(labels, reset=True)
        risks = GroupRisks(table, targets, codes, self._loss, ridge=ridge, intercept=intercept)
        problem = FiniteMaximum(risks.definition(), risks.start)
        result = find_minimum(problem, tol=self.tol, budget=budget, monitor=Monitor(None, True))
        self._set_coefficients(*risks.model(result.x))
        self.group_risks_ = self._mean_losses(table, targets, codes, groups)
        self.group_weights_ = pd.Series(result.y, groups, name="weight")
        self.n_iter_, self.result_ = result.evaluations, result
        self.status_, self.message_ = result.status, result.message
        if not result.success:
            warn(
                f"The fit ended as {result.status}, with stationarity {result.stationarity:.2g} above "
                f"tol={self.tol:g}. Raise ridge, max_iter or tol.",
                ConvergenceWarning,
            )
        return self

    def group_risks(self, X: Rows, y: ArrayLike, sample_group: ArrayLike) -> pd.Series:
        """Each group's mean loss on these rows, without the ridge term."""
        check_is_fitted(self)
        table, labels = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, reset=False)
        codes, groups = _groups(sample_group, table.shape[0])
        return self._mean_losses(table, self._targets(labels, reset=False), codes, groups)

    @abstractmethod
    def _targets(self, y: np.ndarray, *, reset: bool) -> Array:
        """The targets, with a column for each output of the model."""

    def _loss(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and its derivatives in the scores. Several scores share one softmax cross-entropy."""
        if scores.shape[1] == 1:
            return self._scalar_loss.value(scores, targets)[:, 0], self._scalar_loss.slope(scores, targets)
        logs = log_softmax(scores, axis=1)
        return -(targets * logs).sum(axis=1), np.exp(logs) - targets

    def _mean_losses(self, table: Matrix, targets: Array, codes: NDArray[np.intp], groups: pd.Index) -> pd.Series:
        scores = table @ self.coef_.T + self.intercept_
        losses = self._loss(scores.reshape(targets.shape), targets)[0]
        return pd.Series(np.bincount(codes, losses) / np.bincount(codes), groups, name="risk")


class WorstGroupRegressor(LinearRegressor, _WorstGroupModel):
    """The linear model with the least value of max over groups of ½·(mean squared error) + ½·ridge·‖w‖².

    Args:
        ridge: The penalty on the coefficients. It depends on the columns' units, so standardise them.
        fit_intercept: Whether to fit an intercept, which is not penalised.
        tol: The goal for `minimize_max`'s stationarity.
        max_iter: The most passes over the rows.

    Attributes:
        coef_: The coefficients w.
        intercept_: The intercept.
        group_risks_: Each group's mean loss on the training rows, as a Series.
        group_weights_: The worst-case mixture of the groups. An ordinary fit to that mixture gives this same model.
        n_iter_: The number of passes over the rows.
        status_: How the fit ended. Anything but success is also a warning.
        message_: The same as a sentence.
        result_: The solver's `WorstCaseResult`.
    """

    _scalar_loss = SquaredLoss()

    def _targets(self, y: np.ndarray, *, reset: bool) -> Array:
        return finite_array("y", y)[:, None]


class WorstGroupClassifier(LinearClassifier, _WorstGroupModel):
    """Logistic regression with the least value of max over groups of (mean cross-entropy) + ½·ridge·‖w‖².

    More than two classes share one softmax. The arguments and attributes are those of `WorstGroupRegressor`, with
    `classes_`, and with `coef_` and `intercept_` shaped as in scikit-learn's `LogisticRegression`.
    """

    _scalar_loss = LogisticLoss()

    def predict_proba(self, X: Rows) -> Array:
        """The probability of each class."""
        scores = self._scores(X)
        return expit(scores * [-1, 1]) if scores.shape[1] == 1 else softmax(scores, axis=1)

    def _targets(self, y: np.ndarray, *, reset: bool) -> Array:
        if reset:
            check_classification_targets(y)
            self.classes_ = np.unique(y)
            if len(self.classes_) < 2:
                raise ValueError(f"y holds one class, {self.classes_.tolist()[0]!r}; a classifier needs at least two.")
        one_hot = y[:, None] == self.classes_
        if not (known := one_hot.any(axis=1)).all():
            raise ValueError(f"y holds {y[~known].tolist()[0]!r}, which is not one of the fitted classes.")
        return np.where(one_hot[:, 1:], 1.0, -1.0) if len(self.classes_) == 2 else one_hot.astype(float)


def _groups(sample_group: ArrayLike | None, rows: int) -> tuple[NDArray[np.intp], pd.Index]:
    """Each row's group as a number, and the groups' labels in order."""
    if sample_group is None:
        return np.zeros(rows, dtype=np.intp), pd.Index(["all"])
    if not isinstance(sample_group, pd.Series | pd.DataFrame | list | tuple):
        sample_group = np.atleast_1d(sample_group)
    labels = pd.DataFrame(sample_group)
    if len(labels) != rows:
        raise ValueError(f"sample_group has {len(labels)} entries, but X has {rows} rows.")
    if (missing := labels.isna().any(axis=1).to_numpy()).any():
        raise ValueError(f"sample_group is missing in row {missing.argmax()}; give such rows a group of their own.")
    grouped = labels.groupby(list(labels.columns), observed=True)
    groups = grouped.size().index
    return grouped.ngroup().to_numpy(), groups.set_names([name or None for name in groups.names])
