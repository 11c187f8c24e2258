"""The curve of a problem on `Samples`: refits below the number of rows in hand, and a law from there on."""

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._io.tables.copies import has_many_copies
from saddlecast._solvers.leave_one_out.outlook import FEWEST_ROWS, FURTHEST, GAIN_SIGNS, Outlook
from saddlecast._solvers.leave_one_out.refits import subsampled
from saddlecast._solvers.leave_one_out.task import Task

from .curve import Point, Regime
from .exact_fit import Objective, exact_fit, task_of

_NEARLY_ALL = 0.9  # From this share of the rows on, too few are left to measure a refit on.


def points_on_rows(
    objective: Objective, features: Array, targets: Array, sizes: NDArray[np.int64], seed: int
) -> list[Point]:
    in_hand = len(targets)
    if in_hand < min(FEWEST_ROWS, sizes.max()):
        raise ValueError(
            f"rows asks for {sizes.max():,}, but it takes {FEWEST_ROWS} rows to look further, not {in_hand}."
        )
    if sizes.max() > FURTHEST * in_hand:
        raise ValueError(
            f"rows asks for {sizes.max():,}, but {in_hand:,} rows can tell of at most {FURTHEST:g} times as many. "
            f"Ask for {int(FURTHEST * in_hand):,} or fewer. By then little of the gain is left."
        )
    if has_many_copies(features, targets):
        raise ValueError("Many rows are copies of others, which hides what new rows would gain. Drop the copies.")
    task = task_of(objective, features, targets)
    coefficients = exact_fit(objective, features, targets)
    outlook = None if coefficients is None else Outlook.of(task, coefficients, seed)
    if coefficients is None or outlook is None:
        most_separable = in_hand if coefficients is None else _NEARLY_ALL * in_hand
        return [Point.separable("fits") if size <= most_separable else Point.unknown() for size in sizes]
    if sizes.max() > outlook.furthest * in_hand:
        raise ValueError(
            f"rows asks for {sizes.max():,}, but the fit to these {in_hand:,} rows is too close to them to look past "
            f"{int(outlook.furthest * in_hand):,}: its loss on them is {outlook.loss_ratio:.1%} of that on rows left "
            "out. Ask for fewer, or raise the ridge or the radius."
        )
    regime = Regime.ZERO if objective.is_zero(coefficients) else Regime.FITTED
    return [
        _by_refits(task, outlook, size, seed)
        if size < _NEARLY_ALL * in_hand
        else Point(**outlook.at(size / in_hand)._asdict(), regime=regime, method=outlook.method)
        for size in sizes.tolist()
    ]


def _by_refits(task: Task, outlook: Outlook, size: int, seed: int) -> Point:
    found = subsampled(task, size, seed)
    if found is None:
        return Point.separable("fits")
    gains = GAIN_SIGNS[:, None] * (found.by_row - outlook.figures_in_hand)
    root = np.sqrt(task.size - 1)
    return Point(
        new=found.by_row.mean(axis=1),
        training=found.training,
        standard_error=np.hypot(found.by_row.std(axis=1) / root, found.scatter),
        gain=gains.mean(axis=1),
        gain_error=np.hypot(gains.std(axis=1) / root, found.scatter),
        regime=Regime.FITTED,
        method="fits",
    )
