"""`train --solver sgd` on a table that counts as too large for memory, against the exact solver on the same table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import saddlecast as sc
from saddlecast._io.tables.table import Table
from saddlecast._tabular.threats.tables import open_training_table
from saddlecast._tabular.training.training import train


@pytest.fixture
def streamed(monkeypatch):
    """Makes every table large, and impossible to read whole."""
    monkeypatch.setattr("saddlecast._tabular.training.linear_model._STREAMED_BYTES", 0)
    monkeypatch.setattr("saddlecast._tabular.training.shards._SHARD_BYTES", 2**16)
    monkeypatch.delattr(Table, "read")


@pytest.fixture
def ordered():
    """Sorted by its target, which is the worst order for SGD."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(8000, 3)) * [1, 2, 3] + 5, columns=["a", "b", "c"])
    table["kind"] = rng.choice(["p", "q"], 8000, p=[0.7, 0.3])
    table["y"] = table.a - table.b / 4 + (table.kind == "q") + rng.normal(size=8000)
    return table.sort_values("y")


def exact_fit(table, radius, **settings):
    features, targets, _ = map(np.concatenate, zip(*table.chunks(), strict=True))
    kind = sc.AdversarialClassifier if table.classes else sc.AdversarialRegressor
    return kind(radius, exempt=~table.attackable, **settings).fit(features, targets)


@pytest.mark.usefixtures("streamed")
@pytest.mark.slow
def test_a_sorted_file_gives_the_exact_solvers_model(run, ordered):
    ordered.to_parquet("table.parquet", index=False, row_group_size=3000)
    result = run("train", "table.parquet", "--target", "y", "--radius", 0.3, "--solver", "sgd", "--epochs", 4)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "Not certified" in result.stdout
    assert "least squares, by the same SGD" in Path("out/train/report.html").read_text(encoding="utf-8")
    exact = exact_fit(open_training_table(ordered, target="y"), 0.3)
    np.testing.assert_allclose(sc.load_model("out/train")[-1].coef_, exact.coef_, atol=0.06)
    certificate = json.loads(Path("out/train/model.json").read_bytes())["certificate"]
    assert (certificate["iterations"], certificate["objective"], certificate["duality_gap"]) == (4, None, None)


@pytest.mark.usefixtures("streamed")
def test_classes_that_most_shards_lack(ordered):
    labels = ["rare", *np.where(ordered.y[1:] > 4, "high", "low")]
    table = open_training_table(ordered.assign(y=labels), target="y")
    training = train(table, radius=0.1, norm="linf", solver="sgd")
    assert training.doubts == []
    assert training.comparison.robust.errors[0] < 0.7 * training.comparison.constant.errors[0]
    np.testing.assert_allclose(
        training.model.coef_[:2], exact_fit(table, 0.1, norm="linf", multi_class="ovr").coef_[:2], atol=0.1
    )


@pytest.mark.usefixtures("streamed")
@pytest.mark.parametrize("scale", [True, False])
def test_the_automatic_radius_is_that_of_the_whole_table(scale, ordered):
    ordered.loc[:999, "c"] = None
    table = open_training_table(ordered, target="y", scale=scale, missing="mean")
    training = train(table, radius="auto", solver="sgd", holdout=0, epochs=1)
    assert training.comparison is None
    variances = np.concatenate([chunk.features for chunk in table.chunks()])[:, :3].var(axis=0)
    assert training.model.radius_ == pytest.approx(np.sqrt(np.pi / 2 * variances.sum() / 8000) / 2, rel=1e-9)


@pytest.mark.usefixtures("streamed")
def test_a_stream_that_has_not_converged_is_reported(ordered):
    """The target lies in the small difference between two columns, which SGD is very slow to find."""
    table = open_training_table(ordered.assign(b=ordered.a + 1e-3 * ordered.y), target="y")
    assert "SGD has not converged" in train(table, radius=1e-5, solver="sgd", epochs=1).doubts[0]


def test_a_table_that_fits_in_memory_gets_a_certificate_from_sgd(ordered):
    table = open_training_table(ordered, target="y")
    model = train(table, radius=0.3, solver="sgd", holdout=0).model
    assert 1 - exact_fit(table, 0.3).objective_ / model.objective_ <= model.duality_gap_ < 0.05
