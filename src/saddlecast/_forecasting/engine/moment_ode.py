"""The ODE for the iterate's mean and covariance, in the form that each integrator takes.

    dm/dt = −γ·G          dC/dt = −γ·(AC + CA) + γ²·Q

The unknown y holds a `State`: the offset, the flattened covariance and, last, the anchor.
"""

from typing import Any, NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DriftDiffusion, State, ideal_rate
from saddlecast._forecasting.population.population import DIVERGENCE, Model
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.jit import kernel, method
from saddlecast._solvers.sgd.rates import Rates, RateTable, Rule, integrated_rate, rate_on
from saddlecast.optimizers import moment_slopes

_RELAXATION = 0.7  # Tuned: how fast the stabiliser s falls back to 1, per step.
_MARGIN = 1.3  # Tuned: the ratio of the true Hessian to s·A that is aimed at.


def objective_range(model: Model, rule: Rule) -> tuple[float, float]:
    """An objective under the first has converged, and one over the second has diverged."""
    return model.objective_scale * (1e-200 if rule == Rule.TABLE else 1e-22), model.objective_scale * DIVERGENCE


class CompiledODE(NamedTuple):
    """For `dop853`. Errors are measured against the whole state, plainly and weighted by the data's second moments.

    So the norm and the risk both keep their relative accuracy, however small they become.
    """

    mixture: Any
    breakpoints: Array
    table: RateTable
    rule: int
    tolerance: float
    objective_range: tuple[float, float]
    weights: Array  # Of y's entries: one row for each of the two norms.
    terms: DriftDiffusion
    memory: Any  # One record: the latest `objective`, the time when y `left_zero` (or −1), and its `peak` size.

    @classmethod
    def of(cls, model: Model, rates: Rates, y: Array) -> "CompiledODE":
        population, table = model.population, rates.table
        weights = np.array(
            [
                np.append(w, w if population.diagonal else np.sqrt(np.outer(abs(w), abs(w))))
                for w in (population.attacked, population.second_moments)
            ]
        )
        left_zero = -1.0 if (y[:-1] * weights[0]).any() else 0.0
        memory = np.array([(0.0, left_zero, 0.0)], [("objective", "f8"), ("left_zero", "f8"), ("peak", "f8")])
        limits, terms = objective_range(model, rates.rule), model.empty_terms()
        return cls(model.compiled, table.edges, table, int(rates.rule), model.tolerance, limits, weights, terms, memory)

    @method
    def derivative(self, piece: int, t: float, y: Array, out: Array) -> int:
        coordinates, terms, n = self.mixture.coordinates, self.terms, self.terms.gradient.size
        state = State(y[:n], y[-1], y[n:-1])
        self.memory[0].objective = objective = self.mixture.drift_diffusion(state, terms)
        scheduled = self.rule == Rule.TABLE
        rate = rate_on(self.table, piece, t) if scheduled else ideal_rate(coordinates, self.rule, state, terms)
        moment_slopes(terms.gradient, terms.noise, terms.decay, rate, rate, out)
        if np.isnan(objective):
            return Ending.STALLED.value
        return Ending.NO_IDEAL_RATE.value if np.isnan(rate) else Ending.NONE.value

    @method
    def relative_size(self, change: Array, y: Array) -> float:
        n, total = self.terms.gradient.size, 0.0
        for norm in range(2):
            moved, size = _sizes(self.weights[norm], change, n), _sizes(self.weights[norm], y, n)
            scale = size[0] + size[1] + 1e-290
            total += np.sqrt(moved[0] / scale) + moved[1] / scale
        return total

    @method
    def tolerance_at(self, t: float, next_time: float) -> float:
        """From zero the norm rises like √t, and an early error is soon outgrown, so it may be larger in proportion."""
        left = self.memory[0].left_zero
        if left < 0:
            return self.tolerance
        return min(self.tolerance * (1 + 0.03 * min(next_time - left, 1.0) / (t - left)), max(self.tolerance, 1e-3))

    @method
    def accept(self, t: float, y: Array) -> int:
        """Measure m from zero or from the teacher, whichever is nearer. An idealised rate can drive it all the way."""
        teacher, weights, memory, anchor = self.mixture.coordinates.teacher, self.weights, self.memory[0], y[-1]
        norm = teacher_norm = error = teacher_size = 0.0
        for j in range(teacher.size):
            norm += weights[0, j] * (y[j] + anchor * teacher[j]) ** 2
            error += weights[1, j] * (y[j] + (anchor - 1) * teacher[j]) ** 2
            teacher_norm += weights[0, j] * teacher[j] ** 2
            teacher_size += weights[1, j] * teacher[j] ** 2
        y[-1] = nearer = 1.0 if error * teacher_norm < norm * teacher_size else 0.0
        if nearer != anchor:
            for j in range(teacher.size):
                y[j] += (anchor - nearer) * teacher[j]
        plain, weighted = sum(_sizes(weights[0], y, teacher.size)), sum(_sizes(weights[1], y, teacher.size))
        memory.peak, memory.left_zero = max(memory.peak, plain), t if plain == 0 else memory.left_zero
        arrived = weighted < 1e-20 * teacher_size if nearer else plain < 1e-20 * memory.peak
        if memory.objective > self.objective_range[1]:
            return Ending.DIVERGED.value
        converged = (arrived and self.rule != Rule.TABLE) or 0 <= memory.objective < self.objective_range[0]
        return Ending.CONVERGED.value if converged else Ending.NONE.value


