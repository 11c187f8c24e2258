"""`ideal_rates`: Polyak's rate and exact line search along a run, and what they are made of."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array
from saddlecast._forecasting.population import GaussianPopulation, Population
from saddlecast._forecasting.population.least_squares import LeastSquares
from saddlecast._forecasting.population.minimizer import minimizer, polyak_goal
from saddlecast._forecasting.population.population import Measurements, States
from saddlecast._forecasting.problem.curves import Curves
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import Method, is_least_squares, require_plain
from saddlecast._forecasting.problem.times import Timing
from saddlecast._solvers.sgd.rates import LearningRate, Rule
from saddlecast.losses import MEAN_ABS

from .solving import curves_of, solution_of, with_warnings_given


@dataclass(frozen=True, kw_only=True, eq=False)
class IdealRates:
    """The rate that each idealised rule would choose, at each time of a forecast.

    Twice a rate is its stability threshold: any rate under that makes progress at that moment, and any rate above it
    loses ground. A rate is NaN where it is not defined. The last five attributes are for least squares on one centred
    class, and None otherwise.

    Attributes:
        curves: The forecast along which they are taken.
        polyak: The rate that nears the optimum fastest. None if there is no optimum.
        polyak_teacher: The rate that nears the teacher fastest. None if there is no teacher.
        line_search: The rate that lowers the objective fastest.
        descent: The part of `polyak` that comes from descent towards the teacher.
        shift: The part that comes from the optimum not being the teacher.
        attack: The part that comes from the shrinkage by the attack and the ridge. The three add up to `polyak`, before
            it is clipped at 0.
        spectral_factor: The part of `line_search`/`polyak` that is due to the spread of the spectrum.
        ridge_factor: The other factor, which is due to the effective ridge not yet being the optimum's.
    """

    curves: Curves
    line_search: Array
    polyak: Array | None = None
    polyak_teacher: Array | None = None
    descent: Array | None = None
    shift: Array | None = None
    attack: Array | None = None
    spectral_factor: Array | None = None
    ridge_factor: Array | None = None

    @property
    def thresholds(self) -> dict[str, Array]:
        """The stability threshold of each rule that is defined, by the rule's name."""
        rates = {"polyak": self.polyak, "polyak-teacher": self.polyak_teacher, "line-search": self.line_search}
        return {name: 2 * rate for name, rate in rates.items() if rate is not None}


def ideal_rates(problem: Problem, *, learning_rate: LearningRate, times: ArrayLike, batch_size: int = 1) -> IdealRates:
    """Forecast a run at any `learning_rate`, and find what the idealised rules would choose along it.

    The arguments are those of `forecast`. To train under one of the rules, give its name as the `learning_rate`.
    """
    run = Run.checked(problem, Timing(times=times), learning_rate=learning_rate, batch_size=batch_size)
    require_plain("ideal_rates", run.why_not_plain, "Use plan.")
    if criterion_of(problem).training_radius.constant is None:
        raise ValueError("ideal_rates needs a constant training_radius. Use plan.")
    run = dataclasses.replace(run, method=Method.ODE)
    polyak_goal(run)  # It refuses Polyak's rule where there is no optimum.
    best = minimizer(problem)
    solution = solution_of(
        run, optimum=best.vector if best.status.success else None, more=functools.partial(_measure, run)
    )
    curves = with_warnings_given(curves_of(run, solution))
    found = {name.partition(".")[2]: values for name, values in solution.measured.items() if name.startswith("ideal.")}
    return IdealRates(curves=curves, **found)


def _measure(
    run: Run, population: Population, optimum: Array | None, states: States, measured: Measurements
) -> Measurements:
    problem = run.problem
    criterion = criterion_of(problem)
    model = population.model(criterion, run.batch_size)
    found = {"line_search": model.ideal_rates(Rule.LINE_SEARCH, states)}
    if problem.teacher is not None:
        found["polyak_teacher"] = model.ideal_rates(Rule.POLYAK_TEACHER, states)
    if optimum is not None:
        found["polyak"] = population.model(criterion, run.batch_size, optimum).ideal_rates(Rule.POLYAK, states)
        if is_least_squares(problem):
            assert isinstance(population, GaussianPopulation)
            with np.errstate(divide="ignore", invalid="ignore"):
                found |= _parts(run, LeastSquares(problem, population), optimum, states, measured)
    return {f"ideal.{name}": values for name, values in found.items()}


def _parts(run: Run, theory: LeastSquares, optimum: Array, states: States, measured: Measurements) -> Measurements:
    """Equation 46, and Propositions 5.1 and 5.2, of Sabelli (arXiv:2607.00207)."""
    population = theory.population
    spectrum = theory.spectrum
    signs = population.signs
    teacher = population.teacher
    risk = measured["risk"]
    squared_norm = measured["squared_norm"]
    means = population.means(states)
    errors = states.offsets + (states.anchors[:, None] - 1) * teacher
    _, factor, ridges = theory.regularisation.effective(risk, squared_norm)
    first = population.shares @ spectrum
    second = population.shares @ spectrum**2
    reach = theory.regularisation.radius * np.sqrt(squared_norm)
    squared_slope = 2 * risk + reach * (2 * MEAN_ABS * np.sqrt(2 * risk) + reach)
    unit = factor * run.batch_size / (squared_slope * first)

    shifted = spectrum + ridges[:, None]
    from_ridge_solution = (
        errors + np.divide(ridges[:, None], shifted, out=np.zeros_like(shifted), where=shifted != 0) * teacher
    )
    gaps = shifted * (signs * from_ridge_solution**2 + states.covariances)  # They add up to 2(Φ − Φ_min) at λ_eff.
    # Polyak's numerator over γ_eff/γ is 2(Φ(λ_P) − Φ_min(λ*)), here in a form that cancels less.
    parts = {
        "descent": population.squared_distances(states, teacher, spectrum),
        "shift": errors @ (signs * spectrum * (teacher - optimum)),
        "attack": np.where(squared_norm > 0, ridges * (squared_norm - means @ (signs * optimum)), 0.0),
    }
    return {name: unit * part for name, part in parts.items()} | {
        "spectral_factor": first * (gaps * shifted).sum(axis=1) / gaps.sum(axis=1) / (second + ridges * first),
        "ridge_factor": gaps.sum(axis=1) / sum(parts.values()),
    }
