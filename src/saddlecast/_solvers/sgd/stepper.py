"""Plain SGD on any sampler, at the rates that any rule gives.

`take_steps` is too long to be inlined, so it borrows its arguments again, which rids its loop of reference counting.
"""

from typing import Any, NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import borrowed, kernel, method
from saddlecast.losses import CompiledLoss, worst
from saddlecast.optimizers import sgd_step

# What a rate rule gives: the rate, the weight decay, and any reason to stop.
Step = tuple[float, float, int]


class Scheduled(NamedTuple):
    """The rate as it was given."""

    ridge: float

    @method
    def rate_at(self, x: Array, norm: float, rate: float) -> Step:
        return rate, rate * self.ridge, Ending.NONE.value


class SGDStepper(NamedTuple):
    """X ← X − (γ/d)·(g·a + δ|g|·∂‖X‖* + λX), averaged over a batch."""

    sampler: Any
    rate_rule: Any
    attack: Any  # The compiled norm.
    loss: CompiledLoss
    radius: float
    batch_size: int
    unit: float  # 1/d

    @method
    def take_steps(self, generator: Generator, x: Array, rates: Array) -> int:
        (sampler, rate_rule, attack, loss, radius, batch_size, unit), generator, x = borrowed((self, generator, x))
        scratch, total = np.empty(x.size), np.zeros(x.size)
        dual_norm = sgd_step(attack, x, total, 0.0, 0.0, 0.0, 0.0)
        for k in range(rates.size):
            rate, decay, ending = rate_rule.rate_at(x, dual_norm, rates[k])
            if ending:
                return ending
            length, decay, abs_slopes = rate * unit / batch_size, decay * unit, 0.0
            for b in range(batch_size):
                row, score, target, weight = sampler.draw(k * batch_size + b, generator, x, scratch)
                slope = weight * worst(loss, score, target, radius * dual_norm)[1]
                abs_slopes += abs(slope)
                if batch_size == 1:
                    dual_norm = sgd_step(attack, x, row, length * slope, length * radius * abs_slopes, decay, dual_norm)
                else:
                    for j in range(x.size):
                        total[j] += slope * row[j]
            if batch_size > 1:
                dual_norm = sgd_step(attack, x, total, length, length * radius * abs_slopes, decay, dual_norm)
                total[:] = 0.0
        return 0


@kernel
def take_steps(stepper: Any, generator: Generator, x: Array, rates: Array) -> int:
    return borrowed(stepper).take_steps(borrowed(generator), borrowed(x), rates)
