"""Training on a table against a threat, checked in the columns' own units by enumerating the attacker's moves."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import saddlecast as sc
from saddlecast._tabular.models.model_file import as_pipeline

RULES = {"income": {"up": "30%", "max": 150}, "debt": {"down": 400, "min": 0}, "home": ["own", "rent"]}
TOML = """attackers = ["bad"]
[columns]
Income = { up = "30%", max = 150 }
debt = { down = 400, min = 0 }
home = ["own", "rent"]
"""


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"income": rng.gamma(9, 11, 500), "debt": rng.gamma(1, 900, 500), "age": rng.normal(40, 9, 500)}
    )
    table["home"] = rng.choice(["rent", "own", "other"], 500)
    risk = table.debt / 500 - table.income / 20 - table.age / 5 - (table.home == "own") + 11.3 + rng.logistic(size=500)
    return table.assign(status=np.where(risk > 0, "bad", "good"))


@pytest.fixture(scope="module")
def trained(loans):
    return sc.train_table(loans, target="status", threat=sc.Threat(RULES, attackers=["bad"]), model="linear")


def worst_log_odds(model, rows):
    """The log-odds of each row's own class, at the worst of the threat's corners."""
    incomes = rows.income, np.maximum(rows.income, np.minimum(1.3 * rows.income, 150))
    corners = itertools.product(incomes, (rows.debt, (rows.debt - 400).clip(0)), (rows.home, "own", "rent"))
    scores = [model.decision_function(rows.assign(income=a, debt=b, home=c)) for a, b, c in corners]
    return np.where(rows.status == "bad", -np.max(scores, axis=0), scores[0])


@pytest.mark.slow
def test_the_certified_objective_is_the_worst_loss_in_the_columns_own_units(trained, loans):
    estimator = trained.model[-1]
    assert estimator.objective_ == pytest.approx(
        np.logaddexp(0, -worst_log_odds(trained.model, loans)).mean(), rel=1e-9
    )
    assert estimator.duality_gap_ <= 1e-6


def test_the_held_out_figures_are_those_of_the_worst_corners(trained, loans):
    comparison = trained._fit.comparison
    held = loans.iloc[comparison.held_out.frame.index - 1]
    refit = as_pipeline(trained._fit.table, comparison.model)
    right, figures = worst_log_odds(refit, held) > 0, trained.to_frame()
    assert figures.error["robust", "attacked"] == pytest.approx(1 - right.mean())
    assert figures.recall_bad["robust", "attacked"] == pytest.approx(right[held.status == "bad"].mean())
    assert figures.error["ordinary", "attacked"] > figures.error["ordinary", "clean"]
    plotted = comparison.curves[:, comparison.radii == 1].ravel()
    np.testing.assert_allclose(plotted, figures.error.xs("attacked", level=1)[["robust", "ordinary"]])
    assert figures.error["without_attacked_columns"].nunique() == 1


@pytest.mark.slow
def test_the_command_writes_the_same_model_with_its_threat_and_a_report_in_the_users_terms(trained, loans, run, save):
    table, threat = save(loans.to_csv(index=False)), save(TOML, "threat.toml")
    result = run("train", table, "--target", "status", "--threat", threat, "--model", "linear")
    assert (result.exit_code, result.stderr) == (0, "")
    document = json.loads(Path("out/train/model.json").read_bytes())
    assert (document["version"], sc.Threat.from_json(document["threat"])) == (3, sc.Threat(RULES, ["bad"]))
    model = sc.load_model("out/train")
    np.testing.assert_allclose(model.predict_proba(loans), trained.model.predict_proba(loans), atol=1e-9)
    assert sc.audit(model, loans, loans.status).robust_accuracy == (worst_log_odds(model, loans) > 0).mean()
    first_screen = Path("out/train/report.html").read_text(encoding="utf-8").partition("<h2>")[0]
    for words in ("may fall by up to 400, but not below 0", "On honest rows, robustness costs", "Ordinary model"):
        assert words in first_screen
    assert run("predict", "out/train", table).stdout.count("\n") == 501


def test_regression_with_gaps_a_ridge_and_half_the_threat(loans):
    table = loans.assign(debt=loans.debt.mask(loans.index % 7 == 0), income=loans.income + loans.age + loans.debt / 50)
    threat = sc.Threat({"age": 4, "debt": 600, "status": "any"})
    result = sc.train_table(
        table, target="income", threat=threat, radius=0.5, ridge=0.1, missing="indicator", ignore="status"
    )
    model = result.model
    reach = 300 * abs(model[-1].coef_[0]) / table.debt.std(ddof=0)  # In training, a filled value moves too.
    misses = [reach + np.abs(model.predict(table.assign(age=table.age + move)) - table.income) for move in (-2, 2)]
    objective = np.mean(np.max(misses, axis=0) ** 2) / 2 + 0.05 * model[-1].coef_ @ model[-1].coef_
    assert model[-1].objective_ == pytest.approx(objective, rel=1e-9)
    comparison = result._fit.comparison
    np.testing.assert_allclose(comparison.curves[0, [0, 3]], comparison.robust.errors)
    assert "rules for 'status' have no effect" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ("[columns]\nincom = 1", [], "no column 'incom', which the threat names. Did you mean 'income'?"),
        ('attackers = ["bda"]\n[columns]\nage = 1', [], "'bda', which is not a class. Did you mean 'bad'?"),
        ('[columns]\nhome = ["onw"]', [], "Did you mean 'own'?"),
        ("[columns]\nhome = 1", [], "that column is a category"),
        ('[columns]\nstatus = "any"', [], "which is the target"),
        ("[columns]\nage = 1\nAGE = 2", [], "two rules"),
        ("[columns]\nage = 1", ["--ignore", "age"], "none of the columns"),
        ("[columns]\nage = 1", ["--norm", "l2"], "cannot be combined with the norm 'l2'"),
        ("[columns]\nage = 1", ["--solver", "sgd"], "needs the exact solver"),
    ],
)
def test_a_bad_threat_gets_one_line(rules, options, message, loans, run, save):
    table, threat = save(loans[:60].to_csv(index=False)), save(rules, "threat.toml")
    result = run("train", table, "--target", "status", "--threat", threat, *options)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
