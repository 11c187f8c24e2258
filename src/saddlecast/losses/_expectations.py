"""What a loss averages to over one Gaussian class, under each way of making its targets."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from saddlecast._kernels.jit import address_of, caller, kernel

from ._loss import PARAMETERS, CompiledLoss, Loss, Parameters, moments
from ._normal import norm_cdf
from ._quadrature import normal_expectation
from ._user_function import UserFunction, call_user_function


class ScoreLaw(NamedTuple):
    """The joint normal law of the teacher's score u* and the error u − u*. With hard labels u* is zero."""

    error_mean: float
    error_variance: float
    covariance: float
    teacher_mean: float
    teacher_variance: float


class Expected(NamedTuple):
    """Expectations under attack, with g the loss's slope at the attacked score."""

    risk: float
    slope: float  # ω = E g
    curvature: float  # α = E ∂g/∂u
    abs_slope: float  # σ = E |g|
    squared_slope: float  # I = E g²
    joint_curvature: float  # α + β = E (∂g/∂u + ∂g/∂u*), which is zero for a loss of the residual
    accuracy: float  # The probability that the attacked score has the target's sign.


class Supervision(NamedTuple):
    """A loss, and how its targets arise."""

    loss: CompiledLoss
    noise_std: float
    link_address: int  # Zero where the target is the teacher's score plus the noise.
    integral_address: int  # Zero where the loss's own moments are enough.


Seven = tuple[float, float, float, float, float, float, float]
_FLOAT, _INT = types.float64, types.int64
_INTEGRAL = types.UniTuple(_FLOAT, 7)(types.UniTuple(_FLOAT, 5), _FLOAT, _FLOAT, _INT, _INT, PARAMETERS)
_call_integral = caller(_INTEGRAL)


def supervision(loss: Loss, *, soft: bool, link: UserFunction | None, noise_std: float) -> Supervision:
    """Compile what a problem's targets need, and no more."""
    integrate = soft and (link is not None or not loss._of_residual)
    integral = address_of(_over_targets, _INTEGRAL) if integrate else 0
    return Supervision(loss._compiled(), noise_std, link.address if link else 0, integral)


@kernel
def expect(supervision: Supervision, law: ScoreLaw, label: float, reach: float) -> Expected:
    """Average over a class. `label` is its hard label, or zero where the targets come from the teacher."""
    loss = supervision.loss
    if supervision.integral_address:
        plain = law[0], law[1], law[2], law[3], law[4]
        arguments = plain, reach, supervision.noise_std, supervision.link_address, loss.moments_address, loss.parameters
        found = _call_integral(supervision.integral_address, arguments)
        return Expected(found[0], found[1], found[2], found[3], found[4], found[5], found[6])
    variance = law.error_variance + supervision.noise_std**2
    risk, slope, curvature, abs_slope, squared_slope = moments(loss, law.error_mean, variance, label, reach)
    right = probability_correct(law.error_mean, variance, label, reach) if label else 0.0
    return Expected(risk, slope, curvature, abs_slope, squared_slope, 0.0, right)


@kernel
def probability_correct(mean: float, variance: float, label: float, reach: float) -> float:
    """The probability that a normal score keeps its label's sign under attack. A tie counts as a half."""
    return norm_cdf((label * mean - reach) / math.sqrt(max(variance, 1e-280)))


@kernel
def target_of(link_address: int, score: float, noise: float) -> float:
    return call_user_function(link_address, (score, noise)) if link_address else score + noise


class _Conditional(NamedTuple):
    """The two scores as straight lines in one standard normal z, and the variance that z leaves unexplained."""

    teacher_mean: float
    teacher_loading: float
    score_mean: float
    score_loading: float
    variance: float
    reach: float
    noise_std: float
    link_address: int
    loss: CompiledLoss


def _over_targets(
    law: tuple[float, float, float, float, float],
    reach: float,
    noise_std: float,
    link_address: int,
    moments_address: int,
    parameters: Parameters,
) -> Seven:
    """Integrate the loss's moments over the teacher's score and the noise, in the order of `Expected`."""
    error_mean, error_variance, covariance, teacher_mean, teacher_variance = law
    if link_address == 0:  # The target is normal itself, so it takes the place of the teacher's score.
        error_variance, covariance = error_variance + noise_std**2, covariance - noise_std**2
        teacher_variance, noise_std = teacher_variance + noise_std**2, 0.0
    std = math.sqrt(max(teacher_variance, 0.0))
    loading = covariance / std if std else 0.0
    loss = CompiledLoss(0, moments_address, parameters)
    line = teacher_mean + error_mean, std + loading, error_variance - loading * loading
    found = _over_teacher(
        _Conditional(teacher_mean, std, line[0], line[1], line[2], reach, noise_std, link_address, loss)
    )
    # Stein's lemma: E gz = α·(std + loading) + β·std.
    joint_curvature = (found[5] - found[2] * loading) / std if std else 0.0
    return found[0], found[1], found[2], found[3], found[4], joint_curvature, found[6]


@kernel
def _noisy_target(z_noise: float, at: tuple[float, _Conditional]) -> float:
    z, given = at
    return target_of(given.link_address, given.teacher_mean + given.teacher_loading * z, given.noise_std * z_noise)


@kernel
def _given_both(z_noise: float, at: tuple[float, _Conditional]) -> Seven:
    z, given = at
    mean, target = given.score_mean + given.score_loading * z, _noisy_target(z_noise, at)
    risk, slope, curvature, abs_slope, squared_slope = moments(given.loss, mean, given.variance, target, given.reach)
    right = probability_correct(mean, given.variance, target, given.reach) if abs(target) == 1 else 0.0
    return risk, slope, curvature, abs_slope, squared_slope, slope * z, right


@kernel
def _side_given_both(z_noise: float, at: tuple[float, _Conditional]) -> float:
    return np.sign(_noisy_target(z_noise, at))


_over_noise = normal_expectation(_given_both, _side_given_both, 7)


@kernel
def _given_teacher(z: float, given: _Conditional) -> Seven:
    if given.noise_std == 0:
        return _given_both(0.0, (z, given))
    found = _over_noise((z, given))
    return found[0], found[1], found[2], found[3], found[4], found[5], found[6]


@kernel
def _side_given_teacher(z: float, given: _Conditional) -> float:
    return _side_given_both(0.0, (z, given))


_over_teacher = normal_expectation(_given_teacher, _side_given_teacher, 7)
