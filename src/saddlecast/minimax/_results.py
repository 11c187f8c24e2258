"""What the solvers report, on the way and at the end."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, eq=False)
class Progress:
    """What a callback is given after each iteration. The arrays are its own copies.

    Attributes:
        iteration: The number of iterations done.
        evaluations: The number of evaluations used.
        x: The minimiser's point.
        y: The maximiser's point.
        z: The centre of the proximal term: in `solve` a running average of x, and in `minimize_max` x itself.
        stationarity: The solver's running estimate of the stationarity measure.
        value: The largest function at x in `minimize_max`, and None in `solve`.
    """

    iteration: int
    evaluations: int
    x: Array
    y: Array
    z: Array
    stationarity: float
    value: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """The outcome of `solve`.

    Attributes:
        x: The minimiser's point.
        y: The maximiser's point.
        status: `"converged"`, `"exhausted"`, `"stalled"`, `"unbounded"`, `"diverged"` or `"stopped"`; or, from
            `minimize_max`, `"infeasible"`.
        message: The same in a sentence, with what to try next.
        stationarity: The stationarity measure, computed at this x and y.
        iterations: The number of iterations done.
        evaluations: The number of calls of `grad_x` and `grad_y` together.
        history: Columns of equal length, ready for `pandas.DataFrame`: `"iteration"`, `"evaluations"` and the running
            estimate of `"stationarity"`.
        noise: The typical length of the error in one gradient, if they differ from call to call, and otherwise 0.
    """

    x: Array
    y: Array
    status: Status
    message: str
    stationarity: float
    iterations: int
    evaluations: int
    history: dict[str, Array]
    noise: float = 0.0

    def __repr__(self) -> str:
        names: tuple[str, ...] = ("value", "x", "y", "active", "iterations", "evaluations")
        if getattr(self, "multipliers", None):
            names += ("constraint_violation", "multipliers")
        with np.printoptions(threshold=10, precision=6):
            lines = [f"  {name}: {getattr(self, name)}" for name in names if hasattr(self, name)]
        return "\n".join([f"{type(self).__name__}. {self.message}", *lines])

    @property
    def success(self) -> bool:
        """Whether the stationarity measure was checked at this point, and met the tolerance."""
        return self.status.success

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the stationarity measure, and any maximum, against the evaluations used, and return the axes."""
        from ._plots import draw_convergence

        return draw_convergence(ax, self.history)


@dataclass(frozen=True, kw_only=True)
class Regularity:
    """The two conditions under which Smoothed-GDA has its fast rate on a finite maximum, judged to the run's tolerance.

    A point that fails them can still be a solution. It is then degenerate: its weights may not be unique, and a small
    change in the problem may change which functions are active.

    Attributes:
        strictly_complementary: Whether every valid choice of weights gives weight to every active function. That is
            so when the weights found do, and the rank condition makes them unique.
        independent: The weaker rank condition: whether the rows (∇Fᵢ, 1) of the active functions and (∇cⱼ, 0) of
            the constraints with a multiplier are linearly independent, leaving out variables that rest on a bound.
            None if that would take over 200 products, and then so is `strictly_complementary` unless a weight is zero.
        smallest_weight: The least weight of an active function.
        margin: How far the largest inactive function lies below the maximum; infinite if there is none.
    """

    strictly_complementary: bool | None
    independent: bool | None
    smallest_weight: float
    margin: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WorstCaseResult(Result):
    """The outcome of `minimize_max`: a `Result`, with more to say about the functions.

    Attributes:
        y: The worst-case weights, on the simplex. Raising function i by a small δ raises the optimum by yᵢδ.
        value: The largest function at x.
        values: Every function at x.
        active: The indices of the functions that attain the maximum, to the tolerance.
        regularity: Whether those functions are strictly complementary, and whether they meet the rank condition.
        evaluations: The number of calls of `fun`, with those for finite differences.
        derivatives: The number of Jacobians or of vector–Jacobian products.
        history: It also has the column `"value"`.
        constraint_violation: The most by which a constraint is broken at x, in its own units.
        multipliers: One array for each constraint, with an entry for each of its values: positive at an upper limit,
            and negative at a lower one. Raising that limit by a small δ lowers the optimum by the multiplier times δ.
        noise: The standard deviation of the error found in the values near x, or 0 if there is only rounding.
        accuracy: With noise, a cautious estimate of how far the maximum is from the least one. Otherwise None.
    """

    value: float
    values: Array
    active: NDArray[np.intp]
    regularity: Regularity
    derivatives: int
    constraint_violation: float = 0.0
    multipliers: list[Array] = field(default_factory=list)
    accuracy: float | None = None
