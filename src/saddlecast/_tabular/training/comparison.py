"""Measures a robust model on held-out rows, beside the ordinary models that a user would otherwise fit."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from saddlecast._core.checks import Array
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.models.linear.path import radius_path
from saddlecast._tabular.models.linear.stored import LinearModel

from .baselines import ordinary_model, stratified_ranks
from .held_out import HeldOut, ThreatenedRows
from .outcomes import Outcome, Pair, Predictions, Yardstick

FEWEST_ROWS = 5  # Heuristic: with fewer on either side of the split, no error is reported.
# Heuristic: tuning the ordinary model and tracing the trade-off take dozens of fits, so they use a sample this large.
_SAMPLE_CELLS = 500_000
SAMPLE_ROWS = 2_000
_PLOTTED_GAP = 1e-3  # Heuristic: close enough for a model that is only a dot in a plot.
_PLOTTED_RADII = np.arange(81) / 20  # As multiples of the model's own, as are the next.
_RETRAINED_RADII = np.array([0.25, 0.5, 1.5, 2, 3, 4])


class Retrained(NamedTuple):
    """The errors of a model that was trained on a sample at each of some radii."""

    radii: Array
    clean: Array
    attacked: Array


class Rivals(NamedTuple):
    """A kind of model, trained against the threat and without it."""

    robust: Outcome
    ordinary: Outcome


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The robust model, and others of its kind, on the same held-out rows."""

    held_out: HeldOut | ThreatenedRows
    yardstick: Yardstick
    model: BaseEstimator
    """The robust model that was measured."""
    robust: Outcome
    ordinary: Outcome
    constant: Outcome
    """Always predicting the commonest class, or the mean."""
    radii: Array
    curves: Array
    """The robust and the ordinary model's errors at `radii`."""
    without: Outcome | None = None
    """Under a threat that leaves some columns alone: the ordinary model of only those."""
    kinds: Mapping[str, Rivals] = field(default_factory=dict)
    """Under a threat: every kind that was tried, this one too."""
    retrained: Retrained | None = None
    exact: Outcome | None = None
    """If the model came from SGD: an exact fit to a sample."""

    @property
    def outcomes(self) -> list[Outcome]:
        """Of every model that can be attacked."""
        return [self.robust, self.ordinary, *(outcome for rivals in self.kinds.values() for outcome in rivals)]

    def loses_to(self, other: Outcome | None) -> bool:
        """Whether the robust model's attacked error is higher by 2% (a heuristic) and two standard errors."""
        if other is None:
            return False
        return self.robust.errors.attacked > 1.02 * other.errors.attacked + 2 * other.standard_errors.attacked


def yardstick_for(model: BaseEstimator, targets: np.ndarray) -> Yardstick:
    """Class weights or a threshold say that plain accuracy is not the aim, so they make the errors balanced."""
    if not is_classifier(model):
        return Yardstick(targets=targets, classes=None, balanced=False)
    balanced = model.class_weight is not None or getattr(model, "threshold", None) is not None
    return Yardstick(targets=targets, classes=model.classes_, balanced=balanced, class_weight=model.class_weight)


def tuning_sample(training: Examples, classify: bool, rng: np.random.Generator) -> Examples:
    """As many rows as dozens of linear fits can afford."""
    share = max(_SAMPLE_CELLS / training.features.shape[1], SAMPLE_ROWS) / len(training.targets)
    return training if share >= 1 else training.take(stratified_ranks(training.targets, classify, rng) < share)


def compare(
    model: LinearModel,
    training: Examples,
    held_out: HeldOut,
    rng: np.random.Generator,
    ordinary: BaseEstimator | None = None,
) -> Comparison:
    """Set a linear model that withstands a norm against an ordinary one, by default cross-validated on `training`."""
    yardstick = yardstick_for(model, held_out.examples.targets)
    weights = yardstick.error_weights
    sample = tuning_sample(training, is_classifier(model), rng)
    attacked = model.attacked_
    unit = model.radius_ or (0.1 * float(sample.features[:, attacked].std(axis=0).mean()) if attacked.any() else 0.1)
    has_every_class = yardstick.classes is None or len(set(sample.targets)) == len(yardstick.classes)
    exact = retrained = None
    # These fits only draw the report. Those at weak penalties or small radii often have no minimiser, and say so.
    with warnings.catch_warnings(action="ignore"):
        ordinary = ordinary or ordinary_model(model, training, sample, rng)
        template = clone(model).set_params(solver="exact")
        if has_every_class and attacked.any():
            rough = clone(template).set_params(tol=max(model.tol, _PLOTTED_GAP))
            path = radius_path(rough, *sample, radii=unit * _RETRAINED_RADII)
            errors = [held_out.errors(one, np.array([0, one.radius_]), weights) for one in path.models]
            retrained = Retrained(path.radii, *np.transpose(errors))
        if has_every_class and model.solver == "sgd":
            exact = template.fit(*sample)

    def predictions(one: BaseEstimator) -> Predictions:
        return Predictions(Pair(*held_out.predictions(one)))

    ours = predictions(model)
    radii = unit * _PLOTTED_RADII
    return Comparison(
        held_out=held_out,
        yardstick=yardstick,
        model=model,
        robust=yardstick.outcome(ours, ours),
        ordinary=yardstick.outcome(predictions(ordinary), ours),
        constant=yardstick.outcome(yardstick.constant(training.targets), ours),
        radii=radii,
        curves=np.array([held_out.errors(one, radii, weights) for one in (model, ordinary)]),
        retrained=retrained,
        exact=exact and yardstick.outcome(predictions(exact), ours),
    )
