"""Native model files, the release gate, training rows, and the files that an audit writes."""

import json
import shlex
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression
from tabular.audit.audit_cases import table

import saddlecast as sc
from saddlecast._cli import main
from saddlecast._tabular.audit import figures, report

pytestmark = pytest.mark.slow
QUIET = {"n_jobs": 1, "verbose": -1}
THREAT = sc.Threat({"age": 2.5, "debt load": 1, "home": "any", "branch": "any"})


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for picture in ("_roc_picture", "_scores_picture"):  # These and the bootstrap are slow, and are tested elsewhere.
        monkeypatch.setattr(report, picture, lambda audit: "")
    monkeypatch.setattr(figures, "_MOST_RESAMPLES", 10)
    X, y = table(200)
    X = X.rename(columns={"debt": "debt load"}).assign(branch=10 * (X.age % 3), flag=X.age > 40)
    X.assign(status=y, bad=1 * (y == "bad")).iloc[150:, ::-1].query("home != 'own'").to_csv("new.csv", index=False)
    Path("threat.toml").write_text('[columns]\nage = 2.5\n"debt load" = 1\nhome = "any"\nbranch = "any"', "utf-8")
    return X.astype({"home": "category", "branch": "category"}), 1 * (y == "bad")


def run(words):
    return CliRunner().invoke(main, shlex.split(words))


def summary():
    return json.loads(Path("out/audit/summary.json").read_text(encoding="utf-8"))


def light(X, y):
    return lightgbm.LGBMClassifier(n_estimators=8, min_child_samples=3, min_data_per_group=3, **QUIET).fit(X, y)


@pytest.mark.parametrize("name", ["model.txt", "windows.txt", "model.json", "model.ubj"])
def test_a_librarys_own_file_gives_the_audit_of_its_estimator(name, rows):
    X, y = rows
    if name.endswith("txt"):
        model = light(X[:150], y[:150])
        ending = "\r\n" if name == "windows.txt" else "\n"
        Path(name).write_text(model.booster_.model_to_string(), encoding="utf-8", newline=ending)
    else:
        model = xgboost.XGBClassifier(max_depth=3, enable_categorical=True, early_stopping_rounds=2, n_jobs=1)
        model.fit(X[:100], y[:100], eval_set=[(X[100:150], y[100:150])], verbose=False).save_model(name)
    new = (np.arange(200) >= 150) & (X.home != "own")
    expected = sc.audit(model, X[new], y[new], threat=THREAT)
    target = "--target bad" if name.startswith("model") else "--target status --pos-label bad"
    result = run(f"audit {name} new.csv {target} --threat threat.toml")
    assert result.exit_code == 0, result.output
    assert summary()["exact"]
    np.testing.assert_allclose(pd.read_csv("out/audit/attacked.csv").worst_score, expected.worst_scores, rtol=1e-6)
    assert summary()["figures"]["auc"]["robust"] == pytest.approx(expected.robust_auc)


def test_a_native_file_that_is_damaged_or_meets_words_gets_a_message(rows):
    text = light(*rows).booster_.model_to_string()
    for content, target, message in [
        (text, "status", "--pos-label"),
        (text[:2000], "bad", "cut short"),
        (text.replace("leaf_value=", "leaf="), "bad", "is damaged"),
        ('{"learner": {', "bad", "is damaged"),
    ]:
        Path("model").write_text(content, encoding="utf-8")
        result = run(f"audit model new.csv --target {target} --threat threat.toml")
        assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_unit_in_a_column_of_numbers_is_refused_by_its_cell(rows):
    X, _ = rows
    lightgbm.LGBMRegressor(n_estimators=2, **QUIET).fit(X[["age"]], X.income).booster_.save_model("model.txt")
    for column in ("age", "income"):
        X.assign(**{column: X[column].round().astype(int).astype(str) + " kg"}).to_csv("units.csv", index=False)
        result = run("audit model.txt units.csv --target income --radius 1")
        assert result.exit_code == 2
        assert f"row 2, column {column!r}" in result.stderr
        assert f"'{X[column].iloc[0]:.0f} kg'" in result.stderr


