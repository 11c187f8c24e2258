"""What a solver hands back: its measurements, how it ended, and the reasons to doubt that training does the same."""

from dataclasses import dataclass
from enum import StrEnum

from saddlecast._core.outcome import Status
from saddlecast._forecasting.population.population import Measurements
from saddlecast._kernels.bursts import Ending


class Neglected(StrEnum):
    """What the theory leaves out."""

    WHOLE_STEPS = "whole steps"
    FLUCTUATIONS = "fluctuations"
    SADDLE = "saddle"
    HEAVY_ROWS = "heavy rows"
    SINGLE_ROWS = "single rows"
    SKEWED_SCORES = "skewed scores"
    ADAPTIVE_STEPS = "adaptive steps"


@dataclass(frozen=True, kw_only=True)
class Doubt:
    """One thing that the theory leaves out, and that is too large to leave out of this run."""

    kind: Neglected
    size: float  # About the error that it makes: a share of a risk, or a difference in accuracy.
    limit: float  # The largest size that is trusted.
    until: float  # From this time on, the size is within the limit. Infinite if it never is again.
    cause: str  # A clause, to follow "because".
    warning: str | None  # Where the error is gross, what to tell even a user who asked for the theory by name.


@dataclass(frozen=True)
class Solution:
    measured: Measurements
    status: Status
    message: str
    steps: float = 0  # The solver's own.
    doubts: tuple[Doubt, ...] = ()

    @property
    def trusted_from(self) -> float:
        """The time from which these are the curves of real training."""
        if self.status == Status.STALLED:
            return float("inf")
        return max((doubt.until for doubt in self.doubts), default=0.0)


def outcome_of(ending: Ending, t: float) -> tuple[Status, str]:
    if ending == Ending.NONE:
        return Status.OK, "The forecast ran to the end."
    if ending == Ending.CONVERGED:
        return Status.CONVERGED, f"Converged at t = {t:.4g}. Later times hold the last values."
    if ending == Ending.DIVERGED:
        return Status.DIVERGED, f"The forecast diverged by t = {t:.4g}. Lower the learning rate."
    if ending == Ending.NO_IDEAL_RATE:
        reason = "the objective does not curve upwards along a step, so no rate is best. Use Polyak's rule, or a plan"
    else:
        reason = (
            "the risk is not a number, or changes faster than single steps of SGD can follow. Lower the learning rate, "
            "or scale the features"
        )
    return Status.STALLED, f"The forecast stalled at t = {t:.4g}, and later times hold its last values: {reason}."
