"""`max_learning_rate`: the constant rate up to which the mean risk of SGD stays bounded."""

import math

import numpy as np
from scipy.linalg import eigh

from saddlecast._core.checks import choice, count
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.rows.population import RowPopulation
from saddlecast._forecasting.population.stability import edge_of_ode
from saddlecast._forecasting.problem.problem import Problem, check_problem, criterion_of
from saddlecast._forecasting.problem.support import require_plain, why_not_plain

from .gaussian_fit import as_trained

_FAR = 1e12


def max_learning_rate(problem: Problem, *, batch_size: int = 1, method: str = "auto") -> float:
    """A constant rate γ under which the mean risk of real runs stays bounded.

    For least squares on an isotropic Gaussian, without attack or ridge, it is the exact edge of stability,
    2·B·d/(λ·(d + B + 1)) at the batch size B. Otherwise the edge may be somewhat higher. Near it, runs are wild and
    their risk is large. A loss whose slope is bounded cannot diverge, unless the ridge alone makes it.

    Args:
        problem: What to train, with plain SGD under an ℓ2 attack.
        batch_size: The samples in each step.
        method: `"ode"` gives the edge of the ODE instead, which real runs reach only as d grows. For least squares
            without attack or ridge it is 2·B/mean(λ).

    Raises:
        ValueError: If the loss grows faster than a square, so that stability depends on the start.
    """
    check_problem(problem)
    require_plain("A largest stable rate", why_not_plain(problem), "Use sweep over rates.")
    batch_size = count("batch_size", batch_size)
    if choice("method", method, ("auto", "ode")) == "ode" or problem.dimension == math.inf:
        return edge_of_ode(problem, batch_size)
    problem = as_trained(problem)
    edge = edge_of_ode(problem, batch_size)
    # Each term is the inverse of a step size that would be the edge by itself. Their sum is safe.
    inverse = problem.ridge / 2
    if edge < math.inf:
        own_sample, whole_step = _squared_lengths(problem)
        curvature = _far_curvature(problem)
        noise = max(problem.dimension / edge, curvature * own_sample / (2 * batch_size))
        sampling = 1 - 1 / batch_size if own_sample else 1 + 1 / batch_size
        inverse += noise + curvature * sampling * whole_step / 2
    return problem.dimension / inverse if inverse else math.inf


def _squared_lengths(problem: Problem) -> tuple[float, float]:
    """On rows R², or else 0; and the largest second moment of an attacked sample along any one direction.

    R² is the least number with E‖a‖²aaᵀ ≼ R²·E aaᵀ, and single samples are stable while ηR² < 2 (Défossez and Bach,
    2015). On Gaussians it is the trace, which the ODE has, plus twice the largest second moment.
    """
    population = population_of(problem)
    radius = criterion_of(problem).training_radius.largest_end
    if not isinstance(population, RowPopulation):
        if population.diagonal:
            spreads = population.spectra.max(axis=1)
        else:
            spreads = np.linalg.eigvalsh(population.covariances)[:, -1]  # type: ignore[attr-defined]
        top = np.max(spreads + np.sum(population.class_means**2, axis=1))
        return 0.0, (math.sqrt(top) + radius) ** 2
    rows = population.training.double.entries
    lengths = np.linalg.norm(rows, axis=1) + radius
    moments = rows.T @ rows / len(rows)
    scales = np.sqrt(moments.diagonal()) + 1e-300
    values, vectors = eigh(moments / np.outer(scales, scales))
    kept = values > 1e-12 * values[-1]
    whitened = (rows * lengths[:, None] / scales) @ (vectors[:, kept] / np.sqrt(values[kept]))
    own_sample = eigh(whitened.T @ whitened / len(rows), eigvals_only=True)[-1]
    top = eigh(moments, eigvals_only=True)[-1]
    return float(own_sample), (math.sqrt(top) + radius) ** 2


def _far_curvature(problem: Problem) -> float:
    """The loss's slope over the score, far from any target. It is 1 for least squares."""
    slopes = criterion_of(problem).scalar_loss.slope([[-_FAR], [_FAR]], [-1.0, 1.0])
    return float(np.abs(slopes).max() / _FAR)
