"""Whether an ONNX network has a VNN-LIB property."""

import copy
import time
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from saddlecast._core.checks import Array, positive, require_memory
from saddlecast._io.storage import PathLike

from .bounds.query import Query
from .bounds.regions import Box
from .graph.graph import Graph
from .graph.interval import Interval
from .graph.rounding import Arithmetic, Rounding
from .readers.onnx_network import OnnxNetwork
from .readers.tape import Tape
from .readers.tracing import trace
from .readers.vnnlib import UnsafeSet, read_property
from .search.attack import attack, descend
from .search.schedule import search


@dataclass(frozen=True, eq=False)
class Verdict:
    """What `verify` found. As a string it is in the form that VNN-COMP asks for.

    Attributes:
        answer: `"unsat"` if no input is unsafe, `"sat"` if one was found, and otherwise `"unknown"`.
        inputs: After `"sat"`, that input, flattened.
        outputs: The network's outputs there.
    """

    answer: Literal["unsat", "sat", "unknown"]
    inputs: Array | None = None
    outputs: Array | None = None

    def __str__(self) -> str:
        if self.inputs is None or self.outputs is None:
            return self.answer
        named = {"X": self.inputs.tolist(), "Y": self.outputs.tolist()}
        lines = [f"({name}_{index} {value!r})" for name, values in named.items() for index, value in enumerate(values)]
        return self.answer + "\n(" + "\n ".join(lines) + ")"


def verify(network: PathLike, property: PathLike, *, time_limit: float = 600) -> Verdict:
    """Decide whether any input of an ONNX network is unsafe, as a VNN-LIB file describes.

    An attack comes first, and then branch and bound. `"unsat"` holds for the real numbers, and for the network's own
    floating-point type with its sums in any order.

    Args:
        network: The ONNX file.
        property: The VNN-LIB file.
        time_limit: Seconds, after which the answer is `"unknown"`.

    Raises:
        ValueError: If a file is malformed or not supported, or if the two do not fit.
    """
    deadline = time.monotonic() + positive("time_limit", time_limit)
    wanted = read_property(property)
    model = OnnxNetwork(network)
    graph = _graph_of(model)
    if (wanted.inputs, wanted.outputs) != (graph.sizes[0], graph.sizes[-1]):
        raise ValueError(
            f"{property} declares {wanted.inputs} inputs and {wanted.outputs} outputs, but {network} has "
            f"{graph.sizes[0]} and {graph.sizes[-1]}."
        )
    query = _query(graph, graph.rounding(Arithmetic(model.dtype)), wanted.unsafe)

    def confirm(rows: Tensor, points: Tensor) -> Tensor:
        """Push a likely counterexample further in, so that another runtime's rounding is unlikely to undo it."""
        _, deeper = descend(query[rows], points.double(), first_step=0.003)
        if verdict := _counterexample(model, wanted.unsafe[int(rows)], deeper):
            raise _FoundError(verdict)
        return torch.zeros(1, dtype=torch.bool)

    rows = torch.arange(len(query))
    generator = torch.Generator().manual_seed(0)
    try:
        for row in rows.split(1):
            if time.monotonic() < deadline:
                margin, point = attack(query[row], generator)
                if margin <= 0:
                    confirm(row, point[None])
        proved = search(query.__getitem__, rows, confirm, deadline)
    except _FoundError as found:
        return found.args[0]
    return Verdict("unsat" if len(proved) == len(query) else "unknown")


class _FoundError(Exception):
    """Carries the verdict. One counterexample ends the search of all the boxes."""


def _graph_of(model: OnnxNetwork) -> Graph:
    tape = Tape(model.shape, 1, model.dtype, torch.device("cpu"), for_proof=True)
    output = trace(model, tape)
    if output.is_softmax:
        raise ValueError(f"{model.path} ends in a softmax, which has no bounds here. State the property on its logits.")
    return tape.graph_of(output)


def _query(graph: Graph, rounding: Rounding, unsafe: list[UnsafeSet]) -> Query:
    """A row for each box. Cases and conditions are repeated until all have as many, which changes no meaning."""
    cases = max(len(box.cases) for box in unsafe)
    conditions = max(len(case) for box in unsafe for case in box.cases)
    shape = (len(unsafe), cases, conditions)
    require_memory("This property", 16 * torch.Size(shape).numel() * graph.sizes[-1], "Divide it into several.")
    weights = torch.zeros(*shape, graph.sizes[-1], dtype=torch.float64)
    offsets = torch.zeros(shape, dtype=torch.float64)
    for row, box in enumerate(unsafe):
        for number in range(cases):
            case = box.cases[number % len(box.cases)]
            for place in range(conditions):
                condition = case[place % len(case)]
                offsets[row, number, place] = float(condition.offset)
                for index, factor in condition.factors:
                    weights[row, number, place, index] = float(factor)
    lower = torch.tensor([box.lower for box in unsafe], dtype=torch.float64)
    upper = torch.tensor([box.upper for box in unsafe], dtype=torch.float64)
    return Query(graph, rounding, Box(Interval(lower, upper)), weights, offsets - rounding.own * offsets.abs())


@torch.no_grad()
def _counterexample(model: OnnxNetwork, unsafe: UnsafeSet, point: Tensor) -> Verdict | None:
    """The verdict, if the network is unsafe at this point both in its own type and in float64."""
    lower, upper = (torch.tensor(side, dtype=torch.float64) for side in (unsafe.lower, unsafe.upper))
    rounded = point.clamp(lower, upper).to(model.dtype)
    rounded = rounded.where(rounded.double() >= lower, rounded.nextafter(rounded.new_tensor(torch.inf)))
    rounded = rounded.where(rounded.double() <= upper, rounded.nextafter(rounded.new_tensor(-torch.inf)))
    inputs = rounded.double().clamp(lower, upper)  # A side may be too narrow to hold any number of the network's type.
    outputs = model(inputs.to(model.dtype)[None])[0].double()
    for values in (outputs, copy.deepcopy(model).double()(inputs[None])[0]):
        listed = values.tolist()
        if not values.isfinite().all() or not any(all(each.holds(listed) for each in case) for case in unsafe.cases):
            return None
    return Verdict("sat", inputs.numpy(), outputs.numpy())
