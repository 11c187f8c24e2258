"""Jacobians from function values that are exact but for rounding."""

from collections.abc import Callable

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .domain import Domain

EPSILON = float(np.finfo(float).eps)

_RELATIVE_STEP = float(np.cbrt(EPSILON))
_MAX_RELATIVE_STEP = 3e-3  # However few digits a distant origin leaves. Tuned.
_ATTEMPTS = 8  # Steps tried for each column. Tuned.
_RANGE = 1e12  # How much longer than the default a step may grow. Tuned.
_FLAT = 1e-2  # A secant under this fraction of the opposite one marks a flat side. Tuned.


class FiniteDifferences:
    """Second-order finite differences that stay inside the box, with a step for each variable fitted to its effect.

    For values of relative precision ε, the step h = ∛ε·|x| balances the rounding error ε/h against the truncation
    error h². It fails for a variable that is near zero, or far from zero beside its useful range. So h is adjusted
    until the first or the second difference, relative to F, has the size that it has in a well-scaled problem.
    """

    def __init__(self, evaluate: Callable[[Array], Array], domain: Domain) -> None:
        self._evaluate = evaluate
        self._domain = domain
        self._box = domain.box
        self._term_size = 0.0
        self._relative_step = _RELATIVE_STEP
        self.steps = np.zeros(domain.origin.size)

    def jacobian(self, x: Array, values: Array) -> tuple[Array, Array]:
        """The Jacobian at x, where the functions take these values, and the rounding errors of its entries."""
        # Rounding scales with the terms that a value is summed from, and those may be far larger than the value.
        magnitudes = np.maximum(np.abs(values), abs(values.max())) + self._term_size + 1e-300
        jacobian = np.zeros((values.size, x.size))
        for index in np.flatnonzero(self._box.lower < self._box.upper).tolist():
            jacobian[:, index] = self._column(x, values, index, magnitudes)
        terms = np.abs(jacobian) @ self._domain.sizes(x)
        # In an exact fit every function is level with the largest, whose own terms may happen to be zero.
        self._term_size = terms[values.max() - values <= _RELATIVE_STEP * terms].max()
        # Far from zero the variables have fewer digits to spare, which acts as a larger ε.
        lost = np.abs(jacobian) @ np.abs(self._domain.origin)
        precision = EPSILON * (1 + lost.max() / (magnitudes + terms).max())
        self._relative_step = min(float(np.cbrt(precision)), _MAX_RELATIVE_STEP)
        rounding = EPSILON * (np.abs(values) + terms + lost)
        return jacobian, np.outer(rounding, np.where(self.steps > 0, 1 / self.steps, 0.0))

    def _column(self, x: Array, values: Array, index: int, magnitudes: Array) -> Array:
        to_bounds = x[index] - self._box.lower[index], self._box.upper[index] - x[index]
        relative_step = self._relative_step
        size = abs(x[index] - self._domain.origin[index])
        default = relative_step * size
        shortest = 1e3 * EPSILON * abs(x[index])  # x + step keeps three digits of the step.
        longest = min(max(to_bounds) / 2, _RANGE * max(default, relative_step))
        step = self.steps[index] or default or relative_step
        column = None
        for _ in range(_ATTEMPTS):
            step = min(max(step, shortest), longest)
            earlier = column
            try:
                column, second_difference = self._parabola(x, values, index, step, to_bounds)
            except NotFiniteError:
                if column is not None:
                    break
                step = longest = step / 100
                continue
            # Where x and F are both zero, every step looks long. One that a shorter step confirms was short enough.
            shortened = size == 0 and step < self.steps[index]
            if shortened and earlier is not None and np.abs(column - earlier).max() < 1e-4 * np.abs(column).max():
                return earlier
            self.steps[index] = step
            # Each ratio is proportional to the step, and is 1 at the ideal one (derived). The thresholds are tuned.
            # Over 30, the step is cut to make the ratio 1, by at most 1e4 at a time. Under 0.1 it is lengthened to make
            # it 0.3; past the default step, where a weak variable is likelier than a short step, under 3e-3 to 0.03.
            first_ratio = (np.abs(column) * step / magnitudes).max() / relative_step
            second_ratio = np.sqrt((np.abs(second_difference) / magnitudes).max()) / relative_step
            larger_ratio = max(first_ratio, second_ratio)
            if second_ratio > 30 and step > shortest:
                step = longest = step / min(second_ratio, 1e4)
            elif shortest < step < 1e-3 * default and (np.abs(second_difference) > np.abs(column) * step).any():
                step = longest = step / 10  # A step that reaches past a minimum as flat as x⁴'s overstates the slope.
            elif first_ratio > 30 and step > 30 * default and step > shortest:
                step = longest = max(step / min(first_ratio, 1e4), default)
            elif larger_ratio < (0.1 if step < default else 3e-3) and step < longest:
                step *= 0.3 / max(larger_ratio, 1e-4) if step < default else 0.03 / max(larger_ratio, 1e-5)
            else:
                break
        if column is None:
            raise NotFiniteError("The finite-difference Jacobian")
        return column

    def _parabola(
        self, x: Array, values: Array, index: int, step: float, to_bounds: tuple[float, float]
    ) -> tuple[Array, Array]:
        """The slope at x of the parabola through three nearby values, and its second difference over `step`."""
        known: dict[int, tuple[float, Array] | None] = {}

        def secant(count: int) -> tuple[float, Array] | None:
            if count not in known:
                known[count] = None
                if -to_bounds[0] <= count * step <= to_bounds[1]:
                    moved = x.copy()
                    moved[index] += count * step
                    moved = self._box.project(moved)
                    offset = moved[index] - x[index]
                    try:
                        known[count] = (offset, (self._evaluate(moved) - values) / offset) if offset else None
                    except NotFiniteError:
                        return None
            return known[count]

        def fit(near: int, far: int) -> tuple[Array, Array] | None:
            if not ((first := secant(near)) and (second := secant(far)) and first[0] != second[0]):
                return None
            half_curvature = (first[1] - second[1]) / (first[0] - second[0])
            return first[1] - half_curvature * first[0], 2 * half_curvature * step**2

        if not (parabola := fit(1, -1) or fit(1, 2) or fit(-1, -2)):
            raise NotFiniteError("The finite-difference Jacobian")
        # Where the curvature jumps, as at the edge of max(x, 0)², a central difference is only of first order, and
        # gives a flat piece a slope. So a function that is far flatter on one side takes its slope from that side.
        if (ahead := secant(1)) and (behind := secant(-1)):
            for side, own, other in ((1, ahead[1], behind[1]), (-1, behind[1], ahead[1])):
                flat = np.abs(own) + EPSILON * np.abs(values) / step < _FLAT * np.abs(other)
                if flat.any() and (one_sided := fit(side, 2 * side)):
                    parabola[0][flat] = one_sided[0][flat]
        return parabola


def complex_step(call: Callable[[np.ndarray], object], x: Array) -> Array:
    """The Jacobian of an analytic function, Im F(x + ih·eⱼ)/h. Nothing cancels, so any tiny h is exact to rounding."""
    columns = []
    for index, step in enumerate(1e-30 * np.clip(np.abs(x), 1e-30, None)):
        moved = x.astype(complex)
        moved[index] += 1j * step
        values = np.atleast_1d(np.asarray(call(moved)))
        if not np.iscomplexobj(values):
            raise TypeError('With jac="cs", fun must return complex values at a complex point.')
        columns.append(values.imag / step)
    return np.column_stack(columns)
