"""`saddlecast forecast` for training as people run it."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import saddlecast as sc
from saddlecast._cli import main


def run(folder, *arguments, code=0):
    result = CliRunner().invoke(main, ["forecast", *map(str, arguments), "--out", str(folder)])
    assert result.exit_code == code, result.output
    return json.loads((folder / "summary.json").read_text(encoding="utf-8")) if code == 0 else result.output


def embeddings():
    rng, labels = np.random.default_rng(0), np.arange(300) % 4
    return (rng.normal(size=(4, 20))[labels] / 3 + rng.normal(size=(300, 20))).astype(np.float32), labels


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_embeddings_in_an_archive_give_the_librarys_forecast(tmp_path):
    features, labels = embeddings()
    np.savez(tmp_path / "e.npz", x=features, y=np.array(list("abcd"))[labels], names=list("abcd"))
    flags = "--target y --no-scale --radius 0.05 --norm linf --optimizer adamw --momentum 0.8 --weight-decay 0.1"
    summary = run(
        tmp_path,
        tmp_path / "e.npz",
        *f"{flags} --learning-rate 0.01 --shuffle --epochs 4 --batch-size 32 --holdout 0 --runs 5".split(),
    )
    problem = sc.Problem(sc.Samples(features, labels), radius=0.05, norm="linf", loss="softmax", fit_intercept=True)
    optimizer = sc.optimizers.AdamW(0.01, (0.8, 0.999), weight_decay=0.1)
    expected = sc.forecast(problem, optimizer=optimizer, shuffle=True, epochs=4, batch_size=32)
    assert_allclose(summary["final"]["forecast"]["adversarial_risk"], expected.adversarial_risk[-1], rtol=1e-9)
    accuracy = summary["final"]["forecast"]["accuracy"]
    assert summary["verdict"].startswith(
        f"Train with AdamW for 4 epochs, at lr = 0.01. On the training rows, expect {accuracy:.1%}"
    )
    assert any("'names'" in note for note in summary["notes"])


@pytest.mark.slow
def test_a_plan_is_stored_in_pytorchs_units_and_judged_on_held_out_rows(tmp_path):
    np.savez(tmp_path / "e.npz", *embeddings())
    flags = "--target arr_1 --task classification --radius 0.2 --momentum 0.9 --learning-rate planned --holdout 0.3"
    summary = run(tmp_path, tmp_path / "e.npz", *f"{flags} --shuffle --epochs 3 --batch-size 16 --runs 4".split())
    assert sc.schedules.load(tmp_path / "schedule.json").rate.times[-1] == pytest.approx(3 * (210 // 16))
    assert f"held-out rows, expect {summary['final']['forecast']['validation_accuracy']:.1%}" in summary["verdict"]


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_categories_are_kept_and_not_attacked(tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.choice(["red", "blue"], 200)
    pd.DataFrame({"noise": rng.normal(size=200), "kind": kinds, "y": kinds}).to_csv(tmp_path / "t.csv", index=False)
    summary = run(tmp_path, tmp_path / "t.csv", "--target", "y", "--radius", 3, "--ridge", 0.01, "--epochs", 5)
    assert summary["final"]["runs"]["robust_accuracy"] > 0.99
    assert summary["warnings"] == []


@pytest.mark.usefixtures("_unrendered")
def test_an_experiment_file_takes_the_same_settings(tmp_path):
    text = """dimension = 40\nradius = 0.02\nnorm = "linf"\noptimizer = "nesterov"\nweight_decay = 0.01\nsteps = 100
learning_rate = 0.002\nruns = 0\nteacher = {kind = "uniform"}\n[[classes]]\ncovariance = {kind = "identity"}"""
    (tmp_path / "e.toml").write_text(text, encoding="utf-8")
    problem = sc.Problem(sc.Gaussian(np.ones(40)), radius=0.02, norm="linf", teacher=np.full(40, 40**-0.5))
    optimizer = sc.optimizers.SGD(0.002, 0.5, nesterov=True, weight_decay=0.01)
    found = run(tmp_path, tmp_path / "e.toml", "--momentum", 0.5)["final"]["forecast"]["risk"]
    assert_allclose(found, sc.forecast(problem, optimizer=optimizer, steps=100).risk[-1], rtol=1e-9)
    assert "never repeats" in run(tmp_path, tmp_path / "e.toml", "--shuffle", code=2)


@pytest.mark.parametrize("pickled", [False, True])
def test_an_archive_that_cannot_be_read_safely_is_refused(tmp_path, pickled):
    (tmp_path / "e.npz").write_bytes(b"PK\3\4 cut short")
    if pickled:
        np.savez(tmp_path / "e.npz", y=np.array([{}, {}]))
    assert "not an .npz archive of plain arrays" in run(
        tmp_path, tmp_path / "e.npz", "--target", "y", "--radius", 1, code=2
    )
