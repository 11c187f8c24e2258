"""The sampler of a table's rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.generator import Generator, uniform
from saddlecast._kernels.jit import method
from saddlecast._solvers.sgd.rows import Draw, dot


class RandomRows(NamedTuple):
    """Rows drawn with replacement, or shuffled afresh for each epoch by Fisher and Yates's method."""

    features: NDArray[np.floating]
    targets: Array
    epoch: int  # The rows in one, or 0.
    order: NDArray[np.int64]  # The rows' numbers, and then how many this epoch has had.

    def restart(self) -> None:
        self.order[:-1] = np.arange(self.order.size - 1)
        self.order[-1] = 0

    @method
    def draw(self, k: int, generator: Generator, x: Array, scratch: Array) -> Draw:
        order = self.order
        taken = order[-1]
        i = taken + int(uniform(generator) * (self.targets.size - taken))
        if self.epoch:
            order[taken], order[i] = order[i], order[taken]
            order[-1] = (taken + 1) % self.epoch
            i = order[taken]
        return self.features[i], dot(self.features[i], x), self.targets[i], 1.0
