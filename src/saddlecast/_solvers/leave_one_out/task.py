"""Rows, a loss and an attack, as far as leaving a row out needs to know them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from saddlecast._core.checks import Array, Indices
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import Mask, Matrix, dense

from .row_losses import RowLoss

_BLOCK_CELLS = 2**20


class RowAttack(Protocol):
    """What an attacker does to raise a linear function x·v of a row."""

    @property
    def kinked(self) -> Mask:
        """The columns in which the gain is piecewise linear in v, so that weights which are zero or tied stay so."""

    def moves(self, rows: Indices, cells: Array, directions: Array) -> Array:
        """The change to each of these rows that gains most along its own direction v."""

    def curvature(self, direction: Array) -> Array | None:
        """The gain's Hessian in v, or None where it is zero."""


@dataclass(frozen=True, eq=False)
class BallAttack:
    """Any change e with ‖e/radii‖ ≤ 1, which gains ‖radii∘v‖*."""

    norm: Norm
    radii: Array

    @property
    def kinked(self) -> Mask:
        return (self.radii > 0) & self.norm.sparsifying

    def moves(self, rows: Indices, cells: Array, directions: Array) -> Array:
        return self.radii * self.norm.subgradient(self.radii * directions)

    def curvature(self, direction: Array) -> Array | None:
        if self.norm.sparsifying or not self.radii.any():
            return None
        gradient = self.radii * self.norm.subgradient(self.radii * direction)
        gain = max(float(gradient @ direction), 1e-12)  # At zero the cone's tip holds the weights still.
        return (np.diag(self.radii**2) - np.outer(gradient, gradient)) / gain


class Scorecard(NamedTuple):
    """The figures of a fit. The accuracies have a meaning only for labels."""

    adversarial_risk: float
    risk: float
    accuracy: float
    robust_accuracy: float


class Contrasts(NamedTuple):
    """Each row's contrasts: with no attack, under that of training, and under the one that is measured."""

    clean: Array
    trained: Array
    measured: Array

    def towards(self, other: "Contrasts", share: float) -> "Contrasts":
        return Contrasts(*(own + share * (others - own) for own, others in zip(self, other, strict=True)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """Minimise Σᵢ sᵢ·(c·lossᵢ + (1 − c)·attacked lossᵢ) + ½·ridge·‖W‖², for shares s of sum 1 and a clean share c.

    Coefficients have a row for each score, with the weights and then the intercept, which is zero if none is fitted.
    """

    features: Matrix
    loss: RowLoss
    shares: Array
    intercept: bool
    ridge: float
    attack: RowAttack
    measured_attack: RowAttack
    clean_share: float = 0.0
    emphasis: Array | float = 1.0
    """Each row's weight in the accuracies, with a mean of 1."""
    refit: Callable[[Indices, float], Array | None]
    """The coefficients of the exact fit to some of the rows at some ridge, or None if there is no minimiser."""
    stronger: "Callable[[float], Task] | None" = None
    """The same task with its attack stronger by about a factor. Without it, only the attacked figures hold."""

    @property
    def size(self) -> int:
        return len(self.shares)

    def blocks(self, rows: Indices, cells_in_a_row: int) -> Iterator[Indices]:
        height = max(_BLOCK_CELLS // cells_in_a_row, 16)
        return (rows[first : first + height] for first in range(0, len(rows), height))

    def directions(self, rows: Indices, coefficients: Array) -> Array:
        """Each contrast's coefficients, with shape (rows, contrasts, columns + 1). Each row may have its own fit."""
        return self.loss.contrasts[self.loss.groups[rows]] @ coefficients

    def moves(self, attack: RowAttack, rows: Indices, directions: Array) -> Array:
        """The attack on each contrast of these rows, with shape (rows, contrasts, columns)."""
        cells = dense(self.features[rows])
        return np.stack([attack.moves(rows, cells, one[:, :-1]) for one in directions.swapaxes(0, 1)], axis=1)

    def contrasts(self, rows: Indices, coefficients: Array) -> Array:
        """The three arrays of `Contrasts` for one block of rows."""
        directions = self.directions(rows, coefficients)
        weights = directions[..., :-1]
        clean = np.einsum("itj,ij->it", weights, dense(self.features[rows])) + directions[..., -1]

        def attacked(attack: RowAttack) -> Array:
            return clean + np.einsum("itj,itj->it", weights, self.moves(attack, rows, directions))

        trained = attacked(self.attack)
        return np.array(
            [clean, trained, trained if self.measured_attack is self.attack else attacked(self.measured_attack)]
        )

    def contrasts_of_fit(self, rows: Indices, coefficients: Array) -> Array:
        """The same for any number of rows, under one fit."""
        blocks = self.blocks(rows, self.loss.contrasts.shape[1] * coefficients.shape[1])
        return np.concatenate([self.contrasts(block, coefficients) for block in blocks], axis=1)

    def figures(self, contrasts: Contrasts) -> Array:
        """Each row's part in a `Scorecard`, with shape (4, rows)."""
        weights = self.size * self.shares
        risks = [weights * self.loss.values(one) for one in (contrasts.measured, contrasts.clean)]
        accuracies = [self.emphasis * np.heaviside(margins, 0.5) for margins in self.margins(contrasts)]
        return np.array(risks + accuracies)

    def margins(self, contrasts: Contrasts) -> Array:
        """Without the attack and under it, with shape (2, rows)."""
        return np.array([self.loss.margins(contrasts.clean), self.loss.margins(contrasts.measured)])

    def mean_loss(self, contrasts: Contrasts) -> float:
        """That of training, without the ridge."""
        losses = (1 - self.clean_share) * self.loss.values(contrasts.trained)
        if self.clean_share:
            losses += self.clean_share * self.loss.values(contrasts.clean)
        return float(self.shares @ losses)
