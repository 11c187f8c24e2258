import dataclasses
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from saddlecast import SaddlecastWarning
from saddlecast.torch import Recipe, StridedNet, _distributed, evaluate, load_network, train
from saddlecast.torch._files import read_tree
from saddlecast.torch._training.batches import augmented

SHORT = Recipe(
    radius=0.1, method="smoothed-gda", learning_rate=2e-3, epochs=3, batch_size=16, attack_steps=2, precision="float32"
)


def same(first, second):
    return all(torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items())


class Jittered(Dataset):
    """Draws from all three global generators."""

    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.images[row] * (1 - (random.random() + np.random.rand() + torch.rand(())) / 9), self.labels[row]  # noqa: NPY002


class Stream(IterableDataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __iter__(self):
        return ((self.images[row], self.labels[row], row) for row in torch.randperm(len(self.labels)))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["smoothed-gda", "hard-max", "pgd", "fgsm"])
def test_each_method_makes_a_network_robust(classifier, digits, method):
    test, threat = (digits[0][-200:], digits[1][-200:]), {"radius": 0.12, "norm": "linf", "steps": 10, "targets": 2}
    before = evaluate(classifier, test, **threat).robust_accuracy
    recipe = Recipe(radius=0.12, method=method, epochs=5, learning_rate=0.02, attack_steps=3, ramp=0)
    run = train(classifier, (digits[0][:1000], digits[1][:1000]), recipe, seed=0)
    assert run.success
    assert run.losses[-10:].mean() < run.losses[:10].mean() / 1.5
    assert evaluate(classifier, test, **threat).robust_accuracy > before + 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "changes"),
    [
        (lambda *pair: pair, {"augment": True, "precision": "bfloat16"}),
        (lambda *pair: pair, {"precision": "float16"}),
        (lambda *pair: DataLoader(Jittered(*pair), 16, shuffle=True, generator=torch.Generator()), {}),
        (lambda *pair: DataLoader(Jittered(*pair), 16, shuffle=True, num_workers=1), {"epochs": 2}),
        (Stream, {}),
        (lambda *pair: pair, {"method": "ibp", "worst": "class", "scale_rates": True, "clip_norm": 1}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(noisy_network, few, tmp_path, source, changes):
    recipe, options = (
        dataclasses.replace(SHORT, **changes),
        {"validation": (few[0][:10], few[1][:10]), "validate_every": 5},
    )
    layout = torch.channels_last if recipe.augment else torch.contiguous_format  # Fused Adam depends on it.

    def network():
        model = noisy_network()
        return nn.Sequential(nn.Conv2d(1, 2, 1), nn.Conv2d(2, 1, 3, padding=1), *model).to(memory_format=layout)

    unbroken, resumed = network(), network()
    whole = train(unbroken, source(*few), recipe, folder=tmp_path / "a", seed=3, **options)
    options |= {"folder": tmp_path / "b"}
    half = train(network(), source(*few), recipe, seed=3, callback=lambda step, _: step == 6, **options)
    assert (half.status, len(half.losses)) == ("stopped", 6)
    rest = train(resumed, source(*few), recipe, resume=True, **options)
    np.testing.assert_array_equal(rest.losses, whole.losses)
    assert (rest.validations, rest.scores, rest.group_weights) == (whole.validations, whole.scores, whole.group_weights)
    assert same(resumed, unbroken)
    first, second = (read_tree(tmp_path / name / "checkpoint.safetensors", "checkpoint")["state"] for name in "ab")
    torch.testing.assert_close(first["objective"], second["objective"], rtol=0, atol=0)
    torch.testing.assert_close(first["optimizer"]["state"], second["optimizer"]["state"], rtol=0, atol=0)


def test_a_shuffled_loader_files_the_weights_under_the_right_images(noisy_network, few, tmp_path):
    train(noisy_network(), DataLoader(TensorDataset(*few), 16, shuffle=True), SHORT, folder=tmp_path)
    table = read_tree(tmp_path / "checkpoint.safetensors", "checkpoint")["state"]["objective"]
    assert table["classes"][:60, 0].tolist() == few[1].tolist()
    torch.testing.assert_close(table["weights"][:60].sum(1), torch.ones(60))


def test_smoothing_changes_the_weights_and_the_global_generators_are_left_alone(noisy_network, few):
    models = [noisy_network() for _ in range(3)]
    states = torch.get_rng_state(), random.getstate()
    for model, smoothing in zip(models, (0.2, 0.2, 0), strict=True):
        train(model, few, dataclasses.replace(SHORT, smoothing=smoothing), seed=0)
    assert same(models[0], models[1])
    assert not same(models[0], models[2])
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()


def test_the_best_weights_are_kept_when_the_last_are_worse(classifier, few, tmp_path):
    recipe = dataclasses.replace(SHORT, radius=0.03, learning_rate=0.03, epochs=6)
    run = train(classifier, (few[0], few[1].roll(1)), recipe, validation=few, folder=tmp_path, seed=0)
    best = max(run.validations, key=lambda check: check.pgd_accuracy)
    assert run.kept_step == best.step < len(run.losses)
    assert best.pgd_accuracy > run.validations[-1].pgd_accuracy + 0.2
    for model in (classifier, load_network(tmp_path, model=classifier)):
        assert (model(few[0]).argmax(1) == few[1]).double().mean() == best.clean_accuracy


def test_the_schedule_scales_the_users_optimizer(noisy_network, few):
    model, rates = noisy_network(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    recipe = dataclasses.replace(SHORT, schedule="drop", epochs=1)
    train(model, few, recipe, optimizer=optimizer, callback=lambda *_: rates.append(optimizer.param_groups[0]["lr"]))
    assert rates == pytest.approx([0.05, 0.05, 0.005, 0.005])
    assert "momentum_buffer" in optimizer.state[model[0].weight]


def test_divergence_is_reported_and_the_last_checkpoint_stays_sound(classifier, few, tmp_path):
    optimizer = torch.optim.SGD(classifier.parameters(), 1e12)
    with pytest.warns(SaddlecastWarning, match="lower the learning rate"):
        run = train(classifier, few, SHORT, optimizer=optimizer, folder=tmp_path, checkpoint_seconds=0, seed=0)
    assert run.status == "diverged"
    assert all(weight.isfinite().all() for weight in load_network(tmp_path, model=classifier).parameters())


@pytest.mark.parametrize("last", [2, 12])
def test_a_gradient_that_overflows_under_a_finite_loss_is_a_divergence_too(classifier, few, tmp_path, last):
    factors = iter([1] * (last - 1) + [torch.nan] * 2)
    classifier[1].weight.register_hook(lambda slope: slope * next(factors))
    with pytest.warns(SaddlecastWarning, match=f"overflowed after {last} steps"):
        run = train(classifier, few, SHORT, folder=tmp_path, checkpoint_seconds=0, seed=0)
    assert run.status == "diverged"
    assert all(weight.isfinite().all() for weight in load_network(tmp_path, model=classifier).parameters())


def test_an_earlier_run_is_neither_overwritten_nor_resumed_with_other_settings(noisy_network, few, tmp_path):
    train(noisy_network(), few, SHORT, folder=tmp_path, seed=0, callback=lambda *_: True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    other = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    again = {"data": few, "recipe": SHORT, "folder": tmp_path, "resume": True}
    for change, words in [
        ({"resume": False}, "already holds a run"),
        ({"recipe": dataclasses.replace(SHORT, radius=0.2)}, "radius was 0.1 and is now 0.2"),
        ({"data": (few[0], few[1].roll(1))}, "data was"),
        ({"seed": 1}, "seed was 0"),
        ({"model": other}, "another architecture"),
        ({"model": other, "optimizer": torch.optim.SGD(other.parameters())}, "trained with Adam"),
    ]:
        with pytest.raises((ValueError, FileExistsError), match=words):
            train(**{"model": noisy_network()} | again | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_bad_input_is_refused_before_the_first_step(noisy_network, few):
    model, late = noisy_network(), torch.arange(60) == 59
    for change, words in [
        ({"data": (few[0], few[1] + 10 * late)}, "must run from 0 to 9"),
        ({"data": (few[0] + late.view(-1, 1, 1, 1), few[1])}, r"outside \[0, 1\]"),
        ({"validation": (few[0], few[1] - 1)}, "validation labels hold -1"),
        ({"validation": iter([few])}, "iterator"),
        ({"data": iter([few])}, "once for each epoch"),
        ({"optimizer": torch.optim.SGD(noisy_network().parameters())}, "none of this model's"),
        ({"resume": True}, "needs the folder"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            train(model, **{"data": few, "recipe": SHORT} | change)
    assert same(model, noisy_network())


@pytest.mark.parametrize("how", ["no gradients", "evaluation mode", "a frozen block", "not at all"])
def test_a_frozen_batch_norm_keeps_its_statistics(noisy_network, few, how):
    model = noisy_network()
    if how == "no gradients":
        model.eval()[1].requires_grad_(False)
    elif how == "evaluation mode":
        model[1].eval()
    elif how == "a frozen block":
        model = nn.Sequential(
            nn.Sequential(model[0], nn.BatchNorm2d(4, affine=False)).requires_grad_(False), *model[2:]
        )
    else:
        model = nn.Sequential(model.eval())  # A pretrained model comes in evaluation mode.
    train(model, few, dataclasses.replace(SHORT, epochs=0.5), validation=few, validate_every=1)
    (layer,) = (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d))
    assert layer.running_mean.any() == (how == "not at all")


@pytest.mark.parametrize("source", [lambda *pair: pair, TensorDataset, Stream])
@pytest.mark.parametrize("method", ["pgd", "ibp"])
def test_a_last_batch_of_one_is_filled_up_for_a_batch_norm(source, method):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    run = train(
        model, source(torch.rand(17, 4), torch.arange(17) % 3), dataclasses.replace(SHORT, method=method, epochs=1)
    )
    assert (run.status, model[1].num_batches_tracked) == ("ok", 2)


def test_inference_mode_leaves_nothing_that_cannot_be_trained(noisy_network, few, tmp_path):
    model, unbroken, recipe = noisy_network(), noisy_network(), dataclasses.replace(SHORT, epochs=1)
    train(unbroken, few, recipe, seed=0)
    built_in = StridedNet((1, 8, 8))
    with torch.inference_mode():
        data = few[0].clone(), few[1].clone()
        train(model, data, recipe, seed=0, folder=tmp_path / "own", callback=lambda step, _: step == 2)
        train(model, data, recipe, folder=tmp_path / "own", resume=True)
        train(built_in, data, recipe, folder=tmp_path / "built-in", callback=lambda *_: True)
        loaded, made_inside = load_network(tmp_path / "built-in"), noisy_network()
    assert same(model, unbroken)
    assert train(loaded, data, recipe).success
    with pytest.raises(ValueError, match=r"made under torch\.inference_mode"):
        train(made_inside, few, recipe)


def test_the_collapse_of_one_step_training_is_reported():
    class Folded(nn.Module):
        """Right at 0.5 and at distance 0.1 from it, and wrong half way between."""

        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(()))

        def forward(self, x):
            return self.weight * torch.cos((x - 0.499) * 20 * torch.pi)

    data, recipe = (torch.full((32, 1), 0.5), torch.ones(32).long()), Recipe(radius=0.1, method="fgsm", epochs=1)
    with pytest.warns(SaddlecastWarning, match="collapsed by step 1"):
        assert "withstands FGSM but not PGD" in train(Folded(), data, recipe).message


def test_rates_fall_with_fan_in_and_gradients_are_clipped(few):
    recipe = Recipe(radius=0, method="pgd", epochs=0.1, schedule="constant", learning_rate=0.01, precision="float32")
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    before = [weight.detach().clone() for weight in model.parameters()]
    train(model, few, dataclasses.replace(recipe, scale_rates=True))  # Adam's first step has the length of its rate.
    moves = [(weight - old).abs().max().item() for weight, old in zip(model.parameters(), before, strict=True)]
    assert moves == pytest.approx([0.005, 0.01], rel=1e-3)
    before = nn.utils.parameters_to_vector(model.parameters())
    train(model, few, dataclasses.replace(recipe, clip_norm=0.01), optimizer=torch.optim.SGD(model.parameters(), 1))
    assert (nn.utils.parameters_to_vector(model.parameters()) - before).norm().item() == pytest.approx(0.01, rel=1e-3)


def test_augmentation_shifts_and_mirrors():
    image = torch.arange(2 * 8 * 9.0).view(1, 2, 8, 9)
    padded = nn.functional.pad(image, (1, 1, 1, 1), mode="reflect")[0]
    crops = [padded[:, top : top + 8, left : left + 9] for top in range(3) for left in range(3)]
    expected = torch.stack(crops + [crop.flip(2) for crop in crops]).unique(dim=0)
    assert torch.equal(augmented(image.expand(400, -1, -1, -1)).unique(dim=0), expected)


def test_the_paper_recipes_hold_the_papers_settings():
    mnist, cifar = (Recipe.named("paper", dataset=name) for name in ("mnist", "cifar10"))
    assert (mnist.attack_steps, mnist.step_size, mnist.radius, mnist.epochs) == (40, 0.01, 0.4, 100)
    assert mnist.targets is cifar.targets is None
    assert (mnist.smoothing, mnist.averaging, mnist.dual_rate) == (0.2, 0.8, 0.5)
    assert (cifar.attack_steps, cifar.step_size, cifar.radius, cifar.epochs) == (10, 0.007, 0.031, 30)


@pytest.mark.slow
def test_two_processes_over_loopback_end_with_the_same_weights(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    group = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    group["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # Loopback, whatever the host's name resolves to.
    command = [sys.executable, Path(__file__).with_name("worker.py"), tmp_path]
    subprocess.run(command, env=group, check=True)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for weights in (second["unbroken"], first["resumed"], second["resumed"]):
        torch.testing.assert_close(weights, first["unbroken"], rtol=0, atol=0)
    torch.testing.assert_close(first["together"], second["together"], rtol=0, atol=0)
    for case in ("", ", bounded"):
        torch.testing.assert_close(first[f"together{case}"], first[f"alone{case}"], rtol=0, atol=1e-9)


def test_several_processes_never_choose_mps(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert _distributed.resolve_device("auto").type == "cpu"
    with pytest.raises(ValueError, match="cannot share MPS"):
        _distributed.join_group(torch.device("mps"))


@pytest.mark.slow
def test_a_dead_unit_leaves_no_subnormal_moments(few, tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.ReLU(), nn.Linear(4, 10))
    nn.init.ones_(model[1].bias)

    def kill(step, _):
        if step == 1:
            model[1].bias.data[0] = -100

    recipe = dataclasses.replace(SHORT, method="fgsm", epochs=50, betas=(0.6, 0.9))  # 0.6²⁰⁰ is subnormal.
    train(model, few, recipe, callback=kill, folder=tmp_path, seed=0)
    moments = read_tree(tmp_path / "checkpoint.safetensors", "checkpoint")["state"]["optimizer"]["primal"]
    dead, *living = next(iter(moments.values()))["exp_avg"]
    assert not dead.any()
    assert all(unit.any() for unit in living)
