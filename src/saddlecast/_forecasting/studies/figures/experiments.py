"""The experiment behind each figure, at the settings of the paper's Appendix F.

The paper leaves open the horizons, the dimensions of figure 1, the radii of figures 3 to 5 and the grids of figure 6.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from saddlecast import spectra
from saddlecast._core.checks import Array
from saddlecast._forecasting.population.least_squares import LeastSquares
from saddlecast._forecasting.problem.data import Gaussian
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.simulation.simulating import simulate
from saddlecast._forecasting.theory.forecasting import forecast
from saddlecast._forecasting.theory.limits import limit
from saddlecast._forecasting.theory.optima import optimum
from saddlecast._io.style import BLUE, COLOURS, GREY, ORANGE

from .drawing import Line, Panel

_D = 800
_RISK = "adversarial risk"
_KINDS = "SGD", "forecast"


def _times(horizon: float, first: float = 0.01, d: int = _D) -> Array:
    return np.unique(np.ceil(np.geomspace(first, horizon, 250) * d)) / d


def _start(d: int = _D) -> Array:
    return spectra.random_vector(d, norm=2, seed=0)


def _power_law(radius: float, alpha: float = 1.25, beta: float = 0.75, d: int = _D) -> Problem:
    teacher = spectra.power_law_teacher(d, alpha, beta)
    return Problem(Gaussian(spectra.power_law(d, alpha)), radius=radius, teacher=teacher, start=_start(d))


def _isotropic(radius: float) -> Problem:
    return Problem(Gaussian(np.ones(_D)), radius=radius, teacher=spectra.random_vector(_D, seed=1), start=_start())


def _two_classes(d: int) -> Problem:
    mean = np.sqrt(spectra.power_law(d, 0.75) / d)
    classes = [Gaussian(spectra.power_law(d, 1.25), mean=label * mean, label=label) for label in (1, -1)]
    return Problem(classes, radius=0.1, loss="logistic")


def _line(problem: Problem, setting: str, colour: str, kind: str = "forecast", **run: Any) -> Line:
    """One run if `kind` names SGD, and otherwise the forecast."""
    if "SGD" in kind:
        curves = simulate(problem, seed=0, **run)
    else:
        curves = forecast(problem, method=run.pop("method", "ode"), **run)
    return Line(setting, kind, colour, run["times"], curves.adversarial_risk.ravel())


def concentration() -> list[Panel]:
    """Figure 1: the range of 30 runs, each from its own start, closes on the forecast as d grows."""
    problems = {"Least squares": lambda d: _power_law(0.3, d=d), "Logistic regression": _two_classes}
    panels = [Panel(title, _RISK) for title in problems]
    for panel, problem in zip(panels, problems.values(), strict=True):
        for d, colour in {100: "#c6dbef", 400: "#6baed6", 1600: "#08519c"}.items():
            starts, times = [spectra.random_vector(d, seed=seed) for seed in range(30)], _times(100, d=d)
            runs = [
                simulate(problem(d).replace(start=start), learning_rate=0.3, times=times, seed=seed).adversarial_risk[0]
                for seed, start in enumerate(starts)
            ]
            panel.lines.append(Line(f"30 runs of SGD, d = {d}", "SGD", colour, times, np.array(runs)))
        endless = problem(10**6).replace(start=spectra.random_vector(10**6, seed=0))
        panel.lines.append(_line(endless, "forecast, d = 10⁶", "#e41a1c", learning_rate=0.3, times=times))
    return panels


def ridge_twin() -> list[Panel]:
    """Figure 2: adversarial training against ridge regression at its effective rate and ridge."""
    left, right = Panel("Identity covariance, γ = 1", _RISK), Panel("Power law, δ = 0.3", _RISK)
    for radius, colour in zip((0.01, 0.1, 0.5, 1, 2), COLOURS, strict=False):
        for kind, method in (("forecast", "ode"), ("ridge twin's forecast", "ridge-twin")):
            run = {"learning_rate": 1.0, "times": _times(100), "method": method}
            left.lines.append(_line(_isotropic(radius), f"δ = {radius}", colour, kind, **run))
    for rate, colour in zip((0.01, 0.1, 0.5, 1), COLOURS, strict=False):
        run = {"learning_rate": rate, "times": _times(1000), "method": "ridge-twin"}
        for kind in ("ridge twin's SGD", "ridge twin's forecast"):
            right.lines.append(_line(_power_law(0.3), f"γ = {rate}", colour, kind, **run))
    return [left, right]


def idealised_schedules() -> list[Panel]:
    """Figure 3: SGD follows the forecast under each idealised schedule."""
    panels = [Panel("Polyak, identity covariance", _RISK), Panel("Line search, power law", _RISK)]
    for panel, rule, problem in zip(panels, ("polyak", "line-search"), (_isotropic, _power_law), strict=True):
        run = {"learning_rate": rule, "times": _times(100)}
        for radius, colour in zip((0.05, 0.1, 0.3, 0.5, 1), COLOURS, strict=False):
            panel.lines.extend(_line(problem(radius), f"δ = {radius}", colour, kind, **run) for kind in _KINDS)
    return panels


def polyak_against_line_search(s: float) -> list[Panel]:
    """Figures 4 and 5: the two schedules, at one radius in each regime."""
    plain = Problem(Gaussian(spectra.spread(_D, s)), radius=0.0, teacher=np.full(_D, _D**-0.5), start=_start())
    lower, upper = LeastSquares.of(plain).thresholds()
    panels, times = [], _times(1000)
    for radius in (round(radius, 2) for radius in (lower / 4, (lower * upper) ** 0.5, 1.25 * upper)):
        problem = plain.replace(radius=radius)
        best = optimum(problem)
        lines = [
            _line(problem, "", BLUE, "Polyak", learning_rate="polyak", times=times),
            _line(problem, "", ORANGE, "line search", learning_rate="line-search", times=times),
            Line("", "optimum", GREY, times, np.full(times.size, best.adversarial_risk)),
        ]
        panels.append(Panel(f"δ = {radius:g}, regime “{best.regime}”", _RISK, lines))
    return panels


def norm_ratio() -> list[Panel]:
    """Figure 6: q(t) converges to the fixed point."""
    exponents = (0.5, 0.5), (0.75, 1.0), (1.25, 0.25), (1.25, 0.75), (2, 0.45)
    grids = {
        "δ = 0.3": {f"γ = {rate}": (_power_law(0.3), rate) for rate in (0.05, 0.1, 0.3, 1, 2)},
        "γ = 0.3": {f"δ = {radius}": (_power_law(radius), 0.3) for radius in (0.05, 0.1, 0.3, 0.6, 1)},
        "γ = δ = 0.3": {f"α = {a}, β = {b}": (_power_law(0.3, a, b), 0.3) for a, b in exponents},
    }
    panels, times = [Panel(title, "q = ‖X‖ / √(2R)") for title in grids], _times(1e4)
    for panel, grid in zip(panels, grids.values(), strict=True):
        for (setting, (problem, rate)), colour in zip(grid.items(), COLOURS, strict=False):
            path = forecast(problem, learning_rate=rate, times=times, method="ode").norm_ratio
            end = limit(problem, learning_rate=rate)
            panel.lines.append(Line(setting, "forecast", colour, times, np.asarray(path)))
            panel.lines.append(Line(setting, "fixed point", colour, times, np.full(times.size, end.norm_ratio)))
    return panels


FIGURES: dict[int, Callable[[], list[Panel]]] = {
    1: concentration,
    2: ridge_twin,
    3: idealised_schedules,
    4: functools.partial(polyak_against_line_search, 7.5),
    5: functools.partial(polyak_against_line_search, 2.8),
    6: norm_ratio,
}
