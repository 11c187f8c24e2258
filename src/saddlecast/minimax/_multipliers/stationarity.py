"""The stationarity measure of a constrained finite maximum, in terms that no change of units can alter."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast.minimax._calls import NotFiniteError

from .differences import EPSILON
from .functions import BudgetExhaustedError
from .points import Linearisation
from .problem import FiniteMaximum

# These are tuned, as are the thresholds in the code below.
_VALUE_FLOOR = 1e-6  # Where the optimal value is zero, this fraction of the functions' local variation is the scale.
_GRADIENT_FLOOR = 1e-3  # Where the gradients vanish too, this fraction of the curvature stands in for them.
_SIZE_FLOOR = 1e-2  # The size of a variable that has gone to zero is this fraction of its first size.
_MAX_PROBES = 20  # The most variables that `probe_coordinates` moves, at one Jacobian each.
_PROBE_FLOATS = 100  # Far from zero, a probe spans at least this many floats.
_USELESS = 0.3  # An accuracy worse than this fraction of the maximum, or of its scale near zero, is no success.
_STALLED_MARGIN = 10  # A stalled run within this factor of the errors from noise has gone as far as it can.
_STALLED_FLOATS = 50  # So has one within this many floats of a solution, far from zero.
_DEVIATIONS = 4  # Noise can hide a change of this many standard deviations.


@dataclass(frozen=True)
class KKTResidual:
    """The relative error in the KKT conditions, and the scales that it is relative to."""

    stationarity: float  # The largest of the gap over `value_scale`, Jᵀy over `gradient_scales`, and `infeasibility`.
    infeasibility: float  # The largest violation, over the constraint's change when x changes by its own size.
    gap: float  # max F − yᵀF + λᵀ|c|, beyond its errors.
    sizes: Array  # How large each variable is.
    function_norms: Array  # The column norms of the functions' Jacobian, weighted by the multipliers.
    column_norms: Array  # The same, with the constraints.
    residual: Array  # What is left of each entry of Jᵀy, beyond its errors.
    curvature: Array  # How much the gradient would change if every variable changed by its own size.
    value_scale: float  # The size of a change in the maximum that counts as 1.
    gradient_scales: Array  # The same for the derivative in each variable.
    rounding: float  # The change in the maximum that rounding can hide.
    noise: float  # The standard deviation of the Lagrangian's value, where that is more than rounding.
    value_range: float  # The change in the maximum that the gap, or a change in x of its own size, would make.
    accuracy: float  # With noise, how far the maximum may be from the least within x's own size, if all is convex.

    @property
    def value_error(self) -> float:
        """The change in the maximum that rounding and noise can hide."""
        return max(self.rounding, _DEVIATIONS * self.noise)


class StationarityTest:
    """The KKT conditions: feasibility, c ≤ 0; complementarity, max F = yᵀF and λc = 0; and 0 ∈ Jᵀ(y, λ) + N_box(x).

    Every scale is taken at the point itself. One taken at the start would pass any point once the start was bad enough.
    What was seen earlier only ever tightens the test.
    """

    def __init__(self, problem: FiniteMaximum, start: Linearisation, multipliers: Array) -> None:
        self._problem = problem
        self._first_sizes = self._recent_sizes = problem.domain.sizes(start.x)
        self._min_sizes = _SIZE_FLOOR * self._first_sizes
        self.roughness = np.inf
        """How far the Lagrangian's change over the latest short probe was from what its gradients predict."""
        self.inconsistent = False
        """Whether a probe has seen values that do not follow their derivatives, as when one term is rounded."""
        self._curvature = self._probe_curvature(start, multipliers)
        self._max_scales = self._curvature.copy()
        self._first_value = start.worst
        self._initial_value = float(np.abs(start.values[: start.cases]).max())
        initial_variation = float(start.function_norms(multipliers) @ self._first_sizes)
        self._initial_scale = self._initial_value + initial_variation or np.inf

    def _sizes(self, x: Array) -> Array:
        """How large each variable is."""
        return np.maximum(self._problem.domain.sizes(x), self._min_sizes)

    def update(self, x: Array, step: Array, gradient_change: Array) -> None:
        """Note a step to x. Its estimate of the curvature costs nothing, and serves until `verify` measures it."""
        sizes = self._problem.domain.sizes(x)
        # A variable that began at the origin has no first size, and takes its largest.
        self._min_sizes = np.where(
            self._first_sizes == 0, np.maximum(self._min_sizes, _SIZE_FLOOR * sizes), self._min_sizes
        )
        self._recent_sizes = np.maximum(sizes, 0.9 * self._recent_sizes)
        if step.any():
            self._curvature = np.abs(gradient_change) / safe_divide(np.abs(step), self._sizes(x)).max()

    def estimate(self, point: Linearisation, multipliers: Array, *, stalled: bool = False) -> KKTResidual:
        """The measure, with no further evaluation. It does not count the errors that rounding or noise explains."""
        problem = self._problem
        sizes = self._sizes(point.x)
        gradient = point.vjp(multipliers)
        function_norms = point.function_norms(multipliers)
        y, constraint_multipliers = np.split(multipliers, [point.cases])
        column_norms = np.hypot(function_norms, point.constraint_norms(constraint_multipliers / np.linalg.norm(y)))
        self._max_scales = np.maximum(self._max_scales, column_norms)

        variation = float(column_norms @ sizes)
        value_scale = self._value_scale(point, sizes, variation)
        gradient_scales = self._gradient_scales(point, function_norms, column_norms)
        # A moved origin shortens the sizes, but not the gaps between floats.
        spacing = (_STALLED_FLOATS if stalled else 1) * EPSILON * np.abs(problem.domain.origin)
        granularity = float(column_norms @ spacing)
        rounding = 4 * EPSILON * (abs(point.worst) + variation) + granularity
        noise = float(multipliers @ problem.noise)
        if noise <= 10 * rounding:
            noise = 0.0

        gap = float(multipliers @ np.abs(point.slacks))
        residual = np.abs(problem.box.tangent(point.x, -gradient))
        error = point.gradient_error(multipliers)
        # A diverging x inflates the rounding error, so the gap's allowance is capped by the problem's initial scale.
        gap_allowance = min(rounding, 1e-6 * self._initial_scale + granularity)
        allowance = np.minimum(error + safe_divide(granularity, sizes), 1e-4 * gradient_scales)
        allowance += self._curvature * (spacing / np.maximum(sizes, spacing + 1e-300)).max()
        accuracy = np.nan
        if noise:
            margin = _STALLED_MARGIN if stalled else 1
            # By convexity, the least maximum within `reach` is at least yᵀF + λᵀc − |Jᵀ(y, λ)|·reach.
            reach = np.maximum.reduce([sizes, *(4 * source.noisy_differences.steps for source in problem.sources)])
            accuracy = gap + 2 * _DEVIATIONS * noise + float((residual + error) @ reach)
            if accuracy < _USELESS * max(abs(point.worst), variation / 10, (self._first_value - point.worst) / 100):
                gap_allowance = margin * _DEVIATIONS * noise
                allowance = margin * (error + np.minimum(safe_divide(gap_allowance, reach), 1e-2 * gradient_scales))
            else:
                gap_allowance = -accuracy
        gap = max(gap - gap_allowance, 0.0)
        residual = np.maximum(residual - allowance, 0.0)

        # Noisy values keep x moving, so the constraints cannot be met to more digits than the values have.
        infeasibility = max(self._infeasibility(point, spacing) - min(float(safe_divide(noise, variation)), 1e-3), 0.0)
        stationarity = float(
            max(safe_divide(gap, value_scale), safe_divide(residual, gradient_scales).max(), infeasibility)
        )
        if not np.isfinite([stationarity, rounding, gradient_scales.max()]).all():
            stationarity = np.inf  # Against an infinite scale, any residual would pass.
        return KKTResidual(
            stationarity=stationarity,
            infeasibility=infeasibility,
            gap=gap,
            sizes=sizes,
            function_norms=function_norms,
            column_norms=column_norms,
            residual=residual,
            curvature=self._curvature,
            value_scale=value_scale,
            gradient_scales=gradient_scales,
            rounding=rounding,
            noise=noise,
            value_range=max(variation, gap),
            accuracy=accuracy,
        )

    def _value_scale(self, point: Linearisation, sizes: Array, variation: float) -> float:
        """|max F|, or the `variation` of F when x changes by its own size if that is less."""
        near_zero = min(_VALUE_FLOOR * variation, self._initial_value)
        scale = min(max(abs(point.worst), near_zero), variation)
        # At a zero residual the slopes vanish with the value, and only the curvature is left to give a scale.
        return max(scale, EPSILON * min(float(self._curvature @ sizes), self._initial_value))

    def _gradient_scales(self, point: Linearisation, function_norms: Array, column_norms: Array) -> Array:
        """Gradients that cancel have their own size as a scale. Those that vanish need the value or the curvature."""
        sizes = self._sizes(point.x)
        distances = self._problem.domain.sizes(point.x)
        # A singularity at zero, as of log x, has enough curvature to pass any gradient, so there it is capped.
        limit = np.where(distances < self._min_sizes, self._initial_scale / distances, np.inf)
        floor = safe_divide(abs(point.worst), sizes) + np.minimum(_GRADIENT_FLOOR * self._curvature, limit)
        # A variable that only the constraints contain has no curvature once λ vanishes, and borrows the others'.
        borrowing = (function_norms == 0) & (column_norms > 0) & (sizes > 0)
        floor += np.where(borrowing, _GRADIENT_FLOOR * (self._curvature @ sizes) / sizes, 0.0)
        return column_norms + np.minimum(self._max_scales, floor)

    def _infeasibility(self, point: Linearisation, spacing: Array) -> float:
        """The largest relative violation, beyond rounding and noise."""
        violations = point.violations
        if not violations.any():
            return 0.0
        slopes = abs(point.normals)
        sizes = np.maximum(self._problem.domain.sizes(point.x), _SIZE_FLOOR * self._recent_sizes)
        # The solves mix the variables' rounding errors. The cap stops one that has run away from excusing the rest.
        rounding = slopes @ (min(EPSILON * sizes.max(), 1e-9) + spacing)
        errors = np.maximum(rounding, _DEVIATIONS * self._problem.noise[point.cases :])
        return float(safe_divide(np.maximum(violations - errors, 0.0), slopes @ sizes + violations).max())

    def verify(self, point: Linearisation, multipliers: Array) -> KKTResidual:
        """The measure, with the curvature measured at this very point."""
        self._curvature = self._probe_curvature(point, multipliers)
        return self.estimate(point, multipliers)

    def probe_coordinates(self, point: Linearisation, multipliers: Array, tol: float) -> KKTResidual:
        """`verify`, for a stalled run. A variable that began at its optimum has shown no gradient to compare with.

        So the few that fail are each moved downhill, just far enough to gain tol² of the value's scale. If the slope
        has changed sign, its curvature h gives the variable the scale √(h·value_scale). With noise, no slope can
        show that, and the margin is widened instead.
        """
        problem, kkt = self._problem, self.verify(point, multipliers)
        if kkt.noise:
            return self.estimate(point, multipliers, stalled=True)
        descent = problem.box.tangent(point.x, -point.vjp(multipliers))
        failing = np.flatnonzero(np.abs(descent) > tol * kkt.gradient_scales)
        for index in failing if failing.size <= _MAX_PROBES else ():
            step, x = tol**2 * kkt.value_scale / descent[index], point.x.copy()
            x[index] += step
            with suppress(NotFiniteError):
                slope = problem.at(problem.box.project(x)).vjp(multipliers)[index]
                if slope * step > 0:
                    scale = np.sqrt((slope + descent[index]) / step * kkt.value_scale)
                    self._max_scales[index] = max(self._max_scales[index], scale)
        return self.estimate(point, multipliers, stalled=True)

    def _probe_curvature(self, point: Linearisation, multipliers: Array) -> Array:
        """How much the gradient would change if every variable changed by its own size, from one short step."""
        problem, sizes = self._problem, self._sizes(point.x)
        steps = [source.differences.steps for source in problem.sources if source.differenced]
        lengths = np.minimum(np.max(steps, axis=0), 1e-3 * sizes) if steps else 1e-8 * sizes
        lengths = np.maximum(lengths, _PROBE_FLOATS * EPSILON * np.abs(problem.domain.origin))
        x = problem.box.project(point.x + problem.random_step(point.x, lengths))
        self.roughness = np.inf
        if np.array_equal(x, point.x) or (steps and problem.noise.any()):
            return np.zeros_like(x)
        gradient, step = point.vjp(multipliers), x - point.x
        try:
            probe = problem.at(x)
            change = probe.vjp(multipliers) - gradient
            self.inconsistent = self.inconsistent or _inconsistent(
                point, probe, multipliers, np.maximum(sizes, np.abs(x))
            )
        except (NotFiniteError, BudgetExhaustedError):
            return np.zeros_like(x)
        if (probe.values != point.values)[multipliers > 0].all():
            self.roughness = abs(float(multipliers @ (probe.values - point.values) - (gradient + change / 2) @ step))
        # A gradient that vanishes over so short a step belongs to a singularity, not to a minimum.
        change[np.abs(gradient + change) < 1e-2 * np.abs(gradient)] = 0
        return np.abs(change) / safe_divide(np.abs(step), np.maximum(sizes, np.abs(step))).max()


def _inconsistent(point: Linearisation, probe: Linearisation, multipliers: Array, sizes: Array) -> bool:
    """Whether the values' change over a short step is far from the trapezoid rule's, given rounding."""
    changes = probe.values - point.values
    weights = np.where(changes < 0, -multipliers, multipliers)  # With one sign, errors would cancel as the slopes do.
    slopes = (point.vjp(weights) + probe.vjp(weights)) / 2
    error = abs(weights @ changes - slopes @ (probe.x - point.x))
    return bool(error > 1e3 * EPSILON * (multipliers @ np.abs(point.values) + np.abs(slopes) @ sizes))


def safe_divide(top: Array | float, bottom: Array | float) -> Array:
    """A quotient in which 0/0 is 0."""
    return np.where(np.equal(top, 0), 0.0, np.divide(top, bottom))
