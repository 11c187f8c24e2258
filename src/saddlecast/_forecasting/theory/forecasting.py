"""`forecast`: the mean learning curves of adversarial training."""

import functools
from collections.abc import Mapping

import joblib
from numpy.typing import ArrayLike

from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.problem.curves import Curves
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.statistic import Statistic
from saddlecast._forecasting.problem.times import Timing
from saddlecast._solvers.sgd.rates import LearningRate
from saddlecast.optimizers import Optimizer

from .answer import answer
from .solving import with_warnings_given

_cores = functools.cache(joblib.cpu_count)  # Asking takes longer than some forecasts do.


def forecast(
    problem: Problem,
    *,
    learning_rate: LearningRate | None = None,
    optimizer: Optimizer | None = None,
    times: ArrayLike | None = None,
    steps: ArrayLike | None = None,
    epochs: ArrayLike | None = None,
    method: str = "auto",
    batch_size: int = 1,
    shuffle: bool = False,
    statistics: Mapping[str, Statistic] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    progress: bool = True,
) -> Curves:
    """Forecast the mean learning curves of adversarial training, to 3% in each risk and 3 points in each accuracy.

    Step k is at time t = k/d, and moves by `learning_rate/d` times the batch's mean gradient. The answer comes from an
    ODE for the mean and the covariance of the weights, where that is trusted and cheaper. Otherwise it is the mean of
    as few seeded runs as give a standard error of 1%. The result's `method` says which. It warns if training diverges
    or stalls, or if time ran out before the error was that small.

    Args:
        problem: What to train.
        learning_rate: γ: a number, a function of t, a schedule from `saddlecast.schedules`, or one of the idealised
            rules `"polyak"`, `"polyak-teacher"` and `"line-search"`.
        optimizer: One of `saddlecast.optimizers`, in place of `learning_rate`. It is in PyTorch's units.
        times: Increasing times to report, or one number: the horizon of a log-spaced grid from 0.
        steps: The same in steps of SGD, in place of `times`.
        epochs: The same in passes over `Samples`.
        method: `"auto"`, or one of three for the theory alone, however far real training is from it: `"ode"`;
            `"volterra"`, which solves the integral equations instead; or `"ridge-twin"`, for plain SGD at the effective
            rate and ridge. The last two are for least squares on one centred class.
        batch_size: The samples in each step.
        shuffle: Go through `Samples` in epochs, like a `DataLoader` with `shuffle=True, drop_last=True`. Otherwise rows
            are drawn with replacement.
        statistics: Further quantities to follow, by name.
        tolerance: About the relative error that a solver may leave in the curves. None is 1e-9 for plain SGD on
            Gaussian data, and otherwise 1e-4 or 1e-3, since the theory is no closer than that to real runs.
        seed: Seeds any runs. They are independent of those that `simulate` makes from the same seed.
        time_limit: The most seconds to spend on runs. None spends about 10 on the standard error, or up to 600 on the
            fewest runs, and goes by estimated times, so that the same call always gives the same numbers.
        progress: Show a bar on a terminal if the work is slow.

    Examples:
        >>> import saddlecast as sc
        >>> problem = sc.Problem(sc.Gaussian([1.0] * 2500), radius=0.3, teacher=[0.02] * 2500)
        >>> curves = sc.forecast(problem, learning_rate=0.5, times=20)
        >>> curves.method, round(float(curves.adversarial_risk[-1]), 4)
        ('ode', 0.0763)
    """
    run = Run.checked(
        problem,
        Timing(times=times, steps=steps, epochs=epochs),
        learning_rate=learning_rate,
        optimizer=optimizer,
        batch_size=batch_size,
        shuffle=shuffle,
        statistics=statistics,
        method=method,
        tolerance=tolerance,
        seed=seed,
        time_limit=time_limit,
    )
    with progress_bar(100, "forecast", unit="%", show=progress) as bar:

        def report(share: float) -> None:
            if bar.n > 99.9:  # The theory is solved but doubted, and runs take over.
                bar.n = 0
            bar.update(min(100 * share, 100 - bar.n))

        curves = answer(run, workers=_cores(), report=report)
    return with_warnings_given(curves)
