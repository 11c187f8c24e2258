import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

import saddlecast as sc
from saddlecast._tabular.models.model_file import save_model
from saddlecast._tabular.threats.tables import open_training_table
from saddlecast._tabular.training.training import train

VERSION_1 = Path(__file__).parents[2] / "stored/0.1.0/model.json"
NEW = pd.DataFrame({"colour": ["red", "blue"], "length": [14.0, 8.0]})


def test_a_version_1_file_opens_whole():
    pipeline = sc.load_model(VERSION_1)
    model = pipeline["model"]
    assert pipeline[:-1].get_feature_names_out().tolist() == ["length", "colour = blue"]
    assert (model.norm, model.radius_, model.solver, model.attacked_.tolist()) == ("linf", 0.25, "exact", [True, False])
    assert (model.status_, model.message_, model.n_iter_) == ("converged", "Written for a test.", 9)
    assert (model.objective_, model.duality_gap_) == (0.5, 1e-9)
    assert pipeline.predict(NEW).tolist() == ["yes", "no"]
    np.testing.assert_allclose(pipeline.predict_proba(NEW)[:, 1], expit([1.5 * 2 + 0.5, 1.5 * -1 - 2 + 0.5]))
    np.testing.assert_allclose(sc.linear.certified_radius(pipeline, NEW), [3.5 / 1.5, 3 / 1.5])
    with pytest.warns(sc.SaddlecastWarning, match="Filled in"):
        assert pipeline.decision_function([[None, "NA"]]) == pytest.approx(-2 * 0.25 + 0.5)


@pytest.mark.parametrize("labels", [None, [True, False], [10, 9, -1, 9], ["b", "10", "a", "b"]])
def test_a_loaded_model_is_the_saved_one_and_a_real_pipeline(labels, frame, tmp_path):
    if labels:
        frame["price"] = labels * (40 // len(labels))
    table = open_training_table(frame, target="price")
    fitted = train(table, radius=0.05, norm="l2", solver="exact", holdout=0, seed=0).model
    save_model(tmp_path / "model.json", table, fitted)
    pipeline = pickle.loads(pickle.dumps(sc.load_model(tmp_path)))
    features = table.read().features
    np.testing.assert_array_equal(pipeline.predict(frame), fitted.predict(features))
    assert sc.linear.robust_score(pipeline, frame, frame.price) == fitted.robust_score(features, frame.price)
    np.testing.assert_allclose(clone(pipeline).fit(frame, frame.price)[-1].coef_, fitted.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "Upgrade saddlecast"),
        ({"format": "something else"}, "not a saddlecast model"),
        ({"coefficients": [[1.0]]}, "damaged: coefficients should have the shape"),
        ({"coefficients": [[1.0, float("nan")]]}, "damaged: coefficients"),
        ({"classes": ["no", "no"]}, "damaged: classes"),
        ({"columns": []}, "damaged: column names"),
        ({"columns": [{"name": "x", "kind": "numbers", "mean": 0, "centre": 0, "scale": 0}]}, "damaged: scale"),
        ({"radius": -1}, "damaged: radius"),
    ],
)
def test_a_changed_file_is_refused(change, message, run, save):
    path = save(json.dumps(json.loads(VERSION_1.read_text(encoding="utf-8")) | change), "model.json")
    result = run("predict", path, save(NEW.to_csv(index=False)))
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_cut_file_or_one_that_lacks_an_entry_is_refused(save):
    document = json.loads(VERSION_1.read_text(encoding="utf-8"))
    texts = [VERSION_1.read_text(encoding="utf-8")[:300]]
    for key in document.keys() - {"written_by", "target"}:
        texts += [json.dumps(document | {key: None}), json.dumps({k: v for k, v in document.items() if k != key})]
    for text in texts:
        with pytest.raises(ValueError, match=r"damaged|not a saddlecast model"):
            sc.load_model(save(text, "model.json"))