def test_a_targets_letter_case_does_not_make_more_classes(rows):
    light(*rows).booster_.save_model("model.txt")
    new = pd.read_csv("new.csv")
    new.assign(status=new.status.mask(new.index % 5 == 0, new.status.str.upper())).to_csv("typed.csv", index=False)
    found = []
    for name in ("new.csv", "typed.csv"):
        assert run(f"audit model.txt {name} --target status --pos-label bad --threat threat.toml").exit_code == 0
        found.append(summary())
    assert found[0] == found[1]


def test_the_summary_names_its_threshold_and_a_class_that_is_the_wrong_way_round(rows):
    light(*rows).booster_.save_model("model.txt")
    start = "audit model.txt new.csv --target status --threat threat.toml --threshold 0.3 --pos-label"
    right, wrong = (run(f"{start} {label}").stdout for label in ("bad", "good"))
    assert "At a threshold of 0.3, the model then finds" in right
    assert ("worse than guessing" in right, "worse than guessing" in wrong) == (False, True)


def test_fail_under_gates_a_release(rows):
    light(*rows).booster_.save_model("model.txt")
    start = "audit model.txt new.csv --target bad --fail-under"
    result = run(f"{start} auc=0.9 --fail-under robust_auc=0.999 --threat threat.toml")
    assert result.exit_code == 3
    assert "Passed: auc" in result.stdout
    assert f"Failed: robust_auc is {summary()['figures']['auc']['robust']:.4f}" in result.stdout
    assert "Failed: robust_auc" in Path("out/audit/report.html").read_text(encoding="utf-8")
    result = run(f"{start} robust_recall=0.1 --radius 0.1 --effort 0.01")
    assert (result.exit_code, "Only a search supports" in result.stdout) == (0, True)
    for wrong, message in (("robust_acu=0.8", "Did you mean 'robust_auc'"), ("auc=80", "up to 1"), ("auc", "up to 1")):
        assert message in run(f"{start} {wrong} --radius 1").stderr


def test_the_training_rows_are_never_given_as_robustness_and_a_radius_counts_deviations(rows):
    X, y = rows
    X = X[["income", "home"]].assign(bad=y)
    X[:150].to_csv("old.csv", index=False)
    X[149::-1].to_csv("reversed.csv", index=False)
    assert run("train old.csv --target bad --radius 0.2 --norm linf").exit_code == 0
    result = run("audit out/train reversed.csv --target bad --fail-under robust_auc=0.1")
    assert (result.exit_code, summary()["on_training_rows"]) == (2, True)
    assert result.stdout.startswith("These are the rows that the model was trained on")
    assert "On rows held out in training, accuracy was" in result.stdout

    assert run("audit out/train new.csv --target bad --radius 0.5").exit_code == 0
    assert (summary()["on_training_rows"], summary()["norm"]) == (False, "linf")
    moves = pd.read_csv("out/audit/attacked.csv").income - pd.read_csv("new.csv").income
    np.testing.assert_allclose(moves.abs(), 0.5 * X.income[:150].std(ddof=0), rtol=0.01)


def test_an_input_is_never_overwritten(rows):
    light(*rows).booster_.save_model("model.txt")
    before = Path("new.csv").rename("attacked.csv").read_bytes()
    result = run("audit model.txt attacked.csv --target bad --threat threat.toml --out .")
    assert (result.exit_code, Path("attacked.csv").read_bytes()) == (2, before)


def test_the_files_are_written_together_and_no_header_repeats(monkeypatch):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["row", "audit_row", "Prediction"])
    model = LogisticRegression().fit(X, X.row > 0)
    sc.audit(model, X, X.row > 0, radius=0.1).save("out")
    before = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    header = before["attacked.csv"].decode().partition("\n")[0].lower().split(",")
    assert header[:6] == ["audit_audit_row", "row", "audit_row", "prediction", "true", "audit_prediction"]

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(report, "write_document", full)
    with pytest.raises(OSError, match="No space"):
        sc.audit(model, X, X.row > 0, radius=2).save("out")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before
