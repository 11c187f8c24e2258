"""Any fitted linear model, reduced to its scores on some rows and to what an attacker can do to them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from saddlecast._core.checks import Array, Indices
from saddlecast._norms import as_norm
from saddlecast._solvers.design.matrix import Mask, Matrix, dense
from saddlecast._tabular.threats import EncodedThreat, Scaled, Threat, attacking_rows, refuse_norm

from .attacks import Attack, NormAttack, ThreatAttack
from .inputs import Columns, TableLike, attacked_columns, on_features

_PROBED_ROWS = 100  # On these, `predict` is checked to be linear.


class NotLinearError(TypeError):
    """The closed forms do not apply to this model."""


@dataclass(frozen=True)
class LinearScores:
    """The scores of a model on a table: one column for a regressor, and one a class for a classifier."""

    model: BaseEstimator
    table: Matrix
    values: Array
    coefficients: Array
    attack: Attack
    threat: EncodedThreat | None

    def attacking(self, y: ArrayLike | None) -> Indices:
        """The rows that may change: all of them, unless a threat names the classes that attack and `y` is given."""
        if self.threat is None or y is None:
            return np.arange(len(self.values))
        return np.flatnonzero(attacking_rows(self.threat.attackers, y, getattr(self.model, "classes_", None)))

    def targets(self, y: ArrayLike) -> Array:
        """A regressor's targets."""
        check_consistent_length(self.values, y)
        return column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def labels(self, y: ArrayLike) -> Indices:
        """The position of each row's label among the model's classes, or −1 for a label that it never saw."""
        check_consistent_length(self.values, y)
        given = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        labels = np.full(len(given), -1)
        for position, label in enumerate(self.model.classes_):
            labels[given == label] = position
        if (labels < 0).all():
            classes = np.asarray(self.model.classes_).tolist()
            raise ValueError(f"No label in y, such as {given.item(0)!r}, is among the model's classes {classes}.")
        return labels

    def rivals(self, labels: Indices, rows: Indices) -> Iterator[tuple[Indices, Array, Array]]:
        """For each label c: those of the rows that have it; and w_j − w_c and score_c − score_j for the others j."""
        for label in np.unique(labels[rows][labels[rows] >= 0]):
            own, others = rows[labels[rows] == label], np.arange(len(self.coefficients)) != label
            margins = self.values[own, label, None] - self.values[own][:, others]
            yield own, self.coefficients[others] - self.coefficients[label], margins

    def certified_radii(self, y: ArrayLike | None) -> Array:
        """For each row, the least radius at which another class draws level with the predicted one."""
        radii = np.full(len(self.values), np.inf)
        for rows, directions, margins in self.rivals(self.values.argmax(axis=1), self.attacking(y)):
            radii[rows] = self.attack.least_radii(rows, directions, margins).min(axis=1)
        return radii

    def overtaken(self, y: ArrayLike, radius: float) -> Mask:
        """The rows on which an attack of this radius brings another class level with the predicted one."""
        found = np.zeros(len(self.values), dtype=bool)
        for rows, directions, margins in self.rivals(self.values.argmax(axis=1), self.attacking(y)):
            gains = self.attack.gains(rows, directions, radius)
            found[rows] = ((gains >= margins) & (gains > 0)).any(axis=1)
        return found

    def worst_residuals(self, y: ArrayLike, radius: float) -> Array:
        """A regressor's residuals under the attack that makes each largest in size."""
        residuals, w = self.values[:, 0] - self.targets(y), self.coefficients[0]
        up, down = self.attack.gains(self.attacking(y), np.array([w, -w]), radius).T
        high, low = residuals + up, residuals - down
        return np.where(high >= -low, high, low)


