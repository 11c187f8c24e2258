"""The method of multipliers: a round minimises the smoothed objective by Newton's method, and recentres the mixtures.

A round that is solved to rounding error has a feasible dual point, and so gives a bound.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from saddlecast._core.checks import Array, require_memory
from saddlecast._solvers.design.matrix import DesignMatrix, dense
from saddlecast._solvers.exact.problem import StoppingRule
from saddlecast._solvers.exact.reductions import ColumnSelection
from saddlecast._solvers.exact.solver import ExactSolver
from saddlecast._tabular.models.linear.training import TrainingSet
from saddlecast._tabular.threats import EncodedThreat

from .moves import Moves
from .problem import MixedProblem, Point, Side

_MOST_COEFFICIENTS = 6000  # Each Newton step factorises a square matrix of this size.

# All of these are tuned.
_FIRST_WIDTH = 1.0
_LEAST_WIDTH = 1e-4  # Below it, rounding errors in the mixtures would hide a feasible dual point.
_LEAST_LEAD = 1e-3  # A regression's widths shrink with its errors, down to this size.
_NARROWING = 0.3
_ROUND_STEPS = 40
_DAMPING = 0.1  # At most, times the gradient's length: the objective is linear in some directions.
_PATIENCE = 30  # Rounds without a smaller gap.
_SEPARATED_LOSS = 1e-3
_SEPARATED_ROUNDS = 10  # With a separable class there is no optimum to wait for.
_NEGLIGIBLE = 1e-6  # A coefficient with so little effect is tried at zero.


@dataclass(frozen=True)
class MixedSolution:
    """One row of coefficients a score, for the design of the solver that was given."""

    coefficients: Array
    objective: float
    bound: float
    rounds: int
    separable: bool
    """Whether some class is told from all the others under every attack, so that no minimiser exists."""

    @property
    def gap(self) -> float:
        return max(1 - self.bound / self.objective, 0.0) if self.objective > 1e-24 else 0.0


def solve_mixed(
    solver: ExactSolver, training: TrainingSet, radius: float, stopping: StoppingRule, *, multinomial: bool
) -> MixedSolution:
    """Fit the solver's one score, or with its design all the classes together, under the training set's threat."""
    threat = training.threat
    assert threat is not None
    selection = ColumnSelection(solver.problem, solver.offsets, keep_attacked=True)
    plain = selection.problem
    scores = len(training.targets) if multinomial else 1
    _refuse_large(plain.design, scores, threat)
    design = np.column_stack([dense(plain.design.matrix), np.ones((plain.design.height, int(plain.design.intercept)))])
    free = ~plain.attacked & (plain.ridges == 0)
    basis = _orthonormal_basis(design[:, free], plain.weights)
    design[:, free] = design[:, free] @ basis
    table = dense(training.table)

    def side(rows: np.ndarray | slice, rivals: Array, offsets: Array | None = None) -> Side:
        moves = Moves(table[rows], training.attacking[rows], threat, radius)
        return Side(design[rows], plain.weights[rows], moves, rivals, offsets)

    if multinomial:
        classes = np.eye(scores)
        sides = [side(rows, np.delete(classes, c, 0) - classes[c]) for c, rows in enumerate(training.class_members)]
    elif plain.loss.of_margin:
        sides = [side(plain.targets == sign, np.array([[-sign]])) for sign in (-1.0, 1.0)]
    else:
        sides = [side(slice(None), np.array([[1.0], [-1.0]]), np.outer(plain.targets, [-1.0, 1.0]))]

    places = np.cumsum(selection.keep) - 1
    sizes = np.where(free, 1.0, plain.column_sizes)
    down, up = threat.distances(table[:, threat.moving], radius)
    sizes[places[threat.moving]] += np.sqrt(plain.weights @ (down + up) ** 2) / 2
    attacked = places[np.flatnonzero(threat.attacked)]
    problem = MixedProblem(sides, attacked, plain.ridges, np.where(sizes > 0, sizes, 1.0))
    found = _Rounds(problem, scores, stopping).solve()
    found.coefficients[:, free] = found.coefficients[:, free] @ basis.T
    return replace(found, coefficients=np.array([selection.postsolve(row) for row in found.coefficients]))


def _orthonormal_basis(columns: Array, weights: Array) -> Array:
    """The combinations of independent columns that are orthonormal. Damped steps would crawl along correlated ones."""
    if columns.size == 0:
        return np.zeros((0, 0))
    triangle = np.linalg.qr(np.sqrt(weights)[:, None] * columns, mode="r")
    return solve_triangular(triangle, np.eye(len(triangle)))


def _refuse_large(design: DesignMatrix, scores: int, threat: EncodedThreat) -> None:
    rule = "max_changes" if threat.max_changes else "switched labels with three or more classes"
    remedy = "leave out max_changes" if threat.max_changes else "fit each class against the rest (multi_class 'ovr')"
    if scores * design.width > _MOST_COEFFICIENTS:
        raise ValueError(
            f"Training against {rule} takes at most {_MOST_COEFFICIENTS:,} coefficients, and this model has "
            f"{scores * design.width:,}. Use fewer columns or labels, or {remedy}."
        )
    size = (
        8.0 * design.height * ((8 + 2 * scores) * design.width + 12 * threat.cells)
        + 48.0 * (scores * design.width) ** 2
    )
    require_memory(f"Training against {rule}", size, f"Use fewer rows, or {remedy}.")


class _Rounds:
    """The lowest point and the highest bound so far."""

    def __init__(self, problem: MixedProblem, scores: int, stopping: StoppingRule) -> None:
        self._problem = problem
        self._stopping = stopping
        self._best = problem.evaluate(np.zeros((scores, len(problem.sizes))))
        self._bound = 0.0

    def solve(self) -> MixedSolution:
        problem = self._problem
        goal = self._stopping.tol / 10
        centre = None
        coefficients = self._best.coefficients
        width = _FIRST_WIDTH
        slack = least_slack = self._best.value
        improved = 0
        for rounds in range(1, self._stopping.max_iter + 1):
            point = self._minimise(problem.evaluate(coefficients, centre, width), centre, slack / 1000)
            self._offer(point.coefficients)
            slack = abs(self._best.value - problem.estimate(point, problem.products(point)))
            if slack < least_slack:
                least_slack = slack
                improved = rounds
            last = rounds == self._stopping.max_iter or rounds > improved + _PATIENCE
            if slack <= goal * self._best.value or last:
                point = self._minimise(point, centre, 0.0)
                self._offer(point.coefficients)
                self._bound = max(self._bound, problem.bound(point, problem.products(point)))
            solution = self._solution(rounds)
            settled = self._best.value < _SEPARATED_LOSS or rounds >= _SEPARATED_ROUNDS
            if last or solution.gap <= 3 * goal or (solution.separable and settled):
                break
            centre = point
            coefficients = point.coefficients
            lead_size = min(np.sqrt(2 * self._best.value), 1.0) if problem.is_regression else 1.0
            width = max(_NARROWING * width, _LEAST_WIDTH * max(lead_size, _LEAST_LEAD))
        self._round_to_zero()
        return self._solution(rounds)

    def _minimise(self, point: Point, centre: Point | None, accuracy: float) -> Point:
        """Damped Newton steps, until the squared decrement is below `accuracy` or the point gives a bound."""
        problem = self._problem
        sizes = np.tile(problem.sizes, len(point.coefficients))
        caution = _DAMPING
        for _ in range(_ROUND_STEPS):
            products = problem.products(point)
            gradient = (products + problem.ridges * point.coefficients).ravel() / sizes
            if problem.bound(point, products) > problem.estimate(point, products) * (1 - self._stopping.target_gap):
                break
            hessian = problem.hessian(point) / sizes / sizes[:, None]
            damping = caution * np.linalg.norm(gradient) + 1e-13 * hessian.diagonal().max() + 1e-30
            step = -cho_solve(cho_factor(hessian + damping * np.eye(len(sizes)), check_finite=False), gradient)
            decrement = -float(gradient @ step)
            step = (step / sizes).reshape(point.coefficients.shape)
            for length in 0.5 ** np.arange(30):  # Armijo's backtracking.
                trial = problem.evaluate(point.coefficients + length * step, centre, point.width)
                if trial.value <= point.value + 1e-13 * abs(point.value) - length * decrement / 10:
                    break
            else:
                break
            point = trial
            caution = caution / 3 if length == 1 else min(caution / length, _DAMPING)
            if decrement <= accuracy:
                break
        return point

    def _offer(self, coefficients: Array) -> None:
        exact = self._problem.evaluate(coefficients)
        if exact.value <= self._best.value:
            self._best = exact

    def _round_to_zero(self) -> None:
        """The mixtures bring a coefficient close to its kink at zero, but never onto it."""
        coefficients = self._best.coefficients
        effects = np.abs(coefficients).max(axis=0) * self._problem.sizes
        rounded = self._problem.evaluate(np.where(effects > _NEGLIGIBLE, coefficients, 0.0))
        if rounded.value <= self._best.value * (1 + self._stopping.target_gap):
            self._best = rounded

    def _solution(self, rounds: int) -> MixedSolution:
        best = self._best
        return MixedSolution(best.coefficients, best.value, min(self._bound, best.value), rounds, self._is_separable())

    def _is_separable(self) -> bool:
        """Whether some class wins on all its own rows, and loses to the true class on all the others."""
        problem = self._problem
        if problem.ridges.any() or problem.is_regression:
            return False
        mistaken = np.array(
            [np.insert((play.leads >= 0).any(axis=0), c, False) for c, play in enumerate(self._best.plays)]
        )
        return bool((~(mistaken | mistaken.T).any(axis=0)).any())
