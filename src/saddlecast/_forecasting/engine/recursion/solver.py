"""Drives the recursion, and renews the data's terms only as often as the tolerance needs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._forecasting.engine.path import Path, Watch, rates_before
from saddlecast._forecasting.engine.solution import Solution, outcome_of
from saddlecast._forecasting.engine.trust.gaussian import Strides
from saddlecast._forecasting.population.drift import DataTerms
from saddlecast._forecasting.population.observables import joined
from saddlecast._forecasting.population.population import DIVERGENCE, Measurements, Model, States
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import steps_at
from saddlecast._kernels.bursts import Ending, in_bursts
from saddlecast._solvers.sgd.rates import rates_of_steps
from saddlecast.optimizers import WeightMoments

from .steps import HeldTerms, Recursion, advance, data_gradient

_MOST_WORK = 1e12  # Steps times contrasts times columns. That is a few hours.
_MOST_HELD_STEPS = 4096
_BUFFER_FLOATS = 2**22
# Tuned, as multiples of the tolerance: what held terms may miss of the scores, and how far the noise may change.
_MISS = 10
_NOISE_CHANGE = 40


@dataclass(frozen=True)
class _Renewal:
    """The run as it was when the data's terms were renewed. `Strides` explains the last two."""

    step: int
    sharpest: float
    gain: float


