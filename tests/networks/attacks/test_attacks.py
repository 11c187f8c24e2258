import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from saddlecast import SaddlecastWarning
from saddlecast.torch import ConvNet, Normalize, attack_each_class, fgsm, pgd

LINF = {"radius": 0.1, "norm": "linf"}


def accuracy(model, images, labels):
    return (model(images).argmax(1) == labels).float().mean().item()


def test_fgsm_follows_the_gradient_of_the_cross_entropy(classifier, few):
    images, labels = few[0].double().requires_grad_(), few[1]
    (slope,) = torch.autograd.grad(cross_entropy(classifier.double()(images), labels), images)
    torch.testing.assert_close(fgsm(classifier, images, labels, **LINF), (images + 0.1 * slope.sign()).clamp(0, 1))


@pytest.mark.parametrize(("norm", "order"), [("linf", 1), ("l2", 2)])
def test_each_targeted_attack_reaches_the_optimum_of_a_linear_model(norm, order):
    model, points, labels = nn.Linear(6, 4), torch.randn(9, 6), torch.arange(9) % 4
    attacked, classes = attack_each_class(model, points, labels, radius=0.5, norm=norm, bounds=None, batch_size=4)
    normals = (model.weight[classes] - model.weight[labels, None]).detach()
    gains = ((attacked - points[:, None]) * normals).sum(2)
    torch.testing.assert_close(gains, 0.5 * normals.norm(order, dim=2))
    assert torch.cat([classes, labels[:, None]], 1).sort().values.tolist() == [[0, 1, 2, 3]] * 9
    assert (model(points).gather(1, classes).diff() <= 0).all()


@given(
    attack=st.sampled_from([fgsm, pgd]),
    norm=st.sampled_from(["linf", "l2"]),
    radius=st.floats(0, 1),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
    shape=st.sampled_from([(5,), (2, 3), (3, 2, 2)]),
)
def test_attacked_images_stay_in_the_ball_and_the_bounds(attack, norm, radius, dtype, shape):
    images = (3 * torch.randn(6, *shape)).clamp(-1, 2).to(dtype)
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 3)).to(dtype)
    before = images.clone()
    attacked = attack(model, images, model(images).argmax(1), radius=radius, norm=norm, bounds=(-1, 2))
    moves = (attacked.double() - images.double()).flatten(1)
    assert attacked.dtype == dtype
    assert moves.norm(torch.inf if norm == "linf" else 2, dim=1).max() <= radius + 1e-6
    assert -1 <= attacked.min() <= attacked.max() <= 2
    assert torch.equal(images, before)


@pytest.mark.parametrize("threat", [LINF, {"radius": 0.45, "norm": "l2"}])
def test_steps_and_restarts_strengthen_the_attack(classifier, digits, threat):
    data = digits[0][-400:], digits[1][-400:]
    once, often = (pgd(classifier, *data, steps=1, restarts=n, seed=0, batch_size=400, **threat) for n in (1, 8))
    assert accuracy(classifier, often, data[1]) < accuracy(classifier, once, data[1])
    full, single = pgd(classifier, *data, **threat), fgsm(classifier, *data, **threat)
    assert 0.05 < accuracy(classifier, full, data[1]) < accuracy(classifier, single, data[1])


