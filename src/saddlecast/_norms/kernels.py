"""Each norm's `CompiledNorm`. They stand apart because exact fits do without Numba, which is slow to import."""

from typing import NamedTuple

import numpy as np

from saddlecast._kernels.jit import method


class CompiledL2(NamedTuple):
    size: int

    @method
    def shrunk(self, weight: float, shrinkage: float, decay: float, dual_norm: float) -> float:
        divisor = dual_norm if dual_norm > 0 else np.inf  # At zero, the least subgradient is zero.
        return (1 - decay - shrinkage / divisor) * weight

    @method
    def summand(self, weight: float) -> float:
        return weight * weight

    @method
    def from_sum(self, total: float) -> float:
        return np.sqrt(total)


class CompiledLinf(NamedTuple):
    size: int

    @method
    def shrunk(self, weight: float, shrinkage: float, decay: float, dual_norm: float) -> float:
        return (1 - decay) * weight - shrinkage * np.sign(weight)

    @method
    def summand(self, weight: float) -> float:
        return abs(weight)

    @method
    def from_sum(self, total: float) -> float:
        return total
