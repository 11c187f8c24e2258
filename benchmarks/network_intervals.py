"""Interval training of a user's own CNN on MNIST for one epoch, with and without the gentle start.

Usage: python benchmarks/network_intervals.py MNIST_FOLDER
"""

import sys
import time
from functools import partial

import torch
from _networks import drawn, own_cnn
from _timing import timed

from saddlecast.torch import Recipe, certify, read_images, sparse_init, train

RADIUS = 0.3
ABRUPT = {"ramp": 0.2, "ramp_power": 1, "clean_share": 0}
STARTS = {
    "The default": (own_cnn, {}),
    "A linear ramp, no clean loss": (own_cnn, ABRUPT),
    "The same after `sparse_init`": (lambda: sparse_init(own_cnn()), ABRUPT),
}


def main(folder):
    torch.set_num_threads(1)
    training, _ = drawn(*read_images("mnist", folder), 1000)
    _, test = drawn(*read_images("mnist", folder, split="test"), 1000)
    print("| start | CPU seconds | clean | proved |\n|---|---|---|---|")
    for name, (network, changes) in STARTS.items():
        torch.manual_seed(0)
        model = network()
        recipe = Recipe(radius=RADIUS, method="ibp", epochs=1, **changes)
        seconds, _ = timed(partial(train, model, training, recipe, seed=0), clock=time.process_time)
        proof = certify(model, test, radius=RADIUS)
        print(f"| {name} | {seconds:.0f} | {proof.clean_accuracy:.1%} | {proof.certified_accuracy:.1%} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
