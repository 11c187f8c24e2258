"""Pictures of a sweep's last time, over any two of its settings."""

import math
import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from saddlecast._core.checks import Array, choice
from saddlecast._forecasting.population.least_squares import LeastSquares
from saddlecast._forecasting.population.stability import edge_of_ode
from saddlecast._forecasting.problem.problem import Problem, check_problem
from saddlecast._forecasting.problem.support import is_least_squares, why_not_plain
from saddlecast._io.style import ORANGE, axes_or_new, literal

from .slices import Plane, best_points, one_slice

_DIVERGED = "#d9d9d9"
_MOST_TICKS = 6  # Up to this many values, each has its own tick.
_SYMBOLS = {"radius": "radius δ", "learning_rate": "learning rate γ", "ridge": "ridge λ", "noise_std": "label noise η"}


def plot_heat_map(
    table: pd.DataFrame,
    *,
    x: str | None = None,
    y: str | None = None,
    problem: Problem | None = None,
    quantity: str = "adversarial_risk",
    ax: Axes | None = None,
) -> Axes:
    """Draw a sweep's final forecast over two of its settings. Points that diverge are grey.

    Args:
        table: What `sweep` returned, filtered to one value of every other setting.
        x: The setting along the bottom. None takes one that varies, and the radius if that does.
        y: The setting up the side. None takes another, and the learning rate if that varies.
        problem: The problem that was swept. Over the radius of training it adds the edge of stability and, for least
            squares, the three regimes.
        quantity: The column to show.
        ax: The axes to draw on. None makes new ones.
    """
    final, plane = one_slice(table, x, y)
    choice("quantity", quantity, final.select_dtypes("number").columns)
    shown = final[quantity].where(final["status"] != "diverged")
    across = _Scale.of(final, plane.x)
    up = _Scale.of(final, plane.y)
    cells = np.full((len(up.values), len(across.values)), np.nan)
    cells[up.values.get_indexer(final[plane.y]), across.values.get_indexer(final[plane.x])] = shown

    ax = axes_or_new(ax)
    low, high = np.percentile(shown.dropna(), [0, 97]) if shown.notna().any() else (0.0, 1.0)
    norm = colors.LogNorm(low, high) if 0 < 10 * low < high else colors.Normalize(low, high)
    palette = colormaps["viridis"].with_extremes(bad=_DIVERGED)
    mesh = ax.pcolormesh(across.edges, up.edges, cells, norm=norm, cmap=palette)
    label = f"{quantity.replace('_', ' ')} {when_of(final)}"
    ax.figure.colorbar(mesh, ax=ax, label=label, extend="max" if shown.max() > high else "neither")
    ax.set(xscale=across.kind, yscale=up.kind, xlim=across.edges[[0, -1]], ylim=up.edges[[0, -1]])
    ax.grid(visible=False)
    across.label(ax.xaxis)
    up.label(ax.yaxis)
    if problem is not None:
        _draw_theory(ax, problem, final, plane)
    handles, _ = ax.get_legend_handles_labels()
    if (final["status"] == "diverged").any():
        handles.append(Patch(color=_DIVERGED, label="diverged"))
    if handles:
        ax.legend(handles=handles, loc="lower left", fontsize="small", framealpha=0.9)
    return ax


