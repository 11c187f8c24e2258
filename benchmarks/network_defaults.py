"""The default recipe against the others, when each gets the same CPU time on one thread.

Usage: python benchmarks/network_defaults.py MNIST_FOLDER FASHION_MNIST_FOLDER

A short trial times a step of each recipe, and the run then gets as many steps as fit in the budget. `fast` has no row
of its own: at a given length it is the default recipe.
"""

import sys
import time
from dataclasses import replace
from functools import partial

import torch
from _networks import drawn, own_cnn
from _timing import timed

from saddlecast.torch import Recipe, StridedNet, evaluate, read_images, train

SECONDS, WARM_STEPS, TRIAL_STEPS = 12, 5, 30
NETWORKS = {"StridedNet": StridedNet, "own CNN": own_cnn}
RADII = {"mnist": 0.3, "fashion-mnist": 0.1}


def recipes(dataset):
    radius = RADII[dataset]
    return {
        "default": Recipe(radius=radius),
        "fgsm": Recipe(radius=radius, method="fgsm"),
        "smoothed-gda": Recipe(radius=radius, method="smoothed-gda"),
        "quick": Recipe.named("quick", dataset=dataset),
    }


def seconds_a_step(network, data, recipe):
    times = []

    def note(step, _):
        times.append(time.process_time())
        return step == WARM_STEPS + TRIAL_STEPS

    train(network(), data, recipe, seed=0, callback=note, progress=False)
    return (times[-1] - times[WARM_STEPS - 1]) / TRIAL_STEPS


def main(*folders):
    torch.set_num_threads(1)
    print("| data | network | recipe | CPU seconds | clean | PGD-20 |\n|---|---|---|---|---|---|")
    for (dataset, radius), folder in zip(RADII.items(), folders, strict=True):
        training, _ = drawn(*read_images(dataset, folder), 1000)
        _, test = drawn(*read_images(dataset, folder, split="test"), 1000)
        for network_name, network in NETWORKS.items():
            for name, recipe in recipes(dataset).items():
                steps = SECONDS / seconds_a_step(network, training, recipe)
                cut = replace(recipe, epochs=steps * recipe.batch_size / len(training[1]))
                torch.manual_seed(0)
                model = network()
                seconds, _ = timed(partial(train, model, training, cut, seed=0), clock=time.process_time)
                result = evaluate(model, test, radius=radius, norm="linf", attacks="pgd", steps=20)
                figures = f"{seconds:.1f} | {result.clean_accuracy:.1%} | {result.robust_accuracy:.1%}"
                print(f"| {dataset} | {network_name} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
