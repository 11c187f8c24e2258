"""What a person gets who passes no option."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import preprocessing
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from tabular.models.linear.problems import KINDS, NORMS, table

from saddlecast import AdversarialClassifier, AdversarialRegressor, Threat
from saddlecast.linear import radius_path

UNITS = np.array([1e-4, 1, 3, 1e5])


def towns(rows=3000, count=200):
    """Two numbers that decide the class, and a town that does not."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.normal(size=rows), "income": rng.normal(size=rows)})
    y = (X.debt - X.income + rng.logistic(size=rows) > 2).to_numpy()
    return X.assign(town=rng.integers(count, size=rows).astype(str)), y


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_default_model_does_not_depend_on_the_units(kind, norm, form):
    X, y = table(kind, 100, 4)
    X[X < -1] = 0
    plain, other = kind(norm=norm).fit(X, y), kind(norm=norm).fit(form(X * UNITS), y)
    assert other.coef_ * UNITS == pytest.approx(plain.coef_, abs=1e-6)
    assert other.objective_ == pytest.approx(plain.objective_)


def test_default_stream_does_not_depend_on_the_units():
    X, y = table(AdversarialRegressor, 1500, 4)
    plain, other = (AdversarialRegressor(solver="sgd", stream_rows=1500, random_state=0) for _ in range(2))
    for rows in np.array_split(np.arange(1500), 5):
        plain.partial_fit(X[rows], y[rows])
        other.partial_fit(X[rows] * UNITS, y[rows])
    assert other.coef_ * UNITS == pytest.approx(plain.coef_)
    assert other.fit(X * UNITS, y).coef_ * UNITS == pytest.approx(AdversarialRegressor().fit(X, y).coef_, abs=0.01)


def test_fitted_attributes_give_the_objective():
    X, y = table(AdversarialRegressor, 100, 4)
    X = X * UNITS
    model = AdversarialRegressor(ridge=0.1).fit(X, y)
    assert model.scales_ == pytest.approx(X.std(axis=0))
    length = np.linalg.norm(model.scales_ * model.coef_)
    worst = np.abs(model.predict(X) - y) + model.radius_ / model.scales_.min() * length
    assert model.objective_ == pytest.approx(np.mean(worst**2) / 2 + model.ridge_ / 2 * length**2)


def test_separable_classes_get_usable_probabilities():
    X, y = load_wine(return_X_y=True)
    model = AdversarialClassifier().fit(X[::2], y[::2])
    plain = make_pipeline(preprocessing.StandardScaler(), LogisticRegression()).fit(X[::2], y[::2])
    assert model.status_ == "converged"
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < 1.2 * log_loss(y[1::2], plain.predict_proba(X[1::2]))
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert AdversarialClassifier(ridge=0).fit(X[::2], y[::2]).ridge_ == 0


@pytest.mark.slow
@pytest.mark.parametrize("case", ["labels", "labels and a radius", "dummies", "sparse", "exempt", "attacked"])
def test_rare_labels_cost_no_more_than_in_logistic_regression(case):
    X, y = towns()
    dummies = pd.get_dummies(X, dtype=float)
    threat = Threat({0: 0.1})
    rows, settings = {
        "labels": (X, {"threat": threat}),
        "labels and a radius": (X, {"threat": threat, "radius": 1}),
        "dummies": (dummies, {"threat": threat}),
        "sparse": (sparse.csr_array(dummies.to_numpy()), {"threat": threat}),
        "exempt": (dummies, {"exempt": range(2, dummies.shape[1])}),
        "attacked": (dummies, {}),
    }[case]
    model = AdversarialClassifier(**settings).fit(rows[:1200], y[:1200])
    plain = LogisticRegression().fit(dummies[:1200], y[:1200])
    right = roc_auc_score(y[1200:], plain.decision_function(dummies[1200:]))
    assert roc_auc_score(y[1200:], model.decision_function(rows[1200:])) > right - 0.01


