"""What the strongest attack does to a fitted linear model. Nothing here searches: every answer is a closed form."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from saddlecast._core.checks import Array, finite_array, real
from saddlecast._solvers.design.matrix import dense
from saddlecast._tabular.threats import EncodedThreat, Threat

from .inputs import Columns, TableLike, refuse_by_column, row_weights
from .scores import LinearScores, final_step, score_rows


def robust_error(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    radius: ArrayLike | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | EncodedThreat | None = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The closed form behind `saddlecast.linear.robust_error`. In a pipeline it attacks the last step's inputs."""
    scores = score_rows(model, X, norm, exempt, threat)
    return _errors(scores, y, _radius(scores, X, radius, threat), sample_weight)


def robust_score(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    radius: ArrayLike | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | EncodedThreat | None = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The same, as the model's `score`: R² for a regressor, and accuracy for a classifier."""
    scores = score_rows(model, X, norm, exempt, threat)
    errors = _errors(scores, y, _radius(scores, X, radius, threat), sample_weight)
    if is_classifier(scores.model):
        return 1 - errors
    targets = scores.targets(y)
    weights = row_weights(sample_weight, len(targets))
    variance = float(np.average((targets - np.average(targets, weights=weights)) ** 2, weights=weights))
    return 1 - errors / variance if variance > 0 else 1.0 * (errors == 0)  # As `r2_score` treats a constant target.


def attack(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    radius: float | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | EncodedThreat | None = None,
) -> TableLike:
    """The worst inputs within `radius` of each row.

    A regressor's row moves so that its error grows most. A classifier's row moves straight towards the class that most
    easily overtakes its label, so it is misclassified if any attack of this size can do that. The arguments are those
    of [`robust_error`][saddlecast.linear.robust_error], but `model` must be the linear model itself.

    Returns:
        A dense array of the shape of `X`, or a DataFrame if `X` is one.
    """
    _refuse_steps("attack", model, X)
    scores = score_rows(model, X, norm, exempt, threat)
    size = real("radius", _radius(scores, X, radius, threat), low=0)
    directions = np.zeros(scores.table.shape)
    if is_classifier(scores.model):
        for rows, rivals, margins in scores.rivals(scores.labels(y), scores.attacking(y)):
            if len(rivals) == 1:
                directions[rows] = rivals[0]
                continue
            left = margins - scores.attack.gains(rows, rivals, size)
            needed = scores.attack.least_radii(rows, rivals, margins)
            directions[rows] = rivals[np.lexsort([left, needed])[:, 0]]
    else:
        directions[:] = np.where(scores.worst_residuals(y, size) >= 0, 1.0, -1.0)[:, None] * scores.coefficients
    attacked = scores.attack.move(dense(scores.table), directions, size)
    if (categories := getattr(scores.model, "_categories", None)) is not None:
        return categories.decode(X, attacked, scores.threat)
    return pd.DataFrame(attacked, index=X.index, columns=X.columns) if isinstance(X, pd.DataFrame) else attacked


def certified_radius(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike | None = None,
    *,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | EncodedThreat | None = None,
) -> Array:
    """For each row, the radius below which no attack changes a classifier's prediction, and above which one does.

    For the predicted class c it is the least, over the other classes j, of (score_c − score_j)/‖w_c − w_j‖*. Under
    a threat it is a factor on the amounts, and 0 if switching categories is enough. Without `y`, every row may attack.
    The arguments are those of [`robust_error`][saddlecast.linear.robust_error], but `model` must be the linear model
    itself, or one from `train`, whose radii are in the units that it was trained in.

    Returns:
        One radius a row: 0 if `y` is given and the row is misclassified, and `inf` if no attack can change it.
    """
    if not _is_from_train(model):
        _refuse_steps("certified_radius", model, X)
    scores = score_rows(model, X, norm, exempt, threat)
    if not is_classifier(scores.model):
        raise TypeError(f"A certified radius needs a classifier, not {type(scores.model).__name__}. See robust_error.")
    right = y is None or scores.labels(y) == scores.values.argmax(axis=1)
    return np.where(right, scores.certified_radii(y), 0.0)


def _is_from_train(model: BaseEstimator) -> bool:
    if not isinstance(model, Pipeline):
        return False
    from saddlecast._tabular.models.encoder import TableEncoder  # A fit does without the file readers.

    return len(model) == 2 and isinstance(model[0], TableEncoder)


def _refuse_steps(function: str, model: BaseEstimator, X: TableLike) -> None:
    if final_step(model, X)[1] is not X:
        raise TypeError(
            f"{function} works in the units of a pipeline's last step, so pass that step and its inputs: "
            f"{function}(pipeline[-1], pipeline[:-1].transform(X), y)."
        )


def _errors(scores: LinearScores, y: ArrayLike, radius: ArrayLike, sample_weight: ArrayLike | None) -> Any:
    radii = finite_array("radius", radius, ndim=1) if np.ndim(radius) else np.array([real("radius", radius)])
    real("radius", radii.min(), low=0)
    weights = row_weights(sample_weight, len(scores.values))
    if is_classifier(scores.model):
        wrong = scores.labels(y) != scores.values.argmax(axis=1)
        errors = [np.average(wrong | scores.overtaken(y, size), weights=weights) for size in radii]
    else:
        errors = [np.average(scores.worst_residuals(y, size) ** 2, weights=weights) for size in radii]
    return np.array(errors) if np.ndim(radius) else float(errors[0])


def _radius(scores: LinearScores, X: TableLike, radius: ArrayLike | None, threat: object) -> Any:
    refuse_by_column("radius", radius, X)
    if radius is not None or threat is not None:
        return 1.0 if radius is None else radius
    model, name = scores.model, type(scores.model).__name__
    if not hasattr(model, "radius_"):
        raise ValueError(f"{name} was not trained against an attack, so pass radius= or threat=.")
    if model.threat is not None and scores.threat is None:
        raise ValueError(f"This {name} was trained against a threat, so an attack in a norm needs radius= too.")
    return model.radius_
