"""Chooses between kinds of model by their worst-case loss on held-out folds, under the exact audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from .contenders import Contender
from .held_out import ThreatenedRows
from .outcomes import standard_error
from .validation import fold_losses

FEWEST_ROWS_TO_CHOOSE = 50  # Heuristic: folds of fewer rows cannot overturn the preference for the simpler model.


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
    terms = {kind: fold_losses(partial(one.refit, retune=False), rows, seed) for kind, one in contenders.items()}
    losses = {kind: float(values.mean()) for kind, values in terms.items()}
    best, second, *_ = sorted(losses, key=losses.__getitem__)
    errors = {kind: standard_error(values - terms[best]) for kind, values in terms.items()}
    chosen = next(kind for kind in contenders if losses[kind] <= losses[best] + errors[kind])
    return Choice(kind=chosen, losses=losses, standard_error=errors[second], rows=len(terms[best]))
