"""The affine operations: layers with weights, sums, and rearrangements."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .forms import Forms, Kernel
from .interval import Interval
from .operation import Affine, Rows, Substituted, shaped_like
from .rounding import Rounding


@dataclass(frozen=True, eq=False)
class Gather(Affine):
    """y = x[sources]: any transposition, slice, repetition or broadcast of an input with `inputs` entries."""

    sources: Tensor
    inputs: int

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].flatten(1).gather(1, self.sources.expand(len(values[0]), -1))

    def interval(self, *inputs: Interval) -> Interval:
        return inputs[0].map(self)

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        dense = forms.dense()
        zeros = dense.new_zeros(*dense.shape[:2], self.inputs)
        return Substituted([Forms(zeros.scatter_add(2, self.sources.expand_as(dense), dense))])


@dataclass(frozen=True, eq=False)
class Join(Affine):
    """The entries of several inputs, of these sizes, one after another."""

    sizes: tuple[int, ...]

    def __call__(self, *values: Tensor) -> Tensor:
        return torch.cat([value.flatten(1) for value in values], dim=1)

    def interval(self, *inputs: Interval) -> Interval:
        return Interval(self(*(part.lower for part in inputs)), self(*(part.upper for part in inputs)))

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        return Substituted([Forms(part) for part in forms.dense().split(self.sizes, dim=2)])


@dataclass(frozen=True, eq=False)
class Constant(Affine):
    """The same values for every row. Its input only tells how many rows there are."""

    values: Tensor

    def __call__(self, *values: Tensor) -> Tensor:
        return self.values.expand(len(values[0]), -1)

    def interval(self, *inputs: Interval) -> Interval:
        return inputs[0].map(self)

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        return rounding.chain(1, output.magnitude)

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        return Substituted([], forms.at(self.values))


@dataclass(frozen=True, eq=False)
class Scale(Affine):
    """y = scale·x + shift, entry by entry.

    Attributes:
        shift_size: At least the size of any term that the model adds, as where a batch norm's two shifts cancel.
        operations: How many roundings the model makes.
    """

    scale: Tensor
    shift: Tensor
    shift_size: Tensor
    operations: int

    def __call__(self, *values: Tensor) -> Tensor:
        (x,) = values
        return x * shaped_like(self.scale, x) + shaped_like(self.shift, x)

    def interval(self, *inputs: Interval) -> Interval:
        (x,) = inputs
        return Interval.around(self(x.centre), x.radius * shaped_like(self.scale.abs(), x.radius))

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        size = rounding.size(inputs[0]).flatten(1)
        return rounding.chain(self.operations, torch.addcmul(self.shift_size, size, self.scale.abs()))

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        return Substituted([forms.like(forms.coefficients * forms.pick(self.scale))], forms.at(self.shift))


@dataclass(frozen=True, eq=False)
class Add(Affine):
    """y = first + factor·second."""

    mixes: ClassVar[bool] = True
    factor: float

    def __call__(self, *values: Tensor) -> Tensor:
        first, second = values
        return first.add(second.reshape(first.shape), alpha=self.factor)

    def interval(self, *inputs: Interval) -> Interval:
        first, second = inputs
        radius = Add(abs(self.factor))(first.radius, second.radius)
        return Interval.around(self(first.centre, second.centre), radius)

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        return rounding.chain(1 if abs(self.factor) == 1 else 3, Add(abs(self.factor))(*map(rounding.size, inputs)))

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        return Substituted([forms, forms if self.factor == 1 else forms.like(self.factor * forms.coefficients)])


@dataclass(frozen=True, eq=False)
class Layer(Affine):
    """y = Wx + b, for a W that a subclass applies. Its range is W·c + b ± |W|·r."""

    mixes: ClassVar[bool] = True
    weight: Tensor
    bias: Tensor | None

    @abstractmethod
    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The layer with other weights."""

    @property
    def fan_in(self) -> int:
        """The most products in one output's sum."""
        return self.weight[0].numel()

    def terms(self, x: Interval) -> int | Tensor:
        """How many of them can round."""
        return self.fan_in

    def factor_roundoff(self, rounding: Rounding) -> float:
        return rounding.arithmetic.convolution_roundoff

    @cached_property
    def _absolute_weight(self) -> Tensor:
        return self.weight.abs()

    def __call__(self, *values: Tensor) -> Tensor:
        return self.apply(values[0], self.weight, self.bias)

    def interval(self, *inputs: Interval) -> Interval:
        (x,) = inputs
        return Interval.around(self(x.centre), self.apply(x.radius, self._absolute_weight, None))

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        (x,) = inputs
        size = self.apply(rounding.size(x), self._absolute_weight, None if self.bias is None else self.bias.abs())
        terms = self.terms(x) + 1
        return rounding.summation(terms, size.flatten(1), output.map(_flat), self.factor_roundoff(rounding))


