"""A model's worst-case figures on held-out folds.

A figure is given as a term for each row. The terms' mean is the figure, and their spread gives its standard error.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, is_classifier

from saddlecast._core.checks import Array
from saddlecast._io.tables.copies import originals_of
from saddlecast._io.tables.sources.base import Mask
from saddlecast._tabular.models.folds import held_out_folds

from .comparison import yardstick_for
from .outcomes import log_losses


def folds_of(rows: pd.DataFrame | Array, targets: np.ndarray, *, classify: bool, count: int, seed: int) -> list[Mask]:
    """`held_out_folds` that leave every class among the other rows."""
    originals = originals_of(rows, targets)
    folds = held_out_folds(targets, originals, count, np.random.default_rng(seed))
    if classify:
        can_be_spared = pd.Series(originals).groupby(targets).transform("nunique").to_numpy() > 1
        folds = [fold & can_be_spared for fold in folds]
    return [fold for fold in folds if fold.any()]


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


def losses(model: BaseEstimator, answers: Array, targets: np.ndarray) -> Array:
    """Each row's squared error or, from a classifier's probabilities, its log-loss times its class's weight."""
    if not is_classifier(model):
        return (answers - targets) ** 2
    yardstick = yardstick_for(model, targets)
    weights = yardstick.training_weights
    return weights / weights.mean() * log_losses(answers, yardstick.codes)
