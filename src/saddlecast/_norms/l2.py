"""The ℓ2 attack, whose dual norm is ‖w‖₂."""

import numpy as np

from saddlecast._core.checks import Array

from .norm import CompiledNorm, MeanReach, Norm


class L2(Norm):
    name = "l2"
    symbol = "ℓ2"
    description = "the length of the change to a row"
    order = 2
    dual_order = 2
    rotation_invariant = True
    sparsifying = False

    def default_radius(self, variances: Array, rows: float) -> float:
        return float(np.sqrt(np.pi / 2 * variances.sum() / rows)) / 2

    def subgradient(self, weights: Array) -> Array:
        lengths = self(weights)[..., None]
        return weights / np.where(lengths > 0, lengths, 1.0)

    def project(self, perturbations: Array, radius: float) -> Array:
        lengths = self(perturbations)[..., None]
        return perturbations * np.divide(radius, lengths, out=np.ones_like(lengths), where=lengths > radius)

    def compiled(self, size: int) -> CompiledNorm:
        from .kernels import CompiledL2

        return CompiledL2(size)

    def smoothed(self, means: Array, variances: Array, budgets: Array) -> MeanReach:
        """In many dimensions ρ² concentrates on its mean Σr²(m² + v), and the Hessian is r²/ρ but for one direction."""
        reaches = np.sqrt(np.abs((means * means + variances) @ budgets**2))
        curvatures = budgets**2 / np.where(reaches > 0, reaches, np.inf)[..., None]
        return MeanReach(reaches, curvatures * means, curvatures)

    @staticmethod
    def reach(plus: Array, minus: Array, budgets: Array) -> float:
        total = 0.0
        for j in range(budgets.size):
            total += (budgets[j] * (plus[j] - minus[j])) ** 2
        return np.sqrt(total)

    @staticmethod
    def add_subgradient(
        plus: Array, minus: Array, budgets: Array, reach: float, weight: float, to_plus: Array, to_minus: Array
    ) -> None:
        scale = weight / reach if reach > 0 else 0.0
        for j in range(budgets.size):
            term = scale * budgets[j] ** 2 * (plus[j] - minus[j])
            to_plus[j] += term
            to_minus[j] -= term

    @staticmethod
    def linearise(means: Array, variances: Array, budgets: Array, p: Array, h: Array, residual: Array) -> None:
        total = 0.0
        for j in range(budgets.size):
            total += budgets[j] ** 2 * (means[j] ** 2 + variances[j])
        scale = 1 / np.sqrt(total) if total > 0 else 0.0
        for j in range(budgets.size):
            curvature = scale * budgets[j] ** 2
            h[j] = curvature
            p[j] = curvature * means[j]
            residual[j] = 0.0
