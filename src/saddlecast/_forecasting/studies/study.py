"""A problem and the questions to ask of it, and the findings that answer them."""

import dataclasses
import math
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from saddlecast._core.checks import Array, choice, count
from saddlecast._forecasting.population.minimizer import minimizer
from saddlecast._forecasting.problem.curves import Curves
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.run import Run, check_training
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.simulation.simulating import check_simulation, simulate
from saddlecast._forecasting.theory.forecasting import forecast
from saddlecast._forecasting.theory.optima import Optimum, optimum
from saddlecast._solvers.sgd.rates import RULES, LearningRate
from saddlecast.optimizers import Optimizer
from saddlecast.schedules import PerStep

from .planning.planning import Planner, plan

DEFAULT_HORIZON = 30.0
DEFAULT_RUNS = 30


@dataclass(frozen=True, kw_only=True)
class Study:
    """`grid` has a list of values for each of a sweep's settings, and `when` one of times, steps and epochs."""

    title: str
    problem: Problem
    grid: dict[str, list[Any]]
    when: dict[str, Any]
    runs: int | None  # None leaves the number to the study.
    seed: int
    optimizer: Optimizer | None = None  # With one, the grid's learning rates are in PyTorch's units.
    shuffle: bool = False
    facts: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    whole_fit: Problem | None = None  # The Gaussian fit of a table of which `problem` has only a sample.

    def __post_init__(self) -> None:
        count("seed", self.seed, low=0)
        count("runs", self.runs or 0, low=0)
        for rate in self.grid["learning_rate"]:
            if isinstance(rate, str):
                choice("learning_rate", rate, ("auto", "planned", *(() if self.optimizer else RULES)))
        for batch_size in self.grid["batch_size"]:
            check_training(self.problem, count("batch_size", batch_size), self.optimizer, self.shuffle)

    @property
    def is_sweep(self) -> bool:
        return any(len(values) != 1 for values in self.grid.values())

    def times(self, batch_size: int) -> Array:
        return Timing(**self.when).in_times(self.problem, batch_size, shuffle=self.shuffle)

    def training(self, rate: Any) -> dict[str, Any]:
        """The arguments with which `forecast` and its kin train at one of the grid's rates."""
        if self.optimizer is None:
            return {"learning_rate": rate, "shuffle": self.shuffle}
        return {
            "learning_rate": None,
            "optimizer": dataclasses.replace(self.optimizer, lr=rate),
            "shuffle": self.shuffle,
        }

    def planner(self, problem: Problem, batch_size: int) -> Planner:
        return Planner(problem, batch_size, optimizer=self.optimizer, shuffle=self.shuffle)

    def in_own_units(self, rate: float) -> float:
        """A constant rate from a planner, which has the paper's units."""
        return float(f"{rate / self.problem.dimension:.6g}") if self.optimizer else rate


class Trial(NamedTuple):
    """One learning rate, forecast and run."""

    learning_rate: LearningRate
    forecast: Curves
    runs: Curves | None

    @property
    def judged(self) -> "Trial":
        """The same on the held-out rows, if there are any."""
        held_out = self.forecast.validation
        return self if held_out is None else Trial(self.learning_rate, held_out, self.runs and self.runs.validation)

    def final(self, quantity: str) -> float:
        """Where the real runs end on average, or else the forecast."""
        return float(np.mean(getattr(self.runs or self.forecast, quantity)[..., -1]))


class Gap(NamedTuple):
    """The forecast adversarial risk against the mean of the runs, as shares of that mean."""

    time: Array
    relative: Array
    standard_error: Array

    @property
    def largest(self) -> float:
        return float(np.abs(self.relative).max())

    @property
    def agrees(self) -> bool:
        """Whether it is within 3%, apart from what the runs' own scatter explains."""
        return bool(np.all(np.abs(self.relative) <= 0.03 + 3 * self.standard_error))