@dataclass(frozen=True, eq=False)
class Linear(Layer):
    """A matrix, applied to each consecutive group of as many entries as it has columns."""

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(x.reshape(-1, weight.shape[1]), weight, bias).view(len(x), -1)

    def terms(self, x: Interval) -> Tensor:
        """Adding an exact zero, as from a unit that is switched off, does not round."""
        return x.magnitude.flatten(1).count_nonzero(1).clamp(max=self.fan_in)[:, None]

    def factor_roundoff(self, rounding: Rounding) -> float:
        return rounding.arithmetic.matmul_roundoff

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        dense = forms.dense()
        groups = dense.reshape(-1, len(self.weight))
        before = Forms((groups @ self.weight).view(*dense.shape[:2], -1))
        if self.bias is None:
            return Substituted([before])
        return Substituted([before], (groups @ self.bias).view(*dense.shape[:2], -1).sum(2))


@dataclass(frozen=True, eq=False)
class Convolution(Layer):
    """A convolution of one two-dimensional feature map. It keeps windows small."""

    kernel: Kernel
    groups: int

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        kernel = self.kernel
        maps = x.reshape(len(x), *kernel.shape)
        return functional.conv2d(maps, weight, bias, kernel.stride, kernel.padding, kernel.dilation, self.groups)

    @cached_property
    def _output_shape(self) -> tuple[int, ...]:
        return self.as_filter().output_shape

    def as_filter(self) -> "Filter":
        kernel = self.kernel
        geometry = Geometry(kernel.stride, kernel.padding, kernel.dilation, False, (0, 0), self.groups)
        return Filter(self.weight, self.bias, (1, *kernel.shape), geometry)

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        kernel, window = self.kernel, forms.window
        batch = forms.coefficients.shape[:2]
        if window is not None and window.shape == self._output_shape:
            maps = forms.coefficients.reshape(batch.numel(), -1, window.height, window.width)
            window = window.before(kernel)
            spread = self._transpose(maps, window.height, window.width).mul_(window.inside)
        else:
            maps = forms.dense().reshape(batch.numel(), *self._output_shape)
            window = None
            _, height, width = kernel.shape
            top, left = kernel.padding
            spread = self._transpose(maps, height + 2 * top, width + 2 * left)
            spread = spread[:, top : top + height, left : left + width]
        before = Forms(spread.movedim(3, 0).contiguous().view(*batch, -1), window).compact()
        if self.bias is None:
            return Substituted([before])
        return Substituted([before], (maps.sum((2, 3)) @ self.bias).view(batch))

    def _transpose(self, maps: Tensor, height: int, width: int) -> Tensor:
        """The transposed convolution, onto the padded input, with shape (channels, height, width, maps).

        With the maps last, each place in the kernel is one long matrix product and one vectorised sum. That is two to
        four times as fast as `conv_transpose2d` in float64, which works map by map.
        """
        kernel = self.kernel
        count, _, lines, columns = maps.shape
        stacked = maps.flatten(1).T.contiguous().view(self.groups, -1, lines * columns * count)
        spread = maps.new_zeros(kernel.shape[0], height, width, count)
        for line, weights in enumerate(self._weights_by_line):
            products = (weights @ stacked).view(kernel.shape[0], -1, lines, columns, count)
            for column, product in enumerate(products.unbind(1)):
                spread[:, kernel.under(0, line, lines), kernel.under(1, column, columns)].add_(product)
        return spread

    @cached_property
    def _weights_by_line(self) -> Tensor:
        """Of shape (the kernel's lines, groups, a group's input channels × the kernel's columns, its outputs)."""
        return self.weight.unflatten(0, (self.groups, -1)).permute(3, 0, 2, 4, 1).flatten(2, 3).contiguous()


