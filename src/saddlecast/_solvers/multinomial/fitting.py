"""The entry point: arrays in, and a fit with its lower bound out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from saddlecast._core.checks import Array, require_memory
from saddlecast._core.outcome import Status
from saddlecast._norms import Norm
from saddlecast._solvers.design.matrix import Matrix

from .certificate import certifiable
from .presolve import Presolve
from .search import Search

_BYTES_PER_PAIR = 80.0  # For each column and ordered pair of classes: about ten arrays are alive at once.


class MultinomialFit(NamedTuple):
    """One row of coefficients and one intercept a class. Each sums to zero over the classes."""

    coefficients: Array
    intercepts: Array
    objective: float
    bound: float
    """The value of a feasible dual point, so no model has a lower objective."""
    passes: int
    status: Status
    """`CONVERGED`; `UNBOUNDED` if classes are separable under attack; or `EXHAUSTED` or `STALLED`, short of `tol`."""
    message: str

    @property
    def gap(self) -> float:
        """The relative duality gap."""
        return max(1 - self.bound / self.objective, 0.0) if self.objective > 0 else 0.0


def fit_multinomial(
    table: Matrix,
    labels: ArrayLike,
    *,
    norm: Norm,
    radii: Matrix | float,
    weights: Array | None = None,
    intercept: bool = True,
    ridge: float = 0.0,
    tol: float = 1e-6,
    max_passes: int = 5000,
    names: Sequence[object] | None = None,
) -> MultinomialFit:
    """Minimise Σᵢ sᵢ log Σⱼ exp(vᵢⱼ·xᵢ + bⱼ − b_yᵢ + ‖rᵢ∘vᵢⱼ‖*) + ½λ‖W‖², where vᵢⱼ = wⱼ − w_yᵢ.

    Args:
        table: The rows xᵢ, a finite float64 array or CSR array. Under a threat, the centres of the cells' intervals.
        labels: yᵢ, from 0 to k − 1. Every class needs a row of positive weight.
        norm: The attack's norm, whose dual is ‖·‖*.
        radii: r, which is one number or one for each column. Zero exempts a column. Under ℓ∞ it may also be shaped
            like `table`, dense or sparse: the half-widths of the cells' intervals.
        weights: s, which is scaled to sum to 1. Equal by default.
        intercept: Whether to fit b, which is neither attacked nor penalised.
        ridge: λ.
        tol: The relative duality gap to certify.
        max_passes: The most passes over the rows.
        names: What messages call the classes.
    """
    labels = np.asarray(labels, dtype=np.intp)
    weights = np.ones(len(labels)) if weights is None else weights
    names = range(labels.max() + 1) if names is None else names
    totals = np.bincount(labels, weights, minlength=max(len(names), 2))
    if not totals.all():
        raise ValueError("A multinomial fit needs two classes or more, and a row of positive weight in each.")
    table = _as_matrix(table)
    radii = _checked_radii(_as_matrix(radii), table.shape, norm)
    require_memory(
        f"A multinomial fit of {len(totals):,} classes and {table.shape[1]:,} columns",
        _BYTES_PER_PAIR * len(totals) ** 2 * table.shape[1],
        "Use fewer classes or columns, or fit each class against the rest.",
    )
    presolve = Presolve(table, labels, weights, norm, radii, intercept=intercept, ridge=ridge)
    search = Search(presolve.problem, tol, max_passes)
    search.run()
    coefficients, intercepts = presolve.postsolve(search.coefficients)
    bound = min(search.bound, search.objective)
    passes = presolve.problem.passes
    status, message = _outcome(search, names)
    return MultinomialFit(coefficients, intercepts, search.objective, bound, passes, status, message)


def _as_matrix(values: Matrix | float) -> Matrix:
    return sparse.csr_array(values, dtype=float) if sparse.issparse(values) else np.asarray(values, dtype=float)


def _checked_radii(radii: Matrix, shape: tuple[int, int], norm: Norm) -> Matrix:
    """One radius for each column, or one for each cell."""
    if radii.shape not in ((), shape[1:], shape):
        raise ValueError(f"radii must be a number, or have the shape {shape[1:]} or {shape}, not {radii.shape}.")
    if not 0 <= radii.min() <= radii.max() < np.inf:
        raise ValueError("radii must be finite, and at least 0.")
    if radii.ndim == 2 and not norm.sparsifying:
        raise ValueError(f"A radius for each cell describes a box, which an {norm.symbol} attack is not.")
    return radii if radii.ndim else np.full(shape[1], radii)


def _outcome(search: Search, names: Sequence[object]) -> tuple[Status, str]:
    problem = search.problem
    gap = max(1 - search.bound / search.objective, 0.0) if search.objective else 0.0
    remedy = "A ridge gives a finite optimum, and so may a larger radius."
    if search.separable:
        return Status.UNBOUNDED, (
            "The classes are separable even under the attack, so the loss has no minimiser. The model returned "
            f"separates them, but its probabilities are arbitrary. {remedy}"
        )
    if not search.certified:
        reached = f"is certified only to a relative duality gap of {gap:.1e}" if search.bound else "is not certified"
        if problem.passes >= search.max_passes:
            return Status.EXHAUSTED, (
                f"The multinomial fit {reached} after {problem.passes:,} passes over the rows. "
                "Allow more iterations, raise tol, or add a ridge."
            )
        if not certifiable(problem):
            return Status.STALLED, (
                f"The multinomial fit {reached}: it has too many columns that are neither attacked nor penalised. "
                "Add a ridge, however small."
            )
        return Status.STALLED, (
            f"The multinomial fit {reached}, short of tol={search.tol:g}: rounding errors stopped its progress. "
            "Raise tol, or add a ridge."
        )
    within = f"The objective is within a relative {gap:.1e} of the optimum, by its duality gap."
    if not search.groups.any():
        return Status.CONVERGED, within
    apart = np.flatnonzero(search.groups != np.bincount(search.groups).argmax())
    listed = ", ".join(repr(names[c]) for c in apart.tolist())
    subject = f"Class {listed} is" if len(apart) == 1 else f"Classes {listed} are"
    return Status.UNBOUNDED, (
        f"{subject} separable from the rest even under the attack, so the loss has no minimiser, and the size of some "
        f"coefficients is arbitrary. {within} {remedy}"
    )
