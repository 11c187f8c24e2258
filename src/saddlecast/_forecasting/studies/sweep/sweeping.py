"""`sweep`: forecasts, and real runs where asked, at every point of a grid."""

import copy
import functools
import itertools
import math
import secrets
import threading
from collections.abc import Generator, Hashable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import joblib
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from saddlecast._core.checks import count
from saddlecast._core.outcome import warn
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.minimizer import least_objective
from saddlecast._forecasting.problem.data import gaussians_in
from saddlecast._forecasting.problem.problem import Problem, heavy_rows_of
from saddlecast._io.storage import PathLike
from saddlecast._kernels.bursts import completed
from saddlecast._solvers.sgd.rates import LearningRate
from saddlecast.optimizers import Optimizer

from .folder import Folder, fingerprint, functions_digest
from .grid import SETTINGS, grid_of, named_problems, settings_of
from .points import GridPoint, Shared, rows_of

_MOST_SHARING = 16  # Tuned: with this many points on the same samples, drawing them is a small part of the work.


def sweep(
    problem: Problem | Sequence[Problem] | Mapping[Any, Problem],
    *,
    radius: ArrayLike | None = None,
    learning_rate: LearningRate | Sequence[LearningRate] | ArrayLike | None = None,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    times: ArrayLike | None = None,
    steps: ArrayLike | None = None,
    epochs: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    noise_std: ArrayLike | None = None,
    batch_size: ArrayLike = 1,
    shuffle: bool | Sequence[bool] = False,
    excess: bool = False,
    runs: int = 0,
    seed: int | None = None,
    executor: Executor | Any = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Forecast every combination of some settings, and return one tidy table.

    Each of `problem`, `radius`, `learning_rate` or `optimizer`, `ridge`, `noise_std`, `batch_size` and `shuffle` is a
    list or a single value. None keeps each problem's own. A problem's data is reduced once for the whole grid. Other
    arguments are those of `forecast`.

    Args:
        problem: One, a list, or a dictionary from names to problems.
        excess: Add the curve `excess`. It costs a minimisation for each problem, radius, ridge and noise.
        runs: Real runs to add at each point. Up to rounding, they are the ones that `simulate` gives with the same
            `seed`. So at one problem's points, the runs of one number see the same samples.
        executor: Any `concurrent.futures` executor, or a Dask `Client`. None uses one local thread for each core.
        out: A folder in which to keep each finished point. The same call then computes only what is missing, after a
            kill or on a wider grid.

    Returns:
        A row for each point and time, and for each real run too. The columns are the settings, `source`
        (`"forecast"` or `"simulation"`), `run`, `time`, `step`, the curves, `status` and `warning`. The settings
        include `problem`, `dimension`, `optimizer` and `shuffle` only where those are used, and an optimizer's `lr`
        stands in `learning_rate`. The curve of the rate, γ, is `current_learning_rate`. A point that diverges or is in
        doubt has rows like any other, and one warning counts such points.
    """
    problems, several = named_problems(problem), not isinstance(problem, Problem)
    runs, seed = count("runs", runs, low=0), None if seed is None else count("seed", seed, low=0)
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask Client, not {executor!r}.")
    values = radius, learning_rate, ridge, noise_std, batch_size, optimizer, shuffle
    given, grids, points = dict(zip((*SETTINGS, "optimizer", "shuffle"), values, strict=True)), [], {}
    for name, one in problems.items():
        salt = f"{fingerprint(one)} {functions_digest(one)}" if several else ""
        grid, points[name] = grid_of(one, salt, given, (times, steps, epochs), runs, len(problems))
        grids.append(grid.assign(problem=[name] * len(grid), dimension=one.dimension))
    folder = None if out is None else Folder(out, None if several else problems[0], runs, seed, secrets.randbits(48))
    seed = folder.seed if folder else secrets.randbits(48) if seed is None else seed
    parts = folder.read() if folder else []
    taken, work = {key for part in parts for key in part["point"].unique()}, []
    for name, one in problems.items():
        if missing := [point for key, point in points[name].items() if key not in taken]:
            work.append((Shared(one, runs, seed), missing))
        taken.update(points[name])
    bar = progress_bar(sum(len(missing) for _, missing in work), "sweep", unit="point", show=progress)
    with bar, closing(_computed(work, executor)) as results:
        for rows in results:
            parts.append(rows)
            if folder:
                folder.write(rows)
            bar.update(rows["point"].nunique())
    table = _table(pd.concat(grids), parts)
    if excess:
        table.insert(table.columns.get_loc("objective") + 1, "excess", table["objective"] - _optima(table, problems))
    table.attrs["seed"] = seed
    return table if several else table.drop(columns=["problem", "dimension"])


def _computed(work: list[tuple[Shared, list[GridPoint]]], executor: Any) -> Generator[pd.DataFrame, None, None]:
    """The rows of a few points at a time, as they are finished."""
    stopped, cores, extra, futures = threading.Event(), joblib.cpu_count(), [], []
    # Enough tasks to keep the workers busy. Local threads also share out the runs of each task.
    tasks = math.ceil(cores / work[0][0].runs) if work and work[0][0].runs and executor is None else 32
    client = executor if hasattr(executor, "get_executor") else None

    def stop_if_asked(_: float) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if executor is None:
            stack.enter_context(threadpool_limits(1, user_api="blas"))
            extra = [stop_if_asked, stack.enter_context(ThreadPoolExecutor(cores)).map]
            executor = stack.enter_context(ThreadPoolExecutor(cores))
        elif client:
            executor = client.get_executor(pure=False)
        try:
            for shared, points in work:
                _reduce(shared.problem, points)
                # As the result of a task, Dask sends the data to each worker once, and makes it again if they all die.
                common = client.submit(copy.copy, shared, pure=False) if client else shared
                futures += [executor.submit(rows_of, common, some, *extra) for some in _tasks(shared, points, tasks)]
            yield from completed(futures)
        finally:
            stopped.set()
            for future in futures:
                future.cancel()


def _reduce(problem: Problem, points: list[GridPoint]) -> None:
    """Do the work on the data here, so that no worker has to."""
    for eigenbasis in {point.optimizer._rotation_equivariant for point in points}:
        list(itertools.islice(population_of(problem, eigenbasis=eigenbasis).resolutions(), 2))
    heavy_rows_of(problem)


def _tasks(shared: Shared, points: list[GridPoint], wanted: int) -> list[list[GridPoint]]:
    """Gaussian points go together, since their forecasts are quick and their runs share samples. Others go singly."""
    size = min(math.ceil(len(points) / wanted), _MOST_SHARING) if gaussians_in(shared.problem.data) else 1
    ordered = sorted(points, key=lambda point: (point.noise_std, point.batch_size))
    return [ordered[i : i + size] for i in range(0, len(points), size)]


def _table(grid: pd.DataFrame, parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(parts, ignore_index=True).drop_duplicates(["point", "run", "time"])
    table = grid.merge(rows, how="left", on="point")
    if troubled := grid["point"].isin(rows.loc[rows["warning"] != "", "point"]).sum():
        warn(
            f"{troubled:,} of the sweep's {len(grid):,} points diverged, stalled or are in doubt. "
            "The columns 'status' and 'warning' say which, and why."
        )
    table["run"] = table["run"].astype("Int64").where(table["run"] >= 0)
    first, last = [*settings_of(grid), "source", "run"], ["status", "warning"]
    return table[[*first, *table.columns.drop([*first, *last, "point"]), *last]]


def _optima(table: pd.DataFrame, problems: Mapping[Hashable, Problem]) -> list[float]:
    """The least objective for each row, or NaN where there is no minimiser."""

    @functools.cache
    def least(name: Hashable, radius: float, ridge: float, noise_std: float) -> float:
        found = least_objective(problems[name].replace(radius=radius, ridge=ridge, noise_std=noise_std))
        return math.nan if found is None else found

    return list(map(least, table["problem"], table["radius"], table["ridge"], table["noise_std"]))
