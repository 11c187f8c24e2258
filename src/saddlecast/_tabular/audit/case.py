"""What every method of attack is given, and what it gives back."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._tabular.threats.region import Region, Rows

from .forms import column_names
from .subject import Answers, Subject

MISREAD = "the model's own answers differ from those of its parts as they were read"


class UnprovedError(Exception):
    """An exact method cannot prove its result for this case. The message is a clause that says why."""


@dataclass(frozen=True)
class Outcome:
    """The worst point that was found for each row."""

    cells: Array
    rows: Rows
    answers: Answers
    bounds: Array | None = None
    """For each row, a score that no attack can make worse. Where it meets the row's score, that is proved."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """A model, where its rows may go, and how hard to try."""

    subject: Subject
    region: Region
    deadline: float
    """On the clock of `time.monotonic`."""
    effort: float
    rng: np.random.Generator
    progress: bool

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def name(self, cell: int) -> str:
        """A cell's column, for a message."""
        return f"column {column_names(self.region.table)[self.region.columns[cell]]!r}"

    def outcome(self, cells: Array) -> Outcome:
        """The rows at these points, and what the model itself says of them."""
        rows = self.region.inputs(np.arange(len(cells)), cells)
        return Outcome(cells, rows, self.subject.answer(rows))

    def confirm_labels(self, attacked: Answers) -> None:
        """Raise unless the predictions follow the scores, so that a row's worst score is also its worst prediction."""
        subject = self.subject
        if subject.classes is None:
            return
        assert subject.clean.scores is not None and attacked.scores is not None  # noqa: PT018
        scores = np.concatenate([subject.clean.scores, attacked.scores])
        predicted = subject.positions(np.concatenate([subject.clean.predicted, attacked.predicted]))
        if subject.positive is None:
            is_right = predicted == np.tile(subject.truth, 2)
            follows = not np.any(np.where(is_right, scores < -1e-5, scores > 1e-5))
        else:
            is_positive = predicted == subject.positive
            follows = scores[~is_positive].max(initial=-np.inf) <= scores[is_positive].min(initial=np.inf) + 1e-6
        if not follows:
            raise UnprovedError("the model's predictions do not follow its scores")


class Method(NamedTuple):
    """A way to attack. If `attack` raises `UnprovedError`, the next method that suits the model is tried."""

    name: str
    suits: Callable[[Subject], bool]
    attack: Callable[[Case], Outcome]
    proof: str | None
    """Why its result is exact, as a clause; or None for a method that gives no bounds."""
