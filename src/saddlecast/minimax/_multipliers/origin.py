"""Telling when a variable's distance from the origin says nothing of its scale, as for a Unix time.

A variable is far out if, near the point, the problem changes its shape within a small fraction of the variable's size.
A tolerance that is relative to that size would overlook the shape, and so would a finite difference.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from saddlecast._core.checks import Array

from .differences import EPSILON
from .points import Linearisation
from .stationarity import KKTResidual, safe_divide

# These are tuned.
_FAR = 1e-3  # The small fraction.
_FLAT = 1e-3  # A slope that changes by less than this fraction of itself, over the variable's size, has no curvature.
_CANCELLED = 0.03  # The most that slopes which cancel leave of themselves.
_VANISHED = 1e-11  # A slope under this fraction of its change over the variable's size is none.
_EXACT = 1e-14  # A gap under this fraction of the functions' range owes nothing to the tolerance.
_LEAST_SIZE = 1e-6  # As a fraction of |x|. The default tolerance of such a size is about the rounding error of x.


def origin_at_start(start: Linearisation, kkt: KKTResidual, origin: Array) -> Array:
    """The origin, moved onto the start for each variable that is far out."""
    far = _sharply_curved(start, kkt) | _near_kinks(start, kkt)
    return np.where(far, start.x, origin)


def origin_at_end(point: Linearisation, kkt: KKTResidual, origin: Array) -> Array:
    """The origin, moved next to a would-be solution for each variable that has travelled far out.

    Every solution is near its active kinks, so here they count only where no curvature gives a scale. And curvature
    looks sharp beside slopes that vanish, as those of an exact fit do, so it counts only beside slopes that cancel.
    """
    flat = kkt.curvature <= _FLAT * kkt.column_norms
    cancelling = (kkt.residual < _CANCELLED * kkt.column_norms) & (kkt.column_norms > _VANISHED * kkt.curvature)
    inexact = kkt.infeasibility > 0 or kkt.gap > _EXACT * kkt.value_range
    far = (inexact & flat & _near_kinks(point, kkt)) | (cancelling & _sharply_curved(point, kkt))
    least_sizes = _LEAST_SIZE * np.abs(point.x)
    return np.where(far & (least_sizes < _FAR * kkt.sizes), point.x - least_sizes, origin)


def _sharply_curved(point: Linearisation, kkt: KKTResidual) -> NDArray[np.bool_]:
    """Whether both the slope and the maximum double within the small fraction."""
    slope_doubles = kkt.column_norms < _FAR * kkt.curvature
    value_doubles = abs(point.worst) < _FAR**2 * kkt.curvature * kkt.sizes
    return slope_doubles & value_doubles


def _near_kinks(point: Linearisation, kkt: KKTResidual) -> NDArray[np.bool_]:
    """Whether half of the rows that hold a variable come to bind within the small fraction.

    The functions count as one row, which binds when the least of them does. A row that binds exactly has no vote.
    """
    slopes = sparse.vstack([sparse.csr_array(kkt.function_norms[None]), abs(sparse.csr_array(point.normals))])
    slacks = np.append(point.slacks[: point.cases].max(), np.abs(point.slacks[point.cases :]))
    fractions = safe_divide(slacks, slopes @ kkt.sizes)
    holds = (slopes > 0).astype(float)
    voters = (fractions > 4 * EPSILON) @ holds
    near_voters: Array = ((fractions > 4 * EPSILON) & (fractions < _FAR)) @ holds
    return (near_voters > 0) & (2 * near_voters >= voters)
