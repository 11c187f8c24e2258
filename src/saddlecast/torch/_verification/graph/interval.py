"""Intervals of tensors."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor


class Interval:
    """Every tensor from `lower` to `upper`, entry by entry. NaN stands for a value of which nothing is known."""

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        self.lower = lower
        self.upper = upper

    @classmethod
    def around(cls, centre: Tensor, radius: Tensor) -> "Interval":
        """The interval c ± r, which remembers c and r for the next affine layer."""
        interval = cls(centre - radius, centre + radius)
        interval.centre = centre
        interval.radius = radius
        return interval

    @cached_property
    def centre(self) -> Tensor:
        return self.lower.lerp(self.upper, 0.5)

    @cached_property
    def radius(self) -> Tensor:
        return self.upper - self.centre

    @cached_property
    def magnitude(self) -> Tensor:
        """The largest absolute value."""
        return torch.maximum(self.upper, -self.lower)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Interval":
        """[f(l), f(u)], which is the range of an f that never decreases."""
        return Interval(function(self.lower), function(self.upper))

    def widened(self, error: Tensor) -> "Interval":
        return Interval(self.lower - error, self.upper + error)

    def __getitem__(self, rows: Tensor | slice) -> "Interval":
        return Interval(self.lower[rows], self.upper[rows])

    def __and__(self, other: "Interval") -> "Interval":
        return Interval(torch.maximum(self.lower, other.lower), torch.minimum(self.upper, other.upper))
