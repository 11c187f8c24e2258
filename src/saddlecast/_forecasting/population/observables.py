"""From states to measurements, and from those to `Curves`. Forecasts and simulations are measured by the same code."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast._forecasting.problem.curves import QUANTITIES, Curves, Provenance
from saddlecast._forecasting.problem.data import gaussians_in, vector
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.statistic import Statistic
from saddlecast._forecasting.problem.support import is_least_squares
from saddlecast._forecasting.problem.times import steps_at
from saddlecast._solvers.sgd.rates import Rule

from .least_squares import Regularisation
from .minimizer import least_objective, minimizer, optimum_within
from .population import Measurements, Model, Population, States

Form = Callable[[States], np.ndarray]  # Its values may be complex.


class Observables:
    """Measures everything that a run asks for, on a batch of states."""

    def __init__(self, run: Run, model: Model, *, optimum: Array | None = None, keep_means: bool = False) -> None:
        self._rule = run.rates.rule
        self._model = model
        self._optimum = optimum
        self._keep_means = keep_means
        statistics = run.statistics.items()
        self._forms = {
            f"statistics.{name}": _form(run.problem, model.population, name, one) for name, one in statistics
        }

    def __call__(self, states: States) -> Measurements:
        population = self._model.population
        measured = self._model.measure(states) | {"squared_norm": population.squared_norms(states)}
        if self._model.criterion.has_teacher:
            measured["squared_distance_to_teacher"] = population.squared_distances(states, population.teacher)
        if self._optimum is not None:
            measured["squared_distance_to_optimum"] = population.squared_distances(states, self._optimum)
        elif self._keep_means:  # All that it takes to find that distance later.
            measured["mean"] = population.means(states)
            measured["variance"] = states.covariances.sum(axis=1)
        if self._rule != Rule.TABLE:
            measured["learning_rate"] = np.nan_to_num(self._model.ideal_rates(self._rule, states))
        return measured | {name: form(states) for name, form in self._forms.items()}


def joined(parts: list[Measurements], length: int, *, diverged: bool) -> Measurements:
    """Batches of measurements end to end. Any times that are left hold the last value, or the marks of divergence."""
    measured = {}
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts])
        if len(values) < length:
            rest = after_divergence(name) if diverged else values[-1]
            values = np.concatenate([values, np.broadcast_to(rest, (length - len(values), *values.shape[1:]))])
        measured[name] = values[:length]
    return measured


def after_divergence(name: str) -> float:
    """Risks, norms and distances are infinite, and other measurements have no value."""
    grows = name.endswith(("risk", "variance")) or name.startswith("squared")
    return np.inf if grows and not name.startswith("statistics.") else np.nan


def _stored_distances(problem: Problem, population: Population, measured: Measurements) -> Array | None:
    """The distances to the optimum, from what `Observables` kept."""
    if "mean" not in measured:
        return measured.get("squared_distance_to_optimum")
    optimum = optimum_within(problem, population)
    if optimum is None:
        return None
    distances = np.sum((measured["mean"] - optimum) ** 2, axis=-1) + measured["variance"]
    return np.where(np.isnan(distances), np.inf, distances)


def curves_from(
    run: Run,
    population: Population,
    measured: Measurements,
    *,
    status: Status,
    message: str,
    diverged: bool | NDArray[np.bool_],
    method: str,
    find_distances: Callable[[], Array | None] | None = None,
    last_iterates: Array | None = None,
) -> Curves:
    """`find_distances` gives the distances to the optimum on demand, where the measurements do not hold them."""
    problem = run.problem
    times = run.times
    criterion = criterion_of(problem)
    penalty = 0.5 * problem.ridge * measured["squared_norm"] if problem.ridge else 0.0

    def risks(prefix: str) -> dict:
        """The fields of `Curves` that depend on where they are measured."""
        names = ["adversarial_risk", "risk"]
        if criterion.classifies:
            names += ["accuracy", "robust_accuracy"]
        objective = measured[prefix + "adversarial_risk"] + penalty
        return {name: measured[prefix + name] for name in names} | {"objective": objective}

    fields = risks("")
    rate = measured.get("learning_rate", run.rates.at_times + np.zeros(measured["risk"].shape))
    if is_least_squares(problem) and not run.why_not_plain:
        regularisation = Regularisation.at(criterion, criterion.training_radius.at(times))
        effective = regularisation.effective(measured["risk"], measured["squared_norm"])
        fields["norm_ratio"] = effective.norm_ratio
        fields["effective_ridge"] = effective.ridge
        fields["effective_learning_rate"] = rate * np.where(rate, effective.rate_factor, 0)
    if last_iterates is not None:
        fields["weights"], fields["intercept"] = population.each_to_user(last_iterates)
    curves = Curves(
        time=times,
        step=steps_at(times, problem.dimension).astype(np.int64) if problem.dimension * times[-1] < 2**62 else None,
        learning_rate=rate,
        squared_norm=measured["squared_norm"],
        squared_distance_to_teacher=measured.get("squared_distance_to_teacher"),
        statistics={name.partition(".")[2]: v for name, v in measured.items() if name.startswith("statistics.")},
        measured_on="distribution" if gaussians_in(problem.data) else "training rows",
        status=status,
        message=message,
        diverged=diverged,
        _find_distances=find_distances or functools.partial(_stored_distances, problem, population, measured),
        _provenance=Provenance(run=run.without_functions(), method=method, warnings=()),
        _find_least=functools.partial(least_objective, problem),
        **fields,
    )
    if problem.validation is None:
        return curves
    held_out = dataclasses.replace(curves, measured_on="held-out rows", **risks("validation."))
    return dataclasses.replace(curves, validation=held_out)


def _form(problem: Problem, population: Population, name: str, statistic: Statistic) -> Form:
    if not isinstance(statistic, Statistic):
        raise TypeError(f"statistics[{name!r}] must be a saddlecast.Statistic, not {statistic!r}.")
    if name in (*QUANTITIES, "run", "time", "step"):
        raise ValueError(f"{name!r} is the name of a built-in curve. Give the statistic another.")
    h = _on_spectrum(population, name, statistic) * population.attacked
    if isinstance(statistic.against, str) and statistic.against == "iterate":
        return lambda states: (
            population.means(states) ** 2 @ h
            + (population.variances(states.covariances) @ h if states.covariances.size else 0.0)
        )
    other = (h * _second_vector(problem, population, name, statistic.against)).T
    return lambda states: population.means(states) @ other


def _on_spectrum(population: Population, name: str, statistic: Statistic) -> np.ndarray:
    if statistic.function is None:
        return np.ones(population.size)
    if not population.diagonal:
        raise ValueError(
            f"The statistic {name!r} takes a function of the class covariances, which needs them to commute, and these "
            "do not. Leave out the function, or use a pooled covariance."
        )
    spectra = population.spectra[:, : population.size - population.intercept].copy()
    try:
        with np.errstate(all="ignore"):
            h = np.broadcast_to(statistic.function(*spectra), spectra.shape[1:]) * 1.0
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The function of the statistic {name!r} must take {len(spectra)} array(s) of eigenvalues, one for each "
            f"class, and give a number for each eigenvalue. It failed: {error}"
        ) from error
    if not np.isfinite(h).all():
        raise ValueError(
            f"The statistic {name!r} is not finite at the eigenvalue {spectra[0, np.isfinite(h).argmin()]:g}."
        )
    return np.append(h, [0.0] * population.intercept)


def _second_vector(problem: Problem, population: Population, name: str, against: str | ArrayLike) -> Array:
    if not isinstance(against, str):
        return population.from_user(vector(f"The vector of the statistic {name!r}", against, problem.dimension))
    if against == "optimum":
        found = minimizer(problem)
        if not found.status.success:
            raise ValueError(f"The statistic {name!r} needs the optimum. {found.message}")
        return found.vector
    if not gaussians_in(problem.data) or (against == "teacher" and problem.teacher is None):
        raise ValueError(f"The statistic {name!r} needs a {against}, and this problem has none. Give a vector instead.")
    return population.teacher if against == "teacher" else population.class_means
