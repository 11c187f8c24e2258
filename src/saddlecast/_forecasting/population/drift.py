"""The drift and the diffusion of SGD at a state, as kernels hold them, and the idealised rates that follow from them.

The state is the iterate's mean m and covariance C. With g and σ the training loss's slopes in the score and in the
reach, n² = ‖m‖² + tr C and κ = λ + δ·Eσ/n, they are

    G = E[g·a] + κm          A = E[∂g/∂u·aaᵀ] + κ·Id          Q = E[g²·aaᵀ]/(d·batch size)
"""

from typing import NamedTuple, Protocol

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel
from saddlecast._solvers.sgd.rates import Rule


class Coordinates(NamedTuple):
    """What kernels need to know of a population's coordinates."""

    teacher: Array
    goal: Array  # Where Polyak's rule aims.
    signs: Array  # Each coordinate's weight in an inner product: 1, or ±1 on a compressed spectrum.
    attacked: Array  # 1, or 0 for an intercept.
    trace: Array  # tr C = trace·C, with C flattened.
    attacked_trace: Array


class State(NamedTuple):
    """m = offset + anchor·X*. The anchor is 0 or 1, whichever keeps more digits. An empty covariance is zero."""

    offset: Array
    anchor: float
    covariance: Array


class DriftDiffusion(NamedTuple):
    """The matrices are flattened like C."""

    gradient: Array  # G
    curvature: Array  # A
    noise: Array  # Q
    decay: Array  # AC + CA, left as it is when the covariance is empty
    squared_slopes: Array  # pᵢ·E g² for each class i


class DataTerms(NamedTuple):
    """Means over the data at given reaches, without the attack's own gradient. Matrices are (outputs, columns)."""

    risk: float
    gradient: Array  # E g·a
    curvature: Array  # E ∂g/∂u·a²
    squares: Array  # E g²·a²
    slopes: Array  # σ: for each contrast, the mean of the loss's slope in its reach.
    squared_slopes: Array  # I: that slope's mean square.
    sample_curvatures: Array  # By row or by class, for the model's own Hessians.


class CompiledModel(Protocol):
    """A model as kernels take it: a named tuple whose `method` they can call."""

    @property
    def coordinates(self) -> Coordinates: ...

    @property
    def ridge(self) -> float: ...

    def drift_diffusion(self, state: State, radius: float, terms: DriftDiffusion) -> float:
        """Fill in the terms at this training radius, and return the expected training objective."""


@kernel
def squared_distances(offsets: Array, anchors: Array, teacher: Array, point: Array, weights: Array) -> Array:
    """Σ weightsⱼ·(mⱼ − pointⱼ)² for the mean m of each state."""
    shift = np.empty(point.size)
    totals = np.empty(anchors.size)
    for k in range(anchors.size):
        if k == 0 or anchors[k] != anchors[k - 1]:
            for j in range(shift.size):  # Taken first, so that a point at the anchor leaves the offset all its digits.
                shift[j] = anchors[k] * teacher[j] - point[j]
        offset = offsets[k]
        total = 0.0
        for j in range(shift.size):
            total += weights[j] * (offset[j] + shift[j]) ** 2
        totals[k] = total
    return totals


@kernel
def squared_norm(coordinates: Coordinates, state: State) -> float:
    """n², the expected ‖X‖² without the intercept."""
    teacher = coordinates.teacher
    total = 0.0
    for j in range(state.offset.size):
        total += coordinates.signs[j] * coordinates.attacked[j] * (state.offset[j] + state.anchor * teacher[j]) ** 2
    for j in range(state.covariance.size):
        total += coordinates.attacked_trace[j] * state.covariance[j]
    return max(total, 0.0)


@kernel
def add_shrinkage(coordinates: Coordinates, state: State, shrinkage: float, terms: DriftDiffusion) -> None:
    """Add κ's part to G and A."""
    teacher = coordinates.teacher
    for j in range(state.offset.size):
        terms.gradient[j] += shrinkage * coordinates.attacked[j] * (state.offset[j] + state.anchor * teacher[j])
    for j in range(terms.curvature.size):
        terms.curvature[j] += shrinkage * coordinates.attacked_trace[j]


@kernel
def ideal_rate(coordinates: Coordinates, rule: int, state: State, terms: DriftDiffusion) -> float:
    """The rate that lowers the distance to the goal X°, or the objective, fastest. NaN where none does.

    γ_polyak = ((m − X°)ᵀG + tr AC)/tr Q and γ_line = (‖G‖² + tr ACA)/tr AQ, from equations 401 and 424.
    """
    gain = cost = 0.0
    searching = rule == Rule.LINE_SEARCH
    teacher = coordinates.teacher
    goal = coordinates.goal
    for j in range(state.offset.size):
        away = terms.gradient[j] if searching else state.offset[j] + (state.anchor * teacher[j] - goal[j])
        gain += coordinates.signs[j] * away * terms.gradient[j]
    metric = terms.curvature if searching else coordinates.trace
    for j in range(state.covariance.size):
        gain += 0.5 * metric[j] * terms.decay[j]
    for j in range(metric.size):
        cost += metric[j] * terms.noise[j]
    if gain <= 0:
        return 0.0
    return gain / cost if cost > 0 else np.nan
