"""Pictures of a sweep's last time."""

import math

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from saddlecast._core.checks import Array, choice
from saddlecast._forecasting.population.least_squares import LeastSquares
from saddlecast._forecasting.problem.problem import Problem, check_problem
from saddlecast._forecasting.problem.support import is_least_squares, why_not_plain
from saddlecast._forecasting.theory.stable_rate import max_learning_rate
from saddlecast._io.style import ORANGE, axes_or_new, literal

from .grid import SETTINGS, settings_of

_DIVERGED = "#d9d9d9"


def plot_heat_map(
    table: pd.DataFrame, *, problem: Problem | None = None, quantity: str = "adversarial_risk", ax: Axes | None = None
) -> Axes:
    """Draw a sweep's final forecast over radius and learning rate. Points that diverge are grey.

    Args:
        table: What `sweep` returned, filtered to one value of every setting but the radius and the rate.
        problem: The problem that was swept. It adds the edge of stability and, for least squares, the three regimes.
        quantity: The column to show.
        ax: The axes to draw on. None makes new ones.
    """
    final, ax = _one_slice(table), axes_or_new(ax)
    choice("quantity", quantity, final.select_dtypes("number").columns)
    shown = final[quantity].where(final["status"] != "diverged")
    cells = final.assign(shown=shown).pivot(index="learning_rate", columns="radius", values="shown")
    values, numeric = cells.to_numpy(float), pd.api.types.is_numeric_dtype(final["learning_rate"])
    rates = cells.index.to_numpy(float) if numeric else np.arange(len(cells), dtype=float)
    (x_edges, x_scale), (y_edges, y_scale) = _edges(cells.columns.to_numpy(float)), _edges(rates)
    low, high = np.percentile(shown.dropna(), [0, 97]) if shown.notna().any() else (0.0, 1.0)
    norm = (colors.LogNorm if 0 < 10 * low < high else colors.Normalize)(low, high)
    mesh = ax.pcolormesh(x_edges, y_edges, values, norm=norm, cmap=colormaps["viridis"].with_extremes(bad=_DIVERGED))
    label = f"{quantity.replace('_', ' ')} at t = {final['time'].max():g}"
    ax.figure.colorbar(mesh, ax=ax, label=label, extend="max" if shown.max() > high else "neither")
    ax.set(xscale=x_scale, yscale=y_scale, xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])
    ax.set(xlabel="radius δ", ylabel="learning rate per step" if "optimizer" in final else "learning rate γ")
    ax.grid(visible=False)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "log":
            axis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter="")
    if not numeric:
        ax.set_yticks(rates, [literal(name) for name in cells.index])
    if problem is not None:
        _draw_theory(ax, problem, final.iloc[0], with_edge=numeric and not {"optimizer", "shuffle"} & set(final))
    handles = ax.get_legend_handles_labels()[0] + [Patch(color=_DIVERGED, label="diverged")] * bool(shown.isna().any())
    if handles:
        ax.legend(handles=handles, loc="lower left", fontsize="small", framealpha=0.9)
    return ax


def plot_trade_off(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the final adversarial risk against the final clean risk, with each radius at its best learning rate.

    Each model is judged at the radius that it was trained for. The arguments are those of `plot_heat_map`.
    """
    best, ax = best_points(_one_slice(table)), axes_or_new(ax)
    norm = colors.Normalize(table["radius"].min(), table["radius"].max())
    ax.plot(best["risk"], best["adversarial_risk"], color="#999999", linewidth=1, zorder=1)
    dots = ax.scatter(best["risk"], best["adversarial_risk"], c=best["radius"], norm=norm, cmap="plasma", zorder=2)
    ax.figure.colorbar(dots, ax=ax, label="radius δ")
    ax.set(xlabel="clean risk", ylabel="adversarial risk at that radius")
    return ax


def final_rows(table: pd.DataFrame, source: str = "forecast") -> pd.DataFrame:
    """Each point's rows at its last time."""
    if not isinstance(table, pd.DataFrame) or not {*SETTINGS, "source", "time", "status"} <= set(table):
        raise TypeError("table must be the DataFrame that sweep returned, or some of its rows.")
    rows = table[table["source"] == source]
    if not pd.api.types.is_numeric_dtype(rows["learning_rate"]):
        rows = rows.astype({"learning_rate": str})
    return rows[rows["time"] == rows.groupby(settings_of(rows), sort=False)["time"].transform("max")]


def best_points(final: pd.DataFrame) -> pd.DataFrame:
    """For each radius, the rate that leaves the least objective. A point in doubt wins only where all are."""
    ranked = final.assign(doubted=final["warning"].fillna("") != "")[final["status"].isin(["ok", "converged"])]
    return ranked.sort_values(["doubted", "objective"]).drop_duplicates("radius").sort_values("radius")


def slicing(table: pd.DataFrame) -> list[str]:
    """The settings of which a picture shows one value. The dimension goes with the problem."""
    return [name for name in settings_of(table) if name not in ("radius", "learning_rate", "dimension")]


def _one_slice(table: pd.DataFrame) -> pd.DataFrame:
    final = final_rows(table)
    if final.empty:
        raise ValueError("table has no rows of a forecast.")
    for name in slicing(final):
        if final[name].nunique() > 1:
            example = f"table[table.{name} == {final[name].tolist()[0]!r}]"
            raise ValueError(
                f"table has {final[name].nunique()} values of {name}, and a picture shows one. Pass {example}."
            )
    return final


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


def _draw_theory(ax: Axes, problem: Problem, point: pd.Series, *, with_edge: bool) -> None:
    check_problem(problem)
    problem = problem.replace(ridge=point["ridge"], noise_std=point["noise_std"])
    low, high = ax.get_xlim()
    space = np.geomspace if ax.get_xscale() == "log" else np.linspace
    if with_edge and problem.loss._quadratic and not why_not_plain(problem):
        radii = space(max(low, 0), high, 30)
        edge = [max_learning_rate(problem.replace(radius=r), batch_size=int(point["batch_size"])) for r in radii]
        if min(edge) < ax.get_ylim()[1]:
            ax.plot(radii, edge, color=ORANGE, linewidth=2, label="edge of stability")
    if is_least_squares(problem):
        borders = np.clip([0, *LeastSquares.of(problem).thresholds(), math.inf], max(low, 0), high)
        for name, left, right in zip(("teacher", "ridge", "zero"), borders, borders[1:], strict=False):
            if left < right:
                middle = space(left, right, 3)[1]
                ax.text(middle, 1.015, name, transform=ax.get_xaxis_transform(), ha="center", style="italic")
            if left < right < high:
                ax.axvline(right, color="white", linestyle="--", linewidth=1.2)
