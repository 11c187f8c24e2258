"""Smoothed-GDA against p = 0, the hard maximum and PGD training on MNIST, at equal work over three seeds.

Usage: python benchmarks/network_methods.py MNIST_FOLDER

Each run is the quick recipe with two targets, cut short to the same work. Work is counted in sweeps of one image
through the network: 1 for its logits, 2 for an attack step and 3 for a training pass. A cheaper method therefore sees
more images.
"""

import sys
import time
from functools import partial

import numpy as np
import torch
from _timing import timed

from saddlecast.torch import ConvNet, Recipe, evaluate, read_images, train

SWEEPS, SEEDS = 360_000, (0, 1, 2)
METHODS = {
    "Smoothed-GDA": {},
    "The same with p = 0": {"smoothing": 0},
    "Hard maximum": {"method": "hard-max"},
    "PGD training": {"method": "pgd"},
}


def work(recipe):
    """The sweeps that one image costs."""
    if recipe.method == "pgd":
        return 2 * recipe.attack_steps + 3
    return 1 + 2 * recipe.attack_steps * recipe.targets + 3 * (recipe.targets + 1)


def main(data):
    torch.set_num_threads(1)
    training = read_images("mnist", data)
    test = tuple(tensor[::10] for tensor in read_images("mnist", data, split="test"))
    quick = partial(Recipe.named, "quick", dataset="mnist", targets=2)
    figures = {name: [] for name in METHODS}
    for seed in SEEDS:
        for name, changes in METHODS.items():
            recipe = quick(epochs=SWEEPS / work(quick(**changes)) / len(training[1]), **changes)
            torch.manual_seed(seed)
            model = ConvNet()
            seconds, _ = timed(partial(train, model, training, recipe, seed=seed), clock=time.process_time)
            result = evaluate(model, test, radius=0.3, norm="linf", targets=1)
            shares = result.clean_accuracy, result.accuracies["pgd"], result.robust_accuracy
            figures[name].append([*(100 * share for share in shares), seconds])
            print(f"{name}, seed {seed}: {np.round(figures[name][-1], 1)}", file=sys.stderr, flush=True)
    print("| Method | Clean, % | PGD-40, % | Worst case, % | CPU seconds |\n|---|---|---|---|---|")
    for name, rows in figures.items():
        cells = (f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in np.transpose(rows))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
