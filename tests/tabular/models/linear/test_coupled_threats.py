"""Whole numbers, `max_changes`, and switched labels among several classes, against enumeration and CVXPY."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from tabular.models.linear.problems import KINDS, table
from tabular.models.linear.threats import LABELS, fitted, optimum, options, random_case

from saddlecast import AdversarialClassifier, AdversarialRegressor, Threat
from saddlecast._tabular.models.linear.mixed_attack.mixtures import mix
from saddlecast._tabular.threats.tables import encode_threat, open_training_table

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

TASKS = [(AdversarialRegressor, 2), (AdversarialClassifier, 2), (AdversarialClassifier, 3)]


def counted_case(seed, kind, classes, rows=60):
    """A random case in which `w` is a count, and at least three cells may change."""
    X, y, rules, attackers = random_case(seed, kind, rows=rows, classes=classes)
    X["w"] = (3 * (X.w - X.w.mean()) / X.w.std()).round().astype(int)
    rules = {"x": {"up": 0.3 * X.x.std()}, "home": ["b", "c"]} | rules
    return X, y, rules | {"w": {"up": "45%", "down": 1.7, "min": -2.5}}, attackers


def reachable(case, limit, radius=1.0):
    """Every corner that changes at most `limit` cells, as one table a corner, stacked."""
    X, ends = case[0], options(*case, radius)
    names = itertools.combinations(ends, min(limit, len(ends)))
    picks = [dict(zip(some, pick, strict=True)) for some in names for pick in itertools.product(*map(ends.get, some))]
    picks += [] if limit == 1 else [{name: end} for name in ends for end in ends[name]]
    return pd.concat([X, *(X.assign(**pick) for pick in picks)])


def reference_optimum(model, case, limit):
    """CVXPY's, with each rival's lead raised by the sum of its `limit` largest gains."""
    X, y = case[:2]
    ends = options(*case)
    scores = len(np.atleast_2d(model.coef_))

    def features(name, cells):
        if name in ("home", "job"):
            return (np.asarray(cells)[:, None] == np.array(LABELS)).astype(float)
        return (np.asarray(cells)[:, None] - X[name].mean() * model.fit_intercept) / X[name].std()

    weights = {name: cp.Variable((4 if name in ("home", "job") else 1, scores)) for name in X}
    intercepts = cp.Variable(scores) * int(model.fit_intercept)

    def lead(rows, direction):
        clean = {name: features(name, X[name])[rows] @ (weights[name] @ direction) for name in X}
        gains = [
            cp.max(cp.vstack([features(name, end)[rows] @ (weights[name] @ direction) for end in ends[name]]), axis=0)
            - clean[name]
            for name in ends
        ]
        level = cp.Variable(rows.sum(), nonneg=True)
        largest = limit * level + sum(cp.pos(gain - level) for gain in gains)
        return sum(clean.values()) + intercepts @ direction + largest

    if isinstance(model, AdversarialRegressor):
        every, one = np.ones(len(y), dtype=bool), np.ones(1)
        total = cp.sum_squares(cp.pos(cp.maximum(lead(every, one) - y, lead(every, -one) + y))) / 2
    else:
        classes = np.eye(scores) if scores > 1 else np.array([[0.0], [1.0]])
        total = 0
        for own, rows in zip(classes, y == model.classes_[:, None], strict=True):
            leads = [lead(rows, other - own) for other in classes if (other != own).any()]
            total += cp.sum(cp.log_sum_exp(cp.vstack([np.zeros(rows.sum()), *leads]), axis=0))
    squares = sum(cp.sum_squares(w / (1 if name in ("home", "job") else X[name].std())) for name, w in weights.items())
    problem = cp.Problem(cp.Minimize(total / len(y) + model.ridge_ / 2 * squares))
    return problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_smoothed_mixture_is_the_projection(count):
    values = np.random.default_rng(count).normal(size=(6, 5)).round(1)
    weights = cp.Variable((6, 5), bounds=[0, 1])
    gain = cp.sum(cp.multiply(weights, values)) - 0.15 * cp.sum_squares(weights - count / 5)
    best = cp.Problem(cp.Maximize(gain), [cp.sum(weights, axis=1) == count]).solve(solver=cp.CLARABEL)
    assert mix(values, count, None, 0.3).values.sum() == pytest.approx(best, rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "limit"), [(0, 1), (1, 2), (2, 1), (4, 2), (3, 9), (6, 9)])
@pytest.mark.parametrize(("kind", "classes"), TASKS)
def test_fit_agrees_with_cvxpy(kind, classes, seed, limit):
    X, y, rules, attackers = case = counted_case(seed, kind, classes)
    threat = Threat(rules, attackers, max_changes=limit)
    model = kind(threat=threat, ridge=0.01 * (seed % 4 == 2), fit_intercept=seed != 4).fit(X, y)
    reference = reference_optimum(model, case, limit)
    assert model.objective_ == pytest.approx(reference, rel=1e-6)
    assert model.objective_ * (1 - model.duality_gap_) <= reference * (1 + 1e-8)


@pytest.mark.parametrize("limit", [1, 2])
def test_regression_meets_the_worst_corner(limit):
    X, y, rules, _ = case = counted_case(limit, AdversarialRegressor, 2)
    model = AdversarialRegressor(threat=Threat(rules, max_changes=limit), ridge=0).fit(X, y)
    worst = ((model.predict(reachable(case, limit)).reshape(-1, len(y)) - y) ** 2).max(axis=0)
    attacked = model.attack(X, y)
    assert model.objective_ == pytest.approx(worst.mean() / 2)
    assert (model.predict(attacked) - y) ** 2 == pytest.approx(worst)
    assert (attacked != X).sum(axis=1).max() == limit
    assert (attacked.w % 1 == 0).all()


@pytest.mark.parametrize(("classes", "limit"), [(2, 1), (3, 2)])
def test_attack_and_certified_radius_agree_with_the_corners(classes, limit):
    X, y, rules, attackers = case = counted_case(limit, AdversarialClassifier, classes)
    model = AdversarialClassifier(0.3, threat=Threat(rules, attackers, max_changes=limit)).fit(X, y)

    def survives(radius):
        return (model.predict(reachable(case, limit, radius)).reshape(-1, len(y)) == y).all(axis=0)

    assert model.robust_score(X, y, radius=1) == pytest.approx(survives(1).mean())
    assert np.array_equal(model.predict(model.attack(X, y, radius=1)) == y, survives(1))
    radii = model.certified_radius(X, y)
    assert np.array_equal(survives(np.clip(0.999 * radii, 1e-9, 1e6)), radii > 0)
    assert np.array_equal(survives(np.clip(1.001 * radii, 1e-9, 1e6)), np.isinf(radii))


def test_whole_steps_follow_the_type_unless_the_rule_says_otherwise():
    X = pd.DataFrame({"count": [10, 30, 70, 0], "flag": [True, False, True, False]})
    y = np.zeros(4) - 1000
    model = AdversarialRegressor(0, threat=Threat({"count": "10%", "flag": 3})).fit(X, X["count"] + X.flag)
    assert model.attack(X, y, radius=1).to_numpy().tolist() == [[11, 1], [33, 1], [77, 1], [0, 1]]
    assert model.attack(X, y, radius=0.3).to_numpy().tolist() == [[10, 1], [30, 0], [72, 1], [0, 0]]
    assert model.attack(X.astype(float), y, radius=0.3)["count"].tolist() == pytest.approx([10.3, 30.9, 72.1, 0])


@pytest.mark.parametrize("rule", [{"up": "45%", "down": 1.7, "min": -2.5}, {"up": 1.5}])
def test_a_tables_counts_stay_whole_once_they_are_scaled(rule):
    X, y, rules, _ = counted_case(0, AdversarialRegressor, 2)
    rules["w"] = rule
    opened = open_training_table(X.assign(target=y), target="target", threat=Threat(rules))
    scaled = AdversarialRegressor(1, threat=encode_threat(opened.threat, opened.columns)).fit(opened.read().features, y)
    model = fitted(AdversarialRegressor, X, y, rules, None)
    assert scaled.objective_ == pytest.approx(optimum(model, X, y, rules, None), rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_rows_and_weights_agree_with_copies(kind):
    X, y = table(kind, 60, 4)
    counts = np.arange(60) % 3
    model = kind(1, threat=Threat(dict.fromkeys(range(4), 0.3), max_changes=2))
    weighted = model.fit(sparse.csr_array(X), y, counts).objective_
    assert model.fit(X.repeat(counts, axis=0), y.repeat(counts)).objective_ == pytest.approx(weighted, rel=1e-6)


@pytest.mark.slow
def test_degenerate_fits():
    X, y = table(AdversarialRegressor, 40, 3)
    threat = Threat({0: 0.1, 1: 50}, max_changes=1)
    model = AdversarialRegressor(threat=threat)
    assert model.fit(X, y).coef_[1] == pytest.approx(0, abs=0.01)
    assert model.fit(X, 2 * X[:, 2] + 1).coef_ == pytest.approx([0, 0, 2], abs=1e-9)
    assert model.fit(X, np.ones(40)).objective_ == 0
    for labels in (X[:, 2] > 0, np.where(X[:, 2] > 0.5, 2, y > 0)):
        with pytest.warns(ConvergenceWarning, match="separable"):
            AdversarialClassifier(1, threat=threat).fit(X, labels)
        assert AdversarialClassifier(threat=threat).fit(X, labels).status_ == "converged"
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        early = AdversarialRegressor(threat=threat, max_iter=2).fit(X, y)
    assert early.objective_ * (1 - early.duality_gap_) <= model.fit(X, y).objective_ < early.objective_


def test_a_model_that_is_too_wide_is_refused_at_once():
    X = sparse.eye_array(7000, format="csr")
    with pytest.raises(ValueError, match="at most 6,000 coefficients"):
        AdversarialRegressor(threat=Threat({0: 1, 1: 1}, max_changes=1)).fit(X, np.arange(7000))


def test_a_large_model_is_fitted_against_the_rest_by_default(monkeypatch):
    X, y, rules, attackers = counted_case(0, AdversarialClassifier, 3)
    monkeypatch.setattr("saddlecast._tabular.models.linear.multinomial_fitter._MOST_MIXED_WORK", 1000)
    model = AdversarialClassifier(threat=Threat(rules, attackers)).fit(X, y)
    assert (model.multi_class_, model.status_) == ("ovr", "converged")


@pytest.mark.parametrize("difference", [1e-3, 1e-5, 1e-8])
def test_nearly_repeated_columns_keep_the_optimum(difference):
    X, y = table(AdversarialClassifier, 100, 4)
    model = AdversarialClassifier(1, threat=Threat({2: 0.2, 3: 0.2}, max_changes=1))
    expected = model.fit(X, y).objective_
    X[:, 1] = X[:, 0] + difference * X[:, 1]
    assert model.fit(X, y).objective_ == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_a_class_that_is_barely_separable_ends_the_fit_early():
    X, y, rules, attackers = random_case(25, AdversarialClassifier, classes=3)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = fitted(AdversarialClassifier, X, y, {"home": "any"} | rules, attackers)
    assert model.n_iter_ <= 10
