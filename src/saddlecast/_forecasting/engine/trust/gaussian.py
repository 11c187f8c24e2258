"""What the ODE and the recursion leave out on Gaussian data.

With η = γ/d, a step covers h = η·(the largest curvature) of the way along the sharpest direction. The noise of SGD
feeds back into itself with the gain L = η·(the curvature's trace)/(2·batch size). With K the covariance, λ its largest
eigenvalue and μ a class's mean, one direction holds about the share (λ²/2 + λ‖μ‖² + ‖μ‖⁴)/tr K² of the scatter.
"""

import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.engine.path import Path
from saddlecast._forecasting.engine.solution import Doubt, Neglected
from saddlecast._forecasting.population.population import Model, Population
from saddlecast._forecasting.problem.problem import Problem, heavy_rows_of
from saddlecast._forecasting.problem.run import Run

from .errors import WAY_OUT, Response, doubt, lag_errors

_NUDGE = 1.25  # The factor on the covariance, from which the curves' sensitivity to it is found.
# Past these, even the theory that was asked for by name comes with a warning.
_SHARPEST_ON_GAUSSIANS = 0.25
_SHARPEST_ON_REAL_DATA = 0.1
_SHARPEST_IN_RECURSION = 0.5
_GROSS_ERROR = 0.9
_SHAPE = 0.04  # The least sensitivity of an accuracy to the scatter, where that is all of the weights.
_LONGEST_MEMORY = 2000  # In steps, of Adam's mean square at its default settings.
_CLOSURE = 0.15  # The share of the scatter's effect that is missed by taking weights to be independent and normal.


@dataclass(frozen=True)
class Strides:
    """h and L along a path."""

    sharpest: Array
    gain: Array


@dataclass(frozen=True)
class _Spectrum:
    top: float  # About the largest eigenvalue of the second moments.
    typical: float  # The mean eigenvalue, if each is weighted by itself.
    trace: float
    concentration: float

    @classmethod
    def of(cls, population: Population) -> "_Spectrum":
        columns = slice(population.columns)
        variances = population.spectra[:, columns]
        counts = population.dimension * population.shares[columns]
        squared_means = population.class_means[:, columns] ** 2 @ population.signs[columns]
        tops = variances.max(axis=1)
        one_direction = tops**2 / 2 + tops * squared_means + squared_means**2
        in_all = np.maximum(variances**2 @ counts, 1e-30 * one_direction + 1e-300)
        traces = variances @ counts + squared_means
        return cls(
            typical=float(np.max((in_all + 2 * tops * squared_means + squared_means**2) / (traces + 1e-300))),
            top=float(population.weights @ np.maximum(tops, squared_means)),
            trace=float(population.weights @ traces),
            concentration=float(np.max(one_direction / in_all)),
        )


def doubts_on_gaussians(model: Model, run: Run, path: Path) -> list[Doubt]:
    """Against the ODE."""
    problem = run.problem
    spectrum = _Spectrum.of(model.population)
    response = Response.of(model, run, path, _NUDGE)
    step_sizes = path.rates / problem.dimension
    sharpest = step_sizes * np.abs(response.sharpness)
    # Least squares has a kink under attack, whose curvature pulls runs together but adds nothing to their noise.
    attack = _training_radius(model) ** 2
    curvatures = (
        1.0 if problem.loss._quadratic else np.abs(response.sharpness - problem.ridge) / (spectrum.top + attack)
    )
    noisy = Strides(
        sharpest=step_sizes * (curvatures * (spectrum.typical + attack) + problem.ridge),
        gain=step_sizes * curvatures * spectrum.trace / (2 * run.batch_size),
    )

    # A decay by the factor 1 − h a step gains h/2 on the ODE's. Over k steps at the pace p, h is p/2k.
    errors = 0.5 * (sharpest + response.pace**2 / np.maximum(path.times * problem.dimension, 1))
    errors += noisy.sharpest * _feedback(run, path, noisy, response)
    errors += _kicks(model, run, path, spectrum, response)
    errors += lag_errors(model, run, path, response)
    largest = np.nan_to_num(sharpest[path.times >= run.first_time]).max(initial=0.0)
    cause = f"single steps are too long for it, at d = {problem.dimension:,}"
    return [
        *doubt(run, path, Neglected.WHOLE_STEPS, path.remembered(errors), cause, sharp_step(problem, largest)),
        *_fluctuations(model, run, path, response, spectrum.concentration),
        *_saddle(model, run, path, spectrum),
    ]


def doubts_about_recursion(model: Model, run: Run, path: Path, strides: Strides) -> list[Doubt]:
    """It takes whole steps, but it leaves out the weights' correlations, and takes every one to be normal."""
    spectrum = _Spectrum.of(model.population)
    response = Response.of(model, run, path, _NUDGE)
    adaptive = not run.optimizer._rotation_equivariant

    errors = strides.sharpest / run.batch_size * _feedback(run, path, strides, response)
    errors[strides.sharpest > _SHARPEST_IN_RECURSION] = 1.0
    largest = float(strides.sharpest.max())
    warning = None
    if largest > _SHARPEST_IN_RECURSION and not adaptive:
        warning = _large_rate(largest, _SHARPEST_IN_RECURSION)
    doubts = doubt(run, path, Neglected.WHOLE_STEPS, path.remembered(errors), "single steps are too long", warning)

    exact_closure = model.criterion.isotropic and not run.problem.classes and model.population.diagonal
    missed = 0.0 if exact_closure and not adaptive else _CLOSURE
    doubts += _fluctuations(model, run, path, response, spectrum.concentration, missed)
    if adaptive:  # Until Adam has seen many gradients, a step's size depends on that step's own noise.
        steps = np.clip(path.times * run.problem.dimension, 1, _LONGEST_MEMORY)
        errors = (response.folds + response.of_accuracy / math.log(_NUDGE)) * np.minimum(0.25, 4 / steps)
        cause = "Adam's first steps depend on single gradients"
        doubts += doubt(run, path, Neglected.ADAPTIVE_STEPS, path.remembered(errors), cause)
    return doubts + _saddle(model, run, path, spectrum)


