"""With rounded or noisy values, `minimize_max` gets as near as they allow, and claims no more."""

import numpy as np
import pytest
from minimax.learning import COLUMNS, GROUPS, ROWS, X, Y
from minimax.noisy import BLURS, claimed, digits, trial
from minimax.problems import OTHERS, TWELVE, Problem

from saddlecast import SaddlecastWarning
from saddlecast.minimax import fit_worst_case, minimize_max

CB2, TOWNS = TWELVE["cb2"], np.array([[0.0, 0], [4, 0], [1, 3]])


def circle(x):
    return ((TOWNS - x) ** 2).sum(axis=1)


@pytest.mark.parametrize(("seed", "blur"), list(enumerate(BLURS)))
@pytest.mark.slow
def test_a_success_is_as_accurate_as_it_says(seed, blur):
    run = trial(seed, blur)
    assert run.result.success
    assert run.error <= claimed(run)
    assert f"within {claimed(run):.2g}" in run.result.message


@pytest.mark.parametrize(
    ("fun", "start", "optimum"),
    [
        (lambda x: circle(x).astype(np.float32), [-2.0, 11.9], 5),
        (lambda x: CB2.fun(x).astype(np.float32), [-1.0, -2.1], CB2.optimum),
        (lambda x: digits(circle(x), 6), [-18.4, -19.3], 5),
        (lambda x: CB2.fun(x).round(6), [2.1, -2.8], CB2.optimum),
        (lambda x: circle(x).round(6), [0, 0], 5),
        (lambda x: circle(x).round(6), [1e-20, 1e-20], 5),
        (lambda x: 1e-4 * digits(circle(x / [1e4, 1e-4]), 6), [3e4, 3e-4], 5e-4),
    ],
)
def test_differences_of_zero_are_no_proof(fun, start, optimum):
    result = minimize_max(fun, start)
    assert result.success
    assert abs(result.value - optimum) <= result.accuracy <= 1e-3 * optimum


@pytest.mark.parametrize("path", ["jac", "vjp"])
def test_rounded_values_with_exact_derivatives(path):
    result = minimize_max(lambda x: CB2.fun(x).round(6), CB2.start, **{path: getattr(CB2, path)})
    assert result.success
    assert CB2.fun(result.x).max() - CB2.optimum <= result.accuracy <= 1e-3


def test_the_noise_is_measured():
    rng = np.random.default_rng(0)
    found = [minimize_max(lambda x: circle(x) + rng.normal(0, 1e-5, 3), [3, 3]).noise for _ in range(5)]
    assert np.median(found) == pytest.approx(1e-5, rel=0.4)


def test_float32_values_cost_few_more_calls_than_float64():
    shares = np.array([np.isin(np.arange(ROWS), rows) / len(rows) for rows in GROUPS])

    def run(dtype):
        table, targets, means = (each.astype(dtype) for each in (X, Y, shares))
        return minimize_max(
            lambda w: means @ (table @ w.astype(dtype) - targets) ** 2,
            np.zeros(COLUMNS),
            vjp=lambda w, weights: 2 * ((weights @ means) * (table @ w.astype(dtype) - targets)) @ table,
        )

    single, double = run(np.float32), run(np.float64)
    assert single.value == pytest.approx(double.value, abs=1e-5)
    assert single.evaluations < 10 * double.evaluations


def test_noise_that_drowns_the_functions_ends_as_stalled():
    rng = np.random.default_rng(0)
    with pytest.warns(SaddlecastWarning, match="noise of about"):
        assert minimize_max(lambda x: circle(x) + rng.normal(0, 10, 3), [3, 3]).status == "stalled"


def test_values_that_never_change_end_as_stalled():
    with pytest.warns(SaddlecastWarning, match="same at every point"):
        assert not minimize_max(lambda x: digits(1e5 + circle(x), 3), [3, 3], bounds=[(0, 5)] * 2).success


