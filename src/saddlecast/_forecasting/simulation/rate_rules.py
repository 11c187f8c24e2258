"""What sets each step. A rule's `rate_at` gives the rate, the weight decay, and any reason to stop.

The decay is the rate times the ridge. It is given apart because the twin's stays finite where its rate does not.
"""

import math
from typing import Any, NamedTuple

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DriftDiffusion, State, ideal_rate
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.jit import method
from saddlecast._solvers.sgd.stepper import Step
from saddlecast.losses import MEAN_ABS


class Idealised(NamedTuple):
    """Polyak's rate or exact line search, from the true risk at the iterate itself."""

    mixture: Any
    rule: int
    terms: DriftDiffusion
    least_objective: float  # Under either of these, the run has converged.
    least_norm: float

    @method
    def rate_at(self, x: Array, norm: float, rate: float) -> Step:
        state = State(x, 0.0, x[:0])
        if 0 <= self.mixture.drift_diffusion(state, self.terms) < self.least_objective or norm < self.least_norm:
            return 0.0, 0.0, Ending.CONVERGED.value
        rate = ideal_rate(self.mixture.coordinates, self.rule, state, self.terms)
        ending = Ending.NO_IDEAL_RATE.value if math.isnan(rate) else Ending.NONE.value
        return rate, rate * self.mixture.ridge, ending


class Twin(NamedTuple):
    """The effective rate and ridge at the iterate's own q, for steps that are taken with no attack."""

    spectrum: Array
    teacher: Array
    noise_std: float
    radius: float
    ridge: float

    @method
    def rate_at(self, x: Array, norm: float, rate: float) -> Step:
        variance = self.noise_std**2
        for j in range(x.size):
            variance += self.spectrum[j] * (x[j] - self.teacher[j]) ** 2
        std, delta_c = math.sqrt(variance), self.radius * MEAN_ABS
        decay = self.ridge + self.radius**2 + (delta_c * std / norm if norm else 0.0)
        return rate * (1 + delta_c * norm / std) if std else 0.0, rate * decay, Ending.NONE.value
