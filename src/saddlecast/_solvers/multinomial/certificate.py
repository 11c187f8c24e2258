"""Lower bounds: an iterate's probabilities and attack, repaired into a feasible point of the dual.

As log Σ exp z ≥ p·z + H(p) for any p in the simplex, and a‖v‖* ≥ u·v whenever ‖u‖ ≤ a,

    F(W) ≥ Σᵢ sᵢH(pᵢ) + ⟨R, W⟩ + ½λ‖W‖²,        R = Σᵢ sᵢ(pᵢ − e_y)xᵢᵀ + Σ (eⱼ − e_c)(r∘u)ᵀ

for every W. So the mean entropy, less ‖R‖²/2λ, is a bound if R is zero in each column that has no ridge. Here u = aζ is
a flow between the classes, and a is its capacity.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.sparse.csgraph import connected_components

from saddlecast._core.checks import Array

from .hessian import affordable, newton_step
from .problem import Iterate, StandardForm

_ROUNDING = 1e-13  # An entry of R this small counts as zero. Its terms sum to at most about 1 in size.
_REPAIRS = 6  # Tuned.


def bound_by_newton(problem: StandardForm, point: Iterate) -> float:
    """A bound from moving the probabilities and the flow together. It costs a few solves with the whole Hessian."""
    probabilities, attack = _balance(problem, point.coefficients, point.probabilities, point.attack)
    products, capacities = problem.correlate(probabilities)
    return _dual_value(problem, point, probabilities, products + problem.divergence(capacities * attack))


def bound_by_flow(problem: StandardForm, point: Iterate, tol: float) -> float:
    """A bound from moving the probabilities for the free columns, and then the flow for the attacked ones."""
    if not certifiable(problem):
        return 0.0
    groups = class_groups(problem, point, tol)
    probabilities = point.probabilities * (groups[:, None] == groups[problem.labels])
    probabilities /= probabilities.sum(axis=0)
    free = _free_columns(problem)
    probabilities, _ = _balance(problem.select(free), point.coefficients[:, free], probabilities, point.attack[:, :0])
    products, capacities = problem.correlate(probabilities)
    gradient = products + problem.divergence(capacities * point.attack) + problem.ridge * point.coefficients
    attack, _ = reroute(problem, gradient, point.attack, capacities, groups)
    return _dual_value(problem, point, probabilities, products + problem.divergence(capacities * attack))


def certifiable(problem: StandardForm) -> bool:
    """Whether the free columns are few enough for Newton's step on them."""
    return affordable(len(problem.labels), problem.classes * int(_free_columns(problem).sum()))


def _free_columns(problem: StandardForm) -> NDArray[np.bool_]:
    """Those that are neither attacked nor penalised."""
    return (np.arange(problem.shape[1]) >= problem.attacked) & (problem.ridge == 0)


def class_groups(problem: StandardForm, point: Iterate, tol: float) -> NDArray[np.intp]:
    """A group for each class, such that the probability that crosses between groups is too small to matter."""
    linked = problem.confusion(point.probabilities) > 0.1 * tol * point.value / problem.classes
    return connected_components(linked, directed=False)[1]


def reroute(
    problem: StandardForm, gradient: Array, attack: Array, capacities: Array, groups: NDArray[np.intp]
) -> tuple[Array, float]:
    """The attack that cancels the gradient by an electrical flow through the spare capacity, and that flow's strain.

    The strain is the greatest potential difference. Up to 1 the flow fits; beyond that, it is scaled down to fit.
    """
    inside = (groups[problem.first] == groups[problem.second])[:, None]
    spare = inside * np.maximum(1 - problem.lengths(attack), 0)
    laplacians = problem.laplacians(capacities * spare)
    diagonal = np.arange(problem.classes)
    laplacians[:, diagonal, diagonal] *= 1 + 1e-14  # Each group's potential is free up to a constant.
    laplacians[:, diagonal, diagonal] += 1e-40
    sources = (gradient[:, : problem.attacked] / problem.radii).T
    if len(laplacians) == 1:
        potentials = np.linalg.solve(laplacians[0], sources.T)
    else:
        potentials = np.linalg.solve(laplacians, sources[:, :, None])[:, :, 0].T
    drops = inside * (potentials[problem.second] - potentials[problem.first])
    strains = (problem.lengths(drops) * (capacities > 0)).max(axis=0)
    moved = problem.norm.project(attack - spare * drops / np.maximum(strains, 1), 1.0)
    return moved, float(strains.max(initial=0))


def _balance(problem: StandardForm, coefficients: Array, probabilities: Array, attack: Array) -> tuple[Array, Array]:
    """Cancel the gradient by Newton's step, applied to the dual variables, in which it is linear.

    One step is exact unless it leaves their domain. That happens along a direction that separates some rows, where the
    only feasible probability is zero. So one that would lose most of its value is dropped, and the step is repeated.
    """
    products, capacities = problem.correlate(probabilities)
    for _ in range(_REPAIRS):
        gradient = products + problem.divergence(capacities * attack) + problem.ridge * coefficients
        if np.abs(gradient).max(initial=0) <= _ROUNDING / 10:
            break
        spare = capacities * np.maximum(1 - problem.lengths(attack), 0)
        step = newton_step(problem, probabilities, attack, spare[:, :, None] * np.eye(problem.attacked), gradient)
        drops = problem.differences(step)
        changes = np.hstack(list(problem.margins(step, attack * drops, problem.blocks)))
        factors = 1 + changes - (probabilities * changes).sum(axis=0)
        probabilities = probabilities * np.where(factors > 0.5, factors, 0)
        probabilities /= probabilities.sum(axis=0)
        products, capacities = problem.correlate(probabilities)
        attack = problem.norm.project(attack + spare * drops / np.maximum(capacities, 1e-100), 1.0)
        coefficients = coefficients + step
    return probabilities, attack


def _dual_value(problem: StandardForm, point: Iterate, probabilities: Array, residual: Array) -> float:
    """The bound, or 0 if the point is not feasible. What rounding leaves of R is charged at the iterate's own size."""
    penalised = problem.ridge > 0
    left = np.abs(residual[:, ~penalised])
    if not left.max(initial=0) <= _ROUNDING:
        return 0.0
    entropy = special.entr(probabilities).sum(axis=0) @ problem.shares
    conjugate = (residual[:, penalised] ** 2 / problem.ridge[penalised]).sum() / 2
    return max(0.0, float(entropy - conjugate - (left * np.abs(point.coefficients[:, ~penalised])).sum()))
