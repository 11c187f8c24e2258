"""Activations, maxima and products, each between two linear bounds, as in CROWN (Zhang and others, 2018)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from .forms import Forms, Kernel
from .interval import Interval
from .operation import Operation, Rows, Substituted, shaped_like
from .rounding import Rounding

_GRID_STEPS = 12
_LIBRARY_ROUNDINGS = 32  # Heuristic: libraries promise no accuracy for exp, erf and tanh, and err by a few roundings.
_NEGLIGIBLE_GAP = 1e-5  # Between the two lines of a smooth activation: not worth the cost of narrowing its input.


@dataclass(frozen=True, eq=False)
class Line:
    """slope·x + intercept, for each row and entry."""

    slope: Tensor
    intercept: Tensor

    def where(self, condition: Tensor, other: "Line") -> "Line":
        return Line(self.slope.where(condition, other.slope), self.intercept.where(condition, other.intercept))


@dataclass(frozen=True, eq=False)
class Lines:
    """below(x) ≤ y ≤ above(x), entry by entry."""

    below: Line
    above: Line

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        """A positive coefficient takes the line below, and a negative one the line above."""
        positive = forms.like(forms.coefficients.clamp(min=0))
        negative = forms.like(forms.coefficients.clamp(max=0))
        offset = positive.at(self.below.intercept[rows]) + negative.at(self.above.intercept[rows])
        coefficients = positive.coefficients * forms.pick(self.below.slope[rows])
        coefficients.addcmul_(negative.coefficients, forms.pick(self.above.slope[rows]))
        return Substituted([forms.like(coefficients)], offset)

    def follow(self, coefficients: Tensor, rows: Rows, *values: Tensor) -> Tensor:
        x = values[0].flatten(1)
        below, above = (torch.addcmul(line.intercept[rows], line.slope[rows], x) for line in (self.below, self.above))
        return above.lerp(below, coefficients.sign().relu())

    def widened(self, gap: Tensor) -> "Lines":
        below = Line(self.below.slope, self.below.intercept - gap)
        return Lines(below, Line(self.above.slope, self.above.intercept + gap))


@dataclass(frozen=True, eq=False)
class Hinge(Operation):
    """Two straight pieces that meet at (knee, knee), with slopes `left` and `right`.

    This is a leaky ReLU, an absolute value, or one side of a clamp. Branching can split it at the knee.
    """

    knee: Tensor
    left: Tensor
    right: Tensor

    def __call__(self, *values: Tensor) -> Tensor:
        (x,) = values
        knee = shaped_like(self.knee, x)
        slope = torch.where(x < knee, shaped_like(self.left, x), shaped_like(self.right, x))
        return slope * x + (1 - slope) * knee

    def interval(self, *inputs: Interval) -> Interval:
        (x,) = inputs
        return _extremes(self, x, shaped_like(self.knee, x.lower))

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor | None:
        return rounding.chain(2, rounding.size(output))

    def loose_units(self, x: Interval) -> Tensor:
        return (x.lower.flatten(1) < self.knee) & (x.upper.flatten(1) > self.knee)

    def relax(self, rounding: Rounding, *inputs: Interval) -> Lines:
        """The chord on one side. On the other, the piece that covers more of the range."""
        (x,) = inputs
        share = self.right_share(x)
        return self.lines(rounding, x, share, share.round())

    def right_share(self, x: Interval) -> Tensor:
        """How much of each range lies right of the knee."""
        right = (x.upper.flatten(1) - self.knee).clamp_(min=0)
        left = (self.knee - x.lower.flatten(1)).clamp_(min=0)
        return right / (left + right).clamp_(min=torch.finfo(right.dtype).tiny)

    def lines(self, rounding: Rounding, x: Interval, share: Tensor, tilt: Tensor) -> Lines:
        """The chord, and the line through the knee whose slope is the share `tilt` of the way from left to right."""
        bend = self.right - self.left
        tangent_slope = torch.addcmul(self.left, bend, tilt)
        tangent = Line(tangent_slope, self.knee * (1 - tangent_slope))
        chord_slope = torch.addcmul(self.left, bend, share)
        rise = bend * share * (self.knee - x.lower.flatten(1)).clamp_(min=0)  # Of the chord, above the knee.
        chord = Line(chord_slope, torch.addcmul(rise, self.knee, 1 - chord_slope))
        convex = bend >= 0
        if convex.all():
            lines = Lines(tangent, chord)
        else:
            lines = Lines(tangent.where(convex, chord), chord.where(convex, tangent))
        steepest = torch.maximum(self.left.abs(), self.right.abs())
        size = steepest * x.magnitude.flatten(1) + chord.intercept.abs() + tangent.intercept.abs()
        return lines.widened(2 * rounding.own * size)


@dataclass(frozen=True, eq=False)
class Relu(Hinge):
    """The hinge max(x, 0), which does not round."""

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].relu()

    def interval(self, *inputs: Interval) -> Interval:
        return inputs[0].map(torch.relu)

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Curve(Operation):
    """y = function(x, *arguments), for any activation that is monotone on each side of one point.

    Attributes:
        curvature: At least |f″|, away from the kinks. The exponential has none, and its own value serves.
        turn: The point where it may turn, or `None` if it never decreases.
        kinks: Where its slope jumps.
        jump: The most by which the model's function differs from `function`.
    """

    function: Callable[..., Tensor]
    curvature: float | None
    arguments: tuple[float | str, ...] = ()
    turn: float | None = None
    kinks: tuple[float, ...] = ()
    jump: float = 0.0

    def __call__(self, *values: Tensor) -> Tensor:
        return self.function(values[0], *self.arguments)

    def interval(self, *inputs: Interval) -> Interval:
        (x,) = inputs
        return x.map(self) if self.turn is None else _extremes(self, x, x.lower.new_tensor(self.turn))

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        scale = 1 + sum(abs(argument) for argument in self.arguments if isinstance(argument, float))
        return rounding.chain(_LIBRARY_ROUNDINGS, output.magnitude + inputs[0].magnitude + scale) + self.jump

    def loose_units(self, x: Interval) -> Tensor:
        loose = self._curvature(x.upper) * x.radius**2 / 2 > _NEGLIGIBLE_GAP
        for kink in self.kinks:
            loose |= (x.lower < kink) & (x.upper > kink)
        return loose.flatten(1)

    def relax(self, rounding: Rounding, *inputs: Interval) -> Lines:
        """On each side, the best at the centre of four lines: level, or along a chord of the range or of a half.

        A line's intercept is the extreme of f(x) − slope·x on a grid that includes the kinks. Between two points a
        step h apart, that function strays from its own chord by at most curvature·h²/8.
        """
        x = inputs[0].map(lambda end: end.flatten(1))
        steps = torch.linspace(0, 1, _GRID_STEPS + 1).to(x.lower)[:, None, None]
        kinks = [x.lower.clamp(min=kink).minimum(x.upper)[None] for kink in self.kinks]
        grid = torch.cat([x.lower.lerp(x.upper, steps), *kinks])
        values = self(grid)
        stray = 1.001 * self._curvature(x.upper) * (2 * x.radius / _GRID_STEPS) ** 2 / 8

        extremes = self.interval(x)
        below = Line(torch.zeros_like(x.lower), extremes.lower)
        above = Line(below.slope, extremes.upper)
        for start, end in ((0, _GRID_STEPS), (0, _GRID_STEPS // 2), (_GRID_STEPS // 2, _GRID_STEPS)):
            slope = ((values[end] - values[start]) / (grid[end] - grid[start])).nan_to_num(0, 0, 0)
            residuals = torch.addcmul(values, slope, grid, value=-1)
            gap = stray + rounding.own * slope.abs() * x.magnitude
            under = Line(slope, residuals.amin(0) - gap)
            over = Line(slope, residuals.amax(0) + gap)
            below = under.where((slope - below.slope) * x.centre + under.intercept > below.intercept, below)
            above = over.where((slope - above.slope) * x.centre + over.intercept < above.intercept, above)
        return Lines(below, above)

    def _curvature(self, upper: Tensor) -> Tensor | float:
        return self(upper) if self.curvature is None else self.curvature


@dataclass(frozen=True, eq=False)
class Maximum(Operation):
    """The largest entry of each group.

    Attributes:
        groups: For each output, the places of its inputs, of which some may repeat.
        inputs: How many entries the input has.
        kernel: If this is a plain two-dimensional pool, its geometry.
    """

    groups: Tensor
    inputs: int
    kernel: Kernel | None = None

    def __call__(self, *values: Tensor) -> Tensor:
        (x,) = values
        kernel = self.kernel
        if kernel is None:
            return self._grouped(x).amax(2)
        maps = x.reshape(len(x), *kernel.shape)
        return functional.max_pool2d(maps, kernel.size, kernel.stride, kernel.padding, kernel.dilation)

    def interval(self, *inputs: Interval) -> Interval:
        return inputs[0].map(self)

    def loose_units(self, x: Interval) -> Tensor:
        """The entries that may be the largest of a group in which more than one may be."""
        contenders = self._grouped(x.upper) > self(x.lower).flatten(1)[..., None]
        contested = (contenders & (contenders.sum(2, keepdim=True) > 1)).flatten(1)
        zeros = contested.new_zeros(len(contested), self.inputs)
        return zeros.scatter_add_(1, self.groups.flatten().expand_as(contested), contested)

    def relax(self, rounding: Rounding, *inputs: Interval) -> "Selection":
        """x ≤ y ≤ max(x, m) ≤ a chord, for the entry x with the highest range, and the others' upper bound m."""
        (x,) = inputs
        best = self._grouped(x.centre).argmax(2, keepdim=True)
        chosen = self.groups.expand(len(best), -1, -1).gather(2, best)
        rivals = self._grouped(x.upper).masked_fill(self.groups == chosen, -math.inf).amax(2)
        own = x.map(lambda end: end.flatten(1).gather(1, chosen[..., 0]))
        top = own.map(rivals.maximum)
        slope = ((top.upper - top.lower) / (own.upper - own.lower)).nan_to_num(0, 0, 0).clamp(0, 1)
        chord = Line(slope, torch.maximum(top.lower - slope * own.lower, top.upper - slope * own.upper))
        lines = Lines(Line(torch.ones_like(slope), torch.zeros_like(slope)), chord)
        return Selection(self, chosen[..., 0], lines.widened(rounding.own * (own.magnitude + top.magnitude)))

    def _grouped(self, x: Tensor) -> Tensor:
        places = self.groups.flatten().expand(len(x), -1)
        return x.flatten(1).gather(1, places).view(len(x), *self.groups.shape)


