import json

import numpy as np
import pytest
from sklearn import metrics

from saddlecast._tabular.audit.metrics import ClassificationMetrics, RegressionMetrics


@pytest.mark.parametrize("labels", [["a", "b", "c"], [2, 10, -1], [False, True]])
def test_classification_matches_scikit_learn(labels):
    rng = np.random.default_rng(0)
    true, predicted, weights = rng.choice(labels, 200), rng.choice(labels, 200), rng.random(200)
    ours, weighted = ClassificationMetrics.of(true, predicted, weights), {"sample_weight": weights}
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(true, predicted, **weighted))
    assert ours.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(true, predicted, **weighted))
    np.testing.assert_allclose(ours.recall, metrics.recall_score(true, predicted, average=None, **weighted))
    np.testing.assert_allclose(ours.precision, metrics.precision_score(true, predicted, average=None, **weighted))
    np.testing.assert_allclose(ours.confusion, metrics.confusion_matrix(true, predicted, **weighted))


def test_a_ratio_over_no_rows_is_undefined():
    ours = ClassificationMetrics.of(["ham", "spam"], ["ham", "ham"], classes=["spam", "eggs", "ham"])
    figures = json.loads(json.dumps(ours.to_dict(), allow_nan=False))
    assert (figures["recall"], figures["precision"]) == ([0, None, 1], [None, None, 0.5])
    assert ours.balanced_accuracy == 0.5


def test_regression_matches_scikit_learn():
    true, predicted, weights = np.random.default_rng(0).random((3, 50))
    ours = RegressionMetrics.of(true, predicted, weights)
    theirs = metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    expected = [metric(true, predicted, sample_weight=weights) for metric in theirs]
    assert [ours.error, ours.mean_absolute_error, ours.r2] == pytest.approx(expected)
