"""Operations that only interval training meets. They have ranges, and no proof may rest on them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .interval import Interval
from .operation import Operation, Relaxation
from .rounding import Rounding


@dataclass(frozen=True, eq=False)
class _ForTraining(Operation):
    def __call__(self, *values: Tensor) -> Tensor:
        return self.interval(Interval(values[0], values[0])).centre

    def relax(self, rounding: Rounding, *inputs: Interval) -> Relaxation:
        raise TypeError(f"{type(self).__name__} has no linear bounds.")


@dataclass(frozen=True, eq=False)
class Detach(_ForTraining):
    """The identity, through which no gradient passes."""

    def interval(self, *inputs: Interval) -> Interval:
        return inputs[0].map(Tensor.detach)


@dataclass(frozen=True, eq=False)
class Dropout(_ForTraining):
    """Zeroes each consecutive group of `together` entries with this probability, and scales up the rest."""

    probability: float
    together: int

    def interval(self, *inputs: Interval) -> Interval:
        (x,) = inputs
        groups = x.lower.new_ones(x.lower.numel() // self.together, 1)
        mask = functional.dropout(groups, self.probability).expand(-1, self.together).reshape(x.lower.shape)
        return x.map(mask.mul)


@dataclass(frozen=True, eq=False)
class BatchStatistics(_ForTraining):
    """A batch norm in training mode, on inputs of this shape. The batch's statistics are those of the centres."""

    shape: tuple[int, ...]
    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor | None
    bias: Tensor | None
    momentum: float
    eps: float

    def interval(self, *inputs: Interval) -> Interval:
        (x,) = inputs
        centre = x.centre.reshape(-1, *self.shape[1:])
        axes = [0, *range(2, centre.ndim)]
        variance = (centre - centre.mean(axes, keepdim=True).detach()).square().mean(axes, keepdim=True)
        scale = torch.rsqrt(variance + self.eps)
        if self.weight is not None:
            scale = scale * self.weight.abs().view_as(scale)
        radius = x.radius.reshape(centre.shape) * scale
        centre = functional.batch_norm(
            centre, self.running_mean, self.running_var, self.weight, self.bias, True, self.momentum, self.eps
        )
        return Interval.around(centre.reshape(x.centre.shape), radius.reshape(x.centre.shape))
