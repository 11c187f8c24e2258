"""The ODE for the iterate's mean and covariance, in the form that each integrator takes.

    dm/dt = −γ·G          dC/dt = −γ·(AC + CA) + γ²·Q

The unknown y holds a `State`: the offset, the flattened covariance and, last, the anchor.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import CompiledModel, DriftDiffusion, State, ideal_rate
from saddlecast._forecasting.population.population import DIVERGENCE, Model
from saddlecast._kernels.bursts import Ending
from saddlecast._kernels.jit import kernel, method, outlined_method
from saddlecast._solvers.sgd.rates import Rates, RateTable, Rule, integrated_rate, pieces_at, rate_on
from saddlecast.optimizers import moment_slopes

_RELAXATION = 0.7  # Tuned: how fast the stabiliser s falls back to 1, per step.
_MARGIN = 1.3  # Tuned: the ratio of the true Hessian to s·A that is aimed at.


def objective_range(model: Model, rule: Rule) -> tuple[float, float]:
    """An objective under the first has converged, and one over the second has diverged."""
    least = 1e-200 if rule == Rule.TABLE else 1e-22
    if model.criterion.training_radius.constant is None:  # A later attack may still move the weights.
        least = 0.0
    return model.objective_scale * least, model.objective_scale * DIVERGENCE


class Controls(NamedTuple):
    """The learning rate and the training radius, on the pieces where both are smooth."""

    breakpoints: Array
    rates: RateTable
    radii: RateTable
    rate_pieces: NDArray[np.intp]  # For each common piece, the table's own.
    radius_pieces: NDArray[np.intp]

    @classmethod
    def of(cls, model: Model, rates: RateTable) -> "Controls":
        radii = model.criterion.training_radius.table(rates.edges[-1])
        breakpoints = np.union1d(rates.edges, radii.edges) if radii.edges.size > 2 else rates.edges
        return cls(breakpoints, rates, radii, pieces_at(rates, breakpoints[:-1]), pieces_at(radii, breakpoints[:-1]))

    @method
    def rate(self, piece: int, t: float) -> float:
        return rate_on(self.rates, self.rate_pieces[piece], t)

    @method
    def radius(self, piece: int, t: float) -> float:
        return rate_on(self.radii, self.radius_pieces[piece], t)


class CompiledODE(NamedTuple):
    """For `dop853`. Errors are measured against the whole state, plainly and weighted by the data's second moments.

    So the norm and the risk both keep their relative accuracy, however small they become.
    """

    model: CompiledModel
    breakpoints: Array
    controls: Controls
    rule: int
    tolerance: float
    objective_range: tuple[float, float]
    weights: Array  # Of y's entries: one row for each of the two norms.
    terms: DriftDiffusion
    # One record: the latest `objective`, the time when y `left_zero` (or −1), and its `peak` size.
    memory: NDArray[np.void]

    @classmethod
    def of(cls, model: Model, rates: Rates, y: Array) -> "CompiledODE":
        population = model.population

        def with_covariance(weights: Array) -> Array:
            return np.append(weights, weights if population.diagonal else np.sqrt(np.abs(np.outer(weights, weights))))

        weights = np.array([with_covariance(population.attacked), with_covariance(population.second_moments)])
        left_zero = -1.0 if (y[:-1] * weights[0]).any() else 0.0
        controls = Controls.of(model, rates.table)
        assert model.compiled is not None
        return cls(
            model=model.compiled,
            breakpoints=controls.breakpoints,
            controls=controls,
            rule=int(rates.rule),
            tolerance=model.tolerance,
            objective_range=objective_range(model, rates.rule),
            weights=weights,
            terms=model.empty_terms(),
            memory=np.array([(0.0, left_zero, 0.0)], [("objective", "f8"), ("left_zero", "f8"), ("peak", "f8")]),
        )

    @method
    def derivative(self, piece: int, t: float, y: Array, out: Array) -> int:
        terms = self.terms
        n = terms.gradient.size
        state = State(y[:n], y[-1], y[n:-1])
        objective = self.model.drift_diffusion(state, self.controls.radius(piece, t), terms)
        self.memory[0].objective = objective
        if self.rule == Rule.TABLE:
            rate = self.controls.rate(piece, t)
        else:
            rate = ideal_rate(self.model.coordinates, self.rule, state, terms)
        moment_slopes(terms.gradient, terms.noise, terms.decay, rate, rate, out)
        if np.isnan(objective):
            return Ending.STALLED.value
        return Ending.NO_IDEAL_RATE.value if np.isnan(rate) else Ending.NONE.value

    @method
    def relative_size(self, change: Array, y: Array) -> float:
        n = self.terms.gradient.size
        total = 0.0
        for norm in range(2):
            of_offset, of_covariance = _sizes(self.weights[norm], change, n)
            scale = sum(_sizes(self.weights[norm], y, n)) + 1e-290
            total += np.sqrt(of_offset / scale) + of_covariance / scale
        return total

    @method
    def tolerance_at(self, t: float, next_time: float) -> float:
        """From zero the norm rises like √t, and an early error is soon outgrown, so it may be larger in proportion."""
        left = self.memory[0].left_zero
        if left < 0:
            return self.tolerance
        return min(self.tolerance * (1 + 0.03 * min(next_time - left, 1.0) / (t - left)), max(self.tolerance, 1e-3))

    @outlined_method
    def accept(self, t: float, y: Array) -> int:
        """Measure m from zero or from the teacher, whichever is nearer. An idealised rate can drive it all the way."""
        teacher = self.model.coordinates.teacher
        weights = self.weights
        memory = self.memory[0]
        anchor = y[-1]
        norm = teacher_norm = error = teacher_size = 0.0
        for j in range(teacher.size):
            norm += weights[0, j] * (y[j] + anchor * teacher[j]) ** 2
            error += weights[1, j] * (y[j] + (anchor - 1) * teacher[j]) ** 2
            teacher_norm += weights[0, j] * teacher[j] ** 2
            teacher_size += weights[1, j] * teacher[j] ** 2
        nearer = 1.0 if error * teacher_norm < norm * teacher_size else 0.0
        y[-1] = nearer
        if nearer != anchor:
            for j in range(teacher.size):
                y[j] += (anchor - nearer) * teacher[j]
        plain = sum(_sizes(weights[0], y, teacher.size))
        weighted = sum(_sizes(weights[1], y, teacher.size))
        memory.peak = max(memory.peak, plain)
        if plain == 0:
            memory.left_zero = t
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
    covariance = y[n:]
    rest = weights[n:]
    for j in range(rest.size):
        of_covariance += rest[j] * abs(covariance[j])
    return of_offset, of_covariance


class _Evaluation(NamedTuple):
    slope: Array  # dy/dτ
    objective: float
    terms: DriftDiffusion
    speed: float  # dτ/dt, where that is not left to the clock.


class StiffODE:
    """For `ExponentialIntegrator`. Its clock is τ = ∫γ dt under a schedule, and t under an idealised rule.

    The linear part is s·Aⱼ for the mean and Aᵢ + Aⱼ for the covariance, from A's diagonal. A step is stable while the
    true Hessian is under 2s·A, so s follows a secant estimate of their ratio.
    """

    def __init__(self, model: Model, rates: Rates, allowed: float) -> None:
        self._model = model
        self._rule = rates.rule
        self._controls = Controls.of(model, rates.table)
        self._allowed = allowed
        self._least, self._most = objective_range(model, rates.rule)
        self._size = model.population.size
        self._stabiliser = 1.0
        self.breakpoints = self._controls.breakpoints
        self.rate = 0.0  # The latest γ.

    def linearise(self, piece: int, t: float, y: Array) -> tuple[Array, int]:
        start = self._evaluate(piece, t, y)
        self._start = start
        self._mean = y[: self._size].copy()
        # With no variance yet, a kinked loss's curvature is zero or infinite.
        self._curvature = self._model.population.variances(start.terms.curvature).clip(0) * y[self._size : -1].any()
        self._stabiliser = max(1.0, _RELAXATION * self._stabiliser)
        if np.isnan(start.objective):
            return start.slope, Ending.STALLED
        if np.isnan(start.speed):
            return start.slope, Ending.NO_IDEAL_RATE
        if start.objective > self._most:
            return start.slope, Ending.DIVERGED
        return start.slope, Ending.CONVERGED if 0 <= start.objective < self._least else Ending.NONE

    def decay_rates(self) -> Array:
        diagonal = self._curvature
        of_covariance = 2 * diagonal if self._model.population.diagonal else np.add.outer(diagonal, diagonal).ravel()
        return self._start.speed * np.concatenate([self._stabiliser * diagonal, of_covariance, [0.0]])

    def slope(self, piece: int, t: float, y: Array) -> Array:
        end = self._evaluate(piece, t, y)
        change = end.terms.gradient - self._start.terms.gradient
        along = (y[: self._size] - self._mean) @ change
        if along > 0:
            curved = self._curvature > 0
            ratio = change[curved] ** 2 @ (1 / self._curvature[curved]) / along
            self._stabiliser = float(np.clip(ratio / _MARGIN, self._stabiliser, 2 * self._stabiliser))
        return end.slope

    def elapsed(self, piece: int, start: float, end: float) -> float:
        if self._rule != Rule.TABLE:
            return end - start
        return integrated_rate(self._controls.rates, self._controls.rate_pieces[piece], start, end)

    def excess(self, error: Array, y: Array) -> float:
        """The error's effect on the weights' norm and on the objective, each relative to its own size."""
        population = self._model.population
        n = self._size
        variances, variance_errors = (np.abs(population.variances(one[n:-1])) for one in (y, error))
        squared_norm = ((y[:n] + y[-1] * population.teacher) ** 2 + variances) @ population.attacked
        energy = 2 * abs(self._start.objective) + self._curvature @ variances
        total = 0.0
        for weights, scale in ((population.attacked, squared_norm), (self._curvature, energy)):
            total += np.sqrt(error[:n] ** 2 @ weights / (scale + 1e-290)) + variance_errors @ weights / (scale + 1e-290)
        return total / self._allowed

    def _evaluate(self, piece: int, t: float, y: Array) -> _Evaluation:
        state = State(y[: self._size], y[-1], y[self._size : -1])
        objective, terms = self._model.evaluate(state, self._controls.radius(piece, t))
        if self._rule == Rule.TABLE:
            self.rate = self._controls.rate(piece, t)
            speed = 1.0
        else:
            self.rate = speed = ideal_rate(self._model.coordinates, int(self._rule), state, terms)
        slope = np.zeros(y.size)
        moment_slopes(terms.gradient, terms.noise, terms.decay, self.rate, speed, slope)
        return _Evaluation(slope, objective, terms, speed)
