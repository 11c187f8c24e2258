"""`Run`: the checked description of one training run, which a forecast and a simulation both start from."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from saddlecast import schedules
from saddlecast._core.checks import Array, count, positive, real
from saddlecast._solvers.sgd.rates import LearningRate, Rates, Rule, checked_rates, rates_by_step
from saddlecast.optimizers import Optimizer

from .data import Samples
from .problem import Problem, check_problem, criterion_of
from .statistic import Statistic
from .support import PLAIN_SGD, Method, choose_method, require_plain, why_not_plain
from .times import Timing, steps_at, steps_per_epoch

StorableRate = float | str | schedules.Schedule

NEGLIGIBLE_RISK = 1e-12  # Of the risk at the start. An error is not measured against less than this.
_FUNCTION = "a function of your own"


@dataclass(frozen=True)
class Wording:
    """How the user put a run, so that a report can speak in the same terms."""

    learning_rate: StorableRate = _FUNCTION
    pytorch_units: bool = False  # Whether that is an optimizer's lr by steps, and not γ by times.
    clock: str = "times"  # Or "steps", or "epochs".


@dataclass(frozen=True, kw_only=True)
class Run:
    """Rates and times are in the paper's units, whichever the user gave."""

    problem: Problem
    times: Array
    rates: Rates
    batch_size: int
    optimizer: Optimizer = PLAIN_SGD  # Its own lr plays no part, since `rates` has it.
    shuffle: bool = False
    statistics: Mapping[str, Statistic] = field(default_factory=dict)
    wording: Wording = field(default_factory=Wording)
    # A simulation has no use for the rest.
    method: Method = Method.AUTO
    tolerance: float | None = None  # None leaves it to the method and the data.
    seed: int = 0
    time_limit: float | None = None

    @classmethod
    def checked(
        cls,
        problem: Problem,
        timing: Timing,
        *,
        learning_rate: LearningRate | None = None,
        optimizer: Optimizer | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        statistics: Mapping[str, Statistic] | None = None,
        method: str = "auto",
        tolerance: float | None = None,
        seed: int = 0,
        time_limit: float | None = None,
    ) -> "Run":
        """Check the arguments of `forecast`, tabulate the learning rate, and choose the method."""
        check_problem(problem)
        if statistics is not None and not isinstance(statistics, Mapping):
            raise TypeError("statistics must be a dictionary from names to Statistic objects.")
        if tolerance is not None:
            tolerance = real("tolerance", tolerance, low=1e-12, high=0.1)
        batch_size = count("batch_size", batch_size)
        check_training(problem, batch_size, optimizer, shuffle)
        given_rate = _given_rate(learning_rate, optimizer)
        times = timing.in_times(problem, batch_size, shuffle=shuffle)
        if optimizer is None:
            rates = checked_rates(given_rate, times, problem.dimension)
        else:
            rates = rates_by_step(optimizer._schedule, times, problem.dimension)

        not_plain = why_not_plain(problem, optimizer or PLAIN_SGD, shuffle)
        if rates.rule != Rule.TABLE:
            require_plain(f"The rule {learning_rate!r}", not_plain, "Give a rate or a schedule, or use plan.")
            _check_rule(rates.rule, problem)
        if statistics:
            require_plain("A Statistic", not_plain, "Leave statistics out.")
        return cls(
            problem=problem,
            times=times,
            rates=rates,
            batch_size=batch_size,
            optimizer=optimizer or PLAIN_SGD,
            shuffle=bool(shuffle),
            statistics=statistics or {},
            wording=Wording(_storable(given_rate), optimizer is not None, timing.unit),
            method=choose_method(method, problem, rates.rule, not_plain),
            tolerance=tolerance,
            seed=count("seed", seed, low=0),
            time_limit=None if time_limit is None else positive("time_limit", time_limit),
        )

    @property
    def steps(self) -> float:
        """The steps up to the horizon, which at d = ∞ have no end."""
        return float(steps_at(self.times[-1:], self.problem.dimension)[0]) if self.times[-1] else 0.0

    @property
    def first_time(self) -> float:
        """The first time above zero, if there is one."""
        return float(self.times[np.argmax(self.times > 0)])

    @property
    def peak_rate(self) -> float:
        """About the largest γ. It is 0 under an idealised rule."""
        return float(max(self.rates.at_times.max(), self.rates.table.coefficients[:, 0].max()))

    @property
    def why_not_plain(self) -> str | None:
        return why_not_plain(self.problem, self.optimizer, self.shuffle)

    @property
    def needs_ode(self) -> bool:
        """Whether it asks for what the recursion lacks."""
        return self.rates.rule != Rule.TABLE or bool(self.statistics)

    @property
    def on_rows(self) -> bool:
        return isinstance(self.problem.data, Samples)

    @property
    def epoch_steps(self) -> int:
        """The steps in a shuffled epoch. 0 if samples are independent."""
        if self.shuffle and isinstance(self.problem.data, Samples):
            return int(steps_per_epoch(self.problem.data, self.batch_size, shuffle=True))
        return 0

    def at(self, times: Array) -> "Run":
        """The same training, measured at other times within the horizon."""
        at_times = np.interp(times, self.times, self.rates.at_times)
        return dataclasses.replace(self, times=times, rates=self.rates._replace(at_times=at_times))

    def without_functions(self) -> "Run":
        """The same training, without the statistics and the optimizer's `lr`, which might not pickle."""
        return dataclasses.replace(self, optimizer=dataclasses.replace(self.optimizer, lr=0.0), statistics={})


