"""The interval that each PyTorch operation gives (interval bound propagation). An operation with no rule is refused.

A rule takes the operation and then its arguments, with an `Interval` for each that depends on the image.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .interval import Interval, UnsupportedOperationError

Operation = Callable[..., Any]
Operand = Interval | Tensor | float


def _constant(value: Any, like: Interval) -> Any:
    if isinstance(value, Interval):
        raise UnsupportedOperationError("with a weight or a divisor that depends on the image")
    return value.to(like.centre) if isinstance(value, Tensor) else value


def _affine(op: Operation, input: Interval, weight: Any, bias: Any = None, *rest: Any, **options: Any) -> Interval:
    """W·c + b ± |W|·r, for a convolution or a linear layer."""
    weight, bias = _constant(weight, input), _constant(bias, input)
    result = input.like(
        op(input.centre, weight, bias, *rest, **options), op(input.radius, weight.abs(), None, *rest, **options)
    )
    if input.precision is None:
        return result
    terms = op(input.magnitude, weight.abs(), None if bias is None else bias.abs(), *rest, **options)
    summed = weight.numel() // weight.shape[1] if "transpose" in op.__name__ else weight.numel() // len(weight)
    return result.rounded(summed, terms)


def _linear(_: Operation, input: Interval, weight: Any, bias: Any = None) -> Interval:
    weight, bias = _constant(weight, input), _constant(bias, input)
    if weight.ndim != 2:
        raise UnsupportedOperationError("with anything but a matrix of weights")
    return replace(_affine(functional.linear, input, weight, bias), linear=(input, weight, bias))


def _matmul(op: Operation, input: Operand, other: Any) -> Interval:
    if not isinstance(input, Interval) or _constant(other, input).ndim != 2:
        raise UnsupportedOperationError("except with a constant matrix on the right")
    return _linear(op, input, other.T)


def _batch_norm(
    _: Operation,
    input: Interval,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Interval:
    """(x − mean)·scale + bias. In training, the batch's statistics are those of the centres."""
    weight, bias, channels = _constant(weight, input), _constant(bias, input), (-1,) + (1,) * (input.centre.ndim - 2)
    if training and input.precision is not None:
        raise UnsupportedOperationError("without running statistics, since an answer depends on the whole batch")
    if training:
        centre = functional.batch_norm(input.centre, running_mean, running_var, weight, bias, True, momentum, eps)
        axes = [0, *range(2, centre.ndim)]
        variance = (input.centre - input.centre.mean(axes, keepdim=True).detach()).square().mean(axes)
    else:
        running_mean, variance = _constant(running_mean, input), _constant(running_var, input)
        centre = functional.batch_norm(input.centre, running_mean, variance, weight, bias, eps=eps)
    scale = ((variance + eps).rsqrt() * (1 if weight is None else weight.abs())).view(channels)
    result = input.like(centre, input.radius * scale)
    if input.precision is None:
        return result
    terms = (input.magnitude + running_mean.abs().view(channels)) * scale
    return result.rounded(8, terms, 0 if bias is None else bias.view(channels))


def _aten_batch_norm(op: Operation, input: Interval, weight: Any, bias: Any, *rest: Any) -> Interval:
    return _batch_norm(op, input, rest[0], rest[1], weight, bias, *rest[2:5])


def _increasing(op: Operation, input: Interval, *rest: Any, **options: Any) -> Interval:
    """[f(l), f(u)], for an f that never decreases in any entry, and only selects among its inputs and constants."""
    rest, options = tuple(_constant(v, input) for v in rest), {k: _constant(v, input) for k, v in options.items()}
    return input.between(op(input.lower, *rest, **options), op(input.upper, *rest, **options)).rounded(1)


def _unimodal(op: Operation, input: Interval, *rest: Any, turn: float = 0, **options: Any) -> Interval:
    """The range of an activation that is monotone on each side of `turn`: its extremes are there or at the ends."""
    rest, options = tuple(_constant(v, input) for v in rest), {k: _constant(v, input) for k, v in options.items()}
    lower, upper = input.lower, input.upper
    points = torch.stack([op(x, *rest, **options) for x in (lower, upper, upper.clamp(max=turn).maximum(lower))])
    # Heuristic: libraries promise no accuracy for exp, erf and tanh, and err by a few units in the last place.
    result = input.between(points.amin(0), points.amax(0))
    return result.rounded(32, result, input, 1)


def _gelu(op: Operation, input: Interval, approximate: str = "none") -> Interval:
    turn = -0.7524614220710163 if approximate == "tanh" else -0.7517915246935645  # Derived: roots of the slope.
    return _unimodal(op, input, turn=turn, approximate=approximate)


def _softplus(op: Operation, input: Interval, beta: float = 1, threshold: float = 20) -> Interval:
    result = _unimodal(op, input, beta, threshold)
    jump = math.log1p(math.exp(-threshold)) / abs(beta)  # Where PyTorch switches to the identity.
    return result.like(result.centre, result.radius + jump)


def _average(op: Operation, input: Interval, *rest: Any, **options: Any) -> Interval:
    """f(c) ± |f(r)|, for a sum whose weights all have one sign."""
    result = input.like(op(input.centre, *rest, **options), op(input.radius, *rest, **options).abs())
    if input.precision is None:
        return result
    pooled = "pool" in op.__name__  # Windows may overlap, but none is larger than a channel.
    channel = math.prod(input.centre.shape[-int(op.__name__.partition("pool")[2][0]) :]) if pooled else 0
    return result.rounded(
        channel or input.centre.numel() // result.centre.numel(), op(input.magnitude, *rest, **options)
    )


