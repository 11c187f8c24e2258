"""Moving the origin changes no verdict."""

import numpy as np
import pytest
from minimax.constrained import CONSTRAINED, falsely_successful
from minimax.problems import TWELVE
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint

from saddlecast import SaddlecastWarning
from saddlecast.minimax import minimize_max

NOW = 1.7e9
TEN_LATER = LinearConstraint([-1, 1], lb=10)
PATHS = {"jac": {"jac": lambda t: np.eye(2)}, "vjp": {"vjp": lambda t, weights: weights}, "differences": {}}
each_path = pytest.mark.parametrize("derivatives", PATHS.values(), ids=PATHS)


def finishing_times(starts):
    return starts + np.array([30, 20])


@each_path
@pytest.mark.parametrize("start", [[NOW, NOW], [NOW + 500, NOW + 3], [0, 0]])
def test_two_jobs_in_unix_time(derivatives, start):
    not_yet = LinearConstraint(np.eye(2), lb=NOW)
    result = minimize_max(finishing_times, start, constraints=[TEN_LATER, not_yet], **derivatives)
    assert result.success
    assert_allclose(result.x - NOW, [0, 10], atol=1e-4)


@each_path
def test_a_conflict_of_five_seconds_is_infeasible(derivatives):
    with pytest.warns(SaddlecastWarning, match="cannot be met"):
        result = minimize_max(
            finishing_times, [NOW, NOW], bounds=[(NOW, NOW + 5)] * 2, constraints=TEN_LATER, **derivatives
        )
    assert result.constraint_violation == pytest.approx(5, abs=1e-4)


def test_a_small_circle_is_found_from_far_away():
    towns = 1e9 + np.array([[0, 0], [4, 0], [1, 3]])
    result = minimize_max(lambda x: ((towns - x) ** 2).sum(axis=1), [0, 0], jac=lambda x: 2 * (x - towns))
    assert_allclose(result.x - 1e9, [2, 1], atol=1e-4)


@pytest.mark.parametrize("name", CONSTRAINED)
@pytest.mark.slow
def test_constrained_problems_shifted_by_a_billion(name):
    case = CONSTRAINED[name]()
    result = case.shifted(1e9).run("jac")
    assert result.success
    assert not falsely_successful(case, result, 1e9)


@pytest.mark.parametrize("path", ["jac", "vjp"])
@pytest.mark.parametrize("name", ["cb2", "cb3", "dem", "bard"])
def test_a_solution_is_still_one_when_given_as_the_start(name, path):
    problem = TWELVE[name]
    derivatives = {path: getattr(problem, path)}
    first = minimize_max(problem.fun, problem.start, **derivatives)
    assert minimize_max(problem.fun, first.x, **derivatives).value == pytest.approx(first.value, rel=1e-7)
