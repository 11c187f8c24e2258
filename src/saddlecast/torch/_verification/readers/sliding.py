"""Convolutions and pools as operations of a graph."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from saddlecast.torch._verification.graph.affine import AveragePool, Convolution, Filter, Geometry, Sum
from saddlecast.torch._verification.graph.forms import Kernel
from saddlecast.torch._verification.graph.nonlinear import Maximum
from saddlecast.torch._verification.graph.operation import UnsupportedOperationError

from .moving import padded
from .tape import Function, Operand, Symbol

Sides = int | Sequence[int]


def convolution(
    function: Function,
    input: Symbol,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Symbol:
    filters = input.tape.constant(weight)
    axes = filters.ndim - 2
    dilation = _each(dilation, axes)
    if padding == "same":
        totals = [step * (size - 1) for step, size in zip(dilation, filters.shape[2:], strict=True)]
        # A kernel of even size needs one more zero at the end than at the start.
        input = padded(function, input, [side for total in reversed(totals) for side in (0, total % 2)])
        padding = [total // 2 for total in totals]
    padding = _each(0 if isinstance(padding, str) else padding, axes)
    geometry = (_each(stride, axes), padding, dilation)
    layer = _filter(input, filters, bias, Geometry(*geometry, False, (0,) * axes, groups))
    if axes != 2 or layer.shape[0] > 1:
        return input.blockwise(layer, axes + 1, layer.output_shape)
    kernel = Kernel(layer.shape[1:], tuple(filters.shape[2:]), *geometry)
    return input.blockwise(Convolution(filters, layer.bias, kernel, groups), 3, layer.output_shape, is_map=True)


def transposed_convolution(
    _: Function,
    input: Symbol,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    output_padding: Sides = 0,
    groups: int = 1,
    dilation: Sides = 1,
) -> Symbol:
    filters = input.tape.constant(weight)
    axes = filters.ndim - 2
    geometry = (_each(stride, axes), _each(padding, axes), _each(dilation, axes))
    layer = _filter(input, filters, bias, Geometry(*geometry, True, _each(output_padding, axes), groups))
    return input.blockwise(layer, axes + 1, layer.output_shape)


def _filter(input: Symbol, filters: Tensor, bias: Operand | None, geometry: Geometry) -> Filter:
    axes = filters.ndim - 1  # Of one map, with its channels.
    return Filter(filters, input.tape.optional(bias), (input.blocks(axes), *input.shape[-axes:]), geometry)


def max_pool(
    function: Function,
    input: Symbol,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Symbol:
    axes = _axes(function)
    sides = input.shape[-axes:]
    geometry = [_each(part, axes) for part in (kernel_size, stride or kernel_size, padding, dilation)]
    outputs = function(torch.empty(0, 1, *sides), *geometry, ceil_mode).shape[2:]
    members = []
    for side, count, size, step, margin, gap in zip(sides, outputs, *geometry, strict=True):
        places = torch.arange(count)[:, None] * step - margin + torch.arange(size) * gap
        inside = (places >= 0) & (places < side)
        if not inside.any(1).all():
            raise UnsupportedOperationError("with a window that holds only padding")
        members.append(places.where(inside, places.gather(1, inside.byte().argmax(1, keepdim=True))))
    if axes == 2 and not ceil_mode and input.blocks(2) == input.shape[-3]:
        return _maximum(input, members, Kernel(input.shape[-3:], *geometry))
    return _maximum(input, members)


def adaptive_max_pool(function: Function, input: Symbol, output_size: Sides, return_indices: bool = False) -> Symbol:
    axes = _axes(function)
    members = []
    for side, count in zip(input.shape[-axes:], _each(output_size, axes), strict=True):
        edges = torch.arange((count or side) + 1) * side
        first = edges[:-1] // (count or side)
        last = (edges[1:] - 1) // (count or side)
        members.append((first[:, None] + torch.arange(int((last - first).max()) + 1)).minimum(last[:, None]))
    return _maximum(input, members)


def _maximum(input: Symbol, members: list[Tensor], kernel: Kernel | None = None) -> Symbol:
    """A maximum over boxes. For each of the last axes, `members` lists the places that each output covers."""
    axes = len(members)
    groups = torch.arange(input.blocks(axes))[:, None]
    for side, places in zip(input.shape[-axes:], members, strict=True):
        groups = (groups[:, None, :, None] * side + places[:, None]).flatten(2).flatten(0, 1)
    maximum = Maximum(groups.to(input.tape.home), input.size, kernel)
    outputs = [len(places) for places in members]
    if kernel is None:
        return input.blockwise(maximum, axes, outputs)
    return input.blockwise(maximum, 3, (kernel.shape[0], *outputs), is_map=True)


def average_pool(
    function: Function,
    input: Symbol,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Symbol:
    if divisor_override is not None and divisor_override < 0:
        raise UnsupportedOperationError("with a negative divisor")
    axes = _axes(function)
    geometry = [_each(part, axes) for part in (kernel_size, stride or kernel_size, padding)]
    divisor = () if divisor_override is None else (divisor_override,)
    arguments = (*geometry, ceil_mode, count_include_pad, *divisor)
    return _average(getattr(functional, f"avg_pool{axes}d"), input, arguments, math.prod(geometry[0]))


def adaptive_average_pool(function: Function, input: Symbol, output_size: Sides) -> Symbol:
    axes = _axes(function)
    outputs = _each(output_size, axes)
    terms = math.prod(input.shape[-axes:])
    if set(outputs) == {1}:
        return input.blockwise(Sum(terms, 1 / terms), axes, outputs)
    return _average(getattr(functional, f"adaptive_avg_pool{axes}d"), input, (outputs,), terms)


def _average(function: Function, input: Symbol, arguments: tuple[object, ...], terms: int) -> Symbol:
    axes = _axes(function)
    pool = AveragePool(function, arguments, (input.blocks(axes), *input.shape[-axes:]), terms)
    return input.blockwise(pool, axes, pool(torch.zeros(1, *pool.shape)).shape[2:])


def _axes(function: Function) -> int:
    """The 2 of `max_pool2d`."""
    return int(function.__name__.partition("pool")[2][0])


def _each(sides: Sides, axes: int) -> tuple[int, ...]:
    """A tuple with a number for each axis."""
    listed = tuple(sides) if isinstance(sides, Sequence) else (sides,)
    return listed * axes if len(listed) == 1 else listed
