"""What `"auto"` means for the radius and the ridge: both act on standardised columns, so that units do not matter."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import BLOCK_CELLS, Mask, extremes, weighted_squares

from .training import TrainingSet

FEWEST_ROWS = 5  # Heuristic, as in the chi-squared test: fewer do not determine a coefficient.
_ROUNDING = 1e-13  # A spread this small beside the values themselves is no spread.


def column_scales(training: TrainingSet) -> Array:
    """Each column's standard deviation, over the root of its share of cells that are not zero.

    That is the plain deviation for a measurement, and about the size of the filled cells for a flag or a word count,
    whose few rows would otherwise be stretched until they decided the fit. Without an intercept, deviations are from 0.
    """
    squares = weighted_squares(training.table, training.shares)
    variances = training.variances if training.intercept else squares
    varies = variances > _ROUNDING**2 * squares
    if not varies.any():
        return np.ones(len(squares))
    filled = weighted_squares(training.table != 0, training.shares)
    scales = np.sqrt(variances[varies] / filled[varies])
    every = np.full(len(squares), scales.max())  # Any would do for a constant column.
    every[varies] = scales
    return every


def standardised(training: TrainingSet) -> TrainingSet:
    return training.rescaled(column_scales(training))


def with_ridge(training: TrainingSet) -> TrainingSet:
    """With a ridge of 1/rows on the standardised columns: for a classifier, a standard normal prior on each weight."""
    return replace(standardised(training), ridge=1 / training.effective_rows)


def needs_ridge(training: TrainingSet) -> bool:
    """Whether too few rows bear on some coefficient. A norm's attack restrains the columns that it covers."""
    loose = ~training.attacked if training.threat is None else np.ones_like(training.attacked)
    if not loose.any():
        return False
    if training.effective_rows < FEWEST_ROWS * loose.sum():
        return True
    return bool((_rare_columns(training) & loose).any())


def _rare_columns(training: TrainingSet) -> Mask:
    """The columns that leave their least or greatest value, or zero if they are sparse, on few rows of some class."""
    table = training.table
    low, high = extremes(table)
    varies = low < high
    counts = training.class_members * (training.shares * training.effective_rows)
    if sparse.issparse(table):
        return varies & ((counts @ (table != 0)).min(axis=0) < FEWEST_ROWS)
    departures = np.zeros((2, len(counts), len(low)))
    height = BLOCK_CELLS // len(low) + 1
    for start in range(0, len(table), height):
        rows = slice(start, start + height)
        departures += counts[:, rows] @ np.array([table[rows] > low, table[rows] < high])
        rare = varies & (departures.min(axis=(0, 1)) < FEWEST_ROWS * (1 - 1e-9))
        if not rare.any():
            break
    return rare
