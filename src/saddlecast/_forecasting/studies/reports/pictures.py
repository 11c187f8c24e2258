"""The pictures in a forecast's report. Training rows and held-out rows never share one."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from saddlecast._core.phrases import plural
from saddlecast._forecasting.problem.plots import draw_band, draw_line, label_axes
from saddlecast._forecasting.studies.check import Check
from saddlecast._forecasting.studies.study import Outlook, Trial
from saddlecast._io.page import Picture
from saddlecast._io.style import BLUE, GREEN, GREY, ORANGE, PINK, panels

_BAND = " Solid lines and bands are the mean and the range of real runs, and dashed lines the forecast."


def outcome_pictures(found: Outlook) -> list[Picture]:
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
    caption = f"On the {trial.forecast.measured_on}." + (_BAND if trial.runs else "")
    pictures = [Picture(figure, caption)]
    if callable(trial.learning_rate):
        pictures.append(_schedule_picture(found))
    return pictures


def check_pictures(found: Outlook) -> list[Picture]:
    """The forecast against the runs."""
    pictures = [_risk_picture(found, found.main)]
    if found.check:
        pictures.append(_gap_picture(found, found.check))
    if found.main.forecast.validation:
        pictures.append(_risk_picture(found, found.main.judged))
    return pictures


def plan_picture(found: Outlook) -> Picture:
    assert found.best_constant is not None
    figure, (ax,) = panels()
    floor = found.optimum.objective if found.optimum and not found.problem.validation else 0.0
    for label, trial, colour in (("planned", found.main, ORANGE), ("best constant", found.best_constant, GREY)):
        _draw(ax, found, trial.judged, "objective", colour, label, floor)
    _finish(ax, "objective over the optimum's" if floor else "objective", found)
    where = found.main.judged.forecast.measured_on
    return Picture(figure, f"On the {where}. The plan is made to be lowest at the end, not on the way.")


def _schedule_picture(found: Outlook) -> Picture:
    figure, (ax,) = panels()
    time = np.linspace(0, found.main.forecast.time[-1], 1000)
    unit = found.clock.per_time
    ax.plot(time * unit, found.rates(found.main.learning_rate, time), color=ORANGE, linewidth=2, label="planned")
    if found.best_constant:
        constant = found.rates(found.best_constant.learning_rate, time)
        ax.plot(time * unit, constant, color=GREY, linewidth=2, label="best constant")
        _legend(ax)
    ax.set(
        xlabel=found.clock.name,
        ylabel="lr, as in PyTorch" if found.study.optimizer else "learning rate γ",
        ylim=(0, None),
    )
    return Picture(figure, "The schedule.")


def _risk_picture(found: Outlook, trial: Trial) -> Picture:
    figure, (ax,) = panels()
    expected, runs = trial.forecast, trial.runs
    unit = found.clock.per_time
    if runs:
        draw_band(ax, runs.time * unit, runs.adversarial_risk, color=BLUE, label=plural(len(runs.risk), "real run"))
    draw_line(ax, expected.time * unit, expected.adversarial_risk, color=ORANGE, linewidth=2, label="forecast")
    if trial is found.main and found.optimum and found.optimum.adversarial_risk > 1e-3 * ax.dataLim.y0:
        ax.axhline(found.optimum.adversarial_risk, color=GREY, linestyle=":", label="optimum")
    _finish(ax, "adversarial risk", found)
    return Picture(figure, f"The expected loss under the worst attack, on the {expected.measured_on}.")


def _gap_picture(found: Outlook, check: Check) -> Picture:
    figure, (ax,) = panels()
    firsts = zip(
        ("adversarial risk", "robust accuracy"), (ORANGE, GREEN), check.risks[:1] + check.accuracies[:1], strict=False
    )
    for label, colour, gap in firsts:
        time = gap.time * found.clock.per_time
        error = 2 * gap.standard_error[time > 0]
        ax.fill_between(time[time > 0], -error, error, color=colour, alpha=0.15, linewidth=0)
        draw_line(ax, time, gap.values, color=colour, linewidth=2, label=label)
    _finish(ax, "forecast less mean of runs", found)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    caption = (
        "The gap, as a share of the risk or in points of accuracy. Each band is two standard errors wide on each side."
    )
    return Picture(figure, caption)


def _draw(ax: Axes, found: Outlook, trial: Trial, quantity: str, colour: str, label: str, floor: float = 0.0) -> None:
    time = trial.forecast.time * found.clock.per_time
    if trial.runs:
        draw_band(ax, time, getattr(trial.runs, quantity) - floor, color=colour, linewidth=2, label=label)
    style = {"linestyle": "--", "linewidth": 1.2} if trial.runs else {"linewidth": 2, "label": label}
    draw_line(ax, time, getattr(trial.forecast, quantity) - floor, color=colour, **style)


def _finish(ax: Axes, quantity: str, found: Outlook) -> None:
    label_axes(ax, quantity)
    ax.set_xlabel(found.clock.name)
    _legend(ax)


def _legend(ax: Axes) -> None:
    """Above the axes, where it covers no data."""
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
