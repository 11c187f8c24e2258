"""The closed-form attacks against brute force, and the path against separate fits."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeRegressor
from tabular.models.linear.problems import KINDS, NORMS, table

from saddlecast import AdversarialClassifier, AdversarialRegressor, Threat, robust_scorer
from saddlecast.linear import attack, certified_radius, radius_path, robust_error, robust_score

ANGLES = np.linspace(0, 2 * np.pi, 720)
EDGES = {  # Of the unit ball in the first two of three columns. A linear score is worst on the edge.
    "l2": np.column_stack([np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES]),
    "linf": np.array(list(itertools.product([-1.0, 1.0], [-1.0, 1.0], [0.0]))),
}


def predictions_around(model, X, radii, norm):
    moved = X[:, None] + np.reshape(radii, (-1, 1, 1)) * EDGES[norm]
    return model.predict(moved.reshape(-1, 3)).reshape(len(X), -1)


@given(
    model=st.sampled_from([AdversarialRegressor(0.05), Ridge(), Lasso(0.1), SVR(kernel="linear")]),
    norm=st.sampled_from(NORMS),
    radius=st.floats(0, 2),
    seed=st.integers(0, 10**6),
)
def test_regression_attack_is_the_worst_of_all(model, norm, radius, seed):
    X, y = table(AdversarialRegressor, 30, 3, seed=seed)
    model, threat = clone(model).fit(X, y), {"radius": radius, "norm": norm, "exempt": [2]}
    worst = ((predictions_around(model, X, radius, norm) - y[:, None]) ** 2).max(axis=1)
    attacked = attack(model, X, y, **threat)
    assert (model.predict(attacked) - y) ** 2 == pytest.approx(worst, rel=1e-4)
    assert np.linalg.norm(attacked - X, 2 if norm == "l2" else np.inf, axis=1).max() <= radius + 1e-12
    assert np.array_equal(attacked[:, 2], X[:, 2])
    weights = np.arange(30.0)
    assert robust_error(model, X, y, **threat) == pytest.approx(worst.mean(), rel=1e-4)
    expected = r2_score(y, model.predict(attacked), sample_weight=weights)
    assert robust_score(model, X, y, **threat, sample_weight=weights) == pytest.approx(expected)


@given(
    model=st.sampled_from([AdversarialClassifier(0.02), LogisticRegression(), RidgeClassifier(), LinearSVC()]),
    norm=st.sampled_from(NORMS),
    classes=st.sampled_from([2, 4]),
    seed=st.integers(0, 10**6),
)
def test_certified_radius_is_where_the_prediction_first_changes(model, norm, classes, seed):
    X, scores = table(AdversarialRegressor, 60, 3, seed=seed)
    y = np.array(list("wxyz"))[scores.argsort().argsort() * classes // 60]
    X, y = np.vstack([X, X[:20]]), np.append(y, y[20:40])  # Twins with other labels keep the classes inseparable.
    model, threat = clone(model).fit(X, y), {"norm": norm, "exempt": [2]}
    radii, predicted = certified_radius(model, X, **threat), model.predict(X)
    assert (predictions_around(model, X, 0.999 * radii, norm) == predicted[:, None]).all()
    assert (predictions_around(model, X, 1.001 * radii, norm) != predicted[:, None]).any(axis=1).all()
    assert np.array_equal(certified_radius(model, X, y, **threat), radii * (predicted == y))
    attacked = attack(model, X, y, radius=0.3, **threat)
    accuracies = robust_score(model, X, y, radius=[0, 0.3], **threat)
    assert accuracies == pytest.approx([model.score(X, y), model.score(attacked, y)])


@pytest.mark.parametrize("kind", KINDS)
def test_methods_use_the_models_own_attack_on_any_kind_of_table(kind):
    X, y = table(kind, 50, 3)
    frame = pd.DataFrame(X, columns=list("abc"), index=range(100, 150))
    model = kind(0.2, norm="linf", exempt=["b"]).fit(frame, y)
    attacked = model.attack(frame, y)
    assert (attacked - frame).abs().max().tolist() == pytest.approx([0.2, 0, 0.2])
    assert model.robust_score(frame, y) == pytest.approx(model.score(attacked, y))
    twin = kind(0.2, norm="linf", exempt=[1]).fit(X, y)
    assert twin.attack(sparse.csr_matrix(X), y) == pytest.approx(attacked.to_numpy())
    with pytest.raises(ValueError, match="same order"):
        model.robust_score(frame[list("cba")], y)


def test_amounts_and_masks_labelled_by_column_are_not_read_by_position():
    X, y = table(AdversarialClassifier, 50, 3)
    X, amounts = pd.DataFrame(X, columns=list("abc")), pd.Series({"c": 0.5, "a": 0.0, "b": 0.0})
    model = LogisticRegression().fit(X, y)
    for radius in (amounts, amounts.to_dict()):
        for function in (robust_error, robust_score, attack):
            with pytest.raises(TypeError, match="Threat"):
                function(model, X, y, radius=radius)
    with pytest.raises(TypeError, match="Threat"):
        radius_path(AdversarialClassifier(), X, y, radii=amounts)
    expected = robust_error(model, X, y, radius=0.5, norm="linf", exempt=["a", "b"])
    assert robust_error(model, X, y, threat=Threat(amounts)) == expected
    for exempt in (amounts == 0, (amounts == 0).to_dict()):
        assert robust_error(model, X, y, radius=0.5, norm="linf", exempt=exempt) == expected
    assert robust_error(model, X, y, radius=pd.Series([0.1, 0.2])).shape == (2,)


def test_model_that_ignores_its_inputs_cannot_be_attacked():
    X, y = table(AdversarialClassifier, 50, 3)
    model = AdversarialClassifier(10).fit(X, y)
    assert np.array_equal(model.certified_radius(X, y), np.where(y > 0, np.inf, 0))
    assert model.robust_score(X, y) == pytest.approx(0.6)


def test_unseen_label_counts_as_an_error():
    X, y = table(AdversarialClassifier, 50, 3)
    model, other = AdversarialClassifier(0.1).fit(X, y), np.where(np.arange(50) < 10, 7, y)
    assert model.robust_score(X, other, radius=0) == pytest.approx(model.score(X, other))
    with pytest.raises(ValueError, match="among the model's classes"):
        model.robust_score(X, y.astype(str))


def test_pipeline_is_attacked_at_its_raw_inputs():
    X, y = table(AdversarialRegressor, 50, 3)
    pipeline = make_pipeline(StandardScaler(), Ridge()).fit(7 * X, y)
    push = np.linalg.norm(pipeline[-1].coef_ / pipeline[0].scale_)
    expected = [np.mean((np.abs(pipeline.predict(7 * X) - y) + radius * push) ** 2) for radius in (0, 0.3)]
    assert robust_error(pipeline, 7 * X, y, radius=[0, 0.3]) == pytest.approx(expected)
    with pytest.raises(TypeError, match="last step"):
        attack(pipeline, X, y, radius=0.3)
    with pytest.raises(ValueError, match="pass radius="):
        robust_error(pipeline, X, y)


class Cautious(LogisticRegression):
    def predict(self, X):
        return self.classes_[(self.predict_proba(X) * [1, 9, 1]).argmax(axis=1)]


@pytest.mark.parametrize(
    "model", [DecisionTreeRegressor(), PoissonRegressor(), PLSRegression(), SVC(kernel="linear"), Cautious()]
)
def test_models_that_only_look_linear_are_refused(model):
    X, _ = table(AdversarialRegressor, 60, 3)
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    with pytest.raises(TypeError, match=r"needs a linear model|cannot be evaluated exactly"):
        robust_error(model.fit(X + 5, y), X + 5, y, radius=0.1)
    expected = (accuracy_score if hasattr(model, "classes_") else r2_score)(y, model.predict(X + 5))
    assert robust_scorer(radius=0)(model, X + 5, y) == pytest.approx(expected)  # It audits them instead.


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_path_matches_separate_fits_in_fewer_iterations(kind, norm):
    X, y = table(kind, 300, 8)
    path = radius_path(kind(norm=norm), X[:200], y[:200], radii=12, validation=(X[200:], y[200:]), attack_radius=0.3)
    alone = [kind(radius, norm=norm).fit(X[:200], y[:200]) for radius in path.radii]
    assert path.success
    assert path.to_frame()["objective"].tolist() == pytest.approx([one.objective_ for one in alone], rel=1e-6)
    assert sum(one.n_iter_ for one in path.models) < sum(one.n_iter_ for one in alone)
    assert not path.coef[-1].any()
    assert path.coef[-2].any()
    expected = [robust_error(one, X[200:], y[200:], radius=[0, 0.3]) for one in alone]
    assert np.column_stack([path.clean_error, path.robust_error]) == pytest.approx(np.array(expected), rel=1e-3)


def test_path_reports_its_separable_end_once():
    X, y = table(AdversarialClassifier, 20, 30)
    with pytest.warns(ConvergenceWarning, match="2 of 3 fits") as caught:
        path = radius_path(AdversarialClassifier(), X, y, radii=[0, 0.01, 50])
    assert (len(caught), path.status) == (1, "unbounded")
    assert path.plot().get_ylabel() == "training error rate"


def test_a_pipelines_certified_radius_is_not_given_in_other_units():
    X, y = table(AdversarialClassifier, 50, 3)
    with pytest.raises(TypeError, match="pass that step and its inputs"):
        certified_radius(make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y), X)
