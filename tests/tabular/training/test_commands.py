"""`train` and `predict`, as a user runs them."""

import io
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression, Ridge

import saddlecast as sc
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.models.model_file import save_model
from saddlecast._tabular.threats.tables import open_training_table
from saddlecast._tabular.training.comparison import compare
from saddlecast._tabular.training.held_out import HeldOut
from saddlecast._tabular.training.training import train

EXAMPLES = Path(__file__).parents[3] / "examples"


def stored(frame, path, target="price", **options):
    """A model file, without the cost of a report."""
    table = open_training_table(frame, target=target, **options)
    save_model(path, table, train(table, radius=0.3, holdout=0).model)
    return path


def output(result):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), skip_blank_lines=False)


@pytest.mark.slow
def test_regression_from_table_to_predictions_matches_scipy(run):
    table = EXAMPLES / "diabetes.csv"
    result = run("train", table, "--target", "progression", "--radius", 0.3)
    assert (result.exit_code, result.stderr) == (0, "")
    for words in ("task is regression", "neither scaled nor attacked: 'sex'", "standard deviations", "Certified"):
        assert words in result.stdout
    page = Path("out/train/report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3
    assert "ridge regression" in page

    data = pd.read_csv(table)
    numeric = data.drop(columns=["sex", "progression"])
    design = np.column_stack([(numeric - numeric.mean()) / numeric.std(ddof=0), data.sex == "B", np.ones(len(data))])
    targets = data.progression.to_numpy()
    best = minimize(
        lambda w: np.mean((np.abs(design @ w - targets) + 0.3 * np.linalg.norm(w[:9])) ** 2),
        np.linalg.lstsq(design, targets)[0],
    )
    predictions = output(run("predict", "out/train/model.json", table))
    assert list(predictions) == ["prediction"]
    np.testing.assert_allclose(predictions.prediction, design @ best.x, atol=0.5)
    np.testing.assert_allclose(predictions.prediction, sc.load_model("out/train").predict(data), rtol=1e-12)


def test_classification_from_standard_input_keeps_users_text_as_text(run, frame):
    names = {"height": "<b>$x^$</b>", "mass": "質量"}
    table = frame.rename(columns=names).assign(price=np.resize(["=1+1", "<i>", "$\\oops$"], 40))
    text = table.to_csv(index=False, sep=";", decimal=",").encode()
    result = run("train", "-", "--target", "price", "--norm", "linf", "--radius", 0.01, stdin=text)
    assert (result.exit_code, result.stderr) == (0, "")
    page = Path("out/train/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x^$" in page
    assert not re.search("<[bi]>", page)
    predictions = output(run("predict", "out/train", "-", stdin=text))
    assert set(predictions.prediction) == {"'=1+1", "<i>", "$\\oops$"}


def test_a_certified_radius_is_the_exact_distance_to_another_class(run, tmp_path):
    data = pd.read_csv(EXAMPLES / "breast-cancer.csv")
    model = sc.load_model(stored(data, tmp_path / "model.json", "diagnosis"))
    predictions = output(run("predict", "model.json", EXAMPLES / "breast-cancer.csv"))
    assert (predictions.prediction == data.diagnosis).mean() > 0.97
    np.testing.assert_allclose(predictions.probability, model.predict_proba(data).max(axis=1))
    numeric, weights = data.drop(columns="diagnosis"), model[-1].coef_[0]
    towards = np.where(predictions.prediction == "malignant", -1, 1) * predictions.certified_radius
    move = np.outer(towards, weights / np.linalg.norm(weights) * numeric.std(ddof=0))
    assert (model.predict(numeric + 0.999 * move) == predictions.prediction).all()
    assert (model.predict(numeric + 1.001 * move) != predictions.prediction).all()


def test_held_out_rows_are_really_held_out():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(60, 41))).add_prefix("x")
    training = train(open_training_table(noise, target="x0"), radius=0.01, holdout=0.2)
    assert len(training.comparison.held_out.examples.targets) == 12
    assert training.comparison.robust.errors[0] > training.comparison.constant.errors[0]  # Not so on its own rows.


@pytest.mark.parametrize("classify", [False, True])
def test_the_standard_error_is_the_spread_over_fresh_held_out_rows(classify):
    rng = np.random.default_rng(0)

    def draw(rows):
        features = rng.normal(size=(rows, 2)) * [1, 0.2]
        targets = features @ [1, 5] + 0.5 * rng.normal(size=rows)
        return Examples(features, 1.0 * (targets > 0) if classify else targets)

    training, fresh = draw(200), draw(400 * 1000)
    model = (sc.AdversarialClassifier if classify else sc.AdversarialRegressor)(0.15).fit(*training)
    ordinary = (LogisticRegression(C=1e3) if classify else Ridge(1e-3)).fit(*training)
    errors = []
    for each in (model, ordinary):
        reach = 0.15 * np.linalg.norm(each.coef_)
        if classify:
            wrong = (2 * fresh.targets - 1) * each.decision_function(fresh.features) < reach
            errors.append(wrong.reshape(400, -1).mean(axis=1))
        else:
            misses = np.abs(each.predict(fresh.features) - fresh.targets) + reach
            errors.append(np.sqrt((misses**2).reshape(400, -1).mean(axis=1)))
    spread = np.std(errors[0] - errors[1])
    comparison = compare(model, training, HeldOut(draw(1000), model), rng)
    assert comparison.ordinary.standard_errors[1] == pytest.approx(spread, rel=0.15)


