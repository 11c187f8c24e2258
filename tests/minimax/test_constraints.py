"""`minimize_max` and `fit_worst_case` with constraints."""

import tracemalloc

import numpy as np
import pytest
from minimax.constrained import CONSTRAINED, disguises, solved
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, linprog
from scipy.sparse.linalg import aslinearoperator

from saddlecast import SaddlecastWarning
from saddlecast.minimax import fit_worst_case, minimize_max

PATHS = ["jac", "vjp", "differences"]
TOWNS = np.array([[0.0, 0.0], [4.0, 0.0], [1.0, 3.0]])
DERIVATIVES = {"jac": {"jac": lambda x: 2 * (x - TOWNS)}, "vjp": {"vjp": lambda x, y: 2 * y @ (x - TOWNS)}}


def distances(x):
    return ((TOWNS - x) ** 2).sum(axis=1)


@pytest.mark.parametrize(("number", "name"), list(enumerate(CONSTRAINED)))
@pytest.mark.slow
def test_known_optima_on_each_path_and_in_other_units(number, name):
    """Each problem meets three of the disguises here, and all of them in the benchmark."""
    cases = list(disguises(CONSTRAINED[name]()))
    for offset, path in enumerate(PATHS):
        _, case, *factors = cases[(number + 3 * offset) % len(cases)]
        assert solved(case, case.run(path), *factors), path


@pytest.mark.parametrize(
    "constraints",
    [
        LinearConstraint([1, 1], 4, 4),
        LinearConstraint(sparse.csr_matrix([[1, 1], [1, 0]]), [4, -np.inf], np.inf),
        (LinearConstraint([1, 1], 4, 9), LinearConstraint([1, 0])),
        NonlinearConstraint(np.sum, 4, np.inf, jac="cs"),
        NonlinearConstraint(np.sum, 4, 4, jac=lambda x: sparse.coo_array([[1, 1]])),
        {"type": "eq", "fun": lambda x: x.sum() - 4, "jac": lambda x: [1, 1]},
        [{"type": "ineq", "fun": lambda x, total: x.sum() - total, "args": [4]}],
    ],
)
def test_every_way_of_giving_a_constraint(constraints):
    result = minimize_max(distances, [0, 0], constraints=constraints)
    assert_allclose(result.x, [2, 2], atol=1e-6)
    assert result.multipliers[0][0] == pytest.approx(-4)  # The optimum is s²/2 on the line x₀ + x₁ = s.
    assert result.constraint_violation < 1e-7
    assert (result.y.size, result.values.size, result.noise, result.accuracy) == (3, 3, 0, None)


def test_the_multipliers_are_the_optimums_sensitivities():
    def solve(upper, lower):
        constraints = [NonlinearConstraint(lambda x: x @ x, 0, upper), LinearConstraint(np.eye(2), [-5, lower], 9)]
        return minimize_max(distances, [3, 3], constraints=constraints)

    result, step = solve(4, 1.2), 1e-5
    slopes = [(solve(4 + step, 1.2).value - result.value) / step, (solve(4, 1.2 + step).value - result.value) / step]
    assert_allclose(np.concatenate(result.multipliers), [-slopes[0], 0, -slopes[1]], rtol=1e-3)
    assert min(np.abs(slopes)) > 0.1
    assert "constraint_violation" in repr(result)


@pytest.mark.parametrize("path", ["jac", "vjp"])
def test_many_linear_constraints_agree_with_the_linear_program(path):
    rng = np.random.default_rng(0)
    rows, offsets, limits = rng.normal(size=(400, 60)), rng.uniform(size=400), rng.normal(size=(150, 60))
    upper = limits @ rng.normal(size=60) + np.append(np.zeros(10), rng.uniform(size=140))
    constraint = LinearConstraint(limits, np.append(upper[:10], np.full(140, -np.inf)), upper)
    derivative = {path: {"jac": lambda x: rows, "vjp": lambda x, y: y @ rows}[path]}
    result = minimize_max(lambda x: rows @ x + offsets, np.zeros(60), constraints=constraint, **derivative)
    padded = np.c_[limits, np.zeros(150)]
    epigraph = np.vstack([np.c_[rows, -np.ones(400)], padded[10:]]), np.append(-offsets, upper[10:])
    program = linprog(np.eye(61)[-1], *epigraph, padded[:10], upper[:10], bounds=(None, None))
    assert result.value == pytest.approx(program.fun, rel=1e-6)
    assert_allclose(result.multipliers[0][:10], -program.eqlin.marginals, atol=1e-4)


