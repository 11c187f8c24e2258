"""`forecast`: the learning curves of adversarial SGD, without running it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, require_memory
from saddlecast._core.outcome import Status, warn
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.engine.integral_equations import solve_integral_equations
from saddlecast._forecasting.engine.recursion.solver import solve_recursion
from saddlecast._forecasting.engine.recursion.trust import doubts_about_recursion
from saddlecast._forecasting.engine.solver import Solution, solve
from saddlecast._forecasting.engine.trust import doubts_about_run
from saddlecast._forecasting.population import Population, population_of
from saddlecast._forecasting.population.least_squares import ridge_twin
from saddlecast._forecasting.population.minimizer import minimizer, polyak_goal
from saddlecast._forecasting.population.observables import Observables, curves_from
from saddlecast._forecasting.population.population import Measurements, States
from saddlecast._forecasting.population.stability import slow_divergence
from saddlecast._forecasting.problem.curves import Curves
from saddlecast._forecasting.problem.data import gaussians_in
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.statistic import Statistic
from saddlecast._forecasting.problem.support import require_plain
from saddlecast._forecasting.problem.times import Timing
from saddlecast._solvers.sgd.rates import LearningRate, Rule
from saddlecast.optimizers import Optimizer

from .optima import optimum

_RECURSION_TOLERANCE = 1e-3


def forecast(
    problem: Problem,
    *,
    learning_rate: LearningRate | None = None,
    optimizer: Optimizer | None = None,
    times: ArrayLike | None = None,
    steps: ArrayLike | None = None,
    epochs: ArrayLike | None = None,
    method: str = "ode",
    batch_size: int = 1,
    shuffle: bool = False,
    statistics: Mapping[str, Statistic] | None = None,
    tolerance: float | None = None,
    progress: bool = True,
) -> Curves:
    """Forecast the learning curves of adversarial training, from the mean and the covariance of the weights.

    Step k is at time t = k/d, and moves by `learning_rate/d` times the batch's mean gradient. Plain SGD under an ℓ2
    attack follows an ODE, which is its limit as d grows. Every other case follows a recursion for the same moments.
    It warns when there is a reason to doubt the forecast, and when it diverges or stalls.

    Args:
        problem: What to train.
        learning_rate: γ: a number, a function of t, a schedule from `saddlecast.schedules`, or one of the idealised
            rules `"polyak"`, `"polyak-teacher"` and `"line-search"`.
        optimizer: One of `saddlecast.optimizers`, in place of `learning_rate`. It is in PyTorch's units.
        times: Increasing times to report, or one number: the horizon of a log-spaced grid from 0.
        steps: The same in steps of SGD, in place of `times`.
        epochs: The same in passes over `Samples`.
        method: `"ode"`; `"volterra"`, which solves the integral equations instead; or `"ridge-twin"`, for plain SGD at
            the effective rate and ridge. The last two are for least squares on one centred class.
        batch_size: The samples in each step.
        shuffle: Go through `Samples` in epochs, like a `DataLoader` with `shuffle=True, drop_last=True`. Otherwise rows
            are drawn with replacement.
        statistics: Further quantities to follow, by name.
        tolerance: About the relative error that the solver may leave in the curves. None is 1e-9 for the ODE on
            Gaussian data, and otherwise 1e-3, since the model itself is no closer than that to real runs.
        progress: Show a bar on a terminal if the solve is slow.

    Examples:
        >>> import saddlecast as sc
        >>> problem = sc.Problem(sc.Gaussian([1.0] * 100), radius=0.3, teacher=[0.1] * 100)
        >>> round(float(sc.forecast(problem, learning_rate=0.5, times=20).adversarial_risk[-1]), 4)
        0.0763
    """
    run = Run.checked(
        problem,
        Timing(times=times, steps=steps, epochs=epochs),
        learning_rate=learning_rate,
        optimizer=optimizer,
        batch_size=batch_size,
        shuffle=shuffle,
        statistics=statistics,
        method=method,
        tolerance=tolerance,
    )
    with progress_bar(float(run.times[-1]), "forecast", unit="t", show=progress) as bar:
        curves, reasons = quiet_forecast(run, method, bar.update)
    return warn_of(curves, reasons)


def warn_of(curves: Curves, reasons: list[str]) -> Curves:
    for reason in reasons + [curves.message] * (not curves.success):
        warn(reason)
    return curves


def quiet_forecast(
    run: Run, method: str = "ode", report: Callable[[float], object] | None = None
) -> tuple[Curves, list[str]]:
    """The curves, and the reasons to doubt them."""
    if not gaussians_in(run.problem.data):
        require_memory(
            f"A forecast at {run.times.size:,} times", 24 * run.times.size * run.problem.dimension, "Ask for fewer."
        )
    if run.why_not_plain:
        require_plain(f"The method {method!r}", None if method == "ode" else run.why_not_plain, "Leave method out.")
        return _by_recursion(run, report)
    return finish(run, solution_of(run, method, polyak_goal(run), report), method)


def _by_recursion(run: Run, report: Callable[[float], object] | None) -> tuple[Curves, list[str]]:
    population = population_of(run.problem, eigenbasis=run.optimizer._rotation_equivariant)
    model = population.model(criterion_of(run.problem), run.batch_size, tolerance=run.tolerance or _RECURSION_TOLERANCE)
    model = dataclasses.replace(model, independent=True)
    (measured, status, message, *_), passes = solve_recursion(
        run, model, Observables(run, model, keep_means=True), report
    )
    curves = curves_from(
        run, population, measured, status=status, message=message, diverged=status == Status.DIVERGED, method="ode"
    )
    return curves, doubts_about_recursion(run, model, passes)


def finish(run: Run, solution: Solution, method: str) -> tuple[Curves, list[str]]:
    measured, status, message, *_ = solution
    problem = run.problem
    if status == Status.OK and method != "ridge-twin":
        status, message = slow_divergence(run, measured["adversarial_risk"]) or (status, message)
    at_hand = "mean" in measured or "squared_distance_to_optimum" in measured
    curves = curves_from(
        run,
        population_of(problem),
        measured,
        status=status,
        message=message,
        diverged=status == Status.DIVERGED,
        method=method,
        find_distances=None
        if at_hand
        else functools.partial(_distances, dataclasses.replace(run, statistics={}), method),
    )
    if status == Status.CONVERGED and run.rates.rule == Rule.LINE_SEARCH and _jammed(problem, curves):
        message = "Line search jammed at a kink of the objective, short of the optimum. Use 'polyak', or a plan."
        curves = dataclasses.replace(curves, status=Status.STALLED, message=message)
    return curves, doubts_about_run(run, solution)


def solution_of(
    run: Run,
    method: str,
    best: Array | None,
    report: Callable[[float], object] | None = None,
    more: Callable[[Population, Array | None, States, Measurements], Measurements] | None = None,
) -> Solution:
    """Solve on ever finer populations, until two agree or the population is exact.

    `best` is the optimum, if it is needed. `more` adds its own measured to the usual ones.
    """
    problem = run.problem
    criterion = ridge_twin(run) if method == "ridge-twin" else criterion_of(problem)

    def solve_on(population: Population, optimum: Array | None) -> Solution:
        goal = optimum if run.rates.rule == Rule.POLYAK else None
        model = population.model(criterion, run.batch_size, goal, run.tolerance or population.default_tolerance)
        if model.costly and run.tolerance is None:  # Adaptive quadrature is itself no more accurate than this.
            model = dataclasses.replace(model, tolerance=max(population.default_tolerance, 1e-7))
        observables = Observables(run, model, optimum=optimum, keep_means=not gaussians_in(problem.data))

        def measure(states: States) -> Measurements:
            measured = observables(states)
            return measured | more(population, optimum, states, measured) if more else measured

        if method == "volterra":
            return solve_integral_equations(run, population, measure)
        return solve(model, run.rates, run.times, measure, report)

    # A user's function of the eigenvalues need not be smooth, so statistics see every one of them.
    exact = population_of(problem)
    populations = [(exact, best)] if run.statistics else exact.resolutions(best)
    coarser = None
    for population, optimum_there in populations:
        solution = solve_on(population, optimum_there)
        if coarser is not None and _agree(coarser, solution, max(run.tolerance or 0.0, 1e-6)):
            break
        coarser = solution
    return solution


def _agree(coarser: Solution, finer: Solution, tolerance: float) -> bool:
    """Whether two solutions are the same to the tolerance, wherever neither has diverged."""
    for name in ("adversarial_risk", "risk", "squared_norm"):
        first, second = coarser.measured[name], finer.measured[name]
        compared = np.isfinite(first) & np.isfinite(second)
        if finer.status == Status.CONVERGED:  # Two solves stop at slightly different depths.
            compared &= second > 1e3 * second[-1] if second[-1] < 1e-15 * second.max() else True
        if not np.allclose(first[compared], second[compared], rtol=tolerance, atol=0):
            return False
    return coarser.status == finer.status


def _distances(run: Run, method: str) -> Array | None:
    if not criterion_of(run.problem).training_radius.settles:
        return None
    found = minimizer(run.problem)
    return (
        solution_of(run, method, found.vector).measured["squared_distance_to_optimum"] if found.status.success else None
    )


def _jammed(problem: Problem, curves: Curves) -> bool:
    return (
        minimizer(problem).status.success
        and curves.objective[-1] - optimum(problem).objective > 1e-6 * curves.objective[0]
    )
