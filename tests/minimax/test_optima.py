"""`minimize_max` finds known optima, in any units, and claims success only at stationary points."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from minimax.problems import OTHERS, TWELVE, Problem
from numpy.testing import assert_allclose

from saddlecast import SaddlecastWarning
from saddlecast.minimax import minimize_max
from saddlecast.minimax._multipliers.functions import Definition
from saddlecast.minimax._multipliers.problem import FiniteMaximum
from saddlecast.minimax._multipliers.stationarity import StationarityTest

PATHS = ["jac", "vjp", "differences"]


def run(problem, path="jac", **options):
    derivative = {} if path == "differences" else {path: getattr(problem, path)}
    return minimize_max(problem.fun, problem.start, **derivative, **{"max_evaluations": 3000} | options)


def assert_optimal(result, problem, scale=1):
    assert result.success
    assert result.value == problem.fun(result.x).max()
    assert result.value == pytest.approx(problem.optimum, abs=1e-8 * scale, rel=1e-7)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", TWELVE)
@pytest.mark.slow
def test_the_twelve_classic_problems(name, path):
    assert_optimal(run(TWELVE[name], path), TWELVE[name])


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.slow
def test_further_problems(name):
    assert_optimal(run(OTHERS[name]), OTHERS[name])


@pytest.mark.parametrize("name", TWELVE)
@pytest.mark.slow
def test_scaled_functions_scaled_variables_and_another_start(name):
    problem, rng = TWELVE[name], np.random.default_rng(0)
    size = len(problem.start)
    moved = replace(problem, start=problem.start + rng.normal(0, 0.05, size))
    assert_optimal(run(problem.times(1e3)), problem.times(1e3), 1e3)
    hard = moved.times(1e-3).in_units(10 ** rng.uniform(-6, 6, size))
    assert_optimal(run(hard), hard, 1e-3)


@pytest.mark.parametrize("path", ["jac", "vjp"])
def test_a_change_of_units_by_powers_of_two_changes_no_iterate(path):
    problem, units = TWELVE["rosen_suzuki"], 2.0 ** np.array([-15, 0, 7, 20])
    plain, scaled = run(problem, path), run(problem.times(2.0**-50).in_units(units), path)
    assert scaled.evaluations == plain.evaluations
    assert_allclose(scaled.x / units, plain.x, atol=1e-10)


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_convex_problems_in_a_box_agree_with_slsqp(path, seed):
    rng = np.random.default_rng(seed)
    size, cases = rng.integers(1, 7), rng.integers(1, 15)
    maps, centres = rng.normal(size=(cases, 2, size)), rng.normal(size=(cases, 2))
    low, high = np.sort(rng.normal(0, 0.5, (2, size)), axis=0)
    bounds = list(zip(low, high, strict=True))

    def fun(x):
        assert (low <= x.real).all()
        assert (x.real <= high).all()
        return 1 + ((maps @ x - centres) ** 2).sum(axis=1)

    problem = Problem(fun, high, np.nan)
    free = replace(problem, fun=lambda x: 1 + ((maps @ x - centres) ** 2).sum(axis=1))
    assert_optimal(run(problem, path, bounds=bounds), replace(problem, optimum=free.slsqp(bounds).fun))


@settings(max_examples=20)
@given(
    st.sampled_from(["cb3", "madsen", "bard", "kowalik_osborne", "wong1"]), st.integers(0, 10**6), st.integers(3, 80)
)
@pytest.mark.slow
def test_success_from_a_wild_start_means_that_no_direction_descends(name, seed, budget):
    problem = TWELVE[name]
    problem = replace(problem, start=np.random.default_rng(seed).normal(0, 20, len(problem.start)))
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = run(problem, max_evaluations=budget)
    assert result.evaluations <= budget
    assert result.value <= problem.fun(problem.start).max()
    assert [each.category for each in caught] == ([] if result.success else [SaddlecastWarning])
    if result.success:
        assert problem.descent(result.x) < 1e-5 * max(abs(result.value), 1)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.slow
def test_units_too_far_apart_to_be_told_from_rounding(path):
    problem = TWELVE["rosen_suzuki"].in_units(np.array([1e-10, 1, 1e3, 1e10]))
    assert_optimal(run(problem, path), problem)


def test_a_variable_that_has_hardly_moved_is_not_taken_for_optimal():
    problem = TWELVE["wong1"].in_units(10 ** np.random.default_rng(0).uniform(-10, 10, 7))
    assert_optimal(run(problem), problem)


@pytest.mark.parametrize("jac", [None, "cs"])
@pytest.mark.parametrize("start", [0, 1e-20])
@pytest.mark.parametrize(("centre", "depth"), [(1, 1), (0.1, 0.01)])
def test_a_start_where_x_and_the_value_are_zero_or_nearly(centre, depth, start, jac):
    assert minimize_max(lambda x: (x - centre) ** 2 - depth, [start], jac=jac).value == pytest.approx(-depth)


def test_a_start_that_is_already_optimal_in_one_variable():
    problem = replace(OTHERS["mifflin1"], start=np.array([0.0, 1e-9]))
    assert_optimal(run(problem), problem)


def test_a_start_with_enormous_values_does_not_loosen_the_test():
    problem = replace(TWELVE["cb2"], start=np.array([-30.0, 30.0]))
    assert_optimal(run(problem), problem)


def test_a_large_constant_does_not_loosen_the_test():
    problem = TWELVE["cb2"]
    result = minimize_max(lambda x: problem.fun(x) + 1e7, problem.start, jac=problem.jac)
    assert problem.fun(result.x).max() == pytest.approx(problem.optimum, abs=1e-6)


def test_a_derivative_that_is_zero_but_for_rounding_at_the_start():
    result = minimize_max(lambda x: 3 + (x[0] - 1) ** 2 + (x[1] - x[0] + 1e-17) ** 2, [0, 0], jac="cs")
    assert_allclose(result.x, 1, atol=1e-6)


@pytest.mark.parametrize(("fun", "jac"), [(np.log, None), (np.log, np.reciprocal), (lambda x: -1 / x, None)])
def test_a_fall_into_a_singularity_is_no_success(fun, jac):
    with pytest.warns(SaddlecastWarning):
        result = minimize_max(fun, [1.0], jac=jac, tol=1e-3, max_evaluations=800)
    assert not result.success
    assert result.stationarity > 1e-3


def test_a_variable_that_has_grown_huge_does_not_loosen_the_test():
    """Equal weights cancel the gradients of ±sin x anywhere. At 1e16, rounding in x could excuse the gap too."""
    problem = FiniteMaximum(Definition(lambda x: np.sin(x) * [1, -1], jac=lambda x: np.cos(x) * [1, -1]), [1.0])
    weights, far = np.array([0.5, 0.5]), problem.at(np.array([1e16]))
    with np.errstate(all="ignore"):
        kkt = StationarityTest(problem, problem.at(problem.start), weights).estimate(far, weights)
    assert kkt.rounding > far.worst > 0.5
    assert kkt.stationarity > 0.5
