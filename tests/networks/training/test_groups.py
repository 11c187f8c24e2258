import dataclasses

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from saddlecast.torch import Recipe, WorstGroup, train

RECIPE = Recipe(radius=0.1, bounds=None, method="pgd", attack_steps=2, epochs=8, learning_rate=0.05, group_rate=0.02)


@pytest.mark.slow
def test_the_weights_find_the_centre_of_the_smallest_circle_from_uneven_batches():
    corners, groups = torch.tensor([[0.0, 0], [2, 0], [9, 9], [1, 2], [1, 1]]), torch.tensor([0] * 12 + [1, 3, 3, 4])
    point, worst = torch.zeros(2, requires_grad=True), WorstGroup(rate=0.002)
    for step in range(1200):
        batch = groups[torch.randperm(16)[:12]]  # Group 2 never comes, and the rare ones are often absent.
        (gradient,) = torch.autograd.grad(worst((corners[batch] - point).square().sum(1), batch), point)
        point.data -= 0.1 * (1 - step / 1200) * gradient
    np.testing.assert_allclose(point.detach(), [1, 0.75], atol=0.03)
    np.testing.assert_allclose(worst.weights, [5 / 16, 5 / 16, 0, 6 / 16, 0], atol=0.02)


def test_an_overflow_leaves_no_trace():
    worst = WorstGroup()
    assert not worst(torch.tensor([1, torch.inf]), torch.tensor([0, 1])).isfinite()
    assert worst(torch.tensor([1.0, 1.0]), torch.tensor([0, 1])) == 1


@pytest.fixture
def uneven():
    """Two classes on a line, with means ±1. Class 1 is rare, so the average loss gives it up."""
    labels = (torch.arange(600) % 10 == 0).long()
    return 2.0 * labels[:, None] - 1 + torch.randn(600, 1), labels


@pytest.mark.slow
def test_training_for_the_worst_class_or_group_helps_it_and_scores_it(uneven):
    def run(data=uneven, worst=None, **options):
        torch.manual_seed(0)
        model = nn.Linear(1, 2)
        recipe = dataclasses.replace(RECIPE, worst=worst, validations=1)
        record = train(model, data, recipe, validation=uneven, seed=0, **options)
        right = model(uneven[0] - 0.1 * (2 * uneven[1][:, None] - 1)).argmax(1) == uneven[1]
        return record, min(right[uneven[1] == label].double().mean().item() for label in (0, 1))

    (_, average), (by_class, balanced) = run(), run(worst="class")
    assert average < 0.55
    assert balanced > 0.75
    assert by_class.scores == (pytest.approx(balanced),)
    assert "worst-class PGD-20" in by_class.message
    groups = {"worst": "group", "groups": 1 - uneven[1].numpy(), "validation_groups": 1 - uneven[1]}
    assert run(**groups)[0].group_weights == pytest.approx(by_class.group_weights[::-1])
    assert run(DataLoader(TensorDataset(*uneven), 50, shuffle=True), **groups)[1] > 0.75


def test_groups_that_do_not_fit_are_refused(uneven, tmp_path):
    groups, recipe = uneven[1], dataclasses.replace(RECIPE, worst="group")
    model, shuffled = nn.Linear(1, 2), DataLoader(TensorDataset(*uneven), 50, shuffle=True)
    train(model, uneven, recipe, groups=groups, folder=tmp_path, callback=lambda *_: True)
    for change, words in [
        ({"groups": None}, "go together"),
        ({"recipe": RECIPE}, "go together"),
        ({"groups": groups[1:]}, "each of the 600 images"),
        ({"groups": groups - 1}, "whole numbers from 0"),
        ({"groups": ["a"] * 600}, "np.unique"),
        ({"validation": uneven}, "validation_groups"),
        ({"validation": uneven, "validation_groups": groups[1:]}, "validation_groups must hold one"),
        ({"validation": shuffled, "validation_groups": groups}, "must not shuffle"),
        ({"data": [uneven] * 3}, "third item"),
        ({"groups": 1 - groups, "folder": tmp_path, "resume": True}, "groups was"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            train(model, **{"data": uneven, "recipe": recipe, "groups": groups} | change)
