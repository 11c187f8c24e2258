"""Any schedule in the one form that kernels read: polynomials on pieces, with every jump at a piece's edge."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre
from numpy.typing import NDArray

from saddlecast._core.checks import Array, choice, real
from saddlecast._kernels.jit import kernel
from saddlecast.schedules import PerStep, Piecewise, Schedule, corners_of, rates_of

LearningRate = float | str | Callable[[float], float]

_NODES = chebyshev.chebpts1(14)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _NODES.size - 1))
_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(_NODES.size // 2)  # Exact for a piece's polynomial.
_MOST_PIECES = 2000
_MOST_STEPS = 10**7


class Rule(IntEnum):
    """Where each moment's rate comes from."""

    TABLE = 0
    POLYAK = 1
    POLYAK_TEACHER = 2
    LINE_SEARCH = 3


RULES = {"polyak": Rule.POLYAK, "polyak-teacher": Rule.POLYAK_TEACHER, "line-search": Rule.LINE_SEARCH}


class RateTable(NamedTuple):
    """Piece p covers edges[p] ≤ t < edges[p + 1], with the Chebyshev series coefficients[p]."""

    edges: Array
    coefficients: Array

    @classmethod
    def level(cls, value: float, horizon: float) -> "RateTable":
        return cls(np.array([0.0, horizon]), np.array([[value]], float))


class Rates(NamedTuple):
    """A checked learning rate, in the paper's units."""

    rule: Rule
    table: RateTable
    at_times: Array  # At the measuring times. Under an idealised rule the run fills these in.

    @property
    def constant(self) -> float | None:
        """The rate, if it never changes."""
        fixed = self.rule == Rule.TABLE and self.table.coefficients.size == 1
        return float(self.table.coefficients[0, 0]) if fixed else None


def checked_rates(learning_rate: LearningRate, times: Array, dimension: float) -> Rates:
    """Check a learning rate over the whole run, and tabulate it."""
    horizon = float(times[-1]) or 1e-300
    if isinstance(learning_rate, str):
        rule = RULES[choice("learning_rate", learning_rate, RULES)]
        return Rates(rule, line_table(np.array([0, horizon]), np.zeros(2)), np.zeros(times.size))
    if not callable(learning_rate.rate if isinstance(learning_rate, PerStep) else learning_rate):
        rate = constant_rate(learning_rate, dimension)
        return Rates(Rule.TABLE, RateTable.level(rate, horizon), np.full(times.size, rate))
    rates = Timetable("learning_rate", learning_rate, dimension, scale=_unit(learning_rate, dimension))
    return Rates(Rule.TABLE, rates.table(times), rates(times))


@dataclass(frozen=True)
class Timetable:
    """A user's schedule as a checked function of the times t, whether it counts in t or, as a `PerStep`, in steps."""

    name: str  # Of the argument that gave it.
    schedule: float | Callable[[float], float]
    dimension: float
    scale: float = 1.0  # A factor on its values.

    def __call__(self, t: Array) -> Array:
        # Undo the rounding in (k/d)·d, so that a value which changes at step k does so exactly there.
        unit = _unit(self.schedule, self.dimension)
        whole = np.round(t * unit)
        own_times = np.where(whole / unit == t, whole, t * unit)
        try:
            values = self.scale * rates_of(self.schedule, own_times)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ValueError(f"{self.name} must give a number at every time from 0 on, but failed: {error}") from error
        valid = np.isfinite(values) & (values >= -1e-15)
        if not valid.all():
            bad = valid.argmin()
            raise ValueError(f"{self.name} must be finite and at least 0, but is {values[bad]:g} at t = {t[bad]:g}.")
        return np.maximum(values, 0)

    def table(self, times: Array) -> RateTable:
        """Up to the last of these times, which are among those where it is checked."""
        horizon = float(times[-1]) or 1e-300
        corners = np.array(corners_of(self.schedule)) / _unit(self.schedule, self.dimension)
        edges = np.unique([0.0, *corners[corners < horizon], horizon])
        if isinstance(self.schedule, Piecewise):
            return line_table(edges, self(edges))
        return _fit(self, edges, times) or _step_by_step(self, horizon)


