"""Calibration, transformed targets and unusual links, against an enumeration of whole steps."""

import itertools

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import saddlecast as sc

pytestmark = pytest.mark.slow
THREAT = sc.Threat({0: 1, 1: 1})

X = np.random.default_rng(0).integers(2, 10, size=(200, 3))
AMOUNTS = np.exp(np.sin(X[:, 0]) + (X[:, 1] - X[:, 2]) / 4)
LABELS = (AMOUNTS * np.random.default_rng(1).lognormal(0, 0.5, len(X)) > 1).astype(int)
MOVED = [X + np.array([*move, 0]) for move in itertools.product([-1, 0, 1], repeat=2)]


def light():
    return lightgbm.LGBMRegressor(n_estimators=8, n_jobs=1, verbose=-1)


def extreme(**settings):
    return xgboost.XGBClassifier(n_estimators=8, max_depth=3, n_jobs=1, **settings)


def calibrated(estimator, method):
    return CalibratedClassifierCV(estimator, method=method, cv=2, ensemble=False)


@pytest.mark.parametrize(
    "model",
    [
        calibrated(GradientBoostingClassifier(n_estimators=8), "sigmoid"),
        calibrated(make_pipeline(StandardScaler(), RandomForestClassifier(4, random_state=0)), "isotonic"),
        make_pipeline(StandardScaler(), calibrated(LinearSVC(), "sigmoid")),
        calibrated(FrozenEstimator(extreme().fit(X, LABELS)), "isotonic"),
        make_pipeline(FunctionTransformer(np.log1p), extreme()),
        extreme(objective="binary:logitraw"),
        extreme(objective="binary:hinge"),
    ],
)
def test_a_classifiers_worst_scores_equal_enumeration(model):
    result = sc.audit(model.fit(X, LABELS), X, LABELS, threat=THREAT)
    scores = np.array([model.predict_proba(rows)[:, 1] for rows in MOVED])
    assert result.exact
    assert result.robust_auc < result.auc
    np.testing.assert_allclose(result.worst_scores, np.where(LABELS, scores.min(0), scores.max(0)), atol=1e-6)
    assert ("log_loss" in result.figures.index) == (scores.min() >= 0)


@pytest.mark.parametrize("inner", [light, Ridge])
@pytest.mark.parametrize("target", [{"func": np.log1p, "inverse_func": np.expm1}, {"transformer": StandardScaler()}])
def test_the_worst_errors_behind_a_transformed_target_equal_enumeration(inner, target):
    model = TransformedTargetRegressor(inner(), **target).fit(X, AMOUNTS)
    result = sc.audit(model, X, AMOUNTS, threat=THREAT)
    assert result.exact
    errors = np.max([abs(model.predict(rows) - AMOUNTS) for rows in MOVED], axis=0)
    np.testing.assert_allclose(abs(result.worst_scores - AMOUNTS), errors)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (CalibratedClassifierCV(LinearSVC(), cv=2), LABELS),
        (calibrated(FrozenEstimator(LinearSVC().fit(X, 1 - LABELS)), "sigmoid"), LABELS),
        (TransformedTargetRegressor(Ridge(), func=np.sqrt, inverse_func=np.square), AMOUNTS),
    ],
)
def test_a_wrapper_that_may_not_keep_the_order_is_searched(model, y):
    assert sc.audit(model.fit(X, y), X[:3], y[:3], threat=THREAT, effort=0.01).method == "search"


def test_a_logistic_booster_is_a_classifier_on_labels_and_a_regressor_on_rates():
    booster = xgboost.train({"objective": "reg:logistic", "nthread": 1}, xgboost.DMatrix(X, LABELS), 4)
    rates = AMOUNTS / (1 + AMOUNTS)
    on_labels, on_rates = (sc.audit(booster, X, y, threat=THREAT) for y in (LABELS, rates))
    assert (on_labels.exact, on_rates.exact) == (True, True)
    assert on_labels.accuracy == np.mean((booster.inplace_predict(X) > 0.5) == LABELS)
    assert on_rates.error == pytest.approx(np.mean((booster.inplace_predict(X) - rates) ** 2))
