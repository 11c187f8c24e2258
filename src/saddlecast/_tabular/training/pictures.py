"""The pictures in the report of `saddlecast train`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from saddlecast._core.checks import Array
from saddlecast._io.style import BLUE, COLOURS, GREY, ORANGE, literal, panels

from .comparison import Comparison
from .outcomes import Pair, ProbabilityFigures
from .training import TableFit
from .verdict import constant_name, measure

_BARS = 15  # Heuristic: as many labels as stay legible.
_LEAST_BAR = 0.005  # Heuristic: as a share of the longest bar, about two pixels.


def errors(fit: TableFit, comparison: Comparison) -> Figure:
    """Held-out error against the size of the attack."""
    figure, (ax,) = panels(height=3.4)
    table, radius = fit.table, fit.model.radius_
    radii = comparison.radii / (radius or 1) if table.threat else comparison.radii
    ax.plot(radii, comparison.curves[0], color=BLUE, linewidth=2, label="robust model")
    ax.plot(radii, comparison.curves[1], color=ORANGE, label="ordinary model")
    if comparison.retrained is not None:
        others, clean, attacked = comparison.retrained
        ax.plot(others, attacked, "o", color=BLUE, label="retrained, attacked")
        ax.plot(others, clean, "o", color=BLUE, markerfacecolor="none", label="retrained, clean")
    if comparison.without:
        ax.axhline(comparison.without.errors.attacked, color=GREY, linestyle="--", label="without the attacked columns")
    if (constant := comparison.constant.errors.attacked) <= 1.5 * ax.get_ylim()[1]:
        ax.axhline(constant, color=GREY, linestyle=":", label=f"always {constant_name(fit)}")
    ax.axvline(bool(radius) if table.threat else radius, color=GREY, linewidth=5, alpha=0.15, label="your attack")
    ax.set_xlim(0, radii[-1] * 1.02)
    if table.threat:
        ax.set_xlabel("the attacker's amounts, as a share of those stated")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        ax.set_xlabel("radius of the attack (standard deviations)" if table.scaled else "radius of the attack")
    if table.classes:
        ax.set_ylabel(measure(fit, comparison))
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    else:
        ax.set_ylabel(f"{measure(fit, comparison)} in {_label(table.target.name)}")
    figure.legend(loc="outside upper center", ncols=2, fontsize="small", frameon=False)
    return figure


def coefficients(fit: TableFit, order: np.ndarray) -> Figure:
    """The first few features in `order`, with one mark for each score."""
    table = fit.table
    values = np.atleast_2d(fit.model.coef_)
    shown = order[:_BARS]
    sizes = np.abs(values[:, shown]).max(axis=0)
    shown = shown[sizes > _LEAST_BAR * sizes[0]]
    figure, (ax,) = panels(height=1.1 + 0.22 * len(shown))
    places, names = np.arange(len(shown)), table.feature_names
    if len(values) == 1:
        _bars(figure, ax, values[0, shown], fit.model.attacked_[shown])
    elif len(values) <= len(COLOURS):
        dots = [ax.plot(row[shown], places, "o", alpha=0.85)[0] for row in values]
        figure.legend(dots, map(_label, table.classes), loc="outside upper center", ncols=3, frameon=False)
    else:
        ax.plot(values[:, shown].T, places, "o", color=BLUE, alpha=0.4)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_yticks(places, [_label(names[j]) for j in shown])
    ax.locator_params(axis="x", nbins=6)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    towards = f"← {_label(table.classes[0])}      {_label(table.classes[1])} →" if len(table.classes) == 2 else ""
    ax.set_xlabel(towards or "coefficient")
    return figure


def importances(fit: TableFit, order: np.ndarray) -> Figure:
    """The first few columns in `order`, with their shares of the trees' gain."""
    shares, shown = fit.model.feature_importances_, order[:_BARS]
    shown = shown[shares[shown] > _LEAST_BAR * shares[shown[0]]]
    figure, (ax,) = panels(height=1.1 + 0.22 * len(shown))
    _bars(figure, ax, shares[shown], fit.model.attacked_[shown])
    ax.set_yticks(np.arange(len(shown)), [_label(fit.table.columns[j].name) for j in shown])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    ax.set_xlabel("share of the gain of all splits")
    return figure


def calibration(fit: TableFit, figures: Pair[ProbabilityFigures]) -> Figure:
    """How often a class is the true one, against the probability that the model gives it."""
    figure, (ax,) = panels(height=3.4)
    classes = fit.table.classes
    ax.axline((0, 0), slope=1, color=GREY, linestyle=":", label="perfect")
    ax.plot(figures.clean.stated, figures.clean.observed, "o-", color=BLUE, markerfacecolor="white", label="clean")
    ax.plot(figures.attacked.stated, figures.attacked.observed, "o-", color=ORANGE, label="attacked")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel="share of rows that have it")
    ax.set_xlabel(f"probability of {_label(classes[1]) if len(classes) == 2 else 'the likeliest class'}")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, fontsize="small", frameon=False)
    return figure


def _bars(figure: Figure, ax: Axes, lengths: Array, attacked: np.ndarray) -> None:
    ax.barh(np.arange(len(lengths)), lengths, color=[BLUE if one else GREY for one in attacked])
    if not attacked.all():
        marks = [Patch(color=BLUE, label="open to attack"), Patch(color=GREY, label="fixed")]
        figure.legend(handles=marks, loc="outside upper center", ncols=2, fontsize="small", frameon=False)


def _label(text: str) -> str:
    line = " ".join(text.split())
    return literal(line if len(line) <= 28 else f"{line[:27]}…")
