"""Finds the rows that are copies of others, as after oversampling. They are no new evidence."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from saddlecast._core.checks import Indices

Features: TypeAlias = pd.DataFrame | np.ndarray | sparse.sparray

# All are heuristics.
_FEW_REPEATS = 0.01  # A share of repeated rows that cannot sway a held-out figure.
_BY_CHANCE = 1e-6  # A row that should recur less often is a copy. Correlated columns make chance repeats far commoner.
_DISAGREEING = 0.05  # Copies share their target. If a greater share of the suspects do not, none is a copy.
_MANY_COPIES = 0.1


def has_many_copies(rows: Features, targets: np.ndarray) -> bool:
    """Whether leaving a row out says too little, since it often still acts through a copy."""
    return len(np.unique(originals_of(rows, targets))) < (1 - _MANY_COPIES) * len(targets)


def originals_of(rows: Features, targets: np.ndarray) -> Indices:
    """For each row, the position of the row that it copies, or else its own position.

    A model that has seen one copy would be flattered by another. But in a table of few different values, new rows
    repeat old ones too. So a repeat is a copy only if the frequencies of its cells make it unlikely by chance.
    """
    own = np.arange(len(targets))
    if sparse.issparse(rows):
        return own
    frame = pd.DataFrame(rows, copy=False)
    pattern = np.zeros(len(frame), dtype=np.intp)
    for _, column in frame.items():
        pattern, distinct = pd.factorize(pattern * len(frame) + _codes(column))
        if len(distinct) >= (1 - _FEW_REPEATS) * len(frame):
            return own
    _, first, sizes = np.unique(pattern, return_index=True, return_counts=True)
    suspect = (sizes > 1) & (_expected_repeats(frame.iloc[first]) < _BY_CHANCE)
    disagreeing = np.bincount(pattern, targets != targets[first][pattern]) > 0
    if (suspect & disagreeing).sum() > _DISAGREEING * suspect.sum():
        return own
    return np.where(suspect[pattern], first[pattern], own)


def _expected_repeats(distinct: pd.DataFrame) -> NDArray[np.float64]:
    """How many of the other rows would equal each one, if the columns were independent."""
    others = max(len(distinct) - 1, 1)
    expected = np.full(len(distinct), float(others))
    for _, column in distinct.items():
        codes = _codes(column)
        expected *= (np.bincount(codes)[codes] - 1) / others
    return expected


def _codes(column: pd.Series) -> Indices:
    return pd.factorize(column, use_na_sentinel=False)[0]
