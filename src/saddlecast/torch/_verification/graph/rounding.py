"""How far floating-point arithmetic can stray from the real numbers: the model's own, and that of the bounds."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .interval import Interval

FLOAT64_ROUNDOFF = 2.0**-53


@dataclass(frozen=True)
class Arithmetic:
    """The arithmetic that a model runs with.

    Attributes:
        dtype: The type of its values, whose unit roundoff is u.
        matmul_roundoff: The relative error with which a matrix product reads each factor, as under TF32.
        convolution_roundoff: The same for a convolution.
    """

    dtype: torch.dtype
    matmul_roundoff: float = 0.0
    convolution_roundoff: float = 0.0

    @property
    def roundoff(self) -> float:
        return torch.finfo(self.dtype).eps / 2


@dataclass(frozen=True)
class Rounding:
    """Allowances for rounding in one graph.

    Attributes:
        arithmetic: The model's.
        own: κ, the relative error of the longest sum that the bounds take in float64. Every allowance includes it.
    """

    arithmetic: Arithmetic
    own: float

    def size(self, interval: Interval) -> Tensor:
        """The largest absolute value, raised to cover a subnormal value that is read as zero, or that divides it."""
        return interval.magnitude + 4 * math.sqrt(torch.finfo(self.arithmetic.dtype).tiny)

    def chain(self, operations: int | Tensor, size: Tensor) -> Tensor:
        """γₙ·size: the error of n rounded operations on values of this size, where γₙ = nu/(1 − nu) (Higham, 2002).

        Each operation may also underflow. Far below overflow the result becomes NaN, which proves nothing.
        """
        limits = torch.finfo(self.arithmetic.dtype)
        largest = math.sqrt(limits.max)
        count = torch.as_tensor(operations, dtype=size.dtype, device=size.device)
        first_order = count * self.arithmetic.roundoff
        gamma = first_order / (1 - first_order).clamp(min=0)
        error = torch.addcmul(count * (limits.tiny * largest), size, gamma + self.own)
        return error.masked_fill_(size > largest, math.nan)

    def summation(self, terms: int | Tensor, size: Tensor, result: Interval, factor_roundoff: float = 0.0) -> Tensor:
        """The error of a sum z of n products, taken in any order, whose absolute values add up to S = `size`.

        No partial sum exceeds the sum of the terms of one sign, (S + |z|)/2, so the additions err by γₙ times that.
        """
        product_error = (1 + factor_roundoff) ** 2 * (1 + self.arithmetic.roundoff) ** 2 - 1
        product_error = max(product_error, 2 * self.arithmetic.roundoff)  # In float64, 1 + u rounds to 1.
        partial_sums = (size + result.magnitude) * ((1 + product_error) ** 2 / 2) + product_error * size
        return self.chain(terms, partial_sums) + (product_error + 2 * self.own) * size
