from dataclasses import dataclass

from ._loss import Loss, Moments, Parameters
from ._normal import folded


@dataclass(frozen=True)
class Squared(Loss):
    """½r² of the residual r = score − target. Under attack it is ½(|r| + reach)²."""

    name = "squared"
    _of_residual = True

    @staticmethod
    def _worst(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]:
        slope = score - target + (reach if score >= target else -reach)
        return 0.5 * slope * slope, slope

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        bias = mean - target
        mean_abs, sign, at_zero = folded(bias, std)
        squared_slope = bias * bias + std * std + reach * (2 * mean_abs + reach)
        return Moments(
            risk=0.5 * squared_slope,
            slope=bias + reach * sign,
            curvature=1 + 2 * reach * at_zero,
            abs_slope=mean_abs + reach,
            squared_slope=squared_slope,
        )

    @staticmethod
    def _slope_product(
        mean: float, std: float, target: float, reach: float, parameters: Parameters, clean: Moments, attacked: Moments
    ) -> float:
        return clean.squared_slope + reach * clean.abs_slope
