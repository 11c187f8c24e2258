import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel

from ._loss import Loss, Moments, Parameters
from ._quadrature import gauss_hermite, normal_expectation
from ._user_function import UserFunction, call_user_function

_SEARCH_CELLS = 8
_RULES = gauss_hermite(4), gauss_hermite(7)


class _NormalScore(NamedTuple):
    """What an integrand over the standard normal z needs, where the score is mean + std·z."""

    mean: float
    std: float
    target: float
    reach: float
    parameters: Parameters


class Custom(Loss):
    """Your own loss, from its value and its slope in the score. Everything else is found numerically.

    Both functions take two numbers, `(score, target)`. Those that Numba can compile (arithmetic, `math`, NumPy's
    scalar functions) run at full speed, and others run through the interpreter, about 100 times slower.

    Args:
        value: The loss f(score, target).
        slope: Its derivative in the score. `Problem` checks it against differences of `value`.
        convex: Whether f is convex in the score, so that the worst attack is at an end of its reach. Otherwise
            the reach is searched in eight cells, and a peak is found in any cell where the slope turns downwards.

    Examples:
        >>> phase_retrieval = Custom(value=lambda u, y: (u * u - y) ** 2 / 4, slope=lambda u, y: u * (u * u - y))
    """

    name = "custom"
    _closed_form = False
    _attains_minimum = False

    def __init__(
        self, *, value: Callable[[float, float], float], slope: Callable[[float, float], float], convex: bool = False
    ) -> None:
        self._value = UserFunction("value", value)
        self._slope = UserFunction("slope", slope)
        self._convex = bool(convex)

    def __repr__(self) -> str:
        return f"Custom(convex={self._convex})"

    def _parameters(self) -> Parameters:
        # A float holds an address exactly, since addresses stay far below 2**53.
        return float(self._value.address), float(self._slope.address), 0.0 if self._convex else float(_SEARCH_CELLS)

    def _check_against(self, targets: Array) -> None:
        """Refuse a slope that is not the value's derivative, or a false claim to be convex, on typical targets."""
        scores = np.linspace(-2.9, 3.1, 14) + math.pi / 100
        step = 1e-6
        for target in np.unique(np.quantile(targets, [0, 0.3, 0.7, 1], method="nearest")).tolist():
            slopes = [self._slope(score, target) for score in scores]
            for score, slope in zip(scores, slopes, strict=True):
                above = self._value(score + step, target)
                expected = (above - self._value(score - step, target)) / (2 * step)
                where = f"score {score:.4g} and target {target:.4g}"
                if not math.isfinite(expected + slope):
                    raise ValueError(f"The custom loss or its slope is not finite at {where}.")
                if abs(slope - expected) > 1e-4 * abs(expected) + 1e-8 * (1 + abs(above)):
                    raise ValueError(
                        f"The custom loss's slope is {slope:.6g} at {where}, but its value changes at the rate "
                        f"{expected:.6g} there. slope must be the derivative of value in the score."
                    )
            if self._convex and np.diff(slopes).min() < -1e-9 * np.abs(slopes).max():
                raise ValueError(f"The custom loss is not convex at target {target:.4g}. Leave out convex=True.")

    def _expectations(self, means: Array, stds: Array, targets: Array, reach: float, tolerance: float) -> Array:
        """Most scores are far from any kink, and there two small Gauss–Hermite rules agree. The others are adaptive."""
        floored = np.maximum(stds, 1e-7 * (np.abs(means) + reach + np.abs(targets)) + 1e-100)
        coarse, fine = (_by_rule(*rule, means, floored, targets, reach, self._parameters()) for rule in _RULES)
        rough = ~np.all(np.abs(fine - coarse) <= tolerance * np.abs(fine).mean(axis=1, keepdims=True), axis=0)
        if rough.any():
            fine[:, rough] = super()._expectations(means[rough], stds[rough], targets[rough], reach, tolerance)
        return fine

    @staticmethod
    def _worst(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]:
        return _search(score, target, reach, parameters)

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        # Stein's lemma gives E ∂g/∂score, jumps and all, as E gz / std. The floor keeps that above rounding error.
        std = max(std, 1e-7 * (abs(mean) + reach + abs(target)) + 1e-100)
        found = _expect(_NormalScore(mean, std, target, reach, parameters))
        return Moments(found[0], found[1], found[2] / std, found[3], found[4])

    @staticmethod
    def _slope_product(
        mean: float, std: float, target: float, reach: float, parameters: Parameters, clean: Moments, attacked: Moments
    ) -> float:
        return _expect_product(_NormalScore(mean, std, target, reach, parameters))[0]


@kernel
def _search(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]:
    """The worst loss within reach and its slope, which is zero at a peak between the ends."""
    value = int(parameters[0])
    slope = int(parameters[1])
    cells = int(parameters[2])
    low, high = score - reach, score + reach
    at_low = call_user_function(value, (low, target))
    at_high = call_user_function(value, (high, target))
    largest, end = (at_low, low) if at_low > at_high else (at_high, high)
    end_slope = call_user_function(slope, (end, target))
    if cells == 0 or reach == 0:
        return largest, end_slope
    left, left_slope = low, call_user_function(slope, (low, target))
    for cell in range(1, cells + 1):
        right = low + 2 * reach * cell / cells
        right_slope = call_user_function(slope, (right, target))
        if left_slope > 0 >= right_slope:
            peak = call_user_function(value, (_peak(slope, target, left, right), target))
            if peak > largest:
                largest, end_slope = peak, 0.0
        left, left_slope = right, right_slope
    return largest, end_slope


@kernel
def _peak(slope: int, target: float, low: float, high: float) -> float:
    for _ in range(24):
        middle = 0.5 * (low + high)
        low, high = (middle, high) if call_user_function(slope, (middle, target)) > 0 else (low, middle)
    return 0.5 * (low + high)


@kernel
def _at(z: float, score: _NormalScore, reach: float) -> tuple[float, float]:
    return _search(score.mean + score.std * z, score.target, reach, score.parameters)


@kernel
def _integrand(z: float, score: _NormalScore) -> tuple[float, ...]:
    """The terms of `Moments`, with g·z for the curvature."""
    value, slope = _at(z, score, score.reach)
    return value, slope, slope * z, abs(slope), slope * slope


@kernel
def _by_rule(
    nodes: Array, weights: Array, means: Array, stds: Array, targets: Array, reach: float, parameters: Parameters
) -> Array:
    table = np.zeros((5, means.size))
    for k in range(means.size):
        for node in range(nodes.size):
            found = _integrand(nodes[node], _NormalScore(means[k], stds[k], targets[k], reach, parameters))
            for i in range(5):
                table[i, k] += weights[node] * found[i]
        table[2, k] /= stds[k]
    return table


@kernel
def _direction(z: float, score: _NormalScore) -> float:
    return np.sign(_at(z, score, score.reach)[1])


@kernel
def _product(z: float, score: _NormalScore) -> tuple[float]:
    return (_at(z, score, 0.0)[1] * _at(z, score, score.reach)[1],)


@kernel
def _both_directions(z: float, score: _NormalScore) -> float:
    return 3 * np.sign(_at(z, score, 0.0)[1]) + _direction(z, score)


_expect = normal_expectation(_integrand, _direction, 5)
_expect_product = normal_expectation(_product, _both_directions, 1)
