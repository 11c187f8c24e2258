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

from .norm import MeanReach, Norm

_FLOAT = types.float64
_VECTOR = types.float64[::1]
_REACH = _FLOAT(_VECTOR, _VECTOR, _VECTOR)
_SUBGRADIENT = types.void(_VECTOR, _VECTOR, _VECTOR, _FLOAT, _FLOAT, _VECTOR, _VECTOR)
_LINEARISATION = types.void(_VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR)
call_reach = caller(_REACH)
call_subgradient = caller(_SUBGRADIENT)
call_linearisation = caller(_LINEARISATION)


class CompiledAttack(NamedTuple):
    """An `Attack` as kernels take it, with the addresses of the functions that `Norm` describes. 0 is no function."""

    reach_address: int
    subgradient_address: int
    linearisation_address: int
    budgets: Array
    pairs: NDArray[np.int64]
    centring: float


@dataclass(frozen=True, eq=False)
class Attack:
    """The attack on a model with `outputs` scores."""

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

    def linearised(self, means: Array, variances: Array) -> MeanReach:
        """For normal weights of shape (outputs, columns): each contrast's mean reach, gradient and curvature."""
        if self.outputs > 1:
            first, second = self.pairs.T
            means = means[first] - means[second]
            variances = self.centring * (variances[first] + variances[second])
        return self.norm.smoothed(means, variances, self.budgets)

    def reaches(self, means: Array, variances: Array) -> Array:
        """The reach of each contrast, for flattened weights one state to a row. Exact weights have no variances."""
        if self.outputs == 1:
            return self.linearised(means, variances).reaches if variances.size else self._exact(means)
        shape = len(means), self.outputs, self.budgets.size
        first, second = self.pairs.T
        if variances.size:
            states = zip(means.reshape(shape), variances.reshape(shape), strict=True)
            found = [self.linearised(mean, variance).reaches for mean, variance in states]
        else:
            found = [self._exact(weights[first] - weights[second]) for weights in means.reshape(shape)]
        return np.reshape(found, (len(means), len(self.pairs)))

    def compiled(self, *, forecast: bool) -> CompiledAttack:
        """Compile what a forecast needs, or else what a real run needs."""
        kind = type(self.norm)
        return CompiledAttack(
            reach_address=0 if forecast else address_of(kind.reach, _REACH),
            subgradient_address=0 if forecast else address_of(kind.add_subgradient, _SUBGRADIENT),
            linearisation_address=address_of(kind.linearise, _LINEARISATION) if forecast else 0,
            budgets=self.budgets,
            pairs=self.pairs,
            centring=self.centring,
        )

    def _exact(self, contrasts: Array) -> Array:
        return self.norm.dual(contrasts * self.budgets)
