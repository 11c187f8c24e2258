"""What the ODE leaves out on real rows, where it takes each row's score to be normal."""

import math
from typing import cast

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.engine.path import Path
from saddlecast._forecasting.engine.solution import Doubt, Neglected
from saddlecast._forecasting.population.population import Model, States
from saddlecast._forecasting.population.rows.closure import neglected_terms
from saddlecast._forecasting.population.rows.model import RowModel
from saddlecast._forecasting.problem.data import CellNames, Samples, names_of
from saddlecast._forecasting.problem.heavy_rows import HeavyRows
from saddlecast._forecasting.problem.problem import Problem, heavy_rows_of
from saddlecast._forecasting.problem.run import Run

from .errors import WAY_OUT, Response, doubt, lag_errors

_MOST_NEGLECTED = 0.02  # Of the sum of `neglected_terms`.
_GROSSLY_NEGLECTED = 0.07
_SCATTER_ERROR = 0.2  # The share by which the variance of a row's score may be off at any time.
_ROWS_PROBED = 256


def doubts_on_rows(model: Model, run: Run, path: Path) -> list[Doubt]:
    errors, warning = weak_closure(cast(RowModel, model), run.problem, path.states, path.rates)
    cause = "single steps, or single rows, count for too much"
    doubts = doubt(run, path, Neglected.SINGLE_ROWS, path.remembered(errors), cause, warning, _MOST_NEGLECTED)
    doubts += _skewed_scores(model, run, path)
    if not run.problem.loss._convex:
        cause = "the loss is not known to be convex, and runs may leave a saddle at different times"
        doubts += doubt(run, path, Neglected.SADDLE, np.ones(path.times.size), cause)
    return doubts


def weak_closure(model: RowModel, problem: Problem, states: States, rates: Array) -> tuple[Array, str | None]:
    """The sum of the neglected terms at each state and, if it is gross, a warning that names the larger one."""
    states = states._replace(covariances=states.covariances.clip(0))
    with np.errstate(all="ignore"):  # A forecast that diverges can overflow here.
        by_direction, by_row = neglected_terms(model, states, rates[:, None] / problem.dimension)
        totals = np.nan_to_num(by_direction.sum(axis=1) + by_row.sum(axis=1))
    worst = totals.argmax()
    if totals[worst] <= _GROSSLY_NEGLECTED:
        return totals, None
    samples = cast(Samples, problem.data)
    if by_direction[worst].sum() > by_row[worst].sum():
        cause = f"single steps are too long, most of all along {_column_of(model, samples, by_direction[worst])}"
    else:
        cause = f"one step is large for the rows where the loss curves most: {_rows_of(samples, by_row[worst])}"
    return totals, f"The learning rate is large for this data: at {rates[worst]:.3g}, {cause}. {WAY_OUT}"


def heavy_row_rate(problem: Problem, batch_size: int) -> float:
    """The rate above which a step overshoots its own row: γ‖a‖²/d > 2, so that least squares can diverge."""
    rows = heavy_rows_of(problem) if problem.loss._quadratic else None
    if rows is None:
        return math.inf
    return 2 * problem.dimension * batch_size / (rows.squared_norms[0] + problem.fit_intercept)


def overshoot(run: Run, peak_rate: float) -> list[Doubt]:
    """Whether plain or momentum SGD overshoots on any row of the table that the run's problem stands for."""
    problem, optimizer = run.problem, run.optimizer
    if not optimizer._rotation_equivariant:
        return []
    unit = problem.dimension if run.wording.pytorch_units else 1.0
    carried = 1 / (1 - optimizer._rule().beta)  # In time, momentum carries a sample's step this many times as far.
    warning = overshoot_warning(problem, run.batch_size, peak_rate / unit, unit * carried)
    if warning is None:
        return []
    size = peak_rate * carried / heavy_row_rate(problem, run.batch_size)
    cause = "a step overshoots on the longest rows"
    return [Doubt(kind=Neglected.HEAVY_ROWS, size=size, limit=1.0, until=math.inf, cause=cause, warning=warning)]


def overshoot_warning(problem: Problem, batch_size: int, rate: float, unit: float = 1.0) -> str | None:
    """`unit` is the γ that a `rate` of 1 amounts to."""
    safe = heavy_row_rate(problem, batch_size) / unit
    rows = heavy_rows_of(problem) if rate > safe else None
    if rows is None:
        return None
    blamed = rows.describe("heavy row", above=rows.squared_norms[0] * safe / rate)
    return (
        f"At the learning rate {rate:.3g}, a step overshoots on {blamed}, so SGD can spike or diverge. "
        f"Keep the rate under {safe:.3g}, or tame those columns."
    )


def _skewed_scores(model: Model, run: Run, path: Path) -> list[Doubt]:
    """A score is a sum over the samples so far, and is near normal once many of them have added to it.

    Until then, all that the scatter does to a curve is in doubt. For a row a, the share of rows b that add to its
    score is (E(aᵀb)²)²/E(aᵀb)⁴, and its skewness is about one over the root of their number.
    """
    features = cast(Samples, run.problem.data).features
    some = features[np.random.default_rng(0).permutation(len(features))[:_ROWS_PROBED]]
    products = some @ some.T + run.problem.fit_intercept
    squares = (products / (np.abs(products).max(axis=1, keepdims=True) + 1e-300)) ** 2
    shares = (squares.mean(axis=1) ** 2 + 1e-300) / ((squares**2).mean(axis=1) + 1e-300)
    samples = path.times * run.problem.dimension * run.batch_size
    skewness = np.minimum(1 / np.sqrt(np.outer(samples, shares)), 1.0).mean(axis=1)
    response = Response.of(model, run, path, 0.0)
    errors = skewness * np.maximum(response.of_accuracy, response.of_risk) + lag_errors(model, run, path, response)
    doubled = Response.of(model, run, path, 2.0)
    errors += _SCATTER_ERROR * np.maximum(doubled.of_accuracy, doubled.of_risk)
    if model.criterion.classifies:  # A few steps leave too few scores for their signs to average out.
        errors = np.maximum(errors, skewness**4)
    cause = "the rows' scores are too far from normal"
    return doubt(run, path, Neglected.SKEWED_SCORES, path.remembered(errors), cause)


def _column_of(model: RowModel, samples: Samples, terms: Array) -> str:
    """The column that lies most along the direction with the largest term."""
    direction, intercept = model.population.to_user(1.0 * (terms == terms.max()))
    if intercept:
        return "the intercept"
    return f"column {names_of(samples).of_column(int(np.argmax(np.asarray(direction) ** 2)))}"


def _rows_of(samples: Samples, terms: Array) -> str:
    """The rows that make half of the terms' sum."""
    order = np.argsort(-terms, kind="stable")
    top = order[: 1 + np.searchsorted(np.cumsum(terms[order]), 0.5 * terms.sum())]
    names = names_of(samples)
    return HeavyRows.of(samples.features[top], CellNames(names.columns, names.of_rows(top))).describe("row")
