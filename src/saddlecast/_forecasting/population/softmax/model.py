"""What the softmax models share. Their expectations have no closed form, and are means over fixed antithetic draws."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DriftDiffusion, State
from saddlecast._forecasting.population.population import Model


@dataclass(frozen=True, eq=False)
class SoftmaxModel(Model):
    population: Any

    exact_hessian = False

    @property
    def squared_target(self) -> float:
        return 1.0

    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        return terms.curvature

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
