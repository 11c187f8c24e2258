"""What more rows would gain for a table's linear model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from sklearn.base import clone

from saddlecast._core.checks import Array, Indices
from saddlecast._core.outcome import Status
from saddlecast._io.more_rows import MoreRows, NoEstimate
from saddlecast._io.tables.table import Examples
from saddlecast._norms import as_norm
from saddlecast._solvers.design.matrix import Mask
from saddlecast._solvers.leave_one_out.row_losses import ManyScores, OneScore, RowLoss
from saddlecast._solvers.leave_one_out.summary import Measure, rows_to_use, summarise
from saddlecast._solvers.leave_one_out.task import BallAttack, RowAttack, Task
from saddlecast._solvers.smooth_losses import LogisticLoss, SquaredLoss
from saddlecast._tabular.models.linear.attacks import ThreatAttack
from saddlecast._tabular.models.linear.stored import LinearModel
from saddlecast._tabular.threats import attacking_rows

OF_TREES = NoEstimate("What more rows would gain is estimated only for a linear model, and this one is made of trees.")
BESIDE_TREES = "What more rows would gain is estimated for the linear model, and the trees may gain more."
_OF_ONE_AGAINST_THE_REST = NoEstimate(
    "What more rows would gain is estimated for a multinomial model, and this one fits each class against the rest."
)


@dataclass(frozen=True, eq=False)
class _RowThreat:
    """A threat that only the `attacking` rows carry out."""

    attack: ThreatAttack
    radius: float
    attacking: Mask

    @property
    def kinked(self) -> Mask:
        return self.attack.threat.attacked & (self.radius > 0)

    def moves(self, rows: Indices, cells: Array, directions: Array) -> Array:
        return (self.attack.move(cells, directions, self.radius) - cells) * self.attacking[rows, None]

    def curvature(self, direction: Array) -> None:
        return None


def more_rows(model: LinearModel, examples: Examples, *, rows: int, seed: int) -> MoreRows:
    """For a model that was fitted to `rows` rows, of which `examples` are all or a random part."""
    classes = getattr(model, "classes_", np.empty(0))
    if len(classes) > 2 and getattr(model, "multi_class", None) != "multinomial":
        return _OF_ONE_AGAINST_THE_REST
    scores = len(classes) if len(classes) > 2 else 1
    used = rows_to_use(*examples, scores, seed)
    if isinstance(used, NoEstimate):
        return used
    task = _task(model, examples.take(used), classes)
    if len(used) == rows and model.solver == "exact":
        coefficients = _coefficients(model)
    else:
        coefficients = task.refit(np.arange(len(used)), task.ridge)
    measure = Measure.BALANCED_RATE if np.ndim(task.emphasis) else Measure.RATE
    return summarise(
        task, coefficients, rows=rows, measure=measure if len(classes) else Measure.ROOT_MEAN_SQUARE, seed=seed
    )


def _task(model: LinearModel, examples: Examples, classes: np.ndarray) -> Task:
    features, targets = examples
    weights = np.ones(len(targets))
    emphasis: Array | float = 1.0
    loss: RowLoss = OneScore(SquaredLoss(), targets)
    if len(classes):
        labels = np.searchsorted(classes, targets)
        binary = OneScore(LogisticLoss(), 2.0 * labels - 1, _threshold(model))
        loss = binary if len(classes) == 2 else ManyScores(labels, len(classes))
        class_weight = getattr(model, "class_weight", None)
        if class_weight is not None:
            weights = np.array([class_weight[label] for label in classes.tolist()])[labels]
        if class_weight is not None or hasattr(model, "threshold"):
            emphasis = len(labels) / (len(classes) * np.bincount(labels)[labels])

    def refit(some: Indices, ridge: float) -> Array | None:
        part = examples.take(some)
        if len(classes) and len(np.unique(part.targets)) < len(classes):
            return None
        return _coefficients(clone(model).set_params(radius=model.radius_, ridge=ridge, solver="exact").fit(*part))

    attack = _attack(model, examples)
    return Task(
        features=features,
        loss=loss,
        shares=weights / weights.sum(),
        intercept=model.fit_intercept,
        ridge=model.ridge_,
        attack=attack,
        measured_attack=attack,
        emphasis=emphasis,
        refit=refit,
    )


def _attack(model: LinearModel, examples: Examples) -> RowAttack:
    if model.threat_ is None:
        return BallAttack(as_norm(model.norm_), np.where(model.attacked_, model.radius_, 0.0))
    attacking = attacking_rows(model.threat_.attackers, examples.targets, getattr(model, "classes_", None))
    return _RowThreat(ThreatAttack(model.threat_, examples.features), model.radius_, attacking)


def _coefficients(model: LinearModel) -> Array | None:
    """Those that minimise the loss. A model with a threshold has taken it from its intercept."""
    if model.status_ == Status.UNBOUNDED:
        return None
    return np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_) + _threshold(model)])


def _threshold(model: LinearModel) -> float:
    """The log-odds above which it predicts the second class."""
    return float(logit(getattr(model, "threshold", 0.5)))
