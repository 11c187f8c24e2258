"""Chooses between kinds of model by their worst-case loss on held-out folds, under the exact audit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from saddlecast._core.checks import Array
from saddlecast._io.tables.sources.base import Mask
from saddlecast._tabular.models.folds import held_out_folds

from .comparison import yardstick_for
from .contenders import Contender
from .held_out import ThreatenedRows
from .outcomes import log_losses, standard_error

FEWEST_ROWS_TO_CHOOSE = 50  # Heuristic: folds of fewer rows cannot overturn the preference for the simpler model.
_FOLDS = 3


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The kind that was chosen, and why."""

    kind: str
    losses: Mapping[str, float]
    """Each kind's mean worst-case log-loss or squared error."""
    standard_error: float
    """Of the difference between the two best."""
    rows: int
    """How many were held out, in all folds together."""


def choose(contenders: Mapping[str, Contender], rows: ThreatenedRows, seed: int) -> Choice:
    """The first contender whose loss is within a standard error of the least."""
    folds = held_out_folds(rows.targets, _FOLDS, np.random.default_rng(seed))
    if rows.table.classes:  # Every model has to see every class.
        folds = [fold & pd.Series(rows.targets).duplicated(keep=False).to_numpy() for fold in folds]
    terms = {kind: np.concatenate([_losses(one, rows, fold) for fold in folds]) for kind, one in contenders.items()}
    losses = {kind: float(values.mean()) for kind, values in terms.items()}
    best, second, *_ = sorted(losses, key=losses.__getitem__)
    errors = {kind: standard_error(values - terms[best]) for kind, values in terms.items()}
    chosen = next(kind for kind in contenders if losses[kind] <= losses[best] + errors[kind])
    return Choice(kind=chosen, losses=losses, standard_error=errors[second], rows=len(terms[best]))


def _losses(contender: Contender, rows: ThreatenedRows, fold: Mask) -> Array:
    """The worst-case loss on each row of a fold, times its class's weight."""
    held = rows.take(fold)
    found = held.predictions(contender.refit(~fold, retune=False), contender.model.radius_)
    if found.probabilities is None:
        return (found.values.attacked - held.targets) ** 2
    yardstick = yardstick_for(contender.model, held.targets)
    weights = yardstick.training_weights
    return weights / weights.mean() * log_losses(found.probabilities.attacked, yardstick.codes)
