"""The comparison under a threat: every kind of model, robust and ordinary, on the same held-out rows."""

import warnings
from collections.abc import Mapping

import numpy as np
from sklearn.base import BaseEstimator

from saddlecast._core.checks import Array
from saddlecast._io.tables.sources.base import Mask

from .baselines import stratified_ranks
from .comparison import SAMPLE_ROWS, Comparison, Rivals, yardstick_for
from .contenders import Contender
from .held_out import ThreatenedRows
from .outcomes import Outcome

_PLOTTED_RADII = np.array([0, 1e-9, 0.5, 1, 1.5, 2])  # Labels switch at any size above 0.
_PLOTTED_SECONDS = 1.0  # Heuristic: a dot in a plot needs only the worst attack, which is found long before its proof.


def compare_under_threat(
    contenders: Mapping[str, Contender], chosen: str, rows: ThreatenedRows, held: Mask, rng: np.random.Generator
) -> Comparison:
    """Fit each contender to the rows that are not `held`, and audit it on those that are."""
    winner, held_out = contenders[chosen], rows.take(held)
    radius = winner.model.radius_
    with warnings.catch_warnings(action="ignore"):  # At weak penalties the rivals often have no minimiser, and say so.
        robust = {kind: one.refit(~held, retune=True) for kind, one in contenders.items()}
        ordinary = {kind: one.ordinary(~held) for kind, one in contenders.items()}
        without = None if winner.model.attacked_.all() else winner.without(~held)
    yardstick = yardstick_for(winner.model, held_out.targets)
    ours = held_out.predictions(robust[chosen], radius)

    def outcome(model: BaseEstimator) -> Outcome:
        return yardstick.outcome(ours if model is robust[chosen] else held_out.predictions(model, radius), ours)

    kinds = {kind: Rivals(outcome(robust[kind]), outcome(ordinary[kind])) for kind in contenders}
    ranks = stratified_ranks(held_out.targets, yardstick.classes is not None, rng)
    plotted = held_out.take(ranks < SAMPLE_ROWS / len(ranks))
    radii = (radius or 1.0) * _PLOTTED_RADII

    def curve(model: BaseEstimator, measured: Outcome) -> Array:
        """Sizes that were measured on these very rows are not audited again."""
        error = yardstick_for(winner.model, plotted.targets).error
        known = {0: measured.errors.clean, radius: measured.errors.attacked} if len(ranks) <= SAMPLE_ROWS else {}
        for size in set(radii) - set(known):
            known[size] = error(plotted.audit(model, size, _PLOTTED_SECONDS).attacked_predictions)
        return np.array([known[size] for size in radii])

    return Comparison(
        held_out=held_out,
        yardstick=yardstick,
        model=robust[chosen],
        robust=kinds[chosen].robust,
        ordinary=kinds[chosen].ordinary,
        constant=yardstick.outcome(yardstick.constant(rows.targets[~held]), ours),
        radii=radii,
        curves=np.array([curve(robust[chosen], kinds[chosen].robust), curve(ordinary[chosen], kinds[chosen].ordinary)]),
        without=without and outcome(without),
        kinds=kinds,
    )
