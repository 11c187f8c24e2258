"""Worst-case regression and worst-group models, against linear programs, CVXPY and scikit-learn."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from minimax.problems import TWELVE
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_validate
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

from saddlecast.minimax import WorstGroupClassifier, WorstGroupRegressor, _group_risk, fit_worst_case

X, Y = load_diabetes(return_X_y=True, scaled=False)
AGES = (X[:, 0] // 20).astype(int)
DESIGN = np.c_[X, np.ones(len(X))]


@pytest.mark.parametrize(
    "derivative",
    [{}, {"jac": lambda a, x: a}, {"jac": lambda a, x: sparse.csr_array(a)}, {"vjp": lambda a, x, w: w @ a}],
)
def test_a_linear_fit_to_raw_data_agrees_with_the_linear_program(derivative):
    fit = fit_worst_case(np.dot, DESIGN, Y, np.zeros(11), **derivative)
    above = np.c_[np.r_[DESIGN, -DESIGN], -np.ones(2 * len(Y))]
    program = linprog(np.eye(12)[-1], above, np.r_[Y, -Y], bounds=(None, None))
    weights = -program.ineqlin.marginals.reshape(2, -1).sum(axis=0)
    assert fit.value == pytest.approx(program.fun, rel=1e-7)
    assert_allclose(fit.values, abs(DESIGN @ fit.x - Y))
    assert_allclose(fit.y, weights, atol=1e-6)
    assert list(fit.active) == list(np.flatnonzero(weights))


def test_a_fit_within_bounds():
    # With the slope held to ½, the residual t² − t/2 runs from −1/16 to ½, and the intercept splits that range.
    t = np.linspace(0, 1, 101)
    fit = fit_worst_case(lambda t, x: x[0] + x[1] * t, t, t**2, [0, 0], bounds=[(None, None), (0, 0.5)])
    assert_allclose([*fit.x, fit.value], [7 / 32, 0.5, 9 / 32])


def test_a_rational_model_of_the_exponential():
    t = np.linspace(-1, 1, 21)
    fit = fit_worst_case(lambda t, x: (x[0] + x[1] * t) / np.polyval([*x[:1:-1], 1], t), t, np.exp(t), np.eye(5)[0])
    assert fit.value == pytest.approx(TWELVE["rational_exp"].optimum)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (lambda a, x: a @ x[:, None], {}, r"model returned shape \(442, 1\)"),
        (np.dot, {"jac": lambda a, x: a.T}, r"jac returned shape \(11, 442\)"),
        (np.dot, {"jac": True}, "jac must be a function"),
        (lambda a, x: np.log(a @ x), {}, "not finite at x0"),
    ],
)
def test_a_bad_model_is_refused(model, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        fit_worst_case(model, DESIGN, Y, np.zeros(11), **options)


@pytest.fixture(params=["dense", "sparse", "products"])
def form(request, monkeypatch):
    if request.param == "products":
        monkeypatch.setattr(_group_risk, "_MAX_VARIABLES", 0)
    return sparse.csr_array if request.param == "sparse" else np.asarray


def test_the_regressor_agrees_with_cvxpy(form):
    model = WorstGroupRegressor(ridge=0.5).fit(form(X), Y, sample_group=AGES)
    w, b = cp.Variable(10), cp.Variable()
    risks = [cp.sum_squares((X[rows] @ w + b - Y[rows]) / 50) / (2 * rows.sum()) for rows in np.c_[:4] == AGES]
    best = 2500 * cp.Problem(cp.Minimize(cp.maximum(*risks) + cp.sum_squares(w / 50) / 4)).solve(cp.CLARABEL)
    errors = pd.Series((model.predict(X) - Y) ** 2 / 2).groupby(AGES).mean()
    assert errors.max() + model.coef_ @ model.coef_ / 4 == pytest.approx(best, rel=2e-6)
    assert_allclose(model.group_risks_, errors)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_classifier_is_logistic_regression_on_the_worst_mixture(form, classes):
    features, labels = load_wine(return_X_y=True)
    features, labels, groups = scale(features[:, :5]), np.array(list("abc"))[labels % classes], np.arange(178) % 4
    model = WorstGroupClassifier(ridge=0.01).fit(form(features), labels, sample_group=groups)
    weights = (model.group_weights_ / np.bincount(groups)).to_numpy()[groups]
    plain = LogisticRegression(C=100, tol=1e-10, max_iter=1000).fit(features, labels, sample_weight=weights)
    assert_allclose(model.predict_proba(features), plain.predict_proba(features), atol=1e-4)
    risks = model.group_risks(features, labels, groups)
    assert model.group_weights_ @ risks == pytest.approx(risks.max(), rel=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_one_group_is_ridge_regression(intercept):
    model = WorstGroupRegressor(ridge=2, fit_intercept=intercept, tol=1e-9).fit(X, Y)
    assert_allclose(model.predict(X), Ridge(2 * len(X), fit_intercept=intercept).fit(X, Y).predict(X), rtol=1e-6)


def test_groups_from_several_columns_reach_each_fold():
    groups = pd.DataFrame({"sex": np.where(X[:, 1] == 1, "A", "B"), "older": X[:, 0] > 50}, index=np.arange(442)[::-1])
    folds = cross_validate(WorstGroupRegressor(), X, Y, params={"sample_group": groups}, cv=2, return_estimator=True)
    risks = folds["estimator"][0].group_risks_
    assert risks.index.names == ["sex", "older"]
    assert list(risks.index) == [("A", False), ("A", True), ("B", False), ("B", True)]


def test_a_fit_that_is_cut_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = WorstGroupRegressor(max_iter=3).fit(X, Y, AGES)
    assert model.status_ == model.result_.status == "exhausted"


@pytest.mark.parametrize(("groups", "words"), [(AGES[:9], "9 entries"), (["a", None] * 221, "missing in row 1")])
def test_bad_groups_are_refused(groups, words):
    with pytest.raises(ValueError, match=words):
        WorstGroupRegressor().fit(X, Y, groups)


@pytest.mark.parametrize("kind", [WorstGroupRegressor, WorstGroupClassifier])
@pytest.mark.slow
def test_scikit_learns_own_checks(kind):
    outcomes = check_estimator(kind(ridge=0.1, tol=1e-4), on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in outcomes if each["status"] == "failed"} == {}
