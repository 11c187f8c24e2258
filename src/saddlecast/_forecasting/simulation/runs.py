"""The runs of a simulation: what they share, and how they are made."""

import copy
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from saddlecast._core.checks import Array
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.least_squares import ridge_twin
from saddlecast._forecasting.population.minimizer import optimum_within, polyak_goal
from saddlecast._forecasting.population.observables import Observables, after_divergence, joined
from saddlecast._forecasting.population.population import DIVERGENCE, EXACT, Measurements, States
from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.problem import criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import steps_at
from saddlecast._kernels.bursts import Ending, completed, next_budget
from saddlecast._kernels.generator import Generator, new_generator, reseed
from saddlecast._kernels.jit import aligned
from saddlecast._solvers.sgd.rates import RateTable, Rule

from .assembly import AnyStepper, new_stepper, restart, timeline_of
from .rate_rules import ideal_step
from .steppers import advance

Report = Callable[[int], object]
"""Hears of each batch of steps that is taken."""

_BUFFER_FLOATS = 2**21
_BLOCK_FLOATS = 2**17  # Of the iterates of a block of short runs, which then stay in the cache.
_MOST_KEPT_FLOATS = 2**25
_FIRST_BURST = 2**23  # In weights updated, which takes some milliseconds.
_STEP_OVERHEAD = 64  # In the same unit.
_SOFTMAX_TOLERANCE = 1e-4  # Its runs round their products to float32, and are measured alike.


class Trajectories(NamedTuple):
    """Some finished runs. Every array has the runs along its first axis."""

    measured: Measurements
    endings: NDArray[np.int64]
    last_iterates: Array  # In the population's coordinates, and NaN after divergence.

    @classmethod
    def joined(cls, parts: Sequence["Trajectories"]) -> "Trajectories":
        return cls(
            measured={name: np.concatenate([part.measured[name] for part in parts]) for name in parts[0].measured},
            endings=np.concatenate([part.endings for part in parts]),
            last_iterates=np.concatenate([part.last_iterates for part in parts]),
        )


