import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel

from ._loss import Loss, Moments, Parameters
from ._normal import norm_cdf, norm_pdf
from ._quadrature import gauss_hermite


@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(−label·score)), for labels +1 and −1. The attack takes its reach off the margin."""

    name = "logistic"
    _needs_labels = _bounded_slope = True
    _attains_minimum = False

    @staticmethod
    def _worst(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]:
        x = reach - target * score
        small = math.exp(-abs(x))
        return max(x, 0.0) + math.log1p(small), -target * (1.0 if x > 0 else small) / (1 + small)

    def _expectations(self, means: Array, stds: Array, targets: Array, reach: float, tolerance: float) -> Array:
        """Gauss–Hermite rules over whole arrays, with more nodes for wider scores."""
        digits = math.log(10 / tolerance)
        dtype, table = np.float32 if digits < 12 else np.float64, np.empty((5, means.size))
        # Wide scores share a rule with those within a factor of 2, and all narrow ones share one.
        levels = np.frexp(np.fmin(stds, 10).clip(0.4))[1]
        for level in range(levels.min(), levels.max() + 1):
            rows = np.flatnonzero(levels == level) if levels.min() < levels.max() else slice(None)
            widest = stds[rows].max(initial=1e-300)
            if not widest < 10 or (size := _rule_size(widest, digits)) > 150:
                table[:, rows] = super()._expectations(means[rows], stds[rows], targets[rows], reach, tolerance)
                continue
            nodes, weights = (one.astype(dtype) for one in gauss_hermite(size))
            x = nodes[:, None] * stds[rows].astype(dtype) + (reach - targets[rows] * means[rows]).astype(dtype)
            small = np.exp(np.maximum(-np.abs(x), math.log(np.finfo(dtype).tiny) / 2))
            large = 1 / (1 + small)
            probability = np.maximum(small, x > 0) * large
            # NumPy's log is several times faster than its log1p. Bounds keep the digits that it loses near 1.
            table[0, rows] = weights @ (np.maximum(x, 0) + np.minimum(np.maximum(-np.log(large), small * large), small))
            table[2, rows], table[4, rows] = weights @ (small * large * large), weights @ (probability * probability)
            table[3, rows] = weights @ probability
        table[1] = -targets * table[3]
        return table

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        centre = reach - target * mean
        value, error, curvature, squared_slope = _narrow(centre, std) if std < 10 else _wide(centre, std)
        return value, -target * error, curvature, error, squared_slope


def _rule_size(std: float, digits: float) -> int:
    """The number n of Gauss–Hermite nodes for an error of about exp(−digits).

    Poles at ±iπ/std make the error fall like exp(−2π√n/std), which gives the last term. The first is for the Taylor
    error of a narrow score, and its constants are tuned.
    """
    return math.ceil(digits / (2 * math.log(2 + 3.5 / std)) + (digits * std / (2 * math.pi)) ** 2)


# Both rules below give E softplus(x), E P, E P(1 - P) and E P² for a normal x and P = sigmoid(x). They are trapezoid
# rules, whose error falls like exp(-2π²/step) when the integrand's nearest poles are at ±iπ.


@kernel
def _narrow(centre: float, std: float) -> tuple[float, float, float, float]:
    """Sum over the normal's own nodes. Far below zero, the integrands' mass moves up by as much as 2·std."""
    step = 1 / math.hypot(1 / 0.8, std / 0.66)
    z, last = -7.2, 7.2 + min(max(-centre / std, 0.0), 2 * std)
    weight, ratio, shrink = step * norm_pdf(z), math.exp(-step * (z + 0.5 * step)), math.exp(-step * step)
    value = error = curvature = squared_slope = 0.0
    while z < last:
        x = centre + std * z
        small = math.exp(-abs(x))
        large = 1 / (1 + small)
        probability = large if x > 0 else small * large
        value += weight * (max(x, 0.0) + math.log1p(small))
        error += weight * probability
        curvature += weight * small * large * large
        squared_slope += weight * probability * probability
        z, weight, ratio = z + step, weight * ratio, ratio * shrink
    return value, error, curvature, squared_slope


@kernel
def _wide(centre: float, std: float) -> tuple[float, float, float, float]:
    """Sum over the logistic density's nodes: softplus and sigmoid are a ramp and a step, blurred by that density."""
    value = error = curvature = 0.0
    for k in range(-60, 61):
        weight, z = 0.15 / math.cosh(0.3 * k) ** 2, (centre - 0.6 * k) / std
        value += weight * std * (z * norm_cdf(z) + norm_pdf(z))
        error += weight * norm_cdf(z)
        curvature += weight * norm_pdf(z) / std
    return value, error, curvature, max(error - curvature, 0.0)
