"""The compiled steps of the recursion, between two renewals of the data's terms."""

from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import borrowed, kernel
from saddlecast._norms.attack import CompiledAttack, call_linearisation
from saddlecast.optimizers import UpdateRule, WeightMoments, find_step_sizes, step_covariances, take_step


class HeldTerms(NamedTuple):
    """The data's terms at the last renewal. Until the next, its gradient follows a low-rank plus diagonal Hessian."""

    anchor: Array  # The mean at that time.
    gradient: Array
    curvature: Array
    noise: Array  # Q_data
    slopes: Array  # σ
    squared_slopes: Array  # I
    directions: Array
    block: Array  # The Hessian in those directions, for all classes.
    remainder: Array  # The diagonal of what that leaves out.


class Recursion(NamedTuple):
    """What lasts through a forecast. Vectors have an entry for each weight."""

    rule: UpdateRule
    attack: CompiledAttack
    penalties: Array
    batch_size: int
    moments: WeightMoments
    step_sizes: Array


@kernel
def advance(recursion: Recursion, held: HeldTerms, first_step: int, rates: Array) -> None:
    """Take a step at each of these learning rates."""
    recursion, held = borrowed(recursion), borrowed(held)
    rule = recursion.rule
    moments = recursion.moments
    sizes = recursion.step_sizes
    terms = np.empty((4, sizes.size))
    gradient, curvature = terms[0], terms[1]
    noise, residual = terms[2], terms[3]
    covariances = np.empty((3, sizes.size))  # Of the gradient: with the weight, with the buffer, and with itself.
    squares = np.empty(sizes.size)
    for k in range(rates.size):
        data_gradient(held, moments.mean, gradient)
        for j in range(sizes.size):
            gradient[j] += recursion.penalties[j] * moments.mean[j]
            curvature[j] = held.curvature[j] + recursion.penalties[j]
            noise[j] = held.noise[j]
            residual[j] = 0.0
        _add_attack(recursion.attack, held, moments, terms)
        for j in range(sizes.size):
            covariances[0, j] = curvature[j] * moments.variance[j]
            covariances[1, j] = curvature[j] * moments.covariance[j]
            covariances[2, j] = curvature[j] * covariances[0, j] + noise[j] / recursion.batch_size
        for j in range(sizes.size):
            squares[j] = max(covariances[2, j] + residual[j], 0.0)
            covariances[2, j] += rule.white_share * residual[j]
        find_step_sizes(rule, rates[k], first_step + k + 1, gradient, squares, moments.memory, sizes)
        take_step(rule, rates[k], sizes, gradient, moments.mean, moments.buffer_mean)
        step_covariances(rule, rates[k], sizes, covariances, moments)


@kernel
def data_gradient(held: HeldTerms, mean: Array, out: Array) -> None:
    rank, columns = held.directions.shape
    moved = np.empty(mean.size)
    for j in range(mean.size):
        moved[j] = mean[j] - held.anchor[j]
    along = np.dot(moved.reshape(-1, columns), held.directions.T)
    np.dot(np.dot(held.block, along.reshape(-1)).reshape(-1, rank), held.directions, out.reshape(-1, columns))
    for j in range(mean.size):
        out[j] += held.gradient[j] + held.remainder[j] * moved[j]


@kernel
def _add_attack(attack: CompiledAttack, held: HeldTerms, moments: WeightMoments, terms: Array) -> None:
    """Add each contrast's part of G, H, Q and Σσ²R to the rows of `terms`."""
    columns = attack.budgets.size
    means, variances = moments.mean.reshape(-1, columns), moments.variance.reshape(-1, columns)
    by_class = terms.reshape(4, -1, columns)
    mean, variance = np.empty(columns), np.empty(columns)
    p, h = np.empty(columns), np.empty(columns)
    residual = np.empty(columns)
    sides = min(len(means), 2)
    counted = sides - 1.0  # With one score, a contrast has no second side.
    for pair in range(len(attack.pairs)):
        first, second = attack.pairs[pair, 0], attack.pairs[pair, sides - 1]
        for j in range(columns):
            mean[j] = means[first, j] - counted * means[second, j]
            variance[j] = attack.centring * (variances[first, j] + counted * variances[second, j])
        call_linearisation(attack.linearisation_address, (mean, variance, attack.budgets, p, h, residual))
        slope, scatter = held.slopes[pair], max(held.squared_slopes[pair] - held.slopes[pair] ** 2, 0.0)
        for side in range(sides):
            own = attack.pairs[pair, side]
            _add_scaled(p, (1 - 2 * side) * slope, by_class[0, own])
            _add_scaled(h, attack.centring * slope, by_class[1, own])
            _add_scaled(residual, slope * slope, by_class[3, own])
            noise = by_class[2, own]
            for j in range(columns):
                noise[j] += scatter * (h[j] * h[j] * variance[j] + residual[j])


@kernel
def _add_scaled(source: Array, factor: float, target: Array) -> None:
    for j in range(source.size):
        target[j] += factor * source[j]
