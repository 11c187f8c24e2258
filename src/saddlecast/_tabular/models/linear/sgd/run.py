"""A run of SGD that can be continued: its iterates, its clock and its schedule."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._solvers.sgd.rates import checked_rates, rates_of_steps
from saddlecast._solvers.sgd.streaming import descend_rows
from saddlecast._tabular.models.linear.training import SGDSettings, TrainingSet
from saddlecast.losses import Logistic, Squared
from saddlecast.schedules import InverseTime, Piecewise

from .coordinates import ColumnScaling

Rows = NDArray[np.int64]

# These constants are tuned, as are the shapes of the two default schedules.
_WHOLE_CELLS = 2**23  # A table up to this size is standardised once, and a larger one block by block in every pass.
_BLOCK_CELLS = 2**16
_PILOT_STEPS = 20_000
_LEAST_CURVATURE = 0.01


class SGDRun:
    """One iterate for each score, all of which take the same rows at the same rates. It keeps none of the rows.

    A given `learning_rate` is followed exactly, on the columns as they are. Without one, the `pilot` rows set
    standardised coordinates and a schedule that ends after `horizon` rows, or never.
    """

    def __init__(self, pilot: TrainingSet, settings: SGDSettings, rows: int, horizon: int | None, seed: int) -> None:
        self.radius = pilot.default_radius(rows) if settings.radius is None else settings.radius
        self.schedule: Any = settings.learning_rate
        self._given = self.schedule is not None
        self.horizon = None if self._given else horizon
        self.rows = 0
        self._weight = 0.0
        self._rng = np.random.default_rng(seed)
        self._dimension = pilot.table.shape[1]
        self._loss = pilot.loss
        self._norm = pilot.norm
        self._scaling = scaling = ColumnScaling(pilot, self.radius, standardise=not self._given)
        loss = Squared() if pilot.loss.quadratic else Logistic()
        norm = pilot.norm.name
        self._update = partial(descend_rows, loss=loss, radius=scaling.radius, norm=norm, attacked=scaling.attacked)
        self._iterates = np.zeros((len(pilot.targets), scaling.width))
        if not self._given:
            curvature = self._mean_curvature(*self._pilot_sample(pilot))
            self._open_ended = _default_schedule(curvature, None)
            self.schedule = _default_schedule(curvature, horizon and horizon / self._dimension)

    @property
    def model(self) -> tuple[Array, Array]:
        """The coefficients and the intercepts."""
        return self._scaling.model(self._iterates)

    def take(self, training: TrainingSet, passes: int) -> None:
        """Pass over the rows, in a new random order each time.

        A row with several times the mean weight comes several times, so that no one step is much longer than the rest.
        """
        height, width = len(training.weights), self._scaling.width
        self._weight += passes * float(training.weights.sum())
        weights = training.weights * ((self.rows + passes * height) / self._weight)
        copies = np.maximum(np.round(weights), 1).astype(np.int64)
        rows = np.repeat(np.arange(height), copies)
        weights = weights / copies
        targets = [self._scaling.targets(target) for target in training.targets]
        whole = self._scaling.features(training.table) if height * width <= _WHOLE_CELLS else None
        size = max(_BLOCK_CELLS // width, 16)

        for order, lengths in self._steps(rows, height, passes):
            if whole is not None:
                self._descend(whole, targets, weights, order, lengths)
                continue
            for start in range(0, len(order), size):
                block, steps = order[start : start + size], lengths[start : start + size]
                features = self._scaling.features(training.table[block])
                chosen = [target[block] for target in targets]
                self._descend(features, chosen, weights[block], np.arange(len(block)), steps)

    def _steps(self, rows: Rows, height: int, passes: int) -> Iterator[tuple[Rows, Array]]:
        """The rows to step on and the length of each step, for as many passes at a time as fill a block."""
        together = max(_BLOCK_CELLS // len(rows), 1)
        for done in range(0, passes, together):
            count = min(together, passes - done)
            order = self._rng.permuted(np.tile(rows, (count, 1)), axis=1).ravel()
            rates = self._rates(count * height)  # The clock counts rows, so that copies of one do not advance it.
            self.rows += count * height
            yield order, rates[np.arange(len(order)) * height // len(rows)] / self._dimension

    def _rates(self, count: int) -> Array:
        times = np.arange(self.rows, self.rows + count + 1) / self._dimension
        if self._given:
            table = checked_rates(self.schedule, times[-1:], self._dimension).table
            return rates_of_steps(table, self.rows, count, self._dimension)
        within = min(max((self.horizon or 0) - self.rows, 0), count)
        return np.append(self.schedule(times[:within]), self._open_ended(times[within:count]))

    def _descend(self, features: Array, targets: list[Array], weights: Array, order: Rows, lengths: Array) -> None:
        if not self._given:
            lengths = np.minimum(lengths, (self._max_lengths(features) / np.maximum(weights, 1e-100))[order])
        for iterate, target in zip(self._iterates, targets, strict=True):
            self._update(iterate, features, target, weights, order=order, lengths=lengths)

    def _max_lengths(self, features: Array) -> Array:
        """1/L for each row, where L = sup f″·(‖row‖₂ + sup ‖attack‖₂)². A step that long cannot overshoot."""
        attack = self._scaling.radius * self._norm.euclidean_radius(self._scaling.attacked)
        squares = (np.sqrt(np.einsum("ij,ij->i", features, features)) + attack) ** 2
        return 1 / np.maximum(self._loss.max_curvature * squares, 1e-100)

    def _mean_curvature(self, features: Array, targets: Array) -> float:
        """The mean of f″ near the optimum, from two short pilot runs on these rows."""
        loss, scaling = self._loss, self._scaling
        curvature = loss.max_curvature
        d = scaling.width
        x = np.zeros(d)
        steps = min(_PILOT_STEPS, 20 * len(targets))
        limits = self._max_lengths(features)
        for _ in range(0 if loss.quadratic else 2):
            order = self._rng.integers(len(targets), size=steps)
            lengths = np.minimum(_default_schedule(curvature, steps / d)(np.arange(steps) / d) / d, limits[order])
            self._update(x, features, targets, np.ones(len(targets)), order=order, lengths=lengths)
            slopes = loss.slope(features @ x, targets, scaling.radius * self._norm.dual(x[: scaling.attacked]))
            curvature = max(float(loss.curvature(slopes).mean()), _LEAST_CURVATURE)
        return curvature

    def _pilot_sample(self, pilot: TrainingSet) -> tuple[Array, Array]:
        """A systematic sample by weight, with the targets of the largest class if there are several scores."""
        size = min(len(pilot.weights), _PILOT_STEPS, max(_WHOLE_CELLS // self._scaling.width, 16))
        order = self._rng.permutation(len(pilot.weights))
        rows = order[np.searchsorted(np.cumsum(pilot.shares[order]), (np.arange(size) + 0.5) / size)]
        targets = self._scaling.targets(max(pilot.targets, key=lambda target: pilot.shares @ target)[rows])
        return self._scaling.features(pilot.table[rows]), targets


def _default_schedule(curvature: float, horizon: float | None) -> InverseTime | Piecewise:
    """(1 − t/T)/(2h√(1 + t)) for the mean curvature h and the horizon T; without a horizon, 1/(2h(1 + t)^0.6)."""
    if horizon is None:
        return InverseTime(0.5 / curvature, power=0.6)
    times = np.append(0, np.geomspace(min(0.1, horizon / 100), horizon, 60))
    rates = 0.5 / curvature * (1 - times / horizon) / np.sqrt(1 + times)
    return Piecewise(times=times.tolist(), rates=rates.tolist())
