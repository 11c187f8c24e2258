"""`answer`: the mean curves of real training, by the cheapest route that can be trusted to give them."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.engine.solution import Neglected, Solution
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.problem.curves import Curves, provenance_of, told
from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import Method, has_recursion
from saddlecast._forecasting.simulation.cost import (
    NANOSECOND,
    RunCost,
    duration,
    seconds_of_measuring,
)
from saddlecast._forecasting.simulation.mean_of_runs import FEWEST_RUNS, MeanOfRuns
from saddlecast._kernels.bursts import Ending

from .averaging import curves_of_mean, curves_of_parts
from .gaussian_fit import on_real_rows, with_fit_checked
from .solving import curves_of, solution_of

# Without a time limit, in estimated seconds of one core: the most to spend on the standard error, and on any answer.
PATIENCE = 10.0
LONGEST_WAIT = 600.0
# The theory may turn out to be doubted, so it is tried only if it costs under this share of the runs that are left.
_WORTH_A_TRY = 0.6


def _ignore(share: float) -> None:
    pass


def answer(run: Run, *, workers: int = 1, report: Callable[[float], object] | None = None) -> Curves:
    """The forecast of a run, by its method. It gives no warning itself: see `warnings_of`.

    `report` is called often with the share of a stage that has just been done, and may raise to stop the work.
    """
    report = report or _ignore
    if run.method != Method.AUTO:
        return with_fit_checked(run, curves_of(run, solution_of(run, report)))
    run = on_real_rows(run)
    if run.problem.dimension == math.inf:  # Here the theory is training itself.
        run = dataclasses.replace(run, method=Method.ODE)
        return _as_chosen(curves_of(run, solution_of(run, report)))

    patience = run.time_limit or PATIENCE
    longest_wait = run.time_limit or LONGEST_WAIT
    runs = MeanOfRuns(run, patience, workers, report)
    least_seconds = FEWEST_RUNS * runs.cost.of_one(run.times)
    can_run = least_seconds <= longest_wait
    doubted: list[Solution] = []
    for method, seconds in _theories(run).items():
        if seconds > longest_wait and method == Method.RECURSION:
            continue
        if least_seconds <= patience and _likely_to_fail_again(run, doubted):
            continue
        if can_run and not _worth_a_try(seconds, runs):
            continue
        in_theory = dataclasses.replace(run, method=method)
        solution = solution_of(in_theory, report)
        if solution.trusted_from <= run.first_time:
            return _as_chosen(curves_of(in_theory, dataclasses.replace(solution, doubts=())))
        doubted.append(solution)

    best = min(doubted, key=lambda solution: solution.trusted_from, default=None)
    if best is None and not can_run:
        raise ValueError(
            f"Only real runs can forecast this, and the {FEWEST_RUNS} that it takes would need about "
            f"{duration(least_seconds)}. Use a shorter horizon, or give a time limit that allows it."
        )
    if best is None or (can_run and _whole_runs_are_better(runs, best, patience)):
        runs.finish()
        return curves_of_mean(runs)
    reached = run.times[run.times < best.trusted_from]
    if FEWEST_RUNS * runs.cost.of_one(reached) > longest_wait:
        reached = _within_reach(run, reached, patience / 2, workers)
    early = MeanOfRuns(run.at(reached), patience, workers, report)
    early.finish()
    return curves_of_parts(run, early, best)


def _as_chosen(curves: Curves) -> Curves:
    return told(curves, dataclasses.replace(provenance_of(curves), trusted=True))


def _theories(run: Run) -> dict[Method, float]:
    """Those that take this run, the cheapest first, each with about its seconds."""
    seconds = {}
    if not run.why_not_plain:
        seconds[Method.ODE] = _seconds_of_ode(run)
    if has_recursion(run.problem) and not run.needs_ode:
        seconds[Method.RECURSION] = _seconds_of_recursion(run)
    return seconds


def _likely_to_fail_again(run: Run, doubted: list[Solution]) -> bool:
    """After a doubted ODE, the recursion seldom mends more than the whole steps of a batch's mean gradient."""
    kinds = {doubt.kind for solution in doubted for doubt in solution.doubts}
    return bool(kinds) and (run.batch_size == 1 or kinds != {Neglected.WHOLE_STEPS})


def _worth_a_try(seconds: float, runs: MeanOfRuns) -> bool:
    """Where the fewest runs are cheaper than the theory, they are made first, since they may well be enough."""
    if seconds <= _WORTH_A_TRY * runs.seconds_left():
        return True
    runs.begin()
    return seconds <= _WORTH_A_TRY * runs.seconds_left()


def _whole_runs_are_better(runs: MeanOfRuns, solution: Solution, patience: float) -> bool:
    """They are, unless they are slow and the theory can take over from them part of the way."""
    if solution.trusted_from > runs.run.times[-1]:
        return True
    if runs.seconds_left() > patience:
        return False
    runs.begin()
    return runs.seconds_left() <= patience


def _within_reach(run: Run, times: Array, seconds: float, workers: int) -> Array:
    """The times that the fewest runs get to in these seconds. If they have diverged by then, it adds that time."""
    dimension = run.problem.dimension
    reach = math.floor(dimension * seconds / (FEWEST_RUNS * RunCost.of(run).of_training)) / dimension
    times = times[times < reach]
    probe = MeanOfRuns(run.at(np.array([reach])), seconds, workers, _ignore)
    probe.add(FEWEST_RUNS)
    if probe.endings[Ending.DIVERGED]:
        return np.append(times, reach)
    return times if times.size else np.zeros(1)


def _seconds_of_ode(run: Run) -> float:
    problem = run.problem
    columns = problem.dimension
    if isinstance(problem.data, Samples):
        rows = len(problem.data)
        rank = min(rows, columns)
        eigenbasis = NANOSECOND * rank * (0.1 * rows * columns + 0.2 * rank**2)
        expectation = 60 if problem.loss._closed_form else 1000
        one_pass = 100e-6 + NANOSECOND * rows * (0.3 * rank + expectation)
        return eigenbasis + (300 + 2 * run.times.size) * one_pass
    classes = len(gaussians_in(problem.data))
    one_class = 3 * min(columns, 1500) if population_of(problem).diagonal else 0.05 * columns**3 + 10 * columns**2
    evaluation = NANOSECOND * classes * one_class
    if problem.link is not None or not problem.loss._closed_form:
        evaluation += seconds_of_measuring(problem) / 2
    return 1e-3 + 1000 * evaluation + 100 * NANOSECOND * columns


def _seconds_of_recursion(run: Run) -> float:
    problem = run.problem
    outputs = len(problem.classes) or 1
    weights = outputs * problem.dimension
    renewal = 300e-6 + 100 * NANOSECOND * weights + seconds_of_measuring(problem)
    step = NANOSECOND * (1500 + weights * (15 + 2 * outputs))
    return (min(run.steps, 200) + run.times.size / 2 + 10) * renewal + run.steps * step
