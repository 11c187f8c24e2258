"""The iteration for a Jacobian that is held as a matrix."""

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .iteration import MAX_BACKTRACKS, Iteration, backtrack
from .points import Linearisation
from .stationarity import KKTResidual
from .subproblem import Candidate, Subproblem

_BALANCE, _BALANCE_IF_HARD = 0.1, 1.0  # For `update_penalty`. A large α makes the subproblem harder. Tuned.
_ARMIJO = 1e-2  # The fraction of the predicted decrease that a step must achieve. Tuned.
_RELAXATION = 6  # p is divided by this after a step that does as predicted. Tuned.
_POWELL = 0.2  # Cited: Powell's damping keeps sᵀy ≥ 0.2·sᵀBs, as in SciPy's BFGS.


class DenseIteration(Iteration):
    """The step in x is an SQP step: the minimiser of the `Subproblem`, followed by a line search on ψ."""

    def step(self, kkt: KKTResidual) -> tuple[Array, Array] | None:
        self.prepare(kkt)
        old = self.point
        lagrangian = self.lagrangian
        box = self.problem.box
        assert old.jacobian is not None
        hessian = self.hessian.matrix()
        subproblem = Subproblem(lagrangian, old.jacobian, hessian, (box.lower - old.x, box.upper - old.x))
        start = subproblem.candidate(np.zeros_like(old.x), lagrangian.shifted(old.values))
        target = subproblem.minimise(start)
        found = self._line_search(subproblem, start, target, kkt.value_error)
        if found is None:
            return None
        self.point, length, agreement = found
        step, change = self.advance(old, target.multipliers)
        if not kkt.noise or (np.abs(change) > old.gradient_error(self.multipliers)).any():
            self._update_hessian(step, change, hessian)

        if length < 1:
            # As in Levenberg–Marquardt, p grows after a shortened step, less what larger column norms will add to P.
            norms = np.maximum(self.point.function_norms(self.multipliers), self._column_norms)
            norm_growth = np.sum((norms * step) ** 2) / np.sum((self._column_norms * step) ** 2)
            self.proximal_weight *= max(1.0, 1 / (length * norm_growth))
        elif agreement > 0.5:
            self.proximal_weight /= _RELAXATION
        progress = length * float(target.step @ hessian @ target.step + lagrangian.proximal @ target.step**2)
        balance = _BALANCE_IF_HARD if subproblem.hard else _BALANCE
        limit = (1 if kkt.noise else 1e-2) / max(kkt.value_error, 1e-300)  # An error δ in F moves y⁺ by αδ.
        self.update_penalty(progress, balance=balance, growth=4, limit=limit)
        self.proximal_weight = max(self.proximal_weight, 1e-24 * self.penalty)
        return step, change

    def _line_search(
        self, subproblem: Subproblem, start: Candidate, target: Candidate, value_error: float
    ) -> tuple[Linearisation, float, float] | None:
        """A point that meets Armijo's condition, its step length, and the actual over the predicted decrease."""
        lagrangian, predicted = self.lagrangian, max(start.value - target.value, 0.0)
        length, correction = 1.0, None
        for _ in range(MAX_BACKTRACKS):
            step = length * target.step + (0 if correction is None else length**2 * correction)
            x = self._projected(step)
            if np.array_equal(x, self.point.x):
                return (self.point, 1.0, 1.0) if length == 1 else None
            try:
                trial = self.evaluate(x)
                increase = lagrangian.at(x, trial.values)[0] - start.value
                if increase <= value_error - _ARMIJO * length * predicted:
                    agreement = -increase / predicted if predicted > value_error else 1.0
                    return self.problem.linearise(trial), length, agreement
            except NotFiniteError:
                increase = np.inf
            if correction is None and increase < np.inf:
                # A second-order correction, against the Maratos effect: solve the subproblem again with the error of
                # the linearisation added, and search along the arc through that solution.
                errors = lagrangian.shifted(trial.values) - (start.values + length * (target.values - start.values))
                corrected = subproblem.minimise(subproblem.candidate(target.step, target.values + errors))
                difference = corrected.step - target.step
                small = lagrangian.proximal @ difference**2 < lagrangian.proximal @ step**2
                if small and corrected.value < start.value:
                    correction = difference / length**2
                    continue
            length = backtrack(length, -2 * predicted, increase)
        return None

    def _projected(self, step: Array) -> Array:
        """x plus the step, exactly on any bound that the step reaches."""
        x, box = self.point.x, self.problem.box
        moved = box.project(x + step)
        return np.where(step <= box.lower - x, box.lower, np.where(step >= box.upper - x, box.upper, moved))

    def _update_hessian(self, step: Array, change: Array, hessian: Array) -> None:
        """The BFGS update, with Powell's damping where the curvature is negative or far less than B predicts."""
        expected = hessian @ step
        curvature, predicted = step @ change, step @ expected
        if curvature < _POWELL * predicted and predicted > 0:
            theta = (1 - _POWELL) * predicted / (predicted - curvature)
            change = theta * change + (1 - theta) * expected
        self.hessian.update(step, change, self._column_norms**2)
