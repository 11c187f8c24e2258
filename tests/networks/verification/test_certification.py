import itertools
import json

import numpy as np
import pandas as pd
import pytest
import torch
from random_networks import ACTIVATIONS, Function, margins
from torch import nn
from torch.nn import functional as F

from saddlecast import SaddlecastWarning
from saddlecast.torch import (
    ConvNet,
    ResNet,
    StridedNet,
    certify,
    evaluate,
    pgd,
)
from saddlecast.torch._verification.bounds.query import BOUNDS, crown_bound


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_is_bounded_by_its_range_on_a_grid(activation):
    layer, centres = activation().double(), torch.linspace(-4, 4, 17, dtype=torch.float64)[:, None]
    values = layer(centres + torch.linspace(-1, 1, 2001)).detach()
    for label, expected in ((1, values.amin(1) + 9), (0, 9 - values.amax(1))):
        model = Function(lambda x, layer, label=label: layer(x.clone()) + 9 * (2 * label - 1), layer)
        proved = certify(model, (centres, torch.full((17,), label)), radius=1, bounds=None).margins
        assert (proved <= expected.numpy()).all()
        np.testing.assert_allclose(proved, expected, atol=0.25 if isinstance(layer, nn.Softplus) else 1e-5)


@pytest.mark.parametrize(
    ("radius", "bounds"), [(0.1, None), (0.3, (0, 1)), ([0.3, 0, 0.1, 0.2, 0.05], ([0, 0, -1, -1, 0], [1, 2, 1, 2, 1]))]
)
def test_the_bound_is_exact_on_one_linear_layer(radius, bounds):
    model, points, labels = nn.Linear(5, 4), torch.rand(30, 5), torch.arange(30) % 4
    corners = points[:, None] + torch.tensor(radius) * torch.tensor(list(itertools.product((-1, 1), repeat=5)))
    corners = corners if bounds is None else corners.clamp(*map(torch.tensor, bounds))
    exact = margins(model(corners.flatten(0, 1)), labels.repeat_interleave(32)).view(30, 32).amin(1).detach()
    result = certify(model, (points, labels), radius=radius, bounds=bounds, batch_size=7)
    np.testing.assert_allclose(result.margins, exact, atol=1e-5)
    assert result.certified_accuracy == (exact > 0).double().mean()
    assert result.clean_accuracy == (model(points).argmax(1) == labels).double().mean()


def test_a_narrow_spike_that_attacks_miss_is_not_certified():
    def spiked(x):
        return torch.cat([1 + 1e-3 * x, 2 * F.relu(1 - 1e6 * (x - 0.53125).abs())], dim=1)

    model, data = Function(spiked), (torch.tensor([[0.5], [0.2]]), torch.tensor([0, 0]))
    assert model(torch.tensor([[0.53125]])).argmax() == 1
    assert evaluate(model, data, radius=0.1, norm="linf").robust_accuracy == 1
    assert certify(model, data, radius=0.1).certified.tolist() == [False, True]


@pytest.mark.parametrize("identity", [lambda x: (x + 2.0**24) - 2.0**24, lambda x: x + (1.2 - x) * 1e30 * 1e30 * 0])
def test_rounding_and_overflow_in_the_models_own_precision_are_allowed_for(identity):
    model, point, label = Function(lambda x: identity(x) - 0.5), torch.tensor([[1.2]]), torch.tensor([1])
    assert not model(point - 0.3) > 0
    assert not certify(model, (point, label), radius=0.3, bounds=None).certified
    assert certify(model, (point.double(), label), radius=0.3, bounds=None).certified


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ConvNet, ResNet, StridedNet])
def test_the_built_in_networks_are_bounded_and_left_as_they_were(kind):
    shape = (1, 4, 4) if kind is ResNet else (1, 16, 16)
    model, images = kind(shape, 3), torch.rand(2, *shape)
    with torch.inference_mode():
        certify(model, (images, torch.tensor([0, 1])), radius=0.01)
    assert model.training
    assert not any(layer.num_batches_tracked for layer in model.modules() if isinstance(layer, nn.BatchNorm2d))
    labels = model.eval()(images).argmax(1)
    proved = certify(model, (images, labels), radius=1e-3).margins
    attacked = pgd(model, images, labels, radius=1e-3, norm="linf", steps=5)
    assert np.isfinite(proved).all()
    assert (proved <= margins(model(attacked), labels).detach().numpy()).all()


