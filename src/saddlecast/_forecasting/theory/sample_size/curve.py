"""`SampleSizeCurve`: what `sample_size_curve` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array, choice
from saddlecast._core.outcome import Status
from saddlecast._io.run_folder import writing_together
from saddlecast._io.storage import PathLike
from saddlecast._solvers.leave_one_out.task import Scorecard

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Regime(StrEnum):
    """What the fit to some number of rows is like."""

    FITTED = "fitted"
    ZERO = "zero"
    SEPARABLE = "separable"
    UNKNOWN = "unknown"


@dataclass(frozen=True, kw_only=True, eq=False)
class Point:
    """The curve at one size. The arrays are in the order of a `Scorecard`."""

    new: Array
    training: Array
    regime: Regime
    method: str
    standard_error: Array | None = None
    gain: Array | None = None
    gain_error: Array | None = None

    @classmethod
    def separable(cls, method: str) -> "Point":
        """The weights grow without bound, in a direction that depends on the solver."""
        new = np.array(Scorecard(adversarial_risk=np.inf, risk=np.inf, accuracy=np.nan, robust_accuracy=np.nan))
        training = np.array(Scorecard(adversarial_risk=0.0, risk=0.0, accuracy=1.0, robust_accuracy=1.0))
        return cls(new=new, training=training, regime=Regime.SEPARABLE, method=method)

    @classmethod
    def unknown(cls) -> "Point":
        return cls(new=np.full(4, np.nan), training=np.full(4, np.nan), regime=Regime.UNKNOWN, method="fits")


@dataclass(frozen=True, kw_only=True, eq=False)
class Figures:
    """Risks and accuracies as on `Curves`, each of shape (sizes,). The accuracies are None without class labels."""

    adversarial_risk: Array
    risk: Array
    accuracy: Array | None
    robust_accuracy: Array | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SampleSizeCurve(Figures):
    """The mean figures of the exact fit to each number of rows. The four of `Figures` are on new rows.

    Attributes:
        rows: The numbers of rows, in the order in which they were asked for.
        training: The same figures on the rows that were fitted.
        standard_error: Of the figures on new rows. It is 0 where the equations gave them, and None if they gave all.
        gain: On `Samples`, the fall in each risk and the rise in each accuracy, from the fit to the rows in hand.
        gain_error: The standard error of `gain`. It is far smaller than that of the figures themselves.
        method: For each size, `"equations"`, `"fits"`, `"leave-one-out"` or `"folds"`.
        regime: For each size, `"fitted"`; `"zero"`, if the attack leaves no weight on the columns that it moves; or
            `"separable"`, if there is no best fit. The risks on new rows are then infinite, and the accuracies NaN.
            If the `Samples` in hand are separable, or nearly, every larger size is `"unknown"`, and NaN.
        status: `"unbounded"` if some size is separable or unknown, and otherwise `"converged"`.
        message: The regimes in words.
    """

    rows: NDArray[np.int64]
    training: Figures
    standard_error: Figures | None
    gain: Figures | None
    gain_error: Figures | None
    method: NDArray[np.str_]
    regime: NDArray[np.str_]
    status: Status
    message: str

    @property
    def success(self) -> bool:
        """Whether there is a fit at every size."""
        return self.status.success

    def to_frame(self) -> "pd.DataFrame":
        """A table with one row for each size."""
        import pandas as pd

        columns: dict[str, ArrayLike] = {"rows": self.rows}
        parts = {
            "{}": self,
            "training_{}": self.training,
            "{}_standard_error": self.standard_error,
            "{}_gain": self.gain,
            "{}_gain_error": self.gain_error,
        }
        for pattern, figures in parts.items():
            if figures is not None:
                columns |= {pattern.format(name): getattr(figures, name) for name in self._quantities}
        return pd.DataFrame(columns | {"method": self.method, "regime": self.regime})

    def plot(self, ax: "Axes | None" = None, *, quantity: str = "adversarial_risk", **style: object) -> "Axes":
        """Draw one figure against the rows: solid on new rows, within two standard errors, and dashed in training.

        `style` goes to Matplotlib. Give each curve a `label` to draw several on the same axes.
        """
        from saddlecast._io.more_rows import draw_against_rows
        from saddlecast._io.style import axes_or_new

        if choice("quantity", quantity, Scorecard._fields) not in self._quantities:
            raise ValueError(f"{quantity} has no meaning for this problem, whose targets are not class labels.")
        ax = axes_or_new(ax)
        order = np.argsort(self.rows)
        new, training = (getattr(figures, quantity)[order] for figures in (self, self.training))
        band = None if self.standard_error is None else 2 * getattr(self.standard_error, quantity)[order]
        draw_against_rows(ax, self.rows[order].astype(float), new, training, band, **style)  # type: ignore[arg-type]
        ax.set_ylabel(quantity.replace("_", " "))
        return ax

    def save(self, folder: PathLike) -> None:
        """Write the table as `sample-size.csv`, and a page with the plots as `sample-size.html`."""
        from .report import report

        with writing_together(folder) as scratch:
            self.to_frame().to_csv(scratch / "sample-size.csv", index=False)
            report(self).write(scratch / "sample-size.html")

    def __repr__(self) -> str:
        first = self.rows.argmin()
        last = self.rows.argmax()
        return (
            f"SampleSizeCurve({self.rows[first]:,} → {self.rows[last]:,} rows, adversarial risk "
            f"{self.adversarial_risk[first]:.4g} → {self.adversarial_risk[last]:.4g}, status={self.status.value!r})"
        )

    @property
    def _quantities(self) -> tuple[str, ...]:
        return tuple(name for name in Scorecard._fields if getattr(self, name) is not None)


def curve_of(rows: NDArray[np.int64], points: Sequence[Point], *, classifies: bool) -> SampleSizeCurve:
    regimes = np.array([point.regime.value for point in points])
    unfitted = np.isin(regimes, (Regime.SEPARABLE, Regime.UNKNOWN))

    def figures(part: str) -> Figures:
        table = np.array([np.zeros(4) if getattr(point, part) is None else getattr(point, part) for point in points])
        if part not in ("new", "training"):
            table[unfitted] = np.nan
        adversarial_risk, risk, accuracy, robust_accuracy = table.T
        return Figures(
            adversarial_risk=adversarial_risk,
            risk=risk,
            accuracy=accuracy if classifies else None,
            robust_accuracy=robust_accuracy if classifies else None,
        )

    def if_any(part: str) -> Figures | None:
        return figures(part) if any(getattr(point, part) is not None for point in points) else None

    return SampleSizeCurve(
        **vars(figures("new")),
        rows=rows,
        training=figures("training"),
        standard_error=if_any("standard_error"),
        gain=if_any("gain"),
        gain_error=if_any("gain_error"),
        method=np.array([point.method for point in points]),
        regime=regimes,
        status=Status.UNBOUNDED if unfitted.any() else Status.CONVERGED,
        message=_message(rows, regimes),
    )


def _message(rows: NDArray[np.int64], regimes: NDArray[np.str_]) -> str:
    sentences = []
    if (separable := rows[regimes == Regime.SEPARABLE]).size:
        sentences.append(
            f"At {_span(separable)} rows the classes can be separated even under the attack, or a sample lacks one, so "
            "there is no best fit. Add a ridge, or raise the radius."
        )
    if (unknown := rows[regimes == Regime.UNKNOWN]).size:
        sentences.append(
            "The rows in hand, or nine tenths of them, can be separated even under the attack, so they tell nothing of "
            f"a fit to {_span(unknown)} rows. With a ridge they would."
        )
    if (zero := rows[regimes == Regime.ZERO]).size:
        sentences.append(
            f"At {_span(zero)} rows the attack outweighs what the columns tell, so the fit gives them no weight. "
            "More rows cannot change that. A smaller radius can."
        )
    return " ".join(sentences) or "There is a best fit at every size."


def _span(rows: NDArray[np.int64]) -> str:
    return f"{rows.min():,}" if rows.min() == rows.max() else f"{rows.min():,} to {rows.max():,}"
