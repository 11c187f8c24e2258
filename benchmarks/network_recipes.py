"""A named recipe, trained on one thread as `train-network` trains it, and then judged by APGD and by `certify`.

Usage: python benchmarks/network_recipes.py RECIPE DATASET FOLDER OUT [--epochs E] [--attacked N]

The run is kept in OUT. A second call resumes it, or only judges it if it has ended.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch
from _networks import drawn
from _timing import timed

from saddlecast.torch import Recipe, certify, evaluate, read_images, train
from saddlecast.torch._networks import new_network
from saddlecast.torch._training.named_recipes import TUNED_NETWORKS


def main(name, dataset, folder, out, epochs, attacked):
    torch.set_num_threads(1)
    recipe = Recipe.named(name, dataset=dataset, **({"epochs": epochs} if epochs else {}))
    training, validation = drawn(*read_images(dataset, folder), 1000)
    model = new_network(TUNED_NETWORKS.get(name), training[0].shape[1:], 10, seed=0, radius=recipe.radius)
    job = partial(train, model, training, recipe, validation=validation, folder=out, resume=True, seed=0)
    seconds, run = timed(job, clock=time.process_time)
    print(f"{run.message} {seconds:.0f} CPU seconds. Scores: {np.round(run.scores, 3)}", flush=True)
    if not attacked:
        return
    test = read_images(dataset, folder, split="test")
    if recipe.method == "ibp":
        seconds, proof = timed(partial(certify, model, test, radius=recipe.radius), clock=time.process_time)
        print(f"{proof.message} {seconds:.1f} CPU seconds.", flush=True)
    else:
        print(evaluate(model, test, radius=0, norm="linf").message, flush=True)
    sample = drawn(*test, attacked)[1]
    result = evaluate(model, sample, radius=recipe.radius, norm="linf", attacks=("pgd", "apgd"))
    proved = certify(model, sample, radius=recipe.radius).certified
    print(result.message, result.accuracies, *result.warnings)
    print(f"Of these, {proved.sum()} are certified, and attacks break {(proved & ~result.robust).sum()} of them.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for argument in ("name", "dataset", "folder", "out"):
        parser.add_argument(argument)
    parser.add_argument("--epochs", type=float, help="in place of the recipe's")
    parser.add_argument("--attacked", type=int, default=1000, help="test images to attack, or 0 to train only")
    main(**vars(parser.parse_args()))
