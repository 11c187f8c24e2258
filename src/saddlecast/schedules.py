"""Learning rates, and training radii, that change with time.

Time is t = steps/d, and a step moves by `learning_rate/d` times the gradient. `PerStep` takes PyTorch's units instead.
A schedule is callable on a time or an array of times, and `save` stores it as JSON for `load`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, choice, finite_array, positive, real
from saddlecast._io.storage import PathLike, read_document, write_document

__all__ = ["Cosine", "InverseTime", "Linear", "PerStep", "Piecewise", "Schedule", "Step", "Warmup", "load"]

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Schedule:
    """What all schedules share."""

    @overload
    def __call__(self, t: float) -> float: ...
    @overload
    def __call__(self, t: ArrayLike) -> Array: ...
    def __call__(self, t: ArrayLike) -> float | Array:
        """The learning rate at a time, or at each of an array of times."""
        rates = self._rates(np.asarray(t, dtype=float))
        return float(rates) if np.ndim(t) == 0 else rates

    def save(self, path: PathLike) -> None:
        """Write the schedule as versioned JSON."""
        write_document(path, "schedule", _FORMAT_VERSION, {"schedule": _to_json(self)})

    def _rates(self, t: Array) -> Array:
        raise TypeError("Schedule is only a base class. Give a function of t, or one of saddlecast.schedules.")

    def _corners(self) -> Sequence[float]:
        """The times at which the rate jumps or bends."""
        return ()

    def _check(self, **checks: Callable[..., object]) -> None:
        for name, check in checks.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))


@dataclass(frozen=True)
class _Decay(Schedule):
    rate: float
    _: KW_ONLY
    horizon: float
    final: float = 0.0

    def __post_init__(self) -> None:
        self._check(rate=_rate, horizon=positive, final=_rate)

    def _corners(self) -> Sequence[float]:
        return (self.horizon,)


class Linear(_Decay):
    """A straight line from `rate` at t = 0 to `final` at `horizon`, and `final` from then on."""

    def _rates(self, t: Array) -> Array:
        return np.interp(t, [0, self.horizon], [self.rate, self.final])


class Cosine(_Decay):
    """Half a cosine wave from `rate` at t = 0 to `final` at `horizon`, and `final` from then on."""

    def _rates(self, t: Array) -> Array:
        return self.final + (self.rate - self.final) * (1 + np.cos(math.pi * np.minimum(t / self.horizon, 1))) / 2


@dataclass(frozen=True)
class Step(Schedule):
    """`rate`, multiplied by `factor` at each time in `milestones`."""

    rate: float
    _: KW_ONLY
    milestones: Sequence[float]
    factor: float = 0.1

    def __post_init__(self) -> None:
        self._check(rate=_rate, milestones=_increasing, factor=_rate)

    def _rates(self, t: Array) -> Array:
        return self.rate * self.factor ** np.searchsorted(self.milestones, t, side="right")

    def _corners(self) -> Sequence[float]:
        return self.milestones


@dataclass(frozen=True)
class InverseTime(Schedule):
    """`rate` / (1 + t/`timescale`)^`power`."""

    rate: float
    _: KW_ONLY
    timescale: float = 1.0
    power: float = 1.0

    def __post_init__(self) -> None:
        self._check(rate=_rate, timescale=positive, power=positive)

    def _rates(self, t: Array) -> Array:
        return self.rate * (1 + t / self.timescale) ** -self.power


@dataclass(frozen=True)
class Warmup(Schedule):
    """`rate`, a number or a schedule, scaled by a ramp that rises from 0 at t = 0 to 1 at `duration`."""

    rate: float | Schedule
    _: KW_ONLY
    duration: float

    def __post_init__(self) -> None:
        if isinstance(self.rate, PerStep):
            raise TypeError("Put PerStep outermost, as in PerStep(Warmup(rate, duration=steps)).")
        self._check(rate=_rate_or_function, duration=positive)

    def _rates(self, t: Array) -> Array:
        return rates_of(self.rate, t) * np.minimum(t / self.duration, 1)

    def _corners(self) -> Sequence[float]:
        return (self.duration, *corners_of(self.rate))


@dataclass(frozen=True, kw_only=True)
class Piecewise(Schedule):
    """Straight lines through the points (`times`, `rates`), and level beyond both ends. `plan` returns one."""

    times: Sequence[float]
    rates: Sequence[float]

    def __post_init__(self) -> None:
        self._check(times=_increasing, rates=_each_rate)
        if len(self.times) != len(self.rates):
            raise ValueError(f"There are {len(self.times)} times but {len(self.rates)} rates. Give one rate a time.")

    def __repr__(self) -> str:
        return f"Piecewise({len(self.times)} knots up to t={self.times[-1]:g}, peak rate {max(self.rates):.4g})"

    def _rates(self, t: Array) -> Array:
        return np.interp(t, self.times, self.rates)

    def _corners(self) -> Sequence[float]:
        return self.times


@dataclass(frozen=True)
class PerStep(Schedule):
    """A rate as PyTorch means it: a step moves by `rate` times the gradient, so the paper's rate is d·`rate`.

    `rate` is a number, or a schedule or function whose argument is the step's number (a float) in place of the time.
    Calling a `PerStep` uses those units too. As a `training_radius` it counts in steps, and its values are radii.
    """

    rate: float | Callable[[float], float]

    def __post_init__(self) -> None:
        if isinstance(self.rate, PerStep):
            raise TypeError("rate is a PerStep already.")
        self._check(rate=_rate_or_function)

    def _rates(self, t: Array) -> Array:
        return rates_of(self.rate, t)

    def _corners(self) -> Sequence[float]:
        return corners_of(self.rate)


def load(path: PathLike) -> Schedule:
    """Read a schedule that `Schedule.save` wrote."""
    document = read_document(path, "schedule", _FORMAT_VERSION)
    try:
        return _from_json(document.get("schedule"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


_KINDS: dict[str, type[Schedule]] = {
    "linear": Linear,
    "cosine": Cosine,
    "step": Step,
    "inverse-time": InverseTime,
    "warmup": Warmup,
    "piecewise": Piecewise,
    "per-step": PerStep,
}


def _to_json(value: object) -> object:
    for name, kind in _KINDS.items():
        if type(value) is kind:
            return {"kind": name} | {key: _to_json(field) for key, field in vars(value).items()}
    if callable(value):
        raise TypeError(f"{value!r} is code, and a schedule file holds none. Sample it into a Piecewise schedule.")
    return value


def _from_json(content: object) -> Schedule:
    if not isinstance(content, dict):
        raise TypeError(f"A schedule must be a table with a 'kind', not {content!r}.")
    kind = _KINDS[choice("kind of schedule", content.get("kind"), _KINDS)]
    fields = {field.name: field for field in dataclasses.fields(kind)}
    given = {choice("schedule key", key, fields): value for key, value in content.items() if key != "kind"}
    for name, field in fields.items():
        if name not in given and field.default is dataclasses.MISSING:
            raise ValueError(f"A {content['kind']} schedule needs the key {name!r}.")
    return kind(**{key: _from_json(value) if isinstance(value, dict) else value for key, value in given.items()})


def rates_of(rate: float | Callable[[float], float], t: Array) -> Array:
    """A number, a schedule or a plain function of one time, at each of many times."""
    if isinstance(rate, Schedule):
        return rate._rates(t)
    if callable(rate):
        return np.array([rate(time) for time in t.ravel().tolist()], dtype=float).reshape(t.shape)
    return np.full(t.shape, rate)


def corners_of(rate: object) -> Sequence[float]:
    return rate._corners() if isinstance(rate, Schedule) else ()


def _rate(name: str, value: object) -> float:
    return real(name, value, low=0)


def _rate_or_function(name: str, value: object) -> object:
    return value if callable(value) else _rate(name, value)


def _each_rate(name: str, value: ArrayLike) -> tuple[float, ...]:
    return tuple(_rate(name, rate) for rate in finite_array(name, value, ndim=1))


def _increasing(name: str, value: ArrayLike) -> tuple[float, ...]:
    times = _each_rate(name, value)
    if np.any(np.diff(times) <= 0):
        raise ValueError(f"{name} must increase, but they are {list(times)}.")
    return times
