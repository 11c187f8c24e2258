import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from saddlecast.torch import ConvNet, IntervalNet, Recipe, ResNet, StridedNet, load_network, read_images, train
from saddlecast.torch._files import read_tree, write_network, write_tree
from saddlecast.torch._training.recipes import as_settings
from saddlecast.torch._training.record import read_record

PIXELS = np.random.default_rng(0).integers(256, size=(10, 3, 32, 32), dtype=np.uint8)
GREY, LABELS = PIXELS[:, 0, :20, :28], np.arange(10, dtype=np.uint8)[::-1]
TINY = Recipe(radius=0.1, epochs=2, batch_size=4, precision="float32")


def write_idx(folder, labels=LABELS, suffix=""):
    for name, array in (("train-images-idx3-ubyte", GREY), ("train-labels-idx1-ubyte", labels)):
        content = struct.pack(f">{1 + array.ndim}I", 2048 + array.ndim, *array.shape) + array.tobytes()
        (folder / (name + suffix)).write_bytes(gzip.compress(content) if suffix else content)
    return folder


def write_cifar(folder):
    for number in range(5):
        rows = (2 * number, 2 * number + 1)
        records = b"".join(bytes([LABELS[row]]) + PIXELS[row].tobytes() for row in rows)
        (folder / f"data_batch_{number + 1}.bin").write_bytes(records)
    return folder


def write_npz(folder, images=PIXELS, labels=LABELS):
    np.savez(folder / "images.npz", x_train=images, y_train=labels)
    return folder / "images.npz"


FORMATS = [
    ("mnist", write_idx, GREY[:, None]),
    ("fashion-mnist", lambda folder: write_idx(folder, suffix=".gz"), GREY[:, None]),
    ("cifar10", write_cifar, PIXELS),
    ("npz", write_npz, PIXELS),
    ("npz", lambda folder: write_npz(folder, PIXELS.transpose(0, 2, 3, 1), LABELS[:, None]), PIXELS),
    ("npz", lambda folder: write_npz(folder, GREY / 255, LABELS * 1.0), GREY[:, None]),
]


@pytest.mark.parametrize(("dataset", "write", "expected"), FORMATS)
def test_each_format_is_read_whole_and_refused_when_truncated(tmp_path, dataset, write, expected):
    source = write(tmp_path)
    images, labels = read_images(dataset, source)
    np.testing.assert_allclose(images, expected / 255, rtol=1e-6)
    assert labels.tolist() == LABELS.tolist()
    path = min(tmp_path.iterdir())
    content = path.read_bytes()
    for length in (0, 6, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"{path.name} (is truncated|does not begin)"):
            read_images(dataset, source)


@pytest.mark.parametrize(
    ("dataset", "write", "words"),
    [
        ("mnist", lambda folder: write_idx(folder, LABELS + 1), "labels hold 10"),
        ("mnist", lambda folder: write_idx(folder, LABELS[:9]), "one class for each of the 10"),
        ("mnist", write_cifar, "no train-images-idx3-ubyte"),
        ("cifar10", lambda folder: (folder / "test_batch").touch() or folder, "get the binary version"),
        ("npz", lambda folder: write_npz(folder, PIXELS * 1.0), r"outside \[0, 1\]. Divide"),
        ("npz", lambda folder: write_npz(folder, labels=LABELS / 2), "whole numbers"),
        ("npz", lambda folder: write_npz(folder, labels=LABELS.astype(object)), "not an .npz file of numbers"),
        ("npz", lambda folder: write_npz(folder, PIXELS[:, 0, 0]), "must be numbers of shape"),
    ],
)
def test_bad_data_is_named(tmp_path, dataset, write, words):
    with pytest.raises((ValueError, FileNotFoundError), match=words):
        read_images(dataset, write(tmp_path))


@pytest.mark.parametrize("kind", [ConvNet, ResNet, StridedNet, IntervalNet])
def test_a_built_in_network_loads_by_itself(tmp_path, kind):
    model, images = kind((3, 16, 16), 4).eval(), torch.rand(2, 3, 16, 16)
    write_network(tmp_path, model, model.state_dict(), {})
    torch.testing.assert_close(load_network(tmp_path)(images), model(images))


