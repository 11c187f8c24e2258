"""What an attack maximises, for any model that predicts, and the worst point found so far for each row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.validation import check_array, column_or_1d

from saddlecast._core.checks import Array, choice
from saddlecast._core.outcome import warn
from saddlecast._core.phrases import listing
from saddlecast._tabular.threats.region import Indices, Mask, Region

from .structure import split

_PLAIN_LIBRARIES = ("sklearn.", "saddlecast.", "xgboost.", "lightgbm.", "catboost.")
_PREDICTED = 1e4  # Added to the predicted class's score. It is more than any difference of two log-probabilities.


class Loss:
    """A model's loss on the rows of a table, with one column for each *goal* that an attack can have.

    A regressor's goals are too high and too low, and its losses f − y and y − f. A classifier's goals are the classes,
    and the loss for class j is the margin score_j − score_y. The scores only steer: `predict` decides who is right.

    Attributes:
        classes: The labels, or None for regression.
        clean: The predictions for the rows as they are.
        true: The targets or labels.
        truth: The position of each label among `classes`.
    """

    def __init__(self, model: Any, X: Any, y: Any, task: str | None) -> None:
        self._predict = getattr(model, "predict", model)
        if not callable(self._predict):
            raise TypeError(f"model must have a predict method, or be a function of the rows, not {model!r}.")
        self.clean = self.predict(X)
        self.true = column_or_1d(np.asarray(y))
        if (gaps := pd.isna(self.true)).any():
            raise ValueError(f"y[{gaps.argmax()}] is missing. Leave out the rows that have no label or target.")
        if len(self.true) != len(self.clean):
            raise ValueError(f"X has {len(self.clean):,} rows, but y has {len(self.true):,}.")
        self.classes: pd.Index | None = None
        task = choice("task", task or _task(model, self.true, self.clean), ("regression", "classification"))
        if task == "regression":
            self.true = check_array(self.true, ensure_2d=False, dtype=np.float64, input_name="y")
            return
        self.classes = _classes(model, self.true, self.clean)
        self.truth = self.positions(self.true)
        self._method = _score_method(model, X, len(self.classes))
        # Elsewhere `predict` may add rules of its own, which the scores do not show.
        plain = type(split(model)[1]).__module__.startswith(_PLAIN_LIBRARIES)
        self._scores_suffice = plain and self._method is not None

    def __call__(self, region: Region, rows: Indices, cells: Array) -> Array:
        """The losses at some points, of shape (rows, goals). A row's own class is no goal, and has −∞."""
        if self.classes is None:
            return (self.predict_at(region, rows, cells) - self.true[rows])[:, None] * [1.0, -1.0]
        scores, own = region.evaluate(self._scores, rows, cells), (np.arange(len(rows)), self.truth[rows])
        margins = scores - scores[own][:, None]
        margins[own] = -np.inf
        return margins

    @property
    def goals(self) -> int:
        """How many goals a row has."""
        return 2 if self.classes is None else max(len(self.classes) - 1, 1)

    @property
    def only_labels(self) -> bool:
        """Whether the model is a classifier with no scores or probabilities."""
        return self.classes is not None and self._method is None

    def predict(self, X: Any) -> np.ndarray:
        """One prediction a row."""
        predicted = np.asarray(self._predict(X))
        if predicted.shape not in ((np.shape(X)[0],), (np.shape(X)[0], 1)):
            raise ValueError(f"An audit needs one prediction a row, but the model gave the shape {predicted.shape}.")
        if predicted.dtype.kind == "f" and not np.isfinite(predicted).all():
            raise ValueError("The model predicted NaN or infinity.")
        return predicted.ravel()

    def predict_at(self, region: Region, rows: Indices, cells: Array) -> np.ndarray:
        """The predictions at some points."""
        return region.evaluate(self.predict, rows, cells)

    def is_wrong(self, rows: Indices, predicted: np.ndarray) -> Mask:
        """Which of these rows are misclassified. None is, in a regression: its error can always grow."""
        return np.zeros(len(rows), bool) if self.classes is None else self.positions(predicted) != self.truth[rows]

    def positions(self, labels: np.ndarray) -> Indices:
        """The place of each label among the classes, or −1."""
        assert self.classes is not None
        codes, distinct = pd.factorize(labels)
        position = {label: i for i, label in enumerate(self.classes)}
        return np.array([position.get(label, -1) for label in distinct.tolist()], dtype=np.intp)[codes]

    def _scores(self, X: Any) -> Array:
        """One score a class, and a last for any other prediction."""
        assert self.classes is not None
        scores = np.zeros((np.shape(X)[0], len(self.classes) + 1))
        if self._method is not None:
            given = self._method(X)
            scores[:, : given.shape[1]] = given
            scores[:, given.shape[1] :] = given.min(axis=1, keepdims=True) - _PREDICTED / 2
        if not self._scores_suffice:
            scores[np.arange(len(scores)), self.positions(self.predict(X))] += _PREDICTED
        return scores


