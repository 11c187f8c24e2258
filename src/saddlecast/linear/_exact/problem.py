"""One convex problem, the certificate that bounds its optimum from below, and what a solver returns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._checks import Array
from .._norms import attack_norm, dual_norm
from .design import Design, Mask
from .equations import EPSILON, NormalEquations
from .losses import Loss, Squared


@dataclass(frozen=True)
class Limits:
    """When to stop: `tol` is the relative gap that counts as success."""

    tol: float
    max_iter: int

    @property
    def aim(self) -> float:
        """The gap to try for. Two more digits cost about one iteration, and settle which coefficients are zero."""
        return max(self.tol / 100, 1e-14)


@dataclass(frozen=True)
class Solution:
    """Coefficients with their objective, and the dual point whose bound no coefficients can beat."""

    coefficients: Array
    objective: float
    slopes: Array
    bound: float
    iterations: int
    separable: bool = False
    """Whether the coefficients withstand the attack on every row, so that no minimiser exists."""


@dataclass(frozen=True)
class Problem:
    """Minimise loss(Z x, radius·‖x[attacked]‖*) over x. The columns that are not attacked are called free."""

    design: Design
    loss: Loss
    attacked: Mask
    norm: str
    radius: float

    def reach(self, coefficients: Array) -> float:
        return self.radius * float(dual_norm(coefficients[self.attacked], self.norm))

    def objective(self, coefficients: Array) -> float:
        return self.loss.value(self.design.scores(coefficients), self.reach(coefficients))

    def margin(self, coefficients: Array) -> float:
        """The least worst-case margin of any row. It is positive only for a classifier that separates the classes."""
        if isinstance(self.loss, Squared):
            return 0.0
        scores = self.loss.targets * self.design.scores(coefficients)
        return float(scores.min() - self.reach(coefficients) - 1e-12 * (self.column_sizes @ np.abs(coefficients)))

    def select(self, keep: Mask) -> "Problem":
        """The problem in which the coefficients outside `keep` are held at zero."""
        return self if keep.all() else replace(self, design=self.design.select(keep), attacked=self.attacked[keep])

    def gap(self, objective: float, bound: float) -> float:
        """The relative duality gap, less what rounding alone accounts for."""
        excess = objective - bound - self.loss.resolution(objective)
        return excess / objective if excess > 0 else 0.0

    def bound(self, slopes: Array, coefficients: Array) -> float:
        """A lower bound on the optimum, from any slopes whatever: poor ones give a poor bound, never a false one.

        The slopes are first made orthogonal to the free columns, and then every constraint of the dual is checked. A
        product of a column with the slopes is known only to its rounding error. That much is forgiven, and the bound is
        lowered by what it could be worth at these coefficients.
        """
        weights, free = self.loss.weights, ~self.attacked
        slopes, freedom = self.loss.admit(slopes)
        for _ in range(3):
            products = self._free_design.correlate(weights * slopes)
            if (np.abs(products) <= 2 * self._rounding(slopes)[free]).all():
                break
            move = NormalEquations(self._free_design, weights * freedom).solve(products)
            slopes, freedom = self.loss.admit(slopes - freedom * self._free_design.scores(move))

        products = np.abs(self.design.correlate(weights * slopes))
        forgiven = np.minimum(products, (16 + np.sqrt(len(slopes))) * self._rounding(slopes))
        products -= forgiven
        if products[free].any() or not np.isfinite(products).all():
            return 0.0
        pull = attack_norm(products, self.norm) / self.radius if products.any() else 0.0
        return self.loss.bound(slopes, pull, doubt=float(forgiven @ np.abs(coefficients)))

    @cached_property
    def column_sizes(self) -> Array:
        """The root mean square of each column."""
        return np.sqrt(self.design.squares(self.loss.weights))

    @cached_property
    def _free_design(self) -> Design:
        return self.design.select(~self.attacked)

    def _rounding(self, slopes: Array) -> Array:
        return EPSILON * np.sqrt(self.loss.weights @ slopes**2) * self.column_sizes
