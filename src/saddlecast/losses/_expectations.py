"""What a loss averages to over one Gaussian class, under each way of making its targets."""

import math
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from saddlecast._kernels.jit import address_of, caller, kernel

from ._loss import CompiledLoss, Loss, moments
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
    """A loss's `Moments` over a whole class, and two more expectations."""

    risk: float
    slope: float
    curvature: float
    abs_slope: float
    squared_slope: float
    joint_curvature: float  # α + β = E (∂g/∂u + ∂g/∂u*), which is zero for a loss of the residual
    accuracy: float  # The probability that the attacked score has the target's sign.


class Supervision(NamedTuple):
    """A loss, and how its targets arise."""

    loss: CompiledLoss
    noise_std: float
    link_address: int  # Zero where the target is the teacher's score plus the noise.
    integral_address: int  # Zero where the loss's own moments are enough.


_Terms = tuple[float, ...]  # Those of `Expected`, with g·z for the joint curvature.
_TERMS = len(Expected._fields)

_SUPERVISION = numba.typeof(Supervision(CompiledLoss(0, 0, 0, (0.0, 0.0, 0.0), 0.0), 0.0, 0, 0))
_LAW = types.NamedUniTuple(types.float64, len(ScoreLaw._fields), ScoreLaw)
_INTEGRAL = types.NamedUniTuple(types.float64, _TERMS, Expected)(_SUPERVISION, _LAW, types.float64)
_call_integral = caller(_INTEGRAL)


def supervision(
    loss: Loss, *, soft: bool, link: UserFunction | None, noise_std: float, clean_share: float = 0.0
) -> Supervision:
    """Compile what a problem's targets need, and no more. They are `soft` if they come from a teacher."""
    integrate = soft and (link is not None or not loss._of_residual)
    return Supervision(
        loss=loss._compiled(clean_share=clean_share),
        noise_std=noise_std,
        link_address=link.address if link else 0,
        integral_address=address_of(_over_targets, _INTEGRAL) if integrate else 0,
    )


@kernel
def expect(supervision: Supervision, law: ScoreLaw, label: float, reach: float) -> Expected:
    """Average over a class. `label` is its hard label, or zero where the targets come from the teacher."""
    if supervision.integral_address:
        return _call_integral(supervision.integral_address, (supervision, law, reach))
    variance = law.error_variance + supervision.noise_std**2
    found = moments(supervision.loss, law.error_mean, variance, label, reach)
    accuracy = probability_correct(law.error_mean, variance, label, reach) if label else 0.0
    return Expected(found.risk, found.slope, found.curvature, found.abs_slope, found.squared_slope, 0.0, accuracy)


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


def _over_targets(supervision: Supervision, law: ScoreLaw, reach: float) -> Expected:
    """Integrate the loss's moments over the teacher's score and the noise."""
    # With no link the target is normal itself, so it takes in the noise and stands for the teacher's score.
    absorbed = 0.0 if supervision.link_address else supervision.noise_std**2
    std = math.sqrt(max(law.teacher_variance + absorbed, 0.0))
    loading = (law.covariance - absorbed) / std if std else 0.0
    given = _Conditional(
        teacher_mean=law.teacher_mean,
        teacher_loading=std,
        score_mean=law.teacher_mean + law.error_mean,
        score_loading=std + loading,
        variance=law.error_variance + absorbed - loading * loading,
        reach=reach,
        noise_std=supervision.noise_std if supervision.link_address else 0.0,
        link_address=supervision.link_address,
        loss=supervision.loss,
    )
    risk, slope, curvature, abs_slope, squared_slope, slope_by_z, accuracy = _over_teacher(given)
    # Stein's lemma: E gz = α·(std + loading) + β·std.
    joint_curvature = (slope_by_z - curvature * loading) / std if std else 0.0
    return Expected(risk, slope, curvature, abs_slope, squared_slope, joint_curvature, accuracy)


@kernel
def _noisy_target(z_noise: float, at: tuple[float, _Conditional]) -> float:
    z, given = at
    return target_of(given.link_address, given.teacher_mean + given.teacher_loading * z, given.noise_std * z_noise)


@kernel
def _given_both(z_noise: float, at: tuple[float, _Conditional]) -> _Terms:
    z, given = at
    mean = given.score_mean + given.score_loading * z
    target = _noisy_target(z_noise, at)
    risk, slope, curvature, abs_slope, squared_slope = moments(given.loss, mean, given.variance, target, given.reach)
    right = probability_correct(mean, given.variance, target, given.reach) if abs(target) == 1 else 0.0
    return risk, slope, curvature, abs_slope, squared_slope, slope * z, right


@kernel
def _side_given_both(z_noise: float, at: tuple[float, _Conditional]) -> float:
    return np.sign(_noisy_target(z_noise, at))


_over_noise = normal_expectation(_given_both, _side_given_both, _TERMS)


@kernel
def _given_teacher(z: float, given: _Conditional) -> _Terms:
    if given.noise_std == 0:
        return _given_both(0.0, (z, given))
    found = _over_noise((z, given))
    return found[0], found[1], found[2], found[3], found[4], found[5], found[6]


@kernel
def _side_given_teacher(z: float, given: _Conditional) -> float:
    return _side_given_both(0.0, (z, given))


_over_teacher = normal_expectation(_given_teacher, _side_given_teacher, _TERMS)
