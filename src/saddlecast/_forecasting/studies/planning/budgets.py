"""`samples_needed`: how much training a given risk takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from saddlecast._core.checks import count, real
from saddlecast._core.outcome import Status, warn
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.population.minimizer import minimizer
from saddlecast._forecasting.problem.problem import Problem, check_problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.support import require_plain, why_not_plain
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.theory.forecasting import quiet_forecast
from saddlecast._forecasting.theory.optima import optimum
from saddlecast._solvers.sgd.rates import LearningRate

from .planning import Planner

_LONGEST = 1e7


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The training that reaches a risk.

    Attributes:
        samples: The samples drawn in all. None at d = ∞, where there are `horizon·batch_size` for each dimension.
        steps: The steps of SGD. None at d = ∞.
        horizon: The time t = steps/d.
        learning_rate: The rate that gets there: yours, or the plan for this horizon.
        adversarial_risk: The forecast at the horizon, which is at most the risk asked for.
    """

    samples: int | None
    steps: int | None
    horizon: float
    learning_rate: LearningRate
    adversarial_risk: float


def samples_needed(
    problem: Problem,
    *,
    adversarial_risk: float,
    learning_rate: LearningRate | None = None,
    batch_size: int = 1,
    progress: bool = True,
) -> Budget:
    """The fewest samples with which the forecast adversarial risk comes down to a target.

    Args:
        problem: What to train. For `Samples` the answer counts draws with replacement, and the risk is on those rows.
        adversarial_risk: The target.
        learning_rate: As in `forecast`. None plans the best schedule for each horizon, and finds the shortest horizon
            to within about 1%. Its rates keep within the limits of trust, with a warning if that holds it back.
        batch_size: The samples in each step.
        progress: Show a bar on a terminal if the search is slow.

    Raises:
        ValueError: If training never reaches the target. The message gives the risk that it does reach.
    """
    check_problem(problem)
    require_plain("samples_needed", why_not_plain(problem), "Read the answer off a forecast or a simulation.")
    target, batch_size = real("adversarial_risk", adversarial_risk), count("batch_size", batch_size)
    if learning_rate is not None:
        horizon = _first_crossing(problem, learning_rate, batch_size, target)
    else:
        with progress_bar(None, "plan", unit="trial", show=progress) as bar:
            horizon, learning_rate = _shortest_plan(problem, batch_size, target, bar.update)
    times = np.unique(np.linspace(0, horizon, 200))
    curves, reasons = quiet_forecast(
        Run.checked(problem, Timing(times=times), learning_rate=learning_rate, batch_size=batch_size)
    )
    for reason in reasons:
        warn(reason)
    steps = None if curves.step is None else int(curves.step[-1])
    return Budget(
        samples=None if steps is None else steps * batch_size,
        steps=steps,
        horizon=horizon,
        learning_rate=learning_rate,
        adversarial_risk=float(curves.adversarial_risk[-1]),
    )


def _first_crossing(problem: Problem, learning_rate: LearningRate, batch_size: int, target: float) -> float:
    """Look ten times further each time, and then zoom in on the first time at or under the target."""
    for end in np.geomspace(1, _LONGEST, 8):
        times = np.append(0, np.geomspace(1e-4, end, 400))
        curves = quiet_forecast(
            Run.checked(problem, Timing(times=times), learning_rate=learning_rate, batch_size=batch_size)
        )[0]
        risks = curves.adversarial_risk
        if risks.min() <= target:
            break
        recent = np.ptp(risks[times >= end / 10]) if curves.status == Status.OK else 0.0
        if (
            end == _LONGEST
            or curves.status != Status.OK
            or recent < min(1e-4 * (risks[-1] - target), 0.01 * np.ptp(risks))
        ):
            why = "It levels off there." if curves.status == Status.OK else curves.message
            raise ValueError(
                f"At this learning rate the adversarial risk gets no lower than {risks.min():.6g} by t = {end:g}, "
                f"so it does not reach {target:g}. {why} Leave out learning_rate to have one planned."
            )
    if (first := int(np.argmax(risks <= target))) == 0:
        return 0.0
    times = np.unique([_whole_steps(problem, t) for t in np.linspace(times[first - 1], times[first], 400)])
    reached = (
        quiet_forecast(Run.checked(problem, Timing(times=times), learning_rate=learning_rate, batch_size=batch_size))[
            0
        ].adversarial_risk
        <= target
    )
    return float(times[reached.argmax() if reached.any() else -1])


def _shortest_plan(
    problem: Problem, batch_size: int, target: float, report: Callable[[int], object]
) -> tuple[float, LearningRate]:
    if (
        quiet_forecast(Run.checked(problem, Timing(times=[0.0]), learning_rate=0.0, batch_size=batch_size))[
            0
        ].adversarial_risk[0]
        <= target
    ):
        return 0.0, 0.0
    floor = optimum(problem).adversarial_risk if minimizer(problem).status.success else 0.0
    if target <= floor:
        raise ValueError(
            f"No amount of training reaches an adversarial risk of {target:g}: at the optimum it is {floor:.6g}. "
            "Ask for more than that, or lower the radius."
        )
    training = problem if problem.validation is None else problem.replace(validation=None)
    planner, plans = Planner(training, batch_size, report), {}

    def shortfall(log_horizon: float) -> float:
        """The logarithm of the excess risk over the excess allowed, which is nearly straight in that of the horizon."""
        horizon = _whole_steps(problem, math.exp(log_horizon))
        if horizon not in plans:
            plans[horizon] = planner.search(horizon, trusted=True)
        excess = (plans[horizon][1].adversarial_risk - floor) / (target - floor)
        return math.log(max(excess, 1e-6)) + 1e-3  # The margin covers the planner's coarser forecast.

    here = math.log(10 / batch_size)
    while True:
        gap = shortfall(here)
        there = here + math.copysign(min(1.3 * abs(gap) + 0.1, 3.0), gap)
        if there > math.log(_LONGEST):
            raise ValueError(
                f"No plan reaches {target:g} by t = {_LONGEST:g}: it is too near the optimum's {floor:.6g}."
            )
        if gap <= 0 and math.exp(here) * min(problem.dimension, 1e9) <= 1:
            break
        if shortfall(there) * gap <= 0:
            brentq(shortfall, here, there, xtol=0.01)
            break
        here = there
    horizon = min(horizon for horizon in list(plans) if shortfall(math.log(horizon * (1 - 1e-12))) <= 0)
    if caveat := plans[horizon][2]:
        warn(caveat)
    return horizon, plans[horizon][0]


def _whole_steps(problem: Problem, t: float) -> float:
    d = problem.dimension
    return math.ceil(t * d) / d if d < math.inf else float(f"{t:.9g}")
