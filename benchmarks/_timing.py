"""The timer and the table rows that the benchmarks share."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def timed(job: Callable[[], T], *, repeats: int = 1, clock: Callable[[], float] = time.perf_counter) -> tuple[float, T]:
    """The shortest of several runs of a job in seconds, and its last result."""
    seconds = []
    for _ in range(repeats):
        began = clock()
        result = job()
        seconds.append(clock() - began)
    return min(seconds), result


def compare(name: str, *, ours: float, baseline: float, target: float, note: str = "") -> None:
    """Print one comparison of times in seconds, and whether the ratio meets its target."""
    ratio = baseline / ours
    verdict = "met" if ratio >= target else "MISSED"
    print(f"{name}: {ours:.4g} s against {baseline:.4g} s, {ratio:,.2f}x (target {target:,g}x, {verdict}). {note}")
