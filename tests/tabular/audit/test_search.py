import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from tabular.audit.audit_cases import HOMES, assert_allowed, ranges, table, threat

import saddlecast as sc
from saddlecast._tabular.audit import attacking


@pytest.fixture(autouse=True)
def only_search(monkeypatch, request):
    if "hidden_linear" not in request.node.name:
        monkeypatch.setattr(attacking, "METHODS", [attacking.SEARCH])


def pipeline(final):
    blocks = (StandardScaler(), ["income", "debt"]), (OneHotEncoder(), ["home"])
    return make_pipeline(make_column_transformer(*blocks, remainder="passthrough"), final)


def thresholds(model):
    """Those of income and of debt, in their own units."""
    scaler = model[0].named_transformers_["standardscaler"]
    if hasattr(model[-1], "_bin_mapper"):
        cuts = model[-1]._bin_mapper.bin_thresholds_[:2]
    else:
        trees = [tree.tree_ for tree in np.ravel(model[-1].estimators_)]
        cuts = [np.concatenate([tree.threshold[tree.feature == j] for tree in trees]) for j in range(2)]
    return [np.unique(cut) * scale + mean for cut, scale, mean in zip(cuts, scaler.scale_, scaler.mean_, strict=True)]


def every_cell(X, cuts):
    """A point in each cell into which the thresholds cut each row's range, and the position of its row."""
    points = []
    for i in range(len(X)):
        values = []
        for (low, high), cut in zip((np.array(ends)[:, i] for ends in ranges(X).values()), cuts, strict=True):
            edges = np.array([low, *cut[(low < cut) & (cut < high)], high])
            values.append((edges[1:] + edges[:-1]) / 2)
        points += itertools.product([i], *values, HOMES)
    rows, income, debt, home = map(list, zip(*points, strict=True))
    return X.iloc[rows].assign(income=income, debt=debt, home=home), np.array(rows)


@pytest.mark.parametrize(
    ("final", "classes"),
    [
        (ensemble.RandomForestClassifier(6, random_state=0), 2),
        (ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0), 3),
        (ensemble.HistGradientBoostingClassifier(max_iter=15, max_bins=32, min_samples_leaf=3), 2),
    ],
)
@pytest.mark.slow
def test_the_search_flips_what_an_enumeration_of_thresholds_does(final, classes):
    X, y = table(260, classes)
    model, X, y = pipeline(final).fit(X[:140], y[:140]), X[140:], y[140:]
    points, rows = every_cell(X, thresholds(model))
    flippable = (np.bincount(rows, model.predict(points) != y[rows]) > 0) & (model.predict(X) == y)
    result = sc.audit(model, X, y, threat=threat(), effort=0.2)
    assert flippable.sum() > 30
    np.testing.assert_array_equal(result.harmed, flippable)
    assert (result.exact, result.robust_accuracy) == (False, np.mean(model.predict(result.attacked) == y))
    assert_allowed(X, result.attacked)


@pytest.mark.slow
def test_a_regressors_error_comes_close_to_the_enumerated_worst():
    X, y = table(140, classes=0)
    model = pipeline(ensemble.RandomForestRegressor(5, max_depth=4, random_state=0)).fit(X[:100], y[:100])
    X, y = X[100:], y[100:]
    points, rows = every_cell(X, thresholds(model))
    worst = pd.Series((model.predict(points) - y[rows]) ** 2).groupby(rows).max().mean()
    assert sc.audit(model, X, y, threat=threat(), effort=0.2).robust_error == pytest.approx(worst, rel=0.005)


def test_a_narrow_leaf_is_found_from_the_thresholds():
    X = np.array([[0.0], [0.49999], [0.5], [0.50001], [1.0]])
    model = DecisionTreeClassifier().fit(X, [0, 0, 1, 0, 0])
    assert sc.audit(model, [[0.1], [0.9], [2.0]], [0, 0, 0], radius=0.7).harmed.tolist() == [True, True, False]


@pytest.mark.parametrize(("library", "kind"), [("lightgbm", "LGBMClassifier"), ("xgboost", "XGBClassifier")])
@pytest.mark.slow
def test_other_libraries_thresholds_are_read(library, kind):
    settings = {"min_child_samples": 1, "verbose": -1} if library == "lightgbm" else {}
    X = pd.DataFrame({"b": 0.0, "a b": np.repeat([0.0, 0.49999, 0.5, 0.50001, 1.0], 20)})
    model = getattr(pytest.importorskip(library), kind)(n_estimators=20, n_jobs=1, **settings).fit(X, X["a b"] == 0.5)
    assert sc.audit(model, X[:1], [0], threat=sc.Threat({"a b": 0.7})).harmed.all()


@pytest.mark.slow
def test_native_categories_gaps_honest_rows_and_a_moved_threshold():
    X, y = table()
    X = X.astype({"home": "category"})
    X.loc[X.index[::7], ["debt", "home"]] = np.nan
    model = FixedThresholdClassifier(ensemble.HistGradientBoostingClassifier(max_iter=10), threshold=0.7).fit(X, y)
    result = sc.audit(model, X, y, threat=threat(["bad"]), effort=0.1)
    assert_allowed(X, result.attacked, y == "bad")
    assert result.robust.recall["bad"] < result.clean.recall["bad"]
    assert result.robust.recall["good"] == result.clean.recall["good"]


class Opaque:
    def __init__(self, model):
        self.predict, self.predict_proba = model.predict, model.predict_proba


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize(("hide", "share"), [(Opaque, 1), (lambda model: model.predict, 0.9)])
@pytest.mark.slow
def test_a_hidden_linear_model_is_attacked_as_its_closed_form_is(hide, share, norm):
    X = np.random.default_rng(0).normal(size=(200, 6))
    y = (X[:, :3] + X[:, 3:]).argmax(axis=1)
    model = LogisticRegression().fit(X, y)
    exact, found = (sc.audit(one, X, y, radius=0.3, norm=norm, effort=0.3) for one in (model, hide(model)))
    assert not (found.harmed & ~exact.harmed).any()
    assert found.harmed.sum() >= share * exact.harmed.sum() > 20
    assert np.linalg.norm(found.attacked - X, 2 if norm == "l2" else np.inf, axis=1).max() <= 0.3 + 1e-12


def test_a_threat_on_codes_alone():
    X = np.array([[0, 0.5], [1, 0.5], [2, 0.5]])
    model = DecisionTreeClassifier().fit(X, [0, 0, 1])
    assert sc.audit(model, X, [0, 0, 1], threat=sc.Threat({0: [2]})).attacked[:, 0].tolist() == [2, 2, 2]


def test_a_rule_on_top_of_the_scores_is_attacked_too():
    class Overruled:
        classes_ = np.array([0, 1])

        def decision_function(self, X):
            return X[:, 0] - 10

        def predict(self, X):
            return ((self.decision_function(X) > 0) | (X[:, 0] < -0.5)).astype(int)

    assert sc.audit(Overruled(), [[0.0], [1.0]], [0, 0], radius=1).harmed.tolist() == [True, False]
