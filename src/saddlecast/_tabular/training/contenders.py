"""The kinds of model that can be trained against a threat. Each is fitted to all rows, and again to some on request."""

from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from saddlecast._core.checks import Array
from saddlecast._io.tables.encoding import Categories, Role
from saddlecast._io.tables.sources.base import Mask
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.models.boosting.estimators import AdversarialBoostingClassifier, AdversarialBoostingRegressor
from saddlecast._tabular.models.decisions import class_weights, second_class_threshold
from saddlecast._tabular.models.linear.evaluation import attack
from saddlecast._tabular.threats import refuse_norm

from . import linear_model
from .baselines import model_without, ordinary_model
from .comparison import tuning_sample
from .held_out import ThreatenedRows
from .settings import Settings
from .validation import folds_of, losses

_RIDGES = 8, 40, 200, 1000  # Times 1/rows: normal priors on the scaled weights, with deviations from 0.35 to 0.03.
_ROWS_A_FEATURE = 1000  # Heuristic: with more, no such prior makes a difference.
_TRIAL_GAP = 1e-4
_FOLDS = 3


class Contender(Protocol):
    """Its models are as `as_pipeline` takes them. `rows` marks the table's rows that a model may see."""

    model: BaseEstimator
    """Robust, and fitted to all of the rows."""
    notes: list[str]

    def doubts(self) -> list[str]:
        """Reasons to doubt `model`."""

    def refit(self, rows: Mask, *, retune: bool) -> BaseEstimator:
        """The robust model. With `retune`, nothing that folds chose for `model` carries over."""

    def ordinary(self, rows: Mask) -> BaseEstimator:
        """A model of this kind that is tuned and fitted as if there were no threat."""

    def without(self, rows: Mask) -> BaseEstimator:
        """The ordinary model of the columns that the threat leaves alone."""


class Linear:
    """The certified linear model of the table's features. Beside tuned trees, it gets a tuned ridge."""

    def __init__(self, rows: ThreatenedRows, settings: Settings) -> None:
        self._table = table = rows.table
        self._seed = settings.seed
        self._rng = np.random.default_rng(settings.seed)
        self.model = linear_model.estimator(table, settings)
        self.examples = Examples(linear_model.read_whole(table, self.model).features, rows.targets)
        self.notes = linear_model.fit_whole(table, self.model, self.examples, automatic_ridge=settings.ridge == "auto")
        self._least_ridge = float(self.model.ridge)
        rows_a_feature = table.row_count / len(table.feature_names)
        self._is_tuned = settings.model == "auto" and rows_a_feature < _ROWS_A_FEATURE
        if self._is_tuned and (ridge := self._best_ridge(np.ones(table.row_count, bool))) != self._least_ridge:
            linear_model.fit_whole(table, self.model.set_params(ridge=ridge), self.examples, automatic_ridge=False)
            self.notes.append(f"Held-out folds raised the ridge to {ridge:.3g}. --ridge sets another.")

    def doubts(self) -> list[str]:
        return linear_model.doubts_about(self._table, self.model, self.examples, None)

    def refit(self, rows: Mask, *, retune: bool) -> BaseEstimator:
        ridge = self._best_ridge(rows) if retune and self._is_tuned else self.model.ridge
        return clone(self.model).set_params(ridge=ridge).fit(*self.examples.take(rows))

    def ordinary(self, rows: Mask) -> BaseEstimator:
        return ordinary_model(self.model, *self._training_and_sample(rows), self._rng)

    def without(self, rows: Mask) -> BaseEstimator:
        return model_without(self.model.attacked_, self.model, *self._training_and_sample(rows), self._rng)

    def _best_ridge(self, rows: Mask) -> float:
        """Raise the ridge for as long as that lowers the worst-case loss in folds of these rows."""
        examples, classify = self.examples.take(rows), bool(self._table.classes)
        folds = folds_of(*examples, classify=classify, count=_FOLDS, seed=self._seed)

        def terms(ridge: float, fold: Mask) -> Array:
            model = clone(self.model).set_params(ridge=ridge, tol=_TRIAL_GAP).fit(*examples.take(~fold))
            worst = attack(model, *examples.take(fold))
            return losses(
                model, model.predict_proba(worst) if classify else model.predict(worst), examples.targets[fold]
            )

        best, least_loss = self._least_ridge, np.inf
        for ridge in self._least_ridge, *(size / len(examples.targets) for size in _RIDGES):
            loss = np.concatenate([terms(ridge, fold) for fold in folds]).mean()
            if loss >= least_loss:
                break
            best, least_loss = ridge, loss
        return best

    def _training_and_sample(self, rows: Mask) -> tuple[Examples, Examples]:
        training = self.examples.take(rows)
        return training, tuning_sample(training, bool(self._table.classes), self._rng)


class Boosting:
    """Robust boosted trees on the table's own columns."""

    def __init__(self, rows: ThreatenedRows, settings: Settings) -> None:
        table = rows.table
        assert table.threat is not None
        refuse_norm(settings.norm)
        options: dict[str, Any] = {"radius": settings.radius, "threat": table.threat, "random_state": settings.seed}
        if settings.class_weight is not None:
            options["class_weight"] = class_weights(table, settings.class_weight)
        if settings.threshold is not None:
            options["threshold"] = second_class_threshold(table, settings.threshold)
        self._frame = pd.DataFrame({role.name: _for_trees(role, rows.frame[role.name]) for role in table.columns})
        self._targets = rows.targets
        estimator = AdversarialBoostingClassifier if table.classes else AdversarialBoostingRegressor
        self.model = estimator(**options).fit(self._frame, self._targets, check_units=False)
        self.notes = []
        if (table.threat.max_changes or np.inf) < len(table.threat.columns):
            self.notes.append(
                "The trees were trained as if all of the threat's columns could change at once. "
                "The held-out figures keep to its max_changes."
            )

    def doubts(self) -> list[str]:
        return [] if self.model.feature_importances_.any() else ["No split helps, so the trees predict one constant."]

    def refit(self, rows: Mask, *, retune: bool) -> BaseEstimator:
        size = {} if retune else {"n_estimators": self.model.n_estimators_, "max_depth": self.model.max_depth_}
        return self._fit(self._frame, rows, **size)

    def ordinary(self, rows: Mask) -> BaseEstimator:
        return self._fit(self._frame, rows, radius=0.0)

    def without(self, rows: Mask) -> BaseEstimator:
        blanked = self._frame.mask(np.broadcast_to(self.model.attacked_, self._frame.shape))
        return self._fit(blanked, rows, radius=0.0)

    def _fit(self, frame: pd.DataFrame, rows: Mask, **changes: float) -> BaseEstimator:
        """The threat is in the units of the user's own file, even if those are standard deviations."""
        return clone(self.model).set_params(**changes).fit(frame[rows], self._targets[rows], check_units=False)


CONTENDERS: dict[str, type[Linear | Boosting]] = {"linear": Linear, "boosting": Boosting}
"""In order of preference, if folds cannot tell them apart."""


def _for_trees(role: Role, cells: pd.Series) -> pd.Series:
    """Gaps are filled unless the column has an indicator, since trees would otherwise learn from them.

    A column of whole numbers gets an integer type, by which the threat knows to keep it whole.
    """
    if isinstance(role, Categories):
        labels = cells.astype(pd.CategoricalDtype(role.levels))
        return labels if role.indicator else labels.fillna(role.levels[int(np.argmax(role.shares))])
    if not role.whole or cells.abs().max() >= 2**63:
        return cells if role.indicator else cells.fillna(role.mean)
    return (cells if role.indicator else cells.fillna(round(role.mean))).astype("Int64")
