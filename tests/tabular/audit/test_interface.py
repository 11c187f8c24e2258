"""Inputs, files, the command and the scorer."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from tabular.audit.audit_cases import corners, table, threat

import saddlecast as sc
from saddlecast._cli import main

THREAT_FILE = """attackers = ["bad"]
[columns]
Income = { up = 15, max = 70 }
debt = { down = "40%", up = 1, min = 4 }
home = "any"
"""


def pipeline(home="home", **settings):
    encoder = make_column_transformer((OneHotEncoder(), [home]), remainder=SimpleImputer())
    return make_pipeline(encoder, LogisticRegression(solver="newton-cholesky", **settings))


@pytest.fixture(scope="module")
def fitted():
    X, y = table()
    return pipeline().fit(X, y), X, y


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"threat": sc.Threat({"incme": 1})}, "Did you mean 'income'"),
        ({"threat": sc.Threat({"home": ["rnt"]})}, "Did you mean 'rent'"),
        ({"threat": sc.Threat({"home": 1})}, "is a category"),
        ({"threat": sc.Threat({"debt": "any"})}, "holds numbers"),
        ({"threat": threat(["bd"])}, "Did you mean 'bad'"),
        ({"threat": threat(), "norm": "l2"}, "cannot be combined"),
        ({"threat": {"debt": 1}}, "must be a saddlecast.Threat"),
        ({"radius": -1}, "at least 0"),
        ({}, "Give a threat, or a radius"),
        ({"radius": 1, "y": np.zeros(120)}, "No label in y"),
        ({"radius": 1, "y": ["bad", None] * 60}, r"y\[1\] is missing"),
        ({"radius": 1, "y": ["bad"]}, "y has 1"),
        ({"radius": 1, "model": "model.json"}, "must have a predict"),
    ],
)
def test_bad_input(fitted, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sc.audit(**dict(zip(("model", "X", "y"), fitted, strict=True)) | arguments)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_model_that_fails_on_an_allowed_row_gets_a_hint():
    model = make_pipeline(FunctionTransformer(np.log), LinearRegression()).fit([[1], [2]], [0, 1])
    with pytest.raises(ValueError, match=r"failed on a row that the attack allows.*'min'"):
        sc.audit(model, [[1], [2]], [0, 1], radius=1.5)


def test_a_label_that_the_model_cannot_predict_is_named_and_counts_as_wrong(fitted):
    model, X, y = fitted
    with pytest.warns(sc.SaddlecastWarning, match="'Bad'"):
        result = sc.audit(model, X, np.where(y == "bad", "Bad", y), threat=sc.Threat({"home": "any"}))
    assert result.clean.recall["Bad"] == result.robust.recall["Bad"] == 0


def test_arrays_of_objects_or_codes_and_sparse_rows(fitted):
    expected = sc.audit(*fitted, threat=threat())
    _, X, y = fitted
    by_position = sc.Threat({X.columns.get_loc(name): rule for name, rule in threat().columns.items()})
    for rows in (X.to_numpy(), X.assign(home=X.home.astype("category").cat.codes).to_numpy()):
        result = sc.audit(pipeline(home=2).fit(rows, y), rows, y, threat=by_position)
        assert (result.exact, result.attacked.shape) == (True, rows.shape)
        np.testing.assert_array_equal(result.harmed, expected.harmed)
    model = LogisticRegression(solver="newton-cholesky").fit(rows, y)
    dense, thin = (sc.audit(model, form, y, radius=1).attacked for form in (rows, sparse.csr_array(rows)))
    np.testing.assert_array_equal(dense, thin)


@pytest.mark.slow
def test_radius_scales_a_threat_and_weights_count_as_copies(fitted):
    model, X, y = fitted
    doubled = sc.audit(model, X, y, threat=sc.Threat({"debt": 1}), radius=2)
    pd.testing.assert_frame_equal(doubled.attacked, sc.audit(model, X, y, threat=sc.Threat({"debt": 2})).attacked)
    pd.testing.assert_frame_equal(sc.audit(model, X, y, threat=threat(), radius=0).attacked, X)
    weights = np.arange(len(X)) % 3
    copies = np.repeat(np.arange(len(X)), weights)
    weighted = sc.audit(model, X, y, threat=threat(), sample_weight=weights)
    copied = sc.audit(model, X.iloc[copies], y[copies], threat=threat())
    np.testing.assert_allclose(weighted.robust.confusion, copied.robust.confusion)
    pd.testing.assert_series_equal(weighted.reliance, copied.reliance)


@pytest.mark.parametrize(("rare", "radius", "green"), [(60, 0.001, True), (60, 0.5, False), (3, 0.001, False)])
@pytest.mark.slow
def test_a_verdict_is_green_only_with_little_harm_and_no_missed_class(rare, radius, green, tmp_path):
    X = pd.DataFrame({"<b>x": np.linspace(0, 1, 120), "note": "=1+1"})
    y = np.where(np.arange(120) < rare, "spam", "ham")
    model = make_pipeline(make_column_transformer(("passthrough", ["<b>x"])), LogisticRegression()).fit(X, y)
    sc.audit(model, X.set_index([X.index, y]), y, radius=radius).save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ('class="note sound"' in page, "<b>x" in page) == (green, False)
    assert pd.read_csv(tmp_path / "attacked.csv")["note"][0] == "'=1+1"


def run(folder, model, *flags):
    (folder / "threat.toml").write_text(THREAT_FILE, encoding="utf-8")
    arguments = [model, folder / "a.csv", "--target", "status", "--threat", folder / "threat.toml", "--out", folder]
    return CliRunner().invoke(main, ["audit", *map(str, arguments), *flags])


@pytest.mark.slow
def test_the_command_gives_a_users_model_its_own_labels_and_gaps(tmp_path):
    X, y = table()
    X = X.assign(home=X.home.map({"own": " Own", "rent": "007", "parents": "?"}), debt=X.debt.mask(X.age < 22))
    joblib.dump(model := pipeline().fit(X, y), tmp_path / "own.joblib")
    X.assign(status=y, id=X.index).rename(columns={"age": "AGE"}).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    result = run(tmp_path, tmp_path / "own.joblib", "--trust-pickle")
    assert result.exit_code == 0, result.output
    expected, summary = (
        sc.audit(model, X, y, threat=threat(["bad"])),
        json.loads((tmp_path / "summary.json").read_text(encoding="utf-8")),
    )
    assert (summary["exact"], summary["robust"]) == (True, expected.robust.to_dict())
    assert f"{expected.robust.recall['bad']:.1%}" in result.stdout
    assert pd.read_csv(tmp_path / "attacked.csv").attacked_prediction.tolist() == expected.attacked_predictions.tolist()


@pytest.mark.slow
def test_the_command_audits_a_stored_model(tmp_path):
    X, y = table()
    X.assign(status=y).to_csv(tmp_path / "a.csv", index=False)
    arguments = ["train", str(tmp_path / "a.csv"), "--target", "status", "--holdout", "0", "--out", str(tmp_path)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    X.assign(status=y, debt=X.debt.mask(X.age < 22)).to_csv(tmp_path / "a.csv", index=False)
    assert "the value is missing" in run(tmp_path, tmp_path).stderr
    assert run(tmp_path, tmp_path, "--missing", "drop").exit_code == 0
    expected = sc.audit(sc.load_model(tmp_path), X[X.age >= 22], y[X.age >= 22], threat=threat(["bad"]))
    assert json.loads((tmp_path / "summary.json").read_text(encoding="utf-8"))["robust"] == expected.robust.to_dict()


@pytest.mark.parametrize("name", ["model.pkl", "model.json"])
def test_nothing_is_unpickled_unless_the_user_asks(name, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(pickle.dumps(LinearRegression()))
    monkeypatch.setattr(joblib, "load", lambda path: pytest.fail("unpickled"))
    result = run(tmp_path, tmp_path / name)
    assert result.exit_code == 2
    assert ("--trust-pickle" if name == "model.pkl" else "is not a saddlecast model") in result.stderr


@pytest.mark.slow
def test_the_scorer_gives_rare_class_metrics_under_a_threat(fitted):
    model, X, y = fitted
    escapes = (y == "bad") & np.any([model.predict(rows) == "good" for rows in corners(X)], axis=0)
    attacked = np.where(escapes, "good", model.predict(X))
    names = ["accuracy", "balanced_accuracy", "recall", "precision", "clean_recall", "confusion"]
    scores = pickle.loads(pickle.dumps(sc.robust_scorer(threat=threat(["bad"]), metric=names)))(model, X, y)
    assert [scores[name] for name in (*names[:-1], "confusion_bad_as_good")] == pytest.approx(
        [
            metrics.accuracy_score(y, attacked),
            metrics.balanced_accuracy_score(y, attacked),
            metrics.recall_score(y, attacked, pos_label="bad"),
            metrics.precision_score(y, attacked, pos_label="bad"),
            metrics.recall_score(y, model.predict(X), pos_label="bad"),
            escapes.sum(),
        ]
    )
    grid = {"logisticregression__class_weight": [None, {"bad": 50, "good": 1}]}
    search = GridSearchCV(pipeline(), grid, scoring=sc.robust_scorer(threat=threat(["bad"]), metric="recall"), cv=2)
    assert search.fit(X, y).best_index_ == 1


@pytest.mark.slow
def test_the_scorers_radius_acts_on_the_raw_columns_whatever_the_metric(fitted):
    X, y = fitted[1].drop(columns="home"), fitted[2]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    plain, named = (sc.robust_scorer(radius=0.4, metric=metric)(model, X, y) for metric in (None, "accuracy"))
    push = 0.4 * np.linalg.norm(model[-1].coef_ / model[0].scale_)
    assert plain == named == pytest.approx(np.mean(np.where(y == "good", 1, -1) * model.decision_function(X) > push))
    assert sc.robust_scorer(radius=0.4)(DecisionTreeClassifier().fit([[0], [1]], [0, 1]), [[0], [0.6]], [0, 1]) == 0.5
    with pytest.raises(ValueError, match="does not suit"):
        sc.robust_scorer(radius=0.4, metric="r2")(model, X, y)
    with pytest.raises(ValueError, match="cannot be combined"):
        sc.robust_scorer(threat=threat(), norm="l2")


@pytest.mark.parametrize("attack", [{"threat": sc.Threat({2: 0.4})}, {"radius": 0.1, "norm": "linf", "exempt": [0]}])
def test_a_radius_alone_means_what_it_does_to_the_estimator(attack):
    X = np.random.default_rng(0).normal(size=(200, 4))
    X, y = X[:, :3], X.sum(axis=1) > 0
    model = sc.AdversarialClassifier(**attack).fit(X, y)
    result = pickle.loads(pickle.dumps(sc.audit(model, X, y, radius=0.5)))
    assert result.accuracy > result.robust_accuracy == pytest.approx(model.robust_score(X, y, radius=0.5))
