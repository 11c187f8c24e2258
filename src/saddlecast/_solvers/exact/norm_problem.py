"""The problem under a norm's attack, and the certificate that bounds its optimum from below."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import DesignMatrix, Mask

from .equations import EPSILON, NormalEquations
from .problem import ConvexProblem, DualBound, without_negligible


@dataclass(frozen=True)
class NormProblem(ConvexProblem):
    """Row i has the score (Zx)ᵢ and the reach radius·‖x[attacked]‖*.

    The columns that are not attacked are called free. A dual point u has one entry a row, which at the optimum is that
    row's slope f′. Without a ridge, it is feasible if Zᵀ(p∘u) is zero at the free columns, and elsewhere as
    `loss.dual_value` requires. A ridge allows any excess e over that, and lowers the bound by ‖e‖²/(2·ridge).
    """

    attacked: Mask
    norm: Norm
    radius: float = 0.0

    def reach(self, coefficients: Array) -> float:
        return self.radius * float(self.norm.dual(coefficients[self.attacked]))

    def worst_case(self, coefficients: Array) -> tuple[Array, float]:
        return self.design.scores(coefficients), self.reach(coefficients)

    def gradient(self, slopes: Array, coefficients: Array) -> Array:
        """That of the objective at a fixed reach."""
        return self.design.correlate(self.weights * slopes) + self.ridges * coefficients

    def select(self, keep: Mask) -> "NormProblem":
        """The problem in which the coefficients outside `keep` are held at zero."""
        return self if keep.all() else replace(self, design=self.design.select(keep), attacked=self.attacked[keep])

    def certificate(self, slopes: Array, coefficients: Array) -> DualBound:
        """The slopes, projected in the conjugate's Hessian metric until the free coefficients are stationary."""
        free = ~self.attacked
        design = self._free_design
        ridges = self.ridges[free]
        ridge_gradient = ridges * coefficients[free]
        slopes = self.loss.project_dual(slopes, self.targets)
        for attempt in range(1, 11):
            gradient = design.correlate(self.weights * slopes) + ridge_gradient
            if (np.abs(gradient) <= 2 * attempt * self._rounding(slopes)[free]).all():
                break
            if attempt == 4:
                slopes = without_negligible(slopes, self.weights)
                continue
            curvature = self.loss.curvature(slopes)
            step = NormalEquations(design, self.weights * curvature, ridges).solve(gradient)
            slopes = self.loss.project_dual(slopes - curvature * design.scores(step), self.targets)
            ridge_gradient = ridge_gradient - ridges * step
        return DualBound(slopes, self.bound(slopes, coefficients))

    def bound(self, slopes: Array, coefficients: Array) -> float:
        """A lower bound on the optimum, by weak duality. Infeasible slopes give 0, never a false bound.

        Every constraint of the dual is checked here. A column's product with the slopes is known only to its rounding
        error. That much is allowed, and the bound is lowered by its product with these coefficients.
        """
        slopes = self.loss.project_dual(slopes, self.targets)
        products, rounding = self.products(slopes)
        penalty = 0.0
        if self.ridge:
            excess = self._excess(products, slopes, coefficients)
            products = products - excess
            penalty = float(excess @ excess) / (2 * self.ridge)
        if products[~self.attacked].any() or not np.isfinite(products).all():
            return 0.0
        dual_norm = float(self.norm(products)) / self.radius if products.any() else 0.0
        error = float(rounding @ np.abs(coefficients))
        return self.loss.dual_value(slopes, self.targets, self.weights, dual_norm, error, penalty)

    def _excess(self, products: Array, slopes: Array, coefficients: Array) -> Array:
        """The part of the products that is left to the ridge: all that lies outside the attack's ball."""
        capacity = self.radius * float(self.weights @ np.abs(slopes))
        if self.loss.quadratic:  # Its reach slopes may exceed |u|, and the optimum shows by how much.
            gradient = np.where(self.attacked, self.gradient(slopes, coefficients), 0.0)
            capacity = max(capacity, float(self.norm(gradient)))
        capacity *= 1 - 1e-14  # So that the projection is inside, despite rounding.
        inside = self.norm.project(np.where(self.attacked, products, 0.0), capacity)
        return np.where(self.ridges > 0, products - inside, 0.0)

    def products(self, slopes: Array) -> tuple[Array, Array]:
        """The size of each column's product with the slopes: what is beyond its rounding error, and what is within."""
        products = np.abs(self.design.correlate(self.weights * slopes))
        rounding = np.minimum(products, (16 + np.sqrt(len(slopes))) * self._rounding(slopes))
        return products - rounding, rounding

    @cached_property
    def _free_design(self) -> DesignMatrix:
        return self.design.select(~self.attacked)

    def _rounding(self, slopes: Array) -> Array:
        return EPSILON * np.sqrt(self.weights @ slopes**2) * self.column_sizes
