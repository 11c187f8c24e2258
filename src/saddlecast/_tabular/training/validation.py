"""A model's worst-case loss on held-out folds, under the exact audit."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from saddlecast._core.checks import Array
from saddlecast._io.tables.sources.base import Mask
from saddlecast._tabular.models.folds import held_out_folds

from .comparison import yardstick_for
from .held_out import ThreatenedRows
from .outcomes import log_losses

_FOLDS = 3


def fold_losses(fit: Callable[[Mask], BaseEstimator], rows: ThreatenedRows, seed: int) -> Array:
    """Each held-out row's log-loss, times its class's weight, or its squared error. `fit` gets the other rows."""
    folds = held_out_folds(rows.targets, _FOLDS, np.random.default_rng(seed))
    if rows.table.classes:  # Every model has to see every class.
        folds = [fold & pd.Series(rows.targets).duplicated(keep=False).to_numpy() for fold in folds]
    return np.concatenate([_losses(fit(~fold), rows.take(fold)) for fold in folds])


def _losses(model: BaseEstimator, held: ThreatenedRows) -> Array:
    found = held.predictions(model, model.radius_)
    if found.probabilities is None:
        return (found.values.attacked - held.targets) ** 2
    yardstick = yardstick_for(model, held.targets)
    weights = yardstick.training_weights
    return weights / weights.mean() * log_losses(found.probabilities.attacked, yardstick.codes)
