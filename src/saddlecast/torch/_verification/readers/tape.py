"""The graph under construction, and the model's tensors in terms of it.

A model works on a batch, and a graph on one row. A `Symbol` therefore says where each row lies in the model's tensor,
and an operation that would combine two rows, or treat them differently, cannot be written down.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from saddlecast.torch._verification.graph.affine import Constant, Gather, Join
from saddlecast.torch._verification.graph.graph import Graph, Node
from saddlecast.torch._verification.graph.operation import Operation, UnsupportedOperationError

Function = Callable[..., Any]  # One of PyTorch's, with whatever signature it has.
MIXES_ROWS = "where a row's answer depends on the rest of its batch"
_TREATS_ROWS_APART = "with a constant that differs between rows: the model is random, or depends on the batch"


@dataclass(eq=False)
class Tape:
    """A graph as it grows.

    Attributes:
        rows: How many the model is being shown.
        dtype: The model's.
        device: Likewise.
        for_proof: Whether to copy constants to float64. Otherwise they stay live, for gradients to reach them.
        refusal: The first one, kept in case the model catches it and goes another way.
    """

    input_shape: tuple[int, ...]
    rows: int
    dtype: torch.dtype
    device: torch.device
    for_proof: bool
    nodes: dict[int, Node] = field(default_factory=dict)
    refusal: UnsupportedOperationError | None = None

    @property
    def home(self) -> torch.device:
        """Where the graph's constants are kept. Apple's GPUs have no float64."""
        return torch.device("cpu") if self.for_proof and self.device.type == "mps" else self.device

    def input(self) -> "Symbol":
        return Symbol(self, 0, (self.rows, *self.input_shape), math.prod(self.input_shape))

    def append(self, operation: Operation, inputs: Sequence["Symbol"], shape: tuple[int, ...]) -> int:
        """Add a node, and return its number."""
        for symbol in inputs:
            if symbol.flaw:
                raise UnsupportedOperationError(symbol.flaw)
        number = len(self.nodes) + 1
        self.nodes[number] = Node(operation, tuple(symbol.value for symbol in inputs), shape)
        return number

    def constant(self, value: "Operand") -> Tensor:
        if isinstance(value, Symbol):
            raise UnsupportedOperationError("with a weight or a divisor that depends on the input")
        if isinstance(value, complex) or (isinstance(value, Tensor) and value.is_complex()):
            raise UnsupportedOperationError("with complex numbers")
        if not self.for_proof:
            return torch.as_tensor(value, dtype=self.dtype, device=self.device)
        if isinstance(value, Tensor):
            return value.detach().to(self.home).to(torch.float64, copy=True)
        return torch.tensor(value, dtype=torch.float64, device=self.home)

    def optional(self, value: "Operand | None") -> Tensor | None:
        return None if value is None else self.constant(value)

    def graph_of(self, output: "Symbol") -> Graph:
        return Graph(self.input_shape, self.nodes).up_to(output.value)


@dataclass(frozen=True, eq=False)
class Symbol:
    """One of the model's tensors.

    Attributes:
        value: The number of the graph's value that holds each row's entries, in the order of the flattened tensor.
        shape: The tensor's, with its batch.
        run: The flattened tensor takes this many entries from each row in turn.
        flaw: If not empty, why nothing may be computed from it. The model may still return it beside its logits.
        is_softmax: Whether `value` holds the logits of which this is the softmax.
    """

    tape: Tape
    value: int
    shape: tuple[int, ...]
    run: int
    flaw: str = ""
    is_softmax: bool = False

    @property
    def size(self) -> int:
        """How many entries one row has."""
        return math.prod(self.shape) // self.tape.rows

    @property
    def operation(self) -> Operation | None:
        """The operation that computed it."""
        return self.tape.nodes[self.value].operation if self.value else None

    def elementwise(self, operation: Operation, *others: "Symbol") -> "Symbol":
        """The result of an operation on the corresponding entries of this and other tensors of its shape."""
        if any(other.run != self.run for other in others):
            raise UnsupportedOperationError(MIXES_ROWS)
        shape = self.tape.nodes[self.value].shape if self.value else self.tape.input_shape
        return replace(self, value=self.tape.append(operation, [self, *others], shape))

    def blockwise(self, operation: Operation, axes: int, result: Sequence[int], *, is_map: bool = False) -> "Symbol":
        """The result of an operation that turns each block of the last `axes` axes into one of shape `result`."""
        blocks = self.blocks(axes)
        size = math.prod(result)
        leading = self.shape[: len(self.shape) - axes]
        value = self.tape.append(operation, [self], tuple(result) if is_map else (blocks * size,))
        return Symbol(self.tape, value, (*leading, *result), self.run * blocks // self.size * size)

    def blocks(self, axes: int) -> int:
        """How many blocks of the last `axes` axes a row has. No block may span two rows."""
        block = math.prod(self.shape[len(self.shape) - axes :])
        if self.run % block:
            raise UnsupportedOperationError(MIXES_ROWS)
        return self.size // block

    def per_entry(self, constant: "Operand") -> Tensor:
        """A constant that broadcasts against this tensor, as a flat table for one row."""
        table = self.tape.constant(constant)
        if table.numel() == 1:
            return table.reshape(1).expand(self.size)
        by_row = table.expand(self.shape).reshape(-1, self.tape.rows, self.run)
        first = by_row[:, :1]
        if not torch.equal(by_row.nan_to_num(), first.nan_to_num().expand_as(by_row)):
            raise UnsupportedOperationError(_TREATS_ROWS_APART)
        return by_row.amax(1).flatten() if self.tape.for_proof else first.flatten()  # The maximum keeps any row's NaN.

    def places(self, row_size: int | None = None) -> Tensor:
        """A tensor of this shape that says which entry is where, as row·`row_size` + the entry's place in its row."""
        if self.flaw:
            return torch.zeros(self.shape, dtype=torch.long, device=self.tape.home)
        starts = torch.arange(self.tape.rows, device=self.tape.home) * (row_size or self.size)
        in_row = torch.arange(self.size, device=self.tape.home).view(-1, 1, self.run)
        return (in_row + starts[:, None]).reshape(self.shape)

    def rearranged(self, places: Tensor) -> "Symbol":
        """The tensor that a rearrangement makes of this one, given what it made of `places()`."""
        tape = self.tape
        shape = tuple(places.shape)
        flat = places.flatten()
        if self.flaw or not len(flat):
            return Symbol(tape, self.value, shape, 1, self.flaw or "of an empty tensor")
        in_later_row = flat >= self.size
        run = max(1, int(in_later_row.byte().argmax())) if tape.rows > 1 else len(flat)
        flawed = Symbol(tape, self.value, shape, 1, MIXES_ROWS)
        if len(flat) % (tape.rows * run):
            return flawed
        starts = torch.arange(tape.rows, device=flat.device) * self.size
        in_row = flat.view(-1, tape.rows, run) - starts[:, None]
        if not torch.equal(in_row, in_row[:, :1].expand_as(in_row)) or in_row.max() >= self.size:
            return flawed
        sources = in_row[:, 0].flatten()
        if torch.equal(sources, torch.arange(self.size, device=flat.device)):
            return Symbol(tape, self.value, shape, run)
        return Symbol(tape, tape.append(Gather(sources, self.size), [self], (len(sources),)), shape, run)

    def moved_last(self, axes: Sequence[int]) -> "Symbol":
        """With these axes behind the others."""
        rank = len(self.shape)
        return self.rearranged(self.places().movedim(tuple(axes), tuple(range(rank - len(axes), rank))))

    def broadcast(self, shape: Sequence[int]) -> "Symbol":
        result = self if tuple(shape) == self.shape else self.rearranged(self.places().expand(*shape))
        if result.flaw:
            raise UnsupportedOperationError(result.flaw)
        return result

    def lifted(self, part: "Operand") -> "Symbol":
        """A constant that is to be joined to this tensor, as a symbol."""
        if isinstance(part, Symbol):
            return part
        table = self.tape.constant(part)
        turns = self.tape.rows * self.size // self.run
        if not table.numel() or table.numel() % turns:
            raise UnsupportedOperationError(_TREATS_ROWS_APART)
        symbol = Symbol(self.tape, 0, tuple(table.shape), table.numel() // turns)
        return replace(symbol, value=self.tape.append(Constant(symbol.per_entry(table)), [symbol], (symbol.size,)))


Operand = Symbol | Tensor | float


def joined(parts: Sequence[Symbol]) -> tuple[Symbol, list[Tensor]]:
    """All the parts' entries as one tensor, and each part's `places` in it."""
    tape = parts[0].tape
    sizes = tuple(part.size for part in parts)
    total = sum(sizes)
    whole = Symbol(tape, tape.append(Join(sizes), parts, (total,)), (tape.rows, total), total)
    return whole, [part.places(total) + sum(sizes[:position]) for position, part in enumerate(parts)]
