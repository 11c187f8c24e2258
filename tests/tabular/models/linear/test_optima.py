"""The exact solver against known optima, CVXPY and scikit-learn."""

import csv
import functools
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse
from scipy.optimize import linprog
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.preprocessing import scale
from tabular.models.linear.problems import KINDS, NORMS, objective, table

from saddlecast import AdversarialClassifier, AdversarialRegressor, SaddlecastWarning, Threat
from saddlecast.linear import radius_path

with Path(__file__).with_name("optima.csv").open(encoding="utf-8") as file:
    OPTIMA = list(csv.DictReader(file))

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
every_model = pytest.mark.parametrize(("kind", "norm"), [(kind, norm) for kind in KINDS for norm in NORMS])


@functools.cache
def standardised(name):
    X, y = getattr(datasets, f"load_{name.removesuffix('30')}")(return_X_y=True)
    X, y = (X[:30], y[:30]) if name == "digits30" else (X, y)
    return scale(X[:, X.std(axis=0) > 0]), 2.0 * y - 1 if name == "breast_cancer" else scale(y)


def with_cvxpy(model, X, y, weights=None):
    """The objective at CVXPY's solution of the model's problem. No true bound can lie above it."""
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    sizes = np.where(X.any(axis=0), np.abs(X).max(axis=0), 1.0)
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    scores = (X / sizes) @ w + b * int(model.fit_intercept)
    reach = cp.norm(cp.multiply(model.radius_ * model.attacked_ / sizes, w), 2 if model.norm_ == "l2" else 1)
    if is_classifier(model):
        losses = cp.logistic(reach - cp.multiply(y, scores))
    else:
        losses = cp.square(cp.abs(scores - y) + reach) / 2
    problem = cp.Problem(cp.Minimize(shares @ losses + model.ridge_ / 2 * cp.sum_squares(w / sizes)))
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.objective.value


def assert_optimal(model, X, y, weights=None):
    reference = with_cvxpy(model, X, y, weights)
    assert model.status_ == "converged"
    assert 0 <= model.duality_gap_ <= 1e-6
    assert model.objective_ == pytest.approx(objective(model, X, y, weights), rel=1e-9)
    assert model.objective_ == pytest.approx(reference, rel=1e-6, abs=1e-9)
    assert model.objective_ * (1 - model.duality_gap_) <= reference * (1 + 1e-10)


@pytest.mark.parametrize("case", OPTIMA, ids=lambda case: "{dataset}-{norm}-{radius}".format(**case))
def test_known_optimum(case):
    X, y = standardised(case["dataset"])
    kind = AdversarialClassifier if case["dataset"] == "breast_cancer" else AdversarialRegressor
    model = kind(float(case["radius"]), norm=case["norm"], fit_intercept=case["intercept"] == "True").fit(X, y)
    optimum = float(case["objective"])
    assert objective(model, X, y) == pytest.approx(optimum, rel=1e-6)
    assert model.objective_ * (1 - model.duality_gap_) <= optimum * (1 + 2e-10)
    assert model.duality_gap_ <= 1e-6
    assert model.coef_.any() == (case["regime"] != "zero")
    assert radius_path(model, X, y, radii=1).radii == pytest.approx([float(case["threshold"])], rel=1e-6)
    if case["regime"] == "interpolates":
        assert model.predict(X) == pytest.approx(y, abs=1e-7)


@settings(max_examples=90)
@given(
    kind=st.sampled_from(KINDS),
    norm=st.sampled_from(NORMS),
    shape=st.sampled_from([(60, 1), (60, 6), (24, 12), (12, 30)]),
    radius=st.sampled_from([0.003, 0.05, 0.2, 0.6]),
    intercept=st.booleans(),
    ridge=st.sampled_from([0, 0, 1e-6, 0.1]),
    flaws=st.sets(st.sampled_from(["weights", "exempt", "copy", "constant", "scales", "offsets", "sparse"])),
    seed=st.integers(0, 10**6),
)
@pytest.mark.slow
def test_random_problem_agrees_with_cvxpy(kind, norm, shape, radius, intercept, ridge, flaws, seed):
    rng = np.random.default_rng(seed)
    X, y = table(kind, *shape, seed=seed)
    X[0], y[0] = X[1], -y[1]  # No model separates these two rows.
    if "copy" in flaws:
        X = np.column_stack([X, X[:, 0]])
    if "constant" in flaws:
        X = np.column_stack([X, np.full(len(X), 2.5)])
    if "offsets" in flaws:
        X = X + 20 * rng.normal(size=X.shape[1])
    if "scales" in flaws:
        X = X * 10 ** rng.uniform(-2, 2, X.shape[1])
    weights = rng.lognormal(size=len(y)) if "weights" in flaws else None
    model = kind(radius, norm=norm, fit_intercept=intercept, ridge=ridge, exempt=[0] if "exempt" in flaws else None)
    assert_optimal(model.fit(sparse.csc_matrix(X) if "sparse" in flaws else X, y, weights), X, y, weights)


