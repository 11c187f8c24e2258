"""PGD-40 on the MNIST network in float32, on one thread, against torchattacks.

Usage: python benchmarks/network_attack.py MNIST_FOLDER [MODEL_FOLDER]

Without a model, one is trained for a fifth of an epoch. Needs `pip install --no-deps torchattacks`.
"""

import sys
import time
from functools import partial

import torch
import torchattacks
from _timing import compare, timed

from saddlecast.torch import ConvNet, Recipe, load_network, pgd, read_images, train

IMAGES, BATCH, RADIUS = 1024, 128, 0.3


def main(data, folder=None):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = load_network(folder) if folder else ConvNet()
    if not folder:
        train(model, read_images("mnist", data), Recipe.named("quick", dataset="mnist", epochs=0.2), seed=0)
    images, labels = (tensor[:IMAGES] for tensor in read_images("mnist", data, split="test"))
    ours = partial(pgd, model, radius=RADIUS, norm="linf", steps=40, batch_size=BATCH)
    attacks = {
        "torchattacks, steps of 0.01": torchattacks.PGD(model, eps=RADIUS, alpha=0.01, steps=40),
        "saddlecast, steps of 0.01": partial(ours, step_size=0.01),
        "saddlecast, its own steps": ours,
    }
    seconds, right = dict.fromkeys(attacks, 0.0), dict.fromkeys(attacks, 0)
    for attack in attacks.values():  # Each one's kernels are built before the clock starts.
        attack(images[:BATCH], labels[:BATCH])
    for part, truth in zip(images.split(BATCH), labels.split(BATCH), strict=True):
        for name, attack in attacks.items():  # In turns, so that all meet the same load on the machine.
            spent, attacked = timed(partial(attack, part, truth), clock=time.process_time)
            assert (attacked - part).abs().max() <= RADIUS + 1e-6
            seconds[name] += spent
            right[name] += int((model(attacked).argmax(1) == truth).sum())
    baseline, *others = attacks
    for name in others:
        note = f"Accuracy left: {right[name] / IMAGES:.1%} against {right[baseline] / IMAGES:.1%}."
        compare(name, ours=seconds[name], baseline=seconds[baseline], target=1.25, note=note)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