@dataclass(frozen=True, kw_only=True)
class Findings:
    problem: Problem
    batch_size: int
    optimizer: Optimizer | None
    time_unit: tuple[float, str]  # The factor from t to the unit in which the user counts, and its name.
    main: Trial
    best_constant: Trial | None  # Beside a plan.
    whole_fit: Curves | None
    optimum: Optimum | None

    def rates(self, rate: Any, times: Array) -> Array:
        """A trial's rate at these times, in the user's units."""
        d, own = self.problem.dimension, bool(self.optimizer)
        if not callable(rate):
            return np.full(times.size, rate)
        return rate(times * d) * (1 if own else d) if own or isinstance(rate, PerStep) else rate(times)

    @property
    def gap(self) -> Gap | None:
        """Up to the first divergence. None if no runs got anywhere."""
        if self.main.runs is None:
            return None
        runs, expected = self.main.runs.adversarial_risk, self.main.forecast.adversarial_risk
        kept = np.isfinite(runs).all(axis=0) & np.isfinite(expected) & (runs.mean(axis=0) != 0)
        if not kept.any():
            return None
        shares = runs[:, kept] / runs[:, kept].mean(axis=0)
        error = shares.std(axis=0) / math.sqrt(max(len(runs) - 1, 1))
        return Gap(self.main.forecast.time[kept], expected[kept] / runs[:, kept].mean(axis=0) - 1, error)

    @property
    def success(self) -> bool:
        return self.main.forecast.success and (self.main.runs is None or self.main.runs.success)


def carry_out(study: Study) -> Findings:
    """Forecast a study of one point, and check it against real runs."""
    settings = {name: values[0] for name, values in study.grid.items()}
    rate, batch_size = settings.pop("learning_rate"), settings.pop("batch_size")
    problem, times = study.problem.replace(**settings), study.times(batch_size)
    runs = (DEFAULT_RUNS if problem.dimension <= 10**4 else 0) if study.runs is None else study.runs
    if runs:
        training = study.training(0.0 if rate in ("auto", "planned") else rate)
        check_simulation(Run.checked(problem, Timing(times=times), batch_size=batch_size, **training), "sgd", runs)

    def trial(learning_rate: LearningRate) -> Trial:
        shared: dict[str, Any] = study.training(learning_rate) | {"times": times, "batch_size": batch_size}
        expected = forecast(problem, **shared)
        return Trial(learning_rate, expected, simulate(problem, runs=runs, seed=study.seed, **shared) if runs else None)

    best_constant, planner = None, study.planner(problem, batch_size)
    if rate == "auto":
        rate = study.in_own_units(planner.safe_rate(times[-1]))
    elif rate == "planned":
        rate = plan(problem, horizon=times[-1], optimizer=study.optimizer, batch_size=batch_size, shuffle=study.shuffle)
        with warnings.catch_warnings(action="ignore" if runs else None):  # The runs judge this rival, not its forecast.
            best_constant = trial(study.in_own_units(planner.search(times[-1], constant=True).schedule.rates[0]))
    fit = study.whole_fit and study.whole_fit.replace(radius=problem.radius, ridge=problem.ridge)
    unshuffled: dict[str, Any] = study.training(rate) | {"shuffle": False}
    return Findings(
        problem=problem,
        batch_size=batch_size,
        optimizer=study.optimizer,
        time_unit=_time_unit(study, batch_size),
        main=trial(rate),
        best_constant=best_constant,
        whole_fit=forecast(fit, times=times, method="ode", batch_size=batch_size, **unshuffled) if fit else None,
        optimum=optimum(problem) if minimizer(problem).status.success else None,
    )


def _time_unit(study: Study, batch_size: int) -> tuple[float, str]:
    problem = study.problem
    if isinstance(problem.data, Samples) and ("epochs" in study.when or study.shuffle) and not study.whole_fit:
        return 1 / Timing(epochs=[1]).in_times(problem, batch_size, shuffle=study.shuffle)[0], "epochs"
    return (problem.dimension, "steps") if study.optimizer or "times" not in study.when else (1.0, "time t = steps / d")
