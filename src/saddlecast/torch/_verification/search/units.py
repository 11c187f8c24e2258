"""Branching on the signs of ReLUs and other hinges, with tuned slopes and a multiplier for each split.

This is α-CROWN (Xu and others, 2021) and β-CROWN (Wang and others, 2021), with the hidden ranges of the whole region.
Any slopes and multipliers give a valid bound. So they are sought in float32, and the bound is then computed soundly.
"""

import math
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from saddlecast.torch._verification.bounds.enclosure import Enclosure, by_crown
from saddlecast.torch._verification.bounds.query import Query
from saddlecast.torch._verification.graph.forms import Forms
from saddlecast.torch._verification.graph.graph import Graph, Node
from saddlecast.torch._verification.graph.interval import Interval
from saddlecast.torch._verification.graph.nonlinear import Hinge
from saddlecast.torch._verification.graph.operation import Rows, Substituted

from .branching import Examined, Parts

_STEPS = 5  # Of Adam, for each part. A child starts from its parent's result.
_RETUNINGS = 10
_TILT_RATE = 0.2
_MULTIPLIER_RATE = 0.6
_MIXTURE_RATE = 0.3
_DECAY = 0.9
_ENTRIES = 2**19  # Of all values, over the parts that are examined at once.
_Record = TypeVar("_Record")


@dataclass(frozen=True, eq=False)
class SignedParts(Parts):
    """The inputs at which some hinges lie on given sides of their knees, for one case of the query.

    Attributes:
        sides: For each unit of every hinge: 1 for right of the knee, −1 for left, and 0 if it is not split.
        tilts: For each unit, the slope of its line through the knee, from 0 for the left piece's to 1 for the right's.
        multipliers: For each unit, the Lagrange multiplier of its split.
        mixture: The logarithms of the weights with which the case's conditions are averaged.
        retunings: How often it was examined again for want of a unit to split.
    """

    cases: Tensor
    sides: Tensor
    tilts: Tensor
    multipliers: Tensor
    mixture: Tensor
    retunings: Tensor


@dataclass(frozen=True, eq=False)
class _Chords:
    """The chord slope·x + intercept + bend·rise of each unit in each part.

    Attributes:
        bend: The right piece's slope less the left's.
        share: How much of the unit's range lies right of the knee.
        is_open: 1 if the range spans the knee, and otherwise 0.
    """

    knee: Tensor
    bend: Tensor
    sides: Tensor
    share: Tensor
    slope: Tensor
    intercept: Tensor
    rise: Tensor
    is_open: Tensor


@dataclass(frozen=True, eq=False)
class _SplitHinge:
    """A hinge's linear bounds in each part, less pull·(x − knee), which is not negative in that part.

    The line through the knee is the chord plus bend·(turn·(x − knee) − rise). `slack` allows for float64's rounding.
    """

    knee: Tensor
    bend: Tensor
    slope: Tensor
    intercept: Tensor
    rise: Tensor
    turn: Tensor
    pull: Tensor
    slack: Tensor | None

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        coefficients = forms.dense()[:, 0]
        bent = coefficients * self.bend
        about_knee = bent.relu().mul_(self.turn).sub_(self.pull)
        offset = torch.linalg.vecdot(bent.clamp_(max=0), self.rise)
        if self.knee.any():
            offset += torch.linalg.vecdot(coefficients, self.intercept) - about_knee @ self.knee
        if self.slack is not None:
            offset -= torch.linalg.vecdot(coefficients.abs() + self.pull.abs(), self.slack)
        return Substituted([Forms(about_knee.addcmul_(coefficients, self.slope)[:, None])], offset[:, None])

    def follow(self, coefficients: Tensor, rows: Rows, *values: Tensor) -> Tensor:
        x = values[0].flatten(1)
        on_tangent = (coefficients * self.bend).sign_().relu_()
        above_line = self.rise.lerp((x - self.knee).mul_(self.turn), on_tangent)
        return torch.addcmul(self.intercept, self.slope, x).addcmul_(self.bend, above_line)


class _Estimate(NamedTuple):
    """Each part's bound in float32, and where it is least.

    Attributes:
        points: The inputs there.
        past_knee: For each unit, its input there less its knee, if every hinge were its linear bound.
        conditions: The value of each condition, on the same terms.
        bent: Each unit's coefficient times its bend: positive where the bound takes the line through the knee.
    """

    least: Tensor
    points: Tensor
    past_knee: Tensor
    conditions: Tensor
    bent: Tensor


class _Adam:
    """Gradient ascent (Kingma and Ba, 2015), with short memories and a falling rate, for a few steps."""

    def __init__(self, variable: Tensor, rate: float) -> None:
        self._variable = variable
        self._rate = rate
        self._mean = torch.zeros_like(variable)
        self._square = torch.zeros_like(variable)
        self._steps = 0

    def step(self, gradient: Tensor, scale: Tensor) -> Tensor:
        """Move the variable in place, each entry by about the rate times its `scale`."""
        rate = self._rate * _DECAY**self._steps
        self._steps += 1
        self._mean.lerp_(gradient, 0.2)
        self._square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        rate *= (1 - 0.99**self._steps) ** 0.5 / (1 - 0.8**self._steps)
        return self._variable.addcmul_(self._mean * (self._square + 1e-24).rsqrt_(), scale, value=rate)