def check_training(problem: Problem, batch_size: int, optimizer: Optimizer | None, shuffle: bool) -> None:
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must come from saddlecast.optimizers, such as Adam(lr=1e-3), not {optimizer!r}.")
    if not shuffle:
        return
    if not isinstance(problem.data, Samples):
        raise ValueError("shuffle is for Samples: Gaussian data never repeats, so it has no epochs. Leave it out.")
    if batch_size > len(problem.data):
        raise ValueError(
            f"batch_size is {batch_size:,}, but a shuffled epoch has only {len(problem.data):,} rows. Lower it."
        )


def _given_rate(learning_rate: LearningRate | None, optimizer: Optimizer | None) -> LearningRate:
    either = "Give either learning_rate or optimizer, such as saddlecast.optimizers.Adam(lr=1e-3)"
    if optimizer is None:
        if learning_rate is None:
            raise TypeError(f"{either}.")
        return learning_rate
    if learning_rate is not None:
        raise TypeError(f"{either}, and not both: an optimizer has its own lr.")
    return optimizer.lr


def _check_rule(rule: Rule, problem: Problem) -> None:
    if rule == Rule.POLYAK_TEACHER and problem.teacher is None:
        raise ValueError(
            "'polyak-teacher' aims at the teacher, but hard labels and Samples have none. "
            "Use 'polyak', which aims at the optimum."
        )
    radius = criterion_of(problem).training_radius.constant
    if radius is None:
        raise ValueError("An idealised rule needs a constant training_radius. Give a rate or a schedule, or use plan.")
    if rule == Rule.LINE_SEARCH and radius > 0 and problem.clean_share < 1 and _starts_at_zero(problem):
        raise ValueError(
            "'line-search' never leaves a zero start, where the attack makes the objective infinitely curved. "
            "Give the problem a start, such as saddlecast.spectra.random_vector(d), or use 'polyak'."
        )


def _starts_at_zero(problem: Problem) -> bool:
    if isinstance(problem.start, np.ndarray):
        return not problem.start.any()
    return problem.start is None or problem.start.norm == 0


def _storable(rate: LearningRate) -> StorableRate:
    """The rate itself, unless it holds the user's code."""
    if isinstance(rate, str):
        return rate
    if not callable(rate):
        return float(rate)
    if not isinstance(rate, schedules.Schedule):
        return _FUNCTION
    try:
        schedules._to_json(rate)
    except TypeError:
        return _FUNCTION
    return rate
