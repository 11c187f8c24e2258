"""Streaming SGD against steps done by hand, and against the exact solver."""

import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from tabular.models.linear.problems import KINDS, NORMS, objective, table

import saddlecast as sc
from saddlecast import AdversarialClassifier, AdversarialRegressor

every_model = pytest.mark.parametrize(("kind", "norm"), [(kind, norm) for kind in KINDS for norm in NORMS])


def sgd(kind, radius=0.1, **settings):
    return kind(radius, **{"solver": "sgd", "norm": "linf", "random_state": 0} | settings)


def excess(model, X, y, weights=None):
    optimum = clone(model).set_params(solver="exact", radius=model.radius_).fit(X, y, weights).objective_
    return objective(model, X, y, weights) / optimum - 1


def stream(model, X, y, size, **settings):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **settings)
    return model


@every_model
def test_a_given_rate_takes_the_steps_of_the_paper(kind, norm, monkeypatch):
    monkeypatch.setattr("saddlecast._tabular.models.linear.sgd.fitting._PILOT_ROWS", 1)
    X, y = table(kind, 12, 4)
    rate = sc.schedules.InverseTime(0.4)
    model = stream(sgd(kind, 0.3, norm=norm, exempt=[1], learning_rate=rate), X, y, 1, classes=[-1, 1])
    w, b, attacked = np.zeros(4), 0.0, np.array([1, 0, 1, 1])
    for k, (row, target) in enumerate(zip(X, y, strict=True)):
        score = row @ w + b
        side = -target if kind is AdversarialClassifier else np.sign(score - target)
        way = np.sign(w * attacked) if norm == "linf" else w * attacked / (np.linalg.norm(w * attacked) or 1)
        worst = row + 0.3 * side * way
        slope = side * expit(side * (worst @ w + b)) if kind is AdversarialClassifier else worst @ w + b - target
        w, b = w - rate(k / 4) / 4 * slope * worst, b - rate(k / 4) / 4 * slope
    assert model.coef_.ravel() == pytest.approx(w, abs=1e-9)
    assert model.intercept_ == pytest.approx(b, abs=1e-9)


@every_model
def test_default_rate_reaches_the_optimum_in_any_units(kind, norm):
    X, y = table(kind, 2000, 8)
    X = 50 * X + 1000
    X[:, 2] /= 1e4
    model = sgd(kind, 5.0, norm=norm, exempt=[2], epochs=20).fit(X, y)
    assert model.objective_ == pytest.approx(objective(model, X, y))
    assert -1e-8 < excess(model, X, y) < 1.001 * model.duality_gap_ + 1e-8 < 2e-3


@pytest.mark.filterwarnings("ignore::saddlecast.SaddlecastWarning")
@given(
    kind=st.sampled_from(KINDS),
    norm=st.sampled_from(NORMS),
    shape=st.sampled_from([(80, 1), (80, 6), (12, 30)]),
    radius=st.sampled_from([0, 0.02, 0.2, 3]),
    intercept=st.booleans(),
    exempt=st.sampled_from([None, [0]]),
    epochs=st.sampled_from([1, 100]),
    seed=st.integers(0, 10**6),
)
def test_gap_is_true_however_far_the_run_got(kind, norm, shape, radius, intercept, exempt, epochs, seed):
    X, y = table(kind, *shape, seed=seed)
    weights = np.random.default_rng(seed).lognormal(size=len(y))
    model = sgd(kind, radius, norm=norm, fit_intercept=intercept, exempt=exempt, epochs=epochs, learning_rate=0.05)
    exact = clone(model).set_params(solver="exact").fit(X, y, weights)
    model.fit(X, y, weights)
    assert model.objective_ * (1 - model.duality_gap_) <= exact.objective_ * (1 + 1e-9)
    assert model.status_.success == (model.duality_gap_ <= 0.1)


@pytest.mark.filterwarnings("ignore:.*may be far from the optimum")
def test_default_schedule_beats_every_constant_rate():
    X, y = map(scale, load_diabetes(return_X_y=True))

    def left(rate):
        models = (sgd(AdversarialRegressor, norm="l2", epochs=10, learning_rate=rate, random_state=s) for s in range(2))
        return np.mean([model.fit(X, y).objective_ for model in models])

    assert left("auto") < min(map(left, 2.0 ** np.arange(-10, -2)))


def test_very_long_stream_still_ends_at_zero():
    X, y = table(AdversarialRegressor, 1000, 2)
    model = sgd(AdversarialRegressor, norm="l2", stream_rows=10**10).partial_fit(X, y)
    rates = model.learning_rate_(np.geomspace(250, 5e9, 100))
    assert (np.diff(rates) < 0).all()
    assert rates[-1] == pytest.approx(0, abs=1e-15)
    assert excess(model, X, y) < 0.02


@pytest.mark.parametrize("kind", KINDS)
def test_uneven_weights_are_honoured(kind):
    X, y = table(kind, 1000, 5)
    weights = np.where(y > 0.5, 30.0, 1.0) * (np.arange(1000) % 10 > 0)
    assert excess(sgd(kind).fit(X, y, weights), X, y, weights) < 1e-3


def test_several_classes_with_text_labels():
    X, y = load_wine(return_X_y=True)
    X, y = scale(X), np.array(["barolo", "grignolino", "barbera"])[y]
    model, exact = (
        sgd(AdversarialClassifier, 0.4).fit(X, y),
        AdversarialClassifier(0.4, norm="linf", multi_class="ovr").fit(X, y),
    )
    assert model.objective_ == pytest.approx(exact.objective_, rel=5e-3)
    assert np.mean(model.predict(X) == exact.predict(X)) > 0.98


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_rows_and_blocks_give_the_same_run(kind, monkeypatch):
    X, y = table(kind, 300, 6)
    X[np.abs(X) < 0.8] = 0
    model = sgd(kind, exempt=[0], epochs=10).fit(X, y)
    monkeypatch.setattr("saddlecast._tabular.models.linear.sgd.run._WHOLE_CELLS", 7 * 299)
    dense, other = clone(model).fit(X, y), clone(model).fit(sparse.csr_array(X), y)
    assert other.coef_ == pytest.approx(dense.coef_, abs=1e-9)
    assert other.coef_ == pytest.approx(model.coef_, abs=0.05)


