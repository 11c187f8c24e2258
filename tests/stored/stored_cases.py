"""The inputs from which release 0.2.0 wrote the files in `0.2.0/`. Changing one orphans its files."""

import math

import numpy as np
import pandas as pd
from PIL import Image

import saddlecast as sc

MODELS = {
    "threat": "--target status --ignore grade --ignore price --missing indicator --threshold 0.3 "
    "--class-weight balanced --threat threat.toml",
    "multinomial": "--target grade --ignore status --ignore price --missing mean --radius 0.1 --norm linf --ridge 0.01",
    "regression": "--target price --ignore status --ignore grade --missing mean --radius 0.2",
}


def table():
    row = np.arange(120)
    income, debt = 100 + 40 * np.sin(row), 50 + 30 * np.cos(2.3 * row)
    home = np.array(["own", "rent", "other"])[row % 3]
    score = (income - 100) / 40 - (debt - 50) / 30 + 0.5 * (home == "own") + np.sin(7.1 * row)
    columns = {"income": np.where(row % 11 == 0, np.nan, income), "debt": debt, "home": home, "price": 10 + score}
    labels = {"status": np.where(score > -0.4, "good", "bad"), "grade": np.array([*"cba"])[np.digitize(score, [-1, 1])]}
    return pd.DataFrame(columns | labels).round(2)


def sweeps():
    """For each folder, the arguments of its sweep. Between them they use all that a point's key digests."""
    d, grid = 256, {"times": [1, 2], "seed": 5}
    spectrum, teacher = (1 + np.arange(d)) / d, np.full(d, 1 / 16)
    gaussian = sc.Problem(sc.Gaussian(spectrum), radius=0.25, teacher=teacher)
    classes = [sc.Gaussian(spectrum, mean=label * teacher, label=label) for label in (1, -1)]
    mixture = sc.Problem(classes, radius=0.125, loss="logistic")
    features = (np.arange(300 * 40).reshape(300, 40) ** 2 % 101 - 50) / 32
    rows = sc.Problem(sc.Samples(features, features[:, 0] - features[:, 1] / 2), radius=0.125)
    custom = sc.losses.Custom(
        value=lambda u, y: math.hypot(1, u - y), slope=lambda u, y: (u - y) / math.hypot(1, u - y)
    )
    optimizers = [sc.optimizers.SGD(lr=2**-12, momentum=0.5), sc.optimizers.Adam(lr=2**-10)]
    return {
        "custom-loss": grid | {"problem": gaussian.replace(loss=custom), "learning_rate": [0.5], "runs": 1},
        "custom-link": grid
        | {"problem": gaussian.replace(link=lambda score, noise: math.tanh(score) + noise), "learning_rate": [0.5]},
        "rules": grid | {"problem": gaussian, "learning_rate": [0.5, "polyak"], "ridge": [0, 0.125]},
        "schedule": grid
        | {"problem": gaussian, "learning_rate": [sc.schedules.Piecewise(times=[0, 2], rates=[0.5, 0])]},
        "optimizers": grid
        | {"problem": gaussian.replace(norm="linf", radius=2**-7), "optimizer": optimizers, "batch_size": 4},
        "several": grid
        | {
            "problem": {"huber": gaussian.replace(loss=sc.losses.Huber(0.5)), "mixture": mixture},
            "learning_rate": [0.25],
            "runs": 2,
        },
        "rows": grid | {"problem": rows, "learning_rate": [0.125], "shuffle": [False, True]},
    }


def write_images(folder):
    """Two classes of twelve grey images, each 4 by 4."""
    for label, name in enumerate(["dark", "light"]):
        (folder / name).mkdir(parents=True)
        for number in range(12):
            pixels = 150 * label + (np.arange(16) * (number + 3)) % 100
            Image.fromarray(pixels.reshape(4, 4).astype(np.uint8)).save(folder / name / f"{name}-{number}.pgm")


def small_model(classes=2):
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(16, 4), nn.ReLU(), nn.Linear(4, classes))


def run_network(folder, settings, **options):
    """Six steps on twelve images. `settings` are the recipe's, beyond those that every run shares."""
    import torch

    from saddlecast.torch import Recipe, train

    data = (torch.arange(12 * 16) ** 2 % 29 / 29).view(12, 1, 4, 4), torch.arange(12) % 3
    model = small_model(3)
    for weights in model.parameters():
        weights.data = (torch.arange(weights.numel()) % 5 / 8 - 0.125).view_as(weights)
    recipe = Recipe(radius=0.05, epochs=2, batch_size=4, precision="float32", **settings)
    return model, train(model, data, recipe, validation=data, folder=folder, seed=1, **options)


RECIPES = {"defaults": {}, "worst-class": {"method": "pgd", "worst": "class", "scale_rates": True, "clip_norm": 1.0}}
