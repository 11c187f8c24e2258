"""The sentence that says how a run ended, and what to try next."""

from saddlecast._core.outcome import Status

from .points import Linearisation
from .stationarity import KKTResidual


def describe(status: Status, point: Linearisation, kkt: KKTResidual, *, tol: float, evaluations: int) -> str:
    measure = kkt.stationarity
    value = point.worst
    violation = point.violations.max(initial=0.0)
    broken = (
        f" A constraint is broken by {violation:.2g}." if kkt.infeasibility > tol or (kkt.noise and violation) else ""
    )
    short = f"stationarity is {measure:.2g}, above tol={tol:g}.{broken}"
    if kkt.noise and status is Status.CONVERGED:
        return (
            f"Converged as far as the noise allows: the maximum is within {kkt.accuracy:.2g} of a minimum, from values "
            f"with noise of about {kkt.noise:.1g}.{broken}"
        )
    if kkt.noise and status is Status.STALLED:
        return (
            f"No step makes progress through noise of about {kkt.noise:.1g}, and the maximum may be {kkt.accuracy:.2g} "
            f"or more from a minimum.{broken} Compute the values more precisely, and check any derivatives given."
        )
    if status is Status.STALLED and measure == 0:
        return "The values were the same at every point tried. Compute them more precisely, or give derivatives."
    return {
        Status.CONVERGED: f"Converged: stationarity is {measure:.2g}, within tol={tol:g}.",
        Status.STOPPED: f"The callback stopped the run; stationarity is {measure:.2g}.",
        Status.EXHAUSTED: f"All {evaluations:,} evaluations are spent, and {short} "
        "Raise max_evaluations or tol, or go on from result.x.",
        Status.STALLED: f"No step makes progress, and {short} Check that the derivatives are right and that "
        "each function is smooth and finite near result.x.",
        Status.INFEASIBLE: f"The constraints cannot be met: at result.x one is broken by {violation:.3g}, and no step "
        "lessens the violation. Relax those with nonzero multipliers; if they are not convex, try another start.",
        Status.UNBOUNDED: f"The problem looks unbounded: the maximum fell to {value:.3g} and has no floor in "
        "sight. Add bounds, or look for a missing function or a wrong sign.",
        Status.DIVERGED: f"x grew without bound while the maximum fell to {value:.3g}, so there may be no "
        "minimiser. Add bounds or a penalty.",
    }[status]
