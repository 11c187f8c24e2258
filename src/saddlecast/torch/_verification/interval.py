"""Intervals of tensors, as a centre and a radius, with the rounding errors of the network that they bound."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

_FLOAT64_ROUNDOFF = 2.0**-53


class UnsupportedOperationError(ValueError):
    """The model does something that interval bounds cannot follow. The message names it."""


@dataclass(frozen=True)
class Interval:
    """Every tensor within `radius` of `centre`, entry by entry.

    Attributes:
        precision: The type that the network computes in. Each rule widens its result by the most that rounding in
            that type can add. Training needs no such allowance, and has `None`.
        linear: The input, weight and bias of the linear layer that gave this interval, if one did.
    """

    centre: Tensor
    radius: Tensor
    precision: torch.dtype | None
    linear: "tuple[Interval, Tensor, Tensor | None] | None" = None

    @property
    def lower(self) -> Tensor:
        return self.centre - self.radius

    @property
    def upper(self) -> Tensor:
        return self.centre + self.radius

    @property
    def magnitude(self) -> Tensor:
        """The largest absolute value."""
        return self.centre.abs() + self.radius

    def like(self, centre: Tensor, radius: Tensor) -> "Interval":
        """Another interval in the same precision."""
        return Interval(centre, radius, self.precision)

    def between(self, lower: Tensor, upper: Tensor) -> "Interval":
        """Another interval in the same precision, from its ends."""
        centre = lower.lerp(upper, 0.5)
        return self.like(centre, upper - centre)

    def lift(self, value: "Interval | Tensor | float") -> "Interval":
        """A constant as an interval of no width."""
        if isinstance(value, Interval):
            return value
        centre = torch.as_tensor(value, dtype=self.centre.dtype, device=self.centre.device)
        return self.like(centre, torch.zeros_like(centre))

    def rounded(self, operations: int, *terms: "Interval | Tensor | float") -> "Interval":
        """Widened by the error of a chain of n rounded operations on terms of these sizes, by default its own.

        A sum of products, in any order, errs by at most γₙ·Σ|terms|, where γₙ = nu/(1 − nu) and u is the unit roundoff.
        Here u also covers the float64 arithmetic of the bounds themselves, and each operation may underflow.
        """
        if self.precision is None:
            return self
        limits, size = torch.finfo(self.precision), sum(self.lift(term).magnitude for term in terms or [self])
        error = (operations + 2) * (limits.eps / 2 + 4 * _FLOAT64_ROUNDOFF)
        radius = self.radius + (error / (1 - error) if error < 1 else math.inf) * size + operations * limits.tiny
        # Far below overflow, the bounds become NaN, which every rule passes on and which proves nothing.
        return replace(self, radius=radius.where(self.centre.abs() + radius < math.sqrt(limits.max), math.nan))
