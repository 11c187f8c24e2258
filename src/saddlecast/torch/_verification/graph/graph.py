"""The graph of one row's way through a network."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .affine import Linear
from .interval import Interval
from .operation import Operation
from .rounding import FLOAT64_ROUNDOFF, Arithmetic, Rounding


@dataclass(frozen=True, eq=False)
class Node:
    """An operation on earlier values, and the shape of one row of its result."""

    operation: Operation
    inputs: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """Values in order: 0 is the input, `nodes[i]` gives value i from 1 on, and the last is the output.

    No row can depend on another, or on anything but the input: the operations have no way to say so.
    """

    input_shape: tuple[int, ...]
    nodes: dict[int, Node]

    @property
    def output(self) -> int:
        return len(self.nodes)

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.input_shape, *(node.shape for node in self.nodes.values())]

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @property
    def features(self) -> int:
        """The value from which a last linear layer computes the output, or else the output itself."""
        last = self.nodes.get(self.output)
        return last.inputs[0] if last and isinstance(last.operation, Linear) else self.output

    def __call__(self, points: Tensor) -> Tensor:
        """The outputs, of shape (rows, outputs)."""
        return self.values(points)[-1].flatten(1)

    def values(self, points: Tensor) -> list[Tensor]:
        """Every value, at these inputs."""
        values = [points.reshape(len(points), *self.input_shape)]
        for node in self.nodes.values():
            values.append(node.operation(*(values[index] for index in node.inputs)))
        return values

    def intervals(self, box: Interval) -> list[Interval]:
        """Every value's range by interval arithmetic, with no allowance for rounding."""
        ranges = [box]
        for node in self.nodes.values():
            ranges.append(node.operation.interval(*(ranges[index] for index in node.inputs)))
        return ranges

    def rounding(self, arithmetic: Arithmetic) -> Rounding:
        """The allowances. No sum in a bound has more terms than the largest value has entries, plus a few a node."""
        terms = max(self.sizes) + 4 * len(self.sizes) + 32
        return Rounding(arithmetic, own=4 * terms * FLOAT64_ROUNDOFF)

    def to(self, dtype: torch.dtype, device: torch.device) -> "Graph":
        nodes = {index: replace(node, operation=node.operation.to(dtype, device)) for index, node in self.nodes.items()}
        return Graph(self.input_shape, nodes)

    def same_as(self, other: "Graph") -> bool:
        """Whether the two compute the same thing in the same way."""
        pairs = zip(self.nodes.values(), other.nodes.values(), strict=False)
        return self.sizes == other.sizes and all(
            mine.inputs == theirs.inputs and mine.operation.same_as(theirs.operation) for mine, theirs in pairs
        )

    def up_to(self, output: int) -> "Graph":
        """The graph of one value, without what it does not depend on."""
        needed = {0, output}
        for index in range(output, 0, -1):
            if index in needed:
                needed.update(self.nodes[index].inputs)
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        nodes = {
            numbers[index]: replace(node, inputs=tuple(numbers[source] for source in node.inputs))
            for index, node in self.nodes.items()
            if index in needed
        }
        return Graph(self.input_shape, nodes)
