import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from saddlecast import SaddlecastWarning, minimax
from saddlecast.torch import RobustLoss


@pytest.fixture
def case():
    """A linear model, for which the loss after the attack towards each class has a closed form."""
    model, points, labels = nn.Linear(5, 4), torch.randn(6, 5), torch.arange(6) % 4
    attacked = points[:, None] + 0.4 * (model.weight - model.weight[labels, None]).detach().sign()
    losses = cross_entropy(model(attacked).transpose(1, 2), labels[:, None].expand(6, 4), reduction="none")
    return model, points, labels, losses


def objective(model, **settings):
    return RobustLoss(model, radius=0.4, norm="linf", bounds=None, **{"targets": None} | settings)


def test_each_image_keeps_its_own_weights_from_visit_to_visit(case):
    model, points, labels, losses = case
    loss, weights, places = objective(model), torch.full((6, 4), 0.25), torch.tensor([7, 0, 3, 40, 2, 1])
    for rows in ([0, 1, 2], [2, 5], [5, 4, 3, 2, 1, 0]):
        ascended = (weights[rows] + 0.5 * losses[rows].detach()).numpy()
        weights[rows] = torch.tensor(minimax.sets.Simplex().project(ascended)).float()
        value, expected = loss(points[rows], labels[rows], places[rows]), (weights * losses)[rows].sum(1).mean()
        torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(side, model.weight) for side in (value, expected)))
    torch.testing.assert_close(loss.worst_loss, losses.amax(1).mean())


def test_the_weights_climb_to_the_hard_maximum(case):
    model, points, labels, losses = case
    smoothed = objective(model, dual_rate=5)
    values = [smoothed(points, labels, torch.arange(6)).item() for _ in range(30)]
    assert values[0] < values[-1] == pytest.approx(losses.amax(1).mean().item(), rel=1e-4)
    assert objective(model, method="hard-max")(points, labels).item() == pytest.approx(values[-1], rel=1e-4)


def test_pgd_training_is_exact_for_two_classes_and_the_ramp_scales_the_radius():
    model, points, labels = nn.Linear(5, 2), torch.randn(6, 5), torch.arange(6) % 2
    direction = (model.weight[1 - labels] - model.weight[labels]).sign()
    for ramp in (0, 0.5, 1):
        expected = cross_entropy(model(points + 0.4 * ramp * direction), labels)
        torch.testing.assert_close(objective(model, method="pgd")(points, labels, ramp=ramp), expected)


def test_the_state_carries_the_weights(case):
    model, points, labels, _ = case
    batch = points, labels, torch.arange(6)
    first, resumed, forgetful, other = (objective(model, targets=targets) for targets in (2, 2, 2, 1))
    first(*batch)
    for loss in (resumed, other):
        loss.load_state_dict(first.state_dict())
    assert first(*batch) == resumed(*batch) != forgetful(*batch)
    with pytest.raises(ValueError, match="for 2 targets, not 1"):
        other(*batch)


def test_missing_or_bad_indices_are_reported(case):
    model, points, labels, _ = case
    with pytest.warns(SaddlecastWarning, match="start afresh"):
        objective(model)(points, labels)
    with pytest.raises(ValueError, match="indices must hold a position"):
        objective(model)(points, labels, torch.rand(6))


def test_a_call_or_a_load_in_inference_mode_does_not_stop_later_training(case):
    model, points, labels, _ = case
    batch, first, second = (points, labels, torch.arange(6)), objective(model), objective(model)
    with torch.inference_mode():
        first(*batch)
        second.load_state_dict(first.state_dict())
    losses = first(*batch), second(*batch)
    assert losses[0] == losses[1]
    assert torch.autograd.grad(losses[0], model.weight)[0].any()


def test_one_step_training_adds_a_full_step_to_noise_of_twice_the_radius():
    model, seen = nn.Linear(1, 2), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    objective(model, method="fgsm")(torch.zeros(4000, 1), torch.zeros(4000).long())
    offsets = seen[-1] - 0.4 * (model.weight[1] - model.weight[0]).sign()
    assert [offsets.min().item(), offsets.max().item()] == pytest.approx([-0.8, 0.8], abs=0.01)


def test_batch_norm_learns_from_the_training_pass_alone(noisy_network, few):
    model = noisy_network().train()
    RobustLoss(model, radius=0.1, norm="linf")(*few, torch.arange(60))
    assert model.training
    assert model[1].num_batches_tracked == 1
