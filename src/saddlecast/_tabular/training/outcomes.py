"""How a model's predictions for held-out rows are measured, clean and attacked alike."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from saddlecast._core.checks import Array
from saddlecast._tabular.audit.metrics import ClassificationMetrics, Metrics, RegressionMetrics

T = TypeVar("T")

_GROUPS = 8  # Heuristic: a few hundred held-out rows then leave each group's share within a few points.


class Pair(NamedTuple, Generic[T]):
    """Something on the rows as they are, and under attack."""

    clean: T
    attacked: T


class Predictions(NamedTuple):
    """A model's answers for some rows."""

    values: Pair[np.ndarray]
    probabilities: Pair[Array] | None = None
    proved: bool = True
    """Whether no worse attack exists."""


@dataclass(frozen=True, kw_only=True)
class ProbabilityFigures:
    """How good some probabilities are. Rows count by their class's weight, as they did in training."""

    log_loss: float
    auc: float | None
    """For two classes that both have rows."""
    stated: Array
    """In groups of rows, the mean probability of the second of two classes, or else of the likeliest class."""
    observed: Array
    """How often that class is the true one."""
    calibration_error: float
    """The mean distance between the two."""

    @classmethod
    def of(cls, probabilities: Array, codes: np.ndarray, weights: Array) -> Self:
        two = probabilities.shape[1] == 2
        stated = probabilities[:, 1] if two else probabilities.max(axis=1)
        happened = codes == (1 if two else probabilities.argmax(axis=1))
        edges = np.quantile(stated, np.arange(1, _GROUPS) / _GROUPS)
        _, group = np.unique(np.searchsorted(edges, stated), return_inverse=True)
        sizes = np.bincount(group, weights)
        stated_means, observed = (np.bincount(group, weights * values) / sizes for values in (stated, happened))
        return cls(
            log_loss=float(np.average(log_losses(probabilities, codes), weights=weights)),
            auc=float(roc_auc_score(happened, stated)) if two and 0 < happened.mean() < 1 else None,
            stated=stated_means,
            observed=observed,
            calibration_error=float(np.average(np.abs(stated_means - observed), weights=sizes)),
        )


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one model does on the held-out rows."""

    metrics: Pair[Metrics]
    errors: Pair[float]
    """In the yardstick's measure."""
    standard_errors: Pair[float]
    """Of the robust model's errors less these, from the choice of held-out rows."""
    probabilities: Pair[ProbabilityFigures] | None
    proved: bool

    @property
    def class_metrics(self) -> Pair[ClassificationMetrics] | None:
        clean, attacked = self.metrics
        if isinstance(clean, ClassificationMetrics) and isinstance(attacked, ClassificationMetrics):
            return Pair(clean, attacked)
        return None


@dataclass(frozen=True, kw_only=True)
class Yardstick:
    """Errors are root mean squared errors, error rates or, if `balanced`, the means of the classes' error rates."""

    targets: np.ndarray
    classes: np.ndarray | None
    balanced: bool
    class_weight: dict[object, float] | None = None

    @property
    def codes(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.targets)

    @property
    def error_weights(self) -> Array | None:
        if not self.balanced:
            return None
        _, codes, counts = np.unique(self.targets, return_inverse=True, return_counts=True)
        return len(codes) / len(counts) / counts[codes]

    @property
    def training_weights(self) -> Array:
        if self.class_weight is None:
            return np.ones(len(self.targets))
        return pd.Series(self.targets).map(self.class_weight).to_numpy(float)

    def error(self, predictions: np.ndarray) -> float:
        return float(self._terms(predictions).mean() * (2 if self.classes is None else 1))

    def outcome(self, predictions: Predictions, robust: Predictions) -> Outcome:
        """Measure a model, and how surely it differs from the robust one."""
        paired = zip(robust.values, predictions.values, strict=True)
        differences = [self._terms(ours) - self._terms(theirs) for ours, theirs in paired]
        probabilities = None
        if predictions.probabilities is not None:
            codes, weights = self.codes, self.training_weights
            probabilities = Pair(*(ProbabilityFigures.of(one, codes, weights) for one in predictions.probabilities))
        return Outcome(
            metrics=Pair(*map(self._metrics, predictions.values)),
            errors=Pair(*map(self.error, predictions.values)),
            standard_errors=Pair(*map(standard_error, differences)),
            probabilities=probabilities,
            proved=predictions.proved,
        )

    def constant(self, training_targets: np.ndarray) -> Predictions:
        """Always the commonest class, or the mean."""
        known, counts = np.unique(training_targets, return_counts=True)
        values = np.full(len(self.targets), training_targets.mean() if self.classes is None else known[counts.argmax()])
        return Predictions(Pair(values, values))

    def _metrics(self, predictions: np.ndarray) -> Metrics:
        if self.classes is None:
            return RegressionMetrics.of(self.targets, predictions)
        return ClassificationMetrics.of(self.targets, predictions, classes=self.classes)

    def _terms(self, predictions: np.ndarray) -> Array:
        """Each row's share in the error, to first order. A root mean square r moves by 1/(2r) for each unit of r²."""
        if self.classes is None:
            squares = (predictions - self.targets) ** 2
            return squares / (2 * np.sqrt(squares.mean()) or 1.0)
        weights = self.error_weights
        return (predictions != self.targets) * (1.0 if weights is None else weights)


def log_losses(probabilities: Array, codes: np.ndarray) -> Array:
    """−log of each row's probability of its own class."""
    return -np.log(np.maximum(probabilities[np.arange(len(codes)), codes], np.finfo(float).eps))


def standard_error(terms: Array) -> float:
    """Of their mean."""
    return float(np.std(terms, ddof=1) / np.sqrt(len(terms)))
