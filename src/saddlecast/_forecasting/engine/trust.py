"""The reasons to doubt a forecast. The theory is a limit of many small steps, and each test asks how near it is."""

import math
from typing import cast

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.population import States
from saddlecast._forecasting.population.rows.closure import neglected_terms
from saddlecast._forecasting.population.rows.population import RowPopulation
from saddlecast._forecasting.problem.data import CellNames, Samples, gaussians_in, names_of
from saddlecast._forecasting.problem.heavy_rows import HeavyRows
from saddlecast._forecasting.problem.problem import Problem, criterion_of, heavy_rows_of, origin_of
from saddlecast._forecasting.problem.run import Run

from .solver import Solution

# Tuned: the largest γ·curvature/d that is trusted in a Gaussian fit and on Gaussian data.
_SHARPEST_ON_REAL_DATA, _SHARPEST_ON_GAUSSIANS = 0.1, 0.25
MOST_NEGLECTED, _STATES_CHECKED = 0.07, 10  # Tuned, with the weights in `neglected_terms`.


def doubts_about_run(run: Run, solution: Solution) -> list[str]:
    """On rows it checks the integrator's own states, which gather where the curve bends, whatever times were asked."""
    problem, measured, path = run.problem, solution.measured, solution.path
    rates = measured.get("learning_rate", run.rates.at_times)
    peak = max(np.nanmax(rates, initial=0), np.abs(run.rates.table.coefficients[:, 0]).max())
    if (reasons := overshoot(problem, run.batch_size, peak)) or not (path or gaussians_in(problem.data)):
        return reasons
    if gaussians_in(
        problem.data
    ):  # At t = 0 every run is at one point, where a kinked loss's curvature is zero or infinite.
        moved = (run.times > 0) & np.isfinite(measured["risk"])
        return _sharp_step(problem, np.max((rates * measured["sharpness"])[moved], initial=0))
    chosen = {int(np.argmax([rate for rate, _ in path])), *map(int, np.linspace(0, len(path) - 1, _STATES_CHECKED))}
    rates, y = map(np.array, zip(*(path[i] for i in chosen), strict=True))
    offsets, variances = np.hsplit(y[:, :-1], 2)
    return _weak_closure(problem, run.batch_size, States(offsets, y[:, -1], variances.clip(0)), rates)


def doubts_about_limit(problem: Problem, batch_size: int, rate: float, state: States) -> list[str]:
    return overshoot(problem, batch_size, rate) or (
        _sharp_step(problem, rate * population_of(problem).model(criterion_of(problem)).measure(state)["sharpness"][0])
        if gaussians_in(problem.data)
        else _weak_closure(problem, batch_size, state, np.array([rate]))
    )


def overshoot(problem: Problem, batch_size: int, peak: float, unit: float = 1.0) -> list[str]:
    """`unit` is the γ that a `peak` of 1 amounts to."""
    if peak <= (safe := heavy_row_rate(problem, batch_size) / unit) or (rows := heavy_rows_of(problem)) is None:
        return []
    blamed = rows.describe("heavy row", above=rows.squared_norms[0] * safe / peak)
    return [
        f"At the learning rate {peak:.3g}, a step overshoots on {blamed}. Real SGD can spike or diverge where the "
        f"forecast does not. Keep the rate under {safe:.3g}, or tame those columns."
    ]


def _sharp_step(problem: Problem, rate_by_curvature: float) -> list[str]:
    share, limit = rate_by_curvature / problem.dimension, sharpest_trusted(problem)
    return [
        f"The learning rate is large for this data: one step covers {share:.0%} of the way along its sharpest "
        f"direction, and the forecast assumes under {limit:.0%}. Lower the rate, or check it against real runs."
    ] * bool(share > limit)


def _weak_closure(problem: Problem, batch_size: int, states: States, rates: Array) -> list[str]:
    """Name the larger of the neglected terms, at the state where their sum is largest."""
    data, population = cast(Samples, problem.data), cast(RowPopulation, population_of(problem))
    model = population.model(criterion_of(problem), batch_size, None, population.default_tolerance)
    with np.errstate(all="ignore"):  # A forecast that diverges can overflow here.
        terms = neglected_terms(model, states, rates[:, None] / problem.dimension)
        totals = np.nan_to_num(terms[0].sum(axis=1) + terms[1].sum(axis=1))
    if totals[worst := totals.argmax()] <= MOST_NEGLECTED:
        return []
    if (by_direction := terms[0][worst]).sum() > (by_row := terms[1][worst]).sum():
        direction, intercept = population.to_user(1.0 * (by_direction == by_direction.max()))
        j = int(np.argmax(np.asarray(direction) ** 2))
        column = "the intercept" if intercept else f"column {names_of(data).of_column(j)}"
        cause, cure = f"single steps are too long, most of all along {column}", "standardise the columns"
    else:
        order = np.argsort(-by_row, kind="stable")
        top = order[: 1 + np.searchsorted(np.cumsum(by_row[order]), 0.5 * by_row.sum())]  # They make half of the term.
        names = CellNames(names_of(data).columns, names_of(data).of_rows(top))
        blamed = HeavyRows.of(data.features[top], names).describe("row")
        cause, cure = f"one step is large for the rows where the loss curves most: {blamed}", "use a larger batch"
    return [
        f"The learning rate is large for this data: at {rates[worst]:.3g}, {cause}. Real runs may be over 5% from "
        f"the forecast. Lower the rate, {cure}, or go by real runs (simulate)."
    ]


def sharpest_trusted(problem: Problem) -> float:
    return (
        _SHARPEST_ON_GAUSSIANS if gaussians_in(problem.data) and origin_of(problem) is None else _SHARPEST_ON_REAL_DATA
    )


def heavy_row_rate(problem: Problem, batch_size: int) -> float:
    """The rate above which a step overshoots its own row: γ‖a‖²/d > 2, so that least squares can diverge."""
    if not problem.loss._quadratic or (rows := heavy_rows_of(problem)) is None:
        return math.inf
    return 2 * problem.dimension * batch_size / (rows.squared_norms[0] + problem.fit_intercept)
