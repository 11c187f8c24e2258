"""`simulate`: real runs of adversarial SGD, measured as a forecast is."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import joblib
import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array, choice, count, require_memory
from saddlecast._core.outcome import Status, warn
from saddlecast._core.phrases import plural
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.population.observables import curves_from
from saddlecast._forecasting.population.stability import slow_divergence
from saddlecast._forecasting.problem.curves import QUANTITIES, Curves
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.statistic import Statistic
from saddlecast._forecasting.problem.support import require_plain
from saddlecast._forecasting.problem.times import Timing
from saddlecast._kernels.bursts import Ending
from saddlecast._solvers.sgd.rates import LearningRate, Rule
from saddlecast.optimizers import Optimizer

from .cost import require_finite_work
from .runs import Simulation, Trajectories

METHODS = ("sgd", "sde", "ridge-twin", "ridge-twin-sde")


def simulate(
    problem: Problem,
    *,
    learning_rate: LearningRate | None = None,
    optimizer: Optimizer | None = None,
    times: ArrayLike | None = None,
    steps: ArrayLike | None = None,
    epochs: ArrayLike | None = None,
    runs: int = 1,
    seed: int | None = None,
    method: str = "sgd",
    batch_size: int = 1,
    shuffle: bool = False,
    workers: int | None = None,
    statistics: Mapping[str, Statistic] | None = None,
    progress: bool = True,
) -> Curves:
    """Run adversarial training, and report each iterate's exact risks over the data's distribution.

    A step of plain SGD under ℓ2 is X ← X − (γ/d)·(g·(a + δs·X/‖X‖) + λX), for a sample a, the worst attack s in
    [−1, 1] and the loss's slope g at the attacked score. Arguments that are not listed here are those of `forecast`.

    The result also has each run's last `weights` and `intercept`.

    Args:
        runs: The number of independent runs. The curves have shape (runs, times).
        seed: One seed gives the same runs for any `workers`, and more `runs` only add to them.
        method: `"sgd"`; `"sde"`, adversarial homogenized SGD, for Gaussian data; or `"ridge-twin"` and
            `"ridge-twin-sde"`, plain SGD at the effective rate and ridge and its SDE, for least squares on one
            centred class.
        workers: The number of threads. None is one for each core.

    Examples:
        >>> import saddlecast as sc
        >>> problem = sc.Problem(sc.Gaussian([1.0] * 100), radius=0.3, teacher=[0.1] * 100)
        >>> sc.simulate(problem, learning_rate=0.5, times=[1, 5, 20], runs=8, seed=0).adversarial_risk.shape
        (8, 3)
    """
    run = Run.checked(
        problem,
        Timing(times=times, steps=steps, epochs=epochs),
        learning_rate=learning_rate,
        optimizer=optimizer,
        batch_size=batch_size,
        shuffle=shuffle,
        statistics=statistics,
    )
    runs = count("runs", runs)
    threads = joblib.cpu_count() if workers is None else count("workers", workers)
    check_simulation(run, method, runs)
    repeat = functools.partial(_run_all, run, method, seed_sequence(seed).spawn(runs), threads, progress)
    # The softmax's optimum can cost far more than the runs, so they are repeated if distances to it are ever wanted.
    curves = repeat(distances=not problem.classes)
    if problem.classes:
        curves = dataclasses.replace(curves, _find_distances=functools.partial(_distances, repeat))
    if not curves.success:
        warn(curves.message)
    return curves


def _distances(repeat: Callable[..., Curves]) -> Array | None:
    return repeat(distances=True).squared_distance_to_optimum


def _run_all(
    run: Run, method: str, seeds: Sequence[np.random.SeedSequence], threads: int, progress: bool, *, distances: bool
) -> Curves:
    runs = len(seeds)
    simulation = Simulation(run, method, runs, distances=distances)
    bar = progress_bar(runs * int(simulation.stops[-1]), "simulate", unit="step", show=progress)
    with bar:
        trajectories = simulation.many(seeds, threads, bar.update, together=False)
    return curves_of_runs(simulation, trajectories)


def seed_sequence(seed: int | None) -> np.random.SeedSequence:
    return np.random.SeedSequence(None if seed is None else count("seed", seed, low=0))


def check_simulation(run: Run, method: str, runs: int) -> None:
    problem = run.problem
    choice("method", method, METHODS)
    if method != "sgd":
        require_plain(f"The method {method!r}", run.why_not_plain, "Leave method out.")
    if problem.dimension == math.inf:
        raise ValueError("At d = ∞ there are no samples to draw. Simulate a finite d, or use forecast.")
    steps = run.times[-1] * problem.dimension
    if steps > 1e15:
        raise ValueError(f"A run of {steps:.3g} steps would never end. Use a shorter horizon, or forecast.")
    if method == "sde" and run.on_rows:
        raise ValueError(
            "The SDE needs Gaussian data, and this is Samples. Use method='sgd', or fit_gaussian(problem)."
        )
    if run.rates.rule == Rule.LINE_SEARCH and run.on_rows and problem.loss._piecewise_linear:
        raise ValueError(
            f"'line-search' needs curvature, and the {problem.loss.name} loss has none at an exact iterate on Samples. "
            "Use 'polyak', or a plan."
        )
    require_finite_work(run, runs)
    weights = problem.dimension * (len(problem.classes) or 1)
    size = runs * (16 * run.times.size * len(QUANTITIES) + 24 * weights + 500)
    require_memory(f"Keeping {runs:,} runs at {run.times.size:,} times", size, "Ask for fewer runs or times.")


def curves_of_runs(simulation: Simulation, trajectories: Trajectories) -> Curves:
    status, message, diverged = _outcome(simulation, trajectories)
    return curves_from(
        simulation.run,
        simulation.population,
        trajectories.measured,
        status=status,
        message=message,
        diverged=diverged,
        method=simulation.method,
        last_iterates=trajectories.last_iterates,
    )


def _outcome(simulation: Simulation, trajectories: Trajectories) -> tuple[Status, str, NDArray[np.bool_]]:
    """The status of the worst run, its message, and which runs diverged."""
    measured, endings, _ = trajectories
    runs = plural(endings.size, "run")
    diverged = endings == Ending.DIVERGED
    if diverged.any():
        first = simulation.run.times[np.isinf(measured["risk"]).any(axis=0).argmax()]
        message = f"{diverged.sum()} of {runs} diverged, the first by t = {first:.4g}. Lower the learning rate."
        return Status.DIVERGED, message, diverged
    if "twin" not in simulation.method:
        slow = slow_divergence(simulation.run, measured["adversarial_risk"].mean(axis=0))
        if slow:
            return *slow, np.ones_like(diverged)
    stalled = np.count_nonzero(endings == Ending.NO_IDEAL_RATE)
    if stalled:
        message = (
            f"{stalled} of {runs} stalled, and kept the last values: the objective does not "
            "curve upwards along a step, so no rate is best. Use Polyak's rule, or a plan."
        )
        return Status.STALLED, message, diverged
    if np.all(endings == Ending.CONVERGED):
        return Status.CONVERGED, "Every run converged. Later times hold the last values.", diverged
    return Status.OK, "Every run reached the end.", diverged
