"""`samples_needed`: how much training a given risk takes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from saddlecast._core.checks import Array, count, real
from saddlecast._core.outcome import Status, warn
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.population.minimizer import minimizer
from saddlecast._forecasting.problem.curves import Curves, warnings_of
from saddlecast._forecasting.problem.problem import Problem, check_problem
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.theory.answer import answer
from saddlecast._forecasting.theory.gaussian_fit import as_trained
from saddlecast._forecasting.theory.optima import optimum
from saddlecast._solvers.sgd.rates import LearningRate

from .planning import Plan, Planner

_LONGEST = 1e7
_LOOKS = 40  # The times that are measured at once.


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
    method: str = "auto",
    progress: bool = True,
) -> Budget:
    """The fewest samples with which the mean adversarial risk of real training comes down to a target.

    Args:
        problem: What to train. For `Samples` the answer counts draws with replacement, and the risk is on those rows.
        adversarial_risk: The target.
        learning_rate: As in `forecast`. None plans the best schedule for each horizon, and finds the shortest horizon
            to within a few percent.
        batch_size: The samples in each step.
        method: As in `forecast`.
        progress: Show a bar on a terminal if the search is slow.

    Raises:
        ValueError: If training never reaches the target. The message gives the risk that it does reach.
    """
    check_problem(problem)
    target = real("adversarial_risk", adversarial_risk)
    batch_size = count("batch_size", batch_size)
    if method == "auto":
        problem = as_trained(problem)
    if problem.validation is not None:
        problem = problem.replace(validation=None)
    with progress_bar(None, "search", unit="trial", show=progress) as bar:
        search = _Search(problem, batch_size, method, target, bar.update)
        reached = search.shortest_plan() if learning_rate is None else search.first_crossing(learning_rate)
    for warning in reached.warnings:
        warn(warning)
    steps = None if problem.dimension == math.inf else round(reached.horizon * problem.dimension)
    return Budget(
        samples=None if steps is None else steps * batch_size,
        steps=steps,
        horizon=reached.horizon,
        learning_rate=reached.learning_rate,
        adversarial_risk=reached.adversarial_risk,
    )


@dataclass(frozen=True)
class _Training:
    horizon: float
    learning_rate: LearningRate
    adversarial_risk: float
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class _Search:
    problem: Problem
    batch_size: int
    method: str
    target: float
    report: Callable[[int], object]

    def first_crossing(self, learning_rate: LearningRate) -> _Training:
        """Look ten times further each time, and then zoom in on the first time at or under the target."""
        at_start = self._risk_at_start()
        if at_start <= self.target:
            return _Training(0.0, learning_rate, at_start)
        lowest = at_start
        before = 0.0  # The latest time at which the risk is known to be above the target.
        end = 1.0
        while True:
            curves = self._forecast(learning_rate, np.geomspace(before or 1e-4, end, _LOOKS + 1)[1:])
            risks = curves.adversarial_risk
            if np.any(risks <= self.target):
                return self._zoomed(learning_rate, before, curves)
            lowest = np.nanmin(risks, initial=lowest)
            if end >= _LONGEST or curves.status != Status.OK or self._levels_off(curves, at_start):
                why = "It levels off there." if curves.status == Status.OK else curves.message
                raise ValueError(
                    f"At this learning rate the adversarial risk gets no lower than {lowest:.6g} by t = {end:g}, so it "
                    f"does not reach {self.target:g}. {why} Leave out learning_rate to have one planned."
                )
            before = float(curves.time[-1])
            end *= 10

    def shortest_plan(self) -> _Training:
        at_start = self._risk_at_start()
        if at_start <= self.target:
            return _Training(0.0, 0.0, at_start)
        problem, target = self.problem, self.target
        floor = optimum(problem).adversarial_risk if minimizer(problem).status.success else 0.0
        if target <= floor:
            raise ValueError(
                f"No amount of training reaches an adversarial risk of {target:g}: at the optimum it is {floor:.6g}. "
                "Ask for more than that, or lower the radius."
            )
        planner = Planner(problem, self.batch_size, self.report)
        tried: dict[float, _Training] = {}

        def shortfall(log_horizon: float) -> float:
            """The log of the excess risk over the excess allowed, which is nearly straight in that of the horizon."""
            horizon = _whole_steps(problem, math.exp(log_horizon))
            if horizon not in tried:
                tried[horizon] = self._outcome_of(planner.search(horizon), horizon)
            excess = (tried[horizon].adversarial_risk - floor) / (target - floor)
            return math.log(max(excess, 1e-6))

        here = math.log(10 / self.batch_size)
        while True:
            gap = shortfall(here)
            there = here + math.copysign(min(1.3 * abs(gap) + 0.1, 3.0), gap or -1.0)
            if not there <= math.log(_LONGEST):
                raise ValueError(
                    f"No plan reaches {target:g} by t = {_LONGEST:g}: it is too near the optimum's {floor:.6g}."
                )
            if gap <= 0 and math.exp(here) * min(problem.dimension, 1e9) <= 1:
                break
            if shortfall(there) * gap <= 0:
                brentq(shortfall, here, there, xtol=0.01)
                break
            here = there
        enough = [one for one in tried.values() if one.adversarial_risk <= target]
        return min(enough, key=lambda one: one.horizon)

    def _outcome_of(self, plan: Plan, horizon: float) -> _Training:
        curves = self._forecast(plan.schedule, np.array([horizon]))
        warnings = [warning for warning in (plan.caveat, *warnings_of(curves)) if warning]
        return _Training(horizon, plan.schedule, float(curves.adversarial_risk[-1]), warnings)

    def _zoomed(self, learning_rate: LearningRate, before: float, curves: Curves) -> _Training:
        """From curves that cross the target after `before`. A finer look at a mean of runs may not cross it again."""
        for zooms_left in (2, 1, 0):
            first = int(np.argmax(curves.adversarial_risk <= self.target))
            before = float(curves.time[first - 1]) if first else before
            if not zooms_left:
                break
            finer = self._forecast(learning_rate, np.linspace(before, curves.time[first], _LOOKS + 1)[1:])
            if not np.any(finer.adversarial_risk <= self.target):
                break
            curves = finer
        risk = float(curves.adversarial_risk[first])
        return _Training(float(curves.time[first]), learning_rate, risk, warnings_of(curves))

    def _levels_off(self, curves: Curves, at_start: float) -> bool:
        """Whether the last decade of time changed the risk by next to nothing, apart from the scatter of runs."""
        risks = curves.adversarial_risk
        scatter = 0.0 if curves.standard_error is None else 6 * curves.standard_error.adversarial_risk.max()
        change = max(np.ptp(risks) - scatter, 0.0)
        return bool(change < min(1e-4 * (risks[-1] - self.target), 0.01 * abs(at_start - risks[-1]) - scatter))

    def _risk_at_start(self) -> float:
        return float(self._forecast(0.0, np.zeros(1)).adversarial_risk[0])

    def _forecast(self, learning_rate: LearningRate, times: Array) -> Curves:
        self.report(1)
        timing = Timing(times=np.unique([_whole_steps(self.problem, t) for t in times]))
        run = Run.checked(
            self.problem, timing, learning_rate=learning_rate, batch_size=self.batch_size, method=self.method
        )
        return answer(run)


def _whole_steps(problem: Problem, t: float) -> float:
    d = problem.dimension
    return math.ceil(t * d * (1 - 1e-12)) / d if d < math.inf else float(f"{t:.9g}")
