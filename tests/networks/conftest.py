import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def digits():
    """Scikit-learn's 8×8 digits, shuffled, as images in [0, 1] and labels."""
    pixels, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return torch.tensor(pixels / 16).float().view(-1, 1, 8, 8)[order], torch.tensor(labels)[order]


@pytest.fixture(scope="session")
def few(digits):
    """Sixty images that `classifier` was not trained on."""
    return digits[0][-60:], digits[1][-60:]


@pytest.fixture(scope="session")
def _trained(digits):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(60):
        cross_entropy(model(digits[0][:1000]), digits[1][:1000]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


@pytest.fixture
def classifier(_trained):
    """A small network, trained with no attack."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    model.load_state_dict(_trained)
    return model


@pytest.fixture
def noisy_network():
    """Makes the same untrained network each time, with batch norm and dropout."""

    def make():
        torch.manual_seed(1)
        layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(144, 10)]
        return nn.Sequential(*layers)

    return make
