"""What the estimates share: how much each curve depends on the weights' scatter, and when an error is a doubt."""

import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.engine.path import Path, rates_before
from saddlecast._forecasting.engine.solution import Doubt, Neglected
from saddlecast._forecasting.population.population import Model, States
from saddlecast._forecasting.problem.run import NEGLIGIBLE_RISK, Run
from saddlecast._solvers.sgd.rates import Rule

LIMIT = 0.015  # Of each estimate. Two can add up.
_ACCURACY_PER_FOLD = 0.15  # About the most that an accuracy gains while Γ grows by a factor of e.
WAY_OUT = "The default forecast gives the curves of real training."


@dataclass(frozen=True)
class Response:
    """Along a path, the largest over the risks, or over the accuracies, of how they move and respond."""

    folds: Array  # |log(risk/its first value)|
    pace: Array  # |d log risk/d log Γ|, from above. It is the folds in an exponential decay, and zero on a plateau.
    of_risk: Array  # The change in a log risk, when the weights' covariance is scaled by the given factor.
    of_accuracy: Array  # The change in an accuracy. Zero for regression.
    sharpness: Array

    @classmethod
    def of(cls, model: Model, run: Run, path: Path, factor: float) -> "Response":
        population = model.population
        states = path.states
        size = path.times.size
        together = States(
            np.concatenate([states.offsets, states.offsets, population.offset[None]]),
            np.concatenate([states.anchors, states.anchors, [population.anchor]]),
            np.concatenate([states.covariances, factor * states.covariances, 0 * states.covariances[:1]]),
        )
        with np.errstate(all="ignore"):  # A forecast that diverges can overflow here.
            measured = model.measure(together)
            risks = np.abs([values for name, values in measured.items() if name.endswith("risk")])
            logs = np.log(risks + (NEGLIGIBLE_RISK * risks[:, -1].max() + 1e-300))
            accuracies = np.array([values for name, values in measured.items() if name.endswith("accuracy")])
            if not model.criterion.classifies:
                accuracies = np.zeros_like(accuracies)
            folds = np.abs(logs[:, :size] - logs[:, -1:]).max(axis=0)
            return cls(
                folds=folds,
                pace=np.minimum(folds, _steepest(logs[:, :size], np.log(path.travelled))),
                of_risk=np.abs(logs[:, size:-1] - logs[:, :size]).max(axis=0),
                of_accuracy=np.abs(accuracies[:, size:-1] - accuracies[:, :size]).max(axis=0),
                sharpness=measured["sharpness"][:size],
            )


def _steepest(curves: Array, x: Array) -> Array:
    """At each x, twice the steepest chord of any curve to a neighbour. The first has no chord on its left."""
    chords = 2 * np.abs(np.diff(curves)).max(axis=0) / np.maximum(np.diff(x), 1e-3)
    return np.maximum(np.append(math.inf, chords), np.append(chords, 0.0))


def no_first_step() -> Doubt:
    """Against a solve that ended before SGD has taken a step."""
    cause = "it ends within the first step"
    return Doubt(kind=Neglected.WHOLE_STEPS, size=1.0, limit=LIMIT, until=math.inf, cause=cause, warning=None)


def lag_errors(model: Model, run: Run, path: Path, response: Response) -> Array:
    """A step keeps the rate that it began with, where the ODE follows a schedule through it, and so is ahead.

    Before the first step, moreover, scores that are exactly zero have not moved, while the ODE has given them a sign.
    """
    dimension = run.problem.dimension
    classifies = model.criterion.classifies
    errors = np.zeros(path.times.size)
    if run.rates.rule == Rule.TABLE and run.rates.constant is None:
        first_rate = rates_before(run.rates.table, np.zeros(1))
        ahead = np.abs(path.rates - first_rate) / (dimension * path.travelled)
        errors = ahead * (response.folds + _ACCURACY_PER_FOLD if classifies else response.folds)
    if classifies:
        errors[path.times * dimension < 0.5] = 1.0
    return errors


def doubt(
    run: Run, path: Path, kind: Neglected, errors: Array, cause: str, warning: str | None = None, limit: float = LIMIT
) -> list[Doubt]:
    """A doubt, if there is a warning, or if the errors pass the limit at or after the first time asked for.

    If the solve ended before then, its last state stands for the rest.
    """
    if warning is None and errors.max() <= limit:
        return []
    errors = np.where(path.times >= min(run.first_time, path.times[-1]), errors, 0.0)
    (over,) = np.nonzero(errors > limit)
    if not over.size and warning is None:
        return []
    until = float(np.append(path.times, math.inf)[over[-1] + 1]) if over.size else 0.0
    return [Doubt(kind=kind, size=float(errors.max()), limit=limit, until=until, cause=cause, warning=warning)]
