"""The distribution that SGD draws from, and what forecasts and simulations both need to know of it.

A `Population` is a problem's data in the basis that suits the method. With a `Criterion` it gives a `Model`,
which has the drift and the diffusion of SGD at any state, and measures states. Equation numbers in this package are
those of Sabelli (arXiv:2607.00207).
"""

import math
from typing import cast

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.problem import Problem, cached, criterion_of
from saddlecast.spectra import InfiniteRandom

from .gaussian.infinite_dimension import infinite_population
from .gaussian.population import GaussianPopulation, gaussian_population
from .population import Population
from .rows.population import RowPopulation, row_population
from .softmax.population import SoftmaxPopulation

__all__ = ["GaussianPopulation", "Population", "mixture_of", "population_of"]


def population_of(problem: Problem, *, eigenbasis: bool = True) -> Population:
    """The problem's exact population, made once. It is in the eigenbasis if that is asked for and changes no result."""
    softmax_start = bool(problem.classes) and problem.start is not None
    rotate = eigenbasis and criterion_of(problem).isotropic and not softmax_start
    gaussians = gaussians_in(problem.data)
    spectra_given = bool(gaussians) and all(getattr(one.covariance, "ndim", 1) == 1 for one in gaussians)
    return cached(problem, ("population", rotate and not spectra_given), lambda: _reduce(problem, rotate))


def mixture_of(problem: Problem) -> GaussianPopulation:
    """The same, for a problem that is known to be Gaussian and to have one score."""
    return cast(GaussianPopulation, population_of(problem))


def _reduce(problem: Problem, rotate: bool) -> Population:
    if problem.dimension == math.inf:
        return infinite_population(problem)
    assert not isinstance(problem.start, InfiniteRandom)
    if problem.classes:
        base = _for_one_score(problem, None, 0.0, rotate)
        return SoftmaxPopulation.over(base, len(problem.classes), problem.start, problem.start_intercept)
    return _for_one_score(problem, problem.start, float(problem.start_intercept), rotate)


def _for_one_score(
    problem: Problem, start: Array | None, start_intercept: float, rotate: bool
) -> RowPopulation | GaussianPopulation:
    if isinstance(problem.data, Samples):
        return row_population(problem, problem.data, start, start_intercept, rotate=rotate)
    return gaussian_population(problem, start, rotate=rotate)
