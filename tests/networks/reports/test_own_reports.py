"""Users' own models and folders of images, through the commands and `report`."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from saddlecast import SaddlecastWarning
from saddlecast._cli import main
from saddlecast.torch import ImageFolder, Normalize, certify, evaluate, report
from saddlecast.torch._data.image_sets import ImageSource
from saddlecast.torch._reports import findings as networks

NAMES = ["<b>$one$", "seven", "train"]
MODULE = """
import torch
from torch import nn

def build(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))

def five():
    return build(5)

def named():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 4))
    model.config = type("Config", (), {"id2label": dict(enumerate(["train", "other", "seven", "<b>$one$"]))})
    model[1].weight.data.zero_()
    model[1].bias.data = torch.tensor([2.0, 0, 0, 0])
    return model

def needy(width):
    return build(3)
"""


def saddlecast(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def figures(folder):
    return json.loads((folder / "evaluation.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def pictures(digits, tmp_path_factory):
    """Forty PNG files each of the digits 1, 7 and 0."""
    folder = tmp_path_factory.mktemp("pictures")
    for name, digit in zip(NAMES, (1, 7, 0), strict=True):
        (folder / name).mkdir()
        for number, image in enumerate(digits[0][digits[1] == digit][:40]):
            Image.fromarray((255 * image[0]).byte().numpy()).save(folder / name / f"{digit}-{number}.png")
    return folder


@pytest.fixture(autouse=True)
def _own_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own_network.py").write_text(MODULE, encoding="utf-8")
    yield
    sys.modules.pop("own_network", None)


@pytest.mark.slow
def test_every_kind_of_weights_file_gives_the_exact_bracket_of_a_linear_model(pictures, tmp_path):
    files = ImageSource.of(None, pictures, None, None).read(None)
    rows = torch.stack([image.flatten() for image, _ in files.data])
    means = torch.stack([rows[files.labels == label].mean(0) for label in range(3)])
    state = {"1.weight": means, "1.bias": -means.square().sum(1) / 2}
    normals, radius = means[files.labels, None] - means, 40 / 255
    worst = (rows[:, None] - radius * normals.sign()).clamp(0, 1)
    robust = ((worst * normals).sum(2) + state["1.bias"][files.labels, None] - state["1.bias"] >= 0).all(1).double()
    save_file(state, "plain.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{name}": value for name, value in state.items()}}, "checkpoint.pt")
    for model, weights in (("own_network:build", "plain.safetensors"), ("own_network.py:build", "checkpoint.pt")):
        options = ["--model", model, "--weights", weights, "--radius", "40/255", "--radii", "0", "--out", "out"]
        result = saddlecast("evaluate-network", "--data", pictures, *options)
        assert result.exit_code == 0, result.output
        found = figures(tmp_path / "out")
        assert 0.2 < found["certified_accuracy"] == found["robust_accuracy"] == robust.mean() < 0.95
    for label, row in enumerate(found["by_class"]):
        assert (row["class"], row["images"]) == (NAMES[label], 40)
        assert row["certified_accuracy"] == row["robust_accuracy"] == robust[files.labels == label].mean()
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert f"at least {robust.mean():.1%}, which is proved, and at most {robust.mean():.1%}" in page
    assert "&lt;b&gt;$one$" in page
    assert "radius 40/255" in page
    assert "Attacks that succeeded" in page


@pytest.mark.slow
def test_a_run_is_never_judged_on_the_files_that_it_trained_on(pictures, tmp_path):
    options = ["--model", "own_network:build", "--radius", "8/255"]
    result = saddlecast("train-network", "--data", pictures, *options, "--learning-rate", 0.1, "--out", "run")
    assert result.exit_code == 0, result.output
    trained, source = figures(tmp_path / "run"), ImageSource.of(None, pictures, None, None)
    training, test = (set(source.read(split).data.files) for split in ("train", "test"))
    assert (len(training | test), trained["images"], training & test) == (120, len(test), set())
    assert trained["accuracies"]["clean"] > 0.9
    shutil.copytree(pictures, "moved")
    shutil.copytree(pictures / "seven", "fresh/seven")
    for folder, images in (("moved", len(test)), ("fresh", 40)):
        result = saddlecast("evaluate-network", "run", "--data", folder, *options[:2], "--radii", "0", "--out", "out")
        assert result.exit_code == 0, result.output
        assert figures(tmp_path / "out")["images"] == images
    (row,) = figures(tmp_path / "out")["by_class"]
    assert (row["class"], row["clean_accuracy"] > 0.9) == ("seven", True)
    assert "--model module:function" in saddlecast("evaluate-network", "run", "--data", pictures).stderr


def test_folders_for_training_and_testing_are_kept_apart(pictures, tmp_path):
    shutil.copytree(pictures, "both/Train")
    shutil.copytree(pictures / "train", "both/val/train")
    source = ImageSource.of(None, tmp_path / "both", None, None)
    assert (len(source.read("train")), source.read("test").labels.tolist()) == (120, [2] * 40)
    for split in ("train", "test"):
        shutil.copytree(pictures / "seven", f"unlabelled/{split}")
    with pytest.raises(ValueError, match="a subfolder for each class"):
        ImageSource.of(None, tmp_path / "unlabelled", None, None).read("train")


@pytest.mark.filterwarnings("ignore:Clean accuracy")
def test_a_model_that_names_its_classes_sets_their_order(pictures, tmp_path):
    options = ["--model", "own_network:named", "--radius", 0, "--out", "out"]
    result = saddlecast("evaluate-network", "--data", pictures, *options)
    assert result.exit_code == 0, result.output
    accuracies = {row["class"]: row["clean_accuracy"] for row in figures(tmp_path / "out")["by_class"]}
    assert accuracies == {"train": 1, "seven": 0, "<b>$one$": 0}
    with pytest.warns(SaddlecastWarning, match="labels do not match"):
        evaluate(sys.modules["own_network"].named(), ImageFolder(pictures), radius=0, norm="linf")


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--model", "own_network"], "module:function"),
        (["--model", "absent:build"], "cannot be imported"),
        (["--model", "own_network:biuld"], "Did you mean 'build'"),
        (["--model", "own_network:needy"], "'width'"),
        (["--model", "own_network:five"], "The model has 5 classes, and the folder has 3"),
        (["--image-size", 9], "fails on images of shape (1, 9, 9)"),
        (["--channels", 3], "fails on images of shape (3, 8, 8)"),
        (["--weights", "trap.pt"], "pickled code"),
        (["--weights", "other.safetensors"], "another architecture"),
        (["--radius", "8/0"], "such as 8/255"),
    ],
)
def test_bad_input_is_named(pictures, tmp_path, words, message):
    torch.save(Trap(), "trap.pt")
    save_file({"weight": torch.ones(1)}, "other.safetensors")
    result = saddlecast("evaluate-network", "--data", pictures, "--model", "own_network:build", "--radius", 0.1, *words)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "ran").exists()


def test_a_report_says_when_nothing_can_be_proved(tmp_path):
    class Fourier(nn.Module):
        def forward(self, rows):
            return {"logits": torch.fft.fft(rows).real[:, 1]}

    rows = torch.randn(30, 3)
    data = rows, Fourier()(rows)["logits"] > 0
    result = report(Fourier(), data, tmp_path, radius=[0.1, 0, 0.2], norm="linf", bounds=None, steps=3)
    assert "Nothing is proved, since this model cannot be bounded" in (tmp_path / "report.html").read_text(
        encoding="utf-8"
    )
    found = figures(tmp_path)
    assert (found["certified_accuracy"], found["robust_accuracy"]) == (None, result.robust_accuracy)
    assert "fft" in found["why_unproved"]
    np.testing.assert_allclose(found["by_radius"][-1]["radius"], [0.2, 0, 0.4])


def test_a_proof_that_an_attack_breaks_is_reported(classifier, few, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "certify", lambda model, data, **_: certify(model, data, radius=0))
    with pytest.warns(SaddlecastWarning, match="an attack broke a proof"):
        report(classifier, few, tmp_path, radius=0.1, norm="linf", radii=[], attacks="fgsm")
    assert "trust neither figure" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_masked_gradients_are_a_warning_unless_the_proof_is_close_to_the_attacks(tmp_path):
    """A steep threshold hides the gradient. Below radius ½ no pixel can cross it, and above ½ all can."""
    images, labels = torch.zeros(20, 1, 8, 8), torch.zeros(20, dtype=torch.long)
    model = nn.Sequential(Normalize(mean=0.5, std=1e-4), nn.Tanh(), nn.Flatten(), nn.Linear(64, 2))
    # Class 1 needs every pixel to cross.
    model[-1].load_state_dict({"weight": torch.eye(2)[:, 1:].repeat(1, 64), "bias": torch.tensor([63.0, 0])})

    def page(radius):
        result = report(model, (images, labels), tmp_path, radius=radius, norm="linf", radii=[0.1, 0.6], steps=3)
        assert result.robust_accuracy == 1
        assert "gradient is masked" in figures(tmp_path)["warnings"][0]
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    tight = page(0.4)
    with pytest.warns(SaddlecastWarning, match="gradient is masked"):
        loose = page(0.55)
    assert ["gradient is masked" in text for text in (tight, loose)] == [False, True]
    assert ["go by the proof" in text for text in (tight, loose)] == [True, False]


def test_an_evaluation_saves_the_files_of_a_report(classifier, few, tmp_path):
    result = evaluate(classifier, few, radius=0.1, norm="linf", attacks="fgsm")
    result.save(tmp_path)
    found = figures(tmp_path)
    assert (found["accuracies"], found["certified_accuracy"]) == (result.accuracies, None)
    assert found["unknown_share"] == result.robust_accuracy == pytest.approx(1 - found["broken_share"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Attacks that succeeded" in page
    assert "cannot be bounded" not in page


@pytest.mark.slow
def test_a_time_limit_settles_images_that_a_weak_attack_and_the_bounds_leave(classifier, few):
    options = {"radius": 0.08, "norm": "linf", "radii": [], "attacks": "fgsm"}
    quick, patient = (networks.examine(classifier, few, time_limit=limit, **options).main for limit in (None, 60))
    assert quick.unknown > patient.unknown == 0
    assert quick.proved <= patient.proved == patient.unbroken <= quick.unbroken


def test_bounds_that_prove_none_of_a_sample_are_not_run_on_the_rest(monkeypatch):
    calls = []

    def counted(model, data, **options):
        calls.append((options["radius"], len(data[1])))
        return certify(model, data, **options | {"radius": 0.1 if options["radius"] < 0.15 else 0.9})

    monkeypatch.setattr(networks, "certify", counted)
    data = 0.9 * torch.eye(2).repeat(50, 1), torch.arange(100) % 2
    found = networks.examine(nn.Identity(), data, radius=0.2, norm="linf", attacks="fgsm", steps=2)
    assert calls == [(0.2, 32), (0.1, 32), (0.1, 100)]
    assert [row.proved for row in found.by_radius] == [1, 1, 0, 0, 0]
    assert "tried no others" in found.main.proofs.note


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1, 8, 8), (1, 8, 8, 1), (1, 64)])
def test_an_onnx_file_gets_the_figures_of_the_same_model_in_pytorch(pictures, tmp_path, shape):
    helper = pytest.importorskip("onnx").helper
    files = ImageSource.of(None, pictures, None, None).read(None)
    rows = torch.stack([image.flatten() for image, _ in files.data])
    means = torch.stack([rows[files.labels == label].mean(0) for label in range(3)])
    weights = helper.make_tensor("w", 1, (64, 3), (means - means.mean(0)).T.flatten().tolist())
    nodes = [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["y"])]
    ends = [helper.make_tensor_value_info("x", 1, shape)], [helper.make_tensor_value_info("y", 1, (1, 3))]
    model = helper.make_model(helper.make_graph(nodes, "linear", *ends, [weights]))
    (tmp_path / "linear.onnx").write_bytes(model.SerializeToString())
    options = ["--radius", 0.1, "--radii", 0.1, "--time-limit", 5, "--out", "out"]
    result = saddlecast("evaluate-network", "linear.onnx", "--data", pictures, *options)
    assert result.exit_code == 0, result.output
    normals = means[files.labels, None] - means
    robust = (((rows[:, None] - 0.1 * normals.sign()).clamp(0, 1) * normals).sum(2) >= 0).all(1).double().mean()
    found = figures(tmp_path / "out")
    assert 0.2 < found["certified_accuracy"] == found["robust_accuracy"] == robust < 1
