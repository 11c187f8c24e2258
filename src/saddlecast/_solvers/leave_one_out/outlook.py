"""From one fit to n rows, the figures of a fit to f·n rows.

Let T be the mean loss on the fitted rows, and R that on rows left out. Taking row i out moves its contrasts by Δᵢ, and
lowers the least total loss by its own loss plus ½·gᵢ·Δᵢ, where gᵢ is its slope. So with the optimism O = mean(½·g·Δ),
the training loss rises with n at the rate O/n. If its shortfall falls as 1/n, it ends at T + O, and the held-out loss
must end there too. Its excess E = R − T − O is taken to fall as it does in least squares, where this is exact:

    T(f) = T + O·(1 − 1/f)            R(f) = T + O + E·q/(f − 1 + q),        q = O/E

With a ridge λ this is true of the objective, and part of the objective's gain is only a smaller penalty. The penalty is
∂objective/∂log λ, so it changes by ∂O/∂log λ, which costs a second fit. Likewise the loss's slope in the attack's size
δ changes by ∂O/∂log δ. From these `limit` finds where every other figure ends, and each gets there at the same rates.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr

from saddlecast._core.checks import Array

from .limit import Changes, limiting_contrasts
from .newton_step import Linearisation
from .refits import FOLDS, folded
from .task import Contrasts, Scorecard, Task

# The ratio T/R says how far to trust the law. The two benchmarks of sample sizes test these limits.
_SOUND_RATIO = 1 / 3
_LEAST_RATIO = 0.1
FEWEST_ROWS = 30
FURTHEST = 50.0
FURTHEST_IF_OVERFITTED = 16.0

_HIGH_LEVERAGE = 0.9
_MOST_HIGH_LEVERAGE = 0.01  # The share of such rows that Newton's step may have.
_MOST_VARIABLES = 4000  # Of Newton's step: its Hessian then takes 128 MB.
_STEP = 1.5  # The factor on the ridge or the radius from which O's rate of change is found.
_ACCURACIES = slice(2, 4)
_ATTACKED_TWINS = [0, 0, 3, 3]
# The law's own standard error as a share of each gain, and its rise as T/R falls. Tuned.
_LAW_ERRORS = np.array(Scorecard(adversarial_risk=0.12, risk=0.15, accuracy=0.2, robust_accuracy=0.22))
_OVERFITTED_ERROR = 0.6
_MISMATCH = 1.5  # The factor on it where the attack that is measured is not that of training.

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
        return min(self._training_loss / self._held_out_loss, 1.0) if self._held_out_loss > 0 else 1.0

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
        sizes = np.maximum(np.abs(gain), np.abs(gain[_ATTACKED_TWINS]))  # A clean gain is a difference of larger ones.
        of_law = sizes * (_LAW_ERRORS + _OVERFITTED_ERROR * (1 - self.loss_ratio) ** 2)
        if self.fit.task.measured_attack is not self.fit.task.attack:
            of_law *= _MISMATCH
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
    def _training_loss(self) -> float:
        return self.fit.task.mean_loss(self.fit.fitted)

    @cached_property
    def _held_out_loss(self) -> float:
        return self.fit.task.mean_loss(self.left_out)

    @property
    def _excess(self) -> float:
        return max(self._held_out_loss - self._training_loss - self._optimism, 0.0)

    @cached_property
    def _limits(self) -> Array:
        """Each row's figures as f grows."""
        task = self.fit.task
        limit = limiting_contrasts(task, self.fit.fitted, self.left_out, self._changes())
        figures = task.figures(limit)
        change = self._smooth_accuracies(limit) - self._smooth_accuracies(self.left_out)
        figures[_ACCURACIES] = self._left_out_figures[_ACCURACIES] + change
        return figures

    def _changes(self) -> Changes:
        task = self.fit.task
        penalty = self._rate_of_optimism(replace(task, ridge=_STEP * task.ridge)) if task.ridge else 0.0
        loss = self._held_out_loss - self._excess - self._training_loss - penalty
        if task.stronger is None:
            return Changes(loss, penalty, 0.0, None)
        stronger = task.stronger(_STEP)
        extra_gains = Linearisation(stronger, self.fit.coefficients).fitted.trained - self.fit.fitted.trained
        return Changes(loss, penalty, self._rate_of_optimism(stronger), extra_gains / (_STEP - 1))

    def _rate_of_optimism(self, stronger: Task) -> float:
        """∂O/∂log x, given the task with x a step larger. The bounds tame a weight that comes or goes."""
        coefficients = stronger.refit(np.arange(stronger.size), stronger.ridge) if self._optimism else None
        if coefficients is None:
            return 0.0
        fit = Linearisation(stronger, coefficients)
        left_out = folded(stronger, self.seed) if self.method == "folds" else fit.left_out().contrasts
        if left_out is None:
            return 0.0
        ratio = Outlook(fit, left_out, self.method, self.seed)._optimism / self._optimism
        return self._optimism * float(np.log(np.clip(ratio, _STEP**-2, _STEP)) / np.log(_STEP))

    def _smooth_accuracies(self, contrasts: Contrasts) -> Array:
        """Few rows cross the boundary between two fits, so a kernel counts those that come near it too."""
        return self.fit.task.emphasis * ndtr(self._standard_margins(contrasts) / self._bandwidths[:, None])

    def _standard_margins(self, contrasts: Contrasts) -> Array:
        margins = self.fit.task.margins(contrasts)
        return margins / (np.abs(margins).mean(axis=1, keepdims=True) + 1e-150)

    @cached_property
    def _bandwidths(self) -> Array:
        """For each accuracy, the standard margin within which lie w^0.8 rows, if w are wrong."""
        widths = []
        for margins in self._standard_margins(self.left_out):
            near = max(int(np.sum(margins <= 0)), 4) ** 0.8
            widths.append(np.quantile(np.abs(margins), min(near / margins.size, 0.5)))
        return np.maximum(widths, 1e-9)

    @cached_property
    def _optimism(self) -> float:
        fit = self.fit
        shifts = fit.terms(self.left_out) - fit.terms(fit.fitted)
        return max(float(fit.task.shares @ (fit.slopes * shifts).sum(axis=1)) / 2, 0.0)


def _bounded(figures: Array) -> Array:
    figures[_ACCURACIES] = np.clip(figures[_ACCURACIES], 0, 1)
    return figures
