"""The objective as a function of the coefficients W, which have one row a score, with its smoothing and its dual.

Each row faces some *rivals*: the other classes, or in a regression the two signs of the error. Rival j has a direction
vⱼ, which is a combination of the rows of W, and the lead zᵢⱼ = xᵢ·vⱼ + offsetᵢⱼ + gainᵢ(vⱼ). The objective is

    F(W) = Σᵢ sᵢ f(zᵢ) + ½ Σ λ W²,        f(z) = log(1 + Σⱼ exp zⱼ)   or   ½ (maxⱼ zⱼ)²

Any slopes p ≥ 0 and any mixed attack give f(z) ≥ p·z − f*(p) and gain(v) ≥ displacement·v. So for every W,

    F(W) ≥ Σᵢ sᵢ (pᵢ·offsetᵢ − f*(pᵢ)) + ⟨R, W⟩ + ½ Σ λ W²

where R sums the attacked rows, weighted by sᵢpᵢⱼ. This is a bound on the optimum if R is zero wherever λ is.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, log_softmax

from saddlecast._core.checks import Array, Indices

from .mixtures import Mixture, mix
from .moves import Moves, Strategy

_ROUNDING = 1e-11  # An entry of R this small, beside its column and the slopes, counts as zero.


@dataclass(frozen=True)
class Side:
    """Rows that face the same rivals: those of one class, or all of a regression's."""

    design: Array
    shares: Array
    moves: Moves
    rivals: Array
    """vⱼ is row j of `rivals @ W`."""
    offsets: Array | None = None
    """A regression's ∓y, with a column for each rival. None for a classifier."""


@dataclass(frozen=True)
class Play:
    """The attack on one side, and its rows' losses. The arrays have a column for each rival."""

    strategies: list[Strategy]
    signs: Mixture | None
    """A regression's mixture of the two signs."""
    leads: Array
    losses: Array
    slopes: Array
    duals: Array
    """p·offset − f*(p)."""


@dataclass(frozen=True)
class Point:
    """The objective at W, smoothed with μ = `width`."""

    coefficients: Array
    width: float
    value: float
    plays: list[Play]


@dataclass(frozen=True)
class MixedProblem:
    sides: Sequence[Side]
    attacked: Indices
    """The columns of the design that the moves act on."""
    ridges: Array
    sizes: Array
    """The size of each column, under attack too."""

    @property
    def is_regression(self) -> bool:
        return self.sides[0].offsets is not None

    def evaluate(self, coefficients: Array, centre: Point | None = None, width: float = 0.0) -> Point:
        """By default the exact objective."""
        centres = [None] * len(self.sides) if centre is None else centre.plays
        plays = [self._play(side, coefficients, play, width) for side, play in zip(self.sides, centres, strict=True)]
        risk = sum(float(side.shares @ play.losses) for side, play in zip(self.sides, plays, strict=True))
        return Point(coefficients, width, risk + float((self.ridges * coefficients**2).sum()) / 2, plays)

    def products(self, point: Point) -> Array:
        """R, which is the gradient but for the ridge."""
        total = np.zeros_like(point.coefficients)
        for side, play in zip(self.sides, point.plays, strict=True):
            slopes = side.shares * play.slopes.T
            products = slopes @ side.design
            for j, strategy in enumerate(play.strategies):
                products[j, self.attacked] += slopes[j] @ side.moves.displacements(strategy)
            total += side.rivals.T @ products
        return total

    def hessian(self, point: Point) -> Array:
        """Of the smoothed objective, for the flattened W."""
        scores, width = point.coefficients.shape
        total = np.zeros((scores, width, scores, width))
        for side, play in zip(self.sides, point.plays, strict=True):
            by_rival = self._rivals_hessian(side, play, point.width)
            total += np.einsum("js,jakb,kt->satb", side.rivals, by_rival, side.rivals, optimize=True)
        return total.reshape(scores * width, -1) + np.diag(np.tile(self.ridges, scores))

    def estimate(self, point: Point, products: Array) -> float:
        """The module's lower bound on F, at this W. It is near the optimum's if the gradient is small."""
        coefficients = point.coefficients
        return self._dual_value(point) + float(((products + self.ridges * coefficients / 2) * coefficients).sum())

    def bound(self, point: Point, products: Array) -> float:
        """A lower bound on the optimum, or 0. What rounding leaves of R is charged at the size of this W."""
        free = self.ridges == 0
        left = np.abs(products[:, free])
        if not (left <= _ROUNDING * self.sizes[free] * np.sqrt(2 * point.value)).all():
            return 0.0
        conjugate = (products[:, ~free] ** 2 / self.ridges[~free]).sum() / 2
        rounding = (left * np.abs(point.coefficients[:, free])).sum()
        return max(self._dual_value(point) - float(conjugate + rounding), 0.0)

    def _dual_value(self, point: Point) -> float:
        return sum(float(side.shares @ play.duals) for side, play in zip(self.sides, point.plays, strict=True))

    def _play(self, side: Side, coefficients: Array, centre: Play | None, width: float) -> Play:
        directions = side.rivals @ coefficients
        strategies = [
            side.moves.respond(direction, centre.strategies[j] if centre else None, width)
            for j, direction in enumerate(directions[:, self.attacked])
        ]
        leads = side.design @ directions.T + np.transpose([strategy.gains for strategy in strategies])
        if side.offsets is None:
            logarithms = log_softmax(np.pad(leads, [(0, 0), (1, 0)]), axis=1)
            probabilities = np.exp(logarithms)
            entropies = entr(probabilities).sum(axis=1)
            return Play(strategies, None, leads, -logarithms[:, 0], probabilities[:, 1:], entropies)
        leads += side.offsets
        signs = mix(leads, 1, centre.signs if centre else None, width)
        errors = np.maximum(signs.values, 0)
        slopes = errors[:, None] * signs.weights
        losses = errors**2 / 2
        return Play(strategies, signs, leads, losses, slopes, (slopes * side.offsets).sum(axis=1) - losses)

    def _rivals_hessian(self, side: Side, play: Play, width: float) -> Array:
        """One side's Hessian in its rivals' directions. The axes are rival, column, rival, column."""
        rivals, columns = len(side.rivals), side.design.shape[1]
        moved = np.repeat(side.design[None], rivals, axis=0)
        hessian = np.zeros((rivals, columns, rivals, columns))
        for j, strategy in enumerate(play.strategies):
            moved[j][:, self.attacked] += side.moves.displacements(strategy)
            curvature = side.moves.curvature(strategy, side.shares * play.slopes[:, j])
            hessian[j, :, j][np.ix_(self.attacked, self.attacked)] = curvature / width
        for j, k in itertools.combinations_with_replacement(range(rivals), 2):
            block = moved[j].T * (side.shares * _loss_curvature(play, j, k, width)) @ moved[k]
            hessian[j, :, k] += block
            if j != k:
                hessian[k, :, j] += block.T
        return hessian


def _loss_curvature(play: Play, j: int, k: int, width: float) -> Array:
    """∂²f/∂zⱼ∂zₖ for each row."""
    if play.signs is None:
        return play.slopes[:, j] * (float(j == k) - play.slopes[:, k])
    errors = play.slopes.sum(axis=1)
    weights = play.signs.weights
    at_kink = errors * play.signs.tied[:, 0] / (2 * width)
    return (errors > 0) * weights[:, j] * weights[:, k] + (at_kink if j == k else -at_kink)
