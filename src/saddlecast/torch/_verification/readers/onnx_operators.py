"""ONNX's operators in PyTorch. Inputs come by position and attributes by name, so an unknown attribute is an error."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

Sides = Sequence[int] | None
Integers = Tensor | Sequence[int] | None  # Newer operator sets take as an input what older ones took as an attribute.
_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875  # ONNX's defaults.
_TYPES = {1: torch.float32, 6: torch.int32, 7: torch.int64, 11: torch.float64}


def _listed(values: Integers) -> list[int]:
    return values.tolist() if isinstance(values, Tensor) else list(values or ())


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not supported")


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = (a.t() if transA else a) @ (b.t() if transB else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None else product + (c if beta == 1 else beta * c)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc")


def _clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    x = x if min is None else x.clamp(min=float(min))
    return x if max is None else x.clamp(max=float(max))


def _margins(
    x: Tensor, kernel: Sequence[int], strides: Sides, dilations: Sides, pads: Sides, auto_pad: str
) -> list[int]:
    """The padding of each spatial axis: first all the beginnings, and then all the ends."""
    axes = len(kernel)
    if auto_pad in ("NOTSET", "VALID"):
        return list(pads if pads and auto_pad == "NOTSET" else [0] * 2 * axes)
    _require(auto_pad in ("SAME_UPPER", "SAME_LOWER"), f"auto_pad={auto_pad}")
    geometry = zip(x.shape[2:], kernel, strides or [1] * axes, dilations or [1] * axes, strict=True)
    totals = [
        max(0, (math.ceil(side / step) - 1) * step + (size - 1) * gap + 1 - side) for side, size, step, gap in geometry
    ]
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return smaller + larger if auto_pad == "SAME_UPPER" else larger + smaller


def _padded(x: Tensor, margins: list[int], mode: str = "constant", value: float | None = None) -> Tensor:
    axes = len(margins) // 2
    sides = [margins[axis + end] for axis in reversed(range(axes)) for end in (0, axes)]
    return functional.pad(x, sides, mode, value)


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sides = None,
    group: int = 1,
    kernel_shape: Sides = None,
    pads: Sides = None,
    strides: Sides = None,
) -> Tensor:
    axes = weight.ndim - 2
    margins = _margins(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    if margins[:axes] != margins[axes:]:
        x, margins = _padded(x, margins), [0] * axes
    return getattr(functional, f"conv{axes}d")(x, weight, bias, strides or 1, margins[:axes], dilations or 1, group)


def _transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sides = None,
    group: int = 1,
    kernel_shape: Sides = None,
    output_padding: Sides = None,
    pads: Sides = None,
    strides: Sides = None,
) -> Tensor:
    axes = weight.ndim - 2
    pads = pads or [0] * 2 * axes
    _require(auto_pad == "NOTSET" and pads[:axes] == pads[axes:], "uneven or automatic padding")
    convolve = getattr(functional, f"conv_transpose{axes}d")
    return convolve(x, weight, bias, strides or 1, pads[:axes], output_padding or 0, group, dilations or 1)


def _pool(
    kind: str,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sides = None,
    pads: Sides = None,
    storage_order: int = 0,
    strides: Sides = None,
) -> Tensor:
    axes = len(kernel_shape)
    margins = _margins(x, kernel_shape, strides, dilations, pads, auto_pad)
    if margins[:axes] != margins[axes:]:
        is_plain_maximum = kind == "max" and not ceil_mode and set(dilations or [1]) == {1}
        _require(is_plain_maximum, "uneven padding")
        x, margins = _padded(x, margins, "replicate"), [0] * axes  # A window that reaches these holds the edge too.
    pool = partial(getattr(functional, f"{kind}_pool{axes}d"), x, kernel_shape, strides or 1, margins[:axes])
    if kind == "max":
        return pool(dilations or 1, bool(ceil_mode))
    _require(set(dilations or [1]) == {1}, "a dilation")
    _require(not (ceil_mode and count_include_pad), "ceil_mode with count_include_pad")
    return pool(bool(ceil_mode), bool(count_include_pad))


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    _require(spatial == 1 and not training_mode, "training mode")
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _dropout(x: Tensor, ratio: object = None, training_mode: Tensor | None = None, *, seed: int = 0) -> Tensor:
    _require(not training_mode, "training mode")
    return x


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return functional.prelu(x.reshape(1, -1), slope.expand(x.shape).flatten()).reshape(x.shape)


def _reduce(name: str, x: Tensor, axes: Integers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    if noop_with_empty_axes and not _listed(axes):
        return x
    return getattr(x, name)(_listed(axes) or list(range(x.ndim)), bool(keepdims))


def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return x.reshape([side or (0 if allowzero else x.shape[axis]) for axis, side in enumerate(shape.tolist())])


def _unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    rank = x.ndim + len(_listed(axes))
    for axis in sorted(axis % rank for axis in _listed(axes)):
        x = x.unsqueeze(axis)
    return x


def _slice(x: Tensor, starts: Integers, ends: Integers, axes: Integers = None, steps: Integers = None) -> Tensor:
    count = len(_listed(starts))
    columns = (_listed(starts), _listed(ends), _listed(axes) or range(count), _listed(steps) or [1] * count)
    for start, end, axis, step in zip(*columns, strict=True):
        first = max(start, -x.shape[axis])  # Going backwards from further left, Python would take nothing.
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[first:end:step], dtype=torch.long, device=x.device))
    return x


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    places = indices.where(indices >= 0, indices + x.shape[axis]).flatten().to(x.device)
    return x.index_select(axis, places).reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _split(x: Tensor, split: Integers = None, *, axis: int = 0, num_outputs: int | None = None) -> tuple[Tensor, ...]:
    _require(bool(_listed(split) or num_outputs), "a split with no sizes")
    return x.split(_listed(split), axis) if num_outputs is None else x.chunk(num_outputs, axis)


def _pad(x: Tensor, pads: Integers, value: Tensor | float | None = None, *, mode: str = "constant") -> Tensor:
    margins = _listed(pads)
    if mode == "constant":
        return _padded(x, margins, value=float(value or 0))
    begins, ends = margins[: x.ndim], margins[x.ndim :]
    _require(mode in ("reflect", "edge") and not any(begins[:2] + ends[:2]), f"this use of mode={mode}")
    return _padded(x, begins[2:] + ends[2:], "replicate" if mode == "edge" else mode)


def _softmax(function: Callable[..., Tensor], x: Tensor, *, axis: int = -1) -> Tensor:
    _require(x.ndim == 2 and axis in (1, -1), "any axis but the second of two")  # Where all operator sets agree.
    return function(x, 1)


def _cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    _require(to in _TYPES, "this type")
    return x.to(_TYPES[to])


def _constant(**attributes: object) -> Tensor:
    (value,) = attributes.values()
    return torch.as_tensor(value)


OPERATORS: dict[str, Callable[..., Tensor | tuple[Tensor, ...]]] = {
    "Gemm": _gemm,
    "MatMul": operator.matmul,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "BatchNormalization": _batch_norm,
    "Dropout": _dropout,
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "avg"),
    "GlobalMaxPool": lambda x: _reduce("amax", x, range(2, x.ndim)),
    "GlobalAveragePool": lambda x: _reduce("mean", x, range(2, x.ndim)),
    "ReduceMax": partial(_reduce, "amax"),
    "ReduceMin": partial(_reduce, "amin"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceSum": partial(_reduce, "sum"),
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Pow": lambda x, exponent: x ** exponent.item(),
    "Sum": lambda *parts: reduce(operator.add, parts),
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Neg": operator.neg,
    "Abs": operator.abs,
    "Exp": lambda x: x.exp(),
    "Clip": _clip,
    "Relu": lambda x: x.relu(),
    "LeakyRelu": lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha),
    "PRelu": _prelu,
    "Elu": lambda x, *, alpha=1.0: functional.elu(x, alpha),
    "Selu": lambda x, *, alpha=_SELU_ALPHA, gamma=_SELU_GAMMA: gamma * functional.elu(x, alpha),
    "Mish": lambda x: functional.mish(x),
    "Softsign": lambda x: functional.softsign(x),
    "Erf": lambda x: x.erf(),
    "Sigmoid": lambda x: x.sigmoid(),
    "Tanh": lambda x: x.tanh(),
    "Softplus": lambda x: functional.softplus(x),
    "Gelu": lambda x, *, approximate="none": functional.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": lambda x: functional.hardswish(x),
    "Softmax": partial(_softmax, torch.softmax),
    "LogSoftmax": partial(_softmax, torch.log_softmax),
    "Identity": lambda x: x,
    "Flatten": lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Reshape": _reshape,
    "Squeeze": lambda x, axes=None: x.squeeze(_listed(axes)) if _listed(axes) else x.squeeze(),
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Concat": lambda *parts, axis: torch.cat([part.to(parts[0].device) for part in parts], axis),
    "Slice": _slice,
    "Gather": _gather,
    "Split": _split,
    "Pad": _pad,
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Cast": _cast,
    "Constant": _constant,
}
