"""Sound bounds on every value of a graph: by intervals, or by linear bounds carried back to the input (CROWN).

Each value is its operation's exact result plus an error, which is the model's rounding. A bound treats that error as
one more input, and charges it through the value's own coefficients. Rounding is therefore amplified no more than the
network amplifies anything.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from saddlecast.torch._verification.graph.affine import Affine
from saddlecast.torch._verification.graph.forms import Forms
from saddlecast.torch._verification.graph.graph import Graph
from saddlecast.torch._verification.graph.interval import Interval
from saddlecast.torch._verification.graph.operation import Relaxation, Rows
from saddlecast.torch._verification.graph.rounding import Rounding

from .regions import Ball, Box

_COEFFICIENTS = 2**17  # How many to hold in one tensor: few enough to stay in a CPU's cache.
_FEWEST_FORMS = 16  # At once, however large the layers are, so that their weights are not read for each form.
_ENTRIES = 2**20  # Of all values, over all the rows of one enclosure. Each takes about 100 bytes.
_SAMPLED_UNITS = 6
_OPTIMISM = 0.7
ALL = slice(None)


class LinearBound(NamedTuple):
    """forms·h + offset, a lower bound in terms of an earlier value h. Its widest step had `width` coefficients."""

    forms: Forms
    offset: Tensor
    width: int


@dataclass(eq=False)
class Enclosure:
    """What is known of each value of a graph, over a batch of regions.

    Attributes:
        ranges: Each value's, with its rounding.
        errors: The allowance for each value that rounds, of shape (rows, entries).
        relaxations: The linear bounds on each node.
    """

    graph: Graph
    region: Box
    rounding: Rounding
    ranges: list[Interval] = field(default_factory=list)
    errors: dict[int, Tensor] = field(default_factory=dict)
    relaxations: dict[int, Relaxation] = field(default_factory=dict)

    def substitute(
        self, value: int, forms: Forms, rows: Rows = ALL, *, down_to: int = 0, met: dict[int, Forms] | None = None
    ) -> LinearBound:
        """Bound forms on one value from below by forms on an earlier one, through which all its paths must pass.

        `met`, if given, collects the forms on each value on the way.
        """
        pending = {value: forms}
        offset = forms.coefficients.new_zeros(forms.coefficients.shape[:2])
        width = 0
        for index in range(value, down_to, -1):
            if index not in pending:
                continue
            forms = pending.pop(index)
            if met is not None:
                met[index] = forms
            if index in self.errors:
                offset = offset - forms.abs().at(self.errors[index][rows])
            substituted = self.relaxations[index].substitute(forms, rows)
            offset = offset + substituted.offset
            for source, part in zip(self.graph.nodes[index].inputs, substituted.forms, strict=False):
                pending[source] = pending[source] + part if source in pending else part
                width = max(width, part.coefficients.shape[2])
        if down_to not in pending:  # The value is a constant.
            pending[down_to] = Forms(offset.new_zeros(*offset.shape, self.graph.sizes[down_to]))
        if down_to == 0 and 0 in self.errors:
            offset = offset - pending[0].abs().at(self.errors[0][rows])
        return LinearBound(pending[down_to], offset, width)

    def follow(self, points: Tensor, met: dict[int, Forms], rows: Rows) -> list[Tensor]:
        """Every value at these inputs, if each node were the bound that `substitute` took for one form a row.

        At the inputs where the bound is least, each value is the bound's gradient in that value's coefficients.
        """
        values = [points]
        for index, node in self.graph.nodes.items():
            inputs = (values[source] for source in node.inputs)
            values.append(self.relaxations[index].follow(met[index].dense()[:, 0], rows, *inputs).flatten(1))
        return values

    def least(self, value: int, forms: Forms, rows: Rows = ALL) -> Tensor:
        """A lower bound on forms of one value over the region, by linear bounds."""
        bound = self.substitute(value, forms, rows)
        return self.region[rows].least(bound.forms) + bound.offset

    def least_by_intervals(self, objectives: Tensor) -> Tensor:
        """A lower bound on objectives·output, for which only a last linear layer is substituted."""
        features = self.graph.features
        box = self.region if features == 0 else Box(self.ranges[features].map(lambda end: end.flatten(1)))
        least = objectives.new_empty(objectives.shape[:2])
        for rows, columns in _blocks(least.shape, self.graph.sizes[features]):
            bound = self.substitute(self.graph.output, Forms(objectives[rows, columns]), rows, down_to=features)
            least[rows, columns] = box[rows].least(bound.forms) + bound.offset
        return least

    def least_by_crown(self, objectives: Tensor) -> Tensor:
        """A lower bound on objectives·output: the better of the linear bound and the intervals'."""
        least = objectives.new_empty(objectives.shape[:2])
        for rows, columns in _blocks(least.shape, max(self.graph.sizes)):
            least[rows, columns] = self.least(self.graph.output, Forms(objectives[rows, columns]), rows)
        return torch.maximum(least, self.least_by_intervals(objectives))


