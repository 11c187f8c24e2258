"""The constraint ‖v‖* ≤ t on an epigraph variable t, with its multiplier λ and its dual vector z, ‖z‖ ≤ λ.

The centring condition tλ − v·z = μ, linearised in Nesterov and Todd's scaling, leaves only dv and dλ unknown:

    dt = gradient·dv − smoothing·dλ + t₀
    dz = curvature·(dv − rank_one·gradient (gradient·dv)) + gradient·dλ + z₀
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._norms import L2, Linf, Norm
from saddlecast._solvers.design.matrix import Mask


@dataclass(slots=True)
class ConeStep:
    """A step of a cone's primal point and of its dual point, in the cone's own coordinates."""

    primal: Array
    dual: Array


@dataclass(slots=True)
class RightSide:
    """t₀ and z₀ of the module's two equations."""

    epigraph: Array
    dual_vector: Array


class ConicPair:
    """A primal and a dual point inside a symmetric cone. They start on the central path, at complementarity μ·share."""

    _primal: Array
    _dual: Array
    _barrier_weight: float  # Of each eigenvalue's logarithm.

    def max_steps(self, step: ConeStep) -> tuple[float, float]:
        """How far the primal and the dual point can follow the step and stay inside."""
        primal = self._eigenvalues(self._primal, step.primal)
        dual = self._eigenvalues(self._dual, step.dual)
        return float(1 / max(-primal.min(), 1e-3)), float(1 / max(-dual.min(), 1e-3))

    def complementarity(self, step: ConeStep | None = None, length: float = 0.0) -> float:
        """The inner product of the two points: as they are, or after a step of this length."""
        if step is None:
            return self._inner(self._primal, self._dual)
        return self._inner(self._primal + length * step.primal, self._dual + length * step.dual)

    def barrier_change(self, step: ConeStep, length: float) -> float:
        """The change in the primal log barrier, for μ = 1."""
        return -self._barrier_weight * float(np.log1p(length * self._eigenvalues(self._primal, step.primal)).sum())

    def advance(self, step: ConeStep, primal_length: float, dual_length: float) -> None:
        self._primal += primal_length * step.primal
        self._dual += dual_length * step.dual

    def _inner(self, primal: Array, dual: Array) -> float:
        return float(primal @ dual)

    def _eigenvalues(self, point: Array, step: Array) -> Array:
        """Those of a step relative to a point."""
        return step / point

    def _centred_products(self, mu: float, affine: ConeStep | None) -> Array | float:
        """What each product of a slack and its multiplier aims at, less Mehrotra's term for the affine step."""
        target = mu * self._barrier_weight
        return target if affine is None else target - affine.primal * affine.dual


class Orthant(ConicPair):
    """Slacks s ≥ 0 with their multipliers λ. The linearised sλ = μ gives λ + dλ = `centred_multipliers` − (λ/s) ds."""

    def __init__(self, slacks: Array, mu: float, barrier_weight: float) -> None:
        self._primal = slacks
        self._dual = mu * barrier_weight / slacks
        self._barrier_weight = barrier_weight

    @property
    def multipliers(self) -> Array:
        return self._dual

    @property
    def scaling(self) -> Array:
        return self._dual / self._primal

    def centred_multipliers(self, mu: float, affine: ConeStep | None) -> Array:
        return self._centred_products(mu, affine) / self._primal

    def step(self, ds: Array, centred: Array) -> ConeStep:
        return ConeStep(ds, centred - self.scaling * ds - self._dual)


class Cone(ConicPair, ABC):
    """The points (t, v) and (λ, −z) of the module's constraint."""

    gradient: Array
    smoothing: Array
    curvature: Array | float
    rank_one = 0.0

    @property
    def epigraph(self) -> Array:
        return self._primal[:1]

    @property
    def multiplier(self) -> Array:
        return self._dual[:1]

    @property
    def dual_vector(self) -> Array:
        return -self._dual[1:]

    @abstractmethod
    def linearise(self) -> None:
        """Set the coefficients of the module's two equations."""

    @abstractmethod
    def right_side(self, mu: float, affine: ConeStep | None) -> RightSide:
        """For the target μ, with Mehrotra's second-order term if the affine step is given."""

    @abstractmethod
    def step(self, dv: Array, dl: Array | float, right_side: RightSide) -> ConeStep:
        """The whole step that goes with dv and dλ."""

    def vanishing(self, affine: ConeStep) -> Mask:
        """Which entries of v are zero at the optimum, as far as the affine step tells."""
        return np.zeros(len(self.gradient), dtype=bool)


