"""Feasibility restoration. The least violation, min over x of maxᵢ wᵢcᵢ(x), is itself a finite maximum."""

from contextlib import closing

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status
from saddlecast.minimax._calls import NotFiniteError
from saddlecast.minimax._monitor import Monitor

from .functions import BudgetExhaustedError, Definition, Matrix
from .outer_loop import OuterLoop
from .points import Linearisation
from .problem import FiniteMaximum
from .scaling import constraint_ranges

# These are tuned.
_MAX_RESTORATIONS = 4
_FEASIBLE = 1e-10  # A weighted violation that counts as none.
_NUDGE = 1e-3  # The relative step off the start, which may be a maximum of the violation, as 0 is for ‖x‖² = 1.


def run_with_restoration(loop: OuterLoop, tol: float, monitor: Monitor) -> Status:
    """Run the loop. When it cannot meet the constraints, go on from a point that does, or show that none is near."""
    problem, restorations = loop.problem, 0
    while (status := loop.run(tol, monitor)) is Status.INFEASIBLE:
        if (restorations := restorations + 1) > _MAX_RESTORATIONS:
            return Status.STALLED
        try:
            for start in (loop.best.point, problem.at(problem.start)):
                x, multipliers, infeasible = _least_violation(problem, start, tol)
                if not infeasible:
                    break
            loop.restart_at(x, multipliers if infeasible else None)
        except BudgetExhaustedError:
            return Status.EXHAUSTED
        except NotFiniteError:
            return Status.STALLED
        if infeasible:
            return Status.INFEASIBLE
    return status


def _least_violation(problem: FiniteMaximum, start: Linearisation, tol: float) -> tuple[Array, Array, bool]:
    """The point, the constraints' multipliers, and whether it is a minimum at which they are still broken."""
    sizes = problem.domain.sizes(start.x)
    lengths = np.where(sizes == 0, sizes.max() or 1.0, sizes)
    ranges = constraint_ranges(start, lengths)
    sources = problem.sources[1:]
    weights = 1 / np.where(ranges > 0, ranges, 1.0)

    def violations(x: Array) -> Array:
        return weights * np.concatenate([each.rows(each.functions.evaluate(x).values) for each in problem.constraints])

    def jacobian(x: Array) -> Matrix:
        normals = problem.normals([source.differentiate(x, source.evaluate(x)).matrix for source in sources])
        return sparse.diags_array(weights) @ normals

    x = start.x + problem.random_step(start.x, _NUDGE * lengths)
    exact = not any(source.differenced for source in sources)
    restoration = FiniteMaximum(Definition(violations, jac=jacobian if exact else None), x, bounds=problem.box)
    restoration.domain.origin = problem.domain.origin
    loop = OuterLoop(restoration, None)
    with closing(Monitor(lambda state: state.value is not None and state.value <= _FEASIBLE, False)) as monitor:
        status = loop.run(min(max(tol, 1e-8), 1e-6), monitor)
    point, multipliers, kkt = loop.best
    broken = point.worst > (kkt.accuracy if kkt.noise else max(_FEASIBLE, kkt.rounding))
    return point.x, weights * multipliers, status is Status.CONVERGED and broken
