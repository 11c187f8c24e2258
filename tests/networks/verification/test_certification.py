import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from scipy.optimize import linprog
from torch import nn
from torch.nn import functional as F

from saddlecast import SaddlecastWarning
from saddlecast.torch import (
    ConvNet,
    IntervalNet,
    Normalize,
    Recipe,
    ResNet,
    RobustLoss,
    StridedNet,
    certify,
    evaluate,
    pgd,
    train,
)


class Function(nn.Module):
    """A model written as a function of its input and of some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def margins(logits, labels):
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)


def batch_norm():
    layer = nn.BatchNorm2d(4)
    for tensor in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(tensor)
    layer.running_var.uniform_(0.5, 2)
    return layer


def residual_in_place(x, convolution):
    out = convolution(x)
    out += x
    out *= -0.5
    return out.relu_()


ACTIVATIONS = [
    nn.ReLU,
    lambda: Function(lambda x: F.relu6(2 * x, inplace=True) / 2),
    nn.Tanh,
    nn.Sigmoid,
    nn.ELU,
    nn.SELU,
    nn.CELU,
    nn.GELU,
    nn.SiLU,
    nn.Mish,
    nn.Hardswish,
]
ACTIVATIONS += [nn.Hardtanh, nn.Hardsigmoid, nn.Softplus, nn.LogSigmoid, lambda: nn.LeakyReLU(-0.4)]
ACTIVATIONS += [
    lambda: nn.PReLU(init=-0.3),
    lambda: nn.GELU("tanh"),
    lambda: nn.Softplus(2, 1),
    lambda: Function(torch.abs),
]
BLOCKS = [
    *ACTIVATIONS,
    batch_norm,
    nn.Dropout,
    lambda: nn.Conv2d(4, 4, 3, padding=1, groups=2, padding_mode="reflect"),
    lambda: nn.ConvTranspose2d(4, 4, 3, padding=1),
    lambda: nn.MaxPool2d(3, 1, 1),
    lambda: nn.AvgPool2d(3, 1, 1),
    lambda: Normalize(mean=[0.1, 0.2, 0.3, 0.4], std=0.5),
    lambda: Function(residual_in_place, nn.Conv2d(4, 4, 1)),
    lambda: Function(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid() - x.amax(1, keepdim=True) / -3),
    lambda: Function(lambda x: torch.cat([1 - x[:, 2:], -x.chunk(2, 1)[0].transpose(2, 3)], dim=1)),
    lambda: Function(lambda x: F.pad(F.adaptive_avg_pool2d(x, 2), (1, 1, 1, 1), value=0.3).clamp(max=0.4)),
    lambda: Function(lambda x, layer: torch.sub(x @ layer.weight, x.float(), alpha=2), nn.Linear(4, 4)),
]


def check_sound(model, images, radius):
    """No corner, random point or attack has a margin below the proved one. Returns the proved and the clean margins."""
    with torch.no_grad():
        labels = model.eval()(images.clone()).argmax(1)
    proved = torch.from_numpy(certify(model, (images, labels), radius=radius).margins)
    noise = torch.empty(40, *images.shape).uniform_(-radius, radius)
    attacked = pgd(model, images, labels, radius=radius, norm="linf", steps=5)
    points = torch.cat([images[None], attacked[None], images + noise, images + radius * noise.sign()]).clamp(0, 1)
    with torch.no_grad():
        found = margins(model(points.flatten(0, 1)), labels.repeat(len(points))).view(len(points), -1)
    assert (proved <= found).all()
    return proved, found[0]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(BLOCKS), max_size=4), st.sampled_from([0, 1e-3, 0.03, 0.3]), st.integers(0, 1000))
def test_no_point_of_the_ball_breaks_the_bound_of_a_random_network(blocks, radius, seed):
    torch.manual_seed(seed)
    flatten = Function(lambda x: x.contiguous().view(x.size(0), -1))
    model = nn.Sequential(nn.Conv2d(2, 4, 3), *(block() for block in blocks), flatten, nn.Linear(64, 3))
    proved, _ = check_sound(model, torch.rand(4, 2, 6, 6), radius)
    assert proved.isfinite().all()


@pytest.mark.parametrize("block", BLOCKS)
def test_each_rule_is_sound_and_closes_on_the_logits_at_radius_zero(block):
    model, images = nn.Sequential(block(), nn.Flatten(), nn.Linear(64, 3)), torch.rand(3, 4, 4, 4)
    check_sound(model, images, 0.05)
    proved, clean = check_sound(model, images, 0)
    exact = not (isinstance(model[0], nn.Softplus) and model[0].threshold == 1)  # That one jumps.
    assert not exact or (clean - proved).max() < 1e-3


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_is_bounded_by_its_range_on_a_grid(activation):
    layer, centres = activation().double(), torch.linspace(-4, 4, 17, dtype=torch.float64)[:, None]
    values = layer(centres + torch.linspace(-1, 1, 2001)).detach()
    for label, expected in ((1, values.amin(1) + 9), (0, 9 - values.amax(1))):
        model = Function(lambda x, layer, label=label: layer(x.clone()) + 9 * (2 * label - 1), layer)
        proved = certify(model, (centres, torch.full((17,), label)), radius=1, bounds=None).margins
        assert (proved <= expected.numpy()).all()
        np.testing.assert_allclose(proved, expected, atol=0.25 if isinstance(layer, nn.Softplus) else 1e-5)


def exact_margin(model, point, label, radius):
    """The least margin of a network with one hidden layer, by a linear program for each pattern of active units."""
    first, first_bias, second, second_bias = (weight.detach().double().numpy() for weight in model.parameters())
    box, least = list(zip((point - radius).clip(0, 1), (point + radius).clip(0, 1), strict=True)), np.inf
    for active in map(np.array, itertools.product((0, 1), repeat=len(first))):
        row, signs = (second[label] - second[1 - label]) * active, 1 - 2 * active
        result = linprog(row @ first, signs[:, None] * first, -signs * first_bias, bounds=box)
        if result.success:
            least = min(least, result.fun + row @ first_bias + second_bias[label] - second_bias[1 - label])
    return least


def test_an_exact_search_breaks_no_certificate():
    gaps, verdicts = [], set()
    for _ in range(8):
        model, points = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)), torch.rand(2, 3)
        labels = model(points).argmax(1)
        result = certify(model, (points, labels), radius=0.4)
        verdicts |= set(result.certified)
        for point, label, proved in zip(points.double().numpy(), labels, result.margins, strict=True):
            gaps.append(exact_margin(model, point, label, 0.4) - proved)
    assert 0 <= min(gaps) < 1e-4
    assert verdicts == {False, True}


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


@pytest.mark.parametrize("kind", [ConvNet, ResNet, StridedNet])
def test_the_built_in_networks_are_bounded_and_left_as_they_were(kind):
    shape = (1, 4, 4) if kind is ResNet else (1, 16, 16)
    model, images = kind(shape, 3), torch.rand(2, *shape)
    with torch.inference_mode():
        certify(model, (images, torch.tensor([0, 1])), radius=0.01)
    assert model.training
    assert not any(layer.num_batches_tracked for layer in model.modules() if isinstance(layer, nn.BatchNorm2d))
    assert check_sound(model, images, 1e-3)[0].isfinite().all()


def changed_through_a_view(x):
    x = x + 0
    x[:, :1].mul_(-1)
    return x


def under_autocast(x):
    with torch.autocast("cpu"):
        return x @ torch.eye(3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (torch.sin, "`sin`"),
        (nn.LayerNorm(3), "`layer_norm`"),
        (lambda x: x * (x == 0), "`eq`"),
        (lambda x: x * x.isfinite().all(), "`isfinite`"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "`numpy`"),
        (lambda x: x.data, "`data`"),
        (lambda x: x / (1 + x), "`div` with a divisor"),
        (lambda x: torch.div(x, 0.1, rounding_mode="floor"), "`div` with these arguments"),
        (lambda x: x.half().float(), "`half`"),
        (lambda x: x.to(torch.bfloat16).float(), "`to` to a lower precision"),
        (lambda x: x.view(torch.int32).float(), "`view`"),
        (lambda x: F.dropout(x, 0.5), "`dropout` that stays on"),
        (nn.BatchNorm1d(3, track_running_stats=False), "`batch_norm` without running statistics"),
        (lambda x: torch.zeros(x.shape).add_(x), "`add` in place on a constant"),
        (lambda x: -x.softmax(1), "after a softmax"),
        (lambda x: x.softmax(0), "`softmax` except over the classes"),
        (lambda x: torch.ones(len(x), 3), "not computed from the input"),
        (changed_through_a_view, "changed in place through a view"),
        (under_autocast, "autocast"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(function, words):
    model = function if isinstance(function, nn.Module) else Function(function)
    with pytest.raises(ValueError, match=f"bounds cannot follow .*{words}"):
        certify(model, (torch.rand(4, 3), torch.arange(4) % 3), radius=0.1)


@pytest.mark.parametrize("function", [lambda x: x + torch.randn(x.shape), lambda x: x - x.mean(0)])
def test_a_model_that_is_random_or_mixes_its_batch_is_refused(function):
    with pytest.raises(ValueError, match="model random|depends on the rest of its batch"):
        certify(Function(function), (torch.rand(4, 3), torch.arange(4) % 3), radius=0.1)


def test_other_norms_half_precision_and_torchscript_are_refused(classifier, few):
    with pytest.raises(ValueError, match="for norm='linf'"):
        RobustLoss(classifier, radius=0.1, norm="l2", method="ibp")
    with pytest.warns(DeprecationWarning, match="jit"), pytest.raises(ValueError, match="TorchScript"):
        certify(torch.jit.trace(classifier, few[0]), few, radius=0.1)
    with pytest.raises(ValueError, match=r"model\.float\(\)"):
        certify(classifier.bfloat16(), few, radius=0.1)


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


def test_the_training_loss_is_the_worst_case_for_two_classes():
    model, points, labels = nn.Linear(5, 2), torch.randn(6, 5), torch.arange(6) % 2
    worst = points + 0.2 * (model.weight[1 - labels] - model.weight[labels]).sign()
    expected = F.cross_entropy(model(worst), labels)
    loss = RobustLoss(model, radius=0.4, norm="linf", bounds=None, method="ibp")(points, labels, ramp=0.5)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(side, model.weight) for side in (loss, expected)))


@pytest.mark.parametrize("method", ["ibp", "fgsm"])
def test_training_takes_one_logit_in_a_dictionary_and_a_radius_for_each_feature(method):
    """Feature 0 predicts the label best, but the attacker controls it."""
    labels, layer = torch.arange(200) % 2, nn.Linear(2, 1)
    points = (2 * labels[:, None] - 1) + torch.randn(200, 2) * torch.tensor([0.1, 0.5])
    model, threat = Function(lambda x, f: {"logits": f(x)[:, 0]}, layer), {"radius": [1.5, 0], "bounds": None}
    batches = [{"x": x, "y": y} for x, y in zip(points.split(50), labels.split(50), strict=True)]
    train(model, batches, Recipe(method=method, epochs=8, learning_rate=0.2, **threat), validation=batches[:1], seed=0)
    assert certify(model, batches, **threat).certified_accuracy > 0.9


def test_the_training_loss_has_the_gradient_of_finite_differences(noisy_network, few):
    model = noisy_network().double()
    model[4].eval()
    objective = RobustLoss(model, radius=0.05, norm="linf", method="ibp")
    (gradient,), direction = torch.autograd.grad(objective(*few), model[0].weight), torch.randn_like(model[0].weight)
    values = []
    for step in (1e-7, -2e-7):
        model[0].weight.data += step * direction
        values.append(objective(*few).item())
    assert (values[0] - values[1]) / 2e-7 == pytest.approx((gradient * direction).sum().item(), rel=1e-4)


def test_certified_training_gives_proofs_that_attacks_respect(digits):
    model, test = IntervalNet((1, 8, 8), radius=0.1), (digits[0][-200:], digits[1][-200:])
    recipe = Recipe.named("certified", dataset="mnist", radius=0.1, epochs=6, batch_size=64, validations=1)
    run = train(model, (digits[0][:1500], digits[1][:1500]), recipe, validation=test, seed=0)
    proof, attacked = (
        certify(model, test, radius=0.1),
        evaluate(model, test, radius=0.1, norm="linf", targets=1, steps=10),
    )
    assert run.scores == (proof.certified_accuracy,)
    assert proof.certified_accuracy > 0.6
    assert attacked.robust[proof.certified].all()
