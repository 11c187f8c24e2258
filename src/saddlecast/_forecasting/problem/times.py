"""The times at which a run is measured, from whichever unit the user thinks in."""

import math

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, finite_array

from .data import Samples
from .problem import Problem

_GRID_POINTS = 100


def measuring_times(
    problem: Problem,
    batch_size: int,
    times: ArrayLike | None,
    steps: ArrayLike | None,
    epochs: ArrayLike | None,
    *,
    shuffle: bool = False,
) -> Array:
    """Increasing times t = steps/d. A single number is a horizon, and becomes a log-spaced grid from 0."""
    units = {"times": times, "steps": steps, "epochs": epochs}
    given = {name: value for name, value in units.items() if value is not None}
    if len(given) != 1:
        raise TypeError(f"Give exactly one of times, steps and epochs, not {' and '.join(given) or 'none'}.")
    ((name, value),) = given.items()
    points = _increasing(name, finite_array(name, value, ndim=(0, 1)))
    d = problem.dimension
    if name != "times" and d == math.inf:
        raise ValueError(f"At d = ∞ there are no {name} to count. Give times.")
    if name == "epochs":
        if not isinstance(problem.data, Samples):
            raise ValueError("epochs is for Samples: Gaussian data never repeats. Give times or steps.")
        points = points * (len(problem.data) // batch_size if shuffle else len(problem.data) / batch_size)
    if name == "steps" and np.any(points != np.round(points)):
        raise ValueError(f"steps must be whole numbers, not {value!r}.")
    if name != "times":
        points = points / d
    return points if points.ndim else _grid(float(points), d)


def steps_at(times: Array, dimension: float) -> Array:
    """The number of steps taken by each time, rounded to the nearest."""
    return np.round(times * dimension)


def _increasing(name: str, points: Array) -> Array:
    if points.ndim == 0 and points <= 0:
        raise ValueError(f"{name} must be above 0 when it is a horizon, not {points:g}.")
    if points.min() < 0:
        raise ValueError(f"{name} cannot be negative, but it holds {points.min():g}.")
    if points.ndim and np.any(falls := np.diff(points) <= 0):
        i = int(falls.argmax())
        raise ValueError(f"{name} must be sorted and increasing, but {points[i]:g} is followed by {points[i + 1]:g}.")
    return points


def _grid(horizon: float, dimension: float) -> Array:
    """Times that fall on whole steps, so that a forecast and a simulation describe the same moments."""
    inner = min(horizon * 1e-3, 0.1) * np.logspace(0, math.log10(max(1e3, 10 * horizon)), _GRID_POINTS)[:-1]
    if dimension < math.inf:
        steps = steps_at(inner, dimension)
        inner = steps[steps < round(horizon * dimension)] / dimension
    return np.unique(np.concatenate([[0.0], inner, [horizon]]))
