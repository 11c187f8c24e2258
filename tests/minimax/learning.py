"""Worst-group and CVaR regression on the diabetes table, with their optima from CVXPY and minibatch gradients."""

from functools import cache

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_diabetes

from saddlecast.minimax import sets, solve

_columns, _targets = load_diabetes(return_X_y=True)
X = np.c_[_columns / _columns.std(axis=0), np.ones(len(_targets))]
Y = (_targets - _targets.mean()) / _targets.std()
ROWS, COLUMNS = X.shape
GROUPS = [np.flatnonzero(np.digitize(X[:, 2], [-0.8, 0, 0.8]) == group) for group in range(4)]
WORST = 44  # CVaR is the mean loss of this many rows, the worst tenth.


def worst_group(w):
    return max(np.mean((X[rows] @ w - Y[rows]) ** 2) for rows in GROUPS)


def cvar(w):
    return np.sort((X @ w - Y) ** 2)[-WORST:].mean()


@cache
def optimum(risk):
    w = cp.Variable(COLUMNS)
    losses = cp.square(X @ w - Y)
    if risk is cvar:
        objective = cp.sum_largest(losses, WORST) / WORST
    else:
        objective = cp.maximum(*(cp.sum(losses[rows]) / len(rows) for rows in GROUPS))
    return cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")


def worst_group_from_minibatches(seed, batch=16, **options):
    """Each gradient draws `batch` rows of each group."""
    rng = np.random.default_rng(seed)

    def draw(w):
        rows = np.array([group[rng.integers(len(group), size=batch)] for group in GROUPS])
        return X[rows] @ w - Y[rows], X[rows]

    def grad_w(w, weights):
        return 2 / batch * np.einsum("g,gb,gbd->d", weights, *draw(w))

    def grad_weights(w, weights):
        return (draw(w)[0] ** 2).mean(axis=1)

    return solve(grad_w, grad_weights, np.zeros(COLUMNS), np.ones(len(GROUPS)), y_set=sets.Simplex(), **options)


def cvar_from_minibatches(seed, batch=64, **options):
    """Each gradient draws `batch` rows of the table, whatever their weights."""
    rng = np.random.default_rng(seed)

    def grad_w(w, weights):
        rows = rng.integers(ROWS, size=batch)
        return 2 * ROWS / batch * (weights[rows] * (X[rows] @ w - Y[rows])) @ X[rows]

    def grad_weights(w, weights):
        rows = rng.integers(ROWS, size=batch)
        return ROWS / batch * np.bincount(rows, (X[rows] @ w - Y[rows]) ** 2, ROWS)

    return solve(grad_w, grad_weights, np.zeros(COLUMNS), np.ones(ROWS), y_set=sets.Simplex(cap=1 / WORST), **options)
