"""The minimiser of the objective, which Polyak's rule aims at and distances are measured from."""

from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem, cached, criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import is_least_squares
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast._solvers.multinomial import fit_multinomial
from saddlecast._solvers.sgd.rates import Rule

from . import Population, population_of
from .least_squares import LeastSquares
from .newton import minimize_mean
from .population import Model, States


class Minimizer(NamedTuple):
    population: Population
    vector: Array  # In that population's coordinates.
    status: Status
    message: str

    def within(self, population: Population) -> Array | None:
        """The vector in the coordinates of any exact population of the problem. None if there is no minimiser."""
        if not self.status.success:
            return None
        if population is self.population:
            return self.vector
        weights, intercept = self.population.to_user(self.vector)
        return population.from_user(np.asarray(weights), intercept)


def minimizer(problem: Problem) -> Minimizer:
    key = problem.radius, problem.ridge, problem.noise_std
    # Only one is kept, since a sweep would otherwise keep hundreds.
    latest: dict[object, Minimizer] = cached(problem, "latest minimizer", dict)
    found = latest.get(key) or _solve(problem)
    latest.clear()
    latest[key] = found
    return found


def least_objective(problem: Problem) -> float | None:
    """The objective at the minimiser, if there is one."""
    found = minimizer(problem)
    model = found.population.model(problem)
    return float(model.objectives(States.exact(found.vector[None]))[0]) if found.status.success else None


def polyak_goal(run: Run) -> Array | None:
    """The optimum in the problem's eigenbasis, if Polyak's rule is to aim at it."""
    if run.rates.rule != Rule.POLYAK:
        return None
    if not (found := minimizer(run.problem)).status.success:
        raise ValueError(f"'polyak' aims at the optimum. {found.message}")
    return found.vector


def _solve(problem: Problem) -> Minimizer:
    population = population_of(problem, eigenbasis=not problem.classes)
    teacher = population.teacher
    if is_least_squares(problem):
        theory = LeastSquares.of(problem)
        vector = theory.kept(theory.optimal_ridge()[0]) * teacher
        return Minimizer(population, vector, Status.CONVERGED, "Solved exactly.")
    model = population.model(problem)
    if problem.classes and isinstance(problem.data, Samples):
        return _certified(model, problem.data)

    def objective(vector: Array) -> float:
        return float(model.objectives(States.exact(vector[None]))[0])

    starts = [0 * teacher] if problem.loss._convex else [population.start, teacher]
    vector, converged = min((_continuation(model, start) for start in starts), key=lambda found: objective(found[0]))
    # Zero and the teacher are kinks of the objective, which a smoothed search approaches but never reaches.
    for kink in (vector * (1 - population.attacked), teacher * (population.second_moments > 0)):
        near = np.all((vector - kink) ** 2 <= 1e-8 * population.size * model.typical_variances)
        if near and objective(kink) <= objective(vector) * (1 + 1e-12):
            vector, converged = kink, True
    if criterion_of(problem).norm.sparsifying and not problem.classes:  # So is zero for each weight on its own.
        sparse = np.where((vector**2 <= 1e-14 * model.typical_variances) & (model.attack.budgets > 0), 0.0, vector)
        vector = sparse if objective(sparse) <= objective(vector) * (1 + 1e-9) else vector
    status, message = Status.CONVERGED, "The gradient vanishes to working precision."
    if _recedes(model, vector):
        advice = "the objective keeps falling as the weights grow. Add a ridge, or raise the radius."
        status, message = Status.UNBOUNDED, f"There is no minimiser: the classes can be separated, so {advice}"
    elif not converged:
        advice = "There may be none, or the objective may be very flat near it. A small ridge helps with both."
        status, message = Status.EXHAUSTED, f"The search for a minimiser did not settle. {advice}"
    return Minimizer(population, vector, status, message)


def _certified(model: Model, samples: Samples) -> Minimizer:
    """The softmax on rows has too many weights for Newton's method, and a solver of its own."""
    problem, population = model.problem, model.population
    fit = fit_multinomial(
        samples.features,
        numeric_targets(problem, samples) - 1,
        norm=criterion_of(problem).norm,
        radii=model.attack.budgets[: samples.features.shape[1]],
        intercept=problem.fit_intercept,
        ridge=problem.ridge,
        names=problem.classes,
    )
    return Minimizer(population, population.from_user(fit.coefficients.T, fit.intercepts), fit.status, fit.message)


def _continuation(model: Model, start: Array) -> tuple[Array, bool]:
    """Smooth the objective's kinks with Gaussian noise in the weights, and follow the minimiser as the noise fades."""
    mean, converged = start, False
    covariance = model.population.as_covariance(model.typical_variances)
    # The softmax on a mixture is a mean over draws, whose own error is larger than the smoothing's at 1e-4.
    first, last = 2 if model.problem.loss._convex else 4, 4 if model.problem.classes else 9
    for std in 10.0 ** -np.arange(first - model.attack.norm.sparsifying, last + 1):
        mean, converged = minimize_mean(model, mean, std**2 * covariance, tolerance=max(0.01 * std, 1e-9))
        if _recedes(model, mean):
            break
    return mean, converged


def _recedes(model: Model, vector: Array) -> bool:
    """Whether the objective falls for ever along the ray through this vector, or has underflowed there already."""
    if model.problem.loss._attains_minimum:
        return False
    with np.errstate(all="ignore"):
        values = model.objectives(States.exact(np.outer([0, 1, 2, 1e3], vector)))
    underflowed = model.problem.loss._needs_labels and values[1] == 0
    return bool(values[3] <= values[2] <= values[1] < values[0] and (values[2] < values[1] or underflowed))
