"""The multinomial fit against known optima, CVXPY and scikit-learn, by each of its two solvers."""

import csv
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse, special
from sklearn import datasets
from sklearn.linear_model import LogisticRegression

from saddlecast._norms import L2, Linf, as_norm
from saddlecast._solvers.multinomial import certificate, fit_multinomial, multipliers, preconditioner, presolve, search

# Each objective is within a relative 1e-9 of a dual value, and of CVXPY's optimum.
OPTIMA = list(csv.DictReader(Path(__file__).with_name("reference_optima.csv").read_text(encoding="utf-8").splitlines()))


@pytest.fixture(params=["newton", "multipliers"])
def solver(request, monkeypatch):
    """Sends small problems to one solver alone, and keeps small sparse tables sparse."""
    monkeypatch.setattr(search, "_CHEAP_WORK", np.inf if request.param == "newton" else -1)
    monkeypatch.setattr(search, "affordable", lambda *_: False)
    monkeypatch.setattr(presolve, "_DENSE_CELLS", 0)
    monkeypatch.setattr(presolve, "_DENSE_SHARE", 1)


def load(name):
    if name.startswith("digits"):
        X, y = datasets.load_digits(return_X_y=True)
        rows = np.arange(200) if name == "digits200" else np.flatnonzero(np.isin(y, [3, 5, 8, 9]))[:240]
        return X[rows] / 16, np.unique(y[rows], return_inverse=True)[1]
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return (X - X.mean(0)) / X.std(0), y


def blobs(generator, rows=60, columns=5, classes=3):
    y = np.arange(rows) % classes
    return generator.normal(size=(rows, columns)) + 0.7 * generator.normal(size=(classes, columns))[y], y


def margins(fit, X, y, norm, radii):
    V = fit.coefficients - fit.coefficients[y][:, None]
    reaches = norm.dual(V * np.broadcast_to(radii, X.shape)[:, None])
    return (V * X[:, None]).sum(2) + fit.intercepts - fit.intercepts[y][:, None] + reaches


def objective(fit, X, y, *, norm, radii, weights=None, ridge=0.0, intercept=True):
    assert intercept or not fit.intercepts.any()
    losses = special.logsumexp(margins(fit, X, y, norm, radii), axis=1)
    return np.average(losses, weights=weights) + ridge / 2 * (fit.coefficients**2).sum()


def with_cvxpy(X, y, *, norm, radii, weights, ridge, intercept):
    """The objective at CVXPY's solution, which is never below the optimum."""
    classes = range(y.max() + 1)
    W, b = cp.Variable((len(classes), X.shape[1])), cp.Variable(len(classes))
    total = ridge / 2 * cp.sum_squares(W)
    for c in classes:
        rows, scores = y == c, []
        for j in classes:
            v = W[j] - W[c]
            reach = radii[rows] @ cp.abs(v) if radii.ndim == 2 else cp.norm(cp.multiply(radii, v), norm.dual_order)
            scores.append(X[rows] @ v + b[j] - b[c] + reach if j != c else np.zeros(rows.sum()))
        total += weights[rows] / weights.sum() @ cp.log_sum_exp(cp.vstack(scores), axis=0)
    problem = cp.Problem(cp.Minimize(total), [cp.sum(W, axis=0) == 0, cp.sum(b) == 0 if intercept else b == 0])
    problem.solve(solver=cp.CLARABEL)
    return total.value


