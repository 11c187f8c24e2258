"""An attack's result, measured and put into words."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from saddlecast._core.checks import Array, count

from .attacking import Attack
from .metrics import ClassificationMetrics, Metrics


class Findings:
    """An `Audit` but for `save`, so that reports can read it. That class describes the attributes."""

    def __init__(self, found: Attack, weights: Array | None = None) -> None:
        self._attack, self._weights = found, weights
        self.exact: bool = found.inexact is None
        self.message: str = (
            "The figures are exact: the model is linear in the attacked columns, so no worse attack exists."
            if self.exact
            else f"The figures come from a search, since {found.inexact}. A stronger attack may do more harm."
        )
        if found.worst.loss.only_labels:
            self.message += " The model gives no scores or probabilities, and a search without them misses more."
        self.attacked: Any = found.rows
        self.predictions: np.ndarray = found.worst.loss.clean
        self.attacked_predictions: np.ndarray = found.predicted
        self.harmed: np.ndarray = found.harmed
        self.clean: Metrics = found.metrics(self.predictions, weights)
        self.robust: Metrics = found.metrics(self.attacked_predictions, weights)

    @property
    def accuracy(self) -> float:
        """On the rows as they are. For a regressor, the mean squared error."""
        return self.clean.accuracy if isinstance(self.clean, ClassificationMetrics) else self.error

    @property
    def robust_accuracy(self) -> float:
        """Under attack. For a regressor, the mean squared error."""
        return self.robust.accuracy if isinstance(self.robust, ClassificationMetrics) else self.robust_error

    @property
    def error(self) -> float:
        """The error rate or the mean squared error, on the rows as they are."""
        return self.clean.error

    @property
    def robust_error(self) -> float:
        """The same under attack."""
        return self.robust.error

    @cached_property
    def reliance(self) -> pd.Series:
        """How much the attack leans on each column, largest first. The shares sum to 1, unless no row is harmed.

        In a harmed row, a column's share is in proportion to the loss that goes when it alone is put back.
        """
        return self._attack.reliance(np.ones(len(self.harmed)) if self._weights is None else self._weights)

    def worst_rows(self, rows: int = 10) -> pd.DataFrame:
        """The harmed rows whose loss grew most: the truth, both predictions, and the changes in words."""
        worst, harmed = self._attack.worst, np.flatnonzero(self.harmed)
        growth = worst.value[harmed] - worst.clean_value[harmed]
        chosen = harmed[np.lexsort((-worst.value[harmed], -growth.round(9)))][: count("rows", rows)]
        before, after = (pd.DataFrame(table).iloc[chosen] for table in (worst.region.table, self.attacked))
        changed = worst.region.movable[chosen] & (worst.cells[chosen] != worst.region.start[chosen])
        changes = [
            "; ".join(
                f"{before.columns[j]}: {_text(before.iat[i, j])} → {_text(after.iat[i, j])}"
                for j in np.compress(cells, worst.region.columns)
            )
            for i, cells in enumerate(changed)
        ]
        return self._outcomes().iloc[chosen].assign(changes=changes)

    def __repr__(self) -> str:
        name = "accuracy" if isinstance(self.clean, ClassificationMetrics) else "mean squared error"
        how = "exact" if self.exact else "by search"
        return f"Audit({name} {self.accuracy:.4g}, and {self.robust_accuracy:.4g} under attack, {how})"

    def _outcomes(self) -> pd.DataFrame:
        both = {"prediction": self.predictions, "attacked_prediction": self.attacked_predictions}
        return pd.DataFrame({"true": self._attack.worst.loss.true, **both}, getattr(self.attacked, "index", None))


def _text(cell: Any) -> str:
    return "missing" if pd.isna(cell) else f"{cell:,.7g}" if isinstance(cell, float | np.floating) else str(cell)