@pytest.mark.parametrize(
    ("fun", "jac"),
    [
        (lambda x: np.append(circle(x) - 9, 1), None),
        (lambda x: 1 + np.maximum(circle(x) - 9, 0) ** 2, "cs"),
        (lambda x: circle(x - 1e4 * (x[0] > 100)) / 5, None),
    ],
)
@pytest.mark.parametrize("start", [5, 1e4])
def test_flat_pieces_and_large_offsets_are_not_noise(fun, jac, start):
    result = minimize_max(fun, [start, start], jac=jac)
    assert (result.success, result.noise) == (True, 0)
    assert result.value == pytest.approx(1)


@pytest.mark.parametrize(("seed", "exact_jacobian"), [(2_000_773, False), (1, True), (2, True), (6, True), (11, True)])
def test_one_rounded_term_is_found(seed, exact_jacobian):
    run = trial(seed, "half to 4 decimals", exact_jacobian=exact_jacobian)
    assert run.result.success
    assert run.error <= run.result.accuracy <= 1e-2


@pytest.mark.parametrize(("path", "start"), [("jac", [2, 2]), ("vjp", [0.1, 0.2])], ids=["hidden at first", "largest"])
def test_a_rounded_term_in_one_function_is_found(path, start):
    def fun(x):
        values = CB2.fun(x)
        return np.where([False, True, False], values / 2 + (values / 2).round(4), values)

    result = minimize_max(fun, start, **{path: getattr(CB2, path)})
    assert result.success
    assert abs(result.value - CB2.optimum) <= result.accuracy <= 1e-2


@pytest.mark.parametrize(
    ("fun", "start", "optimum"),
    [
        (OTHERS["powell_singular"].fun, [3, -1, 0, 1], 0),
        (lambda x: (x - [1, 2]) ** 4, [3.7, 3.1], 0),
        (lambda x: 1 + np.maximum(circle(x) - 9, 0) ** 2, [5, 5], 1),
        (lambda x: 1 + np.maximum(circle(x) - 9, 0) ** 2, [3.7, 3.1], 1),
        (lambda x: np.maximum(x - 1, 0) ** 2, [3.7], 0),
        (lambda x: circle(x) + 100 * (np.abs(x - [2, 1]).max() > 0.05), [2.02, 1.01], 5),
    ],
    ids=["singular", "quartic", "hinge", "hinge from nearer", "one hinge", "lone jump"],
)
def test_degenerate_exact_functions_converge_by_differences(fun, start, optimum):
    result = minimize_max(fun, start, max_evaluations=2_000)
    assert (result.success, result.noise) == (True, 0)
    assert result.value == pytest.approx(optimum, rel=1e-8, abs=1e-20)


@pytest.mark.parametrize("power", [3, 4, 6])
@pytest.mark.parametrize("combine", [np.asarray, np.sum])
@pytest.mark.slow
def test_flat_minima_converge_by_differences_from_any_start(power, combine):
    for start in [[0, 0], [5, 5], *3 * np.random.default_rng(0).normal(size=(4, 2))]:
        result = minimize_max(lambda x: combine(np.abs(x - [1, 2]) ** power), start)
        assert result.success
        assert result.x == pytest.approx([1, 2], abs=1e-6)


def test_an_exact_fit_keeps_its_differences_above_rounding():
    times = np.linspace(0, 1, 25)
    result = fit_worst_case(lambda t, p: np.polyval(p, t), times, times**2, np.zeros(4), max_evaluations=500)
    assert result.success
    assert result.x == pytest.approx([0, 1, 0, 0], abs=1e-10)


def test_residuals_too_small_to_move_the_multipliers_raise_the_penalty():
    def fun(x):
        a, b, c, d = x
        return np.outer([1, -1], [a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2]).ravel()

    powell = Problem(fun, np.array([3.0, -1, 0, 1]), 0)
    result = minimize_max(fun, powell.start, vjp=powell.vjp)
    assert result.success
    assert result.value < 1e-14