@pytest.mark.parametrize("flaw", ["none", "weights", "sparse", "ridge", "ties", "copy"])
@pytest.mark.parametrize("radius", [0.01, 0.5])
def test_tall_l2_regression_agrees_with_the_interior_point_method(flaw, radius, monkeypatch):
    X, y = table(AdversarialRegressor, 1500, 8)
    X, y = (np.sign(X), np.sign(y)) if flaw == "ties" else (np.column_stack([X, X[:, 1]]) if flaw == "copy" else X, y)
    weights = np.random.default_rng(0).lognormal(size=1500) if flaw == "weights" else None
    model = AdversarialRegressor(radius, exempt=[0], ridge=0.1 * (flaw == "ridge"))
    model.fit(sparse.csr_array(X) if flaw == "sparse" else X, y, weights)
    monkeypatch.setattr("saddlecast._solvers.exact.multipliers._LEAST_ROWS", 10**9)
    other = clone(model).set_params(tol=1e-9).fit(X, y, weights)
    assert objective(model, X, y, weights) == pytest.approx(other.objective_, rel=1e-7)
    assert model.objective_ * (1 - model.duality_gap_) <= other.objective_ * (1 + 1e-14)


@pytest.mark.parametrize("shape", [(80, 6), (20, 40)])
def test_ridge_without_an_attack_is_scikit_learns(shape):
    X, y = table(AdversarialRegressor, *shape)
    plain = Ridge(0.3 * len(y)).fit(X, y)
    assert AdversarialRegressor(0, ridge=0.3).fit(X, y).coef_ == pytest.approx(plain.coef_)
    plain = LogisticRegression(C=1 / (0.3 * len(y)), solver="newton-cholesky", tol=1e-12).fit(X, y > 0)
    assert AdversarialClassifier(0, ridge=0.3).fit(X, y > 0).coef_ == pytest.approx(plain.coef_, abs=1e-7)


@every_model
@pytest.mark.parametrize("max_iter", [1, 2, 3, 4])
def test_unfinished_fit_warns_and_its_gap_is_still_true(kind, norm, max_iter):
    X, y = table(kind, 200, 8)
    optimum = kind(0.1, norm=norm, tol=1e-10).fit(X, y).objective_
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model = kind(0.1, norm=norm, max_iter=max_iter, tol=1e-10).fit(X, y)
    assert issubclass(caught[0].category, SaddlecastWarning)
    assert model.status_ == "exhausted"
    assert model.objective_ * (1 - model.duality_gap_) <= optimum < model.objective_


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("columns", [20, 400])
def test_zeros_are_exactly_those_of_the_optimality_conditions(kind, columns):
    X, y = table(kind, 300, columns)
    model = kind(0.12, norm="linf", tol=1e-11).fit(X, y)
    w, tight = kind(0.12, norm="linf").fit(X, y).coef_.ravel(), model.coef_.ravel()
    assert 0 < np.count_nonzero(w) < columns
    assert np.array_equal(w != 0, np.abs(tight) > 1e-8)
    if kind is AdversarialClassifier:
        chances = 1 / (1 + np.exp(y * model.decision_function(X) - 0.12 * np.abs(tight).sum()))
        pulls = np.abs(X.T @ (chances * y)) / (0.12 * chances.sum())
        assert np.array_equal(w != 0, pulls > 1 - 2e-5)