class UnitSplitter:
    """Splits the unit whose chord costs the bound most."""

    def __init__(self, query: Query, deadline: float) -> None:
        graph = _with_a_hinge(query.graph, query.offsets)
        query = replace(query, graph=graph)
        self.width = min(512, max(4, _ENTRIES // sum(graph.sizes)))
        self._query = query
        self._sound = by_crown(graph, query.region, query.rounding, deadline=deadline)
        self._quick = Enclosure(graph.to(torch.float32, query.offsets.device), query.region.float(), query.rounding)
        self._quick.relaxations = {index: _in_float32(each) for index, each in self._sound.relaxations.items()}

        # All the hinges' units, side by side.
        hinges = {index: node.operation for index, node in graph.nodes.items() if isinstance(node.operation, Hinge)}
        edges = [0, *accumulate(graph.sizes[index] for index in hinges)]
        self._units = {index: slice(*ends) for index, ends in zip(hinges, pairwise(edges), strict=True)}
        self._hinge = Hinge(
            knee=torch.cat([hinge.knee for hinge in hinges.values()]),
            left=torch.cat([hinge.left for hinge in hinges.values()]),
            right=torch.cat([hinge.right for hinge in hinges.values()]),
        )
        ranges = [self._sound.ranges[graph.nodes[index].inputs[0]] for index in hinges]
        lower = torch.cat([each.lower.flatten(1) for each in ranges], dim=1)
        self._range = Interval(lower, torch.cat([each.upper.flatten(1) for each in ranges], dim=1))
        self._share = self._hinge.right_share(self._range)

    def roots(self) -> tuple[SignedParts, Tensor]:
        query = self._query
        by_case = query.by_condition(self._sound.least_by_crown(query.objectives)).amax(2)
        rows, cases = (by_case <= 0).nonzero().T
        tilts = self._share[rows].round().float()
        zeros = torch.zeros_like(tilts)
        mixture = tilts.new_zeros(len(rows), query.weights.shape[2])
        parts = SignedParts(rows, cases, zeros.to(torch.int8), tilts, zeros, mixture, torch.zeros_like(rows))
        return parts, by_case.where(by_case > 0, math.inf).amin(1)

    def examine(self, parts: SignedParts) -> Examined[SignedParts]:
        chords = self._chords(parts, torch.float32)
        estimate = self._tune(parts, chords)
        margins = self._query[parts.rows].margins_at(self._quick.graph(estimate.points)[:, None])[:, 0]
        least = torch.full_like(estimate.least, -math.inf, dtype=torch.float64)
        if (promising := estimate.least > 0).any():
            least[promising] = self._sound_bound(parts[promising])

        scores, units = _scores(estimate, chords).nan_to_num_(0).max(1)
        divided = ~(least > 0) & (scores > 0)
        order = estimate.least.argsort(descending=True)
        order = order[divided[order]].repeat_interleave(2)
        children = parts[order]
        sides = torch.tensor([-1, 1], dtype=torch.int8, device=order.device).repeat(len(order) // 2)
        children.sides.scatter_(1, units[order, None], sides[:, None])

        retuned = ~(least > 0) & ~divided & (parts.retunings < _RETUNINGS) & (margins > 0)
        again = replace(parts, retunings=parts.retunings + 1)[retuned]
        return Examined(least.masked_fill(divided | retuned, math.inf), children + again, estimate.points, margins)

    def _chords(self, parts: SignedParts, dtype: torch.dtype) -> _Chords:
        hinge = self._hinge.to(dtype, parts.rows.device)
        sides = parts.sides.to(dtype)
        unsplit = 1 - sides.abs()
        share = torch.addcmul(sides.relu(), self._share.to(dtype)[parts.rows], unsplit)
        rise = (
            (hinge.left != hinge.right)
            * share
            * unsplit
            * (self._hinge.knee - self._range.lower).relu().to(dtype)[parts.rows]
        )
        bend = hinge.right - hinge.left
        slope = torch.addcmul(hinge.left, bend, share)
        return _Chords(hinge.knee, bend, sides, share, slope, hinge.knee * (1 - slope), rise, rise.sign())

    def _with_splits(
        self, enclosure: Enclosure, parts: SignedParts, chords: _Chords, slack: Tensor | None
    ) -> Enclosure:
        """The enclosure with each part's own bounds on the hinges."""
        turn = (parts.tilts - chords.share).mul_(chords.is_open)
        pull = parts.multipliers * chords.sides
        relaxations = dict(enclosure.relaxations)
        for index, own in self._units.items():
            relaxations[index] = _SplitHinge(
                knee=chords.knee[own],
                bend=chords.bend[own],
                slope=chords.slope[:, own],
                intercept=chords.intercept[:, own],
                rise=chords.rise[:, own],
                turn=turn[:, own],
                pull=pull[:, own],
                slack=None if slack is None else slack[:, own],
            )
        return replace(enclosure, relaxations=relaxations)

    def _objective(self, parts: SignedParts, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """The share of each condition of the part's case, and the conditions' weights and offsets."""
        places = parts.rows, parts.cases
        return (
            parts.mixture.to(dtype).softmax(1),
            self._query.weights[places].to(dtype),
            self._query.offsets[places].to(dtype),
        )

    def _sound_bound(self, parts: SignedParts) -> Tensor:
        chords = self._chords(parts, torch.float64)
        roundoff = self._query.rounding.own
        steepest = 1 + self._hinge.left.abs() + self._hinge.right.abs()
        slack = 4 * roundoff * (steepest * self._range.magnitude[parts.rows] + chords.intercept.abs())
        enclosure = self._with_splits(self._sound, parts, chords, slack)
        shares, weights, offsets = self._objective(parts, torch.float64)
        least = enclosure.least(enclosure.graph.output, Forms(shares[:, None] @ weights), parts.rows)[:, 0]
        outputs = enclosure.ranges[-1].magnitude.flatten(1)[parts.rows, :, None]
        sizes = (weights.abs() @ outputs)[..., 0] + offsets.abs()
        return least + torch.linalg.vecdot(shares, offsets - roundoff * sizes)

    def _estimate(self, parts: SignedParts, chords: _Chords) -> _Estimate:
        enclosure = self._with_splits(self._quick, parts, chords, None)
        graph, region = enclosure.graph, enclosure.region[parts.rows]
        shares, weights, offsets = self._objective(parts, torch.float32)
        met: dict[int, Forms] = {}
        bound = enclosure.substitute(graph.output, Forms(shares[:, None] @ weights), parts.rows, met=met)
        points = region.minimisers(bound.forms)[:, 0]
        least = (bound.forms.at(points) + bound.offset)[:, 0] + torch.linalg.vecdot(shares, offsets)
        values = enclosure.follow(points, met, parts.rows)
        past_knee = torch.cat([values[graph.nodes[index].inputs[0]] for index in self._units], dim=1).sub_(chords.knee)
        bent = torch.cat([met[index].dense()[:, 0] for index in self._units], dim=1).mul_(chords.bend)
        return _Estimate(least, points, past_knee, (weights @ values[-1][..., None])[..., 0] + offsets, bent)

    def _tune(self, parts: SignedParts, chords: _Chords) -> _Estimate:
        """Raise each part's bound until it is positive, by changing its slopes, multipliers and mixture in place."""
        tilts = _Adam(parts.tilts, _TILT_RATE)
        multipliers = _Adam(parts.multipliers, _MULTIPLIER_RATE)
        mixture = _Adam(parts.mixture, _MIXTURE_RATE)
        estimate = self._estimate(parts, chords)
        mean = estimate.past_knee
        # A multiplier is about as large as its layer's coefficients, or far larger in a part that is nearly empty.
        sizes = estimate.bent.abs()
        for own in self._units.values():
            sizes[:, own] = sizes[:, own].mean(1, keepdim=True)
        sizes += parts.multipliers
        for step in range(_STEPS):
            moving = (estimate.least <= 0).float()[:, None]
            if not moving.any():
                break
            tilts.step(estimate.bent.relu().mul_(estimate.past_knee), moving).clamp_(0, 1)
            multipliers.step(-chords.sides * estimate.past_knee, moving * sizes).clamp_(min=0)
            mixture.step(estimate.conditions - estimate.conditions.mean(1, keepdim=True), moving)
            estimate = self._estimate(parts, chords)
            mean = mean.lerp(estimate.past_knee, 1 / (step + 2))
        return estimate._replace(past_knee=mean)  # The minimiser jumps between corners, and its mean is steadier.


def _scores(estimate: _Estimate, chords: _Chords) -> Tensor:
    """What a split of each unit may gain: its coefficient times the chord's height, at the knee and at the minimum."""
    x = estimate.past_knee
    height = torch.addcmul(chords.rise, chords.share, x).sub_(x.relu()).relu_().mul_(chords.is_open)
    on_chord = estimate.bent.neg().relu_()
    return on_chord * (height + chords.rise) + (1e-3 * estimate.bent.abs() + 1e-12) * chords.rise


def _with_a_hinge(graph: Graph, like: Tensor) -> Graph:
    """A graph that has none gets one that does not bend. Its cases can then still have their conditions mixed."""
    if any(isinstance(node.operation, Hinge) for node in graph.nodes.values()):
        return graph
    ones = like.new_ones(graph.sizes[-1])
    straight = Node(Hinge(0 * ones, ones, ones), (graph.output,), graph.shapes[-1])
    return Graph(graph.input_shape, graph.nodes | {graph.output + 1: straight})


def _in_float32(record: _Record) -> _Record:
    """A copy of nested dataclasses, with their tensors in float32."""
    if isinstance(record, Tensor) and record.is_floating_point():
        return cast(_Record, record.float())
    if is_dataclass(record) and not isinstance(record, type):
        return replace(record, **{field.name: _in_float32(getattr(record, field.name)) for field in fields(record)})
    return record
