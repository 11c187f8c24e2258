"""Held-out rows, and the one attack that every model in a comparison meets on them."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from saddlecast._core.checks import Array
from saddlecast._core.outcome import SaddlecastWarning
from saddlecast._io.tables.sources.base import Mask
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.audit.auditing import audit
from saddlecast._tabular.audit.result import Audit
from saddlecast._tabular.models.linear.evaluation import attack, robust_error
from saddlecast._tabular.models.linear.stored import LinearModel
from saddlecast._tabular.models.model_file import as_pipeline
from saddlecast._tabular.threats.tables import TrainingTable

from .outcomes import Pair, Predictions

# Heuristic: far more than an exact audit usually takes, even with compiling. Only a very wide threat needs it all.
_SECONDS, _SECONDS_A_ROW = 60.0, 0.002


@dataclass(frozen=True)
class HeldOut:
    """Rows whose features are attacked as `trained`, a robust model, expects."""

    examples: Examples
    trained: LinearModel

    def predictions(self, model: BaseEstimator) -> tuple[np.ndarray, np.ndarray]:
        """A linear model's predictions, clean and attacked."""
        worst = attack(model, *self.examples, radius=self.trained.radius_, **self._attack())
        return model.predict(self.examples.features), model.predict(worst)

    def errors(self, model: BaseEstimator, radii: Array, weights: Array | None) -> Array:
        """Its error rate or root mean squared error at each radius."""
        errors = robust_error(model, *self.examples, radius=radii, sample_weight=weights, **self._attack())
        return errors if is_classifier(model) else np.sqrt(errors)

    def _attack(self) -> dict[str, Any]:
        if self.trained.threat is not None:
            return {"threat": self.trained.threat}
        return {"norm": self.trained.norm, "exempt": ~self.trained.attacked_}


@dataclass(frozen=True)
class ThreatenedRows:
    """Rows whose raw columns, in `frame`, are attacked under the table's threat. Any kind of model is audited alike."""

    table: TrainingTable
    frame: pd.DataFrame
    targets: np.ndarray

    def take(self, rows: Mask) -> Self:
        return type(self)(self.table, self.frame[rows], self.targets[rows])

    def audit(self, model: BaseEstimator, radius: float, seconds: float = _SECONDS) -> Audit:
        pipeline = as_pipeline(self.table, model)
        seconds += _SECONDS_A_ROW * len(self.targets)
        with warnings.catch_warnings(action="ignore", category=SaddlecastWarning):  # The table's notes count its gaps.
            return audit(
                pipeline, self.frame, self.targets, threat=self.table.threat, radius=radius, time_limit=seconds
            )

    def predictions(self, model: BaseEstimator, radius: float) -> Predictions:
        found, probabilities = self.audit(model, radius), None
        if is_classifier(model):
            with warnings.catch_warnings(action="ignore", category=SaddlecastWarning):
                probabilities = Pair(*map(as_pipeline(self.table, model).predict_proba, (self.frame, found.attacked)))
        return Predictions(Pair(found.predictions, found.attacked_predictions), probabilities, found.exact)
