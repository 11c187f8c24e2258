"""The mean of as few seeded runs as give a standard error of 1% in each risk, and of one point in each accuracy.

Each time gets its own number of runs. The first steps scatter most, and the runs that they need are also the shortest.
"""

import functools
import math
import time
from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.special import ndtri, stdtrit

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.observables import after_divergence
from saddlecast._forecasting.population.population import Measurements
from saddlecast._forecasting.population.stability import slow_divergence
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import heavy_rows_of
from saddlecast._forecasting.problem.run import NEGLIGIBLE_RISK, Run
from saddlecast._kernels.bursts import Ending
from saddlecast._solvers.sgd.rates import Rule

from .cost import RunCost
from .runs import Report, Simulation, Trajectories

TARGET = 0.01
FEWEST_RUNS = 3
_MOST_RUNS = 10_000  # Unless there is a time limit.
_AMPLE_RUNS = 32  # A spread is believed from fewer only if they would take over the next number of seconds.
_CHEAP_SECONDS = 0.02
_CONFIDENCE = 0.95  # A spread that is found from a few runs is raised by Student's factor at this level.
_FEW_TIMES = 20  # With the same confidence, the worst of this many errors is under three times the target.
_MOST_GROWTH = 8
_SHARE_IF_DIVERGING = 0.05  # Of the seconds. The verdict is in, and on the way to it a few wild runs make the mean.
_BLOCK_FLOATS = 2**18
_FEWEST_ROWS_IN_PART = 4000
_FEWEST_RUNS_IN_PART = 4
_OWN_STREAM = 2**32 - 1  # No seed under this key is a seed of `simulate`, whose runs are thus an independent check.

Mask = NDArray[np.bool_]


