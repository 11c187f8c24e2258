"""The Newton system under a threat: one equation for each variable of the lifting."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import FACTOR_WIDTH, Matrix, inverse_root, joint_gram
from saddlecast._solvers.exact.cones import ConeStep, Orthant
from saddlecast._solvers.exact.equations import conjugate_gradients
from saddlecast._solvers.exact.newton import ATTACK_SHARE, NewtonDirection, NewtonSystem, RowCurvature
from saddlecast._solvers.exact.problem import DualBound, without_negligible

from .problem import ThreatProblem

LinearSolve = Callable[[Array, float], Array]
"""From a right side and a relative residual to the solution."""

_PROXIMITY = 0.1  # κ. Tuned.
_LARGE = 100.0  # κ falls for a variable with more effect than this, as ill-conditioned columns need. Tuned.
_SINGLE_CELLS = 2**20  # From this size a Hessian is first formed in float32, which takes half the time. Tuned.
_SINGLE_PIVOT = 0.02  # Derived: above this pivot, at unit diagonal, float32 leaves a step three good digits.
_CORRECTIONS = 8  # Of the dual point, of which the first two reuse the last factorisation. Tuned.


class ThreatSystem(NewtonSystem):
    """Beside the logarithms, the barrier has a term ½κ‖z‖² for variables scaled to unit effect, which fades with μ.

    Without it there would be no central path whenever some direction costs nothing, as with collinear columns, a move
    that never helps the attacker, or a label that only one class has.
    """

    problem: ThreatProblem
    cone: Orthant

    def __init__(self, problem: ThreatProblem, coefficients: Array, reach_slopes: Array, mu: float) -> None:
        lifting = problem.lifting
        self.problem = problem
        self.coefficients = coefficients
        self._barrier_weight = ATTACK_SHARE / lifting.constraints.shape[0]
        costs = lifting.widths.correlate(problem.weights * reach_slopes) @ lifting.reach_map
        slack = 1 / (costs / (mu * self._barrier_weight) + problem.variable_sizes)[lifting.bounded]
        self._z = lifting.lift(coefficients, slack)
        self._units = np.where(lifting.categorical, 1.0, problem.variable_sizes)
        self.cone = Orthant(lifting.constraints @ self._z, mu, self._barrier_weight)
        self.scores, self.reach = lifting.rows(self._z)
        self._single_precision = lifting.centres.table.size >= _SINGLE_CELLS and not lifting.centres.mostly_zero

    def factorise(self, curvature: RowCurvature, gap: float) -> None:
        self._curvature = curvature
        self._scaling = self.cone.scaling
        self._tolerance = self._accuracy(gap)
        self._proximity = self._barrier_weight * _PROXIMITY / (self._units**-2.0 + (self._z / _LARGE) ** 2)
        mu = self.cone.complementarity() / ATTACK_SHARE
        self._solve = self._solver(curvature, self._scaling, self._diagonal(mu))

    def direction(self, slopes: Array, reach_slopes: Array, mu: float, affine: ConeStep | None) -> NewtonDirection:
        lifting = self.problem.lifting
        multipliers = self.cone.centred_multipliers(mu, affine)
        gradient = self.problem.residual(slopes, reach_slopes, multipliers) + self._diagonal(mu) * self._z
        step = -self._solve(gradient, self._tolerance)
        if mu == 0:
            self._affine_start = self._z
            self._affine_step = step
        scores, reach = lifting.rows(step)
        return NewtonDirection(step, scores, reach, self.cone.step(lifting.constraints @ step, multipliers))

    def penalty_change(self, direction: NewtonDirection, length: float, mu: float) -> float:
        step = length * direction.variables
        return float(self._diagonal(mu) @ (step * (self._z + step / 2)))

    def advance(self, direction: NewtonDirection, primal_length: float, dual_length: float) -> None:
        self._z = self._z + primal_length * direction.variables
        self.coefficients = self.problem.lifting.coefficient_map @ self._z
        self.scores = self.scores + primal_length * direction.scores
        self.reach = self.reach + primal_length * direction.reach
        self.cone.advance(direction.cone, primal_length, dual_length)

    def sparse_guess(self) -> Array:
        lifting = self.problem.lifting
        guess = lifting.coefficient_map @ (self._affine_start + self._affine_step)
        moving = np.abs(guess) <= 10 * np.abs(lifting.coefficient_map @ self._affine_step)
        # Tapia's indicator: the affine step takes both w⁺ and w⁻ more than half way to zero.
        halved = self._affine_step < -self._affine_start / 2
        vanishing = halved[lifting.split] & halved[lifting.negative] & moving[lifting.split]
        guess[lifting.split[vanishing]] = 0.0
        return guess

    def certificates(self, slopes: Array, reach_slopes: Array, coefficients: Array) -> Iterator[DualBound]:
        """From the dual point, projected onto its linear constraints in the metric of the Newton system."""
        problem = self.problem
        lifting = problem.lifting
        loss = problem.loss
        ridges = problem.variable_ridges
        tight = lifting.lift(coefficients)
        multipliers = self.cone.multipliers
        z = self._z
        solve = self._solve
        curvature = self._curvature
        scaling = self._scaling
        for attempt in range(_CORRECTIONS):
            slopes = loss.project_dual(slopes, problem.targets)
            if attempt == 4:
                slopes = without_negligible(slopes, problem.weights)
            reach_slopes = np.abs(slopes) if loss.of_margin else np.maximum(reach_slopes, np.abs(slopes))
            residual = problem.residual(slopes, reach_slopes, multipliers)
            bound = problem.bound(slopes, reach_slopes, multipliers, residual, tight)
            if bound:
                yield DualBound(slopes, bound)
            if attempt >= 2:  # A fresh factorisation is worth its cost only while there is no bound.
                if bound:
                    return
                if loss.of_margin:
                    at_slopes = loss.curvature(slopes)
                    curvature = RowCurvature(at_slopes, -problem.targets * at_slopes, at_slopes)
                scaling = self.cone.scaling * multipliers / self.cone.multipliers
                solve = self._solver(curvature, scaling, 1e30 * np.sign(ridges))  # A ridge absorbs its own residual.
            step = -solve(residual + ridges * z, 1e-9)
            scores, reach = lifting.rows(step)
            slopes = slopes + curvature.score * scores + curvature.cross * reach
            reach_slopes = reach_slopes + curvature.cross * scores + curvature.reach * reach
            multipliers = np.maximum(multipliers - scaling * (lifting.constraints @ step), 0)
            z = z + step

    def _diagonal(self, mu: float) -> Array:
        return self.problem.variable_ridges + mu * self._proximity

    def _solver(self, curvature: RowCurvature, scaling: Array, diagonal: Array) -> LinearSolve:
        """Solves (the rows' Hessian + Aᵀ diag(scaling) A + diag(diagonal)) x = r."""
        lifting = self.problem.lifting
        weights = self.problem.weights
        weighted = RowCurvature(weights * curvature.score, weights * curvature.cross, weights * curvature.reach)
        barrier = lifting.constraints.T @ sparse.diags_array(scaling) @ lifting.constraints
        barrier = barrier + sparse.diags_array(diagonal)
        if lifting.size > 2 * FACTOR_WIDTH:
            return self._iterative_solver(weighted, barrier)
        return self._direct_solver(weighted, barrier)

    def _iterative_solver(self, rows: RowCurvature, barrier: Matrix) -> LinearSolve:
        lifting = self.problem.lifting

        def multiply(vector: Array) -> Array:
            ds, dr = lifting.rows(vector)
            slopes = rows.score * ds + rows.cross * dr
            reach_slopes = rows.cross * ds + rows.reach * dr
            return lifting.correlate(slopes, reach_slopes) + barrier @ vector

        squares = lifting.centres.squares(rows.score) @ lifting.score_map.power(2)
        squares += lifting.widths.squares(rows.reach) @ lifting.reach_map.power(2)
        scale = inverse_root(squares + barrier.diagonal())
        return lambda right, accuracy: conjugate_gradients(multiply, scale, right, accuracy)

    def _direct_solver(self, rows: RowCurvature, barrier: Matrix) -> LinearSolve:
        """By Cholesky. The Hessian is formed in float32 until that first proves too coarse."""
        lifting = self.problem.lifting
        both_maps = sparse.vstack([lifting.score_map, lifting.reach_map], format="csr")

        def factorise(dtype: type) -> tuple[Array, Array]:
            gram = joint_gram(lifting.centres, lifting.widths, rows.score, rows.cross, rows.reach, dtype)
            return _shifted_cholesky(both_maps.T @ (gram @ both_maps) + barrier.toarray())

        if self._single_precision:
            try:
                with np.errstate(over="raise", invalid="raise"):
                    factor, scale = factorise(np.float32)
                self._single_precision = factor.diagonal().min() > _SINGLE_PIVOT
            except (FloatingPointError, LinAlgError):
                self._single_precision = False
        if not self._single_precision:
            factor, scale = factorise(np.float64)
        return lambda right, accuracy: scale * cho_solve((factor, False), scale * right, check_finite=False)


def _shifted_cholesky(matrix: Array) -> tuple[Array, Array]:
    """A semidefinite matrix's factor at unit diagonal, with the least shift that outweighs rounding; and the scale."""
    scale = inverse_root(matrix.diagonal())
    matrix = matrix * scale * scale[:, None]
    for shift in (1e-14, 1e-12, 1e-10):
        np.fill_diagonal(matrix, 1 + shift)
        with suppress(LinAlgError):
            factor, _ = cho_factor(matrix, check_finite=False)
            return factor, scale
    raise LinAlgError("The Newton system is not positive definite.")
