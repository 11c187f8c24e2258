"""What more rows would gain, as every report puts it."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from saddlecast._core.checks import Array

from .page import Picture, Section, TextTable
from .style import BLUE, ORANGE, panels

FACTORS = np.array([1, 1.4, 2, 2.8, 4, 6.3, 10])
"""The multiples of the rows in hand that a report draws."""

_TITLE = "Would more rows help?"
_STATED = np.isin(FACTORS, (2, 4, 10))
_LEAST_SPAN = 0.12  # Of a plot's axis, relative to the error, so that a small gain looks small.
_NEGLIGIBLE = 0.02  # A gain that is under this share of the error, even with its own standard error, is no gain.


@dataclass(frozen=True)
class NoEstimate:
    """A sentence that says why there is no figure."""

    sentence: str

    def section(self) -> Section:
        return Section(_TITLE, [self.sentence])


MEMORISED = NoEstimate(
    "The model all but memorises its rows. Many more should help, but these rows cannot tell by how much. "
    "With a larger ridge or radius they could."
)
SEPARABLE = NoEstimate(
    "These rows can be separated even under the attack, so they cannot tell what more would gain. "
    "With a ridge they could."
)
COPIED = NoEstimate("Many rows are copies of others, so this table cannot tell what new rows would gain.")
TOO_FEW = NoEstimate("There are too few rows to estimate what more would gain.")
TOO_LARGE = NoEstimate("The model has too many weights for this report to estimate what more rows would gain.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Gains:
    """An error of the exact fit, at each of `FACTORS` times the rows in hand."""

    name: str
    is_rate: bool
    rows: int
    new: Array
    training: Array
    gain_error: Array
    by_folds: bool
    preface: str = ""
    """A sentence that says which model this is about, if it is not the report's own."""

    @property
    def sentence(self) -> str:
        return f"{self.preface} {self._finding}".strip()

    @property
    def _finding(self) -> str:
        gains = self.new[0] - self.new
        if gains[-1] + self.gain_error[-1] <= _NEGLIGIBLE * self.new[0]:
            most = self._amount(max(gains[-1], 0.0) + 2 * self.gain_error[-1]) + self._unit
            return f"More rows will not help: ten times as many would lower the {self.name} by at most about {most}."
        two, four, ten = map(self._amount, gains[_STATED])
        return (
            f"With 2, 4 and 10 times the rows, the {self.name} would fall by about {two}, {four} and {ten}{self._unit} "
            f"(the last ± {self._amount(2 * self.gain_error[-1])})."
        )

    def section(self) -> Section:
        figure, (ax,) = panels()
        draw_against_rows(ax, self.rows * FACTORS, self.new, self.training, 2 * self.gain_error)
        ax.set_ylabel(self.name)
        low, high = ax.get_ylim()
        margin = max(_LEAST_SPAN * self.new[0] - (high - low), 0) / 2
        ax.set_ylim(max(low - margin, 0), high + margin)
        if self.is_rate:
            ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.3g}%"))
        source = "ten folds" if self.by_folds else "leaving each row out in turn"
        caption = (
            f"The exact fit at the same attack and ridge, estimated by {source}. The two errors close in on each "
            "other as the rows grow. The band is two standard errors of the gain. It supposes that new rows are drawn "
            "as these were."
        )
        shown = _STATED | (FACTORS == 1)
        lines = [
            (f"{self.rows * factor:,.0f}", self._level(new), self._gain(self.new[0] - new, error))
            for factor, new, error in zip(FACTORS[shown], self.new[shown], self.gain_error[shown], strict=True)
        ]
        table = TextTable(lines, header=("rows", self.name, "lower by"), figures=True)
        return Section(_TITLE, [self.sentence, Picture(figure, caption), table])

    @property
    def _unit(self) -> str:
        return " points" if self.is_rate else ""

    def _amount(self, gain: float) -> str:
        """In percentage points of a rate, or as a share of today's error. The largest gain decides the digits."""
        unit = 0.01 if self.is_rate else 0.01 * (self.new[0] or 1.0)
        largest = (abs(self.new[0] - self.new[-1]) + self.gain_error[-1]) / unit
        digits = 0 if largest >= 10 else 1 if largest >= 0.5 else 2
        return f"{round(gain / unit, digits) + 0.0:.{digits}f}{'' if self.is_rate else '%'}"

    def _level(self, error: float) -> str:
        return f"{error:.1%}" if self.is_rate else f"{error:.4g}"

    def _gain(self, gain: float, error: float) -> str:
        return f"{self._amount(gain)} ± {self._amount(2 * error)}{self._unit}" if gain or error else ""


MoreRows = Gains | NoEstimate


def draw_against_rows(
    ax: Axes, rows: Array, new: Array, training: Array, band: Array | None, *, label: str | None = None, **style: object
) -> None:
    """A figure on new rows as a solid line within its band, and on the training rows as a dashed one."""
    new, training = (np.where(np.isfinite(one), one, np.nan) for one in (new, training))
    alone = label is None and "color" not in style
    solid = {"linewidth": 2, "marker": "o" if len(rows) < 12 else None, "markersize": 4, "label": label or "new rows"}
    (line,) = ax.plot(rows, new, **(solid | {"color": BLUE} if alone else solid) | style)  # type: ignore[arg-type]
    if band is not None:
        ax.fill_between(rows, new - band, new + band, color=line.get_color(), alpha=0.18, linewidth=0)
    ax.plot(
        rows,
        training,
        "--",
        color=ORANGE if alone else line.get_color(),
        label="training rows" if label is None else None,
    )
    ax.set(xscale="log", xlabel="rows")
    low, high = ax.dataLim.intervalx
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 40 * low else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.legend(frameon=False)
