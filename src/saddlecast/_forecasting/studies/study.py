"""A problem and the questions to ask of it, and the outlook that answers them."""

import dataclasses
import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, choice, count
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.minimizer import optimum_within
from saddlecast._forecasting.problem.curves import Curves
from saddlecast._forecasting.problem.problem import Problem, origin_of
from saddlecast._forecasting.problem.run import Run, check_training
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.simulation.cost import RunCost, require_finite_work
from saddlecast._forecasting.simulation.simulating import check_simulation, simulate
from saddlecast._forecasting.theory.forecasting import forecast
from saddlecast._forecasting.theory.optima import Optimum, optimum
from saddlecast._io.more_rows import MoreRows
from saddlecast._solvers.sgd.rates import RULES, LearningRate
from saddlecast.optimizers import Optimizer
from saddlecast.schedules import PerStep

from .check import Check
from .planning.planning import Planner
from .reports.more_rows import more_rows

DEFAULT_HORIZON = 30.0
_LARGEST_BATCH = 10**9
# Unless their number is given, there are as many checking runs as fit in the seconds, within these bounds.
_CHECK_SECONDS = 3.0
_MOST_CHECKS = 200
_FEWEST_CHECKS = 5
_LONGEST_CHECK = 30.0  # Seconds. A slower one is not made.


@dataclass(frozen=True, kw_only=True)
class Study:
    """`grid` has a list of values for each of a sweep's settings, and `when` one of times, steps and epochs."""

    title: str
    problem: Problem
    grid: dict[str, list[Any]]
    when: dict[str, ArrayLike]
    runs: int | None  # Those that check the forecast. None leaves the number to the study.
    seed: int
    optimizer: Optimizer | None = None  # With one, the grid's learning rates are in PyTorch's units.
    shuffle: bool = False
    method: str = "auto"
    time_limit: float | None = None
    facts: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    table_rows: int = 0  # Of a whole table, of which the problem may have a sample.
    inputs: tuple[Path, ...] = ()  # The files that it was read from.

    def __post_init__(self) -> None:
        count("seed", self.seed, low=0)
        count("runs", self.runs or 0, low=0)
        for rate in self.grid["learning_rate"]:
            if isinstance(rate, str):
                choice("learning_rate", rate, ("auto", "planned", *(() if self.optimizer else RULES)))
        for batch_size in self.grid["batch_size"]:
            if count("batch_size", batch_size) > _LARGEST_BATCH:
                raise ValueError(f"The batch size is {batch_size:,}, and can be at most {_LARGEST_BATCH:,}.")
            check_training(self.problem, batch_size, self.optimizer, self.shuffle)

    @property
    def is_sweep(self) -> bool:
        return any(len(values) != 1 for values in self.grid.values())

    def times(self, batch_size: int) -> Array:
        return Timing(**self.when).in_times(self.problem, batch_size, shuffle=self.shuffle)

    def training(self, rate: LearningRate) -> dict[str, Any]:
        """The arguments with which `forecast` and its kin train at one of the grid's rates."""
        if self.optimizer is None:
            return {"learning_rate": rate, "shuffle": self.shuffle}
        optimizer = dataclasses.replace(self.optimizer, lr=rate)  # type: ignore[arg-type]
        return {"learning_rate": None, "optimizer": optimizer, "shuffle": self.shuffle}

    def safe_rate(self, problem: Problem, batch_size: int) -> float:
        planner = Planner(problem, batch_size, optimizer=self.optimizer, shuffle=self.shuffle)
        return self.in_own_units(planner.safe_rate(self.times(batch_size)[-1]))

    def in_own_units(self, rate: float) -> float:
        """A constant rate from a planner, which has the paper's units."""
        return float(f"{rate / self.problem.dimension:.6g}") if self.optimizer else rate

    def clock(self, batch_size: int) -> "Clock":
        """Epochs if the user counts in them, and otherwise steps. The epochs of a sample are not the table's."""
        problem = self.problem
        if problem.dimension == math.inf:
            return Clock("time t = steps / d", 1.0)
        if ("epochs" in self.when or self.shuffle) and origin_of(problem) is None:
            (epoch,) = Timing(epochs=[1]).in_times(problem, batch_size, shuffle=self.shuffle)
            return Clock("epochs", 1 / epoch)
        return Clock("steps", problem.dimension)


@dataclass(frozen=True)
class Clock:
    """The unit in which a report counts."""

    name: str
    per_time: float  # How many of them make a unit of t.


