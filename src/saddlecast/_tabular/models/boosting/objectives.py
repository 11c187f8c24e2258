"""The losses that boosting minimises, each at a bound on a row's worst scores.

A bound is a sum over the trees of the highest leaf within a row's reach, or of the lowest. The trees need not agree on
one attack, so the loss at the bound is at least that of the worst attack (Andriushchenko and Hein, 2019).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from saddlecast._core.checks import Array

from .inputs import Mask


class Slopes(NamedTuple):
    """What a round of trees is fitted to. Each array has the shape (scores, rows)."""

    gradient: Array
    curvature: Array
    wants_high: Mask


class Objective(Protocol):
    """A loss of the bounds, which have the shape (bounds on a score, scores, rows)."""

    @property
    def upper(self) -> Mask:
        """Which of the bounds are upper ones."""

    def start(self, weights: Array) -> Array:
        """The best constant scores."""

    def losses(self, bounds: Array) -> Array:
        """One for each row."""

    def slopes(self, bounds: Array) -> Slopes:
        """The loss's derivatives in each score."""

    def take(self, rows: Mask) -> Self:
        """The objective of some rows."""


@dataclass(frozen=True)
class Logistic:
    """log(1 + exp(∓score)) for two classes: a row of the first wants a high score, and one of the second a low one."""

    codes: np.ndarray

    @cached_property
    def upper(self) -> Mask:
        return (self.codes == 0)[None, None]

    def start(self, weights: Array) -> Array:
        return logit(_shares(self.codes, weights, 2)[1:])

    def losses(self, bounds: Array) -> Array:
        return np.logaddexp(0, np.where(self.upper, bounds, -bounds)[0, 0])

    def slopes(self, bounds: Array) -> Slopes:
        probabilities = expit(bounds[0])
        return Slopes(probabilities - self.codes, probabilities * (1 - probabilities), self.upper[0])

    def take(self, rows: Mask) -> Self:
        return type(self)(self.codes[rows])


@dataclass(frozen=True)
class Softmax:
    """log Σₖ exp(scoreₖ − score_y), with the true class's score at its lower bound and the others at their upper."""

    codes: np.ndarray
    classes: int

    @cached_property
    def upper(self) -> Mask:
        return (self.codes != np.arange(self.classes)[:, None])[None]

    def start(self, weights: Array) -> Array:
        return np.log(_shares(self.codes, weights, self.classes))

    def losses(self, bounds: Array) -> Array:
        return -log_softmax(bounds[0], axis=0)[self.codes, np.arange(len(self.codes))]

    def slopes(self, bounds: Array) -> Slopes:
        probabilities = softmax(bounds[0], axis=0)
        return Slopes(probabilities - ~self.upper[0], probabilities * (1 - probabilities), self.upper[0])

    def take(self, rows: Mask) -> Self:
        return type(self)(self.codes[rows], self.classes)


@dataclass(frozen=True)
class Squared:
    """½ max((lower − y)², (upper − y)²). In each round a row wants the end that is then further from its target."""

    targets: Array

    @cached_property
    def upper(self) -> Mask:
        return np.repeat([[[False]], [[True]]], len(self.targets), axis=2)

    def start(self, weights: Array) -> Array:
        return np.array([np.average(self.targets, weights=weights)])

    def losses(self, bounds: Array) -> Array:
        return np.max((bounds[:, 0] - self.targets) ** 2, axis=0) / 2

    def slopes(self, bounds: Array) -> Slopes:
        below, above = bounds - self.targets
        wants_high = above > -below
        return Slopes(np.where(wants_high, above, below), np.ones_like(above), wants_high)

    def take(self, rows: Mask) -> Self:
        return type(self)(self.targets[rows])


def _shares(codes: np.ndarray, weights: Array, classes: int) -> Array:
    """Each class's share of the weight. A fold may lack a rare class, so each gets a little more."""
    totals = np.bincount(codes, weights, classes) + 0.01
    return totals / totals.sum()
