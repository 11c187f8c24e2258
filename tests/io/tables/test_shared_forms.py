"""Tables as the field shares them: with no header, as ARFF and as LIBSVM. Each must act as its clean CSV twin does."""

import bz2
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from saddlecast import Threat, train_table
from saddlecast._io.tables.preparation import open_table

DECLARATIONS = """% Prices
@RELATION 'prices, 2024'
@attribute height REAL
@ATTRIBUTE\tmass\tinteger [1000, 9000]
@attribute 'région'{north, 'south, far', été}
@attribute "visits" numeric
@attribute price numeric

@data
"""


def assert_same(table, twin):
    assert table.feature_names == twin.feature_names
    for found, expected in zip(table.read()[:2], twin.read()[:2], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_table_with_no_header(frame, save, tmp_path):
    twin = open_table(frame.set_axis([f"column_{j}" for j in range(1, 6)], axis=1), target="column_5")
    frame.to_excel(tmp_path / "book.xlsx", header=False, index=False)
    for path in (save(frame.to_csv(header=False, index=False, sep=";")), tmp_path / "book.xlsx"):
        table = open_table(path, target="column_5", no_header=True)
        assert_same(table, twin)
        assert table.read().rows[0] == 1


@pytest.mark.parametrize("target", ["class", "good", "K0", "0.25", "column_4"])
@pytest.mark.parametrize("row", ["K{k},{x},M{k},{y}", "person {i},Smith {i},{x},{y}", "K{k},?,M{k},{y}"])
def test_a_row_of_data_is_never_taken_for_names(row, target, save):
    rows = [row.format(i=i, k=i % 3, x=(i + 1) / 4, y=("good", "bad")[i % 2]) for i in range(12)]
    with pytest.raises(ValueError, match=r"no header.*--no-header .* column_4"):
        open_table(save("\n".join(rows)), target=target)


@pytest.mark.parametrize(
    ("header", "target"), [("kind,2019,2020,class", "class"), ("kind,2019,2020,class", "2020"), ("K0,a,b,good", "good")]
)
def test_names_may_be_numbers_or_labels(header, target, save):
    rows = [f"K{i % 3},{i / 4},{i * i / 8},{('good', 'bad')[i % 2]}" for i in range(12)]
    assert open_table(save("\n".join([header, *rows])), target=target).row_count == 12


def test_arff(frame, save):
    rows = frame.to_csv(header=False, index=False, quotechar="'", lineterminator="\r\n")
    for path in (
        save(DECLARATIONS + rows + "% End\n", "a.arff"),
        save(bz2.compress(f"{DECLARATIONS}{rows}".encode()), "a.bz2"),
    ):
        assert_same(open_table(path, target="price"), open_table(frame, target="price"))


def test_arff_types_gaps_and_sparse_rows(save):
    top = "@relation r\n@attribute day date yyyy-MM-dd\n@attribute code {1,2}\n"
    top += "@attribute x real\n@attribute y real\n@data\n"
    rows = "2024-01-01,2,?,1.5\n{0 2024-01-02, 2 4, 3 2.5}\n{0 2024-01-03, 1 2, 3 3.5}\n"
    table = open_table(save(top + rows), target="y", missing="mean", scale=False)
    assert (table.feature_names, list(table.left_out)) == (["code = 1", "x"], ["day"])
    assert table.read().features.tolist() == [[0, 2], [1, 4], [0, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DECLARATIONS + "1,2,north,3,4,5\n", "not valid ARFF.*line 10"),
        (DECLARATIONS + "1,2,5%,3,4\n", "not valid ARFF.*5% not found.*line 10"),
        (DECLARATIONS, "no rows"),
        ("@relation r\n@attribute\n", "not valid ARFF"),
        ("1 1:2 2:3\n-1 2:1 1:4\n", "not valid LIBSVM.*sorted"),
        ("1,2 1:2 2:3\n", "not valid LIBSVM with one label"),
        ("1 1:2 99999999999:3\n", "not valid LIBSVM"),
        ("1 1:nan\n2 1:2\n3 1:3\n", "row 1, column 'feature_1': the value is missing"),
    ],
    ids=range(8),
)
def test_a_broken_file_gets_a_message(content, message, save):
    with pytest.raises(ValueError, match=message):
        open_table(save(content), target="price" if "@" in content else "label")