def solve_recursion(
    model: Model,
    run: Run,
    watch: Watch,
    measure: Callable[[States], Measurements],
    report: Callable[[float], object] | None,
) -> tuple[Solution, Path, Strides]:
    size, dimension = model.population.size, run.problem.dimension
    stops = steps_at(watch.times, dimension)
    if stops[-1] * len(model.attack.pairs) * model.population.columns > _MOST_WORK:
        raise ValueError(
            f"This forecast goes step by step, and {stops[-1]:.3g} steps are too many. Use a shorter horizon."
        )
    require_memory(f"A forecast of {size:,} weights", 8 * 48 * size, "Use fewer columns or classes.")
    stepper = _Stepper(run, model, report)
    buffer = np.empty((min(stops.size, max(_BUFFER_FLOATS // size, 1)), 2 * size))
    parts = []
    ending = Ending.NONE
    with np.errstate(all="ignore"):  # Divergence is noticed at the next renewal.
        for rows, ending in in_bursts(stepper.advance, stops.astype(np.int64), buffer, 1):  # noqa: B007
            states = States(rows[:, :size], np.zeros(len(rows)), rows[:, size:])
            parts.append(measure(watch.asked_among(states)))
    measured = joined(parts, run.times.size, diverged=ending == Ending.DIVERGED)
    status, message = outcome_of(ending, stepper.step / dimension)
    times, states = watch.kept()
    path = Path(times, states, rates_before(run.rates.table, times))
    solution = Solution(measured, status, message, len(stepper.renewals))
    return solution, path, _strides(stepper.renewals, steps_at(times, dimension))


def _strides(renewals: list[_Renewal], steps: Array) -> Strides:
    """At each step, the largest values since the one before. The last also takes any that came after it."""
    strides = Strides(np.zeros(steps.size), np.zeros(steps.size))
    for renewal in renewals if steps.size else ():
        place = min(int(np.searchsorted(steps, renewal.step)), steps.size - 1)
        strides.sharpest[place] = max(strides.sharpest[place], renewal.sharpest)
        strides.gain[place] = max(strides.gain[place], renewal.gain)
    return strides


class _Stepper:
    def __init__(self, run: Run, model: Model, report: Callable[[float], object] | None) -> None:
        population = model.population
        rule = run.optimizer._rule()
        self.step = 0
        self.renewals: list[_Renewal] = []
        self._run = run
        self._model = model
        self._report = report
        self._last_step = int(run.steps)
        self._moments = WeightMoments(population.start, *np.zeros((5, population.size)))
        self._recursion = Recursion(
            rule=rule,
            attack=model.training_attack.compiled(forecast=True),
            penalties=run.problem.ridge * population.attacked + rule.coupled_decay,
            batch_size=run.batch_size,
            moments=self._moments,
            step_sizes=np.zeros(population.size),
        )
        self._held: HeldTerms | None = None
        self._held_rates = np.empty(0)  # Of the steps for which those terms are held,
        self._rates_left = np.empty(0)  # and of those that are still to take.

    def advance(self, stops: Array, out: Array, budget: int) -> tuple[int, int]:
        if stops[0] > self.step:
            if not self._rates_left.size and not self._renew():
                return 0, Ending.DIVERGED
            count = int(min(stops[0] - self.step, self._rates_left.size, budget))
            advance(self._recursion, self._held, self.step, self._rates_left[:count])
            self.step += count
            self._rates_left = self._rates_left[count:]
            if self._report:
                self._report(count / self._last_step)
        if stops[0] > self.step:
            return 0, Ending.NONE
        out[0] = np.append(self._moments.mean, self._moments.variance)
        return (1, Ending.NONE) if np.isfinite(out[0]).all() else (0, Ending.DIVERGED)

    @property
    def _effective_steps(self) -> Array:
        """How far each weight goes in the end, for a unit of gradient at the last step."""
        rule = self._recursion.rule
        return self._recursion.step_sizes * (rule.c / (1 - rule.beta))

    def _renew(self) -> bool:
        """Find the data's terms afresh, and choose the steps for which to hold them. False after divergence."""
        model, run = self._model, self._run
        mean = self._moments.mean.reshape(model.attack.outputs, -1)
        variance = self._moments.variance.reshape(mean.shape)
        terms = model.data_terms(mean, variance, model.training_attack.linearised(mean, variance)[0])
        if not terms.risk <= DIVERGENCE * model.objective_scale:
            return False
        held = self._terms_to_hold(terms, mean, spread=bool(variance.any()))

        dimension = int(run.problem.dimension)
        most = min(1 + self.step // 10, _MOST_HELD_STEPS, self._last_step - self.step)
        rates = rates_of_steps(run.rates.table, self.step, most, dimension) / dimension
        allowed = self._next_length(held, abs(terms.risk) + 1e-300)
        count = max(int(np.searchsorted(np.cumsum(rates), allowed, side="right")), 1)
        self._held = held
        self._held_rates = self._rates_left = rates[:count]

        curvatures = np.abs(held.curvature)
        trace = float(self._effective_steps @ curvatures)
        typical_step = trace / (float(curvatures.sum()) + 1e-300)
        sharpest = typical_step * _power_iteration(held.block) * (1 - self._recursion.rule.beta)
        self.renewals.append(_Renewal(self.step, sharpest, trace / (2 * run.batch_size * len(mean))))
        return True

    def _terms_to_hold(self, terms: DataTerms, mean: Array, *, spread: bool) -> HeldTerms:
        directions, block = self._model.leading_hessian(terms)
        curvature = terms.curvature
        if not spread:  # A kinked loss's curvature is then zero or infinite, and nothing depends on it.
            block = np.zeros_like(block)
            curvature = np.zeros_like(curvature)
        own_blocks = np.einsum("jajb->jab", block.reshape(2 * (len(mean), len(directions))))
        in_directions = self._model.attack.centring * np.sum(own_blocks @ directions * directions, axis=1)
        return HeldTerms(
            anchor=mean.flatten(),
            gradient=terms.gradient.ravel(),
            curvature=curvature.ravel(),
            noise=(terms.squares - terms.gradient**2).clip(0).ravel(),
            slopes=np.ravel(terms.slopes),
            squared_slopes=np.ravel(terms.squared_slopes),
            directions=directions,
            block=np.ascontiguousarray(block, float),
            remainder=(curvature - in_directions).clip(0).ravel(),
        )

    def _next_length(self, held: HeldTerms, risk: float) -> float:
        """The Σ lr for which to hold the new terms, from how far the last ones turned out to be from them."""
        old = self._held
        if old is None:
            return 0.0
        foreseen = np.empty(held.anchor.size)
        data_gradient(old, held.anchor, foreseen)
        surprise = held.gradient - foreseen
        moves = self._effective_steps * self._held_rates.size * surprise
        lost = np.abs(held.curvature) @ moves**2
        loss = self._run.problem.loss
        if loss._piecewise_linear or not loss._closed_form:  # Between kinks the curvature shows nothing of a miss.
            lost += moves @ surprise
        tolerance = self._model.tolerance
        miss = np.sqrt(lost / risk) / (_MISS * tolerance)
        change = abs(np.log((held.noise.sum() + 1e-300) / (old.noise.sum() + 1e-300))) / tolerance
        return float(self._held_rates.sum() * min(2.0, 1 / np.sqrt(miss + 1e-9), _NOISE_CHANGE / (change + 1e-9)))


def _power_iteration(matrix: Array) -> float:
    """About the largest eigenvalue."""
    vector = np.cos(np.arange(len(matrix)))
    for _ in range(12):
        vector = matrix @ (vector / (np.linalg.norm(vector) + 1e-300))
    return float(np.linalg.norm(vector))
