"""From a sweep's lists of settings to its points, each checked before any work."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from saddlecast._core.checks import require_memory
from saddlecast._forecasting.problem.problem import SETTINGS as PROBLEM_SETTINGS, Problem, check_problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.simulation.simulating import check_simulation
from saddlecast.optimizers import Optimizer

from .points import GridPoint

SETTINGS = ("radius", "learning_rate", "ridge", "noise_std", "batch_size")  # Every table has these columns.
_ALL_SETTINGS = ("problem", "dimension", "optimizer", *SETTINGS, "training_radius", "clean_share", "shuffle")
_BYTES_A_ROW = 500


def settings_of(table: pd.DataFrame) -> list[str]:
    """The columns that tell this table's points apart."""
    return [name for name in _ALL_SETTINGS if name in table]


def named_problems(problem: object) -> dict[Hashable, Problem]:
    """Those of a list are named by their places."""
    named = dict(problem if isinstance(problem, Mapping) else enumerate(_listed("problem", problem)))
    for one in _listed("problem", named.values()):
        check_problem(one)
    return named


class ProblemGrid(NamedTuple):
    """One problem's part of a sweep."""

    table: pd.DataFrame  # The settings of each point, and its key in `point`.
    points: dict[str, GridPoint]


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A sweep's unchecked arguments."""

    axes: Mapping[str, object]  # A list or a single value for each setting. None keeps a problem's own.
    timing: Timing
    method: str
    seed: int  # Of the forecasts.
    time_limit: float | None
    runs: int
    problems: int  # How many there are.

    def on(self, problem: Problem, problem_digest: str) -> ProblemGrid:
        axes = {
            name: _listed(name, getattr(problem, name, None) if values is None else values)
            for name, values in self.axes.items()
        }
        rates = [optimizer.lr for optimizer in axes["optimizer"] if isinstance(optimizer, Optimizer)]
        labels = _Labels(rates or axes["learning_rate"]), _Labels(axes["training_radius"])
        points: dict[str, GridPoint] = {}
        rows = []
        for values in itertools.product(*axes.values()):
            chosen = dict(zip(axes, values, strict=True))
            run = self._checked_run(problem, chosen)
            if not points:
                self._require_room(math.prod(map(len, axes.values())), run)
            point = GridPoint.of(run, problem_digest)
            points[point.key] = point
            rows.append(_row(run, chosen, *labels) | {"point": point.key})
        return ProblemGrid(pd.DataFrame(rows).drop_duplicates(), points)

    def _checked_run(self, problem: Problem, chosen: dict[str, Any]) -> Run:
        settings = {name: value for name, value in chosen.items() if name in PROBLEM_SETTINGS}
        training = {name: value for name, value in chosen.items() if name not in settings}
        training |= {"method": self.method, "seed": self.seed, "time_limit": self.time_limit}
        run = Run.checked(problem.replace(**settings), self.timing, **training)
        if self.runs:
            check_simulation(run, "sgd", self.runs)
        return run

    def _require_room(self, points: int, run: Run) -> None:
        points *= self.problems
        need = _BYTES_A_ROW * points * run.times.size * (self.runs + 1)
        require_memory(f"A sweep of {points:,} points", need, "Ask for fewer points, times or runs.")


def without_unused(table: pd.DataFrame) -> pd.DataFrame:
    """A grid without the optional settings that are at their defaults throughout."""
    defaults = {"optimizer": "", "training_radius": "radius", "clean_share": 0.0, "shuffle": False}
    return table.drop(columns=[name for name, default in defaults.items() if (table[name] == default).all()])


class _Labels:
    """Numbers and names stand for themselves, and functions are named. Two of one name get their places too."""

    def __init__(self, values: Sequence[object]) -> None:
        identities = [id(value) for value in values]
        names = {id(value): getattr(value, "__name__", repr(value)) for value in values if callable(value)}
        uses = Counter(names.values())
        self._names = {
            identity: f"{name} [{identities.index(identity)}]" if uses[name] > 1 else name
            for identity, name in names.items()
        }

    def __call__(self, value: object) -> object:
        return self._names.get(id(value), value)


def _row(run: Run, chosen: dict[str, Any], rate_label: _Labels, radius_label: _Labels) -> dict[str, object]:
    problem = run.problem
    optimizer = chosen["optimizer"]
    return {
        "optimizer": "" if optimizer is None else _optimizer_label(optimizer),
        "radius": problem.radius,
        "learning_rate": rate_label(chosen["learning_rate"] if optimizer is None else optimizer.lr),
        "ridge": problem.ridge,
        "noise_std": problem.noise_std,
        "batch_size": run.batch_size,
        "training_radius": "radius" if problem.training_radius is None else radius_label(problem.training_radius),
        "clean_share": problem.clean_share,
        "shuffle": run.shuffle,
    }


def _listed(name: str, values: object) -> list[Any]:
    listed = [values] if isinstance(values, str) or not np.iterable(values) else list(cast(Iterable[object], values))
    if not listed:
        raise ValueError(f"{name} is empty. Give at least one value.")
    return listed


def _optimizer_label(optimizer: Optimizer) -> str:
    """Its class, and any settings but `lr` that are not the defaults."""
    usual = vars(type(optimizer)(optimizer.lr))
    changed = [f"{name}={value}" for name, value in vars(optimizer).items() if np.any(value != usual[name])]
    kind = type(optimizer).__name__
    return f"{kind}({', '.join(changed)})" if changed else kind
