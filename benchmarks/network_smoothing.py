"""A network trained under noise on MNIST: what smoothing certifies of its vote in ℓ2, and what an attack leaves.

Usage: python benchmarks/network_smoothing.py MNIST_FOLDER

The attack is PGD on the mean of the model's probabilities over a few draws (Salman and others, 2019). A fresh vote then
judges each attacked image.
"""

import resource
import sys
import time
from functools import partial

import torch
from _networks import drawn
from _timing import timed
from torch import nn

from saddlecast.torch import Recipe, StridedNet, certify_smoothed, read_images, train

RADIUS, NOISE_STD, EPOCHS = 1.0, 0.5, 3
ATTACK_STEPS, ATTACK_DRAWS, VOTES = 10, 16, 200


def noisy_logits(model: nn.Module, images, draws):
    copies = images.repeat_interleave(draws, dim=0)
    noisy = (copies + NOISE_STD * torch.randn_like(copies)).to(memory_format=torch.channels_last)
    return model(noisy).unflatten(0, (len(images), draws))


def vote_after_attack(model, images, labels):
    points = images
    for _ in range(ATTACK_STEPS):
        points = points.detach().requires_grad_()
        likelihood = noisy_logits(model, points, ATTACK_DRAWS).softmax(2).mean(1).gather(1, labels[:, None])
        (gradient,) = torch.autograd.grad(-likelihood.log().sum(), points)
        direction = nn.functional.normalize(gradient.flatten(1), eps=1e-30).view_as(images)
        moved = (points + 2.5 * RADIUS / ATTACK_STEPS * direction).clamp(0, 1)
        points = images + (moved - images).renorm(2, 0, RADIUS)
    with torch.no_grad():
        return torch.cat([noisy_logits(model, point[None], VOTES).argmax(2).mode(1).values for point in points])


def main(folder):
    torch.set_num_threads(1)
    training, _ = drawn(*read_images("mnist", folder), 1000)
    _, (images, labels) = drawn(*read_images("mnist", folder, split="test"), 1000)
    torch.manual_seed(0)
    model = StridedNet()
    recipe = Recipe(radius=RADIUS, norm="l2", method="noise", noise_std=NOISE_STD, epochs=EPOCHS)
    seconds, _ = timed(partial(train, model, training, recipe, seed=0), clock=time.process_time)
    print(f"Training took {seconds:.0f} CPU seconds.", flush=True)

    job = partial(certify_smoothed, model, (images, labels), noise_std=NOISE_STD)
    seconds, result = timed(job, clock=time.process_time)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes.
    print(f"{result.message} It took {seconds:.0f} CPU seconds, and the process {gigabytes:.1f} GB.", flush=True)

    batches = zip(images.split(16), labels.split(16), strict=True)
    answers = torch.cat([vote_after_attack(model, *batch) for batch in batches]).numpy()
    broken = (result.radii > RADIUS) & (answers != result.predictions)
    print(f"At radius {RADIUS:g} the attack leaves {(answers == result.labels).mean():.1%}.")
    print(f"It breaks {broken.sum()} of the {(result.radii > RADIUS).sum()} certificates.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
