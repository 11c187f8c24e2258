"""Spreading a sweep's points over threads, processes or a cluster."""

import copy
import itertools
import math
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol, runtime_checkable

import joblib
import pandas as pd
from threadpoolctl import threadpool_limits

from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.problem.data import gaussians_in
from saddlecast._forecasting.problem.problem import heavy_rows_of
from saddlecast._kernels.bursts import completed

from .points import GridPoint, Shared, rows_of

_MOST_SHARING = 16  # Tuned: with this many points on the same samples, drawing them is a small part of the work.
_TASKS = 32  # Enough to keep the workers busy.

Results = Generator[pd.DataFrame, None, None]


@runtime_checkable
class DaskClient(Protocol):
    """What a sweep uses of `distributed.Client`."""

    def get_executor(self, *, pure: bool) -> Executor: ...

    def submit(self, function: Callable[[Shared], Shared], shared: Shared, *, pure: bool) -> object: ...


class Work(NamedTuple):
    """The missing points of one problem."""

    shared: Shared
    points: list[GridPoint]


def computed(work: Sequence[Work], executor: Executor | DaskClient | None) -> Results:
    """The rows of a few points at a time, as they are finished. Closing it stops the work that can be stopped."""
    if executor is None:
        yield from _on_threads(work)
    elif isinstance(executor, DaskClient):
        # As the result of a task, Dask sends the data to each worker once, and makes it again if they all die.
        yield from _submitted(
            work, executor.get_executor(pure=False), lambda shared: executor.submit(copy.copy, shared, pure=False)
        )
    else:
        yield from _submitted(work, executor)


def _on_threads(work: Sequence[Work]) -> Results:
    """A second pool shares out the runs of each task, so that fewer tasks will do, and more points share samples."""
    cores = joblib.cpu_count()
    stopped = threading.Event()
    runs = work[0].shared.runs if work else 0
    tasks = math.ceil(cores / runs) if runs else _TASKS

    def stop_if_asked(_: float) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt

    with (
        threadpool_limits(1, user_api="blas"),
        ThreadPoolExecutor(cores) as for_runs,
        ThreadPoolExecutor(cores) as pool,
    ):
        try:
            yield from _submitted(work, pool, tasks=tasks, arguments=(stop_if_asked, for_runs.map))
        finally:
            stopped.set()


def _submitted(
    work: Sequence[Work],
    executor: Executor,
    send: Callable[[Shared], object] = lambda shared: shared,
    *,
    tasks: int = _TASKS,
    arguments: tuple[object, ...] = (),
) -> Results:
    """`send` gives what stands for the shared data in a task, and `arguments` are further ones of `rows_of`."""
    task: Callable[..., pd.DataFrame] = rows_of
    futures: list[Future[pd.DataFrame]] = []
    try:
        for one in work:
            _reduce(one)
            shared = send(one.shared)
            futures += [executor.submit(task, shared, points, *arguments) for points in _split(one, tasks)]
        yield from completed(futures)
    finally:
        for future in futures:
            future.cancel()


def _reduce(work: Work) -> None:
    """Do the work on the data here, so that no worker has to. The problem keeps the results."""
    problem = work.shared.problem
    heavy_rows_of(problem)
    runs = [point.run_on(problem) for point in work.points]
    if gaussians_in(problem.data):
        bases = {run.optimizer._rotation_equivariant for run in runs}
    else:  # Real runs take the rows as they are, and the ODE takes their eigenbasis.
        bases = {False} | {not run.why_not_plain for run in runs}
    for eigenbasis in bases:
        list(itertools.islice(population_of(problem, eigenbasis=eigenbasis).resolutions(), 2))


def _split(work: Work, tasks: int) -> list[list[GridPoint]]:
    """Gaussian points go together, since their forecasts are quick and their runs share samples. Others go singly."""
    size = min(math.ceil(len(work.points) / tasks), _MOST_SHARING) if gaussians_in(work.shared.problem.data) else 1
    ordered = sorted(work.points, key=lambda point: (point.settings["noise_std"], point.training["batch_size"]))
    return [ordered[first : first + size] for first in range(0, len(ordered), size)]
