"""Models, batches and threats in the forms that users have them."""

import copy
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from saddlecast import SaddlecastWarning
from saddlecast.torch import (
    ConvNet,
    Normalize,
    Recipe,
    attack_each_class,
    certify,
    evaluate,
    fgsm,
    load_network,
    pgd,
    train,
)
from saddlecast.torch._model import Classifier
from saddlecast.torch._threat import ThreatModel

LINF = {"radius": 0.1, "norm": "linf"}
QUICK = LINF | {"steps": 4, "targets": 2}


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.mark.parametrize(
    "form",
    [
        lambda z: {"features": z[:, :3], "logits": z},
        lambda z: {"loss": z.sum(), "out": z},
        lambda z: (z, z.repeat(1, 2), None),
        lambda z: [z[:, :, None].expand(-1, -1, 2), z],
        lambda z: namedtuple("Output", "aux logits")(-z, z),
        lambda z: z[:, :, None, None],
        torch.squeeze,
    ],
)
def test_logits_are_found_in_any_output(classifier, few, form):
    model = nn.Sequential(classifier, Then(form))
    for rows in (1, 20):
        data = few[0][:rows], few[1][:rows]
        assert torch.equal(pgd(model, *data, steps=3, seed=0, **LINF), pgd(classifier, *data, steps=3, seed=0, **LINF))


def test_features_before_the_logits_get_a_warning(classifier, few):
    with pytest.warns(SaddlecastWarning, match=r"widths \[20, 10\]"):
        fgsm(nn.Sequential(classifier, Then(lambda z: (z.repeat(1, 2), z))), *few, **LINF)


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Flatten(0), nn.Sequential(nn.Sigmoid(), nn.Flatten(0))])
def test_one_logit_or_its_sigmoid_has_the_exact_robust_accuracy(ending, recwarn):
    line, points = nn.Linear(5, 1), torch.randn(80, 5)
    logit = line(points).detach()
    data = points, (logit > 0).float()  # A column of floats, as binary cross-entropy takes them.
    result = evaluate(nn.Sequential(line, ending), data, bounds=None, **QUICK)
    np.testing.assert_array_equal(result.robust, logit[:, 0].abs() > 0.1 * line.weight.abs().sum())
    assert 0 < result.robust_accuracy < result.clean_accuracy == 1
    assert ["sigmoid" in text for text in result.warnings] == [True] * isinstance(ending, nn.Sequential)


def test_a_logit_that_happens_to_lie_in_the_unit_interval_is_no_probability():
    model = Then(lambda x: 0.1 + 0.1 * x[:, :1])
    assert evaluate(model, (torch.rand(8, 2), torch.ones(8)), radius=0, norm="linf").clean_accuracy == 1


def test_batches_may_be_dictionaries(classifier, few):
    rows = [{"id": "a", "pixel_values": image, "label": int(label)} for image, label in zip(*few, strict=True)]
    expected = evaluate(classifier, few, **QUICK).accuracies
    assert evaluate(classifier, DataLoader(rows, 60), **QUICK).accuracies == expected
    with pytest.raises(ValueError, match="put the data set in a DataLoader"):
        evaluate(classifier, rows, **QUICK)
    with pytest.raises(ValueError, match="has the keys 'scan', 'label'"):
        evaluate(classifier, [{"scan": few[0], "label": few[1]}], **QUICK)


@pytest.mark.parametrize(("norm", "order"), [("linf", 1), ("l2", 2)])
@pytest.mark.parametrize("radius", [[0.5, 0.0, 0.1], [[[0.2, 0.4]]]])
def test_radii_for_each_channel_or_column_reach_the_optimum_of_a_linear_model(norm, order, radius):
    model, points = nn.Sequential(nn.Flatten(), nn.Linear(18, 2)), torch.randn(4, 3, 3, 2)
    attacked, _ = attack_each_class(model, points, [0] * 4, radius=radius, norm=norm, bounds=None)
    radii = torch.tensor(radius)
    radii = (radii.view(3, 1, 1) if radii.ndim == 1 else radii).expand(3, 3, 2).flatten()
    normal, moves = model[1].weight.detach().diff(dim=0)[0], (attacked[:, 0] - points).flatten(1)
    torch.testing.assert_close(moves @ normal, (radii * normal).norm(order).expand(4))
    assert not moves[:, radii == 0].any()


