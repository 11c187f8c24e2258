import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel

from ._loss import Loss, Moments, Parameters
from ._normal import norm_cdf, norm_pdf
from ._quadrature import gauss_hermite

_WIDE = 10.0  # The std from which the logistic density is the narrower of the two.
_MOST_NODES = 150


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

    def _risks(self, scores: Array, targets: Array, reaches: Array) -> Array:
        """NumPy's exp and log1p take whole vectors at a time, and a kernel's do not."""
        x = reaches[:, None] - targets * scores
        ramps = np.maximum(x, 0).mean(axis=1)
        np.copysign(x, -1, out=x)
        return ramps + np.log1p(np.exp(x, out=x), out=x).mean(axis=1)

    def _expectations(self, means: Array, stds: Array, targets: Array, reach: float, tolerance: float) -> Array:
        """Gauss–Hermite rules over whole arrays, with more nodes for wider scores."""
        digits = math.log(10 / tolerance)
        table = np.empty((5, means.size))
        # Wide scores share a rule with those within a factor of 2, and all narrow ones share one.
        _, levels = np.frexp(np.fmin(stds, _WIDE).clip(0.4))
        for level in range(levels.min(), levels.max() + 1):
            rows = np.flatnonzero(levels == level) if levels.min() < levels.max() else slice(None)
            widest = stds[rows].max(initial=1e-300)
            if widest < _WIDE and _rule_size(widest, digits) <= _MOST_NODES:
                table[:, rows] = _by_rule(means[rows], stds[rows], targets[rows], reach, widest, digits)
            else:
                table[:, rows] = super()._expectations(means[rows], stds[rows], targets[rows], reach, tolerance)
        return table

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        centre = reach - target * mean
        value, error, curvature, squared_slope = _narrow(centre, std) if std < _WIDE else _wide(centre, std)
        return Moments(value, -target * error, curvature, error, squared_slope)

    @staticmethod
    def _slope_product(
        mean: float, std: float, target: float, reach: float, parameters: Parameters, clean: Moments, attacked: Moments
    ) -> float:
        """By partial fractions, P(x)·P(x + ρ) = (P(x) − e^−ρ·P(x + ρ))/(1 − e^−ρ) for the sigmoid P.

        That cancels as ρ → 0, where the inequalities of Cauchy–Schwarz and of Cassels close in on the answer.
        """
        most = math.sqrt(clean.squared_slope * attacked.squared_slope)
        if reach == 0:
            return most
        product = (clean.abs_slope - math.exp(-reach) * attacked.abs_slope) / -math.expm1(-reach)
        return min(max(product, most / math.cosh(reach / 2)), most)


def _by_rule(means: Array, stds: Array, targets: Array, reach: float, widest: float, digits: float) -> Array:
    """The `Moments` as five rows, by the one Gauss–Hermite rule that suits the widest score."""
    dtype = np.float32 if digits < 12 else np.float64
    nodes, weights = (one.astype(dtype) for one in gauss_hermite(_rule_size(widest, digits)))
    x = nodes[:, None] * stds.astype(dtype) + (reach - targets * means).astype(dtype)
    small = np.exp(np.maximum(-np.abs(x), math.log(np.finfo(dtype).tiny) / 2))
    large = 1 / (1 + small)
    probability = np.maximum(small, x > 0) * large
    # NumPy's log is several times faster than its log1p. Bounds keep the digits that it loses near 1.
    log1p = np.minimum(np.maximum(-np.log(large), small * large), small)
    risk = weights @ (np.maximum(x, 0) + log1p)
    error = weights @ probability
    curvature = weights @ (small * large * large)
    return np.array([risk, -targets * error, curvature, error, weights @ (probability * probability)])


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
    z = -7.2
    last = 7.2 + min(max(-centre / std, 0.0), 2 * std)
    weight = step * norm_pdf(z)
    ratio = math.exp(-step * (z + 0.5 * step))  # Of the next weight to this one.
    shrink = math.exp(-step * step)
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
        z += step
        weight *= ratio
        ratio *= shrink
    return value, error, curvature, squared_slope


@kernel
def _wide(centre: float, std: float) -> tuple[float, float, float, float]:
    """Sum over the logistic density's nodes: softplus and sigmoid are a ramp and a step, blurred by that density."""
    value = error = curvature = 0.0
    for k in range(-60, 61):
        weight = 0.15 / math.cosh(0.3 * k) ** 2
        z = (centre - 0.6 * k) / std
        value += weight * std * (z * norm_cdf(z) + norm_pdf(z))
        error += weight * norm_cdf(z)
        curvature += weight * norm_pdf(z) / std
    return value, error, curvature, max(error - curvature, 0.0)
