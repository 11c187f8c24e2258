"""The exact audit of trees, against enumeration."""

import itertools
import math

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from audit_exactness import enumerated, harms, judge, make_trial, reported_harms
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PowerTransformer, QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import saddlecast as sc
from saddlecast._tabular.audit.readers.sklearn import HistogramReader
from saddlecast._tabular.audit.report import summary
from saddlecast._tabular.audit.trees import solver

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:X does not have valid feature names")]
LIGHTGBM = {"n_jobs": 1, "verbose": -1, "min_child_samples": 1}


@pytest.mark.parametrize("seed", range(24))
def test_every_library_and_task_equals_enumeration(seed):
    assert judge(make_trial(seed)) == "equal"


@pytest.mark.parametrize("seed", [0, 1, 8, 10, 11, 17])
def test_the_integer_program_alone_equals_enumeration(seed, monkeypatch):
    monkeypatch.setattr(solver, "STEPS", (0,))
    assert judge(make_trial(seed)) == "equal"


@pytest.mark.parametrize("seed", [0, 3, 10, 16])
def test_when_time_runs_out_the_truth_lies_between_the_figures_and_their_bounds(seed, monkeypatch):
    trial = make_trial(seed)
    exact = sc.audit(trial.model, trial.X, trial.y, threat=trial.threat)
    monkeypatch.setattr(solver, "STEPS", (0,))  # The first attack alone would prove rows as easy as these.
    hurried = sc.audit(trial.model, trial.X, trial.y, threat=trial.threat, time_limit=1e-9)
    truth = enumerated(trial)
    assert (hurried.exact, hurried.status, exact.status) == (False, "exhausted", "ok")
    assert "Time ran out" in hurried.message
    assert "The proof is unfinished" in summary(hurried).partition("\n")[0]
    assert np.all(harms(trial, hurried.attacked, trial.y) <= truth + 1e-7)
    assert np.all(truth <= reported_harms(trial, hurried.score_bounds) + 1e-7)
    for name, value in exact._values("robust").items():
        ends = hurried._values("robust")[name], hurried._values("bound")[name]
        assert math.isnan(sum(ends)) or min(ends) - 1e-9 <= value <= max(ends) + 1e-9


@pytest.mark.parametrize("max_changes", [None, 3])
def test_branching_cut_short_gives_bounds_and_finished_agrees_with_the_integer_program(max_changes, monkeypatch):
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.normal(size=(400, 8)))
        .assign(zip=pd.Categorical(rng.integers(70, size=400)))
        .rename(columns=str)
    )
    y = (X.iloc[:, :8].prod(axis=1) > 0) ^ (X.zip.astype(int) % 3 == 0)
    settings = {"num_leaves": 8, "min_data_per_group": 2, "cat_smooth": 1, "cat_l2": 0, "colsample_bytree": 0.5}
    model = lightgbm.LGBMClassifier(n_estimators=40, **settings, **LIGHTGBM).fit(X, y)
    threat = sc.Threat(dict.fromkeys(X.columns[:8], 0.7) | {"zip": "any"}, max_changes=max_changes)

    def run(steps, time_limit=None):
        monkeypatch.setattr(solver, "STEPS", (steps,))
        return sc.audit(model, X[:6], y[:6], threat=threat, time_limit=time_limit)

    late = run(100, time_limit=1e-9)
    assert late.status == "exhausted"
    assert np.all(abs(late.worst_scores - y[:6]) > abs(late.scores - y[:6]))  # Or a gate would pass on honest rows.

    programmed = run(0)
    monkeypatch.setattr(solver, "solve_program", lambda *_, **__: None)
    short, finished = run(3), run(10**7)
    assert (programmed.exact, short.exact, finished.exact) == (True, False, True)
    assert (short.status, short.message[:17]) == ("stalled", "The proof stopped")
    np.testing.assert_allclose(finished.worst_scores, programmed.worst_scores, rtol=1e-9)
    found, truth, bound = (abs(s - y[:6]) for s in (short.worst_scores, finished.worst_scores, short.score_bounds))
    assert np.all((abs(short.scores - y[:6]) < found) & (found <= truth + 1e-12) & (truth <= bound + 1e-12))


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=1),
        lightgbm.LGBMClassifier(n_estimators=10, **LIGHTGBM),
        xgboost.XGBClassifier(n_estimators=10, n_jobs=1),
        make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_estimators=10, n_jobs=1)),
        make_pipeline(PowerTransformer(), DecisionTreeClassifier()),
        make_pipeline(QuantileTransformer(n_quantiles=3), lightgbm.LGBMClassifier(n_estimators=10, **LIGHTGBM)),
    ],
)
@pytest.mark.parametrize("values", [(0.1, 0.7), (-0.3, 0.0)])
def test_a_range_that_ends_on_the_last_double_before_a_split_does_no_harm(model, values):
    model.fit(np.repeat(values, 20)[:, None], np.repeat([0, 1], 20))
    low, high = values
    while (middle := low / 2 + high / 2) not in (low, high):
        low, high = (low, middle) if model.predict([[middle]])[0] else (middle, high)
    for limit, is_harmed in ((low, False), (high, True)):
        result = sc.audit(model, [[values[0]]], [0], threat=sc.Threat({0: {"up": 9, "max": limit}}))
        assert (result.exact, result.harmed[0]) == (True, is_harmed)


