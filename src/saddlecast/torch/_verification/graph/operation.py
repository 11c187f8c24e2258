"""What every operation of a graph provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from .forms import Forms
from .interval import Interval
from .rounding import Rounding

Rows = Tensor | slice


class UnsupportedOperationError(ValueError):
    """The model does something that the bounds cannot vouch for. The message names it."""


class Substituted(NamedTuple):
    """Forms on an operation's inputs, and an offset, whose sum is at most the given forms on its output."""

    forms: list[Forms]
    offset: Tensor | float = 0.0


class Relaxation(Protocol):
    """Linear bounds on an operation, which hold over each row's range of inputs."""

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        """Put the bounds of these rows in place of the output."""

    def follow(self, coefficients: Tensor, rows: Rows, *values: Tensor) -> Tensor:
        """At these inputs, the bound that `substitute` took for each coefficient of one form a row."""


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    """A function of one row's values, applied to each row of a batch.

    Values have shape (rows, …). An operation depends only on the order of a row's entries, whatever their shape, and
    its constants for each entry are flat.
    """

    mixes: ClassVar[bool] = False
    """Whether an output depends on several entries, so that intervals lose their correlation."""

    @abstractmethod
    def __call__(self, *values: Tensor) -> Tensor:
        """The function itself."""

    @abstractmethod
    def interval(self, *inputs: Interval) -> Interval:
        """Its range in exact arithmetic."""

    @abstractmethod
    def relax(self, rounding: Rounding, *inputs: Interval) -> Relaxation:
        """Its linear bounds in exact arithmetic."""

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor | None:
        """The most by which the computed output differs from the exact one, or `None` if the lines allow for it.

        This default suits an operation that only moves values, where just the bounds themselves round.
        """
        return rounding.own * output.magnitude

    def loose_units(self, x: Interval) -> Tensor | None:
        """For each row, a flat mask of the first input: where a narrower range would tighten the linear bounds."""
        return None

    def to(self, dtype: torch.dtype, device: torch.device) -> Self:
        """A copy whose constants have this type and are detached from the model's."""
        copies = {
            name: value.detach().to(device, dtype if value.is_floating_point() else None, copy=True)
            for name, value in self._constants().items()
            if isinstance(value, Tensor)
        }
        return replace(self, **copies)

    def same_as(self, other: "Operation") -> bool:
        """Whether the two are one function, to the last bit."""
        pairs = zip(self._constants().values(), other._constants().values(), strict=False)
        return type(self) is type(other) and all(_same(mine, theirs) for mine, theirs in pairs)

    def _constants(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """An operation that is its own linear bound."""

    @abstractmethod
    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        """The transpose: a·(Wh + b) = (Wᵀa)·h + a·b."""

    def relax(self, rounding: Rounding, *inputs: Interval) -> Relaxation:
        return self

    def follow(self, coefficients: Tensor, rows: Rows, *values: Tensor) -> Tensor:
        return self(*values)


def shaped_like(constant: Tensor, value: Tensor) -> Tensor:
    """A flat constant in the shape of one row of `value`."""
    return constant.reshape(value.shape[1:])


def _same(first: object, second: object) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.shape == second.shape and bool(first.isclose(second, rtol=0, atol=0, equal_nan=True).all())
    return type(first) is type(second) and first == second
