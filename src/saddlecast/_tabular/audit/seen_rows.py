"""Recognises the table that one of this package's models was trained on. Its rows flatter the model."""

import numpy as np
import pandas as pd

from saddlecast._io.tables.encoding import Numbers, Role
from saddlecast._tabular.models.training_record import TrainingRecord

from .structure import split
from .subject import Subject


def matching_record(subject: Subject) -> TrainingRecord | None:
    """The model's record of its training, if these are the rows that it describes."""
    record = getattr(subject.structure.final, "training_record_", None)
    if not isinstance(record, TrainingRecord) or record.rows != len(subject.table):
        return None
    if subject.structure.roles:
        frame = pd.DataFrame(subject.table)
        is_same = all(_is_as_in_training(frame.iloc[:, j], role) for j, role in subject.structure.roles.items())
    else:
        inputs = subject.form(subject.table)
        for step in split(subject.model)[0]:
            inputs = step.transform(inputs)
        is_same = record.matches(TrainingRecord.of(inputs))
    return record if is_same else None


def _is_as_in_training(column: pd.Series, role: Role) -> bool:
    """By a number's mean, or by the share of a category's commonest label."""
    if isinstance(role, Numbers):
        mean = pd.to_numeric(column, errors="coerce").astype(np.float64).mean()
        return bool(np.isclose(mean, role.mean, rtol=1e-7, atol=1e-9 * role.scale))
    labels = column.dropna().astype(str).str.strip().str.lower()
    shares = labels[~labels.isin(role.marks)].value_counts(normalize=True)
    return bool(np.isclose(shares.max(), max(role.shares), atol=0.01))
