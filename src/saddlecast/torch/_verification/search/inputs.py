"""Branching on the input, which suits a box with few sides, whatever the activations are."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from saddlecast.torch._verification.bounds.enclosure import ALL, Enclosure, by_crown, rows_at_once
from saddlecast.torch._verification.bounds.query import Query
from saddlecast.torch._verification.bounds.regions import Box
from saddlecast.torch._verification.graph.affine import Affine
from saddlecast.torch._verification.graph.forms import Forms
from saddlecast.torch._verification.graph.interval import Interval

from .branching import Examined, Parts

_CLIPS = 3  # Rounds in which a case's conditions shrink the box in turn.
_TIE_BREAK = 1e-12  # Where no side is to blame, the longest is halved.
_BARELY_POSITIVE = torch.finfo(torch.float64).tiny


@dataclass(frozen=True, eq=False)
class Boxes(Parts):
    """Boxes of inputs.

    Attributes:
        is_open: For each case, whether it may still be met.
        hidden_lower: Bounds on the inputs of the activations, side by side, from the box that held this one.
        hidden_upper: Likewise.
    """

    lower: Tensor
    upper: Tensor
    is_open: Tensor
    hidden_lower: Tensor
    hidden_upper: Tensor


class InputSplitter:
    """Cuts away what the linear bounds prove, and halves the rest along the side that loosens them most."""

    def __init__(self, query: Query, deadline: float) -> None:
        graph = query.graph
        self.width = min(512, rows_at_once(graph))
        self._query = query
        self._deadline = deadline
        self._quick = graph.to(torch.float32, query.offsets.device)
        self._activations = {
            index: node.inputs[0] for index, node in graph.nodes.items() if not isinstance(node.operation, Affine)
        }
        self._hidden = {value: graph.sizes[value] for value in self._activations.values()}
        self._sides = (query.region.hull.radius > 0).any(0).nonzero()[:, 0]
        self._directions = one_hot(self._sides, graph.sizes[0]).double()

    def roots(self) -> tuple[Boxes, Tensor]:
        query, hull = self._query, self._query.region.hull
        rows = torch.arange(len(query), device=hull.lower.device)
        unbounded = hull.lower.new_full((len(query), sum(self._hidden.values())), math.inf)
        is_open = torch.ones_like(query.offsets[..., 0], dtype=torch.bool)
        return Boxes(rows, hull.lower, hull.upper, is_open, -unbounded, unbounded), unbounded[:, 0].clone()

    def examine(self, parts: Boxes) -> Examined[Boxes]:
        query = replace(self._query[parts.rows], region=Box(Interval(parts.lower, parts.upper)))
        sizes = list(self._hidden.values())
        inherited = map(Interval, parts.hidden_lower.split(sizes, 1), parts.hidden_upper.split(sizes, 1))
        known = dict(zip(self._hidden, inherited, strict=True))
        enclosure = by_crown(query.graph, query.region, query.rounding, known, self._deadline)
        met: dict[int, Forms] = {}
        bound = enclosure.substitute(query.graph.output, Forms(query.objectives), met=met)
        linear = query.region.least(bound.forms) + bound.offset
        least = query.by_condition(torch.maximum(linear, enclosure.least_by_intervals(query.objectives)))

        slopes = bound.forms.dense().unflatten(1, query.offsets.shape[1:])
        clipped, is_empty = _clipped(query.region.hull, slopes, query.by_condition(bound.offset), query.rounding.own)
        is_open = parts.is_open & (least.amax(2) <= 0) & ~is_empty
        kept = is_open.any(1)
        spanned = (is_open | ~kept[:, None])[..., None]
        lower = clipped.lower.where(spanned, math.inf).amin(1)
        upper = clipped.upper.where(spanned, -math.inf).amax(1)
        box = Box(Interval(lower, upper))

        # The centres of the box's faces show what each side does. They and the worst corners may be counterexamples.
        steps = self._directions * box.hull.radius[:, None]
        centres = box.hull.centre[:, None]
        probes = torch.cat([centres - steps, centres + steps, box.minimisers(bound.forms)], dim=1)
        values = [value.reshape(*probes.shape[:2], -1) for value in self._quick.values(probes.flatten(0, 1).float())]
        margins, best = query.margins_at(values[-1]).min(1)
        points = probes[torch.arange(len(best)), best]

        # In each open case, the condition that is the nearest to being ruled out counts.
        counted = one_hot(least.argmax(2), least.shape[2]) * is_open[..., None]
        looseness = self._looseness(enclosure, met, values, counted.flatten(1).double())
        radii = box.hull.radius[:, self._sides]
        # Below the resolution of the model's own type, smaller boxes have the same bounds.
        divisible = (
            radii > query.rounding.arithmetic.roundoff * self._query.region.hull.magnitude[parts.rows][:, self._sides]
        )
        sides = self._sides[(looseness + _TIE_BREAK * radii).where(divisible, -1).argmax(1)]
        stuck = kept & ~divisible.any(1)

        hidden = [enclosure.ranges[value].map(lambda end: end.flatten(1)) for value in self._hidden]
        hidden_lower = torch.cat([each.lower for each in hidden], dim=1)
        hidden_upper = torch.cat([each.upper for each in hidden], dim=1)
        order = margins.argsort(descending=True)
        order = order[(kept & ~stuck)[order]]
        children = _halves(Boxes(parts.rows, lower, upper, is_open, hidden_lower, hidden_upper)[order], sides[order])
        settled = torch.full_like(margins, _BARELY_POSITIVE).masked_fill(stuck, -math.inf)
        return Examined(settled, children, points, margins.masked_fill(~kept, math.inf))

    def _looseness(self, enclosure: Enclosure, met: dict[int, Forms], values: list[Tensor], counted: Tensor) -> Tensor:
        """How much of the gap between the activations' lines is due to each side of each box.

        A unit costs its gap times its coefficient. The sides share that cost by how far each moves the unit's input.
        """
        count = len(self._sides)
        looseness = counted.new_zeros(len(counted), count)
        for index, source in self._activations.items():
            centres = [enclosure.ranges[each].centre for each in enclosure.graph.nodes[index].inputs]
            follow, one = enclosure.relaxations[index].follow, counted.new_ones(())
            gaps = follow(-one, ALL, *centres) - follow(one, ALL, *centres)
            costs = (counted[:, None] @ met[index].dense().abs())[:, 0] * gaps
            moved = values[source if values[source].shape == values[index].shape else index]
            moves = (moved[:, count : 2 * count] - moved[:, :count]).abs_()
            shares = moves.div_(moves.sum(1, keepdim=True) + 1e-30)
            looseness += (shares @ costs.float()[..., None])[..., 0]
        return looseness.nan_to_num(0)


def _clipped(box: Interval, slopes: Tensor, intercepts: Tensor, roundoff: float) -> tuple[Interval, Tensor]:
    """For each case, a box about the points where slopes·x + intercept ≤ 0 in every condition, and if there are none.

    A condition whose least value is −m can hold only within m/|slope| of the end of a side where it is least.
    """
    lower, upper = (end[:, None, None] for end in (box.lower, box.upper))
    allowance = roundoff * (torch.linalg.vecdot(slopes.abs(), box.magnitude[:, None, None]) + intercepts.abs())
    rising, falling = slopes.clamp(min=0), slopes.clamp(max=0)
    is_empty = torch.zeros_like(intercepts[..., 0], dtype=torch.bool)
    for _ in range(_CLIPS if slopes.shape[2] > 1 else 1):
        room = allowance - intercepts - torch.linalg.vecdot(rising, lower) - torch.linalg.vecdot(falling, upper)
        is_empty |= (room < 0).any(2)
        room = room.clamp(min=0)[..., None]
        highest = (lower + room / rising.abs()).nan_to_num(math.inf).amin(2, keepdim=True)
        lowest = (upper - room / falling.abs()).nan_to_num(-math.inf).amax(2, keepdim=True)
        lower, upper = torch.maximum(lower, lowest), torch.minimum(upper, highest)
        is_empty |= (lower > upper).any(3)[..., 0]
    return Interval(lower[:, :, 0], upper[:, :, 0]), is_empty


def _halves(boxes: Boxes, sides: Tensor) -> Boxes:
    """Both halves of each box, next to each other."""
    children = boxes[torch.arange(len(boxes), device=sides.device).repeat_interleave(2)]
    middle = boxes.lower.lerp(boxes.upper, 0.5).gather(1, sides[:, None])
    children.upper[0::2].scatter_(1, sides[:, None], middle)
    children.lower[1::2].scatter_(1, sides[:, None], middle)
    return children
