"""The noise in values that are smooth between jumps. The thresholds are tuned."""

from contextlib import suppress

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .noise import HALVINGS, Line

_STRETCH = 0.1  # The distance that is first searched for jumps.
_FIVE = np.linspace(0, 1, 5)
_BETWEEN = (1 + np.sqrt(5)) / 2  # A point among five at 0, …, 4, and the weights that give their quartic there.
_INTERPOLATION = np.linalg.solve(np.vander(np.arange(5.0)).T, _BETWEEN ** np.arange(4, -1, -1))


def jumps(along: Line, origin: Array, weights: Array, negligible: float, coarsest: float) -> Array:
    """The standard deviation of each value, if it jumps as when one term is rounded or a solver adapts its steps.

    A lone jump, such as a penalty for leaving a region, is no noise. So a second one must follow the first.

    Args:
        along: The line.
        origin: The values at its start.
        weights: How much each value matters.
        negligible: The weighted height below which a jump is ignored.
        coarsest: Weighted values that change by less than this over the first stretch may not have reached a jump.
    """
    with suppress(NotFiniteError):
        samples = np.array([origin, *map(along, _STRETCH * _FIVE[1:])])
        first = _find_jump(along, _STRETCH * _FIVE, samples, weights, negligible)
        if first is None and 0 < (np.abs(samples - origin) @ weights).max() < coarsest:
            first = _find_jump(along, _FIVE, np.array([origin, *map(along, _FIVE[1:])]), weights, negligible)
        if first is not None:
            beyond = first[0] + max(_STRETCH, 2 * first[0]) * _FIVE
            if second := _find_jump(along, beyond, np.array([*map(along, beyond)]), weights, negligible):
                heights = min(first[1], second[1], key=lambda each: each @ weights)
                return heights / np.sqrt(12)  # Derived: the deviation of a uniform rounding error.
    return np.zeros_like(origin)


def _find_jump(
    along: Line, distances: Array, samples: Array, weights: Array, negligible: float
) -> tuple[float, Array] | None:
    """The distance just past a jump among five evenly spaced samples, and its height in each value.

    The five close in on the largest weighted fourth difference. Each halving of their spacing divides it by 16 where
    the values are smooth and by 2 at a kink, and leaves it at a jump, of which it is 3 times the height.
    """
    start = distances[0]
    spacing = distances[1] - distances[0]
    sizes = []
    negligible = max(negligible, 1e-10 * (np.abs(samples - samples[0]) @ weights).max() / (4 * spacing))
    for _ in range(HALVINGS):
        differences = np.abs(np.diff(samples, 4, axis=0))
        first = int((differences @ weights).argmax())
        start += first * spacing
        sizes.append(differences[first] @ weights)
        if sizes[-1] <= negligible:
            # Many equal jumps can cancel in a difference of evenly spaced values, but not at a point between them.
            interpolated = _INTERPOLATION @ samples[first : first + 5]
            sizes[-1] = np.abs(along(start + _BETWEEN * spacing) - interpolated) @ weights
        if sizes[-1] <= negligible:
            break
        if len(sizes) > 10 and sizes[-1] > sizes[-9] / 4:
            return start + 4 * spacing, differences[first] / 3
        spacing /= 2
        middles = [along(start + spacing * count) for count in (1, 3, 5, 7)]
        samples = np.insert(samples[first : first + 5], [1, 2, 3, 4], middles, axis=0)
    return None
