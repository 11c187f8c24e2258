"""A forecast set against the mean of independent real runs, in every risk and accuracy, held-out ones included."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.curves import Curves
from saddlecast._forecasting.problem.run import NEGLIGIBLE_RISK

_ALLOWED = 0.03  # A share of a risk, or a difference in accuracy.
_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class Gap:
    """One curve's forecast less the mean of the runs, up to the first divergence. In a risk it is a share."""

    time: Array
    values: Array
    standard_error: Array  # From both the runs and the forecast.

    @classmethod
    def of(cls, forecast: Curves, runs: Curves, quantity: str) -> "Gap":
        expected = getattr(forecast, quantity)
        real = getattr(runs, quantity)
        kept = np.isfinite(real).all(axis=0) & np.isfinite(expected)
        mean = real[:, kept].mean(axis=0)
        error = real[:, kept].std(axis=0) / math.sqrt(len(real) - 1)
        if forecast.standard_error is not None:
            error = np.hypot(error, getattr(forecast.standard_error, quantity)[kept])
        unit = np.abs(mean) + NEGLIGIBLE_RISK * np.abs(mean[:1]) + 1e-300 if quantity.endswith("risk") else 1.0
        return cls(forecast.time[kept], (expected[kept] - mean) / unit, error / unit)


@dataclass(frozen=True)
class Check:
    """Each list has the attacked curve on the training rows first."""

    runs: int
    risks: list[Gap]
    accuracies: list[Gap]

    @classmethod
    def of(cls, forecast: Curves, runs: Curves) -> "Check | None":
        """None if there is no spread to go by, or no time at which both are finite."""
        if len(runs.risk) < 2:
            return None
        sides = [(forecast, runs)]
        if forecast.validation and runs.validation:
            sides.append((forecast.validation, runs.validation))
        risks = [Gap.of(*side, name) for side in sides for name in ("adversarial_risk", "risk")]
        names = () if forecast.accuracy is None else ("robust_accuracy", "accuracy")
        accuracies = [Gap.of(*side, name) for side in sides for name in names]
        return cls(len(runs.risk), risks, accuracies) if all(gap.time.size for gap in risks) else None

    @property
    def in_risk(self) -> float:
        return _largest(self.risks)

    @property
    def in_accuracy(self) -> float | None:
        return _largest(self.accuracies) if self.accuracies else None

    @property
    def largest(self) -> float:
        return _largest(self.risks + self.accuracies)

    @property
    def agrees(self) -> bool:
        """Whether it is within 3%, or 3 points, apart from what the scatter of runs explains."""
        errors = stdtrit(self.runs - 1, ndtr(_STANDARD_ERRORS))
        gaps = self.risks + self.accuracies
        return all(np.all(np.abs(gap.values) <= _ALLOWED + errors * gap.standard_error) for gap in gaps)


def _largest(gaps: list[Gap]) -> float:
    return float(max(np.abs(gap.values).max(initial=0.0) for gap in gaps))
