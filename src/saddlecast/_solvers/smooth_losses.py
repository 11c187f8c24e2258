"""The squared and logistic losses on NumPy arrays, with their duals, for the deterministic solvers.

Each is the vectorised form of its namesake in `losses`. They stand apart because that package imports Numba, which
an exact fit does without.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import expit, xlog1py, xlogy

from saddlecast._core.checks import Array


class SmoothLoss(ABC):
    """A convex loss f(score, target), at the worst score within `reach` of each one given."""

    name: ClassVar[str]
    max_curvature: ClassVar[float]  # sup f″
    of_margin: ClassVar[bool]  # It falls to 0 as target·score grows, so separable rows leave it no minimiser.
    quadratic: ClassVar[bool]  # Without an attack, one Newton step minimises it.

    @abstractmethod
    def value(self, scores: Array, targets: Array, reach: Array | float = 0.0) -> Array:
        """f."""

    @abstractmethod
    def slope(self, scores: Array, targets: Array, reach: Array | float = 0.0) -> Array:
        """u = f′. The attack moves the score the way that u points, so |u| is the derivative in the reach."""

    @abstractmethod
    def curvature(self, slopes: Array) -> Array:
        """f″ where f′ = u. It is also 1/f*″(u), for the convex conjugate f*."""

    @abstractmethod
    def project_dual(self, slopes: Array, targets: Array) -> Array:
        """The nearest point in the domain of f*."""

    @abstractmethod
    def conjugate(self, slopes: Array, targets: Array, reach_slopes: Array) -> Array:
        """f*(u, a), the conjugate in the score and the reach together, where it is finite. That needs a ≥ |u|."""

    @abstractmethod
    def dual_value(
        self, slopes: Array, targets: Array, weights: Array, dual_norm: float, error: float, penalty: float = 0.0
    ) -> float:
        """A lower bound on the least Σ pᵢ f, for weights p of sum 1, from u in the domain of f*; 0 if u gives none.

        The dual maximises −Σ pᵢ f*(uᵢ, aᵢ) − `penalty` subject to `dual_norm` = ‖Xᵀ(p∘u)‖/δ ≤ Σ pᵢaᵢ. The penalty,
        from a ridge, grows with the square of u. Rounding may have added `error` to the value.
        """


class SquaredLoss(SmoothLoss):
    """f = ½(|score − y| + reach)², with f* = u·y + ½a²."""

    name = "squared"
    max_curvature = 1.0
    of_margin = False
    quadratic = True

    def value(self, scores: Array, targets: Array, reach: Array | float = 0.0) -> Array:
        return (np.abs(scores - targets) + reach) ** 2 / 2

    def slope(self, scores: Array, targets: Array, reach: Array | float = 0.0) -> Array:
        return scores - targets + np.copysign(reach, scores - targets)

    def curvature(self, slopes: Array) -> Array:
        return np.ones_like(slopes)

    def project_dual(self, slopes: Array, targets: Array) -> Array:
        return slopes

    def conjugate(self, slopes: Array, targets: Array, reach_slopes: Array) -> Array:
        return slopes * targets + reach_slopes**2 / 2

    def dual_value(
        self, slopes: Array, targets: Array, weights: Array, dual_norm: float, error: float, penalty: float = 0.0
    ) -> float:
        # The best a is max(|u|, τ) for the least feasible τ, by Newton's method. The best scale of u is a closed form.
        sizes = np.abs(slopes)
        floor = 0.0
        if dual_norm > weights @ sizes:
            floor = dual_norm
            for _ in range(50):
                excess = weights @ np.maximum(sizes, floor) - dual_norm
                if excess <= 1e-13 * dual_norm:
                    break
                floor -= float(excess / (weights @ (sizes <= floor)))
        linear = -float(weights @ (slopes * targets)) - error
        return linear**2 / (2 * float(weights @ np.maximum(sizes, floor) ** 2) + 4 * penalty) if linear > 0 else 0.0


class LogisticLoss(SmoothLoss):
    """f = log(1 + exp(reach − y·score)) for y = ±1, with f* = a log a + (1 − a) log(1 − a) at a = −y·u in [0, 1]."""

    name = "logistic"
    max_curvature = 0.25
    of_margin = True
    quadratic = False

    def value(self, scores: Array, targets: Array, reach: Array | float = 0.0) -> Array:
        exponents = reach - targets * scores
        return np.maximum(exponents, 0) + np.log1p(np.exp(-np.abs(exponents)))

    def slope(self, scores: Array, targets: Array, reach: Array | float = 0.0) -> Array:
        return -targets * expit(reach - targets * scores)

    def curvature(self, slopes: Array) -> Array:
        return np.abs(slopes) * (1 - np.abs(slopes))

    def project_dual(self, slopes: Array, targets: Array) -> Array:
        return -targets * np.clip(-targets * slopes, 0, 1)

    def conjugate(self, slopes: Array, targets: Array, reach_slopes: Array) -> Array:
        return xlogy(reach_slopes, reach_slopes) + xlog1py(1 - reach_slopes, -reach_slopes)

    def dual_value(
        self, slopes: Array, targets: Array, weights: Array, dual_norm: float, error: float, penalty: float = 0.0
    ) -> float:
        sizes = np.abs(slopes)
        if dual_norm > weights @ sizes:
            return 0.0
        return max(-float(weights @ self.conjugate(slopes, targets, sizes)) - error - penalty, 0.0)
