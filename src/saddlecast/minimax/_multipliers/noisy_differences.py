"""Finite differences for values whose noise is known and is far above rounding."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .domain import Domain

# All of these are tuned.
_ATTEMPTS = 16  # Steps tried for each column.
_FIRST_STEP, _LONGEST_STEP = 1e-2, 1e6  # As multiples of the variable's size.
_TRUNCATION = 4  # The ideal step's third-order error, as a multiple of the error from noise.


class _Stencil(NamedTuple):
    """Four offsets in steps, and the weights that turn the values' changes there into derivatives per step."""

    offsets: Array
    slope: Array  # That of the quartic through all five points.
    truncation: Array  # How far the slope of the parabola through the nearest three is from it.
    curvature: Array

    @classmethod
    def through(cls, *offsets: int) -> "_Stencil":
        points = np.array(offsets, dtype=float)
        quartic, parabola = (np.linalg.inv(points[:size, None] ** np.arange(1, size + 1)) for size in (4, 2))
        return cls(points, quartic[0], quartic[0] - np.pad(parabola[0], (0, 2)), quartic[1])


_STENCILS = [_Stencil.through(1, -1, 2, -2), _Stencil.through(1, 2, 3, 4), _Stencil.through(-1, -2, -3, -4)]


class NoisyDifferences:
    """Fourth-order differences inside the box, each with the longest step h that its truncation error allows.

    Noise σ moves a slope by about σ/h. The second-order slope from the same values shows the truncation error, so h is
    adjusted until the two are alike, and their sum is the error of the entry.
    """

    def __init__(self, evaluate: Callable[[Array], Array], domain: Domain) -> None:
        self._evaluate = evaluate
        self._domain = domain
        self._box = domain.box
        self.steps = np.zeros(domain.origin.size)

    def jacobian(self, x: Array, values: Array, noise: Array) -> tuple[Array, Array]:
        """The Jacobian at x, where the functions take these values, and the errors of its entries."""
        jacobian, errors = np.zeros((2, values.size, x.size))
        for index in np.flatnonzero(self._box.lower < self._box.upper).tolist():
            jacobian[:, index], errors[:, index] = self._column(x, values, noise, index)
        return jacobian, errors

    def _column(self, x: Array, values: Array, noise: Array, index: int) -> tuple[Array, Array]:
        size = abs(x[index] - self._domain.origin[index])
        noisy = noise > 0
        room = max(x[index] - self._box.lower[index], self._box.upper[index] - x[index])
        longest = min(room / 4, _LONGEST_STEP * max(size, 1))
        # Values that are rounded to so many digits grow noisier as they grow, so a step may not change them by more.
        allowed = np.maximum(np.maximum(np.abs(values), abs(values.max())), 1e3 * noise) + values.max() - values
        step = min(self.steps[index] or _FIRST_STEP * (size or 1), longest)
        found = None
        for _ in range(_ATTEMPTS):
            try:
                stencil, changes = self._sample(x, values, index, step)
            except NotFiniteError:
                step = longest = step / 10
                continue
            if found is not None and found[0].any() and not changes.any():
                break  # The values are flat at this scale and were not at a longer one, so zero is not their slope.
            slope, truncation = stencil.slope @ changes, np.abs(stencil.truncation @ changes)
            found = slope / step, (2 * np.linalg.norm(stencil.slope) * noise + truncation) / step
            self.steps[index] = step
            # Each of these is proportional to the step, and is 1 at the longest good one.
            excess = np.maximum(truncation / noise - 3 * np.linalg.norm(stencil.truncation), 0)
            ratio = max(
                np.cbrt(excess[noisy].max() / _TRUNCATION),
                2 * np.sqrt((np.abs(stencil.curvature @ changes) / allowed)[noisy].max()),
                min(2 * (np.abs(slope) / allowed)[noisy].max(), 5 * step / size),
            )
            if ratio <= 1.5 and (ratio >= 0.4 or step >= longest):
                break
            if ratio > 1:
                step = longest = step / min(ratio, 100)
            else:
                step = min(step * min(0.7 / ratio, 10 if changes.any() else 100), longest)
        if found is None:
            raise NotFiniteError("The finite-difference Jacobian")
        return found

    def _sample(self, x: Array, values: Array, index: int, step: float) -> tuple[_Stencil, Array]:
        """The first stencil that fits in the box, and the values' changes at its points."""
        for stencil in _STENCILS:
            points = np.tile(x, (stencil.offsets.size, 1))
            points[:, index] += step * stencil.offsets
            inside = self._box.project(points)
            if np.abs(inside - points).max() <= 1e-9 * step:
                return stencil, np.array([self._evaluate(point) for point in inside]) - values
        raise NotFiniteError("The finite-difference Jacobian")
