"""The convergence history of a min-max solver."""

import numpy as np
from matplotlib.axes import Axes

from saddlecast._core.checks import Array
from saddlecast._io.style import BLUE, ORANGE, axes_or_new


def draw_convergence(ax: Axes | None, history: dict[str, Array]) -> Axes:
    """The stationarity measure on a log scale, and any `"value"` as its excess over the lowest one."""
    evaluations, stationarity = history["evaluations"], history["stationarity"]
    ax = axes_or_new(ax)
    ax.set(xlabel="evaluations", ylabel="stationarity", yscale="log")
    ax.plot(evaluations, _drawable(stationarity), color=BLUE, marker="o", markevery=[-1], label="stationarity")
    if "value" in history:
        excess = history["value"] - history["value"].min()
        ax.plot(evaluations, _drawable(excess), color=ORANGE, label="worst case, above its lowest")
        ax.set_ylabel("distance from the goal")
        ax.legend(frameon=False)
    return ax


def _drawable(values: Array) -> Array:
    """The values, less those that a log scale has no place for."""
    return np.where(np.isfinite(values) & (values > 0), values, np.nan)
