"""PyTorch's functions as operations of a graph. A function with no translation here is refused.

A translation takes the function and then its arguments, with a `Symbol` for each that depends on the input.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from saddlecast.torch._verification.graph.affine import Add, Layer, Linear, Scale, Sum
from saddlecast.torch._verification.graph.nonlinear import Curve, Hinge, Maximum, Product, Relu
from saddlecast.torch._verification.graph.operation import UnsupportedOperationError
from saddlecast.torch._verification.graph.training import BatchStatistics, Detach, Dropout

from . import moving, sliding
from .tape import Function, Operand, Symbol

Axes = int | Sequence[int] | None


def _linear(_: Function, input: Symbol, weight: Operand, bias: Operand | None = None) -> Symbol:
    matrix = input.tape.constant(weight)
    if matrix.ndim != 2:
        raise UnsupportedOperationError("with anything but a matrix of weights")
    shift = None if bias is None else input.tape.constant(bias).expand(len(matrix))
    return input.blockwise(Linear(matrix, shift), 1, matrix.shape[:1])


def _matmul(function: Function, input: Operand, other: Operand) -> Symbol:
    if isinstance(input, Symbol) and isinstance(other, Tensor) and other.ndim == 2:
        return _linear(function, input, other.T)
    if isinstance(input, Symbol) and isinstance(other, Tensor) and other.ndim == 1:
        return replace(_linear(function, input, other[None]), shape=input.shape[:-1])
    if isinstance(other, Symbol) and isinstance(input, Tensor) and input.ndim == 2:
        if len(other.shape) == 1:
            return _linear(function, other, input)
        return _linear(function, other.moved_last([-2]), input).moved_last([-2])
    raise UnsupportedOperationError("except with a constant matrix on one side")


def _scaled(x: Symbol, scale: Operand, shift: Operand, *, operations: int, shift_size: Tensor | None = None) -> Symbol:
    """scale·x + shift, for constants that the model applies with that many roundings."""
    scale, shift = x.tape.constant(scale), x.tape.constant(shift)
    x = x.broadcast(np.broadcast_shapes(x.shape, scale.shape, shift.shape))
    shift_size = shift.abs() if shift_size is None else shift_size
    if isinstance(layer := x.operation, Layer):  # A runtime may fold the shift into the layer's own sum.
        shift_size = shift_size * (1 + layer.fan_in / operations)
    return x.elementwise(Scale(x.per_entry(scale), x.per_entry(shift), x.per_entry(shift_size), operations))


def _add(function: Function, input: Operand, other: Operand, *, alpha: float = 1) -> Symbol:
    if isinstance(input, Symbol) and isinstance(other, Symbol):
        first, second = _broadcast(input, other)
        return first.elementwise(Add(float(alpha)), second)
    if isinstance(other, Symbol):
        return _scaled(other, alpha, input, operations=3)
    assert isinstance(input, Symbol)
    shift = alpha * input.tape.constant(other)
    layer = input.operation
    is_bias = shift.shape == input.shape[1:] == (input.run,) and alpha == 1
    if is_bias and isinstance(layer, Linear) and layer.bias is None and len(layer.weight) == input.size:
        node = input.tape.nodes[input.value]  # x @ W + b is one layer.
        source = replace(input, value=node.inputs[0])
        return replace(input, value=input.tape.append(Linear(layer.weight, shift), [source], node.shape))
    return _scaled(input, 1, shift, operations=2 if abs(alpha) == 1 else 4)


def _subtract(function: Function, input: Operand, other: Operand, *, alpha: float = 1) -> Symbol:
    return _add(function, input, other, alpha=-alpha)


def _multiply(_: Function, input: Operand, other: Operand) -> Symbol:
    if isinstance(input, Symbol) and isinstance(other, Symbol):
        first, second = _broadcast(input, other)
        return first.elementwise(Product(), second)
    x, factor = (input, other) if isinstance(input, Symbol) else (other, input)
    assert isinstance(x, Symbol)
    return _scaled(x, factor, 0, operations=2)


def _divide(_: Function, input: Operand, other: Operand) -> Symbol:
    if not isinstance(input, Symbol) or isinstance(other, Symbol):
        raise UnsupportedOperationError("with a divisor that depends on the input")
    return _scaled(input, 1 / input.tape.constant(other), 0, operations=3)


def _broadcast(first: Symbol, second: Symbol) -> tuple[Symbol, Symbol]:
    shape = np.broadcast_shapes(first.shape, second.shape)
    return first.broadcast(shape), second.broadcast(shape)


def _batch_norm(
    _: Function,
    input: Symbol,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    """(x − mean)·scale + bias."""
    tape = input.tape
    if training or running_mean is None or running_var is None:
        if tape.for_proof:
            raise UnsupportedOperationError("without running statistics, since an answer depends on the whole batch")
        input.blocks(len(input.shape) - 1)
        weight, bias = tape.optional(weight), tape.optional(bias)
        return input.elementwise(BatchStatistics(input.shape, running_mean, running_var, weight, bias, momentum, eps))
    channels = (-1,) + (1,) * (len(input.shape) - 2)
    scale = torch.rsqrt(tape.constant(running_var) + eps) * tape.constant(1 if weight is None else weight)
    centring = (tape.constant(running_mean) * scale).view(channels)
    shift = tape.constant(0 if bias is None else bias).view(channels)
    return _scaled(
        input, scale.view(channels), shift - centring, operations=10, shift_size=shift.abs() + centring.abs()
    )


def _aten_batch_norm(
    function: Function,
    input: Symbol,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Symbol:
    return _batch_norm(function, input, running_mean, running_var, weight, bias, training, momentum, eps)


def _hinge(x: Symbol, knee: Operand, left: Operand, right: Operand, kind: type[Hinge] = Hinge) -> Symbol:
    return x.elementwise(kind(x.per_entry(knee), x.per_entry(left), x.per_entry(right)))


def _clamp(_: Function, input: Symbol, min: Operand | None = None, max: Operand | None = None) -> Symbol:
    if min is not None and not (isinstance(min, float) and min == -math.inf):
        input = _hinge(input, min, 0, 1, Relu if isinstance(min, int | float) and min == 0 else Hinge)
    if max is not None and not (isinstance(max, float) and max == math.inf):
        input = _hinge(input, max, 1, 0)
    return input


def _prelu(_: Function, input: Symbol, weight: Operand) -> Symbol:
    return _hinge(input, 0, input.tape.constant(weight).view(-1, *[1] * (len(input.shape) - 2)), 1)


def _curve(curve: Curve, _: Function, input: Symbol) -> Symbol:
    return input.elementwise(curve)


def _elu(_: Function, input: Symbol, alpha: float = 1.0) -> Symbol:
    return input.elementwise(Curve(functional.elu, abs(alpha), (float(alpha),), turn=0.0, kinks=(0.0,)))


def _celu(_: Function, input: Symbol, alpha: float = 1.0) -> Symbol:
    if alpha <= 0:
        raise UnsupportedOperationError("with a negative alpha")
    return input.elementwise(Curve(functional.celu, 1 / alpha, (float(alpha),), kinks=(0.0,)))


def _gelu(_: Function, input: Symbol, approximate: str = "none") -> Symbol:
    turn = -0.7524614220710163 if approximate == "tanh" else -0.7517915246935645  # Derived: roots of the slope.
    return input.elementwise(Curve(_gelu_of, 0.8, (approximate,), turn))


def _gelu_of(x: Tensor, approximate: str) -> Tensor:
    return functional.gelu(x, approximate=approximate)


def _softplus(_: Function, input: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    """PyTorch switches to the identity past the threshold. Past 40, float64 cannot tell the two apart."""
    jump = 1.001 * math.log1p(math.exp(-threshold)) / abs(beta)
    return input.elementwise(Curve(functional.softplus, abs(beta) / 4, (float(beta), 40.0), jump=jump))


def _power(_: Function, input: Symbol, exponent: float) -> Symbol:
    if not isinstance(exponent, int | float) or exponent != 2:
        raise UnsupportedOperationError("except for a square")
    return input.elementwise(_CURVES["square"])


def _reduce(kind: str, _: Function, input: Symbol, dim: Axes = None, keepdim: bool = False) -> Symbol:
    """A sum, a mean or a maximum over some axes."""
    rank = len(input.shape)
    axes = sorted(axis % rank for axis in ([dim] if isinstance(dim, int) else dim or range(rank)))
    terms = math.prod(input.shape[axis] for axis in axes)
    moved = input.moved_last(axes)
    if kind == "amax":
        groups = torch.arange(moved.blocks(len(axes)) * terms, device=input.tape.home).view(-1, terms)
        result = moved.blockwise(Maximum(groups, moved.size), len(axes), ())
    else:
        result = moved.blockwise(Sum(terms, 1 / terms if kind == "mean" else 1.0), len(axes), ())
    kept = tuple(1 if axis in axes else side for axis, side in enumerate(input.shape))
    return replace(result, shape=kept) if keepdim else result


def _amin(function: Function, input: Symbol, dim: Axes = None, keepdim: bool = False) -> Symbol:
    return _multiply(function, _reduce("amax", function, _multiply(function, input, -1), dim, keepdim), -1)


def _pairwise(function: Function, input: Operand, other: Operand) -> Symbol:
    """The larger or the smaller of two, entry by entry."""
    is_larger = function.__name__.startswith("max")
    if isinstance(input, Symbol) and isinstance(other, Symbol):
        pairs = moving.join(torch.stack, _broadcast(input, other), -1)
        return _reduce("amax", function, pairs, -1) if is_larger else _amin(function, pairs, -1)
    x, limit = (input, other) if isinstance(input, Symbol) else (other, input)
    assert isinstance(x, Symbol)
    return _clamp(function, x, min=limit) if is_larger else _clamp(function, x, max=limit)


def _extreme(
    function: Function, input: Symbol, dim: int | Operand | None = None, keepdim: bool = False
) -> Symbol | tuple[Symbol, Symbol]:
    """`max` or `min`: of everything, of two tensors, or along an axis and then with its indices."""
    if dim is not None and not isinstance(dim, int):
        return _pairwise(function, input, dim)
    is_larger = function.__name__ == "max"
    values = _reduce("amax", function, input, dim, keepdim) if is_larger else _amin(function, input, dim, keepdim)
    if dim is None:
        return values
    indices = replace(values, flaw=f"of the indices from `{function.__name__}`")
    return getattr(torch.return_types, function.__name__)((values, indices))


def _identity(_: Function, input: Symbol, *, memory_format: torch.memory_format | None = None) -> Symbol:
    return input


def detach(_: Function, input: Symbol) -> Symbol:
    return input if input.tape.for_proof or input.flaw else input.elementwise(Detach())


def _cast(function: Function, input: Symbol, *rest: object, **options: object) -> Symbol:
    probe = torch.empty(0, dtype=input.tape.dtype, device=input.tape.device)
    options.pop("memory_format", None)
    result = function(probe, *(probe if isinstance(other, Symbol) else other for other in rest), **options)
    if result.dtype not in (probe.dtype, torch.float64):
        raise UnsupportedOperationError("to a lower precision")
    if result.device != probe.device:
        raise UnsupportedOperationError("to another device")
    return input


def _dropout(function: Function, input: Symbol, p: float = 0.5, training: bool = True) -> Symbol:
    if not training or not p:
        return input
    if input.tape.for_proof:
        raise UnsupportedOperationError("that stays on in evaluation mode")
    if function.__name__ == "alpha_dropout":
        raise UnsupportedOperationError("in training")
    axes = 0 if function.__name__ == "dropout" else len(input.shape) - 2  # The others drop whole channels.
    return input.elementwise(Dropout(p, input.size // input.blocks(axes)))


# Each curvature is the largest |f″|, rounded up, and each turn is the root of f′.
_CURVES = {
    "sigmoid": Curve(torch.sigmoid, 0.0963),
    "tanh": Curve(torch.tanh, 0.77),
    "erf": Curve(torch.erf, 0.968),
    "exp": Curve(torch.exp, None),
    "square": Curve(torch.square, 2.0, turn=0.0),
    "softsign": Curve(functional.softsign, 2.0),
    "logsigmoid log_sigmoid": Curve(functional.logsigmoid, 0.25),
    "selu": Curve(functional.selu, 1.76, kinks=(0.0,)),
    "silu": Curve(functional.silu, 0.5, turn=-1.2784645427610738),
    "mish": Curve(functional.mish, 0.65, turn=-1.1924312145154952),
    "hardsigmoid": Curve(functional.hardsigmoid, 0.0, kinks=(-3.0, 3.0)),
    "hardswish": Curve(functional.hardswish, 1 / 3, turn=-1.5, kinks=(-3.0, 3.0)),
}
_MOVING: dict[str, Function] = {
    "view reshape flatten unflatten squeeze unsqueeze view_as reshape_as": moving.reshape,
    "permute transpose swapaxes t adjoint movedim moveaxis expand": moving.rearrange,
    "__getitem__ select slice narrow chunk split unbind": moving.rearrange,
    "expand_as": moving.expand_as,
    "contiguous": _identity,
    "detach": detach,
}
# These may return their input's own memory, so that a later operation in place changes both.
_SHARING: dict[str, Function] = _MOVING | {
    "to float double type type_as cpu cuda": _cast,
    "dropout dropout1d dropout2d dropout3d feature_dropout alpha_dropout": _dropout,
}
_COPYING: dict[str, Function] = {
    "linear": _linear,
    "matmul mm __matmul__": _matmul,
    "addmm": lambda function, input, mat1, mat2: _add(function, _matmul(function, mat1, mat2), input),
    "conv1d conv2d conv3d": sliding.convolution,
    "conv_transpose1d conv_transpose2d conv_transpose3d": sliding.transposed_convolution,
    "max_pool1d max_pool2d max_pool3d": sliding.max_pool,
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": sliding.adaptive_max_pool,
    "avg_pool1d avg_pool2d avg_pool3d": sliding.average_pool,
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d": sliding.adaptive_average_pool,
    "batch_norm": _aten_batch_norm,
    "relu": lambda function, input: _clamp(function, input, 0),
    "relu6": lambda function, input: _clamp(function, input, 0, 6),
    "hardtanh": lambda function, input, min_val=-1, max_val=1: _clamp(function, input, min_val, max_val),
    "clamp clip clamp_min": _clamp,
    "clamp_max": lambda function, input, max: _clamp(function, input, None, max),
    "leaky_relu": lambda _, input, negative_slope=0.01: _hinge(input, 0, negative_slope, 1),
    "abs": lambda _, input: _hinge(input, 0, -1, 1),
    "prelu": _prelu,
    "elu": _elu,
    "celu": _celu,
    "gelu": _gelu,
    "softplus": _softplus,
    "pow __pow__": _power,
    **{names: partial(_curve, curve) for names, curve in _CURVES.items()},
    **{kind: partial(_reduce, kind) for kind in ("sum", "mean", "amax")},
    "amin": _amin,
    "max min": _extreme,
    "maximum minimum": _pairwise,
    "flip roll repeat tile repeat_interleave index_select": moving.rearrange,
    "pixel_shuffle pixel_unshuffle channel_shuffle": moving.rearrange,
    "cat concat concatenate stack hstack": moving.join,
    "pad": moving.padded,
    "clone": _identity,
    "add": _add,
    "sub subtract": _subtract,
    "__rsub__": lambda function, input, other: _subtract(function, other, input),
    "neg": lambda function, input: _multiply(function, input, -1),
    "mul multiply": _multiply,
    "div divide true_divide": _divide,
}


def spellings(names: str) -> dict[Function, Function]:
    """The functions, methods and ATen operators of these names. Those that work in place map to those that do not."""
    return {
        function: getattr(space, name)
        for space in (torch, functional, Tensor, torch.ops.aten)
        for name in names.split()
        for function in (getattr(space, name, None), getattr(space, f"{name}_", None))
        if callable(function) and hasattr(space, name)
    }


TRANSLATIONS = {
    function: partial(translation, pure)
    for names, translation in (_SHARING | _COPYING).items()
    for function, pure in spellings(names).items()
}
TRANSLATIONS[functional.batch_norm] = partial(_batch_norm, functional.batch_norm)  # Its arguments have another order.
PROPERTIES = {"T": Tensor.t, "mT": Tensor.adjoint}
"""The methods that do what these attributes do."""
SHARES_MEMORY = {function for names in _SHARING for function in spellings(names)}
ONLY_MOVES = {function for names in _MOVING for function in spellings(names)}