@dataclass(frozen=True, eq=False)
class Selection:
    """Lines that bound each maximum by one chosen entry of its group."""

    maximum: Maximum
    chosen: Tensor
    lines: Lines

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        (on_chosen,), offset = self.lines.substitute(forms, rows)
        coefficients = on_chosen.coefficients
        places = forms.pick(self.chosen[rows]).expand_as(coefficients)
        kernel, window = self.maximum.kernel, forms.window
        if kernel is None or window is None or window.shape != self._output_shape(kernel):
            zeros = coefficients.new_zeros(*coefficients.shape[:2], self.maximum.inputs)
            return Substituted([Forms(zeros.scatter_add(2, places, coefficients))], offset)
        window = window.before(kernel)
        channels, height, width = kernel.shape
        lines = (places // width % height - window.top[..., None]).clamp(0, window.height - 1)
        columns = (places % width - window.left[..., None]).clamp(0, window.width - 1)
        places = (places // (height * width) * window.height + lines) * window.width + columns
        zeros = coefficients.new_zeros(*coefficients.shape[:2], channels * window.height * window.width)
        return Substituted([Forms(zeros.scatter_add(2, places, coefficients), window).compact()], offset)

    def follow(self, coefficients: Tensor, rows: Rows, *values: Tensor) -> Tensor:
        return self.lines.follow(coefficients, rows, values[0].flatten(1).gather(1, self.chosen[rows]))

    def _output_shape(self, kernel: Kernel) -> tuple[int, ...]:
        return tuple(self.maximum(torch.empty(0, *kernel.shape)).shape[1:])


@dataclass(frozen=True, eq=False)
class Product(Operation):
    """The product of two inputs, entry by entry."""

    mixes: ClassVar[bool] = True

    def __call__(self, *values: Tensor) -> Tensor:
        first, second = values
        return first * second.reshape(first.shape)

    def interval(self, *inputs: Interval) -> Interval:
        x, y = inputs
        corners = torch.stack([self(first, second) for first in (x.lower, x.upper) for second in (y.lower, y.upper)])
        return Interval(corners.amin(0), corners.amax(0))

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        return rounding.chain(1, self(*map(rounding.size, inputs)))

    def relax(self, rounding: Rounding, *inputs: Interval) -> "TangentPlane":
        x, y = (part.map(lambda end: end.flatten(1)) for part in inputs)
        return TangentPlane(x.centre, y.centre, x.radius * y.radius + 4 * rounding.own * x.magnitude * y.magnitude)


@dataclass(frozen=True, eq=False)
class TangentPlane:
    """|xy − (bx + ay − ab)| ≤ gap, where a and b are the centres of the ranges of x and y."""

    first: Tensor
    second: Tensor
    gap: Tensor

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        first, second = self.first[rows], self.second[rows]
        offset = -forms.at(first * second) - forms.abs().at(self.gap[rows])
        return Substituted([forms.like(forms.coefficients * forms.pick(slope)) for slope in (second, first)], offset)

    def follow(self, coefficients: Tensor, rows: Rows, *values: Tensor) -> Tensor:
        x, y = (value.flatten(1) for value in values)
        first, second = self.first[rows], self.second[rows]
        return second * x + first * (y - second) - coefficients.sign() * self.gap[rows]


def _extremes(function: Callable[[Tensor], Tensor], x: Interval, turn: Tensor) -> Interval:
    """The range of a function that is monotone on each side of `turn`: its extremes are there or at the ends."""
    values = torch.stack([function(point) for point in (x.lower, x.upper, turn.maximum(x.lower).minimum(x.upper))])
    return Interval(values.amin(0), values.amax(0))