@pytest.mark.parametrize("case", OPTIMA, ids=lambda case: "-".join(list(case.values())[:4]))
@pytest.mark.slow
def test_known_optima(solver, case):
    (X, y), radii, optimum = load(case["data"]), float(case["radius"]), float(case["objective"])
    if case["box"]:
        low, high = (np.maximum(X - radii, 0), np.minimum(X + radii, 1)) if case["box"] == "unit" else (X, X + radii)
        X, radii = (low + high) / 2, (high - low) / 2
    options = {"norm": as_norm(case["norm"]), "radii": radii, "ridge": float(case["ridge"])}
    fit = fit_multinomial(X, y, **options)
    assert fit.status == ("unbounded" if case["separable"] == "1" else "converged")
    assert fit.objective == pytest.approx(objective(fit, X, y, **options), rel=1e-10)
    assert (1 - 1e-6) * fit.objective <= fit.bound <= optimum


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_random_problems_match_cvxpy(solver, seed):
    """Each has weights and exempt columns. A third are boxes, which the rows of one class do not use."""
    generator = np.random.default_rng(seed)
    X, y = blobs(generator, classes=generator.integers(2, 5))
    kind, is_sparse = seed % 3, seed % 2
    radii = generator.uniform(0, 0.5, 5) * [1, 0, 1, 1, 0]
    if kind == 2:
        radii = 2 * radii * generator.random(X.shape) * (generator.random(X.shape) < 0.7) * (y > 0)[:, None]
    if is_sparse:
        X[:, 1:] *= generator.random((60, 4)) < 0.5
    options = {
        "norm": Linf() if kind else L2(),
        "radii": radii,
        "weights": generator.exponential(size=60) * (np.arange(60) % 11 > 0),
        "ridge": generator.choice([0, 0, 0.01]),
        "intercept": generator.random() < 0.7,
    }
    given = options | {"radii": sparse.csr_array(radii)} if is_sparse and kind == 2 else options
    fit, optimum = fit_multinomial(sparse.csr_array(X) if is_sparse else X, y, **given), with_cvxpy(X, y, **options)
    assert fit.gap <= 1e-6
    assert fit.bound <= optimum * (1 + 1e-12)
    assert fit.objective == pytest.approx(optimum, rel=1e-6)
    assert fit.objective == pytest.approx(objective(fit, X, y, **options), rel=1e-10)


@pytest.mark.parametrize("ridge", [0, 0.05])
def test_radius_zero_is_logistic_regression(solver, ridge):
    X, y = blobs(np.random.default_rng(0), rows=90)
    fit = fit_multinomial(X, y, norm=L2(), radii=0.0, ridge=ridge, tol=1e-10)
    plain = LogisticRegression(C=1 / (90 * ridge) if ridge else 1e15, tol=1e-10, solver="newton-cg").fit(X, y)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.coefficients, plain.coef_, atol=1e-4)


def test_a_category_that_lacks_a_class_is_still_certified(solver):
    """Its coefficient has no finite optimum, so every feasible dual point has zeros."""
    X, y = blobs(np.random.default_rng(1), rows=90)
    rare = (np.arange(90) < 12) & (y > 0)
    X = np.column_stack([X, rare, ~rare])
    options = {"norm": Linf(), "radii": np.array([0.1] * 5 + [0, 0])}
    fit = fit_multinomial(X, y, **options)
    optimum = with_cvxpy(X, y, **options, weights=np.ones(90), ridge=0.0, intercept=True)
    assert (1 - 1e-6) * fit.objective <= fit.bound <= optimum


@pytest.mark.parametrize("norm", [L2(), Linf()])
def test_separable_classes_are_reported(solver, norm):
    X, y = load("wine")
    fit = fit_multinomial(X, y, norm=norm, radii=0.01)
    assert (fit.status, fit.bound) == ("unbounded", 0)
    assert ((margins(fit, X, y, norm, 0.01) < 0).sum(axis=1) == 2).all()
    assert fit_multinomial(X, y, norm=norm, radii=0.01, ridge=1e-4).status == "converged"
    one = fit_multinomial(*load("iris"), norm=norm, radii=0.1, names=["setosa", "versicolor", "virginica"])
    assert one.message.startswith("Class 'setosa' is separable")


@pytest.mark.parametrize("radius", [0, 0.05, 0.5])
@pytest.mark.parametrize("norm", [L2(), Linf()])
def test_weights_are_repeated_rows_even_if_separable(norm, radius):
    generator = np.random.default_rng(0)
    X, y, counts = generator.random((15, 30)), np.arange(15) % 3, generator.integers(0, 5, 15)
    weighted = fit_multinomial(X, y, norm=norm, radii=radius, weights=counts.astype(float))
    repeated = fit_multinomial(X.repeat(counts, axis=0), y.repeat(counts), norm=norm, radii=radius)
    np.testing.assert_allclose(weighted.coefficients, repeated.coefficients, atol=1e-9)


