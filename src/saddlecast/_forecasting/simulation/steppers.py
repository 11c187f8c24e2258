"""Fused SGD and its SDE, and the kernel that drives any stepper.

A method that is compiled on its own borrows its arguments again, which rids its loop of reference counting.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DriftDiffusion, State
from saddlecast._forecasting.population.gaussian.mixtures import Mixture
from saddlecast._forecasting.population.gaussian.samplers import DiagonalSampler, FullSampler
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.generator import Generator
from saddlecast._kernels.jit import borrowed, kernel, outlined_method
from saddlecast._norms import CompiledNorm
from saddlecast._solvers.sgd.rates import RateTable, rates_of_steps
from saddlecast._solvers.sgd.rows import dot
from saddlecast._solvers.sgd.stepper import RateRule
from saddlecast.losses import CompiledLoss, slopes
from saddlecast.optimizers import sde_step

Row = NDArray[np.float32]


class Stepper(Protocol):
    """A way to train: a named tuple whose `method` kernels can call."""

    def take_steps(self, generator: Generator, x: Array, rates: Array, radii: Array) -> int:
        """Move x in place by one step for each rate γ and training radius δ, and return any `Ending`."""


class Timeline(NamedTuple):
    """The learning rate and the training radius, by the time t = step/d."""

    rates: RateTable
    radii: RateTable
    dimension: int


class UnscoredSampler(Protocol):
    """A sampler that leaves the scores to its caller's own pass over the sample."""

    def sample(self, generator: Generator, out: Row) -> tuple[NDArray[np.floating], int]:
        """A sample, which may lie in `out`, and a number to give to `target`."""

    def teacher_term(self, row: NDArray[np.floating], j: int) -> float:
        """One term of the teacher's score."""

    def target(self, generator: Generator, i: int, teacher_score: float) -> float: ...


class FusedStepper(NamedTuple):
    """The steps of `SGDStepper` on single Gaussian samples, with no intercept, in one pass over the weights each.

    A step's update waits until the next sample is drawn, and the pass that applies it also takes the new norm and that
    sample's scores. Every update goes through that one loop, so that rounding does not depend on where a run pauses.
    """

    sampler: UnscoredSampler
    rate_rule: RateRule
    attack: CompiledNorm
    loss: CompiledLoss
    unit: float  # 1/d
    buffers: tuple[Row, Row]  # For two samples. They hold finite numbers.

    @outlined_method
    def take_steps(self, generator: Generator, x: Array, rates: Array, radii: Array) -> int:
        self, generator, x = borrowed((self, generator, x))
        sampler, rate_rule, attack, loss, unit, buffers = self
        # The update that waits. At first it changes nothing.
        row: NDArray[np.floating] = buffers[1]
        length = shrinkage = decay = dual_norm = 0.0
        i = 0
        for k in range(rates.size + 1):
            last = row
            if k < rates.size:
                row, i = sampler.sample(generator, buffers[k % 2])
            total = score = teacher_score = 0.0
            for j in range(x.size):
                moved = attack.shrunk(x[j], shrinkage, decay, dual_norm) - length * last[j]
                x[j] = moved
                total += attack.summand(moved)
                score += moved * row[j]
                teacher_score += sampler.teacher_term(row, j)
            if k == rates.size:
                break
            dual_norm = attack.from_sum(total)
            rate, decay, ending = rate_rule.rate_at(x, dual_norm, rates[k])
            if ending:
                return ending
            slope, reach_slope = slopes(loss, score, sampler.target(generator, i, teacher_score), radii[k] * dual_norm)
            length = rate * unit * slope
            shrinkage = rate * unit * radii[k] * reach_slope
            decay *= unit
        return Ending.NONE.value


class SDEStepper(NamedTuple):
    """Homogenized SGD, with dt = 1/d. The noise is a draw from the covariances plus one normal along each mean."""

    sampler: DiagonalSampler | FullSampler
    rate_rule: RateRule
    mixture: Mixture
    terms: DriftDiffusion
    batch_size: int
    unit: float

    @outlined_method
    def take_steps(self, generator: Generator, x: Array, rates: Array, radii: Array) -> int:
        means = self.mixture.classes.means
        terms = self.terms
        noise = np.empty(x.size)
        variances = np.empty(len(means))
        for k in range(rates.size):
            rate, _, ending = self.rate_rule.rate_at(x, np.sqrt(dot(x, x)), rates[k])
            if ending:
                return ending
            self.mixture.drift_diffusion(State(x, 0.0, x[:0]), radii[k], terms)
            for i in range(len(means)):
                variances[i] = terms.squared_slopes[i] / self.batch_size
            self.sampler.sample_noise(variances, generator, noise)
            for i in range(len(means)):
                along = np.sqrt(variances[i]) * generator.normals[x.size + i]
                for j in range(x.size):
                    noise[j] += along * means[i, j]
            sde_step(x, terms.gradient, noise, rate * self.unit)
        return Ending.NONE.value


@kernel
def advance(
    stepper: Stepper,
    generator: Generator,
    x: Array,
    timeline: Timeline,
    step: int,
    last_step: int,
    stops: NDArray[np.int64],
    iterates: Array,
) -> tuple[int, int, int]:
    """Go on up to `last_step`, writing the iterate at each of `stops`. Give the step, how many, and any ending."""
    stepper, generator, x = borrowed((stepper, generator, x))
    for written in range(stops.size):
        count = min(stops[written], last_step) - step
        rates = rates_of_steps(timeline.rates, step, count, timeline.dimension)
        radii = rates_of_steps(timeline.radii, step, count, timeline.dimension)
        ending = stepper.take_steps(generator, x, rates, radii)
        step += count
        if ending or step < stops[written]:
            return step, written, ending
        for j in range(x.size):
            iterates[written, j] = x[j]
    return step, stops.size, Ending.NONE.value
