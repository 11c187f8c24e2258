"""Learning curves: a forecast as a line, and real runs as a band."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator

from saddlecast._core.checks import Array


def draw_line(ax: Axes, time: Array, values: Array, **style: object) -> None:
    """The finite values. A log axis has no place for t = 0, so that is left out unless it is the only time."""
    shown = time > 0 if np.count_nonzero(time) else time == 0
    finite = np.where(np.isfinite(values), values, np.nan)
    ax.plot(time[shown], finite[shown], **style)  # type: ignore[arg-type]


def draw_band(ax: Axes, time: Array, runs: Array, **style: object) -> None:
    """The range from the lowest run to the highest, with their mean. It ends where the first run diverges."""
    label = style.pop("label", None)
    shown = (time > 0) & np.isfinite(runs).all(axis=0)
    time = time[shown]
    runs = runs[:, shown]
    (line,) = ax.plot(time, runs.mean(axis=0), **{"linewidth": 1.0, **style})  # type: ignore[arg-type]
    if len(runs) == 1:
        line.set_label(label)
    else:
        ax.fill_between(time, runs.min(0), runs.max(0), color=line.get_color(), alpha=0.25, linewidth=0, label=label)


def label_axes(ax: Axes, quantity: str) -> None:
    """Put time on a log axis, and the values too if they span a wide range."""
    ax.set(xscale="log", xlabel="time t = steps / d", ylabel=quantity)
    low, high = ax.dataLim.intervaly
    ax.set_yscale("log" if 0 < 8 * low < high else "linear")
    _plain_ticks(ax.xaxis, *ax.get_xlim())
    if ax.get_yscale() == "log":
        _plain_ticks(ax.yaxis, low, high)


def _plain_ticks(axis: Axis, low: float, high: float) -> None:
    """Mark a log axis as 0.2 or 1,000. Minor ticks and typeset powers of ten take longer to draw than to forecast."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,g}")
    axis.set_minor_locator(NullLocator())