@every_model
def test_coefficients_vanish_at_the_threshold_and_not_before(kind, norm):
    X, y = table(kind, 100, 5)
    slopes = y - y.mean()
    threshold = np.linalg.norm(X.T @ slopes, 2 if norm == "l2" else np.inf) / np.abs(slopes).sum()
    assert not kind(1.0001 * threshold, norm=norm).fit(X, y).coef_.any()
    assert kind(0.99 * threshold, norm=norm).fit(X, y).coef_.any()


@pytest.mark.parametrize("radius", [1e-3, 1e-9])
def test_wide_regression_gives_the_interpolator_of_least_norm(radius):
    X, y = table(AdversarialRegressor, 20, 350)
    model = AdversarialRegressor(radius, fit_intercept=False).fit(X, y)
    assert model.coef_ == pytest.approx(np.linalg.pinv(X) @ y, abs=1e-6)
    pursuit = linprog(np.ones(700), A_eq=np.hstack([X, -X]), b_eq=y).x
    assert model.set_params(norm="linf").fit(X, y).coef_ == pytest.approx(pursuit[:350] - pursuit[350:], abs=1e-5)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("shape", [(80, 6), (10, 25)])
@pytest.mark.parametrize("intercept", [True, False])
def test_radius_zero_is_least_squares(norm, shape, intercept):
    X, y = table(AdversarialRegressor, *shape)
    X = np.column_stack([X, X[:, 0] - X[:, 1]])
    model = AdversarialRegressor(0, norm=norm, fit_intercept=intercept).fit(X, y)
    plain = LinearRegression(fit_intercept=intercept).fit(X, y)
    assert model.coef_ == pytest.approx(plain.coef_, abs=1e-9)
    assert model.intercept_ == pytest.approx(plain.intercept_, abs=1e-9)


