"""What a user can do for a rare class: weigh its rows more, or predict it at a lower probability."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, logit

from saddlecast._core.checks import Array, positive, real
from saddlecast._core.phrases import suggestion
from saddlecast._io.tables.encoding import Categories, class_values
from saddlecast._io.tables.table import Table

from .linear.estimators import AdversarialClassifier


@dataclass(eq=False, repr=False, kw_only=True)
class ThresholdClassifier(AdversarialClassifier):
    """A classifier of two classes that predicts the second where its probability is above `threshold`.

    `intercept_` is that of the log-odds less logit(threshold). So the sign of `decision_function` is still the
    prediction, and attacks and certified radii refer to the moved boundary. Probabilities are not changed.
    """

    threshold: float = 0.5

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`, without underflow."""
        log_odds = self.decision_function(X) + logit(self.threshold)
        return log_expit(np.column_stack([-log_odds, log_odds]))

    def _set_coefficients(self, coefficients: Array, intercepts: Any) -> None:
        super()._set_coefficients(coefficients, intercepts - logit(self.threshold))


def class_weights(table: Table, given: Mapping[Any, float] | str) -> dict[Any, float]:
    """A weight for every class, in their order. `"balanced"` gives each class the same total."""
    target = _classes(table, "Class weights")
    if isinstance(given, Mapping):
        weights = np.ones(len(target.levels))
        for label, weight in given.items():
            weights[_position(target, label)] = positive(f"The weight of {label!r}", weight)
    elif given == "balanced":
        weights = 1 / (len(target.levels) * np.array(target.shares))
    else:
        raise ValueError(f"class_weight must be 'balanced', or give classes their weights, not {given!r}.")
    return dict(zip(class_values(target.levels).tolist(), weights.tolist(), strict=True))


def second_class_threshold(table: Table, given: Mapping[Any, float] | float) -> float:
    """The threshold on the second class's probability, from one on a named class's, or else on the rarer class's."""
    target = _classes(table, "Thresholds")
    if len(target.levels) > 2:
        raise ValueError(
            f"A threshold decides between two classes, and {target.name!r} has {len(target.levels)}. "
            "Give class weights instead."
        )
    named = given if isinstance(given, Mapping) else {target.levels[table.rarest_class]: given}
    if len(named) != 1:
        raise ValueError(f"threshold must name one class, not {given!r}.")
    ((label, value),) = named.items()
    if not 1e-9 <= (value := real("threshold", value)) <= 1 - 1e-9:
        raise ValueError(f"threshold is a probability, so it must lie between 0 and 1, not at {value:g}.")
    return value if _position(target, label) else 1 - value


def _classes(table: Table, subject: str) -> Categories:
    if not isinstance(table.target, Categories):
        raise ValueError(f"{subject} are for classification. {table.task_sentence}")
    return table.target


def _position(target: Categories, label: object) -> int:
    """Where a label stands among the classes. It may be given as text, or as the value that a model predicts."""
    spellings: list[list[object]] = [list(target.levels), class_values(target.levels).tolist()]
    for known in spellings:
        for spelling in (label, str(label)):
            if spelling in known:
                return known.index(spelling)
    raise ValueError(f"{target.name!r} has no class {label!r}. {suggestion(label, target.levels)}")
