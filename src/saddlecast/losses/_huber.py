from dataclasses import dataclass

from saddlecast._core.checks import positive
from saddlecast._kernels.jit import kernel

from ._loss import Loss, Moments, Parameters
from ._normal import norm_cdf, norm_pdf


@dataclass(frozen=True)
class Huber(Loss):
    """½r² of the residual r = score − target while |r| is under `threshold`, and linear in |r| beyond it."""

    threshold: float = 1.0

    name = "huber"
    _of_residual = _bounded_slope = True

    def __post_init__(self) -> None:
        positive("threshold", self.threshold)

    def _parameters(self) -> Parameters:
        return float(self.threshold), 0.0, 0.0

    @staticmethod
    def _worst(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]:
        size = abs(score - target) + reach
        slope = min(size, parameters[0])
        return slope * (size - 0.5 * slope), slope if score >= target else -slope

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        threshold = parameters[0]
        up = _positive_side(mean - target, std, reach, threshold)
        down = _positive_side(target - mean, std, reach, threshold)
        jump = 2 * min(reach, threshold) * norm_pdf((mean - target) / std) / std
        return Moments(
            risk=up.risk + down.risk,
            slope=up.slope - down.slope,
            curvature=up.curvature + down.curvature + jump,
            abs_slope=up.abs_slope + down.abs_slope,
            squared_slope=up.squared_slope + down.squared_slope,
        )

    @staticmethod
    def _slope_product(
        mean: float, std: float, target: float, reach: float, parameters: Parameters, clean: Moments, attacked: Moments
    ) -> float:
        threshold = parameters[0]
        up = _positive_product(mean - target, std, reach, threshold)
        down = _positive_product(target - mean, std, reach, threshold)
        return up + down


@kernel
def _positive_side(bias: float, std: float, reach: float, threshold: float) -> Moments:
    """What the residuals r > 0 add. The loss is quadratic while s = r + reach is under the threshold."""
    centre = bias + reach
    bend = max(threshold, reach)
    inside, first, second = _partial_moments(centre, std, reach, bend)
    beyond = norm_cdf((centre - bend) / std)
    linear = threshold * ((centre - 0.5 * threshold) * beyond + std * norm_pdf((bend - centre) / std))
    slope = first + threshold * beyond
    return Moments(0.5 * second + linear, slope, inside, slope, second + threshold * threshold * beyond)


@kernel
def _positive_product(bias: float, std: float, reach: float, threshold: float) -> float:
    """E min(r, threshold)·min(r + reach, threshold) over r > 0, where neither, one and both are clipped."""
    bend = max(threshold - reach, 0.0)
    _, first, second = _partial_moments(bias, std, 0.0, bend)
    _, middle, _ = _partial_moments(bias, std, bend, threshold)
    beyond = norm_cdf((bias - threshold) / std)
    return second + reach * first + threshold * middle + threshold * threshold * beyond


@kernel
def _partial_moments(mean: float, std: float, low: float, high: float) -> tuple[float, float, float]:
    """For s ~ N(mean, std²), the parts of E 1, E s and E s² that come from low < s < high."""
    z_low = (low - mean) / std
    z_high = (high - mean) / std
    inside = norm_cdf(z_high) - norm_cdf(z_low) if z_low < 0 else norm_cdf(-z_low) - norm_cdf(-z_high)
    at_low = std * norm_pdf(z_low)
    at_high = std * norm_pdf(z_high)
    first = mean * inside + at_low - at_high
    return inside, first, mean * first + std * std * inside + low * at_low - high * at_high