def test_normalised_images_with_their_own_bounds_and_radii_are_attacked_as_raw_ones_are():
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(48, 3)), torch.rand(9, 3, 4, 4)
    mean, std, labels = torch.tensor([0.5, 0.4, 0.2]), torch.tensor([0.2, 0.3, 0.5]), torch.arange(9) % 3
    normalize = Normalize(mean=mean.tolist(), std=std.tolist())
    raw = fgsm(nn.Sequential(normalize, model), images, labels, **LINF)
    threat = {"radius": 0.1 / std, "norm": "linf", "bounds": (-mean / std, (1 - mean) / std)}
    torch.testing.assert_close(fgsm(model, normalize(images), labels, **threat), normalize(raw))


def test_apgd_keeps_to_bounds_and_radii_for_each_feature():
    pytest.importorskip("pyautoattack")
    model, widths = nn.Linear(4, 2), torch.tensor([1.0, 5.0, 0.5, 2.0])
    points, radii = torch.rand(100, 4) * widths, torch.tensor([0.3, 0.2, 0.4, 0.1])
    normal = model.weight.detach().diff(dim=0)[0]
    model.bias.data = torch.tensor([(points @ normal).median(), 0])
    labels = model(points).argmax(1)
    worst = (points + radii * normal.sign() * (1 - 2 * labels[:, None])).clamp(0 * widths, widths)
    result = evaluate(model, (points, labels), radius=radii, norm="linf", bounds=(0, widths), attacks=["apgd"])
    assert 0.2 < result.accuracies["apgd"] == (model(worst).argmax(1) == labels).double().mean() < 0.9


def exported(model, images, **options):
    return torch.export.export(model.eval(), (images,), **options).module()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model, x: exported(model, x[:7]),
        lambda model, x: nn.Sequential(exported(model, x, dynamic_shapes=({0: torch.export.Dim("n", min=2)},))),
        lambda model, x: torch.jit.script(model),
        lambda model, x: nn.DataParallel(torch.compile(model, backend="eager")),
    ],
)
def test_wrapped_models_give_the_figures_of_the_plain_one(classifier, few, wrap):
    data = few[0][:17], few[1][:17]
    wrapped = evaluate(wrap(copy.deepcopy(classifier), few[0]), data, batch_size=16, **QUICK)
    assert wrapped.accuracies == evaluate(classifier, data, batch_size=16, **QUICK).accuracies


def test_a_model_made_in_inference_mode_is_attacked_alike(classifier, few):
    with torch.inference_mode():
        frozen = copy.deepcopy(classifier)
    assert torch.equal(fgsm(frozen, *few, **LINF), fgsm(classifier, *few, **LINF))


def test_the_layout_of_the_images_changes_nothing():
    model, images = nn.Sequential(nn.Conv2d(3, 2, 2), nn.Flatten(), nn.Linear(18, 3)), torch.rand(30, 3, 4, 4)
    labels, mirrored = model(images).argmax(1), images.flip(3).numpy()
    layouts = images, images.to(memory_format=torch.channels_last), mirrored[..., ::-1]
    first, *others = (evaluate(model, (each, labels), **QUICK | {"steps": 1}).robust for each in layouts)
    assert all((first == other).all() for other in others)
    assert torch.equal(*(pgd(model, each, labels, steps=1, step_size=0.1, seed=0, **LINF) for each in layouts[:2]))


def test_code_that_assumes_the_usual_strides_gets_them():
    images = torch.rand(20, 3, 4, 4)
    model = Then(lambda x: x.as_strided((len(x), 3), (48, 16)))  # The first pixel of each channel.
    assert evaluate(model, (images, model(images).argmax(1)), radius=0, norm="linf").clean_accuracy == 1


def test_a_view_that_only_training_takes_is_survived():
    class Auxiliary(nn.Conv2d):
        def forward(self, images):
            features = super().forward(images)
            return (features.view(len(images), -1) if self.training else features.flatten(1))[:, :2]

    data = torch.rand(4, 3, 4, 4), torch.arange(4) % 2
    assert train(Auxiliary(3, 2, 2), data, Recipe(radius=0.1, epochs=1, method="pgd", attack_steps=1)).success


def test_answers_that_depend_on_the_batch_get_a_warning(few):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10, track_running_stats=False))
    with pytest.warns(SaddlecastWarning, match="rest of its batch"):
        evaluate(model, (few[0][:6], model(few[0][:6]).argmax(1)), **QUICK)


def test_a_recurrent_model_is_attacked_without_cudnn():
    seen = set()
    last_state = Then(lambda output: seen.add(torch.backends.cudnn.enabled) or output[0][:, -1])
    fgsm(nn.Sequential(nn.GRU(3, 2, batch_first=True), last_state), torch.rand(2, 4, 3), [0, 1], **LINF)
    assert (seen, torch.backends.cudnn.enabled) == ({False}, True)