def test_a_seed_repeats_the_attack_and_leaves_the_global_generator_alone(classifier, few):
    state = torch.get_rng_state()
    first, again, other = (pgd(classifier, *few, steps=2, seed=seed, **LINF) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_the_attack_runs_in_evaluation_mode_and_restores_every_layer(noisy_network, few):
    model = noisy_network().train()
    model[4].eval()
    modes = [module.training for module in model.modules()]
    attacked = fgsm(model, *few, **LINF)
    with pytest.raises(ValueError, match="labels hold 19"):
        fgsm(model, few[0], few[1] + 10, **LINF)
    assert [module.training for module in model.modules()] == modes
    assert model[1].num_batches_tracked == 0
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert torch.equal(attacked, fgsm(model.eval(), *few, **LINF))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_attacks_work_where_gradients_are_switched_off(classifier, few, mode):
    with mode():
        inside = pgd(classifier, few[0].clone(), few[1].clone(), steps=3, seed=0, **LINF)
    assert torch.equal(inside, pgd(classifier, *few, steps=3, seed=0, **LINF))


def test_rounding_errors_at_the_bounds_pass_and_normalised_images_do_not(classifier, few):
    assert fgsm(classifier, few[0] - 3e-8, few[1], **LINF).min() == 0
    with pytest.raises(ValueError, match=r"outside \[0, 1\].*Normalize"):
        fgsm(classifier, (few[0] - 0.3) / 0.4, few[1], **LINF)


def test_normalising_twice_gets_a_warning(classifier, few):
    once = nn.Sequential(Normalize(mean=0.3, std=0.4), classifier)
    with pytest.warns(SaddlecastWarning, match="normalised twice"):
        fgsm(nn.Sequential(Normalize(mean=0.3, std=0.4), once), *few, **LINF)
    with pytest.warns(SaddlecastWarning, match="normalised twice"):
        fgsm(once, (few[0] - 0.3) / 0.4, few[1], bounds=(-0.75, 1.75), **LINF)


def test_probabilities_are_attacked_as_their_logits_are(classifier, few):
    with pytest.warns(SaddlecastWarning, match="probabilities"):
        attacked = fgsm(nn.Sequential(classifier.double(), nn.Softmax(1)), *few, **LINF)
    torch.testing.assert_close(attacked, fgsm(classifier, *few, **LINF))


def test_huge_logits_do_not_hide_the_gradient(classifier, few):
    expected = accuracy(classifier, pgd(classifier, *few, **LINF), few[1])
    for weight in classifier[-1].parameters():
        weight.data *= 1e4
    assert accuracy(classifier, pgd(classifier, *few, **LINF), few[1]) <= expected + 0.02


def test_mixed_precision_is_kept_and_the_next_training_pass_has_gradients(classifier, few):
    seen = set()
    classifier[-1].register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        loss = cross_entropy(classifier(pgd(classifier, *few, steps=2, **LINF)), few[1])
    loss.backward()
    assert classifier[1].weight.grad.abs().sum() > 0
    assert pgd(classifier.bfloat16(), *few, steps=2, **LINF).dtype == torch.float32
    assert seen == {torch.bfloat16}


def test_a_model_that_flattens_with_view_and_works_in_place_is_attacked_alike(few):
    class Awkward(nn.Sequential):
        def forward(self, images):
            return self[2](self[0](images.mul_(1)).view(len(images), -1))

    layers = nn.Conv2d(1, 3, 3), nn.Flatten(), nn.Linear(108, 10)
    torch.testing.assert_close(fgsm(Awkward(*layers), *few, **LINF), fgsm(nn.Sequential(*layers), *few, **LINF))


@given(
    kernel=st.tuples(*[st.integers(1, 4)] * 2), padding=st.tuples(*[st.integers(0, 2)] * 2), stride=st.integers(1, 2)
)
def test_fgsm_follows_autograd_through_any_convolution(kernel, padding, stride):
    layers = nn.Conv2d(1, 5, kernel, stride, padding), nn.ELU(inplace=True), nn.Flatten(), nn.LazyLinear(2)
    model, images = nn.Sequential(*layers), torch.rand(3, 1, 6, 7, requires_grad=True)
    (slope,) = torch.autograd.grad(model(images).diff().sum(), images)
    moves = fgsm(model, images, [0, 0, 0], radius=1, norm="l2", bounds=None) - images
    torch.testing.assert_close(moves, slope / slope.flatten(1).norm(dim=1).view(3, 1, 1, 1))
    assert not model[0]._forward_hooks


def test_an_attack_that_cannot_reach_the_edge_gets_a_warning(classifier, few):
    with pytest.warns(SaddlecastWarning, match="cannot reach the edge"):
        pgd(classifier, *few, steps=4, step_size=0.01, **LINF)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"radius": 8}, "write 0.03137"),
        ({"radius": -1}, "radius must be at least 0"),
        ({"norm": "Linf"}, "Did you mean 'linf'"),
        ({"bounds": (1, 0)}, "low below high"),
        ({"images": torch.full((2, 64), 255.0)}, "Divide 8-bit pixels"),
        ({"images": torch.ones(2, 64, dtype=torch.uint8)}, "floating point"),
        ({"images": torch.full((2, 64), torch.nan)}, "NaN"),
        ({"images": torch.ones(0, 64)}, "one image or more"),
        ({"labels": torch.eye(2)}, "argmax"),
        ({"labels": torch.tensor([0, -1])}, "labels hold -1"),
        ({"labels": torch.tensor([1, -1])}, "labels > 0"),
        ({"labels": torch.tensor([0.5, 1])}, "whole numbers"),
        ({"labels": ["cat", "dog"]}, "labels must be a tensor or an array of numbers"),
        ({"labels": torch.ones(2, 3)}, r"shape is \(2, 3\).$"),
        ({"images": -torch.ones(2, 64)}, "bounds=None"),
        ({"images": torch.ones(2, 64, dtype=torch.long)}, "Convert them with float"),
        ({"radius": [0.1, 0.2]}, "does not fit inputs of shape"),
        ({"bounds": (0, [1] * 63 + [0.5])}, r"Input \[63\] ranges from 1 to 1, outside bounds \[0, 0.5\]"),
        ({"model": nn.Unflatten(1, (8, 8))}, r"logits of shape \(2, classes\)"),
        ({"model": nn.Threshold(2, torch.nan)}, "returns NaN"),
        ({"model": torch.relu}, "torch.nn.Module"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named(classifier, change, words):
    arguments = {"model": classifier, "images": torch.ones(2, 64), "labels": torch.tensor([0, 1])} | LINF
    with pytest.raises((ValueError, TypeError), match=words):
        pgd(**arguments | change)


def test_the_convnet_has_the_papers_layers():
    shapes = [tuple(weight.shape) for weight in ConvNet().parameters() if weight.ndim > 1]
    assert shapes == [(20, 1, 5, 5), (50, 20, 5, 5), (500, 800), (10, 500)]
    assert ConvNet((3, 17, 30), 4)(torch.rand(2, 3, 17, 30)).shape == (2, 4)
