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
        active = norm_cdf(shortfall / std)
        density = norm_pdf(shortfall / std)
        return Moments(
            risk=shortfall * active + std * density,
            slope=-target * active,
            curvature=density / std,
            abs_slope=active,
            squared_slope=active,
        )

    @staticmethod
    def _slope_product(
        mean: float, std: float, target: float, reach: float, parameters: Parameters, clean: Moments, attacked: Moments
    ) -> float:
        return clean.squared_slope  # A sample inside the margin stays inside it under attack.
