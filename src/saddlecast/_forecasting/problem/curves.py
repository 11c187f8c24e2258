"""`Curves`: what `forecast` and `simulate` return."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array, choice
from saddlecast._core.outcome import Status
from saddlecast._core.phrases import plural
from saddlecast._io.storage import PathLike

from .run import Run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

QUANTITIES = (
    "adversarial_risk",
    "risk",
    "objective",
    "excess",
    "squared_norm",
    "learning_rate",
    "accuracy",
    "robust_accuracy",
    "squared_distance_to_teacher",
    "squared_distance_to_optimum",
    "norm_ratio",
    "effective_learning_rate",
    "effective_ridge",
)
_ON_HELD_OUT_ROWS = ("adversarial_risk", "risk", "objective", "accuracy", "robust_accuracy")


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """How some curves were made, which their report tells."""

    run: Run  # Without the user's functions, so that curves can be pickled.
    method: str  # As `forecast` and `simulate` name it.
    warnings: tuple[str, ...]
    seed: int | None = None
    runs: int = 0  # The most that a forecast is the mean of, at any time.
    trusted: bool = False  # Whether the theory answered because it was found to describe real training.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Curves:
    """Learning curves. A forecast's arrays have shape (times,), and a simulation's (runs, times).

    A curve that has no meaning for the problem is None. After convergence or a stall the curves hold their last
    values. After divergence the risks, norms and distances are infinite, and the other curves are NaN.

    Attributes:
        time: t = steps/d, shape (times,).
        step: The number of SGD steps taken by each time. None at d = ∞.
        adversarial_risk: The expected loss under the worst attack, without the ridge term.
        risk: The expected loss with no attack, without the ridge term.
        objective: The adversarial risk plus the ridge term.
        squared_norm: ‖X‖², without any intercept.
        learning_rate: γ, in the paper's units.
        accuracy: For class labels, the share classified rightly. A score of exactly zero counts as a half.
        robust_accuracy: The share that no attack within the radius can turn wrong.
        squared_distance_to_teacher: ‖X − X*‖².
        norm_ratio: q = ‖X‖/√(2·risk), for least squares on one centred class.
        effective_learning_rate: The rate of the ridge regression that has the same drift.
        effective_ridge: The ridge of that regression.
        weights: Each run's last weights, shape (runs, d) or (runs, classes, d). NaN after divergence. None in a
            forecast.
        intercept: Each run's last intercept, shape (runs,) or (runs, classes).
        statistics: The values of each `Statistic` that was asked for, by name.
        validation: The same curves on the held-out rows.
        standard_error: Where a forecast is a mean of real runs, the standard errors of its curves, under the same
            names. Otherwise None.
        measured_on: `"distribution"`, `"training rows"` or `"held-out rows"`.
        status: How the run ended. A simulation's is that of its worst run.
        message: The status in words.
        diverged: Whether it diverged: one flag for a forecast, and one for each run of a simulation.
    """

    time: Array
    step: NDArray[np.int64] | None
    adversarial_risk: Array
    risk: Array
    objective: Array
    squared_norm: Array
    learning_rate: Array
    accuracy: Array | None = None
    robust_accuracy: Array | None = None
    squared_distance_to_teacher: Array | None = None
    norm_ratio: Array | None = None
    effective_learning_rate: Array | None = None
    effective_ridge: Array | None = None
    weights: Array | None = None
    intercept: Array | None = None
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    validation: "Curves | None" = None
    standard_error: "Curves | None" = None
    measured_on: str
    status: Status
    message: str
    diverged: bool | NDArray[np.bool_]
    _provenance: Provenance
    _find_distances: Callable[[], Array | None]
    _find_least: Callable[[], float | None]

    @property
    def method(self) -> str:
        """What answered. For the default forecast it is `"ode"` or `"runs"`, and otherwise the method asked for."""
        return self._provenance.method

    @property
    def success(self) -> bool:
        """Whether it ran to the end, or converged."""
        return self.status.success

    @cached_property
    def squared_distance_to_optimum(self) -> Array | None:
        """‖X − X°‖² for the minimiser X° of `optimum`, found on first use. None where there is no minimiser."""
        return self._find_distances()

    @cached_property
    def excess(self) -> Array | None:
        """The objective less that of `optimum`, found on first use. None without a minimiser, or on held-out rows."""
        least = None if self.measured_on == "held-out rows" else self._find_least()
        return None if least is None else self.objective - least

    def to_frame(self) -> "pd.DataFrame":
        """A tidy table with one row for each time, or for each run and time."""
        import pandas as pd

        return pd.DataFrame(columns_of(self, QUANTITIES))

    def plot(self, ax: "Axes | None" = None, *, quantity: str = "adversarial_risk", **style: object) -> "Axes":
        """Draw one curve against time: a forecast as a line, and runs as their range. `style` goes to Matplotlib."""
        from saddlecast._io.style import axes_or_new

        from .plots import draw_band, draw_line, label_axes

        values = getattr(self, choice("quantity", quantity, QUANTITIES))
        if values is None:
            raise ValueError(f"{quantity} has no meaning for this problem.")
        ax = axes_or_new(ax)
        where = "" if self.measured_on == "distribution" else f", {self.measured_on}"
        if values.ndim == 1:
            draw_line(ax, self.time, values, **{"label": f"forecast{where}", "linewidth": 2, **style})
        else:
            draw_band(ax, self.time, values, **{"label": plural(len(values), "real run") + where, **style})
        label_axes(ax, quantity.replace("_", " "))
        ax.legend(frameon=False)
        return ax

    def save(self, folder: PathLike) -> None:
        """Write `report.html`, `curves.csv` and `summary.json`, as `saddlecast forecast` does.

        Nothing is trained again: a forecast's report has no real runs, and a simulation's mean is its forecast. Both
        set the curves beside the optimum, which is found first if need be.
        """
        from saddlecast._forecasting.studies.reports.forecast import save_curves

        save_curves(self, folder)

    def __repr__(self) -> str:
        kind = f"forecast by {self.method}" if self.risk.ndim == 1 else plural(len(self.risk), "run")
        first, last = np.atleast_2d(self.adversarial_risk).mean(axis=0)[[0, -1]]
        return (
            f"Curves({kind} to t={self.time[-1]:g}, adversarial risk {first:.4g} → {last:.4g} "
            f"on the {self.measured_on}, status={self.status.value!r})"
        )


def provenance_of(curves: Curves) -> Provenance:
    return curves._provenance


def told(curves: Curves, provenance: Provenance) -> Curves:
    """The same curves, and their held-out counterparts, with this account of how they were made."""
    held_out = curves.validation and dataclasses.replace(curves.validation, _provenance=provenance)
    return dataclasses.replace(curves, validation=held_out, _provenance=provenance)


def warnings_of(curves: Curves) -> list[str]:
    """All that a user must be told about these curves, a failure included."""
    failure = [] if curves.success else [curves.message]
    return [*curves._provenance.warnings, *failure]


def columns_of(curves: Curves, quantities: Iterable[str]) -> dict[str, np.ndarray]:
    """The columns of a tidy table of these quantities, of their held-out counterparts and of any statistics."""
    shape = curves.risk.shape
    columns: dict[str, np.ndarray | None] = {}
    if len(shape) == 2:
        columns["run"] = np.arange(shape[0])[:, None]
    for name in ("time", "step", *quantities):
        columns[name] = getattr(curves, name)
    if curves.validation is not None:
        for name in _ON_HELD_OUT_ROWS:
            columns[f"validation_{name}"] = getattr(curves.validation, name)
    for name, values in curves.statistics.items():
        if values.ndim > len(shape):  # It has a last axis for the classes.
            columns |= {f"{name}_{i}": values[..., i] for i in range(values.shape[-1])}
        else:
            columns[name] = values
    return {name: np.broadcast_to(values, shape).flatten() for name, values in columns.items() if values is not None}
