"""A run of SGD that can be continued: its iterates, its clock and its schedule."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._checks import Array
from ..._problem.rates import checked_rates, rates_of_steps
from ..._simulation.streaming import descend_rows
from ...losses._loss import as_loss
from .._training import Training
from . import pacing
from .layout import Layout

Rows = NDArray[np.int64]

_WHOLE_CELLS = 2**23  # A table up to this size is laid out once, and a larger one block by block in every pass.
_BLOCK_CELLS = 2**16
_PLANNED_COLUMNS = 300
_PLANNED_ROWS = 20_000


@dataclass(frozen=True)
class Course:
    """What a run is to do. `horizon` is the number of rows that it will take, repeats included, if that is known."""

    radius: float
    learning_rate: float | Callable[[float], float] | None
    horizon: int | None


class Run:
    """One iterate for each score, all of which take the same rows at the same rates. It keeps none of the rows."""

    def __init__(self, pilot: Training, course: Course, rng: np.random.Generator) -> None:
        self.course, self._rng, self._norm = course, rng, pilot.norm
        self._loss = "squared" if pilot.labels is None else "logistic"
        self._layout = Layout.standardised(pilot) if course.learning_rate is None else Layout.as_given(pilot)
        self._radius, self._dimension = self._layout.radius(course.radius), pilot.table.shape[1]
        self._iterates = np.zeros((len(pilot.targets), self._layout.width))
        self.rows, self._weight = 0, 0.0
        self.schedule = self._default_schedule(pilot) if course.learning_rate is None else course.learning_rate

    @property
    def model(self) -> tuple[Array, Array]:
        """The coefficients and the intercepts."""
        return self._layout.model(self._iterates)

    def take(self, training: Training, passes: int) -> None:
        """Pass over the rows, in a new random order each time.

        A row with several times the mean weight comes several times, so that no one step is much longer than the rest.
        """
        height = len(training.weights)
        self._weight += passes * float(training.weights.sum())
        weights = training.weights * ((self.rows + passes * height) / self._weight)
        copies = np.maximum(np.round(weights), 1).astype(np.int64)
        rows, weights = np.repeat(np.arange(height), copies), weights / copies
        targets = [self._layout.targets(target) for target in training.targets]
        whole = self._lay_out(training, slice(None)) if height * self._layout.width <= _WHOLE_CELLS else None

        for order, lengths in self._steps(rows, height, passes):
            if whole is not None:
                self._descend(*whole, targets, weights, order, lengths)
                continue
            size = max(_BLOCK_CELLS // self._layout.width, 16)
            for start in range(0, len(order), size):
                block, steps = order[start : start + size], lengths[start : start + size]
                chosen = [target[block] for target in targets]
                self._descend(*self._lay_out(training, block), chosen, weights[block], np.arange(len(block)), steps)

    def _steps(self, rows: Rows, height: int, passes: int) -> Iterator[tuple[Rows, Array]]:
        """The rows to step on and the length of each step, for as many passes at a time as fill a block."""
        together = max(_BLOCK_CELLS // len(rows), 1)
        for done in range(0, passes, together):
            count = min(together, passes - done)
            order = self._rng.permuted(np.tile(rows, (count, 1)), axis=1).ravel()
            rates = self._rates(count * height)  # The clock counts rows, so that copies of one do not hurry it.
            self.rows += count * height
            yield order, rates[np.arange(len(order)) * height // len(rows)] / self._dimension

    def _rates(self, count: int) -> Array:
        times = np.arange(self.rows, self.rows + count) / self._dimension
        if self.course.learning_rate is not None:
            table = checked_rates(self.schedule, times[-1:] + 1 / self._dimension, self._dimension).table
            return rates_of_steps(table, self.rows, count, self._dimension)
        within = max((self.course.horizon or 0) - self.rows, 0)
        assert callable(self.schedule)
        return np.append(self.schedule(times[:within]), pacing.open_ended(self._loss)(times[within:]))

    def _lay_out(self, training: Training, rows: Rows | slice) -> tuple[Array, Array]:
        """Some rows for the kernel, and for each the longest step that cannot overshoot its own minimum."""
        features = self._layout.features(training.table[rows])
        if self.course.learning_rate is not None:
            return features, np.full(len(features), np.inf)
        push = self._radius * (np.sqrt(self._layout.attacked) if self._norm == "linf" else 1.0)
        squares = (np.sqrt(np.einsum("ij,ij->i", features, features)) + push) ** 2
        return features, 1 / np.maximum(pacing.CURVATURES[self._loss] * squares, 1e-300)

    def _descend(
        self, features: Array, longest: Array, targets: list[Array], weights: Array, order: Rows, lengths: Array
    ) -> None:
        lengths = np.minimum(lengths, longest[order] / weights[order])
        for iterate, target in zip(self._iterates, targets, strict=True):
            descend_rows(
                iterate,
                features,
                target,
                weights,
                order=order,
                lengths=lengths,
                loss=as_loss(self._loss),
                radius=self._radius,
                norm=self._norm,
                attacked=self._layout.attacked,
            )

    def _default_schedule(self, pilot: Training) -> Callable[..., Array]:
        if self.course.horizon is None:
            return pacing.open_ended(self._loss)
        horizon = self.course.horizon / self._dimension
        return pacing.annealed(self._loss, horizon)
