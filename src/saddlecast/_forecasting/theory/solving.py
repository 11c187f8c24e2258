"""From a run to the theory's curves: on which population to solve, and what the ending means."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array, require_memory
from saddlecast._core.outcome import Status, warn
from saddlecast._forecasting.engine.solution import Solution
from saddlecast._forecasting.engine.solver import solve
from saddlecast._forecasting.population import Population, population_of
from saddlecast._forecasting.population.least_squares import ridge_twin
from saddlecast._forecasting.population.minimizer import least_objective, optimum_within, polyak_goal
from saddlecast._forecasting.population.observables import Observables, curves_from
from saddlecast._forecasting.population.population import Measurements, Model, States
from saddlecast._forecasting.population.stability import slow_divergence
from saddlecast._forecasting.problem.curves import Curves, Provenance, told, warnings_of
from saddlecast._forecasting.problem.problem import criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import Method
from saddlecast._solvers.sgd.rates import Rule

MoreMeasurements = Callable[[Population, Array | None, States, Measurements], Measurements]

_RECURSION_TOLERANCE = 1e-4
_QUADRATURE_TOLERANCE = 1e-7  # Adaptive quadrature is itself no more accurate than this.


def solution_of(
    run: Run,
    report: Callable[[float], object] | None = None,
    *,
    optimum: Array | None = None,
    more: MoreMeasurements | None = None,
) -> Solution:
    """Solve on ever finer populations, until two agree or the population is exact.

    With the `optimum`, the distance to it is measured too. `more` adds its own measurements to the usual ones.
    """
    if run.on_rows:
        size = 24 * run.times.size * run.problem.dimension
        require_memory(f"A forecast at {run.times.size:,} times", size, "Ask for fewer.")
    if optimum is None:
        optimum = polyak_goal(run)

    def solve_on(population: Population, optimum_there: Array | None) -> Solution:
        model = _model(run, population, optimum_there)
        keep_means = run.on_rows or run.method == Method.RECURSION
        observables = Observables(run, model, optimum=optimum_there, keep_means=keep_means)

        def measure(states: States) -> Measurements:
            measured = observables(states)
            return measured | more(population, optimum_there, states, measured) if more else measured

        return solve(model, run, measure, report)

    exact = _population(run)
    # A user's function of the eigenvalues need not be smooth, so statistics see every one of them.
    uncompressed = bool(run.statistics) or run.method == Method.RECURSION
    coarser = None
    for population, optimum_there in [(exact, optimum)] if uncompressed else exact.resolutions(optimum):
        solution = solve_on(population, optimum_there)
        if coarser is not None and _agree(coarser, solution, max(run.tolerance or 0.0, 1e-6)):
            break
        coarser = solution
    return solution


def curves_of(run: Run, solution: Solution) -> Curves:
    """The theory's curves, which keep the warning of its gravest doubt."""
    measured = solution.measured
    status, message = _outcome(run, solution)
    at_hand = "mean" in measured or "squared_distance_to_optimum" in measured
    portable = run.without_functions()
    method = Method.ODE.value if run.method == Method.RECURSION else run.method.value
    curves = curves_from(
        run,
        _population(run),
        measured,
        status=status,
        message=message,
        diverged=status == Status.DIVERGED,
        method=method,
        find_distances=None if at_hand else functools.partial(_distances, portable),
    )
    warnings = [doubt.warning for doubt in solution.doubts if doubt.warning]
    return told(curves, Provenance(run=portable, method=method, warnings=(warnings[0],))) if warnings else curves


def with_warnings_given(curves: Curves) -> Curves:
    for warning in warnings_of(curves):
        warn(warning)
    return curves


def _population(run: Run) -> Population:
    return population_of(run.problem, eigenbasis=run.optimizer._rotation_equivariant)


def _model(run: Run, population: Population, optimum: Array | None) -> Model:
    criterion = ridge_twin(run) if run.method == Method.RIDGE_TWIN else criterion_of(run.problem)
    if run.method == Method.RECURSION:
        model = population.model(criterion, run.batch_size, tolerance=run.tolerance or _RECURSION_TOLERANCE)
        return dataclasses.replace(model, independent=True)
    goal = optimum if run.rates.rule == Rule.POLYAK else None
    model = population.model(criterion, run.batch_size, goal, run.tolerance or population.default_tolerance)
    if model.costly and run.tolerance is None:
        return dataclasses.replace(model, tolerance=max(population.default_tolerance, _QUADRATURE_TOLERANCE))
    return model


def _outcome(run: Run, solution: Solution) -> tuple[Status, str]:
    """The solver's own, unless the curve shows that it is wrong."""
    if solution.status == Status.OK and run.method != Method.RIDGE_TWIN:
        return slow_divergence(run, solution.measured["adversarial_risk"]) or (solution.status, solution.message)
    if solution.status == Status.CONVERGED and run.rates.rule == Rule.LINE_SEARCH:
        least = least_objective(run.problem)
        objective = solution.measured["adversarial_risk"] + 0.5 * run.problem.ridge * solution.measured["squared_norm"]
        if least is not None and objective[-1] - least > 1e-6 * objective[0]:
            message = "Line search jammed at a kink of the objective, short of the optimum. Use 'polyak', or a plan."
            return Status.STALLED, message
    return solution.status, solution.message


def _agree(coarser: Solution, finer: Solution, tolerance: float) -> bool:
    """Whether two solutions are the same to the tolerance, wherever neither has diverged."""
    for name in ("adversarial_risk", "risk", "squared_norm"):
        first, second = coarser.measured[name], finer.measured[name]
        compared = np.isfinite(first) & np.isfinite(second)
        vanished = second[-1] < 1e-15 * second.max()
        if finer.status == Status.CONVERGED and vanished:  # Two solves stop at slightly different depths.
            compared &= second > 1e3 * second[-1]
        if not np.allclose(first[compared], second[compared], rtol=tolerance, atol=0):
            return False
    return coarser.status == finer.status


def _distances(run: Run) -> Array | None:
    optimum = optimum_within(run.problem, _population(run))
    if optimum is None:
        return None
    return solution_of(run, optimum=optimum).measured["squared_distance_to_optimum"]
