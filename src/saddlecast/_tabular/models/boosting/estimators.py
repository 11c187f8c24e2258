"""The two scikit-learn estimators. They load Numba only when they fit or predict."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import joblib
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax, logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, assert_all_finite, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from saddlecast._core.checks import Array, count, finite_array, positive, real, require_memory
from saddlecast._io.tables.copies import originals_of
from saddlecast._tabular.models.linear.inputs import class_factors, refuse_by_column, row_weights
from saddlecast._tabular.models.training_record import TrainingRecord
from saddlecast._tabular.threats import Threat, attacking_rows, require_threat

from .inputs import BoxAttack, as_matrix, find_labels
from .objectives import Logistic, Objective, Softmax, Squared

if TYPE_CHECKING:
    from .tuning import Request

DEEPEST = 6  # A set of leaves must fit 64 bits.
MOST_ROUNDS = 100_000
MOST_CLASSES = 1_000
_COPIES = 4  # Heuristic: a mean weight from 1 to this counts copies of rows. Others, as in surveys, are rescaled.


class Targets(NamedTuple):
    """What a task makes of `y`. The trees are grown in units of `scale`."""

    objective: Objective
    weights: Array
    strata: np.ndarray
    """Every fold gets a like share of the rows from each stretch of these values."""
    scale: float = 1.0


@dataclass(eq=False, repr=False)
class BoostedModel(BaseEstimator, ABC):
    """Boosted trees that are trained against the strongest attack within a box around each row."""

    radius: float | str = "auto"
    _: KW_ONLY
    threat: Threat | None = None
    n_estimators: int | str = "auto"
    max_depth: int | str = "auto"
    learning_rate: float = 0.08
    n_jobs: int | None = -1
    progress: bool = True
    random_state: int | np.random.RandomState | None = 0

    norm_ = "linf"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, check_units: bool = True
    ) -> Self:
        """Fit the model.

        Args:
            X: The rows, as an array or a DataFrame, which may have text and categories. NaN is a missing value.
            y: One target or label a row.
            sample_weight: A weight for each row. A row of weight 0 is left out.
            check_units: Whether to refuse a column that has been through a scaler, if the threat's amounts for it make
                sense only before that.
        """
        from .bins import Boxes
        from .boosting import Rows
        from .tuning import boost

        refuse_by_column("radius", self.radius, X)
        request, radius = self._request(), self._radius()
        frame = self._frame(X, reset=True)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        true = column_or_1d(y, warn=True)
        assert_all_finite(true, input_name="y")
        check_consistent_length(frame, true)
        require_memory("Boosting", 12.0 * frame.size, "Use fewer rows.")
        names = list(X.columns) if hasattr(X, "columns") else frame.shape[1]
        labels = find_labels(frame, names, self.threat)
        attack = BoxAttack.of(self.threat, names, labels)
        if self.threat is not None and check_units:
            attack.refuse_scaled_columns(frame)
        targets = self._targets(true, _evidence(row_weights(sample_weight, len(true))))
        attackers = None if self.threat is None else self.threat.attackers
        attacking = attacking_rows(attackers, true, getattr(self, "classes_", None))
        kept = targets.weights > 0
        weighted = frame if kept.all() else frame[kept]
        boxes = Boxes.of(attack.reaches(weighted, labels, radius, attacking[kept]))
        rows = Rows(boxes, targets.objective.take(kept), targets.weights[kept])
        boosted = boost(rows, targets.strata[kept], originals_of(weighted, true[kept]), request)

        self.ensemble_ = boosted.ensemble(targets.scale)
        self.labels_ = labels
        self.radius_ = radius
        self.attack_ = attack
        self.attacked_ = attack.columns(frame.shape[1])
        self.n_estimators_ = len(boosted.rounds)
        self.max_depth_ = boosted.depth
        self.feature_importances_ = boosted.importances(frame.shape[1])
        self.training_record_ = TrainingRecord.of(X)
        return self

    def matrix(self, X: ArrayLike) -> Array:
        """The rows as `ensemble_` takes them: numbers as they are, and labels as their positions in `labels_`."""
        check_is_fitted(self)
        return as_matrix(self._frame(X, reset=False), self.labels_)

    def robust_score(
        self, X: ArrayLike, y: ArrayLike, *, radius: float | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """`score` under the strongest attack of this radius, by default `radius_`, as `audit` finds it."""
        from saddlecast._tabular.audit.auditing import audit

        check_is_fitted(self)
        radius = self.radius_ if radius is None else radius
        found = audit(self, X, y, threat=self.threat, radius=radius, progress=self.progress)
        return float(self.score(found.attacked, y, sample_weight))

    @abstractmethod
    def _targets(self, y: np.ndarray, weights: Array) -> Targets: ...

    def _scores(self, X: ArrayLike) -> Array:
        matrix = self.matrix(X)
        return self.ensemble_.predict(matrix)

    def _frame(self, X: ArrayLike, *, reset: bool) -> pd.DataFrame:
        """X with its columns' own types, after scikit-learn's checks of its shape and names."""
        table = X.to_pandas() if hasattr(X, "to_pandas") else X
        if isinstance(table, pd.DataFrame) and not table.empty:
            return validate_data(self, table, skip_check_array=True, reset=reset)
        return pd.DataFrame(validate_data(self, table, ensure_all_finite="allow-nan", reset=reset), copy=False)

    def _radius(self) -> float:
        if self.threat is not None:
            require_threat(self.threat)
        if _is_auto("radius", self.radius):
            return 0.0 if self.threat is None else 1.0
        return real("radius", self.radius, low=0)

    def _request(self) -> "Request":
        from .tuning import Request

        return Request(
            rounds=_count_or_auto("n_estimators", self.n_estimators, MOST_ROUNDS),
            depth=_count_or_auto("max_depth", self.max_depth, DEEPEST),
            learning_rate=real("learning_rate", positive("learning_rate", self.learning_rate), high=1),
            threads=joblib.effective_n_jobs(self.n_jobs),
            progress=self.progress,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
        )


class AdversarialBoostingRegressor(RegressorMixin, BoostedModel):
    """Boosted trees for least squares, against an attacker who may move each row as a threat or a radius allows.

    Adding up each tree's highest leaf within a row's reach, and each tree's lowest, bounds the row's worst prediction.
    Training minimises the squared error at the bound that is further from the target. The columns need no scaling or
    encoding, and may have gaps. A gap in a column that had none at training is read as the mean or the commonest label.

    Args:
        radius: With a threat, a factor on its amounts, and `"auto"` is 1. Without, how far every column of numbers may
            move at once, in its own units; `"auto"` is then 0, which is ordinary boosting.
        threat: A [`Threat`][saddlecast.Threat]. Training lets all of its columns move at once, whatever its
            `max_changes`.
        n_estimators: The number of rounds. `"auto"` chooses it by the loss at the bound on held-out folds.
        max_depth: The depth of each tree, up to 6. `"auto"` chooses it in the same way.
        learning_rate: The factor on each tree's leaves.
        n_jobs: How many threads a large table gets, as in scikit-learn. The model does not depend on it.
        progress: Whether a slow fit shows a bar on a terminal.
        random_state: Seeds the folds, and the columns that each tree is offered.

    Attributes:
        n_estimators_: The number of rounds that was used.
        max_depth_: The depth that was used.
        radius_: The radius that was used.
        attacked_: For each column, whether the attacker may change it.
        feature_importances_: Each column's share of the gain of all splits.
        labels_: The labels of each category, by its position.
        ensemble_: The trees.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> threat = Threat({"bmi": 2, "bp": "10%"})
        >>> model = AdversarialBoostingRegressor(threat=threat).fit(X[:300], y[:300])
        >>> model.robust_score(X[300:], y[300:]) > 0.3
        True
    """

    def predict(self, X: ArrayLike) -> Array:
        """The sum of the trees for each row."""
        return self._scores(X)[:, 0]

    def _targets(self, y: np.ndarray, weights: Array) -> Targets:
        targets = finite_array("y", y)
        size = float(np.abs(targets[weights > 0]).max()) or 1.0  # Its square might overflow.
        scale = size * float(np.sqrt(np.cov(targets / size, aweights=weights, ddof=0))) or 1.0
        return Targets(Squared(targets / scale), weights, targets, scale)


@dataclass(eq=False, repr=False, kw_only=True)
class AdversarialBoostingClassifier(ClassifierMixin, BoostedModel):
    """Boosted trees for classes, against an attacker who may move each row as a threat or a radius allows.

    Training minimises the log-loss with the true class's score at its lower bound and the others' at their upper. For
    three classes or more, a round has a tree for each. The other arguments and attributes are those of
    [`AdversarialBoostingRegressor`][saddlecast.AdversarialBoostingRegressor].

    Args:
        class_weight: A factor on the rows' weights for each class, as a dictionary; or `"balanced"`, which gives every
            class the same total weight.
        threshold: For two classes, the probability above which to predict the second, if not ½.

    Attributes:
        classes_: The labels, sorted.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from sklearn.preprocessing import scale
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = AdversarialBoostingClassifier(0.1).fit(scale(X)[::2], y[::2])
        >>> model.robust_score(scale(X)[1::2], y[1::2]) > 0.85
        True
    """

    class_weight: Mapping[Any, float] | str | None = None
    threshold: float | None = None

    def decision_function(self, X: ArrayLike) -> Array:
        """The scores: for two classes one a row, positive for `classes_[1]`; for more, one a class."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0] - logit(self.threshold or 0.5)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`, without underflow."""
        scores = self._scores(X)
        return log_softmax(scores, axis=1) if scores.shape[1] > 1 else log_expit(np.hstack([-scores, scores]))

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class."""
        return np.exp(self.predict_log_proba(X))

    def certified_radius(self, X: ArrayLike) -> Array:
        """For each row, a radius that an attack needs to change its prediction, or `inf` if none can.

        It is where the bound that training uses would change the class, so the least such attack may be larger.
        """
        from .radii import certified_radii

        scores = self.decision_function(X)
        by_class = scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])
        return certified_radii(self.ensemble_, self.matrix(X), by_class, self.attack_)

    def _targets(self, y: np.ndarray, weights: Array) -> Targets:
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        weights = weights * class_factors(self.class_weight, classes.tolist(), np.bincount(codes, weights))[codes]
        present = np.bincount(codes, weights) > 0
        if present.sum() < 2:
            raise ValueError("A classifier needs rows of at least two classes, but y has only one class of any weight.")
        if present.sum() > MOST_CLASSES:
            raise ValueError(f"y has {present.sum():,} classes, and boosting takes at most {MOST_CLASSES:,}.")
        if self.threshold is not None and (present.sum() > 2 or not 0 < real("threshold", self.threshold) < 1):
            raise ValueError(f"threshold needs two classes and a value between 0 and 1, not {self.threshold!r}.")
        self.classes_ = classes[present]
        codes = (np.cumsum(present) - 1)[codes]
        objective = Logistic(codes) if len(self.classes_) == 2 else Softmax(codes, len(self.classes_))
        return Targets(objective, _evidence(weights), codes)


def _evidence(weights: Array) -> Array:
    """Weights on the scale of counts, as the ridge and the least weight of a leaf assume."""
    mean = weights[weights > 0].mean()
    return weights * (np.clip(mean, 1, _COPIES) / mean)


def _is_auto(name: str, value: object) -> bool:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be a number or 'auto', not {value!r}.")
    return isinstance(value, str)


def _count_or_auto(name: str, value: object, most: int) -> int | None:
    if _is_auto(name, value):
        return None
    if (number := count(name, value)) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}.")
    return number
