"""Chooses between kinds of model by their worst case on held-out folds, under the exact audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from .contenders import Contender
from .held_out import ThreatenedRows
from .outcomes import standard_error
from .validation import in_folds, losses, misranked

FEWEST_ROWS_TO_CHOOSE = 50  # Heuristic: folds of fewer rows cannot overturn the preference for the simpler model.
_TIE = 0.5  # Heuristic, in standard errors. The folds also tuned the trees, which flatters them a little.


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
    terms = {kind: in_folds(measure, partial(one.refit, retune=False), rows, seed) for kind, one in contenders.items()}
    means = {kind: float(values.mean()) for kind, values in terms.items()}
    best, second, *_ = sorted(means, key=means.__getitem__)
    errors = {kind: standard_error(values - terms[best]) for kind, values in terms.items()}
    chosen = next(kind for kind in contenders if means[kind] <= means[best] + _TIE * errors[kind])
    return Choice(kind=chosen, losses=means, standard_error=errors[second], rows=len(terms[best]))
