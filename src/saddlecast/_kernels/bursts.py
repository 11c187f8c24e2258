"""Long loops run in bursts of about 0.1 s, so that progress shows, Ctrl-C works and memory stays bounded."""

import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from enum import IntEnum
from typing import TypeVar

import numpy as np

from saddlecast._core.checks import Array

T = TypeVar("T")

_SECONDS = 0.1
_MOST_GROWTH = 4  # Of the budget, from one burst to the next.
_MOST_STEPS = 2**22


class Ending(IntEnum):
    """Why a loop stopped early.

    Kernels return the plain integer. Boxing an enum runs Python, which would turn a pending Ctrl-C into a SystemError.
    """

    NONE = 0
    CONVERGED = 1
    DIVERGED = 2
    NO_IDEAL_RATE = 3
    STALLED = 4


def next_budget(budget: int, began: float) -> int:
    """The steps for the next burst, after one of `budget` steps that began at this reading of `time.perf_counter`."""
    seconds = time.perf_counter() - began + 1e-9
    in_time = int(budget * _SECONDS / seconds)
    return max(1, min(in_time, _MOST_GROWTH * budget, _MOST_STEPS))


def in_bursts(
    advance: Callable[[np.ndarray, Array, int], tuple[int, int]], stops: np.ndarray, buffer: Array, budget: int
) -> Iterator[tuple[Array, Ending]]:
    """The states at `stops`, which are times or steps: one buffer of them at a time, each with the ending so far.

    `advance(stops, out, budget)` takes up to `budget` steps, and writes the state at each stop that it passes to a row
    of `out`. It returns how many it wrote, and any ending. The first budget is given, and the clock sets the others.
    """
    ending = Ending.NONE.value
    for first in range(0, stops.size, len(buffer)):
        wanted = stops[first : first + len(buffer)]
        written = 0
        while written < wanted.size and not ending:
            began = time.perf_counter()
            new, ending = advance(wanted[written:], buffer[written:], budget)
            written += new
            budget = next_budget(budget, began)
        yield buffer[:written], Ending(ending)
        if ending:
            return


def completed(futures: Sequence[Future[T]]) -> Iterator[T]:
    """The results as they come. It wakes after each burst, since on Windows Ctrl-C does not end a wait for a lock."""
    finished = queue.SimpleQueue[Future[T]]()
    for future in futures:
        future.add_done_callback(finished.put)
    left = len(futures)
    while left:
        try:
            future = finished.get(timeout=_SECONDS)
        except queue.Empty:
            continue
        left -= 1
        yield future.result()
