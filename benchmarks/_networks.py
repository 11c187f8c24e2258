"""What the benchmarks of networks share: a user's own network, and the images that the commands hold out."""

import numpy as np
import torch
from torch import nn


def own_cnn():
    """Two convolutions and two dense layers, with PyTorch's initial weights and no normalisation."""
    convolutions = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10))


def drawn(images, labels, number):
    """The rest, and the images that the commands hold out."""
    order = torch.from_numpy(np.random.RandomState(0).permutation(len(images)))
    return [(images[rows], labels[rows]) for rows in (order[number:].sort().values, order[:number].sort().values)]
