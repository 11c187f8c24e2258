"""The geometry of the probability simplex, for every row of an array at once."""

import math

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array


def project_simplex(points: Array) -> Array:
    """The projection max(v − τ, 0) along the last axis, with τ = maxₖ (the sum of the k largest entries − 1)/k."""
    # The answer ignores a common shift. Removing it first keeps the sum at one when the entries are huge.
    shifted = np.maximum(points - points.max(axis=-1, keepdims=True), -1.0)
    sums = np.sort(shifted, axis=-1)[..., ::-1].cumsum(axis=-1)
    threshold = ((sums - 1) / np.arange(1, points.shape[-1] + 1)).max(axis=-1, keepdims=True)
    return np.maximum(shifted - threshold, 0.0)


def project_tangent(directions: Array, support: NDArray[np.bool_]) -> Array:
    """The projection onto the tangent cone {d: Σd = 0, and d ≥ 0 outside `support`}, along the last axis."""
    size = support.sum(axis=-1, keepdims=True)
    centred = directions - np.where(support, directions, 0.0).sum(axis=-1, keepdims=True) / size
    sums = np.sort(np.where(support, 0.0, np.maximum(centred, 0.0)), axis=-1)[..., ::-1].cumsum(axis=-1)
    threshold = (sums / (size + np.arange(1, directions.shape[-1] + 1))).max(axis=-1, keepdims=True)
    return np.where(support, centred - threshold, np.maximum(centred - threshold, 0.0))


def project_capped_simplex(points: Array, cap: float) -> Array:
    """The projection clip(v − τ, 0, cap) along the last axis, with the τ that makes it sum to one."""
    # τ is within `cap` of the ⌈1/cap⌉-th largest entry. Working from that entry keeps huge ones from costing digits.
    rank = min(math.ceil(1 / cap), points.shape[-1])
    pivot = np.partition(points, -rank, axis=-1)[..., -rank, None]
    shifted = np.clip(points - pivot, -cap, cap)
    return _clip_to_sum(shifted, np.zeros_like(shifted), np.full_like(shifted, cap), total=1.0)


def project_capped_tangent(directions: Array, empty: NDArray[np.bool_], full: NDArray[np.bool_]) -> Array:
    """The projection onto the cone {d: Σd = 0, d ≥ 0 where `empty`, d ≤ 0 where `full`}, along the last axis."""
    centred = directions - directions.mean(axis=-1, keepdims=True)
    unreached = 4 * np.abs(centred).max(
        axis=-1, keepdims=True
    )  # τ lies among the entries, so no |d − τ| is this large.
    return _clip_to_sum(centred, np.where(empty, 0.0, -unreached), np.where(full, 0.0, unreached), total=0.0)


def _clip_to_sum(points: Array, lower: Array, upper: Array, *, total: float) -> Array:
    """clip(v − τ, lower, upper), summing to `total`.

    The sum falls piecewise linearly in τ, with a kink where an entry leaves its upper limit or reaches its lower one.
    Sorting the kinks finds the piece (Helgason, Kennington and Lall, 1980).
    """
    kinks = np.concatenate([points - upper, points - lower], axis=-1)
    order = kinks.argsort(axis=-1, kind="stable")
    kinks = np.take_along_axis(kinks, order, axis=-1)
    free_after_kink = np.where(order < points.shape[-1], 1, -1).cumsum(axis=-1)[..., :-1]
    falls = free_after_kink * np.diff(kinks, axis=-1)
    excess_at_kink = upper.sum(axis=-1, keepdims=True) - total - (falls.cumsum(axis=-1) - falls)
    piece = np.maximum((excess_at_kink > 0).sum(axis=-1, keepdims=True) - 1, 0)
    start, excess, free = (
        np.take_along_axis(each, piece, axis=-1) for each in (kinks, excess_at_kink, free_after_kink)
    )
    return np.clip(points - (start + excess / np.maximum(free, 1)), lower, upper)
