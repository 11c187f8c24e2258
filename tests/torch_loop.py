"""Adversarial training of a linear model as a PyTorch user would write it, with nothing from saddlecast's kernels."""

import dataclasses

import numpy as np
import plain
import torch
from torch.nn import functional

LOSSES = {
    "squared": lambda u, y, reach: ((u - y).abs() + reach) ** 2 / 2,
    "logistic": lambda u, y, reach: functional.softplus(reach - y * u),
    "hinge": lambda u, y, reach: functional.relu(1 + reach - y * u),
}


def attacked_loss(problem, model, features, targets, radius=None):
    radius = problem.radius if radius is None else radius
    budgets = radius * torch.tensor(1.0 if problem.budgets is None else problem.budgets, dtype=torch.float64)
    order, scores = {"l2": 2, "linf": 1}[problem.norm], model(features)
    if problem.loss.name != "softmax":
        reach = torch.linalg.vector_norm(budgets * model.weight, order)
        return LOSSES[problem.loss.name](scores[:, 0], targets, reach).mean()
    reaches = torch.linalg.vector_norm(budgets * (model.weight[:, None] - model.weight), order, dim=2)
    return functional.cross_entropy(scores + reaches[targets], targets)


def train(problem, optimizer, *, epochs, batch_size, seed=0):
    """The adversarial risk and the squared norm after each epoch of a shuffled `DataLoader`."""
    labels, places = np.unique(problem.data.targets, return_inverse=True)
    targets = {"softmax": places, "squared": problem.data.targets}.get(problem.loss.name, 2.0 * places - 1)
    data = torch.utils.data.TensorDataset(torch.tensor(problem.data.features), torch.tensor(targets))
    outputs = len(labels) if problem.loss.name == "softmax" else 1
    model = torch.nn.Linear(problem.dimension, outputs, bias=problem.fit_intercept, dtype=torch.float64)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    if problem.start is not None:
        model.weight.data[:] = torch.tensor(problem.start.T)
    rate = optimizer.lr if callable(optimizer.lr) else lambda step: optimizer.lr
    settings = {field.name: getattr(optimizer, field.name) for field in dataclasses.fields(optimizer)} | {"lr": 1.0}
    stepper = getattr(torch.optim, type(optimizer).__name__)(model.parameters(), **settings)
    scheduler = torch.optim.lr_scheduler.LambdaLR(stepper, rate)
    generator, curves = torch.Generator().manual_seed(seed), []
    loader = torch.utils.data.DataLoader(data, batch_size, shuffle=True, drop_last=True, generator=generator)
    for _ in range(epochs):
        for batch in loader:
            stepper.zero_grad()
            loss = attacked_loss(problem, model, *batch, plain.training_radius(problem, scheduler.last_epoch))
            if problem.clean_share:
                loss = torch.lerp(loss, attacked_loss(problem, model, *batch, 0.0), problem.clean_share)
            (loss + problem.ridge * model.weight.square().sum() / 2).backward()
            stepper.step()
            scheduler.step()
        curves.append([attacked_loss(problem, model, *data.tensors).item(), model.weight.square().sum().item()])
    return np.array(curves).T
