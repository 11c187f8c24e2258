"""What a norm offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from saddlecast._core.checks import Array


class CompiledNorm(Protocol):
    """A dual norm as kernels take it. Its methods go weight by weight, so that a pass can do other work too."""

    @property
    def size(self) -> int:
        """How many weights it covers. Those after them are not attacked."""

    def shrunk(self, weight: float, shrinkage: float, decay: float, dual_norm: float) -> float:
        """That weight of x − shrinkage·∂‖x‖* − decay·x, where ‖x‖* is `dual_norm`."""

    def summand(self, weight: float) -> float:
        """That weight's term in the sum that `from_sum` takes."""

    def from_sum(self, total: float) -> float:
        """‖x‖*, from the sum of the summands."""


class MeanReach(NamedTuple):
    """For independent normal weights w, the means of ρ = ‖r∘w‖* and of its derivatives."""

    reaches: Array  # ρ
    gradients: Array  # p
    curvatures: Array  # h, the diagonal part of the Hessian.


@dataclass(frozen=True)
class Norm(ABC):
    """An ℓp norm. By Hölder's inequality, an attack with ‖e‖ ≤ δ moves the score ⟨a + e, w⟩ by at most δ‖w‖*.

    Each method acts along the last axis.
    """

    name: ClassVar[str]
    symbol: ClassVar[str]  # As reports print it.
    description: ClassVar[str]  # What it measures of a change to a table's row, in a report's words.
    order: ClassVar[float]  # p
    dual_order: ClassVar[float]  # q, with 1/p + 1/q = 1
    rotation_invariant: ClassVar[bool]
    sparsifying: ClassVar[bool]  # ‖w‖* is a sum over coordinates, and sets some to exactly zero.

    def __call__(self, perturbations: Array) -> Array:
        """‖e‖."""
        order = self.order if np.size(perturbations) else 1  # NumPy 2.0 has no ∞-norm of an empty vector.
        return np.linalg.norm(perturbations, order, axis=-1)

    def dual(self, weights: Array) -> Array:
        """‖w‖*."""
        return np.linalg.norm(weights, self.dual_order, axis=-1)

    def euclidean_radius(self, dimension: int) -> float:
        """The greatest ‖e‖₂ with ‖e‖ ≤ 1, which is d^(1/2 − 1/p) for p ≥ 2."""
        return float(dimension ** max(0.5 - 1 / self.order, 0))

    @abstractmethod
    def default_radius(self, variances: Array, rows: float) -> float:
        """A share of the radius at which a fit to pure noise is zero: about √(π/2)·E‖g‖, for g ~ N(0, variances/rows).

        The share is tuned, to predict as well as a cross-validated ridge on real data.
        """

    @abstractmethod
    def subgradient(self, weights: Array) -> Array:
        """The least subgradient of ‖w‖*. It is also the perturbation of norm 1 that raises the score most."""

    @abstractmethod
    def project(self, perturbations: Array, radius: float) -> Array:
        """The Euclidean projection onto the ball ‖e‖ ≤ radius."""

    @abstractmethod
    def compiled(self, size: int) -> CompiledNorm:
        """The dual norm of the first `size` weights, for kernels."""

    @abstractmethod
    def smoothed(self, means: Array, variances: Array, budgets: Array) -> MeanReach:
        """The reach ρ = ‖r∘w‖*, averaged over independent normal w with means m and variances v. `budgets` is r."""

    # Numba compiles the rest. Each takes vectors, and the first two take w as the difference of two.

    @staticmethod
    @abstractmethod
    def reach(plus: Array, minus: Array, budgets: Array) -> float:
        """ρ."""

    @staticmethod
    @abstractmethod
    def add_subgradient(
        plus: Array, minus: Array, budgets: Array, reach: float, weight: float, to_plus: Array, to_minus: Array
    ) -> None:
        """Add weight·∂ρ to the gradients of both vectors."""

    @staticmethod
    @abstractmethod
    def linearise(means: Array, variances: Array, budgets: Array, p: Array, h: Array, residual: Array) -> None:
        """Write p and h of `smoothed`, and the variance of ∂ρ that the line p + h·(w − m) leaves out."""
