import json
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner

from saddlecast import SaddlecastWarning
from saddlecast._cli import main
from saddlecast.torch import load_network
from saddlecast.torch._reports.findings import examine
from saddlecast.torch._reports.page import NetworkReport
from saddlecast.torch.commands.training import TrainedNetwork


def saddlecast(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture(scope="module")
def place(digits, tmp_path_factory):
    """A folder with the digits, doubled in size, and a run on them."""
    folder = tmp_path_factory.mktemp("commands")
    images, labels = digits[0][:, 0].numpy().repeat(2, 1).repeat(2, 2), digits[1].numpy()
    for name, size in (("digits", 16), ("small", 8)):
        part = images[:, :size, :size]
        np.savez(folder / name, x_train=part[:300], y_train=labels[:300], x_test=part[-40:], y_test=labels[-40:])
    options = ["--radius", 0.1, "--epochs", 3, "--batch-size", 30, "--precision", "float32", "--test-images", 6]
    result = saddlecast("train-network", *data(folder), *options, "--out", folder / "<b>$run$")
    assert result.exit_code == 0, result.output
    assert "Trained for 27 steps" in result.stdout
    return folder


def data(folder, name="digits"):
    return ["--dataset", "npz", "--data", folder / f"{name}.npz"]


@pytest.mark.slow
def test_training_writes_a_network_that_evaluates_to_the_same_figures(place):
    run, other = place / "<b>$run$", place / "other"
    other.mkdir()
    (other / "training.json").write_text(
        (run / "training.json").read_text(encoding="utf-8").replace('"pgd"', '"hard-max"'), encoding="utf-8"
    )
    options = ["--radii", "0", "--test-images", 6, "--compare", other, "--out", place / "judged"]
    result = saddlecast("evaluate-network", run, *data(place), *options)
    assert result.exit_code == 0, result.output
    first, second = (
        json.loads((folder / "evaluation.json").read_text(encoding="utf-8")) for folder in (run, place / "judged")
    )
    assert first["accuracies"] == second["accuracies"]
    assert first["accuracies"]["clean"] > 0.6
    assert [row["radius"] for row in first["by_radius"]] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2])
    assert f"{second['robust_accuracy']:.1%} robust" in result.stdout
    page = (place / "judged" / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4
    assert "&lt;b&gt;$run$ (pgd)" in page
    assert "other (hard-max)" in page
    assert not load_network(run).training


@pytest.mark.slow
def test_the_certified_recipe_for_the_worst_class_reports_a_proof(place):
    options = ["--recipe", "certified", "--worst-class", "--radius", "0.05", "--epochs", 2, "--batch-size", 30]
    result = saddlecast(
        "train-network", *data(place, "small"), *options, "--test-images", 10, "--out", place / "proved"
    )
    assert result.exit_code == 0, result.output
    assert "worst-class certified accuracy" in result.stdout
    found = json.loads((place / "proved" / "evaluation.json").read_text(encoding="utf-8"))
    assert 0 < found["certified_accuracy"] <= found["robust_accuracy"]


def test_a_doubt_at_any_radius_reaches_the_report(classifier, few, tmp_path):
    def honest_near_the_grid(module, inputs):  # Clean pixels are sixteenths. Far from them the gradient is reversed.
        (x,) = inputs
        return x if (16 * x - (16 * x).round()).abs().max() < 0.1 else 2 * x.detach() - x

    classifier.register_forward_pre_hook(honest_near_the_grid)
    with pytest.warns(SaddlecastWarning):
        findings = examine(classifier, few, radius=0, norm="linf", radii=[0.1])
    NetworkReport(findings).save(tmp_path)
    assert not findings.main.attacked.warnings
    assert "At radius 0.1: The gradient may be masked" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_bad_input_gets_one_message_and_exit_status_2(place):
    run = place / "<b>$run$"
    shutil.copytree(run, place / "copied")
    train = ["train-network", *data(place), "--out", run]
    for words, message in [
        (train, "--radius"),
        ([*train, "--radius", 8], "grey levels"),
        ([*train, "--radius", 0.1], "already holds a run"),
        ([*train, "--radius", 0.1, "--resume"], "batch_size was 30"),
        ([*train, "--radius", 0.1, "--device", "gpu"], "cannot be used"),
        ([*train, "--radius", 0.1, "--compare", place], "training.json"),
        (["evaluate-network", place, *data(place)], "network.safetensors"),
        (["evaluate-network", run, *data(place, "small")], "takes images of shape (1, 16, 16)"),
        (["evaluate-network", run, *data(place), "--radii", "0;1"], "commas"),
        (["evaluate-network", run, *data(place), "--out", place / "copied"], "holds another network"),
        (["evaluate-network", run, *data(place), "--norm", "l2"], "Give a --radius"),
    ]:
        result = saddlecast(*words)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
        assert message in result.stderr


@pytest.mark.slow
def test_without_torch_the_core_imports_and_the_commands_say_what_to_install():
    script = """
import sys
sys.modules["torch"] = None
import saddlecast
from click.testing import CliRunner
from saddlecast._cli import main
for command in (["train-network"], ["evaluate-network", "."]):
    result = CliRunner().invoke(main, [*command, "--dataset", "mnist", "--data", "."])
    print(result.exit_code, result.stderr, end="")
"""
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert [line[0] + line[-31:] for line in lines.splitlines()] == ['2pip install "saddlecast[torch]"'] * 2


@pytest.mark.slow
def test_a_run_resumes_with_its_own_recipe_and_leaves_no_older_report(tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    images, labels = generator.random((24, 16, 16)), np.arange(24) % 2
    np.savez(tmp_path / "digits", x_train=images, y_train=labels, x_test=images[:2], y_test=labels[:2])
    command = ["train-network", *data(tmp_path), "--radius", 0.1, "--epochs", 1, "--out", tmp_path / "run"]
    monkeypatch.setattr(TrainedNetwork, "examine", lambda _: mock.Mock(summary=""))
    assert saddlecast(*command, "--recipe", "quick").exit_code == 0
    (tmp_path / "run/report.html").write_text("outdated", encoding="utf-8")
    result = saddlecast(*command, "--resume")
    assert result.exit_code == 0, result.output
    assert load_network(tmp_path / "run").name == "convnet"
    assert not (tmp_path / "run/report.html").exists()
