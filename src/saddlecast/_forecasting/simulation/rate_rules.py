"""What sets each step. A rule's `rate_at` gives the rate, the weight decay, and any reason to stop.

The decay is the rate times the ridge. It is given apart because the twin's stays finite where its rate does not.
"""

import math
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import CompiledModel, DriftDiffusion, State, ideal_rate
from saddlecast._forecasting.population.population import Model
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.jit import method
from saddlecast._solvers.sgd.rates import Rule
from saddlecast._solvers.sgd.stepper import Step
from saddlecast.losses import MEAN_ABS


def convergence_levels(model: Model) -> tuple[float, float]:
    """An idealised rule has converged once the objective is under the first, or the norm under the second."""
    return 1e-22 * model.objective_scale, 1e-10 * float(np.linalg.norm(model.population.start))


def ideal_step(model: Model, rule: Rule, x: Array) -> tuple[float, Ending]:
    """The rate and any ending that `Idealised` gives, for a model that is not compiled."""
    state = State(x, 0.0, x[:0])
    objective, terms = model.evaluate(state)
    least_objective, least_norm = convergence_levels(model)
    if 0 <= objective < least_objective or np.linalg.norm(x * model.population.attacked) < least_norm:
        return 0.0, Ending.CONVERGED
    rate = ideal_rate(model.coordinates, int(rule), state, terms)
    return rate, Ending.NO_IDEAL_RATE if math.isnan(rate) else Ending.NONE


class Idealised(NamedTuple):
    """Polyak's rate or exact line search, from the true risk at the iterate itself."""

    model: CompiledModel
    radius: float
    rule: int
    terms: DriftDiffusion
    least_objective: float  # These two are the `convergence_levels`.
    least_norm: float

    @method
    def rate_at(self, x: Array, norm: float, rate: float) -> Step:
        state = State(x, 0.0, x[:0])
        objective = self.model.drift_diffusion(state, self.radius, self.terms)
        if 0 <= objective < self.least_objective or norm < self.least_norm:
            return 0.0, 0.0, Ending.CONVERGED.value
        rate = ideal_rate(self.model.coordinates, self.rule, state, self.terms)
        ending = Ending.NO_IDEAL_RATE.value if math.isnan(rate) else Ending.NONE.value
        return rate, rate * self.model.ridge, ending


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
        std = math.sqrt(variance)
        delta_c = self.radius * MEAN_ABS
        decay = self.ridge + self.radius**2 + (delta_c * std / norm if norm else 0.0)
        return rate * (1 + delta_c * norm / std) if std else 0.0, rate * decay, Ending.NONE.value
