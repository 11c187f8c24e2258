"""When to measure the noise in a run, and when to change the level that it assumes."""

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array

from .functions import Functions
from .jumps import jumps
from .noise import Line, scatter
from .points import Linearisation
from .problem import FiniteMaximum
from .stationarity import KKTResidual

# These are tuned.
_RAISE, _LOWER = 2, 5  # The factors by which a measurement must differ from the assumed level to replace it.
_MAX_LOWERINGS = 12  # Values that are rounded to so many digits grow quieter without end as they near zero.
_COARSEST = 1e-3  # Jumps are sought up to this fraction of a value's size, here or at the start.


class NoiseWatch:
    """Keeps the `noise` of each of the user's functions near its true level. Too low a level can zero any slope."""

    def __init__(self, problem: FiniteMaximum, start: Linearisation) -> None:
        self._problem, self._lowerings = problem, 0
        self._first = dict(zip(problem.sources, (output.values for output in start.outputs), strict=True))

    def revise(
        self, point: Linearisation, multipliers: Array, kkt: KKTResidual, tol: float, *, rough: bool, stepped: bool
    ) -> bool:
        """Measure the noise near this point, and say whether any level changed.

        Args:
            point: Where.
            multipliers: The rows' weights.
            kkt: The scales there.
            tol: The run's goal, well within which noise does not matter.
            rough: Whether the values may scatter from one point to the next.
            stepped: Whether to search for jumps too.
        """
        problem, changed = self._problem, False
        lengths = np.where(kkt.sizes > 0, kkt.sizes, kkt.sizes.max() or 1.0)
        negligible = max(3 * tol * kkt.value_scale, 100 * kkt.rounding, 100 * kkt.noise)
        may_lower = kkt.noise > max(1e-2 * tol, 1e-12) * kkt.value_range and self._lowerings < _MAX_LOWERINGS
        for source, output, signed in zip(problem.sources, point.outputs, problem.by_source(multipliers), strict=True):
            weights = np.abs(signed)
            # Any constraint may come to bind, so all are watched.
            watched = weights > 0 if source is problem.functions else np.ones(source.size, dtype=bool)
            found = self._scatter(source, point.x, lengths, watched) if rough else np.zeros(source.size)
            if stepped and weights.any():
                along, threshold = self._line(source, point.x, lengths), max(negligible, 100 * weights @ found)
                coarsest = _COARSEST * float(weights @ np.maximum(np.abs(output.values), np.abs(self._first[source])))
                found = np.maximum(found, jumps(along, output.values, weights, threshold, coarsest))
            if source is problem.functions:  # They share their units, so none is trusted further than the largest.
                found = np.maximum(found, found[watched].max())
            judged = weights > 0 if weights.any() else watched
            level, assumed = found[judged].max(), source.noise[judged].max()
            lowered = may_lower and 0 < level < assumed / _LOWER
            if lowered or level > _RAISE * assumed:
                source.noise, changed = found, True
                self._lowerings += lowered
        return changed

    def _scatter(self, source: Functions, x: Array, lengths: Array, watched: NDArray[np.bool_]) -> Array:
        shortest = 1e-9
        if source.noisy_differences.steps.any() and source.noise.any():
            # What counts is the noise where the differences are taken.
            lengths, shortest = 10 * source.noisy_differences.steps, 0.03
        # An x that is next to zero may be too small to change the values.
        return scatter(self._line(source, x, lengths), watched, shortest, 1e2 * max(1.0, 1 / lengths.max()))

    def _line(self, source: Functions, x: Array, lengths: Array) -> Line:
        box = self._problem.box
        direction = 10 * self._problem.random_step(x, np.minimum(lengths, box.upper - box.lower) / 10)
        return lambda distance: source.evaluate(box.project(x + distance * direction)).values
