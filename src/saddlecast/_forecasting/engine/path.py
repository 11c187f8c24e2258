"""A few states from along a whole solve, whatever times were asked for. The doubts are found from these."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.population import States
from saddlecast._forecasting.problem.run import Run
from saddlecast._solvers.sgd.rates import RateTable, rate_on

_PER_DECADE = 2
_MOST_IN_DECADES = 24
_EVENLY = np.array([0.25, 0.5, 0.75, 1.0])  # Shares of the horizon, since a schedule changes on that scale.


@dataclass(frozen=True)
class Path:
    """Increasing times above zero, the state at each, and the rate γ that led there."""

    times: Array
    states: States
    rates: Array

    @cached_property
    def travelled(self) -> Array:
        """About Γ = ∫γ dt, from above."""
        rates = np.maximum(self.rates, np.append(self.rates[0], self.rates[:-1]))
        return np.cumsum(np.diff(self.times, prepend=0.0) * rates) + 1e-300

    def remembered(self, errors: Array) -> Array:
        """The error at each time, given those that arise at each.

        Training on a convex loss forgets. An error acts like a shift in Γ, by no more than all of Γ
        so far, and so it fades like 1/Γ.
        """
        errors = np.fmin(errors, 1.0)  # Not a number counts as wholly wrong.
        return np.maximum.accumulate(errors * self.travelled) / self.travelled


class Watch:
    """Adds the path's times to those of a run, and sorts the states that a solver then yields."""

    def __init__(self, run: Run, *, active: bool = True) -> None:
        own = _path_times(run) if active else run.times[:0]
        self.active = bool(own.size)  # There is no path at d = ∞, or with no horizon.
        self.times = np.union1d(run.times, own)
        self._asked = np.searchsorted(self.times, run.times)
        self._watched = np.searchsorted(self.times, own)
        self._seen = 0
        self._kept: list[States] = []

    def asked_among(self, states: States) -> States:
        """Take the states at the next of `times`. Keep those of the path, and return those that the run asks for."""
        first = self._seen
        self._seen += len(states.offsets)

        def those_at(places: np.ndarray) -> States:
            here = places[(first <= places) & (places < self._seen)] - first
            return States(*(part[here] for part in states))

        self._kept.append(those_at(self._watched))
        return those_at(self._asked)

    def kept(self) -> tuple[Array, States]:
        """The path's times and states, as far as the solver got."""
        states = States(*map(np.concatenate, zip(*self._kept, strict=True)))
        return self.times[self._watched[: len(states.offsets)]], states


def rates_before(table: RateTable, times: Array) -> Array:
    """The rate up to each time, which at a jump is the earlier one."""
    pieces = np.searchsorted(table.edges, times).clip(1, table.edges.size - 1) - 1
    if table.coefficients.shape[1] == 1:
        return table.coefficients[pieces, 0]
    return np.array([rate_on(table, piece, t) for piece, t in zip(pieces, times, strict=True)])


def _path_times(run: Run) -> Array:
    """Log-spaced from the first step, with the first time asked for and the time of the largest rate."""
    horizon = float(run.times[-1])
    if horizon == 0 or run.problem.dimension == math.inf:
        return run.times[:0]
    first_step = min(1 / run.problem.dimension, horizon)
    decades = math.log10(horizon / first_step)
    count = min(math.ceil(_PER_DECADE * decades), _MOST_IN_DECADES)
    rising = first_step * 10 ** (decades * np.arange(count) / max(count, 1))
    table = run.rates.table
    fastest = int(table.coefficients[:, 0].argmax())
    peak = min(table.edges[fastest : fastest + 2].mean(), horizon)
    later = np.concatenate([rising, horizon * _EVENLY, [peak]])
    return np.unique(np.append(later[later >= first_step], run.first_time))
