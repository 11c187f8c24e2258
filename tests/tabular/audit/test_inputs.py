"""What the model is handed, and which attacks can happen."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import saddlecast as sc


def numbers(rows=60):
    X = pd.DataFrame(np.random.default_rng(0).normal(50, 10, size=(rows, 3)), columns=["debt", "income", "age"])
    return X, (X.debt > X.income).astype(int)


def survivors(model, X, y, move=3):
    return np.all([model.predict(X.assign(debt=X.debt + step)) == y for step in (-move, 0, move)], axis=0).mean()


def test_a_step_that_works_in_place_changes_neither_the_rows_nor_the_result():
    X, y = (part.to_numpy() for part in numbers())
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression()).fit(X.copy(), y)
    given = X.copy()
    result = sc.audit(model, given, y, threat=sc.Threat({0: 3}))
    truth = np.all([model.predict(X + np.array([step, 0, 0])) == y for step in (-3, 3)], axis=0).mean()
    assert (result.exact, result.robust_accuracy) == (True, pytest.approx(truth))
    np.testing.assert_array_equal(given, X)


def test_the_model_always_gets_its_own_types_and_a_unique_index():
    X = pd.DataFrame(
        {
            "single": np.float32([0.1, 0.2, np.nan]),
            "small": np.int8([1, 2, 3]),
            "gapped": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "home": pd.Categorical(["a", None, "b"]),
            "job": ["x", "y", None],
        },
        index=[7, 7, 8],
    )

    def model(rows):
        assert rows.dtypes.equals(X.dtypes)
        assert rows.index.is_unique
        amounts = rows.iloc[:, :4].astype(float).sum(axis=1)
        return (amounts + (rows.home == "b") + (rows.job == "y")).to_numpy(float)

    threat = sc.Threat({"single": 0.3, "small": 1.9, "gapped": "70%", "flag": 5, "home": "any", "job": "any"})
    attacked = sc.audit(model, X, [-0.5] * 3, threat=threat, effort=0.01).attacked
    assert attacked.isna().equals(X.isna())
    assert attacked.iloc[:, 1:4].fillna(0).to_numpy().tolist() == [[2, 1, True], [3, 0, True], [4, 5, True]]
    assert 0.3 - 1e-7 < float(attacked.single.iloc[0]) - float(X.single.iloc[0]) <= 0.3


def test_a_narrow_integer_is_widened_and_whole_can_be_overruled():
    X = pd.DataFrame({"n": np.uint8([0, 250]), "m": [1.0, 2.0]})
    model = LinearRegression().fit(pd.DataFrame({"n": [0, 1, 0], "m": [0, 0, 1]}), [0, 1, 1])

    def attacked(rules):
        return sc.audit(model, X, [999, -999], threat=sc.Threat(rules)).attacked.to_numpy().tolist()

    assert attacked({"n": 10.5, "m": 1.5}) == [[-10, -0.5], [260, 3.5]]
    assert attacked({"n": {"up": 0.5, "whole": False}, "m": {"up": 1.5, "whole": True}}) == [[0, 1], [250.5, 3]]
    assert "No row can move 'n' by a whole number" in sc.audit(model, X, [0, 0], threat=sc.Threat({"n": 0.5})).message
    with pytest.raises(ValueError, match="holds fractions"):
        sc.audit(model, X / 4, [0, 0], threat=sc.Threat({"m": {"up": 1, "whole": True}}))


def test_a_search_keeps_to_max_changes_and_finds_the_best_cells():
    X = np.random.default_rng(0).normal(size=(20, 5))
    model = LinearRegression().fit(X, X @ [1, -5, 2, 4, -3])
    threat = sc.Threat(dict.fromkeys(range(5), 1), max_changes=2)
    for one in (model, model.predict):
        result = sc.audit(one, X, model.predict(X), threat=threat, effort=0.01)
        assert result.robust_error == pytest.approx(9**2)
        assert ((result.attacked != X) == [False, True, False, True, False]).all()


@pytest.mark.parametrize("joins", ["itself", "another table"])
def test_a_step_may_join_on_the_index(joins):
    X, y = numbers(20)
    X.index = [f"id{i}" for i in range(len(X))]
    history = X.income.rename("past")

    def add(rows):
        return rows.drop(columns="income").join(rows.income.rename("past") if joins == "itself" else history)

    model = make_pipeline(FunctionTransformer(add), LogisticRegression()).fit(X, y)
    result = sc.audit(model, X, y, threat=sc.Threat({"debt": 3}), effort=0.01, time_limit=1e-9)
    assert result.robust_accuracy == pytest.approx(survivors(model, X, y.to_numpy()))


@pytest.mark.slow
def test_polars_stays_polars():
    pl = pytest.importorskip("polars")
    X, y = numbers()
    rows = pl.from_pandas(X).with_columns(kids=pl.Series([1, None, 3] * 20), home=pl.lit("a").cast(pl.Enum(["b", "a"])))

    def ratio(frame):
        assert frame.schema == rows.schema
        return frame.select(pl.col("debt") / pl.col("income"))

    model = make_pipeline(FunctionTransformer(ratio), LogisticRegression(C=100)).fit(rows, y)
    result = sc.audit(model, rows, y, threat=sc.Threat({"debt": 3, "kids": 1}), effort=0.01)
    stays = [model.predict(rows.with_columns(pl.col("debt") + step)) == y for step in (-3, 3)]
    assert result.robust_accuracy == model.score(result.attacked, y) == pytest.approx(np.all(stays, axis=0).mean())


def test_a_huge_cell_in_one_row_does_not_hide_the_attack_on_the_others():
    X, y = numbers()
    model = LogisticRegression().fit(X, y)
    X.loc[0, "age"] = 1e20
    result = sc.audit(model, X, y, threat=sc.Threat({"debt": 3}))
    assert (result.exact, result.robust_accuracy) == (True, pytest.approx(survivors(model, X, y)))


def test_a_step_that_depends_on_its_batch_is_refused():
    X, y = numbers()
    centred = make_column_transformer((FunctionTransformer(lambda c: c - c.mean()), ["age"]), remainder="passthrough")
    with pytest.raises(ValueError, match="other rows in its batch"):
        sc.audit(make_pipeline(centred, LogisticRegression()).fit(X, y), X, y, threat=sc.Threat({"debt": 3}))


def test_a_model_that_does_not_answer_as_its_coefficients_do_is_not_exact():
    X, y = numbers()
    for method, changed in (("decision_function", lambda rows: -rows.debt), ("predict", lambda rows: rows.age > 50)):
        model = LogisticRegression().fit(X, y)
        setattr(model, method, lambda rows, changed=changed: 1 * changed(rows).to_numpy())
        assert not sc.audit(model, X, y, threat=sc.Threat({"debt": 3}), effort=0.01).exact


def test_a_code_for_a_gap_stays():
    X, y = numbers()
    X.loc[:9, "debt"] = -999
    model = make_pipeline(SimpleImputer(missing_values=-999), LogisticRegression()).fit(X, y)
    attacked = sc.audit(model, X, y, threat=sc.Threat({"debt": 3}), effort=0.01).attacked
    assert (attacked.debt != X.debt).tolist() == [False] * 10 + [True] * 50


def test_any_is_exact_only_if_the_models_labels_can_be_learnt():
    X = pd.DataFrame({"home": ["rent", "parents", "owner"] * 9})
    y = X.home == "owner"
    hidden = make_pipeline(FunctionTransformer(lambda c: c.astype(str)), OneHotEncoder(), LogisticRegression())
    grouped = FunctionTransformer(lambda c: c.map({"rent": "low", "parents": "low", "owner": "high"}.get))
    grouped = make_pipeline(grouped, OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    for model, rule, expected in [
        (hidden, "any", (False, 0)),
        (hidden, ["owner"], (True, 0)),
        (grouped, "any", (False, 1)),
    ]:
        result = sc.audit(model.fit(X, y), X[~y], y[~y], threat=sc.Threat({"home": rule}))
        assert (result.exact, result.robust_accuracy) == expected
    codes = np.array([[0], [1], [2]] * 9)
    result = sc.audit(LogisticRegression().fit(codes, y), codes[~y], y[~y], threat=sc.Threat({0: "any"}))
    assert not result.exact
    assert "list the labels" in result.message


def test_scores_of_pairs_of_classes_are_not_taken_for_the_classes():
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = X.argmax(axis=1)
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    stays = [model.predict(X + move) == y for move in itertools.product([-0.3, 0.3], repeat=3)]
    found = sc.audit(model, X, y, radius=0.3, norm="linf", effort=0.1).robust_accuracy
    assert found <= np.all(stays, axis=0).mean() + 0.02


@pytest.mark.slow
def test_memory_does_not_grow_as_rows_times_labels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"postcode": rng.integers(1000, size=20_000)})
    model = make_pipeline(OneHotEncoder(), LinearRegression()).fit(X, X.postcode)
    tracemalloc.start()
    result = sc.audit(model, X, X.postcode, threat=sc.Threat({"postcode": "any"}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(result.attacked.postcode) == {0, 999}
    assert peak < 8 * 20_000 * 1000 / 3
