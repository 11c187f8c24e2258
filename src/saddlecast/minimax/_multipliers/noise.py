"""The noise in a function's values, from samples along a line. The thresholds are tuned."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .differences import EPSILON

Line = Callable[[float], Array]
"""The values at a distance along a line. At distance 1, each variable has changed by about its own size."""

# Irregular, since rounding keeps evenly spaced values evenly spaced; and away from 0, where a kink is likeliest.
_NODES = 0.2 + 0.8 * (np.arange(12) + 0.8 * (np.arange(12) ** 2 * np.sqrt(2) % 1)) / 12
# An orthonormal basis of what no cubic can fit: the discrete orthogonal polynomials of degrees 4 to 11.
_RESIDUALS = np.linalg.qr(np.vander(_NODES - _NODES.mean(), increasing=True))[0][:, 4:].T
HALVINGS = 24


def scatter(along: Line, watched: NDArray[np.bool_], shortest: float, longest: float) -> Array:
    """The standard deviation of each value about a cubic, on the shortest stretch of the line over which it changes.

    It is zero where rounding to float64 explains it, or a smooth curve such as x⁴: noise is alike in all degrees.

    Args:
        along: The line.
        watched: The values that matter. The stretch grows tenfold until each of them changes from point to point.
        shortest: The first stretch.
        longest: The stretch after which a value that has not changed is taken for a constant.
    """
    origin = along(0.0)
    noise = np.zeros_like(origin)
    pending = np.ones_like(watched)  # The values whose scatter is still to be measured.
    moved = np.zeros_like(watched)  # Those that have changed on some stretch.
    flat = np.zeros_like(watched)  # Those that did not change on the shortest one.
    edge = 0.0  # The stretch on which a flat value first changed.
    stretch = shortest
    with suppress(NotFiniteError):
        while stretch <= longest and (pending & watched).any():
            changed = pending & (along(stretch) != origin)
            if stretch == shortest:
                flat = watched & ~changed
            elif not edge and changed[flat].any():
                edge = stretch
            if ((changed | moved) & pending & watched).any():
                changes = np.array([along(stretch * node) for node in _NODES]) - origin
                squares = (_RESIDUALS @ changes) ** 2
                overall, high_degrees = np.sqrt(squares.mean(axis=0)), np.sqrt(squares[4:].mean(axis=0))
                deviation = np.where(high_degrees > 0.03 * overall, overall, 0.0)
                # Rounding affects the values, and through their slopes the points too.
                rounding = EPSILON * (np.abs(origin) + np.abs(changes).max(axis=0) / stretch)[watched].max()
                noise = np.where(pending & (deviation > 100 * rounding), np.maximum(noise, deviation), noise)
                levels = 1 + np.count_nonzero(np.diff(np.sort(changes, axis=0), axis=0), axis=0)
                pending, moved = pending & ~moved & (levels < 6), moved | changed
            stretch *= 10
        if noise[flat].any() and not _ends_in_a_jump(lambda distance: along(distance)[flat], origin[flat], edge):
            noise[flat] = 0.0
    return noise


def _ends_in_a_jump(along: Line, origin: Array, high: float) -> bool:
    """Whether a flat stretch ends in a jump, as rounding makes it, or continuously, as that of max(x, 0)² does."""
    low, sizes = 0.0, [np.abs(along(high) - origin).max()]
    for _ in range(HALVINGS):
        size = np.abs(along(middle := (low + high) / 2) - origin).max()
        low, high = (low, middle) if size else (middle, high)
        sizes.append(size or sizes[-1])
    return bool(sizes[-1] > max(sizes[HALVINGS // 2] / 2, 100 * EPSILON * np.abs(origin).max()))
