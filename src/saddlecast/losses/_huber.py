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
        return up[0] + down[0], up[1] - down[1], up[2] + down[2] + jump, up[1] + down[1], up[3] + down[3]


@kernel
def _positive_side(bias: float, std: float, reach: float, threshold: float) -> tuple[float, float, float, float]:
    """What the residuals r > 0 add to E f, E g, E ∂g/∂r and E g². The loss is quadratic between `low` and `high`."""
    low, high = -bias / std, (max(threshold - reach, 0.0) - bias) / std
    inside = norm_cdf(high) - norm_cdf(low) if low < 0 else norm_cdf(-low) - norm_cdf(-high)
    beyond, centre = norm_cdf(-high), bias + reach
    at_low, at_high = std * norm_pdf(low), std * norm_pdf(high)
    first = centre * inside + at_low - at_high
    second = centre * first + std * std * inside + reach * at_low - max(threshold, reach) * at_high
    linear = threshold * ((centre - 0.5 * threshold) * beyond + at_high)
    return 0.5 * second + linear, first + threshold * beyond, inside, second + threshold * threshold * beyond