def test_automatic_ridge_leaves_the_threat_in_its_own_units():
    X, y = towns(300, 30)
    X["debt"] *= 1000
    threat = Threat({"debt": {"down": 200, "up": "5%", "min": -500}, "town": ["3", "4"]})
    model = AdversarialClassifier(threat=threat).fit(X, y)
    penalty = model.ridge_ / 2 * np.sum((model.scales_ * model.coef_) ** 2)
    assert model.ridge_ == pytest.approx(1 / 300)
    assert model.objective_ == pytest.approx(log_loss(y, model.predict_proba(model.attack(X, y))) + penalty)
    assert radius_path(model, X, y, radii=[1]).coef[0] == pytest.approx(model.coef_)


def test_no_ridge_is_hidden_where_none_is_needed_or_wanted():
    X, y = towns(300, 30)
    dummies, threat = pd.get_dummies(X, dtype=float), Threat({"debt": 0.1})
    assert AdversarialClassifier(1, threat=threat).fit(dummies, y).ridge_ == 0
    assert AdversarialClassifier(threat=threat, ridge=0).fit(X, y).ridge_ == 0
    assert AdversarialClassifier(threat=threat).fit(*towns(300, 3)).ridge_ == 0


def test_ordered_classes_get_one_multinomial_model():
    rng = np.random.default_rng(0)
    y = rng.integers(6, size=1200)
    X = preprocessing.scale(rng.normal(size=(1200, 2)) + np.outer(y, [4, 0]))

    def robust_accuracy(model):
        model.fit(X[:400], y[:400])
        moves = itertools.product([-0.1, 0.1], repeat=2)
        return np.all([model.predict(X[400:] + move) == y[400:] for move in moves], axis=0).mean()

    default = AdversarialClassifier(0.1, norm="linf")
    assert robust_accuracy(default) > robust_accuracy(AdversarialClassifier(0.1, norm="linf", multi_class="ovr")) + 0.05
    assert default.multi_class_ == "multinomial"


def test_parameters_mean_the_same_after_pickling():
    X, y = table(AdversarialClassifier, 100, 2)
    model = AdversarialClassifier(threat=Threat({0: 0.2})).fit(X, y)
    again = AdversarialClassifier(**pickle.loads(pickle.dumps(model.get_params()))).fit(X, y)
    assert again.coef_ == pytest.approx(model.coef_)
    assert (model.norm, model.norm_, AdversarialClassifier().fit(X, y).norm_) == (None, "linf", "l2")


@pytest.mark.parametrize(
    ("scaler", "rule"),
    [
        (preprocessing.StandardScaler(), 1000),
        (preprocessing.StandardScaler(), "10%"),
        (preprocessing.StandardScaler(with_mean=False), {"down": 2, "min": 0}),
        (preprocessing.RobustScaler(), 1),
        (preprocessing.MinMaxScaler(), {"up": 1000}),
        (preprocessing.MaxAbsScaler(), 1000),
        (preprocessing.QuantileTransformer(n_quantiles=10), 1000),
    ],
)
def test_raw_amounts_behind_a_scaler_are_refused(scaler, rule):
    X, y = table(AdversarialClassifier, 100, 2)
    with pytest.raises(ValueError, match="remove the scaler"):
        make_pipeline(scaler, AdversarialClassifier(threat=Threat({0: rule}))).fit(50_000 + 10_000 * X, y)


def test_amounts_that_suit_their_columns_are_taken():
    X, y = table(AdversarialRegressor, 100, 3)
    X = np.column_stack([preprocessing.scale(X[:, 0]), X[:, 1] > 0, preprocessing.minmax_scale(X[:, 2])])
    threat = Threat({0: 0.5, 1: {"up": 2, "max": 1}, 2: "10%"})
    assert AdversarialRegressor(4, threat=threat).fit(X, y).status_ == "converged"


def test_endless_sgd_is_refused():
    with pytest.raises(ValueError, match=r"limit of 1e\+11 steps"):
        AdversarialRegressor(solver="sgd", epochs=10**12).fit(*table(AdversarialRegressor, 60, 2))
