"""Interval training."""

import pytest
import torch
from random_networks import BLOCKS, Function
from torch import nn
from torch.nn import functional as F

from saddlecast.torch import IntervalNet, Recipe, RobustLoss, certify, evaluate, train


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


@pytest.mark.slow
def test_certified_training_gives_proofs_that_attacks_respect(digits):
    model, test = IntervalNet((1, 8, 8), radius=0.1), (digits[0][-100:], digits[1][-100:])
    recipe = Recipe.named("certified", dataset="mnist", radius=0.1, epochs=4, batch_size=64, validations=1)
    run = train(model, (digits[0][:1500], digits[1][:1500]), recipe, validation=test, seed=0)
    proof, attacked = (
        certify(model, test, radius=0.1),
        evaluate(model, test, radius=0.1, norm="linf", targets=1, steps=10),
    )
    assert 0.6 < run.scores[0] <= proof.certified_accuracy
    assert attacked.robust[proof.certified].all()


@pytest.mark.parametrize("block", BLOCKS)
def test_at_radius_zero_the_loss_and_its_gradient_are_the_plain_ones(block):
    model = nn.Sequential(nn.Conv2d(2, 4, 1), block(), nn.Flatten(), nn.Linear(64, 3)).double()
    if isinstance(model[1], nn.Dropout | nn.Softplus):  # One is random, and the other is bounded without its threshold.
        model[1] = nn.Softplus()
    images, labels = torch.rand(5, 2, 4, 4, dtype=torch.float64), torch.arange(5) % 3
    weights = list(model.parameters())
    plain = F.cross_entropy(model(images), labels)
    bounded = RobustLoss(model, radius=0, norm="linf", method="ibp")(images, labels)
    torch.testing.assert_close(bounded, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights, allow_unused=True) for loss in (bounded, plain)))


@pytest.mark.parametrize("hold", [lambda x, layer: layer(x).detach(), torch.no_grad()(lambda x, layer: layer(x))])
def test_layers_behind_detach_or_no_grad_get_no_gradient(hold):
    backbone, head = nn.Linear(4, 8), nn.Linear(8, 2)
    model = nn.Sequential(Function(hold, backbone), nn.ReLU(), head)
    RobustLoss(model, radius=0.01, norm="linf", method="ibp")(torch.rand(6, 4), torch.arange(6) % 2).backward()
    assert backbone.weight.grad is None
    assert head.weight.grad.any()


def test_a_custom_autograd_function_is_refused_in_training_too():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

    model = nn.Sequential(nn.Linear(4, 2), Function(Reversed.apply))
    with pytest.raises(ValueError, match="`Reversed`, a custom autograd Function"):
        RobustLoss(model, radius=0.01, norm="linf", method="ibp")(torch.rand(6, 4), torch.arange(6) % 2)


def test_data_parallel_is_recorded_without_its_scatter():
    layer, batch = nn.Linear(4, 2), (torch.rand(6, 4), torch.arange(6) % 2)
    parallel = nn.DataParallel(layer)

    def scatters(x):
        assert type(x) is torch.Tensor
        return layer(x)

    parallel.forward = scatters
    losses = [RobustLoss(model, radius=0.1, norm="linf", method="ibp")(*batch) for model in (parallel, layer)]
    torch.testing.assert_close(*losses)
