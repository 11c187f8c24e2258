from dataclasses import dataclass

from ._loss import Loss, Moments, Parameters
from ._normal import folded


@dataclass(frozen=True)
class Absolute(Loss):
    """|r| of the residual r = score − target. Under attack it is |r| + reach."""

    name = "absolute"
    _of_residual = _bounded_slope = _piecewise_linear = True

    @staticmethod
    def _worst(score: float, target: float, reach: float, parameters: Parameters) -> tuple[float, float]:
        return abs(score - target) + reach, 1.0 if score >= target else -1.0

    @staticmethod
    def _moments(mean: float, std: float, target: float, reach: float, parameters: Parameters) -> Moments:
        mean_abs, sign, at_zero = folded(mean - target, std)
        return Moments(risk=mean_abs + reach, slope=sign, curvature=2 * at_zero, abs_slope=1.0, squared_slope=1.0)

    @staticmethod
    def _slope_product(
        mean: float, std: float, target: float, reach: float, parameters: Parameters, clean: Moments, attacked: Moments
    ) -> float:
        return 1.0
