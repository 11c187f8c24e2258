"""PyTorch functions, with derivatives from autograd, against CVXPY and closed forms."""

import numpy as np
import pytest
import torch
from minimax.learning import COLUMNS, GROUPS, ROWS, WORST, X, Y, cvar, optimum, worst_group
from numpy.testing import assert_allclose
from scipy.optimize import NonlinearConstraint

from saddlecast.minimax import fit_worst_case, gradients, minimize_max, sets, solve

each_precision = pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
TOWNS = torch.tensor([[0, 0], [4, 0], [1, 3]], dtype=torch.float64)


def distances(depot):
    return ((TOWNS - depot) ** 2).sum(dim=1)


def losses(w):
    return (w.new_tensor(X) @ w - w.new_tensor(Y)) ** 2


@each_precision
def test_worst_group_regression(dtype):
    result = minimize_max(lambda w: [losses(w)[rows].mean() for rows in GROUPS], torch.zeros(COLUMNS, dtype=dtype))
    assert worst_group(result.x) == pytest.approx(optimum(worst_group), rel=1e-5)


@pytest.mark.slow
@each_precision
def test_cvar_regression(dtype):
    start = torch.zeros(COLUMNS, dtype=dtype)
    tail = sets.Simplex(cap=1 / WORST)
    result = solve(*gradients(lambda w, weights: weights @ losses(w)), start, torch.ones(ROWS), y_set=tail, tol=1e-4)
    assert cvar(result.x) == pytest.approx(optimum(cvar), rel=1e-5)


@pytest.mark.parametrize("points", [11, 101])
def test_a_fit_takes_tensors_with_few_rows_or_many(points):
    t = torch.linspace(0, 1, points, dtype=torch.float64)
    fit = fit_worst_case(lambda t, x: x[0] + x[1] * t, t, t**2, t.new_zeros(2))
    assert_allclose(fit.x, [-0.125, 1], atol=1e-6)


@pytest.mark.parametrize(
    "on_line",
    [NonlinearConstraint(torch.sum, 4, 4), {"type": "eq", "fun": lambda x, total: x.sum() - total, "args": [4]}],
)
def test_constraints_get_tensors_too_even_where_gradients_are_off(on_line):
    start = TOWNS.new_zeros(2).requires_grad_()
    with torch.no_grad():
        result = minimize_max(distances, start, constraints=on_line)
    assert_allclose(result.x, [2, 2], atol=1e-6)
    assert start.grad is None
    assert not start.any()


def test_a_modules_values_are_read_without_touching_its_gradients():
    layer = torch.nn.Linear(1, 2).double()
    layer.load_state_dict({"weight": torch.tensor([[1.0], [-1.0]]), "bias": torch.tensor([0.0, 4.0])})
    for start in ([0.0], TOWNS.new_zeros(1)):
        assert minimize_max(lambda x: layer(torch.as_tensor(x)), start).value == pytest.approx(2)
    assert layer.weight.grad is None


@pytest.mark.parametrize(
    ("fun", "words"),
    [
        (lambda x: distances(x.detach()), "finds no path"),
        (lambda x: TOWNS[:, 0].clone().requires_grad_(), "functional_call"),
        (lambda x: np.ones(3), "must return one"),
    ],
)
def test_a_function_that_autograd_cannot_follow_is_refused(fun, words):
    with pytest.raises((ValueError, TypeError), match=words):
        minimize_max(fun, TOWNS.new_zeros(2))
