"""A network from an ONNX file, as a PyTorch module."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from saddlecast._core.checks import require_memory
from saddlecast._core.phrases import listing
from saddlecast._io.storage import PathLike
from saddlecast.torch._verification.graph.operation import UnsupportedOperationError

from .onnx_operators import OPERATORS

if TYPE_CHECKING:
    import onnx

_OLDEST_OPERATOR_SET = 7  # Earlier ones broadcast by other rules.
_FLOAT_TYPES = {1: torch.float32, 11: torch.float64}
_STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class _Step:
    """One node of the file. An input whose name is empty is left out."""

    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, object]


class OnnxNetwork(nn.Module):
    """The network of an ONNX file, which attacks and `certify` take like any other module.

    It has one input and one output. Each row of a batch goes through it alone, so any batch size will do, and each
    row's output is flattened. This needs the extra `onnx`.

    Attributes:
        shape: That of one row: the file's input, without its first axis if that is a batch of one or of any size.

    Raises:
        ValueError: If the file is damaged, or holds an operator that is not supported. The message names it.
    """

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        self.path = Path(path)
        graph = _read(self.path).graph
        weights = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        if len(inputs) != 1 or len(graph.output) != 1:
            raise ValueError(f"{path} must have one input and one output, not {len(inputs)} and {len(graph.output)}.")
        self._input, self._output = inputs[0].name, graph.output[0].name
        self._declared_shape, dtype = _shape_and_type(inputs[0], self.path)
        has_batch = len(self._declared_shape) > 1 and self._declared_shape[0] == 1
        self.shape = self._declared_shape[1:] if has_batch else self._declared_shape

        self._steps = []
        for step in map(_step, graph.node):
            if step.operator == "Constant":
                weights[step.outputs[0]] = self._apply_step(step, [])[0]
            else:
                self._steps.append(step)
        self._buffer_names = {name: f"weight{number}" for number, name in enumerate(weights)}
        self.register_buffer("zero", torch.zeros((), dtype=dtype))  # It tells the type of a network with no weights.
        for name, tensor in weights.items():
            self.register_buffer(self._buffer_names[name], tensor)
        self._run(torch.zeros(self.shape, dtype=dtype))

    @property
    def dtype(self) -> torch.dtype:
        """The type that it computes in."""
        return self.get_buffer("zero").dtype

    def forward(self, rows: Tensor) -> Tensor:
        if math.prod(rows.shape[1:]) != math.prod(self.shape) or (rows.ndim == 4 and rows.shape[1:] != self.shape):
            raise ValueError(f"{self.path} takes rows of shape {self.shape}, not {tuple(rows.shape[1:])}.")
        if len(rows) == 1:
            return self._run(rows).unsqueeze(0)
        return torch.vmap(self._run)(rows.contiguous())

    def _run(self, row: Tensor) -> Tensor:
        values = {name: self.get_buffer(buffer) for name, buffer in self._buffer_names.items()}
        values[self._input] = row.reshape(self._declared_shape)
        for step in self._steps:
            results = self._apply_step(step, [values[name] if name else None for name in step.inputs])
            values.update(zip(step.outputs, results, strict=False))
            if missing := [name for name in step.outputs[len(results) :] if self._is_read(name)]:
                raise ValueError(
                    f"{self.path} reads {missing[0]!r}, an output of {step.operator} that is not supported."
                )
        return values[self._output].reshape(-1)

    def _is_read(self, name: str) -> bool:
        return bool(name) and (name == self._output or any(name in step.inputs for step in self._steps))

    def _apply_step(self, step: _Step, inputs: list[Tensor | None]) -> tuple[Tensor, ...]:
        try:
            result = OPERATORS[step.operator](*inputs, **step.attributes)
        except UnsupportedOperationError:
            raise
        except (ValueError, TypeError, RuntimeError, LookupError, AttributeError, ArithmeticError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(f"{self.path} has a {step.operator} that cannot be run: {reason}.") from error
        return result if isinstance(result, tuple) else (result,)


def _read(path: Path) -> "onnx.ModelProto":
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ModuleNotFoundError as error:
        message = 'ONNX files need the package onnx. Install it with: pip install "saddlecast[onnx]"'
        raise ModuleNotFoundError(message, name=error.name) from None
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        advice = " Unpack it first." if path.suffix in (".gz", ".zip") else ""
        raise ValueError(f"{path} is damaged, or is not an ONNX file: {reason}.{advice}") from None
    versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if min(versions, default=0) < _OLDEST_OPERATOR_SET:
        raise ValueError(f"{path} uses an operator set older than {_OLDEST_OPERATOR_SET}. See onnx.version_converter.")
    names = (n.op_type if n.domain in _STANDARD_DOMAINS else f"{n.domain}.{n.op_type}" for n in model.graph.node)
    if unknown := sorted(set(names) - set(OPERATORS)):
        raise ValueError(f"{path} uses operators that are not supported: {listing(unknown)}.")
    if model.graph.sparse_initializer:
        raise ValueError(f"{path} has sparse weights, which are not supported.")
    return model


def _shape_and_type(value: "onnx.ValueInfoProto", path: Path) -> tuple[tuple[int, ...], torch.dtype]:
    """A first axis of any size becomes one of size 1."""
    kind = value.type.tensor_type
    if kind.elem_type not in _FLOAT_TYPES:
        raise ValueError(f"The input of {path} must be of type float32 or float64.")
    sides = [axis.dim_value for axis in kind.shape.dim]
    if not sides or min(sides[1:], default=1) < 1:
        raise ValueError(f"The input of {path} must have a fixed size on every axis but the first.")
    shape = (max(1, sides[0]), *sides[1:])
    require_memory(f"The input of {path}", 1000 * math.prod(shape), "Check its shape.")
    return shape, _FLOAT_TYPES[kind.elem_type]


def _tensor(tensor: "onnx.TensorProto") -> Tensor:
    from onnx import numpy_helper

    try:
        values = torch.tensor(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"The weights {tensor.name!r} are damaged, or of an unsupported type: {error}") from None
    if values.isnan().any():
        raise ValueError(f"The weights {tensor.name!r} hold NaN.")
    return values


def _step(node: "onnx.NodeProto") -> _Step:
    import onnx

    def plain(value: object) -> object:
        if isinstance(value, onnx.TensorProto):
            return _tensor(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    attributes = {each.name: plain(onnx.helper.get_attribute_value(each)) for each in node.attribute}
    return _Step(node.op_type, tuple(node.input), tuple(node.output), attributes)
