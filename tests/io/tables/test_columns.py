"""What each column is taken for, and what happens at a cell that does not fit."""

import re

import numpy as np
import pandas as pd
import pytest

from saddlecast._io.tables.preparation import open_table


def with_cell(frame, column, cell, save):
    """The table as a file, with one cell of the file's row 7 changed."""
    changed = frame.astype(object)
    changed.loc[5, column] = cell
    return save(changed.to_csv(index=False))


def test_categories_are_neither_scaled_nor_attacked(frame):
    table = open_table(frame, target="price")
    assert table.categories == ["région"]
    assert table.attackable.tolist() == [True, True, False, False, True]
    assert set(table.read().features[:, 2:4].ravel()) == {0, 1}
    numeric = open_table(frame, target="price", ignore=["région"], scale=False)
    np.testing.assert_array_equal(numeric.read().features, frame[["height", "mass", "visits"]])


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
@pytest.mark.parametrize("cell", ["about 3", "#DIV/0!", "inf", "1e999", "(3)", "3-", "10²", "0x10"])
@pytest.mark.parametrize("column", ["visits", "price"])
def test_one_bad_cell_is_named(column, cell, missing, frame, save):
    with pytest.raises(ValueError, match=f"row 7, column '{column}': .* is not a finite number"):
        open_table(with_cell(frame, column, cell, save), target="price", missing=missing)


def test_a_word_among_numeric_classes_is_not_a_class(frame, save):
    frame["price"] = np.arange(40) % 2
    with pytest.raises(ValueError, match="row 7, column 'price': 'l' is not"):
        open_table(with_cell(frame, "price", "l", save), target="price")


@pytest.mark.parametrize("form", ["${}", "{}%", "{} kg"])
def test_a_column_of_formatted_numbers_is_not_taken_for_labels(form, frame):
    with pytest.raises(ValueError, match="row 1, column 'mass'"):
        open_table(frame.assign(mass=frame.mass.map(form.format)), target="price")


@pytest.mark.parametrize(("column", "cell"), [("mass", ""), ("mass", "n/a"), ("mass", "-"), ("région", "NA")])
def test_a_missing_value_stops_the_reading(column, cell, frame, save):
    with pytest.raises(ValueError, match=f"row 7, column '{column}': the value is missing.*--missing"):
        open_table(with_cell(frame, column, cell, save), target="price")


def test_dropping_a_row_is_reported_and_equals_never_having_had_it(frame, save):
    table = open_table(with_cell(frame, "mass", "", save), target="price", missing="drop")
    assert table.notes == ("Dropped for a missing value: 1 row (row 7, column 'mass').",)
    np.testing.assert_allclose(table.read().features, open_table(frame.drop(5), target="price").read().features)
    assert 7 not in table.read().rows


def test_the_mean_fills_features_but_never_the_target(frame):
    frame.loc[0, ["mass", "région"]] = None
    frame.loc[1, "price"] = None
    table = open_table(frame, target="price", missing="mean", scale=False)
    rest = frame[2:]
    shares = [(rest["région"] == level).mean() for level in table.columns[2].levels[1:]]
    np.testing.assert_allclose(table.read().features[0, 1:4], [rest.mass.mean(), *shares])
    assert table.row_count == 39
    assert [note.split(":")[1] for note in table.notes] == [
        " 1 row (row 2, column 'price').",
        " 1 row (row 1, column 'mass').",
    ]


def test_columns_of_no_use_are_left_out_and_reported(frame):
    extra = {
        "counter": np.arange(40)[::-1],
        "CustomerID": np.arange(40) ** 2,
        "name": [None] + [f"person {i}" for i in range(39)],
        "seen": pd.date_range("2024-01-01", periods=40),
        "born": ["31/01/1990", "1 Feb 1991"] * 20,
        "same": 0.1,
        "blank": None,
    }
    table = open_table(frame.assign(**extra), target="price", missing="drop")
    assert table.row_count == 40
    assert {name: reason.split()[0] for name, reason in table.left_out.items()} == {
        **dict.fromkeys(["counter", "CustomerID", "name"], "identifiers"),
        **dict.fromkeys(["seen", "born"], "dates"),
        "same": "constant",
        "blank": "empty",
    }
    assert all(repr(name) in " ".join(table.notes) for name in extra)


def test_numbers_that_may_be_a_spreadsheets_dates_get_a_note(frame):
    frame["seen"] = 45_292 + 3 * np.arange(40)
    assert re.search("'seen'.* dates", open_table(frame, target="price").notes[0])
    assert open_table(frame, target="price", keep=["seen"]).notes == ()


