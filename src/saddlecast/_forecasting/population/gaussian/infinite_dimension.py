"""A power law at d = ∞, where sums over j become integrals over y = j/d, over quadrature nodes."""

import math

import numpy as np
from numpy.polynomial.legendre import leggauss

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.problem import Problem
from saddlecast.spectra import InfiniteRandom, InfiniteTeacher

from .population import GaussianPopulation

_NODES_PER_PANEL = 10
_DEPTH = 60.0  # The panels reach down to where the eigenvalue, or the weight that is left, is e to minus this.


def infinite_population(problem: Problem) -> GaussianPopulation:
    """Two sets of coordinates. One carries the teacher, and the other the random start and the noise of SGD."""
    assert isinstance(problem.teacher, InfiniteTeacher)
    alpha, beta = problem.teacher.alpha, problem.teacher.beta
    taught, teacher_weights = _rule(alpha, 1 - alpha * beta)
    plain, shares = _rule(alpha, 1.0)
    start_norm = problem.start.norm if isinstance(problem.start, InfiniteRandom) else 0.0
    size = taught.size + plain.size
    return GaussianPopulation(
        dimension=math.inf,
        teacher=np.append(np.sqrt(teacher_weights), 0 * plain),
        offset=np.append(0 * taught, start_norm * np.sqrt(shares)),
        signs=np.ones(size),
        intercept=False,
        weights=np.ones(1),
        labels=np.zeros(1),
        covariances=np.append(taught, plain)[None],
        class_means=np.zeros((1, size)),
        shares=np.append(0 * taught, shares),
    )


def _rule(alpha: float, power: float) -> tuple[Array, Array]:
    """Eigenvalues and weights for ∫ h(y^α)·y^(power − 1) dy. In u = −log y the singularity at 0 is a smooth tail."""
    if alpha == 0:
        return np.ones(1), np.array([1 / power])
    width = 1.2 / max(alpha, power / 3)
    edges = width * np.arange(math.ceil(_DEPTH / max(alpha, power) / width) + 1)
    nodes, weights = leggauss(_NODES_PER_PANEL)
    u = (edges[:-1, None] + width * (nodes + 1) / 2).ravel()
    weights = np.tile(weights * width / 2, edges.size - 1) * np.exp(-power * u)
    last_eigenvalue = math.exp(-alpha * edges[-1]) * power / (power + alpha)  # The mean over all that is left.
    return np.append(np.exp(-alpha * u), last_eigenvalue), np.append(weights, math.exp(-power * edges[-1]) / power)