class MeanOfRuns:
    """Runs are added in blocks, and only their sums are kept. Neither the blocks nor the sums depend on `workers`.

    Attributes:
        counts: The runs that are averaged at each time. They fall with time, but for times that scatter more.
    """

    def __init__(
        self, run: Run, seconds: float, workers: int, report: Callable[[float], object], *, distances: bool = False
    ) -> None:
        """`seconds` caps the runs by their estimated time. `report` is told each share of the work that is done."""
        self.run = run
        self.cost = RunCost.of(run)
        self.counts = np.zeros(run.times.size, np.int64)
        self.endings = Counter[Ending]()
        self._seconds_to_spend = seconds
        self._workers = workers
        self._report = report
        self._distances = distances
        self._deadline = math.inf
        self._share_left = 1.0
        self._first: Measurements = {}
        self._sums: Measurements = {}
        self._squares: Measurements = {}  # Of the differences from the first run.

    @property
    def count(self) -> int:
        """The runs that were begun."""
        return int(self.counts.max())

    @functools.cached_property
    def simulation(self) -> Simulation:
        return self._simulation_of(self.run)

    @functools.cached_property
    def fewest(self) -> Array:
        """At each time, the runs to make before their spread is believed."""
        cheap = min(_CHEAP_SECONDS // self.cost.of_one(self.run.times), _AMPLE_RUNS)
        if self.run.times.size > _FEW_TIMES:  # Then a lucky spread at some time is likely.
            cheap *= 2
        return np.maximum(max(FEWEST_RUNS, cheap), _runs_to_meet_heavy_rows(self.run))

    def seconds_left(self) -> float:
        """About how long the target would still take, going by the runs so far."""
        return self.cost.of_many(self.run.times, self._needed() - self.counts)

    def begin(self) -> None:
        """Make enough runs to tell how many are needed."""
        if not self.count:
            affordable = self._seconds_to_spend // self.cost.of_one(self.run.times)
            self.add(int(max(min(self.fewest.min(), affordable / 2), FEWEST_RUNS)))
            if self.run.time_limit:  # From here on, since a first run may have had to compile.
                self._deadline = time.perf_counter() + self._seconds_to_spend

    def finish(self) -> None:
        """Go on at the times that miss the target. As the seconds run out, the latest of them are given up first."""
        self.begin()
        if self.endings[Ending.DIVERGED] or slow_divergence(self.run, self.means()["adversarial_risk"]):
            self._seconds_to_spend *= _SHARE_IF_DIVERGING
        times = self.run.times
        most = math.inf if self.run.time_limit else _MOST_RUNS
        going = np.ones(times.size, bool)
        while self.count < most and time.perf_counter() < self._deadline:
            needed = self._needed()
            going &= needed > self.counts
            if not going.any():
                break
            count = self.count
            goal = min(max(np.median(needed[going]), 1.125 * count), _MOST_GROWTH * count, most)
            wanted = math.ceil(goal) - count
            affordable = 0.5 * self._seconds_to_spend // self.cost.of_one(times[going], self._parts_for(wanted))
            if affordable < count / 8:
                going &= times < times[going][-1] / 2
            else:
                self.add(int(min(wanted, affordable)), going)

    def add(self, runs: int, going: Mask | None = None) -> None:
        """Make about this many more runs, measured at the times that are still `going`, or else at all."""
        times = self.run.times
        going = np.ones(times.size, bool) if going is None else going
        simulation = self.simulation if going.all() else self._simulation_of(self.run.at(times[going]))
        each = self.cost.of_one(times[going], self._parts_for(runs))
        share_of_one = self._share_left * each / (max(self.seconds_left(), runs * each) + each)
        per_step = share_of_one / max(simulation.run.steps, 1)
        block = max(_BLOCK_FLOATS // times.size, FEWEST_RUNS)
        if self.run.time_limit:  # The clock is read about once a second.
            block = min(block, max(int(1 / each), FEWEST_RUNS))
        for done in range(0, runs, block):
            if time.perf_counter() > self._deadline:
                break
            made = self._make(simulation, min(block, runs - done), lambda steps: self._report(steps * per_step))
            self._gather(made, going)
        self._share_left -= runs * share_of_one
        self._seconds_to_spend -= runs * each

    def means(self) -> Measurements:
        """Once any run has diverged, so has the mean."""
        diverged = np.logical_or.accumulate(~np.isfinite(self._sums["risk"]))
        means = {}
        with np.errstate(invalid="ignore"):
            for name, total in self._sums.items():
                means[name] = total / self._counts_like(total)
                means[name][diverged] = after_divergence(name)
        return means

    def standard_errors(self) -> Measurements:
        errors = {}
        with np.errstate(invalid="ignore", over="ignore"):  # After divergence there is none.
            for name, mean in self.means().items():
                counts = self._counts_like(mean)
                scatter = self._squares[name] - counts * np.abs(mean - self._first[name]) ** 2
                errors[name] = np.sqrt(np.maximum(scatter, 0) / (counts * (counts - 1)))
                errors[name][~np.isfinite(mean)] = np.nan
        return errors

    def judged_errors(self) -> Array:
        """At each time, the largest over the risks, as a share of each, and over the accuracies."""
        means = self.means()
        errors = self.standard_errors()
        model = self.simulation.model
        floor = NEGLIGIBLE_RISK * model.objective_scale
        judged = [errors[name] / (np.abs(means[name]) + floor) for name in means if name.endswith("risk")]
        if model.criterion.classifies:
            judged += [errors[name] for name in means if name.endswith("accuracy")]
        return np.nan_to_num(judged, posinf=0.0).max(axis=0)

    def _needed(self) -> Array:
        """About the runs that each time takes in all, whatever they cost."""
        if not self.count:
            return self.fewest
        errors = self.judged_errors()
        target = TARGET
        if errors.size > _FEW_TIMES:
            # Of many times, some will be lucky in their spread, and some unlucky in their mean.
            errors = maximum_filter1d(errors * np.sqrt(self.counts), 3) / np.sqrt(self.counts)
            target *= ndtri((1 - _CONFIDENCE) / (2 * _FEW_TIMES)) / ndtri((1 - _CONFIDENCE) / (2 * errors.size))
        enough = errors * stdtrit(self.counts - 1, _CONFIDENCE) / ndtri(_CONFIDENCE) <= target
        more = np.maximum(1.1 * self.counts * (errors / target) ** 2, self.counts + 1)
        needed = np.maximum(np.where(enough, self.counts, more), self.fewest)
        return np.where(np.isfinite(self.means()["risk"]), needed, self.counts)

    def _simulation_of(self, run: Run) -> Simulation:
        return Simulation(run, "sgd", 2**40, distances=self._distances)  # Too many runs to keep their iterates.

    def _parts_for(self, runs: int) -> int:
        """On a long table, measuring is nearly all of a short run's cost. So each of many measures only some rows."""
        samples = self.run.problem.data
        if not isinstance(samples, Samples) or self.run.rates.rule != Rule.TABLE:
            return 1
        return max(min(len(samples) // _FEWEST_ROWS_IN_PART, runs // _FEWEST_RUNS_IN_PART), 1)

    def _make(self, simulation: Simulation, runs: int, report: Report) -> Trajectories:
        """Every part of the rows gets as many runs as every other, so together they measure the whole table."""
        parts = self._parts_for(runs)
        numbers = range(self.count, self.count + runs - runs % parts)
        seeds = [np.random.SeedSequence(self.run.seed, spawn_key=(_OWN_STREAM, number)) for number in numbers]
        if parts == 1:
            return simulation.many(seeds, self._workers, report)
        each = [
            simulation.measured_on_part(i, parts).many(seeds[i::parts], self._workers, report) for i in range(parts)
        ]
        made = Trajectories.joined(each)
        return made._replace(measured={name: _levelled(values, parts) for name, values in made.measured.items()})

    def _counts_like(self, values: np.ndarray) -> NDArray[np.int64]:
        return self.counts[:, None] if values.ndim > 1 else self.counts  # A statistic may have an axis of classes.

    def _gather(self, made: Trajectories, going: Mask) -> None:
        measured = made.measured
        ridge = self.run.problem.ridge
        penalty = 0.5 * ridge * measured["squared_norm"] if ridge else 0.0
        for name in [name for name in measured if name.endswith("adversarial_risk")]:
            measured[name.replace("adversarial_risk", "objective")] = measured[name] + penalty
        with np.errstate(invalid="ignore", over="ignore"):
            for name, values in measured.items():
                if not self.count:
                    self._first[name] = values[0]
                    self._sums[name] = np.zeros_like(values[0])
                    self._squares[name] = np.zeros(values[0].shape)
                self._sums[name][going] += values.sum(axis=0)
                self._squares[name][going] += np.sum(np.abs(values - self._first[name][going]) ** 2, axis=0)
        self.counts[going] += len(made.endings)
        self.endings.update(map(Ending, made.endings))


def _levelled(values: np.ndarray, parts: int) -> np.ndarray:
    """The same mean, with only the scatter within each part. How the parts differ adds nothing to its error."""
    by_part = values.reshape(parts, -1, *values.shape[1:])
    runs = by_part.shape[1]
    with np.errstate(invalid="ignore"):
        within = (by_part - by_part.mean(axis=1, keepdims=True)) * math.sqrt(runs / (runs - 1))
        levelled = values.mean(axis=0) + within.reshape(values.shape)
    return np.where(np.isfinite(levelled), levelled, values)


def _runs_to_meet_heavy_rows(run: Run) -> Array:
    """Runs show no sign of a rare row that none of them has drawn, however much it adds to their mean.

    One step on the longest row a changes the risk by about the share e = (η/B)²·‖a‖²·(‖a‖²/n + ‖b‖²), where b is an
    ordinary row. If a run has drawn it with the chance q, it adds q·e to the mean. Wherever that may be over 1.5%,
    3/q runs are made, so that it is almost surely seen.
    """
    problem = run.problem
    samples = problem.data
    if not isinstance(samples, Samples) or not run.optimizer._rotation_equivariant:
        return np.zeros(run.times.size)
    rows = heavy_rows_of(problem)
    assert rows is not None
    longest = float(rows.squared_norms[0])
    step = run.peak_rate / (problem.dimension * run.batch_size * (1 - run.optimizer._rule().beta))
    effect = (step * longest) * step * (longest / len(samples) + float(rows.squared_norms[-1]))
    draws = np.maximum(run.times * problem.dimension, 1) * run.batch_size
    return np.where(run.times > 0, np.minimum(3 * len(samples) // draws, 3 * effect // 0.015), 0)