class Geometry(NamedTuple):
    """The last arguments of `torch.convolution`."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool
    output_padding: tuple[int, ...]
    groups: int


@dataclass(frozen=True, eq=False)
class Filter(Layer):
    """Any other convolution, such as a transposed one. A row holds inputs of shape (maps, channels, …)."""

    shape: tuple[int, ...]
    geometry: Geometry

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.convolution(x.reshape(-1, *self.shape[1:]), weight, bias, *self.geometry).reshape(len(x), -1)

    @property
    def fan_in(self) -> int:
        return self.weight.numel() // self.weight.shape[1 if self.geometry.transposed else 0]

    @property
    def output_shape(self) -> tuple[int, ...]:
        """That of one map."""
        no_maps = self.weight.new_empty(0, *self.shape[1:])
        return tuple(torch.convolution(no_maps, self.weight.detach(), None, *self.geometry).shape[1:])

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        before = _transposed(lambda x: self.apply(x, self.weight, None), self.shape, forms)
        return Substituted([before], forms.at(self(self.weight.new_zeros(1, *self.shape))[0]))


@dataclass(frozen=True, eq=False)
class Sum(Affine):
    """y = factor·Σx, over each consecutive group of `terms` entries. The factor is positive."""

    mixes: ClassVar[bool] = True
    terms: int
    factor: float

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].reshape(len(values[0]), -1, self.terms).sum(2) * self.factor

    def interval(self, *inputs: Interval) -> Interval:
        return inputs[0].map(self)

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        return rounding.chain(self.terms + 2, self(rounding.size(inputs[0])))

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        return Substituted([Forms((self.factor * forms.dense()).repeat_interleave(self.terms, dim=2))])


@dataclass(frozen=True, eq=False)
class AveragePool(Affine):
    """`function(x, *arguments)` on feature maps of this shape. Each output sums at most `terms` of their entries."""

    mixes: ClassVar[bool] = True
    function: Callable[..., Tensor]
    arguments: tuple[object, ...]
    shape: tuple[int, ...]
    terms: int

    def __call__(self, *values: Tensor) -> Tensor:
        return self.function(values[0].reshape(len(values[0]), *self.shape), *self.arguments)

    def interval(self, *inputs: Interval) -> Interval:
        return inputs[0].map(self)

    def error(self, rounding: Rounding, output: Interval, *inputs: Interval) -> Tensor:
        return rounding.chain(self.terms + 3, self(rounding.size(inputs[0])))

    def substitute(self, forms: Forms, rows: Rows) -> Substituted:
        return Substituted([_transposed(self, self.shape, forms)])


def _transposed(function: Callable[[Tensor], Tensor], shape: tuple[int, ...], forms: Forms) -> Forms:
    """The transpose of a linear function on inputs of this shape, which is its vector-Jacobian product."""
    dense = forms.dense()
    with torch.enable_grad():
        zeros = dense.new_zeros(dense.shape[:2].numel(), *shape, requires_grad=True)
        output = function(zeros)
        (product,) = torch.autograd.grad(output, zeros, dense.reshape(output.shape))
    return Forms(product.reshape(*dense.shape[:2], -1))


def _flat(value: Tensor) -> Tensor:
    return value.flatten(1)