def _rearrange(op: Operation, input: Interval, *rest: Any, **options: Any) -> Interval | tuple[Interval, ...]:
    centre, radius = op(input.centre, *rest, **options), op(input.radius, *rest, **options)
    return input.like(centre, radius) if isinstance(centre, Tensor) else tuple(map(input.like, centre, radius))


def _reshape(op: Operation, input: Interval, *rest: Any, **options: Any) -> Any:
    if op.__name__ == "view":  # The bounds need not have the memory layout of the tensor.
        op = Tensor.reshape
    result = input.like(op(input.centre, *rest, **options), op(input.radius, *rest, **options))
    return input if result.centre.shape == input.centre.shape else result  # Which keeps `linear`.


def _join(op: Operation, tensors: Sequence[Operand], *rest: Any, **options: Any) -> Interval:
    parts = _lifted(*tensors)
    centre, radius = op([x.centre for x in parts], *rest, **options), op([x.radius for x in parts], *rest, **options)
    return parts[0].like(centre, radius).rounded(1)


def _identity(_: Operation, input: Interval, *rest: Any, **options: Any) -> Interval:
    return input


def _cast(op: Operation, input: Interval, *rest: Any, **options: Any) -> Interval:
    dtype = input.precision or input.centre.dtype
    if op(torch.empty(0, dtype=dtype), *rest, **options).dtype not in (dtype, torch.float64):
        raise UnsupportedOperationError("to a lower precision")
    return input


def _dropout(op: Operation, input: Interval, p: float = 0.5, training: bool = True) -> Interval:
    if not training or not p:
        return input
    if input.precision is not None:
        raise UnsupportedOperationError("that stays on in evaluation mode")
    mask = op(torch.ones_like(input.centre), p, True)
    return input.like(input.centre * mask, input.radius * mask)


def _lifted(*operands: Operand) -> list[Interval]:
    return list(map(next(x for x in operands if isinstance(x, Interval)).lift, operands))


def _add(_: Operation, input: Operand, other: Operand, *, alpha: float = 1) -> Interval:
    x, y = _lifted(input, other)
    result = x.like(x.centre.add(y.centre, alpha=alpha), x.radius.add(y.radius, alpha=abs(alpha)))
    return result.rounded(2, result, x)


def _subtract(op: Operation, input: Operand, other: Operand, *, alpha: float = 1) -> Interval:
    return _add(op, input, other, alpha=-alpha)


def _multiply(_: Operation, input: Operand, other: Operand) -> Interval:
    x, y = _lifted(input, other)
    return x.like(x.centre * y.centre, x.centre.abs() * y.radius + x.radius * y.magnitude).rounded(2)


def _divide(_: Operation, input: Operand, other: Operand) -> Interval:
    x, y = _lifted(input, other)
    _constant(other, x)
    return x.like(x.centre / y.centre, x.radius / y.centre.abs()).rounded(3)


# These may return their input's own memory, so that a later operation in place changes both.
_SHARING: dict[str, Operation] = {
    "view reshape flatten unflatten squeeze unsqueeze": _reshape,
    "permute transpose t movedim expand __getitem__ select slice narrow chunk split unbind": _rearrange,
    "contiguous detach": _identity,
    "to float double type": _cast,
    "dropout dropout1d dropout2d dropout3d feature_dropout": _dropout,
}
_COPYING: dict[str, Operation] = {
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d": _affine,
    "linear": _linear,
    "matmul mm __matmul__": _matmul,
    "batch_norm": _aten_batch_norm,
    "relu relu6 hardtanh clamp clip clamp_min clamp_max amax amin pad": _increasing,
    "max_pool1d max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": _increasing,
    "sigmoid tanh exp hardsigmoid softsign logsigmoid leaky_relu prelu elu selu celu abs square": _unimodal,
    "silu": partial(_unimodal, turn=-1.2784645427610738),  # Derived, like the next two: the root of the slope.
    "mish": partial(_unimodal, turn=-1.1924312145154952),
    "hardswish": partial(_unimodal, turn=-1.5),
    "gelu": _gelu,
    "softplus": _softplus,
    "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d mean sum": _average,
    "flip roll repeat pixel_shuffle pixel_unshuffle channel_shuffle": _rearrange,
    "cat concat concatenate stack": _join,
    "clone": _identity,
    "add": _add,
    "sub subtract": _subtract,
    "__rsub__": lambda op, input, other: _subtract(op, other, input),
    "neg": lambda op, input: _multiply(op, input, -1),
    "mul multiply": _multiply,
    "div divide true_divide": _divide,
}


def spellings(names: str) -> dict[Operation, Operation]:
    """The functions, methods and ATen operators of these names. Those that work in place map to those that do not."""
    return {
        op: getattr(space, name)
        for space in (torch, functional, Tensor, torch.ops.aten)
        for name in names.split()
        for op in (getattr(space, name, None), getattr(space, f"{name}_", None))
        if callable(op) and hasattr(space, name)
    }


RULES = {
    op: partial(rule, pure) for names, rule in (_SHARING | _COPYING).items() for op, pure in spellings(names).items()
}
RULES[functional.batch_norm] = partial(_batch_norm, functional.batch_norm)  # Its arguments come in another order.
SHARES_MEMORY = {op for names in _SHARING for op in spellings(names)}
