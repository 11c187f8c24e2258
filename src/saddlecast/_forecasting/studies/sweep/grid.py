"""From a sweep's lists of settings to its points, each checked before any work."""

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from saddlecast._core.checks import require_memory
from saddlecast._forecasting.problem.problem import Problem, check_problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.simulation.simulating import check_simulation
from saddlecast.optimizers import Optimizer

from .points import GridPoint

SETTINGS = ("radius", "learning_rate", "ridge", "noise_std", "batch_size")  # Every table has these columns.
_ALL_SETTINGS = ("problem", "dimension", "optimizer", *SETTINGS, "shuffle")


def settings_of(table: pd.DataFrame) -> list[str]:
    """The columns that tell this table's points apart."""
    return [name for name in _ALL_SETTINGS if name in table]


def named_problems(problem: Any) -> dict[Hashable, Problem]:
    """Those of a list are named by their places."""
    problems = dict(problem if isinstance(problem, Mapping) else enumerate(axis("problem", problem)))
    for one in axis("problem", problems.values()):
        check_problem(one)
    return problems


def axis(name: str, values: Any) -> list[Any]:
    listed = [values] if isinstance(values, str) or not np.iterable(values) else list(values)
    if not listed:
        raise ValueError(f"{name} is empty. Give at least one value.")
    return listed


def grid_of(
    problem: Problem, salt: str, given: Mapping[str, Any], when: tuple[Any, ...], runs: int, problems: int
) -> tuple[pd.DataFrame, dict[str, GridPoint]]:
    """A table with the settings and the key of each of one problem's points, and the points by key."""
    axes = {name: axis(name, getattr(problem, name, None) if one is None else one) for name, one in given.items()}
    size, rows = problems * math.prod(map(len, axes.values())), []
    trainings = list(itertools.product(axes["optimizer"], axes["learning_rate"]))
    labels = _rate_labels([getattr(optimizer, "lr", rate) for optimizer, rate in trainings])
    others = (axes[name] for name in ("ridge", "noise_std", "batch_size", "shuffle"))
    points: dict[str, GridPoint] = {}
    for radius, ((optimizer, rate), label), ridge, noise_std, batch_size, shuffle in itertools.product(
        axes["radius"], zip(trainings, labels, strict=True), *others
    ):
        changed = problem.replace(radius=radius, ridge=ridge, noise_std=noise_std)
        run = Run.checked(
            changed,
            Timing(times=when[0], steps=when[1], epochs=when[2]),
            learning_rate=rate,
            batch_size=batch_size,
            optimizer=optimizer,
            shuffle=shuffle,
        )
        if not points:
            need = 500 * size * run.times.size * (runs + 1)
            require_memory(f"A sweep of {size:,} points", need, "Ask for fewer points, times or runs.")
        if runs:
            check_simulation(run, "sgd", runs)
        point = GridPoint.of(run, salt)
        points[key := point.key] = point
        row = {name: getattr(point, name, label) for name in SETTINGS} | {"point": key}
        row |= {} if optimizer is None else {"optimizer": _optimizer_label(optimizer)}
        rows.append(row | ({"shuffle": run.shuffle} if any(axes["shuffle"]) else {}))
    return pd.DataFrame(rows).drop_duplicates(), points


def _rate_labels(rates: list[Any]) -> list[Any]:
    """Numbers and names stand for themselves, and functions are named. Two of one name get their first places too."""
    names = [getattr(rate, "__name__", repr(rate)) if callable(rate) else rate for rate in rates]
    ids = [id(rate) for rate in rates]
    functions = [names[i] for i, rate in enumerate(rates) if callable(rate) and ids.index(ids[i]) == i]
    return [
        f"{name} [{ids.index(ids[i])}]" if callable(rates[i]) and functions.count(name) > 1 else name
        for i, name in enumerate(names)
    ]


def _optimizer_label(optimizer: Optimizer) -> str:
    """Its class, and any settings but `lr` that are not the defaults."""
    usual = vars(type(optimizer)(optimizer.lr))
    changed = [f"{name}={value}" for name, value in vars(optimizer).items() if np.any(value != usual[name])]
    return type(optimizer).__name__ + f"({', '.join(changed)})" * bool(changed)
