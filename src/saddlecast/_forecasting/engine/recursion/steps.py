"""The compiled steps of the recursion, between two passes over the data."""

from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import borrowed, kernel
from saddlecast._norms.attack import CompiledAttack, call_linearisation
from saddlecast.optimizers import Moments, UpdateRule, find_step_sizes, step_covariances, take_step


class HeldTerms(NamedTuple):
    """The data's terms at the last pass. Until the next, its gradient follows a low-rank plus diagonal Hessian."""

    anchor: Array  # The mean at that pass.
    gradient: Array
    curvature: Array
    noise: Array  # Q_data
    epoch_noise: Array  # q, the standard deviation of the mean of as many independent samples as there are rows.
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
    epoch: int  # Its steps, or 0 if samples are drawn with replacement.
    moments: Moments
    responses: Array  # Of the weights and the buffers to a constant gradient q, since the epoch began.
    step_sizes: Array


@kernel
def advance(recursion: Recursion, held: HeldTerms, first_step: int, rates: Array) -> None:
    """Take a step at each of these learning rates."""
    recursion, held = borrowed(recursion), borrowed(held)
    rule, moments, sizes, size = recursion.rule, recursion.moments, recursion.step_sizes, recursion.step_sizes.size
    terms, covariances, squares = np.empty((4, size)), np.empty((3, size)), np.empty(size)
    gradient, curvature, noise, residual = terms[0], terms[1], terms[2], terms[3]
    for k in range(rates.size):
        data_gradient(held, moments.mean, gradient)
        for j in range(size):
            gradient[j] += recursion.penalties[j] * moments.mean[j]
            curvature[j], noise[j], residual[j] = held.curvature[j] + recursion.penalties[j], held.noise[j], 0.0
        _add_attack(recursion.attack, held, moments, terms)
        for j in range(size):
            covariances[0, j], covariances[1, j] = (
                curvature[j] * moments.variance[j],
                curvature[j] * moments.covariance[j],
            )
            covariances[2, j] = curvature[j] * covariances[0, j] + noise[j] / recursion.batch_size
        if recursion.epoch:
            _remove_epoch_mean(recursion, held.epoch_noise, first_step + k, curvature, covariances)
        for j in range(size):
            squares[j] = max(covariances[2, j] + residual[j], 0.0)
            covariances[2, j] += rule.white_share * residual[j]
        find_step_sizes(rule, rates[k], first_step + k + 1, gradient, squares, moments.memory, sizes)
        take_step(rule, rates[k], sizes, gradient, moments.mean, moments.buffer_mean)
        step_covariances(rule, rates[k], sizes, covariances, moments)
        if recursion.epoch:
            for j in range(size):
                squares[j] = curvature[j] * recursion.responses[0, j] + held.epoch_noise[j]
            take_step(rule, rates[k], sizes, squares, recursion.responses[0], recursion.responses[1])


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
def _add_attack(attack: CompiledAttack, held: HeldTerms, moments: Moments, terms: Array) -> None:
    """Add each contrast's part of G, H, Q and Σσ²R to the rows of `terms`."""
    columns = attack.budgets.size
    means, variances = moments.mean.reshape(-1, columns), moments.variance.reshape(-1, columns)
    by_class, scratch = terms.reshape(4, -1, columns), np.empty((5, columns))
    mean, variance, p, h, residual = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for pair in range(len(attack.pairs)):
        sides = min(len(means), 2)
        first, second, counted = attack.pairs[pair, 0], attack.pairs[pair, sides - 1], sides - 1.0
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


@kernel
def _remove_epoch_mean(recursion: Recursion, q: Array, step: int, curvature: Array, covariances: Array) -> None:
    """The sampling errors of a shuffled epoch sum to zero, so subtract the response to their mean."""
    of_weight, of_buffer, kept = recursion.responses[0], recursion.responses[1], 1.0 * (step % recursion.epoch > 0)
    for j in range(q.size):
        of_weight[j], of_buffer[j] = kept * of_weight[j], kept * of_buffer[j]
        covariances[0, j] -= q[j] * of_weight[j]
        covariances[1, j] -= q[j] * of_buffer[j]
        covariances[2, j] -= q[j] * (2 * curvature[j] * of_weight[j] + q[j])
