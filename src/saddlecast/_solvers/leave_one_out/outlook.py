"""From one fit to n rows, the figures of a fit to f·n rows.

Let T be the mean loss on the fitted rows, and R that on rows left out. Taking row i out moves its contrasts by Δᵢ, and
lowers the least total loss by its own loss plus ½·gᵢ·Δᵢ, where gᵢ is its slope. So with the optimism O = mean(½·g·Δ),
the training loss rises with n at the rate O/n. If its shortfall falls as 1/n, it ends at T + O, and the held-out loss
must end there too. Its excess E = R − T − O is taken to fall as it does in least squares, where this is exact:

    T(f) = T + O·(1 − 1/f)            R(f) = T + O + E·q/(f − 1 + q),        q = O/E

With a ridge λ this is true of the objective, and part of the objective's gain is only a smaller penalty. The penalty is
∂objective/∂log λ, so both losses end higher by −∂O/∂log λ, which costs a second fit.

Every other figure's limit is read at the point between the fitted and the left-out contrasts where the loss has its own
limit, and is approached at the same rates.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from saddlecast._core.checks import Array

from .newton_step import Linearisation
from .refits import FOLDS, folded
from .task import Contrasts, Scorecard, Task

# The ratio T/R says how far to trust the law. Both limits come from benchmarks/sample_size_real.py.
_SOUND_RATIO = 1 / 3
_LEAST_RATIO = 0.1
FURTHEST = 50.0
FURTHEST_IF_OVERFITTED = 16.0

_HIGH_LEVERAGE = 0.9
_MOST_HIGH_LEVERAGE = 0.01  # The share of such rows that Newton's step may have.
_MOST_VARIABLES = 4000  # Of Newton's step: its Hessian then takes 128 MB.
_RIDGE_STEP = 1.5
_ACCURACIES = slice(2, 4)
# The law's own standard error as a share of each gain, and its rise as T/R falls. Tuned on the same benchmark.
_LAW_ERRORS = np.array(Scorecard(adversarial_risk=0.12, risk=0.25, accuracy=0.3, robust_accuracy=0.25))
_OVERFITTED_ERROR = 0.6

GAIN_SIGNS = np.array(Scorecard(adversarial_risk=-1, risk=-1, accuracy=1, robust_accuracy=1))


class Estimate(NamedTuple):
    """Each is an array in the order of a `Scorecard`."""

    new: Array
    training: Array
    standard_error: Array
    gain: Array
    """Over the fit to the rows in hand: the fall in each risk, and the rise in each accuracy."""
    gain_error: Array


@dataclass(frozen=True, eq=False)
class Outlook:
    """A fit, with each row's contrasts had that row been left out."""

    fit: Linearisation
    left_out: Contrasts
    method: Literal["leave-one-out", "folds"]
    seed: int

    @classmethod
    def of(cls, task: Task, coefficients: Array, seed: int) -> "Outlook | None":
        """By Newton's step where that is sound, and otherwise by folds. None if some fold leaves no minimiser."""
        quick = cls.by_newton(Linearisation(task, coefficients), seed)
        return quick or cls.by_folds(Linearisation(task, coefficients), seed)

    @classmethod
    def by_newton(cls, fit: Linearisation, seed: int) -> "Outlook | None":
        """None where one step cannot be trusted, or has too many variables."""
        if fit.variables > _MOST_VARIABLES:
            return None
        left_out, leverages = fit.left_out()
        outlook = cls(fit, left_out, "leave-one-out", seed)
        sound = np.mean(leverages > _HIGH_LEVERAGE) <= _MOST_HIGH_LEVERAGE and outlook.loss_ratio >= _SOUND_RATIO
        return outlook if sound else None

    @classmethod
    def by_folds(cls, fit: Linearisation, seed: int) -> "Outlook | None":
        left_out = folded(fit.task, seed)
        return None if left_out is None else cls(fit, left_out, "folds", seed)

    @cached_property
    def loss_ratio(self) -> float:
        """T/R. Near zero the fit has memorised its rows, and more of them may even do harm, as in double descent."""
        training, held_out = self._loss_at(0.0), self._loss_at(1.0)
        return min(training / held_out, 1.0) if held_out > 0 else 1.0

    @property
    def furthest(self) -> float:
        """The greatest f at which the law has been shown to hold."""
        if self.loss_ratio < _LEAST_RATIO:
            return 1.0
        return FURTHEST if self.loss_ratio >= _SOUND_RATIO else FURTHEST_IF_OVERFITTED

    def at(self, factor: float) -> Estimate:
        """The figures of a fit to `factor` times the rows, from about 1 to `furthest`."""
        by_row = self._held_out_figures(factor)
        gains = GAIN_SIGNS[:, None] * (by_row - self.figures_in_hand)
        gain = gains.mean(axis=1)
        root = np.sqrt(self.fit.task.size - 1)
        of_law = np.abs(gain) * (_LAW_ERRORS + _OVERFITTED_ERROR * (1 - self.loss_ratio) ** 2)
        # In least squares the residuals have √(T/R) of the rows' degrees of freedom.
        of_rows = self.figures_in_hand.std(axis=1) / root / max(self.loss_ratio, _LEAST_RATIO) ** 0.25
        training = self.fit.task.figures(self.fit.fitted).mean(axis=1)
        if self.furthest > 1:
            training += (self._limits.mean(axis=1) - training) * (1 - 1 / factor)
        return Estimate(
            new=_bounded(by_row.mean(axis=1)),
            training=_bounded(training),
            standard_error=np.hypot(of_rows, of_law),
            gain=gain,
            gain_error=np.hypot(gains.std(axis=1) / root, of_law),
        )

    @cached_property
    def figures_in_hand(self) -> Array:
        """Each row's held-out figures at f = 1."""
        return self._held_out_figures(1.0)

    def _held_out_figures(self, factor: float) -> Array:
        if self.method == "folds":  # They were fitted to fewer rows than there are.
            factor /= 1 - 1 / min(FOLDS, self.fit.task.size)
        if self.furthest == 1 or factor == 1:
            return self._left_out_figures
        q = np.clip(self._optimism / self._excess, 0.2, 1.0) if self._excess else 1.0
        return self._limits + (self._left_out_figures - self._limits) * q / (factor - 1 + q)

    @cached_property
    def _left_out_figures(self) -> Array:
        return self.fit.task.figures(self.left_out)

    @cached_property
    def _excess(self) -> float:
        return max(self._loss_at(1.0) - self._loss_at(0.0) - self._optimism, 0.0)

    @cached_property
    def _limits(self) -> Array:
        """Each row's figures as f grows. A penalty mostly rescales the weights, so its change moves the risks alone."""
        loss = self._loss_at(1.0) - self._excess
        figures = self.fit.task.figures(self._between(self._place_of(loss - self._penalty_change)))
        change = self._smooth_accuracies(self._place_of(loss)) - self._smooth_accuracies(1.0)
        figures[_ACCURACIES] = self._left_out_figures[_ACCURACIES] + change
        return figures

    def _between(self, place: float) -> Contrasts:
        return self.fit.fitted.towards(self.left_out, place)

    def _loss_at(self, place: float) -> float:
        return float(self.fit.task.shares @ self.fit.task.trained_losses(self._between(place)))

    def _place_of(self, loss: float) -> float:
        """Where the mean loss is this, from 0 at the fitted contrasts to 1 at the left-out ones."""
        if loss >= self._loss_at(1.0):
            return 1.0
        if loss <= self._loss_at(0.0):
            return 0.0
        return float(brentq(lambda place: self._loss_at(place) - loss, 0.0, 1.0, xtol=1e-5))

    def _smooth_accuracies(self, place: float) -> Array:
        """Few rows cross the boundary between two places, so a kernel counts those that come near it too."""
        task = self.fit.task
        return task.emphasis * ndtr(task.margins(self._between(place)) / self._bandwidths[:, None])

    @cached_property
    def _bandwidths(self) -> Array:
        """For each accuracy, the margin within which lie w^0.8 rows, if w are wrong."""
        widths = []
        for margins in self.fit.task.margins(self.left_out):
            near = max(np.count_nonzero(margins <= 0), 4) ** 0.8
            widths.append(np.quantile(np.abs(margins), min(near / margins.size, 0.5)))
        return np.maximum(widths, 1e-150)

    @cached_property
    def _optimism(self) -> float:
        fit = self.fit
        shifts = fit.terms(self.left_out) - fit.terms(fit.fitted)
        return max(float(fit.task.shares @ (fit.slopes * shifts).sum(axis=1)) / 2, 0.0)

    @cached_property
    def _penalty_change(self) -> float:
        """∂O/∂log λ. O falls no faster than 1/λ, as it does when the ridge outweighs the data."""
        task = self.fit.task
        if not (task.ridge and self._optimism):
            return 0.0
        stronger = replace(task, ridge=_RIDGE_STEP * task.ridge)
        coefficients = task.refit(np.arange(task.size), stronger.ridge)
        if coefficients is None:
            return 0.0
        fit = Linearisation(stronger, coefficients)
        left_out = folded(stronger, self.seed) if self.method == "folds" else fit.left_out().contrasts
        if left_out is None:
            return 0.0
        ratio = Outlook(fit, left_out, self.method, self.seed)._optimism / self._optimism
        return self._optimism * float(np.log(np.clip(ratio, 1 / _RIDGE_STEP, 1)) / np.log(_RIDGE_STEP))


def _bounded(figures: Array) -> Array:
    figures[_ACCURACIES] = np.clip(figures[_ACCURACIES], 0, 1)
    return figures
