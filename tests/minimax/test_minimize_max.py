"""The arguments, results and failures of `minimize_max`."""

import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure
from minimax.problems import TWELVE
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import Bounds, linprog
from scipy.sparse.linalg import aslinearoperator

from saddlecast import SaddlecastWarning
from saddlecast.minimax import minimize_max, sets

CB2 = TWELVE["cb2"]


@pytest.mark.parametrize(
    "options",
    [
        {"fun": lambda x: (CB2.fun(x), CB2.jac(x)), "jac": True},
        {"fun": lambda x, k: list(k * CB2.fun(x)), "jac": lambda x, k: (k * CB2.jac(x)).tolist(), "args": (1,)},
        {"jac": lambda x: sparse.csr_array(CB2.jac(x))},
        {"jac": lambda x: aslinearoperator(CB2.jac(x))},
        {"jac": "cs"},
        {"jac": "2-point"},
    ],
)
def test_every_way_of_giving_derivatives(options):
    assert minimize_max(**{"fun": CB2.fun, "x0": [2, 2]} | options).value == pytest.approx(CB2.optimum)


@pytest.mark.parametrize(
    "bounds", [[(None, 1), (0.5, 0.5)], Bounds([-np.inf, 0.5], [1, 0.5]), sets.Box([-np.inf, 0.5], [1, 0.5])]
)
def test_every_way_of_giving_bounds_from_a_start_outside_them(bounds):
    assert_array_equal(minimize_max(CB2.fun, [2, 2], bounds=bounds).x, [1, 0.5])


def test_the_weights_are_the_optimums_sensitivities():
    result = minimize_max(CB2.fun, CB2.start, jac=CB2.jac)
    raised = [minimize_max(lambda x, d: CB2.fun(x) + d, CB2.start, args=d).value for d in 1e-3 * np.eye(3)]
    assert_allclose((np.array(raised) - result.value) / 1e-3, result.y, atol=1e-3)
    assert list(result.active) == [0, 1]
    assert "value: 1.952224" in repr(result)
    assert result.regularity.margin == pytest.approx(result.value - result.values[2])


@pytest.mark.parametrize("path", ["jac", "vjp"])
@pytest.mark.parametrize(
    ("slopes", "strict", "independent"),
    [([1, -1], True, True), ([1, 0], False, True), ([1, -1, 2], False, False)],
)
def test_the_report_on_regularity(path, slopes, strict, independent):
    slopes = np.array(slopes)
    derivatives = {"jac": lambda x: (slopes + 2 * x)[:, None], "vjp": lambda x, y: y @ (slopes + 2 * x)}
    result = minimize_max(lambda x: 1 + slopes * x + x**2, [1.0], **{path: derivatives[path]})
    assert len(result.active) == len(slopes)
    assert (result.regularity.strictly_complementary, result.regularity.independent) == (strict, independent)


@pytest.mark.parametrize("path", ["jac", "vjp"])
def test_many_linear_functions_agree_with_the_linear_program(path):
    rng = np.random.default_rng(0)
    rows, offsets = rng.normal(size=(1500, 40)), rng.uniform(size=1500)
    derivatives = {"jac": lambda x: rows, "vjp": lambda x, y: y @ rows}
    result = minimize_max(lambda x: rows @ x + offsets, np.ones(40), tol=1e-6, **{path: derivatives[path]})
    program = linprog(np.eye(41)[-1], np.c_[rows, -np.ones(1500)], -offsets, bounds=(None, None))
    assert result.value == pytest.approx(program.fun, rel=1e-6)


