"""`TrainingRadius`: the size of the attack that training sees, at each time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saddlecast._core.checks import Array, real
from saddlecast._solvers.sgd.rates import RateTable, Timetable
from saddlecast.schedules import PerStep, Schedule

RadiusSchedule = float | Callable[[float], float]

_FAR_TIMES = np.array([1e75, 1e150])  # Their squares are still finite.
_LATE_TIMES = 1e12 + math.pi * 2.0 ** np.arange(-8, 24)  # These differ at every scale of a cycle.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class TrainingRadius:
    """A number, or a schedule or function of t. As a `PerStep` it counts in steps, and its values are still radii."""

    schedule: RadiusSchedule
    dimension: float

    @property
    def constant(self) -> float | None:
        """The radius, if it never changes."""
        return None if callable(self.schedule) else self.schedule

    @property
    def settles(self) -> bool:
        return self._limit is not None

    @property
    def final(self) -> float:
        """The radius that training ends at, as t → ∞."""
        if self._limit is None:
            raise ValueError(
                "training_radius does not settle at one value as t grows, so training has no end point. "
                "Let the schedule level off, or use forecast."
            )
        return self._limit

    @property
    def largest_end(self) -> float:
        """The larger of the first radius and any final one, which is the peak of a ramp up or down."""
        return max(float(self.at(np.zeros(1))[0]), self._limit or 0.0)

    def at(self, times: Array) -> Array:
        return self._timetable(times) if self.constant is None else np.full(times.shape, self.constant)

    def table(self, horizon: float) -> RateTable:
        """As kernels read it, from t = 0 to the horizon."""
        if self.constant is None:
            return self._timetable.table(np.array([horizon]))
        return RateTable.level(self.constant, horizon)

    @property
    def _timetable(self) -> Timetable:
        return Timetable("training_radius", self.schedule, self.dimension)

    @cached_property
    def _limit(self) -> float | None:
        if self.constant is not None:
            return self.constant
        late = self._if_defined_at(_LATE_TIMES)
        if late is None or np.ptp(late) > 1e-3 * late.max():
            return None
        ends = self._if_defined_at(np.full(2, math.inf)) if isinstance(self.schedule, Schedule) else None
        ends = self._if_defined_at(_FAR_TIMES) if ends is None else ends
        if ends is None or not math.isclose(ends[0], ends[1], rel_tol=1e-9, abs_tol=_NEGLIGIBLE):
            return None
        return float(ends[1]) if ends[1] > _NEGLIGIBLE else 0.0

    def _if_defined_at(self, times: Array) -> Array | None:
        """A function need not be defined beyond the run that it is meant for."""
        try:
            with np.errstate(all="ignore"):
                return self.at(times)
        except (LookupError, ValueError):
            return None


def checked_training_radius(value: object, dimension: float) -> RadiusSchedule | None:
    """None stands for the problem's own radius."""
    if value is None:
        return None
    if isinstance(value, PerStep) and not callable(value.rate):
        return value.rate
    if not callable(value):
        return real("training_radius", value, low=0)
    TrainingRadius(value, dimension).at(np.zeros(1))  # It refuses a function that gives no radius.
    return value
