"""The exact solver's entry point under a threat."""

from dataclasses import replace

import numpy as np

from saddlecast._solvers.design.matrix import Mask, Matrix
from saddlecast._solvers.exact.descent import fit_attacked, fit_unattacked
from saddlecast._solvers.exact.problem import PrimalDualPair, StoppingRule
from saddlecast._solvers.exact.reductions import ColumnSelection
from saddlecast._solvers.exact.solver import ExactSolver
from saddlecast._tabular.threats import EncodedThreat

from .lifting import AttackSides, Lifting
from .problem import ThreatProblem
from .system import ThreatSystem


def solve_under_threat(
    solver: ExactSolver, table: Matrix, threat: EncodedThreat, attacking: Mask, radius: float, stopping: StoppingRule
) -> tuple[PrimalDualPair, float]:
    """The solution and its relative gap, with the threat in the place of the solver's own attack.

    `table` holds the rows in the threat's units, of which the solver's design may be a shifted copy.
    """
    selection = ColumnSelection(solver.problem, solver.offsets, keep_attacked=True)
    plain = selection.problem
    if plain.loss.of_margin:
        sides = AttackSides(raising=attacking & (plain.targets < 0), lowering=attacking & (plain.targets > 0))
    else:
        sides = AttackSides(raising=attacking, lowering=attacking)
    places = np.cumsum(selection.keep) - 1
    lifting = Lifting(plain.design, places, table, threat, sides, radius)
    if radius == 0 or lifting.bounded.size == 0:  # No cell can change.
        found = solver.solve(0.0)
        return found, solver.problem.gap(found)

    problem = ThreatProblem(plain.design, plain.loss, plain.targets, plain.weights, plain.ridge, lifting=lifting)
    start = np.zeros(plain.design.width)
    if plain.loss.quadratic:  # No interior point certifies an objective of zero, so look for one first.
        start[~plain.attacked] = fit_unattacked(plain.select(~plain.attacked), stopping).coefficients
    found = problem.uncertified(start, iterations=1)
    if problem.gap(found) > 0:
        found = fit_attacked(problem, start, found.objective, stopping, ThreatSystem)

    # The objective is that of the coefficients as they are returned, with whatever the postsolve has rounded.
    coefficients = selection.postsolve(found.coefficients)
    scores, reach = problem.worst_case(found.coefficients)
    scores += solver.problem.design.scores(coefficients) - plain.design.scores(found.coefficients)
    found = replace(found, objective=problem.risk(scores, reach) + problem.penalty(found.coefficients))
    return replace(found, coefficients=coefficients), problem.gap(found)
