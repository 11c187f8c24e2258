"""The mean of as few seeded runs as give a standard error of 1% in each risk, and of one point in each accuracy."""

import functools
import math
import time
from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.population import Measurements
from saddlecast._forecasting.problem.problem import criterion_of, heavy_rows_of
from saddlecast._forecasting.problem.run import NEGLIGIBLE_RISK, Run
from saddlecast._kernels.bursts import Ending

from .cost import seconds_of_run
from .runs import Simulation

TARGET = 0.01
FEWEST_RUNS = 3
_MOST_RUNS = 10_000  # Unless there is a time limit.
_AMPLE_RUNS = 32  # Runs that are cheap are made this often at least, within the next number of seconds.
_CHEAP_SECONDS = 0.02
_CONFIDENCE = 0.95  # A spread that is found from a few runs is raised by Student's factor at this level.
_MOST_GROWTH = 8
_BLOCK_FLOATS = 2**18
_OWN_STREAM = 2**32 - 1  # No seed under this key is a seed of `simulate`, whose runs are thus an independent check.


class MeanOfRuns:
    """Runs are added in blocks, and only their sums are kept. Neither the blocks nor the sums depend on `workers`."""

    def __init__(
        self, run: Run, seconds: float, workers: int, report: Callable[[float], object], *, distances: bool = False
    ) -> None:
        """`seconds` caps the runs by their estimated time. `report` is told each share of the work that is done."""
        self.run = run
        self.count = 0
        self.endings = Counter[Ending]()
        self.seconds_each = seconds_of_run(run)
        self._workers = workers
        self._report = report
        self._distances = distances
        self._deadline = math.inf if run.time_limit is None else time.perf_counter() + run.time_limit
        affordable = seconds / self.seconds_each
        self._most = max(int(affordable if run.time_limit else min(affordable, _MOST_RUNS)), FEWEST_RUNS)
        self._share_left = 1.0
        self._first: Measurements = {}
        self._sums: Measurements = {}
        self._squares: Measurements = {}  # Of the differences from the first run.

    @functools.cached_property
    def simulation(self) -> Simulation:
        return Simulation(self.run, "sgd", 2**40, distances=self._distances)

    @functools.cached_property
    def fewest(self) -> int:
        """The runs to make before their spread is believed."""
        cheap = min(_CHEAP_SECONDS / self.seconds_each, _AMPLE_RUNS)
        return max(FEWEST_RUNS, int(cheap), _runs_to_meet_heavy_rows(self.run))

    @property
    def needed(self) -> int:
        """About the runs that it takes in all, going by those so far, and whatever they cost."""
        if self.count < self.fewest:
            return self.fewest
        error = self.largest_error()
        if error * stdtrit(self.count - 1, _CONFIDENCE) / ndtri(_CONFIDENCE) <= TARGET:
            return self.count
        return max(math.ceil(1.1 * self.count * (error / TARGET) ** 2), self.count + 1 + self.count // 8)

    def begin(self) -> None:
        """Make enough runs to tell how many are needed."""
        self.extend_to(min(self.fewest, self._most))

    def finish(self) -> None:
        self.begin()
        while self.count < (goal := min(self.needed, self._most)) and not self._late:
            self.extend_to(min(goal, _MOST_GROWTH * self.count), goal)

    def extend_to(self, count: int, goal: int | None = None) -> None:
        """`goal` is the count at which the work is expected to end."""
        per_second = max(int(1 / self.seconds_each), self._workers, FEWEST_RUNS) if self.run.time_limit else count
        block = min(max(_BLOCK_FLOATS // self.run.times.size, FEWEST_RUNS), per_second)
        while self.count < count and not self._late:
            size = min(block, count - self.count)
            share = self._share_left * size / ((goal or count + 1) - self.count)
            self._share_left -= share
            self._add(*self._make(size, share))

    def means(self) -> Measurements:
        return {name: total / self.count for name, total in self._sums.items()}

    def standard_errors(self) -> Measurements:
        errors = {}
        with np.errstate(invalid="ignore", over="ignore"):  # After divergence there is none.
            for name, mean in self.means().items():
                scatter = self._squares[name] - self.count * np.abs(mean - self._first[name]) ** 2
                errors[name] = np.sqrt(np.maximum(scatter, 0) / (self.count * (self.count - 1)))
        return errors

    def largest_error(self) -> float:
        """Over the risks, as a share of each, and over the accuracies. Times after a divergence do not count."""
        means, errors = self.means(), self.standard_errors()
        floor = NEGLIGIBLE_RISK * self.simulation.model.objective_scale
        judged = [errors[name] / (np.abs(means[name]) + floor) for name in means if name.endswith("risk")]
        if criterion_of(self.run.problem).classifies:
            judged += [errors[name] for name in means if name.endswith("accuracy")]
        return float(np.nan_to_num(judged, posinf=0.0).max())

    @property
    def _late(self) -> bool:
        return self.count >= FEWEST_RUNS and time.perf_counter() > self._deadline

    def _make(self, size: int, share: float) -> tuple[Measurements, list[Ending]]:
        numbers = range(self.count, self.count + size)
        seeds = [np.random.SeedSequence(self.run.seed, spawn_key=(_OWN_STREAM, number)) for number in numbers]
        per_step = share / (size * max(self.run.steps, 1))
        made = self.simulation.many(seeds, self._workers, lambda steps: self._report(steps * per_step))
        return made.measured, list(map(Ending, made.endings))

    def _add(self, measured: Measurements, endings: list[Ending]) -> None:
        ridge = self.run.problem.ridge
        penalty = 0.5 * ridge * measured["squared_norm"] if ridge else 0.0
        for name in [name for name in measured if name.endswith("adversarial_risk")]:
            measured[name.replace("adversarial_risk", "objective")] = measured[name] + penalty
        with np.errstate(invalid="ignore", over="ignore"):
            for name, values in measured.items():
                first = self._first.setdefault(name, values[0])
                self._sums[name] = self._sums.get(name, 0.0) + values.sum(axis=0)
                self._squares[name] = self._squares.get(name, 0.0) + _squared_sizes(values - first).sum(axis=0)
        self.count += len(endings)
        self.endings.update(endings)


def _squared_sizes(values: np.ndarray) -> Array:
    return np.abs(values) ** 2  # A statistic may be complex.


def _runs_to_meet_heavy_rows(run: Run) -> int:
    """Runs show no sign of a rare row that none of them has drawn, however much it adds to their mean.

    One step on the longest row a changes the risk by about the share e = (η/B)²·‖a‖²·(‖a‖²/n + ‖b‖²), where b is an
    ordinary row. If a run draws it with the chance q, it adds q·e to the mean. Wherever that is over 1.5%, 3/q runs
    are made, so that it is almost surely seen.
    """
    problem = run.problem
    rows = heavy_rows_of(problem) if run.on_rows and run.optimizer._rotation_equivariant else None
    if rows is None:
        return 0
    table_rows = len(problem.data)  # type: ignore[arg-type]
    longest = float(rows.squared_norms[0])
    step = run.peak_rate / (problem.dimension * run.batch_size * (1 - run.optimizer._rule().beta))
    effect = (step * longest) * step * (longest / table_rows + float(rows.squared_norms[-1]))
    draws = max(run.first_time * problem.dimension, 1) * run.batch_size
    return int(min(3 * table_rows / draws, 3 * effect / 0.015))
