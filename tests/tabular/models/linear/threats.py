"""Seeded random threats, and their worst cases by enumeration and by CVXPY. They share no code with the package."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from saddlecast import AdversarialRegressor, Threat

LABELS = ["a", "b", "c", "d"]


def random_case(seed, kind, *, rows=80, classes=2, categories=True):
    """A table of four numbers of unlike scales and two categories, its target, and a threat's two arguments."""
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-1, 2, 4)
    numbers = rng.normal(size=(rows, 4)) * (rng.random((rows, 4)) < 0.7)
    X = pd.DataFrame((numbers + rng.choice([0, 0, 2, 30], 4)) * scales, columns=list("wxyz"))
    scores, rules = numbers @ rng.normal(size=4) + 0.7 * rng.normal(size=rows), {}
    for name, scale in list(zip(X.columns, scales, strict=True))[: rng.integers(1, 5)]:
        sides = [["up"], ["down"], ["up", "down"]][rng.integers(3)]
        percent = f"{rng.uniform(5, 40) * scale / max(abs(X[name].mean()), scale):.3f}%"
        rules[name] = {side: percent if rng.random() < 0.4 else rng.uniform(0.05, 0.5) * scale for side in sides}
        limits = zip(("min", "max"), X[name].quantile([0.2, 0.85]), strict=True)
        rules[name] |= {key: limit for key, limit in limits if rng.random() < 0.5}
    for name in ("home", "job") if categories else ():
        codes = rng.permutation(rows) % 4
        X[name], scores = np.array(LABELS)[codes], scores + rng.normal(size=4)[codes]
        if rule := [None, "any", ["b"], ["a", "d"]][rng.integers(4)]:
            rules[name] = rule
    if kind is AdversarialRegressor:
        return X, scores, rules, None
    y = np.array(["bad", "good", "fair", "top"])[scores.argsort().argsort() * classes // rows]
    return X, y, rules, [None, ["bad"], ["good"]][rng.integers(3)]


def options(X, y, rules, attackers, radius=1.0):
    """For each column, a list of vectors: the ends of its cells' intervals, or the labels that they may take."""
    attacking, found = np.isin(y, attackers) if attackers else np.ones(len(X), dtype=bool), {}
    for name, rule in rules.items():
        cells = X[name].to_numpy()
        if isinstance(rule, dict):
            up, down = (
                radius * (float(size[:-1]) / 100 * abs(cells) if isinstance(size, str) else size)
                for size in (rule.get("up", 0), rule.get("down", 0))
            )
            low, high = np.minimum(rule.get("min", -np.inf), cells), np.maximum(rule.get("max", np.inf), cells)
            ends = [np.maximum(cells - down, low), np.minimum(cells + up, high)]
            if cells.dtype.kind == "i":
                ends = [np.ceil(ends[0]), np.floor(ends[1])]
        else:
            ends = [cells, *(LABELS if rule == "any" else rule)]
        found[name] = [np.where(attacking, end, cells) for end in ends]
    return found


def corners(X, y, rules, attackers, radius=1.0):
    """Every corner of what the attacker can reach, as one table a corner, stacked."""
    reachable = options(X, y, rules, attackers, radius)
    picks = zip(*itertools.product(*reachable.values()), strict=True)
    columns = {name: np.concatenate(ends) for name, ends in zip(reachable, picks, strict=True)}
    return X.iloc[np.tile(np.arange(len(X)), len(next(iter(columns.values()))) // len(X))].assign(**columns)


def fitted(kind, X, y, rules, attackers, weights=None, **settings):
    return kind(threat=Threat(rules, attackers), **{"ridge": 0} | settings).fit(X, y, weights)


def optimum(model, X, y, rules, attackers, weights=None):
    """The objective at CVXPY's solution. A score's extremes are the sums of its terms' extremes."""
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    reachable = options(X, y, rules, attackers, model.radius_)
    highest = lowest = cp.Variable() * int(model.fit_intercept)
    squares = 0
    for name in X.columns:
        ends = reachable.get(name, [X[name].to_numpy()])
        if name in ("home", "job"):
            w = cp.Variable(4)
            terms = [(end[:, None] == np.array(LABELS)).astype(float) @ w for end in ends]
        else:
            w = cp.Variable() / X[name].std()
            terms = [(end - X[name].mean() * model.fit_intercept) * w for end in ends]
        highest, lowest = highest + cp.max(cp.vstack(terms), axis=0), lowest + cp.min(cp.vstack(terms), axis=0)
        squares += cp.sum_squares(w)
    if is_classifier(model):
        positive = y == model.classes_[1]
        risk = (shares * positive) @ cp.logistic(-lowest) + (shares * ~positive) @ cp.logistic(highest)
    else:
        risk = shares @ cp.square(cp.pos(cp.maximum(highest - y, y - lowest))) / 2
    problem = cp.Problem(cp.Minimize(risk + model.ridge_ / 2 * squares))
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.objective.value