class AbsoluteValueCones(Cone):
    """|vᵢ| ≤ tᵢ for each i, stored as the positive numbers t ∓ v and (λ ± z)/2 so that small ones keep their digits."""

    def __init__(
        self, v: Array, multiplier: Array | float, mu: float, share: float, weights: Array | None = None
    ) -> None:
        self._weights = np.ones_like(v) if weights is None else weights
        self._barrier_weight = share / float(self._weights.sum()) / 2
        half = mu * self._barrier_weight / multiplier
        far = half + np.hypot(half, v) + np.abs(v)  # t + |v|
        near = half + half**2 / (far - half)  # t − |v|
        self._primal = np.where(v > 0, [near, far], [far, near])
        self._dual = mu * self._barrier_weight / self._primal

    @property
    def epigraph(self) -> Array:
        return (self._primal[0] + self._primal[1]) / 2

    @property
    def multiplier(self) -> Array:
        return self._dual[0] + self._dual[1]

    @property
    def dual_vector(self) -> Array:
        return self._dual[0] - self._dual[1]

    def linearise(self) -> None:
        upper, lower = self._dual / self._primal
        self.smoothing = 1 / (upper + lower)
        self.gradient = (upper - lower) * self.smoothing
        self.curvature = 4 * upper * self.smoothing * lower

    def right_side(self, mu: float, affine: ConeStep | None) -> RightSide:
        if mu == 0:
            upper, lower = -self._dual
        else:
            upper, lower = self._centred_products(mu, affine) / self._primal - self._dual
        total = upper + lower
        return RightSide(self.smoothing * total, upper - lower - self.gradient * total)

    def step(self, dv: Array, dl: Array | float, right_side: RightSide) -> ConeStep:
        dt = self.gradient * dv - self.smoothing * dl + right_side.epigraph
        dz = self.curvature * dv + self.gradient * dl + right_side.dual_vector
        primal = np.empty_like(self._primal)
        np.subtract(dt, dv, out=primal[0])
        np.add(dt, dv, out=primal[1])
        dual = np.empty_like(self._dual)
        np.add(dl, dz, out=dual[0])
        np.subtract(dl, dz, out=dual[1])
        dual /= 2
        return ConeStep(primal, dual)

    def vanishing(self, affine: ConeStep) -> Mask:
        # Tapia's indicator: the affine step takes both t − v and t + v more than half way to zero.
        return (affine.primal / self._primal).max(axis=0) < -0.5

    def _inner(self, primal: Array, dual: Array) -> float:
        return float(((primal * dual) @ self._weights).sum())


class SecondOrderCone(Cone):
    """‖v‖₂ ≤ t."""

    def __init__(self, v: Array, multiplier: float, mu: float, share: float) -> None:
        self._barrier_weight = share / 2
        half = mu * self._barrier_weight / multiplier
        t = half + np.hypot(half, np.linalg.norm(v))
        self._primal = np.append(t, v)
        self._dual = multiplier / t * _reflect(self._primal)

    def linearise(self) -> None:
        primal_size = np.sqrt(_determinant(self._primal))
        dual_size = np.sqrt(_determinant(self._dual))
        primal = self._primal / primal_size
        dual = self._dual / dual_size
        w = (dual + _reflect(primal)) / np.sqrt(2 + 2 * primal @ dual)
        corner = 2 * w[0] ** 2
        self._scaling_point = w
        self.curvature = dual_size / primal_size
        self.smoothing = np.array([1 / (self.curvature * (corner - 1))])
        self.gradient = -2 * w[0] / (corner - 1) * w[1:]
        self.rank_one = 1 - 1 / corner

    def right_side(self, mu: float, affine: ConeStep | None) -> RightSide:
        residual = 2 * mu * self._barrier_weight / _determinant(self._primal) * _reflect(self._primal) - self._dual
        if affine is not None:
            residual -= self._second_order_term(affine)
        return RightSide(self.smoothing * residual[0], -residual[1:] - self.gradient * residual[0])

    def step(self, dv: Array, dl: Array | float, right_side: RightSide) -> ConeStep:
        along = self.gradient @ dv
        dt = along - self.smoothing * dl + right_side.epigraph
        dz = self.curvature * (dv - self.rank_one * along * self.gradient) + self.gradient * dl + right_side.dual_vector
        return ConeStep(np.append(dt, dv), np.append(dl, -dz))

    def _second_order_term(self, affine: ConeStep) -> Array:
        """The Jordan product of the two scaled steps, divided by the scaled point."""
        w = self._scaling_point
        primal_step = _rotate(w, affine.primal)
        dual_step = _rotate(_reflect(w), affine.dual)
        point = _rotate(w, self._primal)
        tail = primal_step[0] * dual_step[1:] + dual_step[0] * primal_step[1:]
        head = (point[0] * (primal_step @ dual_step) - point[1:] @ tail) / _determinant(self._primal)
        return _rotate(w, np.append(head, (tail - head * point[1:]) / point[0]))

    def _eigenvalues(self, point: Array, step: Array) -> Array:
        size = np.sqrt(_determinant(point))
        relative = _rotate(_reflect(point) / size, step) / size
        return relative[0] + np.array([-1, 1]) * np.linalg.norm(relative[1:])


CONES: dict[Norm, Callable[[Array, float, float, float], Cone]] = {L2(): SecondOrderCone, Linf(): AbsoluteValueCones}
"""The epigraph of each attack's dual norm."""


def _reflect(point: Array) -> Array:
    return np.append(point[0], -point[1:])


def _determinant(point: Array) -> float:
    length = np.linalg.norm(point[1:])
    return (point[0] - length) * (point[0] + length)


def _rotate(axis: Array, point: Array) -> Array:
    """The hyperbolic rotation that takes (1, 0) to `axis`, applied to `point`."""
    along = axis[1:] @ point[1:]
    return np.append(axis[0] * point[0] + along, point[1:] + (point[0] + along / (1 + axis[0])) * axis[1:])