class OutOfTimeError(Exception):
    """The deadline passed while bounds were being computed."""


def by_intervals(graph: Graph, region: Box, rounding: Rounding) -> Enclosure:
    """Ranges by interval arithmetic alone. Only affine nodes get linear bounds."""
    enclosure = _started(graph, region, rounding)
    for index, node in graph.nodes.items():
        if isinstance(node.operation, Affine):
            enclosure.relaxations[index] = node.operation
        _propagate(enclosure, index)
    return enclosure


def by_crown(
    graph: Graph, region: Box, rounding: Rounding, known: dict[int, Interval] | None = None, deadline: float = math.inf
) -> Enclosure:
    """Ranges by intervals, narrowed by linear bounds wherever that tightens an activation's own.

    Args:
        known: Flat ranges that some values are known to keep, as from a larger region.
        deadline: On the clock of `time.monotonic`. Past it, `OutOfTimeError` is raised.
    """
    return _relaxed(graph, region, rounding, partial(_narrow, deadline=deadline), known or {})


def by_guess(graph: Graph, region: Box, rounding: Rounding) -> Enclosure:
    """An optimistic guess at `by_crown`, at a small part of its cost. It is not sound, and can only advise.

    A few units of each layer are narrowed, and the others are taken to narrow by the same factor and somewhat more.
    """
    centres = graph.values(region.hull.centre)

    def narrow_a_few(enclosure: Enclosure, value: int, loose: Tensor) -> None:
        wide = enclosure.ranges[value]
        spacing = (loose.sum(1, keepdim=True) / _SAMPLED_UNITS).ceil().clamp(min=1).long()
        sampled = loose & (loose.cumsum(1) % spacing == 0)
        _narrow(enclosure, value, sampled)
        before, after = ((each.radius.flatten(1) * sampled).sum(1) for each in (wide, enclosure.ranges[value]))
        factor = (_OPTIMISM * after / before).nan_to_num(1).view(-1, *[1] * (wide.lower.ndim - 1))
        enclosure.ranges[value] = wide.map(lambda end: centres[value].reshape(end.shape).lerp(end, factor))

    return _relaxed(graph, region, rounding, narrow_a_few, {})


def _relaxed(
    graph: Graph,
    region: Box,
    rounding: Rounding,
    narrow: Callable[[Enclosure, int, Tensor], None],
    known: dict[int, Interval],
) -> Enclosure:
    """Give each node its linear bounds in turn, after a chance to narrow the loose units of its input."""
    enclosure = _started(graph, region, rounding)
    # Intervals are exact on a box up to the first operation that mixes entries, and through it.
    mixings = [1 if isinstance(region, Ball) else 0]
    for index, node in graph.nodes.items():
        operation = node.operation
        source = node.inputs[0]
        if mixings[source] > 1 and (loose := operation.loose_units(enclosure.ranges[source])) is not None:
            narrow(enclosure, source, loose)
        enclosure.relaxations[index] = operation.relax(rounding, *(enclosure.ranges[each] for each in node.inputs))
        _propagate(enclosure, index)
        if index in known:
            shape = enclosure.ranges[index].lower.shape
            enclosure.ranges[index] &= Interval(known[index].lower.view(shape), known[index].upper.view(shape))
        mixings.append(max(mixings[each] for each in node.inputs) + operation.mixes)
    return enclosure


