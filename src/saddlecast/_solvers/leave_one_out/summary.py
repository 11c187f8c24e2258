"""An outlook for a report, which may spend only about as long on it as on its own fit."""

from enum import Enum

import numpy as np

from saddlecast._core.checks import Array, Indices
from saddlecast._io.more_rows import (
    COPIED,
    FACTORS,
    MEMORISED,
    SEPARABLE,
    TOO_FEW,
    TOO_LARGE,
    Gains,
    MoreRows,
    NoEstimate,
)
from saddlecast._io.tables.copies import has_many_copies

from .newton_step import Linearisation
from .outlook import FEWEST_ROWS, GAIN_SIGNS, Outlook
from .refits import stratified_order
from .task import Scorecard, Task

_ENOUGH_ROWS = 20_000  # A taller table is sampled to this many rows,
_ROWS_PER_WEIGHT = 50  # or to this many for each weight. By then the gain falls as 1/n.
_MOST_WORK = 2e11  # Floating-point operations of Newton's step: a few seconds.
_MOST_WORK_FOR_FOLDS = 1e10


class Measure(Enum):
    """The error under attack that a report speaks of."""

    RISK = "adversarial risk"
    ROOT_MEAN_SQUARE = "RMS error under attack"
    RATE = "error rate under attack"
    BALANCED_RATE = "balanced error rate under attack"

    @property
    def is_rate(self) -> bool:
        return self in (Measure.RATE, Measure.BALANCED_RATE)

    def of(self, figures: Array) -> float:
        scorecard = Scorecard(*figures)
        if self.is_rate:
            return 1 - scorecard.robust_accuracy
        return scorecard.adversarial_risk if self is Measure.RISK else float(np.sqrt(2 * scorecard.adversarial_risk))


def rows_to_use(features: Array, targets: Array | Indices, scores: int, seed: int) -> Indices | NoEstimate:
    """All of the rows, or a sample of a tall table; or the reason for making no estimate."""
    columns = features.shape[1]
    size = min(len(targets), max(_ENOUGH_ROWS, _ROWS_PER_WEIGHT * scores * columns))
    if size < FEWEST_ROWS:
        return TOO_FEW
    if _work(size, columns, scores) > _MOST_WORK:
        return TOO_LARGE
    if has_many_copies(features, targets):
        return COPIED
    sample = stratified_order(targets, seed)[:size]
    labels, firsts = np.unique(targets, return_index=True)
    return np.union1d(sample, firsts) if len(labels) <= max(scores, 2) else np.sort(sample)  # No class is lost.


def summarise(task: Task, coefficients: Array | None, *, rows: int, measure: Measure, seed: int) -> MoreRows:
    """What a multiple of `rows` would gain over `rows`, from the fit to a task that has those rows or fewer."""
    if coefficients is None:
        return SEPARABLE
    fit = Linearisation(task, coefficients)
    outlook = Outlook.by_newton(fit, seed)
    if outlook is None:
        if _work(task.size, task.features.shape[1], len(coefficients)) > _MOST_WORK_FOR_FOLDS:
            return MEMORISED
        outlook = Outlook.by_folds(fit, seed)
    if outlook is None or outlook.furthest < FACTORS[-1]:
        return MEMORISED
    estimates = [outlook.at(factor * rows / task.size) for factor in FACTORS]
    new = np.array([measure.of(one.new) for one in estimates])
    # A gain's error grows in step with the gain, so that of a later stretch is the difference of two.
    worse = [one.new - GAIN_SIGNS * np.abs(one.gain_error - estimates[0].gain_error) for one in estimates]
    return Gains(
        name=measure.value,
        is_rate=measure.is_rate,
        rows=rows,
        new=new,
        training=np.array([measure.of(one.training) for one in estimates]),
        gain_error=np.array([measure.of(one) for one in worse]) - new,
        by_folds=outlook.method == "folds",
    )


def _work(rows: int, columns: int, scores: int) -> float:
    return 2.0 * rows * (scores + 1) * (scores * columns) ** 2
