"""The minimiser of a problem's objective over some rows."""

from dataclasses import dataclass, replace

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.outcome import ComputationError, Status
from saddlecast._forecasting.population.minimizer import minimizer
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import DesignMatrix, recentre
from saddlecast._solvers.exact.norm_problem import NormProblem
from saddlecast._solvers.exact.problem import StoppingRule
from saddlecast._solvers.exact.solver import ExactSolver
from saddlecast._solvers.leave_one_out.row_losses import ManyScores, OneScore, RowLoss
from saddlecast._solvers.leave_one_out.task import BallAttack, Task
from saddlecast._solvers.multinomial import fit_multinomial
from saddlecast._solvers.smooth_losses import LogisticLoss, SquaredLoss
from saddlecast.losses import Loss, Softmax

_SMOOTH_LOSSES = {loss.name: loss for loss in (SquaredLoss(), LogisticLoss())}
_STOPPING = StoppingRule(tol=1e-6, max_iter=200)
_LARGEST_GAP = 1e-3  # A fit that stalls this close to its optimum still serves.


@dataclass(frozen=True, kw_only=True, eq=False)
class Objective:
    """What a fit minimises, apart from its rows, and the radius at which it is measured."""

    loss: Loss | Softmax
    norm: Norm
    budgets: Array | None
    training_radius: float
    radius: float
    clean_share: float
    ridge: float
    intercept: bool
    classifies: bool
    scores: int

    @classmethod
    def of(cls, problem: Problem) -> "Objective":
        criterion = criterion_of(problem)
        return cls(
            loss=criterion.loss,
            norm=criterion.norm,
            budgets=criterion.budgets,
            training_radius=criterion.training_radius.final,
            radius=criterion.radius,
            clean_share=criterion.clean_share,
            ridge=criterion.ridge,
            intercept=problem.fit_intercept,
            classifies=criterion.classifies,
            scores=criterion.outputs,
        )

    @property
    def can_separate(self) -> bool:
        """Whether nothing penalises a wide margin, so that rows which can be separated have no one best fit."""
        if self.ridge or not self.classifies:
            return False
        return isinstance(self.loss, Softmax) or bool(self.loss.slope(50.0, 1.0) <= 0)

    @property
    def has_fast_solver(self) -> bool:
        """Whether a solver with a duality gap applies. The general one takes some 25 times as long."""
        rescalable = not self.ridge or self.budgets is None or np.isin(self.budgets, (0, 1)).all()
        return not self.clean_share and (self.scores > 1 or (self.loss.name in _SMOOTH_LOSSES and bool(rescalable)))

    def column_budgets(self, columns: int) -> Array:
        return np.ones(columns) if self.budgets is None else self.budgets

    def is_zero(self, coefficients: Array) -> bool:
        """Whether the attack has left no weight on any column that it can move."""
        attacked = self.column_budgets(coefficients.shape[1] - 1) > 0
        return bool(self.training_radius and attacked.any() and not coefficients[:, :-1][:, attacked].any())


def exact_fit(objective: Objective, features: Array, targets: Array) -> Array | None:
    """A row of weights and then an intercept for each score, or None if the rows can be separated.

    Labels are ±1, or 1, 2, 3… under softmax.
    """
    if objective.loss._needs_labels and np.unique(targets).size < max(objective.scores, 2):
        if objective.intercept or objective.scores > 1:  # The score of a class that is missing falls for ever.
            return None
        signs = np.resize([1.0, -1.0], len(targets))  # These rows have the same margins, and both labels.
        features = signs[:, None] * features
        targets = signs * targets
    if not objective.has_fast_solver:
        return _by_smoothing(objective, features, targets)
    if objective.scores > 1:
        return _multinomial(objective, features, targets)
    return _by_interior_point(objective, features, targets)


