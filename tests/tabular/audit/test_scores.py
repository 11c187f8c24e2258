"""The figures by score, their intervals, and the scorer's."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import saddlecast as sc

THREAT = sc.Threat({"a": 0.4}, attackers=["bad"])


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 2)).round(1), columns=["a", "b"])
    y = np.where(2 * X.a + rng.logistic(size=300) > 2, "bad", "good")
    model = LogisticRegression().fit(X, y)
    worst = model.predict_proba(X.assign(a=X.a - 0.4 * (y == "bad")))[:, 0]
    return model, X, y, worst


def test_the_figures_are_scikit_learns_at_each_rows_worst_score(case):
    model, X, y, worst = case
    weights, is_bad = 1.0 + np.arange(300) % 3, y == "bad"
    result = sc.audit(model, X, y, threat=THREAT, threshold=0.2, sample_weight=weights)
    assert result.pos_label == "bad"
    np.testing.assert_allclose(result.worst_scores, worst)
    for version, scores in (("clean", result.scores), ("robust", result.worst_scores)):
        flagged, weighted = scores >= 0.2, {"sample_weight": weights}
        assert result.figures[version].to_dict() == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(is_bad, flagged, **weighted),
                "balanced_accuracy": metrics.balanced_accuracy_score(is_bad, flagged, **weighted),
                "recall": metrics.recall_score(is_bad, flagged, **weighted),
                "precision": metrics.precision_score(is_bad, flagged, **weighted),
                "false_alarm_rate": 1 - metrics.recall_score(~is_bad, ~flagged, **weighted),
                "auc": metrics.roc_auc_score(is_bad, scores, **weighted),
                "average_precision": metrics.average_precision_score(is_bad, scores, **weighted),
                "log_loss": metrics.log_loss(is_bad, scores, **weighted),
            }
        )
    assert result.robust_auc == result.figures.bound["auc"] < result.auc


def test_the_intervals_agree_with_wilsons_and_delongs(case):
    model, X, y, _ = case
    result = sc.audit(model, X, y, threat=THREAT)
    ends = result.figures[["robust_low", "robust_high"]]
    wilson = stats.binomtest(int(result.robust.correct["bad"]), int(np.sum(y == "bad"))).proportion_ci(method="wilson")
    assert ends.loc["recall"].tolist() == pytest.approx(list(wilson), abs=1e-6)
    wins = np.heaviside(result.worst_scores[y == "bad", None] - result.worst_scores[y == "good"], 0.5)
    deviation = np.sqrt(sum(wins.mean(axis=k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1)))
    assert np.ptp(ends.loc["auc"]) == pytest.approx(2 * 1.96 * deviation, rel=0.15)


def test_the_scorer_takes_the_same_metrics(case):
    model, X, y, worst = case
    names = ["roc_auc", "average_precision", "neg_log_loss", "recall", "clean_auc"]
    scores = sc.robust_scorer(threat=THREAT, metric=names, threshold=0.2)(model, X, y)
    is_bad = y == "bad"
    assert [scores[name] for name in names] == pytest.approx(
        [
            metrics.roc_auc_score(is_bad, worst),
            metrics.average_precision_score(is_bad, worst),
            -metrics.log_loss(is_bad, worst),
            np.mean(worst[is_bad] >= 0.2),
            metrics.roc_auc_score(is_bad, model.predict_proba(X)[:, 0]),
        ],
        abs=1e-3,
    )


def test_a_search_takes_rows_that_are_wrong_already_to_their_worst_score(case):
    model, X, y, worst = case
    result = sc.audit(lambda rows: model.predict_proba(rows)[:, 0], X, y, threat=THREAT, pos_label="bad", effort=0.01)
    assert (result.exact, result.score_bounds) == (False, None)
    np.testing.assert_allclose(result.worst_scores, worst)
    assert result.figures.bound.isna().all()


def test_scores_fall_back_on_the_decision_function_and_labels_of_numbers_score_the_greater(case):
    _, X, y, _ = case
    model = LinearSVC().fit(X, y == "good")
    result = sc.audit(model, X, y == "good", threat=sc.Threat({"a": 0.4}, attackers=[False]), threshold=-0.5)
    np.testing.assert_array_equal(result.scores, model.decision_function(X))
    np.testing.assert_array_equal(result.predictions, result.scores >= -0.5)
    assert not hasattr(result, "log_loss")


def test_a_threshold_needs_two_classes_and_scores(case):
    model, X, y, _ = case
    three = KNeighborsClassifier().fit(X, np.arange(300) % 3)
    for one, labels in ((three, np.arange(300) % 3), (model.predict, y)):
        with pytest.raises(ValueError, match="A threshold needs"):
            sc.audit(one, X, labels, radius=1, threshold=0.5)
    with pytest.raises(ValueError, match="between 0 and 1"):
        sc.audit(model, X, y, radius=1, threshold=30)
