"""About how long a real run takes, in seconds on one core.

The default forecast decides by these estimates and never by the clock, so that the same call gives the same numbers.
They are rough, and a run on a busy machine can take three times as long.
"""

from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.phrases import plural
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._solvers.sgd.rates import Rule

NANOSECOND = 1e-9
_SETTING_OUT = 40e-6
_LONGEST = 30 * 86_400.0


@dataclass(frozen=True)
class RunCost:
    """The seconds that a way of training takes for each unit of time t, and for each time that is measured."""

    of_training: float
    of_measuring: float

    @classmethod
    def of(cls, run: Run) -> "RunCost":
        return cls(run.problem.dimension * _seconds_of_step(run), seconds_of_measuring(run.problem))

    def of_one(self, times: Array, parts: int = 1) -> float:
        """One run, which may measure only one of some equal parts of the rows."""
        return _SETTING_OUT + float(times[-1]) * self.of_training + times.size * self.of_measuring / parts

    def of_many(self, times: Array, runs: Array) -> float:
        """With a number of runs for each time. A run goes no further than the last time that needs it."""
        passing = np.maximum.accumulate(runs[::-1])[::-1]
        trained = passing @ np.diff(times, prepend=0.0)
        return float(_SETTING_OUT * passing[0] + trained * self.of_training + runs.sum() * self.of_measuring)


def _seconds_of_step(run: Run) -> float:
    problem = run.problem
    columns = problem.dimension
    classes = len(problem.classes)
    if run.on_rows:
        sample = 30 + 0.1 * columns * classes + 10 * classes if classes else 30 + 0.4 * columns
    else:
        sample = 30 + 0.7 * columns + 0.2 * columns * classes + 10 * classes
        if not population_of(problem, eigenbasis=run.optimizer._rotation_equivariant).diagonal:
            sample += 0.1 * columns**2
    update = 0.0 if run.optimizer._plain and not classes else 100 + 1.5 * columns * max(classes, 1)
    attack = 0.2 * columns * classes**2
    rule = 0.0 if run.rates.rule == Rule.TABLE else seconds_of_measuring(problem) + (100e-6 if run.on_rows else 0.0)
    return NANOSECOND * (run.batch_size * sample + update + attack) + rule


def seconds_of_measuring(problem: Problem) -> float:
    """To find the risks of one set of weights."""
    outputs = len(problem.classes) or 1
    weights = outputs * problem.dimension
    if isinstance(problem.data, Samples):
        rows = len(problem.data) + len(problem.validation or ())
        return NANOSECOND * (rows * (0.05 * weights + 30 * outputs) + 5 * weights) + (100e-6 if problem.classes else 0)
    if problem.classes:
        return 200e-6 + NANOSECOND * outputs * (20_000 * outputs + 2 * weights)
    quadratures = (not problem.loss._closed_form) + (problem.link is not None)
    return (1e-6, 100e-6, 2e-3)[quadratures] + NANOSECOND * 8 * weights


def require_finite_work(run: Run, runs: int) -> None:
    """Refuse runs that would take over a month."""
    seconds = runs * RunCost.of(run).of_one(run.times)
    if seconds > _LONGEST:
        raise ValueError(
            f"{plural(runs, 'run')} of {run.steps:.3g} steps, in batches of {run.batch_size:.3g}, would take about "
            f"{duration(seconds)}. Use a shorter horizon, a smaller batch or fewer runs."
        )


def duration(seconds: float) -> str:
    for unit, length in (("year", 365 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return plural(round(seconds / length), unit)
    return f"{seconds:.3g} seconds"
