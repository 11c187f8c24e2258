"""What a sampler gives a stepper, and the sampler of rows in a given order."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import inlined, method

Draw = tuple[NDArray[np.floating], float, float, float]
"""A sample, its score at the iterate, its target and its weight."""


class Sampler(Protocol):
    """A source of samples: a named tuple whose `method` kernels can call."""

    def draw(self, k: int, generator: Generator, x: Array, scratch: Array) -> Draw:
        """Sample number k, scored at the iterate x. It may lie in `scratch`, and is good until the next draw."""


class OrderedRows(NamedTuple):
    """Weighted rows in a given order."""

    features: Array
    targets: Array
    weights: Array
    order: NDArray[np.int64]

    @method
    def draw(self, k: int, generator: Generator, x: Array, scratch: Array) -> Draw:
        i = self.order[k]
        return self.features[i], dot(self.features[i], x), self.targets[i], self.weights[i]


@inlined
def dot(row: NDArray[np.floating], vector: Array) -> float:
    """The inner product over the vector's length. The row may be longer."""
    total = 0.0
    for j in range(vector.size):
        total += row[j] * vector[j]
    return total
