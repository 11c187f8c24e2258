"""The pictures in a forecast's report. Training rows and held-out rows never share one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from saddlecast._core.phrases import plural
from saddlecast._forecasting.problem.plots import draw_band, draw_line, label_axes
from saddlecast._forecasting.studies.study import Findings, Gap, Trial
from saddlecast._io.page import Picture
from saddlecast._io.style import BLUE, GREEN, GREY, ORANGE, PINK, panels

_BAND = " Solid lines and bands are the mean and the range of real runs, and dashed lines the forecast."


def outcome_pictures(found: Findings) -> list[Picture]:
    """What the user is after: the accuracies, or else the risks, on the held-out rows if there are any."""
    trial = found.main.judged
    figure, (ax,) = panels()
    classifies = trial.forecast.accuracy is not None
    quantities = ("accuracy", "robust_accuracy") if classifies else ("risk", "adversarial_risk")
    for quantity, label, colour in zip(quantities, ("clean", "under attack"), (GREEN, PINK), strict=True):
        _draw(ax, found, trial, quantity, colour, label)
    _finish(ax, "accuracy" if classifies else "risk", found)
    if classifies:
        ax.set_yscale("linear")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    caption = f"On the {trial.forecast.measured_on}.{_BAND * bool(trial.runs)}"
    return [Picture(figure, caption), *([_schedule_picture(found)] if callable(trial.learning_rate) else [])]


def check_pictures(found: Findings) -> list[Picture]:
    """The forecast against the runs."""
    pictures = [_risk_picture(found, found.main), *([_gap_picture(found, gap)] if (gap := found.gap) else [])]
    return pictures + ([_risk_picture(found, found.main.judged)] if found.main.forecast.validation else [])


def plan_picture(found: Findings) -> Picture:
    assert found.best_constant is not None
    figure, (ax,) = panels()
    floor = found.optimum.objective if found.optimum and not found.problem.validation else 0.0
    for label, trial, colour in (("planned", found.main, ORANGE), ("best constant", found.best_constant, GREY)):
        _draw(ax, found, trial.judged, "objective", colour, label, floor)
    _finish(ax, "objective over the optimum's" if floor else "objective", found)
    where = found.main.judged.forecast.measured_on
    return Picture(figure, f"On the {where}. The plan is made to be lowest at the end, not on the way.")


def _schedule_picture(found: Findings) -> Picture:
    figure, (ax,) = panels()
    curves, (unit, name) = found.main.forecast, found.time_unit
    time, rate = np.linspace(0, curves.time[-1], 1000), found.main.learning_rate
    ax.plot(
        time * unit, found.rates(rate, time), color=ORANGE, linewidth=2, label="planned" if found.best_constant else ""
    )
    if found.best_constant:
        constant = found.rates(found.best_constant.learning_rate, time)
        ax.plot(time * unit, constant, color=GREY, linewidth=2, label="best constant")
        _legend(ax)
    ax.set(xlabel=name, ylabel="lr, as in PyTorch" if found.optimizer else "learning rate γ", ylim=(0, None))
    return Picture(figure, "The schedule.")


def _risk_picture(found: Findings, trial: Trial) -> Picture:
    figure, (ax,) = panels()
    expected, runs, unit = trial.forecast, trial.runs, found.time_unit[0]
    if runs:
        draw_band(ax, runs.time * unit, runs.adversarial_risk, color=BLUE, label=plural(len(runs.risk), "real run"))
    draw_line(ax, expected.time * unit, expected.adversarial_risk, color=ORANGE, linewidth=2, label="forecast")
    if trial is found.main and found.whole_fit:
        style: dict[str, Any] = {"color": PINK, "linestyle": "--", "label": "Gaussian fit of all rows"}
        draw_line(ax, expected.time * unit, found.whole_fit.adversarial_risk, **style)
    if trial is found.main and found.optimum and found.optimum.adversarial_risk > 1e-3 * ax.dataLim.y0:
        ax.axhline(found.optimum.adversarial_risk, color=GREY, linestyle=":", label="optimum")
    _finish(ax, "adversarial risk", found)
    return Picture(figure, f"The expected loss under the worst attack, on the {expected.measured_on}.")


def _gap_picture(found: Findings, gap: Gap) -> Picture:
    figure, (ax,) = panels()
    time, error = gap.time * found.time_unit[0], 2 * gap.standard_error[gap.time > 0]
    ax.fill_between(time[time > 0], -error, error, color=BLUE, alpha=0.25, linewidth=0, label="two standard errors")
    draw_line(ax, time, gap.relative, color=ORANGE, linewidth=2, label="gap")
    _finish(ax, "forecast / mean of runs − 1", found)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return Picture(figure, "The gap in adversarial risk. Inside the band, the scatter of the runs can explain it.")


def _draw(ax: Axes, found: Findings, trial: Trial, quantity: str, colour: str, label: str, floor: float = 0.0) -> None:
    time = trial.forecast.time * found.time_unit[0]
    if trial.runs:
        draw_band(ax, time, getattr(trial.runs, quantity) - floor, color=colour, linewidth=2, label=label)
    style = {"linestyle": "--", "linewidth": 1.2} if trial.runs else {"linewidth": 2, "label": label}
    draw_line(ax, time, getattr(trial.forecast, quantity) - floor, color=colour, **style)


def _finish(ax: Axes, quantity: str, found: Findings) -> None:
    label_axes(ax, quantity)
    ax.set_xlabel(found.time_unit[1])
    _legend(ax)


def _legend(ax: Axes) -> None:
    """Above the axes, where it covers no data."""
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
