"""Chooses between kinds of model by their worst case on held-out folds, under the exact audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from .contenders import Contender
from .held_out import ThreatenedRows
from .outcomes import standard_error
from .validation import in_folds, losses, misranked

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
    measure = misranked if len(rows.table.classes) == 2 else losses
    count = _FOLDS_IF_SMALL if len(rows.targets) < _SMALL_ROWS else _FOLDS
    terms = {
        kind: in_folds(measure, partial(one.refit, retune=False), rows, count=count, seed=seed)
        for kind, one in contenders.items()
    }
    means = {kind: float(values.mean()) for kind, values in terms.items()}
    best, second, *_ = sorted(means, key=means.__getitem__)
    chosen = next(kind for kind in contenders if means[kind] <= (1 + _TIE) * means[best] or kind == best)
    error = standard_error(terms[second] - terms[best])
    return Choice(kind=chosen, losses=means, standard_error=error, rows=len(terms[best]))
