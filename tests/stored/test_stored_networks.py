"""Networks, checkpoints, records and image lists that release 0.2.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from stored import stored_cases

from saddlecast._cli import main
from saddlecast.torch import load_network

STORED = Path(__file__).with_name("0.2.0") / "networks"


@pytest.mark.parametrize("name", stored_cases.RECIPES)
def test_a_stopped_run_resumes_to_the_losses_of_an_unbroken_one(name, tmp_path):
    shutil.copytree(STORED / name, tmp_path, dirs_exist_ok=True)
    _, run = stored_cases.run_network(tmp_path, stored_cases.RECIPES[name], resume=True)
    assert run.success
    assert run.losses.tolist()[:3] == json.loads((STORED / name / "training.json").read_bytes())["losses"]
    assert run.losses == pytest.approx(json.loads((STORED / name / "unbroken.json").read_bytes())["losses"], rel=1e-5)


def test_a_network_has_its_stored_weights():
    model = load_network(STORED / "defaults", model=stored_cases.small_model(3))
    stored = load_file(STORED / "defaults/network.safetensors")
    for name, weights in model.state_dict().items():
        assert torch.equal(weights, stored[f"weights/{name}"])


def test_a_run_on_a_folder_of_images_is_judged_on_the_same_held_out_ones(tmp_path):
    stored_cases.write_images(tmp_path / "moved")
    options = ["--data", tmp_path / "moved", "--model", f"{stored_cases.__file__}:small_model", "--out", tmp_path]
    result = CliRunner().invoke(main, list(map(str, ["evaluate-network", STORED / "command", *options])))
    assert result.exit_code == 0, result.output
    stored, fresh = (json.loads((folder / "evaluation.json").read_bytes()) for folder in (STORED / "command", tmp_path))
    for key in ("dataset", "images", "norm", "radius", "accuracies", "certified_accuracy", "robust_accuracy"):
        assert fresh[key] == stored[key]
    assert [row["class"] for row in fresh["by_class"]] == ["dark", "light"]
