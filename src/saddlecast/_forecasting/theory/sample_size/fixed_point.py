"""A fixed point x = F(x) of a few unknowns, by pseudo-transient continuation (Kelley and Keyes, 1998).

Each step is one of implicit Euler along the flow x′ = F(x) − x. Short steps follow the damped iteration, which finds
the fixed point from afar but is slow near a phase transition. Long steps are Newton's. They lengthen while the linear
model holds.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array

_TOLERANCE = 1e-4  # Of the last step, in the unknowns' scales. It is Newton's, so it leaves about the square of this.
_NUDGE = 1e-4  # For the Jacobian's differences, and well above the error of F itself.
_MOST_STEPS = 150


class FixedPoint(NamedTuple):
    point: Array
    amplification: float
    """How much an error in F moves the point, at worst: the spectral radius of (1 − F′)⁻¹."""


def fixed_point(update: Callable[[Array], Array], start: Array, scales: Callable[[Array], Array]) -> FixedPoint | None:
    """The fixed point of `update`, or None. `scales` gives, at any point, a large change in each unknown."""
    point = start
    image = update(point)
    identity = np.eye(point.size)
    duration = 10.0
    for _ in range(_MOST_STEPS):
        units = scales(point)
        residual = (image - point) / units
        nudged = np.array([update(point + _NUDGE * row) for row in np.diag(units)])
        matrix = identity - (nudged - image).T / (_NUDGE * units[:, None])
        if not np.isfinite(matrix).all():
            return None
        rates = np.linalg.eigvals(matrix)
        newton = np.linalg.lstsq(matrix, residual)[0]
        if np.abs(newton).max() < _TOLERANCE and np.abs(residual).max() < 100 * _TOLERANCE:
            return FixedPoint(point + units * newton, 1 / np.abs(rates).min())
        if rates.real.min() < 0:  # A longer step would turn back against a mode that grows.
            duration = min(duration, -0.5 / rates.real.min())
        while True:
            step = np.linalg.solve(matrix + identity / duration, residual)
            if np.abs(step).max() > 1:
                duration /= 2
                continue
            trial = point + units * step
            trial_image = update(trial)
            surprise = (trial_image - trial) / units - (residual - matrix @ step)
            correction = np.linalg.solve(matrix + identity / duration, surprise)
            error = np.linalg.norm(correction) / np.linalg.norm(step)
            if error < 0.7:
                break
            duration /= 4
            if duration < 1e-9:
                return None
        point = trial
        image = trial_image
        duration = min(duration * (10 if error < 0.25 else 2), 1e9)
    return None
