"""The times at which a run is measured, from whichever unit the user thinks in."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, finite_array

from .data import Samples
from .problem import Problem

_GRID_POINTS = 100


@dataclass(frozen=True, kw_only=True)
class Timing:
    """When to measure, in exactly one of three units: increasing points, or one number for the horizon."""

    times: ArrayLike | None = None
    steps: ArrayLike | None = None
    epochs: ArrayLike | None = None

    def __post_init__(self) -> None:
        only_one_of(times=self.times, steps=self.steps, epochs=self.epochs)

    @property
    def unit(self) -> str:
        return only_one_of(times=self.times, steps=self.steps, epochs=self.epochs)

    def in_times(self, problem: Problem, batch_size: int, *, shuffle: bool) -> Array:
        """Increasing times t = steps/d. A horizon becomes a log-spaced grid from 0."""
        unit = self.unit
        points = _increasing(unit, finite_array(unit, getattr(self, unit), ndim=(0, 1)))
        if unit != "times":
            points = self._in_steps(points, problem, batch_size, shuffle) / problem.dimension
        return points if points.ndim else _grid(float(points), problem.dimension)

    def _in_steps(self, points: Array, problem: Problem, batch_size: int, shuffle: bool) -> Array:
        if problem.dimension == math.inf:
            raise ValueError(f"At d = ∞ there are no {self.unit} to count. Give times.")
        if self.unit == "steps":
            if np.any(points != np.round(points)):
                raise ValueError(f"steps must be whole numbers, not {self.steps!r}.")
            return points
        if not isinstance(problem.data, Samples):
            raise ValueError("epochs is for Samples: Gaussian data never repeats. Give times or steps.")
        return points * steps_per_epoch(problem.data, batch_size, shuffle=shuffle)


def only_one_of(**arguments: object) -> str:
    """The name of the one argument that is not None."""
    given = [name for name, value in arguments.items() if value is not None]
    if len(given) != 1:
        *others, last = arguments
        raise TypeError(f"Give exactly one of {', '.join(others)} and {last}, not {' and '.join(given) or 'none'}.")
    return given[0]


def steps_per_epoch(samples: Samples, batch_size: int, *, shuffle: bool) -> float:
    """A shuffled epoch drops its short last batch."""
    return len(samples) // batch_size if shuffle else len(samples) / batch_size


def steps_at(times: Array, dimension: float) -> Array:
    """The number of steps taken by each time, rounded to the nearest."""
    return np.round(times * dimension)


def _increasing(name: str, points: Array) -> Array:
    if points.ndim == 0 and points <= 0:
        raise ValueError(f"{name} must be above 0 when it is a horizon, not {points:g}.")
    if points.min() < 0:
        raise ValueError(f"{name} cannot be negative, but it holds {points.min():g}.")
    falls = np.diff(np.atleast_1d(points)) <= 0
    if falls.any():
        i = int(falls.argmax())
        raise ValueError(f"{name} must be sorted and increasing, but {points[i]:g} is followed by {points[i + 1]:g}.")
    return points


def _grid(horizon: float, dimension: float) -> Array:
    """Times that fall on whole steps, so that a forecast and a simulation describe the same moments."""
    first = min(horizon * 1e-3, 0.1)
    decades = math.log10(max(1e3, 10 * horizon))
    inner = first * np.logspace(0, decades, _GRID_POINTS)[:-1]
    if dimension < math.inf:
        steps = steps_at(inner, dimension)
        inner = steps[steps < round(horizon * dimension)] / dimension
    return np.unique(np.concatenate([[0.0], inner, [horizon]]))