class Worst:
    """For each row, the worst point that has been offered: first by whether it is misclassified, then by its loss."""

    def __init__(self, loss: Loss, region: Region) -> None:
        self.loss, self.region = loss, region
        everyone = np.arange(len(region.start))
        self.cells, self.wrong = region.start.copy(), loss.is_wrong(everyone, loss.clean)
        self.by_goal = loss(region, everyone, region.start)
        """The greatest loss that has been seen for each goal."""
        self.clean_value = self.by_goal.max(axis=1)
        self.value = self.clean_value.copy()

    def offer(self, rows: Indices, cells: Array, *, ties: bool = False) -> None:
        """Keep each of these points that is worse than its row's worst or, with `ties`, as bad."""
        losses = self.loss(self.region, rows, cells)
        values, wrong = losses.max(axis=1), np.zeros(len(rows), bool)
        if self.loss.classes is not None:
            wrong = self.loss.is_wrong(rows, self.loss.predict_at(self.region, rows, cells))
        np.maximum.at(self.by_goal, rows, losses)
        order = np.lexsort((-values, ~wrong, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        held, higher = self.wrong[rows[best]], (np.greater_equal if ties else np.greater)
        best = best[np.where(wrong[best] == held, higher(values[best], self.value[rows[best]]), wrong[best])]
        self.cells[rows[best]], self.value[rows[best]], self.wrong[rows[best]] = cells[best], values[best], wrong[best]


def _task(model: Any, true: np.ndarray, predicted: np.ndarray) -> str:
    """What the model declares; or else classification, unless a target or a prediction is a fraction."""
    if isinstance(model, BaseEstimator) and is_regressor(model):
        return "regression"
    if hasattr(model, "classes_") or predicted.dtype.kind not in "iuf":
        return "classification"
    fractions = any(values.dtype.kind == "f" and np.any(values % 1) for values in (true, predicted))
    return "regression" if fractions else "classification"


def _classes(model: Any, true: np.ndarray, predicted: np.ndarray) -> pd.Index:
    """The model's classes, and after them any other labels in y, whose rows it always gets wrong."""
    labels, given = pd.unique(true).tolist(), np.asarray(getattr(model, "classes_", pd.unique(predicted))).tolist()
    if not set(labels) & set(given) and (hasattr(model, "classes_") or type(labels[0]) is not type(given[0])):
        raise ValueError(f"No label in y, such as {labels[0]!r}, is among the model's classes: {listing(given)}.")
    if not hasattr(model, "classes_"):
        return pd.Index(sorted({*given, *labels}))
    if unknown := [label for label in labels if label not in given]:
        warn(f"y has labels that the model cannot predict, so their rows count as wrong: {listing(unknown)}.")
    return pd.Index([*given, *unknown])


def _score_method(model: Any, X: Any, count: int) -> Callable[[Any], Array] | None:
    """The model's decision function, or else its log-probabilities, with a column for each class that it knows."""
    count = len(getattr(model, "classes_", range(count)))
    methods = {"decision_function": partial(_decisions, model), "predict_proba": partial(_log_probabilities, model)}
    return next((f for name, f in methods.items() if hasattr(model, name) and f(X[:2]).shape[1] == count), None)


def _decisions(model: Any, X: Any) -> Array:
    scores = np.asarray(model.decision_function(X), dtype=np.float64).reshape(np.shape(X)[0], -1)
    return np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores


def _log_probabilities(model: Any, X: Any) -> Array:
    probabilities = np.asarray(model.predict_proba(X), dtype=np.float64).reshape(np.shape(X)[0], -1)
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))
