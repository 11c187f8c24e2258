"""Approximate leave-one-out (Rad and Maleki, 2020): one Newton step from the exact fit, for each row left out.

    ΔWᵢ = (H − RᵢᵀRᵢ)⁻¹∇ᵢ

H is the objective's Hessian, and ∇ᵢ and RᵢᵀRᵢ are the gradient and the Hessian of row i's term. By Woodbury's identity
one factor of H serves every row. The step keeps to the face of the attack's norm on which the fit lies: weights that
are zero or tied stay so.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from saddlecast._core.checks import Array, Indices
from saddlecast._solvers.design.matrix import dense, inverse_root

from .row_losses import Derivatives
from .task import Contrasts, Task

_TIED = 1e-4  # Weights this close, relative to the largest, are taken to be equal.
_DAMPING = 1e-9  # Added to H at a unit diagonal, for columns that depend on others.
_MOST_LEVERAGE = 0.99


class LeftOut(NamedTuple):
    contrasts: Contrasts
    leverages: Array
    """The share of the curvature along a row that is its own. Near 1, one step cannot tell where its score goes."""


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A task at its exact fit. A row's terms are its attacked contrasts, and then any clean ones that it trains on."""

    task: Task
    coefficients: Array

    @cached_property
    def fitted(self) -> Contrasts:
        return Contrasts(*self.task.contrasts_of_fit(self._all_rows, self.coefficients))

    @property
    def variables(self) -> int:
        return self._basis.shape[1]

    def terms(self, contrasts: Contrasts) -> Array:
        return np.hstack([contrasts.trained, contrasts.clean]) if self.task.clean_share else contrasts.trained

    @cached_property
    def slopes(self) -> Array:
        """∂lossᵢ/∂term. For rows that rest on a kink, they are those that make the objective's gradient zero."""
        task = self.task
        below, above, _ = self._derivatives
        slopes = (below + above) / 2
        jumps = above - below
        resting = np.flatnonzero(np.abs(jumps).sum(axis=1) > 1e-3 * np.abs(slopes).sum(axis=1).mean())
        if resting.size and self.variables:
            weighted = (task.shares[:, None] * slopes)[:, None]
            gradient = sum(self._combined(rows, weighted[rows]).sum(axis=(0, 1)) for rows in self._blocks())
            gradient += (task.ridge * self._is_weight * self.coefficients).ravel() @ self._basis
            effects = self._combined(resting, (task.shares[:, None] * jumps)[resting, None])[:, 0]
            along = linalg.lstsq(effects.T, -gradient, lapack_driver="gelsy")[0]
            slopes[resting] += np.clip(along, -0.5, 0.5)[:, None] * jumps[resting]
        return slopes

    def left_out(self) -> LeftOut:
        """Each row's contrasts under the fit without it."""
        task = self.task
        if not self.variables:
            return LeftOut(self.fitted, np.zeros(task.size))
        roots = np.sqrt(task.shares)[:, None, None] * self._derivatives.roots
        mixtures = np.concatenate([roots, (task.shares[:, None] * self.slopes)[:, None]], axis=1)
        scales, factor = self._factor(roots)
        contrasts = []
        leverages = []
        for rows in self._blocks():
            combined = self._combined(rows, mixtures[rows]) * scales
            whitened = linalg.solve_triangular(
                factor, combined.reshape(-1, scales.size).T, lower=True, check_finite=False
            )
            whitened = whitened.T.reshape(combined.shape)
            own = whitened[:, :-1]
            gradients = whitened[:, -1:]
            shares, axes = np.linalg.eigh(own @ own.mT)
            own = axes.mT @ own
            gradients = gradients + (gradients @ own.mT / (1 - np.minimum(shares, _MOST_LEVERAGE))[:, None]) @ own
            steps = linalg.solve_triangular(factor, gradients[:, 0].T, "T", lower=True, check_finite=False)
            steps = (self._basis @ (steps * scales[:, None])).T.reshape(-1, *self.coefficients.shape)
            contrasts.append(task.contrasts(rows, self.coefficients + steps))
            leverages.append(shares[:, -1])
        return LeftOut(Contrasts(*np.concatenate(contrasts, axis=1)), np.concatenate(leverages))

    @property
    def _all_rows(self) -> Indices:
        return np.arange(self.task.size)

    def _blocks(self) -> list[Indices]:
        return list(self.task.blocks(self._all_rows, (self._derivatives.roots.shape[1] + 1) * self.coefficients.size))

    @property
    def _is_weight(self) -> Array:
        return np.append(np.ones(self.coefficients.shape[1] - 1), 0.0)

    @cached_property
    def _derivatives(self) -> Derivatives:
        loss = self.task.loss
        share = self.task.clean_share
        attacked = loss.derivatives(self.fitted.trained)
        if not share:
            return attacked
        clean = loss.derivatives(self.fitted.clean)
        zeros = np.zeros_like(clean.roots)
        return Derivatives(
            below=np.hstack([(1 - share) * attacked.below, share * clean.below]),
            above=np.hstack([(1 - share) * attacked.above, share * clean.above]),
            roots=np.block([[np.sqrt(1 - share) * attacked.roots, zeros], [zeros, np.sqrt(share) * clean.roots]]),
        )

    @cached_property
    def _basis(self) -> sparse.csr_array:
        """A column for each set of coefficients that moves as one."""
        weights = self.coefficients
        kinked = np.append(self.task.attack.kinked, False)
        tolerance = _TIED * np.abs(weights[:, kinked]).max(initial=0.0)
        sets = np.arange(weights.size).reshape(weights.shape)
        if len(weights) == 1:
            sets[0, kinked] = weights.size + _ranks(weights[0, kinked], tolerance / 100)
            moving = ~kinked | (np.abs(weights) > tolerance / 100)
        else:  # Adding one number to every class changes nothing, so in each column the first class is held still.
            sets[:, kinked] = sets[0, kinked] + weights.shape[1] * _ranks(weights[:, kinked], tolerance)
            moving = sets != sets[0]
        moving[:, -1] &= self.task.intercept
        names, columns = np.unique(sets[moving], return_inverse=True)
        return sparse.csr_array((np.ones(columns.size), (np.flatnonzero(moving), columns)), (weights.size, names.size))

    def _combined(self, rows: Indices, mixtures: Array) -> Array:
        """For mixtures of shape (rows, k, terms), those of the terms' gradients, with shape (rows, k, variables)."""
        task = self.task
        contrasts = task.loss.contrasts[task.loss.groups[rows]]
        count = contrasts.shape[1]
        cells = np.ones((len(rows), 2 * count if task.clean_share else count, self.coefficients.shape[1]))
        cells[:, :, :-1] = dense(task.features[rows])[:, None]
        cells[:, :count, :-1] += task.moves(task.attack, rows, task.directions(rows, self.coefficients))
        if task.clean_share:
            contrasts = np.tile(contrasts, (1, 2, 1))
        by_score = (mixtures[:, :, None] * contrasts.mT[:, None]).reshape(len(rows), -1, cells.shape[1])
        gradients = (by_score @ cells).reshape(-1, self.coefficients.size) @ self._basis
        return gradients.reshape(len(rows), mixtures.shape[1], -1)

    def _factor(self, roots: Array) -> tuple[Array, Array]:
        """The scales that give H a unit diagonal, and then its lower Cholesky factor."""
        hessian = self._penalty_hessian()
        for rows in self._blocks():
            block = self._combined(rows, roots[rows]).reshape(-1, self.variables)
            hessian += block.T @ block
        scales = inverse_root(hessian.diagonal())
        hessian *= np.outer(scales, scales)
        np.fill_diagonal(hessian, 1 + _DAMPING)
        return scales, linalg.cholesky(hessian, lower=True, overwrite_a=True, check_finite=False)

    def _penalty_hessian(self) -> Array:
        """The curvature of the ridge and of the attack's own gain."""
        task = self.task
        scores, width = self.coefficients.shape
        centring = np.eye(scores) - 1 / scores if scores > 1 else np.ones((1, 1))
        ridge = sparse.kron(centring, sparse.diags_array(task.ridge * self._is_weight))
        hessian = (self._basis.T @ ridge @ self._basis).toarray()
        if task.attack.curvature(self.coefficients[0, :-1]) is None:
            return hessian
        full = np.zeros((scores, width, scores, width))
        for group, contrasts in enumerate(task.loss.contrasts):
            members = task.loss.groups == group
            capacities = task.shares[members] @ self.slopes[members, : len(contrasts)]
            for capacity, contrast in zip(capacities, contrasts, strict=True):
                curvature = task.attack.curvature(contrast @ self.coefficients[:, :-1])
                for j, k in np.argwhere(np.outer(contrast, contrast)):
                    full[j, :-1, k, :-1] += capacity * contrast[j] * contrast[k] * curvature
        return hessian + self._basis.T @ (full.reshape(scores * width, -1) @ self._basis)


def _ranks(values: Array, tolerance: float) -> Indices:
    """Along the first axis, a number for each value that it shares with those that are within the tolerance."""
    order = np.argsort(values, axis=0)
    ascending = np.take_along_axis(values, order, axis=0)
    ranks = np.empty(values.shape, dtype=np.intp)
    np.put_along_axis(
        ranks, order, np.cumsum(np.diff(ascending, axis=0, prepend=ascending[:1]) > tolerance, axis=0), axis=0
    )
    return ranks
