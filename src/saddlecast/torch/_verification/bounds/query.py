"""What is to be proved, and the bounds that try without any search."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from saddlecast.torch._verification.graph.graph import Graph
from saddlecast.torch._verification.graph.operation import Rows
from saddlecast.torch._verification.graph.rounding import Rounding

from .enclosure import by_crown, by_guess, by_intervals, rows_at_once
from .regions import Box

_LARGE_GRAPH = 4000  # Entries in all values. Below that, a guess costs nearly as much as the bound.


@dataclass(frozen=True, eq=False)
class Query:
    """For each row, the claim that no input in its region meets any of its cases.

    An input meets a case if its output y has weights·y + offset ≤ 0 in all the case's conditions. For a classifier,
    each wrong class is a case, with one condition. The margin of an input is the least over the cases of the greatest
    over their conditions, so the claim is that every margin is positive.

    Attributes:
        weights: Of shape (rows, cases, conditions, outputs).
        offsets: Of shape (rows, cases, conditions).
    """

    graph: Graph
    rounding: Rounding
    region: Box
    weights: Tensor
    offsets: Tensor

    def __len__(self) -> int:
        return len(self.region)

    def __getitem__(self, rows: Rows) -> "Query":
        return replace(self, region=self.region[rows], weights=self.weights[rows], offsets=self.offsets[rows])

    @property
    def objectives(self) -> Tensor:
        """The weights of all conditions, of shape (rows, cases × conditions, outputs)."""
        return self.weights.flatten(1, 2)

    def by_condition(self, products: Tensor) -> Tensor:
        """weights·y + offset, given objectives·y or a lower bound on it. NaN proves nothing, and becomes −∞."""
        return (products.view(self.offsets.shape) + self.offsets).nan_to_num(-math.inf, -math.inf, -math.inf)

    def margins(self, products: Tensor) -> Tensor:
        """Each row's margin, given the same."""
        return self.by_condition(products).amax(2).amin(1)

    def margins_at(self, outputs: Tensor) -> Tensor:
        """The margins of outputs of shape (rows, points, outputs), with no allowance for rounding."""
        products = outputs @ self.objectives.to(outputs.dtype).mT
        return (products.unflatten(2, self.offsets.shape[1:]) + self.offsets[:, None]).amax(3).amin(2)


def interval_bound(query: Query) -> Tensor:
    enclosure = by_intervals(query.graph, query.region, query.rounding)
    return query.margins(enclosure.least_by_intervals(query.objectives))


def crown_bound(query: Query) -> Tensor:
    enclosure = by_crown(query.graph, query.region, query.rounding)
    return query.margins(enclosure.least_by_crown(query.objectives))


def guessed_margins(query: Query) -> Tensor:
    """A cheap and optimistic guess at `crown_bound`. It proves nothing."""
    guess = by_guess(query.graph, query.region, query.rounding)
    return query.margins(guess.least_by_crown(query.objectives))


def crown_bound_if_hopeful(query: Query) -> Tensor:
    """In a large network, CROWN skips the rows that even an optimistic guess at its result leaves unproved."""
    if sum(query.graph.sizes[1:]) < _LARGE_GRAPH:
        return crown_bound(query)
    hopeful = guessed_margins(query) > 0
    margins = query.offsets.new_full((len(query),), -math.inf)
    if hopeful.any():
        margins[hopeful] = crown_bound(query[hopeful])
    return margins


BOUNDS: dict[str, Callable[[Query], Tensor]] = {"intervals": interval_bound, "crown": crown_bound_if_hopeful}
"""Each gives a lower bound on every row's margin. They are tried in this order, each on the rows still unproved."""


def bound_margins(query: Query, hopeless: Tensor | None = None) -> Tensor:
    """The best lower bound on each margin. Rows that are known to be `hopeless` get only the cheapest."""
    margins = query.offsets.new_full((len(query),), -math.inf)
    rows = torch.arange(len(query), device=margins.device)
    for bound in BOUNDS.values():
        for group in rows.split(rows_at_once(query.graph)) if len(rows) else ():
            margins[group] = torch.maximum(margins[group], bound(query[group]))
        rows = rows[margins[rows] <= 0]
        if hopeless is not None:
            rows = rows[~hopeless[rows]]
    return margins
