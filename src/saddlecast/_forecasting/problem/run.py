"""The checked description of one training run, which a forecast and a simulation both start from."""

from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from saddlecast._core.checks import Array, count
from saddlecast._solvers.sgd.rates import LearningRate, Rates, Rule, checked_rates, rates_by_step
from saddlecast.optimizers import Optimizer

from .data import Samples
from .problem import Problem, check_problem
from .statistic import Statistic
from .support import PLAIN_SGD, require_plain, why_not_plain
from .times import measuring_times


@dataclass(frozen=True)
class Run:
    problem: Problem
    times: Array
    rates: Rates
    batch_size: int
    statistics: Mapping[str, Statistic] | None = None
    tolerance: float | None = None  # Of a forecast. None leaves it to the population.
    optimizer: Optimizer = PLAIN_SGD  # Its own lr plays no part, since `rates` has it.
    shuffle: bool = False

    @classmethod
    def checked(
        cls,
        problem: Problem,
        learning_rate: LearningRate | None,
        batch_size: int,
        times: ArrayLike | None,
        steps: ArrayLike | None = None,
        epochs: ArrayLike | None = None,
        statistics: Mapping[str, Statistic] | None = None,
        *,
        optimizer: Optimizer | None = None,
        shuffle: bool = False,
    ) -> "Run":
        check_problem(problem)
        if statistics is not None and not isinstance(statistics, Mapping):
            raise TypeError("statistics must be a dictionary from names to Statistic objects.")
        batch_size = count("batch_size", batch_size)
        check_training(problem, batch_size, optimizer, shuffle)
        if (learning_rate is None) == (optimizer is None):
            raise TypeError(
                "Give either learning_rate or optimizer, such as saddlecast.optimizers.Adam(lr=1e-3)"
                + ("." if optimizer is None else ", and not both: an optimizer has its own lr.")
            )
        at = measuring_times(problem, batch_size, times, steps, epochs, shuffle=shuffle)
        if optimizer is None:
            optimizer, rates = PLAIN_SGD, checked_rates(learning_rate, at, problem.dimension)  # type: ignore[arg-type]
        else:
            rates = rates_by_step(optimizer._schedule, at, problem.dimension)
        reason = why_not_plain(problem, optimizer, shuffle)
        if rates.rule != Rule.TABLE:
            require_plain(f"The rule {learning_rate!r}", reason, "Give a rate or a schedule, or use plan.")
        if statistics:
            require_plain("A Statistic", reason, "Leave statistics out.")
        if rates.rule == Rule.POLYAK_TEACHER and problem.teacher is None:
            raise ValueError(
                "'polyak-teacher' aims at the teacher, but hard labels and Samples have none. "
                "Use 'polyak', which aims at the optimum."
            )
        if rates.rule == Rule.LINE_SEARCH and problem.radius > 0 and starts_at_zero(problem):
            raise ValueError(
                "'line-search' never leaves a zero start, where the attack makes the objective infinitely curved. "
                "Give the problem a start, such as saddlecast.spectra.random_vector(d), or use 'polyak'."
            )
        return cls(problem, at, rates, batch_size, statistics, optimizer=optimizer, shuffle=bool(shuffle))

    @property
    def why_not_plain(self) -> str | None:
        return why_not_plain(self.problem, self.optimizer, self.shuffle)

    @property
    def epoch_steps(self) -> int:
        """The steps in a shuffled epoch, whose short last batch is dropped. 0 if samples are independent."""
        return len(self.problem.data) // self.batch_size if self.shuffle else 0  # type: ignore[arg-type]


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


def starts_at_zero(problem: Problem) -> bool:
    start = problem.start
    return start is None or (start.norm == 0 if hasattr(start, "norm") else not start.any())
