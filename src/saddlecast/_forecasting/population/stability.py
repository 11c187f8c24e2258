"""The edge of stability of the ODE, and its stationary covariance."""

import math

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._forecasting.problem.run import Run

from . import Population, population_of
from .drift import DriftDiffusion, State
from .population import Model


def edge_of_ode(problem: Problem, batch_size: int) -> float:
    """The constant rate above which the ODE diverges. It is infinite for a loss whose slope is bounded.

    Far from the optimum the mean no longer matters, and the covariance settles into one shape, which each unit of
    rate multiplies by a fixed factor.
    """
    if problem.loss._bounded_slope:
        return math.inf
    if problem.loss._of_residual:  # Far away, the targets do not matter either.
        problem = problem._with(_link=None)
    model = next(population_of(problem).resolutions(levels=(20,)))[0].model(criterion_of(problem), batch_size)
    near = _growth(model, 1e24)
    far = near if problem.loss._of_residual else _growth(model, 1e28)
    if not far < 2 * near:
        raise ValueError(
            "A largest stable rate needs a loss that grows no faster than a square. With this one, every rate "
            "diverges from a start far enough away. Use forecast, or sweep over rates, from your own start."
        )
    return 1 / far if far > 0.5 * near else math.inf


def slow_divergence(run: Run, risks: Array) -> tuple[Status, str] | None:
    """The verdict on a curve that is still finite at its end, but rising at a rate beyond the edge of stability."""
    rate = run.rates.constant
    falling = risks.size > 1 and risks[-1] <= risks.min()
    if rate is None or not run.problem.loss._quadratic or falling or run.why_not_plain:
        return None
    radius = criterion_of(run.problem).training_radius.constant
    if radius is None:
        return None
    if run.on_rows:  # There the edge takes long to find, and it is near 2·batch size/mean(λ).
        moments = population_of(run.problem, eigenbasis=False).second_moments
        if rate * (moments.sum() + radius**2) < run.batch_size * run.problem.dimension:
            return None
    edge = edge_of_ode(run.problem, run.batch_size)
    if rate <= edge:
        return None
    reason = f"the learning rate {rate:.4g} is above the edge of stability, which is at most {edge:.4g}"
    return Status.DIVERGED, f"The risk grows without bound: {reason}."


def stationary_covariance(population: Population, terms: DriftDiffusion) -> Array:
    """The C that solves Lyapunov's equation AC + CA = Q, with nothing in directions that have no curvature."""
    if population.diagonal:
        return np.divide(terms.noise, 2 * terms.curvature, out=np.zeros(population.size), where=terms.curvature != 0)
    values, basis = np.linalg.eigh(terms.curvature.reshape(population.size, -1))
    sums, noise = values[:, None] + values, basis.T @ terms.noise.reshape(population.size, -1) @ basis
    solved = np.divide(noise, sums, out=np.zeros_like(sums), where=np.abs(sums) > 1e-13 * values.max())
    return (basis @ solved @ basis.T).ravel()


def _growth(model: Model, scale: float) -> float:
    """By power iteration, the factor by which a huge covariance and the one that balances its noise differ."""
    population = model.population
    growth = 0.0
    zero = np.zeros(population.size)
    size = scale * (model.squared_target or 1.0)
    covariance = population.as_covariance(np.abs(population.shares))
    covariance = covariance * size / (population.variances(covariance) @ population.second_moments)
    for _ in range(500):
        balanced = stationary_covariance(population, model.evaluate(State(zero, 0.0, covariance))[1])
        previous, growth = growth, float(population.variances(balanced) @ population.second_moments / size)
        if not abs(growth - previous) > 1e-11 * growth:
            break
        covariance = balanced / growth
    return growth
