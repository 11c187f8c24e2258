"""What the report says of more rows, against refits and against what more rows give."""

import re

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score

import saddlecast as sc
from saddlecast._io.more_rows import MEMORISED, SEPARABLE, TOO_FEW
from saddlecast._io.tables.table import Examples
from saddlecast._tabular.models.decisions import ThresholdClassifier
from saddlecast._tabular.training.more_rows import more_rows


def draw(n, d, seed, *, classes=2):
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((n, d))
    scores = features @ np.random.default_rng(0).standard_normal((d, max(classes, 1))) * 1.5 / np.sqrt(d)
    if not classes:
        return Examples(features, scores[:, 0] + rng.standard_normal(n))
    return Examples(features, (scores + rng.gumbel(size=scores.shape) + np.arange(classes) / 2).argmax(axis=1))


def estimate(model, examples):
    return more_rows(model.fit(*examples), examples, rows=len(examples.targets), seed=0)


def error_of(model, examples):
    if not hasattr(model, "classes_"):
        return np.sqrt(sc.linear.robust_error(model, *examples))
    if model.class_weight or hasattr(model, "threshold"):
        return 1 - balanced_accuracy_score(examples.targets, model.predict(model.attack(*examples)))
    return sc.linear.robust_error(model, *examples)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (sc.AdversarialRegressor(0.1), 0),
        (sc.AdversarialRegressor(threat=sc.Threat({j: {"up": 0.2} for j in range(10)})), 0),
        (sc.AdversarialClassifier(threat=sc.Threat(dict.fromkeys(range(10), 0.1), attackers=[1])), 2),
        (ThresholdClassifier(0.1, threshold=0.6, class_weight={0: 2.0, 1: 1.0}), 2),
        (sc.AdversarialClassifier(0.01, norm="linf", multi_class="multinomial"), 3),
    ],
)
def test_the_estimate_is_what_more_rows_give(model, classes):
    n, d, unseen = 400, 40, draw(10_000, 40, 99, classes=classes)
    samples = [draw(n, d, seed, classes=classes) for seed in range(1, 5)]
    found = [estimate(clone(model), one) for one in samples]
    few = np.mean([error_of(clone(model).fit(*one), unseen) for one in samples])
    many = error_of(clone(model).fit(*draw(10 * n, d, 98, classes=classes)), unseen)
    assert found[0].training[0] == pytest.approx(error_of(clone(model).fit(*samples[0]), samples[0]))
    assert np.mean([one.new[0] for one in found]) == pytest.approx(few, rel=0.1)
    assert np.mean([one.new[0] - one.new[-1] for one in found]) == pytest.approx(few - many, rel=0.4, abs=0.007)
    assert re.fullmatch(
        r"With 2, 4 and 10 times the rows, the .* under attack would fall by about .*", found[0].sentence
    )


def test_a_tall_table_is_sampled_and_needs_no_more_rows():
    n, d = 40_000, 5
    found = estimate(sc.AdversarialRegressor(0.0), draw(n, d, 1, classes=0))
    assert found.rows == n
    assert 1 - found.new[-1] / found.new[0] == pytest.approx(0.9 * (d + 1) / n / 2, rel=0.1)
    assert found.sentence.startswith("More rows will not help")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_says_why_there_is_no_estimate():
    assert estimate(sc.AdversarialClassifier(0.1), draw(20, 2, 1)) is TOO_FEW
    assert estimate(sc.AdversarialClassifier(0.01), draw(40, 60, 1)) is SEPARABLE
    assert estimate(sc.AdversarialRegressor(0.01), draw(40, 60, 1, classes=0)) is MEMORISED
    assert (
        "multinomial" in estimate(sc.AdversarialClassifier(0.1, multi_class="ovr"), draw(90, 2, 1, classes=3)).sentence
    )
