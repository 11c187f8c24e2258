"""The ℓ∞ attack, whose dual norm is ‖w‖₁."""

import numpy as np
from scipy.special import erf

from saddlecast._core.checks import Array

from .norm import CompiledNorm, MeanReach, Norm


class Linf(Norm):
    name = "linf"
    symbol = "ℓ∞"
    description = "the largest change to any one column"
    order = np.inf
    dual_order = 1
    rotation_invariant = False
    sparsifying = True

    def default_radius(self, variances: Array, rows: float) -> float:
        if not variances.size:
            return 0.0
        return float(np.sqrt(np.pi * np.log(2 * len(variances)) * variances.max() / rows)) / 4

    def subgradient(self, weights: Array) -> Array:
        return np.sign(weights)

    def project(self, perturbations: Array, radius: float) -> Array:
        return np.clip(perturbations, -radius, radius)

    def compiled(self, size: int) -> CompiledNorm:
        from .kernels import CompiledLinf

        return CompiledLinf(size)

    def smoothed(self, means: Array, variances: Array, budgets: Array) -> MeanReach:
        """With z = m/√v, a weight's mean sign is S = erf(z/√2), and h = 2rφ(z)/√v. Then ρ = Σ(pm + hv)."""
        stds = np.sqrt(variances.clip(0))
        z = np.clip(means / (stds + 1e-150), -30, 30)
        gradients = budgets * erf(z / np.sqrt(2))
        curvatures = budgets * np.sqrt(2 / np.pi) * np.exp(-0.5 * z * z) / np.where(stds > 0, stds, np.inf)
        reaches = np.sum(gradients * means + curvatures * variances, axis=-1)
        return MeanReach(reaches, gradients, curvatures)

    @staticmethod
    def reach(plus: Array, minus: Array, budgets: Array) -> float:
        total = 0.0
        for j in range(budgets.size):
            total += budgets[j] * abs(plus[j] - minus[j])
        return total

    @staticmethod
    def add_subgradient(
        plus: Array, minus: Array, budgets: Array, reach: float, weight: float, to_plus: Array, to_minus: Array
    ) -> None:
        for j in range(budgets.size):
            size = weight * budgets[j]
            difference = plus[j] - minus[j]
            up = size if difference > 0 else 0.0
            down = size if difference < 0 else 0.0
            term = up - down
            to_plus[j] += term
            to_minus[j] -= term

    @staticmethod
    def linearise(means: Array, variances: Array, budgets: Array, p: Array, h: Array, residual: Array) -> None:
        """The library's exp and erf would keep this loop scalar. These forms of them are good to about 1e-6."""
        for j in range(budgets.size):
            inverse_std = 1 / np.sqrt(variances[j] + 1e-200)
            z = min(abs(means[j]) * inverse_std, 6.0)
            x = -z * z / 128
            bell = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))
            for _ in range(6):  # exp(−z²/2) is the 64th power of exp(x).
                bell *= bell
            t = 1 / (1 + 0.3275911 / np.sqrt(2) * z)  # Abramowitz and Stegun's formula 7.1.26.
            tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
            noisy = 1.0 if variances[j] > 0 and z < 6 else 0.0
            sign = 1 - noisy * tail * bell if z > 0 else 0.0
            twice_density = noisy * np.sqrt(2 / np.pi) * bell
            p[j] = budgets[j] * np.copysign(sign, means[j])
            h[j] = budgets[j] * twice_density * inverse_std
            residual[j] = noisy * budgets[j] ** 2 * max(1 - sign * sign - twice_density * twice_density, 0.0)
