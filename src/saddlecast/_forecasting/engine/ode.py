"""Solving the moment ODE: which integrator takes which stretch."""

from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._forecasting.population.observables import joined
from saddlecast._forecasting.population.population import Measurements, Model, States
from saddlecast._forecasting.problem.run import Run
from saddlecast._kernels.bursts import Ending, in_bursts
from saddlecast._solvers.integrate import dop853
from saddlecast._solvers.integrate.exponential import ExponentialIntegrator
from saddlecast._solvers.sgd.rates import Rates, Rule

from .moment_ode import CompiledODE, StiffODE
from .path import Path, Watch, rates_before
from .solution import Solution, outcome_of

_BUFFER_FLOATS = 2**21
_ESTIMATE_OVER_ERROR = 30  # Tuned: a step's first-order error estimate, over the error that it leaves in the curves.
_FIRST_STIFFNESS_TEST = 2000  # Tuned, in explicit steps. Ordinary forecasts take a few hundred.
_STIFF_STEP_COST = 20  # Tuned, in explicit steps.
_STIFF_TRIAL_STEPS = 20


def solve_ode(
    model: Model,
    run: Run,
    watch: Watch,
    measure: Callable[[States], Measurements],
    report: Callable[[float], object] | None,
) -> tuple[Solution, Path]:
    """The unknowns y are the mean's offset, the flattened covariance, and the mean's anchor."""
    population = model.population
    weights = population.size
    unknowns = weights + model.coordinates.trace.size + 1
    advice = "Use a smaller d, or covariances that commute or are multiples of one spectrum."
    require_memory(f"An ODE with {unknowns:,} unknowns", 8 * 32 * unknowns, advice)
    y = np.concatenate([population.offset, np.zeros(unknowns - weights - 1), [population.anchor]])
    stepper = _Stepper(model, run.rates, y, watch.times, report)
    buffer = np.empty((min(watch.times.size, max(_BUFFER_FLOATS // unknowns, 1)), unknowns))
    first_budget = 1 if model.costly else 1 + 2**18 // unknowns

    def states_in(rows: Array) -> States:
        return States(rows[:, :weights], rows[:, -1], rows[:, weights:-1])

    parts = []
    ending = Ending.NONE
    for rows, ending in in_bursts(stepper.advance, watch.times, buffer, first_budget):
        parts.append(measure(watch.asked_among(states_in(rows))))
        if ending not in (Ending.NONE, Ending.DIVERGED):  # Later times hold the last state.
            parts.append(measure(States(*map(np.copy, states_in(y[None])))))
    rule = run.rates.rule
    if ending == Ending.STALLED and rule != Rule.TABLE and np.isfinite(parts[-1]["risk"]).all():
        ending = Ending.NO_IDEAL_RATE
    measured = joined(parts, run.times.size, diverged=ending == Ending.DIVERGED)
    status, message = outcome_of(ending, stepper.time)

    times, states = watch.kept()
    if rule == Rule.TABLE:
        rates = rates_before(run.rates.table, times)
    else:
        rates = np.nan_to_num(model.ideal_rates(rule, states))
    return Solution(measured, status, message, stepper.steps), Path(times, states, rates)


class _Stepper:
    """Rows take the exponential method throughout. A mixture starts with the explicit one, which is far more accurate.

    Once a curve settles, stability alone bounds an explicit step. So whenever the count of explicit steps has doubled,
    the exponential method has a trial, and it keeps on for as long as it is the cheaper.
    """

    def __init__(
        self, model: Model, rates: Rates, y: Array, times: Array, report: Callable[[float], object] | None
    ) -> None:
        dimension = model.population.dimension
        self.time = 0.0
        self.steps = 0
        self._y = y
        self._report = report
        self._horizon = float(times[-1]) or 1.0
        self._stiff_ode = StiffODE(model, rates, _ESTIMATE_OVER_ERROR * max(model.tolerance, 1e-8))
        self._stiff: ExponentialIntegrator | None = None
        self._explicit = None if model.compiled is None else (CompiledODE.of(model, rates, y), dop853.new_integrator(y))
        self._next_test = _FIRST_STIFFNESS_TEST if rates.rule == Rule.TABLE else 2**62
        if self._explicit is None:
            self._stiff = ExponentialIntegrator(self._stiff_ode, y, 0.0, 1 / dimension)
        # An ODE that needs more steps than SGD itself takes is no longer describing SGD.
        spare = 200_000 if self._explicit else 100 / np.sqrt(model.tolerance)
        self._most_steps = spare + 3 * rates.table.edges.size + times.size + times[-1] * min(dimension, 1e6)

    def advance(self, times: Array, out: Array, budget: int) -> tuple[int, int]:
        before = self.time
        written, ending = self._stiff_step(self._stiff, times, out) if self._stiff else self._burst(times, out, budget)
        if self._report:
            self._report((self.time - before) / self._horizon)
        if not ending and written < times.size and self.steps > self._most_steps:
            ending = Ending.STALLED
        return written, ending

    def _burst(self, times: Array, out: Array, budget: int) -> tuple[int, int]:
        assert self._explicit
        ode, integrator = self._explicit
        progress = integrator.progress[0]
        tried = int(progress["tried"])
        found = dop853.advance(ode, integrator, times, out, min(budget, self._next_test - tried))
        self.time = float(progress["time"])
        self.steps += int(progress["tried"]) - tried
        if progress["tried"] == self._next_test:
            self._stiff = ExponentialIntegrator(self._stiff_ode, self._y, self.time, float(progress["step"]))
            self._next_test *= 2
        return found

    def _stiff_step(self, stiff: ExponentialIntegrator, times: Array, out: Array) -> tuple[int, int]:
        tried = stiff.tried
        with np.errstate(all="ignore"):  # A step that overflows is rejected.
            found = stiff.advance(times, out)
        self.time = stiff.time
        self.steps += (stiff.tried - tried) * (_STIFF_STEP_COST if self._explicit else 1)
        if self._explicit:
            progress = self._explicit[1].progress[0]
            progress["time"] = stiff.time
            if stiff.tried >= _STIFF_TRIAL_STEPS and stiff.step < _STIFF_STEP_COST * progress["step"]:
                self._stiff = None
        return found