def rates_by_step(schedule: PerStep, times: Array, dimension: float) -> Rates:
    """An optimizer's rate. As in PyTorch, a plain function is asked only about whole steps that are really taken."""
    function = schedule.rate
    horizon = float(times[-1])
    if not callable(function) or isinstance(function, Schedule) or horizon * dimension > _MOST_STEPS:
        return checked_rates(schedule, times, dimension)
    steps = np.arange(max(round(horizon * dimension), 1))
    try:
        values = np.array([function(step) for step in steps.tolist()], dtype=float).reshape(steps.shape)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"lr must give a number for every step from 0 to {steps[-1]:,}, but failed: {error}"
        ) from error
    valid = np.isfinite(values) & (values >= 0)
    if not valid.all():
        bad = valid.argmin()
        raise ValueError(f"lr must be finite and at least 0, but is {values[bad]:g} at step {bad:,}.")
    at_times = dimension * values[np.minimum(np.round(times * dimension).astype(int), steps[-1])]
    edges, series = _fit_steps(dimension * values)
    return Rates(Rule.TABLE, RateTable(edges / dimension, series), at_times)


def _fit_steps(values: Array) -> tuple[Array, Array]:
    """Few polynomials that pass through every step's rate, so that an ODE solver need not stop at each step."""
    pending = [(0, values.size)]
    edges = []
    pieces = []
    while pending:
        low, high = pending.pop()
        own = values[low:high]
        x = np.linspace(-1, 1, own.size, endpoint=False)
        some = slice(None, None, 1 + own.size // 200)
        degree = min(own.size // 8, _NODES.size - 1) if np.ptp(own) else 0
        series = chebyshev.chebfit(x[some], own[some], degree) if degree else own[:1]
        if np.abs(chebyshev.chebval(x, series) - own).max() <= 1e-12 * own.max():
            edges.append(low)
            pieces.append(np.pad(series, (0, _NODES.size - series.size)))
            continue
        changes = np.pad(np.abs(np.diff(own)), 1)
        at = int(changes.argmax())
        jumps = changes[at] > 10 * (changes[at - 1] + changes[at + 1])
        middle = low + at if jumps else (low + high) // 2
        pending += [(middle, high), (low, middle)]
    return np.array([*edges, values.size], dtype=float), np.array(pieces)


def constant_rate(learning_rate: object, dimension: float) -> float:
    """A rate that must not change with time, in the paper's units."""
    rate = learning_rate.rate if isinstance(learning_rate, PerStep) else learning_rate
    return _unit(learning_rate, dimension) * real("learning_rate", rate, low=0)


def line_table(times: Array, rates: Array) -> RateTable:
    """Straight lines between knots."""
    return RateTable(times, np.stack([rates[1:] + rates[:-1], rates[1:] - rates[:-1]], axis=1) / 2)


@kernel
def rate_on(table: RateTable, piece: int, t: float) -> float:
    """One piece's polynomial, by Clenshaw's recurrence."""
    x = 2 * (t - table.edges[piece]) / (table.edges[piece + 1] - table.edges[piece]) - 1
    last = before = 0.0
    for k in range(table.coefficients.shape[1] - 1, 0, -1):
        last, before = table.coefficients[piece, k] + 2 * x * last - before, last
    rate = table.coefficients[piece, 0] + x * last - before
    # A warm-up's first step must not move, and rounding would leave it a rate just above zero.
    return rate if rate > 1e-14 * table.coefficients[piece, 0] else 0.0


@kernel
def integrated_rate(table: RateTable, piece: int, start: float, end: float) -> float:
    """∫γ dt within one piece. Differences of an antiderivative would lose the digits of a short stretch."""
    half = 0.5 * (end - start)
    total = 0.0
    for k in range(_GAUSS_NODES.size):
        total += _GAUSS_WEIGHTS[k] * rate_on(table, piece, start + half * (1 + _GAUSS_NODES[k]))
    return half * total


@kernel
def rates_of_steps(table: RateTable, first: int, count: int, dimension: int) -> Array:
    """The rates of `count` steps from step `first` on."""
    if table.coefficients.size == 1:
        return np.full(count, table.coefficients[0, 0])
    rates = np.empty(count)
    piece = 0
    for k in range(count):
        t = (first + k) / dimension
        while piece + 2 < table.edges.size and t >= table.edges[piece + 1]:
            piece += 1
        rates[k] = rate_on(table, piece, t)
    return rates


def pieces_at(table: RateTable, times: Array) -> NDArray[np.intp]:
    """The piece that covers each time."""
    return np.searchsorted(table.edges[1:-1], times, side="right")


def _unit(learning_rate: object, dimension: float) -> float:
    if not isinstance(learning_rate, PerStep):
        return 1.0
    if dimension == math.inf:
        raise ValueError("At d = ∞ a schedule per step has no meaning. Give it in the paper's units.")
    return dimension


def _fit(rates: Timetable, edges: Array, times: Array) -> RateTable | None:
    """Split pieces until each polynomial matches the rate at every probe inside it. None if there is no end to it."""
    horizon = edges[-1]
    probes = np.unique(np.concatenate([np.linspace(0, horizon, 2001), horizon * np.logspace(-7, 0, 141), times]))
    probed = rates(probes)
    pending = list(zip(edges[-2::-1], edges[:0:-1], strict=True))
    pieces = []
    while pending:
        low, high = pending.pop()
        own = np.clip(low + (high - low) * (np.append(_NODES, [-1, 1]) + 1) / 2, low, np.nextafter(high, 0))
        inside = slice(*np.searchsorted(probes, [low, high]))
        t = np.concatenate([own, probes[inside]])
        found = np.concatenate([rates(own), probed[inside]])
        series = _TO_COEFFICIENTS @ found[: _NODES.size]
        error = np.abs(chebyshev.chebval(2 * (t - low) / (high - low) - 1, series) - found).max()
        if error <= 1e-10 * found.max() + 1e-15 * probed.max() or high - low <= 1e-13 * horizon:
            pieces.append((low, series))
            continue
        if len(pieces) > _MOST_PIECES:
            return None
        middle = _jump(rates, t, found) or (low + high) / 2
        pending += [(middle, high), (low, middle)]
    return RateTable(np.array([low for low, _ in pieces] + [horizon]), np.array([series for _, series in pieces]))


def _jump(rates: Timetable, t: Array, found: Array) -> float | None:
    """The first time after a jump that lies in the widest gap between sampled rates, if there is one."""
    order = np.argsort(t)
    t, found = t[order], found[order]
    widest = np.abs(np.diff(found)).argmax()
    low, high = t[widest : widest + 2]
    left, right = found[widest : widest + 2]
    gap = abs(right - left)
    while low < (middle := (low + high) / 2) < high:
        rate = rates(np.array([middle]))[0]
        if abs(rate - left) > abs(rate - right):
            high, right = middle, rate
        else:
            low, left = middle, rate
        if abs(right - left) < 1e-3 * gap:
            return None
    return float(high)


def _step_by_step(rates: Timetable, horizon: float) -> RateTable:
    """A rate too rough for polynomials, held level through each step, just as SGD sees it."""
    dimension = rates.dimension
    if horizon * dimension > _MOST_STEPS:
        raise ValueError(f"{rates.name} jumps or bends more than {_MOST_PIECES:,} times. Give a smoother function.")
    starts = np.arange(max(round(horizon * dimension), 1)) / dimension
    return RateTable(np.append(starts, horizon), rates(starts)[:, None])