def task_of(objective: Objective, features: Array, targets: Array) -> Task:
    """These rows, as leave-one-out takes them."""
    loss: RowLoss
    if isinstance(objective.loss, Softmax):
        loss = ManyScores(targets.astype(np.intp) - 1, objective.scores)
    else:
        loss = OneScore(objective.loss, targets)
    budgets = objective.column_budgets(features.shape[1])
    attack = measured_attack = BallAttack(objective.norm, objective.training_radius * budgets)
    if objective.radius != objective.training_radius:
        measured_attack = BallAttack(objective.norm, objective.radius * budgets)

    def stronger(factor: float) -> Task:
        least = objective.radius / 10  # So that a training radius of zero grows too.
        return task_of(
            replace(objective, training_radius=factor * (objective.training_radius + least) - least), features, targets
        )

    return Task(
        features=features,
        loss=loss,
        shares=np.full(len(targets), 1 / len(targets)),
        intercept=objective.intercept,
        ridge=objective.ridge,
        attack=attack,
        measured_attack=measured_attack,
        clean_share=objective.clean_share,
        refit=lambda rows, ridge: exact_fit(replace(objective, ridge=ridge), features[rows], targets[rows]),
        stronger=stronger if objective.radius or objective.training_radius else None,
    )


def _by_interior_point(objective: Objective, features: Array, targets: Array) -> Array | None:
    rows, columns = features.shape
    shares = np.full(rows, 1 / rows)
    budgets = objective.column_budgets(columns)
    units = np.where(budgets > 0, budgets, 1.0)
    table, offsets = recentre(features / units, shares) if objective.intercept else (features / units, 0 * units)
    design = DesignMatrix(table, objective.intercept)
    attacked = np.append(budgets > 0, False)[: design.width]
    loss = _SMOOTH_LOSSES[objective.loss.name]
    problem = NormProblem(design, loss, targets, shares, objective.ridge, attacked, objective.norm)
    found = ExactSolver(problem, _STOPPING, np.append(offsets, 0.0)[: design.width]).solve(objective.training_radius)
    if found.separable:
        return None
    if (gap := problem.gap(found)) > _LARGEST_GAP:
        raise _failure(rows, f"Its relative duality gap is {gap:.1e}.")
    weights = found.coefficients[:columns]
    intercept = found.coefficients[-1] - weights @ offsets if objective.intercept else 0.0
    return np.append(weights / units, intercept)[None]


def _multinomial(objective: Objective, features: Array, targets: Array) -> Array | None:
    radii = objective.training_radius * objective.column_budgets(features.shape[1])
    fit = fit_multinomial(
        features, targets - 1, norm=objective.norm, radii=radii, intercept=objective.intercept, ridge=objective.ridge
    )
    if fit.status == Status.UNBOUNDED:
        return None
    if fit.bound and fit.gap > _LARGEST_GAP:
        raise _failure(len(targets), fit.message)
    return np.column_stack([fit.coefficients, fit.intercepts])


def _by_smoothing(objective: Objective, features: Array, targets: Array) -> Array | None:
    problem = Problem(
        Samples(features, targets),
        radius=objective.training_radius,
        clean_share=objective.clean_share,
        loss=objective.loss,
        ridge=objective.ridge,
        fit_intercept=objective.intercept,
        norm=objective.norm.name,
        budgets=objective.budgets,
    )
    found = minimizer(problem)
    weights, intercepts = found.population.to_user(found.vector)
    coefficients = np.column_stack([np.atleast_2d(np.asarray(weights).T), np.atleast_1d(intercepts)])
    if found.status == Status.UNBOUNDED:
        return None
    if objective.can_separate and objective.scores == 1 and _separates(objective, features, targets, coefficients):
        return None
    if not found.status.success:
        raise _failure(len(targets), found.message)
    return coefficients


def _separates(objective: Objective, features: Array, targets: Array, coefficients: Array) -> bool:
    """For one score. The hinge loss reaches its minimum on such rows, but at any of a whole cone of weights."""
    weights = coefficients[0, :-1]
    intercept = coefficients[0, -1]
    reach = objective.training_radius * objective.norm.dual(objective.column_budgets(weights.size) * weights)
    return bool(np.all(targets * (features @ weights + intercept) > reach))


def _failure(rows: int, reason: str) -> ComputationError:
    return ComputationError(f"The exact fit to {rows:,} rows did not converge. {reason} A small ridge may help.")
