"""The worst attack on a linear model behind affine steps and encoders, in closed form.

Each score is then a sum of one term for each column that may change: a slope times a number, or the effect of a label.
So the columns can be chosen one by one. The prediction is monotone in a single score, whatever the threshold or link,
so the worst point is where that score is least or greatest. With a score for each class it is where some rival's
score most exceeds that of the true class.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.multiclass import OneVsRestClassifier

from saddlecast._core.checks import Array
from saddlecast._tabular.threats.region import OWN_LABEL, Indices, Region

from .loss import Worst
from .structure import Structure

_LINEAR_MODULES = ("sklearn.linear_model.", "sklearn.svm.", "sklearn.discriminant_analysis", "saddlecast.")
_ROUNDING = 1e-13  # A difference of scores below this share of their size is rounding, so its column is left alone.


def why_not_exact(structure: Structure, region: Region, names: list[Any]) -> str | None:
    """What stands in the way of the closed form, as a clause; or None if it is proved to apply."""
    final = structure.final
    name = getattr(final, "__name__", type(final).__name__)
    if not all(type(one).__module__.startswith(_LINEAR_MODULES) and hasattr(one, "coef_") for one in _parts(final)):
        return f"{name} is not known to be linear"
    if hasattr(final, "decision_function_shape") and len(final.classes_) > 2:
        return f"{name} votes on pairs of classes"
    for k in np.flatnonzero(region.movable.any(axis=0)):
        if (column := region.columns[k]) in (structure.interacting if k in region.labels else structure.nonlinear):
            return f"column {names[column]!r} passes through a step that is not known to be affine"
    return None


def attack_exactly(structure: Structure, worst: Worst) -> None:
    """Offer each row the best point for each goal."""
    region, stored = worst.region, [part.coef_ for part in _parts(structure.final)]
    coefficients = np.vstack([one.toarray() if sparse.issparse(one) else one for one in stored])

    def scores(X: Any) -> Array:
        features = structure.transform(X)
        return (features if sparse.issparse(features) else np.asarray(features, dtype=np.float64)) @ coefficients.T

    rows = np.flatnonzero(region.movable.any(axis=1))
    if not len(rows):
        return
    slopes = _slopes(region, scores, len(coefficients))
    effects = {k: _label_effects(region, scores, rows, k) for k in region.labels if region.movable[:, k].any()}
    if len(coefficients) == 1:
        directions = (np.full((len(rows), 1), sign) for sign in (1.0, -1.0))
    else:
        unit = np.eye(len(coefficients))
        own = np.vstack([unit, 0 * unit[0]])[np.minimum(worst.loss.truth[rows], len(unit))]
        directions = (rival - own for rival in unit)
    for direction in directions:
        cells = region.extreme(rows, direction @ slopes.T)
        for k, (from_first, to_first) in effects.items():
            gains = direction @ from_first.T
            helps = gains.max(axis=1) + (direction * to_first).sum(axis=1) > _ROUNDING * np.abs(gains).max(axis=1)
            cells[:, k] = np.where(helps & region.movable[rows, k], gains.argmax(axis=1), OWN_LABEL)
        worst.offer(rows, cells)


def _parts(final: Any) -> list[Any]:
    """The estimators whose scores decide the prediction."""
    return final.estimators_ if type(final) is OneVsRestClassifier and hasattr(final, "decision_function") else [final]


def _slopes(region: Region, scores: Callable[[Any], Array], count: int) -> Array:
    """Each score's slope in each cell, from its change across the column's whole range. A category's is 0."""
    slopes = np.zeros((len(region.columns), count))
    if cells := [k for k in region.numeric if region.movable[:, k].any()]:
        rows, ends = np.zeros(len(cells), np.intp), []
        low = np.min(region.lower, axis=0, where=region.movable, initial=np.inf)[cells]
        high = np.max(region.upper, axis=0, where=region.movable, initial=-np.inf)[cells]
        for end in (low, high):
            points = region.start[rows]
            points[np.arange(len(cells)), cells] = end
            ends.append(region.evaluate(scores, rows, points))
        slopes[cells] = _difference(ends[1], ends[0]) / (high - low)[:, None]
    return slopes


def _label_effects(region: Region, scores: Callable[[Any], Array], rows: Indices, k: int) -> tuple[Array, Array]:
    """The change in the scores from a category's first label to each label, and from each row's own to the first."""
    count = len(region.labels[k])
    probes, switched = region.start[np.zeros(count, np.intp)], region.start[rows]
    probes[:, k], switched[:, k] = np.arange(count), 0
    each = region.evaluate(scores, np.zeros(count, np.intp), probes)
    own, first = (region.evaluate(scores, rows, cells) for cells in (region.start[rows], switched))
    return _difference(each, each[0]), _difference(first, own)


def _difference(after: Array, before: Array) -> Array:
    return np.where(np.abs(after - before) > _ROUNDING * np.abs(before), after - before, 0.0)
