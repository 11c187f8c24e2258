"""`Statistic`: a quadratic or linear form of the iterate, to be followed along a run."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike

from saddlecast._core.checks import choice


@dataclass(frozen=True, eq=False)
class Statistic:
    """Xᵀ·h(K)·Y, for the iterate X, a function h of the covariances, and a second vector Y.

    Args:
        function: h. It gets one array of eigenvalues for each class, and gives one real or complex number for each
            eigenvalue. For `Samples`, K is the matrix of second moments. None is the identity matrix.
        against: Y: `"iterate"`, `"teacher"`, `"optimum"`, a vector of your own, or `"mean"`, which adds a last axis
            with one entry for each class.

    Examples:
        >>> resolvent = Statistic(lambda k: 1 / (k - 1j))
        >>> overlap = Statistic(lambda k: k, against="teacher")
    """

    function: Callable[..., ArrayLike] | None = None
    _: KW_ONLY
    against: str | ArrayLike = "iterate"

    def __post_init__(self) -> None:
        if self.function is not None and not callable(self.function):
            raise TypeError(f"function must be a function of the eigenvalues, or None, not {self.function!r}.")
        if isinstance(self.against, str):
            choice("against", self.against, ("iterate", "teacher", "optimum", "mean"))
