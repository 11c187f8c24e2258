"""Cells that look like quantities and are not: long codes, compact dates and numbers with a unit."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from saddlecast import Threat, load_model, train_table
from saddlecast._io.tables.preparation import open_table
from saddlecast._tabular.models.model_file import save_model

CODES = [1234567890123456701, 1234567890123456702, 1234567890123459999, 7]


@pytest.mark.parametrize("kind", ["int64", "UInt64", object, str, "category", "file"])
def test_long_codes_keep_every_digit(kind, frame, save):
    frame["code"] = CODES * 10
    data = save(frame.to_csv(index=False)) if kind == "file" else frame.astype({"code": kind})
    table = open_table(data, target="code")
    assert [int(table.classes[int(j)]) for j in table.read().targets] == CODES * 10
    assert open_table(data, target="price", category=["code"]).columns[-1].levels == tuple(map(str, sorted(CODES)))
    assert "'code' is used as a quantity" in open_table(data, target="price").notes[0]


@pytest.mark.parametrize("start", [10**18, 10**30])
def test_codes_that_differ_in_their_last_digit_are_labels_and_are_predicted(start, save, run):
    codes = [start + 1 + i % 2 for i in range(20)]
    path = save("a,b\n" + "".join(f"{code},{code + 2}\n" for code in codes))
    assert run("train", path, "--target", "b", "--holdout", 0, "--out", "model").exit_code == 0
    assert [line.split(",")[0] for line in run("predict", "model", path).stdout.split()[1:]] == [
        str(c + 2) for c in codes
    ]


def test_a_stored_model_with_rounded_codes_still_finds_them(frame, tmp_path):
    frame["code"] = CODES[2:] * 20
    trained, path = train_table(frame, target="price", category="code", holdout=0), tmp_path / "model.json"
    save_model(path, trained._fit.table, trained._fit.model)
    path.write_text(path.read_text("utf-8").replace(str(CODES[2]), repr(float(CODES[2]))), "utf-8")
    np.testing.assert_allclose(load_model(path).predict(frame), trained.model.predict(frame))


@pytest.mark.parametrize("values", [2, 40])
def test_a_unit_is_treated_alike_however_many_values_it_has(values, frame):
    amounts = pd.Series(np.arange(40) % values + 10)
    for form in ("{} kg", "{}kg", "{} °C"):
        with pytest.raises(ValueError, match=r"row 1, column 'size'.*--category"):
            open_table(frame.assign(size=amounts.map(form.format)), target="price")
    assert re.search(
        "'size'.* unit", open_table(frame.assign(size=amounts.map("{} months".format)), target="price").notes[0]
    )


def test_labels_that_start_with_a_digit_are_labels(frame):
    assert open_table(frame.assign(kind=["1st", "2nd", "4WD", "12A"] * 10), target="price").notes == ()


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H%M%S"])
def test_compact_dates_are_dates(form, frame):
    frame["seen"] = pd.date_range("2024-01-20", periods=40).strftime(form).astype("int64")
    assert open_table(frame, target="price").notes == ("Left out as dates or times: 'seen' (--keep COLUMN uses one).",)
    assert open_table(frame, target="price", keep=["seen"]).feature_names[-1] == "seen"
    assert open_table(frame.assign(seen=frame.seen + 70), target="price").feature_names[-1] == "seen"


def test_keep_is_not_advised_where_it_would_fail():
    days = pd.date_range("2020-01-01", periods=1100)
    frame = pd.DataFrame({"day": days, "name": days.strftime("n%j%y"), "x": days.day, "y": days.month / 2})
    notes = " ".join(open_table(frame, target="y").notes)
    assert re.search("'day' .*into a number.*'name'", notes)
    assert "--keep" not in notes


def test_sparse_columns_and_string_views(frame, tmp_path):
    expected = open_table(frame, target="price").read().features
    views = pa.Table.from_pandas(frame)
    views = views.set_column(2, "région", views["région"].cast(pa.string_view()))
    pyarrow.parquet.write_table(views, tmp_path / "views.parquet")
    thin = frame.astype({"visits": pd.SparseDtype(int, 0), "région": pd.SparseDtype(object)})
    for data in (tmp_path / "views.parquet", views.to_pandas(types_mapper=pd.ArrowDtype), thin):
        np.testing.assert_allclose(open_table(data, target="price").read().features, expected)
        assert open_table(data, target="price", skip_rows=[2]).row_count == 39


def test_deep_nesting_is_damage(save):
    with pytest.raises(ValueError, match="is damaged"):
        load_model(save("[" * 100_000, "model.json"))
    with pytest.raises(ValueError, match="not valid TOML"):
        Threat.load(save("columns = " + "[" * 5_000, "threat.toml"))


def test_an_audit_names_a_target_that_has_a_unit(frame, save, run):
    train_table(frame, target="price", holdout=0).save("model")
    path = save(frame.assign(price=frame.price.map("${}".format)).to_csv(index=False))
    assert "row 2, column 'price'" in run("audit", "model", path, "--target", "price", "--radius", 1).stderr