def plot_trade_off(table: pd.DataFrame, *, x: str | None = None, y: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the final adversarial risk against the final clean risk, with each value of `x` at its best `y`.

    By default that is each radius at its best learning rate. The arguments are those of `plot_heat_map`.
    """
    final, plane = one_slice(table, x, y)
    best = best_points(final, plane)
    scale = _Scale.of(final, plane.x)
    shades = scale.centres[scale.values.get_indexer(best[plane.x])]
    ax = axes_or_new(ax)
    ax.plot(best["risk"], best["adversarial_risk"], color="#999999", linewidth=1, zorder=1)
    norm = colors.Normalize(scale.centres[0], scale.centres[-1])
    dots = ax.scatter(best["risk"], best["adversarial_risk"], c=shades, norm=norm, cmap="plasma", zorder=2)
    scale.label(ax.figure.colorbar(dots, ax=ax).ax.yaxis)
    radius = (
        "that radius" if plane.x == "radius" or final["radius"].nunique() > 1 else f"δ = {final['radius'].iloc[0]:g}"
    )
    ax.set(xlabel="clean risk", ylabel=f"adversarial risk at {radius}")
    return ax


def when_of(final: pd.DataFrame) -> str:
    """The moment that some final rows describe. With an optimizer, users count in steps."""
    if final["time"].nunique() > 1:
        return "at the end"
    return f"after {final['step'].max():,.0f} steps" if "optimizer" in final else f"at t = {final['time'].max():g}"


@dataclass(frozen=True)
class _Scale:
    """Where a setting's values lie along an axis. Those that are not numbers are evenly spaced."""

    title: str
    values: pd.Index
    numeric: bool
    centres: Array
    edges: Array
    kind: str  # "linear" or "log"

    @classmethod
    def of(cls, final: pd.DataFrame, setting: str) -> "_Scale":
        values = pd.Index(final[setting].unique())
        numeric = pd.api.types.is_any_real_numeric_dtype(values) and setting != "problem"
        values = values.sort_values() if numeric else values
        centres = values.to_numpy(float) if numeric else np.arange(len(values), dtype=float)
        per_step = setting == "learning_rate" and "optimizer" in final
        title = "learning rate per step" if per_step else _SYMBOLS.get(setting, setting.replace("_", " "))
        return cls(title, values, numeric, centres, *_edges(centres))

    def label(self, axis: Axis) -> None:
        axis.set_label_text(self.title)
        if not self.numeric:
            axis.set_ticks(self.centres, [literal(textwrap.fill(str(value), 18)) for value in self.values])
        elif len(self.values) <= _MOST_TICKS:
            axis.set_ticks(self.centres, [f"{value:.3g}" for value in self.centres])
            axis.set_ticks([], minor=True)
        elif axis.get_scale() == "log":
            axis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter="")


def _edges(centres: Array) -> tuple[Array, str]:
    """The borders of cells around these values, on the scale that spaces them most evenly."""
    if centres.size == 1:
        return centres[0] + (abs(centres[0]) or 1.0) * np.array([-0.1, 0.1]), "linear"

    def unevenness(values: Array) -> float:
        return float(np.diff(values).max() / np.diff(values).min())

    logarithmic = centres[0] > 0 and unevenness(np.log(centres)) < 0.99 * unevenness(centres)
    padded = np.pad(np.log(centres) if logarithmic else centres, 1, mode="reflect", reflect_type="odd")
    middles = (padded[1:] + padded[:-1]) / 2
    return (np.exp(middles), "log") if logarithmic else (middles, "linear")


def _draw_theory(ax: Axes, problem: Problem, final: pd.DataFrame, plane: Plane) -> None:
    """What is known as a function of a constant training radius, if that is along the bottom."""
    check_problem(problem)
    apart = "training_radius" in final and (final["training_radius"] != "radius").any()
    training_radius = "training_radius" if apart else "radius"
    if plane.x != training_radius or not pd.api.types.is_numeric_dtype(final[plane.x]):
        return
    if plane.y in ("clean_share", "ridge", "noise_std", "problem"):  # It would differ from row to row.
        return
    point = final.iloc[0]
    problem = problem.replace(
        training_radius=None,
        clean_share=point.get("clean_share", 0.0),
        ridge=point["ridge"],
        noise_std=point["noise_std"],
    )
    plain_rates = pd.api.types.is_numeric_dtype(final["learning_rate"]) and not {"optimizer", "shuffle"} & set(final)
    if plane.y == "learning_rate" and plain_rates and problem.loss._quadratic and not why_not_plain(problem):
        low, high = np.maximum(ax.get_xlim(), 0)
        radii = _spaced(ax, low, high, 30)
        edge = [edge_of_ode(problem.replace(radius=radius), int(point["batch_size"])) for radius in radii]
        if min(edge) < ax.get_ylim()[1]:
            ax.plot(radii, edge, color=ORANGE, linewidth=2, label="the ODE's edge of stability")
    if is_least_squares(problem):
        _draw_regimes(ax, *LeastSquares.of(problem).thresholds())


def _draw_regimes(ax: Axes, lower: float, upper: float) -> None:
    low, high = np.maximum(ax.get_xlim(), 0)
    borders = np.clip([0, lower, upper, math.inf], low, high)
    for name, left, right in zip(("teacher", "ridge", "zero"), borders, borders[1:], strict=False):
        if left < right:
            _, middle, _ = _spaced(ax, left, right, 3)
            ax.text(middle, 1.015, name, transform=ax.get_xaxis_transform(), ha="center", style="italic")
        if left < right < high:
            ax.axvline(right, color="white", linestyle="--", linewidth=1.2)


def _spaced(ax: Axes, low: float, high: float, count: int) -> Array:
    """Points that look evenly spaced along the bottom."""
    return np.geomspace(low, high, count) if ax.get_xscale() == "log" else np.linspace(low, high, count)
