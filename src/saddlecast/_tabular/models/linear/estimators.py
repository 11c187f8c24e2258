"""The two scikit-learn estimators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.utils.multiclass import check_classification_targets

from saddlecast._core.checks import Array, choice, finite_array
from saddlecast._core.estimators import LinearClassifier, LinearRegressor
from saddlecast._solvers.smooth_losses import LogisticLoss, SquaredLoss

from . import evaluation as _evaluation
from .base import AdversarialModel, ChunkContext, Targets
from .fitters import ExactFitter
from .inputs import TableLike, class_factors
from .multinomial_fitter import MultinomialFitter, is_affordable
from .training import LinearFit, TrainingSet


class AdversarialRegressor(LinearRegressor, AdversarialModel):
    """Least squares against an attacker who may move each row by `radius`, with a certificate of optimality.

    It minimises the mean of ½(|x·w + b − y| + δ‖w‖*)², where δ is `radius` and ‖w‖* is ‖w‖₂ under the `"l2"` attack
    and ‖w‖₁ under `"linf"`. The first shrinks the coefficients as ridge does, and the second sets some to exactly zero
    as the lasso does. A given radius acts on the columns as they are, so standardise them unless they share a unit.

    Args:
        radius: How far the attacker may move a row. 0 gives ordinary least squares. `"auto"` is a small attack on the
            standardised columns, which regularises against chance correlation whatever their units. With a threat the
            radius scales every amount, and `"auto"` is 1.
        norm: How a move is measured: `"l2"`, its length, which is the default; or `"linf"`, its largest change to any
            one column.
        fit_intercept: Whether to fit b, which is neither attacked nor penalised.
        solver: `"exact"` stops on a duality gap. `"sgd"` takes one row at a time, and offers `partial_fit`.
        tol: The relative duality gap that the exact solver must certify.
        exempt: Columns that the attacker cannot change, by position, by name or as a mask. Only `ridge` acts on them.
        max_iter: The exact solver's limit on iterations. It usually needs 10 to 30.
        epochs: How many times SGD passes over the rows. `"auto"` is 5 for `fit`, or enough for 200,000 steps if that is
            more. For `partial_fit` it says how often you will send the stream, and `"auto"` is once.
        stream_rows: How many rows the stream of `partial_fit` has. With it the schedule can end when the rows do.
        learning_rate: SGD's rate. `"auto"` needs no tuning. A number or a schedule, in the units of
            `saddlecast.simulate`, is followed exactly on the columns as they are.
        random_state: Seeds the order in which SGD takes the rows.
        threat: A [`Threat`][saddlecast.Threat], in the place of `norm` and `exempt`: the loss is then the worst over
            what it allows. `X` may then be a DataFrame with categories, each of which gets one coefficient a label, in
            sorted order and in its column's place.
        ridge: λ, which adds ½λ‖w‖² to the objective. It acts on every coefficient but the intercept. `"auto"` is 0
            for numeric columns and a given radius. Otherwise it is 1/rows on the standardised columns if a label is
            rare, the columns are many or the classes separable, and else 0.

    Attributes:
        coef_: w, of shape `(n_features,)`.
        intercept_: b.
        radius_: The radius in the units of X. If the columns were standardised, it is that of the narrowest.
        norm_: The norm that was used: `"linf"` under a threat.
        ridge_: The ridge that was used. The objective has ½·`ridge_`·‖`scales_` × w‖².
        scales_: What each column was divided by for an automatic radius or ridge, and otherwise ones.
        attacked_: For each column, whether the attacker may change it.
        threat_: The threat as it acts on the coefficients' columns, or None.
        objective_: The objective at `coef_` and `intercept_`.
        duality_gap_: No model has an objective below `objective_ * (1 - duality_gap_)`. It is NaN after
            `partial_fit`, and after SGD on more than 2,500 columns.
        n_iter_: The exact solver's iterations, or SGD's passes.
        learning_rate_: SGD's rate or schedule, or None for the exact solver. A default one is for standardised columns.
        status_: How the fit ended. Anything but success is also a warning.
        message_: The same as a sentence.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.preprocessing import scale
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = AdversarialRegressor(0.1, norm="linf").fit(scale(X), y)
        >>> int((model.coef_ != 0).sum()), model.duality_gap_ < 1e-6
        (5, True)
    """

    _loss = SquaredLoss()

    def _encode(self, y: np.ndarray, weights: Array, chunk: ChunkContext | None) -> Targets:
        return Targets([finite_array("y", y)], None, weights)


@dataclass(eq=False, repr=False, kw_only=True)
class AdversarialClassifier(LinearClassifier, AdversarialModel):
    """Logistic regression against an attacker who may move each row by `radius`, with a certificate of optimality.

    It minimises the mean of log(1 + exp(δ‖w‖* − y(x·w + b))) for y = ±1. If a class can be separated even under the
    attack, no minimiser exists without a ridge. If it may not add one, the fit warns and returns a separating model.

    The other arguments and attributes are those of [`AdversarialRegressor`][saddlecast.linear.AdversarialRegressor].

    Args:
        class_weight: A factor on the rows' weights for each class, as a dictionary; or `"balanced"`, which gives every
            class the same total weight.
        multi_class: For three or more classes. `"multinomial"` minimises the mean of
            log Σⱼ exp(scoreⱼ − score_y + δ‖wⱼ − w_y‖*), and counts 25 passes over the rows as one iteration. `"ovr"`
            fits each class against the rest, and `objective_` and `duality_gap_` are those of the sum. `"auto"` is
            multinomial, except for SGD and for very large models.

    Attributes:
        classes_: The labels, sorted.
        multi_class_: The choice that was used: `"ovr"` for two classes.
        coef_: Of shape `(1, n_features)` for two classes, and `(n_classes, n_features)` for more.
        intercept_: One entry for each row of `coef_`.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from sklearn.preprocessing import scale
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = AdversarialClassifier(0.5).fit(scale(X), y)
        >>> model.robust_score(scale(X), y) > 0.9
        True
    """

    class_weight: Mapping[Any, float] | str | None = None
    multi_class: str = "auto"

    _loss = LogisticLoss()

    def predict_log_proba(self, X: TableLike) -> Array:
        """The logarithm of `predict_proba`, without underflow."""
        scores = self.decision_function(X)
        if self.multi_class_ == "multinomial":
            return log_softmax(scores, axis=1)
        return log_softmax(log_expit(np.column_stack([-scores, scores]) if scores.ndim == 1 else scores), axis=1)

    def predict_proba(self, X: TableLike) -> Array:
        """A multinomial model's softmax; otherwise the logistic function of each score, scaled to a sum of 1."""
        return np.exp(self.predict_log_proba(X))

    def certified_radius(self, X: TableLike, y: ArrayLike | None = None) -> Array:
        """For each row, the radius that an attack needs to change its prediction; 0 where that differs from `y`."""
        return _evaluation.certified_radius(self, X, y)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        choice("multi_class", self.multi_class, ("auto", "multinomial", "ovr"))
        if self.multi_class == "multinomial" and self.solver != "exact":
            raise ValueError(f"multi_class='multinomial' needs solver='exact', not {self.solver!r}.")

    def _is_multinomial(self, training: TrainingSet) -> bool:
        scores = len(training.targets)
        if self.multi_class != "auto":
            return scores > 1 and self.multi_class == "multinomial"
        return scores > 1 and self.solver == "exact" and is_affordable(training)

    def _fitter(self, training: TrainingSet) -> ExactFitter:
        if self._is_multinomial(training):
            return MultinomialFitter(training, self._stopping_rule())
        return super()._fitter(training)

    def _store(self, fit: LinearFit, given: TrainingSet) -> None:
        super()._store(fit, given)
        self.multi_class_ = "multinomial" if self._is_multinomial(given) else "ovr"

    def _encode(self, y: np.ndarray, weights: Array, chunk: ChunkContext | None) -> Targets:
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True) if chunk is None else self._stream_codes(y, chunk)
        totals = np.bincount(codes, weights, len(classes))
        weights = weights * class_factors(self.class_weight, classes.tolist(), totals)[codes]
        if not weights.any():
            raise ValueError("class_weight gives every class in y zero weight.")
        present = np.flatnonzero(np.bincount(codes, weights)) if chunk is None else np.arange(len(classes))
        if len(present) < 2:
            raise ValueError(
                "A classifier needs rows of at least two classes, but y has only one class of any weight, "
                f"{classes.tolist()[present[0]]!r}.{' Pass every label as classes=.' if chunk else ''}"
            )
        self.classes_ = classes[present]
        marked = present[1:] if len(present) == 2 else present
        return Targets([np.where(codes == code, 1.0, -1.0) for code in marked], classes[marked].tolist(), weights)

    def _stream_codes(self, y: np.ndarray, chunk: ChunkContext) -> tuple[np.ndarray, np.ndarray]:
        """The classes of the whole stream, and the position of each row's label among them."""
        if self.class_weight == "balanced":
            raise ValueError("class_weight='balanced' needs every row at once. Give partial_fit a dictionary instead.")
        seen, codes = np.unique(y, return_inverse=True)
        known = seen if chunk.first else self.classes_
        classes = known if chunk.classes is None else np.unique(chunk.classes)
        labels = classes.tolist()
        if not chunk.first and labels != known.tolist():
            raise ValueError(f"classes is {labels}, but this run began with {known.tolist()}.")
        if new := [label for label in seen.tolist() if label not in labels]:
            raise ValueError(
                f"y holds {new[0]!r}, which is not in {labels}. Give the first call every label, as classes=."
            )
        return classes, np.array([labels.index(label) for label in seen.tolist()])[codes]
