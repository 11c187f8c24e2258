"""One weight's half of the state equations.

With z standard normal, weight j minimises ½·stiffnessⱼ·w² − (pullⱼ + scatterⱼ·z)·w + thresholdⱼ·|w|.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from saddlecast._core.checks import Array


class WeightLaw(NamedTuple):
    """Each weight's law over samples of n rows."""

    mean: Array
    variance: Array
    response: Array
    """The mean of ∂w/∂pull."""
    nonzero: Array
    """The probability that the weight is not zero."""
    size: Array | None
    """E|w|, under an ℓ∞ attack."""


def shrunk(pull: Array, scatter: Array, stiffness: Array) -> WeightLaw:
    """With no threshold the weights are normal."""
    response = 1 / stiffness
    return WeightLaw(pull * response, (scatter * response) ** 2, response, np.ones_like(pull), None)


def thresholded(pull: Array, scatter: Array, stiffness: Array, threshold: Array) -> WeightLaw:
    """Otherwise each is the difference of two rectified normals, of which at most one is above zero."""
    centres = np.array([pull - threshold, -pull - threshold])
    z = np.clip(centres / (scatter + 1e-150), -30, 30)
    above = ndtr(z)
    density = np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)
    up, down = centres * above + scatter * density
    # In this form a variance keeps its digits beside a large mean.
    variances = above + z * z * above * (1 - above) + z * density * (1 - 2 * above) - density**2
    variance = scatter**2 * variances.sum(axis=0) + 2 * up * down
    nonzero = above.sum(axis=0)
    return WeightLaw(
        mean=(up - down) / stiffness,
        variance=variance / stiffness**2,
        response=nonzero / stiffness,
        nonzero=nonzero,
        size=(up + down) / stiffness,
    )
