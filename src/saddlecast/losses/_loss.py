"""What a loss is, and how kernels reach it."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, real
from saddlecast._kernels.jit import address_of, caller, kernel

Parameters = tuple[float, float, float]
Moments = tuple[float, float, float, float, float]

_FLOAT = types.float64
PARAMETERS = types.UniTuple(_FLOAT, 3)
_WORST = types.UniTuple(_FLOAT, 2)(_FLOAT, _FLOAT, _FLOAT, PARAMETERS)
MOMENTS = types.UniTuple(_FLOAT, 5)(_FLOAT, _FLOAT, _FLOAT, _FLOAT, PARAMETERS)
_call_worst, _call_moments = caller(_WORST), caller(MOMENTS)


class CompiledLoss(NamedTuple):
    """A loss as kernels take it: the addresses of its two functions, and its parameters."""

    worst_address: int
    moments_address: int
    parameters: Parameters


class BaseLoss:
    """What the rest of the package may ask of any loss."""

    name: ClassVar[str]
    _multiclass: ClassVar[bool] = False  # It takes a score for each class.
    _needs_labels: ClassVar[bool] = False  # The targets must be classes.
    _of_residual: ClassVar[bool] = False  # It depends on score - target alone.
    _bounded_slope: ClassVar[bool] = False
    _piecewise_linear: ClassVar[bool] = False
    _closed_form: ClassVar[bool] = True  # Its moments need no adaptive quadrature.
    _attains_minimum: ClassVar[bool] = True  # Otherwise the objective can fall for ever as the weights grow.
    _convex: bool = True

    @property
    def _quadratic(self) -> bool:
        """Whether it is known to grow like the squared residual, so that a large rate makes SGD diverge."""
        return self._of_residual and not self._bounded_slope

    def _check_against(self, targets: Array) -> None:
        """Refuse a definition that is inconsistent on these typical targets."""


class Loss(BaseLoss, ABC):
    """A loss f(score, target) of a linear model, under an attack that moves the score by up to `reach`.

    A built-in loss is a subclass in a file of its own, with two functions that Numba can compile:

    - `_worst(score, target, reach, parameters)` gives the largest f within reach, and g, the slope of f there.
    - `_moments(mean, std, target, reach, parameters)` gives, for a normal score, the expectations of that
      largest f, of g, of ∂g/∂score (its jumps included), of |g| and of g². The std is above zero.

    The attack moves the score the way that g points, so |g| is also the loss's slope in the reach.
    """

    name: ClassVar[str]

    def value(self, score: ArrayLike, target: ArrayLike, *, reach: float = 0.0) -> Array:
        """The loss, at the worst score within `reach` of each one given."""
        return self._evaluate(score, target, reach)[0]

    def slope(self, score: ArrayLike, target: ArrayLike, *, reach: float = 0.0) -> Array:
        """The loss's derivative in the score, at the worst score within `reach` of each one given."""
        return self._evaluate(score, target, reach)[1]

    @staticmethod
    @abstractmethod
    def _worst(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]: ...

    @staticmethod
    @abstractmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments: ...

    def _evaluate(self, score: ArrayLike, target: ArrayLike, reach: float) -> Array:
        scores, targets = np.broadcast_arrays(np.asarray(score, float), np.asarray(target, float))
        found = self._worst_case(scores.flatten()[None], targets.flatten(), np.array([real("reach", reach, low=0)]))
        return found.reshape(2, *scores.shape)

    def _worst_case(self, scores: Array, targets: Array, reaches: Array) -> Array:
        """The two values of `_worst`, for a matrix of scores with a reach for each row and a target for each column."""
        return _worst_of_each(self._compiled(moments=False), scores, targets, reaches)

    def _expectations(self, means: Array, stds: Array, targets: Array, reach: float, tolerance: float) -> Array:
        """`_moments` for each normal score, as five rows. A loss may trade accuracy for speed, within the tolerance."""
        return _moments_of_each(self._compiled(), means, stds, targets, reach)

    def _parameters(self) -> Parameters:
        return 0.0, 0.0, 0.0

    def _compiled(self, *, moments: bool = True) -> CompiledLoss:
        moments_address = address_of(type(self)._moments, MOMENTS) if moments else 0
        return CompiledLoss(address_of(type(self)._worst, _WORST), moments_address, self._parameters())


@kernel
def worst(loss: CompiledLoss, score: float, target: float, reach: float) -> tuple[float, float]:
    """The attacked loss of one sample, and its slope."""
    return _call_worst(loss.worst_address, (score, target, reach, loss.parameters))


@kernel
def moments(loss: CompiledLoss, mean: float, variance: float, target: float, reach: float) -> Moments:
    """The expectations that `Loss` describes. A variance of zero, or one rounded below it, is taken as tiny."""
    std = np.sqrt(max(variance, 1e-280))
    return _call_moments(loss.moments_address, (mean, std, target, reach, loss.parameters))


@kernel
def _worst_of_each(loss: CompiledLoss, scores: Array, targets: Array, reaches: Array) -> Array:
    found = np.empty((2, reaches.size, targets.size))
    for i in range(reaches.size):
        for k in range(targets.size):
            found[0, i, k], found[1, i, k] = worst(loss, scores[i, k], targets[k], reaches[i])
    return found


@kernel
def _moments_of_each(loss: CompiledLoss, means: Array, stds: Array, targets: Array, reach: float) -> Array:
    table = np.empty((5, means.size))
    for k in range(means.size):
        found = moments(loss, means[k], stds[k] ** 2, targets[k], reach)
        for i in range(5):
            table[i, k] = found[i]
    return table