def test_early_stopping_and_a_threshold_wrapper_are_followed():
    rng = np.random.default_rng(0)
    X, y = rng.integers(8, size=(300, 2)), rng.integers(2, size=300)
    stop = {"eval_set": [(X[200:], y[200:])], "verbose": False}
    inner = xgboost.XGBClassifier(early_stopping_rounds=3, n_jobs=1).fit(X[:200], y[:200], **stop)
    assert inner.best_iteration + 1 < inner.get_booster().num_boosted_rounds()
    forest = FixedThresholdClassifier(RandomForestClassifier(5, random_state=0), threshold=0.3).fit(X, y)
    for model in (inner, forest):
        result = sc.audit(model, X, y, threat=sc.Threat({0: 1, 1: 1}))
        stays = [model.predict(X + move) == y for move in itertools.product([-1, 0, 1], repeat=2)]
        assert (result.exact, result.robust_accuracy) == (True, pytest.approx(np.all(stays, axis=0).mean()))


def test_a_tie_in_a_forest_goes_to_the_first_class():
    forest = RandomForestClassifier(2).fit([[0], [1], [2]] * 9, [0, 1, 2] * 9)
    forest.estimators_ = [DecisionTreeClassifier().fit([[0], [1], [2], [9]], y) for y in ([0, 1, 2, 2], [1, 1, 1, 0])]
    forest.estimators_[1].fit([[0], [1], [2], [8], [9]], [1, 1, 1, 0, 2])
    result = sc.audit(forest, [[2.0]], [1], threat=sc.Threat({0: {"down": 2}}))
    assert (result.exact, result.scores[0], result.worst_scores[0], result.harmed[0]) == (True, 0, 0, True)


@pytest.mark.parametrize(
    ("model", "attack", "reason"),
    [
        (lightgbm.LGBMRegressor(n_estimators=3, linear_tree=True, **LIGHTGBM), {}, "leaves hold linear models"),
        (xgboost.XGBRegressor(n_estimators=3, booster="gblinear", n_jobs=1), {}, "not one of trees"),
        (GradientBoostingRegressor(n_estimators=3, init=LinearRegression()), {}, "start from a LinearRegression"),
        (make_pipeline(PCA(), GradientBoostingRegressor(n_estimators=3)), {}, "mixes column 0"),
        (make_pipeline(FunctionTransformer(np.abs), GradientBoostingRegressor(n_estimators=3)), {}, "mixes column 0"),
        (GradientBoostingRegressor(n_estimators=3), {"norm": "l2"}, "not for l2"),
    ],
)
def test_what_is_not_read_goes_to_the_search_with_its_reason(model, attack, reason):
    X = np.random.default_rng(0).normal(size=(40, 2))
    model.fit(X, X[:, 0] * X[:, 1])
    result = sc.audit(model, X[:4], np.zeros(4), radius=0.5, effort=0.01, **{"norm": "linf"} | attack)
    assert (result.exact, result.method, result.score_bounds) == (False, "search", None)
    assert reason in result.message
    assert result.robust_error > result.error


@pytest.mark.parametrize("shift", [0.5, -0.01])
def test_a_misread_model_is_caught_on_the_clean_or_on_the_attacked_rows(shift, monkeypatch):
    model = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=1).fit([[0], [1]] * 9, [0, 1] * 9)
    read = HistogramReader._read
    monkeypatch.setattr(
        HistogramReader, "_read", lambda self: (t := read(self))._replace(threshold=t.threshold + shift)
    )
    result = sc.audit(model, [[0.0], [1.0]], [0, 1], threat=sc.Threat({0: {"up": 0.495}}))
    assert not result.exact
    assert "own answers differ" in result.message


def test_xgboost_labels_that_are_not_ascii_are_exact_only_if_they_can_be_recognised():
    X = pd.DataFrame({"town": pd.Categorical(["Århus", "Bern", "Łódź"] * 20)})
    y = (X.town == "Łódź").astype(int)
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(X, y)
    result = sc.audit(model, X[:2], y[:2], threat=sc.Threat({"town": "any"}))
    assert (result.exact, result.attacked.town.tolist()) == (True, ["Łódź", "Łódź"])


@pytest.mark.parametrize("classes", [2, 3, 0])
def test_our_own_trees_meet_their_own_threat(classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"count": rng.integers(9, size=300), "home": rng.choice(list("abc"), 300), "age": rng.random(300)})
    y = X["count"] // 5 if classes == 2 else X["count"] // 3 + (not classes) * X.age
    kind = sc.AdversarialBoostingClassifier if classes else sc.AdversarialBoostingRegressor
    model = kind(threat=sc.Threat({"count": 1, "home": "any"}), n_estimators=20, max_depth=2).fit(X, y)
    result = sc.audit(model, X, y)
    moved = [X.assign(count=X["count"] + step, home=home) for step in (-1, 0, 1) for home in "abc"]
    errors = [model.predict(rows) != y if classes else (model.predict(rows) - y) ** 2 for rows in moved]
    assert (result.exact, result.on_training_rows) == (True, True)
    assert result.robust_error == pytest.approx(np.max(errors, axis=0).mean())


def test_any_code_of_lightgbm_is_one_that_it_lists_or_a_rare_one_in_the_table():
    X = np.r_[np.arange(300) % 3, 7][:, None]
    model = lightgbm.LGBMRegressor(n_estimators=5, min_data_per_group=1, **LIGHTGBM)
    model.fit(X, X[:, 0] % 7 * (X[:, 0] - 1.5), categorical_feature=[0])
    result = sc.audit(model, [[0], [7]], [-9, 9], threat=sc.Threat({0: "any"}))
    every = model.predict([[0], [1], [2], [7]])
    assert (result.exact, result.worst_scores.tolist()) == (True, [every.max(), every.min()])
    assert result._campaign.attacker.threat.switches == {0: (0, 7, 1, 2)}
