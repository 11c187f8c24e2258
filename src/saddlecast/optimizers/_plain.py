"""Plain SGD: its step, and the SDE and the moment equations that it tends to as d grows.

Equation numbers are those of Sabelli (arXiv:2607.00207).
"""

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import inlined, kernel
from saddlecast._norms import CompiledNorm


@inlined
def sgd_step(
    attack: CompiledNorm,
    x: Array,
    row: NDArray[np.floating],
    length: float,
    shrinkage: float,
    decay: float,
    dual_norm: float,
) -> float:
    """X ← X − length·row − shrinkage·∂‖X‖* − decay·X, which is equation 12. Returns the new ‖X‖*."""
    for j in range(attack.size, x.size):
        x[j] -= length * row[j]
    total = 0.0
    for j in range(attack.size):
        moved = attack.shrunk(x[j], shrinkage, decay, dual_norm) - length * row[j]
        x[j] = moved
        total += attack.summand(moved)
    return attack.from_sum(total)


@inlined
def sde_step(x: Array, gradient: Array, noise: Array, length: float) -> None:
    """dX = −γ·G dt + γ·√Q dB, which is equation 27, by the Euler–Maruyama method. `length` is γ·dt."""
    for j in range(x.size):
        x[j] -= length * (gradient[j] + noise[j])


@kernel
def moment_slopes(gradient: Array, noise: Array, decay: Array, rate: float, speed: float, out: Array) -> None:
    """dm/dτ = −G and then dC/dτ = γ·Q − (AC + CA), in the integrated rate τ = ∫γ dt, each times `speed`."""
    for j in range(gradient.size):
        out[j] = -speed * gradient[j]
    covariance_slopes = out[gradient.size :]
    for j in range(noise.size):
        covariance_slopes[j] = speed * (rate * noise[j] - decay[j])
