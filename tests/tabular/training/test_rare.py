"""Rare classes, rare labels and informative gaps."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import saddlecast as sc
from saddlecast._tabular.models.model_file import save_model
from saddlecast._tabular.training.report import report

ATTACK = {"target": "y", "radius": 0.05, "norm": "linf"}


@pytest.fixture(scope="module")
def rare():
    """One row in eight is bad."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.normal(size=800), "region": rng.choice(["north", "south"], 800)})
    return table.assign(y=np.where(table.debt + rng.logistic(size=800) > 2.3, "bad", "good"))


def stored(result, folder):
    """The model after a round trip, without the cost of a report."""
    save_model(folder / "model.json", result._fit.table, result._fit.model)
    return sc.load_model(folder)


@pytest.mark.parametrize("holdout", [0.2, 0])
def test_a_model_that_misses_a_class_is_never_good_news(holdout, rare):
    result = sc.train_table(rare, holdout=holdout, **ATTACK)
    assert (result.model.predict(rare[rare.y == "bad"]) == "bad").mean() < 0.2
    assert not result.sound
    for text in (result.verdict, str(result)):
        assert "misses the class 'bad'" in text
        assert "recall" in text


def test_weights_that_find_the_class_are_good_news_and_notes_are_not_warnings(rare):
    result = sc.train_table(rare.assign(constant=1), class_weight="balanced", **ATTACK)
    page = report(result._fit)
    assert result.to_frame().recall_bad["robust", "attacked"] > 0.5
    assert (page.sound, page.warnings, page.notes) == (True, [], ["Left out as constant: 'constant'."])


@pytest.mark.parametrize("weights", ["balanced", {"bad": 4}])
def test_class_weights_are_scikit_learns(weights, rare, tmp_path):
    model = stored(sc.train_table(rare, target="y", radius=0, class_weight=weights, holdout=0), tmp_path)
    features = model[0].transform(rare)
    plain = LogisticRegression(C=1e12, class_weight=weights, solver="newton-cholesky", tol=1e-10).fit(features, rare.y)
    np.testing.assert_allclose(model.predict_proba(rare), plain.predict_proba(features), atol=1e-3)


@pytest.mark.parametrize("threshold", [0.15, {"bad": 0.15}, {"good": 0.85}])
def test_a_threshold_moves_the_decision_and_not_the_probabilities(threshold, rare, run, save, tmp_path):
    plain = sc.train_table(rare, holdout=0, **ATTACK).model.predict_proba(rare)[:, 0]
    model = stored(sc.train_table(rare, holdout=0, threshold=threshold, **ATTACK), tmp_path)
    found = pd.read_csv(io.StringIO(run("predict", ".", save(rare.to_csv(index=False)), "--probabilities").stdout))
    np.testing.assert_allclose(found.probability_bad, plain)
    assert (found.prediction == np.where(plain > 0.15, "bad", "good")).all()
    np.testing.assert_allclose(found.probability, np.where(plain > 0.15, plain, 1 - plain))
    move = np.where(plain > 0.15, -1, 1) * found.certified_radius * rare.debt.std(ddof=0)
    np.testing.assert_allclose(model.predict_proba(rare.assign(debt=rare.debt + move))[:, 0], 0.15)


def rare_cells(table, kind):
    """A column that is special on four good rows, the value that it has there, and the options that it needs."""
    special = table.index.isin(table.index[table.y == "good"][:4])
    return {
        "label": ("region", table.region.mask(special, "island"), "island", ATTACK),
        "gap": ("region", table.region.mask(special), None, ATTACK | {"missing": "indicator"}),
        "flag": ("flag", 1 * special, 1, {"target": "y", "threat": sc.Threat({"debt": 0.05})}),
        "class": ("region", table.region.mask(special, "island"), "island", ATTACK | {"target": "z"}),
    }[kind]


