"""Chooses between kinds of model by their worst case on held-out folds, under the exact audit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._io.tables.sources.base import Mask

from .contenders import Contender
from .held_out import ThreatenedRows
from .outcomes import standard_error
from .validation import auc_terms, folds_of, losses

FEWEST_ROWS_TO_CHOOSE = 50  # Heuristic: folds of fewer rows cannot overturn the preference for the simpler model.
_TIE = 0.01  # Heuristic: a share of the loss that is not worth a more complex model.
# Trees gain more from further rows than a line does, so on a small table the folds must keep most of them.
_SMALL_ROWS = 2_000
_FOLDS_IF_SMALL, _FOLDS = 8, 3


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The kind that was chosen, and why."""

    kind: str
    losses: Mapping[str, float]
    """Each kind's worst-case 1 − AUC for two classes, log-loss for more, or squared error."""
    standard_error: float
    """Of the difference between the two best."""
    rows: int
    """How many were held out, in all folds together."""


def choose(contenders: Mapping[str, Contender], rows: ThreatenedRows, seed: int) -> Choice:
    """The first contender that ties with the best one."""
    count = _FOLDS_IF_SMALL if len(rows.targets) < _SMALL_ROWS else _FOLDS
    folds = folds_of(rows.frame, rows.targets, classify=bool(rows.table.classes), count=count, seed=seed)
    terms = {kind: np.concatenate([_terms(one, rows, fold) for fold in folds]) for kind, one in contenders.items()}
    means = {kind: float(values.mean()) for kind, values in terms.items()}
    best, second, *_ = sorted(means, key=means.__getitem__)
    chosen = next(kind for kind in contenders if means[kind] <= (1 + _TIE) * means[best] or kind == best)
    error = standard_error(terms[second] - terms[best])
    return Choice(kind=chosen, losses=means, standard_error=error, rows=len(terms[best]))


def _terms(contender: Contender, rows: ThreatenedRows, fold: Mask) -> Array:
    model, held = contender.refit(~fold, retune=False), rows.take(fold)
    found = held.predictions(model, model.radius_)
    answers = (found.probabilities or found.values).attacked
    if len(rows.table.classes) == 2:
        return 1 - auc_terms(answers[:, 1], held.targets == model.classes_[1])
    return losses(model, answers, held.targets)
