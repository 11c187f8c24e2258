"""Notices rows that one of this package's models was trained on, since they flatter it.

The whole table is known by its means. A model keeps nothing that would identify single rows, so a part of the table
shows only by its effect: the model does better on it than on the rows that were held out.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from saddlecast._io.tables.encoding import Numbers, Role
from saddlecast._tabular.models.training_record import HeldOutFigures, TrainingRecord

from .subject import Subject
from .wrappers import split

_STANDARD_ERRORS = 2.5  # New rows are this far ahead of the held-out ones in about one audit of 160.


@dataclass(frozen=True, kw_only=True)
class SeenRows:
    """What the model's record of its training says about the audited rows."""

    is_training_table: bool = False
    warning: str = ""
    """Why the figures may flatter the model, if they may."""
    held_out: str = ""
    """The figures that were measured at training, in a sentence."""

    @property
    def caution(self) -> str:
        """Any warning, with the figures to trust instead."""
        return f"{self.warning} {self.held_out}".strip() if self.warning else ""


def seen_rows(subject: Subject) -> SeenRows:
    record = getattr(subject.structure.final, "training_record_", None)
    if not isinstance(record, TrainingRecord):
        return SeenRows()
    held_out = _quoted(record.held_out, subject) if record.held_out else ""
    if _is_training_table(subject, record):
        warning = "These are the rows that the model was trained on, so the figures flatter it. Audit new rows."
        return SeenRows(is_training_table=True, warning=warning, held_out=held_out)
    if record.held_out and _is_clearly_ahead(subject, record.held_out):
        warning = (
            "The model does clearly better on these rows than on held-out ones, as it would on rows that it was "
            "trained on. Unless they are all new to it, the figures flatter it."
        )
        return SeenRows(warning=warning, held_out=held_out)
    return SeenRows(held_out=held_out)


def _quoted(held_out: HeldOutFigures, subject: Subject) -> str:
    if subject.classes is None:
        figures = f"the RMS error was {math.sqrt(held_out.clean):.4g}, and {math.sqrt(held_out.robust):.4g}"
    else:
        figures = f"accuracy was {held_out.clean:.1%}, and {held_out.robust:.1%}"
    return f"On rows held out in training, {figures} under the attack that it was trained against."


def _is_clearly_ahead(subject: Subject, held_out: HeldOutFigures) -> bool:
    """A two-sample z-test of the honest rows' errors, or of the logarithm of their mean in a regression."""
    rows = len(subject.true)
    if subject.classes is None:
        squares = (subject.clean.predicted - subject.true) ** 2
        if not (squares.any() and held_out.clean):
            return held_out.clean > 0
        lead = math.log(held_out.clean / squares.mean())
        spread = max(squares.std() / squares.mean(), math.sqrt(2))  # No less than that of normal errors.
    elif subject.threshold is None:
        accuracy = 1 - subject.is_wrong(subject.clean.predicted).mean()
        pooled = np.average([accuracy, held_out.clean], weights=[rows, held_out.rows])
        lead = accuracy - held_out.clean
        spread = math.sqrt(pooled * (1 - pooled))
    else:  # The accuracy at training was that of another threshold.
        return False
    return bool(lead > _STANDARD_ERRORS * spread * math.sqrt(1 / rows + 1 / held_out.rows))


def _is_training_table(subject: Subject, record: TrainingRecord) -> bool:
    if record.rows != len(subject.table):
        return False
    if subject.structure.roles:
        frame = pd.DataFrame(subject.table)
        return all(_is_as_in_training(frame.iloc[:, j], role) for j, role in subject.structure.roles.items())
    inputs = subject.form(subject.table)
    for step in split(subject.model).steps:
        inputs = step.transform(inputs)
    return record.matches(TrainingRecord.of(inputs))


def _is_as_in_training(column: pd.Series, role: Role) -> bool:
    """By a number's mean, or by the share of a category's commonest label."""
    if isinstance(role, Numbers):
        mean = pd.to_numeric(column, errors="coerce").astype(np.float64).mean()
        return bool(np.isclose(mean, role.mean, rtol=1e-7, atol=1e-9 * role.scale))
    labels = column.dropna().astype(str).str.strip().str.lower()
    shares = labels[~labels.isin(role.marks)].value_counts(normalize=True)
    return bool(np.isclose(shares.max(), max(role.shares), atol=0.01))