@pytest.mark.slow
def test_products_alone_need_no_memory_for_a_jacobian():
    size = 10_000  # Its Jacobian would take 800 MB.
    centres = np.resize([1.0, 1.5, 2.0, 1.0], size)
    tracemalloc.start()
    result = minimize_max(
        lambda x: (x - centres) ** 2 + x @ x / size,
        np.zeros(size),
        vjp=lambda x, y: 2 * y * (x - centres) + 2 * y.sum() * x / size,
        tol=1e-4,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # At the optimum every function is level: xᵢ = cᵢ − s, and s² + mean (c − s)² is least at half the mean of c.
    assert result.value == pytest.approx(np.mean(centres**2) - centres.mean() ** 2 / 2, rel=1e-3)
    assert peak < 200 * 8 * size


def test_it_backs_off_from_where_a_function_is_not_finite():
    tried = []
    result = minimize_max(lambda x: tried.append(x[0]) or [100 * x[0] - np.log(x[0]), x[0]], [5.0])
    assert min(tried) < 0
    assert result.x == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"fun": lambda x: [x[0] + x[1], x[0] - x[1]]}, "unbounded", "unbounded"),
        ({"fun": lambda x: [-x @ x, -np.exp(x[0])]}, "unbounded", "unbounded"),
        ({"fun": lambda x: x, "vjp": lambda x, y: y}, "unbounded", "unbounded"),
        ({"jac": lambda x: -CB2.jac(x)}, "stalled", "derivatives are right"),
        ({"jac": CB2.jac, "max_evaluations": 4}, "exhausted", "max_evaluations"),
    ],
)
def test_a_failure_has_a_status_and_a_warning(options, status, words):
    with pytest.warns(SaddlecastWarning, match=words):
        result = minimize_max(**{"fun": CB2.fun, "x0": [2, 2]} | options)
    assert (result.status, result.success) == (status, False)
    assert np.isfinite(result.value)


def test_the_counts_the_callback_the_history_and_its_plot_agree():
    calls, states = [], []
    fun, jac = lambda x: calls.append("fun") or CB2.fun(x), lambda x: calls.append("jac") or CB2.jac(x)
    result = minimize_max(fun, CB2.start, jac=jac, callback=states.append)
    assert (result.evaluations, result.derivatives) == (calls.count("fun"), calls.count("jac"))
    assert list(result.history["value"]) == [20] + [CB2.fun(state.x).max() for state in states]
    line = result.plot(Figure().add_subplot()).lines[0]
    assert_array_equal(line.get_xydata().T, [result.history["evaluations"], result.history["stationarity"]])


def test_a_callback_can_stop_the_run_without_a_warning():
    def stop(state):
        raise StopIteration

    result = minimize_max(CB2.fun, CB2.start, callback=stop)
    assert (result.status, result.iterations, result.success) == ("stopped", 1, False)


def test_functions_may_reuse_a_buffer_and_write_on_their_argument():
    buffer, start = np.empty(3), np.array([2.0, 2.0])

    def fun(x):
        buffer[:], x[:] = CB2.fun(x), np.nan
        return buffer

    assert minimize_max(fun, start).value == pytest.approx(CB2.optimum)
    assert_array_equal(start, [2, 2])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"fun": lambda x: [1, np.nan]}, "value number 1 is not finite at x0"),
        ({"fun": lambda x: np.eye(2)}, r"not shape \(2, 2\)"),
        ({"fun": lambda x: []}, r"not shape \(0,\)"),
        ({"fun": lambda x: np.ones(2 + (x[0] != 2))}, "2 values at first and 3 later"),
        ({"fun": lambda x: [x[0], x]}, "fun returned entries of different shapes"),
        ({"fun": None}, "fun must be a function"),
        ({"x0": [[1, 2]]}, "x0 must have"),
        ({"x0": [1, np.inf]}, r"x0\[1\] is inf"),
        ({"jac": lambda x: CB2.jac(x).T}, r"has shape \(2, 3\)"),
        ({"jac": lambda x: np.full((3, 2), np.nan)}, "Jacobian is not finite at x0"),
        ({"jac": True}, "must return a pair"),
        ({"jac": "central"}, "Unknown jac"),
        ({"jac": CB2.jac, "vjp": CB2.vjp}, "not both"),
        ({"vjp": lambda x, y: y}, r"vjp returned shape \(3,\)"),
        ({"bounds": [(0, 1), (2, 1)]}, "empty: entry 1"),
        ({"bounds": [(0, 1)] * 3}, "covers 3 variables"),
        ({"bounds": (0, 1)}, "pair for each variable"),
        ({"tol": -1}, "tol"),
        ({"max_evaluations": 2}, "too few for one Jacobian"),
        ({"callback": 1}, "callback must be a function"),
    ],
)
def test_bad_input_is_refused(change, words):
    with pytest.raises((ValueError, TypeError), match=words):
        minimize_max(**{"fun": CB2.fun, "x0": [2, 2]} | change)
