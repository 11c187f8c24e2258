"""Robust boosting, against enumeration of the attacker's moves, a convex solver and scikit-learn's own boosting."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

import saddlecast as sc
from saddlecast._tabular.models.boosting.bins import Boxes
from saddlecast._tabular.models.boosting.boosting import Bounds, Rows, Run
from saddlecast._tabular.models.boosting.growing import Grower, Recipe, Threads, as_tree
from saddlecast._tabular.models.boosting.inputs import BoxAttack, as_matrix, find_labels
from saddlecast._tabular.models.boosting.leaves import worst_leaves
from saddlecast._tabular.models.boosting.objectives import Logistic
from saddlecast._tabular.models.ensemble import join

Classifier, Regressor = sc.AdversarialBoostingClassifier, sc.AdversarialBoostingRegressor
THREAT = sc.Threat({"a": 1, "b": {"up": 2, "max": 7}, "home": ["own", "rent"]})
SMALL = {"n_estimators": 25, "max_depth": 3, "learning_rate": 0.3}
ONE_THREAD = Threads(map, 1)


def table(seed, rows=400):
    """Whole numbers with gaps, a category that switches and one that stays, and a score that is not monotone."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.integers(0, 12, rows), "b": rng.integers(0, 10, rows), "c": rng.normal(size=rows)})
    X["home"] = rng.choice(["own", "rent", "other", "none"], rows)
    X["town"] = pd.Categorical(rng.choice(list("pqrs"), rows))
    score = abs(X.a - 6) - 3 + (X.b - 4) * (X.c > 0) / 2 + 2 * (X.home == "none") - 2 * (X.town == "q")
    X["b"] = X.b.astype("Int64").mask(rng.random(rows) < 0.1)
    return X, (score + rng.logistic(size=rows) / 2).to_numpy()


def moves(X):
    """Every row that THREAT allows, as one table for each move."""
    for step, rise, home in itertools.product((-1, 0, 1), (0, 1, 2), (X.home, "own", "rent")):
        yield X.assign(a=X.a + step, b=np.maximum(X.b, np.minimum(X.b + rise, 7)), home=home)


def boxed(X):
    labels = find_labels(X, list(X), THREAT)
    return Boxes.of(BoxAttack.of(THREAT, list(X), labels).reaches(X, labels, 1.0, np.ones(len(X), bool))), labels


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_of_training_is_each_trees_worst_value_over_all_moves(seed):
    X, score = table(seed)
    X = X.assign(home="own")  # A path may test a switching label twice, and then the bound is only a bound.
    X.loc[::2, "home"] = "rent"
    boxes, labels = boxed(X)
    rows = Rows(boxes, Logistic((score > 0).astype(int)), np.ones(len(X)))
    run = Run(rows, Recipe(depth=4, learning_rate=0.3, least_weight=5.0), ONE_THREAD, np.random.default_rng(seed))
    matrices = [as_matrix(moved, labels) for moved in moves(X)]
    for _ in range(8):
        bounds = Bounds(rows, np.zeros(1))
        bounds.add(trees := run.advance())
        alone = join([as_tree(trees[0], boxes.features, output=0, scale=1.0)], 0.0)
        values = np.array([alone.predict(matrix)[:, 0] for matrix in matrices])
        assert np.ptp(values) > 0
        np.testing.assert_allclose(bounds.values[0, 0], np.where(score > 0, values.min(axis=0), values.max(axis=0)))


@pytest.mark.parametrize("seed", range(4))
def test_the_leaves_minimise_the_second_order_loss_with_every_row_in_its_worst_leaf(seed):
    X, score = table(seed)
    boxes, _ = boxed(X)
    wants_high = score < 0
    terms = np.array([np.where(wants_high, 0.5, -0.5), np.full(len(X), 0.25), np.ones(len(X))])
    recipe = Recipe(depth=3, learning_rate=1.0, least_weight=5.0, column_share=1.0)
    nodes = Grower(boxes, recipe, ONE_THREAD, np.random.default_rng(0)).grow(terms, wants_high)
    leaves = np.flatnonzero((nodes.feature < 0) & (nodes.weight > 0))

    def loss(values):
        trial = nodes._replace(value=np.bincount(leaves, values, len(nodes.value)))
        worst = trial.value[worst_leaves(trial, boxes.by_cell, boxes.ends, wants_high)]
        return terms[0] @ worst + terms[1] @ worst**2 / 2 + recipe.ridge * values @ values / 2

    ours = loss(nodes.value[leaves])
    searched = minimize(loss, nodes.value[leaves], method="Powell").fun
    assert ours < -10
    assert ours <= searched + 2e-3 * abs(ours)