@pytest.mark.parametrize("kind", ["label", "gap", "flag", "class"])
@pytest.mark.slow
def test_a_rare_value_opens_no_hole(kind, rare):
    column, cells, value, options = rare_cells(rare, kind)
    table = rare.assign(**{column: cells})
    if kind == "class":
        table["z"] = table.pop("y").mask(lambda y: (y == "good") & (y.index % 3 == 2) & (y.index > 9), "fair")
    result = sc.train_table(table, holdout=0, **options)
    riskiest = table.iloc[[table.debt.argmax()]]
    before, after = (result.model.predict_proba(row)[0, 0] for row in (riskiest, riskiest.assign(**{column: value})))
    assert after > before / 2
    assert any(note.startswith("Without a ridge") and column in note for note in result.notes)
    assert result.model[-1].duality_gap_ <= 1e-6
    with pytest.warns(sc.SaddlecastWarning, match=f"'{column}.* can all but decide"):
        sc.train_table(table, holdout=0, ridge=0, **options)


def test_rare_labels_of_a_regression_are_shrunk():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=900), "town": [f"t{k}" for k in rng.integers(120, size=900)]})
    table["y"] = table["size"] + rng.normal(size=900)
    default, bare = (sc.train_table(table[:400], target="y", holdout=0, ridge=ridge) for ridge in ("auto", 0))
    new = table[400:][table.town[400:].isin(table.town[:400])]
    assert "ridge of 0.0025" in default.notes[-1]
    assert default.model.score(new, new.y) > bare.model.score(new, new.y) + 0.05


def test_separable_classes_get_a_ridge_unless_the_radius_was_chosen(rare):
    table = rare[:80].assign(y=rare.debt[:80] > 0, debt=rare.debt + np.sign(rare.debt)).drop(columns="region")
    assert sc.train_table(table, target="y", holdout=0).model[-1].status_ == "converged"
    with pytest.warns(sc.SaddlecastWarning, match="separable"):
        sc.train_table(table, holdout=0, **ATTACK)


def test_an_indicator_lets_a_gap_predict(rare, tmp_path):
    gaps = np.random.default_rng(1).random(800) < np.where(rare.y == "bad", 0.6, 0.05)
    table = rare.assign(debt=rare.debt.mask(gaps))
    model = stored(sc.train_table(table, missing="indicator", holdout=0, **ATTACK), tmp_path)
    assert model[0].get_feature_names_out().tolist()[:2] == ["debt", "debt is missing"]
    assert model[-1].attacked_.tolist() == [True, False, False]
    assert model.predict_proba(table[gaps])[:, 0].mean() == pytest.approx((rare.y[gaps] == "bad").mean(), abs=0.02)


@pytest.mark.parametrize(("options", "softmax"), [({}, True), ({"multi_class": "ovr"}, False)])
def test_three_classes_are_one_multinomial_model_unless_told_otherwise(options, softmax, rare, tmp_path):
    table = rare.assign(y=rare.y.mask(rare.debt + np.resize([-1, 0, 1], 800) < -1, "fine"))
    model = stored(sc.train_table(table, holdout=0, **ATTACK, **options), tmp_path)
    scores = np.exp(model.decision_function(table))
    assert np.allclose(model.predict_proba(table), scores / scores.sum(axis=1, keepdims=True)) == softmax


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threshold", "1"], "between 0 and 1"),
        (["--threshold", "high"], "[CLASS=]P"),
        (["--class-weight", "bda=2"], "Did you mean 'bad'?"),
        (["--class-weight", "bad=-2"], "above 0"),
        (["--class-weight", "even"], "must be 'balanced'"),
        (["--target", "debt", "--class-weight", "balanced"], "for classification"),
        (["--ridge", "-1"], "0 or more"),
    ],
)
def test_bad_settings_are_named(options, message, rare, run, save):
    result = run("train", save(rare[:60].to_csv(index=False)), "--target", "y", *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
