"""Models, threats and audits that release 0.2.0 wrote give the results that it gave."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from stored.stored_cases import MODELS

import saddlecast as sc
from saddlecast._cli import main

STORED = Path(__file__).with_name("0.2.0")


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_as_it_did(name):
    folder = STORED / "models" / name
    flags = [] if name == "regression" else ["--probabilities"]
    predictions = pd.read_csv(io.StringIO(run("predict", folder, STORED / "new.csv", *flags)))
    pd.testing.assert_frame_equal(predictions, pd.read_csv(folder / "predictions.csv"), rtol=1e-12)


def test_a_model_keeps_its_settings():
    model = sc.load_model(STORED / "models/threat")["model"]
    assert (model.threshold, model.radius_, model.status_) == (pytest.approx(0.7), 1.0, "converged")
    assert model.class_weight == pytest.approx({"bad": 1.46, "good": 0.759}, abs=0.005)
    model = sc.load_model(STORED / "models/multinomial")["model"]
    assert (model.multi_class, model.norm, model.radius_, model.ridge) == ("multinomial", "linf", 0.1, 0.01)


def test_a_threat_keeps_its_rules():
    columns = {"income": {"up": "20%", "max": 150}, "debt": {"down": 5, "min": 22}, "home": ["own"]}
    assert sc.Threat.load(STORED / "threat.toml") == sc.Threat(columns, attackers=["bad"])


@pytest.mark.parametrize("threat", [[], ["--threat", STORED / "threat.toml"]], ids=["its own", "the file's"])
@pytest.mark.slow
def test_an_audit_finds_the_figures_of_the_stored_one(threat, tmp_path):
    options = ["--target", "status", "--radius", 6, *threat, "--out", tmp_path]
    run("audit", STORED / "models/threat", STORED / "new.csv", *options)
    stored, fresh = (json.loads((folder / "summary.json").read_bytes()) for folder in (STORED / "audit", tmp_path))
    for key in ("format", "exact", "threat", "radius", "norm", "rows", "harmed"):
        assert fresh[key] == stored[key]
    for state in ("clean", "robust"):
        assert {key: fresh[state][key] for key in stored[state]} == stored[state]
    assert fresh["reliance"] == pytest.approx(stored["reliance"], abs=1e-9)