def test_float64_is_cast_before_it_goes_to_mps(monkeypatch):
    monkeypatch.setattr(Classifier, "device", torch.device("mps"))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, **_: (device.type, tensor.dtype))
    classifier = Classifier(nn.Identity(), ThreatModel(0.1, "linf", None))
    assert classifier.placed(torch.ones(1, 1).double()) == ("mps", torch.float32)


@pytest.mark.parametrize(
    ("norm", "shape"),
    [("linf", (1, 8, 8)), ("linf", (6,)), *(("l2", shape) for shape in [(3, 32, 48), (1, 14, 14), (1, 1, 9), (2, 7)])],
)
def test_square_breaks_a_model_with_no_gradient_on_inputs_of_any_shape(norm, shape, recwarn):
    pytest.importorskip("pyautoattack")
    seen = []
    model, points = (
        Then(lambda x: seen.append(x) or 1000 * (0.502 - x.detach().flatten(1).amax(1))),
        torch.full((2, *shape), 0.5),
    )
    result = evaluate(model, (points, [1, 1]), radius=0.2, norm=norm, attacks=["autoattack"])
    assert result.accuracies == {"clean": 1, "autoattack": 0}
    assert (torch.cat(seen) - 0.5).flatten(1).norm(2 if norm == "l2" else torch.inf, dim=1).max() <= 0.2 + 1e-5


def test_autoattack_leaves_the_debugger_and_every_gpu_as_they_were(monkeypatch):
    pytest.importorskip("pyautoattack")
    states, before = ["first", "second"], sys.gettrace()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: states[device])
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: states.__setitem__(device, state))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: states.__setitem__(slice(2), [seed] * 2))
    sys.settrace(trace := lambda *_: None)
    try:
        evaluate(Then(lambda x: x - 0.45), (torch.full((1, 1), 0.5), [1]), attacks=["apgd"], **LINF)
        assert sys.gettrace() is trace
    finally:
        sys.settrace(before)
    assert states == ["first", "second"]


@pytest.mark.slow
def test_weights_load_whichever_side_is_compiled_or_parallel_and_with_their_versions(tmp_path):
    class Versioned(nn.Sequential):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            assert metadata["version"] == 2
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    def compiled(model):
        return torch.compile(model, backend="eager")

    data, recipe = (torch.rand(4, 1, 16, 16), torch.arange(4)), Recipe(radius=0, epochs=1, method="pgd")
    trained = Versioned(nn.Flatten(), compiled(nn.Linear(256, 4)))
    train(nn.DataParallel(trained), data, recipe, folder=tmp_path / "own")
    for model in (Versioned(nn.Flatten(), nn.Linear(256, 4)), compiled(Versioned(nn.Flatten(), nn.Linear(256, 4)))):
        assert torch.equal(load_network(tmp_path / "own", model=model)(data[0]), trained(data[0]))
    train(compiled(built_in := ConvNet((1, 16, 16), 4)), data, recipe, folder=tmp_path / "built-in")
    assert torch.equal(load_network(tmp_path / "built-in")(data[0]), built_in(data[0]))


@pytest.mark.parametrize("method", ["smoothed-gda", "pgd", "ibp"])
@pytest.mark.slow
def test_training_takes_dictionaries_one_logit_and_a_radius_for_each_feature(method, tmp_path):
    # The first feature is the clearer sign of the class, but the attack can flip it. It cannot touch the second.
    labels = torch.arange(200) % 2
    points = (2 * labels[:, None] - 1) * torch.tensor([1.0, 0.3]) + 0.03 * torch.randn(200, 2)
    loader = DataLoader([{"x": x, "y": y} for x, y in zip(points, labels.float(), strict=True)], 20)
    model = nn.Sequential(nn.Linear(2, 1), Then(lambda z: {"out": z[:, 0]}))
    threat = {"radius": [1.5, 0], "norm": "linf", "bounds": ([-3, -1], [3, 1])}
    recipe = Recipe(**threat, method=method, epochs=4, learning_rate=0.2, attack_steps=2, precision="float32")
    held_out = DataLoader(loader.dataset, 200)
    train(model, loader, recipe, validation=held_out, folder=tmp_path, seed=0)
    assert train(model, loader, recipe, validation=held_out, folder=tmp_path, resume=True).recipe == recipe
    assert certify(model, loader, **threat).certified_accuracy == 1


def test_an_exported_model_can_be_trained(digits):
    model = exported(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), digits[0][:50])
    train(
        model,
        (digits[0][:520], digits[1][:520]),
        Recipe(radius=0.01, epochs=2, method="pgd", learning_rate=0.1),
        seed=0,
    )
    assert evaluate(model, (digits[0][-50:], digits[1][-50:]), radius=0, norm="linf").clean_accuracy > 0.7
