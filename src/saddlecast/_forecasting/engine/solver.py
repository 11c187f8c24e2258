"""Solving the moment ODE: which integrator takes which stretch, and how a solve ends."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._core.outcome import Status
from saddlecast._forecasting.population.observables import joined
from saddlecast._forecasting.population.population import Measurements, Model, States
from saddlecast._kernels.bursts import Ending, in_bursts
from saddlecast._solvers.integrate import dop853
from saddlecast._solvers.integrate.exponential import ExponentialIntegrator
from saddlecast._solvers.sgd.rates import Rates, Rule

from .moment_ode import CompiledODE, StiffODE

_BUFFER_FLOATS = 2**21
_ESTIMATE_OVER_ERROR = 30  # Tuned: a step's first-order error estimate, over the error that it leaves in the curves.
_FIRST_STIFFNESS_TEST = 2000  # Tuned, in explicit steps. Ordinary forecasts take a few hundred.
_STIFF_STEP_COST = 20  # Tuned, in explicit steps.
_STIFF_TRIAL_STEPS = 20


class Solution(NamedTuple):
    measured: Measurements
    status: Status
    message: str
    steps: float = 0
    path: Sequence[tuple[float, Array]] = ()  # On rows, the rate and y after each step, from SGD's first step on.


def solve(
    model: Model,
    rates: Rates,
    times: Array,
    measure: Callable[[States], Measurements],
    report: Callable[[float], object] | None = None,
) -> Solution:
    """Integrate to the model's tolerance, and `measure` the states at `times`. `report` hears of the progress."""
    population, n = model.population, model.population.size
    size = n + model.coordinates.trace.size + 1
    advice = "Use a smaller d, or covariances that commute or are multiples of one spectrum."
    require_memory(f"An ODE with {size:,} unknowns", 8 * 32 * size, advice)
    y = np.concatenate([population.offset, np.zeros(size - n - 1), [population.anchor]])
    stepper = _Stepper(model, rates, y, times, report)
    buffer = np.empty((min(times.size, max(_BUFFER_FLOATS // size, 1)), size))

    def measured(rows: Array) -> Measurements:
        return measure(States(rows[:, :n].copy(), rows[:, -1].copy(), rows[:, n:-1].copy()))

    parts, ending = [], Ending.NONE
    for rows, ending in in_bursts(stepper.advance, times, buffer, 1 if model.costly else 1 + 2**18 // size):
        parts += [measured(rows)] + ([measured(y[None])] if ending not in (Ending.NONE, Ending.DIVERGED) else [])
    if ending == Ending.STALLED and rates.rule != Rule.TABLE and np.isfinite(parts[-1]["risk"]).all():
        ending = Ending.NO_IDEAL_RATE
    whole = joined(parts, times.size, diverged=ending == Ending.DIVERGED)
    return Solution(whole, *outcome_of(ending, stepper.time), stepper.steps, stepper.path)


class _Stepper:
    """Rows take the exponential method throughout. A mixture starts with the explicit one, which is far more accurate.

    Once a curve settles, stability alone bounds an explicit step. So whenever the count of explicit steps has doubled,
    the exponential method has a trial, and it keeps on for as long as it is the cheaper.
    """

    def __init__(
        self, model: Model, rates: Rates, y: Array, times: Array, report: Callable[[float], object] | None
    ) -> None:
        self._y, self._report, self.time, self.steps = y, report, 0.0, 0
        self._stiff_ode = StiffODE(model, rates, _ESTIMATE_OVER_ERROR * max(model.tolerance, 1e-8))
        self._stiff: ExponentialIntegrator | None = None
        self._explicit = None if model.compiled is None else (CompiledODE.of(model, rates, y), dop853.new_integrator(y))
        self._next_test = _FIRST_STIFFNESS_TEST if rates.rule == Rule.TABLE else 2**62
        dimension = self._dimension = model.population.dimension
        self.path: list[tuple[float, Array]] = []
        if self._explicit is None:
            self._stiff = ExponentialIntegrator(self._stiff_ode, y, 0.0, 1 / dimension)
        # An ODE that needs more steps than SGD itself takes is no longer describing SGD.
        spare = 200_000 if self._explicit else 100 / np.sqrt(model.tolerance)
        self._most_steps = spare + 3 * rates.table.edges.size + times.size + times[-1] * min(dimension, 1e6)

    def advance(self, times: Array, out: Array, budget: int) -> tuple[int, int]:
        before = self.time
        written, ending = self._stiff_step(self._stiff, times, out) if self._stiff else self._burst(times, out, budget)
        if self._report:
            self._report(self.time - before)
        return written, ending or Ending.STALLED * (written < times.size and self.steps > self._most_steps)

    def _burst(self, times: Array, out: Array, budget: int) -> tuple[int, int]:
        assert self._explicit
        progress = self._explicit[1].progress[0]
        tried = int(progress["tried"])
        found = dop853.advance(*self._explicit, times, out, min(budget, self._next_test - tried))
        self.time, self.steps = float(progress["time"]), self.steps + int(progress["tried"]) - tried
        if progress["tried"] == self._next_test:
            self._stiff = ExponentialIntegrator(self._stiff_ode, self._y, self.time, float(progress["step"]))
            self._next_test *= 2
        return found

    def _stiff_step(self, stiff: ExponentialIntegrator, times: Array, out: Array) -> tuple[int, int]:
        tried = stiff.tried
        with np.errstate(all="ignore"):  # A step that overflows is rejected.
            found = stiff.advance(times, out)
        self.time, self.steps = (
            stiff.time,
            self.steps + (stiff.tried - tried) * (_STIFF_STEP_COST if self._explicit else 1),
        )
        if self._explicit:
            progress = self._explicit[1].progress[0]
            progress["time"] = stiff.time
            if stiff.tried >= _STIFF_TRIAL_STEPS and stiff.step < _STIFF_STEP_COST * progress["step"]:
                self._stiff = None
        elif stiff.time * self._dimension > 0.99 and not found[1]:
            self.path.append((self._stiff_ode.rate, self._y.copy()))
        return found


def outcome_of(ending: Ending, t: float) -> tuple[Status, str]:
    if ending == Ending.NONE:
        return Status.OK, "The forecast ran to the end."
    if ending == Ending.CONVERGED:
        return Status.CONVERGED, f"Converged at t = {t:.4g}. Later times hold the last values."
    if ending == Ending.DIVERGED:
        return Status.DIVERGED, f"The forecast diverged by t = {t:.4g}. Lower the learning rate."
    if ending == Ending.NO_IDEAL_RATE:
        reason = "the objective does not curve upwards along a step, so no rate is best. Use Polyak's rule, or a plan"
    else:
        reason = (
            "the risk is not a number, or changes faster than single steps of SGD can follow. Lower the learning rate, "
            "or scale the features"
        )
    return Status.STALLED, f"The forecast stalled at t = {t:.4g}, and later times hold its last values: {reason}."