def rows_at_once(graph: Graph) -> int:
    """How many rows one enclosure should hold."""
    return max(1, _ENTRIES // sum(graph.sizes))


def _started(graph: Graph, region: Box, rounding: Rounding) -> Enclosure:
    """The input is a point of the region, rounded to the model's type."""
    size = region.hull.magnitude
    if isinstance(region, Ball):
        size = size + region.radii
    error = rounding.chain(2, size)
    box = region.hull.widened(error).map(lambda end: end.view(-1, *graph.input_shape))
    return Enclosure(graph, region, rounding, [box], {0: error})


def _propagate(enclosure: Enclosure, index: int) -> None:
    """Add the next value's interval and its allowance."""
    node = enclosure.graph.nodes[index]
    inputs = [enclosure.ranges[source] for source in node.inputs]
    exact = node.operation.interval(*inputs).map(lambda end: end.reshape(-1, *node.shape))
    error = node.operation.error(enclosure.rounding, exact, *inputs)
    if error is None:
        enclosure.ranges.append(exact)
    else:
        enclosure.errors[index] = error.flatten(1)
        enclosure.ranges.append(exact.widened(error.reshape(exact.lower.shape)))


def _narrow(enclosure: Enclosure, value: int, loose: Tensor, deadline: float = math.inf) -> None:
    """Bound both ends of the loose units of one value by linear bounds."""
    counts, order = loose.sum(1).sort(descending=True)
    if counts[0] == 0:
        return
    shape = enclosure.graph.shapes[value]
    ranked = loose.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    lower = enclosure.ranges[value].lower.flatten(1).clone()
    upper = enclosure.ranges[value].upper.flatten(1).clone()
    units_at_once = max(_FEWEST_FORMS, _COEFFICIENTS // _width(enclosure, value)) // 2

    # Rows with about as many loose units go together. Those with fewer bound a few more than they need.
    start = 0
    while start < len(order) and (count := int(counts[start])):
        rows = order[start : start + max(1, units_at_once // count)]
        for units in ranked[rows, :count].split(units_at_once, dim=1):
            if time.monotonic() > deadline:
                raise OutOfTimeError
            ones = lower.new_ones(units.shape)
            forms = Forms.of_units(units.repeat(1, 2), torch.cat([ones, -ones], dim=1), shape)
            least, least_negated = enclosure.least(value, forms, rows).chunk(2, dim=1)
            places = rows[:, None], units
            lower[places] = torch.maximum(lower[places], least)
            upper[places] = torch.minimum(upper[places], -least_negated)
        start += len(rows)
    enclosure.ranges[value] = Interval(lower.view(-1, *shape), upper.view(-1, *shape))


def _width(enclosure: Enclosure, value: int) -> int:
    """The most coefficients that the bound of one unit needs. On a feature map, a trial tells."""
    graph = enclosure.graph
    if len(graph.shapes[value]) != 3:
        return max(graph.sizes[: value + 1])
    one = enclosure.region.hull.lower.new_ones(1, 1)
    return enclosure.substitute(value, Forms.of_units((one - 1).long(), one, graph.shapes[value]), slice(1)).width


def _blocks(shape: torch.Size, width: int) -> Iterator[tuple[slice, slice]]:
    """Cut a table of forms, (rows, forms), into blocks that are small enough."""
    rows, forms = shape
    at_once = max(_FEWEST_FORMS, _COEFFICIENTS // width)
    height = max(1, at_once // forms)
    for top in range(0, rows, height):
        for left in range(0, forms, at_once):
            yield slice(top, top + height), slice(left, left + at_once)
