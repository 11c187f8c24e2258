"""The rows in hand, as a fit to endlessly many would score them.

A point between the fitted and the left-out contrasts gives the right loss. But a small sample also inflates the weights
and their norm, and the clean risk, or an accuracy at another threshold, feels that at once. So there are four unknowns:
that point, a scale, a shift, and a factor on the attack's gain. Four conditions fix them. The loss is at its limit, the
objective is stationary in the scale and in the shift, and the loss's slope in the attack's size is at its limit too.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from saddlecast._core.checks import Array

from .task import Contrasts, Task

_SECANT = 0.1  # The half-width of a slope's secant, relative to the loss's own scale. It smooths any kinks.
_PRIOR = 0.03  # The pull on unknowns that the conditions leave open, as when the fit is zero.
_IMPORTANCE = np.array([10.0, 1.0, 1.0, 1.0])  # Of the conditions. That on the loss itself is the surest.


class Changes(NamedTuple):
    """From the fit in hand to the limit."""

    loss: float
    penalty: float
    attack_slope: float
    """That of the loss's slope along `extra_gains`."""
    extra_gains: Array | None
    """What a stronger attack adds to the fitted contrasts. Without them, the attack's gain follows the scale."""


def limiting_contrasts(task: Task, fitted: Contrasts, left_out: Contrasts, changes: Changes) -> Contrasts:
    held_out_loss = task.mean_loss(left_out)
    gap = held_out_loss - task.mean_loss(fitted)
    if not gap > 0:
        return left_out
    family = _Family(task, fitted, left_out, changes.extra_gains, unit=gap / held_out_loss)
    goals = family.conditions(fitted, 1.0) + np.array([changes.loss, -2 * changes.penalty, 0.0, changes.attack_slope])

    def residuals(unknowns: Array) -> Array:
        missed = (family.conditions(*family.member(unknowns)) - goals) / gap
        return np.concatenate([_IMPORTANCE * missed, _PRIOR * unknowns])

    return family.member(least_squares(residuals, np.zeros(4), xtol=1e-3, ftol=1e-3, max_nfev=12).x)[0]


class _Family:
    """The contrasts for any values of the unknowns. With `unit` as the changes' relative size, those are near 1."""

    def __init__(
        self, task: Task, fitted: Contrasts, left_out: Contrasts, extra_gains: Array | None, unit: float
    ) -> None:
        self._task = task
        self._fitted = fitted
        self._left_out = left_out
        self._extra_gains = extra_gains
        self._unit = unit
        self._scale = task.loss.scale(fitted.trained)
        has_shift = task.intercept and task.loss.contrasts.shape[2] == 1
        self._shift = task.loss.contrasts[0, :, 0] if has_shift else np.zeros(1)

    def member(self, unknowns: Array) -> tuple[Contrasts, float]:
        """The contrasts, and their factor on the attack's gain."""
        place, growth, offset, gain_growth = unknowns
        between = self._fitted.towards(self._left_out, 0.5 + place)
        clean = between.clean + np.expm1(self._unit * growth) * self._centred(between.clean)
        clean += self._unit * offset * self._scale * self._shift
        gain_factor = np.exp(self._unit * (growth + gain_growth))
        trained, measured = (clean + gain_factor * (one - between.clean) for one in (between.trained, between.measured))
        return Contrasts(clean, trained, measured), gain_factor

    def conditions(self, at: Contrasts, gain_factor: float) -> Array:
        """The loss, and its slopes in the scale, the shift and the attack's size."""
        in_scale = self._slope(at, self._centred(at.clean), self._centred(at.trained))
        in_shift = self._slope(at, self._scale * self._shift, self._scale * self._shift)
        in_attack = 0.0 if self._extra_gains is None else self._slope(at, 0.0, gain_factor * self._extra_gains)
        return np.array([self._task.mean_loss(at), in_scale, in_shift, in_attack])

    def _centred(self, contrasts: Array) -> Array:
        return contrasts - self._shift * np.mean(self._shift * contrasts)

    def _slope(self, at: Contrasts, of_clean: Array | float, of_trained: Array) -> float:
        size = np.sqrt(np.mean(of_trained**2))
        if not size:
            return 0.0
        step = _SECANT * self._scale / size
        above = at._replace(clean=at.clean + step * of_clean, trained=at.trained + step * of_trained)
        below = at._replace(clean=at.clean - step * of_clean, trained=at.trained - step * of_trained)
        return (self._task.mean_loss(above) - self._task.mean_loss(below)) / (2 * step)
