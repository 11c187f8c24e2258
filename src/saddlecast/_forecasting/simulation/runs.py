"""The runs of a simulation: what they share, and how one is made."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.drift import State, ideal_rate
from saddlecast._forecasting.population.least_squares import ridge_twin
from saddlecast._forecasting.population.minimizer import minimizer, polyak_goal
from saddlecast._forecasting.population.observables import Observables, joined
from saddlecast._forecasting.population.population import DIVERGENCE, Measurements, States
from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.problem import criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import steps_at
from saddlecast._kernels.bursts import Ending, next_budget
from saddlecast._kernels.generator import Generator, new_generator
from saddlecast._kernels.jit import aligned
from saddlecast._solvers.sgd.rates import RateTable, Rule
from saddlecast._solvers.sgd.stepper import Scheduled, SGDStepper

from .optimizer_steppers import OptimizerState, ScalarStepper, SoftmaxStepper
from .rate_rules import Idealised, Twin
from .steppers import FusedStepper, SDEStepper, advance

_BUFFER_FLOATS = 2**21
_MOST_KEPT_FLOATS = 2**25
_SOFTMAX_TOLERANCE = 1e-4


class Trajectory(NamedTuple):
    measured: Measurements
    ending: Ending


class Simulation:
    """What all runs share. Calling it with a seed makes one run, and threads may do so at once."""

    def __init__(self, run: Run, method: str, runs: int, *, distances: bool = True) -> None:
        problem, rule = run.problem, run.rates.rule
        self.run, self.method = run, method
        # Rotating rows costs more than it saves, unless a rule or a statistic needs it, or it shortens them.
        long_table = isinstance(problem.data, Samples) and 2 * len(problem.data) >= problem.dimension
        rotate = run.optimizer._rotation_equivariant and (not long_table or rule != Rule.TABLE or bool(run.statistics))
        self.population = population = population_of(problem, eigenbasis=rotate)
        goal = polyak_goal(run)
        self._model = population.model(ridge_twin(run) if "twin" in method else problem, run.batch_size, goal)
        if problem.classes:  # Its runs round their products to float32, and are measured alike.
            self._model = population.model(problem, tolerance=_SOFTMAX_TOLERANCE)
        self._least = 1e-22 * self._model.objective_scale, 1e-10 * float(np.linalg.norm(population.start))
        self.stops = steps_at(run.times, problem.dimension).astype(np.int64)
        self.interrupted = threading.Event()
        # The distance to the optimum can wait until it is asked for, if there is room to keep every iterate.
        keep = distances and goal is None and runs * run.times.size * population.size <= _MOST_KEPT_FLOATS
        best = minimizer(problem).within(population) if distances and not keep else None
        self._observables = Observables(run, self._model, optimum=best, keep_means=keep)

    def __call__(self, seed: np.random.SeedSequence, report: Callable[[int], object] = int) -> Trajectory:
        going = RunInProgress(self, self.generator(seed), report)
        slow = self.run.rates.rule != Rule.TABLE or self._model.costly or not self.population.diagonal
        budget = 1 if slow else max(2**23 // ((self.population.size + 64) * self.run.batch_size), 1)
        while not going.finished:
            began = time.perf_counter()
            going.advance(budget)
            budget = next_budget(budget, began)
        return going.trajectory()

    def generator(self, seed: np.random.SeedSequence) -> Generator:
        return new_generator(seed, self.population.columns + len(gaussians_in(self.run.problem.data)))

    def _ideal_rate(self, x: Array) -> tuple[float, Ending]:
        """As `Idealised`, for a model that is not compiled."""
        state = State(x, 0.0, x[:0])
        objective, terms = self._model.evaluate(state)
        if 0 <= objective < self._least[0] or np.linalg.norm(x * self.population.attacked) < self._least[1]:
            return 0.0, Ending.CONVERGED
        rate = ideal_rate(self._model.coordinates, int(self.run.rates.rule), state, terms)
        return rate, Ending.NO_IDEAL_RATE if np.isnan(rate) else Ending.NONE

    def _measure(self, iterates: Array) -> tuple[Measurements, bool]:
        """The measurements up to the first iterate that has diverged, and whether none has."""
        with np.errstate(all="ignore"):
            measured = self._observables(States.exact(iterates))
            objectives = measured["adversarial_risk"] + 0.5 * self.run.problem.ridge * measured["squared_norm"]
        finite = objectives <= DIVERGENCE * self._model.objective_scale
        count = len(finite) if finite.all() else finite.argmin()
        return {name: values[:count] for name, values in measured.items()}, bool(finite.all())

    def _stepper(self) -> Any:
        problem, population, model, batch_size = self.run.problem, self.population, self._model, self.run.batch_size
        sampler, unit = population.sampler(problem, self.run.epoch_steps * batch_size), 1 / population.dimension
        if problem.classes or problem.budgets is not None or not self.run.optimizer._plain:
            state = OptimizerState.fresh(self.run.optimizer._rule(), problem.ridge * population.attacked)
            shared = sampler, model.attack.compiled(forecast=False), state
            if not problem.classes:
                return ScalarStepper(*shared, batch_size, unit, problem.loss._compiled(moments=False))
            dtype = np.float64 if gaussians_in(problem.data) else sampler.features.dtype
            batch, scored = (
                np.empty((batch_size, population.columns), dtype),
                population.columns * bool(gaussians_in(problem.data)),
            )
            return SoftmaxStepper(*shared, batch, unit, np.zeros(scored))
        rate_rule: Any = Scheduled(problem.ridge)
        radius = problem.radius
        if (rule := self.run.rates.rule) != Rule.TABLE and model.compiled is not None:
            rate_rule = Idealised(model.compiled, int(rule), model.empty_terms(), *self._least)
        if self.method.endswith("sde"):
            return SDEStepper(sampler, rate_rule, model.compiled, model.empty_terms(), batch_size, unit)
        if self.method == "ridge-twin":
            rate_rule = Twin(population.spectra[0], population.teacher, problem.noise_std, radius, problem.ridge)
            radius = 0.0
        attack = criterion_of(problem).norm.compiled(population.size - population.intercept)
        parts = sampler, rate_rule, attack, problem.loss._compiled(moments=False), radius
        if hasattr(sampler, "sample") and batch_size == 1 and not population.intercept:
            first, second = (aligned(np.zeros(population.size, np.float32)) for _ in range(2))
            return FusedStepper(*parts, unit, (first, second))
        return SGDStepper(*parts, batch_size, unit)


class RunInProgress:
    """One run, which can pause after any step. Its iterates at the stops wait in a buffer, to be measured together."""

    def __init__(
        self, simulation: Simulation, generator: Generator, report: Callable[[int], object], sampler: Any = None
    ) -> None:
        """`sampler` stands in for the population's own."""
        self._simulation, self._generator, self._report = simulation, generator, report
        stepper, model, size = simulation._stepper(), simulation._model, simulation.population.size
        self._stepper = stepper if sampler is None else stepper._replace(sampler=sampler)
        self._interpreted = simulation.run.rates.rule != Rule.TABLE and model.compiled is None
        self._x, self.step, self._ending = aligned(simulation.population.start), 0, Ending.NONE
        self._stops, self._written = simulation.stops, 0  # Those still to be measured, and how many are in the buffer.
        quadrature = model.compiled is not None and model.costly
        self._buffer = np.empty((min(4 if quadrature else max(_BUFFER_FLOATS // size, 1), self._stops.size), size))
        self._parts: list[Measurements] = []

    @property
    def finished(self) -> bool:
        return bool(self._ending) or not self._stops.size

    def advance(self, budget: int) -> None:
        """Take up to `budget` steps. It takes fewer if the buffer fills."""
        simulation, x, before = self._simulation, self._x, self.step
        if simulation.interrupted.is_set():
            raise KeyboardInterrupt
        table, wanted, ending = simulation.run.rates.table, self._stops[: len(self._buffer)], Ending.NONE
        if self._interpreted:
            rate, ending = simulation._ideal_rate(x)
            table, budget = RateTable(table.edges, np.array([[rate]])), 1
        if not ending:
            d, rest = int(simulation.population.dimension), (wanted[self._written :], self._buffer[self._written :])
            self.step, new, code = advance(self._stepper, self._generator, x, table, d, before, before + budget, *rest)
            self._written, ending = self._written + new, Ending(code) if np.isfinite(x).all() else Ending.DIVERGED
            self._report(self.step - before)
        if ending or self._written == wanted.size:
            measured, finite = simulation._measure(self._buffer[: self._written])
            self._parts.append(measured)
            self._stops, self._written = self._stops[self._written :], 0
            self._ending = ending if finite else Ending.DIVERGED

    def trajectory(self) -> Trajectory:
        simulation, ending = self._simulation, self._ending
        last = [] if ending in (Ending.NONE, Ending.DIVERGED) else [simulation._measure(self._x[None])[0]]
        self._report(int(simulation.stops[-1]) - self.step)
        return Trajectory(joined(self._parts + last, simulation.stops.size, diverged=ending == Ending.DIVERGED), ending)
