"""The small networks on which certification is measured. Each is trained once, and its weights are kept in a folder."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from sklearn.datasets import load_breast_cancer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from saddlecast.torch import pgd, read_images

Rows = tuple[Tensor, Tensor]


def mnist(folder: Path, split: str) -> Rows:
    return read_images("mnist", folder, split=split)


def table() -> tuple[Rows, Rows]:
    """The standardised breast cancer data: 469 rows to train on, and 100 to test on."""
    features, labels = map(torch.tensor, load_breast_cancer(return_X_y=True))
    features = ((features - features.mean(0)) / features.std(0)).float()
    test, rest = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).split([100, 469])
    return (features[rest], labels[rest]), (features[test], labels[test])


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def two_convolutions() -> nn.Sequential:
    features = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    return nn.Sequential(*features, *perceptron(32 * 7 * 7, 100, 10))


def fit(model: nn.Module, rows: Rows, *, steps: int, radius: float = 0.0) -> None:
    """Adam on batches of 100, which PGD attacks if there is a radius."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(steps):
        batch = torch.randint(len(rows[1]), (100,))
        images, labels = rows[0][batch], rows[1][batch]
        if radius:
            images = pgd(model, images, labels, radius=radius, norm="linf", steps=3)
        optimizer.zero_grad()
        cross_entropy(model(images), labels).backward()
        optimizer.step()


def trained(path: Path, build: Callable[[], nn.Module], train: Callable[[nn.Module], object]) -> nn.Module:
    """The network with the weights at `path`, which are first trained if they are missing."""
    torch.manual_seed(0)
    model = build()
    if not path.exists():
        train(model)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    return model.eval()


def network(name: str, data: Path, cache: Path) -> tuple[nn.Module, Rows]:
    """The network "MLP", "CNN" or "table", and 100 test rows."""
    path = cache / f"{name}.pt"
    if name == "table":
        rest, test = table()
        return trained(path, lambda: perceptron(30, 64, 64, 2), lambda model: fit(model, rest, steps=500)), test
    build = two_convolutions if name == "CNN" else lambda: perceptron(784, 100, 100, 100, 10)
    radius = 0.1 if name == "CNN" else 0.0
    model = trained(path, build, lambda model: fit(model, mnist(data, "train"), steps=1800, radius=radius))
    images, labels = mnist(data, "test")
    return model, (images[:100], labels[:100])
