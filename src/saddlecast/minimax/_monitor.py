"""The record of a run: its history, the user's callback and the progress bar."""

from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._core.progress import progress_bar

from ._results import Progress

Callback = Callable[[Progress], object]


class Monitor:
    """Keeps one row for each iteration, and passes it to the callback."""

    def __init__(self, callback: Callback | None, progress: bool) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of one argument, not {callback!r}.")
        self._callback = callback
        self._rows: list[tuple[float, ...]] = []
        self.iterations = 0
        self.stopped = False
        self._bar = progress_bar(None, "minimax", show=progress)

    def close(self) -> None:
        self._bar.close()

    def record(self, evaluations: int, stationarity: float, value: float | None = None) -> None:
        """Add a row to the history."""
        self._rows.append((self.iterations, evaluations, stationarity) + (() if value is None else (value,)))

    def advance(self, evaluations: int, stationarity: float, value: float | None = None, **iterate: Array) -> None:
        """Count an iteration, which reached the given x, y and z, and note whether the callback asks to stop."""
        self.iterations += 1
        self.record(evaluations, stationarity, value)
        self._bar.set_postfix_str(f"stationarity {stationarity:.1e}", refresh=False)
        self._bar.update()
        if self._callback is None:
            return
        arrays = {name: array.copy() for name, array in iterate.items()}
        state = Progress(
            iteration=self.iterations, evaluations=evaluations, stationarity=stationarity, value=value, **arrays
        )
        try:
            answer = self._callback(state)
        except StopIteration:
            answer = True
        self.stopped = answer is True or answer is np.True_

    def history(self) -> dict[str, Array]:
        """The rows so far, as columns."""
        names = ("iteration", "evaluations", "stationarity", "value")
        return {name: np.array(column) for name, column in zip(names, zip(*self._rows, strict=True), strict=False)}
