"""The minimiser of what training ends up minimising, which Polyak's rule aims at and distances are measured from."""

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
    """Of the training objective, at the final training radius. It raises if that radius never settles."""
    key = criterion_of(problem).training_radius.final, problem.clean_share, problem.ridge, problem.noise_std
    # Only one is kept, since a sweep would otherwise keep hundreds.
    latest: dict[object, Minimizer] = cached(problem, "latest minimizer", dict)
    found = latest.get(key) or _solve(problem)
    latest.clear()
    latest[key] = found
    return found


def optimum_within(problem: Problem, population: Population) -> Array | None:
    """The minimiser in the coordinates of any exact population of the problem, if there is one."""
    return minimizer(problem).within(population) if criterion_of(problem).training_radius.settles else None


def least_objective(problem: Problem) -> float | None:
    """The objective that the curves report, at the minimiser if there is one."""
    criterion = criterion_of(problem)
    if not criterion.training_radius.settles:
        return None
    found = minimizer(problem)
    if not found.status.success:
        return None
    return float(found.population.model(criterion).objectives(States.exact(found.vector[None]))[0])


def polyak_goal(run: Run) -> Array | None:
    """The optimum in the problem's eigenbasis, if Polyak's rule is to aim at it."""
    if run.rates.rule != Rule.POLYAK:
        return None
    found = minimizer(run.problem)
    if not found.status.success:
        raise ValueError(f"'polyak' aims at the optimum. {found.message}")
    return found.vector


def _solve(problem: Problem) -> Minimizer:
    population = population_of(problem, eigenbasis=not problem.classes)
    if is_least_squares(problem):
        theory = LeastSquares.of(problem)
        ridge, _ = theory.optimal_ridge()
        return Minimizer(population, theory.kept(ridge) * population.teacher, Status.CONVERGED, "Solved exactly.")
    criterion = criterion_of(problem).at_end_of_training()
    model = population.model(criterion)
    blended = 0 < criterion.clean_share < 1 and criterion.radius > 0
    if problem.classes and isinstance(problem.data, Samples) and not blended:
        return _certified(problem, problem.data, model)

    starts = [np.zeros(population.size)] if criterion.loss._convex else [population.start, population.teacher]
    candidates = [_continuation(model, start) for start in starts]
    vector, converged = min(candidates, key=lambda found: _objective(model, found[0]))
    kink = _kink_near(model, vector)
    if kink is not None:
        vector, converged = kink, True
    if criterion.norm.sparsifying and not problem.classes:
        vector = _sparsified(model, vector)

    if _recedes(model, vector):
        advice = "the objective keeps falling as the weights grow. Add a ridge, or raise the radius."
        message = f"There is no minimiser: the classes can be separated, so {advice}"
        return Minimizer(population, vector, Status.UNBOUNDED, message)
    if not converged:
        advice = "There may be none, or the objective may be very flat near it. A small ridge helps with both."
        return Minimizer(population, vector, Status.EXHAUSTED, f"The search for a minimiser did not settle. {advice}")
    return Minimizer(population, vector, Status.CONVERGED, "The gradient vanishes to working precision.")


def _objectives(model: Model, vectors: Array) -> Array:
    """The training objective of each row, for a model that judges at the training radius."""
    return model.objectives(States.exact(vectors), model.criterion.clean_share)


def _objective(model: Model, vector: Array) -> float:
    return float(_objectives(model, vector[None])[0])


def _certified(problem: Problem, samples: Samples, model: Model) -> Minimizer:
    """The softmax on rows has too many weights for Newton's method, and a solver of its own."""
    radii = model.attack.budgets[: samples.features.shape[1]]
    fit = fit_multinomial(
        samples.features,
        numeric_targets(problem, samples) - 1,
        norm=model.criterion.norm,
        radii=0 * radii if problem.clean_share == 1 else radii,
        intercept=problem.fit_intercept,
        ridge=problem.ridge,
        names=problem.classes,
    )
    vector = model.population.from_user(fit.coefficients.T, fit.intercepts)
    return Minimizer(model.population, vector, fit.status, fit.message)


def _continuation(model: Model, start: Array) -> tuple[Array, bool]:
    """Smooth the objective's kinks with Gaussian noise in the weights, and follow the minimiser as the noise fades."""
    criterion = model.criterion
    first_exponent = 2 if criterion.loss._convex else 4
    if criterion.norm.sparsifying:
        first_exponent -= 1
    # The softmax is a mean over draws, whose own error is larger than the smoothing's at 1e-4.
    last_exponent = 4 if criterion.outputs > 1 else 9
    covariance = model.population.as_covariance(model.typical_variances)
    mean = start
    converged = False
    for std in 10.0 ** -np.arange(first_exponent, last_exponent + 1):
        mean, converged = minimize_mean(model, mean, std**2 * covariance, tolerance=max(0.01 * std, 1e-9))
        if _recedes(model, mean):
            break
    return mean, converged


def _kink_near(model: Model, vector: Array) -> Array | None:
    """Zero or the teacher, if it is as good. They are kinks, which a smoothed search approaches but never reaches."""
    population = model.population
    for kink in (vector * (1 - population.attacked), population.teacher * (population.second_moments > 0)):
        near = np.all((vector - kink) ** 2 <= 1e-8 * population.size * model.typical_variances)
        if near and _objective(model, kink) <= _objective(model, vector) * (1 + 1e-12):
            return kink
    return None


def _sparsified(model: Model, vector: Array) -> Array:
    """Under ℓ∞, zero is a kink for each weight on its own."""
    tiny = (vector**2 <= 1e-14 * model.typical_variances) & (model.attack.budgets > 0)
    sparse = np.where(tiny, 0.0, vector)
    return sparse if _objective(model, sparse) <= _objective(model, vector) * (1 + 1e-9) else vector


def _recedes(model: Model, vector: Array) -> bool:
    """Whether the objective falls for ever along the ray through this vector, or has underflowed there already."""
    loss = model.criterion.loss
    if loss._attains_minimum:
        return False
    with np.errstate(all="ignore"):
        at_zero, here, at_double, far = _objectives(model, np.outer([0, 1, 2, 1e3], vector))
    underflowed = loss._needs_labels and here == 0
    return bool(far <= at_double <= here < at_zero and (at_double < here or underflowed))