def sharpest_trusted(problem: Problem) -> float:
    """The largest h that draws no warning."""
    return _SHARPEST_ON_GAUSSIANS if heavy_rows_of(problem) is None else _SHARPEST_ON_REAL_DATA


def sharp_step(problem: Problem, stride: float) -> str | None:
    limit = sharpest_trusted(problem)
    return _large_rate(stride, limit) if stride > limit else None


def _training_radius(model: Model) -> float:
    return model.criterion.training_radius.largest_end


def _large_rate(stride: float, limit: float) -> str:
    return (
        f"The learning rate is large for this data: one step covers {stride:.0%} of the way along its sharpest "
        f"direction, and the theory assumes under {limit:.0%}. {WAY_OUT}"
    )


def _feedback(run: Run, path: Path, strides: Strides, response: Response) -> Array:
    """A step's noise is larger by the share h than the theory has it. This is the error that follows, over h.

    For least squares it is L/(1 − L) at a steady risk, and twice that more for each factor of e in a decay.
    Near L = 1 it is bounded by the time that there has been for it to build up. A bounded slope feeds nothing back.
    """
    if run.problem.loss._bounded_slope:
        return np.minimum(strides.gain, 1.0) * (1 + response.pace)
    relaxations = 1 + 2 * strides.sharpest * path.times * run.problem.dimension
    return np.minimum(strides.gain * (1 + 2 * response.pace) / (np.abs(1 - strides.gain) + 1e-9), relaxations)


def _kicks(model: Model, run: Run, path: Path, spectrum: _Spectrum, response: Response) -> Array:
    """A loss may show no curvature while one step jumps across its kink. This is that step's share of the risk.

    With a slope of 1, a step along the sharpest direction moves a score by η·(λ + δ²).
    """
    if not run.problem.loss._piecewise_linear:
        return np.zeros(path.times.size)
    moves = path.rates / run.problem.dimension * (spectrum.top + _training_radius(model) ** 2)
    return 0.5 * moves * (1 + response.folds) / model.objective_scale


def _fluctuations(
    model: Model, run: Run, path: Path, response: Response, concentration: float, missed: float = 0.0
) -> list[Doubt]:
    """The theory takes a run's risk to be that of the mean scatter, and the scatter along the class means to be none.

    A curve with the sensitivity S to the log of the scatter is then off by about S·(1 + S) times the concentration.
    """
    sensitivity = response.of_risk / math.log(_NUDGE)
    of_accuracy = response.of_accuracy / math.log(_NUDGE)
    if model.criterion.classifies:  # Where the weights are all scatter, its size changes no sign, but its shape does.
        scatter = model.population.variances(path.states.covariances).sum(axis=1)
        share = scatter / (model.population.squared_norms(path.states) + 1e-300)
        of_accuracy = np.maximum(of_accuracy, _SHAPE * share)
    errors = concentration * np.maximum(sensitivity * (1 + sensitivity), 2 * of_accuracy)
    warning = None
    if np.nan_to_num(errors[path.times >= run.first_time]).max(initial=0.0) > _GROSS_ERROR and concentration > 10:
        warning = f"A class's mean is long beside its spread, and the theory leaves out the jitter along it. {WAY_OUT}"
    errors += missed * np.maximum(sensitivity, of_accuracy)
    cause = "the weights' scatter is not spread over enough independent directions"
    return doubt(run, path, Neglected.FLUCTUATIONS, path.remembered(errors), cause, warning)


def _saddle(model: Model, run: Run, path: Path, spectrum: _Spectrum) -> list[Doubt]:
    """Runs leave a saddle together only if their overlap with the signal is well above its own noise.

    That is never forgotten, since they may end in different minima. The first steps from zero do not count.
    """
    if run.problem.loss._convex:
        return []
    population = model.population
    variances = population.weights @ population.spectra
    means = population.means(path.states) * population.signs
    taught = variances * population.teacher
    with_teacher = (means @ taught) ** 2 / (taught @ (population.signs * population.teacher) or math.inf)
    with_means = (means @ population.class_means.T) ** 2 @ population.weights
    noise = spectrum.concentration * (population.variances(path.states.covariances) @ variances)
    errors = 3 * noise / np.maximum(with_teacher + with_means, noise + 1e-300)
    errors[path.times < min(run.first_time, 1e-3 * run.times[-1])] = 0.0
    cause = "the loss is not known to be convex, and runs may leave a saddle at different times"
    return doubt(run, path, Neglected.SADDLE, np.maximum.accumulate(errors), cause)
