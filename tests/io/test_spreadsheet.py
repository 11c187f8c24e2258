import csv
import io

import pandas as pd

from saddlecast._io.spreadsheet import csv_text, write_csv


def test_text_that_would_run_as_a_formula_is_marked_as_text(tmp_path):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "a\r=1", "-1.5", "plain"]
    frame = pd.DataFrame({"=name": cells, "kind": pd.Categorical(["=x"] * 9), "number": -0.1})
    write_csv(frame, tmp_path / "out.csv")
    header, *rows = csv.reader(io.StringIO((tmp_path / "out.csv").read_bytes().decode(), newline=""))
    assert header == ["'=name", "kind", "number"]
    assert [row[0] for row in rows] == [*(f"'{cell}" for cell in cells[:6]), "a\n=1", "-1.5", "plain"]
    assert rows[0][1:] == ["'=x", "-0.1"]
    assert frame["=name"].tolist() == cells


def test_numbers_keep_every_digit():
    assert csv_text(pd.DataFrame({"x": [0.1 + 0.2]}), header=False) == "0.30000000000000004\n"
