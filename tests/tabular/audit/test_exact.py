import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import linear_model, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from tabular.audit.audit_cases import assert_allowed, corners, table, threat

import saddlecast as sc
from saddlecast._cli import main
from saddlecast.linear import robust_error


def pipeline(*steps, numbers=None, age="passthrough"):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()) if numbers is None else numbers
    blocks = (numbers, ["debt", "income"]), (OneHotEncoder(drop="first"), ["home"]), (age, ["age"])
    return make_pipeline(make_column_transformer(*blocks), *steps)


def logistic():
    return LogisticRegression(solver="newton-cholesky")


def assert_equals_corners(model, X, y, attackers=None):
    result = sc.audit(model, X, y, threat=threat(attackers))
    attacking = np.isin(y, attackers) if attackers else True
    wrong = (model.predict(X) != y) | attacking & np.any([model.predict(rows) != y for rows in corners(X)], axis=0)
    assert result.exact
    np.testing.assert_array_equal(model.predict(result.attacked) != y, wrong)
    assert result.robust_accuracy == pytest.approx(1 - wrong.mean())
    assert 0 < result.robust_accuracy < result.accuracy == pytest.approx(np.mean(model.predict(X) == y))
    assert_allowed(X, result.attacked, attacking)


@pytest.mark.parametrize(
    ("model", "classes", "attackers"),
    [
        (pipeline(logistic()), 2, ["bad"]),
        (pipeline(logistic()), 4, None),
        (pipeline(OneVsRestClassifier(logistic())), 3, None),
        (pipeline(StandardScaler(), PCA(4), linear_model.RidgeClassifier()), 3, ["bad", "worse"]),
        (pipeline(SelectKBest(k=4), LinearDiscriminantAnalysis(), age=preprocessing.SplineTransformer()), 3, None),
        (pipeline(StandardScaler(), SVC(kernel="linear")), 2, None),
        (FixedThresholdClassifier(pipeline(logistic()), threshold=0.1, pos_label="bad"), 2, None),
        (pipeline(TunedThresholdClassifierCV(logistic(), cv=2, thresholds=5)), 2, None),
        (GridSearchCV(pipeline(logistic()), {"logisticregression__C": [0.1]}, cv=2), 2, None),
    ],
)
@pytest.mark.slow
def test_classifiers_equal_an_enumeration_of_corners(model, classes, attackers):
    X, y = table(classes=classes)
    X.loc[X.index[::9], "income"] = np.nan
    assert_equals_corners(model.fit(X, y), X, y, attackers)


@pytest.mark.parametrize("final", [LinearRegression(), linear_model.PoissonRegressor(solver="newton-cholesky")])
def test_regressors_equal_an_enumeration_of_corners(final):
    X, y = table(classes=0)
    model, y = pipeline(final).fit(X, y + 10), y + 10
    result = sc.audit(model, X[X.columns[::-1]], y, threat=threat())
    errors = np.max([(model.predict(rows) - y) ** 2 for rows in corners(X)], axis=0)
    np.testing.assert_allclose((model.predict(result.attacked) - y) ** 2, errors)
    assert result.exact
    assert result.robust_error == pytest.approx(errors.mean())
    for name in ("accuracy", "robust_accuracy", "auc"):
        with pytest.raises(AttributeError, match="robust_error"):
            getattr(result, name)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_a_stored_model_equals_an_enumeration_of_corners(classes, tmp_path):
    X, y = table(classes=classes)
    X.assign(status=y).to_csv(tmp_path / "a.csv", index=False)
    arguments = ["train", str(tmp_path / "a.csv"), "--target", "status", "--holdout", "0", "--out", str(tmp_path)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert_equals_corners(sc.load_model(tmp_path), X, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_our_estimators_meet_their_own_threat(classes):
    X, y = table(classes=classes)
    model = sc.AdversarialClassifier(0.5, threat=threat(), ridge=0.01).fit(X, y)
    result = sc.audit(model, X, y)
    assert result.exact
    assert result.robust_accuracy == pytest.approx(model.robust_score(X, y))
    assert_equals_corners(model, X, y)


def test_any_label_includes_those_that_only_the_model_knows():
    X, y = table()
    renting = (X.home == "rent").to_numpy()
    assert_equals_corners(pipeline(logistic()).fit(X, y), X[renting], y[renting])


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("model", [LinearRegression(), logistic()])
def test_a_ball_matches_the_dual_norm(model, norm):
    X = np.random.default_rng(0).normal(size=(90, 5))
    y = X[:, :3].argmax(axis=1)
    attack = {"radius": 0.3, "norm": norm, "exempt": [1]}
    result = sc.audit(model.fit(X, y), X, y, **attack)
    assert result.exact
    assert result.robust_error == pytest.approx(robust_error(model, X, y, **attack))
    assert np.linalg.norm(result.attacked - X, 2 if norm == "l2" else np.inf, axis=1).max() <= 0.3 + 1e-12
    np.testing.assert_array_equal(result.attacked[:, 1], X[:, 1])


class Folded(StandardScaler):
    def transform(self, X):
        return np.abs(super().transform(X))


@pytest.mark.parametrize(
    "model",
    [
        pipeline(logistic(), numbers=FunctionTransformer(np.square)),
        pipeline(logistic(), numbers=preprocessing.MinMaxScaler(clip=True)),
        pipeline(logistic(), numbers=SimpleImputer(missing_values=70)),
        pipeline(logistic(), numbers=Folded()),
        pipeline(preprocessing.Normalizer(), logistic()),
        pipeline(StandardScaler(), SVC(kernel="linear")),
    ],
)
@pytest.mark.slow
def test_exact_is_claimed_only_with_a_proof(model):
    X, y = table(30, classes=3)
    result = sc.audit(model.fit(X, y), X[:2], model.predict(X[:2]), threat=sc.Threat({"debt": 1}), effort=0.01)
    assert not result.exact
    assert "search" in result.message


def test_reliance_is_each_columns_share_of_the_move_in_the_score():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["a", "b", "c"])
    y = 3 * X.a - 2 * X.b + 5 * X.c
    result = sc.audit(LinearRegression().fit(X, y), X, y, threat=sc.Threat({"a": 1, "b": 0.5}))
    assert result.reliance.to_dict() == pytest.approx({"a": 0.75, "b": 0.25})
