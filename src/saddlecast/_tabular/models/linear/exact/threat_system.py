"""The Newton system under a threat: one equation for each variable of the lifting."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import FACTOR_WIDTH, inverse_root, joint_gram

from .cones import ConeStep, Orthant
from .equations import conjugate_gradients
from .newton import ATTACK_SHARE, NewtonDirection, NewtonSystem, RowCurvature
from .problem import Certificate
from .threat_problem import ThreatProblem

Solver = Callable[[Array, float], Array]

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
        self.problem, self.coefficients, lifting = problem, coefficients, problem.lifting
        sizes, weight = problem.variable_sizes, ATTACK_SHARE / lifting.constraints.shape[0]
        costs = lifting.widths.correlate(problem.weights * reach_slopes) @ lifting.reach_map
        self._z = lifting.lift(coefficients, 1 / (costs / (mu * weight) + sizes)[lifting.bounded])
        self._weight, self._units = weight, np.where(lifting.categorical, 1.0, sizes)
        self.cone = Orthant(lifting.constraints @ self._z, mu, weight)
        self.scores, self.reach = lifting.rows(self._z)
        self._single = lifting.centres.table.size >= _SINGLE_CELLS and not lifting.centres.mostly_zero

    def factorise(self, curvature: RowCurvature, gap: float) -> None:
        self._curvature, self._scaling, self._tolerance = curvature, self.cone.scaling, self._accuracy(gap)
        self._proximity = self._weight * _PROXIMITY / (self._units**-2.0 + (self._z / _LARGE) ** 2)
        mu = self.cone.complementarity() / ATTACK_SHARE
        self._solve = self._solver(curvature, self._scaling, self._diagonal(mu))

    def direction(self, slopes: Array, reach_slopes: Array, mu: float, affine: ConeStep | None) -> NewtonDirection:
        lifting, multipliers = self.problem.lifting, self.cone.centred_multipliers(mu, affine)
        gradient = self.problem.residual(slopes, reach_slopes, multipliers) + self._diagonal(mu) * self._z
        step = -self._solve(gradient, self._tolerance)
        cone_step = self.cone.step(lifting.constraints @ step, multipliers)
        if mu == 0:
            self._affine_step, self._affine_start = step, self._z
        return NewtonDirection(step, *lifting.rows(step), cone_step)

    def penalty_change(self, direction: NewtonDirection, length: float, mu: float) -> float:
        step = length * direction.variables
        return float(self._diagonal(mu) @ (step * (self._z + step / 2)))

    def advance(self, direction: NewtonDirection, primal: float, dual: float) -> None:
        self._z = self._z + primal * direction.variables
        self.coefficients = self.problem.lifting.coefficient_map @ self._z
        self.scores, self.reach = self.scores + primal * direction.scores, self.reach + primal * direction.reach
        self.cone.advance(direction.cone, primal, dual)

    def sparse_guess(self) -> Array:
        lifting, start, step = self.problem.lifting, self._affine_start, self._affine_step
        guess, change = lifting.coefficient_map @ (start + step), lifting.coefficient_map @ step
        # Tapia's indicator: the affine step takes both w⁺ and w⁻ more than half way to zero.
        halved, moving = step < -start / 2, np.abs(guess) <= 10 * np.abs(change)
        guess[lifting.split[halved[lifting.split] & halved[lifting.negative] & moving[lifting.split]]] = 0.0
        return guess

    def certificates(self, slopes: Array, reach_slopes: Array, coefficients: Array) -> Iterator[Certificate]:
        """From the dual point, projected onto its linear constraints in the metric of the Newton system."""
        problem, lifting, loss = self.problem, self.problem.lifting, self.problem.loss
        multipliers, z, tight = self.cone.multipliers, self._z, lifting.lift(coefficients)
        solve, curvature, scaling = self._solve, self._curvature, self._scaling
        ridges = problem.variable_ridges
        for attempt in range(_CORRECTIONS):
            slopes = loss.project_dual(slopes, problem.targets)
            if attempt == 4:  # Rows that can be separated have slopes of exactly zero at the optimum.
                slopes = slopes * (slopes**2 > 1e-13 * (problem.weights @ slopes**2))
            reach_slopes = np.abs(slopes) if loss.of_margin else np.maximum(reach_slopes, np.abs(slopes))
            residual = problem.residual(slopes, reach_slopes, multipliers)
            if bound := problem.bound(slopes, reach_slopes, multipliers, residual, tight):
                yield Certificate(slopes, bound)
            if attempt >= 2:
                if bound:
                    return
                if loss.of_margin:
                    own = loss.curvature(slopes)
                    curvature = RowCurvature(own, -problem.targets * own, own)
                scaling = self.cone.scaling * multipliers / self.cone.multipliers
                solve = self._solver(curvature, scaling, 1e30 * np.sign(ridges))  # A ridge absorbs its own residual.
            step = -solve(residual + ridges * z, 1e-9)
            scores, reach = lifting.rows(step)
            slopes = slopes + curvature.score * scores + curvature.cross * reach
            reach_slopes = reach_slopes + curvature.cross * scores + curvature.reach * reach
            multipliers, z = np.maximum(multipliers - scaling * (lifting.constraints @ step), 0), z + step

    def _diagonal(self, mu: float) -> Array:
        return self.problem.variable_ridges + mu * self._proximity

    def _solver(self, curvature: RowCurvature, scaling: Array, diagonal: Array) -> Solver:
        """Solves (the rows' Hessian + Aᵀ diag(scaling) A + diag(diagonal)) x = r, to a given relative residual."""
        lifting = self.problem.lifting
        score, cross, reach = (self.problem.weights * part for part in curvature)
        barrier = lifting.constraints.T @ sparse.diags_array(scaling) @ lifting.constraints
        barrier = barrier + sparse.diags_array(diagonal)
        if lifting.size > 2 * FACTOR_WIDTH:

            def multiply(vector: Array) -> Array:
                ds, dr = lifting.rows(vector)
                return lifting.correlate(score * ds + cross * dr, cross * ds + reach * dr) + barrier @ vector

            squares = lifting.centres.squares(score) @ lifting.score_map.power(2)
            squares += lifting.widths.squares(reach) @ lifting.reach_map.power(2)
            scale = inverse_root(squares + barrier.diagonal())
            return lambda right, accuracy: conjugate_gradients(multiply, scale, right, accuracy)

        both = sparse.vstack([lifting.score_map, lifting.reach_map], format="csr")

        def factorise(dtype: type) -> tuple[Array, Array]:
            gram = joint_gram(lifting.centres, lifting.widths, score, cross, reach, dtype)
            return _shifted_cholesky(both.T @ (gram @ both) + barrier.toarray())

        if self._single:
            self._single = False
            with suppress(FloatingPointError, LinAlgError), np.errstate(over="raise", invalid="raise"):
                factor, scale = factorise(np.float32)
                self._single = factor.diagonal().min() > _SINGLE_PIVOT
        if not self._single:
            factor, scale = factorise(np.float64)
        return lambda right, _: scale * cho_solve((factor, False), scale * right, check_finite=False)


def _shifted_cholesky(matrix: Array) -> tuple[Array, Array]:
    """A semidefinite matrix's factor at unit diagonal, with the least shift that outweighs rounding; and the scale."""
    scale = inverse_root(matrix.diagonal())
    matrix = matrix * scale * scale[:, None]
    for shift in (1e-14, 1e-12, 1e-10):
        np.fill_diagonal(matrix, 1 + shift)
        with suppress(LinAlgError):
            return cho_factor(matrix, check_finite=False)[0], scale
    raise LinAlgError("The Newton system is not positive definite.")