@dataclass(frozen=True)
class Trial:
    """One learning rate, its forecast, and any real runs to set beside that."""

    learning_rate: LearningRate
    forecast: Curves
    runs: Curves | None

    @property
    def judged(self) -> "Trial":
        """The same on the held-out rows, if there are any."""
        held_out = self.forecast.validation
        return self if held_out is None else Trial(self.learning_rate, held_out, self.runs and self.runs.validation)


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """What a study of one point found."""

    study: Study
    problem: Problem  # With that point's settings.
    batch_size: int
    main: Trial
    check: Check | None  # None without independent runs that got anywhere.
    best_constant: Trial | None = None  # Beside a plan.
    optimum: Optimum | None
    more_rows: MoreRows | None = None

    @property
    def clock(self) -> Clock:
        return self.study.clock(self.batch_size)

    @property
    def success(self) -> bool:
        return self.main.forecast.success and (self.main.runs is None or self.main.runs.success)

    def final(self, trial: Trial, quantity: str) -> float:
        """Where a curve ends, on any held-out rows. The real runs tell if they have shown the forecast to be off."""
        judged = trial.judged
        curves = judged.runs if judged.runs and self.check and not self.check.agrees else judged.forecast
        return float(np.mean(getattr(curves, quantity)[..., -1]))

    def rates(self, rate: LearningRate, times: Array) -> Array:
        """A trial's rate at these times, in the user's units."""
        if not callable(rate):
            return np.full(times.size, rate)
        dimension = self.problem.dimension
        schedule: Any = rate  # It takes an array of times.
        if self.study.optimizer:
            return schedule(times * dimension)
        return dimension * schedule(times * dimension) if isinstance(rate, PerStep) else schedule(times)


def carry_out(study: Study) -> Outlook:
    """Forecast a study of one point, and check it against real runs."""
    settings = {name: values[0] for name, values in study.grid.items()}
    rate = settings.pop("learning_rate")
    batch_size = settings.pop("batch_size")
    problem = study.problem.replace(**settings)
    times = study.times(batch_size)
    any_rate = 0.0 if rate in ("auto", "planned") else rate
    timing = Timing(times=times)
    runs = _checking_runs(
        study, Run.checked(problem, timing, batch_size=batch_size, method=study.method, **study.training(any_rate))
    )

    def trial(learning_rate: LearningRate) -> Trial:
        shared: dict[str, Any] = study.training(learning_rate) | {
            "times": times,
            "batch_size": batch_size,
            "seed": study.seed,
        }
        expected = forecast(problem, method=study.method, time_limit=study.time_limit, **shared)
        with warnings.catch_warnings(action=None if expected.success else "ignore"):  # One failure is told once.
            return Trial(learning_rate, expected, simulate(problem, runs=runs, **shared) if runs else None)

    best_constant = None
    if rate == "auto":
        rate = study.safe_rate(problem, batch_size)
    elif rate == "planned":
        with progress_bar(None, "plan", unit="trial") as bar:
            planner = Planner(problem, batch_size, bar.update, study.optimizer, study.shuffle, cross_validate=True)
            rate = planner.schedule(times[-1])
            constant = planner.search(times[-1], constant=True)
        with warnings.catch_warnings(action="ignore"):  # They would be taken for warnings about the plan.
            best_constant = trial(study.in_own_units(constant.schedule.rates[0]))
    main = trial(rate)
    return Outlook(
        study=study,
        problem=problem,
        batch_size=batch_size,
        main=main,
        check=Check.of(main.forecast, main.runs) if main.runs else None,
        best_constant=best_constant,
        optimum=optimum_if_any(problem),
        more_rows=more_rows(problem, rows=study.table_rows, seed=study.seed),
    )


def optimum_if_any(problem: Problem) -> Optimum | None:
    return None if optimum_within(problem, population_of(problem, eigenbasis=False)) is None else optimum(problem)


def _checking_runs(study: Study, run: Run) -> int:
    if study.runs:
        check_simulation(run, "sgd", study.runs)
        require_finite_work(run, study.runs)
    if study.runs is not None or run.problem.dimension == math.inf:
        return study.runs or 0
    seconds = RunCost.of(run).of_one(run.times)
    if _FEWEST_CHECKS * seconds > _LONGEST_CHECK:
        return 0
    return int(np.clip(_CHECK_SECONDS // seconds, _FEWEST_CHECKS, _MOST_CHECKS))
