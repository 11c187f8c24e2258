"""Measures a robust model on held-out rows, beside the ordinary models that a user would otherwise fit."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from saddlecast._core.checks import Array
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.audit.metrics import ClassificationMetrics, Metrics, RegressionMetrics
from saddlecast._tabular.models.linear.path import radius_path

from .baselines import model_without, ordinary_model, row_weights, stratified_ranks
from .held_out import HeldOut

FEWEST_ROWS = 5  # Heuristic: with fewer on either side of the split, no error is reported.
# Heuristic: tuning the ordinary model and tracing the trade-off take dozens of fits, so they use a sample this large.
_SAMPLE_CELLS = 500_000
_SAMPLE_ROWS = 2_000
_PLOTTED_GAP = 1e-3  # Heuristic: close enough for a model that is only a dot in a plot.


class Outcome(NamedTuple):
    """How one model does on the held-out rows."""

    clean: Metrics
    attacked: Metrics
    errors: Array
    """Clean and attacked, in the comparison's measure."""
    standard_errors: Array
    """Of the robust model's errors less these, from the choice of held-out rows."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Errors are root mean squared errors, error rates or, if `balanced`, the means of the classes' error rates."""

    held_out: HeldOut
    balanced: bool
    model: Any
    """The robust model that was measured."""
    robust: Outcome
    ordinary: Outcome
    without: Outcome | None
    """Under a threat that leaves some features alone: the ordinary model of only those."""
    constant: Outcome
    """Always predicting the commonest class, or the mean."""
    radii: Array
    curves: Array
    """The robust and the ordinary model's errors at `radii`."""
    retrained: Array | None
    """Some radii, and the clean and attacked errors of a model trained on a sample at each of them."""
    exact: Outcome | None
    """If the model came from SGD: an exact fit to a sample."""

    def loses_to(self, other: Outcome | None) -> bool:
        """Whether the robust model's attacked error is higher by 2% (a heuristic) and two standard errors."""
        return other is not None and self.robust.errors[1] > 1.02 * other.errors[1] + 2 * other.standard_errors[1]


def compare(
    model: Any, training: Examples, held_out: HeldOut, rng: np.random.Generator, ordinary: Any = None
) -> Comparison:
    """Set a model that has not seen `held_out` against an ordinary one, by default cross-validated on `training`.

    Class weights or a threshold say that plain accuracy is not the aim, so they make the errors balanced.
    """
    classify, attacked, targets = is_classifier(model), model.attacked_, held_out.examples.targets
    share = max(_SAMPLE_CELLS / training.features.shape[1], _SAMPLE_ROWS) / len(training.targets)
    sample = training if share >= 1 else training.take(stratified_ranks(training.targets, classify, rng) < share)
    labels, counts = np.unique(targets, return_counts=True)
    balanced = classify and (model.class_weight is not None or hasattr(model, "threshold"))
    by_class = dict(zip(labels.tolist(), len(targets) / len(labels) / counts, strict=True)) if balanced else None
    weights = row_weights(targets, by_class)
    unit = model.radius_ or (0.1 * float(sample.features[:, attacked].std(axis=0).mean()) if attacked.any() else 0.1)
    radii = unit * held_out.multiples
    without = exact = retrained = None
    # These fits only draw the report. Those at weak penalties or small radii often have no minimiser, and say so.
    with warnings.catch_warnings(action="ignore"):
        ordinary = ordinary or ordinary_model(model, training, sample, rng)
        if model.threat is not None and not attacked.all():
            without = model_without(attacked, model, training, sample, rng)
        whole = not classify or len(set(sample.targets)) == len(model.classes_)  # A shard may lack a rare class.
        template = clone(model).set_params(solver="exact")
        if whole and model.threat is None and attacked.any():
            rough = clone(template).set_params(tol=max(model.tol, _PLOTTED_GAP))
            path = radius_path(rough, *sample, radii=unit * np.array([0.25, 0.5, 1.5, 2, 3, 4]))
            errors = [held_out.errors(one, np.array([0, one.radius_]), weights) for one in path.models]
            retrained = np.vstack([path.radii, np.transpose(errors)])
        if whole and model.solver == "sgd":
            exact = template.fit(*sample)

    ours = held_out.predictions(model)

    def outcome(predictions: tuple[np.ndarray, np.ndarray]) -> Outcome:
        terms, our_terms = (
            np.array([_terms(one, targets, weights, classify) for one in pair]) for pair in (predictions, ours)
        )
        clean, hit = (
            ClassificationMetrics.of(targets, one, classes=model.classes_)
            if classify
            else RegressionMetrics.of(targets, one)
            for one in predictions
        )
        errors = terms.mean(axis=1) * (1 if classify else 2)
        return Outcome(clean, hit, errors, np.std(our_terms - terms, axis=1, ddof=1) / np.sqrt(len(targets)))

    known, rows = np.unique(training.targets, return_counts=True)
    constant = np.full(len(targets), known[rows.argmax()] if classify else training.targets.mean())
    return Comparison(
        held_out=held_out,
        balanced=balanced,
        model=model,
        robust=outcome(ours),
        ordinary=outcome(held_out.predictions(ordinary)),
        without=without and outcome(held_out.predictions(without)),
        constant=outcome((constant, constant)),
        radii=radii,
        curves=np.array([held_out.errors(one, radii, weights) for one in (model, ordinary)]),
        retrained=retrained,
        exact=exact and outcome(held_out.predictions(exact)),
    )


def _terms(predictions: np.ndarray, targets: np.ndarray, weights: Array | None, classify: bool) -> Array:
    """Each row's share in the error, to first order. A root mean square r moves by 1/(2r) for each unit of r²."""
    if classify:
        return (predictions != targets) * (1.0 if weights is None else weights)
    squares = (predictions - targets) ** 2
    return squares / (2 * np.sqrt(squares.mean()) or 1.0)
