"""The model under audit, beside the truth about its rows: its predictions, its scores, and what an attack maximises."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.validation import check_array, column_or_1d

from saddlecast._core.checks import Array, Indices, choice, real
from saddlecast._core.outcome import warn
from saddlecast._core.phrases import listing
from saddlecast._tabular.threats.region import Mask, Region, Rows, batches, take_rows
from saddlecast._tabular.threats.resolved import caseless

from .adapters import Adapter, ClassifierAdapter, adapt_booster, class_names, find_class, is_booster
from .foreign import Inputs, Model, library_of
from .forms import Form, column_names, has_fractions
from .readers.sklearn import ForestReader
from .structure import Structure
from .wrappers import predicts_likeliest

_PLAIN_LIBRARIES = ("sklearn", "saddlecast", "xgboost", "lightgbm", "catboost")
_PREDICTED = 1e4  # Added to the predicted class's score. It is more than any difference of two log-probabilities.
_SAMPLE = 32  # Rows on which the model's habits are tried out.


@dataclass(frozen=True)
class Answers:
    """What the model says of each row of a table."""

    predicted: np.ndarray
    scores: Array | None
    """As `Audit.scores`."""
    probabilities: Array | None = None
    """With a column for each class that the model knows."""


class Subject:
    """A model, and the rows and labels on which it is audited. Every call of the model gets its own copy of the rows.

    An attack has *goals*. A regressor's are too high and too low, with the losses f − y and y − f. A classifier's are
    the classes, and the loss for class j is the margin score_j − score_y.

    Attributes:
        structure: How the raw columns reach the model's last step.
        true: The targets or labels.
        classes: The model's classes, and after them any other labels of y; or None for regression.
        known: How many of them are the model's.
        truth: The position of each row's label among them.
        positive: Of two classes, the position of the one that scores are given for; otherwise None.
        threshold: The score from which that class is predicted, if the model's own `predict` does not decide.
        clean: The answers for the rows as they are.
    """

    def __init__(
        self,
        model: Model,
        table: Rows,
        form: Form,
        y: ArrayLike,
        *,
        task: str | None,
        threshold: float | None,
        pos_label: object,
        attackers: Sequence[Hashable] | None,
    ) -> None:
        self.table, self.form = table, form
        self.true = _checked_truth(y, len(table))
        if task is not None:
            choice("task", task, ("regression", "classification"))
        self.model: Model = adapt_booster(model, self.true, task, pos_label) if is_booster(model) else model
        if not callable(getattr(self.model, "predict", self.model)):
            raise TypeError(f"model must have a predict method, or be a function of the rows, not {model!r}.")
        self._sample = take_rows(table, slice(_SAMPLE))
        # A model that is not fitted, or not for these columns, says so best itself.
        predicted = self._own_predictions(self._sample)
        self.structure = Structure(self.model, column_names(table))
        self.structure.read_final(form(self._sample))
        self.width = max(table.shape[1], len(self.structure.features))
        if not hasattr(self.model, "classes_") and not _is_regressor(self.model):  # Only its answers tell its task.
            predicted = self._in_batches(self._own_predictions, table)
        if task != "regression" and _gives_probabilities(self.model, self.true, predicted):
            self.model = ClassifierAdapter(model, model, class_names(self.true, 2, pos_label))

        self.classes: pd.Index | None = None
        self.positive: int | None = None
        self.threshold = None if threshold is None else real("threshold", threshold)
        self._has_probabilities = self._has_decisions = False
        if (task or _task(self.model, self.true, predicted)) == "regression":
            self.true = check_array(self.true, ensure_2d=False, dtype=np.float64, input_name="y")
        else:
            self._learn_classes(predicted, pos_label, attackers)
        self._check_threshold()
        self.clean = self.answer(table)
        self._refuse_batch_dependence()

    @property
    def goals(self) -> int:
        """How many goals a row has."""
        return 2 if self.classes is None else max(len(self.classes) - 1, 1)

    @property
    def only_labels(self) -> bool:
        """Whether the model is a classifier with no scores or probabilities."""
        return self.classes is not None and not (self._has_probabilities or self._has_decisions)

    def answer(self, table: Rows) -> Answers:
        """The answers for a version of the rows."""
        if self.classes is None or self.only_labels:
            predicted = self._in_batches(self._own_predictions, table)
            return Answers(predicted, predicted.astype(np.float64) if self.classes is None else None)
        probabilities = self._in_batches(self._probabilities, table) if self._has_probabilities else None
        by_class = self.outputs(table) if probabilities is None else probabilities
        predicted = self._predictions(table, by_class)
        if self.positive is not None:
            return Answers(predicted, self._positive_scores(by_class), probabilities)
        if probabilities is not None:
            is_summed = self.structure.reader is not None or not self._has_decisions
            by_class = self._additive(probabilities) if is_summed else self.outputs(table)
        return Answers(predicted, self._leads(by_class), probabilities)

    def predict(self, rows: Rows) -> np.ndarray:
        """One prediction a row."""
        if self.threshold is None:
            return self._own_predictions(rows)
        return self._decide(self._probabilities(rows) if self._has_probabilities else self._decisions(rows))

    def features(self, rows: Rows) -> Inputs:
        """The inputs of the model's last step."""
        return self.structure.transform(self.form(rows))

    def outputs(self, table: Rows) -> Array:
        """The finest numbers that the model gives: a column for each class, or one of predictions."""
        return self._in_batches(self._outputs, table).reshape(len(table), -1)

    def losses(self, region: Region, rows: Indices, cells: Array) -> Array:
        """The losses at some points, of shape (rows, goals). A row's own class is no goal, and has −∞."""
        if self.classes is None:
            return (region.evaluate(self.predict, rows, cells) - self.true[rows])[:, None] * [1.0, -1.0]
        scores = region.evaluate(self._steering, rows, cells)
        own = np.arange(len(rows)), self.truth[rows]
        margins = scores - scores[own][:, None]
        margins[own] = -np.inf
        return margins

    def harm(self, scores: Array) -> Array:
        """From each row's score, a number that rises as the score gets worse."""
        if self.classes is None:
            return np.abs(scores - self.true)
        return -scores if self.positive is None else np.where(self.truth == self.positive, -scores, scores)

    def is_wrong(self, predicted: np.ndarray, rows: Indices | slice = slice(None)) -> Mask:
        """Which of these rows are misclassified. None is, in a regression: its error can always grow."""
        return np.zeros(len(predicted), bool) if self.classes is None else self.positions(predicted) != self.truth[rows]

    def positions(self, labels: np.ndarray) -> Indices:
        """The place of each label among the classes, or −1."""
        assert self.classes is not None
        codes, distinct = pd.factorize(labels)
        position = {label: i for i, label in enumerate(self.classes)}
        return np.array([position.get(label, -1) for label in distinct.tolist()], dtype=np.intp)[codes]

    def needs_index(self) -> bool:
        """Whether the model looks rows up by their index, and so answers differently under another."""
        is_understood = not self.structure.is_opaque and library_of(self.structure.final) in _PLAIN_LIBRARIES
        if is_understood or not isinstance(self._sample, pd.DataFrame) or not pd.DataFrame(self.table).index.is_unique:
            return False
        relabelled = self._sample.set_axis(-1 - np.arange(len(self._sample)))
        try:
            return not _close(self._outputs(relabelled), self._outputs(self._sample))
        except (LookupError, TypeError, ValueError):
            return True

    def _learn_classes(self, predicted: np.ndarray, pos_label: object, attackers: Sequence[Hashable] | None) -> None:
        self.classes = _classes(self.model, self.true, predicted)
        self.truth = self.positions(self.true)
        self.known = len(getattr(self.model, "classes_", self.classes))
        # With three classes there are three pairs, so the shape does not tell their scores from the classes'.
        by_pairs = getattr(self.structure.final, "decision_function_shape", None) == "ovo" and self.known > 2
        if hasattr(self.model, "decision_function") and not by_pairs:
            self._has_decisions = self._decisions(self._sample).shape[1] == self.known
        if hasattr(self.model, "predict_proba"):
            self._has_probabilities = self._probabilities(self._sample).shape[1] == self.known
        if pos_label is not None:
            pos_label = find_class(pos_label, self.classes[: self.known].tolist())
        if self.known == 2:
            self.positive = _positive(self.classes[:2].tolist(), pos_label, attackers)

    def _check_threshold(self) -> None:
        if self.threshold is None:
            return
        if self.positive is None or self.only_labels:
            raise ValueError("A threshold needs a classifier of two classes that gives scores or probabilities.")
        if self._has_probabilities and not 0 < self.threshold < 1:
            raise ValueError(f"threshold is a probability, so it must lie between 0 and 1, not at {self.threshold:g}.")

    def _refuse_batch_dependence(self) -> None:
        if not self.structure.is_opaque or len(self._sample) < 4:
            return
        half = slice(len(self._sample) // 2)
        if not _close(self._outputs(take_rows(self._sample, half)), self._outputs(self._sample)[half]):
            raise ValueError(
                "The model's answer for a row depends on the other rows in its batch, so no row has a worst case. "
                "Fit any step that uses a batch's mean, rank or the like on the training rows instead."
            )

    def _predictions(self, table: Rows, by_class: Array) -> np.ndarray:
        """A classifier's, without asking it again if they follow from its answers for each class."""
        assert self.classes is not None
        if self.threshold is not None:
            return self._decide(by_class)
        if self._has_probabilities and predicts_likeliest(self.model):
            return self.model.classes_[by_class.argmax(axis=1)]
        return self._in_batches(self._own_predictions, table)

    def _positive_scores(self, by_class: Array) -> Array:
        assert self.positive is not None
        own = by_class[:, self.positive]
        return own if self._has_probabilities else own - by_class[:, 1 - self.positive]

    def _decide(self, by_class: Array) -> np.ndarray:
        assert self.classes is not None
        assert self.positive is not None
        assert self.threshold is not None
        is_positive = self._positive_scores(by_class) >= self.threshold
        return self.classes.to_numpy()[np.where(is_positive, self.positive, 1 - self.positive)]

    def _leads(self, by_class: Array) -> Array:
        """By how much each row's own class is ahead of its strongest rival. A label that the model lacks has NaN."""
        own = np.arange(len(by_class)), np.minimum(self.truth, self.known - 1)
        rivals = by_class.copy()
        rivals[own] = -np.inf
        return np.where(self.truth < self.known, by_class[own] - rivals.max(axis=1), np.nan)

    def _additive(self, probabilities: Any) -> Array:
        """The scale on which the model sums its parts: a forest averages probabilities, and others their logarithms."""
        if isinstance(self.structure.reader, ForestReader):
            return probabilities
        return np.log(np.maximum(probabilities, np.finfo(float).tiny))

    def _steering(self, rows: Rows) -> Array:
        """One score a class, and a last for any other prediction."""
        assert self.classes is not None
        scores = np.zeros((len(rows), len(self.classes) + 1))
        if not self.only_labels:
            given = self._decisions(rows) if self._has_decisions else self._additive(self._probabilities(rows))
            scores[:, : self.known] = given
            scores[:, self.known :] = given.min(axis=1, keepdims=True) - _PREDICTED / 2
        # Elsewhere `predict` may add rules of its own, which the scores do not show.
        if self.only_labels or library_of(self.structure.final) not in _PLAIN_LIBRARIES:
            scores[np.arange(len(scores)), self.positions(self.predict(rows))] += _PREDICTED
        return scores

    def _outputs(self, rows: Rows) -> Array:
        if self.classes is None:
            return self.predict(rows)
        if self.only_labels:
            return self.positions(self.predict(rows)).astype(np.float64)
        return self._decisions(rows) if self._has_decisions else self._probabilities(rows)

    def _own_predictions(self, rows: Rows) -> np.ndarray:
        predict = self.model.predict if hasattr(self.model, "predict") else self.model
        predicted = np.asarray(predict(self.form(rows)))
        if predicted.shape not in ((len(rows),), (len(rows), 1)):
            raise ValueError(f"An audit needs one prediction a row, but the model gave the shape {predicted.shape}.")
        return _finite(predicted.ravel())

    def _decisions(self, rows: Rows) -> Array:
        scores = np.asarray(self.model.decision_function(self.form(rows)), dtype=np.float64).reshape(len(rows), -1)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _probabilities(self, rows: Rows) -> Array:
        return _finite(np.asarray(self.model.predict_proba(self.form(rows)), dtype=np.float64).reshape(len(rows), -1))

    def _in_batches(self, function: Callable[[Rows], np.ndarray], table: Rows) -> np.ndarray:
        return np.concatenate([function(take_rows(table, part)) for part in batches(len(table), self.width)])


def _checked_truth(y: ArrayLike, rows: int) -> np.ndarray:
    true = column_or_1d(np.asarray(y))
    if (gaps := pd.isna(true)).any():
        raise ValueError(f"y[{gaps.argmax()}] is missing. Leave out the rows that have no label or target.")
    if len(true) != rows:
        raise ValueError(f"X has {rows:,} rows, but y has {len(true):,}.")
    return true


def _finite(answers: np.ndarray) -> np.ndarray:
    if answers.dtype.kind == "f" and not np.isfinite(answers).all():
        raise ValueError("The model predicted NaN or infinity.")
    return answers


def _close(one: Array, other: Array) -> bool:
    return np.allclose(one, other, rtol=1e-5, atol=1e-5 * np.abs(one).mean())


def _gives_probabilities(model: Model, true: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether a plain function answers two labels with fractions from 0 to 1."""
    if hasattr(model, "predict") or not has_fractions(predicted) or has_fractions(true):
        return False
    return predicted.min() >= 0 and predicted.max() <= 1 and len(pd.unique(true)) <= 2


def _task(model: Model, true: np.ndarray, predicted: np.ndarray) -> str:
    """What the model declares; or else classification, unless a target or a prediction is a fraction."""
    if hasattr(model, "classes_") or predicted.dtype.kind not in "iuf":
        return "classification"
    return "regression" if _is_regressor(model) or has_fractions(true) or has_fractions(predicted) else "classification"


def _is_regressor(model: Model) -> bool:
    """Whether the model says that it is one."""
    return type(model) is Adapter or (isinstance(model, BaseEstimator) and is_regressor(model))


def _classes(model: Model, true: np.ndarray, predicted: np.ndarray) -> pd.Index:
    """The model's classes, and after them any other labels in y, whose rows it always gets wrong."""
    labels = pd.unique(true).tolist()
    given = np.asarray(getattr(model, "classes_", pd.unique(predicted))).tolist()
    if not set(labels) & set(given) and (hasattr(model, "classes_") or type(labels[0]) is not type(given[0])):
        raise ValueError(f"No label in y, such as {labels[0]!r}, is among the model's classes: {listing(given)}.")
    if not hasattr(model, "classes_"):
        return pd.Index(sorted({*given, *labels}))
    if unknown := [label for label in labels if label not in given]:
        warn(f"y has labels that the model cannot predict, so their rows count as wrong: {listing(unknown)}.")
    return pd.Index([*given, *unknown])


def _positive(classes: list[Hashable], pos_label: object, attackers: Sequence[Hashable] | None) -> int:
    """The class that is named; or else 1, of numbers; or else the one that attacks; or else the second."""
    if pos_label is not None:
        return classes.index(pos_label)
    if isinstance(classes[0], str) and attackers is not None and len(attackers) == 1:
        return int(caseless(classes[0]) != caseless(attackers[0]))
    return 1
