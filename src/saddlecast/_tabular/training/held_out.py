"""Held-out rows, and the one attack that every model in a comparison meets on them. It is always exact."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from saddlecast._core.checks import Array
from saddlecast._core.outcome import SaddlecastWarning
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.audit.auditing import audit
from saddlecast._tabular.audit.result import Audit
from saddlecast._tabular.models.linear.evaluation import attack, robust_error
from saddlecast._tabular.models.model_file import as_pipeline
from saddlecast._tabular.threats.tables import TrainingTable


@dataclass(frozen=True)
class HeldOut:
    """Rows whose features are attacked as `trained`, a robust model, expects."""

    examples: Examples
    trained: Any

    multiples: ClassVar[Array] = np.arange(81) / 20
    """The sizes of attack to plot, as multiples of the model's own."""

    def predictions(self, model: Any) -> tuple[np.ndarray, np.ndarray]:
        """A linear model's predictions, clean and attacked."""
        worst = attack(model, *self.examples, radius=self.trained.radius_, **self._attack())
        return model.predict(self.examples.features), model.predict(worst)

    def errors(self, model: Any, radii: Array, weights: Array | None) -> Array:
        """Its error rate or root mean squared error at each radius."""
        errors = robust_error(model, *self.examples, radius=radii, sample_weight=weights, **self._attack())
        return errors if is_classifier(model) else np.sqrt(errors)

    def _attack(self) -> dict[str, Any]:
        if self.trained.threat is not None:
            return {"threat": self.trained.threat}
        return {"norm": self.trained.norm, "exempt": ~self.trained.attacked_}


@dataclass(frozen=True)
class ThreatenedRows(HeldOut):
    """Rows whose raw columns, in `frame`, are attacked under the table's threat."""

    table: TrainingTable
    frame: pd.DataFrame

    multiples: ClassVar[Array] = np.array([0, 1e-9, 0.25, 0.5, 0.75, 1, 1.5, 2])  # Labels switch at any size above 0.

    def audit(self, model: Any, radius: float) -> Audit:
        """The attack on a linear model of the table's features."""
        pipeline, targets = as_pipeline(self.table, model), self.examples.targets
        with warnings.catch_warnings(action="ignore", category=SaddlecastWarning):  # The table's notes count its gaps.
            return audit(pipeline, self.frame, targets, threat=self.table.threat, radius=radius, progress=False)

    def predictions(self, model: Any) -> tuple[np.ndarray, np.ndarray]:
        found = self.audit(model, self.trained.radius_)
        return found.predictions, found.attacked_predictions

    def errors(self, model: Any, radii: Array, weights: Array | None) -> Array:
        if self.frame[list(self.trained.threat.raw.threat.columns)].notna().all(axis=None):
            return super().errors(model, radii, weights)  # Far faster, but it would move the values that fill gaps.
        predictions = np.array([self.audit(model, radius).attacked_predictions for radius in radii])
        targets = self.examples.targets
        if is_classifier(model):
            return np.average(predictions != targets, axis=1, weights=weights)
        return np.sqrt(np.mean((predictions - targets) ** 2, axis=1))
