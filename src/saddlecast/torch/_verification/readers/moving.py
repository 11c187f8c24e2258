"""Functions that only move entries about. Each is run on a tensor of places, to see where the entries go."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from saddlecast.torch._verification.graph.operation import UnsupportedOperationError

from .tape import Function, Operand, Symbol, joined


def reshape(function: Function, input: Symbol, *rest: object, **options: object) -> Symbol:
    if any(isinstance(argument, torch.dtype) for argument in (*rest, *options.values())):
        raise UnsupportedOperationError("as another type")
    rest = tuple(torch.empty(other.shape) if isinstance(other, Symbol) else other for other in rest)
    return replace(input, shape=tuple(function(torch.empty(input.shape), *rest, **options).shape))


def rearrange(function: Function, input: Symbol, *rest: object, **options: object) -> Symbol | tuple[Symbol, ...]:
    places = function(input.places(), *rest, **options)
    return input.rearranged(places) if isinstance(places, Tensor) else tuple(map(input.rearranged, places))


def expand_as(_: Function, input: Symbol, other: Symbol | Tensor) -> Symbol:
    return input.rearranged(input.places().expand(other.shape))


def join(function: Function, tensors: Sequence[Operand], *rest: object, **options: object) -> Symbol:
    first = next(part for part in tensors if isinstance(part, Symbol))
    whole, places = joined([first.lifted(part) for part in tensors])
    return whole.rearranged(function(places, *rest, **options))


def padded(
    _: Function, input: Symbol, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Symbol:
    if mode != "constant":
        return input.rearranged(functional.pad(input.places().double(), pad, mode).long())
    input = input.rearranged(functional.pad(input.places(), [min(0, side) for side in pad]))
    for position, side in enumerate(pad):
        if side > 0 and not input.flaw:
            axis = len(input.shape) - 1 - position // 2
            border = input.tape.constant(value or 0).expand(*input.shape[:axis], side, *input.shape[axis + 1 :])
            input = join(torch.cat, [input, border] if position % 2 else [border, input], axis)
    return input