@pytest.mark.slow
def test_wrapped_models_and_other_outputs_and_batches_get_the_same_certificate(classifier, few):
    expected = certify(classifier, few, radius=0.02)
    assert 0.1 < expected.certified_accuracy < expected.clean_accuracy
    batches = [{"pixel_values": x, "labels": y} for x, y in zip(*(part.split(59) for part in few), strict=True)]
    for model in (
        Function(lambda x, net: {"features": x, "logits": net(x)}, classifier),
        Function(lambda x, net: (F.log_softmax(net(x).squeeze(), dim=1), x), classifier),
        torch.export.export(classifier, (few[0][:8],)).module(),
        nn.Sequential(torch.compile(classifier, backend="eager")),
    ):
        np.testing.assert_allclose(certify(model, batches, radius=0.02).margins, expected.margins, atol=1e-9)


def test_one_logit_is_certified_by_its_sign_with_or_without_a_sigmoid():
    layer, points, labels = nn.Linear(4, 1), torch.randn(20, 4), torch.arange(20) % 2
    exact = ((2 * labels - 1) * layer(points)[:, 0] - 0.2 * layer.weight.abs().sum()).detach()
    options = {"data": (points, labels), "radius": 0.2, "bounds": None}
    np.testing.assert_allclose(certify(Function(lambda x, f: f(x)[:, 0], layer), **options).margins, exact, atol=1e-4)
    with pytest.warns(SaddlecastWarning, match="sigmoid"):
        np.testing.assert_allclose(certify(nn.Sequential(layer, nn.Sigmoid()), **options).margins, exact, atol=1e-3)


@pytest.mark.parametrize(
    "probability",
    [
        lambda z: z.sigmoid().clamp(1e-6, 1 - 1e-6),
        lambda z: 1 - (-z).sigmoid(),
        lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2,
        lambda z: z.sigmoid().detach(),
        F.hardsigmoid,
    ],
)
def test_a_single_probability_is_judged_by_a_half_however_it_is_computed(probability):
    """Taken for a logit it is always positive, and every row of class 1 would be proved at any radius."""
    data = torch.tensor([[0.9], [0.1], [-0.1], [-0.9]]), torch.tensor([1, 1, 0, 0])
    with pytest.warns(SaddlecastWarning, match="probabilities"):
        proof = certify(Function(probability), data, radius=0.2, bounds=None)
    assert proof.clean_accuracy == 1
    assert proof.certified.tolist() == [True, False, False, True]


@pytest.mark.parametrize("logit", [torch.tanh, lambda z: z.sigmoid() - 0.5, lambda z: z * z.sigmoid()])
def test_a_bounded_logit_is_not_taken_for_a_probability(logit):
    assert certify(Function(logit), (torch.tensor([[0.3]]), torch.tensor([1])), radius=0.01).certified.all()


def test_the_bound_is_exact_on_one_linear_layer_in_l2():
    model, points, labels = nn.Linear(5, 2), torch.randn(9, 5), torch.arange(9) % 2
    radius = torch.tensor([0.3, 0, 0.1, 0.2, 0.5])
    exact = margins(model(points), labels) - ((model.weight[0] - model.weight[1]) * radius).norm()
    proved = certify(model, (points, labels), radius=radius, norm="l2", bounds=None).margins
    np.testing.assert_allclose(proved, exact.detach(), atol=1e-5)


def test_an_l2_ball_is_cut_by_the_bounds():
    """Only the first input can fall. So the least margin is 1 − 0.5, where the whole ball would give 1 − 0.5·√3."""
    model = Function(lambda x: x.sum(1))
    proof = certify(model, (torch.tensor([[1.0, 0, 0]]), torch.tensor([1])), radius=0.5, norm="l2")
    assert proof.margins == pytest.approx([0.5], abs=1e-5)


