"""An interior-point method for the subproblem, whose cost does not depend on how much the active set changes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsyrk

from saddlecast._core.checks import Array
from saddlecast._solvers.mehrotra import predictor_corrector

from .cholesky import factorise
from .lagrangian import AugmentedLagrangian

_Pair = tuple[Array, Array]

_ITERATIONS = 60  # Tuned.


class _Direction(NamedTuple):
    """The changes in d, in the multipliers and in the slacks."""

    step: Array
    multipliers: Array
    slacks: Array


class CentralPath:
    """Mehrotra's method for min over lower ≤ d ≤ upper of ½dᵀHd + max over y′ of y′ᵀ(h + Jd) − ‖y′ − y‖²/2α.

    Each row and each finite bound has a multiplier and a slack. The rows' multipliers are y′, of which the functions'
    sum to one. The constraints are taken times w, so that all rows share one α.
    """

    def __init__(
        self, lagrangian: AugmentedLagrangian, values: Array, jacobian: Array, hessian: Array, bounds: _Pair
    ) -> None:
        cases, scales = lagrangian.cases, lagrangian.scales
        self._lagrangian = lagrangian
        self._values = values = scales * values
        self._jacobian = jacobian = scales[:, None] * jacobian
        self._hessian = hessian
        size = len(hessian)
        limits = np.concatenate([-bounds[0], bounds[1]])
        bounded = np.flatnonzero(np.isfinite(limits))
        # Bound k says that signs[k]·d[columns[k]] ≤ limits[k].
        self._columns = bounded % size
        self._signs = np.where(bounded < size, -1.0, 1.0)
        self._limits = limits[bounded]

        gaps = np.append(values[:cases].max() - values[:cases], np.abs(values[cases:]))
        scale = max(np.median(gaps[:cases]), values[cases:].max(initial=0)) + 1 / lagrangian.penalty
        product = 1 / np.sum(1 / (gaps[:cases] + scale))
        mean_squares = np.einsum("ij,ij->j", jacobian, jacobian) / len(values)
        typical_step = scale / np.sqrt(mean_squares + scale * self._hessian.diagonal())
        self._step = np.zeros(size)
        self._slacks = np.concatenate([gaps + scale, np.maximum(self._limits, typical_step[self._columns])])
        self._multipliers = product / self._slacks

    def __iter__(self) -> Iterator[tuple[Array, float]]:
        """Each step d in turn, with a bound on how far its value is from the least."""
        infeasible = self._multipliers @ self._slacks
        for _ in range(_ITERATIONS):
            (d_step, d_multipliers, d_slacks), length = self._predict_and_correct()
            if not (length > 0 and np.isfinite(d_step).all()):
                return
            self._step = self._step + length * d_step
            self._multipliers = self._multipliers + length * d_multipliers
            self._slacks = self._slacks + length * d_slacks
            infeasible *= 1 - length
            yield self._step, self._multipliers @ self._slacks + infeasible

    def _predict_and_correct(self) -> tuple[_Direction, float]:
        newton, products = self._factorise(), self._multipliers * self._slacks
        affine = newton(-products)

        def corrector(centring: float, length: float) -> _Direction:
            return newton(centring * products.mean() - products - length * affine.multipliers * affine.slacks)

        return predictor_corrector(affine, corrector, self._max_length, self._complementarity)

    def _factorise(self) -> Callable[[Array], _Direction]:
        """Newton's step in d, the multipliers and the slacks, as a function of the change wanted in their products."""
        lagrangian = self._lagrangian
        jacobian = self._jacobian
        step = self._step
        count = len(self._values)
        y, bound_multipliers = np.split(self._multipliers, [count])
        gaps, bound_slacks = np.split(self._slacks, [count])
        # Eliminating the slacks and multipliers leaves normal equations in d, with these diagonal weights.
        row_weights, bound_weights = 1 / (1 / lagrangian.penalty + gaps / y), bound_multipliers / bound_slacks
        cases, normalised = lagrangian.cases, lagrangian.is_function * row_weights
        normalised /= normalised.sum()

        rows = jacobian.copy()
        rows[:cases] -= normalised @ jacobian
        rows *= np.sqrt(row_weights)[:, None]
        rest = self._hessian + np.diag(self._scatter(bound_weights))
        solve = factorise(dsyrk(1.0, rows.T, beta=1.0, c=rest.T), lambda: (rows, rest))

        gradient = self._hessian @ step + y @ jacobian + self._scatter(self._signs * bound_multipliers)
        movement = y - lagrangian.multipliers / lagrangian.scales
        row_residuals = self._values + jacobian @ step - movement / lagrangian.penalty + gaps
        bound_residuals = self._signs * step[self._columns] + bound_slacks - self._limits

        def newton(target: Array) -> _Direction:
            row_targets, bound_targets = np.split(target / self._multipliers, [count])
            row_side, bound_side = row_residuals + row_targets, bound_residuals + bound_targets
            row_side = np.sqrt(row_weights) * (row_side - lagrangian.is_function * (normalised @ row_side))
            d_step = -solve(gradient + row_side @ rows + self._scatter(self._signs * bound_weights * bound_side))
            d_y = np.sqrt(row_weights) * (rows @ d_step + row_side)
            d_bounds = bound_weights * (self._signs * d_step[self._columns] + bound_residuals + bound_targets)
            d_multipliers = np.concatenate([d_y, d_bounds])
            return _Direction(d_step, d_multipliers, (target - self._slacks * d_multipliers) / self._multipliers)

        return newton

    def _scatter(self, by_bound: Array) -> Array:
        """The sum over each variable's bounds."""
        return np.asarray(np.bincount(self._columns, by_bound, len(self._step)), dtype=float)

    def _max_length(self, direction: _Direction) -> float:
        """The greatest length that keeps the multipliers and the slacks from going negative."""
        multipliers_rate = (-direction.multipliers / self._multipliers).max()
        slacks_rate = (-direction.slacks / self._slacks).max()
        return 1 / max(1e-300, multipliers_rate, slacks_rate)

    def _complementarity(self, direction: _Direction, length: float) -> float:
        return (self._multipliers + length * direction.multipliers) @ (self._slacks + length * direction.slacks)
