"""A model's worst-case figures on held-out folds, under the exact audit."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from saddlecast._core.checks import Array
from saddlecast._io.tables.sources.base import Mask
from saddlecast._tabular.models.folds import held_out_folds

from .comparison import yardstick_for
from .held_out import ThreatenedRows
from .outcomes import log_losses

Terms = Callable[[BaseEstimator, ThreatenedRows], Array]
"""A term for each of some held-out rows. Their mean is a model's figure, and their spread gives its standard error."""


def in_folds(
    terms: Terms, fit: Callable[[Mask], BaseEstimator], rows: ThreatenedRows, *, count: int, seed: int
) -> Array:
    """The terms of every row of `count` folds, from a model that `fit` made of the other rows."""
    folds = held_out_folds(rows.targets, count, np.random.default_rng(seed))
    if rows.table.classes:  # Every model has to see every class.
        folds = [fold & pd.Series(rows.targets).duplicated(keep=False).to_numpy() for fold in folds]
    return np.concatenate([terms(fit(~fold), rows.take(fold)) for fold in folds if fold.any()])


def misranked(model: BaseEstimator, held: ThreatenedRows) -> Array:
    """Terms of 1 − the worst-case AUC of two classes."""
    probabilities = held.predictions(model, model.radius_).probabilities
    assert probabilities is not None
    return 1 - auc_terms(probabilities.attacked[:, 1], held.targets == model.classes_[1])


def auc_terms(scores: Array, positive: Mask) -> Array:
    """The AUC plus each row's influence on it, from the share of the other class that it is rightly ranked against.

    This is the method of DeLong, DeLong and Clarke-Pearson (1988). With only one class, every term is ½.
    """
    if positive.all() or not positive.any():
        return np.full(len(scores), 0.5)
    ranks, right = rankdata(scores), np.empty(len(scores))
    right[positive] = (ranks[positive] - rankdata(scores[positive])) / np.sum(~positive)
    right[~positive] = 1 - (ranks[~positive] - rankdata(scores[~positive])) / np.sum(positive)
    auc = right[positive].mean()
    return auc + (right - auc) / np.where(positive, positive.mean(), 1 - positive.mean())


def losses(model: BaseEstimator, held: ThreatenedRows) -> Array:
    """Each row's worst log-loss, times its class's weight, or its worst squared error."""
    found = held.predictions(model, model.radius_)
    if found.probabilities is None:
        return (found.values.attacked - held.targets) ** 2
    yardstick = yardstick_for(model, held.targets)
    weights = yardstick.training_weights
    return weights / weights.mean() * log_losses(found.probabilities.attacked, yardstick.codes)
