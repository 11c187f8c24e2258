"""A table read in many batches gives what it gives when read in one."""

import numpy as np
import pandas as pd
import pytest

from saddlecast._io.tables.preparation import open_table
from saddlecast._tabular.training.shards import Shards

pytestmark = pytest.mark.usefixtures("small_batches")


@pytest.fixture
def long():
    """A large offset, and a category that appears only near the end."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": 1e9 + rng.normal(size=3000), "z": np.sort(rng.normal(size=3000))})
    return table.assign(kind=["early"] * 2900 + ["late"] * 100, y=np.arange(3000) + 0.5)


@pytest.mark.parametrize("form", ["csv", "spilled csv", "parquet", "wide parquet", "frame"])
def test_chunks_hold_the_whole_table_scaled_as_a_whole(form, long, tmp_path, monkeypatch):
    long.loc[2000, "z"] = None
    path = tmp_path / f"table.{form.split()[-1]}"
    if form == "spilled csv":
        monkeypatch.setattr("saddlecast._io.tables.cache._MEMORY_BYTES", 1)
    if form == "wide parquet":
        monkeypatch.setattr("saddlecast._io.tables.sources.parquet._DECODING_BYTES", 1)
        monkeypatch.setattr("saddlecast._io.tables.sources.parquet._STRIPE_COLUMNS", 3)
    if "csv" in form:
        long.to_csv(path, index=False)
    else:
        long.to_parquet(path, row_group_size=1100)
    table = open_table(long if form == "frame" else path, target="y", missing="drop")
    kept = long.dropna()
    numeric = kept[["x", "z"]] - [1e9, 0]
    expected = np.column_stack([(numeric - numeric.mean()) / numeric.std(ddof=0), kept.kind == "late"])
    for _ in range(2):
        chunks = list(table.chunks())
        features, targets, rows = map(np.concatenate, zip(*chunks, strict=True))
        assert len(chunks) > 5
        np.testing.assert_allclose(features, expected, atol=1e-6)
        np.testing.assert_array_equal(targets, kept.y)
        np.testing.assert_array_equal(rows, kept.index + (2 if "csv" in form else 1))
    np.testing.assert_array_equal(table.read().features, features)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1,oops,late,2", "row 2903, column 'z': 'oops'"),
        (b"1,2", "row 2903 has 2 cell"),
        (b"1,2,\xe9t\xe9,2", "--encoding"),
    ],
)
def test_a_fault_far_down_is_found_at_its_row(line, message, long, save):
    lines = [b"A title", *long.to_csv(index=False).encode().splitlines()]
    lines[700:700] = [b"  ", b"", b",,,"]
    lines[2902] = line
    with pytest.raises(ValueError, match=message):
        open_table(save(b"\r\n".join(lines)), target="y")


def test_totals_are_set_against_every_batch(long, save):
    text = long.to_csv(index=False) + f"{long.x.sum()},{long.z.sum()},,{long.y.sum()}\n"
    assert open_table(save(text), target="y").row_count == 3000


def test_a_file_that_changes_between_passes_is_refused(long, tmp_path):
    long.to_parquet(tmp_path / "table.parquet")
    table = open_table(tmp_path / "table.parquet", target="y")
    long[:-1].to_parquet(tmp_path / "table.parquet")
    with pytest.raises(ValueError, match="changed while"):
        table.read()


def test_shards_are_random_samples_that_make_up_the_table(long, monkeypatch, tmp_path):
    monkeypatch.setattr("saddlecast._tabular.training.shards._SHARD_BYTES", 2**14)
    table = open_table(long, target="y", scale=False)
    shards = Shards(table, tmp_path, 0.1, np.random.default_rng(0))
    held_out, first, second = shards.held_out, list(shards), list(shards)
    assert len(first) == 5
    assert len(held_out.targets) == pytest.approx(300, abs=50)
    assert all(abs(targets.mean() - 1500) < 150 for _, targets in [held_out, *first])
    assert all(abs(np.corrcoef(targets[1:], targets[:-1])[0, 1]) < 0.15 for _, targets in first)
    assert first[0].targets[:5].tolist() != second[0].targets[:5].tolist()
    for one_pass in (first, second):
        features, targets = map(np.concatenate, zip(held_out, *one_pass, strict=True))
        np.testing.assert_array_equal(features[targets.argsort()], table.read().features)
