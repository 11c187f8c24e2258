"""Training and evaluation under a threat, against CVXPY and an enumeration of corners."""

import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tabular.models.linear.problems import KINDS, table
from tabular.models.linear.threats import LABELS, corners, fitted, optimum, options, random_case

from saddlecast import AdversarialClassifier, AdversarialRegressor, Threat
from saddlecast._tabular.threats import OneHot, Scaled, encode
from saddlecast.linear import attack, radius_path, robust_error, robust_score

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def worst_predictions(model, X, y, rules, attackers, radius):
    return model.predict(corners(X, y, rules, attackers, radius)).reshape(-1, len(X))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_random_threat_agrees_with_cvxpy(kind, seed):
    case = random_case(seed, kind)
    weights = np.random.default_rng(seed).lognormal(size=80) if seed % 3 == 0 else None
    model = fitted(kind, *case, weights, ridge=[0, 0, 0.01, 1e-6][seed % 4], fit_intercept=seed % 5 != 4)
    reference = optimum(model, *case, weights)
    assert model.status_ == "converged"
    assert model.objective_ == pytest.approx(reference, rel=1e-6)
    assert model.objective_ * (1 - model.duality_gap_) <= reference * (1 + 1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_regression_attack_is_the_worst_corner(seed):
    X, y, *threat = case = random_case(seed, AdversarialRegressor)
    model = fitted(AdversarialRegressor, *case, radius=0.7, ridge=0.01)
    worst = ((worst_predictions(model, *case, 0.7) - y) ** 2).max(axis=0)
    assert model.objective_ == pytest.approx(worst.mean() / 2 + 0.005 * model.coef_ @ model.coef_)
    assert robust_error(model, X, y, radius=[0, 0.7]) == pytest.approx(
        [np.mean((model.predict(X) - y) ** 2), worst.mean()]
    )
    assert (model.predict(model.attack(X, y)) - y) ** 2 == pytest.approx(worst)
    assert robust_error(model, X, y, threat=Threat(*threat)) > worst.mean()  # A threat that is given has radius 1.


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_classification_attack_and_radius_agree_with_the_corners(seed):
    X, y, rules, attackers = case = random_case(seed, AdversarialClassifier, classes=2 + seed % 2)
    model = fitted(AdversarialClassifier, *case, radius=0.5, ridge=0.01)
    survives, attacked = (worst_predictions(model, *case, 0.5) == y).all(axis=0), model.attack(X, y)
    assert np.array_equal(model.predict(attacked) == y, survives)
    assert model.robust_score(X, y) == pytest.approx(survives.mean())
    assert attacked.dtypes.equals(X.dtypes)
    for name, ends in ({name: [] for name in X} | options(*case, 0.5)).items():
        cells = attacked[name].to_numpy()
        same = np.equal if name in ("home", "job") else np.isclose
        assert np.any([same(cells, end) for end in [*ends, X[name].to_numpy()]], axis=0).all()
    radii = model.certified_radius(X, y)
    for factor, holds in ((0.999, radii > 0), (1.001, np.isinf(radii))):
        sizes = np.clip(factor * radii, 1e-9, 1e6)
        assert np.array_equal((worst_predictions(model, X, y, rules, attackers, sizes) == y).all(axis=0), holds)


@pytest.mark.parametrize("kind", KINDS)
def test_equal_amounts_are_the_linf_attack_with_its_exact_zeros(kind):
    X, y = table(kind, 300, 12)
    plain = kind(0.15, norm="linf", exempt=[11]).fit(X, y)
    model = kind(threat=Threat(dict.fromkeys(range(11), 0.15))).fit(X, y)
    assert model.objective_ == pytest.approx(plain.objective_, rel=1e-7)
    assert np.array_equal(model.coef_ == 0, plain.coef_ == 0)
    assert not model.coef_.all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [2500, 5], ids=["factorised", "conjugate gradients"])
