"""An audit's figures, each as a function of the rows' weights, and their 95% intervals for the choice of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._tabular.threats.region import Mask

from .metrics import RegressionMetrics
from .subject import Subject

Figure = Callable[[Array], float]
"""NaN where it is a ratio over no rows."""

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "recall": "Recall",
    "precision": "Precision",
    "false_alarm_rate": "False alarms",
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log-loss",
    "root_mean_squared_error": "RMS error",
    "mean_absolute_error": "Mean absolute error",
    "r2": "R²",
}
LOWER_IS_BETTER = ("false_alarm_rate", "log_loss", "root_mean_squared_error", "mean_absolute_error")

_Z = 1.959964  # The normal distribution's 97.5% point.
_RESAMPLED_ROWS = 4_000_000  # The bootstrap's budget, within these numbers of resamples:
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 200, 1000


class Roc(NamedTuple):
    """The weight of the positive and of the negative rows at each score, from the highest down."""

    positives: Array
    negatives: Array


@dataclass(frozen=True)
class Share:
    """The share of the rows in `among` that are `hits`."""

    hits: Mask
    among: Mask

    def __call__(self, weights: Array) -> float:
        return _ratio(weights @ (self.hits & self.among), weights @ self.among)

    def interval(self, weights: Array) -> tuple[float, float]:
        """Wilson's (1927), at Kish's effective number of rows. Unlike a bootstrap it has a width at 0 and at 1."""
        share = self(weights)
        rows = _ratio((weights @ self.among) ** 2, weights**2 @ self.among)
        centre = share + _Z**2 / (2 * rows)
        spread = _Z * math.sqrt(share * (1 - share) / rows + _Z**2 / (4 * rows**2))
        return max((centre - spread) / (1 + _Z**2 / rows), 0.0), min((centre + spread) / (1 + _Z**2 / rows), 1.0)


class Ranking:
    """The rows of two classes, in the order of their scores."""

    def __init__(self, scores: Array, is_positive: Mask, is_negative: Mask, *, ties: bool = True) -> None:
        """Without `ties`, rows of one score are ranked one by one, with the negative ones first."""
        self._is_positive, self._is_negative = is_positive, is_negative
        if ties:
            self._ranks = np.unique(-scores, return_inverse=True)[1]
        else:
            self._ranks = np.argsort(np.lexsort((is_positive, -scores)))

    def roc(self, weights: Array) -> Roc:
        positives = np.bincount(self._ranks, weights * self._is_positive)
        negatives = np.bincount(self._ranks, weights * self._is_negative)
        return Roc(np.asarray(positives, np.float64), np.asarray(negatives, np.float64))

    def auc(self, weights: Array) -> float:
        """The chance that a positive row outscores a negative one. A tie counts half."""
        positives, negatives = self.roc(weights)
        return _ratio(negatives @ (np.cumsum(positives) - positives / 2), positives.sum() * negatives.sum())

    def average_precision(self, weights: Array) -> float:
        """The mean, over the positive rows, of the precision at their score."""
        positives, negatives = self.roc(weights)
        found = positives > 0
        precision = np.cumsum(positives)[found] / np.cumsum(positives + negatives)[found]
        return _ratio(positives[found] @ precision, positives.sum())


def ranking(subject: Subject, scores: Array, *, ties: bool = True) -> Ranking:
    """Of a classifier of two classes."""
    assert subject.positive is not None
    return Ranking(scores, subject.truth == subject.positive, subject.truth == 1 - subject.positive, ties=ties)


def figures_of(subject: Subject, is_right: Mask, scores: Array | None, *, bound: bool = False) -> dict[str, Figure]:
    """Every figure that suits the model, for one version of the rows.

    As a `bound`, each is no better than it would be at any scores that are row by row no worse.
    """
    if subject.classes is None:
        assert scores is not None
        names = ("root_mean_squared_error", "mean_absolute_error", "r2")
        return {name: partial(_of_regression, name, subject.true, scores) for name in names}
    figures: dict[str, Figure] = {
        "accuracy": Share(is_right, np.ones(len(is_right), dtype=bool)),
        "balanced_accuracy": partial(_balanced_accuracy, subject.truth, is_right),
    }
    if subject.positive is None:
        return figures
    is_positive, is_negative = subject.truth == subject.positive, subject.truth == 1 - subject.positive
    is_flagged = (is_positive & is_right) | (is_negative & ~is_right)
    figures["recall"] = Share(is_flagged, is_positive)
    figures["precision"] = Share(is_positive, is_flagged)
    figures["false_alarm_rate"] = Share(is_flagged, is_negative)
    if scores is not None:
        figures["auc"] = ranking(subject, scores).auc
        figures["average_precision"] = ranking(subject, scores, ties=not bound).average_precision
    given = subject.clean.probabilities
    if scores is not None and given is not None and given.min() >= 0:
        losses = -np.log(np.maximum(np.where(is_positive, scores, 1 - scores), np.finfo(np.float64).eps))
        figures["log_loss"] = partial(_mean, losses, is_positive | is_negative)
    return figures


def intervals(figures: dict[str, Figure], weights: Array) -> dict[str, tuple[float, float]]:
    """Wilson's interval for a share, and a seeded percentile bootstrap over the rows for any other figure."""
    rng, rows = np.random.default_rng(0), len(weights)
    draws: dict[str, list[float]] = {name: [] for name, figure in figures.items() if not isinstance(figure, Share)}
    for _ in range(np.clip(_RESAMPLED_ROWS // rows, _FEWEST_RESAMPLES, _MOST_RESAMPLES)):
        resampled = weights * np.bincount(rng.integers(rows, size=rows), minlength=rows)
        for name, values in draws.items():
            if resampled.any() and not math.isnan(value := figures[name](resampled)):
                values.append(value)
    found = {name: figure.interval(weights) for name, figure in figures.items() if isinstance(figure, Share)}
    for name, values in draws.items():
        low, high = np.quantile(values or [math.nan], [0.025, 0.975]).tolist()
        found[name] = low, high
    return found


def _ratio(part: Array | float, whole: Array | float) -> float:
    return float(part / whole) if whole > 0 else math.nan


def _mean(values: Array, among: Mask, weights: Array) -> float:
    return _ratio(weights @ (values * among), weights @ among)


def _balanced_accuracy(truth: np.ndarray, is_right: Mask, weights: Array) -> float:
    right, totals = np.bincount(truth, weights * is_right), np.bincount(truth, weights)
    return float(np.mean(right[totals > 0] / totals[totals > 0]))


def _of_regression(name: str, true: Array, predicted: Array, weights: Array) -> float:
    return getattr(RegressionMetrics.of(true, predicted, weights), name)
