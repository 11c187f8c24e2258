"""The standard normal law, for kernels."""

import math

from saddlecast._kernels.jit import kernel

MEAN_ABS = math.sqrt(2 / math.pi)
"""E|z|, the constant c of the least-squares theory."""


@kernel
def norm_pdf(z: float) -> float:
    return math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


@kernel
def norm_cdf(z: float) -> float:
    """Φ(z), accurate far into the lower tail."""
    return 0.5 * math.erfc(-z / math.sqrt(2))


@kernel
def folded(mean: float, std: float) -> tuple[float, float, float]:
    """For r ~ N(mean, std²): E|r|, E sign(r), and the density of r at zero."""
    density, sign = norm_pdf(mean / std), math.erf(mean / std / math.sqrt(2))
    return 2 * std * density + mean * sign, sign, density / std
