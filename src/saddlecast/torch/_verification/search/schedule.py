"""Which way of branching a query gets, and how its rows share the time."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from saddlecast.torch._verification.bounds.enclosure import OutOfTimeError, rows_at_once
from saddlecast.torch._verification.bounds.query import Query
from saddlecast.torch._verification.bounds.regions import Ball
from saddlecast.torch._verification.graph.affine import Affine

from .branching import Confirm, Splitter, branch
from .inputs import InputSplitter
from .units import UnitSplitter

_FEW_INPUTS = 10  # Heuristic: with more that can move, halving one side gains too little.
_FIRST_BUDGET, _BUDGET_GROWTH = 100, 8
_PARTS_A_GROUP = 3200  # Rows in a group advance together, so the deadline may find them all half done.


def search(make_query: Callable[[Tensor], Query], rows: Tensor, confirm: Confirm, deadline: float) -> dict[int, float]:
    """Branch on these rows, the most promising first, and return a positive margin for each that is proved.

    Each round gives every row that is left a budget of parts, and the next a larger one, so that no hard row can use up
    the time of the easy ones. Rows whose parts multiplied the least go first.
    `confirm` hears of every likely counterexample.
    """
    proved: dict[int, float] = {}
    budget: float = _FIRST_BUDGET
    with torch.no_grad(), suppress(OutOfTimeError):
        while len(rows) and time.monotonic() < deadline:
            budget = math.inf if len(rows) == 1 else budget
            unfinished, growths = [], []
            together = max(1, int(_PARTS_A_GROUP / budget))
            for group in rows.split(min(together, rows_at_once(make_query(rows[:1]).graph))):
                if time.monotonic() > deadline:
                    return proved
                splitter = _splitter(make_query(group), deadline)
                outcome = branch(splitter, _within(group, confirm), budget=budget, deadline=deadline)
                is_proved = outcome.margins > 0
                proved.update(zip(group[is_proved].tolist(), outcome.margins[is_proved].tolist(), strict=True))
                unfinished.append(group[outcome.unfinished])
                growths.append(outcome.growth[outcome.unfinished])
            rows = torch.cat(unfinished)[torch.cat(growths).argsort(stable=True)]
            budget *= _BUDGET_GROWTH
    return proved


def _within(group: Tensor, confirm: Confirm) -> Confirm:
    """`confirm`, for rows that are numbered within a group."""
    return lambda rows, points: confirm(group[rows], points)


def _splitter(query: Query, deadline: float) -> Splitter:
    operations = [node.operation for node in query.graph.nodes.values()]
    is_affine = all(isinstance(operation, Affine) for operation in operations)
    moving = int((query.region.hull.radius > 0).any(0).sum())
    if 0 < moving <= _FEW_INPUTS and not isinstance(query.region, Ball) and not is_affine:
        return InputSplitter(query, deadline)
    return UnitSplitter(query, deadline)
