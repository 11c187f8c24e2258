"""How good some predictions are, as one small value. Clean and attacked rows are measured alike."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array


@dataclass(frozen=True, eq=False)
class ClassificationMetrics:
    """A confusion matrix, and the figures that follow from it. A ratio over no rows is NaN."""

    confusion: pd.DataFrame
    """The number or total weight of the rows of each true class (the index) with each prediction (the columns)."""

    @classmethod
    def of(
        cls, true: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None, *, classes: ArrayLike = ()
    ) -> Self:
        """`classes` come first, in their order, whether or not they occur. Other labels follow, sorted."""
        given, both = np.asarray(classes).tolist(), [np.asarray(true), np.asarray(predicted)]
        found = {label for values in both for label in pd.unique(values).tolist()}
        labels = pd.Index([*given, *sorted(found - set(given), key=lambda label: (isinstance(label, str), label))])
        position = {label: i for i, label in enumerate(labels)}
        rows, columns = (pd.Series(values).map(position.get).to_numpy(np.intp) for values in both)
        size = len(labels)
        counts = np.bincount(rows * size + columns, None if weights is None else np.asarray(weights), size**2)
        return cls(pd.DataFrame(counts.reshape(size, size), labels.rename("true"), labels.rename("predicted")))

    @property
    def support(self) -> pd.Series:
        """The number or total weight of each class's rows."""
        return self.confusion.sum(axis=1).rename_axis("class")

    @property
    def correct(self) -> pd.Series:
        """The number or total weight of each class's rows that are predicted rightly."""
        return pd.Series(self.confusion.to_numpy().diagonal(), self.support.index)

    @property
    def accuracy(self) -> float:
        """The share of all rows that are predicted rightly."""
        return float(self.correct.sum() / self.support.sum())

    @property
    def error(self) -> float:
        """1 − accuracy."""
        return 1 - self.accuracy

    @property
    def recall(self) -> pd.Series:
        """For each class, the share of its rows that are predicted rightly."""
        return self.correct / self.support

    @property
    def precision(self) -> pd.Series:
        """For each class, the share of its predictions that are right."""
        return self.correct / self.confusion.sum().to_numpy()

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have rows."""
        return float(self.recall.mean())

    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON values, with None for NaN. Lists follow the order of `classes`."""
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "classes": [str(label) for label in self.confusion.index],
            "recall": [_or_none(value) for value in self.recall],
            "precision": [_or_none(value) for value in self.precision],
            "confusion": self.confusion.to_numpy().tolist(),
        }


@dataclass(frozen=True)
class RegressionMetrics:
    """The sizes of a regressor's errors."""

    error: float
    """The mean squared error."""
    mean_absolute_error: float
    r2: float
    """1 − error/variance of the targets, as in scikit-learn: for a constant target, 1 if it is met and otherwise 0."""

    @classmethod
    def of(cls, true: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Measure predictions, with an optional weight for each row."""
        targets = np.asarray(true, dtype=float)
        residuals = np.asarray(predicted, dtype=float) - targets

        def mean(values: Array) -> float:
            return float(np.average(values, weights=None if weights is None else np.asarray(weights)))

        error, variance = mean(residuals**2), mean((targets - mean(targets)) ** 2)
        return cls(error, mean(np.abs(residuals)), 1 - error / variance if variance > 0 else float(error == 0))

    @property
    def root_mean_squared_error(self) -> float:
        """In the target's own units."""
        return math.sqrt(self.error)

    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON values."""
        return {"mean_squared_error": self.error, "mean_absolute_error": self.mean_absolute_error, "r2": self.r2}


Metrics = ClassificationMetrics | RegressionMetrics


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value
