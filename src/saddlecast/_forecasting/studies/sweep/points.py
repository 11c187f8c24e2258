"""One point of a grid, and the work that turns it into rows. All of it can be pickled and sent to another process."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.curves import QUANTITIES, Curves, columns_of, warnings_of
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import Method
from saddlecast._forecasting.simulation.runs import Simulation, Trajectories
from saddlecast._forecasting.simulation.shared_draws import run_together, sharing
from saddlecast._forecasting.simulation.simulating import curves_of_runs
from saddlecast._forecasting.theory.answer import answer
from saddlecast._solvers.sgd.rates import Rates
from saddlecast.optimizers import Optimizer

# The distance to the optimum would cost a minimisation and a second solve at every point.
_QUANTITIES = tuple(name for name in QUANTITIES if name not in ("squared_distance_to_optimum", "excess"))


@dataclass(frozen=True)
class GridPoint:
    radius: float
    ridge: float
    noise_std: float
    batch_size: int
    times: Array
    rates: Rates
    optimizer: Optimizer
    shuffle: bool
    salt: str  # Names the problem, in a sweep of several.

    @classmethod
    def of(cls, run: Run, salt: str) -> Self:
        # The rates hold all of `lr`, which may be a function that cannot be pickled.
        problem, optimizer = run.problem, dataclasses.replace(run.optimizer, lr=0.0)
        settings = problem.radius, problem.ridge, problem.noise_std, run.batch_size
        return cls(*settings, run.times, run.rates, optimizer, run.shuffle, salt)

    def run_on(self, problem: Problem) -> Run:
        changed = problem.replace(radius=self.radius, ridge=self.ridge, noise_std=self.noise_std)
        run = Run(
            problem=changed,
            times=self.times,
            rates=self.rates,
            batch_size=self.batch_size,
            optimizer=self.optimizer,
            shuffle=self.shuffle,
        )
        if run.why_not_plain:
            return run if run.on_rows else dataclasses.replace(run, method=Method.RECURSION)
        return dataclasses.replace(run, method=Method.ODE)

    @property
    def key(self) -> str:
        """A name for everything that sets this point's rows apart. Defaults add nothing, so stored keys stay valid."""
        settings = self.radius, self.ridge, self.noise_std, self.batch_size, self.rates.rule, self.times.size
        numbers = np.concatenate([settings, self.times, self.rates.table.edges, self.rates.table.coefficients.ravel()])
        words = self.salt + repr(self.optimizer) * (not self.optimizer._plain) + "shuffle" * self.shuffle
        return hashlib.sha256(numbers.astype("<f8").tobytes() + words.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Shared:
    """What one problem's points have in common. Each point's runs are those that `simulate` gives for this seed."""

    problem: Problem
    runs: int
    seed: int


def rows_of(
    shared: Shared,
    points: Sequence[GridPoint],
    report: Callable[[float], object] = float,
    map_seeds: Callable[..., Any] = map,
) -> pd.DataFrame:
    """The points' rows, each marked with its point's key. `report` is called often, and may raise to stop the work."""
    runs = [point.run_on(shared.problem) for point in points]
    parts = [_columns(point, answer(run, report=report)) for point, run in zip(points, runs, strict=True)]
    if shared.runs:
        seeds = np.random.SeedSequence(shared.seed).spawn(shared.runs)
        simulations = [Simulation(run, "sgd", shared.runs, distances=False) for run in runs]
        for group in sharing(simulations):
            by_seed = map_seeds(functools.partial(run_together, group, report=report), seeds)
            for one, trajectories in zip(group, zip(*by_seed, strict=True), strict=True):
                parts.append(
                    _columns(points[simulations.index(one)], curves_of_runs(one, Trajectories.joined(trajectories)))
                )
    names = dict.fromkeys(name for part in parts for name in part)
    blanks = [np.full(len(part["time"]), np.nan) for part in parts]
    return pd.DataFrame(
        {name: np.concatenate([p.get(name, blank) for p, blank in zip(parts, blanks, strict=True)]) for name in names}
    )


def _columns(point: GridPoint, curves: Curves) -> dict[str, Any]:
    columns = columns_of(curves, _QUANTITIES)
    columns["current_learning_rate"] = columns.pop("learning_rate")
    size, simulated = len(columns["time"]), "run" in columns
    texts = {
        "point": point.key,
        "source": "simulation" if simulated else "forecast",
        "status": curves.status.value,
        "warning": " ".join(warnings_of(curves)),
    }
    filled = {name: np.full(size, text, dtype=object) for name, text in texts.items()}
    if simulated and curves.diverged.any():
        filled["status"][~curves.diverged[columns["run"]]] = "ok"
    return {"run": np.full(size, -1)} | columns | filled