def test_a_class_of_one_row_and_a_radius_that_is_too_large_are_reported(frame):
    table = open_training_table(
        frame.assign(price=["rare", *np.resize(["a", "b"], 39)]), target="price", ignore=["région"]
    )
    training = train(table, radius=50, holdout=0.5)
    assert table.notes == ("Classes with only one row: 'rare'.",)
    assert "ignores every numeric column" in training.doubts[0]
    assert np.ptp(training.comparison.curves[0]) == 0


def test_predict_finds_columns_by_name_and_copies_others_as_they_are(run, frame, save, tmp_path):
    model = sc.load_model(stored(frame, tmp_path / "model.json"))
    new = frame.iloc[:3, ::-1].drop(columns="price").rename(columns=str.upper).assign(code=["007", "1,234", "=A1"])
    result = run("predict", "model.json", save(new.to_csv(index=False)), "--copy", "CODE")
    assert output(result).code.tolist() == ["007", "1,234", "'=A1"]
    np.testing.assert_allclose(output(result).prediction, model.predict(frame[:3]))


def test_names_match_loosely_but_one_column_never_stands_for_two(run, frame, save, tmp_path):
    named = frame.rename(columns={"height": "t", "mass": "T", "visits": "visits_a_day"})
    model = sc.load_model(stored(named, tmp_path / "model.json"))
    new = named.rename(columns={"visits_a_day": "Visits a Day"})
    predictions = output(run("predict", "model.json", save(new.to_csv(index=False)))).prediction
    np.testing.assert_allclose(predictions, model.predict(named))
    result = run("predict", "model.json", save(new.drop(columns="T").to_csv(index=False)))
    assert result.exit_code == 2
    assert "no column 'T'" in result.stderr


def test_an_unseen_category_is_reported_and_gets_the_average_effect(run, frame, save, tmp_path):
    stored(frame, tmp_path / "model.json")
    shares = frame["région"].value_counts(normalize=True)
    new = frame.iloc[[0] * 5].assign(**{"région": [*shares.index, "moon", shares.index[0].upper()]})
    result = run("predict", "model.json", save(new.to_csv(index=False)))
    predictions = output(result).prediction
    assert "'région' has labels that training did not see, in 1 row from row 5: 'moon'" in result.stderr
    assert predictions[3] == pytest.approx(predictions[:3] @ shares.to_numpy())
    assert predictions[4] == predictions[0]


def test_predictions_stay_in_step_with_rows_that_lack_a_value(run, frame, save, tmp_path):
    model = sc.load_model(stored(frame, tmp_path / "model.json"))
    path = save(frame.assign(mass=frame.mass.where(frame.index != 1)).to_csv(index=False))
    dropped = run("predict", "model.json", path, "--missing", "drop")
    assert "row 3, column 'mass'" in dropped.stderr
    np.testing.assert_allclose(output(dropped).prediction, np.where(frame.index == 1, np.nan, model.predict(frame)))
    filled = output(run("predict", "model.json", path, "--missing", "mean")).prediction
    assert filled[1] == pytest.approx(model.predict(frame.assign(mass=frame.mass.mean()))[1])


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.drop(columns="mass"), "no column 'mass', which the model needs"),
        (lambda f: f.assign(mass=[*f.mass[:-1], "heavy"]), "row 1201, column 'mass': 'heavy'"),
        (lambda f: f.assign(mass=[*f.mass[:-1], None]), "row 1201, column 'mass': the value is missing"),
        (lambda f: f[:0], "no rows"),
    ],
)
def test_predict_gives_no_partial_answer(spoil, message, run, frame, save, tmp_path):
    stored(frame, tmp_path / "model.json")
    result = run("predict", "model.json", save(spoil(pd.concat([frame] * 30)).to_csv(index=False)))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", [], "is empty"),
        ("x,z\n1,2\n3,4\n", [], "no column 'y'"),
        ("x,y\n1,2\n3,2\n", [], "only one value"),
        ("x,y\n1,a\n3,a\n", [], "only one class"),
        ("x,y\n1,2\n3,4\n", ["--encoding", "latin-99"], "not a text encoding"),
        ("x,y\n1,2\n3,4\n", ["--radius", "-1"], "0 or more"),
        ("x,y\n1,2\n3,4\n", ["--radius", "nan"], "0 or more"),
        ("x,y\n1,2\n3,4\n", ["--separator", "::"], "one ASCII character"),
        ("x,y\n1,2\n3,4\n", ["--epochs", "2"], "needs --solver sgd"),
    ],
)
def test_bad_input_leaves_an_existing_model_alone(text, options, message, run, save):
    old = save("the model from before", "model.json")
    result = run("train", save(text), "--target", "y", "--out", ".", *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]
    assert old.read_text(encoding="utf-8") == "the model from before"


def test_a_fit_that_falls_short_of_its_certificate_leaves_an_existing_model_alone(run, save, monkeypatch):
    monkeypatch.setattr(
        "saddlecast._tabular.training.linear_model.AdversarialRegressor", partial(sc.AdversarialRegressor, max_iter=1)
    )
    old = save("the model from before", "model.json")
    result = run("train", EXAMPLES / "diabetes.csv", "--target", "progression", "--out", ".")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "--tol" in result.stderr
    assert old.read_text(encoding="utf-8") == "the model from before"
