"""Training for the worst class against training for the average, at equal work over three seeds.

Usage: python benchmarks/network_worst_class.py MNIST_FOLDER

An MLP 100–32–10 learns MNIST pooled to 10×10, at radius 0.1, for 500 steps of 100 images. Each objective gets the
better of two learning rates, by its worst class on held-out training images under another seed.
"""

import sys
from functools import partial

import numpy as np
import torch
from torch import nn

from saddlecast.torch import Normalize, Recipe, evaluate, read_images, train

RATES, SEEDS = (0.01, 0.03), (1, 2, 3)


def pooled(folder, split):
    images, labels = read_images("mnist", folder, split=split)
    return nn.functional.adaptive_avg_pool2d(images, 10).flatten(1), labels


def accuracies(training, test, worst, rate, seed):
    """The clean, the robust and the worst class's robust accuracy."""
    torch.manual_seed(seed)
    model = nn.Sequential(Normalize(mean=0.13, std=0.25), nn.Linear(100, 32), nn.ReLU(), nn.Linear(32, 10))
    settings = {"epochs": 1, "batch_size": 100, "attack_steps": 2, "overshoot": 1, "ramp": 0}
    train(model, training, Recipe(radius=0.1, method="pgd", learning_rate=rate, worst=worst, **settings), seed=seed)
    result = evaluate(model, test, radius=0.1, norm="linf", attacks=["pgd"], steps=20, batch_size=2000)
    by_class = np.bincount(test[1], result.robust) / np.bincount(test[1])
    return 100 * np.array([result.clean_accuracy, result.robust_accuracy, by_class.min()])


def main(folder):
    torch.set_num_threads(1)
    training, held_out = zip(*(tensor.split(50_000) for tensor in pooled(folder, "train")), strict=True)
    test = pooled(folder, "test")
    print("| Objective | Rate | Clean, % | PGD-20, % | Its worst class, % |\n|---|---|---|---|---|")
    for name, worst in (("The average", None), ("The worst class", "class")):
        pilot = partial(accuracies, training, held_out, worst, seed=0)
        rate = RATES[np.argmax([pilot(rate)[2] for rate in RATES])]
        figures = np.transpose([accuracies(training, test, worst, rate, seed) for seed in SEEDS])
        print(f"| {name} | {rate} | {' | '.join(f'{row.mean():.1f} ± {row.std(ddof=1):.1f}' for row in figures)} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