@kernel
def _sizes(weights: Array, y: Array, n: int) -> tuple[float, float]:
    """Σ w·offset², and Σ w·|C|."""
    of_offset = of_covariance = 0.0
    for j in range(n):
        of_offset += weights[j] * y[j] ** 2
    covariance, rest = y[n:], weights[n:]
    for j in range(rest.size):
        of_covariance += rest[j] * abs(covariance[j])
    return of_offset, of_covariance


class StiffODE:
    """For `ExponentialIntegrator`. Its clock is τ = ∫γ dt under a schedule, and t under an idealised rule.

    The linear part is s·Aⱼ for the mean and Aᵢ + Aⱼ for the covariance, from A's diagonal. A step is stable while the
    true Hessian is under 2s·A, so s follows a secant estimate of their ratio.
    """

    def __init__(self, model: Model, rates: Rates, allowed: float) -> None:
        self._model, self._rates, self._allowed = model, rates, allowed
        self._range, self._size = objective_range(model, rates.rule), model.population.size
        self.breakpoints, self._stabiliser, self.rate = rates.table.edges, 1.0, 0.0  # `rate` is the latest γ.

    def linearise(self, piece: int, t: float, y: Array) -> tuple[Array, int]:
        slope, self._objective, terms, self._speed = self._evaluate(piece, t, y)
        self._mean, self._gradient = y[: self._size].copy(), terms.gradient
        # With no variance yet, a kinked loss's curvature is zero or infinite.
        self._curvature = self._model.population.variances(terms.curvature).clip(0) * y[self._size : -1].any()
        self._stabiliser = max(1.0, _RELAXATION * self._stabiliser)
        if np.isnan(self._objective + self._speed):
            return slope, Ending.STALLED if np.isnan(self._objective) else Ending.NO_IDEAL_RATE
        if self._objective > self._range[1]:
            return slope, Ending.DIVERGED
        return slope, Ending.CONVERGED if 0 <= self._objective < self._range[0] else Ending.NONE

    def decay_rates(self) -> Array:
        diagonal = self._curvature
        of_covariance = 2 * diagonal if self._model.population.diagonal else np.add.outer(diagonal, diagonal).ravel()
        return self._speed * np.concatenate([self._stabiliser * diagonal, of_covariance, [0.0]])

    def slope(self, piece: int, t: float, y: Array) -> Array:
        slope, _, terms, _ = self._evaluate(piece, t, y)
        step, change, curved = y[: self._size] - self._mean, terms.gradient - self._gradient, self._curvature > 0
        if (along := step @ change) > 0:
            ratio = change[curved] ** 2 @ (1 / self._curvature[curved]) / along
            self._stabiliser = float(np.clip(ratio / _MARGIN, self._stabiliser, 2 * self._stabiliser))
        return slope

    def elapsed(self, piece: int, start: float, end: float) -> float:
        return integrated_rate(self._rates.table, piece, start, end) if self._rates.rule == Rule.TABLE else end - start

    def excess(self, error: Array, y: Array) -> float:
        """The error's effect on the weights' norm and on the objective, each relative to its own size."""
        population, n, total = self._model.population, self._size, 0.0
        variances, variance_errors = (np.abs(population.variances(one[n:-1])) for one in (y, error))
        squared_norm = ((y[:n] + y[-1] * population.teacher) ** 2 + variances) @ population.attacked
        energy = 2 * abs(self._objective) + self._curvature @ variances
        for weights, scale in ((population.attacked, squared_norm), (self._curvature, energy)):
            total += np.sqrt(error[:n] ** 2 @ weights / (scale + 1e-290)) + variance_errors @ weights / (scale + 1e-290)
        return total / self._allowed

    def _evaluate(self, piece: int, t: float, y: Array) -> tuple[Array, float, DriftDiffusion, float]:
        """dy/dτ, the objective, the drift and the diffusion, and dτ/dt where that is not left to the clock."""
        state, slope, rule = State(y[: self._size], y[-1], y[self._size : -1]), np.zeros(y.size), self._rates.rule
        objective, terms = self._model.evaluate(state)
        if rule == Rule.TABLE:
            self.rate, speed = rate_on(self._rates.table, piece, t), 1.0
        else:
            self.rate = speed = ideal_rate(self._model.coordinates, int(rule), state, terms)
        moment_slopes(terms.gradient, terms.noise, terms.decay, self.rate, speed, slope)
        return slope, objective, terms, speed
