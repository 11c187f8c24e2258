"""The mean of exact fits to seeded Gaussian samples. A fit's risk on new rows needs no more samples."""

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population import GaussianPopulation, population_of
from saddlecast._forecasting.population.population import States
from saddlecast._forecasting.population.softmax.population import SoftmaxPopulation
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._solvers.leave_one_out.task import Contrasts, Scorecard

from .curve import Point, Regime
from .exact_fit import Objective, exact_fit, task_of
from .target_law import linked_targets

_FEWEST_FITS = 10
_MOST_FITS = 400
_GOAL = 0.01  # The standard error of each risk, relative to it. That of each accuracy is half of this.
# In floating-point operations, of which a core does about 3e10 a second. Counting them keeps the result reproducible.
_BUDGET = 1.5e11  # For one size, beyond the fewest fits.
AFFORDABLE = 1e12  # For the fewest fits, where the equations could stand in.
MOST_WORK = 2e13  # For the fewest fits, in any case.


class DrawnFits:
    def __init__(self, problem: Problem, objective: Objective, seed: int) -> None:
        self._objective = objective
        self._seed = seed
        self._criterion = criterion_of(problem)
        population = population_of(problem)
        self._model = population.model(self._criterion)
        mixture = population.base if isinstance(population, SoftmaxPopulation) else population
        assert isinstance(mixture, GaussianPopulation)
        self._mixture = mixture
        self._columns = mixture.size - mixture.intercept

    def least_work(self, rows: int) -> float:
        """About the operations of the fewest fits that make a mean."""
        variables = self._objective.scores * self._columns
        steps = 40 if self._objective.has_fast_solver else 600
        return _FEWEST_FITS * steps * (1e7 + rows * (variables * min(rows, variables) + 200.0 * variables + 3000))

    def mean(self, rows: int) -> Point:
        """Fit until the mean is good to about 1%, or the budget is spent."""
        most = min(_FEWEST_FITS * (1 + _BUDGET / self.least_work(rows)), _MOST_FITS)
        new: list[list[float]] = []
        training = []
        zero = True
        roots = self._roots()
        while True:
            features, targets = self._sample(rows, roots, np.random.default_rng([self._seed, rows, len(new)]))
            coefficients = exact_fit(self._objective, features, targets)
            if coefficients is None:  # One such sample in any number makes the mean risk infinite.
                return Point.separable("fits")
            zero &= self._objective.is_zero(coefficients)
            measured = self._model.measure(States.exact(coefficients[:, : self._mixture.size].reshape(1, -1)))
            new.append([measured[name][0] for name in Scorecard._fields])
            task = task_of(self._objective, features, targets)
            training.append(task.figures(Contrasts(*task.contrasts_of_fit(np.arange(rows), coefficients))).mean(axis=1))
            if len(new) < _FEWEST_FITS:
                continue
            means = np.mean(new, axis=0)
            errors = np.std(new, axis=0, ddof=1) / np.sqrt(len(new))
            if len(new) >= most or np.all(errors <= _GOAL * np.append(np.abs(means[:2]), [0.5, 0.5])):
                regime = Regime.ZERO if zero else Regime.FITTED
                return Point(
                    new=means, training=np.mean(training, axis=0), standard_error=errors, regime=regime, method="fits"
                )

    def _roots(self) -> Array:
        """For each class, the standard deviations, or a matrix S with SᵀS equal to the covariance."""
        own = slice(self._columns)
        if self._mixture.diagonal:
            return np.sqrt(self._mixture.covariances[:, own])
        values, vectors = np.linalg.eigh(self._mixture.covariances[:, own, own])
        return np.sqrt(values.clip(0))[:, :, None] * vectors.mT

    def _sample(self, rows: int, roots: Array, generator: np.random.Generator) -> tuple[Array, Array]:
        mixture = self._mixture
        own = slice(self._columns)
        counts = generator.multinomial(rows, mixture.weights)
        features = generator.standard_normal((rows, self._columns))
        for block, root, mean in zip(
            np.split(features, np.cumsum(counts)[:-1]), roots, mixture.class_means, strict=True
        ):
            block[:] = (block * root if mixture.diagonal else block @ root) + mean[own]
        if not self._criterion.has_teacher:
            return features, np.repeat(mixture.labels, counts)
        scores = features @ mixture.teacher[own] + mixture.teacher[self._columns :].sum()
        noises = self._criterion.noise_std * generator.standard_normal(rows)
        link = self._criterion.link
        return features, linked_targets(link.address if link else 0, scores, noises)
