"""Mehrotra's predictor-corrector, for any primal-dual interior-point method that can solve its own Newton system."""

from collections.abc import Callable
from typing import TypeVar

D = TypeVar("D")


def predictor_corrector(
    affine: D,
    corrector: Callable[[float, float], D],
    max_step: Callable[[D], float],
    complementarity: Callable[[D, float], float],
) -> tuple[D, float]:
    """The direction and the step length of one iteration.

    Args:
        affine: The predictor: the Newton direction towards μ = 0.
        corrector: From the centring parameter σ and the predictor's step length, the Newton direction towards σμ, with
            the predictor's second-order term.
        max_step: How far a direction can be followed inside the cones.
        complementarity: The total complementarity after a step of a given length along a direction.
    """
    length = min(1.0, max_step(affine))
    ratio = complementarity(affine, length) / complementarity(affine, 0.0)
    direction = corrector(centring(ratio), length)
    return direction, min(1.0, fraction_to_boundary(ratio) * max_step(direction))


def centring(ratio: float) -> float:
    """Mehrotra's σ = (μ_affine/μ)³, from that ratio. The floor is tuned."""
    return min(max(ratio**3, 1e-3), 1.0)


def fraction_to_boundary(ratio: float) -> float:
    """From 0.9 when the predictor gains little, to 0.995 when it leaves almost no complementarity (tuned)."""
    return 1 - min(max(ratio / 5, 0.005), 0.1)
