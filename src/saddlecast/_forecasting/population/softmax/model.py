"""What the softmax models share. Their expectations have no closed form, and are means over fixed antithetic draws."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DriftDiffusion, State
from saddlecast._forecasting.population.population import Model
from saddlecast.losses import Softmaxed


class Blended(NamedTuple):
    """The training loss at each draw: c times its clean form, plus 1 − c times its attacked one."""

    losses: Array
    probabilities: Array  # The loss's gradient in the scores is these less the true class's indicator.
    flows: Array  # Their attacked part alone, which is the loss's slope in the reaches.
    parts: list[tuple[float, Array]]  # Each form's share, with its own probabilities.


@dataclass(frozen=True, eq=False)
class SoftmaxModel(Model):
    exact_hessian = False

    @property
    def squared_target(self) -> float:
        return 1.0

    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        return terms.curvature

    def _blended(self, softmax: Callable[[Array], Softmaxed], reaches: Array) -> Blended:
        """`softmax` gives the loss at some reaches."""
        c = self.criterion.clean_share
        losses, attacked, _ = softmax(reaches)
        if c == 0:
            return Blended(losses, attacked, attacked, [(1.0, attacked)])
        clean_losses, clean, _ = softmax(0 * reaches)
        flows = (1 - c) * attacked
        return Blended(c * clean_losses + (1 - c) * losses, c * clean + flows, flows, [(c, clean), (1 - c, attacked)])

    def _by_pair(self, table: Array) -> Array:
        """From a table by true class and rival class, the sum for each contrast."""
        return (table + table.T)[tuple(self.attack.pairs.T)]

    @staticmethod
    def _by_class(reaches: Array) -> Array:
        """From the contrasts' reaches, the symmetric table by classes."""
        return squareform(reaches, checks=False)


@functools.lru_cache(maxsize=4)
def antithetic_normals(*shape: int) -> Array:
    """Fixed draws, whose second half along the first axis is minus the first."""
    half = np.random.default_rng(0).standard_normal((shape[0] // 2, *shape[1:]), np.float32)
    return np.concatenate([half, -half])
