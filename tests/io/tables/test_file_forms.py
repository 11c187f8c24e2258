"""However a table was saved, it gives the clean file's numbers or a message that names the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from saddlecast._io.tables.preparation import open_table


def assert_reads_as(table, frame):
    """Against scaling and encoding done by hand in pandas."""
    numeric = frame[["height", "mass", "visits"]]
    expected = (numeric - numeric.mean()) / numeric.std(ddof=0)
    for level in frame["région"].value_counts().index[1:]:
        expected[f"région = {level}"] = frame["région"] == level
    features, targets, _ = table.read()
    found = pd.DataFrame(features, columns=[name.lower() for name in table.feature_names])
    assert sorted(found) == sorted(expected)
    np.testing.assert_allclose(found[expected.columns], expected.astype(float), atol=1e-12)
    np.testing.assert_array_equal(targets, frame.price)


def csv(frame, **options):
    return frame.to_csv(index=False, **{"lineterminator": "\n", **options})


def inserted(frame, at, line):
    lines = csv(frame).splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]]) + "\n"


def grouped(frame, marks):
    return frame.assign(mass=[f"{value:,.1f}".translate(str.maketrans(",.", marks)) for value in frame.mass])


def totals(frame, label):
    return f"{frame.height.sum():.2f},{frame.mass.sum():.1f},{label},{frame.visits.sum()},{frame.price.sum():.2f}"


FORMS = {
    "plain": csv,
    "tabs": lambda f: csv(f, sep="\t"),
    "semicolons": lambda f: csv(f, sep=";"),
    "bars": lambda f: csv(f, sep="|"),
    "spaces": lambda f: csv(f, sep=" "),
    "decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "thousands commas": lambda f: csv(grouped(f, ",.")),
    "thousands points": lambda f: csv(grouped(f, ".,"), sep=";", decimal=","),
    "thousands spaces": lambda f: csv(grouped(f, "\u202f,"), sep=";", decimal=","),
    "minus signs": lambda f: csv(f).replace("-", "−"),
    "byte-order mark": lambda f: "\ufeff" + csv(f, quoting=1),
    "windows line ends": lambda f: csv(f, lineterminator="\r\n"),
    "old mac line ends": lambda f: csv(f, lineterminator="\r"),
    "no last line end": lambda f: csv(f).rstrip(),
    "blank rows": lambda f: "\n" + inserted(f, 5, "\n   \n,,,,\n , ,,,") + "\n\n",
    "title": lambda f: inserted(f, 0, "Prices, by region\nExported:,2024\n"),
    "padded title": lambda f: inserted(f, 0, "price,,,,\n,,,,"),
    "separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "group names": lambda f: inserted(f, 0, "size,size,place,use,result"),
    "units": lambda f: inserted(f, 1, "m,kg,,1/day,EUR"),
    "totals": lambda f: inserted(f, 41, totals(f, "Total")),
    "unlabelled totals": lambda f: inserted(f, 41, totals(f, "")),
    "capitals": lambda f: csv(f.rename(columns=lambda name: f" {name.upper()} ")),
    "reversed": lambda f: csv(f.iloc[:, ::-1]),
    "decomposed accents": lambda f: csv(f).replace("é", "e\u0301"),
    "padded cells": lambda f: csv(f, sep=";").replace(";", " ; "),
    "spaces before quotes": lambda f: csv(f, sep=";").replace(";", ", ").replace("south, far", '"south, far"'),
    "trailing separators": lambda f: csv(f, lineterminator=",\n"),
    "trailing separators below the header": lambda f: csv(f, lineterminator=",\n").replace(",\n", "\n", 1),
    "row labels": lambda f: f.set_axis(np.arange(40)[::-1] * 3).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms_give_the_clean_result(form, frame, save):
    assert_reads_as(open_table(save(FORMS[form](frame)), target="price"), frame)


@pytest.mark.parametrize(
    ("form", "note"), [("title", "header is row 4"), ("units", "Row 2 .* units"), ("totals", "Row 42 sums up")]
)
def test_rows_that_are_passed_over_are_reported(form, note, frame, save):
    assert re.search(note, " ".join(open_table(save(FORMS[form](frame)), target="price").notes))


@pytest.mark.parametrize("suffix", ["gz", "bz2"])
def test_compressed_text(suffix, frame, tmp_path):
    frame.to_csv(tmp_path / f"table.csv.{suffix}", index=False)
    assert_reads_as(open_table(tmp_path / f"table.csv.{suffix}", target="price"), frame)


def test_parquet_and_data_frames(frame, tmp_path):
    typed = frame.astype({"région": "category", "visits": "Int8"}).set_axis(np.arange(40) ** 2)
    typed.to_parquet(tmp_path / "table.parquet", row_group_size=7)
    for data in (tmp_path / "table.parquet", typed, frame.astype(object), frame.astype(str)):
        assert_reads_as(open_table(data, target="price"), frame)


def test_workbook_with_a_cover_sheet_and_numbers_typed_as_text(frame, tmp_path):
    frame.loc[0, "height"] = 1.234  # A real number, which the decimal commas below it must not turn into 1234.
    typed = frame.astype(object)
    typed.loc[1:, "height"] = [str(value).replace(".", ",") for value in frame.height[1:]]
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Prices"]}).to_excel(book, sheet_name="Cover")
        typed.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    table = open_table(tmp_path / "book.xlsx", target="price")
    assert_reads_as(table, frame)
    assert table.read().rows[0] == 4


def test_two_likely_sheets_need_a_choice(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        frame[:20].to_excel(book, sheet_name="Old", index=False)
        frame.to_excel(book, sheet_name="New", index=False)
    with pytest.raises(ValueError, match=r"'Old', 'New'.*--sheet"):
        open_table(tmp_path / "book.xlsx", target="price")
    with pytest.raises(ValueError, match="Did you mean 'New'"):
        open_table(tmp_path / "book.xlsx", target="price", sheet="Neww")
    assert_reads_as(open_table(tmp_path / "book.xlsx", target="price", sheet="new"), frame)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(encoding, frame, save):
    path = save(csv(frame).encode(encoding))
    with pytest.raises(ValueError, match=r"not utf-8 text.*--encoding"):
        open_table(path, target="price")
    assert_reads_as(open_table(path, target="price", encoding=encoding), frame)


@pytest.mark.parametrize(
    ("text", "as_point", "as_comma"),
    [
        ("x;y\n1,234;1\n2,500;2\n", 1234, 1.234),
        ("x;y\n1.234;1\n2.500;2\n", 1.234, 1234),
        ('x,y\n"1,234",1\n"2,500",2\n', 1234, 1.234),
    ],
)
def test_a_number_with_two_readings_needs_the_decimal_mark(text, as_point, as_comma, save):
    with pytest.raises(ValueError, match=r"row 2, column 'x'.* 1234 or 1\.234.*--decimal"):
        open_table(save(text), target="y")
    for mark, value in ((".", as_point), (",", as_comma)):
        assert open_table(save(text), target="y", decimal=mark, scale=False).read().features[0, 0] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("x,y\n", "no rows of data"),
        ("1.5,2\n3.5,4\n", "no header.*--header-row 1"),
        ("x,why\n1,2\n3,4\n", "no column 'y'"),
        ("x,x,y\n1,2,3\n4,5,6\n", "2 columns named 'x'"),
        ("x,y\n1,2\n\n3\n5,6\n", r"row 4 has 1 cell.*--skip-row 4"),
        ("x,y\n1,2\n3,5,4\n5,6\n", "row 3 has 3 cell"),
        ("x,y\na,1,2\nb,3,4\n", "row 2 has 3 cell"),
        ('x,y,c\n1,2,a\n3,4,"b\n5,6,a\n7,8,b\n', "row 3, column 'c': a quotation mark"),
        ('x,c,y\n1,a,2\n3,",4\n5,",6\n7,b,8\n', "row 3, column 'c': a quotation mark"),
        ("x;y\n1,5;1\n4.859;2\n2,25;3\n", "row 3, column 'x'.*--decimal"),
        ("x;z;y\n1,5;0.5;1\n2,5;1,5;2\n", "row 2, column 'z'.*--decimal"),
        ("x,z,y\n1,5,2,5,3,5\n4,5,5,5,6,5\n", "row 2 has 6 cell"),
        ("x    y\n1.5  2\n10.5 3\n", "runs of spaces"),
        ("a,y,b;y;c\n1,2,3;4;5\n", "--separator"),
        (gzip.compress(b"x,y\n1,2\n3,4\n", mtime=0), r"suffix: \.gz"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_gets_a_message(content, message, save):
    with pytest.raises(ValueError, match=message):
        open_table(save(content), target="y")


@pytest.mark.parametrize(
    ("name", "message"), [("a.csv.gz", "damaged"), ("a.parquet", "read as Parquet"), ("a.XLSX", "not a workbook")]
)
def test_a_damaged_container_gets_a_message(name, message, save):
    with pytest.raises(ValueError, match=message):
        open_table(save(gzip.compress(b"x,y\n" + b"1,2\n3,4\n" * 500)[:-12], name), target="y")


def test_columns_that_share_a_name_can_be_ignored(save):
    assert open_table(save("x,z,x,y\n1,2,3,4\n5,6,7,8\n"), target="y", ignore=["x"]).feature_names == ["z"]


def test_flags_settle_the_layout(save):
    path = save("x:z:y\nold:names:y\n1:2:3\nsee note\n4:6:5\n")
    table = open_table(path, target="y", separator=":", header_row=2, skip_rows=[4], scale=False)
    assert table.feature_names == ["old", "names"]
    assert table.read().rows.tolist() == [3, 5]


def test_a_last_row_that_only_resembles_totals_is_data(save):
    table = open_table(save("a,b,c,y\n1,0,good,0\n0,1,Average,0\n0,0,good,1\n1,1,Average,1\n"), target="y")
    assert table.row_count == 4
    doubling = pd.DataFrame({"x": 2.0 ** np.arange(30), "y": 3 * 2.0 ** np.arange(30)})
    assert open_table(save(csv(doubling)), target="y").row_count == 30


def test_rows_longer_than_the_csv_module_takes_in_one_cell(save):
    names = [f"{'long name ' * 200}{j}" for j in range(70)]
    text = "\n".join(map(",".join, [[*names, "y"], ["1"] * 71, ["2"] * 71]))
    assert open_table(save(text), target="y").feature_names == names


def test_a_long_cell_is_read_up_to_the_limit(save):
    text = "x,note,y\n1,{},2\n3,b,5\n"
    assert open_table(save(text.format("w" * 900_000)), target="y", ignore=["note"]).row_count == 2
    with pytest.raises(ValueError, match="limit of 1 MB"):
        open_table(save(text.format("w" * 3_000_000)), target="y")


def test_a_space_before_a_quote_far_below_the_header(save):
    table = open_table(save("x, c, y\n" + "1, a, 2\n2, b, 1\n" * 150 + '3, "b, c", 4\n'), target="y")
    assert table.columns[1].levels == ("a", "b", "b, c")


@given(
    values=st.lists(st.floats(-1e12, 1e12).filter(lambda x: x == 0 or abs(x) > 1e-12), min_size=3, max_size=12),
    label=st.text('ab,;"\n |é', min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_what_pandas_writes_comes_back_to_the_bit(tmp_path_factory, values, label, separator, decimal, line_end):
    values = [0.5, 0.25, *values]
    labels = [f"<{label} >" if i % 3 == 1 else "plain" for i in range(len(values))]
    written = pd.DataFrame({"x": values, "label": labels, "y": np.arange(len(values)) + 0.5})
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    written.to_csv(path, index=False, sep=separator, decimal=decimal, lineterminator=line_end)
    table = open_table(path, target="y", scale=False)
    features, targets, _ = table.read()
    assert table.feature_names == ["x", f"label = <{label} >"]
    assert features[:, 0].tolist() == values
    assert targets.tolist() == written.y.tolist()