@pytest.mark.slow
def test_a_deep_float32_resnet_is_proved_at_a_small_radius():
    model, images = ResNet((1, 4, 4), 3).eval(), torch.rand(2, 1, 4, 4)
    proof = certify(model, (images, model(images).argmax(1)), radius=1e-3)
    assert proof.certified.all()
    assert not proof.limited_by_rounding


def test_the_result_says_when_rounding_alone_defeats_the_proofs():
    model, images = Function(lambda x: ((x + 2.0**22) - 2.0**22) * 3), torch.tensor([[0.9, 0.0]] * 3)
    labels = torch.zeros(3, dtype=torch.long)
    single = certify(model, (images, labels), radius=0.01)
    assert single.unknown.all()
    assert "model.double()" in single.message
    assert certify(model, (images.double(), labels), radius=0.01).certified.all()
    assert not certify(model, (images.double(), labels), radius=0.7).limited_by_rounding


def test_a_certificate_saves_each_rows_verdict_and_the_counterexamples(tmp_path):
    model = nn.Identity()
    images, labels = torch.tensor([[0.9, 0.2], [0.6, 0.5], [0.1, 0.8]]), torch.tensor([0, 0, 0])
    for time_limit, verdicts in ((None, ["proved", "unknown", "broken"]), (60, ["proved", "broken", "broken"])):
        proof = certify(model, (images, labels), radius=0.2, time_limit=time_limit)
        proof.save(tmp_path)
        table = pd.read_csv(tmp_path / "verdicts.csv")
        assert table["verdict"].tolist() == verdicts
        np.testing.assert_allclose(table["margin"], proof.margins)
        summary = json.loads((tmp_path / "certificate.json").read_text(encoding="utf-8"))
        assert (summary["radius"], summary["proved"], summary["broken"]) == (0.2, 1, verdicts.count("broken"))
        with np.load(tmp_path / "counterexamples.npz") as saved:
            assert saved["rows"].tolist() == np.flatnonzero(proof.broken).tolist()
            assert (model(torch.tensor(saved["inputs"])).argmax(1) == 1).all()
        assert np.isnan(proof.counterexamples[~proof.broken]).all()


@pytest.mark.parametrize("time_limit", [0, -1, float("nan"), "long"])
def test_a_bad_time_limit_is_refused(time_limit):
    with pytest.raises((ValueError, TypeError), match="time_limit"):
        certify(nn.Identity(), (torch.rand(2, 2), torch.tensor([0, 1])), radius=0.1, time_limit=time_limit)


def test_probabilities_are_certified_with_or_without_a_softmax():
    data = torch.tensor([[0.9, 0.1], [0.55, 0.45]]), torch.tensor([0, 0])
    for model, scale in ((nn.Identity(), 1), (Function(lambda x: (200 * x).softmax(1)), 200)):
        with pytest.warns(SaddlecastWarning, match="probabilities"):
            np.testing.assert_allclose(certify(model, data, radius=0.1).margins / scale, [0.6, -0.1], atol=1e-5)


@pytest.mark.slow
def test_a_large_network_skips_only_rows_that_crown_would_not_prove(monkeypatch):
    layers = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 12 * 12, 20)]
    model, images = nn.Sequential(*layers, nn.ReLU(), nn.Linear(20, 2)), torch.rand(4, 1, 16, 16)
    data = images, model(images).argmax(1)
    radii = (0.01, 0.02, 0.04, 0.3)
    guessed = np.array([certify(model, data, radius=radius).margins for radius in radii])
    monkeypatch.setitem(BOUNDS, "crown", crown_bound)
    full = np.array([certify(model, data, radius=radius).margins for radius in radii])
    assert 0 < (full > 0).sum() == (guessed > 0).sum()
    assert (guessed[-1] < full[-1]).all()
