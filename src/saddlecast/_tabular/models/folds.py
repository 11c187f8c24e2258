"""Held-out folds, on which a model's size or its kind is chosen. Copies of a row are held out together."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Indices = NDArray[np.intp]

# All are heuristics.
_ENOUGH_ROWS = 10_000  # So many held-out rows settle a choice, and more folds would only cost time.
_FEW_REPEATS = 0.01  # A share of repeated rows that cannot sway a held-out figure.
_BY_CHANCE = 1e-6  # A row that should recur less often is a copy. Correlated columns make chance repeats far commoner.
_DISAGREEING = 0.05  # Copies share their target. If a greater share of the suspects do not, none is a copy.


def held_out_folds(
    strata: np.ndarray, originals: Indices, count: int, rng: np.random.Generator
) -> list[NDArray[np.bool_]]:
    """Masks of `count` folds, or of the first few if those hold enough rows.

    The `originals` are dealt out in the order of `strata`, so each fold has a like share of every class, or of every
    stretch of a regression's targets.
    """
    shuffled = rng.permutation(np.unique(originals))
    fold = np.empty(len(strata), dtype=np.intp)
    fold[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(shuffled)) % count
    needed = math.ceil(count * _ENOUGH_ROWS / len(shuffled))
    return [fold[originals] == one for one in range(min(count, needed, len(shuffled)))]


def originals_of(rows: pd.DataFrame | np.ndarray | sparse.sparray, targets: np.ndarray) -> Indices:
    """For each row, the position of the row that it copies, as after oversampling; or else its own position.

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
