"""A row's loss as a function of its contrasts: the few linear functions of the row that an attacker wants to raise.

One score u has the two contrasts u and −u. Under softmax a row of class y has uⱼ − u_y for each class j.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import logsumexp, softmax

from saddlecast._core.checks import Array, Indices

_AT_A_KINK = 1e-5  # An exact solver leaves a score this close to a kink on which it rests, relative to the residuals.


class Derivatives(NamedTuple):
    """The loss's gradient in the contrasts on either side of any kink, and R for its Hessian RᵀR."""

    below: Array
    above: Array
    roots: Array


class RowLoss(Protocol):
    """The methods take an array with a row for each of the table's, and a column for each contrast."""

    @property
    def contrasts(self) -> Array:
        """The coefficients of the scores, with shape (groups, contrasts, scores)."""

    @property
    def groups(self) -> Indices:
        """Which set of contrasts each row has."""

    @property
    def targets(self) -> Array | Indices: ...

    def values(self, contrasts: Array) -> Array: ...

    def margins(self, contrasts: Array) -> Array:
        """For labels, a number that is positive where the row is classified rightly."""

    def scale(self, contrasts: Array) -> float:
        """About the change in a contrast over which the loss bends."""

    def derivatives(self, contrasts: Array) -> Derivatives: ...


class ScoreFunction(Protocol):
    """A convex loss of one score."""

    def value(self, scores: Array, targets: Array, /) -> Array: ...

    def slope(self, scores: Array, targets: Array, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class OneScore:
    """The greater of the losses at the highest score and at the lowest. `threshold` divides the labels ±1."""

    function: ScoreFunction
    targets: Array
    threshold: float = 0.0

    @property
    def contrasts(self) -> Array:
        return np.array([[[1.0], [-1.0]]])

    @cached_property
    def groups(self) -> Indices:
        return np.zeros(len(self.targets), dtype=np.intp)

    def values(self, contrasts: Array) -> Array:
        return np.maximum(*self._at_ends(contrasts))

    def margins(self, contrasts: Array) -> Array:
        return np.where(self.targets > 0, -contrasts[:, 1] - self.threshold, self.threshold - contrasts[:, 0])

    def scale(self, contrasts: Array) -> float:
        """The mean size of a residual. The other terms serve where the fit leaves none."""
        residuals = (contrasts[:, 0] - contrasts[:, 1]) / 2 - self.targets
        reaches = contrasts.sum(axis=1) / 2
        return float(np.mean(np.abs(residuals) + np.abs(reaches) / 10 + 1e-9 * np.abs(self.targets))) or 1.0

    def derivatives(self, contrasts: Array) -> Derivatives:
        """The curvature is a secant's. That shares a kink's among the rows that a left-out row would push across it."""
        scale = self.scale(contrasts)
        width = scale * len(contrasts) ** -0.2 / 2  # The usual rate for a density estimate.
        change = (self._gradients(contrasts, width) - self._gradients(contrasts, -width)) / (2 * width)
        curvatures = change[:, :1] - change[:, 1:]
        roots = change / np.sqrt(np.maximum(curvatures, 1e-300))
        below, above = (self._gradients(contrasts, side * _AT_A_KINK * scale) for side in (-1, 1))
        return Derivatives(below, above, np.where(curvatures > 0, roots, 0.0)[:, None])

    def _at_ends(self, contrasts: Array) -> tuple[Array, Array]:
        return self.function.value(contrasts[:, 0], self.targets), self.function.value(-contrasts[:, 1], self.targets)

    def _gradients(self, contrasts: Array, shift: float) -> Array:
        """With the score moved by `shift`. Only the end with the greater loss counts, and its slope points outwards."""
        moved = contrasts + np.array([shift, -shift])
        slopes = self.function.slope(
            np.where(np.greater(*self._at_ends(moved)), moved[:, 0], -moved[:, 1]), self.targets
        )
        return np.maximum(np.column_stack([slopes, -slopes]), 0)


@dataclass(frozen=True, eq=False)
class ManyScores:
    """The softmax loss log Σⱼ exp(contrastⱼ), for labels from 0."""

    targets: Indices
    classes: int

    @property
    def groups(self) -> Indices:
        return self.targets

    @cached_property
    def contrasts(self) -> Array:
        identity = np.eye(self.classes)
        return identity - identity[:, None]

    def values(self, contrasts: Array) -> Array:
        return logsumexp(contrasts, axis=1)

    def margins(self, contrasts: Array) -> Array:
        return -np.where(np.arange(self.classes) == self.groups[:, None], -np.inf, contrasts).max(axis=1)

    def scale(self, contrasts: Array) -> float:
        return 1.0

    def derivatives(self, contrasts: Array) -> Derivatives:
        probabilities = softmax(contrasts, axis=1)
        roots = np.sqrt(probabilities)[:, :, None] * (np.eye(self.classes) - probabilities[:, None])
        return Derivatives(probabilities, probabilities, roots)
