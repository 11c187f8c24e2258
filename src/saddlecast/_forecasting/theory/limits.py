"""`limit`: where SGD at a constant rate ends up, found without stepping through time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from saddlecast._core.checks import Array, count, positive
from saddlecast._core.outcome import Status, warn
from saddlecast._forecasting.engine.trust.gaussian import sharp_step
from saddlecast._forecasting.engine.trust.rows import overshoot_warning, weak_closure
from saddlecast._forecasting.population import Population, mixture_of, population_of
from saddlecast._forecasting.population.drift import State
from saddlecast._forecasting.population.least_squares import final_regularisation
from saddlecast._forecasting.population.minimizer import minimizer
from saddlecast._forecasting.population.newton import minimize_mean
from saddlecast._forecasting.population.population import States
from saddlecast._forecasting.population.rows.model import RowModel
from saddlecast._forecasting.population.stability import edge_of_ode, stationary_covariance
from saddlecast._forecasting.problem.problem import Problem, check_problem, criterion_of
from saddlecast._forecasting.problem.support import is_least_squares, require_plain, why_not_plain
from saddlecast._solvers.sgd.rates import constant_rate
from saddlecast.schedules import PerStep

from .least_squares.bounds import proved_unique
from .least_squares.fixed_point import FixedPoint
from .optima import WeightFigures, figures_at
from .stable_rate import max_learning_rate

_MOST_ROUNDS = 300
Found = tuple[States | None, Status, str]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Limit(WeightFigures):
    """The state that SGD settles into. `weights` is the mean iterate, and the other figures include its variance.

    After divergence the risks and the norm are infinite, and `weights` is None. The attributes below are for least
    squares on one centred class.

    Attributes:
        norm_ratio: q = ‖X‖/√(2·risk).
        effective_ridge: The ridge whose ordinary minimiser is `weights`.
        effective_learning_rate: The rate at which plain SGD has the same drift.
        noise_gain: G(q)·C_R(q), the share of the risk that SGD's own noise makes. A limit needs it under 1.
        proved_unique: Whether the paper proves that the fixed point has no rival. False does not mean that it has one.
    """

    norm_ratio: float | None = None
    effective_ridge: float | None = None
    effective_learning_rate: float | None = None
    noise_gain: float | None = None
    proved_unique: bool | None = None


def limit(problem: Problem, *, learning_rate: float | PerStep, batch_size: int = 1) -> Limit:
    """The limit of the ODE as t → ∞, at a constant learning rate.

    For least squares on one centred class it is the admissible root of one equation in q. For other problems it is the
    stationary point of the ODE that is nearest the optimum. If there is none, the status says so, and it warns.
    """
    check_problem(problem)
    require_plain("limit", why_not_plain(problem), "Use a long forecast.")
    if isinstance(learning_rate, str) or callable(
        getattr(learning_rate, "rate", None) if isinstance(learning_rate, PerStep) else learning_rate
    ):
        raise TypeError("limit needs a constant learning_rate. For a schedule or an idealised rule, use forecast.")
    rate = positive("learning_rate", constant_rate(learning_rate, problem.dimension))
    batch_size = count("batch_size", batch_size)
    closed_form = is_least_squares(problem)
    state, status, message = (_least_squares if closed_form else _stationary)(problem, rate, batch_size)
    if not status.success:
        warn(message)
    if state is None:
        infinite = dict.fromkeys(("adversarial_risk", "risk", "objective", "squared_norm"), math.inf)
        blank = {"weights": None, "intercept": math.nan, "accuracy": None, "robust_accuracy": None}
        return Limit(**infinite, **blank, status=status, message=message)  # type: ignore[arg-type]
    if warning := overshoot_warning(problem, batch_size, rate) or _large_steps(problem, batch_size, rate, state):
        warn(warning)
    figures: dict[str, Any] = figures_at(problem, population_of(problem), state)
    if closed_form:
        q, factor, ridge = map(float, final_regularisation(problem).effective(figures["risk"], figures["squared_norm"]))
        figures |= {"norm_ratio": q, "effective_ridge": ridge, "effective_learning_rate": rate * factor}
        figures["noise_gain"] = float(
            FixedPoint.at_rate(problem, rate / batch_size).terms(q if 0 < q < math.inf else 1.0).risk_gain
        )
        figures["proved_unique"] = proved_unique(problem, rate / batch_size)
    return Limit(**figures, status=status, message=message)


def _large_steps(problem: Problem, batch_size: int, rate: float, state: States) -> str | None:
    population = population_of(problem)
    model = population.model(criterion_of(problem), batch_size, None, population.default_tolerance)
    if isinstance(model, RowModel):
        return weak_closure(model, problem, state, np.array([rate]))[1]
    return sharp_step(problem, rate * model.measure(state)["sharpness"][0] / problem.dimension)


def _least_squares(problem: Problem, rate: float, batch_size: int) -> Found:
    equation = FixedPoint.at_rate(problem, rate / batch_size)
    if not (roots := equation.admissible_roots()):
        return None, Status.DIVERGED, "There is no admissible fixed point. " + _too_fast(problem, rate, batch_size)
    if len(roots) > 1:
        warn(f"There are {len(roots)} admissible fixed points, and this has the least q. See which a forecast reaches.")
    return equation.state(mixture_of(problem), roots[0]), Status.CONVERGED, "The fixed point is admissible."


def _too_fast(problem: Problem, rate: float, batch_size: int) -> str:
    edge = max_learning_rate(problem, batch_size=batch_size)
    return f"SGD diverges at the learning rate {rate:.4g}. Use one under {edge:.4g}."


def _stationary(problem: Problem, rate: float, batch_size: int) -> Found:
    """By turns, minimise over the mean, and balance the covariance against the noise there."""
    if problem.loss._quadratic and rate >= edge_of_ode(problem, batch_size):
        return None, Status.DIVERGED, _too_fast(problem, rate, batch_size)
    best, population = minimizer(problem), population_of(problem)
    model, mean = population.model(criterion_of(problem), batch_size), best.vector
    weights = population.as_covariance(population.second_moments)
    covariance = population.as_covariance(0.01 * model.typical_variances)
    first_size, earlier = weights @ covariance, None
    status, message = Status.EXHAUSTED, "The search for a stationary point did not settle. Use a long forecast."
    for _ in range(_MOST_ROUNDS if best.status != Status.UNBOUNDED else 0):
        mean, settled = minimize_mean(model, mean, covariance, tolerance=1e-10)
        change = rate * stationary_covariance(population, model.evaluate(State(mean, 0.0, covariance))[1]) - covariance
        covariance = covariance + change
        size, moved = weights @ covariance, weights @ np.abs(change)
        if size > 1e14 * first_size:
            return None, Status.DIVERGED, f"There is no stationary point at the learning rate {rate:.4g}. Lower it."
        if not population.variances(covariance).min() >= -1e-9 * population.variances(covariance).max():
            break
        if size < 1e-22 * first_size or (settled and moved <= 1e-9 * size):
            status, message = Status.CONVERGED, "The ODE's velocity vanishes to working precision."
            break
        if earlier is not None:
            covariance = _extrapolated(
                population, covariance, change, float(weights @ change / (weights @ earlier or math.inf))
            )
        earlier = change if earlier is None else None
    if best.status == Status.UNBOUNDED:
        status, message = best.status, f"SGD has no limit here. {best.message}"
    return States(_with_unmoved_part(problem, population, mean)[None], np.zeros(1), covariance[None]), status, message


def _extrapolated(population: Population, covariance: Array, change: Array, ratio: float) -> Array:
    """Aitken's extrapolation of changes that shrink by a fixed ratio, cut short so that no variance falls too far."""
    if not abs(ratio) < 1:
        return covariance
    jump = change * (ratio / (1 - ratio))
    variances, falls = population.variances(covariance), -population.variances(jump)
    return covariance + jump * min(1.0, 0.99 * np.min(variances[falls > 0] / falls[falls > 0], initial=np.inf))


def _with_unmoved_part(problem: Problem, population: Population, mean: Array) -> Array:
    """With no attack and no ridge, the start stays as it is in the directions that no sample has."""
    if final_regularisation(problem).radius or problem.ridge:
        return mean
    variances = population.weights @ population.spectra
    flat, found = variances <= 1e-24 * variances.max(), mean.copy()
    centres = population.class_means[:, flat]
    found[flat] = population.start[flat] + np.linalg.pinv(centres) @ (centres @ (mean - population.start)[flat])
    return found