def final_step(model: BaseEstimator, X: TableLike) -> tuple[BaseEstimator, TableLike]:
    """The linear model at the end of any pipelines and searches, and the inputs as it sees them."""
    check_is_fitted(model)
    if hasattr(model, "best_estimator_"):
        return final_step(model.best_estimator_, X)
    if isinstance(model, Pipeline):
        return final_step(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return model, X


def score_rows(
    model: BaseEstimator,
    X: TableLike,
    norm: str | None,
    exempt: Columns | None,
    threat: Threat | EncodedThreat | None = None,
) -> LinearScores:
    """Score X. Where `norm`, `exempt` or `threat` is None the model's own is used, if it has one."""
    given = X
    model, X = final_step(model, X)
    name = type(model).__name__
    if not (hasattr(model, "coef_") and hasattr(model, "intercept_")):
        raise NotLinearError(f"Exact evaluation needs a linear model, with coef_ and intercept_, and {name} has none.")
    if isinstance(threat, Threat) and X is not given:
        raise TypeError(
            "A threat is in the units of the raw columns, but this function attacks the inputs of a pipeline's last "
            "step. Use saddlecast.audit, which attacks the raw ones."
        )
    categories = getattr(model, "_categories", None)
    table = model._features(X) if categories else check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")
    coefficients = np.atleast_2d(dense(model.coef_)).astype(np.float64)
    probed = np.linspace(0, table.shape[0] - 1, min(table.shape[0], _PROBED_ROWS)).astype(int)
    probe = _safe_indexing(X if categories or hasattr(X, "columns") else table, probed)
    predictions = np.ravel(model.predict(probe))  # This also checks the columns' number and names.

    values = table @ coefficients.T + model.intercept_
    if not is_classifier(model) and len(coefficients) > 1:
        raise ValueError(f"Exact evaluation needs a model of one target, and this {name} has {len(coefficients)}.")
    if is_classifier(model) and len(coefficients) == 1:  # The first class has the score 0.
        coefficients = np.vstack([0 * coefficients, coefficients])
        values = np.hstack([0 * values, values])
    term_sizes = abs(table[probed]) @ np.abs(coefficients).max(axis=0)
    if not _follows_scores(model, values[probed], term_sizes, predictions):
        raise NotLinearError(
            f"This {name} does not predict from X @ coef_.T + intercept_, so it cannot be evaluated exactly."
        )

    ours = hasattr(model, "attacked_")
    names = getattr(X, "columns", None)
    width = table.shape[1]
    if threat is None and norm is None:
        threat = model.threat if ours else None
    if threat is not None:
        refuse_norm(norm, exempt)
        known = categories.columns if categories else [Scaled(name) for name in getattr(model, "feature_names_in_", ())]
        encoded = on_features(threat, X, width, known or None)
        return LinearScores(model, table, values, coefficients, ThreatAttack(encoded, table), encoded)
    if categories:
        raise ValueError("This model encodes the categories of X itself, so attack it with a threat, not with a norm.")
    attacked = model.attacked_ if ours and exempt is None else attacked_columns(exempt, width, names)
    attack = NormAttack(as_norm((model.norm_ if ours else "l2") if norm is None else norm), attacked)
    return LinearScores(model, table, values, coefficients, attack, None)


def _follows_scores(model: BaseEstimator, scores: Array, term_sizes: Array, predictions: np.ndarray) -> bool:
    """Whether the predictions are those of these scores, but for rounding. A subclass may decide in its own way."""
    if not is_classifier(model):
        return bool((np.abs(predictions - scores[:, 0]) <= 1e-4 * (term_sizes + np.abs(scores[:, 0]))).all())
    classes = np.asarray(model.classes_)
    votes_by_pair = len(classes) > 2 and hasattr(model, "decision_function_shape")  # As support vectors do.
    if scores.shape[1] != len(classes) or votes_by_pair:
        return False
    second, first = np.sort(scores, axis=1).T[-2:]
    clear = first - second > 1e-4 * (term_sizes + np.abs(first))
    return bool((classes[scores.argmax(axis=1)] == predictions)[clear].all())
