"""Expectations over a standard normal: fixed rules, and an adaptive one for jumps and kinks at unknown places."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_hermitenorm

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import uncached

from ._normal import norm_pdf

Given = TypeVar("Given")

_RANGE = 8.0
_SCAN = 32
_MOST_PANELS = 120
_TOLERANCE = 1e-8  # On the two highest Legendre coefficients, which overstate a smooth panel's error by far.


def _lobatto(size: int) -> tuple[Array, Array]:
    """Nodes that include a panel's ends, so that no kink hides there; and rows for the sum and two error estimates."""
    nodes = np.concatenate([[-1.0], legendre.Legendre.basis(size - 1).deriv().roots().real, [1.0]])
    coefficients = np.linalg.inv(legendre.legvander(nodes, size - 1))
    return nodes * (1 - 1e-11), np.array([2 * coefficients[0], coefficients[-2], coefficients[-1]])


_NODES, _RULES = _lobatto(21)


@functools.cache
def gauss_hermite(size: int) -> tuple[Array, Array]:
    """Nodes and weights for the mean of a smooth function of a standard normal."""
    nodes, weights = roots_hermitenorm(size)
    return nodes, weights / weights.sum()


def normal_expectation(
    integrand: Callable[[float, Given], tuple[float, ...]], side: Callable[[float, Given], float], size: int
) -> Callable[[Given], Array]:
    """Compile `expect(given)`: the mean over z ~ N(0, 1) of `integrand(z, given)`, a tuple of `size` floats.

    Wherever `side(z, given)` changes its value the integrand may jump. Those places are found by bisection and
    become panel ends. Any other roughness is met by halving the worst panel.
    """

    @uncached
    def find_ends(given: Given, ends: Array) -> int:
        ends[0] = -_RANGE
        found = 1
        left = side(-_RANGE, given)
        for k in range(1, _SCAN + 1):
            edge = _RANGE * (2 * k / _SCAN - 1)
            right = side(edge, given)
            if right != left:
                low, high = _RANGE * (2 * (k - 1) / _SCAN - 1), edge
                for _ in range(42):
                    middle = 0.5 * (low + high)
                    low, high = (middle, high) if side(middle, given) == left else (low, middle)
                ends[found] = low
                found += 1
            if k % (_SCAN // 4) == 0:
                ends[found] = edge
                found += 1
            left = right
        return found

    @uncached
    def sum_panel(given: Given, low: float, high: float, sums: Array) -> None:
        """The rows of `sums` are the integral, its two error estimates, and the integral of the absolute value."""
        half = 0.5 * (high - low)
        for rule in range(4):
            for i in range(size):
                sums[rule, i] = 0.0
        for k in range(_NODES.size):
            z = low + half * (1 + _NODES[k])
            values = integrand(z, given)
            weight = half * norm_pdf(z)
            for i in range(size):
                for rule in range(3):
                    sums[rule, i] += _RULES[rule, k] * weight * values[i]
                sums[3, i] += _RULES[0, k] * weight * abs(values[i])

    @uncached
    def expect(given: Given) -> Array:
        lows = np.empty(_MOST_PANELS)
        highs = np.empty(_MOST_PANELS)
        errors = np.empty(_MOST_PANELS)  # Negative until it is worked out.
        sums = np.empty((_MOST_PANELS, 4, size))
        scale = np.zeros(size)
        panels = find_ends(given, lows) - 1
        for p in range(panels):
            highs[p] = lows[p + 1]
            errors[p] = -1.0
            sum_panel(given, lows[p], highs[p], sums[p])
            for i in range(size):
                scale[i] += sums[p, 3, i]
        while panels < _MOST_PANELS:
            worst = 0
            for p in range(panels):
                if errors[p] < 0:
                    errors[p] = 0.0
                    for i in range(size):
                        errors[p] = max(errors[p], (abs(sums[p, 1, i]) + abs(sums[p, 2, i])) / (scale[i] + 1e-300))
                worst = p if errors[p] > errors[worst] else worst
            if not errors[worst] > _TOLERANCE:
                break
            lows[panels] = 0.5 * (lows[worst] + highs[worst])
            highs[panels] = highs[worst]
            highs[worst] = lows[panels]
            for p in (worst, panels):
                errors[p] = -1.0
                sum_panel(given, lows[p], highs[p], sums[p])
            panels += 1
        total = np.zeros(size)
        for p in range(panels):
            for i in range(size):
                total[i] += sums[p, 0, i]
        return total

    return expect