class Simulation:
    """What all runs share. Calling it with a seed makes one run, and threads may do so at once."""

    def __init__(self, run: Run, method: str, runs: int, *, distances: bool = True) -> None:
        """With `distances`, it measures what the distances to the optimum need, for this many runs."""
        problem = run.problem
        self.run = run
        self.method = method
        self.population = population_of(problem, eigenbasis=_gains_by_rotating(run))
        goal = polyak_goal(run)
        criterion = ridge_twin(run) if "twin" in method else criterion_of(problem)
        tolerance = _SOFTMAX_TOLERANCE if problem.classes else EXACT
        self.model = self.population.model(criterion, run.batch_size, goal, tolerance)
        self.timeline = timeline_of(run, method, self.model)
        self.stops = steps_at(run.times, problem.dimension).astype(np.int64)
        self.interrupted = threading.Event()
        # The distance to the optimum can wait until it is asked for, if there is room to keep every iterate.
        keep = distances and goal is None and runs * run.times.size * self.population.size <= _MOST_KEPT_FLOATS
        best = optimum_within(problem, self.population) if distances and not keep else None
        self._observe = functools.partial(Observables, run, optimum=best, keep_means=keep)
        self._observables = self._observe(self.model)
        self._most_objective = DIVERGENCE * self.model.objective_scale

    def __call__(self, seed: SeedSequence, report: Report = int) -> Trajectories:
        going = RunInProgress(self, self.new_stepper(), self.generator(seed), report)
        budget = self._first_budget
        while not going.finished:
            began = time.perf_counter()
            going.advance(budget)
            budget = next_budget(budget, began)
        return going.trajectory()

    def many(
        self, seeds: Sequence[SeedSequence], threads: int = 1, report: Report = int, *, together: bool = True
    ) -> Trajectories:
        """One run for each seed, with the same numbers for any `threads`.

        With `together`, short runs are measured in blocks. That is much faster, but lets a run's neighbours change
        the rounding of its measurements.
        """
        size = self._block_size if together else 1
        blocks = [seeds[first : first + size] for first in range(0, len(seeds), size)]

        def make(block: Sequence[SeedSequence]) -> Trajectories:
            return self._short_runs(block, report) if size > 1 else self(block[0], report)

        # One BLAS thread keeps every sum in one order.
        with _thread_pools().limit(limits=1, user_api="blas"):
            if min(threads, len(blocks)) == 1:
                return Trajectories.joined([make(block) for block in blocks])
            with ThreadPoolExecutor(min(threads, len(blocks))) as pool:
                try:
                    futures = [pool.submit(make, block) for block in blocks]
                    list(completed(futures))
                except BaseException:
                    self.interrupted.set()
                    pool.shutdown(cancel_futures=True)
                    raise
        return Trajectories.joined([future.result() for future in futures])

    def measured_on_part(self, index: int, parts: int) -> "Simulation":
        """The same runs, measured only on every `parts`-th row from `index` on. It holds a copy of those rows."""
        model = self.model
        on_part = self.population.part(index, parts).model(
            model.criterion, model.batch_size, model.goal, model.tolerance
        )
        copied = copy.copy(self)
        copied._observables = self._observe(on_part)
        return copied

    def new_stepper(self) -> AnyStepper:
        return new_stepper(self.run, self.method, self.model)

    def generator(self, seed: SeedSequence) -> Generator:
        return new_generator(seed, self.population.columns + len(gaussians_in(self.run.problem.data)))

    def measure(self, iterates: Array) -> tuple[Measurements, NDArray[np.bool_]]:
        """The measurements of each iterate, and whether it has diverged."""
        with np.errstate(all="ignore"):
            measured = self._observables(States.exact(iterates))
            objectives = measured["adversarial_risk"] + 0.5 * self.run.problem.ridge * measured["squared_norm"]
        return measured, ~(objectives <= self._most_objective)

    @property
    def _first_budget(self) -> int:
        """The steps that are sure to take no longer than a burst."""
        if self.run.rates.rule != Rule.TABLE or self.model.costly:
            return 1
        size = self.population.size
        work = size if self.population.diagonal else size * size
        return max(_FIRST_BURST // ((work + _STEP_OVERHEAD) * self.run.batch_size), 1)

    @property
    def _block_size(self) -> int:
        """The runs that together fit one burst and one buffer."""
        if self.run.rates.rule != Rule.TABLE:
            return 1
        by_work = self._first_budget // max(int(self.stops[-1]), 1)
        return max(min(by_work, _BLOCK_FLOATS // (self.stops.size * self.population.size)), 1)

    def _short_runs(self, seeds: Sequence[SeedSequence], report: Report) -> Trajectories:
        """Each run in one call, with one stepper, and all measured at once."""
        stepper = self.new_stepper()
        generator = self.generator(seeds[0])
        start = self.population.start
        x = aligned(start)
        steps = int(self.stops[-1])
        iterates = np.empty((len(seeds), self.stops.size, x.size))
        for seed, own_iterates in zip(seeds, iterates, strict=True):
            x[:] = start
            restart(stepper)
            reseed(generator, seed)
            advance(stepper, generator, x, self.timeline, 0, steps, self.stops, own_iterates)
        report(len(seeds) * steps)

        flat, diverged = self.measure(iterates.reshape(-1, x.size))
        diverged = np.logical_or.accumulate(diverged.reshape(iterates.shape[:2]), axis=1)
        measured = {name: values.reshape(*diverged.shape, *values.shape[1:]) for name, values in flat.items()}
        for name, values in measured.items():
            values[diverged] = after_divergence(name)
        endings = np.where(diverged[:, -1], Ending.DIVERGED, Ending.NONE)
        return Trajectories(measured, endings, np.where(diverged[:, -1:], np.nan, iterates[:, -1]))


class RunInProgress:
    """One run, which can pause after any step. Its iterates at the stops wait in a buffer, to be measured together."""

    def __init__(self, simulation: Simulation, stepper: AnyStepper, generator: Generator, report: Report) -> None:
        self._simulation = simulation
        self._stepper = stepper
        self._generator = generator
        self._report = report
        self._x = aligned(simulation.population.start)
        self.step = 0
        self._ending = Ending.NONE
        self._stops = simulation.stops  # Those still to be measured.
        self._written = 0  # How many of them are in the buffer.
        self._parts: list[Measurements] = []
        compiled = simulation.model.compiled is not None
        self._interpreted = simulation.run.rates.rule != Rule.TABLE and not compiled
        # Measuring by quadrature is slow, and cannot be interrupted.
        room = 4 if compiled and simulation.model.costly else max(_BUFFER_FLOATS // self._x.size, 1)
        self._buffer = np.empty((min(room, self._stops.size), self._x.size))

    @property
    def finished(self) -> bool:
        return bool(self._ending) or not self._stops.size

    def advance(self, budget: int) -> None:
        """Take up to `budget` steps. It takes fewer if the buffer fills."""
        if self._simulation.interrupted.is_set():
            raise KeyboardInterrupt
        wanted = self._stops[: len(self._buffer)]
        ending = self._take_steps(wanted, budget)
        if not ending and self._written < wanted.size:
            return
        measured, diverged = self._simulation.measure(self._buffer[: self._written])
        sound = diverged.argmax() if diverged.any() else diverged.size
        self._parts.append({name: values[:sound] for name, values in measured.items()})
        self._ending = Ending.DIVERGED if diverged.any() else ending
        self._stops = self._stops[self._written :]
        self._written = 0

    def trajectory(self) -> Trajectories:
        simulation = self._simulation
        diverged = self._ending == Ending.DIVERGED
        held = [simulation.measure(self._x[None])[0]] if self._ending and not diverged else []
        measured = joined(self._parts + held, simulation.stops.size, diverged=diverged)
        self._report(int(simulation.stops[-1]) - self.step)
        return Trajectories(
            measured={name: values[None] for name, values in measured.items()},
            endings=np.array([self._ending]),
            last_iterates=np.where(diverged, np.nan, self._x[None]),
        )

    def _take_steps(self, wanted: NDArray[np.int64], budget: int) -> Ending:
        simulation = self._simulation
        timeline = simulation.timeline
        if self._interpreted:
            rate, ending = ideal_step(simulation.model, simulation.run.rates.rule, self._x)
            if ending:
                return ending
            timeline = timeline._replace(rates=RateTable.level(rate, timeline.rates.edges[-1]))
            budget = 1
        first = self.step
        stops = wanted[self._written :]
        out = self._buffer[self._written :]
        self.step, written, code = advance(
            self._stepper, self._generator, self._x, timeline, first, first + budget, stops, out
        )
        self._written += written
        self._report(self.step - first)
        return Ending(code) if np.isfinite(self._x).all() else Ending.DIVERGED


def _gains_by_rotating(run: Run) -> bool:
    """Rotating rows costs more than it saves, unless a rule or a statistic needs it, or it shortens them."""
    data = run.problem.data
    long_table = isinstance(data, Samples) and 2 * len(data) >= data.dimension
    needed = run.rates.rule != Rule.TABLE or bool(run.statistics)
    return run.optimizer._rotation_equivariant and (needed or not long_table)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding the loaded libraries takes longer than a short run."""
    return ThreadpoolController()