def test_units_and_offsets_change_nothing(solver):
    (X, y), units = blobs(np.random.default_rng(2)), np.logspace(-100, 100, 5)
    plain = fit_multinomial(X, y, norm=L2(), radii=0.2)
    moved = fit_multinomial(np.c_[(X + 1e5) * units, np.full(60, 0.1)], y, norm=L2(), radii=np.append(0.2 * units, 0))
    assert moved.objective == pytest.approx(plain.objective, rel=1e-6)
    np.testing.assert_allclose(moved.coefficients * np.append(units, 1), np.c_[plain.coefficients, [0] * 3], atol=1e-3)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_table_with_nothing_in_it(intercept):
    fit = fit_multinomial(np.zeros((4, 2)), [0, 0, 1, 2], norm=Linf(), radii=0.1, intercept=intercept)
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(1.5 * np.log(2) if intercept else np.log(3))


@pytest.mark.parametrize("threshold", [0.6, 0.999])
def test_dead_columns_are_dropped_and_come_back_if_needed(monkeypatch, threshold):
    X, y = blobs(generator := np.random.default_rng(3), rows=300)
    X = np.hstack([X, 0.1 * generator.normal(size=(300, 20))])
    exact = fit_multinomial(X, y, norm=Linf(), radii=0.1)
    monkeypatch.setattr(search, "_CHEAP_WORK", -1)
    monkeypatch.setattr(multipliers, "_LIVE_ATTACK", threshold)  # The higher one drops live columns too.
    fit = fit_multinomial(X, y, norm=Linf(), radii=0.1, max_passes=500)
    assert (1 - 1e-6) * fit.objective <= fit.bound <= exact.objective
    assert not fit.coefficients[:, 5:].any()


def test_wide_sparse_rows_need_no_square_matrix(monkeypatch):
    monkeypatch.setattr(preconditioner, "_sampled_gram", None)
    generator = np.random.default_rng(0)
    X = sparse.csr_array(generator.random((300, 3000)) * (generator.random((300, 3000)) < 0.01))
    y = np.arange(300) % 3
    fit = fit_multinomial(X, y, norm=L2(), radii=0.05, ridge=1e-3)
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(objective(fit, X.toarray(), y, norm=L2(), radii=0.05, ridge=1e-3))


@pytest.mark.parametrize("passes", [1, 8, 20])
def test_a_fit_stopped_early_says_so_and_its_bound_holds(solver, passes):
    fit = fit_multinomial(*load("wine"), norm=Linf(), radii=0.4, max_passes=passes)
    assert fit.status == "exhausted"
    assert fit.bound <= 0.4551110424 <= fit.objective


def test_too_many_free_columns_for_a_bound(monkeypatch):
    monkeypatch.setattr(search, "_CHEAP_WORK", -1)
    for module in (search, certificate):
        monkeypatch.setattr(module, "affordable", lambda *_: False)
    fit = fit_multinomial(*blobs(np.random.default_rng(0)), norm=L2(), radii=0.0)
    assert (fit.status, fit.bound) == ("stalled", 0)
    assert "Add a ridge" in fit.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radii": -1.0}, "at least 0"),
        ({"radii": np.nan}, "finite"),
        ({"radii": np.ones(3)}, "shape"),
        ({"radii": np.ones((3, 2))}, "box"),
        ({"radii": 0.1, "weights": np.array([1.0, 0, 1])}, "positive weight"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        fit_multinomial(np.eye(3, 2), [0, 1, 2], norm=L2(), **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_bound_counts_the_difference_of_nearly_duplicate_columns(solver, form, intercept):
    a, z, c, noise = np.random.default_rng(0).normal(size=(4, 100))
    y, b = np.digitize(z + c + noise, [-0.5, 0.5]), a + 1e-11 * z
    settings = {"norm": L2(), "radii": np.array([0, 0, 0.1]), "intercept": intercept}
    plain = fit_multinomial(np.column_stack([a, 1e11 * (b - a), c]), y, **settings)
    near = fit_multinomial(form(np.column_stack([a, b, c])), y, **settings)
    assert near.bound <= plain.objective == pytest.approx(near.objective, rel=2e-6)
    assert near.intercepts == pytest.approx(plain.intercepts, abs=0.01)
