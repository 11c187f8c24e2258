"""What is proved about adversarial least squares at a constant rate: bounds for all time, and a unique limit."""

import math
from dataclasses import dataclass

import numpy as np

from saddlecast._core.checks import count, positive
from saddlecast._forecasting.population.least_squares import LeastSquares, final_regularisation
from saddlecast._forecasting.problem.problem import Problem, check_problem, criterion_of
from saddlecast._forecasting.problem.support import require_least_squares
from saddlecast._solvers.sgd.rates import constant_rate
from saddlecast.losses import MEAN_ABS
from saddlecast.schedules import PerStep
from saddlecast.spectra import InfiniteTeacher

from .fixed_point import FixedPoint

# The constants r* and s* of Propositions 6.2 and 6.6.
_R_STAR = 8.345e-5
_S_STAR = 1.767e-3


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """Ranges (low, high) that the forecast never leaves. They are proved, and they are loose.

    The upper bounds on the risks and the norm need γ·mean(λ) < batch_size, and are infinite otherwise.
    """

    norm_ratio: tuple[float, float]
    adversarial_risk: tuple[float, float]
    risk: tuple[float, float]
    squared_norm: tuple[float, float]


def bounds(problem: Problem, *, learning_rate: float | PerStep, batch_size: int = 1) -> Bounds:
    """Bounds on q, the risks and the norm that hold at all times, for a constant learning rate.

    They are for least squares on one centred class, under attack, with no label noise and no ridge.
    """
    check_problem(problem)
    require_least_squares(problem, "Each proved bound", "Use forecast, which gives the curves themselves.")
    reason = _outside_the_proofs(problem)
    if reason:
        raise ValueError(f"The bounds are not proved where {reason}. Use forecast, which gives the curves themselves.")
    rate = positive("learning_rate", constant_rate(learning_rate, problem.dimension)) / count("batch_size", batch_size)
    theory = LeastSquares.of(problem)
    radius = problem.radius
    population = theory.population
    spectrum = theory.spectrum
    # R_adv lies between Φ = R + δ²‖X‖²/2 and 2Φ. Each mⱼ stays among its start, zero and the teacher's entry, and Φ is
    # convex, which bounds the forcing term. The Volterra kernel then adds at most a share γ·mean(λ) of R_adv.
    corners = np.array([population.start, 0 * population.start, population.teacher])
    forcing = 0.5 * float(
        np.max(spectrum * (corners - population.teacher) ** 2 + (radius * corners) ** 2, axis=0).sum()
    )
    room = 1 - rate * float(population.shares @ spectrum)
    low = theory.least_ridge_objective(radius**2)
    high = 2 * forcing / room if room > 0 else math.inf
    least_q, most_q = _norm_ratio_range(theory, rate)
    least_share = 1 / (radius**2 + (2 * radius * MEAN_ABS + 1 / least_q) / least_q) if least_q else 0.0  # q²/G(q)
    return Bounds(
        norm_ratio=(least_q, most_q),
        adversarial_risk=(low, high),
        risk=(low / theory.regularisation.risk_ratio(most_q), high / theory.regularisation.risk_ratio(least_q)),
        squared_norm=(2 * low * least_share, 2 * high / radius**2),
    )


def proved_unique(problem: Problem, rate: float) -> bool:
    """Whether one of the paper's sufficient conditions holds. Without an attack the equations are linear."""
    if final_regularisation(problem).radius == 0:
        return True
    if _outside_the_proofs(problem):
        return False
    if isinstance(problem.teacher, InfiniteTeacher):
        alpha = problem.teacher.alpha
        peak = (alpha + 1) / (alpha + 2) / (2 * alpha + 1) * (2 * alpha / (2 * alpha + 1)) ** (2 * alpha)
        return problem.radius**2 * _R_STAR <= (1 - alpha if alpha < 1 else peak - _S_STAR)
    exact = LeastSquares.of(problem)
    if problem.radius**2 * _R_STAR <= exact.spectrum[exact.spectrum > 0].min():
        return True
    # Proposition E.2: it is enough that λ_eff²·G·C_B falls with q, over the range that q can take.
    least_q, most_q = np.clip(_norm_ratio_range(exact, rate), 1e-12 / problem.radius, 1e12 / problem.radius)
    equation = FixedPoint.at_rate(problem, rate)
    grid = np.geomspace(least_q, most_q, 2000)
    products = [exact.regularisation.effective_ridge(q) ** 2 * equation.terms(q).norm_gain for q in grid]
    return bool(np.all(np.diff(products) < 0))


def _outside_the_proofs(problem: Problem) -> str | None:
    broken = {
        "training has its own radius or a clean share": not criterion_of(problem).trains_as_measured,
        "the radius is 0": problem.radius == 0,
        "the labels are noisy": problem.noise_std > 0,
        "there is a ridge": problem.ridge > 0,
        "the teacher's score is always 0": LeastSquares.of(problem).thresholds()[1] == 0,
    }
    return next((reason for reason, is_broken in broken.items() if is_broken), None)


def _norm_ratio_range(theory: LeastSquares, rate: float) -> tuple[float, float]:
    """Proposition 6.1."""
    population = theory.population
    spectrum = theory.spectrum
    radius = theory.problem.radius
    first = float(population.shares @ spectrum)
    second = float(population.shares @ spectrum**2)
    top = 1.0 if population.dimension == math.inf else float(spectrum.max())
    delta_c = radius * MEAN_ABS
    slow = rate * first / 16
    low = min(
        1,
        1 / radius,
        math.sqrt(first / (2 * second)),
        slow / (math.sqrt(top) + delta_c),
        math.sqrt(slow / (2 * top + radius**2)),
    )
    fast = 8 * (top * (1 + delta_c) + radius**2 * (1 + math.sqrt(top))) / (rate * radius**2 * second)
    high = max(1, 1 / radius, math.sqrt(2 * first / second), fast)
    error = float(spectrum @ (population.start - population.teacher) ** 2)
    initial = math.sqrt(population.start @ population.start / error) if error else math.inf
    return min(initial, low), max(initial, high)
