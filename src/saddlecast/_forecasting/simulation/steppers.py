"""Fused SGD, and its SDE. Each stepper's `take_steps` takes one step for each rate, and returns any ending.

A method too long to be inlined borrows its arguments again, which rids its loop of reference counting.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DriftDiffusion, State
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import borrowed, kernel, method
from saddlecast._solvers.sgd.rates import RateTable, rates_of_steps
from saddlecast._solvers.sgd.rows import dot
from saddlecast.losses import CompiledLoss, worst
from saddlecast.optimizers import sde_step


class FusedStepper(NamedTuple):
    """The steps of `SGDStepper` on single Gaussian samples, with no intercept, in one pass over the weights each.

    A step's update waits until the next sample is drawn, and the pass that applies it also takes the new norm and that
    sample's scores. Every update goes through that one loop, so that rounding does not depend on where a run pauses.
    """

    sampler: Any
    rate_rule: Any
    attack: Any
    loss: CompiledLoss
    radius: float
    unit: float
    buffers: tuple[NDArray[np.float32], NDArray[np.float32]]  # For two samples. They hold finite numbers.

    @method
    def take_steps(self, generator: Generator, x: Array, rates: Array) -> int:
        (sampler, rate_rule, attack, loss, radius, unit, buffers), generator, x = borrowed((self, generator, x))
        row, i, length, shrinkage, decay, dual_norm = buffers[1], 0, 0.0, 0.0, 0.0, 0.0
        for k in range(rates.size + 1):
            last, total, score, teacher_score = row, 0.0, 0.0, 0.0
            if k < rates.size:
                row, i = sampler.sample(generator, buffers[k % 2])
            for j in range(x.size):
                x[j] = moved = attack.shrunk(x[j], shrinkage, decay, dual_norm) - length * last[j]
                total += attack.summand(moved)
                score += moved * row[j]
                teacher_score += sampler.teacher_term(row, j)
            if k == rates.size:
                break
            dual_norm = attack.from_sum(total)
            rate, decay, ending = rate_rule.rate_at(x, dual_norm, rates[k])
            if ending:
                return ending
            slope = worst(loss, score, sampler.target(generator, i, teacher_score), radius * dual_norm)[1]
            length, shrinkage, decay = rate * unit * slope, rate * unit * radius * abs(slope), decay * unit
        return 0


class SDEStepper(NamedTuple):
    """Homogenized SGD, with dt = 1/d. The noise is a draw from the covariances plus one normal along each mean."""

    sampler: Any
    rate_rule: Any
    mixture: Any
    terms: DriftDiffusion
    batch_size: int
    unit: float

    @method
    def take_steps(self, generator: Generator, x: Array, rates: Array) -> int:
        noise, means, terms = np.empty(x.size), self.mixture.classes.means, self.terms
        variances = np.empty(len(means))
        for k in range(rates.size):
            rate, _, ending = self.rate_rule.rate_at(x, np.sqrt(dot(x, x)), rates[k])
            if ending:
                return ending
            self.mixture.drift_diffusion(State(x, 0.0, x[:0]), terms)
            for i in range(len(means)):
                variances[i] = terms.squared_slopes[i] / self.batch_size
            self.sampler.sample_noise(variances, generator, noise)
            for i in range(len(means)):
                along = np.sqrt(variances[i]) * generator.normals[x.size + i]
                for j in range(x.size):
                    noise[j] += along * means[i, j]
            sde_step(x, terms.gradient, noise, rate * self.unit)
        return 0


@kernel
def advance(
    stepper: Any,
    generator: Generator,
    x: Array,
    table: RateTable,
    dimension: int,
    step: int,
    last_step: int,
    stops: NDArray[np.int64],
    iterates: Array,
) -> tuple[int, int, int]:
    """Go on up to `last_step`, writing the iterate at each of `stops`. Give the step, how many, and any ending."""
    stepper, generator, x = borrowed(stepper), borrowed(generator), borrowed(x)
    for written in range(stops.size):
        count = min(stops[written], last_step) - step
        ending = stepper.take_steps(generator, x, rates_of_steps(table, step, count, dimension))
        step += count
        if ending or step < stops[written]:
            return step, written, ending
        for j in range(x.size):
            iterates[written, j] = x[j]
    return step, stops.size, Ending.NONE.value