def test_sparse_rows_agree_with_dense(kind, width, monkeypatch):
    X, y = table(kind, 400, 30)
    X = np.abs(X) * (np.random.default_rng(1).random(X.shape) < 0.02)
    rules = [{"up": 0.1}, {"down": 0.5, "min": 0}, "30%", {"up": 0.05, "down": "50%", "max": 1}]
    threat = Threat({j: rules[j % 4] for j in range(28)}, [1] if kind is AdversarialClassifier else None)
    model = kind(threat=threat, ridge=1e-4).fit(X, y)
    monkeypatch.setattr("saddlecast._tabular.models.linear.under_threat.system.FACTOR_WIDTH", width)
    other = clone(model).fit(sparse.csr_array(X), y)
    assert other.objective_ == pytest.approx(model.objective_, rel=1e-6)
    assert model.robust_score(sparse.csr_array(X), y) == pytest.approx(model.score(model.attack(X, y), y))


@pytest.mark.parametrize("kind", KINDS)
def test_encoded_threat_keeps_its_raw_units(kind):
    X, y, rules, attackers = random_case(7, kind)
    rules |= {"w": {"down": "20%", "min": X.w.median()}, "home": ["a", "c"]}
    columns = [Scaled(name, X[name].mean(), X[name].std()) for name in "wxyz"]
    columns += [OneHot(name, LABELS, drop_first=True) for name in ("home", "job")]
    features = np.hstack(
        [
            (X[list("wxyz")] - X.mean(numeric_only=True)) / X.std(numeric_only=True),
            pd.get_dummies(X[["home", "job"]], drop_first=True),
        ]
    )
    threat, raw = encode(Threat(rules, attackers), columns), fitted(kind, X, y, rules, attackers)
    model = kind(threat=threat, ridge=0).fit(features, y)
    assert model.objective_ == pytest.approx(raw.objective_, rel=1e-6)
    assert model.robust_score(features, y) == pytest.approx(raw.robust_score(X, y), rel=1e-3)
    with pytest.raises(ValueError, match="encoded for 3 features"):
        kind(threat=replace(threat, width=3)).fit(features, y)


@pytest.mark.parametrize("rule", [None, "any", ["a"]])
@pytest.mark.parametrize("label", ["a", "d"])
@pytest.mark.slow
def test_label_of_one_class_and_idle_columns_are_certified(rule, label):
    X, y, _, _ = random_case(1, AdversarialClassifier)
    X.loc[X.home == label, "home"] = "b"
    X.loc[np.flatnonzero(y == "good")[:4], "home"] = label
    X = X.assign(y=X.w + X.x, z=X.x)
    case = X, y, {"x": {"up": X.x.std()}, "z": {"down": X.x.std()}} | ({"home": rule} if rule else {}), ["bad"]
    model = fitted(AdversarialClassifier, *case)
    assert model.objective_ == pytest.approx(optimum(model, *case), rel=1e-6)