def test_flags_override_the_roles(frame):
    frame = frame.assign(day=np.arange(40), place=["NA", "EU"] * 20)
    table = open_table(frame, target="PRICE", keep=["day"], category=["visits", "place"], ignore=["Mass", "région"])
    assert table.categories == ["visits", "place"]
    assert np.array(table.feature_names)[table.attackable].tolist() == ["height", "day"]


def test_labels_in_another_case_are_joined_unless_they_are_literal(frame):
    typed = frame.assign(price=["Yes", "no", "yes", "yes"] * 10)
    table = open_table(typed, target="price")
    assert (table.classes, table.target.shares) == (("no", "yes"), (0.25, 0.75))
    assert table.read().targets[:4].tolist() == [1, 0, 1, 1]
    assert re.search("joins 'Yes' .* --category", table.notes[0])
    assert open_table(typed, target="price", category=["price"]).classes == ("Yes", "no", "yes")


@pytest.mark.parametrize("typed", ["north.", "ｎｏｒｔｈ"])
def test_a_label_with_a_full_stop_or_in_full_width_is_joined(typed, frame):
    table = open_table(frame.assign(side=[typed, *["south", "north"] * 19, "south"]), target="price")
    assert table.columns[-1].levels == ("north", "south")
    assert table.read().features[:3, -1].tolist() == [0, 1, 0]
    assert f"joins {typed!r}" in table.notes[0]


def test_labels_that_differ_by_case_alone_are_kept_apart_with_a_note(frame):
    table = open_table(
        frame.assign(gene=["AA", "Aa"] * 20, flag=["TRUE", "true", "False", "false"] * 10), target="price"
    )
    assert table.feature_names[-2:] == ["gene = Aa", "flag = True"]
    assert table.notes == ("In column 'gene', 'AA' and 'Aa' are kept as different labels.",)


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["St John's", "St. John’s"] * 20, "kept as different labels"),
        (["Zürich", "ｚurich"] * 20, "kept as different labels"),
        (["full-time", "full time"] * 20, "kept as different labels"),
        (["oak", "ash"] * 19 + ["oak", "aok"], "only one row in column 'zip'.*'aok'"),
        ([10115, 80331] * 20, "used as a quantity"),
        (["A+", "A-", "v1.5", "v15"] * 10, "^$"),
    ],
)
def test_a_likely_mistake_gets_a_note(cells, note, frame):
    assert re.search(note, " ".join(open_table(frame.assign(zip=cells), target="price").notes))


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        (["b", "a"], None, ("a", "b")),
        ([True, False], None, ("False", "True")),
        ([10.0, 9.0, -1.0, 9.0], None, ("-1", "9", "10")),
        ([0.5, 1.5], None, ("0.5", "1.5")),
        ([0.5, 1.5, 2.5, 3.5], None, ()),
        (list(range(20)), None, ()),
        ([0, 1], "regression", ()),
        (list(range(20)), "classification", tuple(map(str, range(20)))),
    ],
)
def test_the_task(values, task, classes, frame):
    table = open_table(frame.assign(price=values * (40 // len(values))), target="price", task=task)
    assert table.classes == classes
    assert table.task == ("classification" if classes else "regression")
    if classes:
        assert classes[int(table.read().targets[0])] == str(values[0]).removesuffix(".0")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"target": None}, "--target"),
        ({}, {"target": "prise"}, "Did you mean 'price'"),
        ({}, {"ignore": ["mas"]}, "Did you mean 'mass'"),
        ({}, {"ignore": ["price"]}, "is the target"),
        ({}, {"ignore": ["height", "mass", "région", "visits"]}, "no column from which to predict"),
        ({}, {"task": "classification"}, "too many different values"),
        ({}, {"target": "région", "task": "regression"}, "Regression needs numbers"),
        ({"price": 0.1}, {}, "only one value, 0.1"),
        ({"price": "yes"}, {}, "only one class, 'yes'"),
        ({"price": None}, {}, "has no values"),
        ({"mass": np.arange(40) * 1e200}, {}, "Change its unit"),
        ({"a": [1, None, 2, None] * 10, "b": [None, 1, None, 2] * 10}, {"missing": "drop"}, "Every row"),
    ],
)
def test_tables_with_nothing_to_learn(change, options, message, frame):
    with pytest.raises(ValueError, match=message):
        open_table(frame.assign(**change), **{"target": "price", **options})


def test_rows_are_dropped_beside_columns_that_are_left_out(frame, save):
    idle = frame.assign(code=[f"{row}-AB" for row in range(40)], day="2024-01-31", notes=None, site="here")
    table = open_table(with_cell(idle, "mass", " ", save), target="price", missing="drop")
    assert set(table.left_out) == {"code", "day", "notes", "site"}
    np.testing.assert_allclose(table.read().features, open_table(frame.drop(5), target="price").read().features)
