"""The worst point that a search has found so far for each row."""

import numpy as np

from saddlecast._core.checks import Array, Indices
from saddlecast._tabular.threats.region import Region

from .subject import Subject


class Worst:
    """Points are ranked first by whether they are misclassified, and then by their loss.

    Attributes:
        cells: Each row's worst point.
        value: The loss there, and `clean_value` that at the start.
        wrong: Whether it is misclassified.
        by_goal: The greatest loss that has been seen for each goal.
    """

    def __init__(self, subject: Subject, region: Region) -> None:
        self.subject, self.region = subject, region
        self.cells = region.start.copy()
        self.wrong = subject.is_wrong(subject.clean.predicted)
        self.by_goal = subject.losses(region, np.arange(len(region.start)), region.start)
        self.clean_value = self.by_goal.max(axis=1)
        self.value = self.clean_value.copy()

    def is_open(self, rows: Indices) -> np.ndarray:
        """Which of these rows can get worse. With no scores, a misclassified one cannot."""
        return self.region.movable[rows].any(axis=1) & ~(self.wrong[rows] & self.subject.only_labels)

    def offer(self, rows: Indices, cells: Array, *, ties: bool = False) -> None:
        """Keep each of these points that is worse than its row's worst or, with `ties`, as bad."""
        subject = self.subject
        losses = subject.losses(self.region, rows, cells)
        values = losses.max(axis=1)
        wrong = np.zeros(len(rows), bool)
        if subject.classes is not None:
            wrong = subject.is_wrong(self.region.evaluate(subject.predict, rows, cells), rows)
        np.maximum.at(self.by_goal, rows, losses)
        order = np.lexsort((-values, ~wrong, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        is_higher = (np.greater_equal if ties else np.greater)(values[best], self.value[rows[best]])
        best = best[np.where(wrong[best] == self.wrong[rows[best]], is_higher, wrong[best])]
        self.cells[rows[best]] = cells[best]
        self.value[rows[best]] = values[best]
        self.wrong[rows[best]] = wrong[best]
