"""Plain SGD on any sampler, at the rates that any rule gives."""

from typing import NamedTuple, Protocol

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import borrowed, kernel, method, outlined_method
from saddlecast._norms import CompiledNorm
from saddlecast.losses import CompiledLoss, slopes
from saddlecast.optimizers import sgd_step

from .rows import Sampler

Step = tuple[float, float, int]
"""What a rate rule gives: the rate, the weight decay, and any `Ending`."""


class RateRule(Protocol):
    """What sets each step's rate: a named tuple whose `method` kernels can call."""

    def rate_at(self, x: Array, norm: float, rate: float) -> Step:
        """The step from the iterate x, whose dual norm is `norm`, where the schedule gives `rate`."""


class Scheduled(NamedTuple):
    """The rate as it was given."""

    ridge: float

    @method
    def rate_at(self, x: Array, norm: float, rate: float) -> Step:
        return rate, rate * self.ridge, Ending.NONE.value


class SGDStepper(NamedTuple):
    """X ← X − (γ/d)·(g·a + δσ·∂‖X‖* + λX), averaged over a batch. g and σ are the loss's `slopes`."""

    sampler: Sampler
    rate_rule: RateRule
    attack: CompiledNorm
    loss: CompiledLoss
    batch_size: int
    unit: float  # 1/d

    @outlined_method
    def take_steps(self, generator: Generator, x: Array, rates: Array, radii: Array) -> int:
        """Move x in place by one step for each rate γ and radius δ, and return any `Ending`."""
        # Borrowing the arguments again rids the loop of reference counting.
        self, generator, x = borrowed((self, generator, x))
        scratch = np.empty(x.size)
        batch_gradient = np.zeros(x.size)
        dual_norm = sgd_step(self.attack, x, batch_gradient, 0.0, 0.0, 0.0, 0.0)  # A step of zero only measures x.
        for k in range(rates.size):
            rate, decay, ending = self.rate_rule.rate_at(x, dual_norm, rates[k])
            if ending:
                return ending
            length = rate * self.unit / self.batch_size
            decay *= self.unit
            reach_slopes = 0.0
            for b in range(self.batch_size):
                row, score, target, weight = self.sampler.draw(k * self.batch_size + b, generator, x, scratch)
                slope, reach_slope = slopes(self.loss, score, target, radii[k] * dual_norm)
                slope *= weight
                reach_slopes += weight * reach_slope
                if self.batch_size == 1:
                    shrinkage = length * radii[k] * reach_slopes
                    dual_norm = sgd_step(self.attack, x, row, length * slope, shrinkage, decay, dual_norm)
                else:
                    for j in range(x.size):
                        batch_gradient[j] += slope * row[j]
            if self.batch_size > 1:
                shrinkage = length * radii[k] * reach_slopes
                dual_norm = sgd_step(self.attack, x, batch_gradient, length, shrinkage, decay, dual_norm)
                batch_gradient[:] = 0.0
        return Ending.NONE.value


@kernel
def take_steps(stepper: SGDStepper, generator: Generator, x: Array, rates: Array, radii: Array) -> int:
    """The stepper's own method, for Python to call."""
    return borrowed(stepper).take_steps(borrowed(generator), borrowed(x), rates, radii)