@pytest.mark.parametrize("norm", NORMS)
def test_radius_zero_is_logistic_regression(norm):
    X, y = table(AdversarialClassifier, 200, 6)
    model = AdversarialClassifier(0, norm=norm).fit(X, y)
    plain = LogisticRegression(C=1e30, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert model.coef_ == pytest.approx(plain.coef_, abs=1e-7)
    assert model.predict_proba(X) == pytest.approx(plain.predict_proba(X), abs=1e-7)


def test_columns_that_differ_by_rounding_are_collinear():
    celsius, y = table(AdversarialRegressor, 100, 1)
    model = AdversarialRegressor(0).fit(np.column_stack([celsius, celsius + 273.15]), y)
    assert model.coef_ == pytest.approx(np.full(2, np.polyfit(celsius[:, 0], y, 1)[0] / 2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("difference", [1e-7, 1e-10, 1e-12])
@pytest.mark.parametrize(
    "case", ["exempt", "radius 0", "threat", "sparse", "intercept", "three", "tiny radius", "wide"]
)
@pytest.mark.slow
def test_near_duplicate_columns_keep_the_gap_true(kind, difference, case):
    """Each table spans the same scores as a well-conditioned one, whose optimum the bound must not pass."""
    rng = np.random.default_rng(0)
    a, z, c = rng.normal(size=(3, 100))
    y = z + 0.3 * c + 0.5 * rng.normal(size=100)
    y = np.sign(y) if kind is AdversarialClassifier else y
    b = (1 - a if case == "intercept" else a) + difference * z
    rest = {"three": [a + 2 * difference * z], "wide": [a] * 100}.get(case, [])
    X = np.column_stack([a, b, c, *rest])
    exact = np.longdouble(b) - (1 - np.longdouble(a) if case == "intercept" else a)
    settings = {"radius": 0} if case in ("radius 0", "three", "wide") else {"radius": 0.1, "exempt": [0, 1]}
    settings = {"threat": Threat({2: "10%"}), "ridge": 0} if case == "threat" else settings
    optimum = kind(**settings).fit(np.column_stack([a, exact.astype(float) / difference, c]), y).objective_
    if case == "tiny radius":
        settings, optimum = {"radius": 1e-30}, kind(0).fit(np.column_stack([a, (b - a) / difference, c]), y).objective_
    model = kind(**settings).fit(sparse.csr_array(X) if case == "sparse" else X, y)
    noise = 1e-9 + 4e-15 / difference  # Of the objective, when coefficients of size 1/difference cancel.
    assert model.objective_ * (1 - model.duality_gap_) <= optimum * (1 + noise)
    if case != "tiny radius":
        assert model.objective_ == pytest.approx(optimum, rel=1e-6 + noise)
        assert model.status_ == "converged" or difference < 1e-9


@pytest.mark.parametrize("settings", [{"radius": 0}, {"radius": 0.1, "exempt": [0, 1]}, {"threat": Threat({2: "9%"})}])
def test_multinomial_model_uses_the_difference_of_near_duplicates(settings):
    a, z, c, noise = np.random.default_rng(0).normal(size=(4, 100))
    y, b = np.digitize(z + c + noise, [-0.5, 0.5]), a + 1e-11 * z
    model = AdversarialClassifier(**settings, multi_class="multinomial")
    plain = clone(model).fit(X := np.column_stack([a, 1e11 * (b - a), c]), y)
    assert model.fit(near := np.column_stack([a, b, c]), y).objective_ == pytest.approx(plain.objective_, rel=2e-6)
    assert model.predict_proba(near) == pytest.approx(plain.predict_proba(X), abs=0.01)


def test_ill_conditioned_least_squares_keeps_its_digits():
    x = np.linspace(0, 1, 200)
    y = np.abs(x - 0.4)
    X = x[:, None] ** np.arange(1, 11)
    assert AdversarialRegressor(0).fit(X, y).predict(X) == pytest.approx(
        np.polynomial.Legendre.fit(x, y, 10)(x), abs=1e-7
    )


@every_model
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_and_offsets_do_not_matter(kind, norm, unit):
    X, y = table(kind, 100, 5)
    model, moved = kind(0.1, norm=norm).fit(X, y), kind(0.1 * unit, norm=norm).fit((X + 1e6) * unit, y)
    assert moved.objective_ == pytest.approx(model.objective_, rel=1e-7)
    assert moved.coef_ * unit == pytest.approx(model.coef_, abs=1e-4)


@pytest.mark.parametrize("norm", NORMS)
def test_unscaled_real_table(norm):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert_optimal(AdversarialClassifier(0.01, norm=norm).fit(X, y), X, 2.0 * y - 1)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("radius", [0, 0.3])
def test_separable_classes_warn_and_are_separated(norm, radius):
    X, y = table(AdversarialClassifier, 40, 3)
    X[:, 0] = y * (1 + np.abs(X[:, 0]))
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = AdversarialClassifier(radius, norm=norm).fit(X, y)
    assert model.status_ == "unbounded"
    assert model.certified_radius(X, y).min() > radius


def test_separable_class_does_not_drown_the_others():
    X, y = datasets.load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="Class 0 is separable"):
        model = AdversarialClassifier(0.1, multi_class="ovr").fit(X, y)
    assert model.score(X, y) > 0.95


@every_model
def test_exempt_categories_with_a_level_of_one_class(kind, norm):
    X, y = table(kind, 120, 3)
    levels = np.arange(120) % 3
    levels[np.flatnonzero(y > 0)[:4]] = 3
    X = np.column_stack([X, np.eye(4)[levels]])
    assert_optimal(kind(0.1, norm=norm, exempt=[3, 4, 5, 6]).fit(X, y), X, y)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [10**4, 40], ids=["inner products", "conjugate gradients"])
def test_methods_for_large_sparse_tables_agree_with_dense(kind, width, monkeypatch):
    X, y = table(kind, 60, 150)
    X *= np.random.default_rng(1).random(X.shape) < 0.1
    X[0], y[0] = X[1], -y[1]
    model = kind(0.15, exempt=[0]).fit(X, y)
    monkeypatch.setattr("saddlecast._solvers.exact.reductions._DENSE_CELLS", 0)
    for module in ("_solvers.design.matrix", "_solvers.exact.reductions"):
        monkeypatch.setattr(f"saddlecast.{module}.FACTOR_WIDTH", width)
    other = clone(model).fit(sparse.csr_array(X), y)
    assert objective(other, X, y) == pytest.approx(model.objective_, rel=1e-6)
    assert other.status_ == "converged"


def test_constant_target_and_single_row():
    X, _ = table(AdversarialRegressor, 10, 3)
    for rows in (X, X[:1]):
        model = AdversarialRegressor(0.1).fit(rows, np.full(len(rows), 0.3))
        assert (model.coef_.tolist(), model.intercept_, model.duality_gap_) == ([0, 0, 0], 0.3, 0)
