"""What a loss is, and how kernels reach it."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, real
from saddlecast._kernels.jit import address_of, caller, inlined, kernel

Parameters = tuple[float, float, float]


class Moments(NamedTuple):
    """Expectations over a normal score u, where g is the loss's slope at the attacked score."""

    risk: float
    slope: float  # ω = E g
    curvature: float  # α = E ∂g/∂u, with the jumps of g included
    abs_slope: float  # σ = E |g|, the risk's slope in the reach
    squared_slope: float  # I = E g²


class CompiledLoss(NamedTuple):
    """A loss as kernels take it, with the addresses of the functions that `Loss` describes. 0 is no function.

    With a clean share c, `slopes` and `moments` are those of c·(the clean loss) + (1 − c)·(the attacked loss).
    """

    worst_address: int
    moments_address: int
    product_address: int
    parameters: Parameters
    clean_share: float


_FLOAT = types.float64
_PARAMETERS = types.UniTuple(_FLOAT, 3)
_FIVE = types.NamedUniTuple(_FLOAT, 5, Moments)
_WORST = types.UniTuple(_FLOAT, 2)(_FLOAT, _FLOAT, _FLOAT, _PARAMETERS)
_MOMENTS = _FIVE(_FLOAT, _FLOAT, _FLOAT, _FLOAT, _PARAMETERS)
_PRODUCT = _FLOAT(_FLOAT, _FLOAT, _FLOAT, _FLOAT, _PARAMETERS, _FIVE, _FIVE)
_call_worst = caller(_WORST)
_call_moments = caller(_MOMENTS)
_call_product = caller(_PRODUCT)
_LEAST_STD = 1e-140


class BaseLoss:
    """What the rest of the package may ask of any loss."""

    name: ClassVar[str]
    _multiclass: ClassVar[bool] = False  # It takes a score for each class.
    _needs_labels: ClassVar[bool] = False  # The targets must be classes.
    _of_residual: ClassVar[bool] = False  # It depends on score - target alone.
    _bounded_slope: ClassVar[bool] = False  # Its slope has a bound, so that no rate makes SGD diverge.
    _piecewise_linear: ClassVar[bool] = False  # All its curvature is at kinks.
    _closed_form: ClassVar[bool] = True  # Its moments need no adaptive quadrature.
    _attains_minimum: ClassVar[bool] = True  # Otherwise the objective can fall for ever as the weights grow.
    _convex: bool = True  # In the score, so that every minimiser is the best one.

    @property
    def _quadratic(self) -> bool:
        """Whether it is known to grow like the squared residual, so that a large rate makes SGD diverge."""
        return self._of_residual and not self._bounded_slope

    def _check_against(self, targets: Array) -> None:
        """Refuse a definition that is inconsistent on these typical targets."""


class Loss(BaseLoss, ABC):
    """A loss f(score, target) of a linear model, under an attack that moves the score by up to `reach`.

    A built-in loss is a subclass in a file of its own, with three functions that Numba can compile:

    - `_worst` gives the largest f within reach of one score, and g, the slope of f there.
    - `_moments` gives their `Moments` over a normal score, whose std is above zero.
    - `_slope_product` gives E g₀·g, where g₀ is the slope with no attack. The noise of SGD has this term when training
      mixes in the clean loss. It is handed the moments without and with the attack, which often settle it.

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

    @staticmethod
    @abstractmethod
    def _slope_product(
        mean: float, std: float, target: float, reach: float, parameters: Parameters, clean: Moments, attacked: Moments
    ) -> float: ...

    def _evaluate(self, score: ArrayLike, target: ArrayLike, reach: float) -> Array:
        scores, targets = np.broadcast_arrays(np.asarray(score, float), np.asarray(target, float))
        found = self._worst_case(scores.flatten()[None], targets.flatten(), np.array([real("reach", reach, low=0)]))
        return found.reshape(2, *scores.shape)

    def _worst_case(self, scores: Array, targets: Array, reaches: Array) -> Array:
        """The two values of `_worst`, for a matrix of scores with a reach for each row and a target for each column."""
        return _worst_of_each(self._compiled(moments=False), scores, targets, reaches)

    def _risks(self, scores: Array, targets: Array, reaches: Array) -> Array:
        """The mean loss in each row of such a matrix. A loss may have a faster way."""
        return _mean_worst(self._compiled(moments=False), scores, targets, reaches)

    def _expectations(self, means: Array, stds: Array, targets: Array, reach: float, tolerance: float) -> Array:
        """`_moments` for each normal score, as five rows. A loss may trade accuracy for speed, within the tolerance."""
        return _moments_of_each(self._compiled(), means, stds, targets, reach)

    def _blended_expectations(
        self, means: Array, stds: Array, targets: Array, reach: float, tolerance: float, clean_share: float
    ) -> Array:
        """The same for the loss that has this share of the clean loss mixed in."""
        attacked = self._expectations(means, stds, targets, reach, tolerance)
        if clean_share == 0:
            return attacked
        clean = self._expectations(means, stds, targets, 0.0, tolerance)
        return _blend_each(self._compiled(clean_share=clean_share), means, stds, targets, reach, clean, attacked)

    def _parameters(self) -> Parameters:
        return 0.0, 0.0, 0.0

    def _compiled(self, *, moments: bool = True, clean_share: float = 0.0) -> CompiledLoss:
        """Only what is needed is compiled: a real run needs no moments."""
        kind = type(self)
        return CompiledLoss(
            worst_address=address_of(kind._worst, _WORST),
            moments_address=address_of(kind._moments, _MOMENTS) if moments else 0,
            product_address=address_of(kind._slope_product, _PRODUCT) if moments and clean_share else 0,
            parameters=self._parameters(),
            clean_share=float(clean_share),
        )


@kernel
def worst(loss: CompiledLoss, score: float, target: float, reach: float) -> tuple[float, float]:
    """The attacked loss of one sample, and its slope."""
    return _call_worst(loss.worst_address, (score, target, reach, loss.parameters))


@inlined
def slopes(loss: CompiledLoss, score: float, target: float, reach: float) -> tuple[float, float]:
    """The derivatives of one sample's training loss: in the score, and in the reach."""
    _, attacked = _call_worst(loss.worst_address, (score, target, reach, loss.parameters))
    if loss.clean_share == 0:
        return attacked, abs(attacked)
    _, clean = _call_worst(loss.worst_address, (score, target, 0.0, loss.parameters))
    attacked *= 1 - loss.clean_share
    return loss.clean_share * clean + attacked, abs(attacked)


