"""The estimators as members of scikit-learn, and their answers to bad input."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from tabular.models.linear.problems import KINDS, NORMS, table

from saddlecast import AdversarialClassifier, AdversarialRegressor, robust_scorer

# scikit-learn's toy classes are separable, which rightly warns.
toy_data = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def unpassed(model):
    results = check_estimator(model, on_fail=None)
    assert len(results) > 50
    return {result["check_name"]: result["exception"] for result in results if result["status"] != "passed"}


@pytest.mark.slow
@toy_data
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_check_of_scikit_learn_passes(kind, norm):
    assert unpassed(kind(norm=norm)) == {}
    check_dataframe_column_names_consistency(kind.__name__, kind(norm=norm))


@pytest.mark.slow
@toy_data
def test_every_check_of_scikit_learn_passes_for_each_class_against_the_rest():
    assert unpassed(AdversarialClassifier(multi_class="ovr")) == {}


@pytest.mark.slow
@toy_data
@pytest.mark.parametrize("kind", KINDS)
def test_sgd_fails_only_the_checks_that_no_random_order_can_pass(kind):
    random = {f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")}
    assert unpassed(kind(norm="linf", solver="sgd", epochs=30)).keys() == random


@pytest.mark.parametrize("kind", KINDS)
def test_weights_act_as_copies_and_their_scale_is_harmless(kind):
    X, y = table(kind, 80, 4)
    counts = np.arange(80) % 4
    weighted, copied = kind().fit(X, y, counts), kind().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.radius_ == pytest.approx(copied.radius_)
    assert weighted.coef_ == pytest.approx(copied.coef_, abs=1e-7)
    assert kind().fit(X, y, np.full(80, 1 / 80)).coef_ == pytest.approx(kind().fit(X, y).coef_)


def test_default_radius_is_as_documented_and_predicts_as_well_as_ridge():
    X, y = load_diabetes(return_X_y=True)
    X = scale(X)
    assert AdversarialRegressor().fit(X, y).radius_ == pytest.approx(np.sqrt(np.pi / 2 * 10 / 442) / 2)
    assert AdversarialRegressor(norm="linf").fit(X, y).radius_ == pytest.approx(np.sqrt(np.pi * np.log(20) / 442) / 4)
    ridge = cross_val_score(RidgeCV(np.logspace(-3, 4, 30)), X, y).mean()
    for norm in NORMS:
        assert cross_val_score(AdversarialRegressor(norm=norm), X, y).mean() > ridge - 0.01


def test_each_class_is_fitted_against_the_rest():
    X, y = load_wine(return_X_y=True)
    X, y = scale(X), np.array(["barolo", "grignolino", "barbera"])[y]
    model = AdversarialClassifier(0.8, multi_class="ovr").fit(X, y)
    alone = [AdversarialClassifier(0.8).fit(X, y == label) for label in model.classes_]
    assert model.coef_ == pytest.approx(np.vstack([one.coef_ for one in alone]))
    assert model.objective_ == pytest.approx(sum(one.objective_ for one in alone))
    chances = np.column_stack([one.predict_proba(X)[:, 1] for one in alone])
    assert model.predict_proba(X) == pytest.approx(chances / chances.sum(axis=1, keepdims=True))


def test_class_weight_is_a_factor_on_the_rows():
    X, y = table(AdversarialClassifier, 100, 3)
    for class_weight, factor in (({1: 3}, 3), ("balanced", 40 / 60)):
        plain = AdversarialClassifier(0.1).fit(X, y, np.where(y > 0, factor, 1))
        assert AdversarialClassifier(0.1, class_weight=class_weight).fit(X, y).coef_ == pytest.approx(plain.coef_)


@pytest.mark.parametrize("exempt", [["c"], "c", [2], [-1], [False, False, True]])
def test_exempt_column_escapes_a_crushing_attack(exempt):
    X, y = table(AdversarialRegressor, 50, 3)
    model = AdversarialRegressor(100, exempt=exempt).fit(pd.DataFrame(X, columns=list("abc")), y)
    slope, intercept = np.polyfit(X[:, 2], y, 1)
    assert [*model.coef_, model.intercept_] == pytest.approx([0, 0, slope, intercept])


def test_grid_search_over_a_pipeline_picks_the_radius_of_the_attack():
    X, y = table(AdversarialRegressor, 600, 5)
    pipeline = make_pipeline(StandardScaler(), AdversarialRegressor())
    grid = {"adversarialregressor__radius": [0, 0.5, 2]}
    search = GridSearchCV(pipeline, grid, scoring=robust_scorer(radius=50), error_score="raise").fit(100 * X, y)
    assert search.best_estimator_[-1].radius_ == 0.5


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_inputs_are_left_as_they_were(solver):
    X, y = table(AdversarialRegressor, 60, 3)
    doubled = sparse.csr_array((X.repeat(2) / 2, np.tile([0, 0, 1, 1, 2, 2], 60), 6 * np.arange(61)))
    for array in (X, y, doubled.data):
        array.flags.writeable = False
    model = AdversarialRegressor(norm="linf", solver=solver, random_state=0)
    assert model.fit(doubled, y).coef_ == pytest.approx(model.fit(X, y).coef_, abs=1e-6)
    assert doubled.nnz == 360


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radius": -1}, "radius must be at least 0"),
        ({"radius": "big"}, "radius must be a number or 'auto'"),
        ({"radius": np.nan}, "radius must be finite"),
        ({"norm": "L2"}, "Did you mean 'l2'"),
        ({"solver": "lbfgs"}, "Unknown solver"),
        ({"ridge": -1}, "ridge must be at least 0"),
        ({"ridge": 1, "solver": "sgd"}, "needs solver='exact'"),
        ({"multi_class": "multi"}, "Did you mean 'multinomial'"),
        ({"multi_class": "multinomial", "solver": "sgd"}, "needs solver='exact'"),
        ({"radius": {"age": 1}}, "Threat"),
        ({"tol": 0}, "tol must be above 0"),
        ({"fit_intercept": "no"}, "True or False"),
        ({"exempt": [3]}, "only 3 columns"),
        ({"exempt": ["age"]}, "no column names"),
        ({"exempt": [True]}, "one entry for each"),
        ({"exempt": [0.5]}, "positions or names"),
        ({"class_weight": {"1": 2}}, "not in y"),
        ({"class_weight": {1: 0}}, "only one class"),
        ({"class_weight": "even"}, "'balanced' or a dictionary"),
        ({"epochs": 2.5}, "whole number"),
        ({"stream_rows": 0}, "stream_rows must be at least 1"),
        ({"learning_rate": "polyak"}, "learning_rate must be a number or 'auto'"),
        ({"solver": "sgd", "learning_rate": lambda t: -t}, "at least 0"),
    ],
)
def test_bad_parameter_is_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        AdversarialClassifier(**settings).fit(*table(AdversarialClassifier, 20, 3))


def test_bad_data_is_named():
    X, y = table(AdversarialRegressor, 20, 3)
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is -1"):
        AdversarialRegressor().fit(X, y, np.arange(20) - 1)
    with pytest.raises(ValueError, match="Rescale its column"):
        AdversarialRegressor().fit(X * 1e200, y)
    with pytest.raises(ValueError, match="continuous"):
        AdversarialClassifier().fit(X, y)


@pytest.mark.slow
def test_exact_fit_does_not_load_the_compiler():
    fit = "import sys, saddlecast as sc; sc.AdversarialRegressor().fit([[0], [1], [3]], [0, 1, 2])"
    subprocess.run([sys.executable, "-c", f"{fit}; assert 'numba' not in sys.modules"], check=True)
