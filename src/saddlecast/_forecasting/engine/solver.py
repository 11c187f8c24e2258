"""`solve`: from a model and a run to a solution, by whichever method the run names."""

import dataclasses
import functools
from collections.abc import Callable

from saddlecast._forecasting.population.population import Measurements, Model, States
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import Method

from .integral_equations import solve_integral_equations
from .ode import solve_ode
from .path import Watch
from .recursion.solver import solve_recursion
from .solution import Solution
from .trust.errors import no_first_step
from .trust.gaussian import doubts_about_recursion, doubts_on_gaussians
from .trust.rows import doubts_on_rows, overshoot


def solve(
    model: Model,
    run: Run,
    measure: Callable[[States], Measurements],
    report: Callable[[float], object] | None = None,
    *,
    doubting: bool = True,
) -> Solution:
    """Solve to the model's tolerance, and `measure` the states at the run's times.

    `report` is told each share of the horizon that is done. Without `doubting`, no doubts are looked for.
    """
    if run.method == Method.VOLTERRA:
        return solve_integral_equations(run, model.population, measure)
    watch = Watch(run, active=doubting)
    if run.method == Method.RECURSION:
        solution, path, strides = solve_recursion(model, run, watch, measure, report)
        find_doubts = functools.partial(doubts_about_recursion, strides=strides)
    else:
        solution, path = solve_ode(model, run, watch, measure, report)
        find_doubts = functools.partial(doubts_on_rows if run.on_rows else doubts_on_gaussians)
    if not watch.active:
        return solution
    doubts = overshoot(run, max(run.peak_rate, path.rates.max(initial=0.0)))
    doubts += find_doubts(model, run, path) if path.times.size else [no_first_step()]
    return dataclasses.replace(solution, doubts=tuple(doubts))