@kernel
def moments(loss: CompiledLoss, mean: float, variance: float, target: float, reach: float) -> Moments:
    """Over a normal score. A variance of zero, or one rounded below it, is taken as tiny."""
    std = np.sqrt(max(variance, _LEAST_STD**2))
    attacked = _call_moments(loss.moments_address, (mean, std, target, reach, loss.parameters))
    if loss.clean_share == 0:
        return attacked
    clean = _call_moments(loss.moments_address, (mean, std, target, 0.0, loss.parameters))
    return _blend(loss, mean, std, target, reach, clean, attacked)


@kernel
def _blend(
    loss: CompiledLoss, mean: float, std: float, target: float, reach: float, clean: Moments, attacked: Moments
) -> Moments:
    """The slope is c·g₀ + (1 − c)·g, and only its second part feels the reach."""
    c = loss.clean_share
    rest = 1 - c
    product = _call_product(loss.product_address, (mean, std, target, reach, loss.parameters, clean, attacked))
    return Moments(
        risk=c * clean.risk + rest * attacked.risk,
        slope=c * clean.slope + rest * attacked.slope,
        curvature=c * clean.curvature + rest * attacked.curvature,
        abs_slope=rest * attacked.abs_slope,
        squared_slope=c * c * clean.squared_slope + 2 * c * rest * product + rest * rest * attacked.squared_slope,
    )


@kernel
def _worst_of_each(loss: CompiledLoss, scores: Array, targets: Array, reaches: Array) -> Array:
    found = np.empty((2, reaches.size, targets.size))
    for i in range(reaches.size):
        for k in range(targets.size):
            found[0, i, k], found[1, i, k] = worst(loss, scores[i, k], targets[k], reaches[i])
    return found


@kernel
def _mean_worst(loss: CompiledLoss, scores: Array, targets: Array, reaches: Array) -> Array:
    risks = np.empty(reaches.size)
    for i in range(reaches.size):
        total = 0.0
        for k in range(targets.size):
            total += _call_worst(loss.worst_address, (scores[i, k], targets[k], reaches[i], loss.parameters))[0]
        risks[i] = total / targets.size
    return risks


@kernel
def _moments_of_each(loss: CompiledLoss, means: Array, stds: Array, targets: Array, reach: float) -> Array:
    table = np.empty((5, means.size))
    for k in range(means.size):
        found = moments(loss, means[k], stds[k] ** 2, targets[k], reach)
        for i in range(5):
            table[i, k] = found[i]
    return table


@kernel
def _blend_each(
    loss: CompiledLoss, means: Array, stds: Array, targets: Array, reach: float, clean: Array, attacked: Array
) -> Array:
    table = np.empty((5, means.size))
    for k in range(means.size):
        std = max(stds[k], _LEAST_STD)
        found = _blend(loss, means[k], std, targets[k], reach, _column(clean, k), _column(attacked, k))
        for i in range(5):
            table[i, k] = found[i]
    return table


@inlined
def _column(table: Array, k: int) -> Moments:
    return Moments(table[0, k], table[1, k], table[2, k], table[3, k], table[4, k])