def libsvm_and_twin(save, share, classify):
    rng = np.random.default_rng(0)
    features = rng.normal(1, 1, (150, 12)).round(2) * (rng.random((150, 12)) < share)
    labels = (features @ rng.normal(size=12) + rng.normal(size=150)).round(2)
    labels = np.where(labels > np.median(labels), 1, -1) if classify else labels
    dump_svmlight_file(features, labels, file := io.BytesIO(), zero_based=False, comment="Made up")
    twin = pd.DataFrame(features, columns=[f"feature_{j}" for j in range(1, 13)]).assign(label=labels)
    return save(file.getvalue(), "rows"), twin


@pytest.mark.parametrize(
    ("share", "classify", "options"),
    [
        (0.9, True, {}),
        (0.15, True, {}),
        (0.15, False, {"norm": "linf", "ignore": "feature_2"}),
        (0.15, True, {"threat": Threat({"feature_1": {"up": 0.5, "max": 1}, "feature_3": "10%"}), "model": "linear"}),
    ],
)
@pytest.mark.slow
def test_libsvm_trains_to_its_twins_model(share, classify, options, save):
    path, twin = libsvm_and_twin(save, share, classify)
    assert (open_table(path, target="label").sparse_rows is None) == (share > 0.5)
    found, expected = (train_table(data, target="label", tol=1e-10, **options) for data in (path, twin))
    method = "decision_function" if classify else "predict"
    np.testing.assert_allclose(getattr(found.model, method)(twin), getattr(expected.model, method)(twin), atol=1e-4)
    np.testing.assert_allclose(found.to_frame().loc["robust"], expected.to_frame().loc["robust"], atol=1e-4)


def test_new_libsvm_rows_may_lack_a_feature_or_have_more(save, run):
    path, twin = libsvm_and_twin(save, 0.15, classify=False)
    trained = train_table(path, target="label", holdout=0)
    trained.save("model")
    output = run("predict", "model", "-", "--copy", "label", stdin="7 2:1.5 40:1\n8\n").stdout
    rows = twin[:2] * 0
    rows.loc[0, "feature_2"] = 1.5
    np.testing.assert_allclose(pd.read_csv(io.StringIO(output)), np.column_stack([[7, 8], trained.model.predict(rows)]))


@pytest.mark.slow
def test_libsvm_stays_sparse(save):
    rng, rows, width = np.random.default_rng(0), 20_000, 600
    lines = [f"{j % 7 + rng.normal():.2f} {j + 1}:1" for j in rng.integers(width, size=rows)]
    path = save("\n".join(lines), "rows")
    tracemalloc.start()
    try:
        train_table(path, target="label", holdout=0)
        assert tracemalloc.get_traced_memory()[1] < 8 * rows * width / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [{"radius": 0}, {"solver": "sgd"}, {"category": "feature_1"}])
@pytest.mark.filterwarnings("ignore::saddlecast.SaddlecastWarning")
@pytest.mark.slow
def test_sparse_rows_of_three_classes(options, save):
    rows = "".join(f"{i % 3} 1:{i % 2} {2 + i % 3}:1 {5 + i % 17}:0.5\n" for i in range(90))
    errors = train_table(save(rows), target="label", **options).to_frame()["error"]
    assert errors["robust", "clean"] == 0


@pytest.mark.parametrize(
    "record",
    [
        "{}\t{}\t{}\t{}\t{}",
        "{} {}  {} {} {}",
        "{}, {} ,{},\t{},{}",
        "{},{},{},{},{},",
        "{},{},{},{},{} % it's, checked",
    ],
)
def test_arff_records_as_weka_reads_them(record, frame, save):
    quoted = frame.assign(région=frame["région"].map("'{}'".format))
    rows = "".join(record.format(*row) + "\n" for row in quoted.itertuples(index=False))
    declarations = DECLARATIONS.replace("été}", "été, '5 % off'} % One of {these}").replace("@data", "@data % Rows")
    assert_same(open_table(save(declarations + rows), target="price"), open_table(frame, target="price"))