def test_a_large_sparse_constraint_is_never_made_dense(request):
    size = 20_000  # As a dense matrix it would take 3.2 GB.
    upper = np.resize([0.5, 2.0], size)
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    result = minimize_max(
        lambda x: [np.mean((x - 1) ** 2)],
        np.zeros(size),
        vjp=lambda x, y: 2 * y * (x - 1) / size,
        constraints=LinearConstraint(sparse.eye_array(size), ub=upper),
        tol=1e-5,
    )
    assert_allclose(result.x, np.minimum(upper, 1), atol=1e-4)
    assert tracemalloc.get_traced_memory()[1] < 3e8


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("constraints", "bounds", "least"),
    [
        ([LinearConstraint([1, 1], lb=3), LinearConstraint([1, 1], ub=1)], None, 1),
        (NonlinearConstraint(lambda x: x @ x, -np.inf, -1), None, 1),
        (LinearConstraint([1, 1], 5, 5), [(0, 1), (0, 1)], 3),
        ([LinearConstraint([1, 0], 1, 1), LinearConstraint([1, 0], 1.0002, 1.0002)], None, 1e-4),
    ],
)
@pytest.mark.slow
def test_constraints_that_cannot_be_met(path, constraints, bounds, least):
    with pytest.warns(SaddlecastWarning, match="cannot be met"):
        result = minimize_max(distances, [0, 0], constraints=constraints, bounds=bounds, **DERIVATIVES.get(path, {}))
    assert (result.status, result.success) == ("infeasible", False)
    assert 0.999 * least <= result.constraint_violation < 2 * least
    assert all(each.any() for each in result.multipliers)


@pytest.mark.parametrize(
    ("constraint", "status"),
    [(LinearConstraint([0, 1], 1, 1), "unbounded"), (LinearConstraint([[0, 1], [0, 1]], [1, 2], [1, 2]), "infeasible")],
)
def test_unbounded_means_within_the_constraints(constraint, status):
    with pytest.warns(SaddlecastWarning):
        assert minimize_max(lambda x: x[:1], [1, 0], constraints=constraint).status == status


def test_a_start_at_which_the_violation_is_greatest():
    result = minimize_max(lambda x: [x @ (x * [1, 2])], [0, 0], constraints={"type": "eq", "fun": lambda x: x @ x - 1})
    assert result.value == pytest.approx(1)


def test_a_fit_through_the_origin():
    t = np.linspace(0, 1, 1001)
    fit = fit_worst_case(lambda t, x: x[0] + x[1] * t, t, t**2, [1, 0], constraints=LinearConstraint([1, 0], 0, 0))
    assert_allclose(fit.x, [0, 2 * np.sqrt(2) - 2], atol=1e-6)  # The error s²/4 inside equals 1 − s at the end.


@pytest.mark.parametrize(
    ("constraints", "words"),
    [
        (np.sum, r"constraints\[0\] must be a LinearConstraint"),
        (Bounds(0, 1), "must be a LinearConstraint"),
        ({"type": "less", "fun": np.sum}, "Unknown type"),
        ({"type": "eq", "fun": np.sum, "jacobian": None}, "Unknown key"),
        ({"type": "eq"}, r"constraints\[0\] must be a function"),
        (LinearConstraint([1, 1, 1], 0, 1), "3 columns, but x0 has 2"),
        (LinearConstraint([1, 1], 1, 0), "limits of constraints"),
        (LinearConstraint([1, 1], 0, 1, keep_feasible=True), "keep_feasible"),
        (NonlinearConstraint(np.sum, [0, 0], 1), "has 1 values, but its limits"),
        (NonlinearConstraint(lambda x: np.log(x - 1), 0, 1), "value number 0 is not finite at x0"),
        (NonlinearConstraint(np.sum, 0, 1, jac=lambda x: np.eye(2)), r"Jacobian has shape \(2, 2\)"),
        (NonlinearConstraint(np.sin, 0, 1, jac=lambda x: aslinearoperator(np.eye(2))), "must be a matrix"),
    ],
)
def test_bad_constraints_are_refused(constraints, words):
    with pytest.raises((ValueError, TypeError), match=words):
        minimize_max(distances, [0, 0], constraints=constraints)


@pytest.mark.parametrize("args", [[2.0, 1.0], (2.0, 1.0), np.array([2.0, 1.0])])
def test_a_constraints_arguments_are_unpacked_as_in_scipy(args):
    above = {"type": "ineq", "fun": lambda x, level, slope=0.0: x[0] + slope * x[1] - level, "args": args}
    assert minimize_max(lambda x: [x @ x], [3, 3], constraints=above).x == pytest.approx([1, 1], abs=1e-6)