def test_one_huge_row_late_in_a_stream_does_not_wreck_the_model():
    X, y = table(AdversarialRegressor, 4000, 5)
    spoilt = X.copy()
    spoilt[1500] *= 1e6
    assert excess(stream(sgd(AdversarialRegressor, stream_rows=4000), spoilt, y, 1000), X, y) < 0.02


@every_model
@pytest.mark.slow
def test_stream_of_known_length_ends_near_the_optimum(kind, norm):
    X, y = table(kind, 5000, 8)
    model = sgd(kind, "auto", norm=norm, stream_rows=5000, epochs=3)
    for _ in range(3):
        stream(model, X, y, 250)
    assert model.radius_ == pytest.approx(kind(norm=norm).fit(X, y).radius_, rel=0.05)
    assert excess(model, X, y) < 3e-3
    assert np.isnan(model.duality_gap_)
    with pytest.warns(sc.SaddlecastWarning, match="to end after 15,000 rows"):
        model.partial_fit(X[:10], y[:10])


@pytest.mark.parametrize("kind", KINDS)
def test_endless_stream_keeps_improving(kind):
    X, y = table(kind, 60_000, 5)
    model = stream(sgd(kind), X[:600], y[:600], 200)
    early = excess(model, X[::3], y[::3])
    assert excess(stream(model, X[600:], y[600:], 2000), X[::3], y[::3]) < min(early / 3, 0.01)


def test_resumed_run_matches_an_unbroken_one_though_its_buffer_is_reused():
    X, y = table(AdversarialRegressor, 1600, 4)
    model, buffer = sgd(AdversarialRegressor, stream_rows=1600), np.empty((200, 4))
    unbroken = stream(clone(model), X, y, 200)
    for start in range(0, 1600, 200):
        buffer[:] = X[start : start + 200]
        model.partial_fit(buffer, y[start : start + 200])
        model = pickle.loads(pickle.dumps(model)) if start % 600 else model
    assert np.array_equal(model.coef_, unbroken.coef_)


def test_chunks_may_lack_classes():
    X, y = load_wine(return_X_y=True)
    model = sgd(AdversarialClassifier).partial_fit(scale(X)[:5], y[:5], classes=[2, 0, 1])
    assert model.coef_.shape == (3, 13)
    assert model.partial_fit(scale(X)[5:], y[5:]).score(scale(X), y) > 0.9


def test_finished_run_is_silent_where_its_own_slopes_give_a_loose_bound():
    X, y = table(AdversarialRegressor, 40, 100)
    model = sgd(AdversarialRegressor, 0.05, norm="l2").fit(X, y)
    assert excess(model, X, y) <= 1.001 * model.duality_gap_ < 0.01


def test_unfinished_run_warns():
    X, y = table(AdversarialRegressor, 200, 5)
    with pytest.warns(ConvergenceWarning, match="may be far from the optimum"):
        assert sgd(AdversarialRegressor, epochs=1, learning_rate=1e-4).fit(X, y).status_ == "exhausted"


def test_divergence_is_never_quiet():
    X, y = table(AdversarialRegressor, 200, 5)
    with pytest.warns(ConvergenceWarning, match="diverging"):
        assert sgd(AdversarialRegressor, learning_rate=4.0).partial_fit(X, y).status_ == "diverged"
    with pytest.raises(sc.ComputationError, match="Lower learning_rate"):
        sgd(AdversarialRegressor, learning_rate=4.0).fit(X, y)


@pytest.mark.parametrize("norm", NORMS)
def test_nothing_to_learn(norm):
    X, y = table(AdversarialRegressor, 20, 3)
    model = sgd(AdversarialRegressor, norm=norm, epochs=500)
    assert model.fit(X, np.full(20, 0.3)).predict(X) == pytest.approx(np.full(20, 0.3))
    assert model.fit(np.ones((20, 3)), y).predict(X) == pytest.approx(np.full(20, y.mean()), abs=0.01)
    assert model.set_params(radius=1000).fit(X, y).coef_ == pytest.approx(np.zeros(3), abs=1e-4)


def test_misuse_of_partial_fit_is_named():
    X, y = table(AdversarialClassifier, 30, 3)
    assert not hasattr(AdversarialClassifier(), "partial_fit")
    with pytest.raises(ValueError, match="only continue a run"):
        AdversarialClassifier(0.5).fit(X, y).set_params(solver="sgd").partial_fit(X, y)
    with pytest.raises(ValueError, match="needs every row"):
        sgd(AdversarialClassifier, class_weight="balanced").partial_fit(X, y)
    with pytest.raises(ValueError, match="Pass every label"):
        sgd(AdversarialClassifier).partial_fit(X, np.ones(30))
    model = sgd(AdversarialClassifier).partial_fit(X, y)
    before = model.coef_.copy()
    with pytest.raises(ValueError, match=r"y holds 2\.0"):
        model.partial_fit(X, y + 1 + (y < 0))
    with pytest.raises(ValueError, match="this run began with"):
        model.partial_fit(X, y, classes=[-1, 1, 2])
    with pytest.raises(ValueError, match="radius cannot change"):
        model.set_params(radius=0.2).partial_fit(X, y)
    assert np.array_equal(model.coef_, before)
