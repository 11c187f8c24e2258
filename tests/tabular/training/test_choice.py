"""`train` with boosted trees: the choice of a kind, the held-out figures, the model file and its export."""

import io
import json
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import saddlecast as sc
from saddlecast._tabular.models.model_file import as_pipeline, save_model
from saddlecast._tabular.training.outcomes import ProbabilityFigures, standard_error
from saddlecast._tabular.training.validation import auc_terms

THREAT = sc.Threat({"age": 2, "home": ["own"]})
TOML = '[columns]\nage = 2\nhome = ["own"]\n'


def people(rows, *, curved=True):
    """The risk is highest in middle age, which no linear model can say; or it rises with age."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(20, 70, rows), "net pay, <b>": rng.normal(size=rows).round(3)})
    table["home"] = rng.choice(["rent", "own", "=other"], rows)
    table["zone"] = rng.choice([7, 30, 200], rows)
    by_age = 3 - abs(table.age - 45) / 4 if curved else (table.age - 45) / 8
    risk = by_age + table["net pay, <b>"] + (table.home == "rent") + (table.zone == 30) + rng.logistic(size=rows) - 0.7
    return table, risk


@pytest.fixture(scope="module")
def loans():
    table, risk = people(500)
    table.loc[::9, ["net pay, <b>", "home"]] = None
    return table.assign(status=np.where(risk > 0, "bad", "good"))


@pytest.fixture(scope="module")
def trained(loans):
    return sc.train_table(loans, target="status", threat=THREAT, missing="indicator", category="zone")


@pytest.fixture
def folder(trained, tmp_path):
    save_model(tmp_path / "model/model.json", trained._fit.table, trained._fit.model)
    return tmp_path / "model"


@pytest.mark.slow
def test_auto_takes_trees_for_a_curve_and_the_linear_model_for_a_line(trained):
    table, risk = people(400, curved=False)
    straight = sc.train_table(table.assign(bad=risk > 0), target="bad", threat=THREAT, category="zone", holdout=0)
    assert (trained.kind, straight.kind) == ("boosting", "linear")
    assert "Chosen: robust linear model" in str(straight)
    attacked = trained.to_frame().xs("attacked", level=1)
    assert attacked.auc["robust"] == attacked.auc["robust_boosting"] > attacked.auc["robust_linear"] + 0.05
    assert attacked.log_loss["robust"] < attacked.log_loss[["ordinary_boosting", "without_attacked_columns"]].min()


@pytest.mark.slow
def test_the_held_out_figures_are_those_of_the_worst_of_all_moves(trained, loans):
    comparison = trained._fit.comparison
    held = loans.iloc[comparison.held_out.frame.index - 1]
    model, good = as_pipeline(trained._fit.table, comparison.model), held.status == "good"
    homes = held.home, held.home.where(held.home.isna(), "own")
    moved = [held.assign(age=held.age + step, home=home) for step in range(-2, 3) for home in homes]
    chances = np.array([model.predict_proba(rows)[:, 1] for rows in moved])
    worst, figures = np.where(good, chances.min(axis=0), chances.max(axis=0)), trained.to_frame()
    assert figures.auc["robust", "attacked"] == pytest.approx(roc_auc_score(good, worst))
    assert figures.log_loss["robust", "attacked"] == pytest.approx(log_loss(good, worst))
    assert figures.error["robust", "attacked"] == pytest.approx(np.mean((worst > 0.5) != good))
    assert figures.log_loss["without_attacked_columns"].nunique() == 1
    assert comparison.model.training_record_.rows == len(loans) - len(held)


def test_the_terms_of_an_auc_give_its_value_and_its_spread_over_fresh_rows():
    rng = np.random.default_rng(0)
    positive = np.arange(400) < 60
    scores = np.round(positive + rng.normal(size=(400, 400)))
    terms = np.array([auc_terms(one, positive) for one in scores])
    assert terms[0].mean() == pytest.approx(roc_auc_score(positive, scores[0]))
    assert np.mean([standard_error(one) for one in terms]) == pytest.approx(terms.mean(axis=1).std(), rel=0.1)


def test_calibration_is_the_mean_gap_between_stated_and_observed():
    rng = np.random.default_rng(0)
    true = rng.uniform(0.2, 0.8, 40_000)
    codes, weights = (rng.random(len(true)) < true).astype(int), np.ones(len(true))
    right, high = (ProbabilityFigures.of(np.column_stack([1 - p, p]), codes, weights) for p in (true, true + 0.1))
    assert right.calibration_error < 0.01
    assert high.calibration_error == pytest.approx(0.1, abs=0.01)


@pytest.mark.slow
def test_the_command_reports_every_rival_and_its_file_predicts_and_is_audited_exactly(loans, trained, run, save):
    table, threat = save(loans.to_csv(index=False)), save(TOML, "threat.toml")
    result = run(
        "train", table, "--target", "status", "--threat", threat, "--missing", "indicator", "--category", "zone"
    )
    assert result.exit_code == 0, result.stderr
    page = Path("out/train/report.html").read_text(encoding="utf-8")
    for words in (
        "Robust model (boosting)",
        "Linear model, robust",
        "Ordinary model (boosting)",
        "without the attacked columns",
    ):
        assert words in result.stdout
        assert words in page
    assert "pay, <b>" not in page
    assert "estimated for the linear model, and the trees may gain more. With 2, 4 and 10 times" in result.stdout
    predicted = pd.read_csv(io.StringIO(run("predict", "out/train", table, "--probabilities").stdout))
    np.testing.assert_allclose(predicted.probability_good, trained.model.predict_proba(loans)[:, 1], rtol=1e-12)
    assert (predicted.certified_radius > 1).mean() > 0.5
    assert run("audit", "out/train", table, "--target", "status").exit_code == 0
    assert json.loads(Path("out/audit/summary.json").read_bytes())["exact"]


@pytest.mark.filterwarnings("ignore:Filled in", "ignore:Column 'home' has labels")
@pytest.mark.parametrize("kind", ["boosting", "linear"])
@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.slow
def test_lightgbm_gives_the_exported_models_predictions(kind, classes, tmp_path, run):
    table, risk = people(150)
    table.loc[::9, ["net pay, <b>", "zone"]] = None
    y = {0: risk, 2: risk > 0, 3: np.digitize(risk, [-1, 1])}[classes]
    options = {"missing": "indicator", "category": "zone", "holdout": 0, "threshold": 0.3 if classes == 2 else None}
    trained = sc.train_table(table.assign(y=y), target="y", threat=THREAT, model=kind, **options)
    save_model(tmp_path / "model.json", trained._fit.table, trained._fit.model)
    assert run("export", ".", "--to", "lightgbm").exit_code == 0
    booster = lightgbm.Booster(model_file="out/export/lightgbm.txt")
    new = table.assign(age=table.age.mask(table.index % 7 == 0) + 0.5, home=table.home.replace("own", "boat"))
    expected = trained.model.predict_proba(new) if classes else trained.model.predict(new)
    for zones in new.zone, new.zone.astype("Int64").astype("string"):
        served = booster.predict(new.assign(zone=zones).astype({"home": "category", "zone": "category"}))
        np.testing.assert_allclose(served, expected[:, 1] if classes == 2 else expected, rtol=1e-9, atol=1e-12)


def test_an_estimator_is_exported_with_many_labels_and_values_on_its_thresholds():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a b": rng.normal(size=3000), "a_b": pd.Categorical(rng.integers(0, 70, 3000))})
    model = sc.AdversarialBoostingRegressor(0.1, n_estimators=30, max_depth=4).fit(X, X["a b"] + X.a_b.cat.codes % 5)
    thresholds = model.ensemble_.threshold[model.ensemble_.feature == 0]
    X["a b"] = np.resize(np.r_[thresholds, np.nextafter(thresholds, np.inf)], len(X))
    booster = lightgbm.Booster(model_str=sc.to_lightgbm(model))
    np.testing.assert_allclose(booster.predict(X), model.predict(X), atol=1e-12)
    assert len(booster.dump_model()["tree_info"]) == 30


@pytest.mark.slow
def test_no_command_writes_over_its_input(folder, run, save):
    before = (folder / "model.json").read_bytes()
    exported = run("export", folder, "--to", "lightgbm", "--out", folder / "model.json")
    table = save("x,y\n1,2\n3,5\n4,4\n", "report.html")
    retrained = run("train", table, "--target", "y", "--out", ".")
    for result in exported, retrained:
        assert (result.exit_code, "is an input" in result.stderr) == (2, True)
    assert (folder / "model.json").read_bytes() == before
    assert table.read_text().startswith("x,y")


@pytest.mark.slow
def test_a_failure_while_writing_leaves_the_earlier_run_whole(trained, folder, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    (folder / "model.json").write_text("earlier")
    monkeypatch.setattr("saddlecast._tabular.training.report.report", full)
    with pytest.raises(OSError, match="No space"):
        trained.save(folder)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("model.json", "earlier")]


def test_without_a_threat_boosting_meets_the_radius_in_deviations_and_gaps_filled_by_the_mean_teach_nothing():
    table, risk = people(200)
    table = table.assign(y=risk + 9 * (table.index % 4 == 0), age=table.age.mask(table.index % 4 == 0) / 7)
    table["zone"] *= 1e19  # Whole, but too large for an integer type.
    result = sc.train_table(table, target="y", model="boosting", radius=0.1, missing="mean", holdout=0)
    assert f"age may rise or fall by up to {0.1 * table.age.std(ddof=0):.6f}"[:-1] in str(result)
    with pytest.warns(sc.SaddlecastWarning, match="Filled in"):
        at_gaps = result.model.predict(table)
    np.testing.assert_array_equal(at_gaps, result.model.predict(table.fillna({"age": table.age.mean()})))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "boosting", "ridge": 1}, "--ridge is for the linear model"),
        ({"model": "boosting", "norm": "l2"}, "Give a --threat, or --norm linf"),
        ({"model": "bosting"}, "Did you mean 'boosting'"),
    ],
)
def test_options_that_do_not_fit_the_kind_are_refused(options, message, frame):
    with pytest.raises(ValueError, match=message):
        sc.train_table(frame, target="price", **options)


SPLIT = {"column": 0, "at_most": 1.0, "missing": True, "yes": 0.0, "no": 1.0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"kind": "forest"},
        {"trees": []},
        {"trees": [SPLIT | {"column": 4}]},
        {"trees": [SPLIT | {"column": -1}]},
        {"trees": [SPLIT | {"column": 2}]},
        {"trees": [SPLIT | {"column": 2, "levels": [3]}]},
        {"trees": [SPLIT | {"at_most": float("nan")}]},
        {"trees": [SPLIT | {"missing": "no"}]},
        {"trees": [SPLIT | {"yes": None}]},
        {"offsets": [0, 0]},
        {"importances": [1]},
        {"held_out": {"clean": "high"}},
    ],
)
def test_damaged_trees_are_refused(change, folder):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(ValueError, match="is damaged"):
        sc.load_model(path)