@pytest.mark.parametrize(
    ("seed", "form"), [(0, np.asarray), (1, sparse.csr_array), (4, np.asarray), (5, sparse.csr_array)]
)
def test_multinomial_model_agrees_with_cvxpy(seed, form):
    X, y, rules, attackers = case = random_case(seed, AdversarialClassifier, classes=3, categories=False)
    threat = Threat(dict(enumerate(rules.values())), attackers)
    model = AdversarialClassifier(threat=threat, multi_class="multinomial", ridge=1e-3).fit(form(X.to_numpy()), y)
    W, b, reachable = cp.Variable((4, 3)), cp.Variable(3), options(*case)
    low, high = (X.assign(**{name: ends[k] for name, ends in reachable.items()}).to_numpy() for k in (0, 1))
    centres, widths, total = (high + low) / 2 - X.mean().to_numpy(), (high - low) / 2, 0
    for c, rows in enumerate(y == model.classes_[:, None]):
        leads = [
            centres[rows] @ (W[:, j] - W[:, c]) + widths[rows] @ cp.abs(W[:, j] - W[:, c]) + b[j] - b[c]
            for j in range(3)
        ]
        total += cp.sum(cp.log_sum_exp(cp.vstack(leads), axis=0))
    reference = cp.Problem(cp.Minimize(total / len(y) + 5e-4 * cp.sum_squares(W))).solve(solver=cp.CLARABEL)
    assert model.objective_ == pytest.approx(reference, rel=1e-6)
    assert model.predict_proba(X.to_numpy()) == pytest.approx(softmax(model.decision_function(X.to_numpy()), axis=1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [1.0, 1e-30, 1e30])
def test_single_precision_hessians_change_nothing(kind, unit, monkeypatch):
    X, y = table(kind, 200, 5)
    model = kind(threat=Threat({0: "10%", 1: {"up": 0.3 * unit, "max": 0}}))
    expected = model.fit(unit * X, y).objective_
    monkeypatch.setattr("saddlecast._tabular.models.linear.under_threat.system._SINGLE_CELLS", 0)
    assert model.fit(unit * X, y).objective_ == pytest.approx(expected, rel=1e-7)


def test_degenerate_fits():
    X, y = table(AdversarialRegressor, 40, 3)
    ordinary = AdversarialRegressor(0).fit(X, y)
    for threat, radius in ((Threat({0: 0}), 1), (Threat({0: {"up": 1, "max": -9}}), 1), (Threat({0: 1}), 0)):
        assert AdversarialRegressor(radius, threat=threat).fit(X, y).coef_ == pytest.approx(ordinary.coef_)
    model = AdversarialRegressor(threat=Threat({0: "10%"}))
    assert model.fit(X, 2 * X[:, 1] + 1).coef_ == pytest.approx([0, 2, 0])
    assert model.fit(X, np.ones(40)).objective_ == 0
    with pytest.warns(ConvergenceWarning, match="separable"):
        separator = AdversarialClassifier(threat=Threat({0: "10%", 1: 1}), ridge=0).fit(X, X[:, 0] > 0)
    assert separator.robust_score(X, X[:, 0] > 0) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("max_iter", [1, 3])
def test_unfinished_fit_has_a_true_gap(kind, max_iter):
    case = random_case(0, kind)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = fitted(kind, *case, max_iter=max_iter)
    assert model.objective_ * (1 - model.duality_gap_) <= fitted(kind, *case).objective_ < model.objective_


def test_model_survives_pickling_and_cloning_and_has_a_path():
    X, y, *_ = case = random_case(0, AdversarialClassifier)
    model = pickle.loads(pickle.dumps(fitted(AdversarialClassifier, *case)))
    assert clone(model).fit(X, y).coef_ == pytest.approx(model.coef_)
    assert radius_path(model, X, y, radii=[0.5, 1]).robust_error[1] == pytest.approx(1 - model.robust_score(X, y))
    unseen = model.decision_function(X.assign(home="new"))
    assert unseen == pytest.approx(np.mean([model.decision_function(X.assign(home=k)) for k in LABELS], axis=0))
    with pytest.raises(ValueError, match="'home' of X has a missing value"):
        model.predict(X.assign(home=None))


def test_any_linear_model_meets_a_threat_and_a_pipeline_meets_it_on_the_raw_columns():
    X, y, rules, attackers = case = random_case(3, AdversarialClassifier, categories=False)
    model, threat = LogisticRegression(max_iter=1000).fit(X, y), Threat(rules, attackers)
    survives = (worst_predictions(model, *case, 1.0) == y).all(axis=0)
    assert robust_score(model, X, y, threat=threat) == pytest.approx(survives.mean())
    assert model.score(attack(model, X, y, threat=threat), y) == pytest.approx(survives.mean())
    pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    survives = (worst_predictions(pipeline, *case, 1.0) == y).all(axis=0)
    assert robust_score(pipeline, X, y, threat=threat) == pytest.approx(survives.mean())
