"""The loop of branch and bound. A `Splitter` says what a part of a region is, and how it is bounded and divided."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import torch
from torch import Tensor

from saddlecast.torch._verification.bounds.enclosure import OutOfTimeError
from saddlecast.torch._verification.graph.operation import Rows

_MOST_BYTES = 2**29

Confirm = Callable[[Tensor, Tensor], Tensor]
"""Given some rows and a flat point for each, says at which of the points the real model breaks the claim."""


@dataclass(frozen=True, eq=False)
class Parts:
    """Parts of the rows' regions. A subclass adds tensors, which like `rows` have an entry for each part."""

    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def nbytes(self) -> int:
        return sum(getattr(self, field.name).nbytes for field in fields(self))

    def __getitem__(self, chosen: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(torch.cat([getattr(self, name), getattr(other, name)]) for name in names))


PartsType = TypeVar("PartsType", bound=Parts)


class Examined(NamedTuple, Generic[PartsType]):
    """What became of some parts.

    Attributes:
        settled: For each part, a lower bound on the margin over whatever of it is in no child: +∞ if that is nothing.
            It is not positive if a part can be neither proved nor divided.
        children: With those to examine first at the end.
        points: For each part, the input that seems the nearest to a counterexample.
        margins: At those points.
    """

    settled: Tensor
    children: PartsType
    points: Tensor
    margins: Tensor


class Splitter(Protocol[PartsType]):
    """A way to divide the regions of one query."""

    width: int
    """How many parts to examine at once."""

    def roots(self) -> tuple[PartsType, Tensor]:
        """The first parts, and for each row a lower bound on the margin in whatever they leave out."""

    def examine(self, parts: PartsType) -> Examined[PartsType]: ...


class Outcome(NamedTuple):
    """What became of each row.

    Attributes:
        margins: A positive lower bound on its margin, or else −∞.
        unfinished: Whether more work could settle it.
        growth: How many new parts came of each that was examined. The fewer, the nearer it is to a proof.
    """

    margins: Tensor
    unfinished: Tensor
    growth: Tensor


def branch(splitter: Splitter[PartsType], confirm: Confirm, *, budget: float, deadline: float) -> Outcome:
    """Examine parts depth first, until each row is proved, is broken, or has had `budget` parts.

    If the waiting parts fill too much memory, the row that has the most of them is given up.
    """
    roots, least = splitter.roots()
    waiting = [roots[roots.rows.argsort(descending=True, stable=True)]]  # The first row on top.
    examined = torch.zeros_like(least)
    children = torch.zeros_like(least)
    unfinished = torch.zeros_like(least, dtype=torch.bool)
    while waiting and time.monotonic() < deadline:
        parts = _pop(waiting, splitter.width, (least > 0) & ~unfinished)
        if not len(parts):
            break
        try:
            result = splitter.examine(parts)
        except OutOfTimeError:
            waiting.append(parts)
            break
        least.scatter_reduce_(0, parts.rows, result.settled.nan_to_num(-math.inf, math.inf, -math.inf), "amin")
        for row in parts.rows[result.margins <= 0].unique():
            best = result.margins.where(parts.rows == row, math.inf).nan_to_num(math.inf).argmin()
            if confirm(row[None], result.points[best, None]).item():
                least[row] = -math.inf
        examined += parts.rows.bincount(minlength=len(least))
        children += result.children.rows.bincount(minlength=len(least))
        waiting.append(result.children)
        unfinished[result.children.rows[examined[result.children.rows] >= budget]] = True
        if sum(each.nbytes for each in waiting) > _MOST_BYTES:
            least[torch.cat([each.rows for each in waiting]).bincount().argmax()] = -math.inf
            waiting = [each[least[each.rows] > 0] for each in waiting]
    for parts in waiting:
        unfinished[parts.rows] = True
    return Outcome(least.where((least > 0) & ~unfinished, -math.inf), unfinished & (least > 0), children / examined)


def _pop(waiting: list[PartsType], count: int, is_open: Tensor) -> PartsType:
    """Take up to that many parts from the top of the stack. Those of rows that are no longer open are dropped."""
    taken = waiting[-1][:0]
    while waiting and len(taken) < count:
        top = waiting.pop()
        split = max(0, len(top) - (count - len(taken)))
        if split:
            waiting.append(top[:split])
        top = top[split:]
        taken = top[is_open[top.rows]] + taken
    return taken