def version_one(folder, **options):
    """The run that wrote `stored/0.1.0/network`, where a callback stopped it after three of its four steps."""
    data = torch.linspace(0, 1, 24).view(8, 3).roll(1), torch.arange(8) % 3
    model = nn.Linear(3, 3)
    return model, train(model, data, TINY, validation=data, folder=folder, seed=1, **options)


def test_the_files_of_version_one_open_whole_and_resume(tmp_path):
    stored = Path(__file__).parents[1] / "stored/0.1.0/network"
    record = read_record(stored)
    assert (record.status, len(record.losses), len(record.validations)) == ("stopped", 3, 3)
    stored_settings = json.loads((stored / "training.json").read_bytes())["recipe"]
    assert as_settings(record.recipe).items() >= (stored_settings | {"scale_rates": False, "clean_share": 0}).items()
    weights = load_network(stored, model=nn.Linear(3, 3)).weight
    assert torch.equal(weights, load_file(stored / "network.safetensors")["weights/weight"])
    with pytest.raises(ValueError, match=r"load_network\(folder, model=model\)"):
        load_network(stored)
    (tmp_path / "checkpoint.safetensors").write_bytes((stored / "checkpoint.safetensors").read_bytes())
    _, run = version_one(tmp_path, resume=True)
    assert run.success
    assert run.recipe == record.recipe
    assert run.losses[:3].tolist() == record.losses.tolist()


def test_a_damaged_newer_or_pickled_file_is_refused(tmp_path):
    version_one(tmp_path)
    path = tmp_path / "checkpoint.safetensors"
    content = path.read_bytes()
    with safe_open(path, "pt") as file:
        header, tensors = file.metadata(), {name: value.clone() for name, value in load_file(path).items()}
    for damage, words in [
        (lambda: path.write_bytes(content[:-9]), "damaged"),
        (lambda: path.write_bytes(content[:-1] + bytes([content[-1] ^ 1])), "checksum"),
        (lambda: path.write_bytes(content.replace(b"0.95", b"0.96")), "checksum"),
        (lambda: torch.save(tensors, path), "not a saddlecast checkpoint"),
        (lambda: save_file(tensors, path), "not a saddlecast checkpoint"),
        (lambda: save_file(tensors, path, header | {"version": "4"}), "Upgrade saddlecast"),
    ]:
        damage()
        with pytest.raises(ValueError, match=words):
            version_one(tmp_path, resume=True)


@pytest.mark.parametrize("writes", [2, 3, 4])
def test_a_run_cut_off_in_the_middle_of_a_write_resumes_exactly(tmp_path, monkeypatch, writes):
    torch.manual_seed(0)
    unbroken, _ = version_one(None)
    write, countdown = Path.write_bytes, iter(range(writes, -1, -1))

    def cut_off(path, content):
        if next(countdown):
            return write(path, content)
        write(path, content[: len(content) // 2])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", cut_off)
        torch.manual_seed(0)
        with pytest.raises(KeyboardInterrupt):
            version_one(tmp_path)
    assert torch.equal(version_one(tmp_path, resume=True)[0].weight, unbroken.weight)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
KEYS = st.sampled_from([0, "0", "tensor", "dict", "a/0", "a", "", "__metadata__"])


@pytest.mark.slow
@settings(max_examples=30)
@given(st.recursive(LEAVES, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(KEYS, x), max_leaves=8))
def test_any_tree_comes_back_as_it_was(tmp_path_factory, tree):
    path, shared = tmp_path_factory.getbasetemp() / "tree", torch.rand(2, 3).bfloat16()
    tensors = {0: shared, "0": shared.T, "empty": torch.zeros(0, 0), "step": torch.tensor(3)}
    write_tree(path, "test", {"tree": tree, "tensors": tensors})
    stored = read_tree(path, "test")
    assert stored["tree"] == tree
    torch.testing.assert_close(stored["tensors"], tensors, rtol=0, atol=0)