def test_deep_cuts_are_found_from_the_rows_that_stand_in_each_node():
    """Histograms come from subtraction and from rows that changed branch, so compare them with plain sums."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)))
    boxes = Boxes.of(BoxAttack.of(None, 3, {}).reaches(X, {}, 0.2, np.ones(len(X), bool)))
    wants_high = (X.sum(axis=1) + X[0] * X[1] < 0).to_numpy()
    terms = np.array([np.where(wants_high, 0.5, -0.5), np.full(len(X), 0.25), np.ones(len(X))])
    seen = []

    def spy(nodes, *others):
        seen.append(worst_leaves(nodes, *others))
        return seen[-1]

    grower = Grower(boxes, Recipe(depth=4, learning_rate=1.0, least_weight=5.0), ONE_THREAD, np.random.default_rng(1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("saddlecast._tabular.models.boosting.growing.worst_leaves", spy)
        nodes = grower.grow(terms, wants_high)
    assert (seen[2] // 2 != seen[1])[seen[2] >= 8].any()
    cut = [node for node in range(8, 16) if nodes.feature[node] >= 0]
    assert cut
    for node in cut:
        assert nodes.weight[2 * node : 2 * node + 2].sum() == pytest.approx((seen[2] == node).sum())


@pytest.mark.slow
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_under_attack_it_beats_ordinary_boosting_and_its_robust_score_is_the_worst_over_all_moves(classes):
    (X, score), (new, new_score) = table(0, 1200), table(1, 300)
    y, new_y = ((one, None, one > 0, np.digitize(one, [-1.5, 1.5]))[classes] for one in (score, new_score))
    kind = Classifier if classes else Regressor

    def worst(model):
        predictions = np.array([model.predict(moved) for moved in moves(new)])
        if classes:
            return (predictions == new_y).all(axis=0).mean()
        return 1 - ((predictions - new_y) ** 2).max(axis=0).mean() / new_y.var()

    robust, ordinary = (kind(radius, threat=THREAT, **SMALL).fit(X, y) for radius in (1, 0))
    assert worst(robust) > worst(ordinary) + 0.01
    assert robust.robust_score(new, new_y) == pytest.approx(worst(robust))


@pytest.mark.slow
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_with_no_attack_it_is_as_good_as_histogram_boosting(classes):
    (X, score), (new, new_score) = table(0, 1500), table(1, 2000)
    X, new = (one.astype({"home": "category", "b": float}) for one in (X, new))
    y, new_y = ((one, None, one > 0, np.digitize(one, [-1.5, 1.5]))[classes] for one in (score, new_score))
    ours = (Classifier if classes else Regressor)().fit(X, y)
    theirs = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(max_depth=4).fit(X, y)
    losses = [
        log_loss(new_y, one.predict_proba(new)) if classes else np.mean((one.predict(new) - new_y) ** 2)
        for one in (ours, theirs)
    ]
    assert losses[0] < 1.05 * losses[1]


def test_it_reaches_the_known_optimum_of_a_problem_with_three_values():
    """x is 0, 1 or 2, and the class 1 may lower it by 1. Then each x has the odds of those who end up there."""
    x, y = np.repeat([0, 1, 2, 0, 1, 2], [800, 400, 100, 50, 150, 600]), np.repeat([0, 1], [1300, 800])
    threat = sc.Threat({0: {"down": 1, "min": 0}}, attackers=[1])
    model = Classifier(threat=threat, n_estimators=150, max_depth=2, learning_rate=0.2).fit(x[:, None], y)
    # Those at 2 would all leave for 1, and make it the likelier, so the two are pooled: 600 against 500.
    expected = [200 / 1000, 600 / 1100, 600 / 1100]
    np.testing.assert_allclose(model.predict_proba([[0], [1], [2]])[:, 1], expected, atol=0.01)


def test_a_label_that_any_row_can_take_is_ignored_and_noise_gets_few_trees():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)
    X = pd.DataFrame({"leak": np.array(["no", "yes"])[y], "noise": rng.normal(size=600)})
    model = Classifier(threat=sc.Threat({"leak": "any"})).fit(X, y)
    assert model.feature_importances_[0] == 0
    assert model.n_estimators_ < 15


@pytest.mark.parametrize("classes", [2, 3])
def test_no_attack_below_the_certified_radius_changes_a_prediction(classes):
    X, score = table(0)
    threat = sc.Threat({"a": {"up": 1, "down": 1, "whole": False}, "c": {"up": "50%", "max": 1}, "home": ["own"]})
    y = score > 0 if classes == 2 else np.digitize(score, [-1.5, 1.5])
    model = Classifier(0, threat=threat, **SMALL).fit(X, y)
    X = X[:150].astype({"a": float})
    radii, predicted = model.certified_radius(X), model.predict(X)
    assert (radii == 0).any()
    for radius in 0.2, 0.7, 1.8:
        flipped = sc.audit(model, X, predicted, threat=threat, radius=radius).harmed
        assert not flipped[radii > radius].any()
        assert flipped[radii < radius].mean() > 0.6  # The bound is loosest for trees that were not trained on it.


def test_gaps_are_learnt_from_and_in_a_column_that_had_none_are_the_mean_or_commonest_label():
    X, score = table(0)
    model = Regressor(threat=THREAT, **SMALL).fit(X, score + 6 * X.b.isna())
    assert np.mean(model.predict(X.assign(b=np.nan)) - model.predict(X.assign(b=4))) > 4
    np.testing.assert_array_equal(model.predict(X.assign(c=np.nan)), model.predict(X.assign(c=X.c.mean())))
    usual = model.predict(X.assign(town=X.town.mode()[0]))
    for label in None, "new":
        np.testing.assert_array_equal(model.predict(X.assign(town=label)), usual)


def test_weights_classes_and_thresholds():
    X, score = table(0)
    y = np.where(score > 2, "rare", "usual")

    def probabilities(weights=None, **options):
        return Classifier(threat=THREAT, **SMALL, **options).fit(X, y, weights).predict_proba(X)

    weights = np.where(y == "rare", 3.0, 1.0)
    np.testing.assert_allclose(probabilities(weights), probabilities(class_weight={"rare": 3}))
    np.testing.assert_allclose(probabilities(weights * 1e-6), probabilities(weights / weights.mean()))
    assert probabilities(weights)[:, 0].mean() > probabilities()[:, 0].mean() + 0.05
    moved = Classifier(threat=THREAT, threshold=0.8, **SMALL).fit(X, y)
    np.testing.assert_array_equal(moved.predict(X) == "usual", probabilities()[:, 1] > 0.8)


def test_the_model_depends_on_neither_threads_nor_units_and_survives_pickling(monkeypatch):
    monkeypatch.setattr("saddlecast._tabular.models.boosting.growing._CELLS_A_THREAD", 1)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6))
    y = X[:, 0] * X[:, 1] + expit(3 * X[:, 2])
    expected = Regressor(0.2, n_jobs=1, **SMALL).fit(X, y).predict(X)
    threaded = pickle.loads(pickle.dumps(Regressor(0.2, n_jobs=3, **SMALL).fit(X, y)))
    np.testing.assert_array_equal(threaded.predict(X), expected)
    rescaled = Regressor(0.2e-9, **SMALL).fit(X * 1e-9, y * 1e200).predict(X * 1e-9)
    np.testing.assert_allclose(rescaled / 1e200, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"max_depth": 7}, {}, "at most 6"),
        ({"n_estimators": 10**12}, {}, "at most 100,000"),
        ({"n_estimators": "many"}, {}, "a number or 'auto'"),
        ({"learning_rate": 0}, {}, "above 0"),
        ({"radius": -1}, {}, "at least 0"),
        ({"threshold": 1}, {}, "between 0 and 1"),
        ({"threat": {"a": 1}}, {}, "must be a saddlecast.Threat"),
        ({"threat": sc.Threat({"aa": 1})}, {}, "Did you mean 'a'"),
        ({"threat": sc.Threat({"c": "any"})}, {}, "holds numbers"),
        ({"threat": sc.Threat({"c": 500})}, {"c": np.resize([-1.0, 1.0], 30)}, "remove the scaler"),
        ({}, {"c": np.inf}, "'c' of X holds infinity"),
        ({}, {"c": pd.Timestamp(0)}, "'c' of X holds datetime"),
    ],
)
def test_bad_input_is_named(options, change, message):
    X, score = table(0, 30)
    with pytest.raises((ValueError, TypeError), match=message):
        Classifier(**options).fit(X.assign(**change), score > 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_checks(kind):
    check_estimator(kind(0.05, n_estimators=20, max_depth=3, learning_rate=0.3))
