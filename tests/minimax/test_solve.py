"""`solve` with no steps given: its answers, its honesty and its checks."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from minimax.problems import TWELVE
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from saddlecast import SaddlecastWarning
from saddlecast.minimax import sets, solve

SIMPLEX, UNIT = sets.Simplex(), sets.Box(-1, 1)
XY = {"grad_x": lambda x, y: y, "grad_y": lambda x, y: x, "x0": [1.0], "y0": [1.0]}


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_xy_at_any_scale(scale):
    result = solve(lambda x, y: scale * y, lambda x, y: scale * x, 1, 1, tol=1e-6 * scale)
    assert result.success
    assert result.evaluations < 100
    assert_allclose([result.x, result.y], 0, atol=1e-6)


@pytest.mark.parametrize(("value", "unit"), [(1e-12, 1), (1e-5, 1), (1, 1e8), (1e-6, 1e4), (1e9, 1)])
def test_the_default_tolerance_finds_the_centre_of_three_towns_in_any_units(value, unit):
    towns = np.array([[0, 0], [4, 0], [1, 3]])
    gradients = (
        lambda x, y: value * 2 * y @ (x / unit - towns) / unit,
        lambda x, y: value * ((x / unit - towns) ** 2).sum(axis=1),
    )
    result = solve(*gradients, [0, 0], [0, 1, 0], y_set=SIMPLEX)
    assert result.success
    assert_allclose(result.x / unit, [2, 1], atol=1e-4)


def test_a_start_at_the_solution_is_not_taken_for_a_small_function():
    result = solve(**XY | {"x0": [1e-13], "y0": [1e-13]})
    assert (result.success, result.iterations) == (True, 0)


@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_a_matrix_game_has_the_value_of_its_linear_program(seed):
    payoff = np.random.default_rng(seed).normal(size=(8, 12))
    result = solve(
        lambda x, y: payoff @ y, lambda x, y: x @ payoff, np.ones(8), np.ones(12), x_set=SIMPLEX, y_set=SIMPLEX
    )
    program = linprog(np.ones(12), -(payoff + 10), -np.ones(8))
    assert (result.x @ payoff).max() == pytest.approx(1 / program.fun - 10, abs=1e-5)
    assert (payoff @ result.y).min() == pytest.approx(1 / program.fun - 10, abs=1e-5)


@pytest.mark.parametrize("blocks", [None, 3])
def test_a_quadratic_that_is_not_convex_in_x(blocks):
    rng = np.random.default_rng(0)
    coupling, b, bend = 2 * np.eye(6) + 0.3 * rng.normal(size=(6, 6)), rng.normal(size=6), np.linspace(-1, 3, 6)
    result = solve(lambda x, y: bend * x + coupling @ y, lambda x, y: x @ coupling - y - b, b, b, blocks=blocks)
    x = np.linalg.solve(np.diag(bend) + coupling @ coupling.T, coupling @ b)
    assert_allclose(result.x, x, atol=1e-5)
    gradients = bend * result.x + coupling @ result.y, result.x @ coupling - result.y - b
    assert result.stationarity == pytest.approx(max(map(np.linalg.norm, gradients)))


@pytest.mark.parametrize("name", ["cb2", "madsen", "rosen_suzuki", "dem"])
def test_a_finite_maximum(name):
    problem = TWELVE[name]
    result = solve(problem.vjp, lambda x, y: problem.fun(x), problem.start, problem.fun(problem.start), y_set=SIMPLEX)
    assert problem.fun(result.x).max() == pytest.approx(problem.optimum, abs=1e-5)


def test_it_leaves_a_maximum_in_x():
    assert_allclose(solve(lambda x, y: x**3 - x, lambda x, y: -y, 1e-3, 1).x, 1, atol=1e-5)


def test_matrices_and_a_batch_of_simplices():
    # Each row of x goes to the middle of its own three points' range.
    points = np.array([[0.0, 1, 4], [-3, -2, 1]])
    grad_x, grad_y = lambda x, y: (y * (x - points)).sum(axis=1, keepdims=True), lambda x, y: (x - points) ** 2 / 2
    result = solve(grad_x, grad_y, np.zeros((2, 1)), np.zeros((2, 3)), y_set=SIMPLEX)
    assert_allclose(result.x, [[2], [-1]], atol=1e-5)
    assert_allclose(result.y, [[0.5, 0, 0.5]] * 2, atol=1e-5)


@pytest.mark.parametrize("ball", [sets.Ball(1), lambda y: y / max(np.linalg.norm(y), 1)])
def test_a_ball_built_in_or_as_a_function_shrinks_x(ball):
    result = solve(lambda x, y: x - [3, 4] + y, lambda x, y: x, [0, 0], [5, -5], y_set=ball)
    assert_allclose(result.x, [2.4, 3.2], atol=1e-5)


def test_it_backs_off_from_where_the_gradient_is_not_finite():
    tried = []
    result = solve(lambda x, y: tried.append(x[0]) or np.log(x) + y, lambda x, y: 5 - y, 30, 0)
    assert min(tried) < 0
    assert_allclose(result.x, np.exp(-5), rtol=1e-4)


@pytest.mark.parametrize(
    ("grad_x", "grad_y", "options", "status", "words"),
    [
        (lambda x, y: y - x, lambda x, y: x, {"y_set": UNIT}, "unbounded", "as x ran off"),
        (lambda x, y: y, lambda x, y: x, {"x_set": sets.Box(1, 3)}, "unbounded", "as y ran off"),
        (lambda x, y: np.where(x > 0, 1, np.nan), lambda x, y: -y, {}, "stalled", "smooth and finite"),
        (lambda x, y: x**3 + y, lambda x, y: x, {"max_iterations": 2}, "exhausted", "max_iterations"),
    ],
)
def test_a_failure_has_a_status_and_a_warning(grad_x, grad_y, options, status, words):
    with pytest.warns(SaddlecastWarning, match=words):
        result = solve(grad_x, grad_y, 2, 1, **options)
    assert (result.status, result.success) == (status, False)
    assert result.stationarity > 1e-6


def test_the_callback_the_history_and_the_count_agree():
    states, calls = [], []
    result = solve(
        lambda x, y: calls.append(1) or x**3 + y,
        lambda x, y: calls.append(1) or x,
        2,
        1,
        callback=lambda state: states.append(state) or state.iteration == 3,
    )
    assert (result.status, result.iterations, result.evaluations) == ("stopped", 3, len(calls))
    assert_array_equal(states[-1].x, result.x)
    assert list(result.history["stationarity"][1:]) == [state.stationarity for state in states]


def test_the_users_arrays_and_the_solvers_are_kept_apart():
    def spoil(gradient, *arguments):
        gradient = gradient.copy()
        for argument in arguments:
            argument[:] = np.nan
        return gradient

    x0, y0 = np.array([5.0]), np.array([3.0])
    result = solve(lambda x, y: spoil(y, x, y), lambda x, y: spoil(x, x, y), x0, y0, x_set=UNIT, y_set=UNIT)
    assert (result.success, x0, y0) == (True, 5, 3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"grad_x": lambda x, y: np.ones(3)}, r"grad_x returned shape \(3,\)"),
        ({"grad_y": lambda x, y: x * np.inf}, "grad_y is not finite at the start"),
        ({"grad_y": lambda x, y: None}, "real numbers"),
        ({"grad_x": 3}, "grad_x must be a function"),
        ({"x0": [np.nan]}, "x0"),
        ({"y0": []}, "y0 is empty"),
        ({"y_set": sets.Simplex}, "y_set must be a set"),
        ({"x_set": sets.Box([0, 0], 1)}, "x0 does not suit x_set"),
        ({"steps": 0.1}, "steps must be a Steps"),
        ({"tol": -1}, "tol"),
        ({"blocks": 2}, "only 1 entries"),
        ({"x0": [1, 1], "blocks": [1, 2]}, "add up to 3"),
        ({"x0": [1, 1], "blocks": [[0], [0]]}, "exactly once"),
        ({"x0": [1, 1], "blocks": 2, "x_set": sets.Ball(1)}, "must move together"),
    ],
)
def test_bad_input_is_refused(change, words):
    with pytest.raises((ValueError, TypeError), match=words):
        solve(**XY | change)
