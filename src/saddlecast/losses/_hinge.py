from dataclasses import dataclass

from ._loss import Loss, Moments, Parameters
from ._normal import norm_cdf, norm_pdf


@dataclass(frozen=True)
class Hinge(Loss):
    """max(0, 1 − label·score), for labels +1 and −1. The attack takes its reach off the margin."""

    name = "hinge"
    _needs_labels = _bounded_slope = _piecewise_linear = True

    @staticmethod
    def _worst(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]:
        shortfall = 1 + reach - target * score
        return (0.0, 0.0) if shortfall <= 0 else (shortfall, -target)

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        shortfall = 1 + reach - target * mean
        active, density = norm_cdf(shortfall / std), norm_pdf(shortfall / std)
        return shortfall * active + std * density, -target * active, density / std, active, active
