"""A point, with the values of the functions and the constraints there, and their derivatives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array

from .functions import Matrix, Output

_PROBES = 4  # Random products for each estimate of the Jacobian's column norms. Tuned.


@dataclass(frozen=True)
class Evaluation:
    """The rows at x: first the functions F, of which there are `cases`, and then the constraints c ≤ 0."""

    x: Array
    values: Array
    cases: int
    outputs: list[Output]
    """What each of the user's functions returned, from which its derivatives are taken."""

    @property
    def worst(self) -> float:
        """max F."""
        return float(self.values[: self.cases].max())

    @property
    def slacks(self) -> Array:
        """max F − F, and then −c."""
        return np.append(self.worst - self.values[: self.cases], -self.values[self.cases :])

    @property
    def violations(self) -> Array:
        return np.maximum(self.values[self.cases :], 0.0)


@dataclass(frozen=True)
class Linearisation(Evaluation):
    """The same with the rows' Jacobian J: as the product y ↦ Jᵀy, and perhaps as a matrix."""

    vjp: Callable[[Array], Array]
    jacobian: Array | None
    normals: Matrix
    """The constraints' rows of J, which are always a matrix, dense or sparse."""
    gradient_error: Callable[[Array], Array]
    """From y to how far finite differences may have moved each entry of Jᵀy."""

    def rows(self, indices: NDArray[np.intp]) -> Array:
        """These rows of J. Without a matrix, each costs one product."""
        if self.jacobian is not None:
            return self.jacobian[indices]
        return np.array([self.vjp(np.eye(1, self.values.size, index)[0]) for index in indices])

    def function_norms(self, multipliers: Array) -> Array:
        """‖diag(y)·J‖ by column, over ‖y‖, for the functions alone. Gaussian probes estimate it where that is cheaper.

        The multipliers enter squared, so that a very steep function with a tiny one does not set the scale.
        """
        normalised = multipliers[: self.cases] / np.linalg.norm(multipliers[: self.cases])
        support = np.flatnonzero(normalised)
        if self.jacobian is not None or support.size <= _PROBES:
            return np.sqrt(normalised[support] ** 2 @ self.rows(support) ** 2)
        probes = np.zeros((_PROBES, multipliers.size))
        probes[:, : self.cases] = normalised * np.random.default_rng(0).standard_normal((_PROBES, self.cases))
        return np.sqrt(np.mean([self.vjp(probe) ** 2 for probe in probes], axis=0))

    def constraint_norms(self, weights: Array) -> Array:
        """‖diag(weights)·J‖ by column, for the constraints alone."""
        return np.sqrt(weights**2 @ self.normals**2)
