"""`sweep`: forecasts, and real runs where asked, at every point of a grid."""

import math
import secrets
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from saddlecast._core.checks import count
from saddlecast._core.outcome import warn
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.population.minimizer import least_objective
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.problem.training_radius import RadiusSchedule
from saddlecast._io.storage import PathLike
from saddlecast._solvers.sgd.rates import LearningRate
from saddlecast.optimizers import Optimizer

from .digests import fingerprint, functions_digest
from .folder import Folder
from .grid import Grid, ProblemGrid, named_problems, settings_of, without_unused
from .points import Shared
from .workers import DaskClient, Work, computed

_UNCHECKED = (
    "An earlier release stored this point from the ODE, which can be far from real training on a table. "
    "Sweep into a new folder to forecast it again."
)


def sweep(
    problem: Problem | Sequence[Problem] | Mapping[str, Problem] | Mapping[int, Problem],
    *,
    radius: ArrayLike | None = None,
    training_radius: RadiusSchedule | Sequence[RadiusSchedule | None] | ArrayLike | None = None,
    clean_share: ArrayLike | None = None,
    learning_rate: LearningRate | Sequence[LearningRate] | ArrayLike | None = None,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    times: ArrayLike | None = None,
    steps: ArrayLike | None = None,
    epochs: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    noise_std: ArrayLike | None = None,
    batch_size: ArrayLike = 1,
    shuffle: bool | Sequence[bool] = False,
    method: str = "auto",
    time_limit: float | None = None,
    excess: bool = False,
    runs: int = 0,
    seed: int | None = None,
    executor: Executor | DaskClient | None = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Forecast every combination of some settings, and return one tidy table.

    Each of `problem`, `radius`, `training_radius`, `clean_share`, `learning_rate` or `optimizer`, `ridge`, `noise_std`,
    `batch_size` and `shuffle` is a list or a single value. None keeps each problem's own. A problem's data is reduced
    once for the whole grid. Other arguments are those of `forecast`, which gives the same numbers at each point.

    Args:
        problem: One, a list, or a dictionary from names to problems.
        time_limit: The seconds for each point's forecast.
        excess: Add the curve `excess`. It costs a minimisation for each problem, attack, ridge and noise.
        runs: Real runs to add at each point. Up to rounding, they are the ones that `simulate` gives with the same
            `seed`. So at one problem's points, the runs of one number see the same samples.
        seed: Of the forecasts and the runs. None is 0 for the forecasts, and a fresh seed for the runs.
        executor: Any `concurrent.futures` executor, or a Dask `Client`. None uses one local thread for each core.
        out: A folder in which to keep each finished point. The same call then computes only what is missing, after a
            kill or on a wider grid.

    Returns:
        A row for each point and time, and for each real run too. The columns are the settings, `source`
        (`"forecast"` or `"simulation"`), `run`, `time`, `step`, the curves, `method`, `status` and `warning`. The
        settings include `problem`, `dimension`, `optimizer`, `training_radius`, `clean_share` and `shuffle` only where
        those are used, and an optimizer's `lr` stands in `learning_rate`. The curve of the rate, γ, is
        `current_learning_rate`. Where forecasts are means of runs, each risk and accuracy has a column such as
        `risk_standard_error`. A point that diverges or is in doubt has rows like any other, and one warning counts
        such points.
    """
    problems = named_problems(problem)
    alone = problem if isinstance(problem, Problem) else None
    runs = count("runs", runs, low=0)
    seed = None if seed is None else count("seed", seed, low=0)
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask Client, not {executor!r}.")
    grid = Grid(
        axes={
            "radius": radius,
            "training_radius": training_radius,
            "clean_share": clean_share,
            "optimizer": optimizer,
            "learning_rate": learning_rate,
            "ridge": ridge,
            "noise_std": noise_std,
            "batch_size": batch_size,
            "shuffle": shuffle,
        },
        timing=Timing(times=times, steps=steps, epochs=epochs),
        method=method,
        seed=seed or 0,
        time_limit=time_limit,
        runs=runs,
        problems=len(problems),
    )
    grids = {name: grid.on(one, "" if alone else _digest(one)) for name, one in problems.items()}

    run_seed = secrets.randbits(48) if seed is None else seed
    folder = None if out is None else Folder(out, alone, runs, seed, run_seed)
    parts = [_labelled(part, grids, problems) for part in folder.read()] if folder else []
    run_seed = folder.seed if folder else run_seed
    work = _missing(grids, parts, {name: Shared(one, runs, run_seed) for name, one in problems.items()})
    bar = progress_bar(sum(len(one.points) for one in work), "sweep", unit="point", show=progress)
    with bar, closing(computed(work, executor)) as results:
        for rows in results:
            parts.append(rows)
            if folder:
                folder.write(rows)
            bar.update(rows["point"].nunique())

    table = _table(grids, problems, parts, excess=excess)
    table.attrs["seed"] = run_seed
    return table.drop(columns=["problem", "dimension"]) if alone else table


def _digest(problem: Problem) -> str:
    return f"{fingerprint(problem)} {functions_digest(problem)}"


def _labelled(
    part: pd.DataFrame, grids: Mapping[Hashable, ProblemGrid], problems: Mapping[Hashable, Problem]
) -> pd.DataFrame:
    """A stored part. One from before forecasts had a choice of method holds the ODE's, and stands under any method."""
    if "method" in part:
        return part
    part = part.assign(method=np.where(part["source"] == "forecast", "ode", "sgd"))
    for name, grid in grids.items():
        keys = {point.ode_key: key for key, point in grid.points.items() if point.ode_key != key}
        if isinstance(problems[name].data, Samples):
            unchecked = part["point"].isin(keys) & (part["source"] == "forecast") & (part["warning"] == "")
            part.loc[unchecked, "warning"] = _UNCHECKED
        part["point"] = part["point"].map(keys).fillna(part["point"])
    return part


def _missing(
    grids: Mapping[Hashable, ProblemGrid], parts: Sequence[pd.DataFrame], shared: Mapping[Hashable, Shared]
) -> list[Work]:
    """The points that no part holds. One that two problems share is computed once."""
    taken = {key for part in parts for key in part["point"].unique()}
    work = []
    for name, grid in grids.items():
        points = [point for key, point in grid.points.items() if key not in taken]
        taken.update(grid.points)
        if points:
            work.append(Work(shared[name], points))
    return work


def _table(
    grids: Mapping[Hashable, ProblemGrid],
    problems: Mapping[Hashable, Problem],
    parts: Sequence[pd.DataFrame],
    *,
    excess: bool,
) -> pd.DataFrame:
    settings = pd.concat(
        grid.table.assign(problem=[name] * len(grid.table), dimension=problems[name].dimension)
        for name, grid in grids.items()
    )
    settings = without_unused(settings)
    rows = pd.concat(parts, ignore_index=True).drop_duplicates(["point", "run", "time"])
    table = settings.merge(rows, how="left", on="point")
    _warn_of_troubles(settings["point"], rows)
    table["run"] = table["run"].astype("Int64").where(table["run"] >= 0)
    if excess:
        least = table["point"].map(_least_objectives(grids, problems))
        table.insert(table.columns.get_loc("objective") + 1, "excess", table["objective"] - least)
    first = [*settings_of(settings), "source", "run"]
    errors = [name for name in table if name.endswith("_standard_error")]
    last = [*(name for name in errors if table[name].notna().any()), "method", "status", "warning"]
    curves = table.columns.difference([*first, *errors, *last, "point"], sort=False)
    return table[[*first, *curves, *last]]


def _warn_of_troubles(points: pd.Series, rows: pd.DataFrame) -> None:
    troubled = points.isin(rows.loc[rows["warning"] != "", "point"]).sum()
    if troubled:
        warn(
            f"{troubled:,} of the sweep's {len(points):,} points diverged, stalled or are in doubt. "
            "The columns 'status' and 'warning' say which, and why."
        )


def _least_objectives(grids: Mapping[Hashable, ProblemGrid], problems: Mapping[Hashable, Problem]) -> dict[str, float]:
    """The objective at each point's optimum, or NaN where there is none."""
    by_point = {}
    for name, grid in grids.items():
        found: list[tuple[dict, float]] = []  # A user's schedule need not be hashable.
        for key, point in grid.points.items():
            least = next((value for settings, value in found if settings == point.settings), None)
            if least is None:
                least = least_objective(problems[name].replace(**point.settings))
                least = math.nan if least is None else least
                found.append((point.settings, least))
            by_point[key] = least
    return by_point
