"""A ten-class head on 512 columns under ℓ∞ and Adam, against the same run as an eager PyTorch loop.

Then a sweep of 20 settings for that head, against one run of each.
"""

import time

import numpy as np
import torch
from _timing import compare, timed
from torch.nn import functional

import saddlecast as sc

ROWS, COLUMNS, CLASSES, BATCH, EPOCHS, RADIUS = 4096, 512, 10, 64, 20, 0.01


def attacked_loss(head, features, labels):
    reaches = RADIUS * (head.weight[:, None] - head.weight).abs().sum(dim=2)
    return functional.cross_entropy(head(features) + reaches[labels], labels)


def eager(features, labels):
    """It indexes the tensors itself, which is much faster than a DataLoader."""
    head = torch.nn.Linear(COLUMNS, CLASSES)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.Adam(head.parameters(), 1e-3)
    for _ in range(EPOCHS):
        for rows in torch.randperm(ROWS).split(BATCH):
            optimizer.zero_grad()
            attacked_loss(head, features[rows], labels[rows]).backward()
            optimizer.step()
    return attacked_loss(head, features, labels).item()


def ours(features, labels):
    problem = sc.Problem(sc.Samples(features, labels), radius=RADIUS, norm="linf", loss="softmax", fit_intercept=True)
    run = sc.simulate(problem, optimizer=sc.optimizers.Adam(1e-3), epochs=[EPOCHS], batch_size=BATCH, shuffle=True)
    return run.adversarial_risk.item()


def choose_among_twenty(features, labels):
    """Four training radii by five rates, judged on held-out rows after each epoch."""
    radii, optimizers = (
        RADIUS * np.array([0, 0.5, 1, 2]),
        [sc.optimizers.Adam(lr) for lr in np.geomspace(1e-4, 3e-3, 5)],
    )
    settings = {"epochs": range(1, EPOCHS + 1), "batch_size": BATCH, "shuffle": True, "progress": False}

    def new_problem():
        training, held_out = (sc.Samples(features[rows], labels[rows]) for rows in np.split(np.arange(ROWS), [3200]))
        attack = {"radius": RADIUS, "norm": "linf"}
        return sc.Problem(training, **attack, loss="softmax", fit_intercept=True, validation=held_out)

    def by_sweep():
        table = sc.sweep(new_problem(), training_radius=radii, optimizer=optimizers, **settings)
        return table.validation_adversarial_risk.to_numpy().reshape(20, EPOCHS)[:, -1]

    def by_single_runs():
        problem = new_problem()
        trained = [problem.replace(training_radius=radius) for radius in radii]
        runs = [sc.simulate(one, optimizer=adam, seed=0, **settings) for one in trained for adam in optimizers]
        return np.array([run.validation.adversarial_risk[0, -1] for run in runs])

    baseline, single = timed(by_single_runs, clock=time.process_time)
    seconds, swept = timed(by_sweep, clock=time.process_time)
    print(
        f"20 settings: a sweep takes {seconds:.3g} s, single runs {baseline:.3g} s: {seconds / baseline:.2f} times "
        f"as long (at most 4). They choose settings {swept.argmin()} and {single.argmin()}, and their final held-out "
        f"risks differ by at most {np.abs(swept / single - 1).max():.1%}."
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    rng, labels = np.random.default_rng(0), np.arange(ROWS) % CLASSES
    features = rng.normal(size=(ROWS, COLUMNS)) + rng.normal(size=(CLASSES, COLUMNS))[labels] / 8
    tensors = torch.tensor(features, dtype=torch.float32), torch.tensor(labels)
    seconds, risk = timed(lambda: ours(features, labels), repeats=5, clock=time.process_time)
    baseline, theirs = timed(lambda: eager(*tensors), repeats=3, clock=time.process_time)
    compare("softmax head", ours=seconds, baseline=baseline, target=8, note=f"Risks {risk:.4f} and {theirs:.4f}.")
    choose_among_twenty(features, labels)
