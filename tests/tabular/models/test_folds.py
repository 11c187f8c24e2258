"""Copies of a row are held out together, and rows that repeat by chance are not."""

import numpy as np
import pandas as pd
import pytest

import saddlecast as sc
from saddlecast._io.tables.copies import originals_of
from saddlecast._tabular.models.folds import held_out_folds


def oversampled_noise(rows=150, columns=4):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x").assign(kind=rng.choice(["a", "b", None], rows))
    source = np.r_[np.arange(rows), rng.integers(rows, size=4 * rows)]
    return X.iloc[source], rng.integers(2, size=rows)[source], source


def test_every_copy_finds_its_original_and_shares_its_fold():
    X, y, source = oversampled_noise()
    originals = originals_of(X, y)
    np.testing.assert_array_equal(originals, source)
    folds = held_out_folds(y, originals, 3, np.random.default_rng(0))
    np.testing.assert_array_equal(np.sum(folds, axis=0), 1)
    assert [len(set(source[fold])) for fold in folds] == [50, 50, 50]


@pytest.mark.parametrize("kind", ["few values", "one column", "redundant columns"])
def test_repeats_by_chance_are_not_copies(kind):
    rng = np.random.default_rng(0)
    town = rng.integers(200, size=2000)
    X = {
        "few values": rng.integers(3, size=(2000, 5)),
        "one column": town[:, None],
        "redundant columns": np.column_stack([town, 7 * town, town % 50]),
    }[kind]
    y = X.sum(axis=1) > 5 if kind == "few values" else rng.random(2000) < town / 200
    np.testing.assert_array_equal(originals_of(X, y), np.arange(2000))


@pytest.mark.slow
def test_copies_do_not_flatter_the_held_out_figures(tmp_path):
    X, y, _ = oversampled_noise(rows=200, columns=100)
    trained = sc.train_table(X.drop(columns="kind").assign(y=y), target="y", radius=0.01, ridge=0.01)
    assert trained.to_frame().error["robust", "clean"] > 0.35  # No model of noise does better than a half.
    assert any("800 copied rows" in note for note in trained.notes)
    trained.save(tmp_path)
    assert "cannot tell what new rows would gain" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_copies_do_not_make_the_trees_memorise():
    X, y, _ = oversampled_noise()
    assert sc.AdversarialBoostingClassifier(radius=0.01).fit(X, y).n_estimators_ < 20
