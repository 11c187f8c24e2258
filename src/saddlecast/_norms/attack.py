"""An attack on a linear model with one score or several: a norm, and a budget for each column.

The attack moves the difference of two classes' scores by the reach ρ = ‖r∘(wⱼ − w_c)‖*. A model with one score has one
such contrast, the weights themselves.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import address_of, caller

from .norm import Norm

_FLOAT, _VECTOR = types.float64, types.float64[::1]
_REACH = _FLOAT(_VECTOR, _VECTOR, _VECTOR)
_SUBGRADIENT = types.void(_VECTOR, _VECTOR, _VECTOR, _FLOAT, _FLOAT, _VECTOR, _VECTOR)
_LINEARISATION = types.void(_VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR)
call_reach, call_subgradient, call_linearisation = caller(_REACH), caller(_SUBGRADIENT), caller(_LINEARISATION)


class CompiledAttack(NamedTuple):
    """The addresses of a norm's functions, which `Norm` describes."""

    reach_address: int
    subgradient_address: int
    linearisation_address: int
    budgets: Array
    pairs: NDArray[np.int64]
    centring: float


@dataclass(frozen=True, eq=False)
class Attack:
    norm: Norm
    budgets: Array  # r
    outputs: int

    @cached_property
    def pairs(self) -> NDArray[np.int64]:
        """The classes (j, c) of each contrast. A lone score is set against a further one, which is always zero."""
        return np.column_stack(np.triu_indices(max(self.outputs, 2), 1)).astype(np.int64)

    @cached_property
    def contrasts(self) -> Array:
        """The matrix that takes the outputs to their contrasts."""
        identity = np.eye(max(self.outputs, 2))[:, : self.outputs]
        return identity[self.pairs[:, 0]] - identity[self.pairs[:, 1]]

    @property
    def centring(self) -> float:
        """The k classes' gradients sum to zero, so their weights differ as if each had k/(k − 1) times its variance."""
        return self.outputs / max(self.outputs - 1, 1)

    def linearised(self, means: Array, variances: Array) -> tuple[Array, Array, Array]:
        """For normal weights of shape (outputs, columns): each contrast's mean reach, gradient and curvature."""
        if self.outputs > 1:
            first, second = self.pairs.T
            means, variances = means[first] - means[second], self.centring * (variances[first] + variances[second])
        return self.norm.smoothed(means, variances, self.budgets)

    def reaches(self, means: Array, variances: Array) -> Array:
        """The reach of each contrast, for flattened weights one state to a row. Exact weights have no variances."""
        if self.outputs == 1:
            return self.norm.smoothed(means, variances, self.budgets)[0] if variances.size else self._exact(means)
        shape, (first, second) = (len(means), self.outputs, self.budgets.size), self.pairs.T
        if variances.size:
            found = [
                self.linearised(*state)[0] for state in zip(means.reshape(shape), variances.reshape(shape), strict=True)
            ]
        else:
            found = [self._exact(weights[first] - weights[second]) for weights in means.reshape(shape)]
        return np.reshape(found, (len(means), len(first)))

    def compiled(self, *, forecast: bool) -> CompiledAttack:
        kind = type(self.norm)
        if forecast:
            addresses = 0, 0, address_of(kind.linearise, _LINEARISATION)
        else:
            addresses = address_of(kind.reach, _REACH), address_of(kind.add_subgradient, _SUBGRADIENT), 0
        return CompiledAttack(*addresses, self.budgets, self.pairs, self.centring)

    def _exact(self, contrasts: Array) -> Array:
        return self.norm.dual(contrasts * self.budgets)
