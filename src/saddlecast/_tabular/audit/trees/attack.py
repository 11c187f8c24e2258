"""The exact attack on trees, between two checks of our reading against the model's own answers."""

from dataclasses import replace

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._tabular.audit.case import MISREAD, Case, Outcome, UnprovedError
from saddlecast._tabular.audit.readers.base import Reader
from saddlecast._tabular.audit.subject import Answers, Subject
from saddlecast._tabular.threats.region import Rows, batches, take_rows

from .cuts import largest_sum
from .solver import Solver


def attack_trees(case: Case) -> Outcome:
    """Each row's worst point or, for those that time runs out on, the worst found and a bound."""
    subject, region = case.subject, case.region
    reader = subject.structure.reader
    assert reader is not None
    if reader.unread is not None:
        raise UnprovedError(f"{subject.structure.name} is not a plain sum of trees: {reader.unread}")
    if region.ball is not None:
        raise UnprovedError(f"trees are solved exactly for a threat or the linf norm, not for {region.ball.norm.name}")
    reading = _Reading(subject, reader)
    clean = reading.confirmed_scores(subject.table, subject.clean)

    solver = Solver(case, reader.ensemble, reading.matrix, reading.link, clean)
    solver.run()
    everyone = np.arange(len(clean))
    outcome = case.outcome(region.project(everyone, solver.cells, np.zeros(solver.cells.shape)))

    reached = solver.values(reading.confirmed_scores(outcome.rows, outcome.answers))
    is_promised = reached[everyone, solver.goal] >= solver.value - reading.slack
    if not (is_promised.all() and np.all(reached <= solver.bounds + reading.slack)):
        raise UnprovedError(MISREAD)
    case.confirm_labels(outcome.answers)
    return replace(outcome, bounds=_score_bounds(subject, reading, solver, outcome.answers))


class _Reading:
    """The ensemble, between the model's steps and its wrappers."""

    def __init__(self, subject: Subject, reader: Reader) -> None:
        self._subject, self._reader = subject, reader
        self.outputs = len(reader.ensemble.offset)
        self.slack = 1e-9 * largest_sum(reader.ensemble)

    def matrix(self, rows: Rows) -> Array:
        """The features that the trees split."""
        return self._reader.matrix(self._subject.features(rows))

    def link(self, scores: Array) -> Array:
        """From the ensemble's scores to the whole model's probabilities or predictions."""
        rescaling = self._subject.structure.rescaling
        if rescaling is None:
            return self._reader.link(scores)
        return rescaling.function(scores if rescaling.takes_decisions else self._reader.link(scores))

    def confirmed_scores(self, table: Rows, answers: Answers) -> Array:
        """The ensemble's scores. Raises unless they give the model's own answers, up to its rounding."""
        reader = self._reader
        parts = batches(len(table), self._subject.width)
        scores = np.vstack([reader.ensemble.predict(self.matrix(take_rows(table, part))) for part in parts])
        theirs = answers.scores if self._subject.classes is None else answers.probabilities
        if theirs is None:
            raise UnprovedError("the model gives no probabilities to check its trees against")
        theirs = theirs.reshape(len(scores), -1)[:, -scores.shape[1] :]
        ours = self.link(scores)
        error = reader.rounding * largest_sum(reader.ensemble)
        allowance = error if self.outputs > 1 else self.link(scores + error) - self.link(scores - error)
        allowance += reader.rounding * np.abs(ours)
        if ours.shape != theirs.shape or not np.all(np.abs(ours - theirs) <= allowance):
            raise UnprovedError(MISREAD)
        return scores


def _score_bounds(subject: Subject, reading: _Reading, solver: Solver, found: Answers) -> Array:
    """The solver's bounds as scores. A row that is proved has the model's own score."""
    assert found.scores is not None
    bounds = found.scores.copy()
    is_open = solver.open_goals()
    rows = np.flatnonzero(is_open.any(axis=1))
    goals = np.where(is_open, solver.harms(solver.bounds), -np.inf)[rows].argmax(axis=1)
    values = solver.bounds[rows, goals]
    if reading.outputs > 2:
        bounds[rows] = -values
    elif len(rows):
        scores = np.zeros((len(rows), reading.outputs))
        scores[:, -1] = np.where(goals == 1, values, -values)
        second = reading.link(scores)[:, -1]
        bounds[rows] = 1 - second if subject.positive == 0 else second
    return bounds
