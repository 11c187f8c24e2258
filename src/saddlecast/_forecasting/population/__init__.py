"""The distribution that SGD draws from, and what forecasts and simulations both need to know of it.

A `Population` is a problem's data in the basis that suits the method. With a loss and an attack it gives a `Model`,
which has the drift and the diffusion of SGD at any state, and measures states. Equation numbers in this package are
those of Sabelli (arXiv:2607.00207).
"""

import math
from typing import cast

import numpy as np

from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.problem import Problem, cached, criterion_of

from .gaussian.infinite_dimension import infinite_population
from .gaussian.population import GaussianPopulation, gaussian_population
from .population import Population
from .rows.population import row_population
from .softmax.population import SoftmaxPopulation

__all__ = ["GaussianPopulation", "Population", "mixture_of", "population_of"]


def population_of(problem: Problem, *, eigenbasis: bool = True) -> Population:
    """The problem's exact population, made once. It is in the eigenbasis if that is asked for and changes no result."""
    rotate = eigenbasis and criterion_of(problem).isotropic and not (problem.classes and problem.start is not None)

    def make() -> Population:
        plain = problem._with(start=None) if problem.classes else problem
        if isinstance(problem.data, Samples):
            base: Population = row_population(plain, problem.data, rotate=rotate)
        else:
            base = infinite_population(plain) if problem.dimension == math.inf else gaussian_population(plain, rotate)
        return SoftmaxPopulation.over(base, problem) if problem.classes else base

    spectra_given = bool(gaussians_in(problem.data)) and all(
        np.ndim(one.covariance) < 2 for one in gaussians_in(problem.data)
    )
    return cached(problem, ("population", rotate and not spectra_given), make)


def mixture_of(problem: Problem) -> GaussianPopulation:
    """The same, for a problem that is known to be Gaussian and to have one score."""
    return cast(GaussianPopulation, population_of(problem))
