"""Rows that a model was trained on are not given as its robustness."""

import numpy as np
import pandas as pd
import pytest

import saddlecast as sc

ATTACK = {"radius": 0.001, "norm": "linf"}


@pytest.fixture(scope="module", params=["classification", "regression"])
def overfitted(request, tmp_path_factory):
    """A stored model of 300 rows of pure noise, and those rows followed by 900 new ones."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1200, 120))).add_prefix("x")
    y = pd.Series(rng.choice(["good", "bad"], 1200) if request.param == "classification" else rng.normal(size=1200))
    folder = tmp_path_factory.mktemp("model")
    sc.train_table(X[:300].assign(y=y), target="y", ridge=0.01, **ATTACK).save(folder)
    return sc.load_model(folder), X, y


@pytest.mark.parametrize("rows", [slice(200), slice(330)], ids=["a part", "a few more"])
@pytest.mark.slow
def test_rows_that_were_mostly_trained_on_lose_the_verdict(overfitted, rows, tmp_path):
    model, X, y = overfitted
    result = sc.audit(model, X[rows], y[rows])
    assert result.message.startswith("The model does clearly better on these rows than on held-out ones")
    result.save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "On rows held out in training" in page
    assert "If any row may move" not in page


@pytest.mark.parametrize("start", [300, 600, 900])
@pytest.mark.slow
def test_new_rows_keep_it(overfitted, start):
    model, X, y = overfitted
    result = sc.audit(model, X[start : start + 300], y[start : start + 300])
    assert "flatter" not in result.message
