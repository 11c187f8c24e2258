"""Refuses a threat whose amounts are in a table's own units when its columns have been through a scaler.

The last step of a pipeline cannot see the steps before it. But a scaler leaves an exact mark on a column, which no
measurement has by chance, and beside that mark an amount in the raw units is far too large.
"""

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import Matrix, dense
from saddlecast._tabular.threats import EncodedThreat, Move

_EXACT = 1e-5  # Scalers keep float32 columns in float32.
_FEWEST_ROWS = 10  # Fewer, typed by hand, may bear a mark by chance.


def refuse_scaled_columns(table: Matrix, threat: EncodedThreat) -> None:
    """`refuse_scaled_column`, for each column that the threat moves."""
    moves = {position: move for position, move in sorted(threat.raw.moves.items()) if move.down.size or move.up.size}
    if sparse.issparse(table):
        table = table.tocsc()
    for feature, (position, move) in zip(threat.moving, moves.items(), strict=True):
        if _may_be_raw(move):  # Otherwise the column need not be read.
            refuse_scaled_column(threat.raw.names[position], dense(table[:, [feature]]).ravel(), move)


def refuse_scaled_column(name: object, cells: Array, move: Move) -> None:
    """Raise if these finite cells have been scaled, and their rule makes sense only before that."""
    if mark := _conflicting_mark(cells, move):
        raise ValueError(
            f"Column {name!r} has been scaled to {mark}, but by its rule it {move.describe(1.0)}. "
            "A threat is in the units of the estimator's own input, so remove the scaler: none is needed. "
            "If you do mean scaled units, give amounts below 1 and multiply them by radius."
        )


def _may_be_raw(move: Move) -> bool:
    return _largest_amount(move) >= 1 or move.down.percent or move.up.percent


def _largest_amount(move: Move) -> float:
    """Of those that are in the column's units."""
    return max((amount.size for amount in (move.down, move.up) if not amount.percent), default=0.0)


def _conflicting_mark(cells: Array, move: Move) -> str | None:
    """What a scaler has made of the column, if one has and the move cannot be meant for the result."""
    if len(cells) < _FEWEST_ROWS or not _may_be_raw(move):
        return None
    large = _largest_amount(move) >= 1
    percent = move.down.percent or move.up.percent  # Centring moves the zero from which a percentage is measured.
    if _is(cells.std(), 1) or _is(cells.std(ddof=1), 1):
        return "a standard deviation of 1" if large or (percent and _is(cells.mean(), 0)) else None
    if cells.min() < 0 < cells.max() and _is(np.median(cells), 0) and (cells % 1).any():
        lower, upper = np.quantile(cells, [0.25, 0.75])
        if _is(upper - lower, 1) and (large or percent):
            return "a median of 0 and an interquartile range of 1"
    if _is(np.abs(cells).max(), 1) and _largest_amount(move) > 1 and (cells % 1).any():
        return "a largest size of 1"
    return None


def _is(value: float, exact: float) -> bool:
    return bool(abs(value - exact) < _EXACT)
